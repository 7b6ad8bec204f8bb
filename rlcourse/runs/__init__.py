"""Read any trainer's log, name its metrics, draw them and diagnose the run. Imports no torch."""

from rlcourse.runs.doctor import Diagnosis, diagnose
from rlcourse.runs.doctor.findings import Finding
from rlcourse.runs.loading import load, load_text
from rlcourse.runs.results import stored, stored_answers, stored_marks, stored_timeline
from rlcourse.runs.run import Run

__all__ = [
    "Diagnosis",
    "Finding",
    "Run",
    "diagnose",
    "load",
    "load_text",
    "stored",
    "stored_answers",
    "stored_marks",
    "stored_timeline",
]
