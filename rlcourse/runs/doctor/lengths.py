"""Rules on the length of completions. Reasons: kinds.toml.

They leave episodes alone, where a change of length, or reaching the limit, is often the goal.
"""

from collections.abc import Iterator

from rlcourse.runs.doctor.findings import Finding, Severity
from rlcourse.runs.doctor.signals import MASTERED, Vitals, figure

_ROOM_TO_REASON = 50  # tokens


def length_collapse(vitals: Vitals) -> Iterator[Finding]:
    length = vitals.curve("length/mean")
    if vitals.episodic or len(length) < 5:
        return
    fall = length.since_peak()
    if not (fall.down and fall.after < 0.25 * fall.before and fall.after < 0.5 * length.baseline):
        return
    accuracy = vitals.accuracy.end if vitals.accuracy else vitals.attainment or 0
    accurate = vitals.improves and accuracy >= 0.5
    severity: Severity
    if vitals.setback or (vitals.test and vitals.test.trend().down):
        severity = "problem"
    elif fall.before < _ROOM_TO_REASON:
        severity = "note" if accurate else "watch"
    else:
        severity = "watch" if accurate or fall.after > 2 * _ROOM_TO_REASON else "problem"
    evidence = f"{fall} tokens"
    if vitals.reward and not vitals.setback and vitals.reward.since_start().up:
        evidence += f", while {vitals.reward.since_start()}: the reward does not object"
    steps = length.stretch(length.levels < 0.75 * fall.before)
    yield length.finding("length-collapse", severity, evidence + ".", steps)


def length_explosion(vitals: Vitals) -> Iterator[Finding]:
    length, truncated = vitals.curve("length/mean"), vitals.curve("length/truncated")
    if vitals.episodic or len(length) < 5:
        return
    sudden = length.departure
    rise = sudden or length.since_trough()
    if not (rise.up and rise.after > 2 * rise.before and rise.after > 1.5 * length.baseline):
        return
    steps = rise.steps if sudden else rise.since_under_way()
    if vitals.setback or (truncated and truncated.end >= 0.5):
        harm = vitals.setback or f"{truncated.end:.0%} hit the limit"
        yield length.finding("length-explosion", "problem", f"{rise} tokens, and {harm}.", steps)
    elif sudden:
        if not vitals.speeds_up(since=steps[0]):
            evidence = f"{rise} tokens after a long plateau, and the score rose no faster for it."
            severity: Severity = "problem" if truncated and truncated.recent >= 0.15 else "watch"
            yield length.finding("length-explosion", severity, evidence, steps)
    elif not vitals.rises(since=rise.steps[0]):
        evidence = f"{rise} tokens, with no gain in reward to show for it."
        yield length.finding("length-explosion", "watch", evidence, steps)


def truncation(vitals: Vitals) -> Iterator[Finding]:
    truncated = vitals.curve("length/truncated")
    if vitals.episodic or not truncated or truncated.end < 0.15:
        return
    by_design = truncated.first >= 0.5 and vitals.keeps_gains
    severity: Severity = "problem" if truncated.end >= 0.5 and not by_design else "watch"
    evidence = f"{truncated.end:.0%} of completions end at the token limit ({truncated.label})."
    steps = truncated.stretch(truncated.levels >= 0.15)
    yield truncated.finding("truncation", severity, evidence, steps)


def early_guessing(vitals: Vitals) -> Iterator[Finding]:
    length, truncated = vitals.curve("length/mean"), vitals.curve("length/truncated")
    if vitals.episodic or not length or len(truncated) < 5 or len(vitals.accuracy) < 2:
        return
    fall, accuracy = truncated.since_start(), vitals.accuracy.since_start()
    fewer_cuts = fall.down and fall.before >= 0.15 and fall.after < fall.before / 3
    if fewer_cuts and length.end < length.first and not (accuracy.up or accuracy.after >= MASTERED):
        evidence = (
            f"{fall} as completions got shorter, while {vitals.accuracy.label} went from "
            f"{figure(accuracy.before)} to {figure(accuracy.after)}."
        )
        severity: Severity = "problem" if accuracy.after < 0.1 else "watch"
        metrics = truncated.name, vitals.accuracy.name
        yield Finding("early-guessing", severity, fall.steps, evidence, metrics)


def pinned_length(vitals: Vitals) -> Iterator[Finding]:
    """For logs with no truncated share: a mean that keeps hitting one value is at the limit."""
    length = vitals.curve("length/mean")
    if vitals.episodic or len(length) < 5 or vitals.curve("length/truncated"):
        return
    limit = length.values.max()
    pinned = length.values == limit
    if limit >= 16 and pinned[-max(length.window, 5) :].mean() > 0.5:
        evidence = f"{length.label} sits at exactly {limit:g}, so every completion hits the limit."
        severity: Severity = "watch" if vitals.keeps_gains else "problem"
        yield length.finding("truncation", severity, evidence, length.stretch(pinned))


RULES = (length_collapse, length_explosion, truncation, early_guessing, pinned_length)
