"""A diagnosis as text for a terminal, as HTML, and as marks on a figure."""

from __future__ import annotations

import re
import shlex
import textwrap
from collections.abc import Iterable, Mapping
from html import escape
from typing import TYPE_CHECKING

from rlcourse.runs.curves import PALETTE
from rlcourse.runs.doctor import Diagnosis
from rlcourse.runs.doctor.findings import Finding

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["as_text"]

COLOURS = {"problem": PALETTE[3], "watch": PALETTE[1], "note": "#999999"}
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def as_text(diagnosis: Diagnosis) -> str:
    """The verdict, then each finding; problems and watches come with advice."""
    lines = [_heading(diagnosis), _wrapped(diagnosis.verdict, "")]
    for finding in _serious(diagnosis):
        lines += ["", f"{finding.severity.upper()} {finding.code}, {_steps(finding)}"]
        lines += [_wrapped(finding.evidence, "  "), facts_text(finding.kind.advice())]
    for title, items in _lists(diagnosis).items():
        lines += ["", title, *(_wrapped(item, "  - ") for item in items)]
    return _CONTROL.sub("?", "\n".join(lines))  # a log's names must not drive the terminal


def facts_text(facts: Mapping[str, str]) -> str:
    """Labelled sentences, indented and wrapped."""
    return "\n".join(_wrapped(f"{label}: {text}", "  ") for label, text in facts.items())


def as_html(diagnosis: Diagnosis, *, folded: bool = False, verdict: bool = True) -> str:
    """`as_text` as an HTML fragment. `folded` hides the lists."""
    parts = [f"<h4>{text_html(_heading(diagnosis))}</h4>"]
    if verdict:
        parts.append(f"<p><b>{text_html(diagnosis.verdict)}</b></p>")
    for finding in _serious(diagnosis):
        parts.append(
            f'<div style="border-left:4px solid {COLOURS[finding.severity]};padding-left:.8em;'
            f'margin:.8em 0"><b>{finding.severity}: {finding.code}</b>, {_steps(finding)}'
            f"<div>{text_html(finding.evidence)}</div>{facts_html(finding.kind.advice())}</div>"
        )
    for title, items in _lists(diagnosis).items():
        rows = "".join(f"<li>{text_html(item)}</li>" for item in items)
        summary = f"<b>{title}</b> ({len(items)})"
        key = f"{diagnosis.run.name}: {title}"
        parts.append(fold_html(key, summary, f"<ul>{rows}</ul>", folded=folded))
    return f'<div style="line-height:1.5;margin:0 0 1em 1em">{"".join(parts)}</div>'


def verdict_html(diagnosis: Diagnosis) -> str:
    """The run's name and its verdict, on one line."""
    return f"<b>{text_html(diagnosis.run.name)}</b>: {text_html(diagnosis.verdict)}"


def fold_html(key: str, summary: str, body: str, *, folded: bool = True) -> str:
    """Some HTML behind a summary. By its key, the explorer keeps it open through a refresh."""
    start = f'<details data-key="{escape(_CONTROL.sub("?", key))}"{"" if folded else " open"}>'
    return f"{start}<summary>{summary}</summary>{body}</details>"


def facts_html(facts: Mapping[str, str]) -> str:
    """Labelled sentences, with `code` set as code."""
    rows = "".join(f"<div><i>{label}:</i> {text_html(text)}</div>" for label, text in facts.items())
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", rows)


def text_html(text: str) -> str:
    """Text that stays text in a page: neither markup nor, in JupyterLab, a formula."""
    return f'<span class="tex2jax_ignore mathjax_ignore">{escape(_CONTROL.sub("?", text))}</span>'


def shade(ax: Axes, metric: str, findings: Iterable[Finding]) -> None:
    """Shade and name the steps of each problem or watch that this metric shows."""
    limits = ax.get_xlim()
    shown = [finding for finding in findings if finding.is_serious and metric in finding.metrics]
    for finding in shown:
        colour = COLOURS[finding.severity]
        ax.axvspan(finding.steps[0] - 0.5, finding.steps[1] + 0.5, color=colour, alpha=0.15, lw=0)
    if shown:
        codes = ", ".join(dict.fromkeys(finding.code for finding in shown))
        ax.set_title(codes, loc="right", size=9, color=COLOURS["problem"])
    ax.set_xlim(limits)


def _heading(diagnosis: Diagnosis) -> str:
    run, index = diagnosis.run, diagnosis.run.raw.index
    trainer = "" if run.trainer == "unknown" else f"{run.trainer}, "
    return f"{run.name} ({trainer}{_span(str(index.name), index[0], index[-1])})"


def _serious(diagnosis: Diagnosis) -> list[Finding]:
    return [finding for finding in diagnosis.findings if finding.is_serious]


def _lists(diagnosis: Diagnosis) -> dict[str, list[str]]:
    notes = [finding for finding in diagnosis.findings if not finding.is_serious]
    lists = {
        "Notes": [f"{f.code}: {f.evidence} (Lesson {f.kind.lesson[:2]})" for f in notes],
        "This log cannot tell": diagnosis.cannot_tell,
        "Not recognised": _about_strangers(diagnosis),
        "While reading": diagnosis.run.warnings,
    }
    return {title: items for title, items in lists.items() if items}


def _about_strangers(diagnosis: Diagnosis) -> list[str]:
    names, items = diagnosis.unrecognised, []
    if names:
        more = f", and {len(names) - 20} more" if len(names) > 20 else ""
        items.append(", ".join(names[:20]) + more)
    if guesses := diagnosis.suggestions:
        flags = " ".join(f"--map {shlex.quote(f'{k}={v}')}" for k, v in guesses.items())
        items.append(f"If the names mean what they seem to, add: {flags}")
    elif names and diagnosis.verdict.startswith("Cannot judge"):
        items.append("Say which is the reward with --map reward=NAME.")
    return items


def _steps(finding: Finding) -> str:
    return _span("step", *finding.steps)


def _span(unit: str, first: int, last: int) -> str:
    return f"{unit} {first}" if first == last else f"{unit}s {first} to {last}"


def _wrapped(text: str, indent: str) -> str:
    hanging = "    " if indent else ""
    return textwrap.fill(
        text, 100, initial_indent=indent, subsequent_indent=hanging, break_on_hyphens=False
    )
