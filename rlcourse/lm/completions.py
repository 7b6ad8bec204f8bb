"""A completion as token ids, and completions as a batch."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlcourse.core import Batch
from rlcourse.lm.chat import Chat, as_messages
from rlcourse.text import Messages, Text


@dataclass
class Completion:
    """What follows a prompt. `chosen` tells the model's tokens from a tool's or a user's."""

    prompt_ids: list[int]
    ids: list[int] = field(default_factory=list)
    chosen: list[bool] = field(default_factory=list)
    logp: list[float] = field(default_factory=list)  # the sampler's; empty if not sampled
    truncated: bool = False
    messages: Messages = field(default_factory=list)
    tool_errors: int = 0

    def extend(self, ids: Sequence[int], *, chosen: bool) -> None:
        """Append tokens."""
        self.ids += ids
        self.chosen += [chosen] * len(ids)

    def count(self, role: str) -> int:
        """How many messages came from the assistant, a tool or the user."""
        return sum(message["role"] == role for message in self.messages)


def demonstration(chat: Chat, prompt: Text, completion: Text) -> Completion:
    """A written answer as a row to imitate. Replies and `<result>` spans are read, not learned."""
    row = Completion(chat.prompt_ids(prompt))
    turns = groupby(as_messages(completion, "assistant"), lambda m: m["role"] == "assistant")
    for from_assistant, messages in turns:
        if not from_assistant:
            row.extend(chat.reply_ids(list(messages)), chosen=False)
            continue
        text = "".join(message["content"] for message in messages)
        for i, part in enumerate(re.split(r"(<result>.*?</result>)", text, flags=re.DOTALL)):
            row.extend(chat.encode(part), chosen=i % 2 == 0)
        row.extend([chat.end_id], chosen=True)
    return row


def completion_batch(rows: Sequence[Completion], *, group_size: int = 1) -> Batch:
    """Pad completions into a batch with no rewards yet; each `group_size` rows are a group.

    Lengths tell padding from text, so the padding id does not matter, and an EOS is trained on.
    """
    prompt_length = torch.tensor([len(row.prompt_ids) for row in rows])
    response_length = torch.tensor([len(row.ids) for row in rows])
    mask = pad([row.chosen for row in rows], bool)
    return Batch(
        inputs={
            "prompt_ids": pad([row.prompt_ids for row in rows], np.int64),
            "prompt_length": prompt_length,
            "response_ids": pad([row.ids for row in rows], np.int64),
            "response_length": response_length,
        },
        mask=mask,
        loss_mask=mask,
        rewards=torch.zeros(mask.shape),
        group=torch.arange(len(rows)) // group_size,
        truncated=torch.tensor([row.truncated for row in rows]),
        size=prompt_length + response_length,
        shared=prompt_length,
        sampler_logp=pad([row.logp for row in rows], np.float32) if rows[0].logp else None,
    )


def pad(rows: Sequence[Sequence[Any]], dtype: Any, *, left: bool = False) -> Tensor:
    """A table of the rows, filled out with zeros."""
    width = max(map(len, rows))
    table = np.zeros((len(rows), width), dtype)
    for line, row in zip(table, rows, strict=True):
        start = width - len(row) if left else 0
        line[start : start + len(row)] = row
    return torch.from_numpy(table)
