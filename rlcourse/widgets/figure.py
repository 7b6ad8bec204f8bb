"""A figure with controls, which leaves a still picture in a saved notebook."""

from collections.abc import Callable
from typing import Any

import ipywidgets as w
from matplotlib.figure import Figure

from rlcourse.runs.style import to_png
from rlcourse.widgets.still import StillBox, still_png


class InteractiveFigure(StillBox):
    """See `interactive_figure`. Setting `controls[name].value` redraws, or raises."""

    def __init__(self, draw: Callable[..., Figure], controls: dict[str, Any]) -> None:
        super().__init__()
        self.draw = draw
        self.controls = {name: _control(name, given) for name, given in controls.items()}
        self.error = w.Label(style={"text_color": "#D55E00"}, layout={"display": "none"})
        self.image = w.Image(format="png", layout={"max_width": "100%", "align_self": "flex-start"})
        row = w.Box(list(self.controls.values()), layout={"flex_flow": "row wrap"})
        self.children = [row, self.error, self.image]
        self.redraw()
        for control in self.controls.values():
            control.observe(self.redraw, "value")

    def redraw(self, _change: object = None) -> None:
        """Draw the figure for the controls' present values."""
        values = {name: control.value for name, control in self.controls.items()}
        try:
            self.image.value = to_png(self.draw(**values))
        except Exception as error:
            # JupyterLab sends a callback's traceback to a hidden log, so say it here too.
            self.error.value, self.error.layout.display = f"Not redrawn: {error}", None
            raise
        self.error.value, self.error.layout.display = "", "none"

    def still(self) -> dict[str, str]:
        return still_png(bytes(self.image.value))


def interactive_figure(draw: Callable[..., Figure], /, **controls: Any) -> InteractiveFigure:
    """Show `draw(**values)` under one control for each keyword, and redraw when one changes.

    A control is a widget, or shorthand for one: `(low, high, step)` or `(low, high, step, start)`
    for a slider, a list for a dropdown, a bool for a checkbox, a string for a text box.
    Make the figure with `rlcourse.runs.curves.new_figure`.
    """
    return InteractiveFigure(draw, controls)


def _control(name: str, given: Any) -> Any:
    if isinstance(given, tuple) and len(given) == 4:
        slider = w.IntSlider if all(isinstance(x, int) for x in given) else w.FloatSlider
        control = slider(min=given[0], max=given[1], step=given[2], value=given[3])
    else:
        control = w.interactive.widget_from_abbrev(given)
    if control is None:
        raise TypeError(f"{name}={given!r} is neither a widget nor shorthand for one")
    if control.has_trait("continuous_update"):
        control.continuous_update = False  # a drag would queue redraws faster than they finish
    if control.has_trait("description") and not control.description:
        control.description = name.replace("_", " ")
    if hasattr(getattr(control, "style", None), "description_width"):
        control.style.description_width = "initial"
    return control
