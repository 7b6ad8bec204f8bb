"""A finding, and the catalogue in kinds.toml of what each kind means and what to do about it."""

import tomllib
from dataclasses import dataclass
from importlib.resources import files
from typing import Any, Literal

Severity = Literal["problem", "watch", "note"]
SEVERITIES: tuple[Severity, ...] = ("problem", "watch", "note")

_LESSONS = {
    4: "Critics and GAE",
    5: "Importance sampling and PPO",
    8: "KL and RLHF",
    10: "GRPO and its relatives",
    12: "Evaluation",
    14: "DAPO, one part at a time",
    18: "Reading a log",
    19: "When runs break",
    20: "Off-policy in practice",
    22: "From one batch to eight GPUs",
}


@dataclass(frozen=True)
class Kind:
    """What all findings with one code share."""

    rule: str  # when it is reported, and why there
    lesson: str
    causes: str = ""
    next: str = ""

    def advice(self) -> dict[str, str]:
        """What to tell someone who has this finding, as labelled sentences."""
        advice = {"Likely causes": self.causes, "Try next": self.next, "Lesson": self.lesson}
        return {label: text for label, text in advice.items() if text}


def _kinds() -> dict[str, Kind]:
    text = files("rlcourse.runs.doctor").joinpath("kinds.toml").read_text(encoding="utf-8")
    return {
        code: Kind(**kind | {"lesson": f"{kind['lesson']:02}, {_LESSONS[kind['lesson']]}"})
        for code, kind in tomllib.loads(text).items()
    }


KINDS = _kinds()


@dataclass(frozen=True)
class Finding:
    """Something that a log shows between two steps."""

    code: str
    severity: Severity
    steps: tuple[int, int]
    evidence: str
    metrics: tuple[str, ...] = ()  # the curves that show it, under the course's names

    @property
    def is_serious(self) -> bool:
        """Whether it is a problem or a watch, and not just a note."""
        return self.severity != "note"

    @property
    def kind(self) -> Kind:
        """The rule, causes, next step and lesson for this code."""
        return KINDS[self.code]

    def as_dict(self) -> dict[str, Any]:
        """Plain data, for JSON."""
        return {
            "code": self.code,
            "severity": self.severity,
            "steps": list(self.steps),
            "evidence": self.evidence,
            "metrics": list(self.metrics),
            "causes": self.kind.causes,
            "next": self.kind.next,
            "lesson": self.kind.lesson,
        }
