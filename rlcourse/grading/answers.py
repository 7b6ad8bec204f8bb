"""A learner's folder of answers."""

import sys
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from rlcourse.errors import UserError
from rlcourse.grading import generate, guard
from rlcourse.grading.judge import blank, judge
from rlcourse.grading.results import CheckResult
from rlcourse.grading.spec import Exercise, Function
from rlcourse.text import decoded, read_text
from rlcourse.usercode.calls import TimeUp
from rlcourse.usercode.modules import run_source
from rlcourse.workspace import MAX_FILE_BYTES, editions, renumbering


class Answers:
    """Reads each file afresh and runs it once. A file that fails costs only its own exercises."""

    def __init__(self, folder: Path, *, seed: str = "0", seconds: float = guard.SECONDS) -> None:
        self.folder, self.seed, self.seconds = folder, seed, seconds
        self._path_of = cache(partial(answers_file, folder))
        self._loaded: dict[Path, dict[str, Any] | BaseException] = {}

    def check(self, exercise: Exercise) -> CheckResult:
        """Judge the folder's answer to an exercise."""
        result = blank(exercise)
        path = self._path_of(exercise.file)
        remedy = f"`rlcourse reset {exercise.name}` puts the stub back."
        if path is None:
            return replace(result, message=f"There is no file {exercise.file}. {remedy}")
        error = self._load(path)
        if isinstance(error, BaseException):
            message = guard.explain(error, str(path))
            if isinstance(error, TimeUp):
                return replace(result, status="timeout", message=message)
            return replace(result, status="error", message=message)
        answer = self.function(exercise)
        if answer is None:
            return replace(result, message=f"{path.name} has no {exercise.name}. {remedy}")
        return judge(exercise, answer, seed=self.seed, seconds=self.seconds)

    def function(self, exercise: Exercise) -> Function | None:
        """The learner's function, if its file runs and has one."""
        path = self._path_of(exercise.file)
        namespace = self._load(path) if path else None
        answer = namespace.get(exercise.name) if isinstance(namespace, dict) else None
        return answer if callable(answer) else None

    def _load(self, path: Path) -> dict[str, Any] | BaseException:
        if path not in self._loaded:
            search_path, sys.path = sys.path, [*sys.path, str(self.folder)]
            try:
                # A byte that is not UTF-8, in a comment, must not cost a learner the marks.
                text = decoded(_within_limit(path).read_bytes(), errors="replace")
                run = partial(run_source, text, str(path), f"answers.{path.stem}")
                with guard.unattended():
                    self._loaded[path] = vars(guard.within(self.seconds, run))
            except (Exception, SystemExit) as error:
                self._loaded[path] = error
            finally:
                sys.path = search_path
        return self._loaded[path]


def answers_file(folder: Path, file: str) -> Path | None:
    """The file that holds a lesson's answers, under today's name or the one that it had before."""
    stem = file.removesuffix(".py")
    current = _named(folder, stem)
    if stem not in renumbering.EARLIER_MODULES:
        return current
    earlier = _named(folder, renumbering.EARLIER_MODULES[stem])
    if current is None or earlier is None:
        return current or earlier
    stubs = generate.stubs(file).encode()
    untouched = editions.fingerprint(current.read_bytes()) == editions.fingerprint(stubs)
    return earlier if untouched else current


def _named(folder: Path, stem: str) -> Path | None:
    """The file with this stem, or failing that a renamed one such as `ex04_gae (1).py`."""
    if (folder / f"{stem}.py").is_file():
        return folder / f"{stem}.py"
    found = [p for p in folder.glob("*.[pP][yY]") if p.name.lower().startswith(stem.lower())]
    return max(found, key=lambda path: (len(path.name), path.name), default=None)


def read_source(path: Path) -> str:
    """A file's text, with nothing replaced, so that it can be written back."""
    return read_text(_within_limit(path))


def _within_limit(path: Path) -> Path:
    if path.stat().st_size > MAX_FILE_BYTES:
        raise UserError(f"{path.name} is over {MAX_FILE_BYTES >> 20} MB. Keep only code in it.")
    return path
