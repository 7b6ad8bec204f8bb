"""Lesson 03: reward-to-go and baselines."""

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from rlcourse import core
from rlcourse.grading.estimator_board import beats_reward_to_go
from rlcourse.grading.lessons.common import EPISODES, IGNORES_MASK, NO_DISCOUNT
from rlcourse.grading.spec import Bug, Call, Exercise, Mistake, case

REWARD_TO_GO = Exercise(
    core.reward_to_go,
    "Credit only for what follows",
    task="""
    G_t = r_t + γ r_{t+1} + γ² r_{t+2} + …, along each row. A masked step is skipped: it adds
    nothing and does not discount, so "t + 1" is the row's next unmasked step.
    Return 0 where masked.
    """,
    hints=[
        "G_t = r_t + γ G_{t+1}, so work from the last step back.",
        "Carry one running return for each row, and leave it unchanged at a masked step.",
        "`future = torch.where(mask[:, t], rewards[:, t] + gamma * future, future)`",
    ],
    examples=EPISODES,
    draw=lambda d: case(rewards=d.padded(), mask=d.mask, gamma=d.pick(0.5, 0.9)),
    mistakes=[
        IGNORES_MASK,
        NO_DISCOUNT,
        Mistake(
            "sums-the-past",
            "You sum the rewards before t. An action can only change those after it.",
            lambda c: c.right(rewards=c.rewards.flip(-1), mask=c.mask.flip(-1)).flip(-1),
        ),
        Mistake(
            "discounts-from-the-start",
            "You discount from the episode's start. In G_t, r_t itself has weight 1.",
            lambda c: c.right() * c.gamma ** (c.mask.cumsum(-1) - 1),
        ),
        Mistake(
            "omits-own-reward",
            "You leave out r_t, which is the action's own reward.",
            lambda c: (c.right() - c.rewards * c.mask) / c.gamma,
        ),
        Mistake(
            "discounts-across-gaps",
            "Masked steps discount what follows them. They are not steps of the policy: skip them.",
            lambda c: c.right(rewards=c.rewards * c.mask, mask=torch.ones_like(c.mask)) * c.mask,
        ),
        Mistake(
            "not-zero-where-masked",
            "The unmasked steps are right, but the masked ones should be 0.",
            lambda c: torch.stack(
                [
                    core.discounted_return(c.rewards[:, t:], c.mask[:, t:], gamma=c.gamma)
                    for t in range(c.mask.shape[1])
                ],
                dim=-1,
            ),
        ),
    ],
    difficulty=2,
    minutes=10,
    points=2,
)


def _centred(c: Call) -> Tensor:
    return (c.x - core.masked_mean(c.x, c.mask)) * c.mask


WHITEN = Exercise(
    core.whiten,
    "Whitening",
    task="""
    Return (x − mean) / √(variance + 1e-8), and 0 where masked. The mean and the sample variance
    (divide by n − 1) are those of all n unmasked entries together. With n < 2, return zeros.
    """,
    hints=[
        "There is one mean and one variance for the whole batch.",
        "Zero the padding again after you subtract the mean, or it enters the variance.",
        "`(mask.sum() - 1).clamp(min=1)` is a denominator that is safe for n < 2.",
    ],
    examples=[
        case(x=[[1, 3, 9], [5, 9, 9]], mask=[[1, 1, 0], [1, 0, 0]]),
        case(x=[[2, 2, 9], [2, 2, 2]], mask=[[1, 1, 0], [1, 1, 1]]),
        case(x=[[2, 9, 9], [6, 9, 9]], mask=[[1, 0, 0], [1, 0, 0]]),
        case(x=[[2, 9, 9], [9, 9, 9]], mask=[[1, 0, 0], [0, 0, 0]]),
        case(x=[[9, 9, 9], [9, 9, 9]], mask=[[0, 0, 0], [0, 0, 0]]),
    ],
    draw=lambda d: case(x=d.padded(), mask=d.mask),
    mistakes=[
        Mistake(
            "ignores-the-mask",
            "You leave the mask unused. The padding enters the statistics, and is not set to 0.",
            lambda c: (c.x - c.x.mean()) / c.x.std(),
        ),
        Mistake(
            "padding-in-statistics",
            "Your mean and variance include the padding.",
            lambda c: c.right(mask=torch.ones_like(c.mask)) * c.mask,
        ),
        Mistake(
            "population-variance",
            "You divide by n. The sample variance divides by n − 1.",
            lambda c: _centred(c) / (core.masked_mean(_centred(c) ** 2, c.mask) + 1e-8).sqrt(),
        ),
        Mistake(
            "whitens-each-row",
            "You whiten each row alone, which erases the difference between good and bad episodes.",
            lambda c: torch.cat(list(map(core.whiten, c.x.split(1), c.mask.split(1)))),
        ),
        Mistake(
            "divides-by-variance",
            "You divide by the variance, not by its square root.",
            lambda c: _centred(c) / (c.x[c.mask].var().nan_to_num() + 1e-8),
        ),
        Mistake(
            "nan-for-one-entry",
            "With fewer than two entries your variance is 0 / 0.",
            lambda c: c.right() + 0 * c.x[c.mask].var(),
        ),
    ],
    difficulty=2,
    minutes=8,
    points=2,
)


