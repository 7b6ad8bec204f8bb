"""A config as a script for TRL."""

from pprint import pformat
from typing import Any

from rlcourse.errors import UserError
from rlcourse.train.config import Config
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
from rlcourse.train.worlds.responders import load_environments

LOSS_TYPES = {
    "token-mean": "dapo",
    "seq-mean-token-mean": "grpo",
    "seq-mean-token-sum-norm": "dr_grpo",
}
CARRIED = """
    seed steps checkpoint_every keep_checkpoints trackers batch.prompts batch.group_size
    batch.micro_tokens sampler.max_tokens optimizer.lr optimizer.schedule optimizer.warmup_steps
    optimizer.betas optimizer.eps optimizer.weight_decay optimizer.max_grad_norm model.path
    model.precision model.lora model.gradient_checkpointing recipe.advantage recipe.objective
"""

SCRIPT = """\
# Written by `rlcourse export` for TRL 1.20. Launch it on {processes} process(es).
{differences}
{imports}

from rlcourse.train.export.handover import Handover

# The problems and rewards. The recipe named here only says which columns to read.
task = Handover(
    {task}
)
args = {kind}Config(
{arguments}
)
trainer = {kind}Trainer(
{trainer}
)
trainer.train()
trainer.save_model()
"""


class Code(str):
    """An expression, to be written without quotes."""

    def __repr__(self) -> str:
        return str(self)


def to_trl(config: Config) -> Exported:
    """A script for the TRL trainer that has the recipe's advantage and loss."""
    recipe, supervised = config.recipe, RecipeParts(config.recipe).supervised
    gather, advantage, objective = counterparts(config, "trl")
    kind = next(iter(objective)) if supervised else advantage["trainer"]
    if kind not in objective:
        raise UserError(f"TRL's {kind} trainer has no recipe.objective={recipe.objective}.")
    translate = {"GRPO": _grpo, "RLOO": _rloo}.get(kind, _supervised)
    arguments, carried = translate(config)
    if "loss_type" in objective[kind] and recipe.aggregation != "token-mean":
        raise UserError(f"TRL has recipe.objective={recipe.objective} only with the token mean.")
    arguments |= {key: value for key, value in advantage.items() if key != "trainer"}
    arguments |= objective[kind]
    if kind == "DPO":
        arguments["beta"] = recipe.dpo_beta
    if not gather.get("inexact"):
        carried.append("recipe.gather")
    imports = ["import torch", f"from trl import {kind}Config, {kind}Trainer"]
    trainer: dict[str, Any] = {"model": config.model.path, "args": Code("args")}
    trainer["train_dataset"] = Code("task.trl_dataset()")
    if not supervised:
        _add_rewards(config, arguments, trainer, imports)
        carried.append("recipe.overlong_buffer")
    if source := load_environments(config):
        if source.is_gymnasium or kind != "GRPO":
            raise UserError(
                "TRL plays only an environment in its own form, whose methods are tools, and only "
                "in its GRPO trainer. It has no step with a reward."
            )
        assert config.environment
        trainer["environment_factory"] = Code("task.trl_environment()")
        arguments["max_tool_calling_iterations"] = config.environment.max_turns - 1
        carried += [
            f"environment.{k}" for k in ("factory", "options", "max_turns", "seeds", "held_out")
        ]
    if lora := config.model.lora:
        imports.insert(1, "from peft import LoraConfig")
        options = f"r={lora.rank}, lora_alpha={lora.alpha:g}, target_modules={lora.targets!r}"
        trainer["peft_config"] = Code(f"LoraConfig({options})")
    found = [*differences(config, CARRIED.split() + carried), *_always(config, kind)]
    script = SCRIPT.format(
        processes=config.processes or 1,
        differences=comments(found),
        imports="\n".join(imports),
        task=pformat(task_settings(config), width=96, sort_dicts=False).replace("\n", "\n    "),
        kind=kind,
        arguments=_keywords(_general(config) | arguments),
        trainer=_keywords(trainer),
    )
    return Exported(script, found)


