"""`compare`: the arms of an experiment, with intervals over seeds and paired differences."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rlcourse.core import Interval, mean_interval
from rlcourse.errors import UserError, did_you_mean
from rlcourse.runs import Run, load
from rlcourse.runs.curves import main_metrics, plot_curves
from rlcourse.runs.glossary import limits
from rlcourse.train.config.loading import load_config
from rlcourse.train.config.trees import leaves
from rlcourse.train.experiments.sweeps import MARKER, Sweep
from rlcourse.train.experiments.yardsticks import Yardsticks
from rlcourse.train.reporting.report import HEADLINES
from rlcourse.train.storage.fingerprints import READS, shared_keys, stored_fingerprints
from rlcourse.train.storage.ownership import is_run
from rlcourse.train.storage.record import OPERATIONAL

Arms = dict[str, dict[int, Run]]  # by name and seed


@dataclass(frozen=True, repr=False)
class Comparison:
    """The last value of `metric` in each arm, and each arm less the first on the seeds of both.

    An arm has no difference if its `metric` comes from another reward or other held-out problems.
    """

    metric: str
    runs: Arms
    ends: dict[str, Interval]
    differences: dict[str, Interval]
    notes: list[str]
    unlike: frozenset[str] = frozenset()  # the metrics by which the arms do not all mean the same

    def figure(self) -> Any:
        """The metric and the other main curves, as means over seeds with 95% bands."""
        arms = {name: list(seeds.values()) for name, seeds in self.runs.items()}
        main = main_metrics(*(run for runs in arms.values() for run in runs))
        others = [name for name in main if name not in self.unlike]
        return plot_curves(arms, list(dict.fromkeys([self.metric, *others])))

    def __repr__(self) -> str:
        width = max(map(len, self.runs))
        lines = [f"{self.metric} at the end; mean [95% interval over seeds]"]
        lines.append(f"{'':{width}}  seeds{'end':>26}{'less the first, paired':>29}")
        for name, end in self.ends.items():
            cells = f"{_cell(end, ''):>26}{_cell(self.differences.get(name), '+'):>29}"
            lines.append(f"{name:{width}}  {len(self.runs[name]):5}{cells}".rstrip())
        return "\n".join(lines + self.notes)


def compare(*sources: str | Path | Sweep, metric: str | None = None) -> Comparison:
    """Compare a sweep's arms, or runs' folders, of which those that differ only in seed are an arm.

    Only finished runs count. `metric` is by default the evaluation's main figure, or else the next
    one that all the arms measure alike.
    """
    notes: list[str] = []
    arms: Arms = defaultdict(dict)
    yardsticks: dict[str, dict[int, Yardsticks]] = defaultdict(dict)
    for name, folder in _named_runs(sources):
        seed = load_config(folder).seed
        if not (folder / "done.json").exists():
            notes.append(f"Left out, as it has not finished: {folder}")
        elif seed in arms[name]:
            notes.append(f"Left out, as its arm has seed {seed} already: {folder}")
        else:
            arms[name][seed] = load(folder)[0]
            yardsticks[name][seed] = Yardsticks(folder)
    if not arms:
        raise UserError("\n".join(["There is no finished run to compare.", *notes]))
    runs = [run for seeds in arms.values() for run in seeds.values()]
    logged = {name for run in runs for name in run.raw.columns}
    unlike = frozenset(name for name in logged if _measured_otherwise(yardsticks, name))
    metric = _metric(metric, runs, unlike)
    ends = {
        name: {seed: float(run.series(metric).iloc[-1]) for seed, run in seeds.items()}
        for name, seeds in arms.items()
    }
    (_, first), *others = ends.items()
    if apart := _measured_otherwise(yardsticks, metric):
        others = [(name, own) for name, own in others if name not in apart]
        notes.append(
            f"Not compared, as {metric} is measured with another reward, or on other problems, "
            f"than in the first arm: {'; '.join(apart)}. Give the arms the same eval.judge and "
            "held-out problems, or name another metric."
        )
    paired = {name: [own[s] - first[s] for s in own if s in first] for name, own in others}
    notes += [
        f"{name} shares {len(values)} seed(s) with the first arm."
        for name, values in paired.items()
        if len(values) < max(len(ends[name]), len(first))
    ]
    last = {int(run.series(metric).index[-1]) for run in runs}
    if len(last) > 1:
        notes.append(f"The runs end at different steps, from {min(last)} to {max(last)}.")
    least, most = limits(metric)
    means = {
        name: mean_interval(list(own.values())).within(least, most) for name, own in ends.items()
    }
    differences = {
        name: mean_interval(values).within(least - most, most - least)
        for name, values in paired.items()
        if values
    }
    return Comparison(metric, dict(arms), means, differences, notes, unlike)


def _measured_otherwise(arms: dict[str, dict[int, Yardsticks]], metric: str) -> list[str]:
    """The arms that mean something else by a metric than the first does.

    Runs of one seed are held together, since each seed may train a reward model of its own.
    """
    (_, first), *others = arms.items()
    return [
        name
        for name, own in others
        if not all(own[seed].agrees_with(first[seed], metric) for seed in own if seed in first)
    ]


def _named_runs(sources: tuple[str | Path | Sweep, ...]) -> list[tuple[str, Path]]:
    """Each run's folder, with the name of its arm."""
    named, loose = [], []
    for source in sources:
        if isinstance(source, Sweep):
            named += [(arm, r.out) for arm, results in source.arms.items() for r in results]
        elif Path(source, MARKER).expanduser().exists():
            named += _in_sweep(Path(source).expanduser())
        elif runs := _runs_in(Path(source).expanduser()):
            loose += runs
        else:
            raise UserError(f"{source} is not the folder of a run, of several runs, or of a sweep.")
    for sweep in {run.resolve().parents[1] for run in loose if (run / "../.." / MARKER).exists()}:
        arm_of = {run.resolve(): arm for arm, run in _in_sweep(sweep)}
        named += [(arm_of[run.resolve()], run) for run in loose if run.resolve() in arm_of]
        loose = [run for run in loose if run.resolve() not in arm_of]
    return named + _by_settings(loose)


