"""Who replies to the model: tools, which are plain Python functions, and simulated users."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from rlcourse.calls import call_with_limit
from rlcourse.errors import UserError, first_line
from rlcourse.lm.rollout import Reply
from rlcourse.text import Messages

MOST_CALLS = 8  # in one turn


class Tools:
    """Runs tool calls. One that fails or hangs gives the model an error text, and all goes on.

    With `tags`, the model writes `<name>argument</name>` and reads `<result>…</result>`.
    Otherwise it writes `{"name": …, "arguments": {…}}`, bare or in `<tool_call>` tags, ends its
    turn, and the chat template sets the result as a tool message.
    """

    def __init__(
        self,
        functions: Sequence[Callable[..., Any]],
        *,
        tags: bool = True,
        timeout: float | None = 10.0,
        max_chars: int = 2000,
        reserved: Sequence[str] = (),
    ) -> None:
        self.functions = {function.__name__: function for function in functions}
        self.tags, self.timeout, self.max_chars, self.reserved = tags, timeout, max_chars, reserved
        self.stop = [f"</{name}>" for name in self.functions] if tags else []

    def __call__(self, messages: Messages, columns: dict[str, Any]) -> Reply | None:
        find = self._tag_calls if self.tags else self._json_calls
        results = [self._run(call) for call in find(messages[-1]["content"])[:MOST_CALLS]]
        if not results:
            return None
        return Reply(
            [{"role": "tool", "content": text} for text, _ in results],
            inline=f"<result>{results[0][0]}</result>" if self.tags else None,
            errors=sum(failed for _, failed in results),
        )

    def _tag_calls(self, text: str) -> list[Callable[[], Any]]:
        for name, function in self.functions.items():
            before, closed, _ = text.partition(f"</{name}>")
            if closed:
                return [partial(function, before.rpartition(f"<{name}>")[2])]
        return []

    def _json_calls(self, text: str) -> list[Callable[[], Any]]:
        bodies = re.findall(r"<tool_call>(.*?)</tool_call>", text, flags=re.DOTALL)
        if not bodies and text.lstrip().startswith("{") and '"name"' in text:
            bodies = [text]
        return [partial(self._call_json, body) for body in bodies]

    def _call_json(self, body: str) -> Any:
        call = json.loads(body)
        if not isinstance(call, dict) or call.get("name") not in self.functions:
            raise ValueError(f'"name" must be one of: {", ".join(self.functions)}')
        arguments = call.get("arguments") or call.get("parameters") or {}
        return self.functions[call["name"]](**arguments)

    def _run(self, call: Callable[[], Any]) -> tuple[str, bool]:
        try:
            text, failed = str(call_with_limit(call, self.timeout)), False
        except Exception as error:
            text, failed = f"error: {str(error) or type(error).__name__}", True
        text = text[: self.max_chars]
        for token in self.reserved:  # output stays text: it cannot end a turn or open one
            text = text.replace(token, f"{token[0]} {token[1:]}")
        return text, failed


@dataclass(frozen=True)
class SimulatedUser:
    """`function(messages, **columns)` gives the user's next message, or None to end the talk."""

    function: Callable[..., Any]
    timeout: float | None = 10.0
    stop: Sequence[str] = ()

    def __call__(self, messages: Messages, columns: dict[str, Any]) -> Reply | None:
        try:
            text = call_with_limit(partial(self.function, messages, **columns), self.timeout)
        except Exception as error:
            raise UserError(
                f"The simulated user failed after {messages[-1]['content'][:200]!r}. "
                f"{first_line(error)}"
            ) from error
        return None if text is None else Reply([{"role": "user", "content": str(text)}])
