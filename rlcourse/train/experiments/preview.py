"""`dry_run`: what a run would see in its first step, before anyone pays for it."""

import math
import tempfile
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import cycle, groupby
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from rlcourse.tasks import Task
from rlcourse.train.api import Job
from rlcourse.train.config import Config
from rlcourse.train.config.loading import Source, load_config
from rlcourse.train.config.stages import stage_config
from rlcourse.train.experiments.evaluation import open_worker
from rlcourse.train.hardware.processes import Processes
from rlcourse.train.recipe_parts import RecipeParts
from rlcourse.train.reporting.report import Callback, call_back
from rlcourse.train.runtime.stopping import StopRequests
from rlcourse.train.storage.folder import RunFolder
from rlcourse.train.worlds.data import config_task

if TYPE_CHECKING:
    from rlcourse.lm import Chat, Completion

PROMPTS, SHOWN = 8, 2


def dry_run(
    config: Source, *overrides: str, callbacks: Sequence[Callback] = (), **settings: Any
) -> str:
    """A report on the rendered prompts, sampled completions and their rewards. Keeps no file.

    Stages of the tiny model are trained on the way. With larger ones, the first stage is shown.
    `callbacks` get the sampled batch and its mean scores.
    """
    light = {
        "eval.max_tokens": None,  # it shows what training would sample
        "processes": None,
        "strategy": "auto",
        "sampler": {"name": "torch", "tensor_parallel": 1, "url": None},
    }
    resolved = load_config(load_config(config, *overrides, **settings), **light)
    RecipeParts(resolved.recipe).check()
    if resolved.is_gym:
        return "The config is valid. A Gymnasium run has no prompts to show: try steps=1."
    if "stage:" in resolved.model_dump_json(exclude={"stages"}):
        first = stage_config(resolved, next(iter(resolved.stages), ""))
        if first.model.path != "tiny":
            return f"The later stages need the model of the first, shown here.\n{dry_run(first)}"
    processes = Processes(resolved)
    task = config_task(resolved)
    with tempfile.TemporaryDirectory() as scratch:
        job = Job(Path(scratch), processes, StopRequests(Path(scratch), None))
        ready = job.with_models(resolved, RunFolder(Path(scratch), processes))
        if RecipeParts(ready.recipe).supervised:
            return "\n".join(_written(ready, task, processes))
        return "\n".join(_sampled(callbacks, ready, task, processes))


