"""JSON lines (ours, verl's, anyone's), `trainer_state.json` and arrays of records."""

import json
import math
import re
from contextlib import suppress
from itertools import islice
from typing import Any

from rlcourse.errors import UserError
from rlcourse.runs.readers.dicts import add_trainer_record, numeric_pairs
from rlcourse.runs.readers.numbers import to_count, to_number
from rlcourse.runs.readers.records import Records
from rlcourse.runs.readers.refusals import are_settings, refuse_samples
from rlcourse.runs.readers.source import Source
from rlcourse.runs.run import Run

_OPENING = re.compile(rb'\s*+(?:(?:```|//|#)[^\r\n]*+\s*+){0,20}+(?=(?:\[\s*+)?\{\s*+")')
_FLAT_OBJECT = re.compile(r"\{[^{}]*+\}?")
_TRAILING_COMMA = re.compile(r",(?=\s*+[}\]])")
_WRAPPERS = ("data", "metrics", "logs")  # verl writes {"step": 1, "data": {…}}
_DECODER = json.JSONDecoder(parse_int=float)


def read_json(source: Source) -> list[Run]:
    """Read content that opens like JSON, keeping whatever is whole if it is cut or damaged."""
    opening = _OPENING.match(source.data)
    if not opening:
        return []
    records = Records(source)
    first_line = re.split(rb"[\r\n]", source.data[opening.end() :][: 1 << 20], maxsplit=1)[0]
    if first_line.startswith(b'{"') and b'"log_history"' not in first_line:
        _read_lines(source, records)
    else:
        _read_document(source.data[opening.end() :].decode(errors="replace"), records)
    return records.runs()


def _read_lines(source: Source, records: Records) -> None:
    with suppress(json.JSONDecodeError, RecursionError):  # damage is reported below
        first = islice(filter(str.strip, source.lines()), 2)
        _check_kind(source.name, [_DECODER.decode(line) for line in first])
    for number, line in enumerate(source.lines(), 1):
        line = line.strip()
        if not line.startswith("{"):
            if '":' in line:
                records.warn(f"Line {number} is not a JSON object; skipped.")
            continue
        try:
            record, rest = _decoded(line)
        except (ValueError, RecursionError):
            _salvage(line, records, f"Line {number}")
            continue
        _add(record, records)
        if "{" in rest:
            records.warn(f"Line {number} goes on after its JSON object; the rest was skipped.")


def _read_document(text: str, records: Records) -> None:
    try:
        document, rest = _decoded(text)
    except (ValueError, RecursionError):
        document, rest = None, ""
    if document is None or "{" in rest:
        history = re.search(r'"log_history":\s*\[([^\]]*)', text)
        for number, match in enumerate(_FLAT_OBJECT.finditer(history[1] if history else text), 1):
            _salvage(match[0], records, f"Record {number}")
        return
    if isinstance(document, dict):
        document = document.get("log_history", [document])
    document = document if isinstance(document, list) else []
    _check_kind(records.name, document[:2])
    for record in document:
        if isinstance(record, dict):
            _add(record, records)


def _decoded(text: str) -> tuple[Any, str]:
    """The first JSON value, in which trailing commas are forgiven, and the text after it."""
    try:
        value, end = _DECODER.raw_decode(text)
    except ValueError:
        text = _TRAILING_COMMA.sub("", text)
        value, end = _DECODER.raw_decode(text)
    return value, text[end:]


def _salvage(text: str, records: Records, where: str) -> None:
    """Keep the whole numbers of an object that does not parse, if its step is among them."""
    wrapped = any(f'"{wrapper}"' in text for wrapper in _WRAPPERS)
    if text.count("{") > (2 if wrapped else 1):
        records.warn(f"{where} is not valid JSON; skipped.")  # nested, or two records run together
        return
    if "}" in text:
        records.warn(f"{where} is not valid JSON; kept the numbers that could be read.")
    add_trainer_record(records, numeric_pairs(text, records, where))


def _add(record: dict[str, Any], records: Records) -> None:
    if set(map(type, record.values())) != {float}:
        flat = _flattened(record, "", depth=8)
        # Strict JSON has no NaN, so verl writes null. But a mostly null row is a sparse table's.
        sparse = "data" not in record and 2 * list(flat.values()).count(None) > len(flat)
        record = {
            k: math.nan if v is None else v for k, v in flat.items() if v is not None or not sparse
        }
    add_trainer_record(records, record)


def _flattened(record: dict[str, Any], prefix: str, depth: int) -> dict[str, float | None]:
    """The numbers and nulls of nested objects, under keys joined by slashes."""
    flat: dict[str, float | None] = {}
    for key, value in record.items():
        if value is None or type(value) is float:
            flat[prefix + key] = value
        elif isinstance(value, str) and (number := _number(key, value)) is not None:
            flat[prefix + key] = number
        elif isinstance(value, dict) and depth:
            inner = "" if not prefix and key in _WRAPPERS else f"{prefix}{key}/"
            flat |= _flattened(value, inner, depth - 1)
    return flat


def _number(key: str, text: str) -> float | None:
    return to_count(text) if "step" in key and "/" in text else to_number(text)


def _check_kind(name: str, first: list[Any]) -> None:
    """Refuse what is no log, by its first two records."""
    first = [record for record in first if isinstance(record, dict)]
    refuse_samples(name, first)
    if len(first) == 1 and are_settings(_flattened(first[0], "", depth=8)):
        raise UserError(
            f"{name} is one JSON object with no step, reward or loss: settings or a tokenizer, "
            "not a log. Give a run's folder, its metrics.jsonl or its trainer_state.json."
        )
