"""The built-in reward functions. Like any other, they have TRL's signature."""

from collections.abc import Callable, Hashable, Sequence
from fractions import Fraction
from itertools import pairwise
from typing import Any

from rlcourse.tasks.answers import final_answer, is_correct, parse_number
from rlcourse.text import Text

__all__ = ["closeness", "correct", "correct_strict", "vowels"]

VOWELS = "aeiou"


def final_text(completion: Text) -> str:
    """The model's last turn. A tool's result is not the model's answer."""
    if isinstance(completion, str):
        return completion.rpartition("</result>")[2]
    return completion[-1]["content"]


def given_answer(completion: Text, answer: object) -> Hashable | None:
    """What a completion answers: a number if the reference is one, else its tidied text."""
    text = final_text(completion)
    if parse_number(answer) is not None:
        return final_answer(text)
    return _tidy(text.rpartition("####")[2]) or None


def correct(completions: Sequence[Text], answer: Sequence[Any], **_: Any) -> list[float]:
    """1 for the right final answer in any usual form. Other than numbers must match as text."""
    return [
        float(given_answer(c, a) == (_tidy(str(a)) if parse_number(a) is None else parse_number(a)))
        for c, a in zip(completions, answer, strict=True)
    ]


def correct_strict(completions: Sequence[Text], answer: Sequence[Any], **_: Any) -> list[float]:
    """1 for the right number straight after `####`."""
    pairs = zip(completions, answer, strict=True)
    return [float(is_correct(final_text(c), a, strict=True)) for c, a in pairs]


def answer_format(completions: Sequence[Text], **_: Any) -> list[float]:
    """1 for any number straight after `####`, right or wrong."""
    return [float(final_answer(final_text(c), strict=True) is not None) for c in completions]


def closeness(completions: Sequence[Text], answer: Sequence[Any], **_: Any) -> list[float]:
    """Partial credit: 1 less the relative error. Near misses all score close to 1."""
    scores = []
    for completion, reference in zip(completions, answer, strict=True):
        given, wanted = final_answer(final_text(completion)), parse_number(reference)
        if given is None or wanted is None:
            scores.append(0.0)
        else:
            scale = max(abs(wanted), Fraction(1))
            scores.append(1 - float(min(abs(given - wanted), scale) / scale))
    return scores


def vowels(completions: Sequence[Text], **_: Any) -> list[float]:
    """The hidden reward of `letters`: +1 for each vowel, −2 for each two vowels side by side."""
    words = [[letter in VOWELS for letter in final_text(c)] for c in completions]
    return [float(sum(word) - 2 * sum(map(all, pairwise(word)))) for word in words]


def _tidy(text: str) -> str:
    return " ".join(text.casefold().split()).removesuffix(".")


BUILT_IN_REWARDS: dict[str, Callable[..., Any]] = {
    "correct": correct,
    "correct-strict": correct_strict,
    "format": answer_format,
    "closeness": closeness,
    "vowels": vowels,
}
NEED_ANSWERS = {"correct", "correct-strict", "closeness"}
