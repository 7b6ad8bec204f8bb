"""A gridworld's values as colours, and its policy as arrows."""

import numpy as np
import torch
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from torch import Tensor

from rlcourse.core import epsilon_greedy
from rlcourse.mdp import Gridworld, state_values, value_iteration
from rlcourse.mdp.finite import MOVES
from rlcourse.runs.curves import PALETTE
from rlcourse.widgets.figure import InteractiveFigure, interactive_figure
from rlcourse.widgets.panels import fixed_panels

__all__ = ["draw_grid", "gridworld_values"]

_COLOURS = LinearSegmentedColormap.from_list("value", [PALETTE[1], "white", PALETTE[5]])
_LABELS = {"G": "goal\n+1", "X": "pit\n−1", "#": "wall"}


def gridworld_values() -> InteractiveFigure:
    """The exact values of the random policy and of the best one, under γ and slip."""

    def draw(gamma: float, slip: float) -> Figure:
        world = Gridworld(slip=slip)
        random = torch.full((world.n_states, world.n_actions), 1 / world.n_actions)
        q = value_iteration(world, gamma=gamma).round(decimals=9)  # so that ties show as ties
        figure, (left, right) = fixed_panels(2, size=(8.4, 3.4))
        figure.subplots_adjust(left=0.01, bottom=0.02, wspace=0.05)
        draw_grid(left, world, state_values(world, random, gamma=gamma), title="Moving at random")
        draw_grid(right, world, q.amax(-1), epsilon_greedy(q, epsilon=0), title="The best policy")
        return figure

    return interactive_figure(draw, gamma=(0.0, 1.0, 0.01, 0.95), slip=(0.0, 0.6, 0.05, 0.1))


def draw_grid(
    ax: Axes,
    world: Gridworld,
    values: Float[Tensor, " S"],
    policy: Float[Tensor, "S A"] | None = None,
    *,
    title: str = "",
) -> None:
    """Write each cell's value in it, with an arrow for each action that the policy may take."""
    height, width = len(world.layout), len(world.layout[0])
    shades = np.where(world.terminal, np.nan, values.detach()).reshape(height, width)
    ax.imshow(shades, cmap=_COLOURS.with_extremes(bad="#dddddd"), vmin=-1, vmax=1)
    ax.hlines(np.arange(height + 1) - 0.5, -0.5, width - 0.5, color="grey", linewidth=0.8)
    ax.vlines(np.arange(width + 1) - 0.5, -0.5, height - 0.5, color="grey", linewidth=0.8)
    for state, cell in enumerate("".join(world.layout)):
        label = _LABELS.get(cell, f"{values[state]:.2f}")
        if policy is not None and cell not in _LABELS:
            arrows = (arrow for arrow, p in zip(MOVES, policy[state], strict=True) if p > 0)
            label = f"{''.join(arrows)}\n{label}"
        if cell == "S":
            label += "\nstart"
        ax.text(state % width, state // width, label, ha="center", va="center", size=11)
    ax.set_title(title, size=11)
    ax.set_axis_off()
