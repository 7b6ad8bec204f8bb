"""A config as a command for verl."""

import json
import shlex
import sys
from typing import Any

from rlcourse.errors import UserError
from rlcourse.train.config import Config
from rlcourse.train.config.trees import leaves
from rlcourse.train.export.common import (
    Exported,
    comments,
    differences,
    task_settings,
    template_options,
)
from rlcourse.train.export.counterparts import counterparts
from rlcourse.train.hardware.gpus import GPU_MICRO_TOKENS
from rlcourse.train.recipe_parts import RecipeParts

NO_DUAL_CLIP = 1e6  # verl's cannot be turned off
CARRIED = """
    seed steps checkpoint_every keep_checkpoints trackers strategy batch eval.every eval.temperature
    sampler.name sampler.temperature sampler.max_tokens sampler.tensor_parallel sampler.memory_share
    optimizer.lr optimizer.critic_lr optimizer.warmup_steps optimizer.betas optimizer.weight_decay
    optimizer.max_grad_norm model.path model.critic model.lora model.gradient_checkpointing
    recipe.gather recipe.advantage recipe.objective recipe.aggregation
    recipe.gamma recipe.lam recipe.scale_by_std recipe.clip_low recipe.clip_high recipe.dual_clip
    recipe.value_clip recipe.entropy_bonus recipe.kl_loss recipe.kl_estimator recipe.kl_reward
    recipe.kl_target recipe.kl_horizon recipe.importance_cap recipe.importance_mask
"""

SCRIPT = """\
#!/usr/bin/env bash
# Written by `rlcourse export` for verl 0.9.1. Run it in verl's environment. rlcourse needs a newer
# transformers than verl allows, so it stays in its own, whose Python RLCOURSE_PYTHON names.
{differences}
set -euo pipefail
RLCOURSE_PYTHON=${{RLCOURSE_PYTHON:-{python}}}
mkdir -p {folder}
cd {folder}

cat >task.py <<'PYTHON'
from rlcourse.train.export.handover import Handover

task = Handover({task!r})
PYTHON
"$RLCOURSE_PYTHON" -c 'from task import task; task.write_verl_files(".")'

python -m verl.trainer.main_ppo \\
    data.train_files="'$PWD/train.parquet'" \\
    data.val_files="'$PWD/test.parquet'" \\
    reward.custom_reward_function.path="'$PWD/reward.py'" \\
    trainer.default_local_dir="'$PWD/checkpoints'" \\
{arguments}
    "$@"
"""


def to_verl(config: Config) -> Exported:
    """A script that writes the data and the reward function, and starts verl's trainer."""
    recipe = config.recipe
    gather, advantage, objective = counterparts(config, "verl")
    if any(source.model for source in config.reward.functions):
        raise UserError("Only reward functions are exported to verl, and this has a reward model.")
    tree: dict[str, Any] = {
        "data": _data(config),
        "algorithm": _algorithm(config),
        "actor_rollout_ref": _actor_and_rollout(config),
        "trainer": _trainer(config),
    }
    tree["algorithm"] |= advantage
    tree["actor_rollout_ref"]["actor"] |= objective
    tree |= gather
    carried = CARRIED.split()
    if config.optimizer.schedule == "cosine":
        carried.append("optimizer.schedule")
    found = ["it evaluates on all held-out problems, and draws other random numbers"]
    if RecipeParts(recipe).needs_critic:
        tree["critic"] = _critic(config)
        carried.append("recipe.whiten_advantages")
        if not recipe.whiten_advantages:
            found.append("verl always whitens GAE's advantages")
    if "algorithm.filter_groups.enable" in gather:
        carried.append("recipe.max_refills")
        found.append(
            f"recipe.max_refills={recipe.max_refills} is ignored: verl refills without limit"
        )
    if "trainer.use_v1" in gather:
        found.append("ReMax runs in verl's older trainer, which verl has deprecated")
    found = differences(config, carried) + found
    pairs = list(leaves(tree))
    for key, value in leaves(template_options(config)):
        as_json = json.dumps(value, ensure_ascii=False)
        pairs.append((f"+data.apply_chat_template_kwargs.{key}", as_json))
    script = SCRIPT.format(
        differences=comments(found),
        folder=shlex.quote(f"{config.out or 'runs/' + recipe.name}-verl"),
        python=shlex.quote(sys.executable),
        task=task_settings(config),
        arguments="\n".join(f"    {shlex.quote(f'{k}={v}')} \\" for k, v in pairs),
    )
    return Exported(script, found)


