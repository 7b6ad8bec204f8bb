"""Commands that lay out a workspace and open it."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from rlcourse import workspace
from rlcourse.cli.exercises import Private
from rlcourse.errors import UserError
from rlcourse.workspace import editions, renumbering
from rlcourse.workspace.lab import open_lab

PASS_ON_OPTIONS = {"ignore_unknown_options": True}


def init(
    folder: Annotated[Path, Argument(metavar="DIR", help="The folder to lay the course out in.")],
    solutions: Annotated[
        bool | None,
        Option(
            "--solutions/--no-solutions",
            help="A new workspace gets them by default; an old one keeps its choice.",
        ),
    ] = None,
    private: Private = None,
) -> None:
    """Lay out the lessons and exercises in DIR. Adds what is missing, and overwrites nothing."""
    folder = folder.expanduser()
    fresh = None
    if private or solutions is False:  # to hand out: a checkout's own files may hold answers
        from rlcourse.grading.generate import course_files

        fresh = course_files(private)
    added = workspace.lay_out(folder, solutions=solutions, more=fresh)
    print(f"Added {len(added)} files to {folder}." if added else f"{folder} lacks no file.")
    _say_if_behind(folder)
    if solutions is False and (folder / "solutions").exists():
        print(f"{folder / 'solutions'} was there already. Delete it before you hand this out.")
    print(f'Open it with: rlcourse lab "{folder}"')


def lab(
    arguments: Annotated[
        list[str] | None,
        Argument(
            metavar="[DIR] [JUPYTERLAB OPTIONS]",
            show_default=False,
            help="A workspace, and options for JupyterLab.",
        ),
    ] = None,
) -> None:
    """Open the course in JupyterLab.

    DIR is by default the workspace that you are in, or else ./rlcourse-workspace. Lessons that it
    lacks are added. Further options, such as --no-browser or --port 8890, go to JupyterLab.
    """
    options = list(arguments or ())
    if options and not options[0].startswith("-"):
        folder = Path(options.pop(0)).expanduser()
    else:
        folder = workspace.find_workspace(Path.cwd()) or Path(workspace.DEFAULT_FOLDER)
    if added := workspace.lay_out(folder):
        print(f"Added {len(added)} files to {folder}.", flush=True)
    _say_if_behind(folder)
    raise typer.Exit(open_lab(folder, options))


def update(
    folder: Annotated[Path, Argument(metavar="[DIR]", show_default=False)] = Path(),
    dry_run: Annotated[bool, Option("--dry-run", help="Only list what would change.")] = False,
) -> None:
    """Bring a workspace to this version of the course. Your answers and changes are kept."""
    from rlcourse.grading import update as updating

    found = workspace.find_workspace(folder.expanduser()) if folder.expanduser().is_dir() else None
    if found is None:
        raise UserError(f"{folder.absolute()} is not in a workspace. Make one: rlcourse init DIR")
    print("\n".join(updating.update(found, dry_run=dry_run)) or f"{found} is up to date.")


def _say_if_behind(folder: Path) -> None:
    outdated = editions.outdated(folder, workspace.shipped_files())
    if behind := [*outdated, *renumbering.to_rename(folder)]:
        news = f"The course has a newer edition of {len(behind)} of its files"
        print(f'{news}. Get it with: rlcourse update "{folder}"', flush=True)
