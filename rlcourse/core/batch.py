"""The data that the loop passes around, the same for a gridworld and a language model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple, TypeAlias

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

MaybeNone: TypeAlias = Any  # None unless the recipe needs it; those who need it do not check


@dataclass(frozen=True)
class Batch:
    """Rows of actions: episodes, fragments of episodes, or completions, padded on the right.

    The rows of a group answer the same prompt and lie side by side. A collector fills the first
    fields; the loop adds the others with `replace`.
    """

    inputs: dict[str, Tensor]  # what the policy needs to score the rows; opaque to the loop
    mask: Bool[Tensor, "B T"]  # the actions that the policy chose: no padding, no tool output
    loss_mask: Bool[Tensor, "B T"]  # those among them that are trained on
    rewards: Float[Tensor, "B T"]
    group: Int[Tensor, " B"]
    truncated: Bool[Tensor, " B"]  # cut short by a limit, not ended by the policy or the world
    size: Int[Tensor, " B"]  # positions that scoring the row takes, its prompt included
    shared: Int[Tensor, " B"]  # how many of those a policy scores only once for the group
    sampler_logp: Float[Tensor, "B T"] | MaybeNone = None  # None if the rows were not sampled
    info: dict[str, Tensor] = field(default_factory=dict)  # a number a row, to log; NaN for none

    baseline: Float[Tensor, " B"] | MaybeNone = None
    old_logp: Float[Tensor, "B T"] | MaybeNone = None
    ref_logp: Float[Tensor, "B T"] | MaybeNone = None
    values: Float[Tensor, "B T"] | MaybeNone = None
    last_value: Float[Tensor, " B"] | MaybeNone = None
    advantages: Float[Tensor, "B T"] | MaybeNone = None
    returns: Float[Tensor, "B T"] | MaybeNone = None
    unscored: Bool[Tensor, " B"] | None = None  # rows that no reward function could judge
    teacher_logp: Float[Tensor, "B T"] | MaybeNone = None
    weights: Float[Tensor, " B"] | MaybeNone = None  # of a row's tokens, in the mean over prompts
    # Each reward by its name, a number a row: before its weight, and NaN where it does not apply.
    reward_parts: dict[str, Tensor] = field(default_factory=dict)
    reward_weights: dict[str, Tensor] = field(default_factory=dict)  # of the parts, in the total
    # From a sampler whose weights change in mid-answer: the steps that each token's had trained.
    versions: Int[Tensor, "B T"] | None = None

    def __len__(self) -> int:
        return len(self.mask)

    def __getitem__(self, rows: Tensor | Sequence[int]) -> "Batch":
        """The rows named by indices or by a mask."""
        index = torch.arange(len(self))[rows if isinstance(rows, Tensor) else list(rows)]
        return _combine([self], lambda x: x[0].index_select(0, index))

    def replace(self, **changes: Any) -> "Batch":
        """A copy with some fields changed."""
        return replace(self, **changes)

    def to(self, device: torch.device) -> "Batch":
        """The same rows on a device."""
        if device == self.mask.device:
            return self
        return _combine([self], lambda x: x[0].to(device))

    @property
    def total_rewards(self) -> Float[Tensor, " B"]:
        """Each row's undiscounted sum of rewards."""
        return torch.where(self.mask, self.rewards, 0).sum(-1)

    def with_reward_part(self, name: str, values: Float[Tensor, " B"]) -> "Batch":
        """A copy that lists one more part of its rewards, with a weight of 1."""
        return self.replace(
            reward_parts=self.reward_parts | {name: values},
            reward_weights=self.reward_weights | {name: torch.ones_like(values)},
        )

    def groups(self) -> Int[Tensor, "prompts group"]:
        """Row indices by group, so that `batch.total_rewards[batch.groups()]` is a table."""
        return self.group.argsort(stable=True).view(len(self.group.unique()), -1)

    def leave_unscored(self, rows: Bool[Tensor, " B"]) -> "Batch":
        """A copy in which these rows take no part in the loss or in their group's baseline."""
        return self.replace(unscored=~self.scored | rows, loss_mask=self.loss_mask & ~rows[:, None])

    @property
    def scored(self) -> Bool[Tensor, " B"]:
        """The rows that have a reward."""
        return torch.ones_like(self.truncated) if self.unscored is None else ~self.unscored

    def rewards_by_group(self) -> Float[Tensor, "prompts group"]:
        """Total rewards as a table. An unscored row repeats a scored one's: it adds no signal."""
        groups = self.groups()
        table, scored = self.total_rewards[groups], self.scored[groups]
        return torch.where(scored, table, table.gather(1, scored.int().argmax(1, keepdim=True)))

    @staticmethod
    def concat(batches: Sequence["Batch"]) -> "Batch":
        """One batch of all the rows. Groups of different batches stay distinct."""
        renumbered, start = [], 0
        logged = dict.fromkeys(name for batch in batches for name in batch.info)
        for batch in batches:
            unknown = dict.fromkeys(logged, torch.full((len(batch),), torch.nan))
            names, group = batch.group.unique(return_inverse=True)
            renumbered.append(batch.replace(group=group + start, info=unknown | batch.info))
            start += len(names)
        return _combine(renumbered, _pad_and_join)


class Scores(NamedTuple):
    """What a policy says about a batch's actions; None for what it lacks or was not asked."""

    logp: Float[Tensor, "B T"]
    entropy: Float[Tensor, "B T"] | None = None
    values: Float[Tensor, "B T"] | None = None  # V of the state in which each action was taken
    last_value: Float[Tensor, " B"] | None = None  # V of the state after a row's last action


class Totals(NamedTuple):
    """A whole mini-batch's denominators, which each of its micro-batches divides by."""

    tokens: int
    sequences: int
    max_length: int


def whole_batch_totals(mask: Bool[Tensor, "B T"], *, max_length: int) -> Totals:
    """Count a mini-batch's tokens and non-empty rows, before it is split up."""
    mask = mask.bool()
    return Totals(int(mask.sum()), int(mask.any(-1).sum()), max_length)


def _combine(batches: Sequence[Batch], join: Callable[[list[Tensor]], Tensor]) -> Batch:
    """Apply `join` to each tensor field of the batches."""
    changes: dict[str, Any] = {}
    for name in _FIELDS:
        parts = [getattr(batch, name) for batch in batches]
        if isinstance(parts[0], Tensor):
            changes[name] = join(parts)
        elif isinstance(parts[0], dict):
            changes[name] = {key: join([part[key] for part in parts]) for key in parts[0]}
    return Batch(**changes)


def _pad_and_join(parts: list[Tensor]) -> Tensor:
    if len({part.shape[1:] for part in parts}) == 1:
        return torch.cat(parts)
    return pad_sequence([row for part in parts for row in part], batch_first=True)


_FIELDS = [f.name for f in fields(Batch)]
