"""Runs a command, and ends all its processes when this script's standard input closes.

    python keeper.py SCRATCH_FOLDER COMMAND...

The trainer holds the other end of that pipe, and the system closes it however the trainer ends,
even by SIGKILL. So no server is left behind, and neither are the weights in the scratch folder.
This file is run as a script, and imports only the standard library.
"""

import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress

GRACE_SECONDS = 5  # in which vLLM may free its shared memory


def keep(scratch: str, command: list[str]) -> int:
    """The command's exit status."""
    server = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    over = threading.Event()

    def wait_for_the_trainer() -> None:
        os.read(sys.stdin.fileno(), 1)
        over.set()

    def wait_for_the_server() -> None:
        server.wait()
        over.set()

    signal.signal(signal.SIGTERM, lambda *_: over.set())
    threading.Thread(target=wait_for_the_trainer, daemon=True).start()
    threading.Thread(target=wait_for_the_server, daemon=True).start()
    over.wait()

    server.terminate()
    with suppress(subprocess.TimeoutExpired):
        server.wait(GRACE_SECONDS)
    with suppress(ProcessLookupError):
        os.killpg(server.pid, signal.SIGKILL)  # its engine and workers too
    shutil.rmtree(scratch, ignore_errors=True)
    return server.wait()


if __name__ == "__main__":
    sys.exit(keep(sys.argv[1], sys.argv[2:]))
