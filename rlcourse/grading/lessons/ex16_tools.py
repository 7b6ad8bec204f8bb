"""Lesson 16: several turns, with tools."""

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from rlcourse import core
from rlcourse.grading.spec import Bug, Call, Exercise, Mistake, case


def action_mask(turns: list[tuple[str, int]], *, width: int) -> Bool[Tensor, " width"]:
    chosen = [role == "assistant" for role, length in turns for _ in range(length)]
    return torch.tensor((chosen + [False] * width)[:width])


def _relabelled(c: Call, **roles: str) -> Tensor:
    return c.right(turns=[(roles.get(role, role), length) for role, length in c.turns])


def _last_turn_only(c: Call) -> Tensor:
    last = max(i for i, (role, _) in enumerate(c.turns) if role == "assistant")
    return c.right(turns=[("user", n) for _, n in c.turns[:last]] + c.turns[last:])


ACTION_MASK = Exercise(
    action_mask,
    "Which tokens did the policy choose?",
    task="""
    A transcript is a list of (role, number of tokens), with the roles "user", "assistant" and
    "tool". Return a bool for each token: True if the policy chose it. Pad on the right with False,
    or cut off the end, to make the length `width`.
    """,
    hints=[
        "The policy reads a tool's output, but did not choose it.",
        "Build a Python list, one turn at a time, then pad it and cut it.",
    ],
    examples=[
        case(turns=[("user", 1), ("assistant", 2), ("tool", 2), ("assistant", 1)], width=width)
        for width in (7, 4)
    ],
    draw=lambda d: case(
        turns=[
            (role, d.random.randint(1, 3))
            for _ in range(d.B)
            for role in (d.pick("user", "tool"), "assistant")
        ],
        width=d.B * d.T,
    ),
    mistakes=[
        Mistake(
            "trains-on-tool-output",
            "You mark the tool's output, which teaches the model to make up results.",
            lambda c: _relabelled(c, tool="assistant"),
        ),
        Mistake(
            "last-turn-only",
            "You mark only the last reply, so the calls that led to it are never reinforced.",
            _last_turn_only,
        ),
    ],
)


def turn_rewards(
    scores: Float[Tensor, "B turns"], mask: Bool[Tensor, "B T"]
) -> Float[Tensor, "B T"]:
    followed = torch.cat([mask[:, 1:], torch.zeros_like(mask[:, :1])], dim=1)
    ends = mask & ~followed
    turn = (ends.cumsum(-1) - 1).clamp(min=0)
    return torch.where(ends, scores.gather(-1, turn), 0)


def _at_turn_starts(c: Call) -> Tensor:
    starts = c.mask & ~torch.nn.functional.pad(c.mask, (1, -1))
    return torch.where(starts, c.scores.gather(-1, (starts.cumsum(-1) - 1).clamp(min=0)), 0)


TURN_REWARDS = Exercise(
    turn_rewards,
    "A reward for each turn",
    task="""
    A turn is an unbroken run of Trues in a row of `mask`. Return per-token rewards that are 0
    except at the last token of each turn: the k-th turn of row b gets `scores[b, k]`. A row may
    have fewer turns than `scores` has columns; the spare scores are junk.
    """,
    hints=[
        "A turn ends where a True is followed by a False, or by the end of the row.",
        "A running count of the ends tells you which turn each one closes.",
    ],
    examples=[case(scores=[[1, 2, 9]], mask=[[1, 1, 0, 0, 1, 1]])],
    draw=lambda d: case(scores=d.normal(d.B, d.T + 1), mask=d.mask),
    mistakes=[
        Mistake(
            "reward-at-turn-start",
            "The score is on a turn's first token, so the rest of the turn gets no credit for it.",
            _at_turn_starts,
        ),
        Mistake(
            "misses-the-last-column",
            "A turn that runs to the last column gets no reward.",
            lambda c: torch.nn.functional.pad(c.right()[:, :-1], (0, 1)),
        ),
    ],
    difficulty=2,
    minutes=12,
    points=2,
)


def debug_tool_loss(
    logp: Float[Tensor, "B T"], advantages: Float[Tensor, " B"], roles: Int[Tensor, "B T"]
) -> Float[Tensor, ""]:
    per_token = core.reinforce_loss(logp, advantages[:, None].expand_as(logp))
    return core.masked_mean(per_token, roles == 1)


DEBUG_TOOL_LOSS = Exercise(
    debug_tool_loss,
    "A model that invents its tool's answers",
    task="""
    `roles` is 0 for padding, 1 for the model's tokens and 2 for the tool's. This should be the
    policy-gradient loss, as a mean over the policy's actions. After training, the model writes
    the calculator's output itself, wrongly. Mend it.
    """,
    hints=["The policy gradient sums over actions. Which tokens are actions?", "Look at the mask."],
    examples=[case(logp=[[-1, -8, -3, -9]], advantages=[2], roles=[[1, 2, 1, 0]])],
    draw=lambda d: case(
        logp=d.logp(),
        advantages=d.normal(d.B),
        roles=torch.where(d.mask, 1, 2 * d.integers(2, d.B, d.T)),
    ),
    gradients=["logp"],
    bug=Bug(
        "trains-on-tool-output",
        "The tool's tokens are trained on as if the policy had chosen them.",
        right="roles == 1",
        wrong="roles != 0",
    ),
    mistakes=[
        Mistake(
            "tool-output-in-denominator",
            "The tool's tokens still count in the mean, so a wordy tool shrinks the gradient.",
            lambda c: c.right() * (c.roles == 1).sum() / (c.roles != 0).sum(),
        )
    ],
)
