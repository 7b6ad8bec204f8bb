"""Logs of our own runs, made by `benchmarks.broken_runs`: each `broken-*` preset and its cure."""

from pathlib import Path
from typing import NamedTuple

from rlcourse.errors import UserError, did_you_mean
from rlcourse.runs.loading import load
from rlcourse.runs.results import read_arms
from rlcourse.runs.run import Run

__all__ = ["example", "example_seeds"]

FOLDER = Path(__file__).parent
HEALTHY = "tools-grpo"  # a whole run folder, with some of its samples


class Fault(NamedTuple):
    """The doctor's code for what goes wrong, and the overrides that put it right."""

    code: str
    cure: tuple[str, ...]


BROKEN = {
    "broken-no-signal": Fault("no-reward-signal", ("reward=correct",)),
    "broken-no-updates": Fault("no-updates", ("sampler.max_tokens=24",)),
    "broken-reward-collapse": Fault("reward-collapse", ("optimizer.lr=1e-3",)),
    "broken-entropy-collapse": Fault("entropy-collapse", ("recipe=rloo", "optimizer.lr=0.1")),
    "broken-entropy-explosion": Fault("entropy-explosion", ("recipe.entropy_bonus=0.01",)),
    "broken-kl-blowup": Fault("kl-blowup", ("recipe.kl_estimator=k3",)),
    "broken-reward-hacking": Fault("reward-hacking", ("recipe.kl_reward=0.5",)),
    "broken-length-explosion": Fault("length-explosion", ("recipe.kl_loss=0.3",)),
    "broken-early-guess": Fault("early-guessing", ("sampler.max_tokens=24",)),
    "broken-overfitting": Fault("train-test-gap", ("data.options.count=6000",)),
}


def example(name: str, *, cured: bool = False) -> Run:
    """Seed 0 of a broken preset or of its cure, or the `HEALTHY` run."""
    if name == HEALTHY:
        return load(FOLDER / HEALTHY)[0]
    run = example_seeds(name)["cured" if cured else "broken"][0]
    run.name = f"{name}, cured" if cured else name
    return run


def example_seeds(name: str) -> dict[str, list[Run]]:
    """A broken preset's runs by seed, under "broken" and "cured", as `plot_curves` takes them."""
    if name not in BROKEN:
        raise UserError(f'There is no broken run "{name}". {did_you_mean(name, BROKEN)}')
    return read_arms(FOLDER / f"{name}.csv")
