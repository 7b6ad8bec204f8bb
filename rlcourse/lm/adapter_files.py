"""LoRA adapters in peft's files: reading anyone's, and writing ours."""

import math
import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from rlcourse.errors import UserError, first_line
from rlcourse.lm.lora import Adapter, made_uniform
from rlcourse.lm.pretrained import adapter_settings, find_file
from rlcourse.lm.targets import linear_layers

WEIGHTS, PICKLED_WEIGHTS = "adapter_model.safetensors", "adapter_model.bin"
PREFIX = "base_model.model."
# The folders in a saved model that hold what LoRA has added to its weights. The first is there only
# if the model that the adapters belong on is not on disk, so that peft could not load them.
MERGED_FOLDER, ADAPTER_FOLDER = "merged-adapters", "adapter"
# Settings under which an adapter does more than add (α / r) B A to some linear layers.
VARIANTS = (
    "use_dora",
    "use_qalora",
    "use_bdlora",
    "lora_bias",
    "target_parameters",
    "layer_replication",
    "alora_invocation_tokens",
)
CHANGE_THE_BASE = ("pissa", "olora", "corda", "loftq")  # ways to choose the first values
MERGE_IT = "Merge it in fp32 with peft's merge_and_unload(), and name the merged model."


class StoredAdapter(NamedTuple):
    """An adapter's files. `others` are the tensors in them that are neither an A nor a B."""

    path: str
    base: str | None
    layers: dict[str, Adapter]
    others: dict[str, Tensor]

    def on(self, model: Any) -> dict[str, Adapter]:
        """The adapters by the names of the model's layers, checked against those layers."""
        linear = set(linear_layers(model))
        found = {}
        for stored_name, adapter in self.layers.items():
            name = _name_in(model, stored_name)
            if name not in linear:
                # A critic has no language head, and text passes through no vision tower.
                if name == "lm_head" or (_exists(model, name) and not adapter.b.any()):
                    continue
                raise UserError(
                    f"{self.path} adapts {stored_name}, which is no linear layer of the text "
                    f"model of {model.name_or_path}. {MERGE_IT}"
                )
            if _sizes(model.get_submodule(name)) != (adapter.a.shape[1], adapter.b.shape[0]):
                raise UserError(
                    f"{self.path} was made for another model: its {stored_name} does not have "
                    f"the size of that layer in {model.name_or_path}."
                )
            found[name] = adapter
        self._check_others(model)
        return found

    def _check_others(self, model: Any) -> None:
        """peft saves whole embeddings beside an adapted head. They must be the base's own."""
        weights = dict(model.named_parameters(remove_duplicate=False))
        weights = {name.replace(".base_layer.", "."): weight for name, weight in weights.items()}
        for name, stored in self.others.items():
            own = weights.get(_name_in(model, name.replace(".base_layer.", ".")))
            if own is None and name.startswith("lm_head.") and not model.can_generate():
                continue
            if own is None or not torch.equal(own.bfloat16(), stored.bfloat16()):
                raise UserError(f"{self.path} is more than LoRA: it also holds {name}. {MERGE_IT}")


def read_adapter(path: str | Path) -> StoredAdapter | None:
    """The adapter in a folder or on the Hub, or None if the path is no adapter."""
    if (settings := adapter_settings(path)) is None:
        return None
    _check_plain_lora(path, settings)
    tensors = {name.removeprefix(PREFIX): x.float() for name, x in _read_tensors(path).items()}
    layers = {}
    for name in [key.removesuffix(".lora_A.weight") for key in tensors]:
        if f"{name}.lora_B.weight" in tensors:
            a, b = (tensors.pop(f"{name}.lora_{x}.weight") for x in "AB")
            layers[name] = Adapter(a, b, _scale(settings, name, rank=len(a)))
    if not layers:
        raise UserError(f"{path} holds no adapter of a linear layer. {MERGE_IT}")
    return StoredAdapter(str(path), settings.get("base_model_name_or_path"), layers, tensors)


