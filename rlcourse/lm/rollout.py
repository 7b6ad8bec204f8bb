"""Conversations: the model speaks, a tool, a user or an environment replies, and so on."""

from collections.abc import Callable, Sequence
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from rlcourse.errors import UserError
from rlcourse.lm.chat import Chat
from rlcourse.lm.completions import Completion
from rlcourse.lm.environments import Environments, Episode
from rlcourse.lm.sampler import Sample, Sampler
from rlcourse.lm.threads import RowThreads
from rlcourse.lm.tools import Reply, Tools
from rlcourse.text import Messages, Text, Transcript
from rlcourse.text.messages import Message, as_messages, thinking_of

REPLIES_AT_ONCE = 16


class Prompt(Protocol):
    """A problem, as far as sampling cares."""

    @property
    def prompt(self) -> Text: ...
    @property
    def columns(self) -> dict[str, Any]: ...


class Responder(Protocol):
    """Whatever answers between the model's turns."""

    @property
    def stop(self) -> Sequence[str]:
        """Texts at which the model pauses for a reply."""
        ...

    def __call__(self, messages: Messages, columns: dict[str, Any]) -> Reply | None:
        """The reply to the last message, or None if the responder has nothing to say."""
        ...


@dataclass
class Conversation:
    """A conversation under way."""

    number: int
    prompt: Text
    columns: dict[str, Any]
    row: Completion
    episode: Episode | None = None
    cut: bool = False  # the newest turn ran out of tokens or met a stop text, so it is the last
    turn_start: int = 0  # where in the row's ids the newest turn begins
    mid_thought: bool = False  # a stop text came up in its thinking, where it means nothing


