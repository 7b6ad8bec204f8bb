"""Settings that are each valid but cannot work together."""

from collections.abc import Iterator

from rlcourse.tasks.judge import secret_in
from rlcourse.train.config.schema import PYTHON_TOOLS, Config, ModelConfig
from rlcourse.train.config.server import server_conflicts
from rlcourse.train.recipe_parts import RecipeParts

MOST_ROWS, MOST_LAYERS, MOST_PARAMETERS = 1_000_000, 1000, 2e9


def conflicts(config: Config, processes: int = 1) -> Iterator[str]:
    """A message for each conflict, in a run on this many processes."""
    batch = config.batch
    if not (config.data.is_given or config.environment):
        yield "There is no data. Set data= to a task, a file or a Gymnasium id, or environment=."
    if batch.prompts * batch.group_size > MOST_ROWS:
        yield f"batch.prompts × batch.group_size is over the limit of {MOST_ROWS:,} rows a step."
    if config.model.path in ("tiny", "mlp") and _is_too_large(config.model):
        yield (
            f"model.hidden and model.layers are over the limit of {MOST_LAYERS:,} layers or "
            f"{MOST_PARAMETERS / 1e9:g} billion parameters for model={config.model.path}."
        )
    if batch.prompts % processes:
        yield f"batch.prompts={batch.prompts} does not divide among {processes} processes."
    if batch.mini_batches > batch.prompts or (
        batch.prompts % batch.mini_batches and not config.is_gym
    ):
        yield f"batch.prompts={batch.prompts} makes no {batch.mini_batches} equal mini-batches."
    if processes % config.sampler.processes_per_engine:
        yield f"sampler.tensor_parallel must divide the number of processes, {processes}."
    yield from _recipe_conflicts(config)
    yield from server_conflicts(config)
    if config.is_gym:
        yield from _gym_conflicts(config)
    else:
        yield from _lm_conflicts(config)


def _recipe_conflicts(config: Config) -> Iterator[str]:
    recipe, parts = config.recipe, RecipeParts(config.recipe)
    if missing := [each for each in parts if each.missing]:  # what they need is then unknown
        yield from (f"{p.key}: {p.missing}" for p in missing if ":" not in p.key)
        return
    if recipe.advantage == "gdpo":
        yield from _gdpo_conflicts(config)
    if recipe.advantage == "top-k" and recipe.top_k >= config.batch.group_size:
        yield "recipe.top_k must be below batch.group_size, or nothing is rejected."
    if parts.need("groups") and config.batch.group_size < 2:
        yield f"{recipe.name} compares the rows of a group. Set batch.group_size to 2 or more."
    if parts.need("greedy") and "greedy" not in parts.gather.facts.gives:
        yield f"{parts.advantage.key} needs recipe.gather=greedy-baseline."
    if parts.need("teacher") != bool(config.model.teacher):
        yield "model.teacher goes with recipe=distill, or another part that needs a teacher."
    if parts.supervised != (recipe.advantage == "none"):
        yield "recipe.advantage is none for sft, bradley-terry and dpo, and for nothing else."
    sampling = recipe.kl_reward or recipe.weighs_by_importance or config.sampler.lag
    if parts.supervised and (recipe.gather != "plain" or sampling):
        yield f"{recipe.name} samples nothing: it takes no gather, kl_reward, lag or importance_*."
    if parts.trains_reward_model and (recipe.kl_loss or recipe.entropy_bonus):
        yield "A reward model has no kl_loss or entropy_bonus."
    if recipe.kl_target and not recipe.kl_reward:
        yield "recipe.kl_target adapts recipe.kl_reward, which must start above 0."
    if recipe.importance_cap and recipe.importance_mask:
        yield "Set recipe.importance_cap or recipe.importance_mask, not both."
    if recipe.importance_mask and not recipe.importance_mask[0] <= 1 <= recipe.importance_mask[1]:
        yield "recipe.importance_mask must have 1 between its bounds, as [0.5, 5] has."


def _gdpo_conflicts(config: Config) -> Iterator[str]:
    recipe, why = config.recipe, "recipe.advantage=gdpo normalises each reward apart"
    if recipe.kl_reward:
        yield f"{why}, which would cancel recipe.kl_reward's coefficient. Use recipe.kl_loss."
    if recipe.whiten_rewards:
        yield f"{why}, and never reads their sum. Set recipe.whiten_rewards=false."
    if recipe.gamma != 1:
        yield f"{why}, and discounts none of them. Set recipe.gamma=1."
    if not recipe.scale_by_std:
        yield f"{why}, by its std. Set recipe.scale_by_std=true, or recipe.advantage=group."


def _is_too_large(model: ModelConfig) -> bool:
    matrices = 10 * model.layers if model.path == "tiny" else max(model.layers - 1, 0.01)
    return model.layers > MOST_LAYERS or model.hidden**2 > MOST_PARAMETERS / matrices


def _gym_conflicts(config: Config) -> Iterator[str]:
    recipe, parts = config.recipe, RecipeParts(config.recipe)
    if parts.supervised:
        yield f"{recipe.name} learns from text, and model={config.model.path} is for Gymnasium."
    if config.eval.problems > MOST_ROWS // 10:
        yield f"eval.problems is over the limit of {MOST_ROWS // 10:,} environments."
    if config.batch.fragment and not (parts.needs_critic and recipe.gather == "plain"):
        yield (
            f"{recipe.name} needs whole episodes: only a critic can finish a fragment. "
            "Set batch.fragment=null."
        )
    if config.batch.fragment and config.batch.group_size > 1:
        yield "Fragments form no groups. Set batch.group_size=1."
    if (
        config.reward.functions
        or config.reward.shuffle
        or config.tools.functions
        or config.model.lora
        or config.model.load_in_4bit
        or config.model.teacher
        or config.data.sources
        or config.data.pass_rate
    ):
        yield "Rewards, tools, LoRA, a teacher, sources and pass rates are for language models."
    if config.environment:
        yield f"environment= is for language models. For model={config.model.path}, set data=ID."


def _lm_conflicts(config: Config) -> Iterator[str]:
    if config.environment and RecipeParts(config.recipe).supervised:
        yield f"{config.recipe.name} learns from written examples, and plays no environment."
    if config.environment and config.tools.user:
        yield "An environment takes the user's part. Leave out tools.user."
    if config.tools.timeout is None and {*PYTHON_TOOLS} & {*config.tools.functions}:
        yield "The Python tool needs a tools.timeout."
    names = [source.label for source in config.data.sources]
    if twice := [name for name in names if names.count(name) > 1]:
        yield f'Two of data.sources are called "{twice[0]}". Give each a name.'
    for source in filter(None, [*config.reward.functions, config.eval.judge]):
        if source.function == "judge" and secret_in(source.options):
            yield "A run stores its config, so the judge's key goes in the variable OPENAI_API_KEY."
    if config.batch.fragment:
        yield "batch.fragment is for Gymnasium: set model=mlp, or batch.fragment=null."
    if config.model.path == "tiny" and config.model.hidden % 8:
        yield "The tiny model's model.hidden must be a multiple of 8."
    if config.model.load_in_4bit and (config.model.compile or config.strategy == "fsdp2"):
        yield "model.load_in_4bit works neither with model.compile nor with strategy=fsdp2."
    if config.recipe.overlong_buffer > config.sampler.max_tokens:
        yield "recipe.overlong_buffer is longer than sampler.max_tokens."
    if config.sampler.name == "torch" and config.sampler.tensor_parallel > 1:
        yield "sampler.tensor_parallel needs sampler.name=vllm."
