"""The explorer's list of metrics, with a search."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ipywidgets as w

from rlcourse.runs import Run


class MetricPicker(w.VBox):
    """Hands the metrics that are clicked to `on_pick`. A click never takes a chart away."""

    def __init__(self, on_pick: Callable[[Sequence[str]], None]) -> None:
        super().__init__(layout={"flex": "1 1 18em"})
        wide = {"width": "auto"}
        self.search = w.Text(description="search", placeholder="any trainer's name", layout=wide)
        self.metrics = w.SelectMultiple(description="add metrics", rows=4, layout=wide)
        self.children = [self.search, self.metrics]
        self._on_pick, self._listing = on_pick, False
        self._labels: dict[str, str] = {}
        self._shown: Sequence[str] = []
        self.search.observe(self._list, "value")
        self.metrics.observe(self._clicked, "value")

    def offer(self, runs: Sequence[Run], shown: Sequence[str]) -> None:
        """List these runs' metrics, each with what their files call it."""
        called: dict[str, set[str]] = {}
        for run in runs:
            for name in run.metrics:
                called.setdefault(name, set()).update({run.own_name(name)} - {name})
        self._labels = {}
        for name, own in sorted(called.items()):
            label = f"{name}  ({', '.join(sorted(own))})" if own else name
            self._labels[label] = name
        self._shown = shown
        self._list()

    def _list(self, _change: object = None) -> None:
        words = self.search.value.lower().split()
        found = [(k, v) for k, v in self._labels.items() if all(x in k.lower() for x in words)]
        self._listing = True
        try:
            if found != list(self.metrics.options):
                self.metrics.options = found
            # A metric that has no chart is left unselected, so that a click on it is heard.
            self.metrics.value = [name for name in self.metrics.value if name in self._shown]
        finally:
            self._listing = False

    def _clicked(self, change: Mapping[str, Any]) -> None:
        if not self._listing:
            self._on_pick(change["new"])
