"""Stopping a run whose sampler does not have the trainer's weights.

Both give a log-prob to every sampled token. With the same weights they differ by rounding: about
1e-5 a token in fp32 and 0.01 in bf16. With wrong weights they differ by about 1, and the run would
learn from another model's samples as if they were its own.
"""

import torch
from jaxtyping import Float
from torch import Tensor

from rlcourse.core import Batch
from rlcourse.errors import ServerFailed, UserError
from rlcourse.train.config import Config
from rlcourse.train.learner import Learner
from rlcourse.train.worlds.world import Overlap

LIMITS = {torch.float32: 0.05, torch.bfloat16: 0.25}  # of the mean gap, at a temperature of 1
FRESH_ROWS, CONFIRMING_ROWS = 4, 128


def may_be_stale(config: Config) -> bool:
    """Whether the trained batch may be old on purpose: by a lag, or by a user's own `gather`."""
    return config.sampler.lag > 0 or ":" in config.recipe.gather


def check_gap(gap: float, learner: Learner, step: int) -> None:
    """Refuse a mean gap that rounding cannot explain."""
    if learner.config.is_gym:  # the policy itself samples
        return
    if gap > _limit(learner):
        other = "model.fast=false" if learner.config.sampler.name == "torch" else "sampler=torch"
        raise UserError(
            f"In step {step} {_difference(gap, learner)}. So the samples are not the "
            f"policy's, and the step was not saved. Try {other}. If you gave a `log_probs` "
            "function of your own, check that first."
        )


def check_fresh_samples(fresh: Batch, learner: Learner, step: int) -> None:
    """The same for a few rows that were just sampled, where the trained batch may be stale."""
    if not learner.config.is_gym:
        rows = fresh[list(range(min(len(fresh), FRESH_ROWS)))]
        check_gap(float(_gaps(rows, learner).mean()), learner, step)


def check_reload(overlap: Overlap, learner: Learner) -> float:
    """The gap on tokens that a server wrote just after it took new weights.

    A server can say that it has loaded them, and have others. Each process takes its own probe,
    since each node has its own server. In bf16 one odd token can spoil a small probe, so a larger
    one has the last word.
    """
    for rows in (FRESH_ROWS, CONFIRMING_ROWS):
        probes = learner.processes.gather([overlap.probe(rows)])
        by_process = _gaps(Batch.concat(probes), learner).view(len(probes), rows).mean(-1)
        gap = float(by_process.max())
        if gap <= _limit(learner):
            return gap
    raise ServerFailed(
        f"The vLLM server took the new weights wrongly: {_difference(gap, learner)}. Nothing "
        "that it wrote with them was trained on. Try sampler=vllm or sampler=torch."
    )


def _gaps(rows: Batch, learner: Learner) -> Float[Tensor, " B"]:
    """Each row's mean gap, weighted so that the mean of these is the mean over all tokens."""
    logp = learner.score_with(learner.world.policy, rows).logp
    gaps = torch.where(rows.mask, logp - rows.sampler_logp, 0).abs()
    return gaps.sum(-1) * len(rows) / rows.mask.sum()


def _limit(learner: Learner) -> float:
    dtype = getattr(learner.world.policy, "dtype", torch.float32)
    return LIMITS[dtype] / min(learner.config.sampler.temperature, 1)  # a low one magnifies errors


def _difference(gap: float, learner: Learner) -> str:
    return (
        f"the sampler's and the trainer's log-probs differ by {gap:.2g} a token, "
        f"where rounding explains at most {_limit(learner):.2g}"
    )
