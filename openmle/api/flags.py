"""Settings from a config file and the command's flags, which win."""

from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from openmle_evo.settings.endpoint import check_url
from openmle_evo.settings.hooks import Hooks
from openmle_evo.settings.model import LOCAL
from openmle_evo.settings.search import PRIMER, Settings
from openmle_gym.errors import InputError
from openmle_gym.system import config
from openmle_gym.system.config import read_toml, validated

PATHS = ("python", "priors_file")
SCRIPTS = ("start_from", "proposers", "strategy")
HOOKS = tuple(Hooks.model_fields)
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
    _check_named(shared, described)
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


def resumed(before: Settings, flags: dict[str, Any]) -> Settings:
    """Change a run's settings by the flags of a resume. A new model is looked for on the run's server."""
    given, values = config.given(flags), before.model_dump()
    shared = {name: given.pop(name) for name in MODEL_FLAGS if name in given}
    models = list(values["models"])
    if names := given.pop("model", None):
        known = {model["name"]: model for model in models}
        servers = {(one["base_url"], one["key_variable"]) for one in models if _is_served(one["name"])}
        if len(servers) > 1 and "base_url" not in shared and {*filter(_is_served, names)} - {*known}:
            raise InputError("The run's models are on several servers; give the new one's --base-url.")
        server = dict(zip(("base_url", "key_variable"), servers.pop(), strict=True)) if servers else {}
        models = [
            known.get(name, {"name": name} | (server if _is_served(name) else {}))
            for name in dict.fromkeys(names)
            if name != "recipes"
        ]
        given["recipes"] = "recipes" in names
    _check_named(shared, models)
    for model in models:
        if "base_url" in shared and _host(shared["base_url"]) != _host(model.get("base_url")):
            model.pop("key_variable", None)  # That variable holds the key of the other server.
    if "python" in given:
        given["python"] = Path(str(given["python"])).absolute()
    return validated(Settings, values | given | {"models": [model | shared for model in models]})


def hooks(on_best: str | None, on_end: str | None, file: Path | None = None) -> Hooks:
    """Take the user's commands from a config file and flags. They never come from a run's folder."""
    values = {name: value for name, value in read_toml(file).items() if name in HOOKS} if file else {}
    return validated(Hooks, values | config.given({"on_best": on_best, "on_end": on_end}))


def _check_named(shared: dict[str, Any], models: list[Any]) -> None:
    if shared and not models:
        raise InputError(f"--{next(iter(shared)).replace('_', '-')} needs a --model NAME to go with it.")


def _is_served(name: str) -> bool:
    return name not in ("recipes", PRIMER) and not name.startswith(LOCAL)


def _host(url: str | None) -> str:
    return urlsplit(check_url(str(url))).netloc.rpartition("@")[2] if url else ""


def _read(file: Path) -> dict[str, Any]:
    values = {name: value for name, value in read_toml(file).items() if name not in HOOKS}
    for name in values.keys() & SCRIPTS:
        listed = isinstance(values[name], list)
        found = [_beside(file, name, text) for text in (values[name] if listed else [values[name]])]
        values[name] = found if listed else found[0]
    return values | {name: file.parent / str(values[name]) for name in PATHS if name in values}


def _beside(file: Path, name: str, value: object) -> object:
    """A script that a config file names is found from that file's folder."""
    is_path = isinstance(value, str) and (name == "start_from" or ".py:" in value)
    return str(file.parent / str(value)) if is_path else value
