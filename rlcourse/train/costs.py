"""Estimates of what a run costs one GPU, in bytes and seconds. They count; they do not measure."""

from dataclasses import dataclass

from rlcourse.lm.head import CHUNK_LOGITS
from rlcourse.lm.sampler import GPU_CACHE_SHARE
from rlcourse.lm.shapes import ModelShape
from rlcourse.train.config import Config
from rlcourse.train.gpus import GPU_MICRO_TOKENS, Gpu

OVERHEAD_BYTES = 4e9  # CUDA, NCCL, and what the allocator cannot reuse
UTILISATION = 0.3  # the share of a GPU's peak rate that matrix products are taken to reach
LAYER_SECONDS = {"vllm": 2e-4, "torch": 1e-3}  # the least time a layer takes for one new token


@dataclass(frozen=True)
class Costs:
    """A run of a model on some GPUs, with prompts and completions of a mean length.

    A critic, a reference and a reward model are taken to have the policy's shape.
    """

    config: Config
    shape: ModelShape
    gpu: Gpu
    prompt_tokens: float
    completion_tokens: float

    @property
    def processes(self) -> int:
        return self.config.planned_processes

    @property
    def rows(self) -> int:
        """In one step's batch."""
        recipe, batch = self.config.recipe, self.config.batch
        return batch.prompts * (1 + recipe.paired if recipe.supervised else batch.group_size)

    @property
    def tokens(self) -> float:
        """In one pass over the batch. The fast paths score a group's prompt once."""
        once = self.config.model.fast and self.config.recipe.objective != "bradley-terry"
        prompts = self.config.batch.prompts if once else self.rows
        return prompts * self.prompt_tokens + self.rows * self.completion_tokens

    @property
    def micro_tokens(self) -> int:
        return self.config.batch.micro_tokens or GPU_MICRO_TOKENS

    @property
    def longest_row(self) -> int:
        return self.config.data.max_prompt_tokens + self.config.sampler.max_tokens

    @property
    def models(self) -> int:
        """The policy, and a critic if there is one."""
        return 1 + self.config.recipe.needs_critic

    @property
    def trained(self) -> int:
        """The parameters that have gradients."""
        lora = self.config.model.lora
        each = self.shape.lora_parameters(lora.rank) if lora else self.shape.parameters
        return self.models * each

    @property
    def width(self) -> int:
        """The bytes of a number in a matrix product."""
        return 4 if self.config.model.precision == "fp32" else 2

    def resident(self) -> dict[str, float]:
        """Bytes that stay on the GPU throughout. FSDP2 divides them among the processes."""
        config, model = self.config, 4 * self.shape.parameters
        copy = config.recipe.needs_reference and not config.model.lora
        judges = [*config.reward.functions, *filter(None, [config.eval.judge])]
        whole = {
            "weights": self.models * model,
            "optimiser": 8 * self.trained,  # AdamW's two moments
            "reference": model * (copy and not config.model.offload_reference),
            "reward models": model * sum(source.model is not None for source in judges),
        }
        return {name: size / self._shards for name, size in whole.items()}

    def updating(self) -> dict[str, float]:
        """Further bytes during an update, while the sampler sleeps."""
        shape, model = self.shape, self.config.model
        tokens, in_blocks = max(self.micro_tokens, self.longest_row), model.fast and not model.lora
        kept = shape.activation_bytes(
            self.width, fast=in_blocks, checkpointing=model.gradient_checkpointing
        )
        logits = 14 * tokens * shape.vocabulary  # scaled, normalised and differentiated in fp32
        if model.fast:  # that for one chunk, and the slopes of the log-prob and perhaps the entropy
            slopes = tokens * shape.vocabulary * (2 if self.config.recipe.entropy_bonus else 1)
            logits = 14 * CHUNK_LOGITS["cuda"] + self.width * slopes
        if self._shards > 1:  # the embeddings and two layers, whole, with their gradients
            whole = 2 * shape.vocabulary * shape.hidden + 2 * shape.parameters / shape.layers
            copies = (self.width + 6) * whole
        else:  # the weights that stay cast to bf16, and DDP's buckets
            cast = (
                shape.vocabulary * shape.hidden if in_blocks and shape.blocks else shape.parameters
            )
            copies = 2 * cast + 4 * self.trained / self.models * (self.processes > 1)
        return {
            "gradients": 4 * self.trained / self._shards,
            "working copies": self.models * copies,
            "activations": self.models * tokens * kept,
            "logits": logits,
        }

    def sampling(self) -> dict[str, float]:
        """Further bytes while the sampler is awake."""
        sampler, capacity = self.config.sampler, self.gpu.gigabytes * 1e9
        if self.config.recipe.supervised:
            return {}
        if sampler.name == "vllm":
            return {"sampler": sampler.memory_share * capacity}
        return {"sampler": self.sampler_weights + GPU_CACHE_SHARE * capacity}

    @property
    def sampler_weights(self) -> float:
        return self.width * self.shape.parameters / self.config.sampler.tensor_parallel

    @property
    def cache_tokens(self) -> float:
        """How many tokens' keys and values fit beside the sampler's weights."""
        room = self.sampling()["sampler"] - self.sampler_weights
        room -= OVERHEAD_BYTES * (self.config.sampler.name == "vllm")
        return room * self.config.sampler.tensor_parallel / (self.width * self.shape.cache_numbers)

    def disk(self) -> float:
        """The recent checkpoints, the best, one being written, and the final model."""
        kept = self.config.keep_checkpoints + 2
        return kept * 12 * self.trained + 4 * self.shape.parameters

    def host(self) -> float:
        """The RAM that each process takes to load its models in fp32, before they move."""
        copy = self.config.recipe.needs_reference and not self.config.model.lora
        return 4 * self.shape.parameters * (self.models + copy)

    def seconds(self) -> dict[str, float]:
        """One step, by phase. A parameter costs 2 FLOPs a token in a forward pass."""
        recipe, batch, model = self.config.recipe, self.config.batch, self.config.model
        forward = self._compute(self.tokens / self.processes)
        passes = (2 if model.lora else 3) + model.gradient_checkpointing
        return {
            "gather": 0.0 if recipe.supervised else self._sampling_seconds(),
            "score": forward
            * (self.config.scores_old_policy * self.models + recipe.needs_reference),
            "update": forward * passes * self.models * batch.epochs,
        }

    def _sampling_seconds(self) -> float:
        """Each position reads all weights and each row's cache. The longest row sets how many."""
        sampler, rows = self.config.sampler, self.rows / self.processes
        length = self.prompt_tokens + self.completion_tokens
        waves = max(rows * sampler.tensor_parallel * length / max(self.cache_tokens, length), 1)
        position = self.sampler_weights / self.gpu.bandwidth
        position += self.shape.layers * LAYER_SECONDS[sampler.name]
        positions = sampler.max_tokens + (waves - 1) * self.completion_tokens
        cache = self.width * self.shape.cache_numbers * (length - self.completion_tokens / 2)
        reading = rows * self.completion_tokens * cache / self.gpu.bandwidth
        return positions * position + reading + self._compute(rows * length)

    def _compute(self, tokens: float) -> float:
        rate = self.gpu.flops * UTILISATION / (1 if self.width == 2 else 15)  # no tensor cores
        return 2 * self.shape.parameters * tokens / rate

    @property
    def _shards(self) -> int:
        return self.processes if self.config.strategy == "fsdp2" else 1