def _general(config: Config) -> dict[str, Any]:
    """TRL counts optimiser steps, and a micro-batch in rows."""
    recipe, batch, optimizer = config.recipe, config.batch, config.optimizer
    if RecipeParts(recipe).supervised:
        parts, updates, rows = 1, 1, batch.prompts
    else:
        parts, updates = batch.mini_batches, batch.epochs * batch.mini_batches
        rows = batch.prompts * batch.group_size
    rows, rest = divmod(rows, (config.processes or 1) * parts)
    if rest:
        raise UserError("TRL needs each mini-batch's rows to divide among the processes.")
    longest = config.data.max_prompt_tokens + config.sampler.max_tokens
    most = max((batch.micro_tokens or GPU_MICRO_TOKENS) // longest, 1)
    micro = max(size for size in range(1, min(most, rows) + 1) if rows % size == 0)
    by_hardware = {"auto": Code("torch.cuda.is_available()"), "bf16": True, "fp32": False}
    schedule = "constant_with_warmup" if optimizer.schedule == "constant" else optimizer.schedule
    return {
        "output_dir": f"{config.out or 'runs/' + recipe.name}-trl",
        "seed": config.seed,
        "max_steps": config.steps * updates,
        "per_device_train_batch_size": micro,
        "gradient_accumulation_steps": rows // micro,
        "learning_rate": optimizer.lr,
        "lr_scheduler_type": schedule,
        "warmup_steps": optimizer.warmup_steps * updates,
        "adam_beta1": optimizer.betas[0],
        "adam_beta2": optimizer.betas[1],
        "adam_epsilon": optimizer.eps,
        "weight_decay": optimizer.weight_decay,
        "max_grad_norm": optimizer.max_grad_norm or 0.0,
        "model_init_kwargs": {"dtype": "float32"},
        "bf16": by_hardware[config.model.precision],
        "gradient_checkpointing": config.model.gradient_checkpointing,
        "save_strategy": "steps" if config.checkpoint_every else "no",
        "save_steps": (config.checkpoint_every or 1) * updates,
        "save_total_limit": config.keep_checkpoints,
        "logging_steps": 1,
        "report_to": config.trackers or "none",
    }


def _supervised(config: Config) -> tuple[dict[str, Any], list[str]]:
    length = config.data.max_prompt_tokens + config.sampler.max_tokens
    return {"max_length": length}, ["recipe.dpo_beta"]


def _sampling(config: Config) -> tuple[dict[str, Any], list[str]]:
    batch, sampler = config.batch, config.sampler
    arguments = {
        "generation_batch_size": batch.prompts * batch.group_size,
        "num_generations": batch.group_size,
        "num_iterations": batch.epochs,
        "max_completion_length": sampler.max_tokens,
        "temperature": sampler.temperature,
        "mask_truncated_completions": config.recipe.mask_overlong,
        "shuffle_dataset": config.data.shuffle,
        "chat_template_kwargs": template_options(config),
        "disable_dropout": True,
    }
    if sampler.name == "vllm":
        arguments |= {
            "use_vllm": True,
            "vllm_enable_sleep_mode": True,
            "vllm_gpu_memory_utilization": sampler.memory_share,
            "vllm_tensor_parallel_size": sampler.tensor_parallel,
            "vllm_max_model_length": config.data.max_prompt_tokens + sampler.max_tokens,
        }
    carried = ["sampler.name", "sampler.temperature", "sampler.memory_share"]
    return arguments, [*carried, "sampler.tensor_parallel", "batch", "recipe.mask_overlong"]


def _grpo(config: Config) -> tuple[dict[str, Any], list[str]]:
    recipe = config.recipe
    arguments, carried = _sampling(config)
    arguments |= {
        "loss_type": LOSS_TYPES.get(recipe.aggregation, "dr_grpo"),
        "scale_rewards": "group" if recipe.scale_by_std else "none",
        "epsilon": recipe.clip_low,
        "epsilon_high": recipe.clip_high,
        "delta": recipe.dual_clip,
        "beta": recipe.kl_loss,
        "use_bias_correction_kl": False,
        "entropy_coef": recipe.entropy_bonus,
        "vllm_importance_sampling_correction": recipe.weighs_by_importance,
    }
    if recipe.importance_cap:
        arguments["vllm_importance_sampling_mode"] = "token_truncate"
        arguments["vllm_importance_sampling_clip_max"] = recipe.importance_cap
    if recipe.importance_mask:
        arguments["vllm_importance_sampling_mode"] = "token_mask"
        low, high = recipe.importance_mask
        arguments["vllm_importance_sampling_clip_min"] = low
        arguments["vllm_importance_sampling_clip_max"] = high
    keys = ["scale_by_std", "clip_low", "clip_high", "dual_clip", "kl_loss", "entropy_bonus"]
    if config.sampler.name == "vllm":
        keys += ["importance_cap", "importance_mask"]
    if recipe.aggregation in LOSS_TYPES:
        keys.append("aggregation")
    return arguments, carried + [f"recipe.{key}" for key in keys]


def _rloo(config: Config) -> tuple[dict[str, Any], list[str]]:
    recipe = config.recipe
    arguments, carried = _sampling(config)
    arguments |= {"beta": recipe.kl_reward, "normalize_advantages": recipe.whiten_advantages}
    carried += ["recipe.kl_reward", "recipe.whiten_advantages"]
    if recipe.aggregation == "seq-mean-token-sum":
        carried.append("recipe.aggregation")
    return arguments, carried


def _add_rewards(
    config: Config, arguments: dict[str, Any], trainer: dict[str, Any], imports: list[str]
) -> None:
    functions, weights = "task.trl_rewards()", "task.reward_weights()"
    if config.recipe.overlong_buffer:
        limit = config.sampler.max_tokens
        tokens = config.recipe.overlong_tokens(limit)
        imports.append("from trl.rewards import get_soft_overlong_punishment")
        functions = f"[*{functions}, get_soft_overlong_punishment({limit}, {tokens})]"
        weights = f"[*{weights}, 1.0]"
    trainer["reward_funcs"], arguments["reward_weights"] = Code(functions), Code(weights)


def _always(config: Config, kind: str) -> list[str]:
    found = ["it does not evaluate, and it shuffles and samples with other random numbers"]
    if kind == "GRPO" and config.recipe.scale_by_std:
        found.append("TRL adds 1e-4 to a group's standard deviation, not 1e-6")
    if kind == "RLOO":
        found.append("TRL clips the sequence's ratio, which matters with several updates a batch")
    return found


def _keywords(values: dict[str, Any]) -> str:
    return "\n".join(f"    {name}={value!r}," for name, value in values.items())
