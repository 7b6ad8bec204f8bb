"""A completion as token ids, and completions as a batch."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from rlcourse.core import Batch, place_at_last
from rlcourse.text import Messages, Text


class Outcome(NamedTuple):
    """How an environment's episode went."""

    prompt: Text  # with the first observation
    environment: Any
    rewards: list[float]  # one for each of the model's turns
    info: dict[str, float]  # the numbers in the last step's info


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
    outcome: Outcome | None = None
    versions: list[int] = field(default_factory=list)  # of the weights that wrote each token

    def extend(self, ids: Sequence[int], *, chosen: bool) -> None:
        """Append tokens."""
        self.ids += ids
        self.chosen += [chosen] * len(ids)

    def count(self, role: str) -> int:
        """How many messages came from the assistant, a tool or the user."""
        return sum(message["role"] == role for message in self.messages)

    def token_rewards(self) -> list[float]:
        """Each turn's reward from the environment, on that turn's last token."""
        ends = [
            i for i, pair in enumerate(pairwise([*self.chosen, False])) if pair == (True, False)
        ]
        placed = dict(zip(ends, self.outcome.rewards, strict=True)) if self.outcome else {}
        return [placed.get(i, 0.0) for i in range(len(self.ids))]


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
        versions=pad([row.versions for row in rows], np.int32) if rows[0].versions else None,
    )


def whole_rows(batch: Batch) -> tuple[Int[Tensor, "B L"], Int[Tensor, "B L"]]:
    """Each prompt joined to its response and padded on the right, with an attention mask."""
    prompts, responses = batch.inputs["prompt_ids"], batch.inputs["response_ids"]
    prompt_length = batch.inputs["prompt_length"][:, None]
    length = prompt_length + batch.inputs["response_length"][:, None]
    at = torch.arange(int(length.max()), device=prompts.device)
    source = torch.where(at < prompt_length, at, at - prompt_length + prompts.shape[1])
    real = at < length
    return torch.cat([prompts, responses], 1).gather(1, source * real), real.long()


def with_rewards(
    batch: Batch, rows: Sequence[Completion], totals: Tensor, place: Any = place_at_last
) -> Batch:
    """An environment's rewards go on their turns, and the rest of each total on the last token."""
    if rows[0].outcome is None:
        return batch.replace(rewards=place(totals.nan_to_num(), batch.mask))
    by_turn = pad([row.token_rewards() for row in rows], np.float32).nan_to_num()
    return batch.replace(rewards=by_turn + place(totals.nan_to_num() - by_turn.sum(-1), batch.mask))


def pad(rows: Sequence[Sequence[Any]], dtype: Any, *, left: bool = False) -> Tensor:
    """A table of the rows, filled out with zeros."""
    width = max(map(len, rows))
    table = np.zeros((len(rows), width), dtype)
    for line, row in zip(table, rows, strict=True):
        start = width - len(row) if left else 0
        line[start : start + len(row)] = row
    return torch.from_numpy(table)
