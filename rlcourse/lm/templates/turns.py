"""Which part of a template's text the assistant writes, and what stands between its turns.

In ChatML the model is given "…<|im_start|>assistant\\n" and writes "Four.<|im_end|>". So a turn is
what a conversation's text has beyond the prompt for that turn, up to the token that ends it.
"""

from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

from rlcourse.errors import UserError
from rlcourse.lm.templates.template import ANSWER, CALL, MARK, QUESTION, TOOL, Template, marked_call
from rlcourse.text import Messages
from rlcourse.text.messages import Message, Schemas, thinking_of, without_thinking

REPLY = "rlcourse_reply"


class Turn(NamedTuple):
    """What the model is given, and what it then writes, its end token included."""

    prompt: str
    text: str


class Ends(NamedTuple):
    """The tokens that end an assistant's turn. Most templates have the same one for all three."""

    last: str  # gpt-oss: <|return|>
    earlier: str  # when the conversation goes on; gpt-oss: <|end|>
    call: str  # gpt-oss: <|call|>
    by_role: bool  # GLM has no end token: the model stops by writing the next role's token


class Turns:
    """The turns of a template's conversations. `stop_ids` are the model's declared end tokens."""

    def __init__(self, template: Template, stop_ids: Collection[int]) -> None:
        self.template, self.tokenizer = template, template.tokenizer
        added = self.tokenizer.added_tokens_decoder
        self.stops = {added[i].content for i in stop_ids if i in added}
        self.special = {token.content for token in added.values() if token.special}

    @cached_property
    def ends(self) -> Ends:
        """Found from what the template writes after an answer and after a call."""
        template = self.template
        user, result = {"role": "user", "content": REPLY}, {"role": "tool", "content": REPLY}
        at_end = _after_mark(template.write([QUESTION, ANSWER], []))
        before_user = _after_mark(template.attempt([QUESTION, ANSWER, user], []))
        after_call = _after_mark(template.attempt([QUESTION, CALL], [TOOL]))
        if last := self._end_among(self._control_tokens(at_end)):
            earlier = self._end_among(self._control_tokens(before_user))
            tokens = self._control_tokens(after_call)
            call = last if last in tokens else self._end_among(tokens[::-1])
            return Ends(last, earlier or last, call or last, by_role=False)
        if (role := self._end_among(self._control_tokens(before_user))) in self.stops:
            before_result = _after_mark(template.attempt([QUESTION, CALL, result], [TOOL]))
            call = self._end_among(self._control_tokens(before_result.removeprefix(after_call)))
            return Ends(role, role, call or role, by_role=True)
        eos = self.tokenizer.eos_token or ""  # plain text, in which nothing else stops the model
        return Ends(eos, eos, eos, by_role=False)

    def last_turn(self, messages: Messages, tools: Schemas, *, goes_on: bool = False) -> Turn:
        """The last message as the model would write it, after the prompt that it would get.

        It is written as the last one even if the conversation `goes_on`, because many templates
        drop the thinking of all earlier turns.
        """
        *earlier, message = messages
        message = self.template.adapt(message)
        prompt = self.template.write(earlier, tools, prompt=True)
        text = self._beyond(prompt, earlier, message, tools)
        if text is None and len(earlier) > 1:
            # The template rewrote the earlier messages. Mistral's moves the system prompt.
            alone = self.template.write([QUESTION], tools, prompt=True)
            if self._opened(alone) == self._opened(prompt):
                text = self._beyond(alone, [QUESTION], message, tools)
        if text is None:
            raise UserError(
                "The chat template writes the assistant's turn in another way than its prompt "
                f"for that turn begins it, so the turn cannot be learned. The prompt ends with "
                f"{prompt[-60:]!r}."
            )
        text = self._up_to_end(text, "tool_calls" in message, goes_on)
        end = self.ends.last
        if end and text.count(end) > 1 + str(message).count(end):
            raise UserError(
                f"The chat template writes {end} inside a turn, and the model would stop there. "
                "Name the token that ends a turn as eos_token_id in generation_config.json."
            )
        return Turn(prompt, text)

    def between(self, replies: Messages, tools: Schemas, last_token: str | None) -> str:
        """What follows a turn, up to where the assistant speaks again.

        `last_token` is the end token that the model wrote, or None if a stop text ended its turn.
        """
        results = [reply for reply in replies if reply["role"] == "tool"]
        is_call = bool(results) and self.template.writes_calls
        turn = self._calls_for(results) if is_call else ANSWER
        text = self.template.write([QUESTION, turn, *replies], tools, prompt=True)
        text = text.partition(MARK)[2]
        possible = [self.ends.call, self.ends.earlier] if is_call else [self.ends.earlier]
        end = min((end for end in possible if end and end in text), key=text.index, default=None)
        if end is None:
            return text
        if last_token is None or (self.ends.by_role and last_token != end):
            return text[text.index(end) :]
        return text[text.index(end) + len(end) :]

    def _calls_for(self, results: Messages) -> Message:
        """A turn that these results could answer. Some templates name a result after its call."""
        names = [result.get("name", "tool") for result in results]
        calls = [marked_call(name, "") for name in names[:-1]] + [marked_call(names[-1])]
        for call, result in zip(calls, results, strict=True):
            call["id"] = result.get("tool_call_id", call["id"])
        turn = CALL | {"tool_calls": calls}
        if len(calls) > 1 and MARK not in self.template.attempt([QUESTION, turn], [TOOL]):
            return CALL | {"tool_calls": calls[-1:]}  # the template has room for one call only
        return turn

    def _beyond(
        self, prompt: str, earlier: Messages, message: Message, tools: Schemas
    ) -> str | None:
        """The text of `message` that continues `prompt`, or None if there is none."""
        template, tags = self.template, self.template.think_tags
        thinking, answer = template.split(message)
        if thinking_of(message) and not template.thinks:
            raise UserError(
                "The chat template has no place for thinking, which would be lost. Remove it "
                "from the messages, or write it into their content."
            )
        whole = template.write([*earlier, message], tools)
        if whole.startswith(prompt):
            text = whole[len(prompt) :]
            unclosed = tags and (thinking or tags.left_open(prompt)) and tags.closing not in text
            if thinking.strip() in text and not unclosed:
                return text
        if not tags:
            same_start = whole.startswith(prompt.rstrip()) and not thinking
            return whole[len(prompt.rstrip()) :] if same_start else None

        # The prompt and the finished turn disagree about thinking. R1's prompt opens a thought,
        # and its finished turn has none. So take the answer alone, and put the thought before it.
        start = tags.before_thought(prompt)
        whole = template.write([*earlier, without_thinking(message) | {"content": answer}], tools)
        if not whole.startswith(start):
            return None
        finished = whole[len(start) :]
        if tags.left_open(prompt) and not thinking and tags.closing in finished:
            return finished[finished.index(tags.closing) :]
        text = tags.after_empty_thought(finished)
        thought = tags.around(thinking.strip())
        if tags.left_open(prompt):
            opened = prompt[prompt.rindex(tags.opening) :]
            return thought.removeprefix(opened).removeprefix(tags.opening) + text
        if thinking and prompt.rstrip().endswith(tags.closing):
            hint = " Set data.template_options.enable_thinking=true."
            raise UserError(
                "A turn has thinking, but the chat template's prompt turns thinking off."
                + (hint if "enable_thinking" in template.variables else "")
            )
        return thought + text if thinking else text

    def _opened(self, prompt: str) -> str:
        """The opened or empty thought with which a prompt ends."""
        tags = self.template.think_tags
        return prompt[len(tags.before_thought(prompt)) :].strip() if tags else ""

    def _up_to_end(self, text: str, is_call: bool, goes_on: bool) -> str:
        """The model stops at its end token, so it does not write what the template puts after."""
        end = self.ends.call if is_call else self.ends.last
        if end and end in text and not self.ends.by_role:
            text = text[: text.rindex(end)]
        if goes_on and end == self.ends.last and self.ends.earlier in self.stops:
            end = self.ends.earlier  # Olmo 3 stops at either, and keeps `last` for the very end
        return text + end

    def _control_tokens(self, text: str) -> list[str]:
        tokens = self.tokenizer.tokenize(text)
        return [token for token in tokens if token in self.special or token in self.stops]

    def _end_among(self, tokens: list[str]) -> str:
        """The first token at which the model is declared to stop, or else the first."""
        declared = [token for token in tokens if token in self.stops]
        return (declared or tokens or [""])[0]


def _after_mark(text: str) -> str:
    """What a template wrote after the marked turn, up to the text of any reply."""
    return text.partition(MARK)[2].partition(REPLY)[0]
