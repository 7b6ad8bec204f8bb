"""Every setting of a run. The text under a field is its entry in the config reference."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
StopTexts = Annotated[
    list[Annotated[str, Field(min_length=1, max_length=200)]],
    BeforeValidator(lambda texts: [texts] if isinstance(texts, str) else texts),
]

FORMAT = 1
GYM_MODELS = ("tabular", "mlp")


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError("Python knows no such encoding; try cp1252, cp932 or gbk") from None
    return name


Encoding = Annotated[str, AfterValidator(_known_encoding)]


class Section(BaseModel):
    """Frozen, and strict about unknown keys."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        coerce_numbers_to_str=True,
    )


class LoraConfig(Section):
    rank: Annotated[int, Field(ge=1, le=4096)] = 16
    """Rank of the adapters. Setting any `model.lora` key turns LoRA on."""
    alpha: Positive = 32
    """The adapters' output is scaled by alpha / rank."""
    targets: str | list[str] = "all-linear"
    """Names of the layers to adapt."""


class ModelConfig(Section):
    path: str
    """A Hub id, folder, peft adapter, run, checkpoint, `stage:NAME`, `tiny`, `tabular` or `mlp`."""
    critic: str | None = None
    """Where a language model's critic starts from; by default, the policy's backbone."""
    teacher: str | None = None
    """A model with the same tokenizer, for `recipe=distill` or a part that asks for it."""
    hidden: Count = 64
    """Width of `tiny` and `mlp`."""
    layers: Count = 2
    """Depth of `tiny` and `mlp`."""
    precision: Literal["auto", "fp32", "bf16"] = "auto"
    """Of the products and LoRA's frozen weights; `auto` is bf16 where the hardware has it."""
    lora: LoraConfig | None = None
    load_in_4bit: bool = False
    """Hold LoRA's frozen weights in 4 bits: [QLoRA](adapters.md#qlora). Needs bitsandbytes."""
    train_embeddings: bool = True
    """False freezes the token embeddings, which saves much of a small model's memory."""
    gradient_checkpointing: bool = False
    """Recompute activations in the backward pass: less memory, more time."""
    offload_reference: bool = False
    """Keep the reference model on the CPU except while it scores."""
    fast: bool = True
    """False keeps to the plain sampling and scoring paths."""
    compile: bool = False
    """Train with the layers and head under `torch.compile`: faster on a GPU, in more memory."""


class SourceConfig(Section):
    path: str
    """One of several sources, as `data.path`. A bare string is short for this."""
    name: str | None = None
    """Its name in the results; by default its file's."""
    weight: Positive = 1.0
    """Its share of each batch, against the other sources' weights."""
    task: str | None = None
    """This and the next ten are as under `data`, and by default the same."""
    options: dict[str, Any] | None = None
    subset: str | None = None
    test_path: str | None = None
    prompt_column: str | None = None
    prompt_template: str | None = None
    answer_column: str | None = None
    completion_column: str | None = None
    encoding: Encoding | None = None
    decimal_mark: Literal["point", "comma"] | None = None
    total_row: Literal["refuse", "drop", "keep"] | None = None

    @property
    def label(self) -> str:
        return self.name or re.sub(r"@.*|\.\w+$", "", re.split(r"[/\\:]", self.path)[-1])


class PassRateConfig(Section):
    results: str
    """The folder of an `rlcourse eval` of the training problems."""
    low: Share = 0.01
    """Problems that it solved in a smaller share of its samples are left out."""
    high: Share = 0.99
    """And so are those above this share."""


