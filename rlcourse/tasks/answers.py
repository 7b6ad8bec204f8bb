"""Comparing a completion's final answer with a reference: as numbers, as maths, or as text."""

import ast
import re
from collections.abc import Mapping
from contextlib import suppress
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

from rlcourse.tasks import algebra
from rlcourse.tasks.extraction import (
    LONGEST,
    find_answer,
    marked_answer,
    number_after_hashes,
    outside_reasoning,
)
from rlcourse.tasks.numbers import NUMBER, parse_number, split_unit, undressed

_WRAPPED = re.compile(r"\$+([^$]+)\$+|\\\((.+)\\\)|\\\[(.+)\\\]|\*\*(.+)\*\*|`(.+)`|\"(.+)\"")
_CHOICE = re.compile(r"\(([A-Za-z])\)|\(?([A-Z])[.)](?: [^()]*)?")  # (C), or C) Paris
_COMMANDS = re.compile(r"\\(?:begin|end)\{\w+\}|\\[a-zA-Z]+|sqrt|a?(?:sin|cos|tan)|log|exp")
_SIGNS = re.compile(r"[\d\\+*/^=<>π∞√]|^(?:[a-z] ?)?- ?[a-z]\b")  # of maths, as in p - q
_CODES = re.compile(r"\d+([-/.])\d+\1\d+|\d+:\d\d(?!\d).*|[A-Z]+-?\d+\w*")  # dates, times, B12
_OPERATOR = r"[-+*×÷]|\\(?:times|cdot|div)"
_SUM = re.compile(rf"(?=.*[\d)}}] *(?:{_OPERATOR}))(?:{_OPERATOR}|[\d.,/(){{}} ]|\\[dt]?frac)+")
_NUMBERS = re.compile(r"-?\d+(?:,-?(?:0|[1-9]\d*))+")  # a list, which 1,000 cannot be
_SPREADSHEET_ERROR = re.compile(r"#(?:DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!)|#{3,}|nan")


class Answer(NamedTuple):
    """An answer, tidied. `value` is its text without a unit."""

    text: str
    value: str
    unit: str | None
    number: Fraction | None

    @property
    def kind(self) -> str:
        """One of "number", other "maths", and "text"."""
        if self.number is not None:
            return "number"
        bare = _COMMANDS.sub(" ", self.value)
        wordy = re.search(r"[^\W\d_]{4}", bare) or not _SIGNS.search(self.value)
        return "text" if wordy or _CODES.fullmatch(self.value) else "maths"

    @property
    def maths(self) -> str:
        """The value, for a reader of LaTeX."""
        return self.value if self.number is None else str(self.number)

    @property
    def key(self) -> Fraction | str:
        """Equal for answers that differ only in dress, case and spacing."""
        return " ".join(self.text.casefold().split()) if self.number is None else self.number


def matches(text: str, reference: Any) -> bool:
    """Whether a completion's final answer is the reference's, or one of a list of references."""
    return any(_same(answer_in(text, wanted.kind), wanted) for wanted in accepted(reference))


def final_answer(text: str, *, strict: bool = False) -> Fraction | None:
    """The number that a completion gives as its answer, if it gives a plain number.

    Strict: the number straight after the last `####`. Lenient: the last answer marked by `####`,
    `\\boxed{}`, `<answer>` tags or an `Answer:` line; failing that, the last number. Reasoning in
    `<think>` tags is left out.
    """
    return parse_number(number_after_hashes(text)) if strict else answer_in(text, "number").number


def is_correct(text: str, answer: object, *, strict: bool = False) -> bool:
    """Whether the completion's final answer equals `answer` as a number."""
    numbers = [wanted.number for wanted in accepted(answer)]
    if not numbers or None in numbers:
        raise ValueError(f"The reference answer {answer!r} is not a number.")
    return final_answer(text, strict=True) in numbers if strict else matches(text, answer)


def answer_in(text: str, kind: str) -> Answer:
    """A completion's final answer, where the reference is of that kind."""
    return _tidied(find_answer(text, kind), kind == "number")


