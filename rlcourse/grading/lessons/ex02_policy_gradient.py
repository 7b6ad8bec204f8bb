"""Lesson 02: the policy gradient theorem."""

import torch
import torch.nn.functional as F
from jaxtyping import Float, Int
from torch import Tensor

from rlcourse import core
from rlcourse.grading.lessons.common import EPISODES, GAIN_NOT_LOSS, IGNORES_MASK, NO_DISCOUNT
from rlcourse.grading.spec import Bug, Exercise, Mistake, case

DISCOUNTED_RETURN = Exercise(
    core.discounted_return,
    "The return of an episode",
    task="""
    G = Σ_t γ^t r_t for each row, where t counts the unmasked steps from 0. A masked step is
    skipped: it adds nothing and does not discount what follows. An empty row gives 0.
    """,
    hints=[
        "The first reward is not discounted at all.",
        "`mask.cumsum(-1) - 1` numbers the unmasked steps 0, 1, 2, …",
    ],
    examples=EPISODES,
    draw=lambda d: case(rewards=d.padded(), mask=d.mask, gamma=d.pick(0.5, 0.9)),
    mistakes=[
        IGNORES_MASK,
        NO_DISCOUNT,
        Mistake(
            "discounts-the-first-reward",
            "You count t from 1, so even the first reward is discounted.",
            lambda c: c.gamma * c.right(),
        ),
        Mistake(
            "discounts-backwards",
            "You discount the early rewards most. `G = r + γ G` must run from the last step back.",
            lambda c: c.right(rewards=c.rewards.flip(-1), mask=c.mask.flip(-1)),
        ),
        Mistake(
            "discounts-across-gaps",
            "Masked steps discount what follows them. They are not steps of the policy: skip them.",
            lambda c: c.right(rewards=c.rewards * c.mask, mask=torch.ones_like(c.mask)),
        ),
    ],
)


def softmax_score(logits: Float[Tensor, "B V"], actions: Int[Tensor, " B"]) -> Float[Tensor, "B V"]:
    # log π(a) = z_a − log Σ_j exp z_j, so ∂/∂z_j = 1[j = a] − π(j)
    return F.one_hot(actions, logits.shape[-1]) - logits.softmax(-1)


SOFTMAX_SCORE = Exercise(
    softmax_score,
    "The score function, by hand",
    task="""
    For π = softmax(logits), return the gradient of log π(action) with respect to the logits, for
    each row. Derive it on paper: it needs no autograd.
    """,
    hints=[
        "log π(a) = z_a − log Σ_j exp z_j. Differentiate each term by z_j.",
        "The first term gives a one-hot vector, and the second gives π itself.",
    ],
    examples=[case(logits=[[0, 0, 0, 0]], actions=[1])],
    draw=lambda d: case(logits=d.normal(d.B, d.V), actions=d.integers(d.V, d.B)),
    mistakes=[
        Mistake(
            "cross-entropy-gradient",
            "That is the gradient of the cross-entropy, −log π. The sign is reversed.",
            lambda c: -c.right(),
        ),
        Mistake(
            "gradient-of-probability",
            "That is the gradient of π(a), not of log π(a).",
            lambda c: c.right() * core.log_probs(c.logits, c.actions).exp()[:, None],
        ),
        Mistake(
            "chosen-logit-only",
            "Only the chosen logit moves. The others appear in the normaliser, so they move too.",
            lambda c: c.right().clamp(min=0),
        ),
    ],
    minutes=10,
)

REINFORCE_LOSS = Exercise(
    core.reinforce_loss,
    "A loss whose gradient is the policy gradient",
    task="""
    Return a loss for each step, to minimise, whose gradient is −A ∇ log π: the advantage times
    the log-prob, negated. The advantages are constants: no gradient may flow into them.
    """,
    hints=["It is one product and one sign.", "`advantages.detach()` makes a constant."],
    examples=[case(logp=[[-1, -2]], advantages=[[3, -1]])],
    draw=lambda d: case(logp=d.logp(), advantages=d.normal(d.B, d.T)),
    gradients=["logp", "advantages"],
    mistakes=[
        GAIN_NOT_LOSS,
        Mistake(
            "probability-not-log",
            "You use π where log π belongs. Sampling has already weighted each action by π.",
            lambda c: c.right(logp=c.logp.exp()),
        ),
        Mistake(
            "advantages-not-detached",
            "Gradient flows into the advantages, so a critic would learn to flatter the policy.",
            lambda c: -c.advantages * c.logp,
        ),
    ],
    minutes=3,
)


def debug_bandit_loss(
    logits: Float[Tensor, "B V"], actions: Int[Tensor, " B"], rewards: Float[Tensor, " B"]
) -> Float[Tensor, ""]:
    logp = logits.log_softmax(-1)
    chosen = logp.gather(-1, actions[:, None]).squeeze(-1)
    return -(rewards * chosen).mean()


DEBUG_BANDIT_LOSS = Exercise(
    debug_bandit_loss,
    "A bandit that learns nothing",
    task="""
    This should be the mean over the B pulls of −reward × log π(action). It runs with no error,
    yet good and bad arms are reinforced alike. Mend it.
    """,
    hints=["Print the shape of everything.", "What shape is a (B,) tensor times a (B, 1) one?"],
    examples=[case(logits=[[0, 1, 2], [0, 1, 2]], actions=[0, 2], rewards=[1, 0])],
    draw=lambda d: case(
        logits=d.normal(d.B, d.V), actions=d.integers(d.V, d.B), rewards=d.normal(d.B)
    ),
    gradients=["logits"],
    bug=Bug(
        "broadcast-to-a-square",
        "(B,) times (B, 1) broadcasts to (B, B): every action is credited with every reward.",
        right=".squeeze(-1)",
        wrong="",
    ),
    mistakes=[GAIN_NOT_LOSS],
)
