"""Every exercise: the course's, and an instructor's own."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib import import_module
from itertools import groupby
from pathlib import Path
from typing import Any

from rlcourse.errors import UserError, did_you_mean, first_line
from rlcourse.grading.spec import Exercise
from rlcourse.usercode.modules import run_file
from rlcourse.workspace import renumbering

__all__ = ["catalogue"]

_FILE = re.compile(r"ex\d\d_\w+\.py")


def catalogue(private: Path | None = None) -> dict[str, Exercise]:
    """The exercises by name, in lesson order, with those declared in the folder `private`."""
    exercises = {exercise.name: exercise for exercise in _course()}
    files = {exercise.file for exercise in _course()}
    for exercise in _private(private) if private else ():
        if exercise.name in exercises or exercise.file in files:
            taken = exercise.file if exercise.file in files else exercise.name
            raise UserError(f"{private}, {exercise.file}: the name {taken} is taken. Rename it.")
        exercises[exercise.name] = exercise
    return dict(sorted(exercises.items(), key=lambda item: item[1].file))


def by_file(private: Path | None = None) -> dict[str, list[Exercise]]:
    """The exercises that each file holds."""
    groups = groupby(catalogue(private).values(), lambda exercise: exercise.file)
    return {file: list(exercises) for file, exercises in groups}


def select(
    wanted: Sequence[str], private: Path | None = None, *, may_be_empty: bool = False
) -> list[Exercise]:
    """The exercises that words name: "gae", "4", "1-5", "ex04_gae.py". No word means all.

    A lesson of the course that has no exercises is refused, unless `may_be_empty`.
    """
    exercises = catalogue(private)
    words = [word for text in wanted for word in text.replace(",", " ").split()]
    names = {name for word in words for name in _named_by(word, exercises, may_be_empty)}
    return [exercise for name, exercise in exercises.items() if name in names or not words]


def _named_by(word: str, exercises: dict[str, Exercise], may_be_empty: bool) -> list[str]:
    if lessons := re.fullmatch(r"(?:ex)?(\d{1,4})(?:-(\d{1,4}))?", word):
        first, last = int(lessons[1]), int(lessons[2] or lessons[1])
        names = [name for name, exercise in exercises.items() if first <= exercise.lesson <= last]
        highest = max(exercise.lesson for exercise in exercises.values())
        if names or (may_be_empty and first <= last <= highest):
            return names
        raise UserError(f"Lesson {word} has no exercises. Lessons run from 0 to {highest}.")
    key = Path(word).stem.lower().replace("-", "_")
    key = renumbering.MODULES.get(key, key)
    if names := [name for name, e in exercises.items() if key in (name.lower(), e.file[:-3])]:
        return names
    raise UserError(f'There is no exercise "{word}". {did_you_mean(key, exercises)}')


@cache
def _course() -> list[Exercise]:
    paths = sorted((Path(__file__).parent / "lessons").glob("ex*.py"))
    modules = {path: import_module(f"rlcourse.grading.lessons.{path.stem}") for path in paths}
    return [e for path, module in modules.items() for e in _declared(path, vars(module))]


def _private(folder: Path) -> list[Exercise]:
    paths = [path for path in sorted(folder.glob("*.py")) if _FILE.fullmatch(path.name)]
    if not paths:
        raise UserError(
            f"{folder}: no private exercises. Declare them in files named like ex05_homework.py."
        )
    exercises = []
    for path in paths:
        try:
            declared = _declared(path, vars(run_file(path.resolve(), f"private.{path.stem}")))
            for exercise in declared:  # a faulty declaration must not cost students their marks
                _try_out(exercise)
        except Exception as error:
            raise UserError(f"{path}: {first_line(error)}") from error
        exercises += declared
    return exercises


def _try_out(exercise: Exercise) -> None:
    functions = [exercise.solution, *map(exercise.acting_out, exercise.known_mistakes)]
    for function in functions:
        for arguments in exercise.cases("0"):
            exercise.call(function, arguments)


def _declared(path: Path, namespace: dict[str, Any]) -> list[Exercise]:
    exercises = [x for x in namespace.values() if isinstance(x, Exercise)]
    if not exercises or not all(e.examples or e.goal for e in exercises):
        raise ValueError("give it at least one `NAME = Exercise(...)`, each with an example.")
    return [replace(exercise, file=path.name) for exercise in exercises]
