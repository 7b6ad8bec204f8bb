"""Batches for a language model: sampled from prompts, or read from written examples."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from rlcourse.core import Batch, Functions
from rlcourse.core.table import LIBRARY
from rlcourse.lm.completions import Completion, completion_batch, with_rewards
from rlcourse.lm.rollout import Rollout
from rlcourse.text import Text

# (problems, completions, their ids) -> a number a row: "reward", and anything else to log.
# A reward that is a sum may give each term as `reward/by/NAME`, with its `reward/weight/NAME`.
Rewarding = Callable[[Sequence[Any], Sequence[Text], Sequence[list[int]]], dict[str, list[float]]]


ROUND = 10_000  # places in the order of the sources, after which it repeats


@dataclass
class PromptOrder:
    """Gives `per_step` problems at a time, reshuffled each epoch, and keeps this process's share.

    The order follows from the seed, so `position` is all that a checkpoint needs.
    """

    problems: Sequence[Any]
    per_step: int
    seed: int | None = 0  # None keeps the given order
    rank: int = 0
    processes: int = 1
    position: int = 0
    weights: Mapping[str, float] | None = None  # of each problem's `source`, if there are several
    with_epoch: bool = False  # tell each problem its `epoch`

    def next_batch(self) -> list[Any]:
        """The next problems for this process."""
        share = self.per_step // self.processes
        start = self.position + self.rank * share
        self.position += self.per_step
        shuffles: dict[tuple[str, int], Any] = {}
        batch = []
        for place in range(start, start + share):
            source, before = self._turn(place)
            problems = self._by_source[source]
            epoch, i = divmod(before, len(problems))
            if (source, epoch) not in shuffles:
                shuffles[source, epoch] = self._shuffle(epoch, len(problems))
            problem = problems[shuffles[source, epoch][i]]
            batch.append(replace(problem, epoch=epoch) if self.with_epoch else problem)
        return batch

    def _turn(self, place: int) -> tuple[str, int]:
        """The source that fills a place, and how many places it has filled before."""
        if not self.weights:
            return "", place
        turns, each_round = self._turns
        rounds, i = divmod(place, ROUND)
        source, before = turns[i]
        return source, rounds * each_round[source] + before

    @cached_property
    def _turns(self) -> tuple[list[tuple[str, int]], dict[str, int]]:
        """One round, in which each place goes to the source that is furthest behind its share."""
        weights = self.weights or {}
        turns = []
        taken = dict.fromkeys(weights, 0)
        for _ in range(ROUND):
            source = min(weights, key=lambda name: (taken[name] + 0.5) / weights[name])
            turns.append((source, taken[source]))
            taken[source] += 1
        return turns, taken

    @cached_property
    def _by_source(self) -> dict[str, Sequence[Any]]:
        if not self.weights:
            return {"": self.problems}
        return {name: [p for p in self.problems if p.source == name] for name in self.weights}

    def _shuffle(self, epoch: int, count: int) -> Any:
        if self.seed is None:
            return range(count)
        return np.random.default_rng([self.seed, epoch]).permutation(count)


@dataclass
class _OrderedCollector:
    order: PromptOrder

    def state_dict(self) -> dict[str, int]:
        return {"position": self.order.position}

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.order.position = state["position"]


@dataclass
class PromptCollector(_OrderedCollector):
    """Samples a group of completions for each prompt, and rewards each at its last token."""

    rollout: Rollout
    reward: Rewarding
    group_size: int
    temperature: float = 1.0
    functions: Functions = LIBRARY

    def collect(self) -> Batch:
        self.problems = self.order.next_batch()
        return self._complete(self.group_size, self.temperature)

    def replay_greedily(self) -> Batch:
        return self._complete(1, temperature=0)

    def sync(self, policy: Any) -> None:
        self.rollout.sampler.sync(policy)

    def sleep(self) -> None:
        self.rollout.sampler.sleep()

    def _complete(self, group_size: int, temperature: float) -> Batch:
        problems = [problem for problem in self.problems for _ in range(group_size)]
        scored = roll_out(self.rollout, self.reward, problems, temperature=temperature)
        return self.batch_of(scored, group_size)

    def batch_of(self, scored: "ScoredRollouts", group_size: int) -> Batch:
        """The rows as tensors, with their rewards and what is logged of them."""
        rows, numbers = scored.rows, scored.numbers
        numbers["length"] = [len(row.ids) for row in rows]
        numbers["length/prompt"] = [len(row.prompt_ids) for row in rows]
        infos = [row.outcome.info for row in rows if row.outcome]
        for name in dict.fromkeys(name for info in infos for name in info):
            numbers[f"environment/{name}"] = [info.get(name, math.nan) for info in infos]
        if self.rollout.has_turns:
            numbers["tools/turns"] = [row.count("assistant") for row in rows]
        if self.rollout.has_tools:
            numbers["tools/calls"] = [row.count("tool") for row in rows]
            numbers["tools/errors"] = [row.tool_errors for row in rows]
        info = {name: torch.tensor(values, dtype=torch.float32) for name, values in numbers.items()}
        batch = completion_batch(rows, group_size=group_size)
        if "reward" not in info:  # as in distillation
            return batch.replace(info=info)
        batch = with_rewards(batch, rows, info["reward"], self.functions.place_at_last)
        weighted = [key for key in info if key.startswith("reward/weight/")]
        weights = {key.removeprefix("reward/weight/"): info.pop(key) for key in weighted}
        parts = {name: info[f"reward/by/{name}"] for name in weights}
        batch = batch.replace(info=info, reward_parts=parts, reward_weights=weights)
        return batch.leave_unscored(info["reward"].isnan())


class ScoredRollouts(NamedTuple):
    """A completion for each problem, with what the rewards were given and what they gave."""

    problems: list[Any]  # as they were played
    rows: list[Completion]
    texts: list[Text]
    numbers: dict[str, list[float]]


def roll_out(
    rollout: Rollout,
    reward: Rewarding,
    problems: Sequence[Any],
    *,
    temperature: float,
    prefill: bool = False,
) -> ScoredRollouts:
    """Complete each problem once and reward it: for training, evaluation and dry runs alike."""
    rows = rollout(problems, temperature=temperature, prefill=prefill)
    return score_rollouts(rollout, reward, problems, rows)


def score_rollouts(
    rollout: Rollout, reward: Rewarding, problems: Sequence[Any], rows: list[Completion]
) -> ScoredRollouts:
    """Reward each problem's completion."""
    played = [as_played(problem, row) for problem, row in zip(problems, rows, strict=True)]
    texts = [rollout.text(problem, row) for problem, row in zip(played, rows, strict=True)]
    return ScoredRollouts(played, rows, texts, reward(played, texts, [row.ids for row in rows]))


def as_played(problem: Any, row: Completion) -> Any:
    """A problem as rewards get it after an episode: with its whole prompt, and its environment."""
    if row.outcome is None:
        return problem
    added = {"environments": row.outcome.environment, "turn_rewards": row.outcome.rewards}
    return replace(problem, prompt=row.outcome.prompt, columns=problem.columns | added)


@dataclass
class ExampleCollector(_OrderedCollector):
    """Samples nothing. `encode` gives a problem's rows: some to imitate, or a pair to compare."""

    encode: Callable[[Any], list[Completion]]
    group_size: int = 1

    def collect(self) -> Batch:
        return self.batch_of(self.order.next_batch())

    def batch_of(self, problems: Sequence[Any]) -> Batch:
        """A pair is a group, and so is each row to imitate."""
        rows = [row for problem in problems for row in self.encode(problem)]
        return completion_batch(rows, group_size=self.group_size)

    def replay_greedily(self) -> Batch:
        raise TypeError("Written examples have no greedy replay.")

    def sync(self, policy: Any) -> None:
        """The examples do not depend on the policy."""

    def sleep(self) -> None:
        """Holds nothing worth freeing."""
