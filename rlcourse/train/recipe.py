"""A recipe at work: gather a batch, shape its rewards, find advantages, and give a loss."""

import logging
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from rlcourse.core import Batch, Collector, Functions, Scores, Totals, masked_mean
from rlcourse.core.masked import prompt_weights
from rlcourse.core.table import LIBRARY
from rlcourse.errors import UserError
from rlcourse.train.algorithms import RECIPES
from rlcourse.train.config import RecipeConfig
from rlcourse.train.estimators import ESTIMATORS
from rlcourse.train.gathering import GATHERERS
from rlcourse.train.objectives import OBJECTIVES
from rlcourse.train.recipe_parts import Part, RecipeParts
from rlcourse.usercode.objects import function_name

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Recipe:
    """Settings, and the table of functions that carries them out."""

    settings: RecipeConfig
    max_length: int  # the limit on a row's length
    functions: Functions = LIBRARY

    @classmethod
    def named(
        cls, name: str, *, max_length: int, functions: Functions = LIBRARY, **changes: Any
    ) -> "Recipe":
        """One of `RECIPES`, with any settings changed. A part may be given as its function."""
        changes = {key: function_name(x) if callable(x) else x for key, x in changes.items()}
        settings = RecipeConfig(name=name, **RECIPES[name] | changes)
        recipe = cls(settings, max_length, functions)
        recipe.parts.check()
        return recipe

    @cached_property
    def parts(self) -> RecipeParts:
        """What the settings name. A user's file is read once, so an edit changes no running run."""
        return RecipeParts(self.settings)

    def gather(self, collector: Collector) -> Batch:
        """The rows to learn from in one step."""
        gather = GATHERERS.get(self.settings.gather) or self.parts.gather.own.gather
        return gather(collector, self.settings, self.functions)

    def shape(self, batch: Batch, kl_coef: float = 0.0) -> Batch:
        """Add the length and KL penalties to the rewards, and narrow the loss mask."""
        settings, functions, mask = self.settings, self.functions, batch.mask
        if not batch.reward_parts:  # as in Gymnasium, which has one reward
            batch = batch.with_reward_part("reward", batch.total_rewards)
        rewards = batch.rewards * settings.reward_scale
        weights = {
            name: weight * settings.reward_scale for name, weight in batch.reward_weights.items()
        }
        batch = batch.replace(reward_weights=weights)
        if settings.overlong_buffer:
            lengths, buffer = batch.size - batch.shared, settings.overlong_tokens(self.max_length)
            penalty = functions.soft_overlong_penalty(
                lengths, max_length=self.max_length, buffer=buffer
            )
            rewards = rewards + functions.place_at_last(penalty, mask)
            batch = batch.with_reward_part("overlong-penalty", penalty)
        if kl_coef:
            rewards = functions.kl_penalised_rewards(
                rewards, batch.old_logp, batch.ref_logp, mask, beta=kl_coef
            )
        if settings.whiten_rewards:
            scored = mask & batch.scored[:, None]
            rewards = functions.whiten(rewards, scored) + masked_mean(rewards, scored) * scored
        loss_mask = batch.loss_mask
        if settings.mask_overlong:
            loss_mask = loss_mask & ~batch.truncated[:, None]
        return batch.replace(rewards=rewards, loss_mask=loss_mask)

    def advantages(self, batch: Batch) -> Batch:
        """Add each action's advantage, and the critic's targets if there is a critic."""
        settings, functions = self.settings, self.functions
        advantage = ESTIMATORS.get(settings.advantage) or self.parts.advantage.own.advantage
        batch = advantage(batch, settings, functions)
        if not self.parts.supervised:
            batch = batch.replace(advantages=_for_each_token(batch, self.parts.advantage))
        if self.parts.needs_critic and batch.returns is None:
            returns = functions.reward_to_go(batch.rewards, batch.mask, gamma=settings.gamma)
            batch = batch.replace(returns=returns)
        if settings.whiten_advantages:
            batch = batch.replace(advantages=functions.whiten(batch.advantages, batch.loss_mask))
        if settings.aggregation == "prompt-mean":
            batch = batch.replace(weights=prompt_weights(batch.loss_mask, batch.group))
        return batch

    def totals(self, loss_mask: Tensor, group: Tensor | None = None) -> Totals:
        """A mini-batch's denominators. The mean over prompts needs its rows' `group`."""
        totals = Totals(*self.functions.whole_batch_totals(loss_mask, max_length=self.max_length))
        if self.settings.aggregation != "prompt-mean":
            return totals
        assert group is not None  # the weights of a prompt's tokens add up to 1
        return totals._replace(tokens=len(group[loss_mask.any(-1)].unique()))

    def has_gradient(self, batch: Batch) -> Tensor:
        """Which rows can move a weight. Leaving out the others changes no gradient."""
        settings, counted = self.settings, batch.loss_mask
        other_terms = settings.kl_loss or settings.entropy_bonus or self.parts.needs_critic
        if settings.skip_zero_advantage and self.parts.objective.facts.skips and not other_terms:
            counted = counted & (batch.advantages != 0)
        return counted.any(-1)

    def loss(
        self, scores: Scores, batch: Batch, totals: Totals
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """A micro-batch's share of its mini-batch's loss, and of each term, for the log."""
        settings, functions = self.settings, self.functions
        scores, batch = _clean(scores, batch)

        # The main loss, such as `objectives.clipped`: one number for each token, or for each pair.
        objective = OBJECTIVES.get(settings.objective) or self.parts.objective.own.objective
        losses = objective(scores, batch, settings, functions)
        _check_losses(losses, scores, batch, self.parts)
        if self.parts.paired:
            loss = torch.where(batch.loss_mask[0::2].any(-1), losses, 0).sum()
            loss = loss / max(totals.sequences // 2, 1)
        else:
            loss = self._aggregate(self._off_policy_weights(batch) * losses, batch, totals)
        terms = {"loss/policy": loss}

        # The other terms are averaged in the same way, and added with their weights.
        if self.parts.needs_critic:
            errors = functions.value_loss(
                scores.values, batch.returns, old_values=batch.values, clip=settings.value_clip
            )
            terms["loss/value"] = self._aggregate(errors, batch, totals)
            loss = loss + settings.value_weight * terms["loss/value"]
        if settings.kl_loss:
            kl = functions.kl_estimate(scores.logp, batch.ref_logp, settings.kl_estimator)
            terms["loss/kl"] = self._aggregate(kl, batch, totals)
            loss = loss + settings.kl_loss * terms["loss/kl"]
        if settings.entropy_bonus and scores.entropy is not None:
            loss = loss - settings.entropy_bonus * self._aggregate(scores.entropy, batch, totals)
        terms["loss/total"] = loss
        return loss, {name: term.detach() for name, term in terms.items()}

    def _aggregate(self, per_token: Tensor, batch: Batch, totals: Totals) -> Tensor:
        """One number from a number for each token, as `recipe.aggregation` says."""
        mode = self.settings.aggregation
        if mode == "prompt-mean":
            assert batch.weights is not None
            per_token, mode = batch.weights[:, None] * per_token, "token-mean"
        return self.functions.aggregate(per_token, batch.loss_mask, mode, **totals._asdict())

    def _off_policy_weights(self, batch: Batch) -> Tensor | float:
        """What corrects for a sampler that differs from the old policy."""
        settings, logp = self.settings, (batch.old_logp, batch.sampler_logp)
        if settings.importance_cap:
            return self.functions.importance_weights(*logp, cap=settings.importance_cap)
        if settings.importance_mask:
            low, high = settings.importance_mask
            return self.functions.masked_importance_weights(*logp, low=low, high=high)
        return 1.0


def _check_losses(losses: Any, scores: Scores, batch: Batch, parts: RecipeParts) -> None:
    """Refuse what a user's objective, or a learner's function, would get wrong in silence."""
    each, shape = ("pair", (len(batch) // 2,)) if parts.paired else ("token", batch.mask.shape)
    if not (isinstance(losses, Tensor) and losses.shape == shape):
        raise UserError(
            f"{parts.objective.key} must return a loss for each {each}, of shape {tuple(shape)}; "
            f"the recipe masks and averages them. It returned {_described(losses)}."
        )
    if scores.logp.requires_grad and not losses.requires_grad:
        raise UserError(
            f"{parts.objective.key} returned a loss with no gradient. It must depend on "
            "scores.logp, and not only through .detach(); all that is in the batch is a constant."
        )


def _for_each_token(batch: Batch, part: Part) -> Tensor:
    """The batch's advantages on each token that the policy chose, and 0 elsewhere."""
    advantages = batch.advantages
    rows, tokens = batch.mask.shape
    shapes = (rows,), (rows, 1), (rows, tokens)
    if not (isinstance(advantages, Tensor) and advantages.shape in shapes):
        raise UserError(
            f"{part.key} must return an advantage for each token, of shape {(rows, tokens)}, or "
            f"for each row, {(rows,)}. It returned {_described(advantages)}."
        )
    advantages = advantages.detach().reshape(rows, -1).to(batch.rewards.dtype)
    advantages = torch.where(batch.mask & batch.scored[:, None], advantages, 0)
    if not advantages.isfinite().all():
        message = "%s gave a NaN or infinite advantage. Does it divide by a spread that can be 0?"
        log.warning(message, part.key)
    return advantages


def _described(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"the shape {tuple(value.shape)}"
    return repr(type(value).__name__)


def _clean(scores: Scores, batch: Batch) -> tuple[Scores, Batch]:
    """Stop gradients at the mask, so that a NaN under it cannot reach a weight."""
    logp, entropy, values = (
        None if x is None else torch.where(batch.loss_mask, x, 0)
        for x in (scores.logp, scores.entropy, scores.values)
    )
    assert logp is not None
    if batch.old_logp is None:  # a single update: the old policy is this one
        batch = batch.replace(old_logp=logp.detach())
    return Scores(logp, entropy, values, scores.last_value), batch
