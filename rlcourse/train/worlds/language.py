"""A language model and a task as a world: for RL, for SFT and DPO, and for a reward model."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from rlcourse import lm
from rlcourse.core import Batch, Functions, calibration_error, masked_mean
from rlcourse.errors import UserError
from rlcourse.lm.collect import ExampleCollector, PromptCollector, PromptOrder
from rlcourse.lm.fast.compiled import compile_policy
from rlcourse.lm.loading import LARGE_MODEL, model_dtype
from rlcourse.lm.lora import adapted_layers, trains_adapter, without_lora
from rlcourse.lm.saving import save_model
from rlcourse.lm.server.overlap import OverlappingCollector
from rlcourse.lm.server.sampler import VllmServerSampler
from rlcourse.lm.shapes import shape_of
from rlcourse.tasks import Problem, Task
from rlcourse.train.config import Config
from rlcourse.train.hardware.gpus import GPU_MICRO_TOKENS
from rlcourse.train.hardware.processes import Processes
from rlcourse.train.recipe_parts import RecipeParts
from rlcourse.train.reporting.metrics import pair_margins, pair_metrics
from rlcourse.train.storage.exposure import learns_from_test_set
from rlcourse.train.worlds.data import SAW_TEST_SET, bar_from_gsm8k, check_exposure, fitting
from rlcourse.train.worlds.trainable import first_checkpoint, load_trainable
from rlcourse.train.worlds.worker import RolloutWorker, mean_scores
from rlcourse.train.worlds.world import Scorer, World
from rlcourse.train.worlds.written import WrittenRows

log = logging.getLogger(__name__)
CPU_ACTIVATION_BYTES = 2**29  # what a pass may keep for its backward pass, beside the gradients


def lm_world(config: Config, task: Task, processes: Processes, functions: Functions) -> World:
    """Load the models, and choose between sampled and written rows."""
    worker, parts = RolloutWorker(config, task, processes), RecipeParts(config.recipe)
    if not (parts.supervised or config.model.teacher):
        worker.require_rewards()
    teacher = _teacher(config, worker, functions)
    policy = _policy(config, worker, functions)
    _compile_if_asked(policy, config, processes.device)
    examples = WrittenRows(config, worker.chat)
    task = fit(task, config, examples.excess if parts.supervised else worker.prompt_excess)
    seed = config.seed if config.data.shuffle else None
    weights = {source.label: source.weight for source in config.data.sources}
    if empty := weights.keys() - {problem.source for problem in task.train}:
        raise UserError(f'The source "{min(empty)}" has no problem left to train on.')
    order = PromptOrder(task.train, config.batch.prompts, seed, processes.rank, processes.count)
    order.weights, order.with_epoch = weights, config.environment is not None
    written = ExampleCollector(order, examples.rows, len(parts.written_columns))
    sampled = _prompt_collector(order, worker, functions)
    problems = evaluation_problems(task, config)
    generates = isinstance(policy, lm.LMPolicy) and _can_be_marked(task, worker)

    def evaluate(step: int, score: Callable[[Batch], Batch]) -> dict[str, float]:
        results: dict[str, float] = {}
        if problems and parts.supervised:
            results |= _written_results(score(written.batch_of(problems)), parts)
            if generates:
                sampled.sync(policy)
                results |= _sampled_results(worker, problems, prefill=False)
                sampled.sleep()
        elif problems:
            results |= _sampled_results(worker, problems, prefill=step == 0)
        if problems:
            results["problems"] = len(problems)
        return {f"eval/{name}": value for name, value in results.items()}

    def close() -> None:
        if overlap:
            overlap.close()
        worker.close()

    overlap = sampled if isinstance(sampled, OverlappingCollector) else None
    micro_tokens, lone_tokens = _budgets(policy, config, processes.device)
    return World(
        policy=policy,
        collector=written if parts.supervised else sampled,
        reference=_reference(config, policy, processes) if parts.needs_reference else None,
        max_length=config.sampler.max_tokens,
        micro_tokens=micro_tokens,
        lone_tokens=lone_tokens,
        evaluate=evaluate,
        save=partial(save_model, policy.model, worker.chat.tokenizer),
        describe=None if parts.supervised else partial(_describe, worker.chat),
        short_of_memory=_is_short_of_memory(policy, processes.device),
        at_step=partial(setattr, worker, "steps_done"),
        teacher=teacher,
        marks={SAW_TEST_SET: getattr(policy.model.config, SAW_TEST_SET, False)},
        close=close,
        overlap=overlap,
    )


def _prompt_collector(
    order: PromptOrder, worker: RolloutWorker, functions: Functions
) -> PromptCollector:
    config, rollout = worker.config, worker.rollout
    size, temperature = config.batch.group_size, config.sampler.temperature
    common = (order, rollout, worker.reward, size, temperature, functions)
    if isinstance(rollout.sampler, VllmServerSampler):
        return OverlappingCollector(*common, server=rollout.sampler, lag=config.sampler.lag)
    return PromptCollector(*common)


def _policy(config: Config, worker: RolloutWorker, functions: Functions) -> Any:
    """The model to train: a language model with a critic if need be, or a reward model."""
    settings, parts = config.model, RecipeParts(config.recipe)
    if settings.load_in_4bit and worker.processes.sharded:
        raise UserError("FSDP2 cannot shard the weights of model.load_in_4bit. Launch with DDP.")
    dtype = model_dtype(settings.precision, worker.processes.device, settings.path)
    checkpoint = first_checkpoint(config)
    models = [load_trainable(config, "model", dtype, checkpoint)]
    if parts.needs_critic:
        _require_same_tokens("critic", settings.critic or settings.path, worker.chat)
        models.append(load_trainable(config, "critic", dtype, checkpoint))
    for model in models:
        check_exposure(worker.task, model)
        if settings.gradient_checkpointing:
            model.gradient_checkpointing_enable({"use_reentrant": False})
    if learns_from_test_set(config):
        setattr(models[0].config, SAW_TEST_SET, True)
        bar_from_gsm8k(worker.task, config.init_from or "This run's model")
    if parts.trains_reward_model:
        return lm.RewardModel(models[0], worker.chat, dtype=dtype)
    return lm.LMPolicy(*models, temperature=_temperature(config), dtype=dtype, functions=functions)


def _temperature(config: Config) -> float:
    """A policy is scored at the temperature at which it samples. Written examples have none."""
    return 1.0 if RecipeParts(config.recipe).supervised else config.sampler.temperature


def _compile_if_asked(policy: Any, config: Config, device: torch.device) -> None:
    if config.model.compile and policy.shares_prompts:
        compile_policy(policy, device)
    elif config.model.compile:
        log.warning("model.compile is left out: it needs a policy on the fast paths.")


def evaluation_problems(task: Task, config: Config) -> list[Problem]:
    """The problems to evaluate on: the first held-out ones, or training ones spread evenly."""
    count = config.eval.problems
    if config.eval.split == "held-out":
        return task.held_out[:count]
    return task.train[:: max(len(task.train) // count, 1)][:count]


def _teacher(config: Config, worker: RolloutWorker, functions: Functions) -> lm.LMPolicy | None:
    """At the policy's temperature, so that a student that equals it has nothing to learn."""
    if (path := config.model.teacher) is None:
        return None
    _require_same_tokens("teacher", path, worker.chat)
    dtype = model_dtype(config.model.precision, worker.processes.device, path)
    model = lm.load_causal_lm(path, fast=config.model.fast, dtype=dtype).requires_grad_(False)
    check_exposure(worker.task, model)
    teacher = lm.LMPolicy(model, temperature=_temperature(config), dtype=dtype, functions=functions)
    worker.processes.prepare(teacher, trained=False)
    return teacher


