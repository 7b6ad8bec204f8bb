"""Linear layers that share an input, as one matrix product whose outputs lie side by side.

Layers with LoRA are multiplied one by one: joining them would copy weights that never change.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from rlcourse.lm.four_bit import FourBit, is_quantized
from rlcourse.lm.lora import Adapter, is_adapted

Step = Callable[[Tensor], Tensor]

FEWEST_FOR_ONEDNN = 100_000  # weights; with fewer, a call to oneDNN costs more than it saves
KERNELS_KEPT = 128  # more than a pass needs


class Linear(NamedTuple):
    """A linear layer's tensors."""

    weight: Any  # a tensor, or QLoRA's `FourBit`
    bias: Tensor | None = None
    adapter: Adapter | None = None

    @classmethod
    def of(cls, layer: Any) -> "Linear":
        """Those of an `nn.Linear`, or of peft's wrapper around one."""
        weight = FourBit.of(layer.weight) if is_quantized(layer.weight) else layer.weight
        return cls(weight, layer.bias, Adapter.of(layer) if is_adapted(layer) else None)

    def __call__(self, x: Tensor) -> Tensor:
        weight = self.weight.to(x.dtype)
        bias = None if self.bias is None else self.bias.to(x.dtype)
        if isinstance(weight, FourBit):
            return _four_bit_linear(x, weight, bias, self.adapter)
        if self.adapter is None:
            return F.linear(x, weight, bias)
        rows = x.flatten(0, -2)
        # One rounding of the sum. Added to a rounded output or a bias, a small change is lost.
        y = torch.addmm(self.adapter(rows), rows, weight.T).unflatten(0, x.shape[:-1])
        return y if bias is None else y + bias

    def tensors(self) -> Iterator[Tensor]:
        """All that it has."""
        adapter = (self.adapter.a, self.adapter.b) if self.adapter else ()
        return (tensor for tensor in (self.weight, self.bias, *adapter) if tensor is not None)


class FusedLinear(NamedTuple):
    """`product(x, before)` is the layers' output for `before(x)`, and keeps only `x` for later.

    `x` is kept in the product's precision. The backward pass does `before` again, so that should
    be cheap. It may use the weights `also`.
    """

    layers: Sequence[Linear]
    also: Sequence[Tensor] = ()

    def __call__(self, x: Tensor, before: Step) -> Tensor:
        own = [tensor for layer in self.layers for tensor in layer.tensors()]
        trained = [p for p in (*own, *self.also) if p.requires_grad]
        return _Recomputing.apply(self.layers, before, x, *trained)

    def separately(self, x: Tensor) -> list[Tensor]:
        """Each layer's output for `x`, under plain autograd."""
        return [layer(x) for layer in self.layers]


class FrozenFusedLinear:
    """The same for inference alone. If the weights are `shared`, it makes no copy of them.

    On x86 it multiplies with oneDNN, which is faster for a few rows at a time.
    """

    def __init__(self, layers: Sequence[Linear], *, shared: bool) -> None:
        parts = layers if shared else _joined(layers, layers[0].weight.dtype)
        self.parts = [_for_inference(part, repack=not shared) for part in parts]

    def __call__(self, x: Tensor, before: Step) -> Tensor:
        return self.multiply(before(x))

    def multiply(self, x: Tensor) -> Tensor:
        """The layers' outputs for `x`."""
        return side_by_side([part(x) for part in self.parts])


def side_by_side(outputs: Sequence[Tensor], dim: int = -1) -> Tensor:
    """`torch.cat`, with no copy of a single tensor."""
    return torch.cat(list(outputs), dim) if len(outputs) > 1 else outputs[0]


def product_dtype(x: Tensor) -> torch.dtype:
    """The precision of a product with `x`. We cast for ourselves, as autocast keeps its copies."""
    device = x.device.type
    return torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype


def allow_changing_shapes() -> None:
    """Every pass has new shapes, which two of torch's libraries are not made for.

    cuDNN's attention makes a plan for each, and a step on an H100 then takes four times as long.
    oneDNN compiles a kernel of 0.6 MB for each. It would keep 1,024 of them, and so would torch;
    both read their limits at their first use.
    """
    torch.backends.cuda.enable_cudnn_sdp(False)
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, str(KERNELS_KEPT))


