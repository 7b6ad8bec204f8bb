"""`evaluate`: a model's scores on held-out problems, with intervals over the problems."""

import json
import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Any

from rlcourse import core
from rlcourse.core import Interval
from rlcourse.errors import UserError
from rlcourse.outputs import whole_folder
from rlcourse.tasks import Problem, Task
from rlcourse.tasks.answers import final_answer
from rlcourse.tasks.verifiers import final_text, given_answer
from rlcourse.train.config import Config
from rlcourse.train.config.loading import Source, load_config
from rlcourse.train.hardware.processes import Processes
from rlcourse.train.reporting.report import Callback, call_back
from rlcourse.train.storage.bases import with_run_models
from rlcourse.train.storage.exposure import is_marked_model
from rlcourse.train.storage.folder import fresh_folder
from rlcourse.train.storage.trained import Trained, find_trained, write_model
from rlcourse.train.worlds.data import bar_from_gsm8k, check_exposure, config_task, fitting

if TYPE_CHECKING:
    from rlcourse.train.worlds.worker import RolloutWorker

FILES = ("summary.json", "model.jsonl", "against.jsonl")
Intervals = dict[str, Interval]
MOST_SAMPLES = 4096
Table = dict[str, list[float]]  # for each figure, such as "accuracy pass@8", a value a problem


@dataclass(frozen=True, repr=False)
class Evaluation:
    """Means with 95% intervals. `difference` is the model less the one it was held `against`."""

    problems: int
    model: dict[str, Interval]
    against: dict[str, Interval] | None
    difference: dict[str, Interval] | None
    out: Path
    scored: dict[str, str] = field(default_factory=dict)  # which weights the two are

    def to_json(self) -> str:
        """The figures as JSON."""
        tables = {
            name: {figure: interval._asdict() for figure, interval in table.items()}
            for name, table in self._tables().items()
        }
        text = json.dumps({"problems": self.problems, "scored": self.scored} | tables, indent=1)
        return text.replace("-Infinity", "null").replace("Infinity", "null")

    def __repr__(self) -> str:
        tables = self._tables()
        width = max(28, *map(len, self.model))
        lines = [f"{name}: {weights}" for name, weights in self.scored.items()]
        lines.append(f"{self.problems} problems; mean [95% interval over problems]")
        lines.append(f"{'':{width}}" + "".join(f"{name:>28}" for name in tables))
        for figure in self.model:
            cells = ["{:.3f} [{:.3f}, {:.3f}]".format(*t[figure]) for t in tables.values()]
            lines.append(f"{figure:{width}}" + "".join(f"{cell:>28}" for cell in cells))
        return "\n".join(lines)

    def _tables(self) -> dict[str, dict[str, Interval]]:
        tables = {"model": self.model, "against": self.against, "difference": self.difference}
        return {name: table for name, table in tables.items() if table}


def evaluate(
    model: str | Path,
    *overrides: str,
    config: Source | None = None,
    samples: int = 8,
    k: Sequence[int] | None = None,
    problems: int | None = None,
    against: str | Path | None = None,
    out: str | Path | None = None,
    callbacks: Sequence[Callback] = (),
    **settings: Any,
) -> Evaluation:
    """Score a model greedily and over `samples` samples a problem, and save every answer.

    The model may be a run's folder, which stands for its newest weights, or a checkpoint. The
    task comes from `config`, or from the run that made the model, or from `data=`. `callbacks` get
    each model's greedy answers as a batch, and their mean scores.
    """
    ks = sorted(set(k or [samples])) if samples else []
    if not 0 <= samples <= MOST_SAMPLES or any(not 1 <= each <= samples for each in ks):
        raise UserError(f"Take 0 to {MOST_SAMPLES} samples, and each k from 1 to that number.")
    if problems is not None and problems < 1:
        raise UserError("Evaluate on at least 1 problem.")
    paths = {name: path for name, path in {"model": model, "against": against}.items() if path}
    trained = {name: find_trained(path) for name, path in paths.items()}
    resolved = config_for(model, trained["model"], config, overrides, settings)
    processes = Processes(resolved)
    task = config_task(resolved)
    if taken := [name for name in FILES if out and Path(out, name).exists()]:
        raise UserError(f"{out} already holds a {taken[0]}. Choose another folder.")
    tables, lines = {}, {}
    chosen: list[Problem] = []
    for name, path in paths.items():
        with (
            as_model(path, trained[name]) as weights,
            open_worker(load_config(resolved, model=weights), task, processes) as worker,
        ):
            if not worker.training.rewards and not worker.measures.rewards:
                raise UserError(f"The task {task.name} has no reward. Set reward.functions.")
            chosen = chosen or _choose(task, worker, problems)
            lines[name], tables[name] = _measure(worker, chosen, samples, ks, callbacks)
    folder = Path(out) if out else processes.on_main(lambda: fresh_folder("eval"))
    figures = _summarise(tables["model"], tables.get("against"), worker.proportions())
    scored = {name: str(trained[name] or path) for name, path in paths.items()}
    evaluation = Evaluation(len(chosen), *figures, folder, scored)
    processes.on_main(lambda: _save(evaluation, lines))
    return evaluation


