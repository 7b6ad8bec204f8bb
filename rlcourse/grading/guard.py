"""Run a learner's code in this process, and survive its loops, prints, prompts and exits."""

import builtins
import io
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from itertools import takewhile
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NoReturn

from rlcourse.errors import first_line
from rlcourse.usercode.calls import Deadline, TimeUp, call_in_place

SECONDS = 5.0  # of processor time for one exercise
WAITING_SECONDS = 20  # more than that by the clock, for code that sleeps
_KEPT_OUTPUT = 1000


class Printed(io.TextIOBase):
    """Keeps the start of what is printed, and drops the rest."""

    text = ""

    def write(self, text: str) -> int:
        self.text += text[: _KEPT_OUTPUT - len(self.text)]
        return len(text)


class ProcessorDeadline(Deadline):
    """Counts processor time, so that a busy machine fails nobody, and leaves imports out."""

    def __init__(self, seconds: float) -> None:
        super().__init__(seconds)
        self.end += WAITING_SECONDS
        self.thread = threading.get_ident()
        self.last_look = time.process_time()
        self.processor_end = self.last_look + seconds

    def left(self) -> float:
        """The seconds until either clock runs out."""
        now = time.process_time()
        if _is_importing(self.thread):
            self.processor_end += now - self.last_look
        self.last_look = now
        return min(max(self.processor_end - now, 0), super().left())


def within(seconds: float, call: Callable[[], Any]) -> Any:
    """The result of a call, or `TimeUp` once it has had that much processor time."""
    return call_in_place(call, ProcessorDeadline(seconds))


def _is_importing(thread: int) -> bool:
    """Imports are free: the first use of `torch.optim` alone takes seconds."""
    frames = traceback.walk_stack(sys._current_frames()[thread])
    files = (frame.f_code.co_filename for frame, _ in frames)
    outwards = (name for name in files if name != __file__)
    within_answer = takewhile(lambda name: Path(name).parent != Path(__file__).parent, outwards)
    return any(name.startswith("<frozen importlib") for name in within_answer)


@contextmanager
def unattended() -> Iterator[Printed]:
    """Collect what is printed, and refuse to wait for the keyboard."""
    printed: Any = Printed()
    keyboard = sys.stdin, builtins.input
    sys.stdin, builtins.input = io.StringIO(), _no_input
    try:
        with redirect_stdout(printed), redirect_stderr(printed), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield printed
    finally:
        sys.stdin, builtins.input = keyboard


@contextmanager
def noting_calls(watched: list[CodeType]) -> Iterator[list[str]]:
    """Note the name of each watched function that runs, whatever name it is called by."""
    called: list[str] = []
    identities = set(map(id, watched))

    def note(frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and id(frame.f_code) in identities:
            called.append(frame.f_code.co_name)

    previous = sys.getprofile()
    sys.setprofile(note)
    try:
        yield called
    finally:
        sys.setprofile(previous)


def last_frame(error: BaseException, filename: str) -> traceback.FrameSummary | None:
    """The innermost line of the learner's file on the way to an error."""
    if isinstance(error, SyntaxError) and error.filename == filename:
        return traceback.FrameSummary(filename, error.lineno, "", line=error.text or "")
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == filename]
    if isinstance(error, RecursionError):
        frames = frames[:-1] or frames  # the innermost call never got to its first line
    return frames[-1] if frames else None


def explain(error: BaseException, filename: str) -> str:
    """What went wrong and at which of the learner's lines, with no traceback."""
    if isinstance(error, TimeUp):
        what = "still running when its time was up. Is this an endless loop?"
        error = error.__cause__ or error
    elif isinstance(error, SystemExit):
        what = "the code exits. Return a value instead."
    elif isinstance(error, SyntaxError):
        what = f"{type(error).__name__}: {error.msg}"
    else:
        what = first_line(error)
    frame = last_frame(error, filename)
    if frame is None:
        return what
    name = Path(filename).name
    place = "Your cell" if name[0] in "<0123456789" else name
    return f"{place}, line {frame.lineno}: {what}\n    {(frame.line or '')[:200]}".rstrip()


def _no_input(prompt: object = "") -> NoReturn:
    raise EOFError("nobody is there to answer input(). Use the function's arguments.")
