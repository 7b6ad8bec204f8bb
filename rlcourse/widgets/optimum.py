"""Several ways of training one small policy, played back beside the optimum that they aim at."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure
from torch import Tensor

from rlcourse.core import kl_optimal_policy
from rlcourse.runs.curves import PALETTE
from rlcourse.widgets.figure import InteractiveFigure, interactive_figure
from rlcourse.widgets.panels import fixed_panels

__all__ = ["paths_to_optimum"]


def paths_to_optimum(
    paths: Mapping[float, Mapping[str, Float[Tensor, "steps answers"]]],
    ref_logp: Float[Tensor, " answers"],
    rewards: Float[Tensor, " answers"],
) -> InteractiveFigure:
    """`paths[β][method]` holds a policy's probabilities at each step of its training."""
    last = min(len(path) for methods in paths.values() for path in methods.values()) - 1
    answers = np.arange(len(rewards))

    def draw(beta: float, step: int) -> Figure:
        optimum = kl_optimal_policy(ref_logp, rewards, beta=beta)
        width = 0.8 / len(paths[beta])
        figure, (left, right) = fixed_panels(2, size=(8.4, 3.4))
        for i, (name, path) in enumerate(paths[beta].items()):
            left.bar(answers - 0.4 + (i + 0.5) * width, path[step].numpy(), width, color=PALETTE[i])
            right.plot((path - optimum).abs().sum(-1) / 2, color=PALETTE[i], label=name)
        ends = answers - 0.45, answers + 0.45
        left.hlines(optimum, *ends, color="black", label="optimum π*")
        left.hlines(ref_logp.exp(), *ends, color="grey", linestyle=":", label="reference")
        left.set(xlabel="Answer, by its reward", ylabel="Probability", ylim=(0, 1.02))
        left.set_title("Do the bars meet the optimum's lines?", size=11)
        left.set_xticks(answers, [f"{reward:g}" for reward in rewards])
        left.legend(fontsize=9, loc="upper left")
        right.axvline(step, color="grey", linewidth=1)
        right.set(xlabel="Training step", ylabel="Total variation from π*", ylim=(-0.02, 1.02))
        right.set_title("A curve that reaches 0 has found π*", size=11)
        right.legend(fontsize=9, loc="upper center")
        return figure

    return interactive_figure(draw, beta=list(paths), step=(0, last, 1, last))
