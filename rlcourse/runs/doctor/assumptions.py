"""Holding back a verdict that rests on a column whose meaning is only assumed."""

from dataclasses import replace

from rlcourse.runs.doctor.findings import Finding
from rlcourse.runs.glossary import other_meaning
from rlcourse.runs.run import Run


def held_back(finding: Finding, run: Run) -> Finding:
    """The finding; or, if a column of it may mean something else, a watch that says so."""
    if not finding.is_serious:
        return finding
    for metric in finding.metrics:
        column = run.own_name(metric)
        meaning = other_meaning(column, run.trainer)
        if meaning and metric not in run.given:
            caveat = (
                f" But in some logs {column} is {meaning}. If not in this one, confirm it with "
                f"--map {metric}={column}."
            )
            return replace(finding, severity="watch", evidence=finding.evidence + caveat)
    return finding
