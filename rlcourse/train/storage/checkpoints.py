"""Checkpoints: whole or absent, and readable by any number of processes.

A checkpoint is a folder `step-N` with `state.json`, and the trained weights and AdamW's moments
in torch's distributed format. It is written under another name and renamed when complete, and
older ones go only after that, so neither a kill nor a full disk costs the last good one.
"""

import functools
import itertools
import json
import logging
import math
import shutil
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rlcourse.errors import UserError, first_line
from rlcourse.outputs import write_whole
from rlcourse.train.config import FORMAT
from rlcourse.train.hardware.processes import Processes
from rlcourse.train.learner import Learner
from rlcourse.train.storage.damage import checkpoint_damage, checksums
from rlcourse.train.storage.migration import stored_name

log = logging.getLogger(__name__)


def saved(folder: Path) -> list[Path]:
    """The complete checkpoints in a folder, oldest first."""
    found = [path for path in folder.glob("step-*") if path.name[5:].isdigit()]
    return sorted(found, key=step_of)


def step_of(path: Path) -> int:
    """The step in a checkpoint's name."""
    return int(path.name.removeprefix("step-"))


def latest(folder: Path) -> Path | None:
    """The newest complete checkpoint, if there is one."""
    return max(saved(folder), key=step_of, default=None)


def best(folder: Path) -> Path | None:
    """The checkpoint with the best evaluation; of equals, the newest."""
    scores = {path: score for path in saved(folder) if (score := _score(path)) is not None}
    return max(reversed(scores), key=scores.__getitem__, default=None)


def best_score(folder: Path) -> float:
    """Its evaluation, or −∞."""
    path = best(folder)
    return -math.inf if path is None else read_state(path)["score"]


def latest_whole(folder: Path, processes: Processes) -> Path | None:
    """The newest checkpoint that is not damaged. Newer ones are renamed, so that none is lost."""
    damaged: dict[Path, str] = {}
    for path in reversed(processes.on_main(lambda: saved(folder))):
        mine = checkpoint_damage(path, processes.rank, processes.count)
        faults = [fault for fault in processes.gather([mine]) if fault]
        if not faults:
            for broken, fault in damaged.items():
                log.warning("%s is damaged (%s). Going on from %s.", broken, fault, path.name)
                processes.on_main(functools.partial(_set_aside, broken))
            return path
        damaged[path] = faults[0]
    for broken, fault in damaged.items():
        raise UserError(
            f"{broken} is damaged ({fault}), and no earlier checkpoint is whole. Restore it from "
            f"a copy; or, to train from the start, move {folder} away."
        )
    return None


def read_state(path: Path) -> dict[str, Any]:
    """A checkpoint's step, data position and other plain state."""
    try:
        return json.loads((path / "state.json").read_text(encoding="utf-8"))
    except (OSError, ValueError) as error:
        raise UserError(
            f"{path} is damaged, or no checkpoint such as RUN/checkpoints/step-100. "
            f"Its state.json: {first_line(error)}"
        ) from error


def save(
    folder: Path, learner: Learner, state: dict[str, Any], keep: int, more: Callable[[Path], None]
) -> None:
    """Write a checkpoint with all processes, then keep the newest `keep` and the best.

    `more` may add files to it.
    """
    import torch.distributed.checkpoint as dcp

    processes, partial = learner.processes, folder / "partial"
    tensors = {f"weight/{name}": p.detach() for name, p in learner.parameters.items()}
    for name, parameter in learner.parameters.items():
        moments = learner.optimizer.state[parameter]
        tensors |= {f"{kind}/{name}": value for kind, value in moments.items()}

    def commit() -> None:
        more(partial)
        stamps = {"format": FORMAT, "checksums": checksums(partial)}
        write_whole(partial / "state.json", json.dumps(stamps | state))
        partial.rename(folder / f"step-{state['step']}")
        _prune(folder, keep)

    def guarded(action: Callable[[], Any]) -> None:
        try:
            action()
        except (OSError, dcp.CheckpointException) as error:
            shutil.rmtree(partial, ignore_errors=True)
            raise UserError(
                f"Cannot save step {state['step']} in {folder}: {_cause(error)}. Earlier "
                "checkpoints are intact. Free some disk space, and run the same command again."
            ) from error

    processes.on_main(lambda: shutil.rmtree(partial, ignore_errors=True))
    guarded(lambda: _quietly(dcp.save, tensors, partial))
    processes.on_main(lambda: guarded(commit))


