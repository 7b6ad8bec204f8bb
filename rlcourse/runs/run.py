"""A training run: a table of metrics by step, whichever trainer wrote it."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pandas as pd

from rlcourse.runs.glossary import translate


@dataclass(eq=False, repr=False)
class Run:
    """One run's metrics. Tables hold floats and are indexed by step.

    A table shows NaN both where a step did not log a metric and where it logged NaN. The second is
    a symptom and the first is not, so `logged` tells them apart and `series` keeps only the second.
    """

    name: str
    raw: pd.DataFrame  # under the file's own names
    logged: pd.DataFrame  # True where `raw` holds something that the file said
    trainer: str = "unknown"
    warnings: list[str] = field(default_factory=list)  # what the reader dropped or assumed
    folder: Path | None = None  # set for our own run folders, which also hold samples
    sketches: dict[str, list[int]] = field(default_factory=dict)  # W&B's sparklines, levels 0-7

    def __repr__(self) -> str:
        steps, metrics = self.raw.shape
        return f"<Run {self.name!r}: {self.trainer}, {steps} steps, {metrics} metrics>"

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """`raw` under the course's names. A metric with no such name keeps its own."""
        columns = {name: sign * self.raw[own] for name, (own, sign) in self._names.items()}
        return pd.DataFrame(columns, index=self.raw.index)

    def series(self, name: str) -> pd.Series:
        """The logged values of a metric, by either name; empty if the run has none."""
        own, sign = self._names.get(name, (name, 1))
        if own not in self.raw:
            return pd.Series(index=self.raw.index[:0], dtype=float, name=name)
        return (sign * self.raw[own][self.logged[own]]).rename(name)

    def own_name(self, name: str) -> str:
        """What the file calls one of `metrics`."""
        return self._names.get(name, (name, 1))[0]

    @cached_property
    def _names(self) -> dict[str, tuple[str, int]]:
        return translate(list(self.raw.columns))
