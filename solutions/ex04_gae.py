"""Lesson 04: solutions.

Check with `rlcourse check 4`, or `check("td_errors")` in a notebook.
Loops are as good as vectorised code. Never change an argument in place. You may call any function
in `core` but the one you are asked for. A mask is a bool tensor, True where a position counts.
It may have gaps, and what lies under a False is junk: finite, unless a task says otherwise.
"""

import math

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from rlcourse import core


def td_errors(
    rewards: Float[Tensor, "B T"],
    values: Float[Tensor, "B T"],
    mask: Bool[Tensor, "B T"],
    *,
    gamma: float,
    last_value: Float[Tensor, " B"] | None = None,
) -> Float[Tensor, "B T"]:
    """The critic's surprise. (Implement: medium, 10 minutes, 2 points.)

    δ_t = r_t + γ V(s_{t+1}) − V(s_t), and 0 where masked. `values[b, t]` is V(s_t). Masked steps
    are skipped: V(s_{t+1}) is the value at the row's next unmasked step. After the last unmasked
    step it is `last_value[b]`, or 0 if `last_value` is None.
    """
    mask = mask.bool()
    next_values = torch.zeros_like(values)
    following = values.new_zeros(len(values)) if last_value is None else last_value
    for t in reversed(range(values.shape[1])):
        next_values[:, t] = following
        following = torch.where(mask[:, t], values[:, t], following)
    return torch.where(mask, rewards + gamma * next_values - values, 0)


def gae(
    rewards: Float[Tensor, "B T"],
    values: Float[Tensor, "B T"],
    mask: Bool[Tensor, "B T"],
    *,
    gamma: float,
    lam: float,
    last_value: Float[Tensor, " B"] | None = None,
) -> tuple[Float[Tensor, "B T"], Float[Tensor, "B T"]]:
    """Generalised advantage estimation. (Implement: hard, 20 minutes, 3 points.)

    Return (advantages, returns): A_t = Σ_l (γλ)^l δ_{t+l}, and returns_t = A_t + V(s_t), with
    δ_t = r_t + γ V(s_{t+1}) − V(s_t). Both are 0 where masked, and neither is whitened.

    Masked steps are skipped without discounting: "t + 1" is the row's next unmasked step. After
    the last one, V is `last_value[b]`, or 0 if `last_value` is None.
    Both results are targets: no gradient may flow through them.
    """
    deltas = core.td_errors(rewards, values, mask, gamma=gamma, last_value=last_value).detach()
    # A_t = Σ_l (γλ)^l δ_{t+l}
    advantages = core.reward_to_go(deltas, mask, gamma=gamma * lam)
    return advantages, torch.where(mask.bool(), advantages + values.detach(), 0)


def value_loss(
    values: Float[Tensor, "B T"],
    returns: Float[Tensor, "B T"],
    *,
    old_values: Float[Tensor, "B T"] | None = None,
    clip: float | None = None,
) -> Float[Tensor, "B T"]:
    """The critic's loss. (Implement: medium, 8 minutes, 2 points.)

    Return ½ (V − G)² for each step, where V is `values` and G is `returns`. If `clip` is given
    (and so `old_values`), also work out that loss for V clamped to old_values ± clip, and return
    the larger of the two. Gradient flows into `values` only.
    """
    values, returns = core.at_least_fp32(values), returns.detach()
    loss = 0.5 * (values - returns).square()
    if clip is None:
        return loss
    if old_values is None:
        raise ValueError("Clipping the value loss needs old_values.")
    clipped = values.clamp(old_values.detach() - clip, old_values.detach() + clip)
    return torch.maximum(loss, 0.5 * (clipped - returns).square())


def debug_td_targets(
    rewards: Float[Tensor, " B"],
    next_values: Float[Tensor, " B"],
    terminated: Bool[Tensor, " B"],
    truncated: Bool[Tensor, " B"],
    *,
    gamma: float,
) -> Float[Tensor, " B"]:
    """A critic that fears the clock. (Find the bug: easy, 5 minutes, 1 point.)

    One-step targets for B transitions. `next_values` is V of the observation that each led to.
    `terminated` means that the episode really ended, and `truncated` that a time limit stopped
    it; both can hold at once. On a task that never ends, this critic learns values that are far
    too low. Mend it.
    """
    done = terminated
    return rewards + gamma * torch.where(done, 0, next_values)