class DataConfig(Section):
    path: str | None = None
    """A built-in task, a file, a folder, a Hub id, or a Gymnasium id."""
    task: str | None = None
    """A built-in task that reads `path`: `gsm8k`, `gsm8k-steps` or `gsm8k-pairs`."""
    options: dict[str, Any] = {}
    """Keywords for the built-in task or the environment."""
    subset: str | None = None
    """The configuration name of a Hub data set."""
    test_path: str | None = None
    """Held-out problems in a file of their own."""
    held_out: NonNegative = 0.1
    """With no test data, the share (below 1) or number of prompts to hold out."""
    split_by: Literal["auto", "prompt", "row"] = "auto"
    """What makes two problems the same. `auto` is the prompt, unless none is left to train on."""
    prompt_column: str | None = None
    """By default the first of `prompt`, `question`, `problem` and `messages`."""
    prompt_template: str | None = None
    """Makes each prompt from a row's columns instead, as in `"Solve {text}. Pass {tests[0]}"`."""
    answer_column: str = "answer"
    """The reference answer."""
    completion_column: str = "completion"
    """The text to imitate in SFT."""
    encoding: Encoding = "utf-8"
    """Of text files that have no byte-order mark, by Python's name: `cp1252`, `cp932`, `gbk`."""
    decimal_mark: Literal["point", "comma"] | None = None
    """Of a CSV's answers. It is needed only if the numbers themselves leave it open."""
    total_row: Literal["refuse", "drop", "keep"] = "refuse"
    """What to do with a CSV's last row if it looks like the total of the answers."""
    system_prompt: str | None = None
    """Put before every prompt that has none."""
    chat_template: bool = True
    """Use the model's chat template if it has one, for plain-text prompts too."""
    template_options: dict[str, Any] = {}
    """Keywords for the chat template, such as `enable_thinking`. An unknown one is refused."""
    max_prompt_tokens: Count = 1024
    """Longer prompts are overlong, as are those that leave no room in the model's context."""
    overlong: Literal["filter", "refuse"] = "filter"
    """Leave overlong problems out with a warning, or stop."""
    shuffle: bool = True
    """Reshuffle the problems each epoch."""
    sources: list[SourceConfig] = []
    """Several sources to mix, in place of `path`."""
    pass_rate: PassRateConfig | None = None

    @property
    def is_given(self) -> bool:
        return bool(self.path or self.task or self.sources)


