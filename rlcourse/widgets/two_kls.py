"""A student with one peak fitted to a teacher with two, under each direction of the KL."""

import torch
from matplotlib.figure import Figure
from torch import Tensor

from rlcourse.runs.curves import PALETTE
from rlcourse.widgets.figure import InteractiveFigure, interactive_figure
from rlcourse.widgets.kl import exact_kl
from rlcourse.widgets.panels import fixed_panels, legend_below

__all__ = ["two_kls"]

ANSWERS = torch.linspace(-8, 8, 161, dtype=torch.float64)


def bell(centre: Tensor | float, width: Tensor | float) -> Tensor:
    """Log-probabilities over `ANSWERS`, in the shape of a normal distribution."""
    return (-0.5 * ((ANSWERS - centre) / width).square()).log_softmax(-1)


def best_students(teacher: Tensor) -> dict[str, Tensor]:
    """For each direction, the closest bell to the teacher's log-probs, by trying a grid of them."""
    widths = torch.linspace(0.3, 5, 95, dtype=torch.float64)
    students = bell(ANSWERS[30:-30, None, None], widths[:, None]).flatten(0, 1)
    forward, reverse = exact_kl(teacher, students), exact_kl(students, teacher)
    return {"forward KL": students[forward.argmin()], "reverse KL": students[reverse.argmin()]}


def two_kls() -> InteractiveFigure:
    """The teacher has two kinds of good answer. Set how far apart they are, and their shares."""

    def draw(gap: float, left_share: float) -> Figure:
        peaks = left_share * bell(-gap / 2, 0.6).exp() + (1 - left_share) * bell(gap / 2, 0.6).exp()
        figure, ax = fixed_panels(1, size=(7.6, 3.5))
        ax.fill_between(ANSWERS, peaks, color="grey", alpha=0.35, label="teacher")
        for (name, logp), colour in zip(best_students(peaks.log()).items(), PALETTE, strict=False):
            ax.plot(ANSWERS, logp.exp(), color=colour, linewidth=2, label=f"least {name}")
        ax.set(xlabel="Answers, laid out along a line", ylabel="Probability", ylim=(0, 0.07))
        ax.set_title("Where each KL puts a student that has only one peak", fontsize=11)
        legend_below(figure, ax)
        return figure

    return interactive_figure(draw, gap=(0.0, 7.0, 0.5, 5.0), left_share=(0.1, 0.9, 0.1, 0.6))