def _runs_in(folder: Path) -> list[Path]:
    return [folder] if is_run(folder) else sorted(filter(is_run, folder.glob("*")))


def _in_sweep(folder: Path) -> list[tuple[str, Path]]:
    places = json.loads((folder / MARKER).read_bytes())["arms"].items()
    return [
        (arm, run)
        for arm, at in places
        for run in sorted((folder / at).glob("seed-*"))
        if is_run(run)
    ]


def _by_settings(folders: list[Path]) -> list[tuple[str, Path]]:
    """Runs are named by the settings, code and data in which they differ."""
    trees = [_what_is_learned(folder) for folder in folders]
    keys = dict.fromkeys(key for tree in trees for key in tree)
    differing = [key for key in keys if len({repr(tree.get(key)) for tree in trees}) > 1]
    if "recipe.name" in differing:  # it stands for the other settings of the recipe, if it can
        brief = [key for key in differing if key == "recipe.name" or not key.startswith("recipe.")]
        if len(set(_names(trees, brief))) == len(set(_names(trees, differing))):
            differing = brief
    names = [name or "all" for name in _told_apart_by_contents(_names(trees, differing), folders)]
    return list(zip(names, folders, strict=True))


def _names(trees: list[Mapping[str, Any]], keys: list[str]) -> list[str]:
    return [" ".join(f"{key}={tree.get(key)}" for key in keys) for tree in trees]


def _told_apart_by_contents(names: list[str], folders: list[Path]) -> list[str]:
    """Runs of equal settings are not one arm if a function or the data was edited between them."""
    records = [stored_fingerprints(folder) for folder in folders]
    longer = []
    for name, own in zip(names, records, strict=True):
        edited = {
            key
            for other_name, other in zip(names, records, strict=True)
            if other_name == name and other != own
            for key in shared_keys(own, other)
            if own[key] != other[key] and (key == "data" or READS in key)
        }
        longer.append(" ".join([name, *(f"({key}: {own[key]})" for key in sorted(edited))]).strip())
    return longer


def _what_is_learned(folder: Path) -> Mapping[str, Any]:
    tree = dict(leaves(load_config(folder).model_dump(mode="json", exclude={"seed"})))
    learned = {k: v for k, v in tree.items() if k == "steps" or not OPERATIONAL.fullmatch(k)}
    hashes = stored_fingerprints(folder)
    learned.pop("optimizer.horizon")
    return learned | {"functions": hashes.get("functions", "library")}


def _metric(asked: str | None, runs: list[Run], unlike: frozenset[str]) -> str:
    everywhere = set.intersection(*({*run.raw.columns} for run in runs))
    usual = [
        name for name in (*(f"eval/{n}" for n in HEADLINES), "reward/mean") if name in everywhere
    ]
    if asked is None and usual:
        alike = [name for name in usual if name.startswith("eval/") and name not in unlike]
        return (alike or usual)[0]
    if asked is None or asked not in everywhere:
        what = "Name a metric." if asked is None else f'Not every run logs "{asked}".'
        raise UserError(f"{what} {did_you_mean(asked or '', everywhere)}")
    return asked


def _cell(interval: Interval | None, sign: str) -> str:
    if interval is None:
        return ""
    mean, low, high = (f"{x:{sign}.3f}" for x in interval)
    return mean if "inf" in low else f"{mean} [{low}, {high}]"
