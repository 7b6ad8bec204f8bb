"""Lesson 05: solutions.

Check with `rlcourse check 5`, or `check("clipped_loss")` in a notebook.
Loops are as good as vectorised code. Never change an argument in place. You may call any function
in `core` but the one you are asked for. A mask is a bool tensor, True where a position counts.
It may have gaps, and what lies under a False is junk: finite, unless a task says otherwise.
"""

import math

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from rlcourse import core


def clipped_loss(
    logp: Float[Tensor, "B T"],
    old_logp: Float[Tensor, "B T"],
    advantages: Float[Tensor, "B T"],
    *,
    clip_low: float,
    clip_high: float,
    dual_clip: float | None = None,
) -> Float[Tensor, "B T"]:
    """PPO's clipped loss. (Implement: medium, 15 minutes, 3 points.)

    With the ratio ρ = π / π_old, return for each token
    L = −min(ρ A, clip(ρ, 1 − clip_low, 1 + clip_high) A).
    If `dual_clip` is a number c, then where A < 0 the loss is at most −c A.
    Gradient flows into `logp` only.
    """
    advantages = advantages.detach()
    ratio = core.log_ratio(logp, old_logp.detach()).exp()
    # L = −min(ρ A, clip(ρ, 1 − ε_low, 1 + ε_high) A)
    clipped = ratio.clamp(1 - clip_low, 1 + clip_high)
    loss = -torch.minimum(ratio * advantages, clipped * advantages)
    if dual_clip is None:
        return loss
    return torch.where(advantages < 0, torch.minimum(loss, -dual_clip * advantages), loss)


def clip_fraction(
    logp: Float[Tensor, "B T"],
    old_logp: Float[Tensor, "B T"],
    advantages: Float[Tensor, "B T"],
    mask: Bool[Tensor, "B T"],
    *,
    clip: float,
) -> Float[Tensor, ""]:
    """Which tokens does the clip stop? (Implement: medium, 8 minutes, 2 points.)

    Return, as a tensor, the share of the unmasked tokens whose gradient the clipped loss
    −min(ρ A, clip(ρ, 1 − clip, 1 + clip) A) sets to zero. No advantage here is 0.
    """
    ratio = (logp - old_logp).exp()
    stopped = ((advantages > 0) & (ratio > 1 + clip)) | ((advantages < 0) & (ratio < 1 - clip))
    return core.masked_mean(stopped.float(), mask)


def entropy(logits: Float[Tensor, "*batch V"]) -> Float[Tensor, "*batch"]:
    """Entropy. (Implement: medium, 10 minutes, 2 points.)

    H = −Σ_a π(a) ln π(a) for π = softmax(logits), over the last axis. A logit may be −inf: that
    action adds 0, and both H and its gradient must stay finite. Logits may also be in the hundreds.
    """
    logp = core.at_least_fp32(logits).log_softmax(-1)
    return -(logp.exp() * logp.masked_fill(logp.isneginf(), 0)).sum(-1)


def gaussian_log_probs(
    mean: Float[Tensor, "*batch D"],
    log_std: Float[Tensor, " D"],
    actions: Float[Tensor, "*batch D"],
) -> Float[Tensor, "*batch"]:
    """Continuous actions. (Implement: easy, 5 minutes, 1 point.)

    Return the log-density of `actions` under D independent Gaussians with means `mean` and
    standard deviations exp(log_std): one number for each action vector.
    """
    z = (actions - mean) / log_std.exp()
    return (-0.5 * z.square() - log_std - 0.5 * math.log(2 * math.pi)).sum(-1)


def gaussian_entropy(log_std: Float[Tensor, "*batch D"]) -> Float[Tensor, "*batch"]:
    """The entropy of a Gaussian. (Implement: easy, 5 minutes, 1 point.)

    Return the entropy, −E[log density], of D independent Gaussians with standard deviations
    exp(log_std), where D is the last axis.
    """
    return (log_std + 0.5 * math.log(2 * math.pi * math.e)).sum(-1)


def debug_ppo_ratio(
    logp: Float[Tensor, "B T"],
    old_logp: Float[Tensor, "B T"],
    advantages: Float[Tensor, "B T"],
    *,
    clip: float,
) -> Float[Tensor, "B T"]:
    """PPO that never clips. (Find the bug: easy, 5 minutes, 1 point.)

    This should be PPO's loss for each token; `old_logp` and `advantages` arrive as constants.
    The first epoch on a batch is right. Over many epochs the policy runs far from the old one,
    and the clipped share stays at exactly 0. Mend it.

    Do not call the library's `clipped_loss`.
    """
    ratio = (logp - old_logp).exp()
    clipped = ratio.clamp(1 - clip, 1 + clip)
    return -torch.minimum(ratio * advantages, clipped * advantages)
