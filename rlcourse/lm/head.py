"""From hidden states to a few numbers a token, with only a few rows of fp32 logits at a time.

Autograd would keep every token's log-softmax in fp32, and make as much again in the backward pass.
But each number depends on its own row of logits alone, so its slope in them is known at once,
before the loss is. Only the slopes are kept, in the precision of the matrix products.
"""

from collections.abc import Callable

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from rlcourse.lm.products import product_dtype

CHUNK_LOGITS = {"cpu": 2**19, "cuda": 2**26}  # on a CPU, few enough to stay in its cache

# (logits, actions) -> a column of numbers, one a row, for each thing that is wanted
Measure = Callable[[Tensor, Tensor], list[Tensor]]


def measure_logits(
    measure: Measure,
    head: nn.Linear,
    hidden: Float[Tensor, "actions hidden"],
    actions: Int[Tensor, " actions"],
) -> list[Float[Tensor, " actions"]]:
    """`measure(head(hidden), actions)`, with the same gradient, for a head with no bias."""
    weight = head.weight.to(product_dtype(hidden))
    logits = hidden.detach() @ weight.detach().T
    size = max(CHUNK_LOGITS.get(hidden.device.type, 2**24) // len(weight), 1)
    chunks = [slice(start, start + size) for start in range(0, max(len(logits), 1), size)]
    if not torch.is_grad_enabled():
        return _join([measure(logits[rows], actions[rows]) for rows in chunks])

    values, slopes = [], [logits]  # the first column's slopes take the place of the logits
    for rows in chunks:
        chunk = logits[rows].to(torch.float32, copy=True).requires_grad_()
        columns = measure(chunk, actions[rows])
        values.append([column.detach() for column in columns])
        slopes += [torch.empty_like(logits) for _ in columns[len(slopes) :]]
        for column, slope in zip(columns, slopes, strict=True):
            slope[rows] = torch.autograd.grad(column.sum(), chunk)[0]
    # t = slope · W h has the number's gradient, and t − t is 0: so the sum has its value too.
    tangents = [((slope @ weight) * hidden).sum(-1) for slope in slopes]
    return [v + (t - t.detach()) for v, t in zip(_join(values), tangents, strict=True)]


def _join(chunks: list[list[Tensor]]) -> list[Tensor]:
    return [torch.cat(column) for column in zip(*chunks, strict=True)]
