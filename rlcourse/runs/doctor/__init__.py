"""Answers "is my run healthy?" from its metrics. Each rule is a function from a run to findings."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rlcourse.runs.doctor import lengths, readings, rewards, stability, summaries
from rlcourse.runs.doctor.findings import SEVERITIES, Finding
from rlcourse.runs.doctor.signals import MASTERED, Vitals
from rlcourse.runs.doctor.unknowns import cannot_tell
from rlcourse.runs.run import Run

_RULES = (*stability.RULES, *rewards.RULES, *lengths.RULES, *summaries.RULES, *readings.RULES)


@dataclass(frozen=True)
class Diagnosis:
    """What a run's log shows, most serious first, and what it cannot show."""

    run: Run
    verdict: str
    findings: list[Finding]
    cannot_tell: list[str]

    def codes(self, severity: str) -> set[str]:
        """The codes found at a severity: "problem", "watch" or "note"."""
        return {finding.code for finding in self.findings if finding.severity == severity}

    def as_dict(self) -> dict[str, Any]:
        """Plain data, for JSON."""
        return {
            "run": self.run.name,
            "trainer": self.run.trainer,
            "verdict": self.verdict,
            "findings": [finding.as_dict() for finding in self.findings],
            "cannot_tell": self.cannot_tell,
            "warnings": self.run.warnings,
        }


def diagnose(run: Run) -> Diagnosis:
    """Apply every rule to a run."""
    with np.errstate(all="ignore"):  # a diverged run's values overflow when squared
        vitals = Vitals(run)
        findings = [finding for rule in _RULES for finding in rule(vitals)]
        findings.sort(key=lambda finding: SEVERITIES.index(finding.severity))
        return Diagnosis(run, _verdict(vitals, findings), findings, cannot_tell(vitals))


def _verdict(vitals: Vitals, findings: list[Finding]) -> str:
    problems, watches = (
        ", ".join(dict.fromkeys(f.code for f in findings if f.severity == severity))
        for severity in ("problem", "watch")
    )
    watch = f" Watch: {watches}." if watches else ""
    if problems:
        return f"Not healthy: {problems}.{watch}"
    test = vitals.test
    if vitals.improves and len(test) > 1 and test.trend().size <= 0 and test.end < MASTERED:
        return f"The training reward rises, but {test.label} has not. No problem found.{watch}"
    if vitals.improves:
        return f"Learning, and no problem found.{watch}"
    return f"No problem found, but this log does not show that the run is learning.{watch}"
