"""Lesson 10: GRPO and its relatives."""

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from rlcourse import core
from rlcourse.grading.lessons.common import IGNORES_MASK
from rlcourse.grading.spec import Bug, Call, Exercise, Mistake, case


def _scaled(c: Call, by: Tensor) -> Tensor:
    return c.right(scale_by_std=False) / by if c.scale_by_std else c.right()


def _unshifted(c: Call) -> Tensor:
    centred = c.rewards - c.rewards.mean(-1, keepdim=True)
    return centred / (c.rewards.std(-1, keepdim=True) + 1e-6) if c.scale_by_std else centred


GROUP_ADVANTAGES = Exercise(
    core.group_advantages,
    "GRPO's advantage",
    task="""
    Each row holds the rewards of one prompt's completions; there are at least 2. Subtract the
    row's mean. If `scale_by_std`, then divide by the row's sample std (n − 1) + 1e-6.

    A row of equal rewards must give zeros. Take care: in float32 the mean of eight 0.7s is not 0.7.
    """,
    hints=[
        "Use `keepdim=True`, so that each row's statistics meet that row.",
        "Rounding noise divided by a std near 0 becomes a real advantage.",
        "First subtract each row's first reward. That changes nothing, but equal rewards become 0.",
    ],
    examples=[
        case(rewards=[[1, 2, 3]]),
        case(rewards=[[1, 0, 0, 0]], scale_by_std=False),
        case(rewards=[[1, 1, 1], [0, 4, 2]]),
        case(rewards=[[1, 0], [2, 6], [3, 3]]),
        *[case(rewards=[[reward] * size]) for reward, size in [(0.7, 8), (0.1, 7), (0.9, 6)]],
    ],
    draw=lambda d: case(rewards=d.rewards(), scale_by_std=d.pick(True, True, False)),
    mistakes=[
        Mistake(
            "batch-statistics",
            "You normalise over the whole batch, so easy prompts win and hard ones lose.",
            lambda c: c.right(rewards=c.rewards.view(1, -1)).view_as(c.rewards),
        ),
        Mistake(
            "across-prompts",
            "You normalise down the columns, across prompts. A group is a row.",
            lambda c: c.right(rewards=c.rewards.T).T,
        ),
        Mistake(
            "population-std",
            "Your std divides by n. The sample std divides by n − 1.",
            lambda c: _scaled(c, c.rewards.std(-1, keepdim=True, correction=0) + 1e-6),
        ),
        Mistake(
            "no-epsilon",
            "A group of equal rewards gives 0 / 0. Add 1e-6 to the std.",
            lambda c: _scaled(c, (c.rewards - c.rewards[:, :1]).std(-1, keepdim=True)),
        ),
        Mistake(
            "always-scales",
            "You divide by the std even when `scale_by_std` is False.",
            lambda c: c.right(scale_by_std=True),
        ),
        Mistake(
            "amplifies-rounding",
            "Equal rewards get an advantage: their mean is rounded, and the tiny std magnifies it.",
            _unshifted,
        ),
    ],
    difficulty=2,
    minutes=10,
    points=3,
)

LEAVE_ONE_OUT_ADVANTAGES = Exercise(
    core.leave_one_out_advantages,
    "RLOO's advantage",
    task="""
    From each reward, subtract the mean of the other rewards in its row. A row has at least 2.
    """,
    hints=["The others' sum is the row's sum minus this reward.", "There are G − 1 others."],
    examples=[case(rewards=[[1, 0]]), case(rewards=[[6, 2, 4], [1, 1, 1]])],
    draw=lambda d: case(rewards=d.rewards()),
    mistakes=[
        Mistake(
            "includes-itself",
            "The baseline includes the sample itself, which shrinks the gradient by (G − 1) / G.",
            lambda c: core.group_advantages(c.rewards, scale_by_std=False),
        ),
        Mistake(
            "others-over-g",
            "You divide the others' sum by G. There are G − 1 of them.",
            lambda c: c.rewards - (c.rewards.sum(-1, True) - c.rewards) / c.rewards.shape[-1],
        ),
    ],
)

REMAX_ADVANTAGES = Exercise(
    core.remax_advantages,
    "ReMax's advantage",
    task="From each reward, subtract the reward of the greedy answer to the same prompt.",
    hints=["A prompt is a row.", "`greedy_rewards[:, None]` has shape (prompts, 1)."],
    examples=[case(rewards=[[1, 0, 2], [5, 5, 3]], greedy_rewards=[1, 4])],
    draw=lambda d: case(rewards=d.rewards(), greedy_rewards=d.normal(d.B)),
    mistakes=[
        Mistake(
            "best-sample-as-baseline",
            "You subtract the best sample. The baseline is the greedy answer, which is given.",
            lambda c: c.right(greedy_rewards=c.rewards.amax(-1)),
        ),
        Mistake(
            "one-baseline-for-all",
            "You subtract the mean greedy reward. Each prompt has its own.",
            lambda c: c.rewards - c.greedy_rewards.mean(),
        ),
    ],
    minutes=3,
)


def _mean_log_ratio(c: Call) -> Tensor:
    total = core.sequence_log_probs(c.logp - c.old_logp.detach(), c.mask)
    return (total / c.mask.sum(-1).clamp(min=1))[:, None].expand_as(c.logp)


