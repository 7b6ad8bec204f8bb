"""From a preset or a YAML file, and overrides, to one checked `Config`.

Later layers win: the recipe's defaults, the file's `base`, the file, the file's `by_recipe`
section for the chosen recipe, and the command line.
"""

import os
import re
import shlex
import subprocess
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from rlcourse.errors import UserError, did_you_mean
from rlcourse.tasks.registry import TASKS
from rlcourse.text import read_text
from rlcourse.train.algorithms import OTHER_DEFAULTS, RECIPES
from rlcourse.train.config.conflicts import conflicts
from rlcourse.train.config.schema import FORMAT, Config
from rlcourse.train.config.server import forget_defaults, with_server_defaults
from rlcourse.train.config.trees import Tree, merge, parse_yaml, read_yaml
from rlcourse.train.storage import migration
from rlcourse.train.storage.ownership import is_run
from rlcourse.usercode.objects import function_name, is_table, table_name

Source = str | Path | Mapping[str, Any] | Config

PRESETS = Path(__file__).parents[1] / "presets"
SHORT_FOR = {
    "model": "path",
    "data": "path",
    "recipe": "name",
    "sampler": "name",
    "reward": "functions",
    "tools": "functions",
    "environment": "factory",
}
MOST_ERRORS = 10  # in one message
RECORDED = ("format", "versions", "fingerprints")  # a run's config.yaml has these too
PATH_KEYS = ("path", "test_path", "critic", "model", "teacher", "init_from", "results")
FUNCTION_KEYS = ("function", "functions", "user", "gather", "advantage", "objective", "factory")


def presets() -> dict[str, str]:
    """Each preset's name, and the comment on its first line."""
    files = sorted(PRESETS.glob("*.yaml"))
    return {f.stem: read_text(f).partition("\n")[0].lstrip("# ") for f in files}


def load_config(source: Source, *overrides: str, **settings: Any) -> Config:
    """Resolve a preset's name, a YAML file, a run's folder or a mapping.

    Overrides are `key.subkey=value` texts or keywords: `"optimizer.lr=1e-3"`, `steps=20`.
    """
    tree = _read(source)
    changes = merge(_expand(_plain(settings)), *map(_parse_override, overrides))
    changes = _anchor(changes, Path.cwd())
    named = merge(tree, changes).get("recipe")
    name = named.get("name") if isinstance(named, dict) else None
    if not isinstance(name, str) or name not in RECIPES:
        what = "recipe is not set." if name is None else f'There is no recipe "{name}".'
        raise UserError(f"{what} {did_you_mean(str(name), RECIPES)}")
    if "format" in tree and tree["recipe"]["name"] != name:
        old = tree.pop("recipe")["name"]  # its resolved values would override all the new one's
        for heading, values in (OTHER_DEFAULTS.get(old, {}) | OTHER_DEFAULTS.get(name, {})).items():
            tree[heading] = {k: v for k, v in tree.get(heading, {}).items() if k not in values}
    if "format" in tree:
        forget_defaults(tree)
    tree = {key: value for key, value in tree.items() if key not in RECORDED}
    section = tree.pop("by_recipe", {}).get(name, {})
    defaults = {"recipe": RECIPES[name]} | OTHER_DEFAULTS.get(name, {})
    return _validate(merge(defaults, tree, section, changes))


def train_command(*arguments: str | Path) -> str:
    """A command line for a person to paste, quoted for their shell."""
    join = subprocess.list2cmdline if os.name == "nt" else shlex.join
    return join(["rlcourse", "train", *map(str, arguments)])


def _read(source: Source, folder: Path = Path(), depth: int = 0) -> Tree:
    if isinstance(source, Config):
        return source.model_dump(mode="json") | {"format": FORMAT}
    if isinstance(source, Mapping):
        tree = _plain(source)
    else:
        path = _find(str(source), folder)
        tree, folder = read_yaml(path), path.parent
        if "format" in tree:  # the run is wherever its folder now is; a copy starts a new one
            tree["out"] = str(folder) if path.name == "config.yaml" and is_run(folder) else None
            migration.upgrade_record(tree)
    base = tree.pop("base", None)
    tree = _anchor(_expand(tree), folder)
    if base is None:
        return tree
    if depth > 20:
        raise UserError(f'"base: {base}" leads round in a circle.')
    inherited = _read(str(base), folder, depth + 1)
    inherited.pop("out", None)
    return merge(inherited, tree)


def _find(name: str, folder: Path) -> Path:
    for path in (folder / name, PRESETS / f"{name}.yaml", folder / name / "config.yaml"):
        if path.is_file():
            return path
    raise UserError(f'There is no preset or file "{name}". {did_you_mean(name, presets())}')


def _plain(value: Any, key: str = "") -> Any:
    """What a YAML file could hold: functions and rows become names."""
    key = "options" if "options." in key else key
    if key.rpartition(".")[2] in ("data", "path", "test_path") and is_table(value):
        return table_name(value)
    if isinstance(value, Mapping):
        ours = not key.endswith("options")
        return {name: _plain(x, str(name) if ours else "options") for name, x in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(x, "path" if key.endswith("sources") else key) for x in value]
    if callable(value) and not key.endswith("options"):
        return function_name(value)
    return str(value) if isinstance(value, Path) else value


