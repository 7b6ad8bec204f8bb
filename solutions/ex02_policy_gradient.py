"""Lesson 02: solutions.

Check with `rlcourse check 2`, or `check("discounted_return")` in a notebook.
Loops are as good as vectorised code. Never change an argument in place. You may call any function
in `core` but the one you are asked for. A mask is a bool tensor, True where a position counts.
It may have gaps, and what lies under a False is junk: finite, unless a task says otherwise.
"""

import math

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float, Int
from torch import Tensor

from rlcourse import core


def discounted_return(
    rewards: Float[Tensor, "B T"], mask: Bool[Tensor, "B T"], *, gamma: float
) -> Float[Tensor, " B"]:
    """The return of an episode. (Implement: easy, 5 minutes, 1 point.)

    G = Σ_t γ^t r_t for each row, where t counts the unmasked steps from 0. A masked step is
    skipped: it adds nothing and does not discount what follows. An empty row gives 0.
    """
    mask = mask.bool()
    t = (mask.cumsum(-1) - 1).clamp(min=0).to(rewards.dtype)
    return torch.where(mask, gamma**t * rewards, 0).sum(-1)


def softmax_score(logits: Float[Tensor, "B V"], actions: Int[Tensor, " B"]) -> Float[Tensor, "B V"]:
    """The score function, by hand. (Implement: easy, 10 minutes, 1 point.)

    For π = softmax(logits), return the gradient of log π(action) with respect to the logits, for
    each row. Derive it on paper: it needs no autograd.
    """
    # log π(a) = z_a − log Σ_j exp z_j, so ∂/∂z_j = 1[j = a] − π(j)
    return F.one_hot(actions, logits.shape[-1]) - logits.softmax(-1)


def reinforce_loss(
    logp: Float[Tensor, "B T"], advantages: Float[Tensor, "B T"]
) -> Float[Tensor, "B T"]:
    """A loss whose gradient is the policy gradient. (Implement: easy, 3 minutes, 1 point.)

    Return a loss for each step, to minimise, whose gradient is −A ∇ log π: the advantage times
    the log-prob, negated. The advantages are constants: no gradient may flow into them.
    """
    return -advantages.detach() * core.at_least_fp32(logp)


def debug_bandit_loss(
    logits: Float[Tensor, "B V"], actions: Int[Tensor, " B"], rewards: Float[Tensor, " B"]
) -> Float[Tensor, ""]:
    """A bandit that learns nothing. (Find the bug: easy, 5 minutes, 1 point.)

    This should be the mean over the B pulls of −reward × log π(action). It runs with no error,
    yet good and bad arms are reinforced alike. Mend it.
    """
    logp = logits.log_softmax(-1)
    chosen = logp.gather(-1, actions[:, None]).squeeze(-1)
    return -(rewards * chosen).mean()
