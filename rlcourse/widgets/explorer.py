"""The run explorer: any trainer's curves, with the doctor's findings and the glossary."""

import json
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from os import PathLike
from typing import Any

import ipywidgets as w
from matplotlib.figure import Figure

from rlcourse.errors import UserError
from rlcourse.runs import Run, diagnose
from rlcourse.runs.charts import COLOURS, MOST_PANELS, chart_data, first_look
from rlcourse.runs.charts.picture import chart_picture
from rlcourse.runs.charts.scales import Span
from rlcourse.runs.curves import by_seed
from rlcourse.runs.doctor import Diagnosis
from rlcourse.runs.glossary import lookup
from rlcourse.runs.library import Library, Log
from rlcourse.runs.report import as_html, facts_html, fold_html, text_html, verdict_html
from rlcourse.runs.style import to_png
from rlcourse.widgets.explorer_inputs import LogInputs
from rlcourse.widgets.frontend import Chart, Folds
from rlcourse.widgets.metric_picker import MetricPicker
from rlcourse.widgets.samples import SampleBrowser, checkbox
from rlcourse.widgets.still import StillBox, StillUpdater, still_png

Logs = Log | Sequence[Log]
POLL_SECONDS = 2.0
# The slider's stops are fixed, since changing them would cancel a drag.
SMOOTHING = [1, 3, 5, *(times * 10**power + 1 for power in range(1, 6) for times in (1, 2, 5))]


def explore(
    *logs: Logs | Mapping[str, Logs],
    metrics: Sequence[str] = (),
    follow: bool = False,
    progress: bool = False,
) -> "Explorer":
    """Open the explorer on paths, pasted text or runs. A dict of label -> logs draws seed bands.

    With `follow`, files are read again as they grow, and need not exist yet. With `progress`, the
    axis goes from each run's first step to its last, so that runs of any length can be compared.
    """
    explorer, errors = Explorer(), []
    with explorer.changing():
        for given in logs:
            for label, some in given.items() if isinstance(given, Mapping) else [("", given)]:
                for log in [some] if isinstance(some, str | PathLike | Run) else some:
                    try:
                        explorer.add([log], label, wait=follow)
                    except UserError as error:
                        errors.append(error)
        explorer.bands.value = any(isinstance(given, Mapping) for given in logs)
        explorer.pick(metrics)
        explorer.chart.progress = progress
    if errors and not explorer.library.runs:
        raise errors[0]
    explorer.inputs.complain(errors)
    explorer.follow.value = follow
    return explorer


