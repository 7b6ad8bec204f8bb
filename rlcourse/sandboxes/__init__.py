"""Places in which code can run without harm. docs/agents.md says what each protects against."""

import time
from collections.abc import Callable

from rlcourse.errors import UserError, did_you_mean
from rlcourse.sandboxes.bubblewrap import Bubblewrap
from rlcourse.sandboxes.fusion import SandboxFusion
from rlcourse.sandboxes.monty import Monty
from rlcourse.sandboxes.protocol import Limits, Output, Sandbox, SandboxError
from rlcourse.usercode.calls import ALLOWANCE

SANDBOXES: dict[str, Callable[..., Sandbox]] = {
    "bubblewrap": Bubblewrap,
    "sandbox-fusion": SandboxFusion,
    "monty": Monty,
}


def open_sandbox(name: str, url: str | None, memory_mb: int) -> Sandbox:
    """A sandbox that has just run a trial program within that much memory."""
    if name not in SANDBOXES:
        raise UserError(f'There is no sandbox "{name}". {did_you_mean(name, SANDBOXES)}')
    if (url is None) == (name == "sandbox-fusion"):
        raise UserError("The sandbox sandbox-fusion needs a url, and the others take none.")
    sandbox = SANDBOXES[name]() if url is None else SANDBOXES[name](url)
    trial = sandbox.run("print(6 * 7)", Limits(30, memory_mb, 1000))
    if trial != ("42\n", ""):
        sandbox.close()
        raise SandboxError(f"The sandbox {name} does not work here: {trial.error or trial}")
    return sandbox


def run_program(sandbox: Sandbox, code: str, limits: Limits) -> Output:
    """Run a model's program. If it hangs, the time does not count against `reward.timeout`.

    Otherwise a few endless loops would time out the reward function's whole batch.
    """
    ALLOWANCE.add(limits.seconds)  # ahead of time, since it may hang
    start = time.monotonic()
    excused = 0.0
    try:
        output = sandbox.run(code, limits)
        if output.error == limits.timed_out:
            excused = time.monotonic() - start
        return output
    finally:
        ALLOWANCE.add(excused - limits.seconds)
