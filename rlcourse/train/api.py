"""`train`: from a config to a finished run folder, earlier stages included."""

import json
import logging
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from rlcourse.core import Functions
from rlcourse.core.table import LIBRARY
from rlcourse.errors import ServerFailed, UserError
from rlcourse.tasks import Task
from rlcourse.train.config import Config
from rlcourse.train.config.loading import Source, load_config, presets
from rlcourse.train.config.stages import stage_config, with_model_paths
from rlcourse.train.gathering import CannotLearn, NoSignal
from rlcourse.train.hardware.heap import return_free_memory
from rlcourse.train.hardware.processes import Processes
from rlcourse.train.loop import training_loop
from rlcourse.train.recipe_parts import RecipeParts
from rlcourse.train.reporting.report import Callback, Reporter, Result
from rlcourse.train.runtime.run import ActiveRun, explaining_memory
from rlcourse.train.runtime.stopping import StopRequests
from rlcourse.train.storage.bases import base_folder
from rlcourse.train.storage.completion import is_complete
from rlcourse.train.storage.fingerprints import StateWatch, data_fingerprints
from rlcourse.train.storage.folder import RunFolder, fresh_folder, read_log
from rlcourse.train.storage.ownership import is_run
from rlcourse.train.storage.record import settle
from rlcourse.train.storage.trained import Trained, find_trained, write_model
from rlcourse.train.worlds.data import config_task
from rlcourse.train.worlds.world import World

log = logging.getLogger(__name__)


def train(
    config: Source,
    *overrides: str,
    functions: Functions = LIBRARY,
    callbacks: Sequence[Callback] = (),
    progress: bool = True,
    **settings: Any,
) -> Result:
    """Run a preset, a YAML file or a mapping, or resume a run's folder.

        train("addition-grpo", "optimizer.lr=1e-3", recipe="dapo", steps=50)

    `functions` is the table of `core`'s functions that the run calls. After each step, each of
    `callbacks` gets its batch and metrics, and may return a dict of further numbers to log.
    """
    resolved = load_config(config, *overrides, **settings)
    steps_given = "steps" in settings or any(text.startswith("steps=") for text in overrides)
    if isinstance(config, str) and config in presets() and not steps_given:
        resolved = _with_its_own_length(resolved)
    RecipeParts(resolved.recipe).check()
    processes = Processes(resolved)
    task = None if resolved.is_gym else config_task(resolved)
    name = Path(config).stem if isinstance(config, str | Path) else resolved.recipe.name
    if resolved.out:
        out = Path(resolved.out).expanduser()
    else:
        out = processes.on_main(lambda: fresh_folder(name))
    with StopRequests(out, resolved.time_budget) as requests:
        job = Job(out, processes, requests, functions, progress)
        result = job.run(resolved, task, out, callbacks)
    requests.end_cell(result)
    return result


def _with_its_own_length(preset: Config) -> Config:
    """A preset's length may change between releases. A run under a schedule keeps its own."""
    out = Path(preset.out or ".").expanduser()
    if not (preset.out and is_run(out)) or preset.optimizer.schedule == "constant":
        return preset
    horizon = load_config(out).optimizer.horizon
    if horizon is None or horizon >= preset.steps:
        return preset
    log.warning(
        f"{out} was planned for {horizon} steps, and ends there. To train it for the preset's "
        f"{preset.steps}, add steps={preset.steps}."
    )
    return load_config(preset, steps=horizon)


class StageStopped(Exception):
    """An earlier stage did not finish, so the run that needs it cannot start."""

    def __init__(self, name: str, result: Result) -> None:
        self.reason, self.failed = f"in its stage {name}, {result.stopped}", result.failed


