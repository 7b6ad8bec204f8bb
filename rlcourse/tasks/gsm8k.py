"""GSM8K (Cobbe et al. 2021), and two tasks made from it."""

import os
import re
from fractions import Fraction
from itertools import product
from pathlib import Path

from rlcourse.errors import UserError
from rlcourse.tasks.answers import is_correct
from rlcourse.tasks.files import Row, read_hub, read_rows, split_file
from rlcourse.tasks.generated import OPERATORS, one_step, step_key
from rlcourse.tasks.numbers import parse_number
from rlcourse.tasks.task import Problem, Task, distinct, split, without

__all__ = ["is_correct"]

HUB_ID = "openai/gsm8k"
INSTRUCTION = 'Let\'s think step by step and output the final answer after "####".'
HOW_TO_SUPPLY = (
    "Give a folder with train.jsonl and test.jsonl (or .parquet), with question and answer "
    "columns, as data=FOLDER or in RLCOURSE_GSM8K. The files are at "
    "https://huggingface.co/datasets/openai/gsm8k and https://github.com/openai/grade-school-math."
)
_STEP = re.compile(r"<<(\d*\.?\d+)([-+*/])(\d*\.?\d+)=(-?\d*\.?\d+)>>")


def gsm8k(path: str | None = None, instruction: str = INSTRUCTION) -> Task:
    """The word problems, scored strictly and leniently."""

    def problem(row: Row) -> Problem:
        solution = row.values["answer"]
        columns = {
            "answer": solution.rpartition("####")[2].strip(),
            "completion": re.sub(r"<<.*?>>", "", solution),
        }
        return Problem(f"{row.values['question']} {instruction}".strip(), columns, row.where)

    train, test = ([problem(row) for row in _read(path, name)] for name in ("train", "test"))
    metrics = {"accuracy": "correct", "accuracy_strict": "correct-strict"}
    return Task("gsm8k", without(train, test), test, {"correct-strict": 1.0}, metrics)


def gsm8k_steps(path: str | None = None) -> Task:
    """The distinct one-operation calculator steps. A step of any test solution is held out."""

    def steps(rows: list[Row]) -> list[Problem]:
        found = [
            one_step(a, op, b, result, row.where)
            for row in rows
            for a, op, b, result in _STEP.findall(row.values["answer"])
            if Fraction(b) and OPERATORS[op](Fraction(a), Fraction(b)) == Fraction(result)
        ]
        return distinct(found, step_key)

    train, test = steps(_read(path, "train")), steps(_read(path, "test"))
    return Task("gsm8k-steps", without(train, test, step_key), test)


def gsm8k_pairs(path: str | None = None) -> Task:
    """Each right model solution against each wrong one, split by question.

    The questions are GSM8K's test set, so a model trained here is barred from GSM8K scores.
    """
    source = Path(_source(path))
    file = source if source.is_file() else source / "example_model_solutions.jsonl"
    if not file.is_file():
        raise UserError(
            "gsm8k-pairs needs example_model_solutions.jsonl, from "
            "https://github.com/openai/grade-school-math. Give its folder as data=FOLDER."
        )
    pairs = []
    for row in read_rows(file):
        attempts = [value for value in row.values.values() if isinstance(value, dict)]
        right = [attempt["solution"] for attempt in attempts if attempt["is_correct"] == 1]
        wrong = [attempt["solution"] for attempt in attempts if attempt["is_correct"] == 0]
        for chosen, rejected in product(right, wrong):
            columns = {"chosen": chosen, "rejected": rejected}
            pairs.append(Problem(row.values["question"] + "\n", columns, row.where))
    held_out = len(distinct(pairs)) // 5
    return Task("gsm8k-pairs", *split(pairs, held_out), rewards={}, metrics={})


def _source(path: str | None) -> str:
    return path or os.environ.get("RLCOURSE_GSM8K") or HUB_ID


def _read(path: str | None, name: str) -> list[Row]:
    source = _source(path)
    try:
        if source == HUB_ID:
            rows = read_hub(HUB_ID, "main", [name])[name]
        elif file := split_file(Path(source), name):
            rows = read_rows(file)
        else:
            raise UserError(f"{source} is not a folder with a {name} file.")
    except UserError as error:
        raise UserError(f"Cannot get GSM8K. {error} {HOW_TO_SUPPLY}") from error
    rows = [Row({key.lower(): v for key, v in row.values.items()}, row.where) for row in rows]
    for values, where, _ in rows:
        _, marker, answer = str(values.get("answer")).rpartition("####")
        if not values.get("question") or not marker or parse_number(answer) is None:
            raise UserError(
                f'{where}: GSM8K has a "question", and an "answer" that ends in "#### NUMBER" '
                f"(found: {', '.join(values)}). For data of your own, set data.task=null."
            )
    return rows
