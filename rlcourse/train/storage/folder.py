"""A run's folder. Only the main process writes to it."""

import io
import itertools
import json
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import filelock
import torch

from rlcourse.core import Batch
from rlcourse.errors import UserError
from rlcourse.outputs import whole_file, whole_folder, write_whole, writing_to
from rlcourse.train.hardware.processes import Processes
from rlcourse.train.storage.ownership import STAMP, is_run

log = logging.getLogger(__name__)
LOGS = ("metrics.jsonl", "samples.jsonl")
OLD_WEIGHTS = (
    STAMP,
    "model.safetensors",
    "model-*-of-*.safetensors",
    "model.safetensors.index.json",
)


class RunFolder:
    """config.yaml, metrics.jsonl, samples.jsonl, curves.png, checkpoints/, model/ and stages/."""

    def __init__(self, path: Path, processes: Processes) -> None:
        self.path, self.processes, self.writes = path, processes, processes.is_main
        self.checkpoints, self.model = path / "checkpoints", path / "model"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder. The system frees the lock when the process dies, however it does."""

        def lock() -> None:
            with writing_to(self.path):
                self.path.mkdir(parents=True, exist_ok=True)
                in_use = any(not file.name.startswith(".") for file in self.path.iterdir())
                if in_use and not is_run(self.path):
                    raise UserError(
                        f"{self.path} holds other files and no run. Choose another out."
                    )
                try:
                    stack.enter_context(filelock.FileLock(self.path / ".lock", timeout=0))
                except filelock.Timeout:
                    raise UserError(
                        f"Another run is using {self.path}. Choose another out."
                    ) from None

        with ExitStack() as stack:
            self.processes.on_main(lock)
            yield

    def append(self, name: str, rows: list[dict[str, Any]]) -> None:
        """Add lines to a log."""
        if self.writes:
            with writing_to(self.path), (self.path / name).open("a", encoding="utf-8") as file:
                file.write("".join(json.dumps(row) + "\n" for row in rows))

    def flush(self) -> None:
        """Get the logs onto the disk, so that a checkpoint is never ahead of them."""
        if self.writes:
            for name in LOGS:
                with writing_to(self.path), (self.path / name).open("ab") as file:
                    os.fsync(file.fileno())

    def rewind(self, last_row: dict[str, float], *, replace: bool = False) -> None:
        """Cut the logs back to this line, a checkpoint's, so that no step is logged twice.

        With `replace`, it takes the place of its step's line.
        """
        if not self.writes:
            return
        step = last_row.get("step", -1)
        self._keep_up_to("samples.jsonl", step)
        kept = self._keep_up_to("metrics.jsonl", step - 1 if replace else step)
        if step >= 0 and step not in kept:
            self.append("metrics.jsonl", [last_row])
        if lost := set(range(int(step))) - kept:
            message = "%s lacks %d of its steps. The weights are not affected."
            log.warning(message, self.path / "metrics.jsonl", len(lost))

    def _keep_up_to(self, name: str, step: float) -> set[int]:
        """Drop a log's later lines, and return the steps that are left."""
        steps = set()
        with writing_to(self.path), whole_file(self.path / name) as file:
            for line, row in _lines(self.path / name):
                if row["step"] <= step:
                    file.write(line)
                    steps.add(row["step"])
        return steps

    def write(self, name: str, text: str) -> None:
        """Replace a file all at once."""
        if self.writes:
            with writing_to(self.path):
                write_whole(self.path / name, text)

    def export(self, target: Path, save: Callable[[Path | None], Any]) -> None:
        """Fill a folder under another name, and then move its files into place.

        Of the files that are there already, only those of the same name and older weights go.
        """
        if self.writes:
            self.fill(target, save)
        else:
            save(None)
        self.processes.gather([None])  # the others may be about to load it

    def fill(self, target: Path, save: Callable[[Path], Any]) -> None:
        """The same for a folder that the main process writes alone."""
        with writing_to(self.path), whole_folder(target, stale=OLD_WEIGHTS) as partial:
            save(partial)

    def export_model(self, save: Callable[[Path | None], Any], step: int) -> None:
        """Write model/, with the step that it is from."""
        self.export(self.model, save)
        self.write(f"model/{STAMP}", json.dumps({"step": step}))

    def save_curves(self) -> None:
        """Draw curves.png from the metrics."""
        from rlcourse.runs.curves import save_curves

        if self.writes:
            with writing_to(self.path):
                save_curves(self.path, self.path / "curves.png")

    def save_bad_batch(self, step: int, batch: Batch) -> None:
        """Keep a batch that gave a non-finite update; `Batch(**torch.load(path))` reads it."""
        if self.writes:
            with writing_to(self.path):
                (self.path / "nonfinite").mkdir(exist_ok=True)
                contents = {field.name: getattr(batch, field.name) for field in fields(batch)}
                saved = io.BytesIO()
                torch.save(contents, saved)
                write_whole(self.path / "nonfinite" / f"step-{step}.pt", saved.getvalue())


def read_log(path: Path) -> list[dict[str, Any]]:
    """The rows of one of a run's logs, less any that are damaged."""
    return [row for _, row in _lines(path)]


def _lines(path: Path) -> Iterator[tuple[bytes, dict[str, Any]]]:
    """Each whole line with its row."""
    if not path.exists():
        return
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            try:
                row = json.loads(line)
                whole = isinstance(row["step"], int)
            except (ValueError, KeyError, TypeError):
                whole = False
            if whole:
                yield line.rstrip() + b"\n", row
            elif line.strip():
                log.warning("%s: line %d is cut or damaged, and is left out.", path, number)


def fresh_folder(name: str) -> Path:
    """Make runs/NAME, or runs/NAME-2 if that exists, and so on."""
    for number in itertools.count(1):
        path = Path("runs", name if number == 1 else f"{name}-{number}")
        try:
            path.mkdir(parents=True)
            return path
        except FileExistsError:
            continue
        except OSError as error:
            raise UserError(f"Cannot make {path}: {error.strerror}. Set out=FOLDER.") from error
    raise AssertionError
