"""Pydantic's Monty: an interpreter for a part of Python, which has no way to reach the system.

It needs only pip, on any system, and so serves the lessons' tiny model. It is not CPython: it
rejects some ordinary programs and gives wrong results for others, so it is never the default.
"""

import weakref
from typing import Any

from rlcourse.errors import first_line
from rlcourse.sandboxes.protocol import Limits, Output, SandboxError


class Monty:
    """A pool of worker processes, one for each core."""

    def __init__(self) -> None:
        try:
            import pydantic_monty

            self.pool = pydantic_monty.Monty().__enter__()
        except Exception as error:
            raise SandboxError(f"pydantic-monty cannot start: {first_line(error)}") from error
        self._end = weakref.finalize(self, self.pool.__exit__, None, None, None)

    def run(self, code: str, limits: Limits) -> Output:
        from pydantic_monty import MontyCrashedError, MontyRuntimeError, MontySyntaxError

        printed = error = ""

        def keep(stream: str, text: str) -> None:
            nonlocal printed
            if stream == "stdout":
                printed += text[: limits.chars - len(printed)]

        settings: Any = {
            "limits": {
                "max_feed_duration_secs": limits.seconds,
                "max_memory": limits.memory_mb * 2**20,
            },
            "os_policy": {"sleep": "zero", "random_start": {"seed": 0}},  # so that runs repeat
        }
        with self.pool.checkout(**settings) as session:
            try:
                session.feed_run(code, print_callback=keep)
            except (MontyRuntimeError, MontySyntaxError) as failure:
                error = failure.display("type-msg")
            except MontyCrashedError as crash:
                error = limits.timed_out if crash.timed_out else "SystemError: the code crashed"
        return Output(printed, limits.timed_out if "feed time limit" in error else error)

    def close(self) -> None:
        self._end()
