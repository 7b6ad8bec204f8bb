"""What the runs of earlier releases lack, or have in another form.

Each function is applied as a file is read, and changes nothing on disk, since a run may lie in a
folder that is read-only. The rules that need the run's config are in `recomputed.py`.
"""

import json
from pathlib import Path
from typing import Any

from rlcourse.train.config.schema import PYTHON_TOOLS

CALLS = " reads what it calls"  # the one hash of a function's helpers in release 956141d


def upgrade_record(record: dict[str, Any]) -> None:
    """Bring the contents of a run's config.yaml up to date.

    Monty was once the default sandbox, so older runs name it even if they ran no code. A run that
    is forked from one of those and given the Python tool must not inherit it.
    """
    match record:
        case {"tools": {"functions": list(names), "python": {"sandbox": "monty"} as python}}:
            if not any(name in PYTHON_TOOLS for name in names):
                del python["sandbox"]


def upgrade_labels(fingerprints: dict[str, str]) -> dict[str, str]:
    """A run's fingerprints, under keys of today's form."""
    return {key.replace(" and what it calls", CALLS): value for key, value in fingerprints.items()}


def upgrade_state(state: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint's state.json, which at first had no checksums."""
    return {"checksums": {}} | state


def stored_name(name: str, stored: set[str]) -> str:
    """A weight's name in a checkpoint. A vision model's text model once had shorter names."""
    shorter = name.replace(".language_model.", ".", 1)
    return shorter if f"weight/{shorter}" in stored else name


def step_of_unstamped_model(run: Path) -> int | None:
    """A model/ once did not record its step. If the run is complete, done.json has it."""
    try:
        return json.loads((run / "done.json").read_bytes())["step"]
    except (OSError, ValueError, KeyError, TypeError):
        return None


def is_unmarked_run(folder: Path) -> bool:
    """A run's folder once had no marker, and is then known by files that only a run writes."""
    if b"\nfingerprints:" not in _head(folder / "config.yaml"):
        return False
    states = folder.glob("checkpoints/*/state.json")
    if any(state.with_name(".metadata").exists() for state in states):
        return True
    if b"reached_goal" in _head(folder / "done.json") or (folder / "model/rlcourse.json").exists():
        return True
    locked, has_model = (folder / ".lock").exists(), (folder / "model").exists()
    log = _head(folder / "metrics.jsonl")
    if b'"time/eval"' in log:
        return locked or not has_model or (folder / "done.json").exists()
    begun = locked or any(folder.glob("stages/*/config.yaml"))  # but it has logged nothing yet
    return begun and not has_model and b"\n" not in log


def _head(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(1_000_000)
    except OSError:
        return b""
