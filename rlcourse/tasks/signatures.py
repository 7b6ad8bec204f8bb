"""The two forms that reward functions come in: TRL's, for a batch, and verl's, for one sample."""

import asyncio
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from rlcourse.errors import UserError, did_you_mean
from rlcourse.tasks import verifiers
from rlcourse.tasks.judge import judge
from rlcourse.tasks.programs import unit_tests
from rlcourse.tasks.sql import same_rows
from rlcourse.usercode.calls import call_with_limit
from rlcourse.usercode.modules import load_function
from rlcourse.usercode.objects import short_name

BUILT_IN: dict[str, Any] = {
    "correct": verifiers.correct,
    "correct-strict": verifiers.correct_strict,
    "correct-boxed": verifiers.correct_boxed,
    "retool": verifiers.retool,
    "format": verifiers.answer_format,
    "closeness": verifiers.closeness,
    "vowels": verifiers.vowels,
    "maze": verifiers.maze,
    "judge": judge,
    "same-rows": same_rows,
    "unit-tests": unit_tests,
}
ZERO_OR_ONE = [
    BUILT_IN[name]
    for name in ("correct", "correct-strict", "correct-boxed", "format", "maze", "same-rows")
]
Table = dict[str, list[Any]]  # a list for each column of the data, and for the completions


class Reward(NamedTuple):
    """`function(prompts, completions, completion_ids, **columns)` gives a number or None a row.

    Or it has verl's form, `function(data_source, solution_str, ground_truth, extra_info)`.
    """

    name: str
    function: Callable[..., Any]
    weight: float = 1.0
    guarded: bool = True  # False for a reward model, which runs in place and once
    options: Mapping[str, Any] = {}
    limited: bool = True  # False for a built-in function, which limits each comparison itself

    def __call__(self, table: Table, extras: Mapping[str, Any], seconds: float | None) -> Any:
        """What the function makes of a batch. `extras` are TRL's arguments besides the columns."""
        seconds = seconds if self.limited else None
        if self.has_verls_form:
            return self._sample_by_sample(table, extras, seconds)
        columns = {name: list(column) for name, column in table.items()}
        try:
            return self._call(dict(extras) | columns, seconds)
        except TypeError as error:  # a function that takes each of its **columns for a list
            if "TrainerState" not in str(error) or extras.keys() & self._parameters():
                raise
        return self._call(columns, seconds)

    @property
    def has_verls_form(self) -> bool:
        return {"solution_str", "completions"} & set(self._parameters()) == {"solution_str"}

    @property
    def is_zero_or_one(self) -> bool:
        """Whether its nature allows no other score."""
        if self.function is unit_tests:
            return not self.options.get("partial_credit")
        return self.function in ZERO_OR_ONE

    def check_options(self) -> None:
        """Refuse an option that the function does not name, unless a user's one takes any."""
        named = [
            name
            for name, p in self._parameters().items()
            if p.default is not p.empty or p.kind is p.KEYWORD_ONLY
        ]
        for option in self.options:
            if option not in self._parameters() and not (self.limited and self._takes_any()):
                hint = did_you_mean(option, named) if named else "It takes none."
                raise UserError(f'The reward "{self.name}" has no option "{option}". {hint}')

    def _call(self, available: dict[str, Any], seconds: float | None) -> Any:
        arguments = self._arguments(available)
        return call_with_limit(lambda: self.function(**arguments), seconds, extendable=True)

    def _sample_by_sample(
        self, table: Table, extras: Mapping[str, Any], seconds: float | None
    ) -> list[Any]:
        rows = [dict(zip(table, row, strict=True)) for row in zip(*table.values(), strict=True)]
        samples = list(map(_in_verls_form, rows))

        async def side_by_side() -> list[Any]:
            return await asyncio.gather(*(self.function(**self._arguments(s)) for s in samples))

        if inspect.iscoroutinefunction(self.function):
            results = call_with_limit(side_by_side, seconds, extendable=True)
        else:
            results = [self._call(sample, seconds) for sample in samples]
        return [self._score_in(result, extras) for result in results]

    def _score_in(self, result: Any, extras: Mapping[str, Any]) -> Any:
        """verl's functions may give a dict, whose other numbers are logged."""
        if not isinstance(result, Mapping):
            return result
        if "score" not in result:
            raise UserError(f'The reward "{self.name}" returned a dict with no "score".')
        for key, value in result.items():
            if key != "score" and isinstance(value, int | float) and "log_metric" in extras:
                extras["log_metric"](key, value)
        return result["score"]

    def _arguments(self, available: dict[str, Any]) -> dict[str, Any]:
        """What the function takes, or a message about something that it needs in vain."""
        named = self._parameters()
        if not self.limited:  # a column such as `url` must not set a built-in function's option
            options = [name for name, p in named.items() if p.kind is p.KEYWORD_ONLY]
            available = {name: x for name, x in available.items() if name not in options}
        available = available | dict(self.options)
        if missing := [n for n, p in named.items() if p.default is p.empty and n not in available]:
            raise UserError(
                f'The reward "{self.name}" needs "{missing[0]}", which neither the data nor its '
                f"options have (it can take: {', '.join(available)})."
            )
        if self._takes_any():
            return available
        return {name: value for name, value in available.items() if name in named}

    def _parameters(self) -> dict[str, inspect.Parameter]:
        every = inspect.signature(self.function).parameters.values()
        return {p.name: p for p in every if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}

    def _takes_any(self) -> bool:
        every = inspect.signature(self.function).parameters.values()
        return any(p.kind is p.VAR_KEYWORD for p in every)


def function_reward(name: str, weight: float, options: Mapping[str, Any]) -> Reward:
    """A built-in reward by its name, or a user's as `file.py:function`."""
    function = load_function(name, BUILT_IN)
    own = name not in BUILT_IN
    reward = Reward(short_name(name), function, weight, options=options, limited=own)
    reward.check_options()
    return reward


def _in_verls_form(row: dict[str, Any]) -> dict[str, Any]:
    truth = row.get("ground_truth", row.get("answer"))
    if isinstance(row.get("reward_model"), Mapping):
        truth = row["reward_model"].get("ground_truth", truth)
    return {
        "data_source": row.get("data_source"),
        "solution_str": verifiers.last_turn(row["completions"]),
        "ground_truth": truth,
        "extra_info": row.get("extra_info") or {},
    }