def _expand(tree: Tree) -> Tree:
    """Write the short forms out: dotted keys, `model: NAME`, a reward as a bare string."""
    tree = merge(*(_expand_key(str(key), value) for key, value in tree.items()))
    for nested in ("stages", "by_recipe"):
        if not isinstance(tree.get(nested, {}), dict):
            raise UserError(f"{nested} must map names to settings.")
        for name, inner in tree.get(nested, {}).items():
            tree[nested][name] = _expand(inner if isinstance(inner, dict) else {"base": inner})
    return tree


def _expand_key(key: str, value: Any) -> Tree:
    key, *inner = key.strip().split(".")
    for name in reversed(inner):
        value = {name: value}
    if value is None and key == "environment":
        return {key: None}
    if value is None and key in ("batch", "optimizer", "eval", "stages", *SHORT_FOR):
        return {}  # a heading with nothing under it
    if key in SHORT_FOR and not isinstance(value, dict):
        value = {SHORT_FOR[key]: value}
    if key == "trackers" and isinstance(value, str):
        value = [value]
    if key in ("reward", "tools") and "functions" in value:
        items = value["functions"] or []
        items = items if isinstance(items, list) else [items]
        if key == "reward":
            items = [{"function": item} if isinstance(item, str) else item for item in items]
        value = value | {"functions": items}
    if key == "data" and isinstance(value.get("sources"), list):
        sources = [each if isinstance(each, dict) else {"path": each} for each in value["sources"]]
        value = value | {"sources": sources}
    if key == "data" and isinstance(value.get("pass_rate"), str):
        value = value | {"pass_rate": {"results": value["pass_rate"]}}
    if key == "data" and value.get("path"):
        value = {"sources": []} | value  # in place of any that a lower layer has
    if key == "eval" and isinstance(value, dict) and isinstance(value.get("judge"), str):
        value = value | {"judge": {"function": value["judge"], "model": None}}
    return {key: value}


def _anchor(value: Any, folder: Path, key: str = "") -> Any:
    """Make paths absolute, so that a run resumes from anywhere. The config's folder comes first."""
    if isinstance(value, dict) and not key.endswith("options"):
        return {name: _anchor(inner, folder, name) for name, inner in value.items()}
    if isinstance(value, list):
        return [_anchor(inner, folder, key) for inner in value]
    if (
        key not in PATH_KEYS + FUNCTION_KEYS
        or not isinstance(value, str)
        or value in (*TASKS, "tiny", "mlp", "tabular")
    ):
        return value
    path, function = re.fullmatch(r"(.*?)((?<=\.py):\w+)?", value, re.DOTALL).groups("")  # type: ignore[union-attr]
    if key in FUNCTION_KEYS and not function:
        return value
    for candidate in (folder / Path(path).expanduser(), Path(path)):
        if path and len(path) < 1000 and candidate.exists():
            return f"{candidate.resolve()}{function}"
    return value


def _parse_override(text: str) -> Tree:
    key, equals, raw = text.partition("=")
    if not equals or not key or key.startswith("-"):
        raise UserError(f'"{text}" is not a setting. Write key=value, such as optimizer.lr=1e-5.')
    # Text stays as typed, and the config converts it where it wants a number.
    structured = raw.startswith(("[", "{")) and not key.endswith("prompt")
    parsed = structured or raw in ("null", "true", "false") or "options." in key
    return _expand({key: parse_yaml(raw, key) if parsed else raw})


def _validate(tree: Tree) -> Config:
    try:
        config = with_server_defaults(Config.model_validate(tree))
    except ValidationError as error:
        lines = list(map(_explain, error.errors()[:MOST_ERRORS]))
        more = error.error_count() - len(lines)
        if more > 0:
            lines.append(f"… and {more:,} more.")
        raise UserError("\n".join(lines)) from None
    processes = config.planned_processes
    if problems := list(conflicts(config, processes)):
        raise UserError("\n".join(problems))
    return config


def _explain(error: Any) -> str:
    key = ".".join(map(str, error["loc"]))
    if key in ("sampler.top_p", "sampler.top_k", "sampler.min_p"):
        return f"{key} is refused: the gradient would be for a distribution that was not sampled."
    if error["type"] == "extra_forbidden":
        known = list(dict(fields(Config)))
        elsewhere = [name for name in known if name.endswith(f".{error['loc'][-1]}")]
        hint = f'Did you mean "{elsewhere[0]}"?' if elsewhere else did_you_mean(key, known)
        return f'There is no setting "{key}". {hint}'
    if error["type"] == "missing":
        return f"{key} is not set."
    return f"{key}={error['input']}: {error['msg'].removeprefix('Value error, ')}."


def fields(section: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Every dotted key of a section with its pydantic field, subsections included."""
    for name, field in section.model_fields.items():
        if field.description:
            yield prefix + name, field
        for kind in (field.annotation, *get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, BaseModel):
                yield from fields(kind, f"{prefix}{name}.")
