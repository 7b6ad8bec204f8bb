"""Mistakes and cases that several exercises share."""

import torch

from rlcourse.grading.spec import Mistake, case

IGNORES_MASK = Mistake(
    "ignores-mask",
    "You ignore the mask, so the junk under it gets into the result.",
    lambda c: c.right(mask=torch.ones_like(c.mask)),
)

GAIN_NOT_LOSS = Mistake(
    "objective-not-loss",
    "You return the objective to maximise. An optimiser minimises, so negate it.",
    lambda c: -c.right(),
)

NO_DISCOUNT = Mistake("no-discount", "You leave out γ.", lambda c: c.right(gamma=1))
NO_BETA = Mistake("no-beta", "You leave out β.", lambda c: c.right(beta=1))

EPISODES = [
    case(rewards=[[1, 2, 8]], mask=[[1, 1, 1]], gamma=0.5),
    case(rewards=[[1, 9, 4, 9]], mask=[[1, 0, 1, 0]], gamma=0.5),
    case(rewards=[[1, 2, 9], [9, 9, 9]], mask=[[1, 1, 0], [0, 0, 0]], gamma=1.0),
]
