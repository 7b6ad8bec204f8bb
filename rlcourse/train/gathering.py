"""The ways a recipe can gather a step's batch. Each is a `Gather`."""

import logging

from rlcourse.core import Batch, Collector, Functions
from rlcourse.train.config import RecipeConfig
from rlcourse.train.parts import Gather, part

__all__ = ["refill"]

log = logging.getLogger(__name__)


class CannotLearn(RuntimeError):
    """The run has to stop, on every process alike, with its weights intact."""


class NoSignal(CannotLearn):
    """Every group's rewards are equal: the task is too hard, or else it is solved."""


def plain(collector: Collector, settings: RecipeConfig, functions: Functions) -> Batch:
    """Whatever the collector brings."""
    return collector.collect()


@part(gives=["greedy"])
def greedy_baseline(collector: Collector, settings: RecipeConfig, functions: Functions) -> Batch:
    """ReMax: each row also gets the return of the greedy answer to its prompt."""
    batch = collector.collect()
    greedy = collector.replay_greedily()
    returns = functions.discounted_return(greedy.rewards, greedy.mask, gamma=settings.gamma)
    if greedy.unscored is not None:
        batch = batch.leave_unscored(greedy.unscored[batch.group])
    return batch.replace(baseline=settings.reward_scale * returns[batch.group])


@part(needs="groups")
def drop(collector: Collector, settings: RecipeConfig, functions: Functions) -> Batch:
    """Drop groups of equal rewards, and sample no others: the rest then weigh more in the mean."""
    batch = collector.collect()
    groups = batch.groups()
    useful = groups[functions.has_signal(batch.rewards_by_group())]
    return batch[useful.flatten() if len(useful) else groups[0]]


@part(needs="groups")
def refill(collector: Collector, settings: RecipeConfig, functions: Functions) -> Batch:
    """DAPO's dynamic sampling: drop groups of equal rewards, and sample until the batch is full."""
    kept: list[Batch] = []
    for _ in range(settings.max_refills):
        batch = collector.collect()
        groups = batch.groups()
        useful = groups[functions.has_signal(batch.rewards_by_group())].flatten()
        missing = len(batch) - sum(map(len, kept))
        if len(useful):
            kept.append(batch[useful[:missing]])
        if len(useful) >= missing:
            return Batch.concat(kept)
    if not kept:
        raise NoSignal(
            f"no group had any signal in {settings.max_refills} batches of {len(groups)} prompts: "
            f"the rewards within each were equal (mean {batch.total_rewards.mean():.3g}). The task "
            "is too hard or too easy for this model; see samples with --dry-run"
        )
    log.warning("Dynamic sampling reached recipe.max_refills, so some steps use a smaller batch.")
    return Batch.concat(kept)


GATHERERS: dict[str, Gather] = {
    "plain": plain,
    "drop": drop,
    "greedy-baseline": greedy_baseline,
    "refill": refill,
}
