"""Throughput and memory, for the log."""

import sys
from collections.abc import Sequence

import psutil
import torch

from rlcourse.core import Batch
from rlcourse.train.hardware.gpus import GPUS, gpu_name
from rlcourse.train.learner import Learner


def wait_for(device: torch.device) -> None:
    """Let queued GPU work finish, so that its time goes to the right phase."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def peak_memory_gb(device: torch.device) -> float:
    """The most that this process has held in RAM, or all that is now in use on its GPU.

    torch keeps what a phase needed at its peak, so the end of the phase shows it. torch's own
    count would be wrong here: it includes the memory of a sleeping vLLM, which is free.
    """
    if device.type == "cuda":
        free, total = torch.cuda.mem_get_info(device)
        return (total - free) / 1e9
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset / 1e9
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def throughput(
    learner: Learner, sampled: Sequence[Batch], times: dict[str, float], peak_gb: float
) -> dict[str, float]:
    """Rates are per process. Tokens count every row's prompt and completion, as verl's do."""
    processes = learner.processes
    tokens = sum(int(batch.size.sum()) for batch in sampled)
    mine = peak_gb, learner.trained_tokens
    memory, trained = zip(*processes.gather([mine]), strict=True)
    metrics = {
        "perf/tokens": tokens,
        "perf/tokens_per_second": tokens / sum(times.values()) / processes.count,
        "perf/peak_memory_gb": max(memory),
    }
    # A weight costs 2 FLOPs a token forwards, 2 backwards, and 2 more if it is trained.
    flops = sum(
        p.numel() * (6 if p.requires_grad else 4) for p in learner.world.policy.parameters()
    )
    rate = flops * sum(trained) / times["time/update"] / processes.count
    metrics["perf/tflops"] = rate / 1e12
    if name := gpu_name(processes.device):
        metrics["perf/mfu"] = rate / GPUS[name].flops
    return metrics
