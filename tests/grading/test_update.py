"""`rlcourse update`, on workspaces that are behind."""

import io
import re
import subprocess
import zipfile
from pathlib import Path
from unittest.mock import Mock

import pandas as pd
import pytest
from typer.testing import CliRunner

from rlcourse.cli import app
from rlcourse.grading import generate, progress
from rlcourse.grading.catalogue import select
from rlcourse.grading.reset import reset
from rlcourse.grading.update import update
from rlcourse.workspace import course_folder, editions, lay_out, renumbering, shipped_files

LESSON, ANSWERS = "notebooks/00_start_here.ipynb", "exercises/ex19_broken_runs.py"


@pytest.fixture
def old(tmp_path):
    """Today's files, but with another edition of a lesson and of a task, and one exercise less."""
    lay_out(tmp_path)
    files = shipped_files()
    solved = files[ANSWERS.replace("exercises", "solutions")].decode()
    solved = solved.partition("def debug_entropy_bonus")[0].replace("minutes, ", "minutes, OLD ")
    (tmp_path / ANSWERS).write_bytes(("\ufeff# mine é\n" + solved).replace("\n", "\r\n").encode())
    (tmp_path / LESSON).write_bytes(b"my notes")
    (tmp_path / "docs/glossary.md").write_bytes(b"old")
    (tmp_path / "notebooks/11_from_an_empty_file.ipynb").unlink()
    (tmp_path / "notebooks/01_mdps_and_values.ipynb").write_bytes(b"edited, and not behind")
    editions.record(tmp_path, dict.fromkeys([LESSON, ANSWERS, "docs/glossary.md"], b"old"))
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_dry_run_lists_what_would_change_and_changes_nothing(old):
    before = contents(old)
    said = CliRunner().invoke(app, ["update", str(old / "notebooks"), "--dry-run"]).stdout
    assert [line.split()[0] for line in said.splitlines()] == ["refresh"] * 3 + ["add"]
    assert contents(old) == before
    assert "newer edition of 3" in CliRunner().invoke(app, ["init", str(old)]).stdout


def test_a_dry_run_names_the_backup_that_will_be_made(old):
    (old / "notebooks/backups").mkdir()
    (old / "notebooks/backups/00_start_here.1.ipynb").write_bytes(b"earlier notes")
    planned = update(old, dry_run=True)
    backup = Path("notebooks/backups/00_start_here.2.ipynb")
    assert f"refresh  {LESSON}; yours is kept as {backup}" in planned
    assert planned == update(old)
    assert (old / backup).read_bytes() == b"my notes"


def test_nothing_is_lost(old):
    before = contents(old)
    update(old)
    lost = set(before.values()) - set(contents(old).values())
    assert lost == {b"old", before[old / editions.RECORD]}
    assert (old / LESSON).read_bytes() == shipped_files()[LESSON]
    assert (old / "notebooks/01_mdps_and_values.ipynb").read_bytes() == b"edited, and not behind"
    text = (old / ANSWERS).read_text(encoding="utf-8")
    assert text.startswith("# mine é") and "OLD" not in text
    assert [r.passed for r in progress(19, folder=old)] == [True] * 4 + [False]
    assert "def debug_entropy_bonus" in text and update(old) == []


def test_answers_that_do_not_parse_are_left_until_they_do(old):
    (old / ANSWERS).write_bytes(b"x = 1\ndef (")
    update(old)
    assert update(old) == [f"skip     {ANSWERS}: mend line 2, and update again"]
    assert (old / ANSWERS).read_bytes() == b"x = 1\ndef ("


OLD_DAPO, DAPO = "exercises/ex11_dapo.py", "exercises/ex14_dapo.py"


@pytest.fixture
def misnumbered(tmp_path):
    """A workspace whose lesson on DAPO still has the number 11, is solved, and has notes in it."""
    lay_out(tmp_path)
    solved = shipped_files()["solutions/ex14_dapo.py"].replace(b"Lesson 14", b"Lesson 11")
    (tmp_path / DAPO).unlink()
    (tmp_path / "notebooks/14_dapo.ipynb").unlink()
    (tmp_path / OLD_DAPO).write_bytes(solved.replace(b"check 14", b"check 11"))
    (tmp_path / "notebooks/11_dapo.ipynb").write_bytes(b"my notes")
    editions.record(tmp_path, dict.fromkeys([OLD_DAPO, "notebooks/11_dapo.ipynb"], b"old"))
    return tmp_path


def dapo_passes(folder):
    return {result.passed for result in progress(14, folder=folder)} == {True}