class RecipeConfig(Section):
    name: str
    """The recipe whose values are the defaults of this section."""
    gather: str = "plain"
    """`plain`; `refill`, DAPO's dynamic sampling; `drop`; `greedy-baseline`; or a function."""
    advantage: str = "group"
    """How rewards become advantages: a [built-in one](recipes.md#parts), or a function."""
    objective: str = "clipped"
    """The loss: a [built-in one](recipes.md#parts), or `file.py:function`."""
    options: dict[str, Any] = {}
    """Keywords for those three. Each gets the ones that it names."""
    aggregation: Literal[
        "token-mean",
        "seq-mean-token-mean",
        "seq-mean-token-sum",
        "seq-mean-token-sum-norm",
        "prompt-mean",
    ] = "token-mean"
    """How per-token losses become one number. `token-mean` is DAPO's token-level loss."""
    gamma: Share = 1.0
    """The discount γ."""
    lam: Share = 0.95
    """GAE's λ."""
    scale_by_std: bool = True
    """Divide group advantages by the group's standard deviation."""
    whiten_advantages: bool = False
    """Give the batch's advantages mean 0 and variance 1."""
    whiten_rewards: bool = False
    """Give the batch's per-token rewards variance 1, keeping their mean."""
    reward_scale: float = 1.0
    """Multiplies rewards before anything else."""
    clip_low: Share = 0.2
    """ε_low."""
    clip_high: NonNegative = 0.2
    """ε_high. Raising it alone is DAPO's clip-higher."""
    dual_clip: Annotated[float, Field(gt=1)] | None = None
    """The cap on the ratio where the advantage is negative."""
    value_weight: NonNegative = 0.5
    """Weight of the critic's loss."""
    value_clip: Positive | None = None
    """How far one step's updates may move a value with gain."""
    entropy_bonus: float = 0.0
    """Weight of the entropy, subtracted from the loss."""
    kl_loss: NonNegative = 0.0
    """Weight of the KL to the reference, added to the loss."""
    kl_estimator: Literal["k1", "k2", "k3"] = "k3"
    """The estimator in the KL loss."""
    kl_reward: NonNegative = 0.0
    """β of the per-token k1 penalty in the reward."""
    kl_target: Positive | None = None
    """Adapt β to hold a sequence's KL near this."""
    kl_horizon: Count = 10_000
    """Episodes over which β adapts."""
    mask_overlong: bool = False
    """Leave truncated completions out of the loss."""
    overlong_buffer: NonNegative = 0.0
    """The soft overlong penalty acts over this many last tokens, or (below 1) this share."""
    max_refills: Count = 8
    """The most batches that `refill` samples in one step."""
    top_k: Count = 1
    """Completions a prompt that `top-k` imitates."""
    dpo_beta: Positive = 0.1
    """DPO's β."""
    importance_cap: Positive | None = None
    """Weight tokens by trainer over sampler probability, up to this cap: 2 if a server lags."""
    importance_mask: tuple[NonNegative, Positive] | None = None
    """Or weight them so, and leave out those whose weight is outside these bounds."""
    skip_zero_advantage: bool = True
    """Save the backward pass of rows with no advantage, where that is exact."""

    @property
    def weighs_by_importance(self) -> bool:
        return bool(self.importance_cap or self.importance_mask)

    @property
    def clip(self) -> dict[str, Any]:
        """The keywords of `clipped_loss`."""
        return {"clip_low": self.clip_low, "clip_high": self.clip_high, "dual_clip": self.dual_clip}

    def overlong_tokens(self, max_length: int) -> int:
        """`overlong_buffer` as a number of tokens."""
        return max(round(self.overlong_buffer * (max_length if self.overlong_buffer < 1 else 1)), 1)


class BatchConfig(Section):
    prompts: Count = 8
    """Prompts, examples or environments a step, over all processes."""
    group_size: Count = 8
    """Completions or episodes for each."""
    fragment: Count | None = None
    """Gymnasium: collect this many steps of each environment, not whole episodes."""
    epochs: Count = 1
    """Passes over a step's batch."""
    mini_batches: Count = 1
    """Optimiser steps in each pass."""
    micro_tokens: Count | None = None
    """Tokens in one forward pass; by default, chosen from the model. It changes no gradient."""


class SamplerConfig(Section):
    name: Literal["torch", "vllm", "vllm-server"] = "torch"
    """What generates. `vllm-server` can [sample while the trainer trains](overlap.md)."""
    temperature: Positive = 1.0
    """Of sampling and scoring alike."""
    max_tokens: Count = 256
    """The longest completion, tool output included."""
    stop: StopTexts = []
    """Texts that end a completion, such as `;`. They are part of it, and it is not truncated."""
    batch_size: Count | None = None
    """Rows generated at once; by default as many as fit, or with a server 512 a process."""
    lag: Annotated[int, Field(ge=0, le=1000)] = 0
    """The most steps by which a token may be stale. It saves time only with `vllm-server`."""
    tensor_parallel: Count = 1
    """vLLM: GPUs that share one engine."""
    memory_share: Share = 0.5
    """vLLM: its share of each GPU while awake. With `vllm-server` the default is 0.9."""
    gpus: Count | None = None
    """Server: the GPUs of each node that are set aside for it; by default half."""
    url: str | None = None
    """Server: one that is already running. By default the run starts its own."""
    allow_host: str | None = None
    """Server: the host in `url`, if that is not this machine. Its routes have no password."""
    timeout: Positive = 600.0
    """Server: seconds for which it may give no sign of life. The run then saves and stops."""

    @property
    def is_server(self) -> bool:
        return self.name == "vllm-server"

    @property
    def processes_per_engine(self) -> int:
        """A server's engines lie outside the trainer's processes."""
        return 1 if self.is_server else self.tensor_parallel


