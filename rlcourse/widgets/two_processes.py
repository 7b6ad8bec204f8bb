"""One batch's gradient from several real processes, which talk by gloo on the loopback interface.

Each process runs this file as a script, so it imports little.
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path

import psutil
import torch
from torch import Tensor, distributed, nn

from rlcourse import core
from rlcourse.errors import UserError

__all__ = ["bigram_model", "gradients_from_processes", "token_losses", "work"]

VOCABULARY = 8
PATIENCE_SECONDS = 300


def bigram_model() -> nn.Module:
    """The smallest language model: a row of logits for each previous token, all 0 at first."""
    return nn.Embedding.from_pretrained(torch.zeros(VOCABULARY, VOCABULARY), freeze=False)


def token_losses(model: nn.Module, rows: dict[str, Tensor]) -> Tensor:
    """REINFORCE's loss for each token after a row's first."""
    logp = core.log_probs(model(rows["tokens"][:, :-1]), rows["tokens"][:, 1:])
    return core.reinforce_loss(logp, rows["advantages"])


def work(rows: dict[str, Tensor]) -> dict[str, Tensor]:
    """What each process does with its own rows: a gradient for each way to scale the loss."""
    model, mask = nn.parallel.DistributedDataParallel(bigram_model()), rows["mask"]
    own, whole = mask.sum(), mask.sum()
    distributed.all_reduce(whole)  # now the sum of every process's count
    scales = {
        "its own tokens": (own, 1),
        "all tokens": (whole, 1),
        "all tokens, times processes": (whole, distributed.get_world_size()),
    }
    gradients = {}
    for name, (tokens, factor) in scales.items():
        model.zero_grad()
        loss = core.aggregate(token_losses(model, rows), mask, "token-mean", tokens=int(tokens))
        (loss * factor).backward()  # DDP averages the gradient over the processes in here
        gradients[name] = model.module.weight.grad.clone()
    return gradients


def gradients_from_processes(shares: list[dict[str, Tensor]]) -> list[dict[str, Tensor]]:
    """Start a process for each share of a batch, and return what `work` gave in each."""
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": _loopback()}
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder, processes = Path(name), []
        torch.save(shares, folder / "shares.pt")
        log = stack.enter_context((folder / "log").open("wb"))
        for rank in range(len(shares)):
            command = [sys.executable, "-P", __file__, name, str(rank)]
            process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)
            processes.append(stack.enter_context(process))
            stack.callback(process.kill)
        if not _all_succeed(processes):
            said = (folder / "log").read_text(encoding="utf-8", errors="replace")[-500:]
            raise UserError(f"The processes did not finish. A firewall may be in the way. {said}")
        return [torch.load(folder / f"{rank}.pt") for rank in range(len(shares))]


def _all_succeed(processes: list[subprocess.Popen]) -> bool:
    """Gives up at the first failure, since the others would wait for that process."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        codes = [process.poll() for process in processes]
        if any(codes) or None not in codes:
            return not any(codes)
        time.sleep(0.1)
    return False


def _loopback() -> str:
    """Each system has its own name for the interface."""
    for name, addresses in psutil.net_if_addrs().items():
        if any(each.address == "127.0.0.1" for each in addresses):
            return name
    raise UserError("No network interface has the address 127.0.0.1. Turn the loopback one on.")


def _main(folder: Path, rank: int) -> None:
    shares = torch.load(folder / "shares.pt")
    distributed.init_process_group(
        "gloo",
        store=distributed.FileStore(str(folder / "meeting"), len(shares)),
        rank=rank,
        world_size=len(shares),
        timeout=timedelta(seconds=PATIENCE_SECONDS),
    )
    torch.save(work(shares[rank]), folder / f"{rank}.pt")
    distributed.barrier()
    distributed.destroy_process_group()


if __name__ == "__main__":
    _main(Path(sys.argv[1]), int(sys.argv[2]))
