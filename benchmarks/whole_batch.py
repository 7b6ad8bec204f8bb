"""What it costs that every process holds the whole batch.

    python -m benchmarks.whole_batch [--answers 51200] [--tokens 1024] [--json]

One process does what each of eight would do with a GRPO batch, but for the model's passes: it
unpickles and joins the eight shares, finds the advantages, and works out the step's metrics. The
network is left out. Every answer has the full length, which is the worst case.
"""

import argparse
import json
import pickle
import time
from typing import Any

import torch

from benchmarks.hardware import describe_hardware
from rlcourse.core import Batch, Scores, place_at_last
from rlcourse.train import Recipe
from rlcourse.train.reporting.metrics import Updates, sample_metrics
from rlcourse.train.reporting.perf import peak_memory_gb

PROCESSES, GROUP_SIZE, PROMPT_TOKENS = 8, 8, 512
CPU = torch.device("cpu")


def one_share(rows: int, tokens: int) -> Batch:
    """The tensors that a process brings, as a server's collector makes them."""
    mask, rewards = torch.ones(rows, tokens, dtype=torch.bool), torch.rand(rows).round()
    prompt_length, length = torch.full((rows,), PROMPT_TOKENS), torch.full((rows,), tokens)
    return Batch(
        inputs={
            "prompt_ids": torch.randint(150_000, (rows, PROMPT_TOKENS)),
            "prompt_length": prompt_length,
            "response_ids": torch.randint(150_000, (rows, tokens)),
            "response_length": length,
        },
        mask=mask,
        loss_mask=mask,
        rewards=place_at_last(rewards, mask),
        group=torch.arange(rows) // GROUP_SIZE,
        truncated=torch.zeros(rows, dtype=torch.bool),
        size=prompt_length + length,
        shared=prompt_length,
        sampler_logp=-torch.rand(rows, tokens),
        info={"reward": rewards, "length": length.float()},
        versions=torch.zeros(rows, tokens, dtype=torch.int32),
    )


def measure(answers: int, tokens: int) -> dict[str, Any]:
    """Gigabytes and seconds, for one process."""
    recipe = Recipe.named("grpo", max_length=tokens)
    share = one_share(answers // PROCESSES, tokens)
    before, start = peak_memory_gb(CPU), time.perf_counter()
    pickled = pickle.dumps(share)
    sampled = Batch.concat([pickle.loads(pickled) for _ in range(PROCESSES)])
    pooled = time.perf_counter()

    batch = sampled.replace(old_logp=sampled.sampler_logp + 0.01)
    batch = recipe.advantages(recipe.shape(batch))
    updates = Updates(batch, recipe.parts, epochs=1)
    rows = list(range(len(batch)))
    updates.record_pass(0, rows, Scores(batch.old_logp), {"loss/total": torch.zeros(())})
    updates.record_step({"optim/skipped": 0})
    sample_metrics([sampled])
    updates.summary(lambda tensor: tensor)
    return {
        "answers": answers,
        "tokens": tokens,
        "pickled_gb": PROCESSES * len(pickled) / 1e9,
        "peak_gb": peak_memory_gb(CPU) - before,
        "pooling_seconds": pooled - start,
        "other_seconds": time.perf_counter() - pooled,
        "hardware": describe_hardware(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--answers", type=int, default=51_200)
    parser.add_argument("--tokens", type=int, default=1024)
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    found = measure(arguments.answers, arguments.tokens)
    print(json.dumps(found, indent=None if arguments.json else 2))


if __name__ == "__main__":
    main()
