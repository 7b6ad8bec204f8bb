"""Sampling the batches of later steps while the trainer works on this one.

Take `lag` = 2. When the loop asks for batch 5, the weights have had four updates. Batches 5, 6 and
7 are then all under way, each episode in a thread of its own. Batch 7 will be trained on after six
updates, so no token of it can be more than two updates stale, however long its episode takes.

Groups leave the queue in the order in which they entered. So a long episode is never dropped, and
never trained on later than a short one: if it outlasts the whole lag, the trainer waits for it.
Each step has the same prompts as it would have on-policy.
"""

import random
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import torch

from rlcourse.core import Batch
from rlcourse.lm.collect import PromptCollector, score_rollouts
from rlcourse.lm.completions import Completion, completion_batch
from rlcourse.lm.sampler import Sample
from rlcourse.lm.server.sampler import VllmServerSampler
from rlcourse.lm.threads import SharedThreads

FIRST_NUMBER = 10**9  # of an episode here, so that none shares an environment with an evaluation's
CLOSING_SECONDS = 10  # in which episodes that are cut short may close their environments
PROBE_TOKENS = 4


class Played(NamedTuple):
    """A finished episode, and the seconds since it entered the queue."""

    row: Completion
    seconds: float


class PendingBatch(NamedTuple):
    """The groups of one batch, in the queue."""

    problems: list[Any]
    episodes: list[Future[Played]]  # those of a group lie side by side
    version: int  # of the weights when it entered, and so at most that of any of its tokens
    position: int  # in the order of the prompts, after it


