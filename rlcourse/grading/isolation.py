"""Check a folder of answers in a process of its own, under limits on time and memory.

This guards against accidents. A learner's own code runs with their rights. For other people's code,
confinement.py starts the process in a sandbox.
"""

import multiprocessing
import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, get_args

import psutil

from rlcourse.errors import UserError
from rlcourse.grading.guard import SECONDS, WAITING_SECONDS
from rlcourse.grading.results import CheckResult, Progress, Status

START_UP_SECONDS = 300
_IMPORT_SECONDS = 10  # of processor time, for the imports that an answer sets off
_GARBLED = "Stopped: the code sent the checker something that is no result."


@dataclass(frozen=True)
class Checks:
    """What to check, and within which limits."""

    wanted: tuple[str, ...] = ()  # exercises or lessons; none means all
    private: Path | None = None
    seed: str = "0"
    seconds: float = SECONDS
    memory_mb: int = 1024  # beyond what the process holds before it reads any answer
    # A fork server imports torch once for all. Elsewhere each process has to import it again.
    start_method: str = "forkserver" if sys.platform == "linux" else "spawn"


# Starts a checking process for a folder, which skips that many exercises. It gives the process's
# id and the connection to it, and ends the process afterwards.
Starter = Callable[[Path, Checks, int], AbstractContextManager[tuple[int, Any]]]


class _Stopped(Exception):
    """The checking process died, or had to be killed."""

    def __init__(self, status: Status, message: str) -> None:
        self.status, self.message = status, message


def check_apart(folder: Path, checks: Checks, start: Starter | None = None) -> Progress:
    """Check a folder. If an answer takes the process down, a new one goes on with the rest."""
    results = Progress()
    while True:
        with (start or _started)(folder, checks, len(results)) as (pid, connection):
            worker = _Worker(pid, connection, checks)
            remaining = worker.plan()
            _collect(worker, remaining, results)
        if not remaining:
            return results


def _collect(worker: "_Worker", remaining: list[CheckResult], results: Progress) -> None:
    """Move exercises from `remaining` to `results` until all are done or the worker stops."""
    while remaining:
        at_stake = sum(result.file == remaining[0].file for result in remaining)
        try:
            worker.receive()
            at_stake = 1  # the file has run
            verdict = worker.receive(worker.seconds[remaining[0].name])
            results.append(_with_verdict(remaining[0], verdict))
            del remaining[0]
        except _Stopped as stop:
            lost = remaining[:at_stake]
            results += [replace(r, status=stop.status, message=stop.message) for r in lost]
            del remaining[:at_stake]
            return


def _with_verdict(result: CheckResult, verdict: Any) -> CheckResult:
    """The verdict comes from the process that ran the answer, so its form cannot be trusted."""
    match verdict:
        case [status, str() | None as mistake, str(message), str(detail), float(credit)] if (
            status in get_args(Status) and 0 <= credit <= 1
        ):
            return replace(
                result,
                status=status,
                mistake=mistake,
                message=message,
                detail=detail,
                credit=credit,
            )
    raise _Stopped("error", _GARBLED)


class _Worker:
    """The supervisor's side of a checking process."""

    def __init__(self, pid: int, connection: Any, checks: Checks) -> None:
        self.pid, self.connection, self.checks = pid, connection, checks
        self.baseline = 0
        self.seconds: dict[str, float] = {}  # what each exercise needs, beyond the usual limit

    def plan(self) -> list[CheckResult]:
        """The exercises that it is about to check. It sends them before it runs any answer."""
        plan = None
        with suppress(EOFError, OSError):
            plan = self.connection.recv() if self.connection.poll(START_UP_SECONDS) else None
        if plan is None:
            raise UserError('The checker did not start. Does `python -c "import torch"` work?')
        if "error" in plan:
            raise UserError(plan["error"])
        self.seconds = plan["seconds"]
        self.baseline = self._usage()[1]
        with suppress(OSError):
            self.connection.send("go")
        return [CheckResult(**fields) for fields in plan["exercises"]]

    def receive(self, seconds: float = 0) -> Any:
        """Its next message. Its own time limit, which can name the line, strikes before ours."""
        seconds = max(seconds, self.checks.seconds) + _IMPORT_SECONDS
        memory_mb = self.checks.memory_mb
        spent = self._usage()[0] + seconds
        late = time.monotonic() + seconds + WAITING_SECONDS
        try:
            while not self.connection.poll(0.02):
                cpu, memory = self._usage()
                if memory - self.baseline > memory_mb << 20:
                    message = f"Stopped: the code took over {memory_mb} MB of memory."
                    raise _Stopped("error", message)
                if cpu > spent or time.monotonic() > late:
                    raise _Stopped("timeout", "Stopped: the code ran or waited for too long.")
            return self.connection.recv()
        except (EOFError, OSError) as error:
            message = "The code ended Python itself, by an exit or a crash."
            raise _Stopped("error", message) from error
        except ValueError as error:
            raise _Stopped("error", _GARBLED) from error

    def _usage(self) -> tuple[float, int]:
        """Processor seconds and bytes of memory."""
        try:
            process = psutil.Process(self.pid)
            return sum(process.cpu_times()[:2]), process.memory_info().rss
        except psutil.Error:
            return 0, 0


@contextmanager
def _started(folder: Path, checks: Checks, skip: int) -> Iterator[tuple[int, Any]]:
    """A checking process with the user's own rights."""
    context: Any = multiprocessing.get_context(checks.start_method)
    if checks.start_method == "forkserver":
        lessons = sorted((Path(__file__).parent / "lessons").glob("ex*.py"))
        modules = ["answers", "catalogue", *(f"lessons.{path.stem}" for path in lessons)]
        context.set_forkserver_preload([f"rlcourse.grading.{module}" for module in modules])
    ours, theirs = context.Pipe()
    process = context.Process(target=work, args=(theirs, folder, checks, skip), daemon=True)
    process.start()
    theirs.close()
    try:
        yield process.pid, ours
    finally:
        with suppress(psutil.Error):
            for child in psutil.Process(process.pid).children(recursive=True):
                child.kill()
        process.kill()
        process.join()
        ours.close()


def work(connection: Any, folder: Path, checks: Checks, skip: int) -> None:
    """The checking process: send the plan, then two messages for each exercise."""
    import torch

    from rlcourse.grading.answers import Answers
    from rlcourse.grading.catalogue import select
    from rlcourse.grading.judge import blank

    try:
        exercises = select(checks.wanted, checks.private)[skip:]
    except UserError as error:
        connection.send({"error": str(error)})
        return
    blanks = [asdict(blank(exercise)) for exercise in exercises]
    connection.send({"exercises": blanks, "seconds": {e.name: e.seconds for e in exercises}})
    connection.recv()
    torch.set_num_threads(1)
    answers = Answers(folder.resolve(), seed=checks.seed, seconds=checks.seconds)
    _settle_in(folder)
    for exercise in exercises:
        random.seed(0)  # even an answer that guesses gets the same marks twice
        torch.default_generator.manual_seed(0)
        answers.function(exercise)
        connection.send("the file has run")
        result = answers.check(exercise)
        credit = float(result.credit)
        connection.send([result.status, result.mistake, result.message, result.detail, credit])


def _settle_in(folder: Path) -> None:
    """Work in the answers' folder, cut off from the terminal."""
    os.chdir(folder)
    sys.dont_write_bytecode = True
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(nowhere, stream)
