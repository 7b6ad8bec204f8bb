"""Finding a user's function by name, and calling it with a time limit."""

import asyncio
import ctypes
import hashlib
import importlib
import inspect
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from pathlib import Path
from types import ModuleType
from typing import Any

from rlcourse.errors import UserError, did_you_mean, first_line

Function = Callable[..., Any]


def load_function(name: str, built_in: Mapping[str, Function]) -> Function:
    """A built-in function by its name, or `file.py:function`, or `package.module:function`."""
    if name in built_in:
        return built_in[name]
    source, _, attribute = name.rpartition(":")
    if not source:
        hint = did_you_mean(name, built_in) + " " if built_in else ""
        raise UserError(f'No function "{name}". {hint}Name your own as file.py:function.')
    if source.endswith(".py") and not Path(source).is_file():
        raise UserError(f"{name}: there is no file {source}.")
    try:
        module = _run_file(source) if source.endswith(".py") else importlib.import_module(source)
    except Exception as error:
        raise UserError(f"{source} failed to load: {first_line(error)}") from error
    function = getattr(module, attribute, None)
    if not callable(function):
        known = [key for key, value in vars(module).items() if inspect.isfunction(value)]
        raise UserError(f'{source} has no function "{attribute}". {did_you_mean(attribute, known)}')
    return function


def _run_file(source: str) -> ModuleType:
    """Run a file once for each version of its text. It may import the files beside it."""
    path = Path(source).resolve()
    code = path.read_bytes()
    name = f"{path.stem}_{hashlib.sha256(bytes(path) + code).hexdigest()[:12]}"
    if name not in sys.modules:
        if str(path.parent) not in sys.path:
            sys.path.append(str(path.parent))
        module = sys.modules[name] = ModuleType(name)
        module.__file__ = str(path)
        try:
            exec(compile(code, path, "exec"), vars(module))
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def call_with_limit(call: Callable[[], Any], seconds: float | None) -> Any:
    """The result of a plain or async call, or TimeoutError. With no limit, it runs in place.

    The call runs in a thread, which works on every system and for functions made in a notebook.
    After the limit, Python code in it is interrupted and a blocked call is left behind. Compiled
    code that never lets go of the interpreter cannot be cut short.
    """
    outcome: Future[Any] = Future()

    def work(call: Callable[[], Any]) -> None:
        try:
            result = call()
            outcome.set_result(asyncio.run(result) if inspect.iscoroutine(result) else result)
        except Exception as error:
            outcome.set_exception(error)
        except SystemExit:
            outcome.set_exception(RuntimeError("it called sys.exit"))

    if seconds is None:
        result = call()
        if not inspect.iscoroutine(result):
            return result
        return call_with_limit(lambda: result, threading.TIMEOUT_MAX)  # Jupyter's loop is busy
    thread = threading.Thread(target=work, args=[call], daemon=True)
    thread.start()
    if not wait([outcome], seconds).done:
        ident = ctypes.c_ulong(thread.ident or 0)
        ctypes.pythonapi.PyThreadState_SetAsyncExc(ident, ctypes.py_object(SystemExit))
        raise TimeoutError(f"no answer within {seconds:g} s")
    return outcome.result()
