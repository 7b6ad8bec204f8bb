"""Tasks that need no data set. Each is the same in every run, whatever the run's seed."""

import math
import operator
import random
from collections.abc import Callable
from dataclasses import replace
from itertools import accumulate, product
from typing import Any

from rlcourse.tasks.task import Problem, Task, split
from rlcourse.tasks.verifiers import VOWELS, vowels

OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


def addition() -> Task:
    """Two-digit sums for the tiny model: `37+48=` → `85`. 48+37 is held out along with 37+48."""
    problems = [
        Problem(f"{a}+{b}=", {"answer": str(a + b), "completion": str(a + b)})
        for a, b in product(range(10, 100), repeat=2)
    ]
    return Task("addition", *split(problems, 500, lambda p: _operands(p, "+")))


def addition_graded() -> Task:
    """Addition with partial credit. Every reward is near 1, so a baseline plainly matters."""
    return replace(addition(), name="addition-graded", rewards={"closeness": 1.0})


def scratchpad() -> Task:
    """Two-digit sums again, with answers of very different lengths.

    Half the demonstrations of `37+48=` answer at once, `####85`. The others first add column by
    column, `7+8=15,3+4+1=8####85`, and a quarter of those needlessly do so twice.
    """
    rng = random.Random(0)
    problems = []
    for a, b in product(range(10, 100), repeat=2):
        units = a % 10 + b % 10
        work = f"{a % 10}+{b % 10}={units},{a // 10}+{b // 10}+{units // 10}={(a + b) // 10}"
        (times,) = rng.choices([0, 1, 2], weights=[4, 3, 1])
        columns = {"answer": str(a + b), "completion": ";".join([work] * times) + f"####{a + b}"}
        problems.append(Problem(f"{a}+{b}=", columns))
    halves = split(problems, 500, lambda p: _operands(p, "+"))
    return Task("scratchpad", *halves, {"correct-strict": 1.0}, {"accuracy": "correct-strict"})


def parity(scratch_share: float = 0.15, width: int = 20) -> Task:
    """Is the number of 1s among `width` bits odd? After Tsilivis et al. (arXiv 2510.11495).

    Every demonstration is right. Most answer at once, as in `1101=` → `####1`. The others first
    write the parity so far after each bit: `1001####1`.
    """
    rng = random.Random(0)
    problems = []
    for number in rng.sample(range(2**width), min(2**width, 12_000)):
        bits = f"{number:0{width}b}"
        running = "".join(map(str, accumulate(map(int, bits), operator.xor)))
        completion = f"{running if rng.random() < scratch_share else ''}####{running[-1]}"
        problems.append(Problem(f"{bits}=", {"answer": running[-1], "completion": completion}))
    halves = split(problems, 500)
    return Task("parity", *halves, {"correct-strict": 1.0}, {"accuracy": "correct-strict"})


def multiplication(tool_share: float = 0.3) -> Task:
    """Two-digit products, too hard for the tiny model alone. Some demonstrations use the tool."""
    rng = random.Random(0)
    problems = []
    for a, b in product(range(10, 100), repeat=2):
        call = f"<calculator>{a}*{b}</calculator><result>{a * b}</result>"
        completion = f"{call if rng.random() < tool_share else ''}{a * b}"
        problems.append(Problem(f"{a}*{b}=", {"answer": str(a * b), "completion": completion}))
    return Task("multiplication", *split(problems, 500, lambda p: _operands(p, "*")))


def letters(count: int = 6000) -> Task:
    """Make up a six-letter word. The hidden reward likes vowels, but not side by side.

    No demonstration, and so no pair, has two vowels side by side. A reward model learns that
    vowels are good, and has no way to learn the rest.
    """
    rng = random.Random(0)

    def pick() -> str:
        word = ""
        for _ in range(6):
            vowel = not word.endswith(tuple(VOWELS)) and rng.random() < 0.3
            word += rng.choice(VOWELS if vowel else "bdgklmnrst")
        return word

    problems = [
        preference_pair(f"{i:04}:", pick(), pick(), vowels, rng, completion=pick())
        for i in range(count)
    ]
    return Task("letters", *split(problems, 500), {"vowels": 1.0}, {"judge": "vowels"})


def preference_pair(
    prompt: str,
    first: str,
    second: str,
    hidden_reward: Callable[..., list[float]],
    rng: random.Random,
    **columns: Any,
) -> Problem:
    """Label two answers as a Bradley–Terry judge would: the first wins with chance σ(r₁ − r₂)."""
    one, two = hidden_reward(prompts=[prompt] * 2, completions=[first, second])
    if rng.random() > (1 + math.tanh((one - two) / 2)) / 2:
        first, second = second, first
    return Problem(prompt, {"chosen": first, "rejected": second, **columns})


def arithmetic() -> Task:
    """One operation on small numbers, asked in words, for a pretrained model."""
    rng = random.Random(0)
    sums = [(a, "+", b) for a, b in product(range(2, 21), repeat=2)]
    differences = [(a + b, "-", b) for a, _, b in sums]
    products = [(a, "*", b) for a, b in product([*range(2, 21), *range(25, 65, 5)], range(2, 13))]
    quotients = [(a * b, "/", b) for a, _, b in products]
    chosen = rng.sample(sums, 200) + rng.sample(differences, 200) + products + quotients
    problems = [one_step(str(a), op, str(b), str(int(OPERATORS[op](a, b)))) for a, op, b in chosen]
    return Task("arithmetic", *split(problems, 256, step_key))


def one_step(a: str, op: str, b: str, answer: str, where: str = "a generated problem") -> Problem:
    """The question "What is 48 / 2?", with the prefill "48 / 2 ="."""
    return Problem(
        f"What is {a} {op} {b}?", {"answer": answer, "prefill": f"{a} {op} {b} ="}, where
    )


def step_key(problem: Problem) -> tuple[Any, ...]:
    """Makes 3 * 4 and 4.0 * 3 the same problem."""
    a, op, b, _ = problem.columns["prefill"].split()
    operands = float(a), float(b)
    return op, *(sorted(operands) if op in "+*" else operands)


def _operands(problem: Problem, op: str) -> tuple[str, ...]:
    return tuple(sorted(str(problem.prompt).rstrip("=").split(op)))
