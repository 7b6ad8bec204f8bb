"""The completions that one of our runs saved in `samples.jsonl`."""

import json
from dataclasses import dataclass
from pathlib import Path

from rlcourse.errors import UserError
from rlcourse.runs.readers.source import check_size

__all__ = ["LoggedSample", "load_samples"]

_PER_TOKEN = ("advantage", "logp", "kl")


@dataclass(frozen=True)
class LoggedSample:
    """One completion. `mask` is 0 on tool output; `values` holds the per-token lists it saved."""

    prompt: str
    completion: str
    reward: float
    truncated: bool
    tokens: list[str]
    mask: list[float]
    values: dict[str, list[float]]


def load_samples(folder: Path) -> tuple[dict[int, dict[int, list[LoggedSample]]], int]:
    """The samples by step and then group, and how many lines could not be read."""
    path = folder / "samples.jsonl"
    if not path.is_file():
        raise UserError(f"{folder} has no samples.jsonl. Give a language-model run's folder.")
    check_size(str(path), path.stat().st_size)
    steps: dict[int, dict[int, list[LoggedSample]]] = {}
    unreadable = 0
    with path.open(encoding="utf-8-sig", errors="replace") as lines:
        for line in filter(str.strip, lines):
            try:
                row = json.loads(line)
                step, group, sample = int(row["step"]), int(row["group"]), _sample(row)
            except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
                unreadable += 1  # a running job's last line, usually
            else:
                steps.setdefault(step, {}).setdefault(group, []).append(sample)
    return steps, unreadable


def _sample(row: dict) -> LoggedSample:
    tokens = [str(token) for token in row.get("tokens") or []]
    lists = {key: list(map(float, row[key])) for key in (*_PER_TOKEN, "mask") if row.get(key)}
    if any(len(values) != len(tokens) for values in lists.values()):
        raise ValueError("one value a token")
    mask = lists.pop("mask", [1.0] * len(tokens))
    prompt, completion = str(row["prompt"]), str(row["completion"])
    reward, truncated = float(row["reward"]), bool(row.get("truncated"))
    return LoggedSample(prompt, completion, reward, truncated, tokens, mask, lists)
