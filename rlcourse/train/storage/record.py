"""config.yaml: what a run is, and what may change when it resumes."""

import json
import logging
import re
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rlcourse import __version__
from rlcourse.core import Functions
from rlcourse.errors import UserError
from rlcourse.train.algorithms import RECIPES
from rlcourse.train.config import FORMAT, Config, RecipeConfig
from rlcourse.train.config.loading import load_config, train_command
from rlcourse.train.config.trees import as_yaml, leaves
from rlcourse.train.storage import checkpoints
from rlcourse.train.storage.fingerprints import (
    EXAM,
    MODEL_KEY,
    READS,
    STATE,
    fingerprints,
    shared_keys,
    stored_fingerprints,
)
from rlcourse.train.storage.folder import RunFolder
from rlcourse.train.storage.migration.recomputed import upgrade_fingerprints
from rlcourse.train.storage.ownership import MARKER
from rlcourse.usercode.objects import PREFIX, short_name, without_copy_number

log = logging.getLogger(__name__)

# Settings that change how a run is carried out, not what it learns.
OPERATIONAL = re.compile(
    r"steps|(stages\.[^.]+\.)?("
    r"out|checkpoint_every|keep_checkpoints|time_budget|max_skips|log_groups|trackers.*|device"
    r"|processes|strategy|batch\.micro_tokens"
    r"|sampler\.(batch_size|memory_share|tensor_parallel|gpus|url|allow_host|timeout)"
    r"|model\.(gradient_checkpointing|offload_reference|fast|compile)|recipe\.skip_zero_advantage"
    r"|eval\.every|reward\.(timeout|on_failure)|tools\.(timeout|python\.(url|sandbox))"
    r"|environment\.(timeout|concurrency))"
)
# Files may move or be saved in another way: these are compared by their fingerprints instead.
MOVABLE = re.compile(
    r"data\.((sources\.\d+\.)?(path|test_path|encoding|decimal_mark|total_row)|pass_rate\.results)"
)
# These may change too. A reply that reaches max_tokens gives no score, so that limit alters none.
ACCESS_OPTIONS = {
    "judge": ("url", "key_variable", "concurrency", "retries", "timeout", "max_tokens"),
    "unit-tests": ("sandbox", "url", "timeout"),  # as for the Python tool
}


def settle(config: Config, data: dict[str, str], functions: Functions, folder: RunFolder) -> Config:
    """Fix the schedule's horizon, check against an earlier run in the folder, and record it all.

    `data` has the fingerprints of the problems.
    """
    hashes = fingerprints(config, data, functions)
    checkpoint = checkpoints.latest(folder.checkpoints)
    # A folder whose run failed before its first step holds nothing to protect.
    begun = (
        checkpoint
        or folder.model.exists()
        or any(folder.path.glob("stages/*/config.yaml"))
        or _has_steps(folder)
    )
    stored = load_config(folder.path / "config.yaml") if begun else None
    if stored is not None and config.tools.python.sandbox is None:
        config = load_config(config, tools={"python": {"sandbox": stored.tools.python.sandbox}})
    horizon = config.optimizer.horizon or (stored and stored.optimizer.horizon) or config.steps
    config = load_config(config, out=folder.path, optimizer={"horizon": max(horizon, 1)})
    stretched = _stretched(config, config.steps)
    if stored is not None:
        earlier = stored_fingerprints(folder.path)
        current = hashes
        if "scheme" in earlier:  # those of a function that cannot be had now are kept
            hashes = earlier | hashes | {key: STATE for key in earlier if earlier[key] == STATE}
        else:
            current, hashes = upgrade_fingerprints(earlier, hashes, config, functions)
        # What only one side has a hash for goes by its name alone.
        keys = [key for key in shared_keys(earlier, current) if key != EXAM]  # `data` covers it
        before = _comparable(_stretched(stored, config.steps), {key: earlier[key] for key in keys})
        now = _comparable(stretched, {key: current[key] for key in keys})
        _refuse_changes(
            before, now, folder.path, _fork_command(stored, config, folder.path, checkpoint)
        )
        if checkpoint is None and folder.model.exists() and config.steps != stored.steps:
            raise UserError(
                f"{folder.path} finished with no checkpoint, so it cannot go on. Start a new run "
                f"with model={folder.model}."
            )
        if config.steps <= stored.steps and (folder.path / "done.json").exists():
            horizon = stored.optimizer.horizon or horizon  # no step is left, so the record stands
            stretched = load_config(config, optimizer={"horizon": horizon})
        elif stretched.optimizer.horizon != stored.optimizer.horizon:
            log.warning(
                f"The learning rate was to reach 0 at step {stored.optimizer.horizon}. From here "
                f"on it is that of a run of {config.steps} steps."
            )
    config = stretched
    versions = {name: version(name) for name in ("torch", "transformers", "accelerate")}
    record = {"format": FORMAT} | config.model_dump(mode="json")
    record |= {"fingerprints": hashes, "versions": {"rlcourse": __version__} | versions}
    folder.write(MARKER, "")
    folder.write("config.yaml", as_yaml(record))
    return config


