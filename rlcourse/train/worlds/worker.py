"""Completing problems and scoring the answers: shared by training, evaluation and dry runs."""

import logging
import math
import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from transformers import TrainerState

from rlcourse.core import Batch
from rlcourse.errors import UserError
from rlcourse.lm import (
    Completion,
    RewardModel,
    Rollout,
    completion_batch,
    load_scalar_model,
)
from rlcourse.lm.collect import roll_out
from rlcourse.lm.completions import with_rewards
from rlcourse.lm.loading import model_dtype
from rlcourse.tasks import Problem, Task
from rlcourse.tasks.programs import unit_tests
from rlcourse.tasks.rewards import RewardsBySource, RewardSum
from rlcourse.tasks.signatures import Reward, function_reward
from rlcourse.text import Text
from rlcourse.train.config import Config, RewardSource
from rlcourse.train.hardware.processes import Processes
from rlcourse.train.learner import reshard
from rlcourse.train.worlds.data import check_exposure, is_own_data, settings_by_source
from rlcourse.train.worlds.responders import Responders
from rlcourse.train.worlds.samplers import make_sampler

log = logging.getLogger(__name__)


class RolloutWorker:
    """A config's tokenizer, sampler, tools and rewards."""

    def __init__(self, config: Config, task: Task, processes: Processes) -> None:
        self.config, self.task, self.processes = config, task, processes
        self.steps_done = 0
        columns = {
            name for problem in [*task.train[:1], *task.held_out[:1]] for name in problem.columns
        }
        self.responders = responders = Responders(config, columns)
        self.chat = responders.chat

        self.training = self._training_rewards()
        self.marked_by_reward = self._marked_by_reward()
        self.measures = self._measures()
        stateless, environments = responders.stateless(), responders.environments
        pauses = any(each.stop for each in [*stateless, environments] if each)
        stop_texts = pauses or bool(config.sampler.stop)
        self.rollout = Rollout(
            self.chat,
            make_sampler(config, self.chat, processes, stop_texts=stop_texts),
            config.sampler.max_tokens,
            stateless,
            responders.max_turns,
            environments,
            config.sampler.stop,
        )

    def close(self) -> None:
        """Shut the sampler and any sandbox down."""
        self.responders.close()
        self.rollout.sampler.close()

    def require_rewards(self) -> None:
        """Refuse a source that no reward would score."""
        for name, total in self.training.sums.items():
            if not total.rewards:
                task = self.task.sources[name].name
                raise UserError(f"The task {task} has no reward of its own. Set reward.functions.")

    def reward(
        self, problems: Sequence[Problem], texts: Sequence[Text], ids: Sequence[list[int]]
    ) -> dict[str, list[float]]:
        """The rewards to train on, if there are any."""
        if not self.training.rewards:
            return {}
        numbers = self._training_scores(problems, texts, ids)
        if all(map(math.isnan, numbers["reward"])):
            log.warning("The rewards returned None for a whole batch, which then teaches nothing.")
        for name, weights in self.training.weights(problems).items():
            numbers[f"reward/weight/{name}"] = weights
        if self.config.reward.shuffle:  # a reward's parts move with it
            order = list(range(len(problems)))
            random.shuffle(order)
            numbers = {name: [values[i] for i in order] for name, values in numbers.items()}
        each = self._by_source(problems, numbers["reward"])
        return numbers | {f"reward/source/{name}": values for name, values in each.items()}

    def trainer_state(self) -> TrainerState:
        """What TRL tells a reward function of the run. TRL counts optimiser steps."""
        batch, processes = self.config.batch, self.processes
        return TrainerState(
            global_step=self.steps_done * batch.epochs * batch.mini_batches,
            max_steps=self.config.steps * batch.epochs * batch.mini_batches,
            epoch=self.steps_done * batch.prompts / max(len(self.task.train), 1),
            is_local_process_zero=processes.accelerator.is_local_main_process,
            is_world_process_zero=processes.is_main,
        )

    def proportions(self) -> set[str]:
        """The names of the scores that are 0 or 1 by their nature."""
        names = {"accuracy", "truncated"}
        names |= {f"reward/by/{r.name}" for r in self.training.rewards if r.is_zero_or_one}
        names |= {reward.name for reward in self.measures.rewards if reward.is_zero_or_one}
        names |= {f"source/{source}/{name}" for source in self.task.mixes for name in names}
        binary = [source for source, each in self.training.sums.items() if _is_zero_or_one(each)]
        names |= {f"source/{source}/reward" for source in binary if source}
        if len(binary) == len(self.training.sums):
            names.add("reward")
        return names

    def sample_and_score(
        self, problems: Sequence[Problem], *, temperature: float, prefill: bool = False
    ) -> list[dict[str, Any]]:
        """For each problem a `completion`, its `row` and its `scores`. Processes share the work."""
        return self.processes.map(
            lambda mine: self._sample_and_score(mine, temperature, prefill), problems
        )

    def prompt_excess(self, problem: Problem) -> str | None:
        """In what way a prompt is too long, if it is."""
        if not problem.prompt:  # an environment will make it
            return None
        limit, room = self.config.data.max_prompt_tokens, self.config.longest_completion
        tools = problem.columns.get("tools")
        text = self.chat.render(problem.prompt, tools)
        if len(text) > 100 * limit:
            return f"the prompt has {len(text):,} characters, over data.max_prompt_tokens={limit}"
        if len(text.encode()) + 8 <= min(limit, self.chat.context - room):
            return None  # a token is at least a byte
        length = len(self.chat.prompt_ids(problem.prompt, tools=tools))
        if length > limit:
            return f"the prompt has {length} tokens, over data.max_prompt_tokens={limit}"
        if length + room > self.chat.context:
            return f"{length} tokens + max_tokens={room} exceed the model's context"
        return None

    def _sample_and_score(
        self, problems: list[Problem], temperature: float, prefill: bool
    ) -> list[dict[str, Any]]:
        rollout = replace(
            self.rollout, max_tokens=self.config.eval.max_tokens or self.rollout.max_tokens
        )
        problems, rows, texts, rewarded = roll_out(
            rollout, self._training_scores, problems, temperature=temperature, prefill=prefill
        )
        measured = self.measures(problems, texts, [row.ids for row in rows], self.trainer_state())
        scores = {r.name: measured[f"reward/by/{r.name}"] for r in self.measures.rewards}
        if self.marked_by_reward and (first := self.training.rewards[0]).guarded:
            marks = rewarded[f"reward/by/{first.name}"]
            accuracy = scores.setdefault("accuracy", [math.nan] * len(rows))
            for i, (problem, row) in enumerate(zip(problems, rows, strict=True)):
                if row.outcome and "is_success" in row.outcome.info:  # Gymnasium's word for a win
                    accuracy[i] = float(row.outcome.info["is_success"] != 0)
                elif problem.source in self.marked_by_reward and not math.isnan(marks[i]):
                    accuracy[i] = float(marks[i] >= self.config.eval.pass_mark)
        if self.training.rewards:
            scores["reward"] = rewarded["reward"]
        if len(self.training.rewards) > 1:  # a sum can rise while the part that matters does not
            scores |= {name: v for name, v in rewarded.items() if name.startswith("reward/by/")}
        scores["truncated"] = [float(row.truncated) for row in rows]
        scores["length"] = [len(row.ids) for row in rows]
        if self.rollout.environments:
            scores["turns"] = [row.count("assistant") for row in rows]
        if self.rollout.has_tools:
            scores["tool_calls"] = [row.count("tool") for row in rows]
            scores["tool_errors"] = [row.tool_errors for row in rows]
        figures = ["accuracy", *(measure.name for measure in self.measures.rewards), "reward"]
        for figure in [name for name in dict.fromkeys(figures) if name in scores]:
            each = self._by_source(problems, scores[figure])
            scores |= {f"source/{name}/{figure}": values for name, values in each.items()}
        return [
            {
                "completion": text,
                "row": _portable(rows[i]),
                "scores": {name: values[i] for name, values in scores.items()},
            }
            for i, text in enumerate(texts)
        ]

    def _training_scores(
        self, problems: Sequence[Problem], texts: Sequence[Text], ids: Sequence[list[int]]
    ) -> dict[str, list[float]]:
        return self.training(problems, texts, ids, self.trainer_state())

    def _by_source(
        self, problems: Sequence[Problem], values: list[float]
    ) -> dict[str, list[float]]:
        """For each source its own problems' values, and NaN for the others."""
        pairs = list(zip(problems, values, strict=True))
        names = [source.label for source in self.config.data.sources]
        return {name: [x if p.source == name else math.nan for p, x in pairs] for name in names}

    def _training_rewards(self) -> RewardsBySource:
        """The config's rewards for every source, or else each source's own."""
        sums: dict[str, RewardSum] = {}
        loaded: dict[str, RewardSum] = {}  # sources with the same rewards share them
        for name, task in self.task.sources.items():
            wanted = self.config.reward_sources(task.rewards)
            if (key := repr(wanted)) not in loaded:
                loaded[key] = self._reward_sum([*self._returns(), *map(self._load_reward, wanted)])
            sums[name] = loaded[key]
        return RewardsBySource(sums)

    def _marked_by_reward(self) -> set[str]:
        """The sources whose accuracy comes from the first reward, and not from their own metric."""
        config = self.config
        if config.environment:
            return set(self.task.sources) if self.training.rewards else set()
        settings = settings_by_source(config.data) if config.reward.functions else {}
        return {name for name, data in settings.items() if is_own_data(data)}

    def _measures(self) -> RewardsBySource:
        """What an evaluation reports besides the reward: each source's metrics, and the judge."""
        judge = self.config.eval.judge
        judges = [self._load_reward(judge)._replace(name="judge")] if judge else []
        sums: dict[str, RewardSum] = {}
        loaded: dict[str, RewardSum] = {}
        for name, task in self.task.sources.items():
            metrics = {} if name in self.marked_by_reward else task.metrics
            if judge:  # it takes the place of the task's own
                metrics = {n: f for n, f in metrics.items() if n != "judge"}
            own = [function_reward(f, 1.0, {})._replace(name=n) for n, f in metrics.items()]
            sums[name] = loaded.setdefault(repr(metrics), self._reward_sum([*own, *judges]))
        return RewardsBySource(sums)

    def _returns(self) -> list[Reward]:
        """The environment's own reward, as the first term of the sum."""

        def total(turn_rewards: list[list[float]]) -> list[float | None]:
            return [None if math.isnan(x) else x for x in map(math.fsum, turn_rewards)]

        source = self.responders.environments
        if source and source.gives_reward:
            return [Reward("environment", total, limited=False)]
        return []

    def _reward_sum(self, rewards: list[Reward]) -> RewardSum:
        names = [reward.name for reward in rewards]
        unique = [
            reward._replace(name=f"{reward.name}{i + 1}")
            if names.count(reward.name) > 1
            else reward
            for i, reward in enumerate(rewards)
        ]
        return RewardSum(unique, self.config.reward.timeout, self.config.reward.on_failure)

    def _load_reward(self, source: RewardSource) -> Reward:
        if source.function is not None:
            own = function_reward(source.function, source.weight, source.options)
            if own.function is unit_tests:  # refuse a sandbox that fails before the model samples
                unit_tests([], **source.options)
            return own
        path = source.model or ""
        dtype = model_dtype(self.config.model.precision, self.processes.device, path)
        apart = dtype == torch.bfloat16
        model = load_scalar_model(path, fast=False, trained=True, adapters_apart=apart)
        model.requires_grad_(False)
        check_exposure(self.task, model)
        scorer = RewardModel(model, self.responders.plain_chat(path), dtype=dtype)
        self.processes.prepare(scorer, trained=False)

        def reward(**columns: Any) -> list[float]:
            rewards = scorer.reward(**columns)
            reshard(scorer)
            return rewards

        return Reward(Path(path).name, reward, source.weight, guarded=False, limited=False)


def _is_zero_or_one(total: RewardSum) -> bool:
    if len(total.rewards) != 1:
        return False
    return total.rewards[0].is_zero_or_one and total.rewards[0].weight == 1


def _portable(row: Completion) -> Completion:
    """Without its environment, which may not be fit to send to another process."""
    return replace(row, outcome=row.outcome._replace(environment=None)) if row.outcome else row


def results_batch(results: Sequence[dict[str, Any]], group_size: int) -> Batch:
    """Scored completions as a batch, for a callback."""
    rows = [result["row"] for result in results]
    batch = completion_batch(rows, group_size=group_size)
    info = {
        name: torch.tensor([float(result["scores"][name]) for result in results])
        for name in results[0]["scores"]
    }
    return with_rewards(batch, rows, info.get("reward", torch.zeros(len(rows)))).replace(info=info)


def mean_scores(results: Sequence[dict[str, Any]]) -> dict[str, float]:
    """Each score's mean over the results to which it applies."""
    columns = {name: [r["scores"][name] for r in results] for name in results[0]["scores"]}
    applies = {name: [v for v in values if not math.isnan(v)] for name, values in columns.items()}
    return {name: fmean(values) for name, values in applies.items() if values}
