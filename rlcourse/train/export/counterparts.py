"""What TRL and verl call each of our built-in parts. One that is not listed cannot be exported."""

from typing import Any, NamedTuple

from rlcourse.errors import UserError
from rlcourse.train.config import Config, RecipeConfig
from rlcourse.train.objectives import cispo_cap

# For each role ("gather", "advantage", "objective") and part, the other trainer's settings.
Table = dict[str, dict[str, dict[str, Any]]]


class Counterparts(NamedTuple):
    """The other trainer's settings for each part of one recipe."""

    gather: dict[str, Any]
    advantage: dict[str, Any]
    objective: dict[str, Any]


def _in_trl(recipe: RecipeConfig) -> Table:
    """An advantage picks one of TRL's trainers. An objective lists the trainers that have it."""
    return {
        "gather": {"plain": {}, "refill": {"inexact": True}},
        "advantage": {
            "group": {"trainer": "GRPO"},
            "gdpo": {"trainer": "GRPO", "multi_objective_aggregation": "normalize_then_sum"},
            "leave-one-out": {"trainer": "RLOO"},
            "none": {},
        },
        "objective": {
            "reinforce": {"RLOO": {}},
            "clipped": {"GRPO": {"importance_sampling_level": "token"}, "RLOO": {}},
            "gspo": {"GRPO": {"importance_sampling_level": "sequence"}, "RLOO": {}},
            "cispo": {"GRPO": {"loss_type": "cispo", "epsilon_high": cispo_cap(recipe)}},
            "sft": {"SFT": {}},
            "bradley-terry": {"Reward": {}},
            "dpo": {"DPO": {}},
        },
    }


def _in_verl(recipe: RecipeConfig) -> Table:
    return {
        "gather": {
            "plain": {},
            "refill": {"algorithm.filter_groups.enable": True},
            "greedy-baseline": {"trainer.use_v1": False},  # the newer one has no greedy rollout
        },
        "advantage": {
            "gae": {"adv_estimator": "gae"},
            "group": {"adv_estimator": "grpo"},
            "leave-one-out": {"adv_estimator": "rloo"},
            "greedy": {"adv_estimator": "remax"},
            "gdpo": {"refused": "the export gives verl only the sum of the rewards"},
            "none": {},
        },
        "objective": {
            "reinforce": {"policy_loss.loss_mode": "gpg"},
            "clipped": {"policy_loss.loss_mode": "vanilla"},
            "gspo": {"policy_loss.loss_mode": "gspo"},
            "cispo": {
                "policy_loss.loss_mode": "cispo",
                "clip_ratio_low": 1.0,
                "clip_ratio_high": cispo_cap(recipe) - 1,
            },
        },
    }


def counterparts(config: Config, target: str) -> Counterparts:
    """A recipe's parts in "trl" or "verl". What changes the algorithm and is lacking is refused."""
    recipe = config.recipe
    table = _in_trl(recipe) if target == "trl" else _in_verl(recipe)
    found, lacking = [], []
    for role in Counterparts._fields:
        name = getattr(recipe, role)
        if name not in table[role]:
            lacking.append(f"recipe.{role}={name}")
        elif reason := table[role][name].get("refused"):
            raise UserError(f"recipe.{role}={name} cannot be exported to {target}: {reason}.")
        else:
            found.append(table[role][name])
    if recipe.aggregation == "prompt-mean":
        lacking.append("recipe.aggregation=prompt-mean")
    if config.sampler.is_server:
        raise UserError("A config is exported to train on-policy. Add sampler=vllm sampler.lag=0.")
    if config.sampler.lag:
        lacking.append(f"sampler.lag={config.sampler.lag}")
    if lacking:
        trainer, other = ("TRL", "verl") if target == "trl" else ("verl", "trl")
        raise UserError(
            f"{trainer} has no trainer for {recipe.name}: it lacks {' and '.join(lacking)}. "
            f"See if --to {other} has one."
        )
    return Counterparts(*found)
