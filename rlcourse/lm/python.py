"""A tool that runs a model's Python in a sandbox."""

import ast
import re
import textwrap
import warnings
from typing import Literal, Self

from rlcourse.errors import UserError
from rlcourse.lm.tools import Failure
from rlcourse.sandboxes import open_sandbox, run_program
from rlcourse.sandboxes.protocol import Limits

LONGEST_CODE = 100_000  # characters
FILE = "model_code"
warnings.filterwarnings("ignore", module=FILE)  # the model's slips are not the user's to mend


class PythonTool:
    """`tool(code)` gives what the code printed, a bare last expression's value, or the error.

    Each call starts afresh. If the sandbox does not work, making the tool fails: the code never
    runs outside it. The default, bubblewrap, runs this very CPython. `url` is a SandboxFusion
    server's.
    """

    limits_itself = True

    def __init__(
        self,
        sandbox: Literal["bubblewrap", "sandbox-fusion", "monty"] | None = None,
        *,
        url: str | None = None,
        timeout: float = 10.0,
        memory_mb: int = 1024,
        max_chars: int = 2000,
        name: str = "python",
    ) -> None:
        if not min(timeout, memory_mb, max_chars) > 0:
            raise UserError("The Python tool's timeout, memory_mb and max_chars must be above 0.")
        self.__name__ = name
        self.limits = Limits(timeout, memory_mb, max_chars)
        self.sandbox = open_sandbox(sandbox or "bubblewrap", url, memory_mb)

    def __call__(self, code: str) -> str:
        """Run Python code, and read what it prints. Nothing is kept from one call to the next.

        Args:
            code: The code to run.
        """
        if not isinstance(code, str) or len(code) > LONGEST_CODE:
            return Failure(f"error: the code must be text of at most {LONGEST_CODE:,} characters")
        try:
            program = _printing_its_value(_unfenced(code))
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            return Failure(f"SyntaxError: {error}"[: self.limits.chars])
        printed, failure = run_program(self.sandbox, program, self.limits)
        if not failure:
            return printed.rstrip("\n")[: self.limits.chars]
        failure = failure[: self.limits.chars]
        room = max(self.limits.chars - len(failure) - 1, 0)
        return Failure("\n".join(filter(None, [printed[:room].rstrip("\n"), failure])))

    def close(self) -> None:
        """End the sandbox's processes."""
        self.sandbox.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _unfenced(code: str) -> str:
    """Models often wrap their code as Markdown."""
    fenced = re.fullmatch(r"(?s)```(?:python3?|py)?(.*)```", code.strip())
    return textwrap.dedent(fenced[1] if fenced else code).strip()


def _printing_its_value(code: str) -> str:
    """The value is printed in the sandbox: out here, its text could take any time and memory."""
    tree = ast.parse(code, FILE)
    if not (tree.body and isinstance(tree.body[-1], ast.Expr)):
        return code
    last = tree.body[-1]
    # Put `_ = ` before the last statement. Its column is counted in bytes.
    source = code.encode()
    lines_before = source.splitlines(keepends=True)[: last.lineno - 1]
    start = sum(map(len, lines_before)) + last.col_offset
    assigning = (source[:start] + b"_ = " + source[start:]).decode()
    return f"{assigning}\nif _ is not None:\n    print(_)"
