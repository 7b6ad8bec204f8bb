"""Finding the final answer in a completion."""

import re
from functools import lru_cache

from rlcourse.tasks.numbers import NUMBER, undressed, with_slashes
from rlcourse.text.messages import split_at_answer

TAIL = 20_000  # a final answer is looked for in this many characters at the end
LONGEST = 1000  # characters of one answer

_MARKERS = re.compile(r"####|\\(?:boxed|fbox) ?\{|\\boxed |<answer>|answer\**:", re.IGNORECASE)
_BEFORE_LABEL = re.compile(r"(?i)(?:\A|\n|[.!?] )[#*> \t]*(?:final )?\Z")  # of "Answer:"
_BOLD = re.compile(r"(?<![\w)])\*\*|\*\*(?![\w(])")  # but not the power in x**2
_MOST_WORDS = 3  # in an answer after "Answer:"; more are the start of an explanation
_REASONING = re.compile(r"<(/?)(?:think|thinking|reasoning)>", re.IGNORECASE)
_HEADING = re.compile(r" (?:\d\. .*|Step \d.*|[^\d\n]*:\**)\n\s*\S")  # "#### 1. Add the eggs"
_STATED = re.compile(r"(?i)\banswer(?: is:?|\**:)\**\s*(\S.*)")
_MATHS = re.compile(r"\$\$?([^$\n]+)\$|\\\((.+?)\\\)|\\\[(.+?)\\\]", re.DOTALL)
# What makes a number a part of something else: 72,5 and 72 + 1 and 7π and 7 or 8 are not 72 or 7.
_FACTOR = r" ?(?:\\(?:pi|sqrt|[dt]?frac|times|cdot|pm)|[π√^]|pi\b|sqrt)|[ixy]\b"
_GOES_ON = re.compile(rf"[,.:]\d| ?[+*×] ?\d|-\d|(?:,| or| and| to) -?\d+(?!\d| ?[a-z])|{_FACTOR}")
_INSIDE = re.compile(
    r"(?:\\sqrt(?:\[\d\])?\{?|sqrt\(|√\(?|\^\{?|\\pm ?|± ?|\}\{|\\pi ?/ ?|π ?/ ?"
    r"|\b(?:sin|cos|tan|log|ln)[ ({]| [<>] |\b[a-z][<>](?<!<[a-z]>)|(?:[≤≥≠]|\\[lgn]eq?) ?"
    r"|[(\[]-?[\d.]+, |\d,)$"
)
_UNIT_POWER = re.compile(r"\b([ck]?m|mm|ft|in|units?)\^\{?[23]\}?")


def outside_reasoning(text: str) -> str:
    """What follows the last `</think>`, up to any `<think>` that never ends."""
    return split_at_answer(text, _REASONING)[1][-TAIL:]


@lru_cache(maxsize=4096)  # several rewards and metrics read the same completion
def find_answer(text: str, kind: str) -> str:
    """The last marked answer outside the reasoning. Failing that, the likeliest one of the `kind`.

    The kind is the reference's: a "number", other "maths", or "text".
    """
    text = outside_reasoning(text)
    if (marked := marked_answer(text, kind)) is not None:
        return marked
    if kind == "number":
        return _last_number(text)
    if stated := _STATED.findall(text):
        text = stated[-1]
    spans = _MATHS.findall(text) if kind == "maths" else []
    return "".join(spans[-1]) if spans else text


def marked_answer(text: str, kind: str) -> str | None:
    """All that the last `\\boxed{}`, `<answer>` tags, `####` or `Answer:` line hold."""
    markers = list(_MARKERS.finditer(text))
    if kind != "number":  # "Answer: Option B" after \boxed{B} only says it again in other words
        markers.sort(key=lambda marker: not marker[0].endswith(":"))
    for marker in reversed(markers):
        rest = text[marker.end() : marker.end() + 2 * LONGEST]
        if marker[0] == "####":
            answer = "" if _HEADING.match(rest) else _after_hashes(rest, kind)
        elif marker[0].endswith(":"):
            opens_line = _BEFORE_LABEL.search(text, max(marker.start() - 40, 0), marker.start())
            answer = _after_label(rest, kind) if opens_line else ""
        elif marker[0].endswith("{"):
            answer = _up_to_closing_brace(rest)
        else:
            answer = re.split(r"(?i)</answer>" if marker[0][0] == "<" else r"[$\n]", rest)[0]
        if answer.strip():
            return answer
    return None


def number_after_hashes(text: str) -> str:
    """The number straight after the last `####` outside the reasoning, or nothing."""
    _, marker, rest = outside_reasoning(text).rpartition("####")
    return _leading_number(rest[: 2 * LONGEST]) if marker else ""


def _after_hashes(rest: str, kind: str) -> str:
    line, _, below = rest.lstrip("#: \t\r\n").partition("\n")
    if kind != "number":
        return line
    if number := _leading_number(rest):
        unit = re.match(
            r" ?(?:%|[a-z]+(?:\^[23])?(?=[\s.*]*$))", undressed(line).partition(number)[2]
        )
        return number + (unit[0] if unit else "")
    if not re.search(r"\w", line):
        return ""
    if not re.match(r"\W*(?!sqrt|pi\b)[^\W\d_]{2}", line.replace("\\", "_")):
        return line
    # Words: a heading, "#### She has $7 left.", or a closing "#### Done!"
    if below.strip():
        return ""
    return _last_number(line) or (line if line.isalpha() else "")


def _after_label(rest: str, kind: str) -> str:
    """The rest of an "Answer:" line, if that is an answer. Base models begin their working so."""
    line = _BOLD.sub("", rest.partition("\n")[0]).strip()
    words = re.findall(r"(?<![\\\w])[^\W\d_]{2,}", line)
    is_working = len(words) > _MOST_WORDS or line.endswith(":") or re.match(r"[^=a-z]*\d ?=", line)
    if is_working or (kind == "number" and not re.search(r"\d|\\", line)):
        return ""
    if kind == "number":
        return _after_hashes(_MATHS.sub(lambda span: "".join(span.groups("")), line), kind)
    return "" if words and kind == "maths" and _MATHS.search(line) else line


def _leading_number(text: str) -> str:
    text = with_slashes(undressed(text)).lstrip("#*: \t\r\n$€£")
    number = NUMBER.match(text)
    return "" if number is None or _GOES_ON.match(text, number.end()) else number[0]


def _last_number(text: str) -> str:
    """The last number; or, if that is only a part of a root, a power or the like, all of that."""
    digit = re.search(r"\d", text[::-1]) if text.isascii() else None
    if digit:  # most of a long text need not be read
        end = len(text) - digit.start()
        text = text[text.rfind("\n", 0, end) + 1 : end + 200]
    text = _UNIT_POWER.sub(r"\1", with_slashes(undressed(text)))
    numbers = list(NUMBER.finditer(text))
    if not numbers:
        return ""
    start, end = numbers[-1].span()
    if not (_INSIDE.search(text[max(start - 12, 0) : start]) or re.match(_FACTOR, text[end:])):
        return numbers[-1][0]
    around = [span for span in _MATHS.finditer(text) if span.start() < start < span.end()]
    if around:
        return "".join(around[0].groups(""))
    before, after = re.split(r"(?<!\\)\b[a-zA-Z]{2,}:?\s|=", text[:start])[-1], text[start:]
    return before + re.split(r"\s[a-zA-Z]{2}|\n", after)[0]


def _up_to_closing_brace(text: str) -> str:
    depth = 1
    for brace in re.finditer(r"\\.|[{}]", text):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return text[: brace.start()]
    return text
