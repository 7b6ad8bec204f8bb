"""A script in a process of its own, for work that must not be able to hang or crash a run."""

import atexit
import json
import os
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from rlcourse.errors import UserError


class WorkerProcess:
    """Sends the script a line of JSON, and reads one line back.

    The script prints "ready" once it has started, and ends itself when a request takes too long.
    The next request then starts it again.
    """

    def __init__(self, script: Path, *, if_it_does_not_start: str) -> None:
        self.script, self.if_it_does_not_start = script, if_it_does_not_start
        self._one_at_a_time = threading.Lock()
        self._processes: dict[int, Any] = {}  # by parent: a forked one must not share the pipes
        atexit.register(self.end)

    def ask(self, request: Any) -> str | None:
        """The script's reply, or None if the script ended before it had given one."""
        with self._one_at_a_time:
            process = self._process()
            reply = ""
            try:
                with suppress(OSError):
                    print(json.dumps(request), file=process.stdin, flush=True)
                    reply = process.stdout.readline()
            finally:
                if not reply.endswith("\n"):  # it ran out of time or memory, or we were interrupted
                    self.end()
        return reply.strip() if reply.endswith("\n") else None

    def end(self) -> None:
        """Stop the script, if it is running."""
        if process := self._processes.pop(os.getpid(), None):
            process.kill()
            with suppress(OSError, ValueError):
                process.communicate()

    def _process(self) -> Any:
        if os.getpid() not in self._processes:
            process: Any = subprocess.Popen(
                [sys.executable, "-P", self.script],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                start_new_session=True,
            )
            self._processes[os.getpid()] = process
            if process.stdout.readline().strip() != "ready":
                self.end()
                raise UserError(self.if_it_does_not_start)
        return self._processes[os.getpid()]
