"""A trained model as a folder that plain transformers loads, and its adapters as peft's."""

import copy
import json
import shutil
from collections.abc import Iterator
from functools import partial
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor

from rlcourse.lm.adapter_files import ADAPTER_FOLDER, MERGED_FOLDER, write_adapter
from rlcourse.lm.lora import ADAPTER, Adapter, adapted_layers
from rlcourse.lm.multimodal import copy_processor
from rlcourse.lm.pretrained import find_file, quietly
from rlcourse.lm.weights import full_weights, has_tied_adapted_head, layer_of, whole_adapter

SHARD_BYTES = 5e8  # saving holds one shard in memory at a time
WEIGHTS = "model.safetensors"
DRAFT_PREFIX = "mtp."  # layers for speculative decoding, which transformers does not load


def save_model(model: Any, tokenizer: Any, folder: Path | None) -> None:
    """Write the weights in fp32, with LoRA merged in. Processes that only take part pass None."""
    if model.can_generate():
        try:
            model.generation_config.validate(strict=True)
        except ValueError:  # sampling settings without do_sample load, but are refused on saving
            model.generation_config.do_sample = True
    layers = adapted_layers(model).items()
    merged = {name: whole_adapter(layer) for name, layer in layers}
    trained = {name: whole_adapter(x, ADAPTER) for name, x in layers if ADAPTER in x.lora_A}
    if folder is None:
        for _ in full_weights(model):
            pass
        return
    files: list[Path] = []
    for shard in _shards(model):
        with quietly():  # transformers knows each architecture's names on disk
            model.save_pretrained(folder, state_dict=shard)
        files.append((folder / WEIGHTS).rename(folder / f"shard-{len(files)}"))
    if draft := _draft_weights(model):
        files.append(folder / f"shard-{len(files)}")
        save_file(draft, files[-1], metadata={"format": "pt"})
    _name_shards(files, folder)
    _saved_config(model).save_pretrained(folder)
    copy_processor(model, folder)
    tokenizer.save_pretrained(folder)
    if merged:
        _save_adapters(model, merged, trained, folder)
    for weights in folder.rglob("*.safetensors"):  # safetensors makes them private
        shutil.copymode(folder / "config.json", weights)


def _saved_config(model: Any) -> Any:
    config = copy.deepcopy(model.config)
    parts = [getattr(config, name, None) for name in config.sub_configs]
    for part in filter(None, [config, *parts]):
        part.dtype = "float32"  # whatever the frozen weights were held in
    if has_tied_adapted_head(model):  # the head has changed, and the embeddings have not
        config.tie_word_embeddings = config.get_text_config().tie_word_embeddings = False
    return config


def _shards(model: Any) -> Iterator[dict[str, Tensor]]:
    """Cut between layers only: a checkpoint may store several of a layer's weights as one."""
    shard: dict[str, Tensor] = {}
    size = 0
    for _, layer in groupby(full_weights(model), lambda pair: layer_of(pair[0])):
        if size > SHARD_BYTES:
            yield shard
            shard.clear()
            size = 0
        for name, weight in layer:
            shard[name] = weight.to("cpu", torch.float32 if weight.is_floating_point() else None)
            size += shard[name].nbytes
    yield shard


def _draft_weights(model: Any) -> dict[str, Tensor]:
    """Those of the model's own files, which are passed on as they came."""
    if not any("mtp" in pattern for pattern in model._keys_to_ignore_on_load_unexpected or ()):
        return {}
    names = {WEIGHTS}
    if index := find_file(model.name_or_path, f"{WEIGHTS}.index.json"):
        names = set(json.loads(index.read_bytes())["weight_map"].values())
    draft: dict[str, Tensor] = {}
    for file in filter(None, (find_file(model.name_or_path, name) for name in sorted(names))):
        with safe_open(file, "pt") as shard:
            keys = shard.keys()
            draft |= {key: shard.get_tensor(key) for key in keys if key.startswith(DRAFT_PREFIX)}
    return draft


def _name_shards(files: list[Path], folder: Path) -> None:
    if len(files) == 1:
        files[0].rename(folder / WEIGHTS)
        return
    places: dict[str, str] = {}
    size = sum(file.stat().st_size for file in files)
    for number, file in enumerate(files, 1):
        name = f"model-{number:05}-of-{len(files):05}.safetensors"
        with safe_open(file.rename(folder / name), "pt") as shard:
            places |= dict.fromkeys(shard.keys(), name)
    index = {"metadata": {"total_size": size}, "weight_map": places}
    (folder / f"{WEIGHTS}.index.json").write_text(json.dumps(index, indent=2), encoding="utf-8")


def _save_adapters(
    model: Any, merged: dict[str, Adapter], trained: dict[str, Adapter], folder: Path
) -> None:
    """Keep what was merged into the weights, so that it can be taken out before they are rounded.

    After several LoRA runs, adapter/ holds the sum of all their adapters, for the first model.
    """
    write = partial(write_adapter, transposed=model.config.model_type == "gpt2")
    for_peft = bool(trained) and model.can_generate()
    base = getattr(model, "adapter_base", model.name_or_path)
    if for_peft and base:
        write(merged, folder / ADAPTER_FOLDER, base)
        return
    write(merged, folder / MERGED_FOLDER, None)
    if for_peft:
        write(trained, folder / ADAPTER_FOLDER, model.name_or_path)
