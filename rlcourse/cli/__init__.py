"""The `rlcourse` command. Each command imports what it needs when it runs, so help is instant."""

import io
import sys

import typer

from rlcourse.cli import exercises, experiments, runs, scale, train, workspace
from rlcourse.errors import UserError

app = typer.Typer(
    help="Learn reinforcement learning for language models, and train with what you derived.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command(context_settings=workspace.PASS_ON_OPTIONS)(workspace.lab)
app.command()(workspace.init)
app.command()(workspace.update)
app.command()(exercises.check)
app.command()(exercises.hint)
app.command()(exercises.reset)
app.command()(exercises.grade)
app.command()(train.train)
app.command()(train.presets)
app.command("eval")(train.evaluate)
app.command()(train.save)
app.command()(experiments.sweep)
app.command()(experiments.compare)
app.command()(experiments.samples)
app.command()(experiments.chat)
app.command()(scale.plan)
app.command()(scale.preflight)
app.command()(scale.serve)
app.command()(scale.export)
app.command()(runs.doctor)
app.command()(runs.explain)


def main() -> None:
    """Run the command line; a `UserError` becomes a message and exit status 2."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")  # a console that is not UTF-8 cannot show γ
    try:
        app()
    except UserError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