def accepted(reference: Any) -> list[Answer]:
    """The answers that a reference accepts: each in a list, or the last of a worked solution."""
    return [_wanted(str(each)) for each in _listed(reference) if not why_unusable(each)]


def why_unusable(reference: Any) -> str | None:
    """Why no completion could match the reference, if none could."""
    if isinstance(reference, Mapping):
        return "is a mapping"
    each = _listed(reference)
    if not each:
        return "is an empty list"
    if each[0] is not reference:  # it is a list
        return next(filter(None, map(why_unusable, each)), None)
    text = "" if reference is None else str(reference).strip()
    if _SPREADSHEET_ERROR.fullmatch(text.replace("NaN", "nan")):
        return f"is {text}, a missing value"
    if re.search(r"[\x08\f]|\t(?:imes|ext|heta)|\right", str(reference)):
        return "has LaTeX whose backslashes JSON took for escapes (write \\\\frac)"
    return None if _wanted(text).text else "is empty"


def _listed(reference: Any) -> list[Any]:
    """A list as it is, or as a CSV cell holds one. [1, 2] without quotes is an interval."""
    if isinstance(reference, str) and reference.startswith(("['", '["')) and len(reference) < 1e5:
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            reference = ast.literal_eval(reference)
    reference = reference.tolist() if hasattr(reference, "tolist") else reference
    return list(reference) if isinstance(reference, list | tuple | set) else [reference]


@lru_cache(maxsize=4096)
def _wanted(reference: str) -> Answer:
    text = outside_reasoning(reference)
    return _tidied(marked_answer(text, "text") or text, False)


@lru_cache(maxsize=4096)
def _tidied(text: str, for_number: bool) -> Answer:
    if len(text) > LONGEST:
        return Answer(text.strip().removesuffix("."), "", None, None)
    number = parse_number(text)
    if number is not None and "%" not in text:
        return Answer(text.strip(), text.strip(), None, number)
    text = " ".join(
        re.sub(r"\\(?:left|right)(?![a-z])|\\displaystyle", "", undressed(text)).split()
    )
    while wrapped := _WRAPPED.fullmatch(text := text.removesuffix(".").strip()):
        text = "".join(wrapped.groups(""))
    if choice := _CHOICE.fullmatch(text):
        text = choice[1] or choice[2]
    value, unit = split_unit(_only_result(text) if for_number else text)
    if re.search(r"(?i)\d ?[ap]\.?m\b", text):
        value = text
    return Answer(text, value, unit, parse_number(value))


def _only_result(text: str) -> str:
    """The 7 of "x = 7", of "3 + 4 = 7" and of "She has 7 eggs". Not that of "2x + 1 = 7"."""
    left, equals, right = text.rpartition("=")
    if (
        equals
        and "," not in left
        and re.fullmatch(r"[^\W\d][\w{} ]*(?:=.*)?|[^a-zA-Z]*", _COMMANDS.sub(" ", left))
    ):
        return right.strip()
    sentence = re.fullmatch(
        rf"(?:[^\W\d_]+[,:]? )+[*$]*(?P<number>{NUMBER.pattern})[*$]*(?P<rest>[^\d\\]*)", text
    )
    if (
        sentence
        and re.match(r"[^\W\d_]{2}", text)
        and not re.search(r"\b(?:not|sqrt|root|log|ln|sin|cos|tan|minus|negative)\b", text)
    ):
        return sentence["number"] + sentence["rest"]
    return text


def _same(given: Answer, wanted: Answer) -> bool:
    if given.unit and wanted.unit and given.unit != wanted.unit:
        return False
    if given.key == wanted.key:
        return True
    if wanted.number is not None:
        if given.number is None and _NUMBERS.fullmatch(given.value):
            return False  # 1,2 is two answers, and not 1.2
        if given.number is not None or _SUM.fullmatch(given.value):
            return False  # "37 + 48" restates a problem, and does not answer it
    if "text" in (given.kind, wanted.kind):
        return given.text.partition("=")[2].strip().casefold() == wanted.key
    if wanted.number is None and _NUMBERS.fullmatch(given.value):
        return algebra.equal(given.value.replace(",", ", "), wanted.maths)  # 100,200 may be two
    return algebra.equal(given.maths, wanted.maths)
