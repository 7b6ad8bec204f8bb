"""Who replies to the model: tools, which are plain Python functions, and simulated users."""

import inspect
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, cast, get_type_hints

from transformers.utils import get_json_schema

from rlcourse.errors import UserError, first_line
from rlcourse.sandboxes.protocol import SandboxError
from rlcourse.text import Messages
from rlcourse.text.messages import Message
from rlcourse.usercode.calls import call_with_limit

MOST_CALLS = 8  # in one turn


class Reply(NamedTuple):
    """What the other party says. `inline` text goes straight into the assistant's own turn."""

    messages: Messages
    inline: str | None = None
    errors: int = 0


class Call(NamedTuple):
    """The name of a tool that the model called, and how to get the result."""

    name: str
    run: Callable[[], Any]


class Failure(str):
    """A tool's result that reports an error, and is counted as one."""


class Tools:
    """Runs tool calls. One that fails or hangs gives the model an error text, and all goes on.

    With `tags`, the model writes `<name>argument</name>` and reads `<result>…</result>`.
    Otherwise it writes calls in its chat template's format, which reach us as the message's
    `tool_calls`, and the template sets each result as a tool message.

    A tool gets the columns of the row that it names after a `*`, or all of them with `**columns`.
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
        find = self._tag_calls if self.tags else self._chat_calls
        calls = find(messages[-1], columns)[:MOST_CALLS]
        results = [self._run(call.run) for call in calls]
        if not results:
            return None
        return Reply(
            [
                {"role": "tool", "name": defused(call.name, self.reserved), "content": text}
                for call, (text, _) in zip(calls, results, strict=True)
            ],
            inline=f"<result>{results[0][0]}</result>" if self.tags else None,
            errors=sum(failed for _, failed in results),
        )

    def _tag_calls(self, message: Message, columns: dict[str, Any]) -> list[Call]:
        for name, function in self.functions.items():
            before, closed, _ = message["content"].partition(f"</{name}>")
            if closed:
                argument = before.rpartition(f"<{name}>")[2]
                return [Call(name, partial(self._call_tag, function, argument, columns))]
        return []

    def _chat_calls(self, message: Message, columns: dict[str, Any]) -> list[Call]:
        calls = []
        for call in message.get("tool_calls", []):
            name, arguments = call["function"]["name"], call["function"]["arguments"]
            calls.append(Call(name, partial(self._call_by_name, name, arguments, columns)))
        for reason in message.get("invalid_tool_calls", []):
            calls.append(Call("unknown", partial(Failure, f"error: {reason}")))
        return calls

    def _call_tag(self, function: Any, text: str, columns: dict[str, Any]) -> Any:
        """The text is the first argument, as a number if that is its type hint."""
        if not (parameters := _parameters(function)):
            return self._limited(function)
        first, *others = parameters
        kind = {int: int, "int": int, float: float, "float": float}.get(first.annotation, str)
        needed = [p.name for p in others if p.default is p.empty and p.name in columns]
        given = _wanted_columns(function, columns) | {name: columns[name] for name in needed}
        return self._limited(function, kind(text), **given)

    def _call_by_name(self, name: str, arguments: dict[str, Any], columns: dict[str, Any]) -> Any:
        if name not in self.functions:
            raise ValueError(f'"name" must be one of: {", ".join(self.functions)}')
        function = self.functions[name]
        return self._limited(function, **arguments | _wanted_columns(function, columns))

    def _limited(self, function: Any, /, *args: Any, **keywords: Any) -> Any:
        limit = None if getattr(function, "limits_itself", False) else self.timeout
        return call_with_limit(partial(function, *args, **keywords), limit)

    def _run(self, call: Callable[[], Any]) -> tuple[str, bool]:
        try:
            result = call()
            text = result if isinstance(result, Failure) else str(result)
        except SandboxError:
            raise
        except Exception as error:
            text = Failure(f"error: {str(error) or type(error).__name__}")
        return defused(text[: self.max_chars], self.reserved), isinstance(text, Failure)


def defused(text: str, reserved: Sequence[str]) -> str:
    """Text that stays text: it has no special token that could end a turn or open one."""
    for token in reserved:
        text = text.replace(token, f"{token[0]} {token[1:]}")
    return text


def schema_of(tool: Any, columns: Collection[str]) -> dict[str, Any]:
    """A tool as a chat template describes it, less the parameters that the row fills."""
    hidden = _wanted_columns(tool, dict.fromkeys(columns))
    shown = [p for p in _parameters(tool) if p.name not in hidden and p.kind is not p.VAR_KEYWORD]
    source = tool if inspect.isroutine(tool) else tool.__call__
    try:
        hints = get_type_hints(source)
        stub = cast(Any, lambda: None)
        stub.__name__, stub.__doc__ = tool.__name__, source.__doc__
        stub.__signature__ = inspect.Signature(shown)
        kept = {"return", *(p.name for p in shown)}
        stub.__annotations__ = {name: hint for name, hint in hints.items() if name in kept}
        return get_json_schema(stub)
    except Exception as error:
        raise UserError(
            f"To be shown by a chat template, the tool {tool.__name__} needs type hints and a "
            f'docstring with an "Args:" section. {first_line(error)}'
        ) from error


def _wanted_columns(function: Any, columns: dict[str, Any]) -> dict[str, Any]:
    parameters = _parameters(function)
    if any(p.kind is p.VAR_KEYWORD for p in parameters):
        own = {p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD}
        return {name: value for name, value in columns.items() if name not in own}
    named = [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]
    return {name: columns[name] for name in named if name in columns}


def _parameters(function: Any) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # as for `int`
        return [inspect.Parameter("text", inspect.Parameter.POSITIONAL_ONLY)]


@dataclass(frozen=True)
class SimulatedUser:
    """`function(messages, **columns)` gives the user's next message, or None to end it."""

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