class _Recomputing(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, layers: Sequence[Linear], before: Step, x: Tensor, *trained: Tensor
    ) -> Tensor:
        dtype = product_dtype(x)
        ctx.save_for_backward(x.to(dtype))
        ctx.layers, ctx.before, ctx.trained, ctx.x_dtype = layers, before, trained, x.dtype
        h = before(x).to(dtype)
        return side_by_side([part(h) for part in _joined(layers, dtype)])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        x = ctx.saved_tensors[0].detach().to(ctx.x_dtype).requires_grad_()
        dtype, known = grads[0].dtype, []
        with torch.enable_grad():
            h = ctx.before(x).to(dtype).flatten(0, -2)
            parts = _joined(ctx.layers, dtype)
            added = [part.adapter(h) if part.adapter else None for part in parts]
        dys = grads[0].flatten(0, -2).split([len(part.weight) for part in parts], 1)
        # y = h Wᵀ + b, so dh = dy W, dW = dyᵀ h and db = Σ dy. Autograd takes it from there.
        for (weight, bias, _), low_rank, dy in zip(parts, added, dys, strict=True):
            known.append((h, dy @ weight.to(dtype)))
            if weight.requires_grad:
                known.append((weight, dy.T @ h))
            if bias is not None and bias.requires_grad:
                known.append((bias, dy.sum(0)))
            if low_rank is not None:
                known.append((low_rank, dy))
        outputs, gradients = zip(*known, strict=True)
        return None, None, *torch.autograd.grad(outputs, (x, *ctx.trained), gradients)


def _joined(layers: Sequence[Linear], dtype: torch.dtype) -> Sequence[Linear]:
    """One layer that does the work of all, unless they have adapters or are quantised."""
    if any(layer.adapter or isinstance(layer.weight, FourBit) for layer in layers):
        return layers
    weights = [layer.weight.to(dtype) for layer in layers]
    biases = [layer.bias.to(dtype) for layer in layers if layer.bias is not None]
    return [Linear(side_by_side(weights, 0), side_by_side(biases, 0) if biases else None)]


def _four_bit_linear(
    x: Tensor, weight: FourBit, bias: Tensor | None, adapter: Adapter | None
) -> Tensor:
    rows = x.flatten(0, -2)
    added = adapter(rows) if adapter else rows.new_zeros(len(rows), len(weight))
    y = weight.added_to(added, rows).unflatten(0, x.shape[:-1])
    return y if bias is None else y + bias


def _for_inference(layer: Linear, *, repack: bool) -> Step:
    weight, bias, adapter = layer
    if isinstance(weight, FourBit):
        return layer.__call__
    if not _suits_onednn(weight):
        return layer.__call__ if adapter else partial(F.linear, weight=weight, bias=bias)
    if repack:
        weight = torch.ops.mkldnn._reorder_linear_weight(weight, 16)
    linear = torch.ops.mkldnn._linear_pointwise
    if adapter is None:
        return lambda x: linear.default(x, weight, bias, "none", [], "")
    if weight.dtype == torch.float32 and bias is None:
        return partial(_with_weights_on_the_left, weight, adapter)
    return lambda x: linear.binary(x, adapter(x), weight, bias, "add")


def _with_weights_on_the_left(weight: Tensor, adapter: Adapter, x: Tensor) -> Tensor:
    """x Wᵀ as (W xᵀ)ᵀ. oneDNN repacks its right operand in every call, and x is the smaller one."""
    rows = x.flatten(0, -2)
    product = torch.ops.mkldnn._linear_pointwise.default(weight, rows, None, "none", [], "")
    return adapter(rows).add_(product.T).unflatten(0, x.shape[:-1])


def _suits_onednn(weight: Tensor) -> bool:
    return (
        weight.is_cpu
        and weight.numel() > FEWEST_FOR_ONEDNN
        and torch.backends.mkldnn.is_available()
        and torch.cpu._is_avx2_supported()
        and (weight.dtype == torch.float32 or torch.ops.mkldnn._is_mkldnn_bf16_supported())
    )
