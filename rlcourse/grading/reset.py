"""Put stubs back, without losing what was there."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from rlcourse.errors import UserError
from rlcourse.grading import generate
from rlcourse.grading.answers import answers_file, read_source
from rlcourse.grading.catalogue import by_file, select
from rlcourse.grading.spec import Exercise
from rlcourse.outputs import write_whole


def reset(folder: Path, wanted: Sequence[str], private: Path | None = None) -> list[str]:
    """Reset the exercises named, and leave the rest of their files alone. Says what it did."""
    done = []
    for file, group in itertools.groupby(select(wanted, private), lambda exercise: exercise.file):
        exercises = list(group)
        text = generate.stubs(file, private)
        path = answers_file(folder, file) or folder / file
        done.append(f"Reset {', '.join(exercise.name for exercise in exercises)} in {path.name}.")
        try:
            if path.exists():
                done.append(f"Your version is kept as {back_up(path)}.")
                if len(exercises) < len(by_file(private)[file]):
                    text = with_stubs(read_source(path), exercises)
            write_whole(path, text)
        except OSError as error:
            raise UserError(f"Cannot reset {path}: {error.strerror}.") from error
    return done


def back_up(path: Path) -> Path:
    """Copy a file to a new name. Code goes to a hidden folder, which the grader passes over."""
    folder = path.parent / (".backups" if path.suffix == ".py" else "backups")
    folder.mkdir(exist_ok=True)
    names = (folder / f"{path.stem}.{number}{path.suffix}" for number in itertools.count(1))
    backup = next(name for name in names if not name.exists())
    write_whole(backup, path.read_bytes())
    return backup


def with_stubs(text: str, exercises: list[Exercise]) -> str:
    """By lines, not by parsing: a file that needs a reset often does not parse."""
    for exercise in exercises:
        stub = generate.definition(exercise, solved=False)
        # from `def` to the last indented line before the next statement
        block = rf"^(?:@.*\n)*def {exercise.name}\b.*(?:(?:\n(?:#.*)?)*\n[ \t)].*)*"
        if found := list(re.finditer(block, text, flags=re.MULTILINE)):
            text = text[: found[-1].start()] + stub + text[found[-1].end() :]
        else:
            lacking = [line for line in generate.imports([exercise]) if not _has(text, line)]
            text = "\n\n\n".join(filter(None, [text.rstrip(), "\n".join(lacking), stub])) + "\n"
    return text


def _has(text: str, import_line: str) -> bool:
    start, name = import_line.rsplit(" ", 1)
    pattern = rf"^{re.escape(start)} (.*, )?{re.escape(name)}(,|$)"
    return bool(re.search(pattern, text, flags=re.MULTILINE))
