"""What a log cannot tell, so that silence is not taken for health."""

from collections.abc import Iterable

from rlcourse.runs.doctor.signals import FEWEST_FOR_NOISE, Vitals, figure
from rlcourse.runs.doctor.stability import KL_LIMITS, SAMPLER_LIMITS

# Questions that only a language model's run raises, each with the metrics that would answer it.
_NEEDS: dict[str, Iterable[str]] = {
    "How far the policy has drifted: no KL to a reference": KL_LIMITS,
    "Whether answers are cut off: no truncated share": ("length/truncated",),
    "Whether sampler and trainer agree: no gap between them": SAMPLER_LIMITS,
    "Whether the reward is being gamed: no independent judge": ("eval/judge", "eval/perplexity"),
}


def cannot_tell(vitals: Vitals) -> list[str]:
    """The questions that this log leaves open, each with the reason."""
    unknown = []
    if len(vitals.run.raw) < FEWEST_FOR_NOISE:
        unknown.append(f"Any trend: that needs {FEWEST_FOR_NOISE} steps, and there are fewer.")
    unknown += _about_evaluation(vitals)
    if vitals.supervised and vitals.curve("loss/total"):
        return unknown
    if not vitals.reward:
        unknown.append("Whether the training reward rises: none is logged under a known name.")
    if not vitals.curve("policy/entropy"):
        unknown.append("Whether exploration is dying out: no entropy is logged.")
    for question, metrics in _NEEDS.items():
        if not vitals.episodic and not vitals.curve(*metrics):
            unknown.append(f"{question} is logged.")
    return unknown


def _about_precision(vitals: Vitals) -> str:
    problems = vitals.curve("eval/problems")
    if problems and problems.end >= 1:
        return (
            f"Small differences in accuracy: with {figure(problems.end)} problems, a 95% interval "
            f"is up to ±{min(98 / problems.end**0.5, 50):.0f} points."
        )
    return (
        "The test score's error bar: the number of problems is not logged. With 30, a 95% "
        "interval is up to ±18 points; with 1,000, ±3."
    )


def _about_evaluation(vitals: Vitals) -> list[str]:
    if not vitals.test:
        held_out = vitals.curve("eval/loss", "eval/judge")
        return [] if held_out else ["How it does on unseen problems: no evaluation is logged."]
    unknown = []
    if len(vitals.accuracy) == 1 and len(vitals.test) > 1:
        unknown.append(
            f"Whether accuracy rose: it is known only at step {vitals.accuracy.span[0]}, and a "
            "reward with partial credit can rise with no gain in accuracy."
        )
    if not vitals.episodic:
        unknown.append(_about_precision(vitals))
        if not vitals.curve("eval/accuracy_strict") and not vitals.curve("eval/judge"):
            unknown.append("How much of a gain is format: that needs strict and lenient accuracy.")
    return unknown
