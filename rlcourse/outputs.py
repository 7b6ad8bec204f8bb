"""How we write files: whole or not at all, and over a file only if it is one of our own.

Everything is first written under a hidden name, and gets its real name once it is complete and
on the disk. So a full disk or a kill leaves what was there before, and the same command can be
run again.
"""

import errno
import os
import re
import secrets
import shutil
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from rlcourse.errors import UserError

PARTIAL = ".rlcourse-partial"  # how the name of anything unfinished begins


def write_whole(path: Path, content: str | bytes, *, executable: bool = False) -> None:
    """Write a file, or leave it as it was. Text is written as UTF-8."""
    if isinstance(content, str):
        content = content.encode("utf-8", errors="replace")
    with whole_file(path, executable=executable) as file:
        file.write(content)


@contextmanager
def whole_file(path: Path, *, executable: bool = False) -> Iterator[BinaryIO]:
    """An open file that takes the place of `path` if the block ends without an error.

    As with `open`, a link is followed, a file keeps its permissions, and a read-only one is
    refused.
    """
    if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
        with path.open("wb") as stream:
            yield stream
        return
    target = path.resolve()
    partial = target.with_name(f"{PARTIAL}-{secrets.token_hex(4)}")
    try:
        with _errors_naming(path):
            if target.exists() and not os.access(target, os.W_OK):
                raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
            partial.touch(0o777 if executable else 0o666, exist_ok=False)
            if target.exists():
                with suppress(OSError):  # some file systems have no permissions
                    shutil.copymode(target, partial)
            with partial.open("wb") as file:
                yield file
            _flush_to_disk(partial)
            partial.replace(target)
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def whole_folder(path: Path, *, stale: Sequence[str] = ()) -> Iterator[Path]:
    """An empty folder, whose files appear in `path` if the block ends without an error.

    If `path` exists, its other files stay, except for those that match a pattern in `stale`.
    """
    target = path.resolve()
    # An existing folder may be a disk of its own, and a file cannot be renamed across disks.
    existed = target.exists()
    name = f"{PARTIAL}-{zlib.crc32(os.fsencode(target.name)):08x}"
    partial = (target if existed else target.parent) / name
    try:
        with _errors_naming(path):
            shutil.rmtree(partial, ignore_errors=True)  # what a killed attempt left
            partial.mkdir(parents=True)
            yield partial
            files = sorted(file for file in partial.rglob("*") if file.is_file())
            for file in files:
                _flush_to_disk(file)
            if not existed:
                partial.rename(target)
                return
            for pattern in stale:
                for file in list(target.glob(pattern)):
                    file.unlink()
            for file in files:
                place = target / file.relative_to(partial)
                place.parent.mkdir(parents=True, exist_ok=True)
                file.replace(place)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Report a failure of the writes in the block as a `UserError` that names this place."""
    try:
        yield
    except OSError as error:
        raise UserError(f"Cannot write to {path}: {error.strerror or error}.") from error


def holds_files(folder: Path) -> bool:
    """Whether the folder has anything in it, apart from what a killed write left."""
    return folder.exists() and any(not file.name.startswith(PARTIAL) for file in folder.iterdir())


def is_replaceable(path: Path, opening: bytes) -> bool:
    """Whether there is no such file, it is empty, or its start matches the pattern `opening`."""
    if not path.is_file():
        return True
    with path.open("rb") as file:
        head = file.read(4096)
    return not head or re.match(opening, head) is not None


def _flush_to_disk(path: Path) -> None:
    """A network disk may report only now that it is full."""
    with path.open("r+b" if os.name == "nt" else "rb") as file:
        os.fsync(file.fileno())


@contextmanager
def _errors_naming(path: Path) -> Iterator[None]:
    """Make a failed write an `OSError` about `path`, and not about its hidden name."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        # copytree, safetensors and tokenizers give the system's error only as text.
        found = re.search(r"(?:\[Errno|\(os error) (\d+)", str(error))
        about_another_file = getattr(error, "filename", None) and PARTIAL not in str(error)
        if found and not about_another_file:
            raise OSError(int(found[1]), os.strerror(int(found[1])), str(path)) from error
        raise