@dataclass(kw_only=True)
class OverlappingCollector(PromptCollector):
    """A `PromptCollector` that keeps `lag` further batches under way on a server."""

    server: VllmServerSampler
    lag: int

    def __post_init__(self) -> None:
        self.queue: deque[PendingBatch] = deque()
        self.threads = SharedThreads(self.server.rows_at_once)
        self.position = self.order.position  # after the last batch that the loop has taken
        self.started = 0  # batches
        self.idle = IdleClock()
        self.waited, self.dropped = 0.0, 0

    def collect(self) -> Batch:
        """The oldest batch in the queue. It is rewarded here, so rewards need no thread safety."""
        self._restart_if_too_stale()
        while len(self.queue) <= self.lag:
            self._start(self.order.next_batch(), self.order.position)
        oldest = self.queue[0]
        start = time.perf_counter()
        self.server.wait_for(oldest.episodes, others=self._episodes())
        self.waited += time.perf_counter() - start
        self.queue.popleft()

        self.problems, self.position = oldest.problems, oldest.position
        played = [episode.result() for episode in oldest.episodes]
        rows, problems = [each.row for each in played], self._for_each_row(oldest.problems)
        scored = score_rollouts(self.rollout, self.reward, problems, rows)
        scored.numbers["sampler/episode_seconds"] = [each.seconds for each in played]
        return self.batch_of(scored, self.group_size)

    def probe(self, count: int) -> Batch:
        """Some short rows that the server writes now, for the trainer to check its weights by."""
        chat = self.rollout.chat
        prompts = [chat.prompt_ids(f"{n}+{n * n}=") for n in range(count)]
        samples = self.server.sample(prompts, [PROBE_TOKENS] * count, temperature=self.temperature)
        rows = [
            Completion(prompt, sample.ids, [True] * len(sample.ids), sample.logp)
            for prompt, sample in zip(prompts, samples, strict=True)
        ]
        return completion_batch(rows)

    def take_metrics(self) -> dict[str, float]:
        """What has happened on this process since the last call."""
        metrics = {
            "sampler/trainer_wait": self.waited,
            "sampler/server_wait": self.idle.take_seconds(),
            "sampler/dropped_groups": self.dropped,
        }
        self.waited, self.dropped = 0.0, 0
        return metrics

    def state_dict(self) -> dict[str, int]:
        """What is still in the queue is not saved. A resumed run samples those prompts again."""
        return {"position": self.position, "version": self.server.version}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.position = self.order.position = state["position"]
        self.server.version = state["version"] - 1  # the next `sync` brings that version

    def close(self) -> None:
        """Give up the episodes that are under way."""
        begun = [episode for episode in self._episodes() if not episode.cancel()]
        self.threads.close()
        self.server.close()
        wait(begun, CLOSING_SECONDS)

    def _restart_if_too_stale(self) -> None:
        """A user's `gather` may collect nothing in some steps, and the queue then grows old.

        All its groups are dropped, long and short alike, and their prompts are sampled again.
        """
        if not self.queue or self.server.version - self.queue[0].version <= self.lag:
            return
        self.server.wait_for(self._episodes())
        dropped, self.queue = self.queue, deque()
        for pending in dropped:
            self.dropped += len(pending.problems)
            self._start(pending.problems, pending.position)

    def _start(self, problems: list[Any], position: int) -> None:
        rows = self._for_each_row(problems)
        seeds = torch.randint(2**62, (len(rows),)).tolist()
        # An environment's instance goes by its episode's number, and is free again once its batch
        # has left the queue.
        first = FIRST_NUMBER + self.started % (self.lag + 1) * len(rows)
        now = time.perf_counter()
        episodes = [
            self.threads.submit(partial(self._play, problem, first + i, seed, now))
            for i, (problem, seed) in enumerate(zip(rows, seeds, strict=True))
        ]
        self.queue.append(PendingBatch(problems, episodes, self.server.version, position))
        self.started += 1

    def _play(self, problem: Any, number: int, seed: int, start: float) -> Played:
        """A rollout of one row, which therefore waits for no other."""
        sampler: Any = EpisodeSampler(self.server, random.Random(seed), self.idle)
        rollout = replace(self.rollout, sampler=sampler)
        (row,) = rollout([problem], temperature=self.temperature, first_number=number)
        versions = iter(sampler.versions)
        row.versions = [next(versions) if chosen else 0 for chosen in row.chosen]
        return Played(row, time.perf_counter() - start)

    def _for_each_row(self, problems: list[Any]) -> list[Any]:
        return [problem for problem in problems for _ in range(self.group_size)]

    def _episodes(self) -> list[Future[Played]]:
        return [episode for pending in self.queue for episode in pending.episodes]


class IdleClock:
    """Adds up the time in which the server has no request of ours to work on."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.requests, self.seconds = 0, 0.0
        self.since: float | None = None

    @contextmanager
    def request(self) -> Iterator[None]:
        """The clock stands still while any thread is within this block."""
        self._count(+1)
        try:
            yield
        finally:
            self._count(-1)

    def take_seconds(self) -> float:
        """The idle time since the last call."""
        self._count(0)
        with self.lock:
            seconds, self.seconds = self.seconds, 0.0
        return seconds

    def _count(self, change: int) -> None:
        with self.lock:
            now = time.perf_counter()
            if self.requests == 0 and self.since is not None:
                self.seconds += now - self.since
            self.requests += change
            self.since = now


@dataclass
class EpisodeSampler:
    """The server as one episode uses it: with seeds of its own, and noting each token's version."""

    server: VllmServerSampler
    seeds: random.Random
    idle: IdleClock
    versions: list[int] = field(default_factory=list)

    def sample(
        self,
        prompts: Sequence[Sequence[int]],
        max_tokens: Sequence[int],
        *,
        temperature: float,
        stop: Sequence[str] = (),
    ) -> list[Sample]:
        samples = []
        for prompt, limit in zip(prompts, max_tokens, strict=True):
            seed = self.seeds.getrandbits(62)
            with self.idle.request():
                sample, versions = self.server.generate(prompt, limit, temperature, stop, seed)
            samples.append(sample)
            self.versions += versions
        return samples
