"""Load a user's own proposer or strategy: trusted code, which settings name for a resume to find."""

import importlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from openmle_gym.errors import InputError


def reference(plugin: object) -> str:
    """Give the FILE.py:NAME or MODULE:NAME for such a text, or for the class or function itself."""
    if isinstance(plugin, str):
        place, _, name = plugin.rpartition(":")
        if not place or not name.isidentifier():
            raise ValueError(f"expected FILE.py:NAME or MODULE:NAME, not {plugin!r}")
        return f"{Path(place).absolute()}:{name}" if place.endswith(".py") else plugin
    name = getattr(plugin, "__qualname__", "")
    module = sys.modules.get(getattr(plugin, "__module__", ""))
    if module is None or getattr(module, name, None) is not plugin:
        raise ValueError(
            "expected a class or function that is defined at the top level of a file or notebook"
        )
    file = None if module.__package__ else getattr(module, "__file__", None)
    return reference(f"{file if str(file).endswith('.py') else module.__name__}:{name}")


def load(reference: str) -> Callable[..., Any]:
    """Import what a reference names. Raises `InputError` if that fails."""
    place, _, name = reference.rpartition(":")
    try:
        module = _from_file(place) if place.endswith(".py") else importlib.import_module(place)
        plugin: Callable[..., Any] = getattr(module, name)
    except Exception as error:  # Importing the user's code may raise anything.
        hint = " Run the notebook's cell that defines it, and resume from there." * (place == "__main__")
        raise InputError(f"Cannot load {reference}: {type(error).__name__}: {error}.{hint}") from error
    return plugin


def build(reference: str, members: tuple[str, ...], *arguments: object) -> Any:
    """Call the plug-in, and check that what it returns has these `members`."""
    plugin = load(reference)
    try:
        made = plugin(*arguments)
    except TypeError as error:
        raise InputError(f"{reference} is called with {len(arguments)} argument(s): {error}.") from error
    if lacking := [member for member in members if not hasattr(made, member)]:
        raise InputError(f"{reference} lacks {', '.join(lacking)}; it needs {', '.join(members)}.")
    return made


def _from_file(path: str) -> ModuleType:
    """Import a file. One that is loaded already, such as the script that started the search, is not rerun."""
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if isinstance(file, str) and file.endswith(Path(path).name) and str(Path(file).absolute()) == path:
            return module
    spec = importlib.util.spec_from_file_location(f"openmle_plugin_{len(sys.modules)}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[spec.name]
        raise
    return module
