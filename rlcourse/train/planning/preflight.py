"""`preflight`: try a node with a config's real architecture and random weights."""

import math
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import torch
import transformers

from rlcourse.errors import UserError
from rlcourse.lm import loading
from rlcourse.lm.multimodal import language_model_class
from rlcourse.train.api import train
from rlcourse.train.config import Config
from rlcourse.train.config.loading import Source, load_config
from rlcourse.train.config.stages import stage_config
from rlcourse.train.hardware.processes import Processes
from rlcourse.train.planning import Plan, plan
from rlcourse.train.planning.costs import Costs
from rlcourse.train.reporting import perf
from rlcourse.train.reporting.report import Result
from rlcourse.train.storage.checkpoints import latest
from rlcourse.train.worlds.data import config_task

MOST_GAP = 0.05  # bf16 rounding gives about 0.01, and wrong weights about 1
MOST_MEMORY = 0.95  # of the GPU


class Check(NamedTuple):
    """`passed` is None for a figure that is only reported, or cannot be had here."""

    name: str
    passed: bool | None
    found: str

    def __str__(self) -> str:
        verdict = {True: "ok", False: "FAILED", None: "-"}[self.passed]
        return f"{verdict:8}{self.name:17}{self.found}"


def preflight(config: Source, *overrides: str, **settings: Any) -> Iterator[Check]:
    """Check the plan, data, RAM and disk, then train a step, stop, resume and train another.

    Only a model's config and tokenizer are downloaded. A random model never ends its answer, so
    rows are as long as they may be. The scratch folder lies beside `out`, and is then removed.
    """
    resolved = load_config(config, *overrides, **settings)
    processes = Processes(resolved)
    planned = processes.on_main(lambda: plan(resolved, processes=processes.count))
    estimate = f"an estimated {planned.peak_gb:.0f} GB on each {planned.gpu}"
    yield Check("plan", not planned.problems, " ".join(planned.problems) or estimate)
    yield _data(resolved)
    ram = _ram(planned, processes)
    yield ram
    scratch = processes.on_main(lambda: _scratch_beside(Path(resolved.out or "runs/run")))
    try:
        disk = _disk(planned, scratch, processes)
        yield disk
        if ram.passed and disk.passed and not planned.problems:
            trial = processes.on_main(lambda: _trial(planned.costs, scratch, processes.device))
            first = train(trial, steps=1, progress=False)
            saved = latest(first.out / "checkpoints")
            second = train(trial, steps=2, progress=False)
            kept = saved is not None and second.metrics[:2] == first.metrics
            took = f"saving took {first.metrics[-1].get('time/checkpoint', 0):.0f} s"
            yield Check(
                "save and resume", kept and len(second.metrics) == 3, second.stopped or took
            )
            if len(second.metrics) == 3:
                yield from _measured(second, trial, processes)
    finally:
        if processes.is_main:
            shutil.rmtree(scratch, ignore_errors=True)


def noise(completion_ids: list[list[int]], **_: Any) -> list[float]:
    """A reward that gives even a random model's groups a signal."""
    return [sum(ids) % 101 / 100 for ids in completion_ids]


def _scratch_beside(out: Path) -> Path:
    try:
        out.expanduser().parent.mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix="preflight-", dir=out.expanduser().parent)).resolve()
    except OSError as error:
        raise UserError(f"Cannot write beside {out}: {error.strerror}. Set out=FOLDER.") from error


def _data(config: Config) -> Check:
    """A slip in the last stage's data would otherwise show only after the stages before it."""
    tasks = [config_task(stage_config(config, name)) for name in config.stages]
    sizes = (f"{task.name}: {len(task.train):,} problems" for task in [*tasks, config_task(config)])
    return Check("data", True, "; ".join(sizes))


def _ram(planned: Plan, processes: Processes) -> Check:
    need = planned.costs.host() * int(os.environ.get("LOCAL_WORLD_SIZE", 1)) / 1e9
    free = min(processes.gather([psutil.virtual_memory().available])) / 1e9
    return Check("RAM", free > need, f"{free:.0f} GB free; loading needs about {need:.0f}")


def _disk(planned: Plan, scratch: Path, processes: Processes) -> Check:
    if not all(processes.gather([scratch.is_dir()])):
        return Check(
            "disk", False, f"not every node sees {scratch.parent}. Set out to a shared disk."
        )
    need = sum(each.costs.disk() for each in (planned, *planned.stages.values())) / 1e9
    free = processes.on_main(lambda: shutil.disk_usage(scratch).free) / 1e9
    return Check("disk", free > need, f"{free:.0f} GB free; the run needs about {need:.0f}")