def merged_adapter(folder: str | Path) -> StoredAdapter | None:
    """What LoRA has added to the weights of a model that a run has saved, if anything."""
    for name in (MERGED_FOLDER, ADAPTER_FOLDER):
        if Path(folder, name, WEIGHTS).is_file():
            return read_adapter(Path(folder, name))
    return None


def write_adapter(
    adapters: Mapping[str, Adapter], folder: Path, base: str | None, *, transposed: bool = False
) -> None:
    """Write adapters as peft and vLLM read them. `base` is the model that they belong on."""
    import peft  # not at the top, so that only runs with LoRA wait for it

    adapters = made_uniform(adapters)
    a, _, scale = next(iter(adapters.values()))
    peft.LoraConfig(
        r=len(a),
        lora_alpha=scale * len(a),
        target_modules=list(adapters),
        fan_in_fan_out=transposed,
        base_model_name_or_path=base,
        task_type="CAUSAL_LM",
    ).save_pretrained(folder)
    tensors = {}
    for name, adapter in adapters.items():
        tensors[f"{PREFIX}{name}.lora_A.weight"] = adapter.a.cpu().contiguous()
        tensors[f"{PREFIX}{name}.lora_B.weight"] = adapter.b.cpu().contiguous()
    save_file(tensors, folder / WEIGHTS, metadata={"format": "pt"})


def _check_plain_lora(path: str | Path, settings: dict[str, Any]) -> None:
    unsupported = [name for name in VARIANTS if settings.get(name)]
    if settings.get("peft_type") != "LORA":
        unsupported.append("peft_type")
    if str(settings.get("init_lora_weights")).lower().startswith(CHANGE_THE_BASE):
        unsupported.append("init_lora_weights")
    if settings.get("revision") not in (None, "main"):
        unsupported.append("revision")
    if unsupported:
        setting = f"{unsupported[0]}={settings.get(unsupported[0])}"
        raise UserError(f"{path} has {setting}, and only plain LoRA can be loaded. {MERGE_IT}")


def _read_tensors(path: str | Path) -> dict[str, Tensor]:
    file = find_file(path, WEIGHTS) or find_file(path, PICKLED_WEIGHTS)
    if file is None:
        raise UserError(f"The adapter {path} has no {WEIGHTS}, or it cannot be downloaded.")
    try:
        if file.name == WEIGHTS:
            return load_file(file)
        return torch.load(file, map_location="cpu", weights_only=True)
    except (SafetensorError, OSError, RuntimeError, EOFError, pickle.UnpicklingError) as error:
        raise UserError(f"{file} is damaged ({first_line(error)}).") from error


def _scale(settings: dict[str, Any], layer: str, rank: int) -> float:
    """α / r, or α / √r for rank-stabilised LoRA. Some layers may have an α of their own."""
    alpha = settings.get("lora_alpha", 8)  # peft's default
    for pattern, own in (settings.get("alpha_pattern") or {}).items():
        if re.fullmatch(rf"(.*\.)?({pattern})", layer):
            alpha = own
            break
    return alpha / (math.sqrt(rank) if settings.get("use_rslora") else rank)


def _name_in(model: Any, name: str) -> str:
    """An adapter for a vision model may have been trained on its text model alone."""
    within_whole = name.replace("model.", "model.language_model.", 1)
    return within_whole if not _exists(model, name) and _exists(model, within_whole) else name


def _exists(model: Any, name: str) -> bool:
    try:
        model.get_submodule(name.removesuffix(".weight"))
    except AttributeError:
        return False
    return True


def _sizes(layer: Any) -> tuple[int, int]:
    """A linear layer's inputs and outputs. GPT-2's layers have other names for them."""
    return (layer.nx, layer.nf) if hasattr(layer, "nf") else (layer.in_features, layer.out_features)
