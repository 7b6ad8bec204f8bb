"""Several logs open at once, some of which may still be growing."""

import os
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from rlcourse.errors import UserError
from rlcourse.runs.loading import is_pasted, load, log_files
from rlcourse.runs.run import Run
from rlcourse.workspace import find_workspace

Log = str | os.PathLike[str] | Run


class NoLogYetError(UserError):
    """A path is missing or empty, as it is before a run's first step."""

    def __init__(self, message: str, path: Path) -> None:
        super().__init__(message)
        self.path = path


@dataclass(eq=False)
class _Open:
    label: str
    places: list[Path] = field(default_factory=list)  # where a file may be, in order
    path: Path | None = None  # where it was found
    runs: list[Run] = field(default_factory=list)
    stamp: object = None
    removed: set[int] = field(default_factory=set)
    trouble: str = ""

    def read(self) -> bool:
        """Read the first place that has a log, if it has changed."""
        stamps = ((path, _stamp(path)) for place in self.places for path in _with_stages(place))
        path, stamp = next(((path, stamp) for path, stamp in stamps if stamp), (None, None))
        if path is None or stamp == self.stamp:
            return False
        self.stamp = stamp
        self.runs = load(path)
        self.path, self.trouble = path, ""
        if path not in self.places:
            self.runs[0].name = f"{path.parents[1].name}, stage {path.name}"
        return True


class Library:
    """Open logs. Each run has a name of its own, and a label if it was opened under one."""

    def __init__(self) -> None:
        self._open: list[_Open] = []
        self._homes: dict[str, tuple[_Open, int]] = {}
        self.runs: dict[str, Run] = {}
        self.labels: dict[str, str] = {}

    def add(self, log: Log, label: str = "", *, wait: bool = False) -> None:
        """Open a log. With `wait`, a path may be missing or empty until a later `refresh`."""
        if isinstance(log, Run):
            new = _Open(label, runs=[log])
        elif isinstance(log, str) and is_pasted(log):
            new = _Open(label, runs=load(log))
        else:
            path = Path(log).expanduser()
            new = _Open(label, _places(path))
            new = next((o for o in self._open if (o.places, o.label) == (new.places, label)), new)
            new.removed.clear()
            if not (wait or new.read() or new.runs):
                new.runs = _read_unwatched(path)
        if new not in self._open:
            self._open.append(new)
        self._name_runs()

    def remove(self, names: Iterable[str]) -> None:
        """Close these runs. Their files are not touched."""
        for log, number in (self._homes[name] for name in names):
            log.removed.add(number)
        self._open = [log for log in self._open if not 0 < len(log.runs) <= len(log.removed)]
        self._name_runs()

    def stop_waiting(self) -> None:
        """Forget the paths at which no log has appeared."""
        self._open = [log for log in self._open if log.runs]

    def refresh(self) -> bool:
        """Read again the files that changed, and say whether any did."""
        changed = False
        for log in self._open:
            try:
                changed |= log.read()
            except UserError as error:  # no step yet, or being rewritten: keep what we have
                log.trouble = str(error)
        if changed:
            self._name_runs()
        return changed

    def whereabouts(self) -> list[str]:
        """For each path, where it is read from or looked for."""
        return [
            f"Following {log.path}."
            if log.path
            else f"Waiting for a first step in {_either(log.places)}. {log.trouble}"
            for log in self._open
            if log.places
        ]

    def key(self, name: str) -> tuple[object, int]:
        """What stays the same about a run when it is renamed or read again."""
        return self._homes[name]

    def _name_runs(self) -> None:
        found = [
            (log, i) for log in self._open for i in range(len(log.runs)) if i not in log.removed
        ]
        names = _distinct([(log.runs[i].name, log.path, log.label) for log, i in found])
        self._homes = dict(zip(names, found, strict=True))
        self.labels = {name: log.label for name, (log, _) in self._homes.items()}
        runs = {name: log.runs[i] for name, (log, i) in self._homes.items()}
        self.runs = {
            name: run if name == run.name else replace(run, name=name) for name, run in runs.items()
        }


def _distinct(runs: list[tuple[str, Path | None, str]]) -> list[str]:
    """Each run's name, after its label. Namesakes get as many of their folders as part them."""
    names = []
    seen: Counter[str] = Counter()
    for name, path, label in runs:
        rivals = [_folders(p, n) for n, p, its in runs if (n, its) == (name, label) and p != path]
        folders, depth = _folders(path, name), 0
        while depth < len(folders) and any(r[:depth] == folders[:depth] for r in rivals):
            depth += 1
        name = "/".join([*reversed(folders[:depth]), name])
        if label:
            name = f"{label}: {name}"
        seen[name] += 1
        names.append(f"{name} [{seen[name]}]" if seen[name] > 1 else name)
    return names


def _folders(path: Path | None, name: str) -> list[str]:
    """The folders around a run, nearest first."""
    parts = list(reversed(path.parts[1:])) if path else []
    own = next((i for i, part in enumerate(parts[:2]) if name.startswith(part)), -1)
    return parts[own + 1 :]


def _places(path: Path) -> list[Path]:
    """A lesson runs in `notebooks/`, and a terminal in the workspace above it."""
    workspace = find_workspace(Path.cwd()) or Path.cwd()
    return list(dict.fromkeys([path.absolute(), workspace / path]))


def _read_unwatched(path: Path) -> list[Run]:
    """Read a pipe, which has no size to watch. Of anything else, say what is wrong."""
    places = _places(path)
    present = [place for place in places if os.path.exists(place)]
    if not present:
        raise NoLogYetError(f"No such file or folder: {_either(places)}. Check the path.", path)
    try:
        return load(present[0])
    except UserError as error:
        if present[0].is_dir() or present[0].is_file():
            raise NoLogYetError(str(error), path) from None
        raise


def _either(places: list[Path]) -> str:
    return " or ".join(map(str, places))


def _with_stages(path: Path) -> list[Path]:
    """A run that is still in its warm-up has only that stage's log. The latest comes first."""
    logs = sorted(path.glob("stages/*/metrics.jsonl"), key=os.path.getmtime, reverse=True)
    return [path, *(log.parent for log in logs)]


def _stamp(path: Path) -> object:
    """Something that changes when the log does; false if it is empty or not there."""
    try:
        stats = {file: file.stat() for files in log_files(path) for file in files}
    except (OSError, UserError):
        return None
    return [(file, s.st_size, s.st_mtime_ns) for file, s in stats.items() if s.st_size]
