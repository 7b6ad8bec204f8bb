"""Our broken runs with their names hidden: diagnose one, then see the answer and the cure."""

from functools import cache

import numpy as np
from matplotlib.figure import Figure

from rlcourse.runs.curves import PALETTE
from rlcourse.runs.examples import BROKEN, example_seeds
from rlcourse.widgets.figure import InteractiveFigure, interactive_figure
from rlcourse.widgets.panels import fixed_panels

__all__ = ["PATIENTS", "mystery_runs"]

# In no telling order, each with the curves that hold its clue.
PATIENTS = {
    "A": ("broken-reward-collapse", "reward/mean", "policy/entropy", "optim/lr"),
    "B": ("broken-reward-hacking", "reward/mean", "eval/judge", "policy/entropy"),
    "C": ("broken-no-signal", "reward/mean", "groups/with_signal", "eval/accuracy"),
    "D": ("broken-entropy-collapse", "reward/mean", "policy/entropy", "optim/grad_norm"),
    "E": ("broken-length-explosion", "reward/mean", "length/mean", "length/truncated"),
    "F": ("broken-kl-blowup", "reward/mean", "policy/kl_ref", "policy/entropy"),
    "G": ("broken-overfitting", "loss/total", "eval/loss", "pairs/accuracy"),
    "H": ("broken-no-updates", "reward/mean", "length/truncated", "optim/grad_norm"),
    "I": ("broken-entropy-explosion", "reward/mean", "policy/entropy", "optim/lr"),
    "J": ("broken-early-guess", "reward/mean", "length/truncated", "eval/accuracy"),
}


def mystery_runs() -> InteractiveFigure:
    """Three curves of a broken run, a line a seed. `reveal` names it and adds the cured runs."""
    seeds_of = cache(example_seeds)

    def draw(run: str, reveal: bool) -> Figure:
        name, *metrics = PATIENTS[run]
        figure, axes = fixed_panels(3, size=(9.6, 3.0))
        figure.subplots_adjust(left=0.085, wspace=0.38)
        colours = {"broken": PALETTE[3]} | ({"cured": PALETTE[0]} if reveal else {})
        for ax, metric in zip(axes, metrics, strict=True):
            for arm, colour in colours.items():
                for seed in seeds_of(name)[arm]:
                    curve = seed.series(metric)
                    ax.plot(curve.index, np.asarray(curve), color=colour, linewidth=1.2)
            ax.set(xlabel="step", ylabel=metric)
            ax.locator_params(nbins=4)
        answer = f"{name}; in blue, with {' '.join(BROKEN[name].cure)}"
        figure.suptitle(answer if reveal else f"What is wrong with run {run}?", size=11)
        return figure

    return interactive_figure(draw, run=list(PATIENTS), reveal=False)
