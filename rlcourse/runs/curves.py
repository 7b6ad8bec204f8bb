"""Training curves, and the one figure style of the course. matplotlib loads on first use."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from rlcourse.errors import UserError
from rlcourse.outputs import write_whole
from rlcourse.runs.glossary import limits
from rlcourse.runs.loading import load
from rlcourse.runs.run import Run

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

__all__ = ["PALETTE", "new_figure", "plot_band", "plot_curves"]

Runs = Run | Sequence[Run] | Mapping[str, Run | Sequence[Run]]

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness:
# blue, orange, green, vermilion, purple, sky blue, black, yellow.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9", "#000000", "#F0E442")

# One panel for each row: the first of its metrics that the run logged.
_MAIN_METRICS = (
    ("reward/mean", "loss/total", "loss/policy"),
    ("eval/accuracy", "eval/return", "eval/reward", "eval/loss"),
    ("eval/judge", "pairs/accuracy"),
    ("policy/entropy",),
    ("length/mean",),
    ("policy/kl_ref", "policy/kl_ref_sequence", "policy/approx_kl"),
)
_SEED = re.compile(
    r"[-_ ]?seed[-_= ]?\d+|(?:^|(?<!\de)[-_ ])s?\d{1,4}(?=(?:\.[a-z]+)*$)| \(run \d+\)$"
)
_MOST_POINTS = 1000  # more than a panel has pixels


def new_figure(
    rows: int = 1, columns: int = 1, *, size: tuple[float, float] | None = None, **options: Any
) -> tuple[Figure, Any]:
    """Like `pyplot.subplots`, in the course's style and with no global state.

    A notebook shows the figure when it is the last value of a cell. `size` is in inches.
    """
    from rlcourse.runs.style import CourseFigure, style_axes

    size = size or (max(6.0, 3.6 * columns), 3.4 if rows == 1 else 2.7 * rows)
    figure = CourseFigure(figsize=size, dpi=100, layout="constrained")
    axes = figure.subplots(rows, columns, **options)
    for ax in figure.axes:
        style_axes(ax, PALETTE)
    return figure, axes


def plain(text: str) -> str:
    """Text from a log as a label: matplotlib would read `$…$` as a formula."""
    text = "".join(character if character.isprintable() else "?" for character in text)
    if len(text) > 60:
        text = f"{text[:28]}…{text[-28:]}"
    return text.replace("$", r"\$")


def seed_band(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean of a (seeds, points) array, and the half-width of its 95% Student interval."""
    from scipy.special import stdtrit

    table = pd.DataFrame(values)  # skips the points that a seed lacks
    seeds = table.count().to_numpy()
    half_width = stdtrit(np.maximum(seeds - 1, 1), 0.975) * table.sem().fillna(0).to_numpy()
    return table.mean().to_numpy(), half_width


def plot_band(
    ax: Axes, x: Any, values: Any, *, within: tuple[float, float] | None = None, **line_options: Any
) -> None:
    """Draw a (seeds, points) array as its mean, with a 95% interval if there are several seeds.

    `within` is the range that the values can have, such as (0, 1). The interval is cut to it.
    """
    values = np.asarray(values, dtype=float)
    if len(values) == 1:
        ax.plot(x, values[0], **line_options)
        return
    mean, half_width = seed_band(values)
    (line,) = ax.plot(x, mean, **line_options)
    low, high = mean - half_width, mean + half_width
    if within and not ((values < within[0]) | (values > within[1])).any():  # as percentages are
        low, high = low.clip(*within), high.clip(*within)
    ax.fill_between(x, low, high, color=line.get_color(), alpha=0.18, linewidth=0)


