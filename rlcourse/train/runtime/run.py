"""All that surrounds the loop: resuming, timing, logging, evaluating, saving and stopping."""

import logging
import math
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import torch

from rlcourse.core import Batch, Functions, has_signal
from rlcourse.errors import ServerFailed, UserError
from rlcourse.train.config import Config
from rlcourse.train.config.loading import train_command
from rlcourse.train.gathering import CannotLearn
from rlcourse.train.hardware.heap import return_free_memory
from rlcourse.train.hardware.processes import PooledCollector, Processes
from rlcourse.train.learner import Learner
from rlcourse.train.recipe import Recipe
from rlcourse.train.reporting import perf
from rlcourse.train.reporting.metrics import Metrics, Updates, sample_metrics, sample_rows
from rlcourse.train.reporting.report import Callback, Reporter, call_back, headline
from rlcourse.train.runtime.sampler_gap import (
    check_fresh_samples,
    check_gap,
    check_reload,
    may_be_stale,
)
from rlcourse.train.runtime.staleness import Delay, overlap_metrics
from rlcourse.train.runtime.stopping import StopRequests
from rlcourse.train.storage import checkpoints
from rlcourse.train.storage.folder import RunFolder, read_log
from rlcourse.train.worlds.world import World

log = logging.getLogger(__name__)
SOLVED = 0.95  # the accuracy, or the share of samples at the best reward, of a solved task
PHASES = ("gather", "score", "update", "sync", "eval", "checkpoint")


