"""The side of the loop that holds weights: forward passes, gradients and optimiser steps."""

import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rlcourse.core import Batch, Scores
from rlcourse.train.batching import micro_batches
from rlcourse.train.config import Config, OptimizerConfig
from rlcourse.train.hardware.heap import return_free_memory
from rlcourse.train.hardware.processes import Processes
from rlcourse.train.recipe_parts import RecipeParts, scores_old_policy
from rlcourse.train.worlds.world import World

__all__ = ["Learner"]


class Micro(NamedTuple):
    """Some rows of the batch, on the device. A filler has no `rows`, and counts for nothing."""

    rows: list[int]
    batch: Batch
    tokens: int


class Learner:
    """A world's policy with its optimiser, spread over the processes."""

    def __init__(self, world: World, config: Config, processes: Processes) -> None:
        self.world, self.config, self.processes = world, config, processes
        self.policy = processes.prepare(world.policy)  # call this; `world.policy` is the bare one
        self.parameters = {n: p for n, p in world.policy.named_parameters() if p.requires_grad}
        critic = getattr(world.policy, "critic", None)
        self.critic = {n for n, _ in critic.named_parameters("critic")} if critic else set[str]()
        self.optimizer = _adamw(self.parameters, self.critic, config.optimizer, processes)
        parts = RecipeParts(config.recipe)
        self.paired, self.scores_old_policy = parts.paired, scores_old_policy(config, parts)
        self.kl_coef = config.recipe.kl_reward
        self.generator: torch.Generator | None = None  # of mini-batches; by default torch's own
        self.skips_in_a_row = self.trained_tokens = 0
        self.losses = torch.zeros((), device=processes.device)

    def score(self, batch: Batch, *, always: bool = False) -> Batch:
        """Add what is fixed before the updates: old log-probs, values, other models' log-probs."""
        if always or self.scores_old_policy:
            old = self.score_with(self.world.policy, batch)
            batch = batch.replace(old_logp=old.logp, values=old.values, last_value=old.last_value)
        if self.config.old_policy_is_sampler and not always:
            batch = batch.replace(old_logp=batch.sampler_logp)
        if self.world.teacher is not None:
            batch = batch.replace(teacher_logp=self.score_with(self.world.teacher, batch).logp)
        if self.world.reference is not None:
            with self.world.reference() as reference:
                batch = batch.replace(ref_logp=self.score_with(reference, batch).logp)
        return batch

    @torch.no_grad()
    def score_with(self, policy: Callable[[Batch], Scores], batch: Batch) -> Scores:
        """A policy's scores for the whole batch, with the work shared among the processes."""
        whole: dict[str, Tensor] = {}
        for micro in self._split(batch, list(range(len(batch)))):
            for name, part in policy(micro.batch)._asdict().items():
                if part is not None:
                    table = whole.setdefault(name, torch.zeros(len(batch), *part.shape[1:]))
                    table[micro.rows] = part[: len(micro.rows)].float().cpu()
        reshard(policy)
        return Scores(**{name: self.processes.sum(table) for name, table in whole.items()})

    def micro_batches(self, batch: Batch, rows: Tensor) -> Iterator[Micro]:
        """This process's share of `rows`. DDP averages gradients only during the last one."""
        micros = self._split(batch, rows.tolist())
        for micro in micros:
            self.trained_tokens += micro.tokens
            later = micro is not micros[-1] and hasattr(self.policy, "no_sync")
            with self.policy.no_sync() if later else nullcontext():  # type: ignore[operator]
                yield micro
            if self.world.short_of_memory:
                return_free_memory()

    def backward(self, loss: Tensor) -> None:
        """Add to the gradient, undoing in advance the average over processes: we need the sum."""
        self.losses += loss.detach()
        self.processes.accelerator.backward(loss * self.processes.count)

    def step(self) -> dict[str, float]:
        """Clip and apply the gradient. If anything is not finite, every process skips the step."""
        groups, limit = self.optimizer.param_groups, self.config.optimizer.max_grad_norm
        norms = [torch.nn.utils.clip_grad_norm_(g["params"], limit or math.inf) for g in groups]
        sizes = [float(n.full_tensor() if hasattr(n, "full_tensor") else n) for n in norms]
        finite = math.isfinite(float(self.processes.sum(self.losses)) + sum(sizes))
        if finite:
            self.optimizer.step()
        self.optimizer.zero_grad()
        self.losses.zero_()
        self.skips_in_a_row = 0 if finite else self.skips_in_a_row + 1
        names = "optim/grad_norm", "optim/critic_grad_norm"
        return dict(zip(names, sizes, strict=False)) | {"optim/skipped": float(not finite)}

    def begin_step(self, step: int) -> None:
        """Set the learning rates of a step, counted from 1."""
        self.trained_tokens = 0
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak_lr"] * rate_factor(step, self.config.optimizer)

    def _split(self, batch: Batch, rows: list[int]) -> list[Micro]:
        budget = self.config.batch.micro_tokens or self._default_budget(batch, rows)
        counted = batch
        if self.world.policy.shares_prompts and rows:
            counted, rows, budget = self._less_overlap(batch, rows, budget)
        shares = micro_batches(
            counted,
            rows,
            budget=budget,
            processes=self.processes.count,
            shares_prompts=self.world.policy.shares_prompts,
            whole_groups=self.paired,
        )
        micros = []
        for mine in map(sorted, shares[self.processes.rank]):
            if mine:
                part = batch if len(mine) == len(batch) else batch[mine]
            else:  # keeps this process in step with the others, and gives zero gradients
                part = batch[[0, 1] if self.paired else [int(batch.size.argmin())]]
                part = part.replace(loss_mask=torch.zeros_like(part.loss_mask))
            micros.append(Micro(mine, part.to(self.processes.device), self._tokens(part)))
        return micros

    def _less_overlap(
        self, batch: Batch, rows: list[int], budget: int
    ) -> tuple[Batch, list[int], int]:
        """The batch, rows and budget, less the tokens that a pass computes once for several rows.

        The start that all rows share comes off the budget once, and off each row.
        """
        order, shared, common = self.world.policy.overlap(batch[rows])
        shared = torch.zeros_like(batch.shared).index_copy_(0, torch.tensor(rows), shared)
        counted = batch.replace(size=batch.size - common, shared=(shared - common).clamp(min=0))
        return counted, [rows[i] for i in order], max(budget - common, 1)

    def _default_budget(self, batch: Batch, rows: list[int]) -> int:
        usual, lone = self.world.micro_tokens, self.world.lone_tokens
        if usual >= lone or not rows:
            return usual
        padded = len(rows) * int(batch.size[rows].max())
        tokens = self._tokens(batch[rows]) if self.world.policy.shares_prompts else padded
        return lone if tokens <= lone else usual

    def _tokens(self, batch: Batch) -> int:
        tokens = int(batch.size.sum())
        if self.world.policy.shares_prompts and len(batch):
            tokens -= int(self.world.policy.overlap(batch).shared.sum())
        return tokens


