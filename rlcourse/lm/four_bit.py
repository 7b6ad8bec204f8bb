"""QLoRA's frozen weights: 4 bits each, in bitsandbytes' NF4 format.

Each block of 64 weights is stored as its largest magnitude and, for each weight, the nearest of 16
levels. A product needs the weights as floats again, so they are expanded for it and thrown away.
On a CPU that is done a strip of rows at a time: a whole matrix would wait for fresh pages of
memory, which takes several times as long as the expanding does.
"""

import ctypes
import mmap
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from rlcourse.errors import UserError

BLOCK = 64  # weights that share a scale
CPU_STRIP = 2**20  # weights that are expanded at once
MADV_PAGEOUT = 21


@dataclass(frozen=True)
class FourBit:
    """A quantised matrix W, with the two products that a frozen linear layer needs."""

    packed: Tensor  # (outputs, inputs / 2): two weights to a byte
    scales: Tensor  # (outputs, inputs / BLOCK)
    dtype: torch.dtype = torch.float32  # what it is expanded to
    requires_grad = False

    @classmethod
    def of(cls, weight: Any) -> "FourBit":
        """A view of one of bitsandbytes' parameters."""
        state = weight.quant_state
        return cls(weight.data.view(state.shape[0], -1), state.absmax.view(state.shape[0], -1))

    def __len__(self) -> int:
        return len(self.packed)

    def to(self, dtype: torch.dtype) -> "FourBit":
        """The same matrix, for products in another precision."""
        return replace(self, dtype=dtype)

    def moved(self, device: torch.device | None) -> "FourBit":
        """The same matrix on a device. It is no copy if it lies there already."""
        return replace(self, packed=self.packed.to(device), scales=self.scales.to(device))

    def expanded(self, rows: slice = slice(None)) -> Tensor:
        """Some rows of W as floats."""
        packed, scales = self.packed[rows], self.scales[rows]
        shape = len(packed), 2 * packed.shape[1]
        dequantize = torch.ops.bitsandbytes.dequantize_4bit.default
        return dequantize(packed.view(-1, 1), scales.view(-1), BLOCK, "nf4", shape, self.dtype)

    def added_to(self, added: Tensor, x: Tensor) -> Tensor:
        """added + x Wᵀ, for inputs x in rows."""
        parts = [torch.addmm(added[:, rows], x, self.expanded(rows).T) for rows in self._strips()]
        return torch.cat(parts, 1) if len(parts) > 1 else parts[0]

    def __rmatmul__(self, dy: Tensor) -> Tensor:
        """dy W: the gradient of the layer's input, from that of its output."""
        total = dy.new_zeros(len(dy), 2 * self.packed.shape[1], dtype=torch.float32)
        for rows in self._strips():
            total += dy[:, rows] @ self.expanded(rows)
        return total.to(dy.dtype)

    def _strips(self) -> Iterator[slice]:
        size = _strip_rows(2 * self.packed.shape[1]) if self.packed.is_cpu else len(self)
        return (slice(start, start + size) for start in range(0, len(self), size))


def is_quantized(weight: Any) -> bool:
    """Whether it is one of bitsandbytes' 4-bit parameters."""
    return getattr(weight, "quant_state", None) is not None


def can_be_quantized(layer: nn.Module) -> bool:
    """Whether it is a linear layer whose rows are whole blocks."""
    return type(layer) is nn.Linear and layer.in_features % BLOCK == 0


def quantized(layer: Any, dtype: torch.dtype) -> nn.Module:
    """bitsandbytes' layer in place of an `nn.Linear`, with products in `dtype`."""
    try:
        import bitsandbytes as bnb
    except ImportError as error:
        raise UserError(
            "model.load_in_4bit needs bitsandbytes: pip install bitsandbytes"
        ) from error
    weight = layer.weight.detach()
    strips = [
        bnb.functional.quantize_4bit(strip.float(), blocksize=BLOCK, quant_type="nf4")
        for strip in weight.split(_strip_rows(layer.in_features))
    ]
    state = strips[0][1]
    state.absmax = torch.cat([each.absmax for _, each in strips])
    state.shape = weight.shape
    options = {"quant_type": "nf4", "compress_statistics": False}
    result = bnb.nn.Linear4bit(
        layer.in_features, layer.out_features, False, dtype, device="meta", **options
    )
    packed = torch.cat([packed for packed, _ in strips])
    result.weight = bnb.nn.Params4bit(
        packed, quant_state=state, blocksize=BLOCK, bnb_quantized=True, **options
    )
    result.bias = layer.bias
    return result


def page_out(weight: Tensor) -> None:
    """Tell Linux that a weight which was mapped from its file will not be read again.

    Otherwise the whole file is in the process's memory by the time the last layer is quantised.
    """
    if sys.platform == "linux":
        start = weight.data_ptr() // mmap.PAGESIZE * mmap.PAGESIZE
        madvise = ctypes.CDLL(None).madvise
        madvise(ctypes.c_void_p(start), ctypes.c_size_t(weight.nbytes), MADV_PAGEOUT)


def _strip_rows(inputs: int) -> int:
    return max(CPU_STRIP // inputs, 1)
