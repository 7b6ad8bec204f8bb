"""A lesson as a reveal.js deck, from the slide marks in its cells' metadata.

docs/writing-lessons.md describes the marks. The prose around a slide becomes the speaker's notes.
"""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Template
from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath import dollarmath_plugin
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from rlcourse.errors import UserError
from tools.site.lesson import Cell, Lesson

ITEM = r"(?:[-*]|\d+\.) "
PARTS = {  # what a mark can show of a Markdown cell
    "diagram": re.compile(r"(?m)^!\[.*\)$"),
    "equation": re.compile(r"(?s)\$\$.*?\$\$"),
    "table": re.compile(r"(?m)^\|.*(?:\n\|.*)+"),
    "list": re.compile(rf"(?m)^{ITEM}.*(?:\n+(?:{ITEM}|  ).*)*"),
    "question": re.compile(r"(?ms)^\*\*\d+\.\*\*.*?(?=^\*\*\d+\.\*\*|^#|\Z)"),
}
FENCE = re.compile(r"(?ms)^```.*?^```$")
HEADING = re.compile(r"(?m)^#+ ")
FOLDED_SOURCE = re.compile(r'(?s)<details class="source">.*?(```.*```)\s*</details>')


@dataclass(frozen=True)
class Slide:
    """The title is plain text. What is shown, its text and the notes are Markdown."""

    title: str
    shown: list[str]
    text: str
    notes: str

    @property
    def has_diagram(self) -> bool:
        return any(part.startswith("![") for part in self.shown)


def write_deck(lesson: Lesson, folder: Path) -> Path:
    """Write the lesson's deck into `folder`, with the diagrams beside it."""
    markdown = MarkdownIt("commonmark", {"highlight": _highlighted}).enable("table")
    markdown.use(dollarmath_plugin)
    template = Template(Path(__file__).with_name("deck.html").read_text(encoding="utf-8"))
    deck = template.render(title=lesson.title, slides=make_slides(lesson), markdown=markdown)
    shutil.copytree(lesson.path.parent / "diagrams", folder / "diagrams", dirs_exist_ok=True)
    path = folder / f"{lesson.path.stem}.html"
    # A link to another lesson leads to its deck, and one to the manual to its page on the site.
    deck = re.sub(r'href="(\w+|\.\./docs/[\w-]+)\.(?:ipynb|md)', r'href="\1.html', deck)
    path.write_text(deck, encoding="utf-8")
    return path


def make_slides(lesson: Lesson) -> list[Slide]:
    """A title slide with the lesson's question, and then the marked slides in the cells' order."""
    opening = lesson.cells[0].prose
    question = re.search(r"(?s)\*\*(.+?)\*\*", opening)
    notes = _spoken(_section(opening, 0))
    slides = [Slide(lesson.title, [], question[1] if question else "", notes)]
    for number, cell in enumerate(lesson.cells):
        for mark in cell.slides:
            try:
                slides.append(_slide(mark, lesson.cells, number))
            except UserError as error:
                raise UserError(f"{lesson.path.name}, cell {cell.id}: {error}") from None
    return slides


def _slide(mark: Any, cells: list[Cell], number: int) -> Slide:
    _check_form(mark)
    cell, names = cells[number], mark.get("show", [])
    parts = _parts_of_code(cell) if cell.code else _parts_of_prose(cell.prose)
    for name in names:
        if name not in parts:
            raise UserError(
                f'the slide "{mark["title"]}" shows "{name}", which this cell does not have. '
                f"It has: {', '.join(parts) or 'only text'}."
            )
    shown = [parts[name] for name in names]
    if cell.code:
        notes = _prose_around(cells, number)
    elif not names:
        notes = cell.prose
    elif names[0].startswith("question"):
        notes = shown[0]
    else:
        notes = _section(cell.prose, cell.prose.index(shown[0]))
    shown = [re.sub(r"^\*\*\d+\.\*\* ", "", part) for part in shown]  # a question's number
    return Slide(mark["title"], shown, mark.get("text", ""), _spoken(notes))


def _check_form(mark: Any) -> None:
    kinds = {"title": str, "show": list, "text": str}
    known = isinstance(mark, dict) and all(
        isinstance(value, kinds.get(key, ())) for key, value in mark.items()
    )
    if not (known and mark.get("title") and (mark.get("show") or mark.get("text"))):
        raise UserError(
            f'{mark!r} is not a slide. "slides" is a list, and each slide in it has a "title", '
            'and a list "show" or a "text" or both.'
        )


def _parts_of_prose(prose: str) -> dict[str, str]:
    outside_code = _without_code(prose)
    return {
        f"{kind} {number}": prose[found.start() : found.end()].strip()
        for kind, pattern in PARTS.items()
        for number, found in enumerate(pattern.finditer(outside_code), 1)
    }


def _parts_of_code(cell: Cell) -> dict[str, str]:
    """Where a cell has a figure, a table or a widget, what it prints as well is left out."""
    if not cell.outputs:
        return {"code": cell.code}
    printed = [each for each in cell.outputs if each.startswith('<div class="output"><pre>')]
    outputs = [each for each in cell.outputs if each not in printed] or printed
    return {"code": cell.code, "output": FOLDED_SOURCE.sub(r"\1", "\n\n".join(outputs))}


def _without_code(prose: str) -> str:
    """The prose with its code blocks blanked out. Everything else keeps its place."""
    return FENCE.sub(lambda code: "`" * len(code[0]), prose)


def _section(prose: str, place: int) -> str:
    """From the heading before `place` to the one after it."""
    headings = [found.start() for found in HEADING.finditer(_without_code(prose))]
    start = max((each for each in headings if each <= place), default=0)
    end = min((each for each in headings if each > place), default=len(prose))
    return prose[start:end]


def _prose_around(cells: list[Cell], number: int) -> str:
    """What leads up to a code cell, and what is said about it before the next heading."""
    before = next((cell.prose for cell in reversed(cells[:number]) if cell.prose), "")
    after = next((cell.prose for cell in cells[number:] if cell.prose), "")
    said_after = "" if after.startswith("#") else _section(after, 0)
    return f"{_section(before, len(before))}\n\n{said_after}"


def _spoken(prose: str) -> str:
    """Notes have no diagrams, and nothing in them is folded."""
    return re.sub(r"</?(?:details|summary)\b[^>]*>", "", PARTS["diagram"].sub("", prose)).strip()


def _highlighted(code: str, language: str, _attributes: str) -> str:
    style = HtmlFormatter(nowrap=True, noclasses=True)
    return highlight(code, PythonLexer(stripnl=False), style) if language == "python" else ""
