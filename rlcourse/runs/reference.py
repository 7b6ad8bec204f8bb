"""The glossary and the doctor's rules as text: `rlcourse explain`, and two generated pages.

`python -m rlcourse.runs.reference docs` rewrites the pages.
"""

import sys
from collections.abc import Mapping
from pathlib import Path

from rlcourse.errors import UserError, did_you_mean
from rlcourse.outputs import write_whole
from rlcourse.runs.doctor.findings import KINDS, Kind
from rlcourse.runs.glossary import TOPICS, entries, lookup
from rlcourse.runs.report import facts_text

_GENERATED = "<!-- Generated from {} by `python -m rlcourse.runs.reference docs`. -->"


def explain(name: str) -> str:
    """The entry for a metric under any trainer's name, or for one of the doctor's codes."""
    if kind := KINDS.get(name.strip().lower()):
        return f"{name}\n{facts_text(_facts(kind))}"
    if entry := lookup(name):
        return f"{entry.name}\n{facts_text(entry.facts())}"
    names = {alias.removeprefix("-"): entry for entry in entries() for alias in entry.all_names()}
    ending = {entry for alias, entry in names.items() if alias.endswith(f"/{name.lower()}")}
    if len(ending) == 1:  # "ppo_kl" for "actor/ppo_kl"
        return explain(ending.pop().name)
    hint = did_you_mean(name, [entry.name for entry in ending] or [*names, *KINDS])
    if len(hint) >= 400:
        hint = "`rlcourse explain` with no name lists them all."
    raise UserError(f'The glossary has no single metric or finding "{name[:80]}". {hint}')


def pages() -> dict[str, str]:
    """The generated pages of the manual, by file name."""
    metrics = [
        "# Metrics",
        _GENERATED.format("rlcourse/runs/glossary/*.toml"),
        "Each metric under the course's name. `rlcourse explain NAME` prints an entry, by this "
        "name or another trainer's. `<x>` and `*` stand for any name. W&B's `train/` prefix is "
        "ignored.",
    ]
    for topic, title in TOPICS.items():
        metrics.append(f"## {title}")
        metrics += [_section("###", e.name, e.facts()) for e in entries() if e.topic == topic]
    findings = [
        "# Findings",
        _GENERATED.format("rlcourse/runs/doctor/kinds.toml"),
        "Every code that the [doctor](doctor.md) reports, with its rule and the reason for it. "
        "The thresholds are rules of thumb. `rlcourse explain CODE` prints an entry.",
        *(_section("##", code, _facts(kind)) for code, kind in KINDS.items()),
    ]
    return {"metrics.md": "\n\n".join(metrics) + "\n", "findings.md": "\n\n".join(findings) + "\n"}


def _facts(kind: Kind) -> dict[str, str]:
    return {"Rule": kind.rule} | kind.advice()


def _section(level: str, name: str, facts: Mapping[str, str]) -> str:
    rows = "\n".join(f"- **{label}:** {text}" for label, text in facts.items())
    return f"{level} `{name}`\n\n{rows}"


if __name__ == "__main__":
    for file, text in pages().items():
        write_whole(Path(sys.argv[1], file), text)
