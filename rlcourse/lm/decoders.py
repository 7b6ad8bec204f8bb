"""Next-token logits with a KV cache: the plain way for any model, and a fast way."""

import inspect
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from rlcourse.core import Batch
from rlcourse.lm.attention import grouped_attention, hidden_states
from rlcourse.lm.completions import Completion, completion_batch, pad
from rlcourse.lm.packed import Packed, look_up

Logits = Float[Tensor, "rows V"]

ROOM = 16  # tokens that the cache grows by. It is read whole: a slice of it would be copied first


class PlainDecoder:
    """transformers' own cache, over prompts padded on the left."""

    def __init__(self, model: Any, device: torch.device) -> None:
        self.model, self.device = model, device
        self.accepted = inspect.signature(model.forward).parameters

    def start(self, prompts: Sequence[Sequence[int]]) -> Logits:
        """Read the prompts."""
        self.ids = pad(prompts, np.int64, left=True).to(self.device)
        self.real = pad([[True] * len(p) for p in prompts], bool, left=True).to(self.device)
        self.cache: Any = None
        return self._forward()

    def step(self, tokens: Int[Tensor, " rows"]) -> Logits:
        """Read one more token in each row."""
        self.ids = torch.cat([self.ids, tokens[:, None]], 1)
        self.real = F.pad(self.real, (0, 1), value=True)
        return self._forward()

    def keep(self, rows: list[int]) -> list[int]:
        """Drop all other rows, and return the order in which these now lie."""
        self.ids, self.real = self.ids[rows], self.real[rows]
        if self.cache is not None:
            self.cache.reorder_cache(torch.tensor(rows, device=self.device))
        return rows

    def _forward(self) -> Logits:
        new = slice(None) if self.cache is None else slice(-1, None)
        positions = (self.real.cumsum(1) - 1).clamp(min=0)  # padding must not shift the text
        optional = {
            "position_ids": positions[:, new],
            "past_key_values": self.cache,
            "logits_to_keep": 1,
        }
        out = self.model(
            input_ids=self.ids[:, new],
            attention_mask=self.real.long(),
            use_cache=True,
            **{name: value for name, value in optional.items() if name in self.accepted},
        )
        self.cache = getattr(out, "past_key_values", None)
        return out.logits[:, -1]


class FastDecoder:
    """Reads each distinct prompt, and their common start, once; then up to `max_tokens` more.

    Each layer's cache grows within a store of its final size. Ever larger tensors would leave
    twice the cache's size in gaps in the heap.
    """

    def __init__(self, model: Any, device: torch.device, max_tokens: int) -> None:
        self.model, self.device, self.max_tokens = model, device, max_tokens
        self.head = model.get_output_embeddings()

    def start(self, prompts: Sequence[Sequence[int]]) -> Logits:
        """Read the prompts."""
        distinct: dict[tuple[int, ...], int] = {}
        owner = [distinct.setdefault(tuple(prompt), len(distinct)) for prompt in prompts]
        packed = Packed(_as_batch([list(prompt) for prompt in distinct]).to(self.device))
        context = packed.context[owner]
        self.length = context.shape[1]
        self.stores: list[Tensor] = []
        self.cache: list[Float[Tensor, "2 rows kv_heads room d"]] = []

        def prefill(layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
            read = torch.stack([look_up(x[0].transpose(0, 1), context) for x in (k, v)])
            longest = self.length + self.max_tokens + ROOM
            self.stores.append(read.new_empty(read.numel() // self.length * longest))
            self.cache.append(self._store(layer, read))
            return packed.attend(layer, q, k, v, scale)

        hidden = packed.hidden(self.model, prefill)
        real = packed.in_context[owner]
        self.position = real.sum(1, keepdim=True)
        self.bias = torch.where(real[:, None, None], 0, -torch.inf).to(self.cache[0].dtype)
        return self.head(hidden)[owner]

    def step(self, tokens: Int[Tensor, " rows"]) -> Logits:
        """Read one more token in each row."""
        if self.length == self.bias.shape[-1]:
            more = ROOM - self.length % ROOM
            self.bias = F.pad(self.bias, (0, more), value=-torch.inf)
            for layer, cached in enumerate(self.cache):
                self.cache[layer] = self._store(layer, F.pad(cached, (0, 0, 0, more)))
        self.bias[..., self.length] = 0
        hidden = hidden_states(self.model, tokens[:, None], self.position, self._attend)
        self.position, self.length = self.position + 1, self.length + 1
        return self.head(hidden[:, 0])

    def keep(self, rows: list[int]) -> list[int]:
        """Drop all other rows. The last ones move into the gaps, so little of the cache moves."""
        staying = set(rows)
        gaps = [i for i in range(len(rows)) if i not in staying]
        movers = rows[len(rows) - len(gaps) :]
        into, out_of = torch.tensor([gaps, movers], dtype=torch.long, device=self.device)
        for layer, cached in enumerate(self.cache):
            cached.index_copy_(1, into, cached.index_select(1, out_of))
            self.cache[layer] = cached[:, : len(rows)]
        moved = dict(zip(gaps, movers, strict=True))
        order = [moved.get(i, i) for i in range(len(rows))]
        self.position, self.bias = self.position[order], self.bias[order]
        return order

    def _store(self, layer: int, cached: Tensor) -> Tensor:
        return self.stores[layer][: cached.numel()].view(cached.shape).copy_(cached)

    def _attend(self, layer: int, q: Tensor, k: Tensor, v: Tensor, scale: float) -> Tensor:
        keys, values = self.cache[layer].unbind()
        keys.narrow(2, self.length, 1).copy_(k)
        values.narrow(2, self.length, 1).copy_(v)
        rows, heads, _, d = q.shape
        folded = q.reshape(rows, keys.shape[1], -1, d)
        return grouped_attention(folded, keys, values, self.bias, scale).reshape(rows, 1, heads, d)


def _as_batch(prompts: list[list[int]]) -> Batch:
    """Prompts as `Packed` takes them: their common start, then the rest and one action."""
    columns = takewhile(lambda tokens: len(set(tokens)) == 1, zip(*prompts, strict=False))
    n = max(len(list(columns)), 1)
    rows = [Completion(p[:n], [*p[n:], 0], [False] * len(p[n:]) + [True]) for p in prompts]
    return completion_batch(rows)
