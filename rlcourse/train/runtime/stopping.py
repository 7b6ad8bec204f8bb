"""The ways to ask a run to save and stop at the end of its step."""

import logging
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

log = logging.getLogger(__name__)
STOP_EVERY_RUN = threading.Event()  # of this process; a sweep's worker sets it


class CellStopped(KeyboardInterrupt):
    """Stop in a notebook. It ends the cell and the queued ones, and is shown as one line."""

    def _render_traceback_(self) -> list[str]:
        return [str(self)]


class StopRequests:
    """Listens, within a `with` block, for Ctrl-C, SIGTERM, a STOP file and the time budget."""

    def __init__(self, folder: Path, time_budget: float | None) -> None:
        self.file = folder / "STOP"
        self.deadline = time.monotonic() + (time_budget or float("inf"))
        self.signalled: str | None = None
        self.previous: dict[int, Any] = {}

    def __enter__(self) -> "StopRequests":
        with suppress(OSError):  # usually, there is none
            self.file.unlink()
        if threading.current_thread() is threading.main_thread():
            self.previous = {
                s: signal.signal(s, self._note) for s in (signal.SIGINT, signal.SIGTERM)
            }
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self.previous.items():
            signal.signal(number, handler)

    def reason(self) -> str | None:
        """Why the run should stop, if it should."""
        if self.signalled:
            return f"it received {self.signalled}"
        if STOP_EVERY_RUN.is_set():
            return "its sweep was stopped"
        if time.monotonic() >= self.deadline:
            return "its time budget ran out"
        return "it found a STOP file" if self.file.exists() else None

    def end_cell(self, result: Any) -> None:
        """After Stop in a notebook, the code that follows must not take a cut run for a whole."""
        if self.signalled == "SIGINT" and _in_notebook():
            step = int(result.metrics[-1]["step"]) if result.metrics else 0
            raise CellStopped(f"Stopped. The run is saved at step {step}, in {result.out}.")

    def _note(self, number: int, _: object) -> None:
        if self.signalled and number == signal.SIGINT:
            if _in_notebook():
                raise CellStopped("Stopped at once, without saving.")
            raise KeyboardInterrupt
        self.signalled = signal.Signals(number).name
        if not _in_notebook():
            log.warning("Saving and stopping after this step. Ctrl-C again quits at once.")


def _in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")