def _require_same_tokens(role: str, path: str, chat: lm.Chat) -> None:
    if lm.Chat.load(path).tokenizer.get_vocab() != chat.tokenizer.get_vocab():
        raise UserError(f"The {role} {path} reads the policy's tokens, but has another tokenizer.")


def _reference(config: Config, policy: lm.LMPolicy, processes: Processes) -> Any:
    """A way to borrow the policy as it was at the start."""

    @contextmanager
    def unadapted() -> Iterator[Scorer]:
        with without_lora(policy.model), policy.without_critic():
            yield policy

    if trains_adapter(policy.model):
        return unadapted
    model = lm.load_causal_lm(
        config.model.path,
        fast=policy.shares_prompts,
        adapters_apart=bool(adapted_layers(policy.model)),
    ).requires_grad_(False)
    frozen = lm.LMPolicy(
        model, temperature=policy.temperature, dtype=policy.dtype, functions=policy.functions
    )
    _compile_if_asked(frozen, config, processes.device)
    home = torch.device("cpu") if config.model.offload_reference else processes.device
    processes.prepare(frozen, trained=False).to(home)

    @contextmanager
    def copy() -> Iterator[Scorer]:
        yield frozen.to(processes.device)
        frozen.to(home)

    return copy


def fit(task: Task, config: Config, excess: Callable[[Problem], str | None]) -> Task:
    """Leave out or refuse overlong problems, and see that enough remain."""
    train, held_out = (
        fitting(p, excess, config.data.overlong) for p in (task.train, task.held_out)
    )
    if len(train) < config.batch.prompts:
        advice = "Lower that, or add problems."
        if len(held_out) > len(train):
            advice += " If rows share a prompt, set data.split_by=row."
        raise UserError(
            f"{task.name} has {len(train)} training problem(s) besides {len(held_out)} held out, "
            f"fewer than batch.prompts={config.batch.prompts}. {advice}"
        )
    return replace(task, train=train, held_out=held_out)


