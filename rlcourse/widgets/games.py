"""Text games: one to play yourself, and a model's guesses to watch."""

import html
import random
from collections.abc import Callable, Mapping, Sequence

import ipywidgets as w
from matplotlib.figure import Figure

from rlcourse.lm import Environment
from rlcourse.runs.curves import PALETTE
from rlcourse.widgets.figure import InteractiveFigure, interactive_figure
from rlcourse.widgets.panels import fixed_panels
from rlcourse.widgets.still import StillBox, still_html

__all__ = ["TextGame", "guesses"]

Games = Mapping[int, Sequence[Sequence[int]]]  # for each secret, the guesses of several games


class TextGame(StillBox):
    """You take the model's place in an environment.

    Each game has a random seed, so that no game gives away the next. `seed` fixes the first one's.
    """

    def __init__(self, factory: Callable[[], Environment], *, seed: int | None = None) -> None:
        self.factory = factory
        self.random = random.Random()  # not the global one, which a training run seeds
        self.view, self.again = w.HTML(), w.Button(description="New game")
        self.entry = w.Text(placeholder="Type your turn, then Enter", continuous_update=False)
        super().__init__([self.view, w.HBox([self.entry, self.again])])
        self.entry.observe(self._take_turn, "value")
        self.again.on_click(lambda _button: self._start())
        self._start(seed)

    def _start(self, seed: int | None = None) -> None:
        self.seed = self.random.randrange(2**31) if seed is None else seed
        self.game = self.factory()
        self.lines: list[str] = []
        self._show(f"game: {self.game.reset(seed=self.seed)[0]}", over=False)

    def _take_turn(self, _change: object) -> None:
        text = self.entry.value
        if not text:
            return
        self.entry.value = ""
        self.lines.append(f"you:  {text}")
        try:
            observation, reward, terminated, truncated, _ = self.game.step(text)
        except Exception as error:  # JupyterLab would hide it in its log
            self._show(f"step raised {error!r}, which would stop a run.", over=True)
        else:
            over = bool(terminated or truncated)
            ending = ", the end" if over else ""
            self._show(f"game: {observation}   (reward {reward:g}{ending})", over=over)

    def _show(self, line: str, *, over: bool) -> None:
        self.lines.append(line)
        text = html.escape("\n".join(self.lines))
        self.view.value = f'<pre style="line-height:1.4">{text}</pre>'
        self.entry.disabled = over

    def still(self) -> dict[str, str]:
        return still_html(self.view.value)


def guesses(players: Mapping[str, Games], *, secret: int = 1) -> InteractiveFigure:
    """A panel for each player, with a line for each of its games against the chosen secret."""
    every = [game for games in players.values() for each in games.values() for game in each]
    size, turns = max(map(max, players.values())), max(map(len, every))

    def draw(secret: int) -> Figure:
        figure, _ = fixed_panels(len(players), size=(8.4, 3.4))
        for ax, (name, games) in zip(figure.axes, players.items(), strict=True):
            played = games[secret]
            ax.axhline(secret, color="grey", linestyle="--", linewidth=1)
            for i, game in enumerate(played):
                spread = 0.2 * (i / len(played) - 0.5)  # so that equal games do not hide each other
                steps = [turn + spread for turn in range(1, len(game) + 1)]
                colour = PALETTE[0] if secret in game else PALETTE[3]
                ax.plot(steps, game, "o-", color=colour, alpha=0.5, markersize=4, linewidth=1)
            won = sum(secret in game for game in played)
            ax.set(xticks=range(1, turns + 1), xlim=(0.7, turns + 0.3), ylim=(0, size + 1))
            ax.set(xlabel="Turn", ylabel="Number guessed", yticks=range(1, size + 1, 2))
            ax.set_title(f"{name}: {won} of {len(played)} won", fontsize=10)
        return figure

    return interactive_figure(draw, secret=(1, size, 1, secret))
