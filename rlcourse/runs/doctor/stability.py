"""Rules on the update: NaNs, entropy, KL, the sampler and the critic. Reasons: kinds.toml."""

from collections.abc import Iterator

import numpy as np

from rlcourse.runs.doctor.findings import Finding, Severity
from rlcourse.runs.doctor.signals import HUGE_GRADIENT, Vitals, figure

_MUST_BE_FINITE = (
    *("loss/total", "loss/policy", "loss/value", "loss/kl", "optim/grad_norm", "reward/mean"),
    *("optim/critic_grad_norm", "policy/entropy", "policy/kl_ref", "policy/signed_kl"),
    *("policy/approx_kl", "advantage/mean"),
)
_UPDATE_LIMITS = {"policy/approx_kl": 0.1, "policy/signed_kl": 0.1, "policy/clipped": 0.4}
# metric: (watch above, problem above)
KL_LIMITS = {"policy/kl_ref": (1, 10), "policy/kl_ref_sequence": (50, 500)}
SAMPLER_LIMITS = {
    "sampler/gap": (0.04, 0.1),
    "sampler/probability_gap": (0.01, 0.04),
    "sampler/kl": (0.01, 0.1),
}


def non_finite(vitals: Vitals) -> Iterator[Finding]:
    broken, serious = {}, False
    for name in _MUST_BE_FINITE:
        series = vitals.run.series(name)
        if name == "reward/mean" and vitals.episodic:
            continue  # NaN in a step where no episode ended
        bad = ~np.isfinite(series.to_numpy())
        if bad.any():
            broken[name] = series.index[bad]
            serious |= bool(bad[-1] or bad.mean() > 0.1 or name.startswith("loss/"))
    skipped = vitals.curve("optim/skipped")
    bad = skipped.values > 0
    if bad.any():
        broken[skipped.name] = skipped.steps[bad]
        serious |= bool(bad.mean() > 0.1)
    if broken:
        steps = np.unique(np.concatenate(list(broken.values())))
        names = ", ".join(vitals.run.own_name(name) for name in broken)
        in_all = len(vitals.run.raw)
        evidence = f"NaN, null or infinity at {len(steps)} of {in_all} steps, in {names}."
        severity: Severity = "problem" if serious else "watch"
        span = int(steps[0]), int(steps[-1])
        yield Finding("non-finite", severity, span, evidence, tuple(broken))


def entropy_collapse(vitals: Vitals) -> Iterator[Finding]:
    entropy = vitals.curve("policy/entropy")
    if len(entropy) < 5 or (vitals.supervised and vitals.curve("loss/total")):
        return
    if entropy.values.min() < 0:
        return  # a continuous policy's entropy has no floor to compare with
    fall = entropy.since_start()
    floor = 0.1 * entropy.first
    if not fall.after < floor or vitals.mastered:
        return
    steps = entropy.stretch(entropy.levels < floor)
    early = steps[0] <= np.median(entropy.steps)
    far_from_best = vitals.attainment is not None and vitals.attainment < 0.5
    severity: Severity
    if not vitals.score:
        severity, more = "watch", "; the log has no reward to show whether learning stopped"
    elif vitals.rises(since=steps[0]):
        return
    elif vitals.setback or not vitals.improves or (early and far_from_best):
        severity = "problem"
        more = f", and {vitals.score.label} is stuck at {figure(vitals.score.end)}"
    elif early:
        severity, more = "watch", f", and {vitals.score.label} has not risen since"
    else:
        return
    yield entropy.finding("entropy-collapse", severity, f"{fall}{more}.", steps)


def entropy_explosion(vitals: Vitals) -> Iterator[Finding]:
    entropy = vitals.curve("policy/entropy")
    if len(entropy) < 5:
        return
    rise = entropy.since_trough()
    high = max(2.5 * rise.before, rise.before + 0.5, 1.5 * entropy.baseline)
    if min(rise.after, entropy.recent) > high:
        steps = rise.since_under_way()
        pays = vitals.speeds_up(steps[0]) if entropy.departure else vitals.rises(steps[0])
        harmless = rise.size < 2 and pays and not vitals.setback
        evidence = f"{rise}; it began at {figure(entropy.first)}."
        if harmless:
            evidence += f" {vitals.score.label} is still rising."
        severity: Severity = "watch" if harmless else "problem"
        yield entropy.finding("entropy-explosion", severity, evidence, steps)


