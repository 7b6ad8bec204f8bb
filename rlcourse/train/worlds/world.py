"""What the loop needs from a gridworld or a language model."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from rlcourse.core import Batch, Collector, Scores

Scorer = Callable[[Batch], Scores]


class Overlap(Protocol):
    """What a run asks of a collector that samples while the trainer trains."""

    def probe(self, count: int) -> Batch:
        """That many short rows from the sampler's newest weights."""
        ...

    def take_metrics(self) -> dict[str, float]:
        """What has happened on this process since the last call."""
        ...


@dataclass
class World:
    """A policy, a collector, and what goes with them."""

    policy: Any  # a torch module that follows `core.Policy`
    collector: Collector
    reference: Callable[[], AbstractContextManager[Scorer]] | None  # lends the frozen first policy
    max_length: int  # of a row
    micro_tokens: int  # the default budget of a forward pass
    # Called with the step, and with a way to score a batch on all processes under the policy.
    evaluate: Callable[[int, Callable[[Batch], Batch]], dict[str, float]]
    save: Callable[[Path | None], None]  # all processes call it; only the main one gets a folder
    describe: Callable[[Batch], list[dict[str, Any]]] | None = None  # rows, for samples.jsonl
    lone_tokens: int = 0  # a larger budget, for a pass that is the only one
    short_of_memory: bool = False  # so freed memory goes back to the system at every turn
    at_step: Callable[[int], None] = field(default=lambda step: None)  # hears of the steps done
    close: Callable[[], None] = field(default=lambda: None)
    teacher: Scorer | None = None
    overlap: Overlap | None = None  # the collector again, if it is of that kind
    marks: dict[str, bool] = field(default_factory=dict)  # what checkpoints say of the weights
