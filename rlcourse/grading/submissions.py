"""Find each student's files in a folder, or in the zip that a course system exports."""

import io
import os
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

from rlcourse.errors import UserError, first_line
from rlcourse.workspace import MAX_FILE_BYTES

MAX_ENTRIES = 200_000  # files and folders in all
MAX_STUDENT_FILES = 100
MAX_INNER_ZIP_BYTES = 100 << 20

_ANSWERS = re.compile(r"ex\d\d_.*\.py", re.IGNORECASE)
_COPY = re.compile(
    r"(?: ?\(\d+\)|-\d{1,3}(?=\.)|(?: -)? copy(?: \d+)?)+(?=\.py$|\.zip$|$)", re.IGNORECASE
)
_LITTER = {"__MACOSX", "__pycache__", "site-packages", "node_modules"}
_UNREADABLE = (OSError, zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, ValueError)
_NAMING = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(?P<student>.+)_assignsubmission_[a-z]+_?(?P<rest>.*)",  # Moodle
        r".+_(?P<student>[^_]+)_attempt_(?P<attempt>[\d-]+)_?(?P<rest>.*)",  # Blackboard
        r"(?P<student>[^_]+_(?:LATE_)?\d+)_(?P<attempt>\d+)_(?P<rest>.+\.\w+)",  # Canvas
        r"(?P<student>.+?)[ _-]+(?P<rest>ex\d\d_.*\.py)",
        r"(?P<student>.+)\.zip(?P<rest>)",
    )
]


@dataclass
class Submission:
    """A student, a private copy of their code, and anything that the instructor should know."""

    student: str
    folder: Path
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Entry:
    parts: tuple[str, ...]
    open: Callable[[], IO] | None = None  # None for a folder
    problem: str = ""
    attempt: tuple[int, ...] = ()  # a course system's time or number; a later one is larger

    @property
    def is_answer(self) -> bool:
        return bool(self.open and _ANSWERS.fullmatch(self.parts[-1]))

    @property
    def original_name(self) -> str:
        """The file's name without the mark that a second upload or download gave it."""
        return re.sub(r"[^\w .()-]", "_", _COPY.sub("", self.parts[-1]))

    @property
    def version(self) -> tuple[Any, ...]:
        """Larger for a later submission."""
        marks = filter(None, map(_COPY.search, self.parts))
        copies = [[int(n) for n in re.findall(r"\d+", mark[0])] or [1] for mark in marks]
        return self.attempt, copies


def stage(source: Path, into: Path, *, single: bool = False) -> tuple[list[Submission], list[str]]:
    """Copy each student's code to a folder under `into`. Also returns the stray files' names."""
    with ExitStack() as archives:
        archives.callback(_inner_zip.cache_clear)
        entries = list(islice(_entries(source, archives), MAX_ENTRIES + 1))
        if len(entries) > MAX_ENTRIES:
            raise UserError(f"{source} holds over {MAX_ENTRIES:,} files. Grade it in parts.")
        strays: list[str] = []
        if single or _is_one_student(entries):
            students = {source.resolve().stem: entries}
        else:
            students, strays = _by_student(_unwrapped(entries))
        submissions = [
            _copied(s, students[s], into / str(i)) for i, s in enumerate(sorted(students))
        ]
    if not single and not any(any(s.folder.iterdir()) for s in submissions):
        layout = "Expected a folder for each student, with files such as ex04_gae.py."
        raise UserError(f"{source} holds no answers. {layout}")
    return submissions, strays


def _entries(source: Path, archives: ExitStack) -> Iterator[_Entry]:
    if source.is_dir():
        listing = _in_folder(source)
    else:
        try:
            archive = archives.enter_context(zipfile.ZipFile(source))
            listing = _in_zip(archive, (), archive.open)
        except _UNREADABLE as error:
            raise UserError(
                f"{source} is neither a folder nor a zip: {first_line(error)}"
            ) from error
    for entry in listing:
        is_zip = entry.open and entry.parts[-1].lower().endswith(".zip")
        yield from _in_inner_zip(entry) if is_zip else [entry]


def _in_folder(root: Path) -> Iterator[_Entry]:
    for folder, folders, files in os.walk(root):
        folders[:] = sorted(name for name in folders if not _is_litter(name))
        parts = Path(folder).relative_to(root).parts
        yield from (_Entry((*parts, name)) for name in folders)
        for path in (Path(folder, name) for name in sorted(files) if not _is_litter(name)):
            if path.is_file() and not path.is_symlink():
                yield _Entry((*parts, path.name), partial(path.open, "rb"))


def _in_zip(
    archive: zipfile.ZipFile, under: tuple[str, ...], opener: Callable[[zipfile.ZipInfo], IO]
) -> Iterator[_Entry]:
    for member in archive.infolist():
        parts = tuple(p for p in re.split(r"[/\\]", member.filename) if p not in ("", "."))
        if parts and not any(map(_is_litter, parts)):
            yield _Entry(under + parts, None if member.is_dir() else partial(opener, member))


