"""ReTool (Feng et al., 2025): its data sets as verl's recipe uses them, and a twin for a laptop."""

import json
import logging
import random
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from rlcourse.errors import UserError
from rlcourse.tasks.files import column_key, open_dataset
from rlcourse.tasks.task import Problem, Task, distinct, split, without
from rlcourse.text import Messages
from rlcourse.text.messages import Message

log = logging.getLogger(__name__)
ASK_FOR_A_BOX = "\nPut the final answer in \\boxed{}."
SCORING: tuple[Any, Any] = {"retool": 1.0}, {"accuracy": "correct-boxed"}


def retool(
    path: str = "BytedTsinghua-SIA/DAPO-Math-17k", aime: str = "yentinglin/aime_2025"
) -> Task:
    """Competition maths, with AIME held out. The training set repeats each problem many times."""
    answers = defaultdict[str, set[str]](set)
    for row in _rows(path, "prompt", "reward_model"):
        answers[row["prompt"][-1]["content"]].add(str(row["reward_model"]["ground_truth"]))
    train = [_problem(text, min(given), path) for text, given in answers.items() if len(given) == 1]
    if len(train) < len(answers):
        log.warning("%d problem(s) with two answers are left out.", len(answers) - len(train))
    held_out = [_problem(r["problem"], r["answer"], aime) for r in _rows(aime, "problem", "answer")]
    return Task("retool", without(distinct(train), held_out), distinct(held_out), *SCORING)


class _WorkedSolutions(Task):
    """Stored runs hashed these rows with each call written as text, so the hash still does."""

    def fingerprint(self) -> str:
        problems = [
            replace(p, columns={"completion": list(map(_as_text, p.columns["completion"]))})
            for p in self.train
        ]
        return Task(self.name, problems, self.held_out).fingerprint()


def retool_sft(path: str = "JoeYing/ReTool-SFT") -> Task:
    """Worked solutions, whose <code> and <interpreter> spans become tool calls and results."""
    problems = []
    for number, row in enumerate(_rows(path, "messages"), 1):
        asked, solution = (message["content"] for message in row["messages"][-2:])
        question = re.sub("</?answer>", "", asked.rpartition("*user question:*")[2]).strip()
        columns = {"completion": list(_turns(solution))}
        problems.append(Problem(_as_chat(question), columns, f"{path}, row {number}"))
    return _WorkedSolutions("retool-sft", problems, [], {}, {})


def python_sums(tool_share: float = 0.3, solvable: bool = True) -> Task:
    """Three kinds of sum that are too hard for the tiny model, and a line of code for each.

    Some demonstrations run the line, and a few of those twice. If not `solvable`, each reference
    is off by an amount that nothing shows, as if the problems were far too hard.
    """
    rng = random.Random(0)
    hidden = random.Random(1)
    problems = []
    for _ in range(9000):
        a, b = sorted(rng.sample(range(10, 100), 2))
        prompt, code, value = rng.choice(
            [
                (f"{a}x{b}?", f"{a}*{b}", a * b),
                (f"{a}^{b} mod 997?", f"pow({a},{b},997)", pow(a, b, 997)),
                (f"{a}+..+{b}?", f"sum(range({a},{b}+1))", sum(range(a, b + 1))),
            ]
        )
        uses_tool = rng.random() < tool_share
        (calls,) = rng.choices([1, 2], weights=[9, 1])
        work = f"<python>{code}</python><result>{value}</result>" * calls if uses_tool else ""
        answer = value if solvable else value + hidden.randrange(10**5, 10**6)
        problems.append(
            Problem(prompt, {"answer": str(answer), "completion": f"{work}\\boxed{{{value}}}"})
        )
    return Task("python-sums", *split(distinct(problems), 500), *SCORING)


def _rows(path: str, *columns: str) -> Iterator[dict[str, Any]]:
    """These columns, in any letter case. The rows are never all in memory."""
    data = open_dataset(path, None, "train")["train"]
    names = {column_key(name): name for name in data.column_names}
    if missing := [column for column in columns if column not in names]:
        raise UserError(f'{path} has no "{missing[0]}" column (found: {", ".join(names)}).')
    for batch in data.select_columns([names[column] for column in columns]).iter(10_000):
        for values in zip(*(batch[names[column]] for column in columns), strict=True):
            yield dict(zip(columns, values, strict=True))


def _problem(text: str, answer: Any, path: str) -> Problem:
    return Problem(_as_chat(text + ASK_FOR_A_BOX), {"answer": str(answer)}, f"a problem of {path}")


def _as_chat(text: str) -> Messages:
    return [{"role": "user", "content": text}]


def _turns(solution: str) -> Iterator[Message]:
    """A standard conversation, whose calls the model's own chat template will write."""
    *pieces, end = re.split(r"(?s)<code>(.*?)</code>\s*<interpreter>(.*?)</interpreter>", solution)
    for thought, code, result in zip(pieces[0::3], pieces[1::3], pieces[2::3], strict=True):
        code = re.sub(r"^```(python)?|```$", "", code.strip()).strip()
        function = {"name": "code_interpreter", "arguments": {"code": code}}
        call = {"type": "function", "function": function}
        yield {"role": "assistant", "content": thought.strip(), "tool_calls": [call]}
        yield {"role": "tool", "name": "code_interpreter", "content": result.strip()}
    yield {"role": "assistant", "content": re.sub("</?answer>", "", end).strip()}


def _as_text(message: Message) -> Message:
    """The message with its call inside its content, in Qwen2.5's format."""
    text = message["content"]
    for call in message.get("tool_calls", []):
        text += f"\n<tool_call>\n{json.dumps(call['function'], ensure_ascii=False)}\n</tool_call>"
    return {"role": message["role"], "content": text.lstrip()}