SEQUENCE_LOG_RATIO = Exercise(
    core.sequence_log_ratio,
    "GSPO's ratio",
    task="""
    Let d = logp − old_logp. In value, every position of a row, masked or not, gets the mean of d
    over the row's unmasked tokens (0 for an empty row). In gradient, an unmasked position acts as
    its own d does: 1 for its own `logp`, and 0 for any other. A masked position has no gradient,
    and none flows into `old_logp`.
    """,
    hints=[
        "`x - x.detach()` has the value 0 and the gradient of x.",
        "Zero d where masked, and add `d - d.detach()` to the detached mean.",
    ],
    examples=[
        case(logp=[[-1, -1, -9]], old_logp=[[-2, -4, -7]], mask=[[1, 1, 0]]),
        case(logp=[[-1, -2], [-9, -9]], old_logp=[[-2, -2], [-7, -7]], mask=[[1, 1], [0, 0]]),
    ],
    draw=lambda d: case(logp=d.logp(), old_logp=d.logp(), mask=d.mask),
    gradients=["logp", "old_logp"],
    mistakes=[
        IGNORES_MASK,
        Mistake(
            "not-length-normalised",
            "You sum d. GSPO takes the mean, or long answers would always be clipped.",
            lambda c: c.right() * c.mask.sum(-1, keepdim=True),
        ),
        Mistake(
            "gradient-through-the-mean",
            "The value is right, but each position's gradient is spread over its row.",
            _mean_log_ratio,
        ),
    ],
    difficulty=3,
    minutes=15,
    points=2,
)


def grpo_loss(
    logp: Float[Tensor, "B T"],
    old_logp: Float[Tensor, "B T"],
    ref_logp: Float[Tensor, "B T"],
    rewards: Float[Tensor, "prompts group"],
    mask: Bool[Tensor, "B T"],
    *,
    clip: float,
    beta: float,
) -> Float[Tensor, ""]:
    advantages = core.group_advantages(rewards).reshape(-1, 1).expand_as(logp)
    per_token = core.clipped_loss(logp, old_logp, advantages, clip_low=clip, clip_high=clip)
    per_token = per_token + beta * core.kl_estimate(logp, ref_logp, "k3")
    return core.aggregate(per_token, mask, "seq-mean-token-mean")


def _token_mean_grpo(c: Call) -> Tensor:
    advantages = core.group_advantages(c.rewards).reshape(-1, 1)
    loss = core.clipped_loss(c.logp, c.old_logp, advantages, clip_low=c.clip, clip_high=c.clip)
    return core.masked_mean(loss + c.beta * core.kl_estimate(c.logp, c.ref_logp, "k3"), c.mask)


GRPO_LOSS = Exercise(
    grpo_loss,
    "GRPO's loss, assembled",
    task="""
    There are B = prompts × group completions, a group's side by side, so that row b has the reward
    `rewards.flatten()[b]`. Every token takes its completion's group advantage (scaled by the std).
    A token's loss is the clipped loss, with `clip` on both sides, plus β times the k3 estimate of
    the KL to the reference. Average over each completion's unmasked tokens, then over completions.
    Use `core` as much as you like.
    """,
    hints=[
        "You need `group_advantages`, `clipped_loss`, `kl_estimate` and `aggregate`.",
        'Reshape the advantages to (B, 1). The aggregation is "seq-mean-token-mean".',
    ],
    examples=[
        case(
            logp=[[-1, -1, -1], [-2, -9, -9]],
            old_logp=[[-1, -1, -2], [-2, -7, -7]],
            ref_logp=[[-1, -1, -1], [-1, -7, -7]],
            rewards=[[1, 0]],
            mask=[[1, 1, 1], [1, 0, 0]],
            clip=0.2,
            beta=0.5,
        )
    ],
    draw=lambda d: case(
        **{x: torch.cat([d.logp(), d.logp()]) for x in ("logp", "old_logp", "ref_logp")},
        rewards=d.integers(5, 2, d.B) / 4,
        mask=d.mask.repeat(2, 1),
        clip=0.2,
        beta=d.pick(0.1, 0.5),
    ),
    gradients=["logp"],
    mistakes=[
        Mistake("no-kl-term", "You leave out the KL term.", lambda c: c.right(beta=0)),
        Mistake(
            "kl-bonus",
            "You subtract the KL, as the paper's objective does. In a loss it is added.",
            lambda c: c.right(beta=-c.beta),
        ),
        Mistake(
            "kl-to-the-old-policy",
            "Your KL is to the old policy, which moves every step. It should be to the reference.",
            lambda c: c.right(ref_logp=c.old_logp),
        ),
        Mistake(
            "token-mean-for-grpo",
            "You average over all tokens at once, as DAPO does. GRPO averages each row first.",
            _token_mean_grpo,
        ),
    ],
    difficulty=2,
    minutes=15,
    points=3,
)


def debug_grouping(rewards: Float[Tensor, " B"], *, group: int) -> Float[Tensor, " B"]:
    table = rewards.view(-1, group)
    return (table - table.mean(1, keepdim=True)).flatten()


DEBUG_GROUPING = Exercise(
    debug_grouping,
    "Groups that are not groups",
    task="""
    The first `group` rewards belong to the first prompt, the next `group` to the second, and so
    on. This should subtract from each reward the mean of its prompt's. Yet a prompt whose answers
    are all right gets positive advantages. Mend it.
    """,
    hints=["Print `table` for rewards 0, 1, 2, 3, 4, 5.", "`view` fills the last axis first."],
    examples=[case(rewards=[1, 1, 1, 0, 0, 3], group=3)],
    draw=lambda d: case(rewards=d.rewards().flatten(), group=d.T),
    forbidden=[core.group_advantages],
    bug=Bug(
        "groups-interleaved",
        "The reshape mixes the prompts, so each baseline comes from other prompts' answers.",
        right="view(-1, group)\n    return (table - table.mean(1,",
        wrong="view(group, -1)\n    return (table - table.mean(0,",
    ),
    mistakes=[
        Mistake(
            "across-prompts",
            "The table is right now, but the mean runs down its columns, across prompts.",
            lambda c: c.written_as("mean(1,", "mean(0,"),
        )
    ],
)
