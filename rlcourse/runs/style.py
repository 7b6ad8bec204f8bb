"""The look of every figure. Importing this loads matplotlib; `curves.new_figure` is the way in."""

import io
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure


def to_png(figure: Figure, software: str | None = None) -> bytes:
    """The figure, laid out and drawn once. `software` goes into the file, as its maker."""
    buffer = io.BytesIO()
    FigureCanvasAgg(figure).print_png(buffer, metadata={"Software": software})
    return buffer.getvalue()


class CourseFigure(Figure):
    """A figure that a notebook can show without pyplot or `%matplotlib inline`."""

    def _repr_png_(self) -> bytes:
        return to_png(self)


def style_axes(ax: Axes, palette: Sequence[str]) -> None:
    """Two spines, a faint grid behind the data, and the palette."""
    ax.set_prop_cycle(color=list(palette))
    ax.set_axisbelow(True)
    ax.grid(color="#e6e6e6", linewidth=0.8)
    ax.tick_params(labelsize=9)
    for side in {"top", "right"} & set(ax.spines):
        ax.spines[side].set_visible(False)