def _sampled(
    callbacks: Sequence[Callback], config: Config, task: Task, processes: Processes
) -> list[str]:
    from rlcourse.lm.collect import as_played
    from rlcourse.train.worlds.language import fit
    from rlcourse.train.worlds.worker import mean_scores, results_batch

    size = config.batch.group_size
    only_sampling = load_config(config, "model.teacher=null", recipe="reinforce")
    with open_worker(only_sampling, task, processes) as worker:
        if not config.model.teacher:
            worker.require_rewards()
        task = fit(task, config, worker.prompt_excess)
        problems = task.train[:: max(len(task.train) // PROMPTS, 1)][:PROMPTS]
        repeated = [problem for problem in problems for _ in range(size)]
        results = worker.sample_and_score(repeated, temperature=config.sampler.temperature)
    call_back(callbacks, results_batch(results, size), mean_scores(results))
    for result in results:
        result["scores"].setdefault("reward", math.nan)
    groups = [results[i : i + size] for i in range(0, len(results), size)]
    lines = [_counts(task)]
    for problem, group in list(zip(problems, groups, strict=True))[:SHOWN]:
        prompt = as_played(problem, group[0]["row"]).prompt
        rendered = worker.chat.render(prompt, problem.columns.get("tools"))
        lines += ["", f"Prompt ({problem.where}):", f"  {rendered!r}"]
        if "answer" in problem.columns:
            lines.append(f"Answer: {problem.columns['answer']!r}")
        for result in group[:3]:
            lines.append(f"  reward {result['scores']['reward']:6.2f}  {result['completion']!r}")
            if worker.chat.templated:  # a reward reads the parsed turns, and not these tokens
                lines.append(f"         tokens  {_marked(worker.chat, result['row'])!r}")
    return [*lines, "", *_summary(config, groups, mean_scores(results))]


def _summary(config: Config, groups: list[list[Any]], means: dict[str, float]) -> list[str]:
    size = config.batch.group_size
    rewards = [[result["scores"]["reward"] for result in group] for group in groups]
    silent = fmean(len({r for r in group if not math.isnan(r)}) <= 1 for group in rewards)
    unscored = fmean(math.isnan(r) for group in rewards for r in group)
    table = {}
    if "accuracy" in means:
        table["pass rate"] = f"{means['accuracy']:.0%}"
    table["mean reward"] = f"{means.get('reward', math.nan):.3f}"
    if unscored:
        table["unscored (None)"] = f"{unscored:.0%}"
    if size > 1:
        table["groups without signal"] = f"{silent:.0%}"
    table["truncated"] = f"{means['truncated']:.0%}"
    table["mean length"] = f"{means['length']:.0f} of {config.sampler.max_tokens} tokens"
    if "turns" in means:
        table["mean turns"] = f"{means['turns']:.1f}"
    if "tool_calls" in means:
        samples = size * len(groups)
        calls, errors = (round(means[name] * samples) for name in ("tool_calls", "tool_errors"))
        table["tool errors"] = f"{errors} of {calls} calls"
    lines = [f"Over {len(groups)} prompts × {size} samples:"]
    lines += [f"  {name:23}{value}" for name, value in table.items()]
    if size > 1 and silent > 0.8 and not config.model.teacher:
        lines.append("Few groups differ in reward, so there is little to learn from.")
    if means["truncated"] > 0.3:
        lines.append("Many completions are cut off. Raise sampler.max_tokens if they should end.")
    return lines


def _written(config: Config, task: Task, processes: Processes) -> list[str]:
    from rlcourse.train.worlds.data import fitting
    from rlcourse.train.worlds.worker import RolloutWorker
    from rlcourse.train.worlds.written import WrittenRows

    with closing(RolloutWorker(config, task, processes)) as worker:
        chat = worker.chat
        examples = WrittenRows(config, worker.chat)
    train, held_out = (
        fitting(part, examples.excess, config.data.overlong) for part in (task.train, task.held_out)
    )
    lines = [_counts(replace(task, train=train, held_out=held_out))]
    scalar, names = examples.parts.trains_reward_model, examples.parts.written_columns
    if not scalar:
        lines.append("The tokens that are learned stand in [[ ]].")
    for problem in train[:SHOWN]:
        lines.append("")
        for i, (name, row) in enumerate(zip(cycle(names), examples.rows(problem))):
            if scalar:  # it reads the whole conversation, and learns one number for it
                text = chat.tokenizer.decode(row.prompt_ids + row.ids)
                lines += [f"{name.capitalize()} ({problem.where}):", f"  {text!r}"]
                continue
            if i % len(names) == 0:
                prompt = chat.tokenizer.decode(row.prompt_ids)
                lines += [f"Prompt ({problem.where}):", f"  {prompt!r}"]
            lines.append(f"{name.capitalize()}: {_marked(chat, row)!r}")
    return lines


def _marked(chat: "Chat", row: "Completion") -> str:
    """The tokens after a row's prompt, with those that are learned in [[ ]]."""
    text = ""
    for learned, pairs in groupby(zip(row.ids, row.chosen, strict=True), lambda pair: pair[1]):
        piece = chat.tokenizer.decode([token for token, _ in pairs])
        text += f"[[{piece}]]" if learned else piece
    return text


def _counts(task: Task) -> str:
    return f"{task.name}: {len(task.train):,} problems to train on, {len(task.held_out):,} held out"
