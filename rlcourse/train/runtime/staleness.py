"""Stale batches: training on what was sampled some steps ago, as asynchronous trainers do."""

from collections import deque
from collections.abc import Callable
from pathlib import Path
from statistics import fmean

import torch

from rlcourse.core import Batch
from rlcourse.train.hardware.processes import Processes
from rlcourse.train.worlds.world import Overlap

FILE = "waiting.pt"


class Delay:
    """A queue of `lag` batches. The first step fills it, so the lag grows from 0 to `lag`.

    It imitates overlap for a sampler that takes turns with the trainer, and saves no time.
    """

    def __init__(self, lag: int, gather: Callable[[], Batch]) -> None:
        self.lag, self.gather = lag, gather
        self.waiting: deque[Batch] = deque()

    def __call__(self, fresh: Batch) -> Batch:
        """The batch that has waited longest, in exchange for a fresh one."""
        self.waiting.append(fresh)
        while len(self.waiting) <= self.lag:
            self.waiting.append(self.gather())
        return self.waiting.popleft()

    def save(self, checkpoint: Path) -> None:
        """Add the waiting batches to a checkpoint."""
        if self.waiting:
            with (checkpoint / FILE).open("wb") as file:
                torch.save([vars(batch) for batch in self.waiting], file)

    def load(self, checkpoint: Path) -> None:
        """Take them back."""
        if (checkpoint / FILE).exists():
            self.waiting = deque(Batch(**fields) for fields in torch.load(checkpoint / FILE))


def overlap_metrics(
    overlap: Overlap, batch: Batch, steps_done: int, processes: Processes
) -> dict[str, float]:
    """How stale a batch was for weights that had trained `steps_done` steps, and who waited."""
    each = processes.gather([overlap.take_metrics()])
    metrics = {
        "sampler/trainer_wait": max(mine["sampler/trainer_wait"] for mine in each),
        "sampler/server_wait": fmean(mine["sampler/server_wait"] for mine in each),
        "sampler/dropped_groups": sum(mine["sampler/dropped_groups"] for mine in each),
    }
    if batch.versions is None:  # a user's `gather` has made a batch of its own
        return metrics
    lags = steps_done - batch.versions[batch.mask]
    has_later_version = (batch.versions > batch.versions[:, :1]) & batch.mask
    return metrics | {
        "sampler/lag": int(lags.max()),
        "sampler/lag_mean": float(lags.float().mean()),
        "sampler/mixed_versions": float(has_later_version.any(-1).float().mean()),
    }
