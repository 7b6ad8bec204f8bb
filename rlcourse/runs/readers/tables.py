"""CSV and its kin: W&B exports, Stable-Baselines3's progress.csv and anyone's table."""

import csv
from collections import Counter, deque
from collections.abc import Iterator
from itertools import compress, islice

from rlcourse.errors import UserError
from rlcourse.runs.readers.numbers import looks_cut
from rlcourse.runs.readers.records import MAX_RUNS, Records, step_key
from rlcourse.runs.readers.refusals import refuse_samples
from rlcourse.runs.readers.source import Source
from rlcourse.runs.readers.table_layout import Layout, find_layout
from rlcourse.runs.run import Run

_BLANK = ("", "n/a", "na", "null", "none", "-")


class _Table:
    """Sends each row's cells to the runs that they belong to."""

    def __init__(self, source: Source, layout: Layout) -> None:
        self.source, self.layout = source, layout
        header = layout.header
        lowered = [name.lower() for name in header]
        key = step_key(tuple(header), ("episode",))
        self.step = header.index(key) if key else None
        self.run = _first_of(lowered, "run", "run_name", "run_id", "seed")
        # A long table has one metric a row: step, tag, value.
        self.tag = _first_of(lowered, "tag", "metric", "key") if "value" in lowered else None
        only_a_counter = str(key).lower() in ("step", "_step")
        skipped = {self.run, self.tag, self.step if only_a_counter else None}
        self.columns = _columns_by_run(source.name, header, skipped)
        self.records: dict[str, Records] = {}
        self.notes = Records(source)  # warnings that concern every run
        self.unreadable: dict[str, str] = {}

    def add(self, number: int, row: list[str]) -> None:
        step = None if self.step is None else self.layout.number(row[self.step])
        if self.step is not None and step is None:
            if any(cell.strip() for cell in row):
                self.notes.warn(f"Line {number} has no step; skipped.")
            return
        for name, (places, names) in self.columns.items():
            keys, values = self._numbers(number, names, list(map(row.__getitem__, places)))
            if self.tag is not None:
                values = [v for k, v in zip(keys, values, strict=True) if k.lower() == "value"]
                keys = (row[self.tag].strip(),) * len(values)
            if self.run is not None:
                name = f"{self.layout.header[self.run]} {row[self.run].strip()}"
            records = self.records.get(name) or self._new_records(name)
            if step is None:
                records.add_next(keys, values)
            else:
                records.add(step, keys, values)

    def runs(self) -> list[Run]:
        runs = [run for records in self.records.values() for run in records.runs()]
        for message in self.unreadable.values():
            self.notes.warn(message)
        for run in runs:
            run.warnings = list(dict.fromkeys(run.warnings + self.notes.warnings))
        return runs

    def _new_records(self, name: str) -> Records:
        if len(self.records) == MAX_RUNS:
            raise UserError(f"{self.source.name} holds over {MAX_RUNS:,} runs. Export fewer.")
        return self.records.setdefault(name, Records(self.source, name))

    def _numbers(
        self, line: int, names: list[str], cells: list[str]
    ) -> tuple[tuple[str, ...], list[float]]:
        if self.layout.decimal_mark == ".":
            try:
                return tuple(compress(names, cells)), list(map(float, filter(None, cells)))
            except ValueError:
                pass  # some cell needs a closer look
        record = {}
        for name, cell in zip(names, cells, strict=True):
            if (value := self.layout.number(cell)) is not None:
                record[name] = value
            elif name not in self.unreadable and cell.strip().lower() not in _BLANK:
                self.unreadable[name] = (
                    f"Dropped cells of {name!r} that are not numbers, first {cell[:40]!r} on "
                    f"line {line}."
                )
        return tuple(record), list(record.values())


def read_table(source: Source) -> list[Run]:
    """Read a table with a header. W&B's `run - metric` columns become separate runs."""
    layout = find_layout(source)
    if layout is None:
        return []
    table = _Table(source, layout)
    try:
        rows = islice(_rows(source, layout, Records(source)), 2)
        first = [dict(zip(layout.header, row, strict=True)) for _, row in rows]
        refuse_samples(source.name, first)
        for number, row in _rows(source, layout, table.notes):
            table.add(number, row)
    except csv.Error as error:
        raise UserError(f"{source.name}: {error}. Look for a quote that never closes.") from None
    return table.runs()


def _rows(source: Source, layout: Layout, notes: Records) -> Iterator[tuple[int, list[str]]]:
    """Line numbers and rows as wide as the header, less any cell that is cut off."""
    lines = islice(source.lines(), layout.header_line, None)
    reader = layout.reader(lines)
    width, recent = len(layout.header), deque[list[str]](maxlen=5)
    row = next(reader, None)
    while row is not None:
        number, following = layout.header_line + reader.line_num, next(reader, None)
        if len(row) != width or following is None:
            abrupt = following is None and source.ends_abruptly
            if row and _ends_cut(row, width, recent, source if abrupt else None):
                notes.cut(f"Line {number}", row.pop())
            if any(cell.strip() for cell in row[width:]):
                notes.warn(f"Line {number} has more cells than the header; skipped.")
                row = []
            row = (row + [""] * width)[:width]
        recent.append(row)
        yield number, row
        row = following


def _ends_cut(row: list[str], width: int, recent: deque[list[str]], ending: Source | None) -> bool:
    """`ending` is the file, if it stops in this row with no line end."""
    if not any(map(str.isdigit, row[-1])) or len(row) > width:
        return False
    if ending:
        if len(row) < width:
            return True
        if ending.data.endswith(b'"'):
            return False
        if ending.data.endswith(b'"' + row[-1].encode()):  # a quote opened and never closed
            return True
    peers = [earlier[len(row) - 1].replace(",", ".") for earlier in recent]
    return (len(row) < width or bool(ending)) and looks_cut(row[-1].replace(",", "."), peers)


def _columns_by_run(
    file: str, header: list[str], skipped: set[int | None]
) -> dict[str, tuple[list[int], list[str]]]:
    """For each run, the places and names of its metrics."""
    kept = {
        place: name
        for place, name in enumerate(header)
        if name and place not in skipped and not name.upper().endswith(("__MIN", "__MAX"))
    }
    if repeated := [name for name, count in Counter(kept.values()).items() if count > 1]:
        raise UserError(f"{file} has two columns named {repeated[0]!r}. Rename or remove one.")
    split = {place: name.rpartition(" - ")[::2] for place, name in kept.items()}
    names = dict.fromkeys(run for run, _ in split.values() if run) or {"": None}
    runs: dict[str, tuple[list[int], list[str]]] = {name: ([], []) for name in names}
    for place, (run, metric) in split.items():
        if run in runs and metric != "_step":  # beside named runs, a bare column is the x axis
            runs[run][0].append(place)
            runs[run][1].append(metric)
    return runs


def _first_of(header: list[str], *names: str) -> int | None:
    return next((header.index(name) for name in names if name in header), None)
