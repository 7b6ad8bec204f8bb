"""Running reward functions: weights, a time limit, and what happens when one fails."""

import logging
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, Literal

from rlcourse.errors import UserError, first_line
from rlcourse.tasks.signatures import Reward, Table
from rlcourse.tasks.task import Problem
from rlcourse.text import Text
from rlcourse.usercode.calls import TimeUp

log = logging.getLogger(__name__)
MOST_TIMEOUTS = 3  # in one batch; more would stall every step

Score = float | Exception | None


@dataclass(frozen=True)
class RewardSum:
    """Adds up weighted rewards. None or NaN means "does not apply"; a row with no score gets NaN.

    A call that raises or runs past `timeout` is repeated one sample at a time, to find the sample
    at fault. That sample, or one whose score is no number, stops the run; or, with
    `on_failure="zero"`, gets 0 from that function and is counted in `reward/failures`.
    """

    rewards: Sequence[Reward]
    timeout: float | None = 60.0
    on_failure: Literal["stop", "zero"] = "stop"

    def __call__(
        self,
        problems: Sequence[Problem],
        completions: Sequence[Text],
        ids: Sequence[list[int]],
        trainer_state: Any = None,
    ) -> dict[str, list[float]]:
        names = dict.fromkeys(name for problem in problems for name in problem.columns)
        table: Table = {name: [p.columns.get(name) for p in problems] for name in names}
        table["prompts"] = [problem.prompt for problem in problems]
        table["completions"], table["completion_ids"] = list(completions), list(ids)
        logged = _Logged()
        extras = {
            "trainer_state": trainer_state,
            "log_metric": logged.add,
            "log_extra": logged.each,
        }
        totals, failures = [math.nan] * len(problems), [0.0] * len(problems)
        numbers = {"reward": totals, "reward/failures": failures}
        for reward in self.rewards:
            own = numbers[f"reward/by/{reward.name}"] = [math.nan] * len(problems)
            for i, score in enumerate(self._scores(reward, table, extras, problems)):
                if score is None:
                    continue
                own[i] = 0.0 if isinstance(score, Exception) else score
                failures[i] += isinstance(score, Exception)
                so_far = 0.0 if math.isnan(totals[i]) else totals[i]
                totals[i] = so_far + reward.weight * own[i]
        means = {f"reward/logged/{name}": fmean(values) for name, values in logged.values.items()}
        return numbers | {name: [mean] * len(problems) for name, mean in means.items()}

    def _scores(
        self, reward: Reward, table: Table, extras: dict[str, Any], problems: Sequence[Problem]
    ) -> list[Score]:
        """For each row a float, None, or the exception that took its place."""
        try:
            scores = self._call(reward, table, extras)
        except Exception as error:
            if isinstance(error, UserError) or not reward.guarded:
                raise
            scores = self._singly(reward, table, extras, error)
        if failed := [(i, s) for i, s in enumerate(scores) if isinstance(s, Exception)]:
            i, cause = failed[0]
            message = (
                f'{problems[i].where}: the reward "{reward.name}" failed ({first_line(cause)}) '
                f"on the completion {str(table['completions'][i])[:300]!r}."
            )
            if self.on_failure == "stop":
                raise UserError(f"{message} Mend it, or set reward.on_failure=zero.") from cause
            log.warning("%s %d sample(s) score 0.", message, len(failed))
        return scores

    def _singly(
        self, reward: Reward, table: Table, extras: dict[str, Any], error: Exception
    ) -> list[Score]:
        """Score one sample at a time, after the whole batch gave `error`."""
        scores: list[Score] = []
        start = time.monotonic()
        count = len(table["prompts"])
        for i in range(count):
            row = {name: column[i : i + 1] for name, column in table.items()}
            try:
                scores += self._call(reward, row, extras)
            except Exception as own:
                scores.append(own)
                if self.on_failure == "stop" and isinstance(own, type(error)):
                    return scores
            if sum(isinstance(score, TimeUp) for score in scores) > MOST_TIMEOUTS:
                raise UserError(
                    f'The reward "{reward.name}" timed out on more than {MOST_TIMEOUTS} samples '
                    "of one batch. Mend it, or raise reward.timeout."
                )
        if any(isinstance(score, type(error)) for score in scores):
            return scores
        message = f'The reward "{reward.name}" failed on a batch of {count} ({first_line(error)})'
        if isinstance(error, TimeUp):
            if any(isinstance(score, Exception) for score in scores):
                return scores
            # The batch was only slow. A function may compare its samples, and then scores each
            # differently alone, so it gets the whole batch again with time enough.
            log.warning("%s, so it is called again. Raise reward.timeout to save time.", message)
            patient = replace(self, timeout=(self.timeout or 0) + 2 * (time.monotonic() - start))
            try:
                return patient._call(reward, table, extras)
            except Exception as again:
                message += f", and again with more time ({first_line(again)})"
        if self.on_failure == "stop":
            raise UserError(f"{message}, though not so on any one sample. Mend it.") from error
        log.warning("%s, so it scored the samples one at a time.", message)
        return scores

    def _call(self, reward: Reward, table: Table, extras: dict[str, Any]) -> list[Score]:
        result = reward(table, extras, self.timeout)
        count = len(table["prompts"])
        result = result.tolist() if hasattr(result, "tolist") else result
        result = list(result) if isinstance(result, Iterator) else result
        if not isinstance(result, list | tuple) or len(result) != count:
            raise UserError(
                f'The reward "{reward.name}" must return a list with a number or None for each of '
                f"its {count} completions. It returned {str(result)[:100]}."
            )
        # TRL turns None into NaN, so for its functions the two are one. From a reward model or a
        # function of verl's, a NaN is a failure.
        nan_is_none = reward.guarded and not reward.has_verls_form
        return [_checked(score, nan_is_none) for score in result]


