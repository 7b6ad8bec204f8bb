"""Whether a run's folder holds a finished run, with all that it should."""

import json
import logging
from typing import Any

from rlcourse.errors import UserError
from rlcourse.train.config import Config
from rlcourse.train.reporting.report import headline
from rlcourse.train.storage import checkpoints
from rlcourse.train.storage.damage import model_damage
from rlcourse.train.storage.folder import RunFolder, read_log

log = logging.getLogger(__name__)


def is_complete(config: Config, folder: RunFolder) -> bool:
    """If not, the run is no longer marked as done. Damage is named, and mended where it can be."""
    marker = folder.path / "done.json"
    checkpoint = checkpoints.latest(folder.checkpoints)
    if not marker.exists() or not folder.model.exists():
        return False
    rows = read_log(folder.path / "metrics.jsonl")
    done = _done(config, folder, rows)
    if damage := model_damage(folder.model):
        if checkpoint is None:
            raise UserError(
                f"{damage}, and the run has no checkpoint. Restore it from a copy; or, to train "
                f"again, move {folder.path} away."
            )
        log.warning("%s. It is written again from %s.", damage, checkpoint.name)
    elif not rows or rows[-1]["step"] < done["step"]:
        way = f"Its last line comes from {checkpoint.name}" if checkpoint else "The model is whole"
        log.warning("%s is cut short. %s.", folder.path / "metrics.jsonl", way)
        if checkpoint is None:
            return True
    elif done["reached_goal"] or done["step"] >= config.steps:
        return True
    marker.unlink()
    return False


def _done(config: Config, folder: RunFolder, rows: list[dict[str, Any]]) -> dict[str, Any]:
    """done.json. That it exists shows that the model was written, and the log tells the rest."""
    try:
        done = json.loads((folder.path / "done.json").read_bytes())
        return {"step": int(done["step"]), "reached_goal": done["reached_goal"]}
    except (ValueError, KeyError, TypeError):
        log.warning("%s is damaged, and is written again.", folder.path / "done.json")
    last: dict[str, Any] = rows[-1] if rows else {"step": 0}
    goal = config.eval.stop_at
    figure = headline(last)
    reached = goal is not None and figure is not None and figure.reaches(goal)
    done = {"step": last["step"], "reached_goal": reached}
    folder.write("done.json", json.dumps(done))
    return done
