"""Handing the policy's weights to the server, as files.

With LoRA, the frozen weights are written once, and after that only the adapter. The server merges
the two as it loads them. Its own LoRA layers would lose a small update in bf16 (see `rounding`).
"""

import shutil
from itertools import groupby
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file

from rlcourse.errors import ServerFailed, first_line
from rlcourse.lm.lora import Adapter, adapted_layers, trains_adapter
from rlcourse.lm.server.client import Client
from rlcourse.lm.weights import (
    Weights,
    as_on_disk,
    full_weights,
    layer_of,
    merged,
    unmerged_weights,
    whole_adapter,
)


class WeightFiles:
    """Under FSDP every process must call `write`, but only one needs a `folder`."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = folder
        self.has_frozen_weights = False
        self.error: Exception | None = None

    def write(self, policy: Any) -> None:
        """Put the policy's weights, or what has changed of them, in the folder."""
        model = policy.model
        if not trains_adapter(model):
            self._write("weights", model, full_weights(model, policy.dtype), policy.dtype)
            return
        if not self.has_frozen_weights:
            self._write("frozen", model, unmerged_weights(model), policy.dtype)
            self.has_frozen_weights = True
        # Each factor goes by the name of the weight that it changes.
        first, second = {}, {}
        for name, layer in adapted_layers(model).items():
            a, b, scale = whole_adapter(layer)
            if layer.fan_in_fan_out:  # GPT-2 stores its weights transposed, and (BA)ᵀ = AᵀBᵀ
                a, b = b.T, a.T
            first[f"{name}.weight"], second[f"{name}.weight"] = a, b * scale
        self._write("adapter-a", model, iter(first.items()), torch.float32)
        self._write("adapter-b", model, iter(second.items()), torch.float32)

    def load_into(self, server: Client) -> None:
        """Have the server read what `write` wrote."""
        assert self.folder
        if self.error:
            raise ServerFailed(
                f"Cannot write the vLLM server's weights to {self.folder} "
                f"({first_line(self.error)}). Make room there, or set TMPDIR to another folder."
            )
        if self.has_frozen_weights:
            server.call_workers("load_with_adapter", folder=str(self.folder))
        else:
            server.call_workers("reload_weights", weights_path=str(self.folder / "weights"))

    def _write(self, name: str, model: Any, weights: Weights, dtype: torch.dtype) -> None:
        """A file for each layer, so that only one layer is in memory at a time."""
        layers = groupby(as_on_disk(model, weights), lambda pair: layer_of(pair[0]))
        if self.folder:
            shutil.rmtree(self.folder / name, ignore_errors=True)
        for number, (_, layer) in enumerate(layers):
            if self.folder is None or self.error:
                continue  # but go through them all, or the other processes would wait for ever
            tensors = {key: _for_file(weight, dtype) for key, weight in layer}
            try:
                (self.folder / name).mkdir(parents=True, exist_ok=True)
                save_file(tensors, self.folder / name / f"{number:05}.safetensors")
            except (OSError, SafetensorError) as error:
                self.error = error


class AdapterLoader:
    """vLLM adds this class to its workers, so the method runs in the server, on its GPUs."""

    def load_with_adapter(self: Any, folder: str) -> None:
        """Load the frozen weights with the adapter merged in."""
        first = dict(_read(Path(folder, "adapter-a")))
        second = dict(_read(Path(folder, "adapter-b")))

        def weights() -> Weights:
            for name, weight in _read(Path(folder, "frozen")):
                if name in first:
                    a, b = first.pop(name).to(self.device), second[name].to(self.device)
                    weight = merged(name, weight.to(self.device), Adapter(a, b, 1.0).change())
                yield name, weight

        self.reload_weights(weights_iterator=weights())
        if first:
            raise KeyError(f"No frozen weight is called {min(first)}.")


def _for_file(weight: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    if weight.is_floating_point():
        weight = weight.to(dtype)
    return weight.to("cpu", copy=True).contiguous()


def _read(folder: Path) -> Weights:
    for file in sorted(folder.iterdir()):
        yield from load_file(file).items()
