"""A table's dialect, as spreadsheets save it: its separator, header line and decimal mark."""

import csv
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

NUMERIC = re.compile(r"[-+−(]?\d[\d.,\xa0\u202f' ]*+(?:[eE][-+]?\d+)?[-)%]?|-?(?i:nan|inf)")
HEADER_WITHIN = 50  # lines
_OTHER_MARK = {",": ".", ".": ","}
_GROUPED = {  # by decimal mark: a number whose thousands are set apart
    ".": re.compile(r"[-+−]?[1-9]\d{0,2}(?:[,\xa0\u202f' ]\d{3})+(?:\.\d+)?"),
    ",": re.compile(r"[-+−]?[1-9]\d{0,2}(?:[.\xa0\u202f' ]\d{3})+(?:,\d+)?"),
}

# (separator, index of the line, its cells, those of the next lines) -> how good a header it is
Rank = Callable[[str, int, list[str], list[list[str]]], Any]


@dataclass
class Dialect:
    """`header` is on line `header_line`, counted from 1."""

    separator: str
    header: list[str]
    header_line: int

    def reader(self, lines: Iterable[str], **options: Any) -> Any:
        """A `csv.reader` of some lines."""
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=True, **options)

    def cells(self, line: str) -> list[str]:
        """One line's cells, stripped; none if it cannot be read."""
        try:
            return [cell.strip() for cell in next(self.reader([line]))]
        except csv.Error:
            return []


def find_dialect(lines: Sequence[str], separators: str, rank: Rank) -> Dialect | None:
    """The line near the top, and the separator, that rank highest. A rank of None rules one out."""

    def candidates() -> Iterator[tuple[Any, Dialect]]:
        for separator in separators:
            rows = list(map(Dialect(separator, [], 0).cells, lines[: HEADER_WITHIN + 5]))
            for at, row in enumerate(rows[:HEADER_WITHIN]):
                if (merit := rank(separator, at, row, rows[at + 1 : at + 5])) is not None:
                    yield merit, Dialect(separator, row, at + 1)

    return max(candidates(), key=lambda pair: pair[0], default=(None, None))[1]


def by_decimal_mark(cells: Iterable[str]) -> dict[str, list[str]]:
    """The numbers that prove a decimal comma (0,5) or a point (0.5), and under "?" the others
    that have either: 1,234 and 1.234 prove nothing."""
    found: dict[str, list[str]] = {",": [], ".": [], "?": []}
    for cell in filter(NUMERIC.fullmatch, cells):
        marks = [mark for mark in ",." if mark in cell]
        proved = [mark for mark in marks if not _GROUPED[_OTHER_MARK[mark]].fullmatch(cell)]
        for mark in proved:
            found[mark].append(cell)
        if marks and not proved:
            found["?"].append(cell)
    return found


def with_point(cell: str, decimal_mark: str) -> str:
    """A number with a decimal point, and nothing between its thousands."""
    cell = unicodedata.normalize("NFKC", cell).strip()  # full-width digits, no-break spaces
    if _GROUPED[decimal_mark].fullmatch(cell):
        cell = re.sub(rf"[^\d+−\-{decimal_mark}]", "", cell)
    return cell.replace(decimal_mark, ".")
