"""Exercises from a notebook: `check`, `hint`, `progress` and `mine`."""

import functools
from collections import Counter
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from rlcourse.core import Functions
from rlcourse.errors import UserError
from rlcourse.grading.answers import Answers
from rlcourse.grading.catalogue import catalogue, select
from rlcourse.grading.judge import judge
from rlcourse.grading.results import CheckResult, Hints, Progress
from rlcourse.grading.spec import Exercise, Function
from rlcourse.workspace import answers_folder

Folder = str | Path | None
_CALLED_BY_RUNS = {field.name for field in fields(Functions)}

# Functions that passed in this notebook. They count until the kernel stops.
_passed_here: dict[str, Function] = {}


def check(answer: Function | str, name: str | None = None, *, folder: Folder = None) -> CheckResult:
    """Check a function, or by its name the answer in the workspace's `exercises/`.

    A function is matched to its exercise by name: `gae` or `my_gae`; otherwise pass `name`.
    """
    if isinstance(answer, str):
        return _answers(folder).check(one_exercise(answer))
    if not callable(answer):
        raise UserError('Pass the function itself or its name: check(gae) or check("gae").')
    exercise = one_exercise(name or getattr(answer, "__name__", "").removeprefix("my_"))
    result = judge(exercise, answer)
    if not result.passed:
        _passed_here.pop(exercise.name, None)
        return result
    _passed_here[exercise.name] = answer
    reminder = f"To keep it, copy it into exercises/{exercise.file}."
    return replace(result, message=f"{result.message}\n{reminder}".lstrip())


def hint(name: Function | str, level: int = 1, *, private: Path | None = None) -> Hints:
    """An exercise's hints up to `level`. Each gives more away than the one before."""
    exercise = one_exercise(getattr(name, "__name__", str(name)).removeprefix("my_"), private)
    hints = exercise.hints
    lines = [f"Hint {i} of {len(hints)}: {text}" for i, text in enumerate(hints, 1)]
    shown = lines[: max(level, 1)]
    if len(shown) < len(hints):
        name, level = exercise.name, len(shown) + 1
        shown.append(f'For more: hint("{name}", {level}), or `rlcourse hint {name} {level}`.')
    return Hints("\n".join(shown) or "This exercise has no hints.")


def progress(lesson: int | str | None = None, *, folder: Folder = None) -> Progress:
    """A lesson's exercises, or the whole course's, with the status of each in its file.

    Where a function of this notebook passes and the file's does not, it says both.
    """
    exercises = select([] if lesson is None else [str(lesson)], may_be_empty=True)
    return Progress(map(_answers(folder).check, exercises), passed_here=_passed_here)


def mine(*, folder: Folder = None) -> "MyFunctions":
    """A table for `train(..., functions=mine())`: your passing functions, else the library's."""
    answers = _answers(folder)
    passing = {}
    for name, exercise in catalogue().items():
        if exercise.kind == "implement" and not exercise.from_scratch:
            function = answers.function(exercise)
            if function and answers.check(exercise).passed:
                passing[name] = function
    return MyFunctions(**(passing | _passed_here))


def my_trainer(*, folder: Folder = None) -> dict[str, Function]:
    """Lesson 11's functions by name: yours if your whole trainer passes, else the solution's."""
    answers = _answers(folder)
    steps = [exercise for exercise in catalogue().values() if exercise.from_scratch]
    passed = all(answers.check(step).passed for step in steps)
    print("This is your trainer." if passed else "The solution stands in until all of yours pass.")
    return {step.name: (passed and answers.function(step)) or step.solution for step in steps}


class MyFunctions(Functions):
    """A table of functions that counts the calls of the learner's own.

    `table["bellman_backup"]` gives any exercise's function, also one that no run calls.
    """

    def __init__(self, **yours: Function) -> None:
        self.calls: Counter[str] = Counter()
        self.yours: Mapping[str, Function] = {n: self._counted(n, f) for n, f in yours.items()}
        super().__init__(**{name: f for name, f in self.yours.items() if name in _CALLED_BY_RUNS})

    @property
    def used(self) -> list[str]:
        """The names of the learner's functions that have been called."""
        return sorted(self.calls)

    @property
    def outside_runs(self) -> list[str]:
        """The names of the learner's functions that no run calls, whatever its recipe."""
        return [name for name in self.yours if name not in _CALLED_BY_RUNS]

    def whose(self, name: str) -> str:
        """A label for the results of `table[name]`: "yours", or "solution" while that stands in."""
        return "yours" if one_exercise(name).name in self.yours else "solution"

    def __getitem__(self, name: str) -> Function:
        return self.yours.get(name) or one_exercise(name).solution

    def __repr__(self) -> str:
        if not self.yours:
            return "None of your functions passes yet, so these are all the library's."
        if not self.calls:
            return f"Yours, none of them called so far: {', '.join(self.yours)}."
        used = ", ".join(f"{name} ({self.calls[name]:,}×)" for name in self.used)
        return f"Your functions that were called: {used}."

    def _counted(self, name: str, function: Function) -> Function:
        @functools.wraps(function)
        def counted(*args: Any, **kwargs: Any) -> Any:
            self.calls[name] += 1
            return function(*args, **kwargs)

        return counted


def one_exercise(name: str, private: Path | None = None) -> Exercise:
    """The exercise of that name."""
    found = select([name], private)
    if len(found) > 1:
        raise UserError(f"Name one exercise: {', '.join(e.name for e in found[:12])}.")
    return found[0]


def _answers(folder: Folder) -> Answers:
    return Answers(answers_folder(folder, fall_back=folder is None))
