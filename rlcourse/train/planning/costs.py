"""Estimates of what a run costs one GPU, in bytes and seconds.

They count bytes and FLOPs. The rates below are fitted to one model's steps on an H100, which
docs/performance.md sets beside them.
"""

import math
from dataclasses import dataclass
from functools import cached_property

from rlcourse.lm.fast.head import CHUNK_LOGITS
from rlcourse.lm.fast.sampling_copy import FREE_SHARE, MOST_ROWS
from rlcourse.lm.shapes import ModelShape
from rlcourse.train.config import Config
from rlcourse.train.hardware.gpus import GPU_MICRO_TOKENS, Gpu
from rlcourse.train.recipe_parts import RecipeParts, scores_old_policy

FOUR_BIT_BYTES = 1 / 2 + 4 / 64  # of a weight: its 4 bits, and an fp32 scale for every 64
CUDA_BYTES, NCCL_BYTES, VLLM_BYTES = 2e9, 2e9, 4e9  # what each takes beside its tensors
UNUSABLE = 0.1  # the gaps in torch's allocator, as a share of its tensors
# The share of a GPU's peak rate that a pass reaches.
UTILISATION = {"padded": 0.2, "flash": 0.3, "compiled": 0.43, "fp32": 0.5}
# The least time that a layer takes for one new token. vLLM's is a guess.
LAYER_SECONDS = {"eager": 4.7e-4, "graphs": 1.4e-4, "vllm": 2e-4}


