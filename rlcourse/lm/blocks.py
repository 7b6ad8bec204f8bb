"""The layer of Llama and Qwen as four matrix products, for both fast paths.

transformers runs seven products a layer, and keeps most of what lies between them for the backward
pass. Here those that share an input are joined, which is what counts when sampling, and what lies
between them is worked out again instead of kept, which is what counts when training.
"""

from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rlcourse.lm.attention import Attend
from rlcourse.lm.products import FrozenProduct, Product, Step, product_dtype

BLOCK_ARCHITECTURES = ("llama", "qwen2", "qwen3")


class Block(nn.Module):
    """Takes over a transformers layer's `forward` when that is given an `attend`."""

    input_layernorm: Any
    self_attn: Any
    post_attention_layernorm: Any
    mlp: Any
    frozen: list[FrozenProduct] | None = None

    def forward(self, x: Tensor, *args: Any, **options: Any) -> Tensor:
        products = self.frozen or self._products()
        if "attend" not in options or not products:
            return super().forward(x, *args, **options)
        qkv, out, gate_and_up, down = products
        if not (shared := options["shared"]):
            cos, sin = options["position_embeddings"]
            shared["rotate"] = _rotation(cos, sin, product_dtype(x))
        attention = partial(self._attention, shared["rotate"], options["attend"])
        x = x + out(qkv(x, partial(_norm, self.input_layernorm)), attention)
        return x + down(gate_and_up(x, partial(_norm, self.post_attention_layernorm)), self._gate)

    def freeze(self) -> None:
        """Move the weights into products that serve a sampler."""
        self.frozen = [FrozenProduct(product.layers) for product in self._products()]

    def _products(self) -> list[Product]:
        """Empty if a linear layer is wrapped, as by LoRA, and so does more than its weight says."""
        own, mlp = self.self_attn, self.mlp
        head_norms = [own.q_norm.weight, own.k_norm.weight] if hasattr(own, "q_norm") else []
        products = [
            Product([own.q_proj, own.k_proj, own.v_proj], [self.input_layernorm.weight]),
            Product([own.o_proj], head_norms),
            Product([mlp.gate_proj, mlp.up_proj], [self.post_attention_layernorm.weight]),
            Product([mlp.down_proj]),
        ]
        plain = all(type(layer) is nn.Linear for product in products for layer in product.layers)
        return products if plain else []

    def _attention(self, rotate: Step, attend: Attend, qkv: Tensor) -> Tensor:
        own = self.self_attn
        by_head = qkv.unflatten(-1, (-1, own.head_dim)).transpose(1, 2)
        kv_heads = by_head.shape[1] // (own.num_key_value_groups + 2)
        heads = kv_heads * own.num_key_value_groups
        qk, v = by_head.split_with_sizes([heads + kv_heads, kv_heads], 1)
        if hasattr(own, "q_norm"):
            q, k = qk.split_with_sizes([heads, kv_heads], 1)
            qk = torch.cat([own.q_norm(q), own.k_norm(k)], 1).to(v.dtype)
        q, k = rotate(qk).split_with_sizes([heads, kv_heads], 1)
        return attend(own.layer_idx, q, k, v, own.scaling).flatten(2)

    def _gate(self, gate_and_up: Tensor) -> Tensor:
        gate, up = gate_and_up.chunk(2, -1)
        return self.mlp.act_fn(gate) * up


def use_blocks(model: Any) -> list[Block]:
    """Turn a model's layers into blocks, if it is of Llama's kind, and return them."""
    if model.config.model_type not in BLOCK_ARCHITECTURES:
        return []
    for layer in model.base_model.layers:
        layer.__class__ = _as_block(layer.__class__)
    return list(model.base_model.layers)


@cache
def _as_block(kind: type) -> type:
    return type(kind.__name__, (Block, kind), {})  # FSDP finds the layers by their class's name


def _norm(norm: Any, x: Tensor) -> Tensor:
    """RMSNorm: weight · x / √(mean(x²) + ε)."""
    width, eps = x.shape[-1], norm.variance_epsilon
    if not x.is_cpu:  # a GPU has one kernel for it, and a CPU would run nine
        return F.rms_norm(x, [width], norm.weight, eps)
    length = torch.linalg.vector_norm(x, dim=-1, keepdim=True)
    scale = torch.full_like(length, eps).addcmul_(length, length, value=1 / width).rsqrt_()
    return x * scale * norm.weight


def _rotation(cos: Tensor, sin: Tensor, dtype: torch.dtype) -> Step:
    """RoPE turns the halves (a, b) of a head into (a cos − b sin, b cos + a sin)."""
    half = cos.shape[-1] // 2
    sin = torch.cat([-sin[..., :half], sin[..., half:]], -1)
    cos, sin = cos[:, None].to(dtype), sin[:, None].to(dtype)
    return lambda x: (x * cos).addcmul_(x.roll(half, -1), sin)
