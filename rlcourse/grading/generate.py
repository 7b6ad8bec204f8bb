"""Write `exercises/` and `solutions/` from the declarations and the library's own source.

In a checkout, after changing either: `python -m rlcourse.grading.generate`.
"""

import inspect
import re
import sys
import textwrap
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from rlcourse.grading.catalogue import by_file, catalogue
from rlcourse.grading.source import needs, split, standalone
from rlcourse.grading.spec import Exercise, Function
from rlcourse.outputs import write_whole
from rlcourse.workspace import course_folder

PAGE = "docs/exercises.md"
_LEVELS = {1: "easy", 2: "medium", 3: "hard"}
_ALWAYS = {"import math", "import torch", "from rlcourse import core"}
_OPENING = '''"""Lesson {lesson:02}: {what}.

{how}
{rules}
"""'''
_RULES = """\
Loops are as good as vectorised code. Never change an argument in place. You may call any function
in `core` but the one you are asked for. A mask is a bool tensor, True where a position counts.
It may have gaps, and what lies under a False is junk: finite, unless a task says otherwise."""
_FROM_SCRATCH = "Use only torch and transformers. Go in order: later functions call earlier ones."
_PUBLIC = 'Check with `rlcourse check {lesson}`, or `check("{name}")` in a notebook.'
_PRIVATE = "Your instructor marks this file; `rlcourse check` cannot. Test it yourself."
_TEST = '''"""`pytest {folder}/` checks every answer here; `pytest {folder}/ -k gae` checks some."""

from pathlib import Path

import pytest

from rlcourse.grading import check
from rlcourse.grading.catalogue import catalogue


@pytest.mark.parametrize("name", catalogue())
def test_answer(name):
    result = check(name, folder=Path(__file__).parent)
    if not result.passed:
        pytest.fail(str(result), pytrace=False)
'''


def course_files(private: Path | None = None) -> dict[str, str]:
    """Every generated file of the course, by its path in a workspace."""
    folders = ["exercises", "solutions"]
    lessons = {
        f"{folder}/{file}": _module(exercises, solved=folder == "solutions")
        for file, exercises in by_file(private).items()
        for folder in folders
    }
    tests = {f"{folder}/test_{folder}.py": _TEST.format(folder=folder) for folder in folders}
    return lessons | tests


def stubs(file: str, private: Path | None = None) -> str:
    """One file of exercises, as a learner first gets it."""
    return _module(by_file(private)[file], solved=False)


def definition(exercise: Exercise, *, solved: bool) -> str:
    """One function: the solution's signature, the task as its docstring, and a body."""
    if exercise.exhibit:
        why = textwrap.indent(textwrap.fill(exercise.solution.__doc__ or "", 90), "    # ")
        signature = f"def {exercise.name}() -> str:"
        body = f'{why}\n    return "{exercise.solution()}"' if solved else ""
    else:
        signature, body = split(standalone(exercise.solution))
    if not solved:
        planted = exercise.planted
        body = split(standalone(planted))[1] if planted else "    raise NotImplementedError"
    return f"{signature}\n{docstring(exercise)}\n{body}"


def imports(exercises: Sequence[Exercise]) -> list[str]:
    """What these exercises' stubs and solutions import, so that either can be pasted."""
    always = set() if exercises[0].from_scratch else _ALWAYS
    lines = always.union(*(needs(function)[0] for function in _functions(exercises)))
    return sorted(lines, key=lambda line: (_section(line), not line.startswith("import"), line))


def _module(exercises: Sequence[Exercise], *, solved: bool) -> str:
    first = exercises[0]
    what = "solutions" if solved else "exercises"
    how = _PUBLIC if first.name in catalogue() else _PRIVATE
    how = how.format(lesson=first.lesson, name=first.name)
    rules = _FROM_SCRATCH if first.from_scratch else _RULES
    opening = _OPENING.format(lesson=first.lesson, what=what, how=how, rules=rules)
    shown = [e.solution for e in exercises if not e.exhibit] if solved else []
    shown = shown or [e.planted for e in exercises if e.planted]
    needed = (helper for function in shown for helper in needs(function)[1])
    helpers = dict.fromkeys(h for h in needed if not (first.from_scratch and h in shown))
    parts = [definition(e, solved=solved) for e in exercises] + [standalone(h) for h in helpers]
    return "\n\n\n".join([f"{opening}\n\n{_header(imports(exercises))}", *parts]) + "\n"


def _functions(exercises: Sequence[Exercise]) -> list[Function]:
    return [f for e in exercises if not e.exhibit for f in (e.solution, e.planted) if f]


def _header(lines: list[str]) -> str:
    """Import lines in their usual sections, with one line a module."""
    sections: dict[int, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for line in lines:
        start, _, name = line.partition(" import ")
        sections[_section(line)][start].append(name)
    return "\n\n".join(
        "\n".join(
            f"{s} import {', '.join(names)}" if names[0] else s for s, names in section.items()
        )
        for section in sections.values()
    )


def _section(line: str) -> int:
    word, module = line.split()[:2]
    if word not in ("import", "from"):
        return 3
    package = module.partition(".")[0]
    if package in sys.stdlib_module_names:
        return 0
    return 2 if package == "rlcourse" else 1


def docstring(exercise: Exercise) -> str:
    """The task, as it stands in the exercise's file."""
    level = _LEVELS[exercise.difficulty]
    facts = f"{exercise.kind.capitalize()}: {level}, {exercise.minutes} minutes"
    points = "1 point" if exercise.points == 1 else f"{exercise.points:g} points"
    title = exercise.title if exercise.title.endswith("?") else f"{exercise.title}."
    parts = [f"{title} ({facts}, {points}.)", inspect.cleandoc(exercise.task)]
    for function in exercise.forbidden:
        parts.append(f"Do not call the library's `{function.__name__}`.")
    if exercise.exhibit:
        parts.append(exercise.exhibit())
    text = "\n\n".join(parts).replace("\\", "\\\\").replace('"""', r"\"\"\"")
    return textwrap.indent(f'"""{text}\n"""', "    ")


def with_current_table(page: str) -> str:
    """The manual's page, with its table of exercises written afresh."""
    rows = []
    for file, exercises in by_file().items():
        names = ", ".join(f"`{exercise.name}`" for exercise in exercises)
        minutes = sum(exercise.minutes for exercise in exercises)
        rows.append(f"| `{file}` | {names} | {minutes} |\n")
    return re.sub(r"(?:^\| `ex\d\d_.*\n)+", "".join(rows), page, count=1, flags=re.MULTILINE)


def main() -> None:
    """Bring the checkout's files up to date."""
    page = with_current_table((course_folder() / PAGE).read_text(encoding="utf-8"))
    for name, text in (course_files() | {PAGE: page}).items():
        path = course_folder() / name
        if not path.exists() or path.read_text(encoding="utf-8") != text:
            write_whole(path, text)
            print(f"Wrote {name}")


if __name__ == "__main__":
    main()
