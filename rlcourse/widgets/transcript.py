"""A conversation token by token: who wrote each one, and the credit that it gets."""

from collections.abc import Mapping

import torch
from matplotlib.figure import Figure

from rlcourse.core import place_at_last, reward_to_go
from rlcourse.lm import Chat, Completion
from rlcourse.runs.curves import PALETTE, plain
from rlcourse.widgets.figure import InteractiveFigure, interactive_figure
from rlcourse.widgets.panels import fixed_panels

__all__ = ["transcript_credit"]


def transcript_credit(chat: Chat, rows: Mapping[str, Completion]) -> InteractiveFigure:
    """Each token's share of a final reward of 1, with the tool's tokens masked or not."""

    def draw(transcript: str, gamma: float, mask_tool_output: bool) -> Figure:
        row = rows[transcript]
        chosen = torch.tensor([row.chosen])
        mask = chosen if mask_tool_output else torch.ones_like(chosen)
        credit = reward_to_go(place_at_last(torch.ones(1), mask), mask, gamma=gamma)[0]
        figure, ax = fixed_panels(1, size=(8.4, 3.6))
        figure.subplots_adjust(bottom=0.38)
        places = range(len(row.ids))
        colours = [PALETTE[0] if own else PALETTE[3] for own in row.chosen]
        ax.bar(places, credit.tolist(), color=colours)
        for t, counted in enumerate(mask[0].tolist()):
            ax.text(t, 1.06, str(int(counted)), ha="center", family="monospace")
            if not row.chosen[t]:
                ax.axvspan(t - 0.5, t + 0.5, color="grey", alpha=0.2, linewidth=0, zorder=0)
        ax.set_xticks(places, [plain(chat.tokenizer.decode([i])) for i in row.ids])
        for label in ax.get_xticklabels():
            label.set(family="monospace", rotation=90 if len(label.get_text()) > 1 else 0)
        ax.set(xlabel="Token", ylabel="Reward-to-go", ylim=(0, 1.2))
        ax.set_title("The mask, above each token. The tool wrote those on grey.", fontsize=10)
        return figure

    return interactive_figure(
        draw, transcript=list(rows), gamma=(0.5, 1.0, 0.05, 0.9), mask_tool_output=True
    )