@dataclass(frozen=True)
class Rollout:
    """Completes prompts. `max_tokens` bounds a whole completion, replies included."""

    chat: Chat
    sampler: Sampler
    max_tokens: int
    responders: Sequence[Responder] = ()
    max_turns: int = 1
    environments: Environments | None = None
    stop: Sequence[str] = ()  # texts that end a whole completion, where a responder's only pause it

    @property
    def has_turns(self) -> bool:
        return bool(self.responders or self.environments)

    @property
    def has_tools(self) -> bool:
        return bool(self.responders or (self.environments and not self.environments.is_gymnasium))

    @property
    def takes_chat_calls(self) -> bool:
        """Whether any tool is called in the chat template's format."""
        if self.environments and self.environments.takes_chat_calls:
            return True
        return any(isinstance(each, Tools) and not each.tags for each in self.responders)

    def __call__(
        self,
        problems: Sequence[Prompt],
        *,
        temperature: float,
        prefill: bool = False,
        first_number: int = 0,
    ) -> list[Completion]:
        """One completion a problem. With `prefill`, it continues the problem's `prefill` text.

        Rollouts that run at the same time must give their episodes different numbers.
        """
        source = self.environments
        conversations = []
        for i, problem in enumerate(problems, first_number):
            episode = source.episode(problem, i) if source else None
            row = Completion([])
            conversations.append(Conversation(i, problem.prompt, problem.columns, row, episode))
        episodes = [conversation for conversation in conversations if conversation.episode]
        # An environment keeps its threads from one batch to the next.
        pool = nullcontext(source.threads) if source else closing(RowThreads(REPLIES_AT_ONCE))
        with pool as threads:
            try:
                self._side_by_side(threads, _start, episodes)
                self._encode_prompts(conversations, prefill)
                self._converse(threads, conversations, temperature)
                self._side_by_side(threads, _finish, episodes)
            except BaseException:
                for conversation in episodes:
                    threads.submit(conversation.number, partial(_close, conversation))
                raise
            self._side_by_side(threads, _close, episodes)
        return [conversation.row for conversation in conversations]

    def text(self, problem: Prompt, row: Completion) -> Text:
        """A completion as a reward function gets it: messages if the prompt was messages."""
        if not isinstance(problem.prompt, str):
            return row.messages
        last, whole = row.messages[-1], self.chat.decode(row.ids)
        if row.messages == [{"role": "assistant", "content": whole}]:
            return whole
        if self.chat.thinks:  # a reward that looks for the answer must not find it in a thought
            whole = "\n".join(message["content"] for message in row.messages)
        transcript = Transcript(whole)
        transcript.last_turn, transcript.turns = last["content"], row.count("assistant")
        transcript.messages = row.messages
        return transcript

    def _encode_prompts(self, conversations: list[Conversation], prefill: bool) -> None:
        encoded: dict[str, list[int]] = {}
        for conversation in conversations:
            given = (
                conversation.prompt,
                conversation.columns["prefill"] if prefill else "",
                conversation.columns.get("tools"),
            )
            if (key := repr(given)) not in encoded:
                encoded[key] = self.chat.prompt_ids(*given)
            conversation.row.prompt_ids = ids = encoded[key]
            episode = conversation.episode
            if episode and len(ids) > (limit := episode.source.max_prompt_tokens):
                raise UserError(
                    f"{episode}: the prompt has {len(ids):,} tokens, over the {limit:,} that "
                    "data.max_prompt_tokens and the model's context allow."
                )

    def _converse(self, threads: RowThreads, going: list[Conversation], temperature: float) -> None:
        stop = [*self.stop, *(text for responder in self.responders for text in responder.stop)]
        if self.environments:
            stop += self.environments.stop
        # Every process makes every call, even with no rows left: a sampler may span processes.
        for turns_left in reversed(range(self.max_turns if self.has_turns else 1)):
            rows = [conversation.row for conversation in going]
            samples = self.sampler.sample(
                [row.prompt_ids + row.ids for row in rows],
                [self.max_tokens - len(row.ids) for row in rows],
                temperature=temperature,
                stop=stop,
            )
            thinking, finished = [], []
            for conversation, sample in zip(going, samples, strict=True):
                self._add_turn(conversation, sample)
                has_room = turns_left and len(conversation.row.ids) < self.max_tokens
                if conversation.mid_thought and has_room:
                    thinking.append(conversation)
                else:
                    finished.append(conversation)
            going = self._add_replies(threads, finished, turns_left) + thinking

    def _add_turn(self, conversation: Conversation, sample: Sample) -> None:
        row = conversation.row
        if conversation.mid_thought:  # the same turn goes on, and is read again as a whole
            row.messages.pop()
        else:
            conversation.turn_start = len(row.ids)
        row.extend(sample.ids, chosen=True)
        row.logp += sample.logp
        message = self._newest_message(conversation)
        row.messages.append(message)

        paused = sample.ending == "stop"
        conversation.mid_thought = paused and bool(thinking_of(message)) and not message["content"]
        stopped = paused and not conversation.mid_thought and self._meets_stop(sample)
        conversation.cut = sample.ending == "length" or conversation.mid_thought or stopped
        row.truncated = sample.ending != "eos" and not stopped

    def _newest_message(self, conversation: Conversation) -> Message:
        row, start = conversation.row, conversation.turn_start
        before, tools = row.prompt_ids + row.ids[:start], conversation.columns.get("tools")
        return self.chat.parse(before, row.ids[start:], tools, calls=self.takes_chat_calls)

    def _meets_stop(self, sample: Sample) -> bool:
        text = self.chat.decode(sample.ids)
        return any(stop in text for stop in self.stop)

    def _add_replies(
        self, threads: RowThreads, conversations: list[Conversation], turns_left: int
    ) -> list[Conversation]:
        """Answer the newest turns side by side, and give the conversations that go on."""
        waiting = [c for c in conversations if c.episode or (turns_left and not c.cut)]
        replies = self._side_by_side(threads, partial(self._reply, turns_left), waiting)
        going = []
        for conversation, reply in zip(waiting, replies, strict=True):
            if self._add(conversation, reply):
                going.append(conversation)
        return going

    def _reply(self, turns_left: int, conversation: Conversation) -> Reply | None:
        """The tools and the user come first. An environment gets each turn that they leave."""
        messages = as_messages(conversation.prompt, "user") + conversation.row.messages
        last = conversation.cut or not turns_left
        if conversation.episode:
            conversation.episode.rewards.append(0.0)
        if not last:
            for responder in self.responders:
                if (reply := responder(messages, conversation.columns)) is not None:
                    return reply
        reply = conversation.episode.answer(messages, last=last) if conversation.episode else None
        return None if last else reply

    def _add(self, conversation: Conversation, reply: Reply | None) -> bool:
        """Append a reply, and say whether the model speaks again."""
        if reply is None:
            return False
        row = conversation.row
        if reply.inline:
            ids = self.chat.encode(reply.inline)
        else:
            ids = self.chat.reply_ids(reply.messages, row.ids[-1])
        row.truncated = len(row.ids) + len(ids) >= self.max_tokens
        if not row.truncated:
            row.extend(ids, chosen=False)
            row.logp += [0.0] * len(ids)
            row.messages += reply.messages
            row.tool_errors += reply.errors
        return not row.truncated

    def _side_by_side(
        self,
        threads: RowThreads,
        call: Callable[[Conversation], Any],
        conversations: list[Conversation],
    ) -> list[Any]:
        limit = self.environments.timeout if self.environments else None
        futures = [threads.submit(each.number, partial(call, each)) for each in conversations]
        try:
            for conversation, future in zip(conversations, futures, strict=True):
                if limit and not threads.answers_within(limit, conversation.number, future):
                    raise UserError(
                        f"{conversation.episode}: no answer within "
                        f"environment.timeout={limit:g} seconds."
                    )
                future.result()
        finally:
            for future in futures:
                future.cancel()
        return [future.result() for future in futures]


def _start(conversation: Conversation) -> None:
    assert conversation.episode
    conversation.prompt = conversation.episode.start()


def _finish(conversation: Conversation) -> None:
    row, episode = conversation.row, conversation.episode
    assert episode
    episode.finish()
    row.truncated |= episode.truncated and not episode.terminated
    row.outcome = episode.outcome(conversation.prompt)


def _close(conversation: Conversation) -> None:
    assert conversation.episode
    conversation.episode.close()
