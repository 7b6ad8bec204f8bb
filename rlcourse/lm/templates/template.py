"""From messages to text, by a model's chat template, with a refusal if it would lose something.

A template leaves out whatever it has no place for, and raises no error. One that knows no tools,
for example, writes an empty turn for a tool call.
"""

import json
import re
from datetime import datetime
from functools import cached_property
from typing import Any

import jinja2
import jinja2.meta

from rlcourse.errors import UserError, did_you_mean, first_line
from rlcourse.lm.templates.formats import KNOWN_TAGS, THINK, ThinkTags
from rlcourse.text import Messages
from rlcourse.text.messages import (
    THINKING_KEYS,
    Message,
    Schemas,
    split_at_answer,
    standard_message,
    thinking_of,
    without_thinking,
)

# Some templates write the date, and prompts must not change at midnight. This is Llama 3's default.
TODAY = datetime(2024, 7, 26)

# The parts of the small conversations by which we find out what a template does.
MARK = "rlcourse_mark"
THOUGHT = "rlcourse_thought"
QUESTION = {"role": "user", "content": "?"}
ANSWER: Message = {"role": "assistant", "content": MARK}
TOOL: dict[str, Any] = {
    "type": "function",
    "function": {
        "name": "rlcourse_tool",
        "description": "A tool.",
        "parameters": {
            "type": "object",
            "properties": {"text": {"type": "string", "description": "A text."}},
            "required": ["text"],
        },
    },
}


def marked_call(name: str = "rlcourse_tool", text: str = MARK) -> dict[str, Any]:
    """A call whose argument can be found in what a template writes."""
    function = {"name": name, "arguments": {"text": text}}
    return {"type": "function", "function": function, "id": "call00000"}


CALL: Message = {"role": "assistant", "content": "", "tool_calls": [marked_call()]}