def rate_factor(step: int, settings: OptimizerConfig) -> float:
    """The share of the full learning rate at a step, counted from 1."""
    if step <= settings.warmup_steps:
        return step / settings.warmup_steps
    span = max((settings.horizon or step) - settings.warmup_steps, 1)
    done = min((step - 1 - settings.warmup_steps) / span, 1)
    factors = {"constant": 1, "linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2}
    return factors[settings.schedule]


def reshard(module: Any) -> None:
    """FSDP2 keeps the outermost weights whole after a forward pass, for a backward pass to use."""
    if hasattr(module, "reshard"):
        for part in module.modules():
            if hasattr(part, "reshard"):
                part.reshard()


def _adamw(
    parameters: dict[str, Any], of_critic: set[str], settings: OptimizerConfig, processes: Processes
) -> torch.optim.AdamW:
    critic = [p for name, p in parameters.items() if name in of_critic]
    actor = [p for name, p in parameters.items() if name not in of_critic]
    critic_lr = settings.lr if settings.critic_lr is None else settings.critic_lr
    groups = [(actor, settings.lr), (critic, critic_lr)]
    fused = processes.device.type in ("cpu", "cuda")
    optimizer = torch.optim.AdamW(
        [{"params": group, "lr": lr, "peak_lr": lr} for group, lr in groups if group],
        betas=settings.betas,
        eps=settings.eps,
        weight_decay=settings.weight_decay,
        fused=fused,
    )
    # Made at the first step, the moments would lie scattered among gradients and pin the gaps.
    for parameter in parameters.values():
        optimizer.state[parameter] = {
            "step": torch.zeros((), device=parameter.device if fused else "cpu"),
            "exp_avg": torch.zeros_like(parameter),
            "exp_avg_sq": torch.zeros_like(parameter),
        }
    return optimizer
