"""The built-in reward functions. Like any other, they have TRL's signature."""

import re
from collections.abc import Hashable, Sequence
from fractions import Fraction
from itertools import pairwise
from typing import Any

from rlcourse.tasks.answers import accepted, answer_in, final_answer, is_correct, matches
from rlcourse.tasks.maze import arrives
from rlcourse.text import Text, Transcript
from rlcourse.text.messages import split_at_answer

__all__ = ["closeness", "correct", "correct_strict", "vowels"]

_TAG = re.compile(r"</?\w+>")  # such as <calculator>, which is one token and no word
_THINK_TAGS = re.compile(r"<(/?)think>")

VOWELS = "aeiou"


def final_text(completion: Text) -> str:
    """The model's answer: its last turn, less any thinking that a prompt had it write there."""
    return split_at_answer(last_turn(completion), _THINK_TAGS)[1]


def last_turn(completion: Text) -> str:
    """The content of the model's last turn. What a tool or a user says is not the model's."""
    if isinstance(completion, Transcript):
        return completion.last_turn
    if isinstance(completion, str):
        return completion.rpartition("</result>")[2]
    own = [message for message in completion if message.get("role", "assistant") == "assistant"]
    return own[-1]["content"] or "" if own else ""


def own_turns(completion: Text) -> int:
    """How many turns the model took."""
    if isinstance(completion, str):
        return getattr(completion, "turns", 1)
    return sum(message.get("role", "assistant") == "assistant" for message in completion)


def given_answer(completion: Text, answer: object) -> Hashable | None:
    """What a completion answers, in a form that is the same for answers that are written alike."""
    kind = next((wanted.kind for wanted in accepted(answer)), "text")
    given = answer_in(final_text(completion), kind)
    return given.key if given.text else None


def correct(completions: Sequence[Text], answer: Sequence[Any], **_: Any) -> list[float]:
    """1 if the whole final answer is the reference: as a number, as LaTeX, or as text."""
    return [float(matches(final_text(c), a)) for c, a in zip(completions, answer, strict=True)]


def correct_strict(completions: Sequence[Text], answer: Sequence[Any], **_: Any) -> list[float]:
    """1 for the right number straight after `####`."""
    pairs = zip(completions, answer, strict=True)
    return [float(is_correct(final_text(c), a, strict=True)) for c, a in pairs]


def correct_boxed(completions: Sequence[Text], answer: Sequence[Any], **_: Any) -> list[float]:
    """1 for the right answer in the last `\\boxed{}`."""
    boxes = [final_text(c).rpartition("\\boxed{")[1:] for c in completions]
    pairs = zip(boxes, answer, strict=True)
    return [float(bool(box) and matches(box + rest, a)) for (box, rest), a in pairs]


def retool(completions: Sequence[Text], answer: Sequence[Any], **_: Any) -> list[float]:
    """ReTool's reward in verl: 1 if right; else −1, and 0.1 for each round of calls up to four."""
    rounds = [own_turns(completion) - 1 for completion in completions]
    pairs = zip(correct_boxed(completions, answer), rounds, strict=True)
    return [1.0 if right else min(-0.6, -1 + 0.1 * calls) for right, calls in pairs]


def answer_format(completions: Sequence[Text], **_: Any) -> list[float]:
    """1 for any number straight after `####`, right or wrong."""
    return [float(final_answer(final_text(c), strict=True) is not None) for c in completions]


def closeness(completions: Sequence[Text], answer: Sequence[Any], **_: Any) -> list[float]:
    """Partial credit: 1 less the relative error. Near misses all score close to 1."""
    scores = []
    for completion, reference in zip(completions, answer, strict=True):
        given = final_answer(final_text(completion))
        numbers = [wanted.number for wanted in accepted(reference) if wanted.number is not None]
        errors = [abs(given - x) / max(abs(x), Fraction(1)) for x in numbers if given is not None]
        scores.append(1 - float(min([*errors, Fraction(1)])))
    return scores


def vowels(completions: Sequence[Text], **_: Any) -> list[float]:
    """The hidden reward of `letters`: +1 for each vowel, −2 for each two vowels side by side."""
    texts = (_TAG.sub("#", final_text(c)) for c in completions)
    words = [[letter in VOWELS for letter in text] for text in texts]
    return [float(sum(word) - 2 * sum(map(all, pairwise(word)))) for word in words]


def maze(
    completions: Sequence[Text], start: Sequence[str], goal: Sequence[str], **_: Any
) -> list[float]:
    """The reward of `maze`: 1 for a legal path that ends at the goal."""
    rows = zip(start, goal, map(final_text, completions), strict=True)
    return [float(arrives(*row)) for row in rows]


NEED_ANSWERS = {"correct", "correct-strict", "correct-boxed", "retool", "closeness", "same-rows"}