def _trial(costs: Costs, scratch: Path, device: torch.device) -> Config:
    """The config with random models, and a batch cut to two micro-batches for each process."""
    config, count = costs.config, costs.processes
    group = costs.rows // config.batch.prompts * config.sampler.max_tokens
    prompts = min(count * math.ceil(2 * costs.micro_tokens / group), config.batch.prompts)
    tree = config.model_dump(mode="json", exclude={"stages", "init_from", "trackers"})
    policy = _random_model(config, config.model.path, scratch, device)
    tree["model"] |= {"path": policy, "critic": None}
    if teacher := config.model.teacher:
        tree["model"]["teacher"] = _random_model(config, teacher, scratch, device)
    sources = [source for source in tree["reward"]["functions"] if source["model"]]
    for source in sources:
        source["model"] = _random_model(config, source["model"], scratch, device, scalar=True)
    tree["reward"]["functions"] = [{"function": f"{__name__}:noise"}, *sources]
    changes: dict[str, Any] = {
        "recipe.mask_overlong": False,
        "sampler.lag": 0,
        "batch": {"prompts": prompts, "mini_batches": 1},
        "optimizer.horizon": config.steps or 1,
        "eval": {"problems": count, "judge": None, "stop_at": None},
    }
    return load_config(
        tree,
        out=scratch / "run",
        checkpoint_every=1,
        keep_checkpoints=1,
        time_budget=None,
        **changes,
    )


def _random_model(
    config: Config, path: str, scratch: Path, device: torch.device, *, scalar: bool = False
) -> str:
    if path.startswith("stage:"):
        stage = stage_config(config, path.removeprefix("stage:"))
        return _random_model(stage, stage.model.path, scratch, device, scalar=scalar)
    if path == "tiny":
        raise UserError("The tiny model needs no preflight. Name a model's folder or Hub id.")
    architecture = loading.load_architecture(path)
    folder = tempfile.mkdtemp(prefix="model-", dir=scratch)
    kind = language_model_class(architecture)
    if scalar:
        kind, architecture.num_labels = transformers.AutoModelForSequenceClassification, 1
    with device, loading.quietly():  # a CPU would take minutes to draw billions of numbers
        model = kind.from_config(architecture, dtype=torch.bfloat16)
    with loading.quietly():
        model.cpu().save_pretrained(folder)
    loading.load_pretrained(transformers.AutoTokenizer, path).save_pretrained(folder)
    return folder


def _measured(result: Result, config: Config, processes: Processes) -> Iterator[Check]:
    row, device = result.metrics[-1], processes.device
    skipped = sum(row.get("optim/skipped", 0) for row in result.metrics)
    yield Check("gradient", not skipped, f"norm {row['optim/grad_norm']:.3g}")
    if "sampler/gap" in row:
        gap = max(row["sampler/gap"] for row in result.metrics[1:])
        yield Check("sampler gap", gap < MOST_GAP, f"{gap:.1e} a token; the limit is {MOST_GAP}")
    mfu = f", MFU {row['perf/mfu']:.0%}" if "perf/mfu" in row else ""
    speed = f"{row['perf/tokens_per_second']:,.0f} tokens/s a process"
    yield Check("speed", None, f"{speed}; the update at {row['perf/tflops']:.3g} TFLOP/s{mfu}")
    peak = max(row["perf/peak_memory_gb"] for row in result.metrics[1:])
    if device.type != "cuda":
        yield Check("memory", None, f"{peak:.1f} GB of RAM a process")
        yield Check("sleep and wake", None, "not checked: it frees memory only on a GPU")
        return
    total = torch.cuda.get_device_properties(device).total_memory / 1e9
    yield Check("memory", peak < MOST_MEMORY * total, f"{peak:.0f} of {total:.0f} GB at the peak")
    if config.sampler.name == "vllm":  # that it woke is shown by the gap
        asleep = max(processes.gather([perf.peak_memory_gb(device)]))
        share = config.sampler.memory_share * total
        found = f"{asleep:.0f} GB in use with vLLM asleep; its share is {share:.0f}"
        yield Check("sleep and wake", asleep < share / 2, found)
