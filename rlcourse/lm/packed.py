"""Fast scoring: one row of real tokens, with each group's prompt in it once.

The linear layers, where the time goes, see no padding and no repeated prompt. Attention alone
looks its inputs up in padded tables, in which a response sees its prompt and itself. No cache is
involved, so this works under gradient checkpointing.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from rlcourse.core import Batch
from rlcourse.lm.attention import Attend, grouped_attention, hidden_states

SMALLEST_TABLE = 32  # tokens; shorter rows all share one


class Table(NamedTuple):
    """Some rows' attention. `queries` and `keys` are places in the packed row."""

    queries: Int[Tensor, "rows T"]
    real: Bool[Tensor, "rows T"]
    keys: Int[Tensor, "rows S"]
    visible: Bool[Tensor, "rows T S"]


class Packed:
    """The layout of a batch as one row: all the distinct prompts, then all the responses."""

    def __init__(self, batch: Batch) -> None:
        inputs = batch.inputs
        keys = torch.cat([inputs["prompt_length"][:, None], inputs["prompt_ids"]], 1)
        distinct, owner = keys.unique_consecutive(dim=0, return_inverse=True)
        prompt_length = distinct[:, 0]
        in_prompt = _first(prompt_length)
        in_response = _first(inputs["response_length"] - 1)  # the last token predicts nothing
        P, R = in_prompt.shape[1], in_response.shape[1]

        steps = torch.arange(max(P, R), device=owner.device)
        prompt_ids, response_ids = distinct[:, 1 : P + 1], inputs["response_ids"][:, :R]
        prompt_at = steps[:P].expand_as(in_prompt)
        response_at = prompt_length[owner, None] + steps[:R]
        self.ids = torch.cat([prompt_ids[in_prompt], response_ids[in_response]])
        self.positions = torch.cat([prompt_at[in_prompt], response_at[in_response]])

        # Where each token of each prompt and response lies in the packed row.
        prompts = _number(in_prompt, 0)
        responses = _number(in_response, int(prompt_length.sum()))
        self.context = torch.cat([prompts[owner], responses], 1)
        self.in_context = torch.cat([in_prompt[owner], in_response], 1)
        self.tables = [
            *_tables(prompts, in_prompt, prompts[:, :0], in_prompt[:, :0]),
            *_tables(responses, in_response, prompts[owner], in_prompt[owner]),
        ]
        cells = torch.cat([table.queries.flatten() for table in self.tables])
        real = torch.cat([table.real.flatten() for table in self.tables]).nonzero()[:, 0]
        self.way_back = real[cells[real].argsort()]
        self.biases: list[Tensor] = []

        # The token before each action is the one whose hidden state predicts it.
        last_of_prompt = (prompt_length.cumsum(0) - 1)[owner, None]
        before = torch.cat([last_of_prompt, responses], 1)[:, : batch.mask.shape[1]]
        self.predictors = before[batch.mask[:, : before.shape[1]]]

    def hidden(self, model: Any, attend: Attend | None = None) -> Float[Tensor, "actions hidden"]:
        """The state in which each action was taken, in the order of `batch.mask`."""
        states = hidden_states(model, self.ids[None], self.positions[None], attend or self.attend)
        return states[0].index_select(0, self.predictors)

    def attend(self, layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
        """Prompts attend to themselves, and responses to their prompt and themselves."""
        sharing = q.shape[1] // k.shape[1]  # query heads to a KV head
        if not self.biases:  # made once, for all layers
            biases = (
                torch.where(t.visible[:, None], q.new_zeros(()), -torch.inf) for t in self.tables
            )
            self.biases = [bias.repeat_interleave(sharing, 2) for bias in biases]
        q, k, v = (x[0].transpose(0, 1) for x in (q, k, v))
        q, outputs = q.unflatten(1, (-1, sharing)), []
        for table, bias in zip(self.tables, self.biases, strict=True):
            queries = look_up(q, table.queries).flatten(2, 3)
            out = grouped_attention(
                queries, look_up(k, table.keys), look_up(v, table.keys), bias, scale
            )
            outputs.append(out.unflatten(2, (-1, sharing)).transpose(1, 2).flatten(0, 1))
        return torch.cat(outputs).index_select(0, self.way_back).flatten(1, 2)[None]


def _tables(own: Tensor, real: Tensor, earlier: Tensor, real_earlier: Tensor) -> Iterator[Table]:
    """Rows that see `earlier` tokens and their `own`, by length: one long row must not pad all."""
    lengths = real.sum(1)
    sizes = lengths.clamp(min=SMALLEST_TABLE).log2().ceil() * (lengths > 0)
    for size in set(sizes.tolist()) - {0}:
        rows = (sizes == size).nonzero()[:, 0]
        T, E = int(lengths[rows].max()), int(real_earlier[rows].sum(1).max())
        causal = real.new_ones(T, T).tril().expand(len(rows), T, T)
        visible = torch.cat([real_earlier[rows, None, :E].expand(-1, T, E), causal], 2)
        keys = torch.cat([earlier[rows, :E], own[rows, :T]], 1)
        yield Table(own[rows, :T], real[rows, :T], keys, visible)


def _first(lengths: Tensor) -> Tensor:
    """A mask of each row's first `lengths` cells, at least one column wide."""
    return torch.arange(max(int(lengths.max()), 1), device=lengths.device) < lengths[:, None]


def _number(mask: Tensor, start: int) -> Tensor:
    """Count the set cells from `start`. Padding points at some real token, and is never read."""
    return (mask.flatten().cumsum(0) - 1 + start).view_as(mask)


def look_up(x: Float[Tensor, "N heads *d"], index: Tensor) -> Float[Tensor, "B heads T *d"]:
    """A padded table of the packed row's entries."""
    return x.index_select(0, index.flatten()).unflatten(0, index.shape).transpose(1, 2)
