"""Find a secret number from "higher" and "lower", with barely enough guesses."""

import random
from fractions import Fraction
from functools import cache
from typing import Any

from rlcourse.tasks.task import Problem, Task

__all__ = ["GuessingGame", "best_rate", "teacher_rate"]


class GuessingGame:
    """A win pays 1. What is not a number from 1 to `size` loses the game.

    A lost game tells the secret. A model never reads that, since its episode is over.
    """

    def __init__(self, size: int = 15, guesses: int = 4) -> None:
        self.size, self.guesses = size, guesses

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[str, dict[str, Any]]:
        # Any `size` seeds in a row hold each secret once.
        self.secret = 1 + (random.randrange(self.size) if seed is None else seed % self.size)
        self.left = self.guesses
        return f"1 to {self.size}?", {}

    def step(self, text: str) -> tuple[str, float, bool, bool, dict[str, Any]]:
        self.left -= 1
        hint = self._hint(text.strip())
        won, illegal = hint == "right", hint == "illegal"
        lost = illegal or (self.left == 0 and not won)
        if lost:
            hint += f". You lose: the secret was {self.secret}."
        return hint, float(won), won or lost, False, {"is_success": won, "illegal": illegal}

    def _hint(self, text: str) -> str:
        if text not in map(str, range(1, self.size + 1)):
            return "illegal"
        if int(text) == self.secret:
            return "right"
        return "higher" if self.secret > int(text) else "lower"


def guess(size: int = 15, guesses: int = 4, count: int = 4000) -> Task:
    """Games of a teacher who picks at random among the numbers that are still possible."""
    rng = random.Random(0)
    problems = []
    for seed in range(count):
        game = GuessingGame(size, guesses)
        low = 1
        high = size
        prompt, _ = game.reset(seed=seed)
        turns = []
        over = False
        while not over:
            number = rng.randint(low, high)
            hint, _, over, *_ = game.step(str(number))
            low, high = (number + 1, high) if hint == "higher" else (low, number - 1)
            turns.append({"role": "assistant", "content": str(number)})
            if not over:
                turns.append({"role": "user", "content": hint})
        problems.append(Problem(prompt, {"completion": turns}))
    return Task("guess", problems[count // 10 :], problems[: count // 10], {}, {})


@cache
def teacher_rate(size: int = 15, guesses: int = 4) -> Fraction:
    """The share of games that the teacher wins."""
    if not (size and guesses):
        return Fraction(0)
    # A guess is right for one secret. The others lie in the range below it or in that above it,
    # and each of those has any size from 0 to size − 1 with the same chance.
    later = sum(n * teacher_rate(n, guesses - 1) for n in range(size))
    return (1 + Fraction(2, size) * later) / size


def best_rate(size: int = 15, guesses: int = 4) -> Fraction:
    """The share that halving wins. The k-th guess can be right for at most 2^(k − 1) secrets."""
    return Fraction(min(2**guesses - 1, size), size)
