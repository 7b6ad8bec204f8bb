"""Results of comparisons that are too long to run in a lesson, made by `benchmarks.experiments`."""

from pathlib import Path

import pandas as pd

from rlcourse.errors import UserError, did_you_mean
from rlcourse.runs.run import Run

FOLDER = Path(__file__).parent / "stored"


def stored(name: str) -> dict[str, list[Run]]:
    """For each arm of an experiment, one run a seed."""
    names = [path.stem for path in FOLDER.glob("*.csv")]
    if name not in names:
        raise UserError(f'There is no stored experiment "{name}". {did_you_mean(name, names)}')
    return read_arms(FOLDER / f"{name}.csv")


def stored_marks(name: str) -> pd.DataFrame:
    """A row for each held-out problem of an experiment, with a column of 0 and 1 for each arm."""
    return _stored_table(name, "marks")


def stored_answers(name: str) -> pd.DataFrame:
    """A few questions, with what an experiment's model answered before and after its training."""
    return _stored_table(name, "answers")


def stored_timeline(name: str) -> pd.DataFrame:
    """When each episode and each phase of an experiment's runs began and ended, in seconds."""
    return _stored_table(name, "timeline")


def _stored_table(name: str, kind: str) -> pd.DataFrame:
    names = [path.name.removesuffix(f"-{kind}.tsv") for path in FOLDER.glob(f"*-{kind}.tsv")]
    if name not in names:
        raise UserError(f'There are no stored {kind} of "{name}". {did_you_mean(name, names)}')
    return pd.read_csv(FOLDER / f"{name}-{kind}.tsv", sep="\t")


def read_arms(path: Path) -> dict[str, list[Run]]:
    """The runs in a CSV file that has a row for each arm, seed and step."""
    table = pd.read_csv(path, dtype={"arm": str})
    arms: dict[str, list[Run]] = {}
    for (arm, seed), rows in table.groupby(["arm", "seed"], sort=False):
        raw = rows.drop(columns=["arm", "seed"]).set_index("step").dropna(axis=1, how="all")
        run = Run(f"{arm}, seed {seed}", raw.astype(float), raw.notna(), "rlcourse")
        arms.setdefault(str(arm), []).append(run)
    return arms
