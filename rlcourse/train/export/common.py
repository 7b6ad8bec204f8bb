"""What the exporters share: finding the settings that they left behind."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from rlcourse.lm.templates.template import TODAY
from rlcourse.train.config import Config
from rlcourse.train.config.trees import leaves
from rlcourse.train.recipe_parts import RecipeParts

# These say how this trainer goes about a run, and need no counterpart.
SILENT = (
    "out",
    "device",
    "processes",
    "stages",
    "recipe.name",
    "optimizer.horizon",
    "model.fast",
    "model.compile",
)
SHARED = ("data", "reward.functions", "recipe.options")  # these always carry over


@dataclass(frozen=True)
class Exported:
    """`script` opens with `differences` as comments."""

    script: str
    differences: list[str]


def differences(config: Config, carried: Iterable[str]) -> list[str]:
    """Each setting that is not at its default, and is not among or under the `carried` keys."""
    blank = {"model": {"path": ""}, "data": {}, "recipe": {"name": ""}}
    defaults = dict(leaves(Config.model_validate(blank).model_dump(mode="json")))
    covered = tuple(f"{key}." for key in (*SILENT, *SHARED, *carried))
    return [
        f"{key}={value!r} has no equivalent"
        for key, value in leaves(config.model_dump(mode="json"))
        if value not in (defaults.get(key), None) and not f"{key}.".startswith(covered)
    ]


def comments(found: list[str]) -> str:
    """The head of a script."""
    lines = "\n".join(found).splitlines()
    return "\n".join(["# How it differs from the config:", *(f"#   {line}" for line in lines)])


def template_options(config: Config) -> dict[str, Any]:
    """The chat template's keywords, with the date pinned for Llama 3 as it is here."""
    return {"date_string": TODAY.strftime("%d %b %Y")} | config.data.template_options


def task_settings(config: Config) -> dict[str, Any]:
    """The part of a config from which the script makes its problems and rewards."""
    tree = config.model_dump(mode="json", exclude_defaults=True)
    rewards = config.reward.model_dump(include={"functions"}, exclude_defaults=True)
    parts = RecipeParts(config.recipe)
    recipe = "reinforce"  # it only says which columns to read
    if parts.supervised:
        recipe = "dpo" if parts.paired else "sft"
    settings = {
        "model": config.model.path,
        "data": tree.get("data", {}),
        "reward": rewards,
        "recipe": recipe,
        "sampler": {"max_tokens": config.sampler.max_tokens},
    }
    if "environment" in tree:
        settings["environment"] = tree["environment"]
    return settings