def _can_be_marked(task: Task, worker: RolloutWorker) -> bool:
    """Written examples may come with no answers to mark samples by."""
    by_answer = [source for source in task.sources.values() if source.rewards.keys() == {"correct"}]
    if not by_answer or worker.config.reward.functions:
        return bool(worker.training.rewards or worker.measures.rewards)
    problems = [problem for source in by_answer for problem in source.held_out + source.train[:1]]
    return all("answer" in problem.columns for problem in problems)


def _sampled_results(
    worker: RolloutWorker, problems: list[Problem], *, prefill: bool
) -> dict[str, float]:
    temperature = worker.config.eval.temperature
    problems = [problem for problem in problems for _ in range(worker.config.eval.samples)]
    results = mean_scores(worker.sample_and_score(problems, temperature=temperature))
    if prefill and "accuracy" in results and all("prefill" in p.columns for p in problems):
        prefilled = worker.sample_and_score(problems, temperature=temperature, prefill=True)
        results["accuracy_prefilled"] = mean_scores(prefilled)["accuracy"]
    return results


def _written_results(batch: Batch, parts: RecipeParts) -> dict[str, float]:
    assert batch.old_logp is not None
    if not parts.paired:
        return {"loss": -float(masked_mean(batch.old_logp, batch.mask))}
    margins = pair_margins(batch, batch.old_logp, batch.values, parts.settings)
    return {
        "pair_accuracy": pair_metrics(margins)["pairs/accuracy"],
        "loss": -float(torch.nn.functional.logsigmoid(margins).mean()),
        "calibration_error": float(calibration_error(margins)),
    }


def _budgets(policy: Any, config: Config, device: torch.device) -> tuple[int, int]:
    """The tokens in one of several passes, and in a lone pass.

    A lone pass makes gradients only as it frees activations, so it may use their memory too. The
    peak is then about the same for any size of batch.
    """
    if device.type == "cuda":
        return GPU_MICRO_TOKENS, GPU_MICRO_TOKENS
    shape, width, model = shape_of(policy.model), policy.dtype.itemsize, config.model
    fast = policy.shares_prompts
    layers = shape.activation_bytes(
        width, fast=fast, checkpointing=model.gradient_checkpointing, compiled=model.compile
    )
    models = 2 if RecipeParts(config.recipe).needs_critic else 1
    token = layers * models + shape.vocabulary * (width if fast else 12)
    gradients = sum(p.nbytes for p in policy.parameters() if p.requires_grad)
    weights = sum(p.nbytes for p in policy.parameters())
    budget = max(CPU_ACTIVATION_BYTES, weights // 3)  # every pass reads them, however short it is
    return max(budget // token, 256), (budget + gradients) // token


def _is_short_of_memory(policy: Any, device: torch.device) -> bool:
    """A pretrained model on a processor without bf16, which is most likely a laptop's."""
    large = shape_of(policy.model).parameters > LARGE_MODEL
    return large and device.type == "cpu" and policy.dtype == torch.float32


def _describe(chat: lm.Chat, batch: Batch) -> list[dict[str, Any]]:
    rows = []
    for i in range(len(batch)):
        prompt = batch.inputs["prompt_ids"][i, : batch.inputs["prompt_length"][i]].tolist()
        ids = batch.inputs["response_ids"][i, : batch.inputs["response_length"][i]].tolist()
        tokens = [chat.tokenizer.decode([token]) for token in ids]
        rows.append(
            {"prompt": chat.decode(prompt), "completion": chat.decode(ids), "tokens": tokens}
        )
    return rows
