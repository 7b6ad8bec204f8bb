"""Gathers a reader's records into runs: the one place that knows about steps and restarts."""

from array import array
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

import numpy as np
import pandas as pd

from rlcourse.errors import UserError
from rlcourse.runs.glossary import TRAINERS, folded, trainer_of
from rlcourse.runs.readers.source import Source
from rlcourse.runs.run import Run

MAX_METRICS = 20_000
MAX_CELLS = 60_000_000  # steps × metrics
MAX_RUNS = 1000
_MOST_WARNINGS = 20

# Best first. W&B's `_step` counts calls to `log`, so a trainer's own counter beats it.
_STEP_NAMES = [
    *("step", "global_step", "train/global_step"),
    *(name for facts in TRAINERS.values() for name in facts.get("names", {}).get("step", [])),
    *("time/total_timesteps", "total_timesteps", "timesteps", "steps"),
    *("iteration", "iter", "update"),
]


@lru_cache(maxsize=256)
def step_key(keys: tuple[str, ...], also: tuple[str, ...] = ()) -> str | None:
    """The key that counts steps, if any does; `also` lists weaker names to accept."""
    present = {folded(key): key for key in keys}
    return next((present[n] for n in map(folded, [*_STEP_NAMES, *also]) if n in present), None)


class _Table:
    """One run's numbers, in flat arrays: a dict for each step would take ten times the memory."""

    def __init__(self, first_step: int) -> None:
        self.columns: dict[str, int] = {}
        self.layouts: dict[tuple[str, ...], array[int]] = {}
        self.steps, self.counts = array("q"), array("q")
        self.cells, self.values = array("i"), array("d")
        self.highest = first_step
        self.opening: dict[int, set[str]] = {first_step: set(), 0: set(), 1: set()}

    def add(self, step: int, keys: tuple[str, ...], values: Iterable[float]) -> None:
        layout = self.layouts.get(keys)
        if layout is None:
            layout = array("i", [self.columns.setdefault(key, len(self.columns)) for key in keys])
            if len(self.layouts) < 1000:
                self.layouts[keys] = layout
        if step in self.opening:
            self.opening[step].update(keys)
        self.steps.append(step)
        self.counts.append(len(keys))
        self.cells.extend(layout)
        self.values.extend(values)

    def frames(self, name: str, step_name: str) -> tuple[pd.DataFrame, pd.DataFrame, int]:
        """The values, where they were logged, and how many a later record replaced."""
        steps, rows = np.unique(self.steps, return_inverse=True)
        shape = (len(steps), len(self.columns))
        if shape[1] > MAX_METRICS or shape[0] * shape[1] > MAX_CELLS:
            raise UserError(
                f"{name} has {shape[0]:,} steps of {shape[1]:,} metrics; the limits are "
                f"{MAX_METRICS:,} metrics and {MAX_CELLS:,} cells. Export fewer metrics."
            )
        values, logged = np.full(shape, np.nan), np.zeros(shape, dtype=bool)
        where = np.repeat(rows.astype(np.int32), self.counts), np.asarray(self.cells)
        values[where], logged[where] = self.values, True  # of repeats, the last stays
        replaced = np.count_nonzero((values[where] != self.values) & ~np.isnan(self.values))
        axes = pd.Index(steps, name=step_name), list(self.columns)
        raw, mask = (pd.DataFrame(table, *axes, copy=False) for table in (values, logged))
        return raw, mask, int(replaced)


class Records:
    """Records of one step merge. A return to the first step begins another run.

    A return to a later step is a resumed run, whose new values replace the old.
    """

    def __init__(self, source: Source, name: str = "", *, restarts: bool = True) -> None:
        self.name, self.restarts = name or source.name, restarts
        self.warnings = list(source.warnings)
        self.step_name = "step"
        self.number = 0  # of the latest record that came with no step
        self.finished = False  # the trainer has said that this run is over
        self._tables: list[_Table] = []
        self._table: _Table | None = None

    def warn(self, message: str) -> None:
        """Tell the user what was dropped or assumed."""
        if len(self.warnings) <= _MOST_WARNINGS and message not in self.warnings:
            last = len(self.warnings) == _MOST_WARNINGS
            self.warnings.append("Further warnings are not listed." if last else message)

    def cut(self, where: str, text: str) -> None:
        """Report a value that was dropped because it is incomplete."""
        self.warn(f"{where} is cut off; dropped the incomplete {text.strip()[-80:]!r}.")

    def new_run(self) -> None:
        """Whatever comes next belongs to another run."""
        self._table, self.number, self.finished = None, 0, False

    def add(self, step: float, keys: tuple[str, ...], values: Iterable[float]) -> None:
        """Add one record, given as parallel keys and values."""
        if not keys:
            return
        if not (abs(step) < 2**53 and step % 1 == 0):
            self.warn(f"Dropped a record whose step, {step}, is not a whole number.")
            return
        step, table = int(step), self._table
        if table is None or (step < table.highest and self._starts_again(table, step, keys)):
            table = self._table = self._new_table(step)
        elif step > table.highest:
            table.highest = step
        table.add(step, keys, values)

    def add_dict(self, record: Mapping[str, float], weak: tuple[str, ...] = ()) -> None:
        """Add a record that holds its own step, or else number it."""
        keys, values = tuple(record), list(record.values())
        key = step_key(keys, weak)
        if key is None:
            self.add_next(keys, values)
            return
        at = keys.index(key)
        if key == "ppo_epoch_idx":
            self.step_name = "epoch"
        if key.lower() in ("step", "_step", "ppo_epoch_idx"):
            keys = keys[:at] + keys[at + 1 :]
            del values[at]
        self.add(record[key], keys, values)

    def add_next(self, keys: tuple[str, ...], values: Sequence[float]) -> None:
        """Add a record that has no step. An evaluation belongs to the record before it."""
        if not keys:
            return
        if self._table is not None and self.number == 0 and self._table.highest > 0:
            self.warn(f"Dropped a record with no step among records that have one: {keys[0]}, …")
            return
        if self.number == 0:
            self.warn("The log has no step numbers, so its records are numbered from 1.")
        if not is_evaluation(keys):
            self.number += 1
        self.add(self.number, keys, values)

    def runs(self, trainer: str = "") -> list[Run]:
        """The runs gathered. By default the metrics' names tell which trainer wrote them."""
        runs = []
        for number, table in enumerate(self._tables, 1):
            name = f"{self.name} (run {number})" if len(self._tables) > 1 else self.name
            raw, logged, replaced = table.frames(name, self.step_name)
            warnings = list(self.warnings)
            if replaced:
                warnings.append(f"Steps repeat: later records replaced {replaced} values.")
            runs.append(Run(name, raw, logged, trainer or trainer_of(table.columns), warnings))
        return runs

    def _starts_again(self, table: _Table, step: int, keys: tuple[str, ...]) -> bool:
        return self.restarts and not table.opening.get(step, set()).isdisjoint(keys)

    def _new_table(self, step: int) -> _Table:
        if len(self._tables) == MAX_RUNS:
            raise UserError(f"{self.name} restarts over {MAX_RUNS:,} times. Give one run a file.")
        self._tables.append(_Table(step))
        return self._tables[-1]


@lru_cache(maxsize=256)
def is_evaluation(keys: tuple[str, ...]) -> bool:
    """Whether a record is a Hugging Face trainer's evaluation, rather than a training step."""
    others = [key for key in keys if key != "epoch"]
    return 2 * sum(key.startswith(("eval_", "eval/")) for key in others) > len(others)
