"""A sampler's own copy of the policy's model: whole, in its precision, and for inference only."""

import copy
from typing import Any

import torch
from accelerate import init_empty_weights
from torch import Tensor, nn

from rlcourse.lm.attention import is_fast
from rlcourse.lm.blocks import use_blocks
from rlcourse.lm.products import FrozenProduct
from rlcourse.lm.shapes import shape_of
from rlcourse.lm.weights import full_weights


class SamplingCopy:
    """The modules are made once. The weights come and go, so that the update has their memory."""

    def __init__(self, source: Any) -> None:
        with init_empty_weights(include_buffers=False):
            self.model = type(source)(copy.deepcopy(source.config)).eval()
        self.model.tie_weights()
        self.shape, self.slots, self.filled = shape_of(self.model), _slots(self.model), False
        self.blocks = use_blocks(self.model) if is_fast(self.model) else []
        self.others: list[nn.Linear] = []  # the linear layers outside the blocks

    def fill(self, source: Any, dtype: torch.dtype) -> None:
        """Take the source's present weights, however they are sharded or adapted."""
        self.empty()
        for name, weight in full_weights(source):
            self._assign(name, weight.to(dtype, copy=True))
        self.device, self.dtype, self.filled = weight.device, dtype, True
        for name, buffer in source.named_buffers():
            owner, _, leaf = name.rpartition(".")
            setattr(self.model.get_submodule(owner), leaf, buffer.clone())
        for block in self.blocks:
            block.freeze()
        for layer in self.model.modules() if is_fast(self.model) else ():
            if isinstance(layer, nn.Linear) and layer.weight.numel():
                vars(layer)["forward"] = FrozenProduct([layer]).multiply
                self.others.append(layer)

    def empty(self) -> None:
        """Let go of every weight."""
        for name in self.slots if self.filled else ():
            self._assign(name, torch.empty(0))
        for block in self.blocks:
            block.frozen = None
        while self.others:
            del vars(self.others.pop())["forward"]
        self.filled = False

    def _assign(self, name: str, weight: Tensor) -> None:
        for module, leaf in self.slots[name]:
            setattr(module, leaf, nn.Parameter(weight, requires_grad=False))


def _slots(model: nn.Module) -> dict[str, list[tuple[nn.Module, str]]]:
    """For each weight's name, the places that hold it: two for a tied embedding."""
    slots: dict[str, list[tuple[nn.Module, str]]] = {}
    first_name: dict[int, str] = {}
    for name, parameter in model.named_parameters(remove_duplicate=False):
        owner, _, leaf = name.rpartition(".")
        place = model.get_submodule(owner), leaf
        slots.setdefault(first_name.setdefault(id(parameter), name), []).append(place)
    return slots
