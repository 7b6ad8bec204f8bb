"""Notes on any run: its trends, where its time goes, and the settings that its figures imply."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from rlcourse.runs.doctor.findings import Finding
from rlcourse.runs.doctor.signals import FEWEST_FOR_NOISE, Curve, Vitals, figure

_PHASES = {
    "time/gather": "sampling",
    "time/reward": "rewards",
    "time/score": "scoring",
    "time/old_log_probs": "old log-probs",
    "time/reference": "reference",
    "time/values": "values",
    "time/advantages": "advantages",
    "time/update": "update",
    "time/update_critic": "critic update",
    "time/sync": "weight sync",
}
_EXTRAS = {"time/eval": "evaluation", "time/checkpoint": "checkpoint"}


def trends(vitals: Vitals) -> Iterator[Finding]:
    names = ["eval/judge", "policy/entropy", "length/mean"]
    if vitals.supervised:
        names += ["loss/total", "eval/loss", "pairs/accuracy"]
    for curve in [vitals.reward, vitals.test, *map(vitals.curve, names)]:
        if len(curve) > 1:
            first, last = figure(curve.values[0]), figure(curve.values[-1])
            evidence = f"{curve.label} went from {first} to {last}. {_against_noise(curve)}"
            yield curve.finding("trend", "note", evidence)


def _against_noise(curve: Curve) -> str:
    if len(curve) < FEWEST_FOR_NOISE:
        return f"{len(curve)} points are too few to tell a trend from noise."
    trend = curve.trend()
    return (
        f"Last quarter minus first is {figure(trend.size)} (standard error {figure(trend.error)}): "
        f"{'beyond' if trend.clear else 'within'} the noise."
    )


def time_breakdown(vitals: Vitals) -> Iterator[Finding]:
    step = vitals.curve("time/step")
    if not step or not vitals.curve(*_PHASES):
        return
    labels = _PHASES | _EXTRAS
    seconds = pd.DataFrame({name: vitals.run.series(name) for name in labels}).reindex(step.steps)
    means = seconds.fillna(0).mean().sort_values(ascending=False)
    total = max(step.values.mean(), means.sum())
    if not 0 < total < math.inf:
        return
    parts = [
        f"{labels[name]} {figure(mean)} s ({mean / total:.0%})"
        for name, mean in means.items()
        if mean >= 0.01 * total
    ]
    evidence = f"A step takes {figure(total)} s on average: {', '.join(parts)}."
    yield step.finding("time-breakdown", "note", evidence + _what_step_time_covers(step, seconds))


def _what_step_time_covers(step: Curve, seconds: pd.DataFrame) -> str:
    extra, core = (seconds[list(names)].sum(axis=1).to_numpy() for names in (_EXTRAS, _PHASES))
    telling = extra > 0.05 * core
    if not telling.any():
        return ""
    included = (step.values - core)[telling].sum() > 0.9 * extra[telling].sum()
    return f" {step.label} {'includes' if included else 'leaves out'} evaluation and checkpoints."


def throughput(vitals: Vitals) -> Iterator[Finding]:
    rate = vitals.curve("perf/tokens_per_second")
    names = ("perf/tokens", "time/step", rate.name)
    rows = pd.DataFrame({name: vitals.run.series(name) for name in names}).dropna()
    if vitals.run.trainer != "verl" or rows.empty:
        return
    tokens, seconds, each = rows.sort_values(rate.name).to_numpy()[len(rows) // 2]  # a usual step
    gpus = tokens / (seconds * each)
    if 0.5 < gpus < 1e6 and abs(gpus - round(gpus)) < 0.01 * gpus:
        evidence = (
            f"{rate.label} of {figure(each)} tokens/s is per GPU: {figure(tokens)} tokens / "
            f"({figure(seconds)} s × {round(gpus)} GPUs), so {figure(tokens / seconds)} in all."
        )
        yield rate.finding("throughput", "note", evidence)


def group_size(vitals: Vitals) -> Iterator[Finding]:
    highest, lowest = vitals.curve("advantage/max"), vitals.curve("advantage/min")
    extremes = np.abs(np.concatenate([highest.values, lowest.values]))
    if not highest or vitals.curve("loss/value", "value/mean") or not 0.5 < extremes.max() < 100:
        return
    # (G − 1) / √G = m is a quadratic in √G.
    m = extremes.max()
    size = round(((m + math.sqrt(m * m + 4)) / 2) ** 2)
    bound = (size - 1) / math.sqrt(size)
    if np.count_nonzero(np.abs(extremes - bound) < 1e-3 * bound) >= min(len(extremes), 2):
        evidence = (
            f"Advantages reach ±{bound:.4g} = (G−1)/√G for groups of G = {size}: one answer "
            "unlike the rest of its group. They are not clipped."
        )
        if highest.label.startswith("critic/"):
            evidence += " There is no critic: verl files rewards and advantages under critic/."
        yield highest.finding("group-size", "note", evidence)


RULES = (trends, time_breakdown, throughput, group_size)
