"""This very CPython and its packages, in empty Linux namespaces that bubblewrap sets up."""

import importlib.util
import os
import select
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO

from rlcourse.errors import first_line
from rlcourse.sandboxes.advice import refusal
from rlcourse.sandboxes.protocol import Limits, Output, SandboxError
from rlcourse.sandboxes.seccomp import system_call_filter

PACKAGES = ("numpy", "sympy", "mpmath", "scipy")
SYSTEM = ("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/etc/ld.so.cache", "/usr/share/zoneinfo")
ISOLATION = f"""
    --unshare-all --unshare-user --disable-userns --cap-drop ALL --new-session --die-with-parent
    --hostname sandbox --setenv OPENBLAS_NUM_THREADS 1 --setenv OMP_NUM_THREADS 1
    --setenv MALLOC_ARENA_MAX 1 --setenv PYTHONHASHSEED 0 --setenv HOME /tmp
    --dev /dev --size {2**26} --tmpfs /tmp --chdir /tmp
"""
LONGEST_START = 120  # seconds
# This runs inside the sandbox. It reports that it has started, sets limits that cannot be raised
# again, and runs the code as `python main.py` would. It avoids os and site, whose import would add
# a third to the time of a call.
RUNNER = """
import _sitebuiltins, builtins, posix, resource, sys
started, memory, *folders = sys.argv[1:]
code = sys.stdin.read()
with open("main.py", "w") as file:
    file.write(code)
posix.write(int(started), b"1")
posix.close(int(started))

limits = {"AS": int(memory), "FSIZE": 2**24, "NOFILE": 64, "NPROC": 256, "CORE": 0}
for name, most in limits.items():
    kind = getattr(resource, "RLIMIT_" + name)
    if (allowed := resource.getrlimit(kind)[1]) != resource.RLIM_INFINITY:
        most = min(most, allowed)
    resource.setrlimit(kind, (most, most))

sys.path += folders
sys.argv = ["main.py"]
builtins.exit = builtins.quit = sys.exit
builtins.help = _sitebuiltins._Helper()
main = sys.modules["__main__"] = type(sys)("__main__")
main.__file__ = "/tmp/main.py"
try:
    exec(compile(code, main.__file__, "exec"), vars(main))
except Exception as error:
    sys.exit("\\0" + f"{type(error).__name__}: {error}".removesuffix(": "))
"""


class Bubblewrap:
    """A new sandbox for each call, and at most one for each core at a time."""

    def __init__(self) -> None:
        if sys.platform != "linux":
            raise SandboxError(refusal("it needs Linux."))
        if not (program := shutil.which("bwrap")):
            raise SandboxError(refusal("the program bwrap is not installed."))
        python = Path(sys.executable).resolve()
        base = Path(sys.base_prefix)
        found = filter(None, map(importlib.util.find_spec, PACKAGES))
        self.folders = sorted({str(Path(spec.origin or "").parents[1]) for spec in found})
        self.command = [program, *ISOLATION.split()]
        for path in map(str, (*SYSTEM, base / "lib", base / "lib64", python, *self.folders)):
            self.command += ["--ro-bind-try", path, path]
        self.command += ["--remount-ro", "/dev", "--remount-ro", "/"]
        self.python = [str(python), "-S", "-u", "-X", "utf8", "-c", RUNNER]
        self.filter = system_call_filter()
        self.cores = threading.Semaphore(len(os.sched_getaffinity(0)))

    def run(self, code: str, limits: Limits) -> Output:
        with self.cores, ExitStack() as stack:
            source, out, err = (stack.enter_context(TemporaryFile()) for _ in range(3))
            os.pwrite(source.fileno(), code.encode(errors="replace"), 0)
            process = stack.enter_context(self._started(limits, source, out, err))
            if (status := _status_within(process, limits.seconds)) is None:
                return Output(_text(out, 4 * limits.chars), limits.timed_out)
            error = _text(err, 2**24).rpartition("\0")[2].strip() or f"SystemExit: {status}"
            return Output(_text(out, 4 * limits.chars), error if status else "")

    def close(self) -> None:
        """Nothing outlives a call."""

    @contextmanager
    def _started(
        self, limits: Limits, source: IO[bytes], out: IO[bytes], err: IO[bytes]
    ) -> Iterator[subprocess.Popen]:
        """A sandbox that is about to run the code.

        Until then, a failure is not the code's, and the code's time has not begun.
        """
        with ExitStack() as stack:
            rules = stack.enter_context(TemporaryFile())
            os.pwrite(rules.fileno(), self.filter, 0)
            reading, writing = os.pipe()
            stack.callback(os.close, reading)
            command = [*self.command, "--seccomp", str(rules.fileno()), *self.python]
            command += [str(writing), str(limits.memory_mb * 2**20), *self.folders]
            shared = [rules.fileno(), writing]
            try:
                process = subprocess.Popen(
                    command, stdin=source, stdout=out, stderr=err, env={}, pass_fds=shared
                )
            except OSError as error:
                raise SandboxError(refusal(first_line(error))) from error
            finally:
                os.close(writing)
            stack.callback(process.wait)
            stack.callback(process.kill)

            report = select.poll()
            report.register(reading, select.POLLIN)
            if not report.poll(1000 * LONGEST_START):
                raise SandboxError(refusal(f"it did not start within {LONGEST_START} s."))
            if not os.read(reading, 1):
                status = process.wait()
                cause = _text(err, 2000).strip() or f"it ended with status {status}."
                raise SandboxError(refusal(cause))
            yield process


def _status_within(process: subprocess.Popen, seconds: float) -> int | None:
    """The exit status, or None if it is still running. `process.wait(seconds)` polls, and so would
    leave the core idle for up to as long again as a short program takes.
    """
    waiter = threading.Thread(target=process.wait, daemon=True)
    waiter.start()
    waiter.join(seconds)
    return process.returncode


def _text(file: IO[bytes], most: int) -> str:
    file.seek(0)
    return file.read(most).decode(errors="replace")
