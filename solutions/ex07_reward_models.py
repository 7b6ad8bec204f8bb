"""Lesson 07: solutions.

Check with `rlcourse check 7`, or `check("last_token_scores")` in a notebook.
Loops are as good as vectorised code. Never change an argument in place. You may call any function
in `core` but the one you are asked for. A mask is a bool tensor, True where a position counts.
It may have gaps, and what lies under a False is junk: finite, unless a task says otherwise.
"""

import math

import torch
import torch.nn.functional as F
from jaxtyping import Bool, Float
from torch import Tensor

from rlcourse import core


def last_token_scores(
    per_token: Float[Tensor, "B T"], mask: Bool[Tensor, "B T"]
) -> Float[Tensor, " B"]:
    """Read the score off the last token. (Implement: easy, 5 minutes, 1 point.)

    A reward model gives a number at every position, but only the last real token has read the
    whole answer. Return each row's entry at its last True in `mask`, with its gradient. Padding
    may lie on either side; no row is empty.
    """
    positions = torch.arange(mask.shape[-1], device=mask.device)
    last = torch.where(mask.bool(), positions, 0).amax(-1, keepdim=True)
    return per_token.gather(-1, last).squeeze(-1)


def bradley_terry_loss(
    chosen: Float[Tensor, " pairs"], rejected: Float[Tensor, " pairs"]
) -> Float[Tensor, " pairs"]:
    """Learn from a preference. (Implement: easy, 5 minutes, 1 point.)

    `chosen` and `rejected` are a reward model's scores. Under Bradley–Terry the chosen answer wins
    with probability σ(chosen − rejected). Return the negative log of that for each pair. It must
    stay finite when the scores are hundreds apart.
    """
    return -F.logsigmoid(core.at_least_fp32(chosen) - core.at_least_fp32(rejected))


def top_k_mask(rewards: Float[Tensor, "prompts group"], k: int) -> Bool[Tensor, "prompts group"]:
    """Rejection sampling. (Implement: easy, 5 minutes, 1 point.)

    Return a bool mask with exactly k Trues in each row, at that prompt's k highest rewards.
    Break ties as you like. k is between 1 and the size of a group.
    """
    best = rewards.argsort(dim=-1, descending=True, stable=True)[..., :k]
    return torch.zeros_like(rewards, dtype=torch.bool).scatter(-1, best, True)


def calibration_error(margins: Float[Tensor, " pairs"], *, bins: int = 10) -> Float[Tensor, ""]:
    """Is the reward model as right as it is sure? (Implement: hard, 15 minutes, 2 points.)

    A margin is the chosen answer's score minus the rejected one's. On a pair, the model's
    confidence is σ(|margin|); it is right (1) if the margin is positive, wrong (0) if negative,
    and half right at 0. Cut [½, 1] into `bins` equal bins of confidence; 1 lies in the last.
    Return, as a tensor, Σ over bins of (its share of the pairs) × |its accuracy − its mean
    confidence|.
    """
    confidence = margins.abs().sigmoid()
    right = (margins.sign() + 1) / 2
    index = ((2 * confidence - 1) * bins).long().clamp(max=bins - 1)
    gaps = confidence.new_zeros(bins).index_add(0, index, right - confidence)
    return gaps.abs().sum() / len(margins)
