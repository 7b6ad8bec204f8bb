"""Answers "is my run healthy?" from its metrics. Each rule is a function from a run to findings."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rlcourse.runs.doctor import lengths, overlap, readings, rewards, stability, summaries
from rlcourse.runs.doctor.assumptions import held_back
from rlcourse.runs.doctor.findings import SEVERITIES, Finding
from rlcourse.runs.doctor.signals import MASTERED, Vitals
from rlcourse.runs.doctor.strangers import strangers, suggestions
from rlcourse.runs.doctor.unknowns import cannot_tell
from rlcourse.runs.run import Run

_RULES = (
    *stability.RULES,
    *rewards.RULES,
    *lengths.RULES,
    *overlap.RULES,
    *summaries.RULES,
    *readings.RULES,
)


@dataclass(frozen=True)
class Diagnosis:
    """What a run's log shows, most serious first, and what it cannot show."""

    run: Run
    verdict: str
    findings: list[Finding]
    cannot_tell: list[str]
    unrecognised: list[str] = field(default_factory=list)  # columns
    suggestions: dict[str, str] = field(default_factory=dict)  # for `Run.mapped`, if they are right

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
            "unrecognised": self.unrecognised,
            "suggestions": self.suggestions,
            "warnings": self.run.warnings,
        }


def diagnose(run: Run) -> Diagnosis:
    """Apply every rule to a run."""
    with np.errstate(all="ignore"):  # a diverged run's values overflow when squared
        vitals = Vitals(run)
        findings = [held_back(finding, run) for rule in _RULES for finding in rule(vitals)]
        findings.sort(key=lambda finding: SEVERITIES.index(finding.severity))
        unknown = strangers(run)
        guesses = suggestions(run, unknown)
        verdict = _verdict(vitals, findings, unknown, guesses)
        return Diagnosis(run, verdict, findings, cannot_tell(vitals), unknown, guesses)


def _verdict(
    vitals: Vitals, findings: list[Finding], unknown: list[str], guesses: dict[str, str]
) -> str:
    problems, watches = _listed(findings, "problem"), _listed(findings, "watch")
    more = f" Watch: {watches}." if watches else ""
    if guesses:
        more += f" Not understood, and so not checked: {', '.join(guesses.values())}."
    if problems:
        return f"Not healthy: {problems}.{more}"
    loss = vitals.curve("loss/total", "eval/loss")
    by_loss = vitals.supervised and loss and "reward" not in guesses
    if not (vitals.score or by_loss):
        return f"Cannot judge: it found no reward that it knows, and no supervised loss.{more}"
    if unknown and not vitals.score:  # any of them may be a reward
        return f"Its loss shows no problem, but {len(unknown)} column(s) were not understood.{more}"
    return _progress(vitals, {finding.code for finding in findings}) + more


def _listed(findings: list[Finding], severity: str) -> str:
    codes = [finding.code for finding in findings if finding.severity == severity]
    return ", ".join(dict.fromkeys(codes))


def _progress(vitals: Vitals, codes: set[str]) -> str:
    test = vitals.test
    if not vitals.improves:
        return "No problem found, but this log does not show that the run is learning."
    if len(test) > 1 and test.trend().size <= 0 and test.end < MASTERED:
        return f"The training reward rises, but {test.label} has not. No problem found."
    if codes & {"saturated", "fading-signal", "no-reward-signal"}:
        return "It has learned, but few groups still have signal, so it now learns little."
    return "Learning, and no problem found."
