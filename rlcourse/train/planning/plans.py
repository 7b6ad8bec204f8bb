"""`plan`: a run's batch arithmetic, memory and time, before any weights load."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import torch

from rlcourse.errors import UserError, did_you_mean
from rlcourse.lm.chat import Chat
from rlcourse.lm.loading import load_architecture
from rlcourse.lm.pretrained import adapter_settings
from rlcourse.lm.shapes import SHAPES, ModelShape, planned_shape
from rlcourse.lm.tiny import tiny_architecture, tiny_tokenizer
from rlcourse.train.config import Config
from rlcourse.train.config.loading import Source, load_config
from rlcourse.train.config.stages import stage_config
from rlcourse.train.hardware.gpus import GPUS, gpu_name
from rlcourse.train.planning.costs import Costs
from rlcourse.train.recipe_parts import RecipeParts
from rlcourse.train.storage.bases import with_run_models
from rlcourse.train.storage.trained import find_trained
from rlcourse.train.worlds.data import config_task

MEASURED = 500  # prompts
UNKNOWN = ModelShape(0, 1, 1, 1, 1, 1, 1, 1)


@dataclass(frozen=True, repr=False)
class Plan:
    """`batch` is exact but for its micro-batches. The rest are estimates, for one GPU.

    `memory` has the gigabytes of each part in the phases "update" and "gather"; `seconds` has one
    step by phase. Both are empty if the model's shape is unknown. `problems` says what cannot fit.
    """

    costs: Costs
    gpu: str
    batch: dict[str, int]
    memory: dict[str, dict[str, float]]
    seconds: dict[str, float]
    problems: list[str]
    notes: list[str]
    stages: dict[str, "Plan"] = field(default_factory=dict)

    @property
    def peak_gb(self) -> float:
        """The memory of the phase that needs most."""
        return max((sum(parts.values()) for parts in self.memory.values()), default=0.0)

    @property
    def hours(self) -> float:
        """All steps, without stages, evaluation, checkpoints and refills."""
        return self.costs.config.steps * sum(self.seconds.values()) / 3600

    def __repr__(self) -> str:
        config, count = self.costs.config, self.costs.processes
        layout = ""
        if count > 1:
            layout = " with FSDP2" if config.strategy == "fsdp2" else " with DDP"
        lines = [f"Stage {name}: {stage}\n" for name, stage in self.stages.items()]
        lines += [f"{config.recipe.name}, {config.model.path}, {count} × {self.gpu}{layout}", ""]
        lines += [f"  {name:42}{value:>11,}" for name, value in self.batch.items()]
        return "\n".join([*lines, *self._estimates(), "", *self.notes])

    def _estimates(self) -> Iterator[str]:
        costs, phases = self.costs, self.memory.values()
        if not self.memory:
            return
        yield f"\n{'Memory on each GPU in GB (estimate)':44}" + _cells(list(self.memory), "")
        for name in dict.fromkeys(name for parts in phases for name in parts):
            yield f"  {name:42}" + _cells([parts.get(name, 0) for parts in phases])
        total = f"total, of {costs.gpu.gigabytes:.0f}"
        yield f"  {total:42}" + _cells([sum(parts.values()) for parts in phases])
        yield f"  {'RAM of each process while loading':42}" + _cells([costs.host() / 1e9])
        yield f"  {'disk for checkpoints and the model':42}" + _cells([costs.disk() / 1e9])
        yield "\nTime (rough estimate)"
        for name, seconds in self.seconds.items():
            yield f"  {name + ', seconds a step':42}" + _cells([seconds])
        yield f"  {'hours, less evaluation, saves and refills':42}" + _cells([self.hours])


def plan(
    config: Source,
    *overrides: str,
    shape: ModelShape | None = None,
    gpu: str | None = None,
    prompt_tokens: float | None = None,
    completion_tokens: float | None = None,
    **settings: Any,
) -> Plan:
    """Work out a run. A batch that does not divide raises; what does not fit is in `problems`.

        plan({"model": "any", "data": "gsm8k", "recipe": "grpo"}, processes=8, strategy="fsdp2",
             shape=SHAPES["Qwen/Qwen2.5-7B-Instruct"], gpu="H100").peak_gb

    With a `shape` nothing is read. `gpu` is a key of `GPUS`: by default this machine's, or H100.
    Prompts are measured on the data, if that and the tokenizer can be had. Otherwise the mean
    lengths are by default a quarter of their limits.
    """
    resolved = load_config(config, *overrides, **settings)
    RecipeParts(resolved.recipe).check()
    if resolved.is_gym:
        raise UserError("Only language models are planned. A Gymnasium run fits any CPU.")
    if not gpu and torch.cuda.is_available():
        gpu = gpu_name(torch.device("cuda"))
    gpu = gpu or "H100"
    name = next((known for known in GPUS if known.casefold() == gpu.casefold()), None)
    if name is None:
        raise UserError(f'There is no GPU "{gpu}" in the table. {did_you_mean(gpu, GPUS)}')
    if any(not 0 < n < 1e9 for n in (prompt_tokens, completion_tokens) if n is not None):
        raise UserError("A mean length is a number of tokens above 0.")
    if shape is None:
        resolved = _with_adapters_rank(resolved)
    stages = {
        stage: _plan(stage_config(resolved, stage), shape, name, None, None, {})
        for stage in resolved.stages
    }
    return _plan(resolved, shape, name, prompt_tokens, completion_tokens, stages)


def model_shape(config: Config) -> ModelShape:
    """The shape of a config's policy: a published one, or from the model's config.json."""
    config = _first_model(config)
    path = config.model.path
    if path == "tiny":
        return planned_shape(tiny_architecture(config.model.hidden, config.model.layers))
    return SHAPES.get(path) or planned_shape(load_architecture(path))


def _plan(
    config: Config,
    shape: ModelShape | None,
    gpu: str,
    prompt_tokens: float | None,
    completion_tokens: float | None,
    stages: dict[str, Plan],
) -> Plan:
    prompt, longest = prompt_tokens or config.data.max_prompt_tokens / 4, None
    notes = [f"Assumed: prompts of {prompt:.0f} tokens."]
    try:
        if not (prompt_tokens or shape):
            prompt, longest = _measure_prompts(config)
            notes = [f"Measured: prompts of {prompt:.0f} tokens, the longest {longest}."]
    except UserError as error:
        notes[0] += f" They could not be measured. {error}"
    completion = completion_tokens or config.sampler.max_tokens / 4
    notes.append(f"Assumed: completions of {completion:.0f} tokens.")
    problems = [f"In the stage {n}: {text}" for n, s in stages.items() for text in s.problems]
    try:
        costs = Costs(config, shape or model_shape(config), GPUS[gpu], prompt, completion, longest)
    except UserError as error:
        costs = Costs(config, UNKNOWN, GPUS[gpu], prompt, completion)
        notes.append(f"Memory and time are NOT estimated: the model's shape is unknown. {error}")
        return Plan(costs, gpu, _batch(costs), {}, {}, problems, notes, stages)
    notes.append(f"Assumed: matrix products at {costs.utilisation:.0%} of the GPU's peak rate.")
    phases = {"update": costs.updating(), "gather": costs.sampling()}
    if config.sampler.is_server:
        del phases["gather"]
        notes.append(
            f"Assumed: a server on {costs.sampling_gpus} further GPU(s). The time to hand it "
            "weights is left out."
        )
    memory = {phase: _gigabytes(costs, parts) for phase, parts in phases.items() if parts}
    problems += _misfits(costs, memory)
    return Plan(costs, gpu, _batch(costs), memory, costs.seconds(), problems, notes, stages)


def _with_adapters_rank(config: Config) -> Config:
    """A run that trains on from a peft adapter is a LoRA run, whatever its config says."""
    path = config.model.path
    unknown = "/" in path and path not in SHAPES and not config.model.lora
    if adapter := unknown and adapter_settings(path):
        return load_config(config, **{"model.lora.rank": adapter.get("r", 8)})
    return config


def _first_model(config: Config) -> Config:
    """The config of the stage or run that the policy goes back to, or this one if there is none."""
    while config.model.path.startswith("stage:"):
        config = stage_config(config, config.model.path.removeprefix("stage:"))
    if (trained := find_trained(config.model.path)) and not Path(
        config.model.path, "config.json"
    ).exists():
        return _first_model(with_run_models(load_config(trained.run), trained.run))
    return config


def _measure_prompts(config: Config) -> tuple[float, int]:
    """The mean tokens of some training prompts, evenly spread, and those of the longest."""
    data, path = config.data, _first_model(config).model.path
    if config.environment:
        raise UserError("An environment makes them as it runs.")
    settings: Any = {
        "use_template": data.chat_template,
        "system_prompt": data.system_prompt,
        "options": data.template_options,
    }
    chat = Chat(tiny_tokenizer(), **settings) if path == "tiny" else Chat.load(path, **settings)
    prompts = [problem.prompt for problem in config_task(config).train]
    by_size = sorted(prompts, key=lambda prompt: len(str(prompt)))
    step = max(len(prompts) // MEASURED, 1)
    spread = [len(chat.prompt_ids(prompt)) for prompt in by_size[step // 2 :: step]]
    longest = max(spread + [len(chat.prompt_ids(prompt)) for prompt in by_size[-8:]], default=0)
    if not (fitting := [length for length in spread if length <= data.max_prompt_tokens]):
        raise UserError(f"None is within data.max_prompt_tokens={data.max_prompt_tokens}.")
    return fmean(fitting), min(longest, data.max_prompt_tokens)


def _gigabytes(costs: Costs, own: dict[str, float]) -> dict[str, float]:
    """All parts of a phase's memory."""
    resident = costs.resident()
    parts = resident | {"overhead": costs.overhead(resident | own)} | own
    return {name: size / 1e9 for name, size in parts.items() if size}