def _data(config: Config) -> dict[str, Any]:
    return {
        "train_batch_size": config.batch.prompts,
        "max_prompt_length": config.data.max_prompt_tokens,
        "max_response_length": config.sampler.max_tokens,
        "shuffle": config.data.shuffle,
        "seed": config.seed,
    }


def _algorithm(config: Config) -> dict[str, Any]:
    recipe = config.recipe
    settings: dict[str, Any] = {
        "gamma": recipe.gamma,
        "lam": recipe.lam,
        "norm_adv_by_std_in_grpo": recipe.scale_by_std,
        "use_kl_in_reward": bool(recipe.kl_reward),
    }
    if recipe.kl_reward:
        settings["kl_ctrl.kl_coef"] = recipe.kl_reward
    if recipe.kl_target:
        adaptive = {"type": "adaptive", "target_kl": recipe.kl_target, "horizon": recipe.kl_horizon}
        settings["kl_ctrl"] = adaptive
    bounds = recipe.importance_mask and json.dumps("{:g}_{:g}".format(*recipe.importance_mask))
    if cap := recipe.importance_cap or bounds:
        settings["rollout_correction"] = {"rollout_is": "token", "rollout_is_threshold": cap}
    return settings


def _actor_and_rollout(config: Config) -> dict[str, Any]:
    recipe, batch, sampler = config.recipe, config.batch, config.sampler
    longest = config.data.max_prompt_tokens + sampler.max_tokens
    actor = {
        "strategy": "fsdp2",
        "optim": _optimizer(config, config.optimizer.lr),
        "ppo_mini_batch_size": batch.prompts // batch.mini_batches,  # verl counts prompts
        "ppo_epochs": batch.epochs,
        "use_dynamic_bsz": True,
        "ppo_max_token_len_per_gpu": max(batch.micro_tokens or GPU_MICRO_TOKENS, longest),
        "loss_agg_mode": recipe.aggregation,
        "clip_ratio_low": recipe.clip_low,
        "clip_ratio_high": recipe.clip_high,
        "clip_ratio_c": recipe.dual_clip or NO_DUAL_CLIP,
        "entropy_coeff": recipe.entropy_bonus,
        "use_kl_loss": bool(recipe.kl_loss),
        "kl_loss_coef": recipe.kl_loss,
        "kl_loss_type": recipe.kl_estimator,
    }
    if recipe.aggregation == "seq-mean-token-sum-norm":  # or it divides by the padded width
        actor["loss_scale_factor"] = sampler.max_tokens
    rollout = {
        "name": "vllm",
        "n": batch.group_size,
        "temperature": sampler.temperature,
        "tensor_model_parallel_size": sampler.tensor_parallel,
        "gpu_memory_utilization": sampler.memory_share,
        "val_kwargs.temperature": config.eval.temperature,
        "val_kwargs.do_sample": config.eval.temperature > 0,
    }
    return {"model": _model(config, config.model.path), "actor": actor, "rollout": rollout}


def _critic(config: Config) -> dict[str, Any]:
    rate = config.optimizer.critic_lr
    return {
        "strategy": "fsdp2",
        "model": _model(config, config.model.critic or config.model.path),
        "optim": _optimizer(config, config.optimizer.lr if rate is None else rate),
        "cliprange_value": config.recipe.value_clip or 1e6,
    }


def _model(config: Config, path: str) -> dict[str, Any]:
    settings = {
        "path": json.dumps(path, ensure_ascii=False),
        "enable_gradient_checkpointing": config.model.gradient_checkpointing,
    }
    if lora := config.model.lora:
        settings |= {"lora_rank": lora.rank, "lora_alpha": f"{lora.alpha:g}"}
        settings["target_modules"] = json.dumps(lora.targets)
    return settings


def _optimizer(config: Config, rate: float) -> dict[str, Any]:
    optimizer = config.optimizer
    return {
        "lr": rate,
        "lr_warmup_steps": optimizer.warmup_steps,
        "lr_scheduler_type": "cosine" if optimizer.schedule == "cosine" else "constant",
        "betas": json.dumps(optimizer.betas),
        "weight_decay": optimizer.weight_decay,
        "clip_grad": optimizer.max_grad_norm or 1e9,
    }


def _trainer(config: Config) -> dict[str, Any]:
    count = config.planned_processes
    nodes = count // 8 if count % 8 == 0 else 1
    return {
        "nnodes": nodes,
        "n_gpus_per_node": count // nodes,
        "total_training_steps": config.steps,
        "total_epochs": config.steps,  # at least enough
        "test_freq": config.eval.every or -1,
        "save_freq": config.checkpoint_every or -1,
        "max_actor_ckpt_to_keep": config.keep_checkpoints,
        "logger": json.dumps(["console", *config.trackers]),
    }