@contextmanager
def open_worker(config: Config, task: Task, processes: Processes) -> Iterator["RolloutWorker"]:
    """A worker whose sampler holds the weights of the config's model."""
    from rlcourse.train.worlds.worker import RolloutWorker

    if is_marked_model(config.model.path):
        bar_from_gsm8k(task, config.model.path)
    worker = RolloutWorker(config, task, processes)
    with closing(worker):
        worker.rollout.sampler.sync(_policy_to_sample(config, task, processes))
        processes.reseed(config.seed)
        yield worker


def _policy_to_sample(config: Config, task: Task, processes: Processes) -> Any:
    """The model in the sampler's precision. It stays on the CPU: only the sampler's copy moves."""
    from rlcourse.lm import LMPolicy, load_causal_lm
    from rlcourse.lm.loading import model_dtype

    path, fast = config.model.path, config.model.fast
    dtype = model_dtype(config.model.precision, processes.device, path)
    model = load_causal_lm(path, fast=fast, dtype=dtype, four_bit=config.model.load_in_4bit)
    model.requires_grad_(False)
    check_exposure(task, model)
    return LMPolicy(model, dtype=dtype)


def config_for(
    model: str | Path,
    trained: Trained | None,
    source: Source | None,
    overrides: Sequence[str],
    settings: dict[str, Any],
) -> Config:
    """The settings to sample a model with: those of `source`, or else of the run that made it."""
    run = trained and trained.run
    named = any(key.startswith(("data", "environment")) for key in [*overrides, *settings])
    if source is None and run is None and not named:
        raise UserError("Name the task, with data=NAME_OR_FILE or --config PRESET.")
    base: Source = source or run or {"model": str(model), "recipe": "reinforce"}
    config = load_config(base, *overrides, **{"sampler.tensor_parallel": 1} | settings)
    if config.is_gym:
        raise UserError("Only language models are evaluated so. A Gymnasium run logs eval/return.")
    tree: dict[str, Any] = config.model_dump(mode="json") | {"recipe": "reinforce", "batch": {}}
    tree |= {"processes": None, "strategy": "auto"}
    tree["model"] |= {"path": str(model), "critic": None, "teacher": None, "lora": None}
    tree["sampler"] |= {"lag": 0, "url": None}
    if config.sampler.is_server:  # there is nothing to overlap with, and its server may be in use
        tree["sampler"]["name"] = "vllm"

    if run:  # its rewards may be models that it made or copied
        made = with_run_models(config, run).model_dump(mode="json")
        tree |= {"reward": made["reward"], "eval": made["eval"]}
    if "stage:" in json.dumps([tree["reward"], tree["eval"]]):
        raise UserError("A reward that is a stage exists only in a run. Evaluate a run's folder.")
    return load_config(tree)


@contextmanager
def as_model(path: str | Path, trained: Trained | None) -> Iterator[str]:
    """A folder or Hub id that loads. A checkpoint becomes a model in a scratch folder."""
    if trained is None or trained.is_model:
        yield str(trained.path if trained else path)
        return
    with tempfile.TemporaryDirectory(prefix="rlcourse-") as scratch:
        write_model(trained, Path(scratch))
        yield scratch


def _choose(task: Task, worker: "RolloutWorker", count: int | None) -> list[Problem]:
    pool = task.held_out if worker.config.eval.split == "held-out" else task.train
    if not pool:
        raise UserError("No problem is held out. Set data.held_out, or eval.split=train for all.")
    return fitting(pool, worker.prompt_excess, worker.config.data.overlong)[:count]