def _batch(costs: Costs) -> dict[str, int]:
    batch, steps, count = costs.config.batch, costs.config.steps, costs.processes
    updates = batch.epochs * batch.mini_batches
    micro = math.ceil(costs.tokens / batch.mini_batches / count / costs.micro_tokens)
    return {
        "prompts a step": batch.prompts,
        "samples a prompt": costs.rows // batch.prompts,
        "samples a step": costs.rows,
        "samples a process": costs.rows // count,
        "mini-batches an epoch": batch.mini_batches,
        "samples a mini-batch": costs.rows // batch.mini_batches,
        "tokens a micro-batch": costs.micro_tokens,
        "micro-batches an optimiser step (estimate)": micro,
        "optimiser steps a step": updates,
        "steps": steps,
        "optimiser steps in all": steps * updates,
        "samples in all": steps * costs.rows,
    }


def _misfits(costs: Costs, memory: dict[str, dict[str, float]]) -> Iterator[str]:
    config, sampler = costs.config, costs.config.sampler
    remedies = {
        "more processes with strategy=fsdp2": True,
        "model.lora.rank=16": not config.model.lora,
        "model.offload_reference=true": "reference" in memory["update"],
    }
    by_phase = {
        "update": {
            "model.gradient_checkpointing=true": not config.model.gradient_checkpointing,
            "a smaller batch.micro_tokens": costs.micro_tokens > costs.longest_row,
        },
        "gather": {"a smaller sampler.memory_share": sampler.name == "vllm"},
    }
    for phase, parts in memory.items():
        if (need := sum(parts.values())) > costs.gpu.gigabytes:
            ways = [way for way, applies in (by_phase[phase] | remedies).items() if applies]
            yield (
                f"The {phase} phase needs about {need:.0f} GB on each GPU, of "
                f"{costs.gpu.gigabytes:.0f}. Try {', or '.join(ways)}."
            )
    if sampler.name == "torch" or RecipeParts(config.recipe).supervised:
        return
    if costs.shape.heads % sampler.tensor_parallel:
        yield f"sampler.tensor_parallel must divide the model's {costs.shape.heads} heads."
    if costs.cache_tokens < costs.longest_row:
        yield (
            f"vLLM's share has no room for one row beside {costs.sampler_weights / 1e9:.0f} GB of "
            "weights. Raise sampler.memory_share or sampler.tensor_parallel."
        )


def _cells(values: list[Any], style: str = ",.1f") -> str:
    return "".join(f"{value:>11{style}}" for value in values)
