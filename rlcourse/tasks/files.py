"""Rows from JSONL, JSON, CSV, Parquet or the Hub. A CSV's cells stay text: 007 is not 7."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from rlcourse.errors import UserError, first_line
from rlcourse.hub import hub_is_reachable
from rlcourse.text import read_text
from rlcourse.text.dialect import HEADER_WITHIN, Dialect, find_dialect

SUFFIXES = (".jsonl", ".parquet", ".csv", ".tsv", ".json", ".ndjson", ".txt")
MAX_BYTES = 2_000_000_000
SET_ENCODING = (
    "Save it as UTF-8, or name its encoding: data.encoding=cp1252 for Western European Windows, "
    "cp1251 for Cyrillic, cp932 for Japanese (Shift-JIS), gbk for Chinese or cp949 for Korean."
)


class Row(NamedTuple):
    """A row's values, and its place for messages."""

    values: dict[str, Any]
    where: str
    separator: str = ""  # if it is from a CSV


def column_key(name: str) -> str:
    """A column's name less case and spacing, so that "Final Answer " is final_answer."""
    return re.sub(r"[\s-]+", "_", name.strip().casefold())


def read_rows(
    path: Path, *, known_columns: Collection[str] = (), encoding: str | None = None
) -> list[Row]:
    """Read a file by its suffix. A CSV's header is the first row with one of `known_columns`."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise UserError(f"{path}: cannot read {suffix or 'such'} files. Save it as CSV or JSONL.")
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over {MAX_BYTES / 1e9:g} GB. Train on a part of it.")
    if suffix == ".parquet":
        rows = _parquet(path)
    else:
        text = read_text(path, encoding, SET_ENCODING) if encoding else read_text(path)
        known = {column_key(name) for name in known_columns}
        rows = _json(text, path.name) if "json" in suffix else _csv(text, path.name, known)
    if not rows:
        raise UserError(f"{path} has no rows.")
    return rows


def split_file(folder: Path, name: str) -> Path | None:
    """A folder's file for a split: train.jsonl, Train.CSV or main/train-00000-of-00001.parquet."""
    files = [*sorted(folder.glob("*")), *sorted(folder.glob("main/*"))]
    for suffix in SUFFIXES:
        pattern = rf"{name}(-0+-of-0*1)?\{suffix}"
        if found := [file for file in files if re.fullmatch(pattern, file.name.lower())]:
            return found[0]
    return None


def read_hub(name: str, subset: str | None, splits: Sequence[str]) -> dict[str, list[Row]]:
    """The rows of those splits that a Hub data set has. Offline, it must be in the cache."""
    data = open_dataset(name, subset, splits[0])
    return {s: numbered(data[s].to_list(), f"{name} ({s})") for s in splits if s in data}


def open_dataset(name: str, subset: str | None, split: str) -> Any:
    """A data set that has this split, from the Hub or a folder, with its rows left on disk."""
    import datasets

    local = Path(name).is_dir()
    offline, reachable = datasets.config.HF_HUB_OFFLINE, not local and hub_is_reachable()
    try:
        datasets.config.HF_HUB_OFFLINE = not reachable
        data = datasets.load_dataset(name, subset)
    except Exception as error:
        why = first_line(error) if reachable or local else "the Hub does not answer"
        raise UserError(
            f'"{name}" is no file here, and did not load from the Hub ({why}).'
        ) from error
    finally:
        datasets.config.HF_HUB_OFFLINE = offline
    if split not in data:
        raise UserError(f'{name} has no split "{split}" (found: {", ".join(data)}).')
    return data


def numbered(records: list[Any], name: str) -> list[Row]:
    """Records as rows, counted from 1."""
    return [_row(record, f"{name}, row {i}") for i, record in enumerate(records, 1)]


def _row(record: Any, where: str) -> Row:
    if not isinstance(record, dict):
        raise UserError(f'{where}: expected an object such as {{"prompt": …}}.')
    return Row(record, where)


def _parquet(path: Path) -> list[Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        return numbered(pyarrow.parquet.read_table(path).to_pylist(), path.name)
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(f"{path} is not readable Parquet. {first_line(error)}") from error


def _json(text: str, name: str) -> list[Row]:
    """One array, or objects one after another, on one line each or on several."""
    decoder = json.JSONDecoder()
    rows: list[Row] = []
    position, line = 0, 1
    start_of_value = re.compile(r"\S")
    while found := start_of_value.search(text, position):
        line += text.count("\n", position, found.start())
        try:
            record, position = decoder.raw_decode(text, found.start())
        except (ValueError, RecursionError) as error:
            raise UserError(f"{name}, row {line}: not valid JSON ({error}).") from error
        if isinstance(record, list):
            rows += numbered(record, name)
        else:
            rows.append(_row(record, f"{name}, row {line}"))
        line += text.count("\n", found.start(), position)
    return rows


def _csv(text: str, name: str, known: set[str]) -> list[Row]:
    csv.field_size_limit(MAX_BYTES)
    lines = list(islice(io.StringIO(text[:200_000]), HEADER_WITHIN))
    dialect = find_dialect(lines, ",;\t|", partial(_header_rank, known)) or Dialect(",", [], 1)
    start, delimiter = dialect.header_line, dialect.separator
    records = _records(text, dialect, name)
    header = [cell.strip() for cell in records[0]] if records else []
    if twice := [key for key, n in Counter(map(column_key, header)).items() if key and n > 1]:
        raise UserError(f'{name}: two columns are called "{twice[0]}". Rename one.')
    rows = []
    for number, cells in enumerate(records[1:], start + 1):
        if any(cell.strip() for cell in cells[len(header) :]):
            raise UserError(
                f"{name}, row {number}: {len(cells)} cells under {len(header)} columns. "
                f"Put quotes around text that contains {delimiter!r}."
            )
        if any(map(str.strip, cells)) and [cell.strip() for cell in cells] != header:
            padded = zip(header, cells + [""] * len(header), strict=False)
            values = {key: cell for key, cell in padded if key}
            rows.append(Row(values, f"{name}, row {number}", delimiter))
    return rows


def _records(text: str, dialect: Dialect, name: str, **options: Any) -> list[list[str]]:
    """The cells of each row, from the header on."""
    records: list[list[str]] = []
    lines = islice(io.StringIO(text), dialect.header_line - 1, None)
    try:
        records.extend(dialect.reader(lines, strict=True, **options))
    except csv.Error as error:
        if dialect.separator == "\t" and not options:  # in most TSV files a quote is just a letter
            return _records(text, dialect, name, quoting=csv.QUOTE_NONE)
        row = dialect.header_line + len(records)
        raise UserError(f"{name}, row {row}: broken quotes ({error}).") from error
    return records


def _header_rank(known: set[str], _: str, at: int, cells: list[str], below: Any) -> tuple[int, ...]:
    """The earliest line with a known name, or else the earliest with several names."""
    names = {column_key(cell) for cell in cells} - {""}
    return (1, -at, len(names)) if names & known else (0, len(names) >= 2, -at)