def smoothed(curve: pd.Series, width: int) -> pd.Series:
    """A centred mean over `width` steps. The window narrows towards the ends, which it keeps."""
    curve = curve.where(curve.abs() < 1e150)  # beyond that, axes overflow
    finite = curve.dropna()
    if width <= 1 or finite.empty:
        return curve
    steps = finite.index.to_numpy()
    reach = np.minimum(width // 2, np.minimum(steps - steps[0], steps[-1] - steps))
    low = np.searchsorted(steps, steps - reach)
    high = np.searchsorted(steps, steps + reach, "right")
    # Each window is summed afresh: after one huge value, a running total would lose the rest.
    sums = np.add.reduceat(np.append(finite, 0), np.column_stack([low, high]).ravel())[::2]
    return pd.Series(sums / (high - low), finite.index).reindex(curve.index)


def smoothed_table(curves: Sequence[pd.Series], width: int) -> pd.DataFrame:
    """The smoothed curves as columns, with a row for each step that any of them has."""
    return pd.concat([smoothed(curve, width) for curve in curves], axis=1).sort_index()


def broken_steps(curves: Sequence[pd.Series]) -> list[int]:
    """The steps at which one of the curves has a NaN or an infinity."""
    return sorted({int(step) for curve in curves for step in curve.index[~np.isfinite(curve)]})


def main_metrics(*runs: Run) -> list[str]:
    """What to look at first: reward or loss, evaluation, entropy, length and KL, where logged."""
    logged = {name for run in runs for name in run.metrics}
    main = [next((name for name in row if name in logged), "") for row in _MAIN_METRICS]
    return [name for name in main if name] or [name for run in runs[:1] for name in run.raw][:4]


def by_seed(runs: Sequence[Run]) -> dict[str, list[Run]]:
    """Group runs whose names differ only in a seed, such as `grpo-seed1` and `grpo-seed2`."""
    groups: dict[str, list[Run]] = {}
    for run in runs:
        groups.setdefault(_SEED.sub("", run.name) or "all seeds", []).append(run)
    return groups


def plot_curves(
    runs: Runs,
    metrics: str | Sequence[str] | None = None,
    *,
    smooth: int = 1,
    log: bool = False,
    steps: tuple[float, float] | None = None,
    columns: int = 3,
    size: tuple[float, float] | None = None,
    colours: Sequence[str] = PALETTE,
) -> Figure:
    """One panel a metric (by default the main ones), one line a run.

    A dict of label -> runs draws each label's mean over seeds, with a 95% interval. `smooth` is the
    width in steps of a centred moving average. A red × on the axis marks a logged NaN or infinity.
    """
    groups = _groups(runs)
    if metrics is None:
        metrics = main_metrics(*(run for _, seeds in groups for run in seeds))
    names = [metrics] if isinstance(metrics, str) else list(metrics) or ["nothing logged yet"]
    rows = math.ceil(len(names) / columns)
    figure, _ = new_figure(rows, math.ceil(len(names) / rows), size=size)
    for ax in figure.axes[len(names) :]:
        ax.remove()
    for ax, name in zip(figure.axes, names, strict=True):
        for (_, seeds), colour in zip(groups, cycle(colours)):
            curves = [run.series(name) for run in seeds]
            _draw(ax, curves, colour, smooth, slice(*steps or (None,)), limits(name))
        _label(ax, name, log)
    if len(groups) > 1:
        _legend(figure, [label for label, _ in groups], colours)
    return figure


def save_curves(folder: Path, path: Path) -> None:
    """Write the main curves of a run folder to a PNG file."""
    from rlcourse.runs.style import to_png

    try:
        runs = load(folder / "metrics.jsonl")
    except UserError:  # nothing has been logged yet
        runs = []
    write_whole(path, to_png(plot_curves(runs)))


def _groups(runs: Runs) -> list[tuple[str, Sequence[Run]]]:
    if isinstance(runs, Mapping):
        groups = [(k, [v] if isinstance(v, Run) else v) for k, v in runs.items()]
    else:
        groups = [(run.name, [run]) for run in ([runs] if isinstance(runs, Run) else runs)]
    if not all(isinstance(run, Run) for _, seeds in groups for run in seeds):
        raise UserError("plot_curves takes runs. Read a log with rlcourse.runs.load first.")
    return groups


def _draw(
    ax: Axes,
    curves: list[pd.Series],
    colour: str,
    smooth: int,
    steps: slice,
    within: tuple[float, float],
) -> None:
    curves = [curve for curve in curves if len(curve.loc[steps])]
    if not curves:
        return
    if broken := broken_steps([curve.loc[steps] for curve in curves]):
        on_axis: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "clip_on": False}
        ax.plot(broken, np.zeros(len(broken)), "x", color=PALETTE[3], **on_axis)
    if smooth > 1 and len(curves) == 1:
        raw = smoothed(curves[0], 1).loc[steps]
        ax.plot(_thinned(raw), color=colour, alpha=0.25, linewidth=0.8)
    table = smoothed_table(curves, smooth).loc[steps]
    table = table.loc[_thinned(table.mean(axis=1)).index]
    marker = "o" if len(table) <= 25 else ""
    values = table.to_numpy().T
    plot_band(ax, table.index, values, within=within, color=colour, marker=marker, markersize=3)


def _thinned(curve: pd.Series) -> pd.Series:
    """The lowest and highest point of each short stretch, so that no spike is lost."""
    if len(curve) <= _MOST_POINTS:
        return curve
    width = math.ceil(2 * len(curve) / _MOST_POINTS)
    rows = np.pad(curve.to_numpy(), (0, -len(curve) % width), "edge").reshape(-1, width)
    places = np.stack([rows.argmin(1), rows.argmax(1)]) + np.arange(len(rows)) * width
    return curve.iloc[np.union1d(places, [0, len(curve) - 1])]


def _label(ax: Axes, name: str, log: bool) -> None:
    from matplotlib.ticker import MaxNLocator

    ax.set(xlabel="step", ylabel=plain(name))
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    if not ax.lines:
        ax.text(0.5, 0.5, "not logged", ha="center", color="grey", transform=ax.transAxes)
    elif log and ax.dataLim.y1 > 0:
        ax.set_yscale("log")


def _legend(figure: Figure, labels: list[str], colours: Sequence[str]) -> None:
    from matplotlib.lines import Line2D

    lines = [Line2D([], [], color=colour) for _, colour in zip(labels, cycle(colours))]
    labels = [plain(label) for label in labels]
    across = max(1, int(12 * figure.get_figwidth()) // (max(map(len, labels)) + 8))
    figure.legend(lines, labels, loc="outside upper center", ncols=across, frameon=False)
