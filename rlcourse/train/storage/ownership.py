"""Telling our own folders from a user's, so that a run writes over nothing that it did not make."""

import os
from pathlib import Path

from rlcourse.train.storage.migration import is_unmarked_run

MARKER = ".rlcourse-run"  # an empty file, which a run puts beside its config.yaml
STAMP = "rlcourse.json"  # in a run's model/: the step that it is from


def is_run(folder: Path) -> bool:
    """Whether a run made the folder. A copy of a run's config.yaml does not make it one."""
    marked = os.path.isfile(folder / MARKER) and os.path.isfile(folder / "config.yaml")
    return marked or is_unmarked_run(folder)
