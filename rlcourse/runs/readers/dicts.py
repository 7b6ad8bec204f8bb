"""Dicts printed to a console, as Hugging Face trainers like TRL do. Matched, never evaluated."""

import re
from collections.abc import Iterator

from rlcourse.runs.readers.numbers import NUMBER, unwrapped
from rlcourse.runs.readers.records import Records, is_evaluation
from rlcourse.runs.readers.source import Source, without_colours, without_prefix
from rlcourse.runs.run import Run

# A number counts only when something closes it, so one that was cut never does.
_PAIR = re.compile(rf"""['"]([^'"\n]{{1,200}}+)['"]: *+['"]?({NUMBER})(?:['"]|\s*+[,}}]|/\d++')""")
_KEY_END = re.compile(r"""['"]:""")
_OPENING = re.compile(r"""\{['"]""")
_LABEL = re.compile(r"(?i)\b(?:step|rollout|perf|eval|iter(?:ation)?)[ =](\d{1,15})[^\d{]{0,12}\{")
_TAIL = re.compile(r"""[\w.+\-'" :]{0,40}\}""")
_METRIC = re.compile(r"""(?:loss|rewards?|epoch|_runtime|[/_](?:mean|kl|acc|accuracy))['"]:""")


def numeric_pairs(text: str, records: Records, where: str) -> dict[str, float]:
    """The `'key': number` pairs of a dict's text. A dict that never closes is reported."""
    text = unwrapped(text)
    if "{" in text and "}" not in text:
        records.cut(where, text.rpartition(",")[2])
    return {key: float(value.replace("−", "-")) for key, value in _PAIR.findall(text)}


def add_trainer_record(records: Records, record: dict[str, float]) -> None:
    """Add one entry of a Hugging Face trainer's log. Its closing totals end the run."""
    if "train_runtime" in record:
        records.finished = True
        return
    if records.finished and not is_evaluation(tuple(record)):
        if not any("loss" in key or "reward" in key for key in record):
            return  # more totals
        records.new_run()
    records.add_dict(record)


def read_dicts(source: Source) -> list[Run]:
    """One record a dict of metrics; dicts of settings and dicts in completions are passed over."""
    if b"{'" not in source.data and b'{"' not in source.data:
        return []
    records, epoch = Records(source), 0.0
    for number, text in _dicts(source):
        if not (_METRIC.search(text) or text.startswith("{'step'")):
            continue
        record = numeric_pairs(text, records, f"Line {number}")
        cut_off = 0 if "}" in text else 1
        if len(record) + cut_off < 0.7 * (text.count("':") + text.count('":')):
            continue  # mostly not numbers
        if record.get("epoch", epoch) < epoch and records.number:
            records.new_run()
        epoch = record.get("epoch", epoch)
        add_trainer_record(records, record)
    return records.runs()


def _dicts(source: Source) -> Iterator[tuple[int, str]]:
    """Each dict's line number and text, joined up where a terminal or `pprint` broke it."""
    start, pieces = 0, list[str]()
    for number, physical in enumerate(source.lines(), 1):
        if not pieces and "{" not in physical:
            continue
        line = without_prefix(without_colours(physical)).strip()
        if pieces and "{" not in line and _carries_on(line):
            pieces.append(line)
        else:
            if pieces:
                yield start, "".join(pieces)
            if label := _LABEL.search(line, 0, line.find("{") + 1):  # as in `step 3: {…}`
                line = f"{{'step': {label[1]}, {line[label.end() :]}"
            *whole, last = ["{'" + text for text in _OPENING.split(line)[1:]] or [""]
            yield from ((number, text) for text in whole if "}" in text)
            start, pieces = number, [last] if last else []
        if pieces and "}" in pieces[-1]:
            yield start, "".join(pieces).partition("}")[0] + "}"
            pieces = []
    if pieces:
        yield start, "".join(pieces)


def _carries_on(line: str) -> bool:
    return bool(_KEY_END.search(line) or _TAIL.fullmatch(line))
