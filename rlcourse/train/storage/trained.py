"""The weights that a run has made: finding those that a path means, and writing them as a model."""

import json
import logging
import shutil
from pathlib import Path
from typing import NamedTuple

from rlcourse.errors import UserError
from rlcourse.outputs import holds_files, whole_folder, writing_to
from rlcourse.train.config.loading import load_config, train_command
from rlcourse.train.reporting.report import headline
from rlcourse.train.storage import checkpoints, migration
from rlcourse.train.storage.bases import with_run_models
from rlcourse.train.storage.damage import model_damage
from rlcourse.train.storage.exposure import is_marked_checkpoint
from rlcourse.train.storage.folder import read_log
from rlcourse.train.storage.ownership import STAMP, is_run
from rlcourse.train.worlds.data import SAW_TEST_SET

log = logging.getLogger(__name__)


class Trained(NamedTuple):
    """A run's model/ or one of its checkpoints. `step` is None if it is not known."""

    run: Path
    path: Path
    step: int | None

    @property
    def is_model(self) -> bool:
        """Whether it is a model's folder, and not a checkpoint."""
        return self.path.name == "model"

    def __str__(self) -> str:
        step = "an unknown step" if self.step is None else f"step {self.step}"
        return f"{step} of {self.run}"


def find_trained(path: str | Path, *, best: bool = False) -> Trained | None:
    """The weights that a run's folder, its model/ or a checkpoint stands for; None for others.

    A run stands for its newest weights, or with `best` for those with the best evaluation.
    """
    path = Path(path).expanduser()
    whole = path.resolve()
    if whole.parent.name == "checkpoints" and is_run(whole.parents[1]) and path.is_dir():
        return _checkpoint(whole.parents[1], whole)
    if whole.name == "model" and is_run(whole.parent) and path.is_dir():
        found = _model(whole.parent)
        if (newer := _newer_checkpoint(found)) is not None:
            log.warning("%s is from %s, which has since reached %s.", path, found, newer.name)
        return found
    if not is_run(path):
        return None
    if best:
        return _checkpoint(path, _best(path))
    if (path / "model").is_dir():
        found = _model(path)
        if _newer_checkpoint(found) is None:
            return found
    if (newest := checkpoints.latest(path / "checkpoints")) is None:
        raise UserError(f"{path} has no model or checkpoint yet. Go on with: {train_command(path)}")
    return _checkpoint(path, newest)


def save_trained(source: str | Path, folder: str | Path, *, best: bool = False) -> str:
    """Write a run's newest or `best` weights, or a checkpoint, as a new Hugging Face folder.

    Returns the step and run that they are from, in words.
    """
    folder = Path(folder).expanduser()
    trained = find_trained(source, best=best)
    if trained is None:
        raise UserError(f"{source} is neither a run's folder nor a checkpoint in one.")
    if best and not is_run(Path(source).expanduser()):
        raise UserError("The best weights are chosen from a whole run. Name the run's folder.")
    with writing_to(folder):
        if holds_files(folder):
            raise UserError(f"{folder} is not empty. Choose another folder.")
        with whole_folder(folder) as partial:
            write_model(trained, partial)
    return str(trained)


def write_model(trained: Trained, folder: Path) -> None:
    """Fill a folder that plain transformers loads."""
    import torch

    from rlcourse import lm
    from rlcourse.lm.saving import save_model
    from rlcourse.train.worlds.trainable import load_trainable

    config = load_config(trained.run)
    if config.is_gym:
        raise UserError(f"{trained.run} is a Gymnasium run, and has no language model.")
    if trained.is_model:
        shutil.copytree(
            trained.path, folder, ignore=shutil.ignore_patterns(".*"), dirs_exist_ok=True
        )
        return
    config = with_run_models(config, trained.run)
    model = load_trainable(config, "model", torch.float32, trained.path)
    weights = {f"model.{name}": p for name, p in model.named_parameters() if p.requires_grad}
    checkpoints.load_weights(trained.path, weights)
    if is_marked_checkpoint(trained.path):
        setattr(model.config, SAW_TEST_SET, True)
    save_model(model, lm.Chat.load(config.model.path).tokenizer, folder)


def _model(run: Path) -> Trained:
    try:
        step = json.loads((run / "model" / STAMP).read_bytes())["step"]
    except (OSError, ValueError, KeyError, TypeError):
        step = migration.step_of_unstamped_model(run)
    found = Trained(run, run / "model", step)
    if _newer_checkpoint(found) is None and (damage := model_damage(found.path)):
        raise UserError(f"{damage}. Write it again with: {train_command(found.run)}")
    return found


def _newer_checkpoint(model: Trained) -> Path | None:
    newest = checkpoints.latest(model.run / "checkpoints")
    stale = newest and (model.step is None or checkpoints.step_of(newest) > model.step)
    return newest if stale else None


def _checkpoint(run: Path, path: Path) -> Trained:
    return Trained(run, path, checkpoints.read_state(path)["step"])


def _best(run: Path) -> Path:
    if (best := checkpoints.best(run / "checkpoints")) is None:
        raise UserError(f"{run} has no checkpoint with an evaluation. Set checkpoint_every.")
    rows = read_log(run / "metrics.jsonl")
    merits = {row["step"]: figure.merit for row in rows if (figure := headline(row))}
    top = max(merits, key=merits.__getitem__, default=None)
    if top is not None and merits[top] > checkpoints.read_state(best)["score"]:
        log.warning("Step %d was evaluated higher than %s, but has no checkpoint.", top, best.name)
    return best