@dataclass(frozen=True)
class Costs:
    """A run of a model on some GPUs, with prompts and completions of a mean length.

    A critic, a reference, a teacher and a reward model are taken to have the policy's shape.
    """

    config: Config
    shape: ModelShape
    gpu: Gpu
    prompt_tokens: float
    completion_tokens: float
    longest_prompt: int | None = None  # by default, the config's limit

    @cached_property
    def parts(self) -> RecipeParts:
        return RecipeParts(self.config.recipe)

    @property
    def processes(self) -> int:
        return self.config.planned_processes

    @property
    def rows(self) -> int:
        """In one step's batch."""
        if self.parts.supervised:
            return self.config.batch.prompts * len(self.parts.written_columns)
        return self.config.batch.prompts * self.config.batch.group_size

    @property
    def tokens(self) -> float:
        """In one pass over the batch. The fast paths score a group's prompt once."""
        once = self.config.model.fast and not self.parts.trains_reward_model
        prompts = self.config.batch.prompts if once else self.rows
        return prompts * self.prompt_tokens + self.rows * self.completion_tokens

    @property
    def micro_tokens(self) -> int:
        return self.config.batch.micro_tokens or GPU_MICRO_TOKENS

    @property
    def longest_row(self) -> int:
        prompt = self.longest_prompt or self.config.data.max_prompt_tokens
        return prompt + self.config.sampler.max_tokens

    @property
    def models(self) -> int:
        """The policy, and a critic if there is one."""
        return 1 + self.parts.needs_critic

    @property
    def trained(self) -> int:
        """The parameters that have gradients."""
        lora = self.config.model.lora
        each = self.shape.lora_parameters(lora.rank) if lora else self.shape.parameters
        return self.models * each

    @property
    def width(self) -> int:
        """The bytes of a number in a matrix product."""
        precision = self.config.model.precision
        return 2 if precision == "bf16" or (precision == "auto" and self.gpu.recent) else 4

    @property
    def flash(self) -> bool:
        """Whether it attends by flash, and so decodes in CUDA graphs."""
        return self.config.model.fast and self.gpu.recent and self.width == 2

    @property
    def utilisation(self) -> float:
        if self.width == 4:
            return UTILISATION["fp32"]
        kind = "compiled" if self.config.model.compile else "flash"
        return UTILISATION[kind if self.flash else "padded"]

    @property
    def model_bytes(self) -> float:
        """The weights of the policy and the critic. LoRA keeps frozen ones at `width`."""
        shape, settings = self.shape, self.config.model
        frozen: float = self.width * shape.parameters if settings.lora else 0
        if settings.lora and settings.load_in_4bit:  # all but the embeddings, taken to be untied
            layers = max(shape.parameters - 2 * shape.vocabulary * shape.hidden, 0)
            frozen -= layers * (self.width - FOUR_BIT_BYTES)
        return self.models * frozen + 4 * self.trained

    def overhead(self, parts: dict[str, float]) -> float:
        """What a phase takes beside the tensors in `parts`."""
        ours = sum(parts.values()) - parts.get("sampler", 0)  # a sampler keeps to its own share
        nccl = NCCL_BYTES if self.processes > 1 else 0
        return CUDA_BYTES + nccl + UNUSABLE * ours

    def resident(self) -> dict[str, float]:
        """Bytes that stay on the GPU throughout. FSDP2 divides them among the processes."""
        config, model = self.config, 4 * self.shape.parameters
        copy = self.parts.needs_reference and not config.model.lora
        judges = [*config.reward.functions, *filter(None, [config.eval.judge])]
        whole = {
            "weights": self.model_bytes,
            "optimiser": 8 * self.trained,  # AdamW's two moments
            "reference": model if copy and not config.model.offload_reference else 0,
            "teacher": self.width * self.shape.parameters if config.model.teacher else 0,
            "reward models": model * sum(source.model is not None for source in judges),
        }
        return {name: size / self._shards for name, size in whole.items()}

    def updating(self) -> dict[str, float]:
        """Further bytes during an update, while the sampler sleeps."""
        shape, model = self.shape, self.config.model
        tokens, compiled = max(self.micro_tokens, self.longest_row), model.fast and model.compile
        kept = shape.activation_bytes(
            self.width,
            fast=model.fast,
            checkpointing=model.gradient_checkpointing,
            compiled=compiled,
        )
        logits = 14 * tokens * shape.vocabulary  # scaled, normalised and differentiated in fp32
        if compiled:  # all of them, and their gradient
            logits = 2 * self.width * tokens * shape.vocabulary
        elif model.fast:
            # fp32 for one chunk, and the gradients of the log-prob and perhaps the entropy
            gradients = tokens * shape.vocabulary * (2 if self.parts.needs_entropy else 1)
            logits = 14 * CHUNK_LOGITS["cuda"] + self.width * gradients
        if self._shards > 1:  # the embeddings and two layers, whole, with their gradients
            whole = 2 * shape.vocabulary * shape.hidden + 2 * shape.parameters / shape.layers
            copies = (self.width + 6) * whole
        else:  # the weights that stay cast to bf16, and DDP's buckets
            in_blocks = model.fast and shape.blocks and not compiled
            cast = shape.vocabulary * shape.hidden if in_blocks else shape.parameters
            copies = 2 * cast if self.width == 2 and not model.lora else 0
            if self.processes > 1:
                copies += 4 * self.trained / self.models
        return {
            "gradients": 4 * self.trained / self._shards,
            "working copies": self.models * copies,
            "activations": self.models * tokens * kept,
            "logits": logits,
        }

    def sampling(self) -> dict[str, float]:
        """Further bytes while the sampler is awake."""
        sampler, capacity = self.config.sampler, self.gpu.gigabytes * 1e9
        if self.parts.supervised:
            return {}
        if sampler.name != "torch":
            return {"sampler": sampler.memory_share * capacity}
        return {"sampler": self._sampler_copy + self.rows_at_once * self._row_bytes}

    @property
    def sampler_weights(self) -> float:
        return self.width * self.shape.parameters / self.config.sampler.tensor_parallel

    @property
    def cache_tokens(self) -> float:
        """How many tokens' keys and values fit beside vLLM's weights."""
        room = self.sampling()["sampler"] - self.sampler_weights - VLLM_BYTES
        return room * self.config.sampler.tensor_parallel / (self.width * self.shape.cache_numbers)

    @property
    def rows_at_once(self) -> int:
        """How many rows the torch sampler takes on: all of this process's, or as many as fit."""
        taken = sum(self.resident().values()) + self._sampler_copy + self.overhead(self.resident())
        fit = FREE_SHARE * (self.gpu.gigabytes * 1e9 - taken) / self._row_bytes
        most = self.config.sampler.batch_size or min(max(int(fit), 1), MOST_ROWS["cuda"])
        return min(self.rows // self.processes, most)

    def disk(self) -> float:
        """The recent checkpoints, the best, one being written, and the final model."""
        kept = self.config.keep_checkpoints + 2
        return kept * 12 * self.trained + 4 * self.shape.parameters

    def host(self) -> float:
        """The RAM that each process takes to load its models, before they move."""
        copy = self.parts.needs_reference and not self.config.model.lora
        return self.model_bytes + (4 * self.shape.parameters if copy else 0)

    def seconds(self) -> dict[str, float]:
        """One step, by phase. A parameter costs 2 FLOPs a token in a forward pass."""
        batch, model = self.config.batch, self.config.model
        forward = self._compute(self.tokens / self.processes, self.utilisation)
        passes = (2 if model.lora else 3) + model.gradient_checkpointing
        scorers = self.parts.needs_reference + bool(model.teacher)
        if scores_old_policy(self.config, self.parts):
            scorers += self.models
        score, update = forward * scorers, forward * passes * self.models * batch.epochs
        gather = 0.0 if self.parts.supervised else self._sampling_seconds()
        if self.config.sampler.is_server and self.config.sampler.lag:  # only the rest is waited for
            gather = max(gather - score - update, 0)
        return {"gather": gather, "score": score, "update": update}

    @property
    def sampling_gpus(self) -> int:
        """A server's are its own: those of one node, or else as many as the trainer has."""
        sampler = self.config.sampler
        return (sampler.gpus or self.processes) if sampler.is_server else self.processes

    def _sampling_seconds(self) -> float:
        """Each position reads all weights and each row's cache. The longest row sets how many."""
        sampler, rows = self.config.sampler, self.rows / self.sampling_gpus
        length = self.prompt_tokens + self.completion_tokens
        if sampler.name != "torch":  # vLLM starts a new row as soon as one ends
            waves = max(rows * sampler.tensor_parallel * length / max(self.cache_tokens, length), 1)
            positions, kind = sampler.max_tokens + (waves - 1) * self.completion_tokens, "vllm"
        else:
            positions = sampler.max_tokens * math.ceil(rows / self.rows_at_once)
            kind = "graphs" if self.flash else "eager"
        position = self.sampler_weights / self.gpu.bandwidth
        position += self.shape.layers * LAYER_SECONDS[kind]
        cache = self.width * self.shape.cache_numbers * (length - self.completion_tokens / 2)
        reading = rows * self.completion_tokens * cache / self.gpu.bandwidth
        products = self._compute(rows * length, min(self.utilisation, UTILISATION["flash"]))
        return positions * position + reading + products

    def _compute(self, tokens: float, utilisation: float) -> float:
        without_tensor_cores = 15 if self.width == 4 and self.gpu.recent else 1
        rate = self.gpu.flops * utilisation / without_tensor_cores
        return 2 * self.shape.parameters * tokens / rate

    @property
    def _sampler_copy(self) -> float:
        """The torch sampler shares LoRA's frozen weights, unless they are sharded."""
        return 0 if self.config.model.lora and self._shards == 1 else self.sampler_weights

    @property
    def _row_bytes(self) -> float:
        lengths = {"prompt": self.prompt_tokens, "longest": self.longest_row}
        return self.shape.sampling_bytes(self.width, **lengths)

    @property
    def _shards(self) -> int:
        return self.processes if self.config.strategy == "fsdp2" else 1
