"""Sampling with vLLM, in the trainer's own processes and on its GPUs.

The two take turns with the memory. The engine sleeps through the update, with its weights and
cache discarded, and wakes to the policy's new weights. So it never reads the model's files.

LoRA comes merged, and in bf16 rounded at random. vLLM's own LoRA layers add an adapter's output to
one that is already rounded, which loses a small update just as ordinary merging does (`rounding`).
"""

import atexit
import gc
import importlib.util
import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import torch
import torch.distributed as dist

from rlcourse.errors import UserError, first_line
from rlcourse.lm.chat import Chat
from rlcourse.lm.multimodal import is_multimodal
from rlcourse.lm.pretrained import adapter_base
from rlcourse.lm.sampler import Ending, Sample
from rlcourse.lm.weights import (
    Weights,
    as_on_disk,
    full_weights,
    has_tied_adapted_head,
)

CPU_CACHE_BYTES = 512 << 20

# vLLM's sleep mode allows one engine a process, and shutting it down ends the trainer's process
# group too. So the engine outlives its sampler, and later samplers of the same kind take it over.
_engines: dict[str, Any] = {}


class _Request(NamedTuple):
    ids: list[int]
    max_tokens: int
    seed: int


class VllmSampler:
    """`tensor_parallel` neighbouring processes share one engine, and all must make every call.

    `stop_texts` says whether calls may have a `stop`. The engine lies on `device`, which is by
    default the policy's.
    """

    def __init__(
        self,
        chat: Chat,
        path: str,
        *,
        max_length: int,
        memory_share: float = 0.5,
        tensor_parallel: int = 1,
        batch_size: int | None = None,
        stop_texts: bool = True,
        device: torch.device | None = None,
    ) -> None:
        if importlib.util.find_spec("vllm") is None:
            raise UserError(
                'sampler=vllm needs vLLM and a GPU: pip install ".[scale]" in the rlcourse '
                "folder. Or set sampler=torch."
            )
        self.chat, self.path, self.tensor_parallel = chat, path, tensor_parallel
        self.device = device
        self.sizes: dict[str, Any] = {
            "max_model_len": min(max_length, chat.context),
            "gpu_memory_utilization": memory_share,
            "tensor_parallel_size": tensor_parallel,
        } | ({"max_num_seqs": batch_size} if batch_size else {})
        if tensor_parallel > 1 and stop_texts:
            # Each process has its own scheduler. It frees the rows that meet a stop text in the
            # order of a set of random ids, so their prefix caches would come to differ, then their
            # batches, and they would wait for each other for ever.
            self.sizes["enable_prefix_caching"] = False
        self.llm: Any = None
        self.awake = False

    def sync(self, policy: Any) -> None:
        torch.cuda.empty_cache()  # vLLM cannot use what torch keeps for the next update
        if self.llm is None:
            self.llm = self._engine(policy)
        self.sleep()
        self.llm.wake_up(tags=["weights"])
        self._load(policy)
        self.llm.reset_prefix_cache()  # its keys and values came from the old weights
        torch.cuda.empty_cache()
        self.llm.wake_up(tags=["kv_cache"])  # last, once the whole weights in transit are gone
        self.awake = True

    def sleep(self) -> None:
        if self.awake:
            self.llm.sleep(level=2)
        self.awake = False

    def close(self) -> None:
        self.sleep()

    def sample(
        self,
        prompts: Sequence[Sequence[int]],
        max_tokens: Sequence[int],
        *,
        temperature: float,
        stop: Sequence[str] = (),
    ) -> list[Sample]:
        if not self.awake:
            raise RuntimeError("The sampler has no weights: call sync(policy) first.")
        # Seeds come from torch's generator, which differs by run, step and process.
        seeds = torch.randint(2**62, (len(prompts),)).tolist()
        mine = list(map(_Request, map(list, prompts), max_tokens, seeds))
        requests, start = self._with_neighbours(mine)
        if not requests:
            return []
        outputs = self.llm.generate(
            [{"prompt_token_ids": request.ids} for request in requests],
            [self._parameters(request, temperature, stop) for request in requests],
            use_tqdm=False,
        )
        return [self._read(output.outputs[0]) for output in outputs[start : start + len(mine)]]

    def _engine(self, policy: Any) -> Any:
        """The process's engine, asleep."""
        refuse_tied_adapted_head(policy.model, self.path)
        architecture = _without_storage_details(policy.model.config.to_dict())
        vocabulary = sorted(self.chat.tokenizer.get_vocab().items())
        kind = repr((architecture, vocabulary, policy.dtype, self.sizes))
        if not _engines:
            on_gpu = (self.device or next(policy.parameters()).device).type == "cuda"
            path, options = adapter_base(self.path) or self.path, self.sizes.copy()
            if is_multimodal(policy.model.config):
                options["language_model_only"] = True
            _engines[kind] = _start(path, policy.dtype, on_gpu, options)
        if kind not in _engines:
            raise UserError(
                "This process already has a vLLM engine for another model or other sampler "
                "settings. Run again, which skips finished stages, or set sampler=torch."
            )
        return _engines[kind]

    def _load(self, policy: Any) -> None:
        try:
            _reload(self.llm, as_on_disk(policy.model, full_weights(policy.model, policy.dtype)))
        except (KeyError, ValueError) as error:
            raise UserError(
                f"vLLM and transformers name the weights of {self.path} differently "
                f"({first_line(error)}). Set sampler=torch."
            ) from error

    def _with_neighbours(self, mine: list[_Request]) -> tuple[list[_Request], int]:
        """The requests of all who share the engine, and where ours start among them."""
        if self.tensor_parallel == 1:
            return mine, 0
        from vllm.distributed import get_tp_group

        group = get_tp_group()
        parts: list[Any] = [None] * group.world_size
        dist.all_gather_object(parts, mine, group=group.cpu_group)
        start = sum(map(len, parts[: group.rank_in_group]))
        return [request for part in parts for request in part], start

    def _parameters(self, request: _Request, temperature: float, stop: Sequence[str]) -> Any:
        from vllm import SamplingParams

        return SamplingParams(
            **sampling_parameters(self.chat, request.max_tokens, temperature, stop, request.seed)
        )

    def _read(self, output: Any) -> Sample:
        ids = list(output.token_ids)
        logp = [step[token].logprob for token, step in zip(ids, output.logprobs, strict=True)]
        return Sample(ids, logp, ending_of(self.chat, ids, stopped=output.finish_reason == "stop"))


