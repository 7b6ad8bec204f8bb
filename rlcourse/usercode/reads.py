"""What a user's function reads: its own code, its helpers, and the values that they name.

    SIGN = {"short": -1}

    def reward(completions):
        return [SIGN["short"] * len(text) for text in completions]

`what_it_reads(reward)` has a hash for "the code of reward", for "SIGN in reward" and for
"SIGN['short'] in reward". There is one for each, so that a run can say what has changed.

Pickling the function, as `datasets.fingerprint.Hasher` does, would not do. It takes an imported
helper by its name alone, fails on an open connection, and gives one hash for the function's
settings together with the counters and caches that change as it runs.
"""

import argparse
import dis
import functools
import hashlib
import inspect
import re
import sys
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from enum import Enum
from numbers import Number
from operator import itemgetter
from pathlib import PurePath
from types import MappingProxyType, ModuleType, SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

from rlcourse.usercode.objects import INSTALLED, code_text, nested_code, short_hash

MOST_PARTS = 32  # a larger dict is a table, and has one hash
DEEPEST = 50  # levels of nesting that are followed

# `inspect` reads the source from the disk, where it may be edited while the function runs on.
_first_text: WeakKeyDictionary[Any, str] = WeakKeyDictionary()


def what_it_reads(function: Any) -> dict[str, str]:
    """A hash for each of the user's functions and values that a call of `function` can reach."""
    walk = _Walk()
    walk.note("the function", function)
    walk.finish()
    return {label: short_hash(texts) for label, texts in sorted(walk.texts.items())}


class _Walk:
    """Goes from a function to the values that it names, and from those to further functions."""

    def __init__(self) -> None:
        self.texts: dict[str, list[str]] = defaultdict(list)  # by label
        self.functions: deque[Any] = deque()  # found, and not read yet
        self.namespaces: list[tuple[str, dict[str, Any]]] = []  # with the names not followed yet
        self.mentioned: set[str] = set()  # every name and attribute in the code so far
        self.seen: dict[int, tuple[Any, str]] = {}  # holds each value, so that no id is reused

    def finish(self) -> None:
        """Read the functions found so far, and all that they lead to."""
        while True:
            while self.functions:
                self._read(self.functions.popleft())
            # Of a module, only what the code mentions counts: the `score` of `helpers.score`.
            wanted = [
                (f"{owner}.{name}", members.pop(name))
                for owner, members in self.namespaces
                for name in sorted(members.keys() & self.mentioned)
            ]
            if not wanted:
                return
            for label, value in wanted:
                self.note(label, value)

    def note(self, name: str, value: Any, where: str = "") -> None:
        """Record a value. Each part of a small dict or of an object gets a label of its own."""
        if inspect.ismethod(value):
            self.note("self", value.__self__, where)
            value = value.__func__
        parts = {}
        if isinstance(value, dict) and len(value) <= MOST_PARTS:
            if all(isinstance(key, str) and key.isidentifier() for key in value):
                parts = {f"[{key!r}]": part for key, part in list(value.items())}
        elif isinstance(value, functools.partial):
            parts = {".func": value.func, ".args": value.args}
            parts.update({f"({key}=)": part for key, part in value.keywords.items()})
        elif _is_own_object(value):
            parts = {f".{key}": part for key, part in _attributes(value).items()}
        if not parts:
            self.texts[name + where].append(self._text(value, 0))
            return
        self.texts[name + where].append(short_hash([self._text(type(value), 0), *sorted(parts)]))
        for key in sorted(parts):
            self.texts[name + key + where].append(self._text(parts[key], 0))

    def _read(self, function: Any) -> None:
        name = function.__qualname__
        codes = list(nested_code(function.__code__))
        if function not in _first_text:
            _first_text[function] = code_text(function)
        self.texts[f"the code of {name}"].append(_first_text[function])
        for code in codes:
            self.mentioned.update(code.co_names)
            self.mentioned.update(text for text in code.co_consts if isinstance(text, str))
        for variable, value in sorted(_variables(function).items()):
            self.note(variable, value, f" in {name}")

    def _text(self, value: Any, depth: int) -> str:
        """A short text that differs if the value does, and is the same in every process."""
        if isinstance(value, Enum):
            return f"{value.name} {self._text(value.value, depth + 1)}"
        if isinstance(value, str | bytes | Number | range | None):
            return repr(value)
        if id(value) not in self.seen and depth < DEEPEST:
            self.seen[id(value)] = value, "itself"  # for a value that contains itself
            try:
                contents = list(self._contents(value, depth + 1))
            except Exception:  # an object that cannot be looked into must not stop a run
                contents = [type(value).__name__]
            self.seen[id(value)] = value, short_hash(contents)
        return self.seen.get(id(value), (value, "too deep"))[1]

    def _contents(self, value: Any, depth: int) -> Iterator[str]:
        text = functools.partial(self._text, depth=depth)
        if isinstance(value, dict | MappingProxyType):
            items = sorted(
                ((text(key), item) for key, item in list(value.items())), key=itemgetter(0)
            )
            yield from (f"{key}: {text(item)}" for key, item in items)
        elif isinstance(value, list | tuple | deque):
            yield from map(text, list(value))
        elif isinstance(value, set | frozenset):
            yield from sorted(map(text, list(value)))
        elif isinstance(value, re.Pattern):
            yield f"{value.pattern!r} {value.flags}"
        elif isinstance(value, PurePath):
            yield value.name  # its folder may move
        elif isinstance(value, functools.partial):
            yield from map(text, (value.func, value.args, value.keywords))
        elif isinstance(value, ModuleType | argparse.Namespace):
            if isinstance(value, argparse.Namespace) or _is_own_module(vars(value)):
                self.namespaces.append((_owner(value), _without_dunders(vars(value))))
        elif inspect.isfunction(value) and _is_own_module(value.__globals__):
            self.functions.append(value)
            yield value.__qualname__
        elif inspect.ismethod(value):
            yield from map(text, (value.__func__, value.__self__))
        elif isinstance(value, property):
            yield text(value.fget)
        elif isinstance(value, functools.cached_property):
            yield text(value.func)
        elif inspect.isclass(value):
            self._read_class(value)
            yield value.__name__
        elif _is_own_object(value):
            yield from map(text, (type(value), _attributes(value)))
        elif wrapped := inspect.getattr_static(value, "__wrapped__", None):  # a decorator's work
            yield text(value.__wrapped__ if inspect.isdatadescriptor(wrapped) else wrapped)
        elif inspect.isroutine(value):
            yield getattr(value, "__name__", "")  # a package's code changes with an upgrade
        elif (numbers := _array_contents(value)) is not None:
            yield text(numbers)
        else:  # a client, a lock, a model: its insides are its package's business
            yield type(value).__name__

    def _read_class(self, kind: type) -> None:
        for base in filter(_is_own_class, kind.__mro__):
            for name, member in sorted(vars(base).items()):
                if inspect.isfunction(member):
                    written_by_python = member.__code__.co_filename == "<string>"  # a dataclass's
                    if not (name.startswith("__") and written_by_python):
                        self._text(member, 0)
                elif not name.startswith(("__", "_abc_")):
                    self.note(f"{base.__name__}.{name}", member)


