"""Browse a run's saved completions, a group at a time."""

import math
import operator
from collections.abc import Sequence
from pathlib import Path

import ipywidgets as w

from rlcourse.runs.report import text_html
from rlcourse.runs.samples import LoggedSample, load_samples
from rlcourse.widgets.still import StillBox, still_html
from rlcourse.widgets.tokens import coloured_tokens

_COLOUR_BY = {"advantage": "advantage", "log-prob": "logp", "KL": "kl"}
_REWARDS = {"any": lambda *_: True, "above": operator.gt, "at most": operator.le}

Groups = dict[int, list[LoggedSample]]


class SampleBrowser(StillBox):
    """A group's completions and rewards, with tokens coloured by advantage, log-prob or KL."""

    def __init__(self, folder: str | Path) -> None:
        super().__init__()
        self.folder = Path(folder)
        self.step = w.Dropdown(description="step", layout={"width": "12em"})
        self.group = w.Dropdown(description="group", layout={"width": "12em"})
        self.colour = w.Dropdown(description="colour by", options=_COLOUR_BY)
        self.text = w.Text(description="containing", placeholder="any text")
        self.reward = w.Dropdown(description="reward", options=_REWARDS, layout={"width": "14em"})
        self.threshold = w.FloatText(0, step=0.1, layout={"width": "6em"})
        self.signal = checkbox("only groups with signal")
        self.newest = checkbox("follow the newest", ticked=True)
        self.controls = {"step": self.step, "group": self.group, "colour": self.colour}
        filters = [self.text, self.reward, self.threshold, self.signal]
        rows = [[*self.controls.values(), self.newest], filters]
        self.view = w.HTML()
        self.children = [*(w.Box(row, layout={"flex_flow": "row wrap"}) for row in rows), self.view]
        self._listing = False
        self.step.observe(self._stepped, "value")
        self.group.observe(self._show, "value")
        self.colour.observe(self._show, "value")
        for control in (*filters, self.newest):
            control.observe(self._list_steps, "value")
        self.reload()

    def reload(self) -> None:
        """Read the file again. Unless it follows the newest, it stays on the step shown."""
        self._saved, self._unreadable = load_samples(self.folder)
        self._list_steps()

    def go_to(self, step: float) -> None:
        """Show the nearest step that has samples."""
        self.newest.value = False
        self.step.value = _nearest(self.step.options, step)

    def _list_steps(self, _change: object = None) -> None:
        self._steps = {
            step: kept for step, groups in self._saved.items() if (kept := self._filtered(groups))
        }
        wanted = math.inf if self.newest.value or self.step.value is None else self.step.value
        self._listing = True
        self.step.options = sorted(self._steps)
        self.step.value = _nearest(self.step.options, wanted)
        self._listing = False
        self._list_groups()

    def _filtered(self, groups: Groups) -> Groups:
        text, test = self.text.value.lower(), self.reward.value

        def passes(sample: LoggedSample) -> bool:
            said = text in sample.completion.lower() or text in sample.prompt.lower()
            return said and test(sample.reward, self.threshold.value)

        groups = {n: g for n, g in groups.items() if _has_signal(g) or not self.signal.value}
        return {n: kept for n, group in groups.items() if (kept := list(filter(passes, group)))}

    def _stepped(self, _change: object) -> None:
        if not self._listing:
            self.newest.value = False
            self._list_groups()

    def _list_groups(self) -> None:
        groups, chosen = self._steps.get(self.step.value, {}), self.group.value
        self.group.options = numbers = sorted(groups)
        first = min(numbers, key=lambda n: not _has_signal(groups[n]), default=None)
        self.group.value = chosen if chosen in numbers else first
        self._show()

    def _show(self, _change: object = None) -> None:
        group = self._steps.get(self.step.value, {}).get(self.group.value)
        none = "No sample passes the filters." if self._saved else "No samples."
        html = _group_html(group, self.colour.value, self.colour.label) if group else none
        skipped = f"<p>Lines that could not be read: {self._unreadable}.</p>"
        self.view.value = html + (skipped if self._unreadable else "")

    def still(self) -> dict[str, str]:
        return still_html(self.view.value)


def checkbox(text: str, *, ticked: bool = False) -> w.Checkbox:
    """A checkbox that is no wider than its text."""
    return w.Checkbox(ticked, description=text, indent=False, layout={"width": "auto"})


def _nearest(steps: Sequence[int], step: float) -> int | None:
    step = min(step, max(steps, default=0))
    return min(steps, key=lambda each: abs(each - step), default=None)


def _has_signal(group: list[LoggedSample]) -> bool:
    return len({sample.reward for sample in group if not math.isnan(sample.reward)}) > 1


def _group_html(group: list[LoggedSample], key: str, label: str) -> str:
    """One colour scale serves the whole group, so that its completions can be compared."""
    sizes = [
        abs(value)
        for sample in group
        for value, kept in zip(sample.values.get(key, []), sample.mask, strict=False)
        if kept and math.isfinite(value)
    ]
    limit = max(sizes, default=0.0)
    scale = f"Blue is above 0 and orange below, fullest at ±{limit:.3g}; grey is tool output."
    rows = "".join(_row_html(sample, key, label, limit) for sample in group)
    return (
        f'<div style="line-height:1.5"><p style="white-space:pre-wrap"><b>Prompt</b> '
        f"{text_html(group[0].prompt)}</p>{rows}"
        f"<small>{scale if sizes else f'This run saved no {label}.'}</small></div>"
    )


def _row_html(sample: LoggedSample, key: str, label: str, limit: float) -> str:
    reward = str(sample.reward).removesuffix(".0")  # every digit that was logged
    remark = "<br>truncated" if sample.truncated else ""
    if key in sample.values:
        values = sample.values[key]
        text = coloured_tokens(sample.tokens, values, mask=sample.mask, limit=limit, label=label)
    else:
        text = f'<div style="white-space:pre-wrap">{text_html(sample.completion)}</div>'
    return (
        '<div style="display:flex;gap:1em;border-top:1px solid #ccc;padding:.3em 0">'
        f'<div style="flex:0 0 7em;overflow-wrap:anywhere">reward <b>{reward}</b>{remark}</div>'
        f"{text}</div>"
    )
