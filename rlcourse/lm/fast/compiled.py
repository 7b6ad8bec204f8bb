"""`model.compile`: the layers and the head under `torch.compile`, for training.

The compiler fuses what lies between the matrix products. Nothing is worked out twice, as it is in
`blocks`, so a pass is faster and keeps more. Attention stays outside, since its layout changes.
"""

import copy
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rlcourse.lm.fast.blocks import Attention, Block, LayerWeights, Rotation, run_layer
from rlcourse.lm.fast.checks import agrees, noise
from rlcourse.lm.fast.head import FromLogits, head_scores
from rlcourse.lm.fast.products import Linear, product_dtype
from rlcourse.lm.policy import LMPolicy, autocast

BACKEND = "inductor"
VARIANTS = 64  # with and without gradients or adapters, for the policy, a critic and a reference
TOKENS = 24  # in a check


def compile_policy(policy: LMPolicy, device: torch.device) -> None:
    """Compile whatever passes its check. Call it before the policy is sharded."""
    for model in filter(None, [policy.model, policy.critic]):
        blocks = [module for module in model.modules() if isinstance(module, Block)]
        if blocks and _layer_agrees(blocks[0], device, policy.dtype):
            for block in blocks:
                block.run = run_compiled_layer
    if _head_agrees(policy, device):
        policy.head_scores = compiled_head_scores


def run_compiled_layer(
    parts: LayerWeights, x: Tensor, rotate: Rotation, attend: Attention
) -> Tensor:
    """The twin of `run_layer`."""
    _any_length(1, x)
    _any_length(2, *rotate)
    attended = attend(*_compiled(_before_attention)(parts, x, rotate)).flatten(2)
    _any_length(1, attended)
    return _compiled(_after_attention)(parts, x, attended)


def compiled_head_scores(
    from_logits: FromLogits, head: nn.Linear, hidden: Tensor, actions: Tensor
) -> list[Tensor]:
    """The twin of `head_scores`. The caller's `from_logits` is compiled with the head."""
    hidden = hidden.to(product_dtype(hidden))
    _any_length(0, hidden, actions)
    return _compiled(_head_scores)(from_logits, Linear.of(head), hidden, actions)


def _before_attention(parts: LayerWeights, x: Tensor, rotate: Rotation) -> tuple[Tensor, ...]:
    h = parts.attention_norm(x).to(rotate.cos.dtype)
    return parts.heads(torch.cat(parts.qkv.separately(h), -1), rotate)


def _after_attention(parts: LayerWeights, x: Tensor, attended: Tensor) -> Tensor:
    x = x + parts.out.separately(attended)[0]
    gate, up = parts.gate_and_up.separately(parts.mlp_norm(x).to(attended.dtype))
    return x + parts.down.separately(parts.activation(gate) * up)[0]


def _head_scores(
    from_logits: FromLogits, head: Linear, hidden: Tensor, actions: Tensor
) -> list[Tensor]:
    return from_logits(head(hidden).float(), actions)


@cache
def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    settings = torch._dynamo.config
    settings.recompile_limit = max(settings.recompile_limit, VARIANTS)
    return torch.compile(function, backend=BACKEND)


def _any_length(dim: int, *tensors: Tensor) -> None:
    """Leave the count of tokens open, and only that."""
    for tensor in tensors:
        torch._dynamo.maybe_mark_dynamic(tensor, dim)


def _layer_agrees(block: Block, device: torch.device, dtype: torch.dtype) -> bool:
    twin = copy.deepcopy(block).to(device)  # the block itself may be about to be sharded
    parts, weight = twin.parts(), twin.input_layernorm.weight
    angles = noise(1, TOKENS, parts.head_dim).to(device)

    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        k, v = (x.repeat_interleave(parts.sharing, 1) for x in (k, v))
        return F.scaled_dot_product_attention(q, k, v, is_causal=True, scale=0.01).transpose(1, 2)

    def trial(run: Callable[..., Tensor]) -> list[Tensor]:
        x = noise(1, TOKENS, len(weight)) / 100  # small, so that what the layer adds stands out
        x = x.to(weight).requires_grad_()
        with autocast(device, dtype):
            out = run(parts, x, Rotation.of(angles.cos(), angles.sin(), dtype), attend)
        return _with_gradients(out, x, twin)

    trials = partial(trial, run_compiled_layer), partial(trial, run_layer)
    return agrees("Compiling the layers", *trials)


def _head_agrees(policy: LMPolicy, device: torch.device) -> bool:
    head = copy.deepcopy(policy.model.get_output_embeddings()).to(device)

    def trial(score: Callable[..., list[Tensor]]) -> list[Tensor]:
        hidden = (noise(TOKENS, head.in_features) / 10).to(device).requires_grad_()
        actions = torch.arange(TOKENS, device=device)
        with autocast(device, policy.dtype):
            (logp,) = score(policy.from_logits(entropy=False), head, hidden, actions)
        return _with_gradients(logp, hidden, head)

    trials = partial(trial, compiled_head_scores), partial(trial, head_scores)
    return agrees("Compiling the head", *trials)


def _with_gradients(out: Tensor, x: Tensor, module: nn.Module) -> list[Tensor]:
    """The output, its gradient in the input, and that in the trained weights."""
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    dx, *dw = torch.autograd.grad(out, [x, *trained], noise(*out.shape, seed=1).to(out))
    if not dw:
        return [out, dx]
    return [out, dx, torch.cat([gradient.flatten() for gradient in dw])]
