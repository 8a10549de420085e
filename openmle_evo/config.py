"""Read settings of any kind from a file, and say in one line what is wrong with them."""

import difflib
import tomllib
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from openmle_evo.model.settings import ModelSettings
from openmle_gym.errors import InputError
from openmle_gym.record import Record

R = TypeVar("R", bound=Record)


def read_toml(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {file}: {error}") from error


def validated(kind: type[R], values: dict[str, Any]) -> R:
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        # A mistyped name is the likelier cause of whatever else is wrong.
        fault = min(error.errors(), key=lambda one: one["type"] != "extra_forbidden")
        name = ".".join(map(str, fault["loc"])) or "settings"
        if fault["type"] == "extra_forbidden":
            names = (ModelSettings if len(fault["loc"]) > 1 else kind).model_fields
            near = difflib.get_close_matches(str(fault["loc"][-1]), names, n=1)
            cause = f"There is no setting {name}." + "".join(f" Did you mean {one}?" for one in near)
        elif fault["type"] == "missing" and len(fault["loc"]) == 1:
            cause = f"Give --{name}."
        else:
            cause = f"Bad {name}: {fault['msg'].removeprefix('Value error, ')}."
        raise InputError(cause) from error
