"""Rows from JSONL, JSON, CSV, Parquet or the Hub. A CSV's cells stay text: 007 is not 7."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from rlcourse.errors import UserError, first_line
from rlcourse.hub import hub_is_reachable
from rlcourse.text import decoded

SUFFIXES = (".jsonl", ".parquet", ".csv", ".tsv", ".json", ".ndjson", ".txt")
MAX_BYTES = 2_000_000_000


class Row(NamedTuple):
    """A row's values, and its place for messages."""

    values: dict[str, Any]
    where: str


def column_key(name: str) -> str:
    """A column's name less case and spacing, so that "Final Answer " is final_answer."""
    return re.sub(r"[\s-]+", "_", name.strip().casefold())


def read_rows(path: Path, *, known_columns: Collection[str] = ()) -> list[Row]:
    """Read a file by its suffix. A CSV's header is the first row with one of `known_columns`."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise UserError(f"{path}: cannot read {suffix or 'such'} files. Save it as CSV or JSONL.")
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over {MAX_BYTES / 1e9:g} GB. Train on a part of it.")
    if suffix == ".parquet":
        rows = _parquet(path)
    elif "json" in suffix:
        rows = _json(read_text(path), path.name)
    else:
        rows = _csv(read_text(path), path.name, {column_key(name) for name in known_columns})
    if not rows:
        raise UserError(f"{path} has no rows.")
    return rows


def read_text(path: Path) -> str:
    """A text file, in any usual encoding."""
    try:
        text = decoded(path.read_bytes())
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    if "\0" in text:
        raise UserError(f"{path} is not a text file. Save it as UTF-8.")
    return text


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
    import datasets

    offline, reachable = datasets.config.HF_HUB_OFFLINE, hub_is_reachable()
    try:
        datasets.config.HF_HUB_OFFLINE = not reachable
        data = datasets.load_dataset(name, subset)
    except Exception as error:
        why = first_line(error) if reachable else "the Hub does not answer"
        raise UserError(
            f'"{name}" is no file here, and did not load from the Hub ({why}).'
        ) from error
    finally:
        datasets.config.HF_HUB_OFFLINE = offline
    if splits[0] not in data:
        raise UserError(f'{name} has no split "{splits[0]}" (found: {", ".join(data)}).')
    return {s: _numbered(data[s].to_list(), f"{name} ({s})") for s in splits if s in data}


def _numbered(records: list[Any], name: str) -> list[Row]:
    return [_row(record, f"{name}, row {i}") for i, record in enumerate(records, 1)]


def _row(record: Any, where: str) -> Row:
    if not isinstance(record, dict):
        raise UserError(f'{where}: expected an object such as {{"prompt": …}}.')
    return Row(record, where)


def _parquet(path: Path) -> list[Row]:
    import pyarrow
    import pyarrow.parquet

    try:
        return _numbered(pyarrow.parquet.read_table(path).to_pylist(), path.name)
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(f"{path} is not readable Parquet. {first_line(error)}") from error


def _json(text: str, name: str) -> list[Row]:
    """One array, or objects one after another, on one line each or on several."""
    decoder, rows, position, line = json.JSONDecoder(), [], 0, 1
    start_of_value = re.compile(r"\S")
    while found := start_of_value.search(text, position):
        line += text.count("\n", position, found.start())
        try:
            record, position = decoder.raw_decode(text, found.start())
        except (ValueError, RecursionError) as error:
            raise UserError(f"{name}, row {line}: not valid JSON ({error}).") from error
        rows += (
            _numbered(record, name)
            if isinstance(record, list)
            else [_row(record, f"{name}, row {line}")]
        )
        line += text.count("\n", found.start(), position)
    return rows


def _csv(text: str, name: str, known: set[str]) -> list[Row]:
    csv.field_size_limit(MAX_BYTES)
    delimiter, start = _find_header(text, known)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    records: list[list[str]] = []
    try:
        records.extend(reader)
    except csv.Error as error:
        raise UserError(f"{name}, row {len(records) + 1}: broken quotes ({error}).") from error
    header = [cell.strip() for cell in records[start]] if records else []
    if twice := [key for key, n in Counter(map(column_key, header)).items() if key and n > 1]:
        raise UserError(f'{name}: two columns are called "{twice[0]}". Rename one.')
    rows = []
    for number, cells in enumerate(records[start + 1 :], start + 2):
        if any(cell.strip() for cell in cells[len(header) :]):
            raise UserError(
                f"{name}, row {number}: {len(cells)} cells under {len(header)} columns. "
                f"Put quotes around text that contains {delimiter!r}."
            )
        if any(map(str.strip, cells)) and [cell.strip() for cell in cells] != header:
            padded = zip(header, cells + [""] * len(header), strict=False)
            rows.append(Row({key: cell for key, cell in padded if key}, f"{name}, row {number}"))
    return rows


def _find_header(text: str, known: set[str]) -> tuple[str, int]:
    """The delimiter and the header's row: the earliest with a known name, or else the widest."""
    candidates = []
    for order, delimiter in enumerate(",;\t|"):
        reader = csv.reader(io.StringIO(text[:200_000]), delimiter=delimiter, skipinitialspace=True)
        for index, cells in zip(range(20), reader, strict=False):
            names = {column_key(cell) for cell in cells} - {""}
            rank = (0, index, -len(names)) if names & known else (1, len(names) < 2, index)
            candidates.append((rank, order, delimiter, index))
    return min(candidates)[2:] if candidates else (",", 0)
