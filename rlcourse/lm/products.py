"""Linear layers that share an input, as one matrix product whose outputs lie side by side."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

Step = Callable[[Tensor], Tensor]

FEWEST_TO_PREPACK = 100_000  # weights; with fewer, a call to oneDNN costs more than it saves
KERNELS_KEPT = 128  # more than a pass needs


class Product(NamedTuple):
    """`product(x, before)` is the layers' output for `before(x)`, and keeps only `x` for later.

    `x` is kept in the product's precision. The backward pass does `before` again, so that should
    be cheap. It may use the weights `also`.
    """

    layers: Sequence[nn.Linear]
    also: Sequence[Tensor] = ()

    def __call__(self, x: Tensor, before: Step) -> Tensor:
        own = [p for layer in self.layers for p in (layer.weight, layer.bias) if p is not None]
        trained = [p for p in (*own, *self.also) if p.requires_grad]
        return _Recomputing.apply(self.layers, before, x, *trained)


class FrozenProduct:
    """The same for inference alone. It takes the weights out of the layers.

    On x86 they go into oneDNN's own layout, which is faster for a few rows at a time.
    """

    def __init__(self, layers: Sequence[nn.Linear]) -> None:
        weight, bias = _joined(layers, layers[0].weight.dtype)
        for layer in layers:
            layer.weight = nn.Parameter(torch.empty(0), requires_grad=False)
        self.multiply: Step = partial(F.linear, weight=weight, bias=bias)
        if _can_prepack(weight):
            packed = torch.ops.mkldnn._reorder_linear_weight(weight, 16)
            linear = torch.ops.mkldnn._linear_pointwise.default
            self.multiply = lambda x: linear(x, packed, bias, "none", [], "")

    def __call__(self, x: Tensor, before: Step) -> Tensor:
        return self.multiply(before(x))


def product_dtype(x: Tensor) -> torch.dtype:
    """The precision of a product with `x`. We cast for ourselves, as autocast keeps its copies."""
    device = x.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype


def limit_kernel_caches() -> None:
    """oneDNN compiles a kernel of 0.6 MB for each new shape, and every pass has new shapes.

    It would keep 1,024 of them, and so would torch. Both read these settings at their first use.
    """
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, str(KERNELS_KEPT))


class _Recomputing(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, layers: Sequence[nn.Linear], before: Step, x: Tensor, *trained: Tensor
    ) -> Tensor:
        dtype = product_dtype(x)
        ctx.save_for_backward(x.to(dtype))
        ctx.layers, ctx.before, ctx.trained, ctx.x_dtype = layers, before, trained, x.dtype
        return F.linear(before(x).to(dtype), *_joined(layers, dtype))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        x = ctx.saved_tensors[0].detach().to(ctx.x_dtype).requires_grad_()
        dy = grads[0].flatten(0, -2)
        with torch.enable_grad():
            h = ctx.before(x).to(dy.dtype).flatten(0, -2)
            weight, bias = _joined(ctx.layers, dy.dtype)
        # y = h Wᵀ + b, so dh = dy W, dW = dyᵀ h and db = Σ dy. Autograd takes it from there.
        known = [(h, dy @ weight)]
        known += [(weight, dy.T @ h)] if weight.requires_grad else []
        known += [(bias, dy.sum(0))] if bias is not None and bias.requires_grad else []
        outputs, slopes = zip(*known, strict=True)
        return None, None, *torch.autograd.grad(outputs, (x, *ctx.trained), slopes)


def _joined(layers: Sequence[nn.Linear], dtype: torch.dtype) -> tuple[Tensor, Tensor | None]:
    def join(parts: list[Tensor]) -> Tensor:
        return torch.cat([part.to(dtype) for part in parts]) if parts[1:] else parts[0].to(dtype)

    bias = None if layers[0].bias is None else join([layer.bias for layer in layers])
    return join([layer.weight for layer in layers]), bias


def _can_prepack(weight: Tensor) -> bool:
    return (
        weight.is_cpu
        and weight.numel() > FEWEST_TO_PREPACK
        and torch.backends.mkldnn.is_available()
        and torch.cpu._is_avx2_supported()
        and (weight.dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported())
    )
