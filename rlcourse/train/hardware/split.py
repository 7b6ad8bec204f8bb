"""Which of a node's GPUs train, and which are set aside for vLLM's server.

`scale/launch.sh` asks how many the server gets: python -m rlcourse.train.hardware.split GPUS CONFIG
"""

import os
import sys

import torch

from rlcourse.errors import UserError
from rlcourse.train.config.loading import load_config
from rlcourse.train.config.schema import SamplerConfig


def server_gpu_count(settings: SamplerConfig, gpus: int, *, trainers: int = 1) -> int:
    """How many of a node's `gpus` the server takes, leaving at least one for each trainer."""
    half = gpus // 2 // settings.tensor_parallel * settings.tensor_parallel
    count = settings.gpus or max(half, settings.tensor_parallel)
    if count + trainers > gpus:
        raise UserError(
            f"sampler=vllm-server needs {count} GPU(s) of its own beside {trainers} for training, "
            f"and this node has {gpus}. Lower sampler.gpus, or share the GPUs with sampler=vllm."
        )
    return count


def server_gpus(settings: SamplerConfig, trainers: int) -> tuple[str, ...]:
    """The GPUs that follow the trainers', as CUDA_VISIBLE_DEVICES names them."""
    count = torch.cuda.device_count()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = listed.split(",")[:count] if listed else [str(i) for i in range(count)]
    return tuple(names[trainers:][: server_gpu_count(settings, count, trainers=trainers)])


def main(gpus: str, source: str, *overrides: str) -> None:
    """Print how many of that many GPUs a config sets aside."""
    sampler = load_config(source, "processes=null", *overrides).sampler
    starts_a_server = sampler.is_server and sampler.url is None
    print(server_gpu_count(sampler, int(gpus)) if starts_a_server else 0)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except UserError as error:
        sys.exit(f"Error: {error}")
