"""The ways a recipe can turn a batch's rewards into advantages.

Each is an `Advantage`: it gives the batch back with `advantages`, one for each token or one for
each row. The recipe then spreads a row's advantage over its tokens.
"""

from collections.abc import Callable
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor

from rlcourse import core
from rlcourse.core import Batch, Functions
from rlcourse.core.advantages import maxrl_advantages
from rlcourse.errors import UserError
from rlcourse.train.config import RecipeConfig
from rlcourse.train.parts import Advantage, part

__all__ = ["top_k"]


def by_group(
    batch: Batch, compare: Callable[[Tensor], Tensor], returns: Tensor | str | None = None
) -> Float[Tensor, " B"]:
    """Each row's advantage, where `compare` maps a (prompts, group) table of returns to advantages.

    The returns are by default the rows' total rewards. Unscored rows are left out of the table.
    A name picks one of `batch.reward_parts`, less the rows to which that reward does not apply.
    """
    if isinstance(returns, str):
        if returns not in batch.reward_parts:
            names = ", ".join(batch.reward_parts)
            raise UserError(f'by_group: no reward is named "{returns}". The rewards are: {names}.')
        returns = batch.reward_parts[returns]
        batch = batch.leave_unscored(returns.isnan())
    elif returns is None:
        returns = batch.total_rewards
    groups = batch.groups()
    advantages = torch.zeros_like(returns)
    scored = batch.scored[groups]
    sizes = scored.sum(1, keepdim=True)
    for size in set(sizes.flatten().tolist()) - {0, 1}:
        rows = groups[scored & (sizes == size)].view(-1, size)
        advantages[rows] = compare(returns[rows]).to(returns.dtype)
    return advantages


def _returns(batch: Batch, settings: RecipeConfig, functions: Functions) -> Float[Tensor, " B"]:
    return functions.discounted_return(batch.rewards, batch.mask, gamma=settings.gamma)


def whole_return(batch: Batch, settings: RecipeConfig, functions: Functions) -> Batch:
    """Every action gets its episode's return."""
    return batch.replace(advantages=_returns(batch, settings, functions))


def reward_to_go(batch: Batch, settings: RecipeConfig, functions: Functions) -> Batch:
    """Every action gets the rewards that follow it."""
    advantages = functions.reward_to_go(batch.rewards, batch.mask, gamma=settings.gamma)
    return batch.replace(advantages=advantages)


@part(needs="critic")
def gae(batch: Batch, settings: RecipeConfig, functions: Functions) -> Batch:
    """Advantages from the critic. Truncation bootstraps, and termination does not."""
    last = None if batch.last_value is None else torch.where(batch.truncated, batch.last_value, 0)
    gamma, lam = settings.gamma, settings.lam
    advantages, returns = functions.gae(
        batch.rewards, batch.values, batch.mask, gamma=gamma, lam=lam, last_value=last
    )
    return batch.replace(advantages=advantages, returns=returns)


@part(needs="groups")
def group(batch: Batch, settings: RecipeConfig, functions: Functions) -> Batch:
    """Against the group's mean."""
    returns = _returns(batch, settings, functions)
    compare = partial(functions.group_advantages, scale_by_std=settings.scale_by_std)
    return batch.replace(advantages=by_group(batch, compare, returns))


@part(needs="groups")
def group_batch_std(batch: Batch, settings: RecipeConfig, functions: Functions) -> Batch:
    """Against the group's mean, over the std of the whole batch's advantages (ScaleRL)."""
    returns = _returns(batch, settings, functions)
    centred = by_group(batch, partial(functions.group_advantages, scale_by_std=False), returns)
    std = centred[batch.scored].std().nan_to_num()
    return batch.replace(advantages=centred / (std + 1e-6))


@part(needs="groups")
def leave_one_out(batch: Batch, settings: RecipeConfig, functions: Functions) -> Batch:
    """Against the mean of the rest of the group."""
    returns = _returns(batch, settings, functions)
    return batch.replace(advantages=by_group(batch, functions.leave_one_out_advantages, returns))


@part(needs="groups")
def maxrl(batch: Batch, settings: RecipeConfig, functions: Functions) -> Batch:
    """Against the group's mean, over that mean: a rare success counts for most."""
    returns = _returns(batch, settings, functions)
    if returns.min() < 0:
        raise UserError("MaxRL divides by a group's mean, so it needs rewards of 0 or more.")
    return batch.replace(advantages=by_group(batch, maxrl_advantages, returns))


@part(needs="groups")
def gdpo(batch: Batch, settings: RecipeConfig, functions: Functions) -> Batch:
    """Each reward against its own mean and std in the group, and then their weighted sum."""
    rewards = torch.stack(list(batch.reward_parts.values()), dim=-1)
    rewards = torch.where(batch.scored[:, None], rewards, torch.nan)
    weights = torch.stack([batch.reward_weights[name] for name in batch.reward_parts], dim=-1)
    groups = batch.groups()
    advantages = rewards.new_zeros(len(batch))
    advantages[groups] = core.gdpo_advantages(rewards[groups], weights[groups])
    return batch.replace(advantages=advantages)


@part(needs="greedy")
def greedy(batch: Batch, settings: RecipeConfig, functions: Functions) -> Batch:
    """Against the greedy answer."""
    assert batch.baseline is not None
    returns = _returns(batch, settings, functions)
    groups = batch.groups()
    advantages = torch.empty_like(returns)
    advantages[groups] = functions.remax_advantages(returns[groups], batch.baseline[groups[:, 0]])
    return batch.replace(advantages=advantages)


@part(needs="teacher")
def teacher(batch: Batch, settings: RecipeConfig, functions: Functions) -> Batch:
    """On-policy distillation: a token is good if the teacher finds it likelier than we did."""
    assert batch.teacher_logp is not None and batch.sampler_logp is not None
    return batch.replace(advantages=batch.teacher_logp - batch.sampler_logp)


@part(needs="groups")
def top_k(batch: Batch, settings: RecipeConfig, functions: Functions) -> Batch:
    """Imitate each group's best k and drop the rest. A group of equal rewards has no best."""

    def keep(rewards: Tensor) -> Tensor:
        above_worst = rewards > rewards.amin(-1, keepdim=True)
        return functions.top_k_mask(rewards, settings.top_k) & above_worst

    kept = by_group(batch, keep, _returns(batch, settings, functions))[:, None] * batch.mask
    return batch.replace(advantages=kept, loss_mask=batch.loss_mask & (kept != 0))


def none(batch: Batch, settings: RecipeConfig, functions: Functions) -> Batch:
    """Written examples need no advantages."""
    return batch


ESTIMATORS: dict[str, Advantage] = {
    "return": whole_return,
    "reward-to-go": reward_to_go,
    "gae": gae,
    "group": group,
    "group-batch-std": group_batch_std,
    "leave-one-out": leave_one_out,
    "maxrl": maxrl,
    "gdpo": gdpo,
    "greedy": greedy,
    "teacher": teacher,
    "top-k": top_k,
    "none": none,
}
