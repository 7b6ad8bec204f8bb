"""Lesson 08: exercises.

Check with `rlcourse check 8`, or `check("kl_estimate")` in a notebook.
Loops are as good as vectorised code. Never change an argument in place. You may call any function
in `core` but the one you are asked for. A mask is a bool tensor, True where a position counts.
It may have gaps, and what lies under a False is junk: finite, unless a task says otherwise.
"""

import math

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from rlcourse import core
from rlcourse.core import KLKind


def kl_estimate(
    logp: Float[Tensor, "B T"], ref_logp: Float[Tensor, "B T"], kind: KLKind
) -> Float[Tensor, "B T"]:
    """Three estimators of KL. (Implement: easy, 8 minutes, 2 points.)

    The tokens were sampled from π. With r = ref / π, estimate KL(π ‖ ref) for each token:
    "k1" is −log r, "k2" is ½ (log r)², and "k3" is r − 1 − log r. Keep the gradient for `logp`.
    """
    raise NotImplementedError


def kl_penalised_rewards(
    rewards: Float[Tensor, "B T"],
    logp: Float[Tensor, "B T"],
    ref_logp: Float[Tensor, "B T"],
    mask: Bool[Tensor, "B T"],
    *,
    beta: float,
) -> Float[Tensor, "B T"]:
    """KL in the reward. (Implement: easy, 5 minutes, 1 point.)

    Return r_t − β log(π / ref) for each token, and 0 where masked. It is a reward, so it must
    carry no gradient.
    """
    raise NotImplementedError


def adapt_kl_coef(beta: float, kl: float, *, target: float, horizon: int, episodes: int) -> float:
    """Steer β. (Implement: easy, 3 minutes, 1 point.)

    The error is kl / target − 1, clipped to [−0.2, 0.2]. Return the new β, a float:
    β · (1 + error · episodes / horizon).
    """
    raise NotImplementedError


def kl_optimal_policy(
    ref_logp: Float[Tensor, "*batch V"], rewards: Float[Tensor, "*batch V"], *, beta: float
) -> Float[Tensor, "*batch V"]:
    """Where RLHF is heading. (Implement: medium, 10 minutes, 2 points.)

    Return the probabilities, over the last axis, of the policy that maximises
    E[r] − β KL(π ‖ ref). `ref_logp` holds the reference's log-probs. It must work for a tiny β.
    """
    raise NotImplementedError


def debug_kl_loss(
    logp: Float[Tensor, "B T"], ref_logp: Float[Tensor, "B T"], mask: Bool[Tensor, "B T"]
) -> Float[Tensor, ""]:
    """A KL that looks right. (Find the bug: medium, 5 minutes, 1 point.)

    This should be the mean over the unmasked tokens of k3, the unbiased estimate of KL(π ‖ ref)
    from tokens that π sampled. It is never negative and is 0 at π = ref, yet on a small problem
    its mean misses the exact KL. Mend it.

    Do not call the library's `kl_estimate`.
    """
    log_r = logp - ref_logp
    return core.masked_mean(log_r.exp() - 1 - log_r, mask)
