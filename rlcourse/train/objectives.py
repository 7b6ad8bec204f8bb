"""A recipe's main loss: one a token, or one a pair, whose chosen row lies before its rejected."""

import torch
from torch import Tensor

from rlcourse.core import Batch, Functions, Scores
from rlcourse.train.config import RecipeConfig

__all__ = ["dpo", "sft"]


def reinforce(scores: Scores, batch: Batch, s: RecipeConfig, fn: Functions) -> Tensor:
    """The plain policy gradient."""
    return fn.reinforce_loss(scores.logp, batch.advantages)


def clipped(scores: Scores, batch: Batch, s: RecipeConfig, fn: Functions) -> Tensor:
    """Each token's own ratio, clipped."""
    return fn.clipped_loss(
        scores.logp,
        batch.old_logp,
        batch.advantages,
        clip_low=s.clip_low,
        clip_high=s.clip_high,
        dual_clip=s.dual_clip,
    )


def gspo(scores: Scores, batch: Batch, s: RecipeConfig, fn: Functions) -> Tensor:
    """The same clip on one ratio for the whole sequence."""
    log_ratio = fn.sequence_log_ratio(scores.logp, batch.old_logp, batch.loss_mask)
    return clipped(Scores(log_ratio), batch.replace(old_logp=torch.zeros_like(log_ratio)), s, fn)


def sft(scores: Scores, batch: Batch, s: RecipeConfig, fn: Functions) -> Tensor:
    """The negative log-likelihood."""
    return -scores.logp


def bradley_terry(scores: Scores, batch: Batch, s: RecipeConfig, fn: Functions) -> Tensor:
    """Score the chosen answer above the rejected one."""
    rewards = fn.last_token_scores(scores.values, batch.mask)
    return fn.bradley_terry_loss(rewards[0::2], rewards[1::2])


def dpo(scores: Scores, batch: Batch, s: RecipeConfig, fn: Functions) -> Tensor:
    """Raise the chosen answer against the reference more than the rejected one."""
    logp = fn.sequence_log_probs(scores.logp, batch.mask)
    ref = fn.sequence_log_probs(batch.ref_logp, batch.mask)
    return fn.dpo_loss(logp[0::2], logp[1::2], ref[0::2], ref[1::2], beta=s.dpo_beta)


OBJECTIVES = {
    "reinforce": reinforce,
    "clipped": clipped,
    "gspo": gspo,
    "sft": sft,
    "bradley-terry": bradley_terry,
    "dpo": dpo,
}
