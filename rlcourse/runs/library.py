"""Several logs open at once, some of which may still be growing."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

from rlcourse.errors import UserError
from rlcourse.runs.loading import is_pasted, load, log_files
from rlcourse.runs.run import Run

Log = str | os.PathLike[str] | Run


@dataclass
class _Open:
    label: str
    path: Path | None = None
    runs: list[Run] = field(default_factory=list)
    stamp: object = None


class Library:
    """Open logs. Each run has a name of its own, and a label if it was opened under one."""

    def __init__(self) -> None:
        self._open: list[_Open] = []
        self.runs: dict[str, Run] = {}
        self.labels: dict[str, str] = {}

    def add(self, log: Log, label: str = "", *, wait: bool = False) -> None:
        """Open a log. With `wait`, a path may be missing or empty until a later `refresh`."""
        if isinstance(log, Run):
            new = _Open(label, runs=[log])
        elif isinstance(log, str) and is_pasted(log):
            new = _Open(label, runs=load(log))
        else:
            new = _Open(label, Path(log).expanduser().absolute())
            if not wait:
                new.stamp, new.runs = _stamp(Path(log)), load(Path(log))
            self._open = [old for old in self._open if (old.path, old.label) != (new.path, label)]
        self._open.append(new)
        self._name_runs()

    def refresh(self) -> bool:
        """Read again the files that changed, and say whether any did."""
        changed = False
        for log in self._open:
            if log.path and (stamp := _stamp(log.path)) not in (None, log.stamp):
                try:
                    log.stamp, log.runs, changed = stamp, load(log.path), True
                except UserError:
                    continue  # no step yet, or caught while being rewritten: keep what we have
        if changed:
            self._name_runs()
        return changed

    def _name_runs(self) -> None:
        self.runs, self.labels = {}, {}
        for log in self._open:
            for run in log.runs:
                name = plain = f"{log.label}: {run.name}" if log.label else run.name
                copies = 1
                while name in self.runs:
                    copies += 1
                    name = f"{plain} [{copies}]"
                self.runs[name] = run if name == run.name else replace(run, name=name)
                self.labels[name] = log.label


def _stamp(path: Path) -> object:
    """Something that changes when the log does; None if it is not there."""
    try:
        stats = [file.stat() for files in log_files(path) for file in files]
    except (OSError, UserError):
        return None
    return [(stat.st_size, stat.st_mtime_ns) for stat in stats]