def amend(path: Path, changes: dict[str, Any]) -> None:
    """Change some of a checkpoint's plain state."""
    write_whole(path / "state.json", json.dumps(read_state(path) | changes))


def load_weights(path: Path, parameters: dict[str, Any]) -> None:
    """Load some of a checkpoint's weights, on this process alone."""
    require_whole(path)
    stored = stored_names(path)
    tensors = {f"weight/{stored_name(name, stored)}": p.detach() for name, p in parameters.items()}
    _load_tensors(path, tensors, no_dist=True)


def require_whole(path: Path) -> None:
    """Refuse a checkpoint that is damaged."""
    read_state(path)
    if fault := checkpoint_damage(path):
        raise UserError(f"{path} is damaged ({fault}). Name another checkpoint of that run.")


def load(path: Path, learner: Learner, *, weights_only: bool = False) -> dict[str, Any]:
    """Load a checkpoint into the learner, and return its plain state."""
    state = read_state(path)
    stored = stored_names(path)
    parameters = {stored_name(name, stored): p for name, p in learner.parameters.items()}
    tensors = {f"weight/{name}": p.detach() for name, p in parameters.items()}
    for name, parameter in parameters.items():
        if weights_only and name in learner.critic and f"weight/{name}" not in stored:
            del tensors[f"weight/{name}"]  # a fork may add a critic
        elif not weights_only and f"step/{name}" in stored:
            moments = learner.optimizer.state[parameter]
            tensors |= {f"{kind}/{name}": value for kind, value in moments.items()}
    _load_tensors(path, tensors)
    return state


def _load_tensors(path: Path, tensors: dict[str, Any], *, no_dist: bool = False) -> None:
    import torch.distributed.checkpoint as dcp

    try:
        _quietly(functools.partial(dcp.load, no_dist=no_dist), tensors, path)
    except (Exception, dcp.CheckpointException) as error:
        raise UserError(f"{path} is from another model ({_cause(error)}).") from error


def stored_names(path: Path) -> set[str]:
    """The names of a checkpoint's tensors; none if its index cannot be read."""
    import torch.distributed.checkpoint as dcp

    try:
        return set(dcp.FileSystemReader(path).read_metadata().state_dict_metadata)
    except Exception:  # loading it reports the damage
        return set()


def _prune(folder: Path, keep: int) -> None:
    for path in saved(folder):
        try:
            read_state(path)["score"]
        except (UserError, KeyError, TypeError):  # it may have been the best, so it stays
            log.warning("%s has a damaged state.json, and is now %s.", path, _set_aside(path).name)
    kept = best(folder)
    for path in saved(folder)[:-keep]:
        if path != kept:
            shutil.rmtree(path.rename(folder / "partial"))  # never half a checkpoint by its name


def _score(path: Path) -> float | None:
    try:
        return read_state(path)["score"]
    except (UserError, KeyError, TypeError):
        return None


def _set_aside(path: Path) -> Path:
    names = (path.with_name(f"damaged{'-' * n}{path.name}") for n in itertools.count(1))
    return path.rename(next(name for name in names if not name.exists()))


def _quietly(action: Callable[..., Any], tensors: dict[str, Any], path: Path) -> None:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "torch.distributed is (disabled|unavailable)")
        action(tensors, checkpoint_id=path)


def _cause(error: BaseException) -> str:
    """torch wraps each process's failure, and its writer hides the system's error in turn."""
    for inner, _ in getattr(error, "failures", {}).values():
        return first_line(inner.__context__ if isinstance(inner.__context__, OSError) else inner)
    return first_line(error)
