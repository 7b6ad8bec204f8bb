"""`sweep`: one config with several settings and seeds, each in a run's folder of its own."""

import hashlib
import itertools
import json
import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import torch

from rlcourse.core import Functions
from rlcourse.core.table import LIBRARY
from rlcourse.errors import UserError
from rlcourse.outputs import holds_files, write_whole
from rlcourse.train.api import train
from rlcourse.train.config import Config
from rlcourse.train.config.loading import Source, load_config
from rlcourse.train.config.stages import stage_config, with_model_paths
from rlcourse.train.experiments.workers import side_by_side
from rlcourse.train.recipe_parts import RecipeParts
from rlcourse.train.reporting.report import Result, headline
from rlcourse.train.runtime.stopping import StopRequests
from rlcourse.usercode.objects import PREFIX

MARKER = "sweep.json"  # has each arm's name and folder
MOST_RUNS = 10_000

Arm = str | Sequence[str] | Mapping[str, Any]  # overrides as text, or settings


@dataclass(frozen=True, repr=False)
class Sweep:
    """Each arm's results by seed. `stopped` says why some runs were not made, if so."""

    out: Path
    arms: dict[str, list[Result]]
    stopped: str | None = None

    def __repr__(self) -> str:
        return f"<Sweep of {len(self.arms)} arm(s) in {self.out}>"


def sweep(
    config: Source,
    *overrides: str,
    arms: Mapping[str, Arm] | None = None,
    seeds: int = 5,
    out: str | Path | None = None,
    jobs: int | None = 1,
    functions: Functions = LIBRARY,
    progress: bool = True,
    **settings: Any,
) -> Sweep:
    """Train every arm on `seeds` seeds, from the config's own on. The same call resumes it.

        sweep("addition-grpo", "optimizer.lr=1e-4,3e-4", steps=100)
        sweep("addition-grpo", arms={"grpo": "", "mine": {"recipe.objective": my_loss}})

    An override with commas makes an arm of each value, in every combination with the other arms.
    An arm's `base=NAME` starts from another preset or file. Arms of one seed share their earlier
    stages. `jobs` runs go side by side, each in a process with one thread; None is one for each
    free core, for a small model on a CPU.
    """
    fixed, varied = _split(overrides)
    named = list((arms or {"": ()}).items())
    if not 1 <= seeds * len(named) * len(varied) <= MOST_RUNS:
        raise UserError(f"A sweep has 1 to {MOST_RUNS:,} runs.")
    name = Path(config).stem if isinstance(config, str | Path) else "config"
    folder = Path(out or f"runs/sweep-{name}").expanduser()
    configs = {}
    for (label, arm), values in itertools.product(named, varied):
        title = " ".join([label, *values]).strip() or name
        configs[title] = _resolve(config, [*fixed, *values], settings, arm)
    places = _claim(folder, list(configs))
    runs = {
        (arm, seed): load_config(own, seed=seed, out=folder / places[arm] / f"seed-{seed}")
        for arm, own in configs.items()
        for seed in range(own.seed, own.seed + seeds)
    }
    runner = _Runner(folder, _jobs(jobs, list(configs.values()), functions), functions, progress)
    if len(configs) > 1:
        runs = runner.with_shared_stages(runs)
    results = dict(zip(runs, runner.train(list(runs.values())), strict=True))
    by_arm: dict[str, list[Result]] = {title: [] for title in configs}
    for (title, _), result in results.items():
        if result:
            by_arm[title].append(result)
    return Sweep(folder, by_arm, runner.stopped)


class _Runner:
    """Trains configs until one is stopped. A run that fails does not hold the others up."""

    def __init__(self, folder: Path, jobs: int, functions: Functions, progress: bool) -> None:
        self.folder, self.jobs, self.functions, self.progress = folder, jobs, functions, progress
        self.stopped: str | None = None

    def with_shared_stages(self, runs: dict[Any, Config]) -> dict[Any, Config]:
        """Train each distinct stage once, and give the runs those models."""
        stages: dict[Path, Config] = {}

        def place(parent: Config, name: str) -> Path:
            own = stage_config(parent, name)
            uses_stages = "stage:" in own.model_dump_json(exclude={"stages"})
            text = own.model_dump_json(exclude=None if uses_stages else {"stages"})
            digest = hashlib.sha256(text.encode()).hexdigest()[:10]
            path = self.folder / "stages" / f"{name}-{digest}"
            stages[path] = load_config(own, out=path)
            return path.resolve() / "model"

        def ready(config: Config) -> Config:
            return with_model_paths(config, stage=partial(place, config), tiny=lambda: Path("tiny"))

        runs = {key: ready(config) for key, config in runs.items()}
        for result in filter(None, self.train(list(stages.values()))):
            self.stopped = self.stopped or result.stopped
        return runs

    def train(self, configs: list[Config]) -> list[Result | None]:
        """A result for each config, or None where it was not begun."""
        results: list[Result | None] = [None] * len(configs)
        if self.jobs > 1 and len(configs) > 1 and not self.stopped:
            self._side_by_side(configs, results)
            return results
        for i, config in enumerate(configs):
            if not self.stopped:
                results[i] = self._seen(train(config, functions=self.functions, progress=False))
        return results

    def _side_by_side(self, configs: list[Config], results: list[Result | None]) -> None:
        with StopRequests(self.folder, time_budget=None) as requests:

            def should_stop() -> bool:
                self.stopped = self.stopped or requests.reason()
                return self.stopped is not None

            with closing(side_by_side(configs, self.jobs, should_stop)) as finished:
                for i, result in finished:
                    results[i] = self._seen(result)

    def _seen(self, result: Result) -> Result:
        if result.stopped and not result.failed:
            self.stopped = self.stopped or result.stopped
        if self.progress:
            figure = headline(result.after)
            news = f"{figure.name} {figure.value:.3f}" if figure else "done"
            print(f"{result.out}: {result.stopped or news}", file=sys.stderr)
        return result


