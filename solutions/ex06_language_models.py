"""Lesson 06: solutions.

Check with `rlcourse check 6`, or `check("log_probs")` in a notebook.
Loops are as good as vectorised code. Never change an argument in place. You may call any function
in `core` but the one you are asked for. A mask is a bool tensor, True where a position counts.
It may have gaps, and what lies under a False is junk: finite, unless a task says otherwise.
"""

import math

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from rlcourse import core


def log_probs(
    logits: Float[Tensor, "*batch V"], actions: Int[Tensor, "*batch"], *, temperature: float = 1.0
) -> Float[Tensor, "*batch"]:
    """The log-prob of a token. (Implement: easy, 8 minutes, 1 point.)

    Return log π(action) for π = softmax(logits / temperature), with any number of leading axes.
    Logits may be in the hundreds. They may also be bfloat16: do all the arithmetic in float32.
    """
    logits = core.at_least_fp32(logits)
    if temperature != 1:
        logits = logits / temperature
    return logits.log_softmax(-1).gather(-1, actions.unsqueeze(-1)).squeeze(-1)


def completion_mask(tokens: Int[Tensor, "B T"], eos_ids: list[int]) -> Bool[Tensor, "B T"]:
    """Where a completion ends. (Implement: medium, 8 minutes, 2 points.)

    Each row of `tokens` is a sampled completion, followed by filler that can be any id. Return
    the mask of the policy's actions: everything up to and including the first token that is in
    `eos_ids`. A row with no such token was cut short, and all of it counts.
    """
    is_eos = torch.isin(tokens, torch.tensor(eos_ids)).long()
    earlier = is_eos.cumsum(-1) - is_eos
    return earlier == 0


def sequence_log_probs(
    logp: Float[Tensor, "B T"], mask: Bool[Tensor, "B T"]
) -> Float[Tensor, " B"]:
    """The log-prob of a completion. (Implement: easy, 3 minutes, 1 point.)

    From each token's log-prob, return log π(completion | prompt) for each row.
    """
    return torch.where(mask.bool(), logp, 0).sum(-1)


def position_ids(attention_mask: Bool[Tensor, "B T"]) -> Int[Tensor, "B T"]:
    """Positions under padding. (Implement: easy, 5 minutes, 1 point.)

    Padding must not change what a model computes. Number each row's real tokens 0, 1, 2, …,
    wherever the padding lies, and give the padding 0. Return int64.
    """
    return torch.where(attention_mask, attention_mask.cumsum(-1) - 1, 0)


def debug_sft_loss(
    logits: Float[Tensor, "B T V"], tokens: Int[Tensor, "B T"], is_answer: Bool[Tensor, "B T"]
) -> Float[Tensor, ""]:
    """Fine-tuning that never learns its first word. (Find the bug: medium, 8 minutes, 2 points.)

    `logits[:, t]` is the model's output after reading `tokens[:, t]`, and `is_answer` marks the
    tokens of the answer. This should be their mean negative log-prob; column 0, which nothing
    predicts, is left out. The loss falls, yet answers start with a wrong token. Mend it.
    """
    logp = core.log_probs(logits[:, :-1], tokens[:, 1:])
    return -core.masked_mean(logp, is_answer[:, 1:])