def _in_inner_zip(entry: _Entry) -> list[_Entry]:
    """A student's own zip, as if it were a folder."""
    try:
        files = _in_zip(_inner_zip(entry), entry.parts, lambda name: _inner_zip(entry).open(name))
        return [_Entry(entry.parts), *files]
    except _UNREADABLE as error:
        return [_Entry(entry.parts, problem=f"cannot read {entry.parts[-1]}: {first_line(error)}")]


@lru_cache(maxsize=1)  # a class's zips would not all fit in memory
def _inner_zip(entry: _Entry) -> zipfile.ZipFile:
    data = _read(entry, MAX_INNER_ZIP_BYTES)
    if len(data) > MAX_INNER_ZIP_BYTES:
        raise ValueError(f"it is over {MAX_INNER_ZIP_BYTES >> 20} MB")
    return zipfile.ZipFile(io.BytesIO(data))


def _read(entry: _Entry, limit: int) -> bytes:
    """One byte more than the limit at most, whatever size the archive claims."""
    assert entry.open
    with entry.open() as file:
        return file.read(limit + 1)


def _is_litter(name: str) -> bool:
    return name.startswith(".") or name in _LITTER


def _is_one_student(entries: list[_Entry]) -> bool:
    places = {entry.parts[:-1] for entry in entries if entry.is_answer}
    return ("exercises",) in places or places == {()}


def _unwrapped(entries: list[_Entry]) -> list[_Entry]:
    """Without the folders that hold the whole class, such as `export/`."""
    while len(tops := {entry.parts[0] for entry in entries}) == 1:
        inside = [replace(e, parts=e.parts[1:]) for e in entries if len(e.parts) > 1]
        if not inside or _is_one_student(inside) or _named(*tops):
            break
        entries = inside
    return entries


def _named(name: str) -> re.Match | None:
    return next(filter(None, (pattern.fullmatch(name) for pattern in _NAMING)), None)


def _by_student(entries: list[_Entry]) -> tuple[dict[str, list[_Entry]], list[str]]:
    students, strays = defaultdict(list), []
    for entry in entries:
        top, *below = entry.parts
        if named := _named(top):
            student = named["student"].replace("_LATE_", "_")
            attempt = tuple(map(int, re.findall(r"\d+", named.groupdict().get("attempt") or "")))
            students[student].append(replace(entry, parts=(named["rest"], *below), attempt=attempt))
        elif below or not entry.open:
            students[top].append(replace(entry, parts=("", *below)))
        else:
            strays.append(top)
    for name in list(students):  # "ada (1).zip" beside "ada.zip"
        again = re.fullmatch(r"(.+?) ?\((\d+)\)", name)
        if again and again[1] in students:
            students[again[1]] += [replace(e, attempt=(int(again[2]),)) for e in students.pop(name)]
    return students, strays


def _copied(student: str, entries: list[_Entry], folder: Path) -> Submission:
    """Copy the files of answers, and the Python files beside them, which they may import."""
    folder.mkdir(parents=True)
    notes = [entry.problem for entry in entries if entry.problem]
    own = [e for e in entries if e.open and "solutions" not in map(str.lower, e.parts[:-1])]
    places = {entry.parts[:-1] for entry in own if entry.is_answer}
    code = [e for e in own if e.parts[:-1] in places and e.parts[-1].lower().endswith(".py")]
    code.sort(key=lambda e: (not e.is_answer, "exercises" not in e.parts, len(e.parts), e.parts))
    versions = defaultdict(list)
    for entry in code:
        versions[entry.original_name.lower()].append(entry)
    for copies in list(versions.values())[:MAX_STUDENT_FILES]:
        latest = max(copies, key=lambda entry: entry.version)
        notes += _copy(latest, folder / latest.original_name)
        if latest.is_answer:
            notes += _which_was_graded(latest, copies, versions.keys())
    if len(versions) > MAX_STUDENT_FILES:
        notes.append(f"read only {MAX_STUDENT_FILES} files")
    if not places:
        notes.append("no file of answers")
    return Submission(student, folder, notes)


def _copy(entry: _Entry, path: Path) -> list[str]:
    """Returns notes on what went wrong."""
    try:
        size = path.write_bytes(_read(entry, MAX_FILE_BYTES))
    except _UNREADABLE as error:
        return [f"cannot read {path.name}: {first_line(error)}"]
    if size > MAX_FILE_BYTES:
        return [f"{path.name} is over {MAX_FILE_BYTES >> 20} MB, and was not run"]
    return []


def _which_was_graded(latest: _Entry, copies: list[_Entry], names: Iterable[str]) -> list[str]:
    """Notes on a file of answers that has other versions."""
    name, own = latest.original_name, latest.original_name.lower()
    if any(
        other != own and own.startswith(other.removesuffix(".py")) and _ANSWERS.fullmatch(other)
        for other in names
    ):
        return [f"ignored {name}, beside a file with the plain name"]
    if any(entry.version < latest.version for entry in copies):
        return [f"graded the latest of {len(copies)} versions of {name}"]
    return [f"ignored a second {name}"] if len(copies) > 1 else []
