"""Charts to hover over and zoom in, for the explorer and the report.

This module says what to draw, as plain data. `charts.js` and `panel.js` draw it with BokehJS, which
comes from the installed package, so that nothing is fetched.
"""

import base64
import hashlib
import json
from collections.abc import Sequence
from functools import cache
from importlib.metadata import distribution
from importlib.resources import files
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rlcourse.runs.charts.scales import Groups, Span, log_scale, longest
from rlcourse.runs.curves import (
    PALETTE,
    broken_steps,
    main_metrics,
    seed_band,
    smoothed,
    smoothed_table,
)
from rlcourse.runs.doctor import Diagnosis
from rlcourse.runs.glossary import limits, lookup
from rlcourse.runs.report import COLOURS as SEVERITY_COLOURS
from rlcourse.runs.report import as_html, verdict_html

# The palette without its yellow, which is faint as a thin line, and five of Paul Tol's colours.
COLOURS = (*PALETTE[:7], "#882255", "#999933", "#332288", "#44AA99", "#888888")
MOST_PANELS = 12

_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{hash}'">
<title>Run report</title>
<body style="font:15px/1.5 system-ui,sans-serif;max-width:76em;margin:2em auto;padding:0 1em;
 overflow-wrap:anywhere">
<ul>{verdicts}</ul><div id="charts"></div>{reports}
<script type="application/json" id="data">{data}</script>
<script type="module">{script}</script>
</body></html>
"""
_START = """new Charts(document.getElementById("charts"))
  .show(JSON.parse(document.getElementById("data").textContent));"""


def first_look(diagnoses: Sequence[Diagnosis]) -> list[str]:
    """Each run's main metrics, and those that show its findings."""
    main = [name for diagnosis in diagnoses for name in main_metrics(diagnosis.run)]
    findings = [finding for diagnosis in diagnoses for finding in diagnosis.findings]
    flagged = [name for finding in findings if finding.is_serious for name in finding.metrics]
    return list(dict.fromkeys(main + flagged))[:MOST_PANELS]


def chart_data(
    groups: Groups,
    metrics: Sequence[str],
    diagnoses: Sequence[Diagnosis],
    *,
    colours: Sequence[str] = COLOURS,
    smooth: int = 1,
    log: bool = False,
    progress: bool = False,
) -> dict[str, Any]:
    """A panel for each metric, and in it a line for each group: one run, or a mean over seeds.

    With `progress`, `smooth` counts steps of the longest line, and the same share of the others.
    """
    spans = {name: Span.of(runs) for name, runs in groups.items()}
    widths = dict.fromkeys(groups, smooth)
    if progress:
        share = smooth / longest(groups)
        widths = {name: round(share * span.length) for name, span in spans.items()}
    arrays: dict[str, int] = {}  # most lines share their steps

    def place(values: Any) -> int:
        text = base64.b64encode(np.asarray(values, dtype="<f8").tobytes()).decode()
        return arrays.setdefault(text, len(arrays))

    def panel(metric: str) -> dict[str, Any]:
        lines = []
        for name, runs in groups.items():
            curves = [run.series(metric) for run in runs]
            curves = [curve for curve in curves if not curve.empty]
            if curves:
                line = _line(curves, widths[name])
                lines.append({"name": name} | {key: place(line[key]) for key in line})
        entry = lookup(metric)
        means = entry.means if entry else "Not in the glossary."
        marks = _marks(metric, groups, diagnoses)
        shown = {"metric": metric, "means": means, "lines": lines, "findings": marks}
        fits, note = log_scale(metric, groups) if log else (False, "")
        return shown | {"share": limits(metric) == (0, 1), "log": fits, "note": note}

    return {
        "legend": list(zip(groups, cycle(colours))),
        "spans": list(spans.items()),
        "panels": [panel(metric) for metric in metrics],
        "arrays": list(arrays),
    }


def _line(curves: list[pd.Series], smooth: int) -> dict[str, Any]:
    table = smoothed_table(curves, smooth)
    line: dict[str, Any] = {"steps": table.index, "broken": broken_steps(curves)}
    if len(curves) > 1:
        line["y"], line["margin"] = seed_band(table.to_numpy().T)
        return line
    line["y"], line["logged"] = table.iloc[:, 0], curves[0]  # `y` lacks what cannot be drawn
    if smooth > 1:
        line["raw"] = smoothed(curves[0], 1)
    return line


def _marks(metric: str, groups: Groups, diagnoses: Sequence[Diagnosis]) -> list[dict[str, Any]]:
    group_of = {run: name for name, runs in groups.items() for run in runs}
    return [
        {
            "name": group_of[d.run],
            "steps": finding.steps,
            "colour": SEVERITY_COLOURS[finding.severity],
            "code": finding.code,
            "text": f"{d.run.name}: {finding.evidence}" if len(diagnoses) > 1 else finding.evidence,
        }
        for d in diagnoses
        for finding in d.findings
        if finding.is_serious and metric in finding.metrics
    ]


@cache
def script() -> str:
    """JavaScript that defines `Charts`, with a Bokeh of its own that no other in the page meets."""
    folder = Path(str(distribution("bokeh").locate_file("bokeh/server/static/js")))
    bokeh = [(folder / f"{n}.min.js").read_text(encoding="utf-8") for n in ("bokeh", "bokeh-api")]
    parts = [files(__name__).joinpath(name) for name in ("panel.js", "charts.js")]
    ours = "\n".join(part.read_text(encoding="utf-8") for part in parts)
    library = "\n".join(bokeh)
    return f"const {{ Bokeh }} = new (function () {{\n{library}\n}})();\n{ours}"


def html_page(diagnoses: Sequence[Diagnosis]) -> str:
    """A whole report. It can load nothing, and run no script but the charts'."""
    names = [d.run.name for d in diagnoses]
    groups = {
        f"{name} [{i}]" if names.count(name) > 1 else name: [d.run]
        for i, (name, d) in enumerate(zip(names, diagnoses, strict=True), 1)
    }
    code = script().replace("</script", r"<\/script").replace("<!--", r"\x3c!--") + _START
    data = json.dumps(chart_data(groups, first_look(diagnoses), diagnoses))
    return _PAGE.format(
        hash=base64.b64encode(hashlib.sha256(code.encode()).digest()).decode(),
        verdicts="".join(f"<li>{verdict_html(d)}</li>" for d in diagnoses),
        reports="<hr>".join(map(as_html, diagnoses)),
        data=data.replace("<", r"\u003c"),
        script=code,
    )
