"""Rules on the reward, and on whether it still measures what we want. Reasons: kinds.toml."""

from collections.abc import Iterator

import numpy as np

from rlcourse.runs.doctor.findings import Finding, Severity
from rlcourse.runs.doctor.signals import Change, Curve, Vitals, figure


def no_reward_signal(vitals: Vitals) -> Iterator[Finding]:
    curve, silent, what = _silent_steps(vitals)
    tail = max(len(silent) // 4, 5)
    if not curve or silent[-tail:].mean() < 0.9:
        return
    evidence = f"{what} at {silent.sum()} of {len(silent)} steps"
    evidence += f"; mean reward ended at {figure(vitals.reward.end)}." if vitals.reward else "."
    at_its_best = vitals.keeps_gains and (vitals.attainment is None or vitals.episodic)
    if vitals.mastered or at_its_best:
        evidence += " The run has outgrown these problems."
        yield curve.finding("saturated", "note", evidence, curve.stretch(silent))
        return
    too_soon = len(silent) < 3 or (len(silent) < 10 and curve.name != "reward/max")
    severity: Severity = "watch" if too_soon or vitals.keeps_gains else "problem"
    yield curve.finding("no-reward-signal", severity, evidence, curve.stretch(silent))


def fading_signal(vitals: Vitals) -> Iterator[Finding]:
    curve = vitals.curve("groups/with_signal", "groups/without_signal")
    if len(curve) < 10 or any(no_reward_signal(vitals)):
        return
    levels, now = curve.levels, curve.recent
    if curve.name == "groups/without_signal":
        levels, now = 1 - levels, 1 - now
    if now < min(0.15, levels.max() / 3):
        evidence = f"The share of groups with signal fell from {levels.max():.0%} to {now:.0%}."
        steps = curve.stretch(levels < levels.max() / 2)
        if vitals.mastered:
            yield curve.finding("saturated", "note", evidence, steps)
        else:
            yield curve.finding("fading-signal", "watch", evidence, steps)


def _silent_steps(vitals: Vitals) -> tuple[Curve, np.ndarray, str]:
    """Which steps had nothing to learn from, by the most direct metric that the log has."""
    if curve := vitals.curve("groups/with_signal"):
        return curve, curve.values <= 0.02, "Nearly every group's rewards were equal"
    if curve := vitals.curve("groups/without_signal"):
        return curve, curve.values >= 0.98, "Nearly every group's rewards were equal"
    highest, lowest = vitals.curve("reward/max"), vitals.curve("reward/min")
    if highest and np.array_equal(highest.steps, lowest.steps):
        return highest, highest.values == lowest.values, "Every sample got the same reward"
    if curve := vitals.curve("reward/std"):
        return curve, curve.values == 0, f"{curve.label} was 0"
    curve = vitals.reward if len(vitals.reward) > 2 else vitals.curve("reward/std")
    return curve, curve.values == curve.values[-1:], f"{curve.label} had one and the same value"


def reward_collapse(vitals: Vitals) -> Iterator[Finding]:
    if fall := vitals.setback:
        lost = _share_of_gain_lost(fall)
        more = f"; it began at {figure(vitals.score.first)}."
        # A KL penalty pulls an overshoot back towards the reference, at some cost in reward.
        kl = vitals.curve("policy/kl_ref_sequence", "policy/kl_ref")
        pulled_back = lost < 1 and kl and kl.since_peak().down
        if pulled_back:
            more += f" A KL penalty may be pulling it back: {kl.since_peak()}."
        severity: Severity = "problem" if lost >= 0.5 and not pulled_back else "watch"
        yield fall.finding("reward-collapse", severity, more)


def reward_hacking(vitals: Vitals) -> Iterator[Finding]:
    """Accuracy counts only beside the held-out reward; alone, its fall may be overfitting."""
    judge, held_out = vitals.curve("eval/judge"), vitals.curve("eval/reward")
    if len(judge) > 1:
        proxies, truth = [vitals.reward, held_out], judge
    else:
        proxies, truth = [held_out], vitals.accuracy
    gain = next((proxy.trend() for proxy in proxies if proxy and proxy.trend().up), None)
    if not gain or len(truth) < 2:
        return
    fall = truth.since_peak()
    metrics = gain.curve.name, truth.name
    if _is_real_loss(fall) and not gain.curve.trend(fall.steps[0]).down:
        yield Finding("reward-hacking", "problem", fall.steps, f"{gain}, while {fall}.", metrics)
    elif truth.trend().size <= (0.1 * gain.size if truth is vitals.accuracy else 0):
        evidence = f"{gain}, while {truth.label} stayed near {figure(truth.end)}."
        yield Finding("reward-hacking", "watch", gain.steps, evidence, metrics)


def lost_language(vitals: Vitals) -> Iterator[Finding]:
    perplexity = vitals.curve("eval/perplexity")
    if len(perplexity) < 2 or not vitals.reward or not vitals.reward.trend().up:
        return
    rise = perplexity.since_trough()
    if rise.up and rise.after > 1.2 * rise.before:
        severity: Severity = "problem" if rise.after > 1.5 * rise.before else "watch"
        evidence = f"{vitals.reward.trend()}, while {rise}."
        metrics = vitals.reward.name, perplexity.name
        yield Finding("reward-hacking", severity, rise.steps, evidence, metrics)


def train_test_gap(vitals: Vitals) -> Iterator[Finding]:
    test = vitals.curve("eval/reward", "eval/accuracy")
    if not (vitals.reward and test):
        return
    fall = test.since_peak()
    metrics = vitals.reward.name, test.name
    if _is_real_loss(fall) and not vitals.setback and vitals.reward.trend().up:
        evidence = f"{vitals.reward.trend()}, while {fall}."
        severity: Severity = "problem" if _share_of_gain_lost(fall) >= 0.5 else "watch"
        yield Finding("train-test-gap", severity, fall.steps, evidence, metrics)
        return
    both = np.concatenate([vitals.reward.values, test.values])
    gap, was = vitals.reward.end - test.end, vitals.reward.first - test.first
    if vitals.episodic or both.min() < 0 or both.max() > 1 or gap < 0.15:
        return
    evidence = (
        f"Training reward is {100 * gap:.0f} points above test: {vitals.reward.label} "
        f"{figure(vitals.reward.end)} against {test.label} {figure(test.end)}."
    )
    evidence += _plateau(vitals, test)
    steady = len(test) > 1 and len(vitals.reward) > 1 and gap - was < 0.1
    if steady:
        evidence += " The gap was there from the start: the test set may just be harder."
    yield Finding("train-test-gap", "note" if steady else "watch", test.span, evidence, metrics)


def _plateau(vitals: Vitals, test: Curve) -> str:
    """What a W&B sparkline, with its eight levels, adds to a single value."""
    bars = np.array(vitals.run.sketches.get(test.label, []))
    moving = np.flatnonzero(np.abs(bars - bars[-1:]) > 1)
    if len(bars) < 5 or not len(moving) or moving[-1] > len(bars) / 2:
        return ""
    flat = len(bars) - moving[-1] - 1
    return f" By its sparkline, test was flat for the last {flat} of {len(bars)} points."


def overfitting(vitals: Vitals) -> Iterator[Finding]:
    train, test = vitals.curve("loss/total"), vitals.curve("eval/loss")
    if vitals.supervised and train and test and train.trend().down:
        rise = test.since_trough()
        if rise.up and rise.size >= 0.1 * abs(rise.before):
            severity: Severity = "problem" if rise.after > test.first else "watch"
            yield rise.finding("train-test-gap", severity, f", while {train.trend()}.")


def no_progress(vitals: Vitals) -> Iterator[Finding]:
    if vitals.huge_gradient:  # that is the cause, and this finding's advice would mislead
        return
    score = vitals.score
    if len(score) >= 30 and not (vitals.improves or vitals.mastered or vitals.setback):
        evidence = f"{score.label} shows no rise beyond its noise in {len(score)} points."
        yield score.finding("no-progress", "watch", evidence)


def reward_failures(vitals: Vitals) -> Iterator[Finding]:
    failures = vitals.curve("reward/failures")
    if failed := np.count_nonzero(failures.values):
        evidence = f"A reward function failed in {failed} of {len(failures)} steps."
        yield failures.finding("reward-failures", "watch", evidence)


def _share_of_gain_lost(fall: Change) -> float:
    gain = fall.before - fall.curve.first
    return -fall.size / gain if gain > 0 else 1.0


def _is_real_loss(fall: Change) -> bool:
    return fall.down and -fall.size >= 0.1 * abs(fall.before) and _share_of_gain_lost(fall) >= 0.25


RULES = (
    *(no_reward_signal, fading_signal, reward_collapse, reward_hacking, lost_language),
    *(train_test_gap, overfitting, no_progress, reward_failures),
)