class Template:
    """A tokenizer's chat template, and the `options` that it is given."""

    def __init__(self, tokenizer: Any, options: dict[str, Any]) -> None:
        self.tokenizer, self.options = tokenizer, options
        source = tokenizer.chat_template  # one text, or several by name
        self.source = source if isinstance(source, str) else "".join(source.values())
        self._checked: set[Any] = set()

    def write(self, messages: Messages, tools: Schemas, *, prompt: bool = False) -> str:
        """The text of a conversation. As a `prompt`, it ends where the assistant is to speak."""
        messages = [self.adapt(message) for message in messages]
        self._refuse_losses(messages, bool(tools), prompt)
        return self.apply(messages, tools, add_generation_prompt=prompt)

    def apply(self, messages: Messages, tools: Schemas, **options: Any) -> str:
        """What the template makes of the messages as they are."""
        options = {"strftime_now": TODAY.strftime} | self.options | options
        options["tools"] = tools or None
        try:
            return self.tokenizer.apply_chat_template(messages, tokenize=False, **options)
        except Exception as error:  # a template is a program, and may raise anything
            raise UserError(f"The chat template refused a prompt. {first_line(error)}") from error

    def attempt(self, messages: Messages, tools: Schemas, **options: Any) -> str:
        """The same, or no text if the template refuses the messages."""
        try:
            return self.apply(messages, tools, **options)
        except UserError:
            return ""

    def adapt(self, message: Message) -> Message:
        """A message with its thinking and its calls where this template looks for them."""
        message = standard_message(message)
        if message["role"] != "assistant":
            return message
        if self.thinking_key:
            thinking, answer = self.split(message)
            message = without_thinking(message) | {"content": answer}
            if thinking:
                message[self.thinking_key] = thinking
        elif self.think_tags and (thinking := thinking_of(message)):
            content = self.think_tags.around(thinking) + message["content"]
            message = without_thinking(message) | {"content": content}
        if "tool_calls" in message and self.leaves_calls_to_content:
            calls = [
                json.dumps(c["function"], ensure_ascii=False) for c in message.pop("tool_calls")
            ]
            parts = [message["content"], *(f"<tool_call>\n{call}\n</tool_call>" for call in calls)]
            message["content"] = "\n".join(part for part in parts if part)
        return message

    def split(self, message: Message) -> tuple[str, str]:
        """A message's thinking and its answer, whether the thinking is in a key or between tags."""
        thinking = thinking_of(message)
        answer = message["content"]
        tags = self.think_tags or THINK
        if self.thinks and (answer.lstrip().startswith(tags.opening) or tags.closing in answer):
            before, answer, after = split_at_answer(answer, tags.either)
            thinking = thinking or tags.either.sub("", before + after).strip()
            answer = answer.lstrip()
        return thinking, answer

    @property
    def thinks(self) -> bool:
        """Whether thinking is a part of this model's format."""
        return bool(self.thinking_key or self.think_tags)

    @cached_property
    def thinking_key(self) -> str | None:
        """The key of a message from which the template reads its thinking, if there is one."""
        for key in THINKING_KEYS:
            for turn in (ANSWER, CALL):  # Gemma 4 writes thinking only before a call
                thought = turn | {key: THOUGHT}
                if THOUGHT in self.attempt([QUESTION, thought], [], enable_thinking=True):
                    return key
        return None

    @cached_property
    def think_tags(self) -> ThinkTags | None:
        """The tags of its thinking, if the template names them or they are special tokens."""
        special = {t.content for t in self.tokenizer.added_tokens_decoder.values() if t.special}
        for tags in KNOWN_TAGS:
            if tags.either.search(self.source) or tags.closing in special:
                return tags
        return None

    @cached_property
    def shows_tools(self) -> bool:
        """Whether the template describes the tools to the model."""
        text = self.attempt([QUESTION], [TOOL], add_generation_prompt=True)
        return TOOL["function"]["name"] in text

    @cached_property
    def writes_calls(self) -> bool:
        """Whether the template writes a message's `tool_calls`."""
        text = self.attempt([QUESTION, CALL], [TOOL])
        # A template that expects the arguments as JSON text prints ours as a Python dict.
        return MARK in text and str({"text": MARK}) not in text

    @cached_property
    def leaves_calls_to_content(self) -> bool:
        """Some templates ask the model for `<tool_call>` tags, and then write only `content`."""
        return "<tool_call>" in self.source and not self.writes_calls

    @cached_property
    def variables(self) -> set[str]:
        """The names of the options that the template reads."""
        source = re.sub(r"\{%[-+]?\s*(end)?generation\s*[-+]?%\}", "", self.source)
        environment = jinja2.Environment(extensions=["jinja2.ext.loopcontrols"])
        try:
            names = jinja2.meta.find_undeclared_variables(environment.parse(source))
        except jinja2.TemplateError as error:
            raise UserError(f"The chat template cannot be read. {first_line(error)}") from error
        return names - {"messages", "add_generation_prompt", "raise_exception", "strftime_now"}

    def refuse_unknown_options(self) -> None:
        """Jinja ignores an option that the template does not read, such as a misspelt one."""
        for name in self.options:
            if name != "tools" and name not in self.variables:
                hint = did_you_mean(name, self.variables) if self.variables else "It reads none."
                raise UserError(
                    f'data.template_options has "{name}", which the chat template does not read. '
                    + hint
                )

    def _refuse_losses(self, messages: Messages, has_tools: bool, prompt: bool) -> None:
        """Write the conversation with a mark in place of each part, and look for every mark.

        The result depends only on the conversation's shape, so each shape is tried once.
        """
        shape = [(m["role"], bool(m["content"]), len(m.get("tool_calls", ()))) for m in messages]
        if (key := (*shape, has_tools, prompt)) in self._checked:
            return
        parts = {TOOL["function"]["name"]: 'the "tools"'} if has_tools else {}
        marked = []
        for i, (role, has_content, calls) in enumerate(shape):
            message = without_thinking(messages[i])
            if has_content:
                message["content"] = mark = f"{MARK}_{i}_"
                if not calls:
                    parts[mark] = f'a message of the role "{role}"'
                elif i == len(shape) - 1:  # in earlier turns, gpt-oss drops it as thinking
                    parts[mark] = "the content of a message that also has a tool call"
            if calls:
                message["tool_calls"] = []
                for j, call in enumerate(messages[i]["tool_calls"]):
                    mark = f"{MARK}_call_{i}_{j}_"
                    parts[mark] = "a second tool call in one turn" if j else "a tool call"
                    function = marked_call(call["function"]["name"], mark)["function"]
                    message["tool_calls"].append(call | {"function": function})
            marked.append(message)
        text = self.apply(marked, [TOOL] if has_tools else [], add_generation_prompt=prompt)
        for mark, part in parts.items():
            if mark not in text or ("_call_" in mark and not self.writes_calls):
                raise UserError(f"The chat template does not write {part}, which would be lost.")
        self._checked.add(key)
