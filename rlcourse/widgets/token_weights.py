"""How much of a batch's loss each token and each completion gets, under each aggregation."""

import torch
from matplotlib.figure import Figure

from rlcourse.core import aggregate
from rlcourse.core.masked import Aggregation
from rlcourse.widgets.figure import InteractiveFigure, interactive_figure
from rlcourse.widgets.panels import fixed_panels

__all__ = ["token_weights"]

LIMIT = 64
MODES: dict[str, Aggregation] = {
    "GRPO": "seq-mean-token-mean",
    "DAPO": "token-mean",
    "Dr. GRPO": "seq-mean-token-sum-norm",
}


def token_weights() -> InteractiveFigure:
    """Four completions, the last of any length. A weight is ∂ loss / ∂ (a token's loss)."""

    def draw(last_length: int, mask_the_last: bool) -> Figure:
        lengths = [4, 8, 16, last_length]
        mask = torch.arange(LIMIT) < torch.tensor(lengths)[:, None]
        if mask_the_last:
            mask[-1] = False
        figure, (left, right) = fixed_panels(2, size=(8.4, 3.4))
        for i, (name, mode) in enumerate(MODES.items()):
            losses = torch.zeros(mask.shape, requires_grad=True)
            (weights,) = torch.autograd.grad(aggregate(losses, mask, mode), losses)
            places = [row + 0.27 * (i - 1) for row in range(4)]
            left.bar(places, weights[:, 0].tolist(), 0.26, label=name)
            right.bar(places, weights.sum(-1).tolist(), 0.26)
        left.set(ylabel="Weight of one token", ylim=(0, 0.09))
        left.set_title("GRPO thins out a long answer's tokens", fontsize=11)
        right.set(ylabel="Weight of the whole completion", ylim=(0, 0.75))
        right.set_title("DAPO weights an answer by its length", fontsize=11)
        for ax in (left, right):
            ax.set_xticks(range(4), [str(length) for length in lengths])
            ax.set(xlabel="Completion's length in tokens")
        left.legend(fontsize=9, loc="upper right")
        return figure

    return interactive_figure(draw, last_length=(4, LIMIT, 2, 48), mask_the_last=False)
