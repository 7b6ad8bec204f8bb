"""Finds the header, the separator and the decimal mark of a table, as spreadsheets save them."""

import csv
import re
import unicodedata
from dataclasses import dataclass
from itertools import islice

from rlcourse.errors import UserError
from rlcourse.runs.readers.numbers import to_number
from rlcourse.runs.readers.records import step_key
from rlcourse.runs.readers.source import Source

_DIGITS = re.compile(r"[-+−(]?\d[\d.,\xa0\u202f' ]*+(?:[eE][-+]?\d+)?[-)%]?|-?(?i:nan|inf)")
_GROUPED = {  # by decimal mark: a number whose thousands are set apart
    ".": re.compile(r"[-+−]?[1-9]\d{0,2}(?:[,\xa0\u202f' ]\d{3})+(?:\.\d+)?"),
    ",": re.compile(r"[-+−]?[1-9]\d{0,2}(?:[.\xa0\u202f' ]\d{3})+(?:,\d+)?"),
}
_HEADER_WITHIN, _SAMPLE = 50, 500  # lines


@dataclass
class Layout:
    """`header` is on line `header_line`, counted from 1."""

    separator: str
    header: list[str]
    header_line: int
    decimal_mark: str = "."

    def number(self, cell: str) -> float | None:
        """The number in a cell, if it holds exactly one."""
        if self.decimal_mark == "." and (plain := to_number(cell)) is not None:
            return plain
        cell = unicodedata.normalize("NFKC", cell).strip()  # full-width digits, no-break spaces
        if _GROUPED[self.decimal_mark].fullmatch(cell):
            cell = re.sub(rf"[^\d+−\-{self.decimal_mark}]", "", cell)
        number = to_number(cell.removesuffix("%").replace(self.decimal_mark, "."))
        return number / 100 if number is not None and cell.endswith("%") else number


def find_layout(source: Source) -> Layout | None:
    """The most header-like line near the top that has rows of numbers under it."""
    lines = [line.rstrip("\n") for line in islice(source.lines(), _SAMPLE)]
    best: tuple[tuple[bool, int, int], Layout] | None = None
    for separator in ",;\t| ":
        rows = [_cells(line, separator) for line in lines[: _HEADER_WITHIN + 5]]
        for at, row in enumerate(rows[:_HEADER_WITHIN]):
            names = {cell for cell in row if any(map(str.isalnum, cell))}
            if len(names) < 2 or any(map(_DIGITS.fullmatch, names)):
                continue
            rank = (step_key(tuple(row)) is not None, len(names), -at)
            wanted = (rank[0] or separator in ",;\t") and (best is None or rank > best[0])
            if wanted and any(_is_data(below, row) for below in rows[at + 1 : at + 5]):
                best = rank, Layout(separator, row, at + 1)
    if best is None:
        return None
    layout = best[1]
    cells = [c for line in lines[layout.header_line :] for c in _cells(line, layout.separator)]
    layout.decimal_mark = _decimal_mark(source.name, cells, layout.separator)
    return layout


def _cells(line: str, separator: str) -> list[str]:
    try:
        row = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
    except csv.Error:
        return []
    return [cell.strip() for cell in row]


def _is_data(row: list[str], header: list[str]) -> bool:
    filled = [cell for cell in row if cell]
    numbers = sum(bool(_DIGITS.fullmatch(cell)) for cell in filled)
    return abs(len(row) - len(header)) <= 1 and numbers >= 2 and 3 * numbers >= len(filled)


def _decimal_mark(name: str, cells: list[str], separator: str) -> str:
    """`0,5` proves a decimal comma and `0.5` a point; `1,234` alone proves neither."""
    numbers = [cell for cell in cells if _DIGITS.fullmatch(cell)]
    commas = [cell for cell in numbers if "," in cell and not _GROUPED["."].fullmatch(cell)]
    points = [cell for cell in numbers if "." in cell and not _GROUPED[","].fullmatch(cell)]
    if commas or points:
        return "," if len(commas) > len(points) else "."
    unclear = next((cell for cell in numbers if "," in cell), None)
    if unclear and separator != ",":
        raise UserError(
            f"{name}: cannot tell whether the comma in {unclear} marks decimals or thousands. "
            "Save the table with decimal points and no thousands separators."
        )
    return "."
