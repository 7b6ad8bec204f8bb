"""A language model's ways through the maze, drawn on it."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

import ipywidgets as w
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rlcourse.runs.curves import PALETTE, new_figure
from rlcourse.runs.results import FOLDER
from rlcourse.tasks.maze import CELLS, SIDE, arrives, doors, question
from rlcourse.widgets.answers import sample_answers
from rlcourse.widgets.figure import InteractiveFigure, interactive_figure

__all__ = ["maze_paths"]

STORED = FOLDER / "maze-paths.tsv"  # `python -m benchmarks.experiments maze` writes it


def maze_paths(
    models: Mapping[str, str | Path] | None = None, *, start: str = "M", goal: str = "W"
) -> InteractiveFigure:
    """Pick a start and a goal, and see each model's tries. By default, those of a stored run."""
    names = list(models or _table().columns)

    def tries(name: str, start: str, goal: str) -> list[str]:
        if start == goal:
            return []
        if models:
            return sample_answers(models[name], [question(start, goal)] * 6, max_tokens=15)
        return _table().loc[start + goal, name].split(",")

    def draw(start: str, goal: str) -> Figure:
        figure, _ = new_figure(1, len(names), size=(min(3.4 * len(names), 10.4), 3.5))
        for ax, name in zip(figure.axes, names, strict=True):
            draw_maze(ax, start, goal, tries(name, start, goal), name)
        return figure

    pick = partial(w.Dropdown, options=list(CELLS), layout={"width": "8em"})
    return interactive_figure(draw, start=pick(value=start), goal=pick(value=goal))


def draw_maze(ax: Axes, start: str, goal: str, answers: Sequence[str], title: str) -> None:
    """The walls, and each answer as far as it is legal: blue if it arrives, and else orange."""
    for cell in CELLS:
        x, y = _place(cell)
        ax.text(x - 0.42, y - 0.4, cell, va="top", size=8, color="#555555")
        for dx, dy in ((1, 0), (0, 1), (-1, 0), (0, -1)):
            if (x + dx, y + dy) not in map(_place, doors()[cell]):
                xs, ys = x + (dx + np.array([-dy, dy])) / 2, y + (dy + np.array([-dx, dx])) / 2
                ax.plot(xs, ys, color="black", linewidth=1.6)
    shifts = np.linspace(-0.12, 0.24, len(answers))
    for answer, shift in zip(answers, shifts, strict=True):
        xs, ys = np.array([_place(cell) for cell in legal_part(start + answer)]).T + shift
        colour = PALETTE[0 if arrives(start, goal, answer) else 1]
        ax.plot(xs, ys, color=colour, marker="o", markevery=[-1], markersize=4, linewidth=1.3)
    for cell, colour in ((start, "#dddddd"), (goal, "#b5e8c8")):
        x, y = _place(cell)
        ax.fill_between([x - 0.5, x + 0.5], y - 0.5, y + 0.5, color=colour, linewidth=0, zorder=0)
    arrived = sum(arrives(start, goal, answer) for answer in answers)
    result = f"{arrived} of {len(answers)} arrive" if answers else "pick two different cells"
    ax.set_title(f"{title}\n{result}", size=10)
    ax.set(xlim=(-0.6, SIDE - 0.4), ylim=(SIDE - 0.4, -0.6), aspect="equal")
    ax.set_axis_off()


def legal_part(path: str) -> str:
    """A path up to its first step through a wall, or on to what is no cell."""
    bad = (i for i, (a, b) in enumerate(pairwise(path), 1) if b not in doors()[a])
    return path[: next(bad, len(path))]


def _place(cell: str) -> tuple[int, int]:
    row, column = divmod(CELLS.index(cell), SIDE)
    return column, row


@cache
def _table() -> pd.DataFrame:
    return pd.read_csv(STORED, sep="\t", dtype=str, na_filter=False).set_index("start and goal")
