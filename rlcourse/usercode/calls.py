"""Calling a user's function, plain or async, with a time limit.

This is the one way in which the library cuts short code that runs in its own process.
"""

import asyncio
import ctypes
import inspect
import math
import signal
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from functools import cache
from typing import Any

# Not SIGALRM: Windows lacks it, and reward functions set alarms of their own.
HAS_SIGNAL = hasattr(signal, "SIGVTALRM")
AGAIN = 0.1  # seconds between interruptions
_starting = threading.Lock()


class TimeUp(TimeoutError):
    """Our own limit has passed, as opposed to one of the function's."""

    def __init__(self, seconds: float) -> None:
        super().__init__(f"no answer within {seconds:g} s")


class _Interrupted(BaseException):
    """Ends a call. A function's `except Exception` does not catch it."""


class _Allowance:
    """Seconds, over the life of this process, that sandboxed programs have been allowed to hang."""

    def __init__(self) -> None:
        self.seconds = 0.0
        self._lock = threading.Lock()

    def add(self, seconds: float) -> None:
        with self._lock:
            self.seconds += seconds


ALLOWANCE = _Allowance()


class Deadline:
    """The moment `seconds` from now, or never if that is None.

    An `extendable` one moves on by the time of each sandboxed program that hangs meanwhile, as
    that is the program's fault and not the caller's.
    """

    def __init__(self, seconds: float | None, *, extendable: bool = False) -> None:
        self.seconds = math.inf if seconds is None else seconds
        self.end = time.monotonic() + self.seconds
        self.extendable, self.allowed_before = extendable, ALLOWANCE.seconds

    def left(self) -> float:
        """The seconds until then, or 0 if it has passed."""
        extension = max(ALLOWANCE.seconds - self.allowed_before, 0) if self.extendable else 0
        return max(self.end + extension - time.monotonic(), 0)

    def is_met_by(self, outcome: Future[Any]) -> bool:
        """Wait for the outcome, and say whether it came in time."""
        while not wait([outcome], min(self.left(), threading.TIMEOUT_MAX)).done:
            if not self.left():
                return False
        return True


def call_with_limit(
    call: Callable[[], Any], seconds: float | None, *, extendable: bool = False
) -> Any:
    """The result of a plain or async call, or `TimeUp`.

    From the main thread a plain call runs in place, so it may use signals. Async calls all run on
    one lasting event loop, so they may keep a semaphore or a client. Compiled code that never
    returns to Python cannot be cut short.
    """
    deadline = Deadline(seconds, extendable=extendable)
    try:
        if seconds is None:
            result = call()
        elif threading.current_thread() is threading.main_thread():
            result = call_in_place(call, deadline)
        else:
            result = _in_thread(call, deadline)
        if not inspect.isawaitable(result):
            return result
        return _on_loop(result, deadline)
    except SystemExit:
        raise RuntimeError("it called sys.exit") from None


def call_in_place(call: Callable[[], Any], deadline: Deadline) -> Any:
    """The result of a plain call in this thread, or a `TimeUp` whose cause shows where it was.

    The interruption comes again and again, in case the function catches everything. In the main
    thread it is a signal, which also ends a sleep or a wait for a socket.
    """
    thread = threading.current_thread()
    finished = threading.Event()
    by_signal = HAS_SIGNAL and thread is threading.main_thread()
    running, interruption = True, None

    def on_signal(*_: object) -> None:
        if running and not deadline.left():
            raise _Interrupted

    def watch() -> None:
        while not finished.wait(AGAIN):
            if deadline.left():
                continue
            if by_signal:
                signal.pthread_kill(thread.ident or 0, signal.SIGVTALRM)
            elif running:
                _interrupt(thread)

    watcher = threading.Thread(target=watch, daemon=True)
    if by_signal:
        previous = signal.signal(signal.SIGVTALRM, on_signal)
    watcher.start()
    try:
        try:
            if by_signal:  # a runaway regular expression lets no other thread run
                signal.setitimer(signal.ITIMER_VIRTUAL, deadline.seconds, AGAIN)
            result = call()
        finally:
            running = False
    except _Interrupted as error:
        interruption = error
    finally:
        expired = not deadline.left()
        if by_signal:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        finished.set()
        watcher.join()
        if by_signal:
            signal.signal(signal.SIGVTALRM, previous or signal.SIG_DFL)
    if expired or interruption:
        raise TimeUp(deadline.seconds) from interruption
    return result


def _in_thread(call: Callable[[], Any], deadline: Deadline) -> Any:
    """After the limit, Python code in the thread is interrupted, and a blocked call left behind."""
    outcome: Future[Any] = Future()

    def work() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    if not deadline.is_met_by(outcome):
        _interrupt(thread)
        raise TimeUp(deadline.seconds)
    return outcome.result()


def _on_loop(awaitable: Awaitable[Any], deadline: Deadline) -> Any:
    async def awaited() -> Any:
        try:
            return await awaitable
        except SystemExit:  # it would end the loop
            raise RuntimeError("it called sys.exit") from None

    with _starting:
        loop, thread = _event_loop()
    outcome = asyncio.run_coroutine_threadsafe(awaited(), loop)
    try:
        if deadline.is_met_by(outcome):
            return outcome.result()
    finally:
        outcome.cancel()
    if not wait([asyncio.run_coroutine_threadsafe(asyncio.sleep(0), loop)], 1).done:
        _interrupt(thread)  # it never awaits, and so holds up the loop
    raise TimeUp(deadline.seconds)


@cache
def _event_loop() -> tuple[asyncio.AbstractEventLoop, threading.Thread]:
    """In a thread of its own, as a notebook's loop is busy running the cell."""
    loop = asyncio.new_event_loop()

    def serve() -> None:
        while True:
            try:
                loop.run_forever()
            except _Interrupted:
                continue

    thread = threading.Thread(target=serve, daemon=True)
    thread.start()
    return loop, thread


def _interrupt(thread: threading.Thread) -> None:
    ident = ctypes.c_ulong(thread.ident or 0)
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(_Interrupted))