def kl_blowup(vitals: Vitals) -> Iterator[Finding]:
    kl = vitals.curve(*KL_LIMITS)
    if not kl:
        return
    watch, problem = KL_LIMITS[kl.name]
    evidence = f"{kl.label} ended at {figure(kl.recent)}"
    if kl.recent > watch:
        harmful = vitals.setback or (kl.recent > problem and not vitals.mastered)
        more = f"and {vitals.setback}" if vitals.setback else f"from {figure(kl.values[0])}"
        evidence += f", {more}."
        steps = kl.stretch(kl.values > watch)
        yield kl.finding("kl-blowup", "problem" if harmful else "watch", evidence, steps)
    elif kl.recent < -0.05 * watch:
        evidence += ", though a true KL is never negative."
        yield kl.finding("sampler-mismatch", "watch", evidence, kl.stretch(kl.values < 0))


def gradient_explosion(vitals: Vitals) -> Iterator[Finding]:
    norm = vitals.curve("optim/grad_norm")
    positive = norm.values[norm.values > 0]
    severity: Severity
    if vitals.huge_gradient:
        huge = norm.values > HUGE_GRADIENT
        severity = "problem" if norm.recent > HUGE_GRADIENT or huge.mean() > 0.1 else "watch"
        evidence = (
            f"{norm.label} is over a million at {huge.sum()} of {len(norm)} steps, and reached "
            f"{figure(norm.values.max())}."
        )
        steps = int(norm.steps[huge][0]), int(norm.steps[huge][-1])
        yield norm.finding("gradient-explosion", severity, evidence, steps)
    elif len(positive) >= 10:
        usual = float(np.median(positive[: len(positive) // 2]))
        limit = max(100 * usual, 10)
        if norm.recent > limit:
            evidence = f"{norm.label} rose from a usual {figure(usual)} to {figure(norm.recent)}"
            evidence += f", and {vitals.setback}." if vitals.setback else "."
            severity = "problem" if vitals.setback else "watch"
            steps = norm.stretch(norm.values > limit / 10)
            yield norm.finding("gradient-explosion", severity, evidence, steps)


def spikes(vitals: Vitals) -> Iterator[Finding]:
    for code, name, least in (
        ("kl-spike", "policy/kl_ref", 0.5),
        ("gradient-spike", "optim/grad_norm", 0),
    ):
        curve = vitals.curve(name)
        positive = curve.values[curve.values > 0]
        if len(positive) < 10 or (code == "gradient-spike" and vitals.huge_gradient):
            continue
        usual = max(np.median(positive), curve.recent)
        at = np.flatnonzero(curve.values > max(20 * usual, least))
        if len(at):
            worst = curve.steps[curve.values.argmax()]
            evidence = (
                f"{curve.label} reached {figure(curve.values.max())} at step {worst}, "
                f"against a usual {figure(usual)}. Steps with a spike: {len(at)} of {len(curve)}."
            )
            steps = int(curve.steps[at[0]]), int(curve.steps[at[-1]])
            yield curve.finding(code, "watch" if len(at) > 2 else "note", evidence, steps)


def large_updates(vitals: Vitals) -> Iterator[Finding]:
    for name, limit in _UPDATE_LIMITS.items():
        curve = vitals.curve(name)
        if curve and curve.levels.max() > limit and curve.values.mean() > limit / 2:
            level = curve.levels.max()
            evidence = f"{curve.label} reached {figure(level)}; above {limit} is a large update."
            yield curve.finding("large-updates", "watch", evidence)
            return


def no_updates(vitals: Vitals) -> Iterator[Finding]:
    norm = vitals.curve("optim/grad_norm")
    if len(norm) >= 10 and not norm.values.any():
        yield norm.finding("no-updates", "problem", f"{norm.label} is 0 at every step.")


def sampler_mismatch(vitals: Vitals) -> Iterator[Finding]:
    if gap := vitals.curve(*SAMPLER_LIMITS):
        watch, problem = SAMPLER_LIMITS[gap.name]
        level = max(gap.recent, float(np.median(gap.values)))
        if level > watch:
            evidence = f"{gap.label} is {figure(level)}; rounding explains up to about {watch}."
            severity: Severity = "problem" if level > problem else "watch"
            steps = gap.stretch(gap.values > watch) if gap.values[-1] > watch else None
            yield gap.finding("sampler-mismatch", severity, evidence, steps)


def weak_critic(vitals: Vitals) -> Iterator[Finding]:
    explained = vitals.curve("value/explained_variance")
    if len(explained) >= 20 and not vitals.improves and np.median(explained.values) < 0:
        evidence = f"{explained.label} is mostly below 0: a constant would predict better."
        yield explained.finding("weak-critic", "watch", evidence)


RULES = (
    *(non_finite, entropy_collapse, entropy_explosion, kl_blowup, gradient_explosion, spikes),
    *(large_updates, no_updates, sampler_mismatch, weak_critic),
)
