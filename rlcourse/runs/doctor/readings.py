"""Notes that head off the usual misreading of a figure, when this log invites it."""

from collections.abc import Iterator

import numpy as np

from rlcourse.runs.doctor.findings import Finding
from rlcourse.runs.doctor.signals import Curve, Vitals, figure
from rlcourse.runs.glossary import lookup


def _note(code: str, curve: Curve, seen: str) -> Finding:
    entry = lookup(curve.name)
    return curve.finding(code, "note", f"{curve.label} {seen}. {entry.misread if entry else ''}")


def rounded_rate(vitals: Vitals) -> Iterator[Finding]:
    rate = vitals.curve("optim/lr")
    printed_rounded = vitals.run.trainer == "verl" or len(vitals.run.raw) == 1
    if rate and not rate.values.any():
        if printed_rounded:
            yield _note("rounded-lr", rate, "shows as 0")
        elif len(rate) > 2:
            yield rate.finding("no-updates", "watch", f"{rate.label} is 0 at every step.")


def policy_loss(vitals: Vitals) -> Iterator[Finding]:
    loss = vitals.curve("loss/policy") or vitals.curve("loss/total")
    by_step = vitals.run.raw.index.name == "step"
    if loss and not vitals.supervised and by_step and abs(loss.recent) < 0.05:
        yield _note("loss-near-zero", loss, f"is about {figure(loss.recent)}")


def mean_advantage(vitals: Vitals) -> Iterator[Finding]:
    mean = vitals.curve("advantage/mean")
    has_critic = vitals.curve("loss/value")
    if mean and not vitals.episodic and not has_critic and mean.values.mean() < -0.01:
        yield _note("mean-advantage", mean, f"averages {figure(mean.values.mean())}")


def signed_kl(vitals: Vitals) -> Iterator[Finding]:
    kl = vitals.curve("policy/signed_kl")
    if kl and abs(kl.recent) < 1e-3:
        seen = f"is about {figure(kl.recent)}, a signed mean of old − new log-prob within one step"
        yield _note("signed-kl", kl, seen)


def dual_clip(vitals: Vitals) -> Iterator[Finding]:
    clipped = vitals.curve("policy/dual_clipped")
    if clipped.values.any():
        seen = "counts the dual clip: a negative advantage with a ratio above c (3 by default)"
        yield _note("dual-clip", clipped, seen)


def best_at_k(vitals: Vitals) -> Iterator[Finding]:
    names = [n for n in vitals.run.metrics if "/best@" in n and n.rpartition("@")[2].isdecimal()]
    names.sort(key=lambda name: ("/acc/" in name, len(name), name))
    if names and (best := vitals.curve(names[-1])):
        yield _note("best-at-k", best, f"is {figure(best.values[-1])}")


def balance(vitals: Vitals) -> Iterator[Finding]:
    low, high, even_low, even_high = (
        vitals.curve(f"perf/tokens_by_process/{name}")
        for name in ("min", "max", "balanced_min", "balanced_max")
    )
    if low and high and even_low and even_high and 0 < 1.05 * low.end < high.end:
        evidence = (
            f"Tokens per worker span {figure(low.end)} to {figure(high.end)} before balancing, and "
            f"{figure(even_low.end)} to {figure(even_high.end)} after. Only the second ran."
        )
        yield even_high.finding("load-balance", "note", evidence)


def ppo_epochs(vitals: Vitals) -> Iterator[Finding]:
    ratio, kl = vitals.curve("policy/ratio"), vitals.curve("policy/approx_kl")
    if vitals.run.raw.index.name == "epoch" and ratio and kl:
        evidence = (
            f"These are the epochs of one update. The ratio starts at {ratio.values[0]:.5f}, and "
            f"{kl.label} goes from {figure(kl.values[0])} to {figure(kl.values[-1])}."
        )
        if ratio.steps[0] == 0 and (abs(ratio.values[0] - 1) > 1e-3 or kl.values[0] > 1e-4):
            yield ratio.finding("first-ratio", "watch", evidence)
        else:
            yield ratio.finding("ppo-epochs", "note", evidence)
    first = vitals.curve("epoch/0/ratio")
    usual = float(np.median(first.values)) if first else 1
    if abs(usual - 1) > 0.05:
        yield first.finding("first-ratio", "watch", f"{first.label} is usually {figure(usual)}.")


RULES = (
    *(rounded_rate, policy_loss, mean_advantage, signed_kl),
    *(dual_clip, best_at_k, balance, ppo_epochs),
)