def _measure(
    worker: "RolloutWorker",
    problems: list[Problem],
    samples: int,
    ks: list[int],
    callbacks: Sequence[Callback],
) -> tuple[list[dict[str, Any]], Table]:
    """A line for each problem, and the table of its figures."""
    from rlcourse.train.worlds.worker import mean_scores, results_batch

    greedy = worker.sample_and_score(problems, temperature=0)
    repeated = [problem for problem in problems for _ in range(samples)]
    temperature = worker.config.sampler.temperature
    sampled = worker.sample_and_score(repeated, temperature=temperature) if repeated else []
    if callbacks and worker.processes.is_main:
        call_back(callbacks, results_batch(greedy, 1), mean_scores(greedy))
    for result in (*greedy, *sampled):
        result.pop("row", None)
    lines: list[dict[str, Any]] = []
    for i, problem in enumerate(problems):
        mine = sampled[i * samples : (i + 1) * samples]
        figures = {f"{name} greedy": value for name, value in greedy[i]["scores"].items()}
        if samples:
            for name in greedy[i]["scores"]:
                figures |= _figures(name, problem, mine, ks)
        line = {"prompt": problem.prompt, "columns": problem.columns}
        lines.append(line | {"figures": figures, "greedy": greedy[i], "samples": mine})
    order = list(greedy[0]["scores"])
    names = sorted(lines[0]["figures"], key=lambda figure: order.index(figure.rpartition(" ")[0]))
    return lines, {name: [line["figures"][name] for line in lines] for name in names}


def _figures(
    name: str, problem: Problem, samples: list[dict[str, Any]], ks: list[int]
) -> dict[str, float]:
    """A problem's figures for one score, from the samples to which that score applies."""
    mean_name = f"mean@{len(samples)}"
    samples = [sample for sample in samples if not math.isnan(sample["scores"][name])]
    scores = [sample["scores"][name] for sample in samples]
    figures = {mean_name: fmean(scores) if scores else math.nan}
    for k in ks:
        if name.startswith("accuracy") and k > len(scores):
            figures |= dict.fromkeys([f"pass@{k}", f"maj@{k}"], math.nan)
        elif name.startswith("accuracy"):
            votes = [_vote(s["completion"], problem, strict=name != "accuracy") for s in samples]
            figures[f"pass@{k}"] = core.pass_at_k(len(scores), round(sum(scores)), k)
            figures[f"maj@{k}"] = core.majority_at_k(votes, scores, k)
        elif name in ("reward", "judge"):
            figures[f"best@{k}"] = core.best_at_k(scores, k) if k <= len(scores) else math.nan
        else:
            continue
        figures[f"worst@{k}"] = core.worst_at_k(scores, k) if k <= len(scores) else math.nan
    return {f"{name} {figure}": value for figure, value in figures.items()}


def _vote(completion: Any, problem: Problem, *, strict: bool) -> Any:
    if strict:
        return final_answer(final_text(completion), strict=True)
    return given_answer(completion, problem.columns.get("answer"))


def _summarise(
    model: Table, against: Table | None, proportions: set[str]
) -> tuple[Intervals, Intervals | None, Intervals | None]:
    """The intervals of the model, of the other one, and of their difference."""

    def is_share(figure: str) -> bool:
        return figure.rpartition(" ")[0] in proportions

    def interval(figure: str, values: list[float]) -> Interval:
        return (core.accuracy_interval if is_share(figure) else core.mean_interval)(values)

    def difference(figure: str, ours: list[float], theirs: list[float]) -> Interval:
        if is_share(figure):
            return core.paired_interval(theirs, ours)
        return core.mean_interval([a - b for a, b in zip(ours, theirs, strict=True)])

    tables = _where_known([model] if against is None else [model, against])
    ours, *theirs = ({name: interval(name, v) for name, v in table.items()} for table in tables)
    if against is None:
        return ours, None, None
    return ours, theirs[0], {n: difference(n, tables[0][n], tables[1][n]) for n in ours}


def _where_known(tables: list[Table]) -> list[Table]:
    """Each figure on the problems where every table has it: a reward need not apply to all."""
    known: list[Table] = [{} for _ in tables]
    for name in tables[0]:
        rows = zip(*(table[name] for table in tables), strict=True)
        columns = zip(*(row for row in rows if not any(map(math.isnan, row))), strict=True)
        for table, column in zip(known, columns, strict=False):
            table[name] = list(column)
    return known


def _save(evaluation: Evaluation, lines: dict[str, list[dict[str, Any]]]) -> None:
    try:
        with whole_folder(evaluation.out) as folder:
            (folder / "summary.json").write_text(evaluation.to_json(), encoding="utf-8")
            for name, rows in lines.items():
                text = "".join(json.dumps(row, default=str) + "\n" for row in rows)
                (folder / f"{name}.jsonl").write_text(text, encoding="utf-8")
    except OSError as error:
        raise UserError(f"{evaluation}\nCannot write to {evaluation.out}: {error}.") from error
