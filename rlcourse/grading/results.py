"""What a check says, as text for a terminal and as HTML for a notebook."""

import re
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass
from html import escape
from typing import Any, Literal

Status = Literal["passed", "failed", "todo", "error", "timeout"]

_COLOURS = {"passed": "#009e73", "todo": "#8a8a8a"}
_ALARM = "#d55e00"
_MARKS = {"passed": "#", "todo": "."}
_SCREENFUL = 24


@dataclass(frozen=True, repr=False)
class CheckResult:
    """An exercise, and how an answer to it fared."""

    name: str
    title: str
    kind: str
    lesson: int
    file: str
    difficulty: int
    minutes: int
    points: float
    status: Status = "todo"
    mistake: str | None = None
    message: str = ""
    detail: str = ""
    credit: float = 0.0  # the share of the points that it earns

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    @property
    def is_wrong(self) -> bool:
        return self.status not in ("passed", "todo")

    @property
    def score(self) -> float:
        return round(self.credit * self.points, 2)

    def __repr__(self) -> str:
        heading = f"{self.name}: {self.status}" + (f" ({self.mistake})" if self.mistake else "")
        body = "\n".join(filter(None, [self.message, self.detail]))
        return printable(f"{heading}\n{textwrap.indent(body, '  ')}".rstrip())

    def _repr_html_(self) -> str:
        mistake = f" ({escape(self.mistake)})" if self.mistake else ""
        first, _, line = self.message.partition("\n")
        detail = "\n".join(filter(None, [line, self.detail]))
        return _panel(
            _COLOURS.get(self.status, _ALARM),
            f"<code>{escape(self.name)}</code> {_badge(self.status)}{mistake}"
            f"<div>{_prose(first)}</div>" + (f"<pre>{escape(detail)}</pre>" if detail else ""),
        )


class Progress(list[CheckResult]):
    """Several results, shown as a table. `passed_here` names what passes in the notebook."""

    def __init__(
        self, results: Iterable[CheckResult] = (), *, passed_here: Iterable[str] = ()
    ) -> None:
        super().__init__(results)
        self.passed_here = set(passed_here)

    def _remarks(self, result: CheckResult) -> list[str]:
        """Where an error arose, and whether the file lags behind the notebook."""
        remarks = []
        if result.status in ("error", "timeout"):
            remarks.append(result.message.partition("\n")[0])
        if result.name in self.passed_here and not result.passed:
            remarks.append(f"It passes in this notebook: copy it into {result.file}.")
        return remarks

    @property
    def score(self) -> float:
        return round(sum(result.score for result in self), 2)

    @property
    def points(self) -> float:
        return sum(result.points for result in self)

    def summary(self) -> str:
        passed = sum(result.passed for result in self)
        return f"{passed} of {len(self)} passed; {self.score:g} of {self.points:g} points."

    def report(self) -> str:
        """For a terminal: what is wrong, each fault told once, and then the table."""
        if len(self) == 1:
            return repr(self[0])
        faults: dict[tuple[str, str, str], CheckResult] = {}
        for result in self:
            if result.is_wrong:
                faults.setdefault((result.file, result.message, result.detail), result)
        shown = [repr(result) for result in faults.values()]
        if len(self) <= _SCREENFUL:
            return "\n\n".join([*shown, repr(self)])
        if len(shown) > 3:
            shown = [*shown[:3], f"{len(shown) - 3} more are wrong: check them by lesson."]
        return "\n\n".join([*shown, self._by_lesson()])

    def _by_lesson(self) -> str:
        lines = ["# passed   x wrong   . to do"]
        for file in dict.fromkeys(result.file for result in self):
            results = [result for result in self if result.file == file]
            marks = "".join(_MARKS.get(result.status, "x") for result in results)
            left = [result.name for result in results if not result.passed]
            lines.append(f"{file:<26}{marks:<13}{'next: ' + left[0] if left else 'done'}")
        return "\n".join([*lines, self.summary()])

    def __repr__(self) -> str:
        width = max((len(result.name) for result in self), default=0)
        lines = []
        for result in self:
            task = f"{result.title} ({result.minutes} min)"
            lines.append(f"{result.status:<8} {result.name:<{width}}  {task}")
            lines += [f"{'':9}{printable(remark)}" for remark in self._remarks(result)]
        return "\n".join([*lines, self.summary()])

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        head = _row("th", ["Exercise", "Task", "Kind", "Level", "Minutes", "Status"])
        rows = "".join(_row("td", _cells(result, self._remarks(result))) for result in self)
        files = list(dict.fromkeys(result.file for result in self))
        place = f"exercises/{files[0] if len(files) == 1 else ''}"
        note = f"{self.summary()} Write your answers in <code>{escape(place)}</code>."
        return f"<table><thead>{head}</thead><tbody>{rows}</tbody></table><div>{note}</div>"


class Hints(str):
    """Text that a notebook shows without quotes."""

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return _panel("#0072b2", "".join(f"<div>{_prose(x)}</div>" for x in self.splitlines()))


def printable(text: str) -> str:
    """Without control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() or c == "\n" else "?" for c in text.expandtabs(4))


def _prose(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text))


def _cells(result: CheckResult, remarks: list[str]) -> list[str]:
    status = _badge(result.status) + (f" ({escape(result.mistake)})" if result.mistake else "")
    status += "".join(f'<div class="mathjax_ignore">{_prose(x)}</div>' for x in remarks)
    level = "●" * result.difficulty + "○" * (3 - result.difficulty)
    name = f"<code>{escape(result.name)}</code>"
    return [name, escape(result.title), result.kind, level, str(result.minutes), status]


def _row(tag: str, cells: list[str]) -> str:
    return "<tr>" + "".join(f'<{tag} style="text-align:left">{c}</{tag}>' for c in cells) + "</tr>"


def _badge(status: str) -> str:
    return f'<b style="color:{_COLOURS.get(status, _ALARM)}">{status}</b>'


def _panel(colour: str, content: str) -> str:
    style = f"border-left:4px solid {colour};padding:4px 10px"
    return f'<div class="tex2jax_ignore mathjax_ignore" style="{style}">{content}</div>'
