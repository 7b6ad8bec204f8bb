"""Read a log, wherever it is, into runs."""

import os
import re
import sys
from pathlib import Path

from rlcourse.errors import UserError
from rlcourse.runs.readers import Source, read
from rlcourse.runs.readers.source import MAX_BYTES, check_size
from rlcourse.runs.run import Run

_ONE_PASTED_LINE = re.compile(r"""step:\d+ - |\{['"]|\w[ =:] ?-?\d+\.\d+(?:\s|,|$)""")
# What to read in a folder: the first of these that matches.
_IN_A_FOLDER = (
    *("metrics.jsonl", "trainer_state.json", "progress.csv", "*tfevents*"),
    *("checkpoint-*/trainer_state.json", "*/metrics.jsonl", "*/progress.csv", "*/*tfevents*"),
)


def load(source: str | os.PathLike[str]) -> list[Run]:
    """The runs in a file, a run folder, a folder of runs, standard input ("-") or pasted text.

    The kind of log is told from its content, gzipped or not. Nothing in it is evaluated, and what
    had to be dropped or assumed is listed in each run's `warnings`.
    """
    if source == "-":
        return load_text(sys.stdin.buffer.read(MAX_BYTES + 1), "standard input")
    if isinstance(source, str) and is_pasted(source):
        return load_text(source)
    try:
        return [run for files in log_files(Path(source)) for run in _load_files(files)]
    except OSError as error:
        raise UserError(f"Cannot read {source}: {error.strerror}. Check the path.") from None


def load_text(content: str | bytes, name: str = "pasted text") -> list[Run]:
    """The runs in a log's content, which is never taken for a path."""
    data = content.encode(errors="replace") if isinstance(content, str) else content
    return read(Source.of(name, data))


def log_files(path: Path) -> list[list[Path]]:
    """The files behind a path, in lists that are each read as one log."""
    path = Path(os.path.expanduser(path))
    if not path.is_dir():
        return [[path]]
    for pattern in _IN_A_FOLDER:
        if files := sorted(path.glob(pattern)):
            if pattern.startswith("checkpoint"):  # the latest holds the whole history
                return [[max(files, key=lambda file: (len(str(file)), file))]]
            folders = dict.fromkeys(file.parent for file in files)
            return [[file for file in files if file.parent == folder] for folder in folders]
    raise UserError(
        f"{path} holds no log. Looked for {', '.join(_IN_A_FOLDER)}. Give the log file itself."
    )


def is_pasted(text: str) -> bool:
    """Whether a string is a log itself, rather than the path of one."""
    if "\n" in text or "\r" in text or "\0" in text or not text:
        return True
    return not os.path.exists(text) and bool(_ONE_PASTED_LINE.search(text))


def _load_files(files: list[Path]) -> list[Run]:
    first = files[0]
    check_size(str(first), sum(file.stat().st_size for file in files))
    ours = first.name == "metrics.jsonl"
    named_by_folder = ours or "tfevents." in first.name
    name = first.absolute().parent.name if named_by_folder else first.name
    runs = load_text(b"".join(map(_read, files)), name)
    for run in runs:
        run.folder = first.parent if ours else None
    return runs


def _read(file: Path) -> bytes:
    with file.open("rb") as stream:  # a pipe has no size to check beforehand
        return stream.read(MAX_BYTES + 1)
