"""Panels for figures that are redrawn often."""

from typing import Any

from matplotlib.figure import Figure

from rlcourse.runs.curves import new_figure


def fixed_panels(columns: int, *, size: tuple[float, float]) -> tuple[Figure, Any]:
    """A row of panels with set margins, which draws faster and holds still as a slider moves."""
    figure, axes = new_figure(1, columns, size=size)
    width, height = size
    figure.set_layout_engine(None)
    figure.subplots_adjust(0.75 / width, 0.5 / height, 1 - 0.1 / width, 1 - 0.3 / height, 0.25)
    return figure, axes
