"""Hugging Face models, loaded the way RL needs them: fp32 master weights and no dropout."""

import logging
import re
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

from rlcourse.errors import UserError, first_line
from rlcourse.lm.adapter_files import merged_adapter, read_adapter
from rlcourse.lm.fast.attention import ATTENTION, why_not_fast
from rlcourse.lm.fast.blocks import use_blocks
from rlcourse.lm.fast.products import allow_changing_shapes
from rlcourse.lm.four_bit import can_be_quantized, page_out, quantized
from rlcourse.lm.lora import Adapter, add_frozen, continue_lora, joined
from rlcourse.lm.multimodal import freeze_towers, language_model_class, text_modules
from rlcourse.lm.pretrained import load_pretrained, quietly
from rlcourse.lm.targets import expert_matrices

log = logging.getLogger(__name__)
LARGE_MODEL = 10_000_000  # parameters; with fewer, the time goes to Python and not to arithmetic


def load_architecture(path: str | Path) -> Any:
    """A model's architecture, without its weights."""
    return load_pretrained(transformers.AutoConfig, path)


def load_causal_lm(
    path: str | Path, *, fast: bool = True, dtype: torch.dtype = torch.float32, **lora: bool
) -> Any:
    """A language model or a peft adapter, from the Hub or a folder.

    `fast=False` keeps to the plain paths. Weights that are to be trained need the default `dtype`:
    in bf16, small updates round away. Three more keywords concern LoRA:

    - `adapters_apart` takes a LoRA run's adapters out of its merged weights again, and keeps them
      beside those. It is on unless the weights are fp32, and bf16 products need it even then.
    - `train_adapter` makes the adapter that `path` names the one thing to train.
    - `four_bit` quantises the linear layers, as QLoRA does.
    """
    config = load_architecture(path)
    if fast and (reason := why_not_fast(config)):
        log.warning("%s takes the plain, slower paths: %s.", path, reason)
    return _load_model(language_model_class(config), path, config, fast, dtype, **lora)


def load_scalar_model(
    path: str | Path,
    *,
    fast: bool = True,
    trained: bool = False,
    dtype: torch.dtype = torch.float32,
    **lora: bool,
) -> Any:
    """A backbone with a scalar head, for a critic or reward model. A new head starts at zero.

    With `trained`, the model must bring its own head, of any number of labels. The other keywords
    are those of `load_causal_lm`.
    """
    config = load_architecture(path)
    has_head = any("ForSequenceClassification" in name for name in config.architectures or [])
    if trained and not has_head:
        raise UserError(f"{path} has no scoring head. Train one with recipe=reward-model.")
    if has_head and not trained and config.num_labels != 1:
        raise UserError(f"{path} has {config.num_labels} labels, and this needs a model with 1.")
    if not has_head:
        config.num_labels = 1
    if getattr(config, "pad_token_id", None) == getattr(config, "eos_token_id", None):
        config.pad_token_id = None  # or transformers would read the score before the EOS
    kind = transformers.AutoModelForSequenceClassification
    model = _load_model(kind, path, config, fast, dtype, new_head=not has_head, **lora)
    if not has_head and hasattr(model, "score"):
        nn.init.zeros_(model.score.weight)
    return model


def model_dtype(precision: str, device: torch.device, path: str | Path) -> torch.dtype:
    """`compute_dtype` for a model that is not loaded yet."""
    config = load_architecture(path)
    try:
        with torch.device("meta"), quietly():
            parameters = transformers.AutoModel.from_config(config).num_parameters()
    except ValueError as error:
        raise UserError(f'Cannot load the model "{path}" ({first_line(error)}).') from error
    return compute_dtype(precision, device, parameters)


def compute_dtype(precision: str, device: torch.device, parameters: int) -> torch.dtype:
    """bf16 where the hardware has it and the model is large enough to gain; else fp32."""
    if precision != "auto":
        return torch.bfloat16 if precision == "bf16" else torch.float32
    if device.type == "cuda":
        fast = torch.cuda.is_bf16_supported(including_emulation=False)
    else:  # emulated bf16 is about ten times slower than fp32
        fast = (
            device.type == "cpu"
            and torch.cpu._is_avx512_bf16_supported()
            and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        )
    return torch.bfloat16 if fast and parameters > LARGE_MODEL else torch.float32


