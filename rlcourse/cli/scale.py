"""`rlcourse plan`, `rlcourse preflight`, `rlcourse serve` and `rlcourse export`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from rlcourse.cli.train import FAILED, Overrides, is_main_process, show_warnings
from rlcourse.errors import UserError
from rlcourse.outputs import write_whole, writing_to

ConfigName = Annotated[str, typer.Argument(help="A preset, a YAML file, or a run's folder.")]


def plan(
    config: ConfigName,
    overrides: Overrides = None,
    gpu: Annotated[
        str | None, typer.Option(help="Such as H100 or A100; by default this machine's, or H100.")
    ] = None,
    prompt_tokens: Annotated[
        float | None, typer.Option(help="A prompt's mean length; by default, measured.")
    ] = None,
    completion_tokens: Annotated[
        float | None, typer.Option(help="A completion's mean length.")
    ] = None,
) -> None:
    """Show a run's batch arithmetic and estimate its memory and time. Loads no weights."""
    from rlcourse.train import planning

    planned = planning.plan(
        config,
        *overrides or [],
        gpu=gpu,
        prompt_tokens=prompt_tokens,
        completion_tokens=completion_tokens,
    )
    print(planned)
    if planned.problems:
        raise UserError("\n".join(planned.problems))


def preflight(config: ConfigName, overrides: Overrides = None) -> None:
    """Try this node on a random model of the config's architecture. Downloads no weights."""
    from rlcourse.train.hardware.processes import leave
    from rlcourse.train.planning.preflight import preflight

    show_warnings()
    checks = []
    for check in preflight(config, *overrides or []):
        checks.append(check)
        if is_main_process():
            print(check, flush=True)
    leave()
    if any(check.passed is False for check in checks):
        raise typer.Exit(FAILED)


def serve(config: ConfigName, overrides: Overrides = None) -> None:
    """Run a config's vLLM server at sampler.url until Ctrl-C, for one run after another."""
    from rlcourse.train.worlds.serving import serve

    serve(config, *overrides or [])


def export(
    config: ConfigName,
    to: Annotated[str, typer.Option(help="trl or verl.")],
    overrides: Overrides = None,
    out: Annotated[Path | None, typer.Option(help="A new file; by default it is printed.")] = None,
) -> None:
    """Write a config as a script for TRL or verl, and list what has no equivalent there."""
    from rlcourse.train.export import export

    exported = export(config, *overrides or [], to=to)
    if out is None:
        print(exported.script, end="")
    elif os.path.lexists(out):
        raise UserError(f"Cannot write {out}: File exists. Choose another.")
    else:
        with writing_to(out):
            write_whole(out, exported.script)
    print("How it differs from the config:", *exported.differences, sep="\n  ", file=sys.stderr)
