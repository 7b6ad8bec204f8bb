"""`rlcourse sweep`, `rlcourse compare`, `rlcourse samples` and `rlcourse chat`."""

import math
import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from rlcourse.cli.train import FAILED, STOPPED, Overrides, show_warnings
from rlcourse.errors import UserError
from rlcourse.outputs import is_replaceable, write_whole, writing_to

Metric = Annotated[str | None, Option(help="By default, the evaluation's main figure.")]
MAKER = "rlcourse compare"


def sweep(
    config: Annotated[str, Argument(help="A preset or a YAML file.")],
    overrides: Annotated[
        list[str] | None,
        Argument(metavar="[KEY=VALUE[,VALUE]]...", help="Several values make an arm each."),
    ] = None,
    arm: Annotated[
        list[str] | None,
        Option(help="An arm's settings, to compare with the config as it is; repeatable."),
    ] = None,
    seeds: Annotated[int, Option(min=1, help="Runs of each arm.")] = 5,
    out: Annotated[Path | None, Option(help="By default, runs/sweep-CONFIG.")] = None,
    jobs: Annotated[
        int | None, Option(min=1, help="Runs at a time; by default the free cores, or 1 if large.")
    ] = None,
    metric: Metric = None,
) -> None:
    """Train several settings on several seeds, and compare them. The same command resumes it."""
    from rlcourse import train as training

    show_warnings()
    given = [text[4:] for text in overrides or [] if text.startswith("out=")]
    settings = [text for text in overrides or [] if not text.startswith("out=")]
    arms = {text: text for text in ["", *arm]} if arm else None
    done = training.sweep(
        config, *settings, arms=arms, seeds=seeds, out=out or next(iter(given), None), jobs=jobs
    )
    if done.stopped:
        print(f"Stopped early: {done.stopped}. The same command goes on.")
        raise typer.Exit(STOPPED)
    _report(training.compare(done, metric=metric), done.out / "compare.png")
    if any(result.failed for results in done.arms.values() for result in results):
        raise typer.Exit(FAILED)


def compare(
    runs: Annotated[list[Path], Argument(help="A sweep's folder, or runs' folders.")],
    metric: Metric = None,
    plot: Annotated[Path, Option(help="The PNG file for the curves.")] = Path("runs/compare.png"),
) -> None:
    """Plot the arms of an experiment, and give paired intervals between them."""
    from rlcourse import train as training

    _report(training.compare(*runs, metric=metric), plot)


def samples(
    run: Annotated[Path, Argument(help="A run's folder.")],
    worst: Annotated[bool, Option("--worst", help="The lowest rewards, the newest first.")] = False,
    best: Annotated[bool, Option("--best", help="The highest rewards.")] = False,
    step: Annotated[int | None, Option(help="Only this step's.")] = None,
    count: Annotated[int, Option("--count", "-n", min=1, help="How many to show.")] = 8,
) -> None:
    """Show completions that a run saved; by default the newest."""
    from rlcourse.runs.samples import load_samples

    if worst and best:
        raise UserError("Give either --worst or --best.")
    steps, _ = load_samples(run.expanduser())
    if not steps or (step is not None and step not in steps):
        saved = f"steps {min(steps)} to {max(steps)}" if steps else "no samples: see log_groups"
        raise UserError(f"{run} has saved {saved}.")
    chosen = [step] if step is not None else sorted(steps, reverse=True)
    found = [(at, sample) for at in chosen for group in steps[at].values() for sample in group]
    if worst or best:  # an unscored sample has NaN, and is neither
        found = [pair for pair in found if not math.isnan(pair[1].reward)]
        found.sort(key=lambda pair: -pair[1].reward if best else pair[1].reward)
    for at, sample in found[:count]:
        note = ", cut off" if sample.truncated else ""
        print(f"step {at}, reward {sample.reward:g}{note}")
        print(_indented("prompt", sample.prompt))
        print(_indented("answer", sample.completion), end="\n\n")


def chat(
    model: Annotated[str, Argument(help="A run's folder, a checkpoint, or any model.")],
    overrides: Overrides = None,
    temperature: Annotated[float, Option(min=0, help="0 is greedy.")] = 0.0,
) -> None:
    """Talk to a model, with its run's system prompt and tools. An empty line ends it."""
    from rlcourse.train.experiments.chat import open_chat

    show_warnings()
    with open_chat(model, *overrides or [], temperature=temperature) as reply:
        while True:
            if sys.stdin.isatty():
                typer.echo("> ", nl=False)
            if not (line := sys.stdin.readline().strip()):
                return
            try:
                print(_as_text(reply(line)), flush=True)
            except UserError as error:
                typer.echo(error, err=True)


def _report(comparison: Any, path: Path) -> None:
    from rlcourse.runs.style import to_png

    print(_as_text(repr(comparison)))
    with writing_to(path):
        if not is_replaceable(path, rb"(?s)\x89PNG.*" + MAKER.encode()):
            raise UserError(f"{path} is no plot of ours. Choose another place with compare --plot.")
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, to_png(comparison.figure(), MAKER))
    print(f"The curves are in {path}.")


def _indented(label: str, text: str) -> str:
    return f"  {label}  " + _as_text(text).strip().replace("\n", "\n" + " " * (len(label) + 4))


def _as_text(text: str) -> str:
    """A model's text must not steer the terminal."""
    return re.sub(r"[\0-\x08\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)
