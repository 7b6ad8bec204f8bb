"""Functions and data that are given from Python. In a config, each stands as a name.

The name holds a hash of the rows or of the function's code, so a run's record shows when they have
changed. It leads back to the object only in the process that gave it. `reads.py` hashes the values
that a function reads.
"""

import ast
import dis
import functools
import hashlib
import inspect
import itertools
import json
import re
import sysconfig
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from types import CodeType
from typing import Any

from rlcourse.errors import UserError

PREFIX = "object:"
INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_objects: dict[str, Any] = {}


def function_name(function: Any) -> str:
    """The name under which `find_object` gives the function back."""
    name = first = f"{PREFIX}{_own_name(function)}@{code_hash(function)}"
    copies = itertools.count(2)
    while _objects.setdefault(name, function) != function:  # another object has the same code
        name = f"{first}~{next(copies)}"
    return name


def table_name(table: Any) -> str:
    """The same for rows, a DataFrame, a `Dataset` or a `DatasetDict`. They are read at once."""
    named = table.items() if isinstance(table, Mapping) else [("train", table)]
    splits = {str(split): _rows(rows) for split, rows in named}
    name = f"{PREFIX}rows@{short_hash([json.dumps(splits, default=str)])}"
    _objects[name] = splits
    return name


def is_table(value: Any) -> bool:
    """Whether it is data in one of the forms that `table_name` takes."""
    kinds = {kind.__name__ for kind in type(value).__mro__}
    return isinstance(value, list | tuple) or bool(kinds & {"DataFrame", "Dataset", "DatasetDict"})


def find_object(name: str) -> Any:
    """What a name stands for."""
    if name not in _objects:
        raise UserError(
            f'"{short_name(name)}" was given to this run from Python, and is not stored with it. '
            "Give it again from Python, as at first, with out= the run's folder."
        )
    return _objects[name]


def short_name(name: str) -> str:
    """The `f` of `file.py:f` or of a function's name here."""
    return name.rpartition(":")[2].partition("@")[0]


def without_copy_number(name: Any) -> Any:
    """A name, less the number that tells objects of the same code apart."""
    return re.sub(rf"^({PREFIX}.*)~\d+$", r"\1", name) if isinstance(name, str) else name


def code_hash(function: Any) -> str:
    """Of the code, less comments and layout, and of the constants and own functions it names."""
    return short_hash(_described(function, set()))


def code_text(function: Any) -> str:
    """A function's source, less comments and layout; or its bytecode, if it has no source."""
    if function.__code__.co_name != "<lambda>":  # a lambda's source is the whole line
        with suppress(OSError, SyntaxError):
            return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(function.__code__))))
    return repr([(step.opname, _argument(step)) for step in _instructions(function)])


def _instructions(function: Any) -> list[dis.Instruction]:
    return [step for code in nested_code(function.__code__) for step in dis.get_instructions(code)]


def _argument(step: dis.Instruction) -> str | None:
    if isinstance(step.argval, frozenset) and sum(isinstance(x, str) for x in step.argval) > 1:
        return repr(sorted(map(repr, step.argval)))  # each process orders texts in its own way
    return None if inspect.iscode(step.argval) else step.argrepr


def _described(value: Any, seen: set[int]) -> Iterator[str]:
    if isinstance(value, bool | int | float | str | None):
        yield repr(value)
    elif isinstance(value, tuple):
        yield from (line for item in value for line in _described(item, seen))
    elif isinstance(value, functools.partial):
        yield from _described((value.func, value.args, *sorted(value.keywords.items())), seen)
    elif callable(value) and id(value) not in seen:
        seen.add(id(value))
        if inspect.isfunction(value):
            yield from _function(value, seen)
        elif inspect.ismethod(value):
            yield from _described(value.__func__, seen)
        else:  # a class or an instance of one. An instance's attributes may change as it runs
            kind = value if inspect.isclass(value) else type(value)
            methods = [f for base in kind.__mro__ for f in vars(base).values() if _is_own(f)]
            yield from _described((kind.__name__, *methods), seen)


def _function(function: Any, seen: set[int]) -> Iterator[str]:
    if not _is_own(function):  # its code changes with an upgrade
        wrapped = getattr(function, "__wrapped__", None)
        yield from _described(wrapped, seen) if _is_own(wrapped) else [function.__name__]
        return
    yield code_text(function)
    steps = _instructions(function)
    known = function.__globals__ | inspect.getclosurevars(function).nonlocals
    read = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF")}
    written = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    named = tuple(known[name] for name in sorted(read - written) if name in known)
    defaults = function.__defaults__, *(function.__kwdefaults__ or {}).items()
    yield from _described((defaults, named), seen)


def _is_own(function: Any) -> bool:
    """Whether it is a function of the user's, and not ours or an installed package's."""
    if not inspect.isfunction(function):
        return False
    ours = function.__globals__.get("__name__", "").partition(".")[0] == "rlcourse"
    return not ours and not function.__code__.co_filename.startswith(INSTALLED)


def nested_code(code: CodeType) -> Iterator[CodeType]:
    """A function's code, and that of the functions and comprehensions inside it."""
    yield code
    for constant in filter(inspect.iscode, code.co_consts):
        yield from nested_code(constant)


def _own_name(function: Any) -> str:
    function = function.func if isinstance(function, functools.partial) else function
    return re.sub(r"\W", "", getattr(function, "__name__", type(function).__name__))


def _rows(table: Any) -> list[Any]:
    if hasattr(table, "notna"):  # a DataFrame, whose NaN means an empty cell
        table = table.astype(object).where(table.notna(), None).to_dict("records")
    return [_plain(row) for row in table]


def _plain(value: Any) -> Any:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, Mapping):
        return {str(key): _plain(inner) for key, inner in value.items()}
    return [_plain(inner) for inner in value] if isinstance(value, list) else value


def short_hash(lines: Iterable[str]) -> str:
    """Twelve hexadecimal digits that stand for the lines."""
    return hashlib.sha256("\n".join(lines).encode(errors="replace")).hexdigest()[:12]