@dataclass(frozen=True)
class RewardsBySource:
    """Scores each problem by the rewards of its own source. A task that is no mix has one, ""."""

    sums: Mapping[str, RewardSum]

    @property
    def rewards(self) -> list[Reward]:
        """One reward of each name, from whichever source."""
        named = {reward.name: reward for each in self.sums.values() for reward in each.rewards}
        return list(named.values())

    def weights(self, problems: Sequence[Problem]) -> dict[str, list[float]]:
        """Each reward's weight for each problem: 0 where the problem's source lacks that reward."""
        weights = {reward.name: [0.0] * len(problems) for reward in self.rewards}
        for i, problem in enumerate(problems):
            source = problem.source if len(self.sums) > 1 else next(iter(self.sums))
            for reward in self.sums[source].rewards:
                weights[reward.name][i] = reward.weight
        return weights

    def __call__(
        self,
        problems: Sequence[Problem],
        completions: Sequence[Text],
        ids: Sequence[list[int]],
        trainer_state: Any = None,
    ) -> dict[str, list[float]]:
        """As a `RewardSum`, with NaN where a reward is not one of the problem's source."""
        first, *others = self.sums.values()
        if all(other is first for other in others):  # then a function sees the whole batch
            return first(problems, completions, ids, trainer_state)
        names = ["reward", "reward/failures", *(f"reward/by/{r.name}" for r in self.rewards)]
        numbers = {name: [math.nan] * len(problems) for name in names}
        for source, reward_sum in self.sums.items():
            rows = [i for i, problem in enumerate(problems) if problem.source == source]
            if not rows:
                continue
            own = reward_sum(
                [problems[i] for i in rows],
                [completions[i] for i in rows],
                [ids[i] for i in rows],
                trainer_state,
            )
            for name, values in own.items():
                column = numbers.setdefault(name, [math.nan] * len(problems))
                for i, value in zip(rows, values, strict=True):
                    column[i] = value
        return numbers


class _Logged:
    """The numbers that the functions give to TRL's `log_metric` and `log_extra`."""

    def __init__(self) -> None:
        self.values: defaultdict[str, list[float]] = defaultdict(list)

    def add(self, name: str, value: float) -> None:
        self.values[name].append(float(value))

    def each(self, column: str, values: Sequence[Any]) -> None:
        for value in values:
            if isinstance(value, int | float):
                self.add(column, value)


def _checked(score: Any, nan_is_none: bool) -> Score:
    if score is None or isinstance(score, Exception):  # a function may name a sample's failure
        return score
    try:
        if not isinstance(score, str) and abs(float(score)) < 1e30:
            return float(score)
        if not isinstance(score, str) and math.isnan(score) and nan_is_none:
            return None
    except (TypeError, ValueError, OverflowError):
        pass
    return ValueError(f"it returned {score!r}, not a finite number")
