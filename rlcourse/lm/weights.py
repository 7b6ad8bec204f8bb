"""A model's weights as transformers names them, however they are sharded, quantised or adapted."""

import re
import zlib
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import torch
from torch import Tensor
from transformers.core_model_loading import revert_weight_conversion

from rlcourse.lm.four_bit import FourBit, is_quantized
from rlcourse.lm.lora import Adapter, adapted_layers, adapters_in_use, is_adapted, joined
from rlcourse.lm.rounding import round_at_random

Weights = Iterator[tuple[str, Tensor]]


def full_weights(model: Any, dtype: torch.dtype = torch.float32) -> Weights:
    """Whole weights one at a time, with LoRA merged in. Under FSDP, every process must iterate.

    Merged weights come in `dtype`. For bf16 they are rounded at random, so that the update is kept
    on average, and with the same random numbers in every process and step. The buffers that belong
    in a checkpoint come too.
    """
    adapted = adapted_layers(model)
    for name, weight in unmerged_weights(model):
        if name.endswith(".weight") and (layer := adapted.get(name.removesuffix(".weight"))):
            change = whole_adapter(layer).change(transposed=layer.fan_in_fan_out)
            weight = merged(name, weight.to(dtype), change)
        yield name, weight


def unmerged_weights(model: Any) -> Weights:
    """The same without the adapters."""
    for name, parameter in _stored_tensors(model, untied=has_tied_adapted_head(model)):
        weight = FourBit.of(parameter).expanded() if is_quantized(parameter) else whole(parameter)
        yield name, weight


def merged(name: str, weight: Tensor, change: Tensor) -> Tensor:
    """A weight plus an adapter's fp32 change, in the weight's dtype. It uses `change` up."""
    total = change.add_(weight)
    if weight.dtype != torch.bfloat16:
        return total
    generator = torch.Generator(weight.device).manual_seed(zlib.crc32(name.encode()))
    return round_at_random(total, generator)


def as_on_disk(model: Any, weights: Iterable[tuple[str, Tensor]]) -> Weights:
    """The weights under a checkpoint's names, which has each expert apart. vLLM expects these."""
    for _, layer in groupby(weights, lambda pair: layer_of(pair[0])):
        yield from revert_weight_conversion(model, dict(layer)).items()


def layer_of(name: str) -> str:
    """The numbered layer that a weight is in, such as "model.layers.3"; or else its own name."""
    found = re.match(r".*?\.\d+(?=\.)", name)
    return found[0] if found else name


def base_weights(model: Any) -> Weights:
    """The parameters other than adapters, as they lie, under their names without LoRA."""
    for name, parameter in model.named_parameters():
        if ".lora_" not in name:
            yield name.replace(".base_layer.", "."), parameter


def has_tied_adapted_head(model: Any) -> bool:
    """Whether the head has an adapter, and shares its weight with the embeddings."""
    head = model.get_output_embeddings()
    if head is None or not is_adapted(head):
        return False
    return head.weight is model.get_input_embeddings().weight


def whole_adapter(layer: Any, name: str | None = None) -> Adapter:
    """All that a layer's adapters add, or the one of that name; unsharded and without gradients."""
    adapters = adapters_in_use(layer) if name is None else [Adapter.named(layer, name)]
    return joined([Adapter(whole(a), whole(b), scale) for a, b, scale in adapters])


def whole(parameter: Tensor) -> Tensor:
    """All of a parameter. It is a copy only if FSDP has sharded it."""
    weight = parameter.detach()
    return weight.full_tensor() if hasattr(weight, "full_tensor") else weight


def _stored_tensors(model: Any, *, untied: bool) -> Weights:
    """Parameters and lasting buffers in the model's order. A tied weight comes once, or twice."""
    seen: set[Tensor] = set()
    for prefix, module in model.named_modules():
        if ".lora_" in prefix:
            continue
        tensors = dict(module.named_parameters(prefix, recurse=False))
        for name, buffer in module.named_buffers(prefix, recurse=False):
            if name.rpartition(".")[2] not in module._non_persistent_buffers_set:
                tensors[name] = buffer
        for name, tensor in tensors.items():
            if untied or tensor not in seen:
                yield name.replace(".base_layer.", "."), tensor
            seen.add(tensor)