def sampling_parameters(
    chat: Chat, max_tokens: int, temperature: float, stop: Sequence[str], seed: int
) -> dict[str, Any]:
    """One request's settings, as vLLM names them."""
    return {
        "temperature": temperature,
        "max_tokens": max_tokens,
        "seed": seed,
        "logprobs": 0,  # of the sampled token alone
        "ignore_eos": True,  # the end tokens are ours to name
        "stop_token_ids": chat.stop_ids,
        "stop": list(stop),
        "detokenize": bool(stop),
    }


def ending_of(chat: Chat, ids: list[int], *, stopped: bool) -> Ending:
    """Why an answer ended. To vLLM, an end token and a stop text are both a stop."""
    if ids[-1] in chat.stop_ids:
        return "eos"
    return "stop" if stopped else "length"


def refuse_tied_adapted_head(model: Any, path: str) -> None:
    """vLLM has one weight for both, so it cannot take a change to the head alone."""
    if has_tied_adapted_head(model):
        raise UserError(
            f"{path} ties lm_head to its embeddings, so vLLM cannot adapt the one alone. "
            "Leave lm_head out of model.lora.targets, or set sampler=torch."
        )


def shut_down() -> None:
    """End this process's engine, and with it the process group. For the end of a program."""
    _wake_engines()
    while _engines:
        _engines.popitem()[1].llm_engine.engine_core.shutdown()


def _reload(llm: Any, weights: Weights) -> None:
    """vLLM's own reload, which puts each layer's weights in the order that its kernels want.

    It only logs the weights that it did not get, and these would be garbage after a sleep. So we
    listen to what the model says it has loaded.
    """
    (model,) = llm.apply_model(lambda model: model)
    load_weights, loaded = model.load_weights, set()

    def listening(weights: Weights) -> set[str]:
        loaded.update(load_weights(weights))
        return loaded

    model.load_weights = listening
    try:
        llm.collective_rpc("reload_weights", kwargs={"weights_iterator": weights})
    finally:
        del model.load_weights
    for name, _ in model.named_parameters():
        if name not in loaded and name.replace(".base_layer.", ".") not in loaded:
            raise KeyError(name)


def _without_storage_details(config: dict[str, Any]) -> dict[str, Any]:
    """A run's model has another name and another dtype than the model that it began from."""
    return {
        key: _without_storage_details(value) if isinstance(value, dict) else value
        for key, value in config.items()
        if key not in ("_name_or_path", "dtype")
    }


def _wake_engines() -> None:
    """Sleep releases an engine's GPU memory, and its end would release the same memory again."""
    for llm in _engines.values():
        if llm.llm_engine.is_sleeping():
            gc.collect()
            torch.cuda.empty_cache()
            llm.wake_up()


def _start(path: str, dtype: torch.dtype, on_gpu: bool, sizes: dict[str, Any]) -> Any:
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"  # weights are handed over in memory
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
    os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
    # vLLM keeps the errors of its optional imports, and through their tracebacks every caller's
    # variables, such as the policy. In a thread of its own it has no callers.
    with ThreadPoolExecutor(1) as thread:
        LLM = thread.submit(lambda: importlib.import_module("vllm").LLM).result()
    on_cpu = {
        "enforce_eager": True,
        "enable_chunked_prefill": False,  # on a CPU it fails for requests that have a seed
        "kv_cache_memory_bytes": CPU_CACHE_BYTES,
        "gpu_memory_utilization": 0.01,  # checked against the free RAM, and otherwise unused
    }
    try:
        llm = LLM(
            path,
            dtype=str(dtype).removeprefix("torch."),
            load_format="dummy",
            generation_config="vllm",  # the model's own top_k and penalties must not leak in
            logprobs_mode="processed_logprobs",  # after the temperature
            distributed_executor_backend="external_launcher" if dist.is_initialized() else "uni",
            enable_sleep_mode=on_gpu,
            seed=0,
            **sizes | ({} if on_gpu else on_cpu),
        )
    except ValueError as error:
        if not re.search(r"(?i)gpu.memory.utilization", str(error)):
            raise
        raise UserError(_share_advice(error, sizes["gpu_memory_utilization"])) from error
    finally:
        gc.unfreeze()  # vLLM exempts all that exists from collection, the policy's weights too
    if on_gpu:  # for a program that never shuts down; this runs before vLLM's own exit handler
        atexit.register(_wake_engines)
    llm.sleep(level=2)
    return llm


def _share_advice(error: ValueError, share: float) -> str:
    """vLLM asks for a change to `gpu_memory_utilization`, which is our `sampler.memory_share`."""
    if re.search(r"(?i)\bincreasing\b", str(error)):
        advice = "leaves vLLM too little for its KV cache. Raise it, or lower sampler.max_tokens"
    else:
        advice = "is more than is free beside the trainer. Lower it, or free some of the GPU"
    return f"sampler.memory_share={share} {advice}. ({first_line(error)})"
