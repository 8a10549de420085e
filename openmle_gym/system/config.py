"""Read settings from flags and a TOML file, and explain validation errors in one line."""

import difflib
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from openmle_gym.errors import InputError

R = TypeVar("R", bound=BaseModel)


def read(kind: type[R], flags: Mapping[str, Any], file: Path | None = None) -> R:
    """Make settings from a TOML file and the flags, which win."""
    return validated(kind, (read_toml(file) if file else {}) | given(flags))


def given(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Leave out the flags that were not given, which are None or empty."""
    return {name: value for name, value in flags.items() if value not in (None, ())}


def read_toml(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {file}: {error}") from error


def validated(kind: type[R], values: Mapping[str, Any], file: Path | None = None) -> R:
    """Make settings from values, or raise `InputError`, which names the `file` that they came from."""
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        raise InputError(f"{file}: " * bool(file) + explain(error, kind)) from error


def explain(error: ValidationError, kind: type[BaseModel] | None = None) -> str:
    """Describe the likeliest fault in a sentence. With `kind`, a mistyped name gets a suggestion."""
    # A mistyped name is the likelier cause of whatever else is wrong.
    fault = min(error.errors(), key=lambda one: one["type"] != "extra_forbidden")
    name = ".".join(map(str, fault["loc"])) or "settings"
    if fault["type"] == "extra_forbidden":
        owners = [kind] if len(fault["loc"]) == 1 else _nested(kind, str(fault["loc"][0]))
        names = [field for owner in owners if owner for field in owner.model_fields]
        near = difflib.get_close_matches(str(fault["loc"][-1]), names, n=1)
        return f"There is no setting {name}." + "".join(f" Did you mean {one}?" for one in near)
    if fault["type"] == "missing" and len(fault["loc"]) == 1:
        return f"Give --{name}."
    return f"Bad {name}: {fault['msg'].removeprefix('Value error, ')}."


def _nested(kind: type[BaseModel] | None, field: str) -> Iterator[type[BaseModel]]:
    annotation = kind.model_fields[field].annotation if kind else None
    for inner in (annotation, *get_args(annotation)):
        if isinstance(inner, type) and issubclass(inner, BaseModel):
            yield inner
