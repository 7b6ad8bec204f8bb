"""The two sides of `benchmarks.grpo_step`. Each runs in its own process and writes its steps."""

import json
import sys
import time
from pathlib import Path
from typing import Any

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
GROUP, TOKENS, LR = 8, 128, 1e-6


def varying_reward(completions: list[Any], **_: Any) -> list[float]:
    """Differs within every group, so that neither trainer has a group to skip."""
    return [float(i % GROUP) for i in range(len(completions))]


def half_silent(completions: list[Any], **_: Any) -> list[float]:
    """Equal throughout every other group."""
    return [reward * (i // GROUP % 2) for i, reward in enumerate(varying_reward(completions))]


def run_ours(job: dict[str, Any]) -> list[dict[str, float]]:
    """Steps of `rlcourse train`, with the default fast paths."""
    from rlcourse.train import train

    reward = f"{__file__}:{job.get('reward', 'varying_reward')}"
    config = {
        "out": job["out"],
        "steps": job["steps"],
        "model": MODEL,
        "recipe": "grpo",
        "data": {"path": job["data"], "held_out": 0, "shuffle": False},
        "reward": {"functions": [reward]},
        "batch": {"prompts": job["prompts"], "group_size": GROUP},
        "sampler": {"max_tokens": TOKENS},
        "optimizer": {"lr": LR},
        "checkpoint_every": None,
    }
    rows = train(config, *job["settings"], progress=False).metrics[1:]
    return [
        {
            "seconds": row["time/step"],
            "tokens": row["length/mean"] * job["prompts"] * GROUP,
            "sampling": row["time/gather"] + row["time/sync"],
        }
        for row in rows
    ]


def run_trl(job: dict[str, Any]) -> list[dict[str, float]]:
    """Steps of TRL's `GRPOTrainer` on the same prompts in the same order."""
    import torch
    from datasets import Dataset
    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    steps: list[dict[str, float]] = []

    def now() -> float:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return time.perf_counter()

    def reward(completion_ids: list[list[int]], **columns: Any) -> list[float]:
        steps[-1] |= {"tokens": sum(map(len, completion_ids)), "sampling": now() - clock.start}
        return varying_reward(**columns)

    class Clock(TrainerCallback):
        def on_step_begin(self, *_: Any, **__: Any) -> None:
            steps.append({})
            self.start = now()

        def on_step_end(self, *_: Any, **__: Any) -> None:
            steps[-1]["seconds"] = now() - self.start

    settings = dict(job["settings"])
    micro = settings.pop("micro")
    args = GRPOConfig(
        output_dir=job["out"],
        max_steps=job["steps"],
        num_generations=GROUP,
        max_completion_length=TOKENS,
        per_device_train_batch_size=micro,
        gradient_accumulation_steps=job["prompts"] * GROUP // micro,
        learning_rate=LR,
        beta=0.0,
        shuffle_dataset=False,
        use_cpu=not torch.cuda.is_available(),
        save_strategy="no",
        report_to="none",
        **settings,
    )
    lines = Path(job["data"]).read_text(encoding="utf-8").splitlines()
    data = Dataset.from_list([json.loads(line) for line in lines])
    clock = Clock()
    GRPOTrainer(MODEL, reward, args, train_dataset=data, callbacks=[clock]).train()
    return steps


def peak_gb() -> float:
    """The most that torch has had in use on the GPU, or else that the process has held in RAM."""
    import torch

    from rlcourse.train.perf import peak_memory_gb

    if torch.cuda.is_available():
        return torch.cuda.max_memory_allocated() / 1e9
    return peak_memory_gb(torch.device("cpu"))


def main() -> None:
    """Run the job given as JSON, and write its steps and peak memory to its `result` file."""
    job = json.loads(sys.argv[1])
    steps = {"ours": run_ours, "trl": run_trl}[job["side"]](job)
    result = {"steps": steps, "peak_gb": peak_gb()}
    Path(job["result"]).write_text(json.dumps(result), encoding="utf-8")


if __name__ == "__main__":
    main()
