import math
import threading

import pytest

from rlcourse.errors import UserError
from rlcourse.tasks import Problem
from rlcourse.tasks.rewards import Reward, RewardSum

PROBLEMS = [Problem("Q", {"bonus": i}, f"p.csv, row {i}") for i in (2, 3, 4)]


def grade(*rewards, **options):
    return RewardSum(rewards, timeout=1, **options)(PROBLEMS, ["a", "bad", "cc"], [[1], [2], [3]])


def test_weights_none_and_async():
    async def bonus(prompts, completions, bonus, **_):
        return [None, *bonus[1:]]

    length = Reward("length", lambda completions: [len(c) for c in completions])
    assert grade(length, Reward("bonus", bonus, 0.5))["reward"] == [1, 4.5, 4]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (lambda: 1 / 0, "ZeroDivision"),
        (lambda: math.nan, "nan"),
        (lambda: "1", "'1'"),
        (lambda: threading.Event().wait(30), "within 1 s"),
    ],
)
def test_a_failure_names_the_row_and_the_sample_or_scores_zero(fault, cause):
    reward = Reward("mine", lambda completions: [fault() if c == "bad" else 1 for c in completions])
    with pytest.raises(UserError, match=f"p.csv, row 3.*mine.*{cause}.*'bad'"):
        grade(reward)
    numbers = grade(reward, on_failure="zero")
    assert (numbers["reward"], numbers["reward/failures"]) == ([1, 0, 1], [0, 1, 0])


def test_a_wrong_signature_or_result():
    with pytest.raises(UserError, match='needs "solution"'):
        grade(Reward("mine", lambda solution, **_: solution))
    with pytest.raises(UserError, match="must return a list"):
        grade(Reward("mine", lambda **_: 1.0))
