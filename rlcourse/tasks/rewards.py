"""Running reward functions: weights, a time limit, and what happens when one fails."""

import inspect
import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from rlcourse.calls import call_with_limit
from rlcourse.errors import UserError, first_line
from rlcourse.tasks.task import Problem
from rlcourse.text import Text

log = logging.getLogger(__name__)
MOST_TIMEOUTS = 3  # in one batch; more would stall every step


class Reward(NamedTuple):
    """`function(prompts, completions, completion_ids, **columns)` gives a number or None a row."""

    name: str
    function: Callable[..., Any]
    weight: float = 1.0
    guarded: bool = True  # False for a reward model, which runs in place and once


@dataclass(frozen=True)
class RewardSum:
    """Adds up weighted rewards. None means "does not apply" and adds nothing.

    A call that raises or runs past `timeout` is repeated one sample at a time, to find the sample
    at fault. That sample, or one that scores NaN, stops the run; or, with `on_failure="zero"`,
    gets 0 from that function and is counted in `reward/failures`.
    """

    rewards: Sequence[Reward]
    timeout: float | None = 60.0
    on_failure: Literal["stop", "zero"] = "stop"

    def __call__(
        self, problems: Sequence[Problem], completions: Sequence[Text], ids: Sequence[list[int]]
    ) -> dict[str, list[float]]:
        names = dict.fromkeys(name for problem in problems for name in problem.columns)
        columns: dict[str, list[Any]] = {n: [p.columns.get(n) for p in problems] for n in names}
        columns["prompts"] = [problem.prompt for problem in problems]
        columns["completions"], columns["completion_ids"] = list(completions), list(ids)
        total, failures, parts = [0.0] * len(problems), [0.0] * len(problems), {}
        for reward in self.rewards:
            scores = self._scores(reward, columns)
            failed = {i: s for i, s in enumerate(scores) if isinstance(s, Exception)}
            if failed:
                i, error = next(iter(failed.items()))
                self._report(reward, error, problems[i], completions[i], len(failed))
            for i, score in enumerate(scores):
                failures[i] += i in failed
                total[i] += reward.weight * score if isinstance(score, float) else 0.0
            parts[f"reward/by/{reward.name}"] = [
                math.nan if s is None else s if isinstance(s, float) else 0.0 for s in scores
            ]
        return {"reward": total, "reward/failures": failures} | parts

    def _scores(self, reward: Reward, columns: dict[str, list[Any]]) -> list[Any]:
        """For each row a float, None, or the exception that took its place."""
        if not reward.guarded:
            return [_checked(score) for score in reward.function(**columns)]
        count = len(columns["prompts"])
        try:
            return self._call(reward, columns)
        except UserError:
            raise
        except Exception:
            scores: list[Any] = []
        for i in range(count):
            try:
                scores += self._call(reward, {name: c[i : i + 1] for name, c in columns.items()})
            except Exception as error:
                scores.append(error)
                if self.on_failure == "stop":
                    break
            if sum(isinstance(score, TimeoutError) for score in scores) > MOST_TIMEOUTS:
                raise UserError(
                    f'The reward "{reward.name}" timed out on more than {MOST_TIMEOUTS} samples '
                    "of one batch. Mend it, or raise reward.timeout."
                )
        return scores

    def _call(self, reward: Reward, columns: dict[str, list[Any]]) -> list[Any]:
        arguments = {name: list(c) for name, c in accepted_columns(reward, columns).items()}
        result = call_with_limit(lambda: reward.function(**arguments), self.timeout)
        result = result.tolist() if hasattr(result, "tolist") else result
        count = len(columns["prompts"])
        if not isinstance(result, list | tuple) or len(result) != count:
            raise UserError(
                f'The reward "{reward.name}" must return a list with a number or None for each of '
                f"its {count} completions. It returned {str(result)[:100]}."
            )
        return [_checked(score) for score in result]

    def _report(
        self, reward: Reward, error: Exception, problem: Problem, completion: Text, count: int
    ) -> None:
        message = (
            f'{problem.where}: the reward "{reward.name}" failed ({first_line(error)}) '
            f"on the completion {str(completion)[:300]!r}."
        )
        if self.on_failure == "stop":
            raise UserError(f"{message} Mend it, or set reward.on_failure=zero.") from error
        log.warning("%s %d sample(s) score 0.", message, count)


def accepted_columns(reward: Reward, columns: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """The columns that the function takes, or a message about one that it needs in vain."""
    parameters = inspect.signature(reward.function).parameters.values()
    named = [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
    if missing := [p.name for p in named if p.default is p.empty and p.name not in columns]:
        raise UserError(
            f'The reward "{reward.name}" needs "{missing[0]}", which the data does not have '
            f"(it can take: {', '.join(columns)})."
        )
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
    wanted = columns if takes_all else [p.name for p in named if p.name in columns]
    return {name: columns[name] for name in wanted}


def _checked(score: Any) -> float | Exception | None:
    if score is None:
        return None
    try:
        if not isinstance(score, str) and abs(float(score)) < 1e30:
            return float(score)
    except (TypeError, ValueError, OverflowError):
        pass
    return ValueError(f"it returned {score!r}, not a finite number")