def _load_model(
    kind: Any,
    path: str | Path,
    config: Any,
    fast: bool,
    dtype: torch.dtype,
    *,
    new_head: bool = False,
    adapters_apart: bool = False,
    train_adapter: bool = False,
    four_bit: bool = False,
) -> Any:
    allow_changing_shapes()
    own = read_adapter(path)
    base = own.base if own and own.base else str(path)
    apart = adapters_apart or four_bit or own or dtype != torch.float32
    earlier = merged_adapter(base) if apart else None
    # Adapters must come out of the weights before those are rounded. Weights that are to be
    # quantised are read as they are stored, so that they need not all be in memory at once.
    read_as: torch.dtype | str = torch.float32 if earlier else dtype
    if four_bit:
        read_as = "auto"
    fast = fast and not why_not_fast(config)
    model = _read_weights(kind, base, config, fast=fast, dtype=read_as, new_head=new_head)

    inherited = earlier.on(model) if earlier else {}
    own_layers = own.on(model) if own else {}
    if inherited or four_bit:
        _narrow_weights(model, inherited, dtype, four_bit=four_bit)
    if not train_adapter:
        for name, adapter in own_layers.items():
            inherited[name] = joined([inherited[name], adapter]) if name in inherited else adapter
    freeze_towers(model)
    if inherited:
        add_frozen(model, inherited)
    if own_layers and train_adapter:
        continue_lora(model, own_layers)
    model.adapter_base = _if_present(earlier.base if earlier else base)  # for saving them
    if fast:
        use_blocks(model)
    return model.train()


def _read_weights(
    kind: Any, path: str, config: Any, *, fast: bool, dtype: torch.dtype | str, new_head: bool
) -> Any:
    """transformers' own loading, with no dropout, and with no weight left at random."""
    # Dropout would make the first ratio differ from 1. Zero it: model.eval() would also turn
    # gradient checkpointing off.
    for part in (config, config.get_text_config()):
        for name, value in part.to_dict().items():
            if isinstance(value, float) and re.search("dropout|pdrop|layerdrop", name):
                setattr(part, name, 0.0)
    options: dict[str, Any] = {"attn_implementation": ATTENTION} if fast else {}
    options |= {"output_loading_info": True, "ignore_mismatched_sizes": True}
    try:
        model, report = load_pretrained(kind, path, config=config, dtype=dtype, **options)
    except RuntimeError as error:
        if "conversion of the weights" not in str(error):
            raise
        raise UserError(f"{path} lacks some weights of its experts or fused layers.") from error

    missing = sorted(report["missing_keys"])
    if new_head:  # BERT's pooler is part of its head
        backbone = model.base_model_prefix + "."
        missing = [name for name in missing if name.startswith(backbone) and "pooler" not in name]
    missing += sorted(name for name, *_ in report["mismatched_keys"])
    if missing:
        raise UserError(
            f"{path} lacks {len(missing)} of the weights of a {type(model).__name__}, or has them "
            f"in another size, such as {missing[0]}. They would be random. Check that its files "
            "are complete and that its config.json belongs to them."
        )
    for module in model.modules():
        if isinstance(module, nn.Dropout):
            module.p = 0.0
    return model


@torch.no_grad()
def _narrow_weights(
    model: Any, merged: dict[str, Adapter], dtype: torch.dtype, *, four_bit: bool
) -> None:
    """Take the `merged` adapters out of the weights, and only then round or quantise those."""
    to_quantize = _layers_to_quantize(model) if four_bit else []
    embeddings = model.get_input_embeddings().weight
    for name in dict.fromkeys([*to_quantize, *merged]):
        layer = model.get_submodule(name)
        stored = layer.weight.data
        if name in merged and layer.weight is not embeddings:  # a tied head has nothing merged in
            change = merged[name].change(transposed=not isinstance(layer, nn.Linear))
            layer.weight.data = stored - change
        if name in to_quantize:
            model.set_submodule(name, quantized(layer, dtype))
            page_out(stored)
        else:
            layer.weight.data = layer.weight.data.to(dtype)
    for parameter in model.parameters():
        if parameter.is_floating_point():
            parameter.data = parameter.data.to(dtype)


def _layers_to_quantize(model: Any) -> list[str]:
    """The backbone's linear layers. The embeddings and the head keep their precision."""
    backbone = model.base_model_prefix + "."
    modules = text_modules(model).items()
    names = [name for name, x in modules if name.startswith(backbone) and can_be_quantized(x)]
    if not names or expert_matrices(model):
        raise UserError(
            f"model.load_in_4bit would save little: most weights of {model.name_or_path} are not "
            "in linear layers whose width is a multiple of 64. Leave it out."
        )
    return names


def _if_present(model: str | None) -> str | None:
    """A Hub id, or a folder by its full path; None for a folder that is gone."""
    if model is not None and Path(model).is_dir():
        return str(Path(model).resolve())
    return None if model is None or Path(model).is_absolute() else model