def _variables(function: Any) -> dict[str, Any]:
    """The globals that a function names, the variables that it closes over, and its defaults."""
    code, known = function.__code__, function.__globals__
    steps = [step for inner in nested_code(code) for step in dis.get_instructions(inner)]
    names = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    found = {name: known[name] for name in names if name in known}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            found[name] = cell.cell_contents
        except ValueError:  # it has no value yet
            continue
    positional = code.co_varnames[: code.co_argcount]
    found.update(zip(reversed(positional), reversed(function.__defaults__ or ()), strict=False))
    return _without_dunders(found | (function.__kwdefaults__ or {}))


def _array_contents(value: Any) -> Any:
    """What a numpy array, a tensor or a pandas table holds; None for anything else."""
    kinds = {kind.__name__ for kind in type(value).__mro__}
    if kinds & {"DataFrame", "Series"} and hasattr(value, "to_csv"):
        return value.to_csv()
    if "Tensor" in kinds and hasattr(value, "detach"):
        value = value.detach().cpu().to_dense()
        value = (value.float() if value.dtype.itemsize < 4 else value).numpy()  # numpy has no bf16
    elif not kinds & {"ndarray", "generic"}:
        return None
    if value.dtype.hasobject:
        return value.tolist()
    return f"{value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"


def _attributes(value: Any) -> dict[str, Any]:
    slots = [
        name
        for kind in type(value).__mro__
        for name, member in vars(kind).items()
        if inspect.ismemberdescriptor(member) and hasattr(value, name)
    ]
    found = {name: getattr(value, name) for name in slots} | getattr(value, "__dict__", {})
    return _without_dunders(found)


def _without_dunders(members: Mapping[str, Any]) -> dict[str, Any]:
    """`__file__` and `__name__` change when a file is moved."""
    return {name: value for name, value in list(members.items()) if not name.startswith("__")}


def _owner(namespace: Any) -> str:
    return getattr(namespace, "__name__", "args")


def _is_own_object(value: Any) -> bool:
    if isinstance(value, type | Enum | dict | list | tuple | set | str | Number):
        return False
    return isinstance(value, SimpleNamespace) or _is_own_class(type(value))


def _is_own_class(kind: type) -> bool:
    return _is_own_module({"__name__": kind.__module__})


def _is_own_module(namespace: Mapping[str, Any]) -> bool:
    """Whether these globals are those of a user's file or notebook, and not of a package."""
    package = str(namespace.get("__name__")).partition(".")[0]
    if package == "rlcourse" or package in sys.builtin_module_names:
        return False
    if package != "__main__" and package in sys.modules:
        namespace = vars(sys.modules[package])  # a compiled submodule has no file of its own
    file = str(namespace.get("__file__") or next(iter(namespace.get("__path__", ())), ""))
    return not file.startswith(INSTALLED) and not re.search("(site|dist)-packages", file)
