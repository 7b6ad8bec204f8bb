"""A task: problems to train on, problems held out, and what counts as a good answer."""

import hashlib
import json
import zlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from rlcourse.errors import UserError
from rlcourse.text import Text


@dataclass(frozen=True)
class Problem:
    """A prompt and its row's other columns, which reward functions get as keywords.

    Columns with a meaning: `answer` (for the built-in rewards), `completion` (for SFT), `chosen`
    and `rejected` (for pairs), and `prefill` (the start of an answer, to tell format from skill).
    """

    prompt: Text
    columns: dict[str, Any] = field(default_factory=dict)
    where: str = "a generated problem"  # for messages: "problems.csv, row 14"
    source: str = ""  # its name, if the task mixes several
    epoch: int = 0  # how often it has been trained on, where that decides its seed

    def key(self) -> str:
        """What makes two problems the same: the prompt, less case and spacing."""
        parts = [{"content": self.prompt}] if isinstance(self.prompt, str) else self.prompt
        text = " ".join(str(part.get("content") or "") for part in parts)
        text = text or str(self.columns.get("chosen"))
        return " ".join(text.casefold().split())

    def row_key(self) -> str:
        """The same where problems share a prompt: the other columns count too."""
        own = {name: value for name, value in self.columns.items() if name != "data_source"}
        return json.dumps([self.key(), own], default=str, sort_keys=True)

    @cached_property
    def seed(self) -> int:
        """For an environment: the `seed` column, or else a new one for each row and epoch."""
        if (given := self.columns.get("seed")) is None:
            return zlib.crc32(f"{self.epoch} {self.row_key()}".encode()) % 2**31
        if not str(given).strip().isdecimal():
            raise UserError(f'{self.where}: the "seed" must be a whole number, not {given!r}.')
        return int(given)


@dataclass(frozen=True)
class Task:
    """`rewards` and `metrics` name built-in reward functions, used where the config names none."""

    name: str
    train: list[Problem]
    held_out: list[Problem]
    rewards: dict[str, float] = field(default_factory=lambda: {"correct": 1.0})
    metrics: dict[str, str] = field(default_factory=lambda: {"accuracy": "correct"})
    by_row: bool = False  # its problems share prompts, and are told apart by their `row_key`
    mixes: dict[str, "Task"] = field(default_factory=dict)  # by name, each with its own rewards

    @property
    def sources(self) -> dict[str, "Task"]:
        """The task that each problem's `source` names. One that is no mix is its own source."""
        return self.mixes or {"": self}

    def fingerprint(self) -> str:
        """A hash of the problems, to notice when data changes under a run."""
        digest = hashlib.sha256()
        for problems in (self.train, self.held_out):
            for problem in problems:
                digest.update(json.dumps([problem.prompt, problem.columns], default=str).encode())
            digest.update(b"|")
        return digest.hexdigest()[:16]


def seeds_task(count: int, held_out: int) -> Task:
    """For an environment with no data: the problems are seeds, and the first are held out."""
    problems = [Problem("", {"seed": seed}, f"seed {seed}") for seed in range(held_out + count)]
    return Task("seeds", problems[held_out:], problems[:held_out], {}, {}, by_row=True)


Key = Callable[[Problem], Hashable]


def split(
    problems: Sequence[Problem], held_out: int, key: Key = Problem.key
) -> tuple[list[Problem], list[Problem]]:
    """Hold out every copy of `held_out` distinct problems, the same ones in any order and run."""

    def rank(value: Hashable) -> bytes:
        return hashlib.sha256(repr(value).encode()).digest()

    order = {value: i for i, value in enumerate(sorted(set(map(key, problems)), key=rank))}
    held = sorted((p for p in problems if order[key(p)] < held_out), key=lambda p: order[key(p)])
    return without(problems, held, key), held


def without(
    problems: Iterable[Problem], others: Iterable[Problem], key: Key = Problem.key
) -> list[Problem]:
    """The problems that are not among `others`."""
    taken = set(map(key, others))
    return [problem for problem in problems if key(problem) not in taken]


def distinct(problems: Iterable[Problem], key: Key = Problem.key) -> list[Problem]:
    """One copy of each problem, in order of first appearance."""
    return list({key(problem): problem for problem in problems}.values())
