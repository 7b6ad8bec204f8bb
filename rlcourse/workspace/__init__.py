"""A workspace: the folder with a learner's `notebooks/`, `exercises/` and perhaps `solutions/`."""

import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from rlcourse.errors import UserError
from rlcourse.outputs import whole_folder, write_whole
from rlcourse.workspace import editions, renumbering

FIRST_LESSON = "notebooks/00_start_here.ipynb"
DEFAULT_FOLDER = "rlcourse-workspace"
MAX_FILE_BYTES = 2 << 20  # for one file of answers
_LITTER = {"__pycache__", "runs", "backups"}


def course_folder() -> Path:
    """Where the course's files are: inside an installed package, or beside a checked-out one."""
    package = Path(__file__).parents[1]
    return package / "_course" if (package / "_course").is_dir() else package.parent


def find_workspace(start: Path) -> Path | None:
    """The workspace that `start` is, or lies in."""
    start = start.resolve()
    return next((p for p in (start, *start.parents) if _holds_answers(p / "exercises")), None)


def answers_folder(folder: str | Path | None = None, *, fall_back: bool = False) -> Path:
    """The folder of `exNN_topic.py` files: in or at `folder`, or in the workspace we are in.

    `RLCOURSE_EXERCISES` stands in for `folder`. With `fall_back`, a lesson runs outside any
    workspace too: a notebook, as in Colab, gets one beside it, and a script the course's stubs.
    """
    if folder := folder or os.environ.get("RLCOURSE_EXERCISES"):
        path = Path(folder).expanduser().resolve()
        if _holds_answers(path) or (path.name == "exercises" and path.is_dir()):
            return path
        if (path / "exercises").is_dir():
            return path / "exercises"
        raise UserError(f'{folder} holds no exercises. Make them with: rlcourse init "{folder}"')
    if workspace := find_workspace(Path.cwd()):
        return workspace / "exercises"
    if fall_back:
        return answers_folder(_made_here() if "ipykernel" in sys.modules else course_folder())
    raise UserError(
        f"{Path.cwd()} is not in a workspace. Go to yours, name it with --dir, "
        "or make one with: rlcourse init DIR"
    )


def lay_out(
    folder: Path, *, solutions: bool | None = None, more: Mapping[str, str] | None = None
) -> list[str]:
    """Add the course's files, and `more`, where they are missing. Returns those that it added.

    Unless told otherwise, a workspace that was made without solutions stays without them.
    """
    files = shipped_files() | {name: text.encode() for name, text in (more or {}).items()}
    added = missing(folder, files, solutions=solutions)
    try:
        # The order lets a second attempt finish what a first began: the record comes before its
        # files, and the exercises last, since exercises alone mean "made without solutions".
        if added:
            folder.mkdir(parents=True, exist_ok=True)
            editions.record(folder, {name: files[name] for name in added})
        for name in sorted(added, key=lambda name: name.startswith("exercises/")):
            path = folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            write_whole(path, files[name], executable=files[name].startswith(b"#!"))
    except OSError as error:
        advice = "Free some disk space, or choose a folder that you can write to."
        raise UserError(f"Cannot write {error.filename}: {error.strerror}. {advice}") from error
    return added


def missing(folder: Path, names: Iterable[str], *, solutions: bool | None = None) -> list[str]:
    """Those of the files that `lay_out` would add."""
    if solutions is None:
        solutions = (folder / "solutions").is_dir() or not _holds_answers(folder / "exercises")
    wanted = (name for name in names if solutions or not name.startswith("solutions/"))
    # A file under an earlier name is not missing. A fresh stub would hide its answers.
    renamed = set(renumbering.to_rename(folder).values())
    return [name for name in wanted if name not in renamed and not os.path.lexists(folder / name)]


def shipped_files() -> dict[str, bytes]:
    """The installed course's files, by their paths in a workspace."""
    root = course_folder()
    files = {}
    for top in ("notebooks", "exercises", "solutions", "scale", "docs"):
        for path in sorted((root / top).rglob("*")):
            parts = path.relative_to(root).parts
            if path.is_file() and not any(p.startswith(".") or p in _LITTER for p in parts):
                files["/".join(parts)] = path.read_bytes()
    return files


def _made_here() -> Path:
    folder = Path(DEFAULT_FOLDER)
    if not folder.exists():
        with whole_folder(folder) as partial:
            lay_out(partial)
        print(f"Made {folder}/ for this lesson. Write your answers in {folder}/exercises/.")
    return folder


def _holds_answers(folder: Path) -> bool:
    return any(folder.glob("ex[0-9][0-9]_*.py"))
