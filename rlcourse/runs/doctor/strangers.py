"""Columns that the glossary does not know, and what they might be. Nothing acts on a guess."""

import re

from rlcourse.runs.glossary import unrecognised
from rlcourse.runs.run import ROLES, Run

_HELD_OUT = {"eval", "val", "valid", "validation", "test", "heldout", "held"}
_NOT_A_MEAN = {"std", "min", "max", "var", "coef", "weight", "time", "timing", "count", "prompt"}
_WORDS = {  # the first role with one of a column's words
    "perplexity": {"perplexity", "ppl"},
    "entropy": {"entropy", "ent"},
    "kl": {"kl"},
    "loss": {"loss", "nll"},
    "truncated": {"truncated", "truncation", "trunc", "overlong"},
    "length": {"length", "lengths", "len", "tokens", "toks"},
    "reward": {
        "reward",
        "rewards",
        "rew",
        "score",
        "return",
        "success",
        "acc",
        "accuracy",
        "correct",
    },
}


def strangers(run: Run) -> list[str]:
    """The columns that no rule reads, since their meaning is unknown."""
    return [column for column in unrecognised(list(run.raw)) if column not in run.given.values()]


def suggestions(run: Run, unknown: list[str]) -> dict[str, str]:
    """For each role that the run lacks, the column whose name sounds most like it."""
    parts = [run.own_name(name) for name in run.metrics if name.startswith("reward/by/")]
    found: dict[str, str] = {}
    for column in sorted(unknown, key=len) + parts:
        role = _role(column)
        if role and ROLES[role] not in run.metrics:
            found.setdefault(role, column)
    if "loss/policy" in run.metrics or "reward" in found or "reward/mean" in run.metrics:
        found.pop("loss", None)  # it says little of an RL run
    return found


def _role(column: str) -> str | None:
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", column)}
    role = next((role for role, signs in _WORDS.items() if words & signs), None)
    if words & _NOT_A_MEAN:
        return None
    if words & _HELD_OUT and role != "perplexity":
        return "accuracy" if role == "reward" else None
    return role