def _stretched(config: Config, steps: int) -> Config:
    """Past its horizon, a falling schedule would take every step at a learning rate of 0."""
    if config.optimizer.schedule == "constant" or steps <= (config.optimizer.horizon or 0):
        return config
    return load_config(config, optimizer={"horizon": steps})


def _has_steps(folder: RunFolder) -> bool:
    metrics = folder.path / "metrics.jsonl"
    return metrics.exists() and metrics.read_bytes().count(b"\n") > 1


def _comparable(config: Config, hashes: dict[str, str]) -> dict[str, Any]:
    tree = config.model_dump(mode="json")
    for source in filter(None, [*tree["reward"]["functions"], tree["eval"]["judge"]]):
        for option in ACCESS_OPTIONS.get(source["function"], ()):
            source["options"].pop(option, None)
    hashed = {key.partition(READS)[0] for key in hashes}  # such a function may move
    settings = {
        key: short_name(value) if key in hashed else without_copy_number(value)
        for key, value in leaves(tree)
        if not OPERATIONAL.fullmatch(key)
        and not MOVABLE.fullmatch(key)
        and not (key in hashes and MODEL_KEY.fullmatch(key))
    }
    return settings | {
        key if READS in key else f"the contents of {key}": value
        for key, value in sorted(hashes.items())
    }


def _refuse_changes(before: dict[str, Any], now: dict[str, Any], out: Path, fork: str) -> None:
    if changed := [key for key in before | now if before.get(key) != now.get(key)]:
        lines = [
            f"{out} holds a run that learns something else:",
            *(f"  {key}: {before.get(key)} → {now.get(key)}" for key in changed),
            f"To resume it as it was:  {train_command(out)}",
            f"To fork a new run:       {fork}",
        ]
        if any(_is_given_from_python(key, before.get(key)) for key in changed):
            lines.append("It needs the same functions as before, from Python or by --mine.")
        if any(key.startswith("the contents of") for key in changed):
            lines.append("A file has changed. Restore it to resume, or choose a new out folder.")
        if any(READS in key for key in changed):
            lines.append(
                "A function or a value that it reads has changed. Restore it to resume. If it has "
                "no part in what is learned, such as a password or the time, put "
                f'"{STATE}" in place of its hash in {out / "config.yaml"}.'
            )
        raise UserError("\n".join(lines))


def _is_given_from_python(key: str, value: Any) -> bool:
    return key.endswith("functions") or key.startswith("functions.") or PREFIX in str(value)


def _fork_command(stored: Config, wanted: Config, out: Path, checkpoint: Path | None) -> str:
    """The command that starts `wanted` in a new folder, from the checkpoint's weights."""
    before, now = (c.model_dump(mode="json", exclude={"out"}) for c in (stored, wanted))
    if (name := wanted.recipe.name) != stored.recipe.name:  # which resets the recipe's settings
        before["recipe"] = RecipeConfig(name="", **RECIPES[name]).model_dump(mode="json")
    if checkpoint:
        now["init_from"] = str(checkpoint)
    return train_command(out, f"out={out}-fork", *_overrides(before, now))


def _overrides(before: Any, now: Any, key: str = "") -> Iterator[str]:
    if isinstance(before, dict) and isinstance(now, dict):
        for name, value in now.items():
            yield from _overrides(before.get(name), value, f"{key}.{name}".lstrip("."))
    elif before != now:
        as_typed = isinstance(now, str) and "options." not in key
        yield f"{key}={now if as_typed else json.dumps(now)}"
