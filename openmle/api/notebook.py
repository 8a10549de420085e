"""Support for what only Python callers have: a running event loop and metric functions."""

import ast
import asyncio
import inspect
import sys
import textwrap
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from typing import Any, TypeVar

from openmle_evo.events import watching
from openmle_gym.errors import InputError

T = TypeVar("T")


def blocking(work: Callable[[], T]) -> T:
    """Run work that starts its own event loop and Ray, even from inside a loop, as in a notebook."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        raise InputError(
            "This process is connected to Ray already, and can be only once; call ray.shutdown()."
        )
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        return _on_a_thread(work)
    return work()


def _on_a_thread(work: Callable[[], T]) -> T:
    """Run work on a thread. An interrupt reaches only the main one, so the next event passes it on."""
    interrupted = threading.Event()

    def pass_on(_: object) -> None:
        if interrupted.is_set() and threading.current_thread().name.startswith("openmle"):
            interrupted.clear()
            raise KeyboardInterrupt

    with watching(pass_on), ThreadPoolExecutor(1, "openmle") as thread:
        try:
            return thread.submit(copy_context().run, work).result()
        except KeyboardInterrupt:
            interrupted.set()
            raise


def metric_source(function: Callable[..., float]) -> str:
    """Return a script that holds the function and what it uses, and none of the code around them."""
    name = getattr(function, "__name__", "")
    if not name.isidentifier():
        raise InputError("A metric must be a function made with def, so that it can be kept with the run.")
    statements: dict[str, str] = {}
    _define(name, function, statements)
    return "\n".join(["from __future__ import annotations", *statements.values(), ""])


def _define(name: str, value: Any, statements: dict[str, str], seen: frozenset[str] = frozenset()) -> None:
    if name in statements or name in seen:
        return
    if inspect.ismodule(value):
        statements[name] = f"import {value.__name__} as {name}"
    elif origin := _library(value):
        statements[name] = f"from {origin} import {value.__name__} as {name}"
    elif inspect.isfunction(value) and value.__name__ == name:
        try:
            source = textwrap.dedent(inspect.getsource(value))
        except OSError as error:
            raise InputError(f"The source of {name} cannot be read; name it as FILE.py:FUNCTION.") from error
        scope = value.__globals__ | dict(inspect.getclosurevars(value).nonlocals)
        used = (node.id for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Name))
        for other in used:
            if other in scope and other not in (*value.__code__.co_varnames, *value.__code__.co_cellvars):
                _define(other, scope[other], statements, seen | {name})
        statements[name] = f"\n{source}"
    else:
        with suppress(ValueError, SyntaxError):
            ast.literal_eval(repr(value))
            statements[name] = f"{name} = {value!r}"
            return
        raise InputError(
            f"The metric uses {name}, which cannot be kept with the run; name it as FILE.py:FUNCTION."
        )


def _library(value: object) -> str | None:
    """The installed module from which the value can be imported."""
    module = sys.modules.get(getattr(value, "__module__", None) or "")
    if module is None or getattr(module, getattr(value, "__name__", ""), None) is not value:
        return None
    standard = module.__name__.partition(".")[0] in sys.stdlib_module_names
    return module.__name__ if standard or "-packages" in (getattr(module, "__file__", None) or "") else None
