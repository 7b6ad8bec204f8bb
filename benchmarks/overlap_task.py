"""A task whose answers have a long tail of lengths, and a tiny model that has begun to learn it.

The prompt is a number below 40, such as "23?". The model names its last digit and then rambles on,
which here means that it writes dots: "3......". Its teacher rambles for the lengths that lesson 20
makes up, scaled down: log-normal with σ = 1, and cut off at 16 times their median. The teacher
often names a wrong digit, which leaves RL something to learn. The reward ignores the dots.
"""

import json
import random
from pathlib import Path
from typing import Any

import torch

from rlcourse import lm
from rlcourse.train import train

MEDIAN_TOKENS = 16
MOST_TOKENS = 16 * MEDIAN_TOKENS
TEACHER_KNOWS = 0.25  # of its answers; the others are any digit
NUMBERS = range(10, 40)


def names_the_digit(completions: list[str], answer: list[int], **_: Any) -> list[float]:
    """1 for an answer that begins with the right digit."""
    pairs = zip(completions, answer, strict=True)
    return [float(text.startswith(str(digit))) for text, digit in pairs]


@torch.no_grad()
def accuracy(model: Path) -> float:
    """The chance of a right answer, exactly: the mean probability of the right first token."""
    chat, network = lm.Chat.load(model), lm.load_causal_lm(model, fast=False)
    prompts = torch.tensor([chat.prompt_ids(f"{number}?") for number in NUMBERS])
    digits = torch.tensor([chat.encode(str(number % 10)) for number in NUMBERS])
    return float(network(prompts).logits[:, -1].softmax(-1).gather(1, digits).mean())


def prepare(folder: Path) -> dict[str, Any]:
    """Write the data and warm the model up, unless that is done. Gives a run's settings."""
    rng = random.Random(0)
    examples: list[dict[str, Any]] = []
    for _ in range(4000):
        number = rng.choice(NUMBERS)
        dots = min(round(MEDIAN_TOKENS * rng.lognormvariate(0, 1)), MOST_TOKENS - 3)
        digit = number % 10 if rng.random() < TEACHER_KNOWS else rng.randrange(10)
        examples.append({"prompt": f"{number}?", "completion": f"{digit}{'.' * dots}"})
    problems: list[dict[str, Any]] = [
        {"prompt": f"{number}?", "answer": number % 10} for number in NUMBERS
    ]
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in {"examples": examples, "problems": problems}.items():
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")

    # Its heads have 32 dimensions, the fewest that vLLM takes.
    model = {"path": "tiny", "hidden": 128, "layers": 2, "precision": "fp32"}
    warm_up = {
        "model": model,
        "data": {"path": folder / "examples.jsonl", "held_out": 0},
        "recipe": "sft",
        "steps": 500,
        "batch.prompts": 32,
        "sampler.max_tokens": MOST_TOKENS,
        "optimizer": {"lr": 3e-3, "schedule": "linear", "warmup_steps": 20},
        "checkpoint_every": None,
        "device": "cpu",
    }
    warmed_up = train(warm_up, out=folder / "warm-up", progress=False).model
    return {
        "model": {"path": str(warmed_up), "precision": "fp32"},
        "data": {"path": str(folder / "problems.jsonl"), "held_out": 0, "max_prompt_tokens": 8},
        "reward": f"{__file__}:names_the_digit",
        "recipe": {"name": "grpo", "aggregation": "token-mean"},
        "batch": {"prompts": 4, "group_size": 8},
        "sampler": {"max_tokens": MOST_TOKENS},
        "optimizer": {"lr": 3e-4, "schedule": "linear", "warmup_steps": 10},
        "eval": {"split": "train", "problems": 1, "max_tokens": 1, "every": None},  # see `accuracy`
        "checkpoint_every": None,
        "device": "cpu",
    }
