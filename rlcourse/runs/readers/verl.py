"""verl's console: `step:1 - key:value - …` lines, which may be wrapped or cut, amid other text."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from rlcourse.runs.readers.dicts import numeric_pairs
from rlcourse.runs.readers.numbers import NUMBER, looks_cut, to_number, unwrapped
from rlcourse.runs.readers.records import Records
from rlcourse.runs.readers.source import Source, without_colours, without_prefix
from rlcourse.runs.run import Run

_ANYWHERE = re.compile(rb"step:\d+ - [^\s:]{1,200}:|(?:Initial|Final) validation metrics")
_STEP = re.compile(r"(?<![\w/])step:(\d{1,15}) - ")
_VALIDATION = re.compile(r"(Initial|Final) validation metrics")
_SEPARATOR = re.compile(r" - ?|- ")  # wrapping can lose the space on either side
_METRIC_TEXT = re.compile(r"[\w./@:()+\- ]+")
_NUMBER_END = re.compile(r"[\d.e+\-]+\)?")
_GLUED = re.compile(rf"({NUMBER})(?: |\(|[A-Z][A-Za-z]{{2}})")  # another process wrote straight on
_WIDEST_TERMINAL = 500


@dataclass
class _Line:
    """A logical line, put together from the pieces that a terminal or `pprint` broke it into."""

    label: str  # a step's number, "Initial" or "Final"
    pieces: list[str]
    width: int  # of its first piece, prefix included
    full: bool = True  # whether its last piece reaches that width
    abrupt: bool = False  # whether the file ends in it

    def takes(self, line: str) -> bool:
        """Append the next physical line, if it carries this one on."""
        if self.label.isdigit():
            piece, carries_on = line, self._wraps_into(line)
        else:
            piece = without_prefix(line).strip()
            carries_on = "}" not in self.pieces[-1] and piece[:1] in ('"', "'")
            piece = _unquoted(piece)
        if carries_on:
            self.pieces.append(piece)
            self.full = len(line) >= self.width - 2
        return carries_on

    def _wraps_into(self, line: str) -> bool:
        if not (self.full and 40 <= self.width <= _WIDEST_TERMINAL and len(line) <= self.width + 2):
            return False
        if not _METRIC_TEXT.fullmatch(line) or " pid=" in line:
            return False
        unfinished = to_number(unwrapped(self.pieces[-1].rpartition(":")[2])) is None
        one_word = " " not in line.strip() and (unfinished or len(self.pieces) > 1)
        return one_word or ("- " in line and ":" in line) or bool(_NUMBER_END.fullmatch(line))

    @property
    def may_be_cut(self) -> bool:
        """Whether it ends where the file or a logger's buffer does."""
        at_limit = any(n % 500 == 0 or n % 512 == 0 for n in (self.width, self.width + 1))
        return self.abrupt or (at_limit and len(self.pieces) == 1)


