"""Bring a workspace to the installed edition of the course, and keep what the learner wrote."""

import ast
import re
import shutil
import tempfile
from pathlib import Path

from rlcourse import workspace
from rlcourse.errors import UserError
from rlcourse.grading import generate
from rlcourse.grading.answers import read_source
from rlcourse.grading.catalogue import catalogue
from rlcourse.grading.reset import back_up, with_stubs
from rlcourse.outputs import write_whole
from rlcourse.workspace import editions, renumbering


def update(folder: Path, *, dry_run: bool = False) -> list[str]:
    """Add what is new, and refresh what the course has changed. Returns a line for each change."""
    if dry_run:
        return _updated_copy(folder)
    try:
        done = _rename(folder) + _mend_imports(folder) + _refresh(folder)
    except OSError as error:
        raise UserError(f"Cannot update {error.filename}: {error.strerror}.") from error
    added = workspace.lay_out(folder, more=generate.course_files())
    return done + [f"add      {name}" for name in added]


def _updated_copy(folder: Path) -> list[str]:
    """What an update would do, found by updating a copy of the course's files."""
    answers = [f"exercises/{path.name}" for path in folder.glob("exercises/*.py")]
    names = {*workspace.shipped_files(), *renumbering.to_rename(folder), *answers, editions.RECORD}
    # Earlier backups decide the number that the next one gets.
    for place in {(folder / name).parent for name in names}:
        names |= {path.relative_to(folder).as_posix() for path in place.glob("*backups/*")}
    with tempfile.TemporaryDirectory() as copy:
        for name in names:
            if (folder / name).is_file():
                Path(copy, name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(folder / name, Path(copy, name))
        return update(Path(copy))


def _rename(folder: Path) -> list[str]:
    """Give each file today's name. Where both names are taken, nothing that was edited is lost."""
    shipped = workspace.shipped_files()
    done = []
    for old, new in renumbering.to_rename(folder).items():
        if (folder / new).exists():
            unedited = (editions.given(folder).get(new), editions.fingerprint(shipped[new]))
            if editions.fingerprint((folder / new).read_bytes()) not in unedited:
                kept = back_up(folder / old).relative_to(folder)
                (folder / old).unlink()
                done.append(f"move     {old} to {kept}, since you have also edited {new}")
                continue
            (folder / new).unlink()
        editions.record_renaming(folder, old, new)
        (folder / old).rename(folder / new)
        done.append(f"rename   {old} to {new}")
    return done


def _mend_imports(folder: Path) -> list[str]:
    """Where one file of answers imports another, make it use today's name."""
    done = []
    for path in sorted(folder.glob("exercises/*.py")):
        code = mended = path.read_bytes()
        for old, new in renumbering.MODULES.items():
            if re.search(rf"(?m)^\W*(from|import) .*\b{old}\b".encode(), code):
                mended = re.sub(rf"\b{old}\b".encode(), new.encode(), mended)
        if mended != code:
            write_whole(path, mended)
            done.append(f"mend     exercises/{path.name}, which imports a renamed file")
    return done


def _refresh(folder: Path) -> list[str]:
    """Replace each file that the course has changed, and keep a copy of any that was edited."""
    shipped, generated = workspace.shipped_files(), generate.course_files()
    had = editions.given(folder)
    done = []
    for name in editions.outdated(folder, shipped):
        path = folder / name
        new = generated[name].encode() if name in generated else shipped[name]
        edited = editions.fingerprint(path.read_bytes()) != had.get(name)
        line = f"refresh  {name}"
        if edited and name.startswith("exercises/ex"):
            try:
                new = _merged(read_source(path), path.name).encode()
            except SyntaxError as error:
                done.append(f"skip     {name}: mend line {error.lineno}, and update again")
                continue
            line += ", keeping your answers"
        if edited:
            line += f"; yours is kept as {back_up(path).relative_to(folder)}"
        write_whole(path, new)
        editions.record(folder, {name: shipped[name]})
        done.append(line)
    return done


def _merged(text: str, file: str) -> str:
    """A file of answers, with today's tasks as its docstrings, and a stub for each new exercise."""
    exercises = {name: e for name, e in catalogue().items() if e.file == file}
    functions = [node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef)]
    lines = text.split("\n")
    for function in reversed(functions):
        first = function.body[0]
        # A docstring without the task's heading is the learner's own.
        if function.name in exercises and " minutes, " in (ast.get_docstring(function) or ""):
            task = generate.docstring(exercises[function.name]).lstrip()
            indent = lines[first.lineno - 1][: first.col_offset]
            after = lines[(first.end_lineno or 0) - 1].encode()[first.end_col_offset :].decode()
            lines[first.lineno - 1 : first.end_lineno] = [indent + task + after]
    # The file's opening docstring gives the lesson's number twice.
    lesson_number = r'(?m)(^"""Lesson |^Check with `rlcourse check )\d+'
    merged = re.sub(lesson_number, rf"\g<1>{int(file[2:4])}", "\n".join(lines))
    code = re.sub(r'(?s)""".*?"""', "", text)  # an answer may be assigned or imported
    new = [exercise for name, exercise in exercises.items() if not re.search(rf"\b{name}\b", code)]
    return with_stubs(merged, new)
