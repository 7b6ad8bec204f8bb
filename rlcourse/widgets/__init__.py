"""Views and other aids for notebooks. The maths that they show is the library's own."""

from rlcourse.widgets.explorer import Explorer, explore
from rlcourse.widgets.figure import InteractiveFigure, interactive_figure
from rlcourse.widgets.lesson import scratch, sized, source
from rlcourse.widgets.samples import SampleBrowser
from rlcourse.widgets.tokens import coloured_tokens

__all__ = [
    "Explorer",
    "InteractiveFigure",
    "SampleBrowser",
    "coloured_tokens",
    "explore",
    "interactive_figure",
    "scratch",
    "sized",
    "source",
]
