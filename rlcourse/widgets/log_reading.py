"""What a number in a log means: the glossary, and the figures that one group would log."""

import ipywidgets as w
import torch
from matplotlib.figure import Figure

from rlcourse import core
from rlcourse.errors import UserError
from rlcourse.runs.curves import PALETTE
from rlcourse.runs.glossary import entries
from rlcourse.runs.reference import explain
from rlcourse.runs.report import text_html
from rlcourse.widgets.figure import InteractiveFigure, interactive_figure
from rlcourse.widgets.panels import fixed_panels
from rlcourse.widgets.still import StillBox, still_html

__all__ = ["MetricLookup", "logged_group"]

RIGHT_LENGTH = 100


class MetricLookup(StillBox):
    """Type a metric's name, ours or another trainer's, and read its glossary entry."""

    def __init__(self, name: str = "actor/ppo_kl") -> None:
        super().__init__()
        known = {alias.removeprefix("-") for entry in entries() for alias in entry.all_names()}
        options = sorted(alias for alias in known if "<" not in alias and "*" not in alias)
        self.name = w.Combobox(
            name, options=options, description="metric", layout={"width": "30em"}
        )
        self.controls = {"name": self.name}
        self.view = w.HTML()
        self.children = [self.name, self.view]
        self.name.observe(self._show, "value")
        self._show()

    def _show(self, _change: object = None) -> None:
        try:
            text = explain(self.name.value)
        except UserError as error:
            text = str(error)
        self.view.value = f'<pre style="line-height:1.4">{text_html(text)}</pre>'

    def still(self) -> dict[str, str]:
        return still_html(self.view.value)


def logged_group() -> InteractiveFigure:
    """One group's advantages, each as wide as its completion is long, and what a log would say."""

    def draw(group_size: int, right: int, wrong_length: int) -> Figure:
        correct = torch.arange(group_size) < right
        lengths = torch.where(correct, RIGHT_LENGTH, wrong_length)
        mask = torch.arange(int(lengths.max())) < lengths[:, None]
        (advantages,) = core.group_advantages(correct.float()[None])
        per_token, logp = advantages[:, None].expand(mask.shape), torch.zeros(mask.shape)
        losses = core.clipped_loss(logp, logp, per_token, clip_low=0.2, clip_high=0.2)
        figure, ax = fixed_panels(1, size=(7.6, 3.2))
        colours = [PALETTE[0] if good else PALETTE[3] for good in correct]
        starts = lengths.cumsum(0) - lengths
        bars = (x.numpy() for x in (starts, advantages, lengths))
        ax.bar(*bars, align="edge", color=colours, edgecolor="white")
        if not advantages.any():
            ax.text(0, 0.3, f"All are {'right' if right else 'wrong'}: nothing to learn.")
        ax.set(xlabel="Tokens, one completion after another", ylabel="Advantage", ylim=(-4, 4))
        logged = {
            "advantages: max": advantages.max(),
            "min": advantages.min(),
            "mean": core.masked_mean(per_token, mask),
            "policy loss": core.aggregate(losses, mask, "token-mean"),
        }
        ax.set_title(",  ".join(f"{k} {float(v):z.3f}" for k, v in logged.items()), size=11)
        return figure

    return interactive_figure(
        draw, group_size=(2, 16, 1, 5), right=(0, 16, 1, 1), wrong_length=(50, 200, 10, 100)
    )
