"""Commands for exercises: check, hint and reset for a learner, and grade for an instructor."""

import json
import os
import time
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from rlcourse.errors import UserError
from rlcourse.workspace import answers_folder, renumbering

if TYPE_CHECKING:
    from rlcourse.core import Functions
    from rlcourse.grading.results import Progress

Workspace = Annotated[
    Path | None, Option("--dir", help="The workspace. By default, the one that you are in.")
]
Private = Annotated[Path | None, Option(help="A folder that declares exercises of your own.")]
Seconds = Annotated[float, Option(min=0.1, max=600, help="Processor time for each exercise.")]
_NAMES = "Exercises, such as gae, or lessons, such as 4 or 1-5."


def check(
    names: Annotated[list[str] | None, Argument(metavar="[NAME]...", help=_NAMES)] = None,
    folder: Workspace = None,
    as_json: Annotated[bool, Option("--json", help="Print the results as JSON.")] = False,
    watch: Annotated[bool, Option("--watch", help="Check again whenever you save.")] = False,
    private: Private = None,
    seconds: Seconds = 5,
) -> None:
    """Check your answers, and say what is wrong with them."""
    from rlcourse.grading.isolation import Checks, check_apart

    answers = answers_folder(folder)
    checks = Checks(tuple(names or ()), private, seconds=seconds)
    while True:
        saved = _saved(answers)
        results = check_apart(answers, checks)
        print(_as_json(results) if as_json else results.report(), flush=True)
        if not names and (others := _unchecked(answers, results)):
            typer.echo(f"Not checked, since an instructor marks it: {others}.", err=True)
        if renumbering.to_rename(answers.parent):
            typer.echo("The lessons have new numbers. Get them with: rlcourse update", err=True)
        if not watch:
            unsolved = bool(names) and not all(result.passed for result in results)
            raise typer.Exit(unsolved or any(result.is_wrong for result in results))
        typer.echo("\nWatching for changes. Ctrl+C stops.\n", err=True)
        while _saved(answers) == saved:
            time.sleep(0.2)


def hint(
    name: Annotated[str | None, Argument(help="By default, your first unsolved exercise.")] = None,
    level: Annotated[int, Argument(min=1, help="How many hints to show.")] = 1,
    folder: Workspace = None,
    private: Private = None,
) -> None:
    """Show a hint for an exercise. Later hints give more away."""
    from rlcourse.grading import notebook
    from rlcourse.grading.isolation import Checks, check_apart

    if name is None:
        results = check_apart(answers_folder(folder), Checks(private=private))
        name = next((result.name for result in results if not result.passed), None)
        print(f"Your first unsolved exercise is {name}." if name else "Every exercise passes.")
    if name:
        print(notebook.hint(name, level, private=private))


def reset(
    names: Annotated[list[str], Argument(metavar="NAME...", help=_NAMES)],
    folder: Workspace = None,
    private: Private = None,
) -> None:
    """Put an exercise's stub back. Your file is backed up first."""
    from rlcourse.grading.reset import reset

    if not "".join(names).strip(" ,"):
        raise UserError(f"Say what to reset. {_NAMES}")
    print("\n".join(reset(answers_folder(folder), names, private)))


def grade(
    submissions: Annotated[Path, Argument(help="A folder of students' folders, or a zip.")],
    csv: Annotated[Path | None, Option(help="Write the marks here.")] = None,
    feedback: Annotated[Path | None, Option(help="Write each student's feedback here.")] = None,
    gradescope: Annotated[
        Path | None, Option(help="Grade SUBMISSIONS as one student's, and write results.json here.")
    ] = None,
    lessons: Annotated[str, Option(help="What was set, such as 1-5,10,gae. By default, all.")] = "",
    seed: Annotated[
        str, Option(help="A private seed, for cases that students have not seen.")
    ] = "0",
    private: Private = None,
    seconds: Seconds = 5,
    memory_mb: Annotated[int, Option(min=64, help="Memory for a submission's own use.")] = 1024,
    jobs: Annotated[int, Option(min=1, max=64, help="Submissions at a time.")] = min(
        os.cpu_count() or 1, 4
    ),
    no_sandbox: Annotated[
        bool, Option("--no-sandbox", help="Run the students' code with your own rights.")
    ] = False,
) -> None:
    """Grade a class. Each submission runs in a sandbox, which needs Linux and bubblewrap."""
    from rlcourse.grading import classroom
    from rlcourse.grading.isolation import Checks

    if not (csv or feedback or gradescope):
        raise UserError("Say where the marks go: --csv FILE, --feedback DIR or --gradescope FILE.")
    if not submissions.exists():
        raise UserError(f"{submissions} does not exist. Give a folder of submissions, or a zip.")
    if csv:
        classroom.require_writable(csv, classroom.CSV_OPENING)
    if gradescope:
        classroom.require_writable(gradescope, classroom.RESULTS_OPENING)
    if feedback:
        classroom.require_feedback_folder(feedback)
    checks = Checks((lessons,), private, seed, seconds, memory_mb)
    marks, strays = classroom.grade(
        submissions, checks, jobs=jobs, single=bool(gradescope), sandbox=not no_sandbox
    )
    if csv:
        classroom.write_csv(marks, csv)
    if feedback:
        classroom.write_feedback(marks, feedback)
    if gradescope:
        classroom.write(gradescope, marks[0].gradescope())
    print(classroom.summary(marks, strays))


def my_functions(folder: Path | None) -> "Functions":
    """The table for `train --mine`. Says at once which answers it leaves out."""
    from rlcourse.grading import mine, progress

    answers = answers_folder(folder)
    wrong = [r.name for r in progress(folder=answers) if r.is_wrong and r.kind == "implement"]
    if wrong:
        print(f"Left out, since they do not pass `rlcourse check`: {', '.join(wrong)}.")
    functions = mine(folder=answers)
    print(f"{len(functions.yours)} of your functions pass. The library's stand in for the rest.")
    if functions.outside_runs:
        print(f"Only lessons call these, and no run does: {', '.join(functions.outside_runs)}.")
    return functions


def _as_json(results: "Progress") -> str:
    return json.dumps({"exercises": [asdict(r) | {"score": r.score} for r in results]}, indent=1)


def _unchecked(folder: Path, results: "Progress") -> str:
    """Files of answers that belong to no exercise of the course."""
    known = tuple(result.file.removesuffix(".py") for result in results)
    known += tuple(renumbering.MODULES)
    files = sorted(path.name for path in folder.glob("ex[0-9][0-9]_*.py"))
    return ", ".join(name for name in files if not name.lower().startswith(known))


def _saved(folder: Path) -> dict[Path, int] | None:
    """When each file was last written; None in the instant that an editor is replacing one."""
    try:
        return {path: path.stat().st_mtime_ns for path in folder.glob("*.py")}
    except OSError:
        return None