class Explorer(StillBox):
    """See `explore`. `figure` is a picture of the charts."""

    def __init__(self) -> None:
        super().__init__()
        self.library = Library()
        self.browser: SampleBrowser | None = None
        self._diagnoses: dict[str, Diagnosis] = {}
        self._colours: dict[object, str] = {}
        self._lock = threading.RLock()
        self._busy = False  # a change is under way, which will redraw when it ends
        self._stop = threading.Event()
        self._picked: list[str] = []  # in place of the main metrics
        self._added: list[str] = []
        self._closed: set[str] = set()
        self._updater = StillUpdater(self)
        self._make_controls()
        self._lay_out()

    def add(self, logs: Sequence[Log], label: str = "", *, wait: bool = False) -> None:
        """Overlay more logs, and see to it that their own metrics and findings are in view."""
        with self.changing():
            before = set(map(self.library.key, self.library.runs))
            try:
                for log in logs:
                    self.library.add(log, label, wait=wait)
                self.library.refresh()
            finally:
                self._list_runs()
            new = [d for name, d in self._diagnoses.items() if self.library.key(name) not in before]
            if new:
                self.chart.zoom = None
                self._closed -= set(first_look(new))
                if self._picked:
                    self._picked += first_look(new)

    def remove(self, *names: str) -> None:
        """Close runs, by their names in the legend."""
        with self.changing():
            groups = self._groups()
            runs = [run for name in names for run in groups.get(name, [])]
            self.library.remove(run.name for run in runs)
            self._list_runs()

    def pick(self, metrics: Sequence[str]) -> None:
        """Show these metrics, by either name; with none, the main ones."""
        with self.changing():
            runs = self.library.runs.values()
            ours = {run.own_name(name): name for run in runs for name in run.metrics}
            names = [metrics] if isinstance(metrics, str) else metrics
            self._picked = [ours.get(name, name) for name in names]
            self._added, self._closed = [], set()

    def refresh(self) -> None:
        """Show what has been written since the files were last read."""
        with self._lock:
            if self.library.refresh():
                with self.changing():
                    self._list_runs()
                    if self.browser:
                        self.browser.reload()
            self._show_status()

    def close(self) -> None:
        self._stop.set()
        self._updater.stop()
        super().close()

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Change any number of controls, and redraw once."""
        with self._lock:
            was_busy, self._busy = self._busy, True
            try:
                yield
                if not was_busy:
                    self._draw()
            finally:
                self._busy = was_busy

    @property
    def figure(self) -> Figure:
        """The charts as they now stand, drawn with matplotlib."""
        with self._lock:
            groups, metrics, diagnoses = self._groups(), self._shown(), self._selected()
            look = self._look()
        return chart_picture(groups, metrics, diagnoses, **look, zoom=self.chart.zoom)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        self._updater.start()
        return super()._repr_mimebundle_(**options)

    def still(self) -> dict[str, str]:
        return still_png(to_png(self.figure))

    def _make_controls(self) -> None:
        self.inputs, self.picker = LogInputs(self._open), MetricPicker(self._add_charts)
        self.runs = w.SelectMultiple(
            description="runs", rows=6, layout={"flex": "1 1 18em", "width": "auto"}
        )
        self.smooth = w.SelectionSlider(
            options=SMOOTHING, description="smoothing", continuous_update=False
        )
        self.log_scale = checkbox("log scale")
        self.bands = checkbox("seeds as bands")
        self.follow = checkbox("follow live")
        self.chart = Chart()
        self.sampled = w.Dropdown(description="samples of")
        for control in (self.runs, self.smooth, self.log_scale, self.bands, self.sampled):
            control.observe(self._changed, "value")
        self.follow.observe(self._set_following, "value")
        self.chart.observe(self._switched_axis, "progress")
        self.chart.observe(self._updater.request, "zoom")
        self.chart.on_msg(self._heard)

    def _lay_out(self) -> None:
        self.status, self.glossary, self.report, self.samples = Folds(), Folds(), Folds(), w.VBox()
        rows = [
            [self.runs, self.picker],
            [self.smooth, self.log_scale, self.bands, self.follow],
        ]
        boxes = [w.Box(row, layout={"flex_flow": "row wrap", "grid_gap": "0 1em"}) for row in rows]
        below = [self.chart, self.report, self.glossary, self.samples]
        self.children = [self.inputs, *boxes, self.status, *below]

    def _changed(self, _change: object = None) -> None:
        with self.changing():
            pass

    def _open(self, logs: Sequence[Log]) -> None:
        self.add(logs, wait=self.follow.value)

    def _add_charts(self, metrics: Sequence[str]) -> None:
        with self.changing():
            self._added += metrics
            self._closed -= set(metrics)

    def _switched_axis(self, _change: object) -> None:
        with self.changing():
            self.chart.zoom = None

    def _heard(self, _chart: object, message: Mapping[str, Any], _buffers: object) -> None:
        if "remove" in message:
            self.remove(message["remove"])
        elif "close" in message:
            with self.changing():
                self._closed.add(message["close"])
        elif self.browser:
            self.browser.go_to(self._sampled_step(message["click"]))

    def _sampled_step(self, place: float) -> float:
        """Which step of the run whose samples are shown lies at a place on the axis."""
        if not self.chart.progress:
            return place
        lines = self._groups().values()
        runs = next(runs for runs in lines if any(r.folder == self.sampled.value for r in runs))
        return Span.of(runs).step_at(place)

    def _set_following(self, _change: object) -> None:
        self._stop.set()
        if self.follow.value:  # a thread, so that it goes on while another cell trains
            self.inputs.retry()
            self._stop = threading.Event()
            threading.Thread(target=self._follow, args=[self._stop], daemon=True).start()
        else:
            with self._lock:
                self.library.stop_waiting()
        self.refresh()

    def _follow(self, stop: threading.Event) -> None:
        while not stop.wait(POLL_SECONDS):
            self.refresh()

    def _list_runs(self) -> None:
        """Offer every open run, and select the new ones."""
        runs, hidden = self.library.runs, set(self.runs.options) - set(self.runs.value)
        if list(runs) != list(self.runs.options):
            if runs.keys().isdisjoint(self.runs.options):  # as when a warm-up gives way to its run
                self.chart.zoom = None
            self.runs.options = list(runs)
            self.runs.value = [name for name in runs if name not in hidden]
        known = {d.run: d for d in self._diagnoses.values()}
        self._diagnoses = {name: known.get(run) or diagnose(run) for name, run in runs.items()}

    def _selected(self) -> list[Diagnosis]:
        return [self._diagnoses[name] for name in self.runs.value]

    def _wanted(self) -> list[str]:
        """The metrics that were asked for or else the main ones, and the user's changes."""
        names = (self._picked or first_look(self._selected())) + self._added
        return [name for name in dict.fromkeys(names) if name not in self._closed]

    def _shown(self) -> list[str]:
        return self._wanted()[:MOST_PANELS]

    def _look(self) -> dict[str, Any]:
        return {
            "colours": self._colours_of(self._groups()) or COLOURS,
            "smooth": self.smooth.value,
            "log": self.log_scale.value,
            "progress": self.chart.progress,
        }

    def _groups(self) -> dict[str, list[Run]]:
        """The runs of each line."""
        runs = [d.run for d in self._selected()]
        if not self.bands.value:
            return {run.name: [run] for run in runs}
        groups = by_seed([run for run in runs if not self.library.labels[run.name]])
        for run in runs:
            if label := self.library.labels[run.name]:
                groups.setdefault(label, []).append(run)
        return groups

    def _colours_of(self, groups: Mapping[str, list[Run]]) -> list[str]:
        """A run keeps its colour while it is open, and a new one takes the least used."""
        keys = list(map(self.library.key, self.library.runs))
        self._colours = {key: self._colours[key] for key in keys if key in self._colours}
        for key in keys:
            self._colours.setdefault(key, min(COLOURS, key=list(self._colours.values()).count))
        return [self._colours[self.library.key(runs[0].name)] for runs in groups.values()]

    def _draw(self) -> None:
        diagnoses, groups, names = self._selected(), self._groups(), self._shown()
        self.picker.offer([d.run for d in diagnoses], names)
        data = chart_data(groups, names if groups else [], diagnoses, **self._look())
        self.chart.data = json.dumps(data)
        entries = "".join(map(_entry_html, names))
        self.glossary.value = fold_html("", "What these metrics mean", entries) if names else ""
        self.report.value = "".join(_report_html(d, folded=len(diagnoses) > 1) for d in diagnoses)
        self._show_samples([d.run for d in diagnoses])
        self._show_status()
        self._updater.request()

    def _show_status(self) -> None:
        lines = self.library.whereabouts() if self.follow.value else []
        if waiting := self._wanted()[MOST_PANELS:]:
            lines.append(f"There is room for {MOST_PANELS} charts. Close one to see {waiting[0]}.")
        self.status.value = "".join(f"<div>{text_html(line)}</div>" for line in lines)

    def _show_samples(self, runs: list[Run]) -> None:
        folders = [
            (r.name, r.folder) for r in runs if r.folder and (r.folder / "samples.jsonl").is_file()
        ]
        if folders != list(self.sampled.options):
            chosen = self.sampled.value
            self.sampled.options = folders
            offered = [folder for _, folder in folders]
            self.sampled.value = chosen if chosen in offered else next(iter(offered), None)
        if not folders:
            self.browser, self.samples.children = None, []
        elif self.browser is None or self.browser.folder != self.sampled.value:
            self.browser = SampleBrowser(self.sampled.value)
            heading = w.HTML("<b>Samples.</b> Click on a chart to read those of a step.")
            self.samples.children = [heading, self.sampled, self.browser]


def _report_html(diagnosis: Diagnosis, *, folded: bool) -> str:
    body = as_html(diagnosis, folded=True, verdict=False)
    return fold_html(diagnosis.run.name, verdict_html(diagnosis), body, folded=folded)


def _entry_html(name: str) -> str:
    entry = lookup(name)
    facts = facts_html(entry.facts()) if entry else "<div>Not in the glossary.</div>"
    return f'<div style="line-height:1.4;margin:.6em 0"><b>{text_html(name)}</b>{facts}</div>'
