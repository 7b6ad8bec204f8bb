"""What a person sees of a run: a progress bar, trackers, and a summary of before and after."""

import importlib.util
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tqdm.auto import tqdm

from rlcourse.core import Batch
from rlcourse.errors import UserError
from rlcourse.train.config import Config
from rlcourse.train.config.trees import leaves
from rlcourse.train.recipe_parts import RecipeParts
from rlcourse.train.reporting.metrics import Metrics

# The first of these that an evaluation has is what `stop_at` and "the best checkpoint" go by.
HEADLINES = ("accuracy", "return_exact", "return", "pair_accuracy", "judge", "reward", "loss")


Callback = Callable[[Batch, Metrics], Mapping[str, float] | None]


def call_back(callbacks: Sequence[Callback], batch: Batch, metrics: Metrics) -> Metrics:
    """Show the callbacks a batch and its metrics. Returns the numbers that they add."""
    said = [callback(batch, dict(metrics)) for callback in callbacks]
    added = [each for each in said if isinstance(each, Mapping)]
    return {name: float(x) for each in added for name, x in each.items() if name not in metrics}


class Headline(NamedTuple):
    """An evaluation's main figure."""

    name: str
    value: float

    @property
    def merit(self) -> float:
        """Higher is better."""
        return -self.value if self.name == "eval/loss" else self.value

    def reaches(self, goal: float) -> bool:
        """Whether it is at least as good as the goal."""
        return self.merit >= self._replace(value=goal).merit


def headline(row: Metrics) -> Headline | None:
    """The main figure of a step's evaluation, if it had one."""
    for name in HEADLINES:
        if f"eval/{name}" in row:
            return Headline(f"eval/{name}", row[f"eval/{name}"])
    return None


@dataclass(frozen=True, repr=False)
class Result:
    """How a run went. `stopped` says why it ended early, and `failed` that it could not go on."""

    out: Path
    metrics: list[Metrics]
    stopped: str | None = None
    failed: bool = False

    @property
    def model(self) -> Path:
        """The folder of the trained model."""
        return self.out / "model"

    @property
    def before(self) -> Metrics:
        """The evaluation at step 0."""
        return self._evaluations()[0]

    @property
    def after(self) -> Metrics:
        """The last evaluation."""
        return self._evaluations()[-1]

    def __repr__(self) -> str:
        steps = int(self.metrics[-1]["step"]) if self.metrics else 0
        seconds = sum(row.get(f"time/{k}", 0) for row in self.metrics for k in ("step", "eval"))
        lines = [f"{steps} steps in {seconds:.0f} s", f"{'':28}{'before':>9}{'after':>9}"]
        table = {name: [value, self.after.get(name)] for name, value in self.before.items()}
        table.pop("eval/problems", None)
        for name in ("reward/mean", "groups/with_signal"):  # over the first and the last tenth
            if values := [row[name] for row in self.metrics if name in row]:
                n = max(len(values) // 10, 1)
                table[f"{name} (train)"] = [sum(values[:n]) / n, sum(values[-n:]) / n]
        for name, cells in table.items():
            lines.append(f"{name:28}" + "".join(f"{v:9.3f}" for v in cells if v is not None))
        if self.stopped:
            lines.append(f"Stopped early: {self.stopped}.")
            if evaluated := [row["step"] for row in self.metrics if headline(row)]:
                lines.append(f"The last evaluation was at step {evaluated[-1]}.")
        if self.stopped and not self.failed:
            lines.append(f'Resume with: rlcourse train "{self.out}"')
        return "\n".join(lines)

    def _evaluations(self) -> list[Metrics]:
        rows = [{k: v for k, v in row.items() if k.startswith("eval/")} for row in self.metrics]
        return [row for row in rows if row] or [{}]


class Reporter:
    """Passes each step's line to the progress bar and the trackers. Silent off the main process."""

    def __init__(self, config: Config, *, main: bool, progress: bool) -> None:
        self.config, self.main, self.progress = config, main, progress and main
        self.supervised = RecipeParts(config.recipe).supervised
        self.trackers: list[Any] = []
        self.bar: Any = None
        self.shown: dict[str, str] = {}
        for name in config.trackers:
            if importlib.util.find_spec(name) is None:
                raise UserError(f"trackers: {name} is not installed. pip install {name}")

    def start(self, step: int) -> None:
        """Open the bar and the trackers at a step."""
        interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
        goal = self.config.eval.stop_at  # then `steps` is only a bound, and would mislead
        self.bar = tqdm(
            total=self.config.steps if goal is None else None,
            initial=step,
            desc=self.config.recipe.name + ("" if goal is None else f", until it scores {goal:g}"),
            unit="step",
            disable=not self.progress,
            mininterval=0.2 if interactive else 10,
            leave="ipykernel" not in sys.modules,
        )
        self.trackers = [self._tracker(name, step) for name in self.config.trackers if self.main]

    def log(self, row: Metrics) -> None:
        """Show a step."""
        for tracker in self.trackers:
            tracker.log(row, step=int(row["step"]))
        name = "loss/total" if self.supervised else "reward/mean"
        if name in row:
            self.shown[name] = f"{row[name]:.3f}"
        if figure := headline(row):
            self.shown[figure.name] = f"{figure.value:.3f}"
        self.bar.set_postfix(self.shown, refresh=False)
        self.bar.update(row["step"] - self.bar.n)

    def close(self) -> None:
        """Flush and close everything."""
        for tracker in self.trackers:
            tracker.finish()
        if self.bar is not None:
            self.bar.close()

    def _tracker(self, name: str, step: int) -> Any:
        from accelerate.tracking import TensorBoardTracker, WandBTracker

        out = self.config.out or "."
        if name == "tensorboard":
            repeated = step + 1 if step else 0  # a killed run may have logged past its checkpoint
            tracker = TensorBoardTracker("tensorboard", out, purge_step=repeated)
        else:
            settings = dict(leaves(self.config.model_dump(mode="json")))
            project = os.environ.get("WANDB_PROJECT", "rlcourse")
            tracker = WandBTracker(project, name=Path(out).name, dir=out, config=settings)
        tracker.start()
        return tracker