def _split(overrides: Sequence[str]) -> tuple[list[str], list[tuple[str, ...]]]:
    """The overrides of one value, and every combination of those with several."""
    fixed, axes = [], []
    for override in overrides:
        key, _, text = override.partition("=")
        values = [text] if key.endswith(("prompt", "rubric")) else _between_commas(text)
        if len(values) > 1 and key in ("seed", "out"):
            raise UserError(f"{key} takes one value here. Seeds are counted by --seeds.")
        if len(values) > 1:
            axes.append([f"{key}={value}" for value in values])
        else:
            fixed.append(override)
    return fixed, list(itertools.islice(itertools.product(*axes), MOST_RUNS + 1))


def _between_commas(text: str) -> list[str]:
    """Commas within brackets belong to a value."""
    values, depth = [""], 0
    for letter in text:
        depth += (letter in "[{") - (letter in "]}")
        if letter == "," and not depth:
            values.append("")
        else:
            values[-1] += letter
    return values


def _resolve(source: Source, overrides: list[str], settings: dict[str, Any], arm: Arm) -> Config:
    if isinstance(arm, Mapping):
        config = load_config(source, *overrides, **settings | dict(arm))
    else:
        words = re.split(r"\s+(?=[\w.-]+=)", arm.strip()) if isinstance(arm, str) else arm
        bases = [word.removeprefix("base=") for word in words if word.startswith("base=")]
        words = [word for word in words if word and not word.startswith("base=")]
        config = load_config(bases[-1] if bases else source, *overrides, *words, **settings)
    RecipeParts(config.recipe).check()
    return config


def _claim(folder: Path, arms: list[str]) -> dict[str, str]:
    """Each arm's folder. A sweep keeps the arms that it had, so more can be added later."""
    marker = folder / MARKER
    try:
        if not marker.exists() and holds_files(folder):
            raise UserError(f"{folder} holds other files and no sweep. Choose another folder.")
        places = json.loads(marker.read_bytes())["arms"] if marker.exists() else {}
        new_arms = [arm for arm in arms if arm not in places]
        for arm in new_arms:
            place = re.sub(r"[^\w.=+-]+", "_", arm).strip("._")[:80] or "arm"
            taken = {name.casefold() for name in (*places.values(), "stages", MARKER)}
            places[arm] = f"{place}-{len(places) + 1}" if place.casefold() in taken else place
        folder.mkdir(parents=True, exist_ok=True)
        write_whole(marker, json.dumps({"arms": places}, indent=1))
    except (OSError, json.JSONDecodeError, KeyError) as error:
        raise UserError(f"Cannot use {marker}: {error}. Choose another folder.") from error
    return places


def _jobs(asked: int | None, configs: list[Config], functions: Functions) -> int:
    from_python = functions is not LIBRARY or any(PREFIX in c.model_dump_json() for c in configs)
    if asked is not None and asked > 1 and from_python:
        raise UserError("Functions and rows given from Python stay in this process. Set jobs=1.")
    if asked is not None:
        return asked
    large = not all(map(_is_small, configs)) or torch.cuda.is_available()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    free = round((cores or 1) * (1 - psutil.cpu_percent(0.2) / 100))
    room = psutil.virtual_memory().available // 10**9  # a process takes under 1 GB
    return 1 if large or from_python else max(min(free, room), 1)


def _is_small(config: Config) -> bool:
    """Whether several copies of its model are sure to fit in memory."""
    path = config.model.path
    if path.startswith("stage:"):
        return _is_small(stage_config(config, path.removeprefix("stage:")))
    sizes = [file.stat().st_size for file in Path(path).glob("*.safetensors")]
    return config.is_gym or path == "tiny" or 0 < sum(sizes) < 50e6
