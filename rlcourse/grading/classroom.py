"""Grade a class: marks as CSV, feedback for each student, and what the class got wrong."""

import csv
import io
import json
import re
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from tqdm import tqdm

from rlcourse.errors import UserError
from rlcourse.grading import copies
from rlcourse.grading.catalogue import select
from rlcourse.grading.generate import definition
from rlcourse.grading.isolation import Checks, check_apart
from rlcourse.grading.results import Progress, printable
from rlcourse.grading.submissions import Submission, stage
from rlcourse.outputs import is_replaceable, write_whole

CSV_OPENING = rb"(\xef\xbb\xbf)?student,total,out_of,"
RESULTS_OPENING = rb'\{\n "score": [\d.e-]+,\n "output": '
_FILE_TROUBLES = {  # and the sign of each in a result's message
    "missing": "^There is no file",
    "syntax error in": r", line \d+: (Syntax|Indentation|Tab)Error",
}


@dataclass(frozen=True)
class Marks:
    """One student's results."""

    student: str
    results: Progress
    notes: list[str]
    resembles: str = ""  # for the instructor's eyes alone

    def feedback(self) -> str:
        """The table of results, and what went wrong in each answer that did not pass."""
        wrong = [f"{r}\n  {r.score:g} of {r.points:g} points" for r in self.results if r.is_wrong]
        parts = [printable(self.student), *self.notes, repr(self.results), *wrong]
        return "\n\n".join(parts) + "\n"

    def gradescope(self) -> str:
        """The text of Gradescope's results.json."""
        tests = [
            {
                "name": result.name,
                "score": result.score,
                "max_score": result.points,
                "status": "passed" if result.passed else "failed",
                "output": str(result),
                "output_format": "text",
            }
            for result in self.results
        ]
        output = "\n".join([*self.notes, self.results.summary()])
        return json.dumps({"score": self.results.score, "output": output, "tests": tests}, indent=1)


def grade(
    source: Path, checks: Checks, *, jobs: int = 1, single: bool = False, sandbox: bool = True
) -> tuple[list[Marks], list[str]]:
    """Each student's marks, in order of name, and the files that belong to no student.

    Without the `sandbox`, the students' code runs with the caller's rights.
    """
    start = None
    if sandbox:
        from rlcourse.grading.confinement import Confinement  # its imports take seconds

        start = Confinement(checks).started

    def marked(submission: Submission) -> Marks:
        results = check_apart(submission.folder, checks, start)
        notes = submission.notes + _notes_on_files(results)
        return Marks(submission.student, results, notes, alike.get(submission.student, ""))

    with tempfile.TemporaryDirectory(prefix="rlcourse-", ignore_cleanup_errors=True) as folder:
        submissions, strays = stage(source, Path(folder), single=single)
        alike = _resemblances(submissions, checks)
        with ThreadPoolExecutor(jobs) as pool:
            marks = pool.map(marked, submissions)
            return list(tqdm(marks, total=len(submissions), leave=False, disable=None)), strays


def _notes_on_files(results: Progress) -> list[str]:
    notes = []
    for trouble, sign in _FILE_TROUBLES.items():
        files = dict.fromkeys(result.file for result in results if re.search(sign, result.message))
        if files:
            notes.append(f"{trouble} {', '.join(files)}")
    return notes


def _resemblances(submissions: list[Submission], checks: Checks) -> dict[str, str]:
    """Where a stub holds most of the answer, as with a planted bug, all answers are alike."""
    written = {e.name: e for e in select(checks.wanted, checks.private) if e.kind == "implement"}
    solutions = copies.shapes((definition(e, solved=True) for e in written.values()), written)
    students = {
        one.student: copies.shapes(map(Path.read_bytes, sorted(one.folder.glob("*.py"))), written)
        for one in submissions
    }
    return copies.resemblances(students, solutions)


def write_csv(marks: list[Marks], path: Path) -> None:
    """A row for each student, and a column for each exercise."""
    table = io.StringIO()
    writer = csv.writer(table)
    writer.writerow(["student", "total", "out_of", *(r.name for r in marks[0].results), "notes"])
    for one in marks:
        numbers = [one.results.score, one.results.points, *(r.score for r in one.results)]
        notes = _as_text("; ".join(one.notes))
        writer.writerow([_as_text(one.student), *(f"{number:g}" for number in numbers), notes])
    text = table.getvalue()
    write(path, text if text.isascii() else f"\ufeff{text}")  # by this mark Excel knows UTF-8


def write_feedback(marks: list[Marks], folder: Path) -> None:
    """A folder for each student, with feedback.txt and results.json."""
    taken: Counter[str] = Counter()
    for one in marks:
        name = re.sub(r"[^\w -]", "_", one.student).strip()[:80] or "_"
        taken[name.casefold()] += 1
        if taken[name.casefold()] > 1:
            name += f" ({taken[name.casefold()]})"
        # results.json comes first, since it marks the folder as ours for a second attempt.
        write(folder / name / "results.json", one.gradescope())
        write(folder / name / "feedback.txt", one.feedback())


def summary(marks: list[Marks], strays: list[str]) -> str:
    """The spread of the marks, and the mistakes that most students made."""
    scores = [one.results.score for one in marks]
    lines = [
        f"Submissions: {len(marks)}. Out of {marks[0].results.points:g} points: "
        f"lowest {min(scores):g}, median {median(scores):g}, highest {max(scores):g}."
    ]
    results = [result for one in marks for result in one.results if result.mistake]
    messages = {(r.name, r.mistake): r.message.partition("\n")[0] for r in results}
    if results:
        lines += ["", "The commonest mistakes:"]
    for (name, mistake), count in Counter((r.name, r.mistake) for r in results).most_common(10):
        lines += [f"{count:>4}  {name}: {mistake}", f"      {messages[name, mistake]}"]
    noted = [f"  {one.student}: {'; '.join(one.notes)}"[:160] for one in marks if one.notes]
    noted += [f"  {name}: not graded, since it is in no student's folder" for name in strays]
    if noted:
        lines += ["", "To look at:", *noted]
    if alike := _alike(marks):
        lines += ["", "Alike, which proves nothing and has changed no mark:", *alike]
    return printable("\n".join(lines))


def _alike(marks: list[Marks]) -> list[str]:
    """Each resemblance once, after the names of all who have it."""
    students = defaultdict(list)
    for one in marks:
        if one.resembles:
            students[one.resembles].append(one.student)
    return [f"  {', '.join(names)}: {resembles[:160]}" for resembles, names in students.items()]


def require_writable(path: Path, opening: bytes) -> None:
    """Fail now, and not after the whole class has been graded. `opening` is how ours begin."""
    existed = path.exists()
    with _writing(path):
        path.open("ab").close()
    if not existed:
        path.unlink()
    if not is_replaceable(path, opening):
        raise UserError(f"{path} holds something other than marks. Choose another place.")


def require_feedback_folder(folder: Path) -> None:
    """Refuse a folder in which feedback would replace someone else's files."""
    for path in [*folder.glob("*/feedback.txt"), *folder.glob("*/results.json")]:
        results = path.with_name("results.json")
        if not (results.is_file() and is_replaceable(results, RESULTS_OPENING)):
            raise UserError(f"{path} is not the grader's. Choose another folder for --feedback.")


def write(path: Path, text: str) -> None:
    """Write a file, making its folder if need be."""
    with _writing(path):
        write_whole(path, text)


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        advice = "Close it if it is open, or choose another place."
        raise UserError(f"Cannot write {path}: {error.strerror}. {advice}") from error


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    cell = printable(cell).replace("\n", " ")
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
