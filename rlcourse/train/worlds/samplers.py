"""From a config to its sampler."""

import os
from pathlib import Path

import torch

from rlcourse.lm import Chat, Sampler, TorchSampler
from rlcourse.lm.loading import model_dtype
from rlcourse.lm.server.process import ServerOptions
from rlcourse.lm.server.sampler import VllmServerSampler
from rlcourse.lm.vllm import VllmSampler
from rlcourse.train.config import Config
from rlcourse.train.hardware.processes import Processes
from rlcourse.train.hardware.split import server_gpus

PREFILL_ROOM = 64  # tokens by which an evaluation may lengthen a prompt


def make_sampler(config: Config, chat: Chat, processes: Processes, *, stop_texts: bool) -> Sampler:
    """`stop_texts` says whether any call will have a `stop`."""
    settings = config.sampler
    if settings.name == "torch":
        return TorchSampler(chat, batch_size=settings.batch_size, device=processes.device)
    if settings.name == "vllm":
        return VllmSampler(
            chat,
            config.model.path,
            max_length=_longest_row(config, chat),
            memory_share=settings.memory_share,
            tensor_parallel=settings.tensor_parallel,
            batch_size=settings.batch_size,
            stop_texts=stop_texts,
            device=processes.device,
        )
    gpus: tuple[str, ...] = ()
    if processes.device.type == "cuda" and settings.url is None:
        gpus = server_gpus(settings, trainers=int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    first_on_node = processes.rank - processes.accelerator.local_process_index
    return VllmServerSampler(
        chat,
        server_options(config, chat, processes.device, gpus),
        Path(config.out or "."),
        url=settings.url,
        timeout=settings.timeout,
        batch_size=settings.batch_size,
        rank=processes.rank,
        leader=0 if settings.url else first_on_node,
        gather=processes.gather,
    )


def server_options(
    config: Config, chat: Chat, device: torch.device, gpus: tuple[str, ...]
) -> ServerOptions:
    """The server that a config needs, on these GPUs."""
    return ServerOptions(
        config.model.path,
        model_dtype(config.model.precision, device, config.model.path),
        _longest_row(config, chat),
        gpus,
        config.sampler.tensor_parallel,
        config.sampler.memory_share,
    )


def _longest_row(config: Config, chat: Chat) -> int:
    longest_prompt = config.data.max_prompt_tokens + PREFILL_ROOM
    return min(longest_prompt + config.longest_completion, chat.context)
