"""Checkpoints: whole or absent, and readable by any number of processes.

A checkpoint is a folder `step-N` with `state.json`, and the trained weights and AdamW's moments
in torch's distributed format. It is written under another name and renamed when complete, and
older ones go only after that, so neither a kill nor a full disk costs the last good one.
"""

import json
import os
import shutil
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlcourse.errors import UserError, first_line
from rlcourse.train.config import FORMAT
from rlcourse.train.learner import Learner


def saved(folder: Path) -> list[Path]:
    """The complete checkpoints in a folder, oldest first."""
    found = [path for path in folder.glob("step-*") if path.name[5:].isdigit()]
    return sorted(found, key=lambda path: int(path.name[5:]))


def latest(folder: Path) -> Path | None:
    """The newest complete checkpoint, if there is one."""
    return next(reversed(saved(folder)), None)


def read_state(path: Path) -> dict[str, Any]:
    """A checkpoint's step, data position and other plain state."""
    try:
        return json.loads((path / "state.json").read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise UserError(
            f"{path} is no checkpoint, such as RUN/checkpoints/step-100. {first_line(error)}"
        ) from error


def save(folder: Path, learner: Learner, state: dict[str, Any], keep: int) -> None:
    """Write a checkpoint with all processes, then keep the newest `keep` and the best."""
    import torch.distributed.checkpoint as dcp

    processes, partial = learner.processes, folder / "partial"
    tensors = {f"weight/{name}": p.detach() for name, p in learner.parameters.items()}
    for name, parameter in learner.parameters.items():
        moments = learner.optimizer.state[parameter]
        tensors |= {f"{kind}/{name}": value for kind, value in moments.items()}

    def commit() -> None:
        write_durably(partial / "state.json", json.dumps({"format": FORMAT} | state))
        partial.rename(folder / f"step-{state['step']}")
        _prune(folder, keep)

    def failed(error: BaseException) -> UserError:
        shutil.rmtree(partial, ignore_errors=True)
        return UserError(
            f"Cannot save step {state['step']} in {folder}: {_cause(error)}. Earlier checkpoints "
            "are intact. Free some disk space, and run the same command again."
        )

    def guarded(action: Callable[[], Any]) -> None:
        try:
            action()
        except (OSError, dcp.CheckpointException) as error:
            raise failed(error) from error

    processes.on_main(lambda: shutil.rmtree(partial, ignore_errors=True))
    guarded(lambda: _quietly(dcp.save, tensors, partial))
    processes.on_main(lambda: guarded(commit))


def load(path: Path, learner: Learner, *, weights_only: bool = False) -> dict[str, Any]:
    """Load a checkpoint into the learner, and return its plain state."""
    import torch.distributed.checkpoint as dcp

    state = read_state(path)
    tensors = {f"weight/{name}": p.detach() for name, p in learner.parameters.items()}
    try:
        stored = dcp.FileSystemReader(path).read_metadata().state_dict_metadata
        for name, parameter in learner.parameters.items():
            if weights_only and name.startswith("critic.") and f"weight/{name}" not in stored:
                del tensors[f"weight/{name}"]  # a fork may add a critic
            elif not weights_only and f"step/{name}" in stored:
                moments = learner.optimizer.state[parameter]
                tensors |= {f"{kind}/{name}": value for kind, value in moments.items()}
        _quietly(dcp.load, tensors, path)
    except (Exception, dcp.CheckpointException) as error:
        raise UserError(
            f"{path} is damaged or from another model ({_cause(error)}). To resume from the "
            "checkpoint before it, move it out of its folder."
        ) from error
    return state


def write_durably(path: Path, text: str) -> None:
    """Replace a file's text all at once."""
    partial = path.with_name(path.name + ".partial")
    with partial.open("w", encoding="utf-8") as file:
        file.write(text)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def _prune(folder: Path, keep: int) -> None:
    paths = saved(folder)
    scores = {path: score for path in paths if (score := read_state(path)["score"]) is not None}
    best = max(reversed(scores), key=scores.__getitem__, default=None)
    for path in paths[:-keep]:
        if path != best:
            shutil.rmtree(path.rename(folder / "partial"))  # never half a checkpoint by its name


def _quietly(action: Callable[..., Any], tensors: dict[str, Any], path: Path) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.distributed is (disabled|unavailable)")
        action(tensors, checkpoint_id=path)


def _cause(error: BaseException) -> str:
    """torch wraps each process's failure, and its writer hides the system's error in turn."""
    for inner, _ in getattr(error, "failures", {}).values():
        return first_line(inner.__context__ if isinstance(inner.__context__, OSError) else inner)
    return first_line(error)
