"""The run explorer: any trainer's curves, with the doctor's findings and the glossary."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from typing import Any

import ipywidgets as w
from matplotlib.figure import Figure

from rlcourse.runs import Run, diagnose
from rlcourse.runs.curves import by_seed, main_metrics, plot_curves
from rlcourse.runs.doctor import Diagnosis
from rlcourse.runs.glossary import lookup
from rlcourse.runs.library import Library, Log
from rlcourse.runs.report import as_html, facts_html, shade, text_html
from rlcourse.widgets.explorer_inputs import LogInputs
from rlcourse.widgets.figure import PictureBox
from rlcourse.widgets.samples import SampleBrowser

Logs = Log | Sequence[Log]
MOST_PANELS = 6
POLL_SECONDS = 2.0


def explore(
    *logs: Logs | Mapping[str, Logs], metrics: Sequence[str] = (), follow: bool = False
) -> "Explorer":
    """Open the explorer on paths, pasted text or runs. A dict of label -> logs draws seed bands.

    With `follow`, files are read again as they grow, and need not exist yet.
    """
    explorer = Explorer()
    with explorer.changing():
        for given in logs:
            for label, some in given.items() if isinstance(given, Mapping) else [("", given)]:
                listed = [some] if isinstance(some, str | PathLike | Run) else some
                explorer.add(listed, label, wait=follow)
        explorer.bands.value = any(isinstance(given, Mapping) for given in logs)
        explorer.pick(metrics)
    explorer.follow.value = follow
    return explorer


class Explorer(PictureBox):
    """See `explore`. `figure` is the figure on show, and `controls` holds what can be moved."""

    def __init__(self) -> None:
        super().__init__()
        self.library = Library()
        self.figure: Figure | None = None
        self.browser: SampleBrowser | None = None
        self._diagnoses: dict[str, Diagnosis] = {}
        self._picked: list[str] = []  # kept while a search hides them
        self._lock, self._busy, self._stop = threading.RLock(), False, threading.Event()
        self._make_controls()
        self._lay_out()

    def add(self, logs: Sequence[Log], label: str = "", *, wait: bool = False) -> None:
        """Overlay more logs."""
        with self.changing():
            try:
                for log in logs:
                    self.library.add(log, label, wait=wait)
                self.library.refresh()
            finally:
                self._list_runs()

    def pick(self, metrics: Sequence[str]) -> None:
        """Show these metrics, by either name; with none, the main ones."""
        with self.changing():
            runs = self.library.runs.values()
            ours = {run.own_name(name): name for run in runs for name in run.metrics}
            names = [metrics] if isinstance(metrics, str) else metrics
            self._picked = [ours.get(name, name) for name in names]

    def refresh(self) -> None:
        """Show what has been written since the files were last read."""
        with self._lock:
            if self.library.refresh():
                with self.changing():
                    self._list_runs()
                    if self.browser:
                        self.browser.reload()

    def close(self) -> None:
        self._stop.set()
        super().close()

    @contextmanager
    def changing(self, *, redraw: bool = True) -> Iterator[None]:
        """Change any number of controls, and redraw once."""
        with self._lock:
            was_busy, self._busy = self._busy, True
            try:
                yield
                if not was_busy:
                    self._list_metrics()
                    if redraw:
                        self._draw()
            finally:
                self._busy = was_busy

    def _make_controls(self) -> None:
        half = {"flex": "1 1 18em", "width": "auto"}
        self.inputs = LogInputs(self.add)
        self.runs = w.SelectMultiple(description="runs", rows=6, layout=half)
        self.search = w.Text(
            description="search", placeholder="any trainer's name", layout={"width": "auto"}
        )
        self.metrics = w.SelectMultiple(description="metrics", rows=5, layout={"width": "auto"})
        self.smooth = w.IntSlider(1, 1, 51, 2, description="smoothing", continuous_update=False)
        self.steps = w.IntRangeSlider(min=0, max=0, description="steps", continuous_update=False)
        self.log_scale, self.bands, self.follow = (
            w.Checkbox(description=text, indent=False, layout={"width": "auto"})
            for text in ("log scale", "seeds as bands", "follow live")
        )
        names = ("runs", "metrics", "smooth", "steps", "log_scale", "bands")
        self.controls = {name: getattr(self, name) for name in names}
        for control in self.controls.values():
            control.observe(self._changed, "value")
        self.search.observe(self._searched, "value")
        self.follow.observe(self._set_following, "value")

    def _lay_out(self) -> None:
        self.glossary = w.HTML(
            layout={"flex": "1 1 16em", "max_height": "420px", "overflow": "auto"}
        )
        self.report, self.samples = w.HTML(), w.VBox()
        rows = [
            [self.runs, w.VBox([self.search, self.metrics], layout={"flex": "1 1 18em"})],
            [self.smooth, self.steps, self.log_scale, self.bands, self.follow],
            [self.image, self.glossary],
        ]
        boxes = [w.Box(row, layout={"flex_flow": "row wrap", "grid_gap": "0 1em"}) for row in rows]
        self.children = [self.inputs, *boxes, self.report, self.samples]

    def _changed(self, change: Mapping[str, Any]) -> None:
        with self._lock:
            if not self._busy:
                with self.changing():
                    if change["owner"] is self.metrics:
                        self._picked = list(change["new"])

    def _searched(self, _change: object) -> None:
        with self.changing(redraw=False):
            self._list_metrics()

    def _set_following(self, _change: object) -> None:
        self._stop.set()
        if self.follow.value:  # a thread, so that it goes on while another cell trains
            self._stop = threading.Event()
            threading.Thread(target=self._follow, args=[self._stop], daemon=True).start()

    def _follow(self, stop: threading.Event) -> None:
        while not stop.wait(POLL_SECONDS):
            self.refresh()

    def _list_runs(self) -> None:
        """Offer every open run and select the new ones. A range open to the end stays so."""
        runs, hidden = self.library.runs, set(self.runs.options) - set(self.runs.value)
        self.runs.options = list(runs)
        self.runs.value = [name for name in runs if name not in hidden]
        known = {d.run: d for d in self._diagnoses.values()}
        self._diagnoses = {name: known.get(run) or diagnose(run) for name, run in runs.items()}
        first = min((int(run.raw.index[0]) for run in runs.values()), default=0)
        last = max((int(run.raw.index[-1]) for run in runs.values()), default=0)
        low, high = self.steps.value
        low, high = (
            first if low == self.steps.min else low,
            last if high == self.steps.max else high,
        )
        with self.steps.hold_trait_notifications():
            self.steps.min, self.steps.max = first, last
        self.steps.value = min(low, high), high

    def _list_metrics(self) -> None:
        runs, words = self._selected(), self.search.value.lower().split()
        own = {name: run.own_name(name) for run in runs for name in run.metrics}
        labels = {name if own[name] == name else f"{name}  ({own[name]})": name for name in own}
        found = [(k, v) for k, v in sorted(labels.items()) if all(x in k.lower() for x in words)]
        if found != list(self.metrics.options):
            self.metrics.options = found
        shown = self._picked if words else self._shown()  # a search's results await a click
        self.metrics.value = [name for _, name in found if name in shown]

    def _selected(self) -> list[Run]:
        return [self.library.runs[name] for name in self.runs.value]

    def _shown(self) -> list[str]:
        if self._picked:
            return self._picked[:MOST_PANELS]
        findings = [f for name in self.runs.value for f in self._diagnoses[name].findings]
        flagged = [f.metrics[0] for f in findings if f.severity == "problem"]
        return list(dict.fromkeys(flagged + main_metrics(*self._selected())))[:4]

    def _draw(self) -> None:
        runs, names = self._selected(), self._shown()
        diagnoses = [self._diagnoses[run.name] for run in runs]
        self.figure = plot_curves(
            self._seed_groups(runs) if self.bands.value else runs,
            names,
            smooth=self.smooth.value,
            log=self.log_scale.value,
            steps=self.steps.value,
            columns=2,
            size=(6.6, 3.4 if len(names) < 3 else 2.2 * ((len(names) + 1) // 2)),
        )
        for ax, name in zip(self.figure.axes, names, strict=False):
            shade(ax, name, [finding for d in diagnoses for finding in d.findings])
        self.show(self.figure)
        more = f"<p>The first {MOST_PANELS} are shown.</p>" * (len(self._picked) > MOST_PANELS)
        self.glossary.value = more + "".join(map(_entry_html, names))
        self.report.value = "".join(as_html(d, folded=True) for d in diagnoses)
        self._show_samples(runs)

    def _seed_groups(self, runs: list[Run]) -> dict[str, list[Run]]:
        groups = by_seed([run for run in runs if not self.library.labels[run.name]])
        for run in runs:
            if label := self.library.labels[run.name]:
                groups.setdefault(label, []).append(run)
        return groups

    def _show_samples(self, runs: list[Run]) -> None:
        """The samples of the first selected run that has any."""
        folders = [run.folder for run in runs if run.folder]
        folder = next((f for f in folders if (f / "samples.jsonl").is_file()), None)
        if folder is None:
            self.browser, self.samples.children = None, []
        elif self.browser is None or self.browser.folder != folder:
            self.browser = SampleBrowser(folder)
            heading = w.HTML(f"<h3>Samples of {text_html(folder.name)}</h3>")
            self.samples.children = [heading, self.browser]


def _entry_html(name: str) -> str:
    entry = lookup(name)
    facts = facts_html(entry.facts()) if entry else "<div>Not in the glossary.</div>"
    return f'<div style="line-height:1.4;margin-bottom:.8em"><b>{text_html(name)}</b>{facts}</div>'
