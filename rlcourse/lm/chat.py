"""Between messages and token ids, in both directions, with or without a chat template."""

import contextlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import transformers

from rlcourse.errors import UserError
from rlcourse.lm.loading import load_architecture, load_pretrained
from rlcourse.lm.templates.parser import Parser
from rlcourse.lm.templates.template import ANSWER, CALL, QUESTION, TOOL, Template
from rlcourse.lm.templates.turns import Turn, Turns
from rlcourse.text import Messages, Text
from rlcourse.text.messages import (
    Message,
    Schemas,
    as_messages,
    standard_message,
    standard_tools,
    thinking_of,
)

LOOK_BACK = 40  # characters or tokens: enough of a prompt's end to see how a turn begins


class Chat:
    """A tokenizer with the settings that turn messages into ids, and sampled ids into a message.

    `options` go to its chat template. The tools among them are shown in every prompt, and a
    method's `tools` are those of one row.
    """

    def __init__(
        self,
        tokenizer: Any,
        *,
        stop_ids: Sequence[int] = (),
        context: int = 10**9,
        use_template: bool = True,
        system_prompt: str | None = None,
        options: dict[str, Any] | None = None,
    ) -> None:
        self.tokenizer, self.context = tokenizer, context
        self.system_prompt, self.options = system_prompt, options or {}
        self.declared_stop_ids = {*stop_ids, tokenizer.eos_token_id} - {None}
        self.templated = use_template and tokenizer.chat_template is not None
        self.template = Template(tokenizer, self.options) if self.templated else None
        self.turns = Turns(self.template, self.declared_stop_ids) if self.template else None

    @classmethod
    def load(cls, path: str | Path, **settings: Any) -> "Chat":
        """A model's tokenizer, context length and every end token that it declares."""
        config = load_architecture(path).get_text_config()
        declared: list[Any] = [getattr(config, "eos_token_id", None)]
        with contextlib.suppress(UserError):  # only the end tokens: its top_k must not leak in
            declared.append(load_pretrained(transformers.GenerationConfig, path).eos_token_id)
        stop_ids = [i for ids in declared for i in (ids if isinstance(ids, list) else [ids])]
        context = getattr(config, "max_position_embeddings", None) or 10**9
        tokenizer = load_pretrained(transformers.AutoTokenizer, path)
        return cls(tokenizer, stop_ids=stop_ids, context=context, **settings)

    @cached_property
    def end_id(self) -> int:
        """The token that closes an assistant's turn."""
        if self.turns and self.turns.ends.last:
            return self.tokenizer.convert_tokens_to_ids(self.turns.ends.last)
        return self.tokenizer.eos_token_id

    @cached_property
    def stop_ids(self) -> list[int]:
        """Every token at which the model's turn is over."""
        ids = {*self.declared_stop_ids, self.end_id}
        if self.turns and self.turns.ends.call:
            ids.add(self.tokenizer.convert_tokens_to_ids(self.turns.ends.call))
        return sorted(ids - {None})

    @cached_property
    def parser(self) -> Parser:
        """Reads what the model writes."""
        return Parser(self.tokenizer, self.turns)

    @property
    def thinks(self) -> bool:
        """Whether the model's format sets thinking apart from the content."""
        return bool(self.parser.tags or self.parser.has_channels)

    def refuse_unknown_options(self) -> None:
        """Refuse an option that would have no effect."""
        if self.template:
            self.template.refuse_unknown_options()
        elif unused := [name for name in self.options if name != "tools"]:
            raise UserError(
                f'data.template_options has "{unused[0]}", but no chat template is used.'
            )

    def why_no_tools(self) -> str | None:
        """Why the model cannot call tools in its template's own format, or None if it can."""
        template = self.template
        if not (template and template.shows_tools):
            return "The chat template shows no tools."
        result = {"role": "tool", "name": TOOL["function"]["name"], "content": "!"}
        try:
            _, answer = self.written_turns([QUESTION], [CALL, result, ANSWER], [TOOL])
            read = self.parse(self.encode(answer.prompt), self.encode(answer.text), [TOOL])
        except UserError as error:
            return str(error)
        if read["content"].strip() != ANSWER["content"]:
            return f"The chat template writes an answer after a tool's result as {answer.text!r}."
        return None

    def encode(self, text: str, *, after: str = "") -> list[int]:
        """The ids of the text, with nothing added, as it would continue the text `after`.

        SentencePiece gives the first word of a text a space, which a continuation must not get.
        """
        if after:
            before = self.encode(after[-LOOK_BACK:])
            joined = self.encode(after[-LOOK_BACK:] + text)
            if joined[: len(before)] == before:
                return joined[len(before) :]
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)

    def decode(self, ids: Sequence[int]) -> str:
        """The text of the ids, less special tokens."""
        return self.tokenizer.decode(ids, skip_special_tokens=True)

    def render(self, prompt: Text, tools: Any = None) -> str:
        """The text that the model reads before it answers."""
        messages = self.with_system(prompt)
        if self.template:
            return self.template.write(messages, self._tools(tools), prompt=True)
        if standard_tools(tools):
            raise UserError('Only a chat template can show the "tools", and none is used.')
        return "\n\n".join(map(plain_content, messages))

    def prompt_ids(self, prompt: Text, prefill: str = "", tools: Any = None) -> list[int]:
        """The ids of a prompt. A template writes its own BOS, so the tokenizer must add none."""
        text = self.render(prompt, tools) + prefill
        ids = self.tokenizer.encode(text, add_special_tokens=not self.templated, verbose=False)
        return ids or [self.end_id]

    def written_turns(self, prompt: Text, completion: Text, tools: Any = None) -> list[Turn]:
        """Each of the assistant's turns in `completion`, as the template has the model write it."""
        assert self.turns
        messages = self.with_system(prompt)
        replies = as_messages(completion, "assistant")
        own = [i for i, message in enumerate(replies) if message["role"] == "assistant"]
        shown = self._tools(tools)
        return [
            self.turns.last_turn(messages + replies[: i + 1], shown, goes_on=i != own[-1])
            for i in own
        ]

    def conversation_ids(self, prompt: Text, completion: Text, tools: Any = None) -> list[int]:
        """The ids of a finished conversation, as a reward model reads it."""
        replies = as_messages(completion, "assistant")
        if self.template:
            text = self.template.write(self.with_system(prompt) + replies, self._tools(tools))
            if self.template.split(standard_message(replies[-1]))[0].strip() not in text:
                raise UserError(
                    "The chat template leaves out the last turn's thinking, so the reward model "
                    "would never read it. Remove the thinking from the messages."
                )
            return self.encode(text)
        text = self.render(prompt, tools) + "".join(map(plain_content, replies))
        ids = self.tokenizer.encode(text, verbose=False)
        return ids if self.end_id is None or ids[-1:] == [self.end_id] else [*ids, self.end_id]

    def reply_ids(self, replies: Messages, last_id: int | None = None) -> list[int]:
        """What lies between an assistant's turn, which ended with `last_id`, and its next one.

        Rendering the whole conversation again would re-encode what was sampled, and change it.
        """
        if not self.turns:
            return self.encode("".join(f"\n{plain_content(reply)}\n" for reply in replies))
        last_id = self.end_id if last_id is None else last_id
        end = self.tokenizer.convert_ids_to_tokens(last_id) if last_id in self.stop_ids else None
        return self.encode(self.turns.between(replies, self._tools(None), end), after=end or "")

    def parse(
        self, before: Sequence[int], ids: Sequence[int], tools: Any = None, *, calls: bool = False
    ) -> Message:
        """The message that the model wrote as `ids`, after the ids `before`, in TRL's form.

        Tool calls are looked for if the prompt showed tools, or if `calls` is set.
        """
        if ids and ids[-1] in self.stop_ids:
            ids = ids[:-1]
        shown = self._tools(tools)
        plain = not (self.templated or self.thinks)  # then special tokens carry no structure
        text = self.tokenizer.decode(ids, skip_special_tokens=plain)
        prompt_end = self.tokenizer.decode(before[-LOOK_BACK:])
        return self.parser.parse(prompt_end, text, shown, calls=calls or bool(shown))

    def with_system(self, prompt: Text) -> Messages:
        """The prompt as messages, after the system prompt unless it has one of its own."""
        messages = as_messages(prompt, "user")
        if self.system_prompt is None or messages[0]["role"] == "system":
            return messages
        return [{"role": "system", "content": self.system_prompt}, *messages]

    def _tools(self, own: Any) -> Schemas:
        """A row's own tools, and then those for every row that it does not describe itself."""
        tools = standard_tools(own)
        names = {tool["function"]["name"] for tool in tools}
        common = standard_tools(self.options.get("tools"))
        return tools + [tool for tool in common if tool["function"]["name"] not in names]


def plain_content(message: Message) -> str:
    """A message for a model with no chat template, which has a place for its content only."""
    message = standard_message(message)
    if "tool_calls" in message or thinking_of(message):
        part = "tool calls" if "tool_calls" in message else "thinking"
        raise UserError(f"Only a chat template can write a message's {part}, and none is used.")
    return message["content"]