@dataclass(frozen=True)
class Job:
    """What a run and its stages have in common."""

    out: Path
    processes: Processes
    requests: StopRequests
    functions: Functions = LIBRARY
    progress: bool = True

    def run(
        self, config: Config, task: Task | None, out: Path, callbacks: Sequence[Callback] = ()
    ) -> Result:
        """Train in a folder, unless the run in it is already complete."""
        folder = RunFolder(out, self.processes)
        data = data_fingerprints(config, task)
        with folder.locked():
            for name in config.stages:  # a slip in the last stage should not wait for the first
                RecipeParts(stage_config(config, name).recipe).check()
            config = self.processes.on_main(lambda: settle(config, data, self.functions, folder))
            if self.processes.on_main(lambda: is_complete(config, folder)):
                return self._result(folder)
            try:
                ready = self.with_models(config, folder)
            except StageStopped as stop:
                return Result(out, [], stop.reason, stop.failed)
            watch = StateWatch(config, self.functions, folder)
            try:
                with _threads_for(ready):
                    result = self._train(ready, task, folder, [*callbacks, watch.after_step])
            finally:
                watch.look()
            self.processes.release()
            return_free_memory()
            return result

    def with_models(self, config: Config, folder: RunFolder) -> Config:
        """Make the models that `tiny`, `stage:NAME`, a run or a checkpoint stand for."""
        stage = cache(partial(self._stage, config))  # a critic and a reward may name the same one
        tiny, other = partial(self._tiny, config, folder), partial(self._base, config, folder)
        return with_model_paths(config, stage=stage, tiny=tiny, other=other)

    def _train(
        self, config: Config, task: Task | None, folder: RunFolder, callbacks: Sequence[Callback]
    ) -> Result:
        reporter = Reporter(config, main=self.processes.is_main, progress=self.progress)
        self.processes.reseed(config.seed, same=True)
        with closing(self._world(config, task)) as world, closing(reporter):
            run = ActiveRun(
                config,
                world,
                self.functions,
                self.processes,
                folder,
                reporter,
                self.requests,
                callbacks,
            )
            failure = None
            try:
                with explaining_memory(run):
                    training_loop(run)
            except CannotLearn as error:
                if not (isinstance(error, NoSignal) and run.finish_if_solved()):
                    failure = str(error)
            except ServerFailed:
                if run.server_failure is None:  # it never worked, so there is nothing to save
                    raise
                run.stop_for_server()
            failure = failure or run.server_failure
            if not run.stopped:
                folder.export_model(world.save, run.step)
        folder.save_curves()
        if not (run.stopped or failure):
            folder.write("done.json", json.dumps({"step": run.step, "reached_goal": run.reached}))
        return self._result(folder, failure or run.stopped, failure is not None)

    def _world(self, config: Config, task: Task | None) -> World:
        if task is None:  # imported here, so that neither world loads the other's libraries
            from rlcourse.train.worlds.gym import gym_world

            return gym_world(config, self.processes, self.functions)
        from rlcourse.train.worlds.language import lm_world

        return lm_world(config, task, self.processes, self.functions)

    def _tiny(self, config: Config, folder: RunFolder) -> Path:
        from rlcourse.lm import make_tiny_model

        shape = {"hidden": config.model.hidden, "layers": config.model.layers, "seed": config.seed}
        folder.export(folder.path / "tiny", lambda path: path and make_tiny_model(path, **shape))
        return folder.path / "tiny"

    def _base(self, config: Config, folder: RunFolder, path: str) -> Path | None:
        """This run's own copy of another's weights, if the path names a run or a checkpoint."""
        target = base_folder(folder.path, config, path)

        def source() -> Trained | None:
            if target.is_dir():
                return None
            found = find_trained(path)
            if found and found.is_model and found.path.resolve() == Path(path).resolve():
                return None
            return found

        if trained := self.processes.on_main(source):
            if self.progress and self.processes.is_main:
                print(f"Starting from {trained}.", file=sys.stderr)
            self.processes.on_main(partial(folder.fill, target, partial(write_model, trained)))
        return target if target.is_dir() else None

    def _stage(self, parent: Config, name: str) -> Path:
        """Run a stage in the folder of the outermost run, where its siblings can find it."""
        config = stage_config(parent, name)
        task = None
        try:
            if not config.is_gym:
                task = config_task(load_config(config, out=self.out / "stages" / name))
        except UserError as error:
            raise UserError(
                f'The stage "{name}" ({config.recipe.name}) runs first, and cannot use this data. '
                f"{error}\nTo skip the stage, name a model to start from: model=FOLDER. To give it "
                f"data of its own: stages.{name}.data=NAME_OR_FILE."
            ) from error
        if self.progress and self.processes.is_main:
            print(f'First, the stage "{name}".', file=sys.stderr)
        result = self.run(config, task, self.out / "stages" / name)
        if result.stopped:
            raise StageStopped(name, result)
        return result.model

    def _result(
        self, folder: RunFolder, stopped: str | None = None, failed: bool = False
    ) -> Result:
        metrics = self.processes.on_main(lambda: read_log(folder.path / "metrics.jsonl"))
        return Result(folder.path, metrics, stopped, failed)


@contextmanager
def _threads_for(config: Config) -> Iterator[None]:
    """Gymnasium's networks are too small to share among threads, which then only slow them."""
    before = torch.get_num_threads()
    torch.set_num_threads(1 if config.is_gym else before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
