"""Write docs/config.md and docs/cli.md from the source: `python -m tools.reference`."""

import inspect
import json
import re
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import typer

from rlcourse.cli import app
from rlcourse.outputs import write_whole
from rlcourse.train import Config
from rlcourse.train.config.loading import fields
from rlcourse.train.config.preset_groups import preset_groups

DOCS = Path(__file__).parents[1] / "docs"
NOTE = "<!-- Written by `make generate`. Edit tools/reference.py or the source instead. -->"

CONFIG = """
`rlcourse train CONFIG key=value ...` takes a preset, a YAML file or a run's folder.

```yaml
base: addition-grpo           # start from a preset or another file
recipe: {name: dapo, clip_high: 0.3}
optimizer.lr: 5e-4            # dotted keys work in files too
by_recipe:                    # applies only when that recipe is chosen
  ppo: {batch: {epochs: 2}}
```

Later layers win: the recipe's defaults, `base`, the file, its `by_recipe` section, the command
line. Mappings merge; lists are replaced. `null` clears a value. A string for `model`, `data`,
`recipe` or `sampler` is short for its `path` or `name`, and one for `reward` or `tools` for its
`functions`. A relative path is looked for beside the file first. A file may have up to 1 MB.

A **stage** is a whole config that runs first, in `OUT/stages/NAME`, when `stage:NAME` stands for
a model, a critic, a reward or a judge. It inherits `seed`, `data`, `device`, `processes` and
`strategy` unless it sets them itself, not through its `base`. Override its keys
as `stages.warmup.steps=50`.

Resuming and forking are in [runs.md](runs.md).
"""


def config_page() -> str:
    """The presets, and every key with its default."""
    lines = ["# Config reference", "", NOTE, CONFIG, "## Presets"]
    for heading, group in preset_groups().items():
        lines += ["", f"| {heading} | |", "|---|---|"]
        lines += [f"| `{name}` | {text} |" for name, text in group.items()]
    lines += ["", "## Keys", "", "A recipe sets its own defaults for `recipe.*`: see"]
    lines += ["[recipes.md](recipes.md).", "", "| Key | Default | Meaning |", "|---|---|---|"]
    for key, field in fields(Config):
        default = "" if field.is_required() else f"`{json.dumps(field.default)}`"
        text, shown = (
            field.description,
            re.sub(r"^(reward.functions|data.sources)\.", r"\1[].", key),
        )
        if get_origin(field.annotation) is Literal:
            text += f" One of {', '.join(f'`{choice}`' for choice in get_args(field.annotation))}."
        lines.append(f"| `{shown}` | {default} | {text} |")
    return "\n".join(lines) + "\n"


def cli_page() -> str:
    """Each command's help, set by us: typer's own layout changes between its versions."""
    root: Any = typer.main.get_command(app)
    lines = ["# Command reference", "", NOTE, ""]
    lines += ["Bad input gives a message and exit status 2. `train` exits with 75 when it was"]
    lines += ["stopped and can resume, and with 1 when it cannot go on."]
    for name, command in root.commands.items():
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        usage = " ".join(["rlcourse", name, *map(_spelling, arguments)])
        lines += ["", f"## {name}", "", f"`{usage}`", "", inspect.cleandoc(command.help)]
        if command.params:
            lines += ["", "| Argument or option | Meaning |", "|---|---|"]
            lines += [f"| `{_spelling(p)}` | {_meaning(p)} |" for p in command.params]
    return "\n".join(lines) + "\n"


def _spelling(parameter: Any) -> str:
    word = parameter.name.upper()
    if parameter.param_type_name == "option":
        names = ", ".join([*parameter.opts, *parameter.secondary_opts])
        return names if parameter.is_flag else f"{names} {word}"
    word += "..." if parameter.nargs == -1 else ""
    return parameter.metavar or (word if parameter.required else f"[{word}]")


def _meaning(parameter: Any) -> str:
    has_default = parameter.default not in (None, "") and not isinstance(parameter.default, bool)
    return (parameter.help or "") + (f" Default: `{parameter.default}`." if has_default else "")


PAGES = {"config.md": config_page, "cli.md": cli_page}

if __name__ == "__main__":
    for file, page in PAGES.items():
        write_whole(DOCS / file, page())