class _Steps:
    """Parses step lines, remembering enough of the earlier ones to tell a cut from an end."""

    def __init__(self, records: Records) -> None:
        self.records = records
        self.last_keys = {"perf/throughput"}  # keys known to end a whole line
        self.recent: deque[tuple[tuple[str, ...], list[str]]] = deque(maxlen=5)

    def parse(self, line: _Line) -> tuple[tuple[str, ...], list[float]]:
        closed = "".join(line.pieces)
        text = unwrapped(closed)
        flat = text.replace(" - ", ":").split(":")
        keys, texts = tuple(flat[::2]), flat[1::2]
        try:
            values = list(map(float, texts))
        except ValueError:
            values = []
        if len(values) != len(keys) or len(line.pieces) > 1:
            keys, texts, whole = self._pair_by_pair(line.label, text)
            values = [float(text) for text in texts]
            if not whole:
                return keys, values
        if keys and not closed.endswith(")") and self._last_is_cut(line, keys, texts):
            self.records.cut(f"Step {line.label}", f"{keys[-1]}:{texts[-1]}")
            return keys[:-1], values[:-1]
        self.last_keys.update(keys[-1:])
        self.recent.append((keys, texts))
        return keys, values

    def _pair_by_pair(self, step: str, text: str) -> tuple[tuple[str, ...], list[str], bool]:
        """The numeric pairs, and whether the line ends with one."""
        pairs, parts = {}, _SEPARATOR.split(text)
        for number, part in enumerate(parts, 1):
            key, _, value = part.strip().replace("−", "-").partition(":")
            if glued := _GLUED.match(value):
                value = glued[1]
            whole = to_number(value) is not None
            if whole:
                pairs[key] = value
            elif number == len(parts) and not (value.isalpha() and len(value) > 2):
                self.records.cut(f"Step {step}", part)
            elif any(map(str.isdigit, value)):
                self.records.warn(f"Dropped values of {key[:80]!r} that are not numbers.")
        return tuple(pairs), list(pairs.values()), whole and not glued

    def _last_is_cut(self, line: _Line, keys: tuple[str, ...], texts: list[str]) -> bool:
        neighbours = texts[-7:-1]
        if len(neighbours) == 6 and all(text[-4:-3] == "." for text in neighbours):
            return looks_cut(texts[-1], neighbours)  # older verl prints three decimals
        if keys[-1] not in self.last_keys:
            stops_early = any(len(k) > len(keys) and k[: len(keys)] == keys for k, _ in self.recent)
            signs = [stops_early, line.may_be_cut, len(keys) > 8]
            if signs.count(True) >= 2:
                return True
        if not line.may_be_cut:
            return False
        peers = [t[k.index(keys[-1])] for k, t in self.recent if keys[-1] in k]
        return looks_cut(texts[-1], peers or (neighbours if len(neighbours) > 1 else []))


def read_verl(source: Source) -> list[Run]:
    """Read the step lines, and the validation results printed before and after them."""
    if not any(word in source.data for word in (b"step:", b"validation metrics")):
        return []
    if not _ANYWHERE.search(source.data):
        return []
    records = Records(source)
    steps, initial = _Steps(records), dict[str, float]()
    step, keys = 0, tuple[str, ...]()
    for line in _logical_lines(source):
        if line.label.isdigit():
            step = int(line.label)
            keys, values = steps.parse(line)
            if initial:  # it belongs to this step if that only validates, else to the one before
                if any(key.startswith(("actor/", "critic/")) for key in keys):
                    _add_missing(records, max(step - 1, 0), initial, ())
                else:
                    _add_missing(records, step, initial, keys)
                initial = {}
            records.add(step, keys, values)
        elif line.label == "Initial":
            initial = numeric_pairs("".join(line.pieces), records, "The initial validation")
        else:
            final = numeric_pairs("".join(line.pieces), records, "The final validation")
            _add_missing(records, step, final, keys)
    _add_missing(records, 0, initial, ())
    return records.runs("verl")


def _add_missing(records: Records, step: int, new: dict[str, float], has: tuple[str, ...]) -> None:
    keys = tuple(sorted(new.keys() - has))
    records.add(step, keys, [new[key] for key in keys])


def _logical_lines(source: Source) -> Iterator[_Line]:
    pending: _Line | None = None
    for physical in source.lines():
        if pending is None and "step:" not in physical and "validation m" not in physical:
            continue
        line = without_colours(physical).rstrip()
        started = _start(line)
        if pending and (started or not pending.takes(line)):
            yield pending
            pending = None
        pending = pending or started
    if pending:
        pending.abrupt = source.ends_abruptly or (len(pending.pieces) > 1 and pending.full)
        yield pending


def _start(line: str) -> _Line | None:
    if match := _STEP.search(line):
        return _Line(match[1], [line[match.end() :]], len(line))
    if match := _VALIDATION.search(line):
        return _Line(match[1], [line[match.end() :].removesuffix('"')], len(line))
    return None


def _unquoted(piece: str) -> str:
    """One line of a string that `pprint` split, without its quotes."""
    piece = piece.removesuffix(")")
    return piece[1:-1] if len(piece) > 1 and piece[0] == piece[-1] else piece[1:]
