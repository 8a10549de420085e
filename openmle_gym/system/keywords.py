"""Give a public function real keyword options, from the TypedDict that types its `**options`.

An editor reads the TypedDict. `help`, `inspect.signature` and `typing.get_type_hints` read what
`keywords` makes of it. So each option is declared once, as `name: Annotated[type, "what it does"]`.
"""

import difflib
import functools
import inspect
import os
import textwrap
from collections.abc import Callable, Iterable, Sequence
from importlib import import_module
from typing import Any, ForwardRef, TypeVar, cast, get_args, get_origin

from openmle_gym.errors import InputError

F = TypeVar("F", bound=Callable[..., Any])


def keywords(function: F) -> F:
    """Spell out `**options: Unpack[SomeTypedDict]` in the function's signature and docstring.

    An unknown keyword raises `InputError`. An option whose type allows a `Sequence` takes one value or
    several, and reaches the function as a tuple. None means that an option is not given.
    """
    signature = inspect.signature(function)
    parameters = {name: one for name, one in signature.parameters.items() if one.kind != one.VAR_KEYWORD}
    declared = {}
    if rest := signature.parameters.get("options"):
        declared = get_args(rest.annotation)[0].__annotations__
    lines, repeatable = [], set()
    for name, annotation in declared.items():
        kind, meaning = get_args(annotation)
        parameters[name] = inspect.Parameter(
            name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind | None
        )
        lines.append(textwrap.fill(f"{name}: {meaning}", 100, subsequent_indent="    "))
        if any(get_origin(option) is Sequence for option in get_args(kind)):
            repeatable.add(name)

    @functools.wraps(function)
    def checked(*arguments: Any, **given: Any) -> Any:
        for name, value in given.items():
            if name not in parameters:
                raise _unknown(function.__qualname__.removesuffix(".__init__"), name, parameters)
            if name in repeatable:
                given[name] = several(value)
        return function(*arguments, **given)

    checked.__signature__ = signature.replace(parameters=list(parameters.values()))  # type: ignore[attr-defined]
    checked.__annotations__ = {
        name: one.annotation for name, one in parameters.items() if one.annotation is not one.empty
    } | {"return": signature.return_annotation}
    if lines:
        listing = textwrap.indent("\n".join(lines), "    ")
        checked.__doc__ = f"{inspect.getdoc(function)}\n\nOptions:\n{listing}\n"
    return cast(F, checked)


def several(value: Any) -> tuple[Any, ...]:
    """Make a tuple of one value, of several, or of None."""
    if isinstance(value, Iterable) and not isinstance(value, str | os.PathLike):
        return tuple(value)
    return () if value is None else (value,)


def deferred(module: str, name: str) -> Any:
    """Name a class in annotations without importing its module until `typing.get_type_hints` asks."""
    alias = module.rpartition(".")[2]
    globals()[alias] = _LazyModule(module)  # The reference is evaluated among this module's names.
    return ForwardRef(f"{alias}.{name}", module=__name__)


class _LazyModule:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        return getattr(import_module(self._module), name)


def _unknown(function: str, name: str, known: Iterable[str]) -> InputError:
    near = difflib.get_close_matches(name, set(known) - {"self"}, n=1, cutoff=0.7)
    advice = f"Did you mean {near[0]}?" if near else f"help({function}) lists those that it has."
    return InputError(f"{function} has no option {name}. {advice}")
