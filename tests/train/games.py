"""Environments as a user would write them."""

import random
import sqlite3
import threading


class Checksum:
    """Pays any model something different at each of three turns."""

    def reset(self, *, seed=None, options=None):
        self.rng, self.turn = random.Random(seed), 0
        self.database = sqlite3.connect(":memory:")  # tied to its thread, and cannot be pickled
        return f"go {self.rng.randrange(10**6)}", {}

    def step(self, text):
        self.turn += 1
        ((reward,),) = self.database.execute("select ? % 5", [sum(text.encode())])
        return str(self.rng.randrange(10)), reward, self.turn == 3, False, {"turns": self.turn}

    def close(self):
        self.database.close()


class Counter:
    """In TRL's form."""

    def reset(self, target=3, **row):
        self.count, self.target = 0, int(target)
        return f" Count to {target}."

    def add(self, step: int) -> int:
        """Add to the count.

        Args:
            step: How much to add.
        """
        if step < 0:
            raise ValueError("only upwards")
        self.count += step
        return self.count

    def get_reward(self):
        return float(self.count == self.target)


class Dealer:
    """Written for TRL: it connects once, and deals its next task at each reset."""

    made = 0

    def __init__(self):
        Dealer.made += 1
        self.database, self.dealt = sqlite3.connect(":memory:"), 0  # tied to its thread

    def reset(self, **row):
        ((self.dealt,),) = self.database.execute("select ? + 1", [self.dealt])
        self.thread = threading.current_thread()
        return f"Task {self.dealt}"

    def skip(self) -> str:
        """Pass on this task."""
        return "skipped"

    def get_reward(self):
        return self.dealt


class Straggler(Checksum):
    """The first episode to take a turn holds it until `others` later episodes have ended."""

    lock, ended, has_straggler = threading.Lock(), threading.Semaphore(0), False

    def __init__(self, others):
        self.others = others

    def reset(self, *, seed=None, options=None):
        self.trains, self.straggled = seed >= 3, False  # the seeds below are held out
        return super().reset(seed=seed, options=options)

    def step(self, text):
        with Straggler.lock:
            holds = self.trains and not Straggler.has_straggler
            Straggler.has_straggler |= holds
        if holds:
            self.straggled = all(Straggler.ended.acquire(timeout=50) for _ in range(self.others))
        *outcome, info = super().step(text)
        return *outcome, info | {"straggled": self.straggled}

    def close(self):
        super().close()
        if self.trains:
            Straggler.ended.release()
