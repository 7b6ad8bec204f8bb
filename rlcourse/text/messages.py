"""Chat messages and tool descriptions, in the form that chat templates read.

Data sets write the same conversation in several ways. OpenAI's API, for example, gives a call's
arguments as JSON text and its content as null, where a template wants a mapping and "".
"""

import json
import re
from typing import Any

from rlcourse.errors import UserError
from rlcourse.text import Messages, Text

Message = dict[str, Any]
Schemas = list[dict[str, Any]]  # descriptions of tools, as JSON schemas

# Templates differ in the key from which they read an assistant's thinking.
THINKING_KEYS = ("reasoning_content", "thinking", "reasoning")


def as_messages(text: Text, role: str) -> Messages:
    """Plain text as one message from `role`; messages as they are."""
    return [{"role": role, "content": text}] if isinstance(text, str) else text


def thinking_of(message: Message) -> str:
    """The thinking that a message holds apart from its content, if any."""
    return next((message[key] for key in THINKING_KEYS if message.get(key)), "")


def without_thinking(message: Message) -> Message:
    """The message less the thinking that it holds apart from its content."""
    return {key: value for key, value in message.items() if key not in THINKING_KEYS}


def split_at_answer(text: str, tags: re.Pattern[str]) -> tuple[str, str, str]:
    """Cut a text into the thinking before its answer, the answer, and any thinking after it.

    The answer follows the last closing tag, and runs up to any thought that never ends. So
    "<think>a</think>b<think>c" gives "<think>a</think>", "b" and "<think>c". `tags` matches both
    kinds of tag, and its first group is filled only for a closing one.
    """
    found = list(tags.finditer(text))
    start = next((tag.end() for tag in reversed(found) if tag[1]), 0)
    end = next((tag.start() for tag in found if tag.start() >= start), len(text))
    return text[:start], text[start:end], text[end:]


def standard_message(message: Any) -> Message:
    """A message whose content is text, whose calls are standard, and that has no null."""
    if not (isinstance(message, dict) and isinstance(message.get("role"), str)):
        raise UserError(f'A message needs a "role" and a "content". Found {message!r:.80}.')
    standard = {key: value for key, value in message.items() if value is not None}
    if standard.get("function_call"):
        raise UserError('A message has OpenAI\'s former "function_call". Write "tool_calls".')
    if standard.get("weight", 1) != 1:
        raise UserError('A message has a "weight", but all of the assistant\'s turns are learned.')
    if not isinstance(thinking_of(standard), str):
        raise UserError(f"A message's thinking must be text. Found {thinking_of(standard)!r:.80}.")
    if calls := _list_of(standard.pop("tool_calls", None), "tool_calls"):
        standard["tool_calls"] = [standard_call(call) for call in calls]
    if "content" not in standard and not (calls or thinking_of(standard)):
        raise UserError(f'A message from the {standard["role"]} has no "content".')
    return standard | {"content": _text_of(standard.get("content", ""), standard["role"])}


def standard_call(call: Any) -> dict[str, Any]:
    """A tool call as `{"type": "function", "function": {"name": …, "arguments": {…}}}`."""
    function = _named(call, "A tool call")
    arguments = function.get("arguments") or function.get("parameters") or {}
    if isinstance(arguments, str):
        arguments = _from_json(arguments, f"The arguments of {function['name']}")
    if not isinstance(arguments, dict):
        raise UserError(f"The arguments of {function['name']} must be a JSON object.")
    standard = {"type": "function", "function": {"name": function["name"], "arguments": arguments}}
    return standard | {"id": call["id"]} if call.get("id") else standard


def standard_tools(tools: Any) -> Schemas:
    """A row's `tools`, each as `{"type": "function", "function": {"name": …, …}}`."""
    return [
        {"type": "function", "function": _named(tool, 'Each of the "tools"')}
        for tool in _list_of(tools, "tools")
    ]


def _named(item: Any, what: str) -> dict[str, Any]:
    """The description of a call or a tool, which may or may not be wrapped in "function"."""
    function = item.get("function") or item if isinstance(item, dict) else None
    if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
        raise UserError(f'{what} must be a JSON object with a "name". Found {item!r:.80}.')
    return function


def _list_of(value: Any, name: str) -> list[Any]:
    """A list that may be absent, or held as JSON text."""
    if isinstance(value, str):
        value = _from_json(value, f'The "{name}"') if value.strip() else None
    if not value:
        return []
    if not isinstance(value, list):
        raise UserError(f'The "{name}" must be a list. Found {value!r:.80}.')
    return value


def _from_json(text: str, what: str) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise UserError(f"{what} are not JSON ({error}).") from error


def _text_of(content: Any, role: str) -> str:
    """Content as one text. It may come as parts, such as `{"type": "text", "text": "Hi"}`."""
    if isinstance(content, str):
        return content
    if isinstance(content, list) and content and all(_is_part(part) for part in content):
        for part in content:
            if part["type"] != "text" or not isinstance(part.get("text"), str):
                raise UserError(
                    f'A message has a part of type "{part["type"]}". Only text is read.'
                )
        return "".join(part["text"] for part in content)
    if role == "tool":  # a result that was stored as the tool returned it
        return json.dumps(content, ensure_ascii=False, default=str)
    raise UserError(f'A message\'s "content" must be text. Found {content!r:.80}.')


def _is_part(part: Any) -> bool:
    return isinstance(part, dict) and isinstance(part.get("type"), str)