class ActiveRun:
    """One run in its folder. `stopped` says why it ended before its last step, if it did."""

    def __init__(
        self,
        config: Config,
        world: World,
        functions: Functions,
        processes: Processes,
        folder: RunFolder,
        reporter: Reporter,
        requests: StopRequests,
        callbacks: Sequence[Callback] = (),
    ) -> None:
        self.config, self.world, self.processes = config, world, processes
        self.folder, self.reporter, self.requests = folder, reporter, requests
        self.recipe = Recipe(config.recipe, world.max_length, functions)
        self.learner = Learner(world, config, processes)
        self.collector = PooledCollector(world.collector, processes)
        imitated_lag = 0 if world.overlap else config.sampler.lag
        self.delay = Delay(imitated_lag, partial(self.recipe.gather, self.collector))
        self.callbacks = callbacks
        self.step, self.reached, self.peak_gb = 0, False, 0.0
        self.best = -math.inf  # the best evaluation that has a checkpoint
        self.stopped: str | None = None
        self.server_failure: str | None = None
        self.owes_evaluation = False  # one was due at this step, but the server had failed
        self.position: dict[str, int] = {}  # the collector's, at the end of the last whole step
        self.times: Metrics = {}
        self.checks: Metrics = {}
        self.row: Metrics = {}

    def steps(self) -> Iterator[int]:
        """Start or resume, then count steps until the last one or a reason to stop."""
        self._begin()
        while self.step < self.config.steps and not (self.stopped or self.reached):
            self.times, self.checks, self.collector.sampled = {}, {}, []
            self.learner.begin_step(self.step + 1)
            self.world.at_step(self.step)
            yield self.step + 1

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Seed and time a part of the step. Only sampling draws differently on each process."""
        step = 0 if name == "eval" else self.step  # evaluations share their random numbers
        same = name not in ("gather", "eval")
        if name in ("gather", "update", "eval"):
            self.processes.reseed(self.config.seed, step, PHASES.index(name) + 1, same=same)
        if name == "update" and self.world.overlap:
            # Episodes may draw from torch's generator meanwhile, and differently on each process.
            self.learner.generator = torch.Generator().manual_seed(torch.initial_seed())
        start = time.perf_counter()
        try:
            yield
            self._check_sampler(after=name)
        except ServerFailed as error:
            self.server_failure = f"{error} The run is saved, and the same command resumes it"
            if name == "gather":  # in the later phases the weights have moved, so the step goes on
                raise
        if self.world.short_of_memory:
            return_free_memory()
        perf.wait_for(self.processes.device)
        self.times[f"time/{name}"] = time.perf_counter() - start
        self.peak_gb = max(self.peak_gb, perf.peak_memory_gb(self.processes.device))

    def finish_step(self, batch: Batch, updates: Updates) -> None:
        """Log a step, and do whatever falls due at it."""
        self.step += 1
        row = sample_metrics(self.collector.sampled) | updates.summary(self.processes.sum)
        row |= self.recipe.parts.notes.take_means(self.processes.gather)
        if lag := self.config.sampler.lag:  # the gap is then no fault of the sampler's
            row = {name.replace("sampler/gap", "sampler/stale_gap"): x for name, x in row.items()}
            row["sampler/lag"] = min(self.step - 1, lag)
        if overlap := self.world.overlap:
            row |= overlap_metrics(overlap, batch, self.step - 1, self.processes) | self.checks
        if "sampler/gap" in row and not may_be_stale(self.config):  # before the step is saved
            check_gap(row["sampler/gap"], self.learner, self.step)
        row["optim/lr"] = self.learner.optimizer.param_groups[0]["lr"]
        row["time/step"] = sum(self.times.values())
        row |= perf.throughput(self.learner, self.collector.sampled, self.times, self.peak_gb)
        if self.learner.kl_coef:
            row["policy/kl_coef"] = self.learner.kl_coef
            self._adapt_kl(row["policy/kl_ref_sequence"], len(batch))
        self._log_samples(batch)
        if row["optim/skipped"]:
            self.folder.save_bad_batch(self.step, batch)
        self._close_step(row, batch)
        if self.learner.skips_in_a_row >= self.config.max_skips:
            raise CannotLearn(
                f"{self.learner.skips_in_a_row} updates in a row had a non-finite loss or gradient "
                f"and were skipped. Their batches are in {self.folder.path / 'nonfinite'}"
            )

    def finish_if_solved(self) -> bool:
        """No group has signal. If that is because the policy has learned the task, end well."""
        if self.step == 0:
            return False
        row = self.row if headline(self.row) else self.row | self._evaluate()
        history = self.processes.on_main(lambda: read_log(self.folder.path / "metrics.jsonl"))
        if not _is_solved(row, Batch.concat(self.collector.sampled), history):
            return False
        log.warning("The task is solved after step %d: no group has signal any more.", self.step)
        self.row, self.reached = row, True
        if self.config.checkpoint_every is not None:
            self._save()
        self.folder.rewind(row, replace=True)
        return True

    def stop_for_server(self) -> None:
        """The server failed while a batch was gathered. Save the last whole step."""
        self.stopped = self.server_failure
        self._save()

    def _check_sampler(self, *, after: str) -> None:
        """Where the trained batch may be stale, other tokens must vouch for the sampler."""
        if self.world.overlap:
            if after == "sync":
                self.checks["sampler/reload_gap"] = check_reload(self.world.overlap, self.learner)
        elif after == "score" and may_be_stale(self.config) and self.collector.sampled:
            check_fresh_samples(self.collector.sampled[-1], self.learner, self.step + 1)

    def _begin(self) -> None:
        latest = checkpoints.latest_whole(self.folder.checkpoints, self.processes)
        if latest is not None:
            state = checkpoints.load(latest, self.learner)
            self.step, self.row, self.reached = state["step"], state["row"], state["reached"]
            self.learner.kl_coef = state["kl_coef"]
            self.owes_evaluation = state.get("owes_evaluation", False)
            self.position = state["collector"]
            self.collector.load_state_dict(self.position)
            self.delay.load(latest)
        elif self.config.init_from:
            source = Path(self.config.init_from)
            self.processes.on_main(lambda: checkpoints.require_whole(source))
            checkpoints.load(source, self.learner, weights_only=True)
        self.best = self.processes.on_main(lambda: checkpoints.best_score(self.folder.checkpoints))
        self.folder.rewind(self.row)
        self.reporter.start(self.step)
        self.collector.sync(self.world.policy)
        self._check_sampler(after="sync")
        if latest is None:
            self._close_step({})
        elif self.owes_evaluation:
            self.row |= self._evaluate()
            self.stopped = self.server_failure
            self._save()
            self.folder.rewind(self.row, replace=True)

    def _close_step(self, row: Metrics, batch: Batch | None = None) -> None:
        """Evaluate and save if it is time, then write the step's line."""
        config, step = self.config, self.step
        self.position = self.collector.state_dict()
        last = step >= config.steps
        periodic = _falls_due(step, config.checkpoint_every)
        if step == 0 or last or periodic or _falls_due(step, config.eval.every):
            row |= self._evaluate()
            figure, goal = headline(row), config.eval.stop_at
            self.reached = goal is not None and figure is not None and figure.reaches(goal)
        if batch is not None and self.processes.is_main:
            row |= call_back(self.callbacks, batch, {"step": step} | row | self.times)
        reasons = [each for each in self.processes.gather([self.requests.reason()]) if each]
        if self.server_failure:
            self.stopped = self.server_failure
        elif reasons and not (last or self.reached):
            self.stopped = reasons[0]
        self.row = {"step": step} | row | self.times
        figure = headline(row)
        improved = step > 0 and figure is not None and figure.merit > self.best
        due = (periodic or last or self.reached or improved) and config.checkpoint_every is not None
        try:
            if due or self.stopped:
                with self.phase("checkpoint"):
                    self._save()
        finally:
            self.folder.append("metrics.jsonl", [self.row | self.times])
            self.reporter.log(self.row | self.times)

    def _evaluate(self) -> Metrics:
        self.world.at_step(self.step)
        results: Metrics = {}
        if not self.server_failure:
            with self.phase("eval"):
                results = self.world.evaluate(self.step, partial(self.learner.score, always=True))
        self.owes_evaluation = self.server_failure is not None
        return results

    def _save(self) -> None:
        figure = headline(self.row)
        self.best = max(self.best, -math.inf if figure is None else figure.merit)
        state = {
            "step": self.step,
            "row": self.row,
            "score": None if figure is None else figure.merit,
            "reached": self.reached,
            "kl_coef": self.learner.kl_coef,
            "collector": self.position,
            "owes_evaluation": self.owes_evaluation,
            **self.world.marks,
        }
        self.folder.flush()
        path = self.folder.checkpoints / f"step-{self.step}"
        if self.processes.on_main(path.exists):  # the same weights, now with an evaluation
            self.processes.on_main(lambda: checkpoints.amend(path, state))
        else:
            checkpoints.save(
                path.parent, self.learner, state, self.config.keep_checkpoints, self.delay.save
            )

    def _adapt_kl(self, kl: float, episodes: int) -> None:
        settings = self.config.recipe
        if settings.kl_target:
            self.learner.kl_coef = self.recipe.functions.adapt_kl_coef(
                self.learner.kl_coef,
                kl,
                target=settings.kl_target,
                horizon=settings.kl_horizon,
                episodes=episodes,
            )

    def _log_samples(self, batch: Batch) -> None:
        if self.world.describe and self.config.log_groups and self.processes.is_main:
            rewards = batch.info.get("reward", batch.total_rewards)
            chosen = torch.isin(
                batch.group, _signal_first(batch.group, rewards)[: self.config.log_groups]
            )
            rows = sample_rows(batch[chosen], rewards[chosen], self.world.describe(batch[chosen]))
            self.folder.append("samples.jsonl", [{"step": self.step} | row for row in rows])


