"""Hashes of what a config only names: the problems, a user's functions, and local models."""

import ast
import hashlib
import importlib
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Any

from rlcourse.core import Functions
from rlcourse.errors import UserError
from rlcourse.tasks import Task
from rlcourse.text import read_text
from rlcourse.train.config import Config
from rlcourse.train.config.trees import as_yaml, leaves, read_yaml
from rlcourse.train.storage.folder import RunFolder
from rlcourse.train.storage.migration import upgrade_labels
from rlcourse.usercode.modules import load_function
from rlcourse.usercode.reads import what_it_reads

FUNCTION_KEY = re.compile(
    r"recipe\.(gather|advantage|objective)|tools\.(user|functions\.\d+)"
    r"|(reward\.functions\.\d+|eval\.judge)\.function|environment\.factory"
)
MODEL_KEY = re.compile(r"(.*\.)?(model\.(path|critic|teacher)|(functions\.\d+|judge)\.model)")
MODEL_FILE = re.compile(
    r".*model.*\.safetensors|pytorch_model.*\.bin|(generation_|adapter_)?config\.json|tokenizer.*"
    r"|vocab\..*|merges\.txt|special_tokens_map\.json|chat_template\..*"
)
MODEL_CONFIGS = ("config.json", "adapter_config.json")
READS = " reads "  # as in "recipe.objective reads CAP in my_loss"
STATE = "changes as it runs"  # in place of the hash of a counter or a cache
EXAM = "evaluation problems"
SCHEME = {"scheme": "2"}  # of the hashes; `migration` reads those of runs that have none

# By a function's id: the function, and the labels of the values that were seen to change.
_state: dict[int, tuple[Any, set[str]]] = {}


def data_fingerprints(config: Config, task: Task | None) -> dict[str, str]:
    """A hash of all the problems, and one of those that evaluations are drawn from.

    The second goes by their answers, so that it is the same under another wording of the prompt.
    """
    if task is None:
        return {"data": str(config.data.path)}
    problems = task.held_out if config.eval.split == "held-out" else task.train
    answers = sorted(str(problem.columns.get("answer", problem.prompt)) for problem in problems)
    return {"data": task.fingerprint(), EXAM: _hash(ascii(answers).encode())}


def fingerprints(config: Config, data: dict[str, str], functions: Functions) -> dict[str, str]:
    """Hashes of the problems, and of each function and local model that is not the library's."""
    found = SCHEME | data | {"functions": ", ".join(replaced(functions)) or "library"}
    for key, name in named_functions(config):
        file = file_of(name)
        if file.is_file():
            with suppress(UserError):  # it is reported when the run needs it
                load_function(name, {})
                # All of a file's code counts: it may build a client that the function uses.
                found[key] = file_hash(file, ast.unparse(ast.parse(read_text(file))).encode())
    for key, function in _own_functions(config, functions).items():
        known_state = _state.setdefault(id(function), (function, set()))[1]
        for label, value in what_it_reads(function).items():
            found[key + READS + label] = STATE if label in known_state else value
    for key, value in leaves(config.model_dump()):
        is_folder = MODEL_KEY.fullmatch(key) and value and Path(value).is_absolute()
        if is_folder and any(Path(value, name).is_file() for name in MODEL_CONFIGS):
            found[key] = _model_hash(Path(value))
    return found


def stored_fingerprints(run: Path) -> dict[str, str]:
    """Those in a run's config.yaml."""
    return upgrade_labels(read_yaml(run / "config.yaml").get("fingerprints", {}))


def shared_keys(first: dict[str, str], second: dict[str, str]) -> list[str]:
    """The fingerprints by which two records can be compared."""
    return [key for key in first if key in second and STATE not in (first[key], second[key])]


class StateWatch:
    """Tells a function's state from its settings: state is what changes while the run trains.

    A reward may count its calls, or fill a cache. Such a value is different whenever the run
    resumes, so the run's config.yaml gets a mark in place of its hash.
    """

    def __init__(self, config: Config, functions: Functions, folder: RunFolder) -> None:
        self.folder, self.steps = folder, 0
        self.functions = _own_functions(config, functions) if folder.writes else {}
        self.at_start = {key: what_it_reads(f) for key, f in self.functions.items()}

    def after_step(self, *_: object) -> None:
        """Look after steps 1, 2, 4, 8 and so on, since hashing a large table takes time."""
        self.steps += 1
        if self.steps.bit_count() == 1:
            self.look()

    def look(self) -> None:
        """Mark the values that have changed since the start."""
        marks: dict[str, str] = {}
        for key, function in self.functions.items():
            before = self.at_start[key]
            now = what_it_reads(function)
            changed = [label for label in before if now.get(label) != before[label]]
            _state.setdefault(id(function), (function, set()))[1].update(changed)
            for label in changed:
                marks[key + READS + label] = STATE
                del before[label]
        if marks:
            record = read_yaml(self.folder.path / "config.yaml")
            record["fingerprints"] |= marks
            self.folder.write("config.yaml", as_yaml(record))


def named_functions(config: Config) -> Iterator[tuple[str, str]]:
    """Each setting that names a function which is not a built-in one, with that name."""
    for key, value in leaves(config.model_dump(exclude={"stages"})):
        if FUNCTION_KEY.fullmatch(key) and ":" in str(value):
            yield key, value


def _own_functions(config: Config, functions: Functions) -> dict[str, Any]:
    found = {f"functions.{name}": function for name, function in replaced(functions).items()}
    for key, name in named_functions(config):
        with suppress(UserError):
            found[key] = load_function(name, {})
    if config.is_gym and (environment := _own_gym_environment(config.data.path or "")):
        found["data.path"] = environment
    return found


def _own_gym_environment(name: str) -> Any:
    """The class behind an id such as `my_envs:Maze-v0`, if it is the user's own."""
    import gymnasium

    module, _, env_id = name.rpartition(":")
    try:
        if module:
            importlib.import_module(module)  # which registers it
        entry: Any = gymnasium.registry[env_id].entry_point
        environment = load_function(entry, {}) if isinstance(entry, str) else entry
    except Exception:  # it is one of ours, or its fault is reported when the run makes it
        return None
    has_own_code = any(label.startswith("the code of") for label in what_it_reads(environment))
    return environment if has_own_code else None


def replaced(functions: Functions) -> dict[str, Any]:
    """The entries of the table that are not the library's."""
    table = {field.name: getattr(functions, field.name) for field in fields(Functions)}
    return {name: own for name, own in table.items() if own is not getattr(Functions, name)}


def file_of(name: str) -> Path:
    """The `file.py` of `file.py:function`."""
    return Path(name.rpartition(":")[0])


def file_hash(file: Path, contents: bytes) -> str:
    """A file's name, and a hash of what counts of it."""
    return f"{file.name} {_hash(contents)}"


def _hash(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()[:16]


def _model_hash(folder: Path) -> str:
    """Of the weights, the architecture and the tokenizer; not of a model card."""
    checksum = 0
    for path in sorted(p for p in folder.iterdir() if p.is_file() and MODEL_FILE.fullmatch(p.name)):
        with path.open("rb") as file:
            for block in iter(partial(file.read, 1 << 24), b""):
                checksum = zlib.crc32(block, checksum)
    return f"{checksum:08x}"
