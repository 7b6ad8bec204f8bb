"""Threads for calls that wait, such as tools' and environments'."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any

from rlcourse.usercode.calls import Deadline


class SharedThreads:
    """Up to `count` threads that take calls in the order in which they came.

    Unlike a `ThreadPoolExecutor`'s, a thread that hangs does not keep the program from ending.
    """

    def __init__(self, count: int) -> None:
        self.count = count
        self.queue: SimpleQueue[Any] = SimpleQueue()
        self.lock = threading.Lock()
        self.started = self.calls_made = self.calls_done = 0

    def submit(self, call: Callable[[], Any]) -> Future[Any]:
        """Start the call, once a thread is free."""
        future: Future[Any] = Future()
        with self.lock:
            self.queue.put((future, call))
            self.calls_made += 1
            if self.started < min(self.count, self.calls_made - self.calls_done):
                threading.Thread(target=self._serve, daemon=True).start()
                self.started += 1
        return future

    def close(self) -> None:
        """Let the threads end, once their calls are done."""
        for _ in range(self.started):
            self.queue.put(None)

    def _serve(self) -> None:
        for future, call in iter(self.queue.get, None):
            settle, outcome = None, None
            if future.set_running_or_notify_cancel():
                try:
                    settle, outcome = future.set_result, call()
                except BaseException as error:
                    settle, outcome = future.set_exception, error
            with self.lock:
                self.calls_done += 1  # before anyone who waits for the future can look
            if settle:
                settle(outcome)


class RowThreads:
    """A row's calls all run in one thread, so it may hold what is tied to one, such as SQLite."""

    def __init__(self, count: int) -> None:
        self.count = count
        self.threads: dict[int, SharedThreads] = {}

    def submit(self, row: int, call: Callable[[], Any]) -> Future[Any]:
        """Start the call, once the earlier ones of its thread are done."""
        return self.threads.setdefault(row % self.count, SharedThreads(1)).submit(call)

    def answers_within(self, seconds: float, row: int, future: Future[Any]) -> bool:
        """Wait for a row's call, unless one call holds its thread for that long."""
        while not future.done():
            thread = self.threads[row % self.count]
            before = thread.calls_done
            if not Deadline(seconds).is_met_by(future) and thread.calls_done == before:
                return False
        return True

    def close(self) -> None:
        """Let the threads end, once their calls are done."""
        for thread in self.threads.values():
            thread.close()


class InPlace(RowThreads):
    """No threads: each call runs at once, in the caller's thread."""

    def __init__(self) -> None:
        super().__init__(count=0)

    def submit(self, row: int, call: Callable[[], Any]) -> Future[Any]:
        """Make the call. Its exception, if any, is raised here."""
        future: Future[Any] = Future()
        future.set_result(call())
        return future
