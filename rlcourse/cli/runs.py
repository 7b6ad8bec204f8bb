"""`rlcourse doctor` and `rlcourse explain`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from rlcourse.errors import UserError
from rlcourse.outputs import is_replaceable, write_whole, writing_to

REPORT_OPENING = rb"(?s)<!doctype html>.*Content-Security-Policy.*<title>Run report<"


def doctor(
    log: Annotated[str, typer.Argument(help="A log file, a run folder, or - for standard input.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
    html: Annotated[Path | None, typer.Option(help="Also write a report with charts.")] = None,
    mapping: Annotated[
        list[str] | None,
        typer.Option("--map", help="Which column is which, as in reward=my_score; repeatable."),
    ] = None,
) -> None:
    """Say whether a run is healthy, from our log or another trainer's."""
    from rlcourse.runs import diagnose, load
    from rlcourse.runs.charts import html_page
    from rlcourse.runs.report import as_text

    if wrong := [pair for pair in mapping or [] if "=" not in pair]:
        raise UserError(f'--map takes METRIC=COLUMN, as in reward=my_score, not "{wrong[0]}".')
    columns = dict(pair.split("=", 1) for pair in mapping or [])
    diagnoses = [diagnose(run.mapped(columns)) for run in load(log)]
    if html:
        _write_report(html, html_page(diagnoses))
    if as_json:
        print(json.dumps([diagnosis.as_dict() for diagnosis in diagnoses], indent=2))
    else:
        print("\n\n\n".join(map(as_text, diagnoses)))


def explain(
    metric: Annotated[
        str | None, typer.Argument(help="Any trainer's name for it, or a code of the doctor's.")
    ] = None,
) -> None:
    """Say what a metric means and how it is misread. With no name, list the metrics."""
    from rlcourse.runs import glossary, reference

    print(reference.explain(metric) if metric else "\n".join(e.name for e in glossary.entries()))


def _write_report(path: Path, page: str) -> None:
    with writing_to(path):
        if not is_replaceable(path, REPORT_OPENING):
            raise UserError(f"--html would overwrite {path}, which is no report. Choose another.")
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, page)
    typer.echo(f"Wrote {path}", err=True)