class OptimizerConfig(Section):
    lr: NonNegative = 1e-5
    """AdamW's learning rate."""
    critic_lr: NonNegative | None = None
    """The critic's; by default the same."""
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    """How the rate falls to 0 over `horizon`."""
    warmup_steps: Annotated[int, Field(ge=0)] = 0
    """Steps over which the rate first rises."""
    horizon: Count | None = None
    """The schedule's length: by default `steps`. It grows if `steps` is raised above it."""
    betas: tuple[Annotated[float, Field(ge=0, lt=1)], Annotated[float, Field(ge=0, lt=1)]] = (
        0.9,
        0.999,
    )
    """AdamW's β₁ and β₂."""
    eps: Positive = 1e-8
    """AdamW's ε."""
    weight_decay: NonNegative = 0.0
    """AdamW's weight decay."""
    max_grad_norm: Positive | None = 1.0
    """The gradient norm is clipped to this, for policy and critic apart."""


class RewardSource(Section):
    function: str | None = None
    """A built-in reward, or `file.py:function`. A bare string is short for this."""
    model: str | None = None
    """Or a reward model: a Hub id, a folder or `stage:NAME`."""
    weight: float = 1.0
    """Its weight in the sum."""
    options: dict[str, Any] = {}
    """Keywords for the function."""

    @model_validator(mode="after")
    def _one_source(self) -> Self:
        if (self.function is None) == (self.model is None):
            raise ValueError('give either "function" or "model"')
        if self.model and self.options:
            raise ValueError("a reward model takes no options")
        return self


class RewardConfig(Section):
    functions: list[RewardSource] = []
    """The rewards to add up; by default the task's own."""
    timeout: Positive | None = 60.0
    """Seconds for one call of a function of your own; `null` is no limit."""
    on_failure: Literal["stop", "zero"] = "stop"
    """What follows when a reward raises, hangs or returns what is no score."""
    shuffle: bool = False
    """A control experiment: deal each batch's rewards out at random."""


PYTHON_TOOLS = ("python", "code_interpreter")  # the second is its name in ReTool


class PythonConfig(Section):
    sandbox: Literal["bubblewrap", "sandbox-fusion", "monty"] | None = None
    """[Where code runs](agents.md#the-python-tool). `null` is bubblewrap, or a resumed run's."""
    url: str | None = None
    """The SandboxFusion server's."""
    memory_mb: Count = 1024
    """The most memory that one call may use."""


class ToolsConfig(Section):
    functions: list[str] = []
    """`calculator`, `python`, or `file.py:function`."""
    format: Literal["tags", "chat"] = "tags"
    """`<name>argument</name>`, or calls in the chat template's own format."""
    user: str | None = None
    """A simulated user, as `file.py:function`."""
    max_turns: Count = 4
    """The most turns that the model takes."""
    timeout: Positive | None = 10.0
    """Seconds for one call."""
    max_chars: Count = 2000
    """A tool's output is cut to this length."""
    python: PythonConfig = PythonConfig()


class EnvironmentConfig(Section):
    factory: str
    """A class as `file.py:Name`, or the built-in `guess`. `environment=` is short for this."""
    options: dict[str, Any] = {}
    """Keywords for the class."""
    max_turns: Annotated[int, Field(ge=1, le=10_000)] = 50
    """The most turns that the model takes, in place of `tools.max_turns`."""
    timeout: Positive | None = 60.0
    """Seconds for one reset or turn. The run stops after that."""
    concurrency: Annotated[int, Field(ge=1, le=4096)] | None = None
    """Threads for episodes. `null` is 64 in Gymnasium's form, and the main thread in TRL's."""
    seeds: Annotated[int, Field(ge=1, le=10**6)] = 50_000
    """With no data: how many seeds are trained on."""
    held_out: Annotated[int, Field(ge=0, le=10**6)] = 1000
    """With no data: seeds below this are held out."""