def test_answers_and_notes_are_carried_to_the_new_names(misnumbered):
    (misnumbered / "exercises/mine.py").write_text("import ex11_dapo\nf = ex11_dapo.aggregate\n")
    before = contents(misnumbered)
    planned = update(misnumbered, dry_run=True)
    assert contents(misnumbered) == before
    assert planned == update(misnumbered)
    assert dapo_passes(misnumbered)
    opening = (misnumbered / DAPO).read_text(encoding="utf-8")[:100]
    assert "Lesson 14" in opening and "check 14" in opening
    assert (misnumbered / "notebooks/backups/14_dapo.1.ipynb").read_bytes() == b"my notes"
    assert "ex11" not in (misnumbered / "exercises/mine.py").read_text()
    assert not list(misnumbered.glob("*/*11_dapo*")) and update(misnumbered) == []


def test_before_an_update_the_old_name_is_checked_and_no_stub_hides_it(misnumbered):
    assert "newer edition of 2" in CliRunner().invoke(app, ["init", str(misnumbered)]).stdout
    assert not (misnumbered / DAPO).exists() and dapo_passes(misnumbered)
    assert select(["ex11_dapo.py"]) == select(["14"])
    reset(misnumbered / "exercises", ["aggregate"])
    assert [r.name for r in progress(14, folder=misnumbered) if not r.passed] == ["aggregate"]


def test_fresh_stubs_beside_old_answers_give_way(misnumbered):
    (misnumbered / DAPO).write_bytes(shipped_files()[DAPO])
    assert dapo_passes(misnumbered)
    update(misnumbered)
    assert dapo_passes(misnumbered) and not (misnumbered / OLD_DAPO).exists()


def test_to_choose_between_two_names_one_file_of_stubs_is_written_once(misnumbered, monkeypatch):
    (misnumbered / DAPO).write_bytes(shipped_files()[DAPO])
    spy = Mock(wraps=generate.definition)
    monkeypatch.setattr(generate, "definition", spy)
    assert dapo_passes(misnumbered)
    assert [call.args[0] for call in spy.call_args_list] == select(["14"])


def test_answers_under_both_names_are_both_kept(misnumbered):
    (misnumbered / DAPO).write_bytes(newer := shipped_files()[DAPO] + b"# begun again\n")
    older = (misnumbered / OLD_DAPO).read_bytes()
    update(misnumbered)
    assert (misnumbered / DAPO).read_bytes() == newer
    assert (misnumbered / "exercises/.backups/ex11_dapo.1.py").read_bytes() == older


def test_a_submission_under_the_old_name_gets_its_marks(misnumbered, tmp_path_factory):
    handed_in = tmp_path_factory.mktemp("class")
    for student, name in [("before", "ex11_dapo.py"), ("after", "ex14_dapo.py")]:
        (handed_in / student).mkdir()
        (handed_in / student / name).write_bytes((misnumbered / OLD_DAPO).read_bytes())
    marks = misnumbered / "marks.csv"
    CliRunner().invoke(app, ["grade", str(handed_in), "--lessons", "14", "--csv", str(marks)])
    table = pd.read_csv(marks)
    assert len(table) == 2 and (table.total == table.out_of).all()


def test_every_new_name_is_a_file_of_the_course():
    shipped = shipped_files()
    assert all(f"notebooks/{name}.ipynb" in shipped for name in renumbering.NOTEBOOKS.values())
    assert all(f"exercises/{name}.py" in shipped for name in renumbering.MODULES.values())


@pytest.mark.verify
@pytest.mark.parametrize("release", ["c1a474d", "956141d"])
def test_a_solved_workspace_of_each_release(tmp_path, release):
    command = ["git", "archive", "--format=zip", release, "notebooks", "exercises", "solutions"]
    archive = subprocess.run(command, cwd=course_folder(), capture_output=True, check=True).stdout
    zipfile.ZipFile(io.BytesIO(archive)).extractall(tmp_path)
    if release != "c1a474d":  # the first release kept no record
        files = contents(tmp_path).items()
        editions.record(tmp_path, {p.relative_to(tmp_path).as_posix(): text for p, text in files})
    solved = set()
    for solution in (tmp_path / "solutions").glob("ex*.py"):
        (tmp_path / "exercises" / solution.name).write_bytes(solution.read_bytes())
        solved |= set(re.findall(r"(?m)^def (\w+)", solution.read_text(encoding="utf-8")))
    lesson = tmp_path / "notebooks/15_when_runs_break.ipynb"
    lesson.write_bytes(edited := lesson.read_bytes() + b" ")
    update(tmp_path)
    backup = tmp_path / "notebooks/backups/19_when_runs_break.1.ipynb"
    assert contents(backup.parent) == {backup: edited}
    assert [r.name for r in progress(folder=tmp_path) if r.passed != (r.name in solved)] == []
    assert editions.outdated(tmp_path, shipped_files()) == []
    lessons = {f"notebooks/{path.name}" for path in tmp_path.glob("notebooks/*.ipynb")}
    assert lessons == {name for name in shipped_files() if name.endswith(".ipynb")}
