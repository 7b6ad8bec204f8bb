"""The sizes of models, from which memory and time can be worked out."""

from dataclasses import dataclass
from typing import Any

import torch

from rlcourse.errors import UserError, first_line
from rlcourse.lm.fast.attention import head_sizes
from rlcourse.lm.fast.blocks import BLOCK_ARCHITECTURES
from rlcourse.lm.four_bit import is_quantized
from rlcourse.lm.multimodal import language_model_class


@dataclass(frozen=True)
class ModelShape:
    """A decoder's sizes, as in its config.json."""

    parameters: int
    layers: int
    hidden: int
    intermediate: int
    heads: int
    kv_heads: int
    head_dim: int
    vocabulary: int
    blocks: bool = True  # whether the fast paths have a `Block` for its layers

    @property
    def cache_numbers(self) -> int:
        """The keys and values that sampling keeps for one token."""
        return 2 * self.layers * self.kv_heads * self.head_dim

    def sampling_bytes(self, width: int, *, prompt: float, longest: float) -> float:
        """What a GPU needs for one row: its cache, reading its prompt, and drawing from logits."""
        reading = prompt * (4 * self.intermediate + 8 * self.hidden)
        return width * (longest * self.cache_numbers + reading) + 20 * self.vocabulary

    def activation_bytes(
        self, width: int, *, fast: bool, checkpointing: bool, compiled: bool = False
    ) -> int:
        """What the layers keep of one token for the backward pass, at `width` bytes a number."""
        layer = width * (16 * self.hidden + 4 * self.intermediate)  # transformers' own, roughly
        if fast and self.blocks and compiled:  # fitted to one measurement on an H100
            layer = width * (14 * self.hidden + 3 * self.intermediate)
        elif fast and self.blocks:  # the residual stream twice, and two products' outputs
            qkv = (self.heads + 2 * self.kv_heads) * self.head_dim
            layer = width * (2 * self.hidden + qkv + 2 * self.intermediate)
        return self.layers * 4 * self.hidden + layer if checkpointing else self.layers * layer

    def lora_parameters(self, rank: int) -> int:
        """Adapters on every linear layer of a Llama-like block: rank × (inputs + outputs) each."""
        attention = 4 * self.hidden + 2 * (self.heads + self.kv_heads) * self.head_dim
        return rank * self.layers * (attention + 3 * (self.hidden + self.intermediate))


# Published sizes, so that these can be planned with no network and no access to a gated model.
SHAPES = {
    "HuggingFaceTB/SmolLM2-135M-Instruct": ModelShape(134_515_008, 30, 576, 1536, 9, 3, 64, 49152),
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": ModelShape(
        1_711_376_384, 24, 2048, 8192, 32, 32, 64, 49152
    ),
    "EleutherAI/pythia-160m": ModelShape(162_322_944, 12, 768, 3072, 12, 12, 64, 50304, False),
    "Qwen/Qwen2.5-0.5B-Instruct": ModelShape(494_032_768, 24, 896, 4864, 14, 2, 64, 151936),
    "meta-llama/Llama-3.2-1B-Instruct": ModelShape(
        1_235_814_400, 16, 2048, 8192, 32, 8, 64, 128256
    ),
    "Qwen/Qwen2.5-1.5B-Instruct": ModelShape(1_543_714_304, 28, 1536, 8960, 12, 2, 128, 151936),
    "Qwen/Qwen2.5-7B-Instruct": ModelShape(7_615_616_512, 28, 3584, 18944, 28, 4, 128, 152064),
    "Qwen/Qwen2.5-32B-Instruct": ModelShape(32_763_876_352, 64, 5120, 27648, 40, 8, 128, 152064),
}


def shape_of(model: Any) -> ModelShape:
    """The shape of a transformers model."""
    text = model.config.get_text_config()
    hidden = text.hidden_size
    heads, kv_heads, head_dim = head_sizes(text)
    return ModelShape(
        parameters=sum(p.numel() * (2 if is_quantized(p) else 1) for p in model.parameters()),
        layers=text.num_hidden_layers,
        hidden=hidden,
        intermediate=getattr(text, "intermediate_size", None) or 4 * hidden,
        heads=heads,
        kv_heads=kv_heads,
        head_dim=head_dim,
        vocabulary=text.vocab_size,
        blocks=text.model_type in BLOCK_ARCHITECTURES,
    )


def planned_shape(architecture: Any) -> ModelShape:
    """The shape of a transformers config. Its weights are counted without being made."""
    try:
        with torch.device("meta"):
            return shape_of(language_model_class(architecture).from_config(architecture))
    except (ValueError, AttributeError) as error:
        raise UserError(f"It is no ordinary decoder ({first_line(error)}).") from error