def debug_baseline_loss(
    logp: Float[Tensor, "B T"],
    returns: Float[Tensor, "B T"],
    values: Float[Tensor, "B T"],
    mask: Bool[Tensor, "B T"],
) -> Float[Tensor, ""]:
    advantages = returns - values
    policy_loss = -advantages.detach() * logp
    critic_loss = 0.5 * advantages.square()
    return core.masked_mean(policy_loss + critic_loss, mask)


DEBUG_BASELINE_LOSS = Exercise(
    debug_baseline_loss,
    "A baseline that drifts off",
    task="""
    REINFORCE with a learned baseline: the policy should learn from −(G − V) log π, and the critic
    from ½ (G − V)² alone. The loss has the right value, yet V settles well away from the mean
    return. Mend it.
    """,
    hints=["The fault is in a gradient.", "Which terms send gradient to `values`? Which should?"],
    examples=[case(logp=[[-1, -2]], returns=[[3, 1]], values=[[1, 2]], mask=[[1, 1]])],
    draw=lambda d: case(logp=d.logp(), returns=d.padded(), values=d.padded(), mask=d.mask),
    gradients=["logp", "values"],
    bug=Bug(
        "baseline-not-detached",
        "The policy's loss also trains the critic, which lowers it by moving V off the return.",
        right=".detach()",
        wrong="",
    ),
    mistakes=[
        Mistake(
            "critic-cut-off",
            "You detach the advantage for both terms, so now the critic learns nothing.",
            lambda c: c.right(values=c.values.detach()),
        )
    ],
)


def invent_estimator(
    states: Int[Tensor, "B T"],
    actions: Int[Tensor, "B T"],
    rewards: Float[Tensor, "B T"],
    mask: Bool[Tensor, "B T"],
) -> Float[Tensor, "B T"]:
    # One answer of many. Drop the past, and subtract what the others earned from the same day on.
    to_go = core.reward_to_go(rewards, mask, gamma=1.0)
    mean_of_the_others = (to_go.sum(0) - to_go) / (len(to_go) - 1)
    return to_go - mean_of_the_others


INVENT_ESTIMATOR = Exercise(
    invent_estimator,
    "An estimator of your own",
    task="""
    Return a weight w for each step. The batch's estimate of the gradient is the mean over its
    episodes of Σ_t w_t ψ_t. You pass if that estimate is unbiased, and has at most 90% of the
    variance that the reward-to-go gives, on each of two ponds. There are many right answers.

    A batch is 2 independent episodes of 3 days, with γ = 1 and no padding. A state is 0 (poor) or
    1 (rich), and an action is 0 (fish) or 1 (wait). One pond adds a bonus to each day's reward, and
    the other charges a rent. You are not told which pond you are at, nor the policy, nor V.
    The check calls you on every possible batch, so the same batch must always get the same weights.
    """,
    hints=[
        "Start from the reward-to-go, and subtract a guess at it. What may that guess be made of?",
        "By the lemma, it may use the whole of the other episode, and this episode's own past.",
        "What did the other episode earn from the same day on?",
    ],
    examples=[],
    goal=beats_reward_to_go,
    seconds=20,
    difficulty=2,
    minutes=20,
    points=2,
)