class EvalConfig(Section):
    every: Count | None = 10
    """Steps between evaluations. Also at step 0, every `checkpoint_every`, and the end."""
    problems: Count = 256
    """The most problems or episodes to evaluate on."""
    samples: Annotated[int, Field(ge=1, le=4096)] = 1
    """Completions of each problem. More than 1 is for few problems, at a temperature above 0."""
    split: Literal["held-out", "train"] = "held-out"
    """`train` keeps a stopping rule from seeing the held-out problems."""
    temperature: NonNegative = 0.0
    """0 is greedy."""
    max_tokens: Count | None = None
    """The longest completion in an evaluation; by default `sampler.max_tokens`."""
    judge: RewardSource | None = None
    """A score that is reported as `eval/judge` and never trained on."""
    pass_mark: float = 1.0
    """With your own rewards, a completion is correct when the first gives at least this."""
    stop_at: float | None = None
    """Stop at the first evaluation whose headline figure reaches this."""


class Config(Section):
    """A whole run, resolved and checked. `load_config` makes one."""

    out: str | None = None
    """The run's folder; by default a fresh one in `runs/`. An earlier run's resumes it."""
    seed: Annotated[int, Field(ge=0, lt=2**63)] = 0
    """Of weights, data order and sampling."""
    steps: Annotated[int, Field(ge=0)] = 100
    """Batches to gather and learn from."""
    model: ModelConfig
    data: DataConfig = DataConfig()
    recipe: RecipeConfig
    batch: BatchConfig = BatchConfig()
    sampler: SamplerConfig = SamplerConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    reward: RewardConfig = RewardConfig()
    tools: ToolsConfig = ToolsConfig()
    environment: EnvironmentConfig | None = None
    eval: EvalConfig = EvalConfig()
    stages: dict[str, dict[str, Any]] = {}
    """Named configs that run first, if `stage:NAME` stands for a model somewhere."""
    init_from: str | None = None
    """A checkpoint whose weights start this run: a fork."""
    checkpoint_every: Count | None = 100
    """Steps between checkpoints, besides the best and the last. `null` saves only on a stop."""
    keep_checkpoints: Count = 2
    """How many recent checkpoints stay, besides the best."""
    time_budget: Positive | None = None
    """Seconds after which the run saves and stops."""
    max_skips: Count = 3
    """Stop after this many non-finite updates in a row."""
    log_groups: Annotated[int, Field(ge=0)] = 1
    """Groups a step that are written to `samples.jsonl`."""
    trackers: list[Literal["tensorboard", "wandb"]] = []
    """Where metrics go besides `metrics.jsonl`."""
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """`auto` is CUDA if there is one, and else the CPU."""
    processes: Count | None = None
    """If given, a launch with another number of processes is an error."""
    strategy: Literal["auto", "ddp", "fsdp2"] = "auto"
    """If not `auto`, a launch that gives anything else is an error."""

    @property
    def is_gym(self) -> bool:
        return self.model.path in GYM_MODELS

    @property
    def longest_completion(self) -> int:
        """The most tokens that training or evaluation may sample after a prompt."""
        return max(self.sampler.max_tokens, self.eval.max_tokens or 0)

    @property
    def planned_processes(self) -> int:
        """As many as the config asks for, or else the fewest that it can run on."""
        return self.processes or self.sampler.processes_per_engine

    @property
    def old_policy_is_sampler(self) -> bool:
        """A stale batch's ratios are to the policy that sampled, unless weights correct for it."""
        return self.sampler.lag > 0 and not self.recipe.weighs_by_importance

    def reward_sources(self, default: Mapping[str, float]) -> list[RewardSource]:
        """The rewards that it names, or else a task's own."""
        own = [RewardSource(function=name, weight=weight) for name, weight in default.items()]
        return self.reward.functions or own