def _signal_first(group: torch.Tensor, rewards: torch.Tensor) -> torch.Tensor:
    """The groups' numbers, beginning with those whose rewards differ."""
    groups = group.unique()
    silent = [not has_signal(rewards[group == each].nan_to_num()) for each in groups]
    return groups[torch.tensor(silent).int().argsort(stable=True)]


@contextmanager
def explaining_memory(run: ActiveRun) -> Iterator[None]:
    """Turn running out of memory into the command that resumes with a smaller micro-batch."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        lacking = isinstance(error, torch.OutOfMemoryError | MemoryError)
        if not lacking and not re.search("allocate memory|out of memory", str(error)):
            raise
        half = max((run.config.batch.micro_tokens or run.world.micro_tokens) // 2, 1)
        raise UserError(
            f"Out of memory in step {run.step + 1}. Go on from the last checkpoint with\n"
            f"  {train_command(run.folder.path, f'batch.micro_tokens={half}')}\n"
            "model.gradient_checkpointing=true and a smaller sampler.batch_size or "
            "sampler.memory_share help too."
        ) from error


def _is_solved(row: Metrics, sampled: Batch, history: list[Metrics]) -> bool:
    """By the evaluation's accuracy; or else if nearly all samples get the best reward ever seen."""
    if "eval/accuracy" in row:
        return row["eval/accuracy"] >= SOLVED
    most = max((past["reward/max"] for past in history if "reward/max" in past), default=math.inf)
    return float((sampled.info["reward"] >= most).float().mean()) >= SOLVED


def _falls_due(step: int, every: int | None) -> bool:
    return every is not None and step > 0 and step % every == 0
