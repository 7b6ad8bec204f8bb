"""The processes of a run, on accelerate. With one process, nothing here does anything."""

import math
import os
import sys
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np
import torch
from accelerate import Accelerator, DistributedType, InitProcessGroupKwargs
from accelerate.utils import broadcast_object_list, gather_object, set_seed
from torch import Tensor, nn

from rlcourse.core import Batch, Collector
from rlcourse.errors import UserError
from rlcourse.train.config import Config
from rlcourse.train.config.conflicts import conflicts

T = TypeVar("T")
PATIENCE = timedelta(hours=2)  # one process may sample for far longer than another


class Processes:
    """Who we are among the processes, and the few ways in which they talk."""

    def __init__(self, config: Config) -> None:
        waiting = InitProcessGroupKwargs(backend=None, timeout=PATIENCE)
        # Precision is the policy's affair, and the loss is already scaled for accumulation.
        self.accelerator = Accelerator(
            mixed_precision="no", gradient_accumulation_steps=1, kwargs_handlers=[waiting]
        )
        self.count, self.rank = self.accelerator.num_processes, self.accelerator.process_index
        self.is_main = self.rank == 0
        self.sharded = self.accelerator.distributed_type == DistributedType.FSDP
        if self.sharded:  # or transformers leaves the weights empty on all but the main process
            os.environ["FSDP_CPU_RAM_EFFICIENT_LOADING"] = "False"
        self.device = self._choose_device(config)
        self._check_launch(config)

    def prepare(self, module: nn.Module, *, trained: bool = True) -> nn.Module:
        """Place a module, and wrap it for DDP or shard it for FSDP2."""
        if self.sharded:
            return self._shard(module)
        module.to(self.device)
        return self.accelerator.prepare_model(module) if trained and self.count > 1 else module

    def release(self) -> None:
        """Let go of the models of a finished run, so that the next stage has the memory."""
        if self.count > 1 or self.device.type == "cuda":
            self.accelerator.free_memory()

    def gather(self, items: Sequence[T]) -> list[T]:
        """Everyone's items, in rank order."""
        return gather_object(list(items)) if self.count > 1 else list(items)

    def sum(self, tensor: Tensor) -> Tensor:
        """The sum of everyone's tensor."""
        if self.count == 1:
            return tensor
        return self.accelerator.reduce(tensor.to(self.device), "sum").cpu()

    def map(self, function: Callable[[list[Any]], list[T]], items: Sequence[Any]) -> list[T]:
        """`function(items)`, with the work shared out. Every process gets equally many items."""
        share = math.ceil(len(items) / self.count)
        mine = [items[min(self.rank * share + i, len(items) - 1)] for i in range(share)]
        return self.gather(function(mine))[: len(items)]

    def on_main(self, function: Callable[[], T]) -> T:
        """Call once, on the main process. All get its result, or all raise its `UserError`."""
        if self.count == 1:
            return function()
        outcome: list[Any] = [None]
        if self.is_main:
            try:
                outcome = [function()]
            except UserError as error:
                outcome = [error]
        (result,) = broadcast_object_list(outcome)
        if isinstance(result, UserError):
            raise result
        return result

    def reseed(self, *key: int, same: bool = False) -> None:
        """Seed every generator from `key`, and from the rank unless all are to draw the `same`.

        Each phase of each step starts so, and so a resumed run needs no saved generator.
        """
        words = [*key, 0 if same else self.rank + 1]
        set_seed(int(np.random.SeedSequence(words).generate_state(1)[0]))

    def _choose_device(self, config: Config) -> torch.device:
        available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available()}
        if not available.get(config.device, True):
            raise UserError(f"device={config.device}, but torch finds no such device here.")
        if self.count > 1 or self.sharded:
            given = self.accelerator.device
            return torch.device("cpu") if given.type == "cpu" else given
        if config.device == "auto":
            return torch.device("cuda" if available["cuda"] and not config.is_gym else "cpu")
        return torch.device(config.device)

    def _check_launch(self, config: Config) -> None:
        launched = config.processes or int(os.environ.get("WORLD_SIZE", self.count))
        if launched != self.count:
            raise UserError(
                f"This run should have {launched} processes, but this one is 1 of {self.count}. "
                "Put scale/launch.sh in place of `rlcourse train`, or use `accelerate launch "
                "--multi_gpu --num_processes N -m rlcourse train …` and, on CPUs, "
                "ACCELERATE_USE_CPU=true."
            )
        wanted = config.strategy == "fsdp2" or os.environ.get("ACCELERATE_USE_FSDP") == "true"
        if wanted and not (self.sharded and self.accelerator.is_fsdp2):
            raise UserError(
                "FSDP2 was asked for, but this launch would not shard with it. It needs GPUs, and "
                "an accelerate config with distributed_type: FSDP and fsdp_version: 2."
            )
        if config.strategy == "ddp" and self.sharded:
            raise UserError("strategy=ddp, but this launch shards with FSDP.")
        if config.device not in ("auto", self.device.type):
            raise UserError(f"device={config.device}, but this launch runs on {self.device.type}.")
        if problem := next(conflicts(config, self.count), None):
            raise UserError(problem)

    def _shard(self, module: Any) -> nn.Module:
        from torch.distributed.fsdp import MixedPrecisionPolicy
        from torch.distributed.tensor import DTensor

        plugin = self.accelerator.state.fsdp_plugin
        plugin.cpu_ram_efficient_loading = False
        plugin.mixed_precision_policy = MixedPrecisionPolicy(
            getattr(module, "dtype", torch.float32), torch.float32, cast_forward_inputs=False
        )
        # accelerate 1.15 shards a model only beside an optimiser. Ours is made afterwards.
        module, _ = self.accelerator.prepare(module, torch.optim.SGD(module.parameters()))
        if not all(isinstance(parameter, DTensor) for parameter in module.parameters()):
            raise UserError("FSDP2 left some weights unsharded. Check the accelerate config.")
        return module


def leave() -> None:
    """End the process group in good order. Only when all have finished: it waits for the others."""
    if _grouped():  # a launcher ends every process once one exits with a status, even the speaker
        sys.stdout.flush()
        # Not a gather: if gloo's thread frees Python's tensors while Python exits, it aborts.
        torch.distributed.barrier()
    if engines := sys.modules.get("rlcourse.lm.vllm"):
        engines.shut_down()
    if _grouped():
        torch.distributed.destroy_process_group()


def _grouped() -> bool:
    return torch.distributed.is_available() and torch.distributed.is_initialized()


class PooledCollector:
    """Joins every process's rows, so that all hold the whole batch and compute the same advantages.

    `sampled` keeps all that was collected, also what a recipe then drops, for honest metrics.
    """

    def __init__(self, collector: Collector, processes: Processes) -> None:
        self.collector, self.processes = collector, processes
        self.sampled: list[Batch] = []

    def collect(self) -> Batch:
        self.sampled.append(self._pool(self.collector.collect()))
        return self.sampled[-1]

    def replay_greedily(self) -> Batch:
        return self._pool(self.collector.replay_greedily())

    def sync(self, policy: Any) -> None:
        self.collector.sync(policy)

    def sleep(self) -> None:
        self.collector.sleep()

    def state_dict(self) -> dict[str, int]:
        return self.collector.state_dict()

    def load_state_dict(self, state: dict[str, int]) -> None:
        self.collector.load_state_dict(state)

    def _pool(self, batch: Batch) -> Batch:
        return Batch.concat(self.processes.gather([batch])) if self.processes.count > 1 else batch
