"""Settings from a config file and the command's flags, which win."""

from pathlib import Path
from typing import Any

from openmle_evo.settings.search import Settings
from openmle_gym.errors import InputError
from openmle_gym.system import config
from openmle_gym.system.config import read_toml, validated

PATHS = ("python", "priors_file")
SCRIPTS = ("start_from", "proposers", "strategy")
MODEL_FLAGS = ("base_url", "input_price", "cached_input_price", "output_price")


def settings(flags: dict[str, Any], file: Path | None = None) -> Settings:
    """Make a search's settings from a config file and flags. A flag not given is None or empty."""
    given = config.given(flags)
    values = _read(file) if file else {}
    shared = {name: given.pop(name) for name in MODEL_FLAGS if name in given}
    described = values.get("models", [])
    if not (isinstance(described, list) and all(isinstance(model, dict) for model in described)):
        raise InputError(f"In {file}, each model is a [[models]] table.")
    if names := given.pop("model", None):
        known = {str(model.get("name")): model for model in described}
        described = [known.get(name, {"name": name}) for name in dict.fromkeys(names) if name != "recipes"]
        given["recipes"] = "recipes" in names
    if shared and not described:
        raise InputError(f"--{next(iter(shared)).replace('_', '-')} needs a --model NAME to go with it.")
    own = given.get("proposers") or values.get("proposers")
    values = (
        {"recipes": not (described or own)}
        | values
        | given
        | {"models": [model | shared for model in described]}
    )
    return validated(
        Settings, values | {name: Path(str(values[name])).absolute() for name in PATHS if name in values}
    )


def _read(file: Path) -> dict[str, Any]:
    values = read_toml(file)
    for name in values.keys() & SCRIPTS:
        listed = isinstance(values[name], list)
        found = [_beside(file, name, text) for text in (values[name] if listed else [values[name]])]
        values[name] = found if listed else found[0]
    return values | {name: file.parent / str(values[name]) for name in PATHS if name in values}


def _beside(file: Path, name: str, value: object) -> object:
    """A script that a config file names is found from that file's folder."""
    is_path = isinstance(value, str) and (name == "start_from" or ".py:" in value)
    return str(file.parent / str(value)) if is_path else value
