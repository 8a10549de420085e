"""Search for machine-learning programs by evolution.

    >>> run = openmle.search("train.csv", target="price", budget="5m", out="run")
    >>> run.predict("new.csv")

Start with `help(openmle.search)` and `help(openmle.Run)`. Each name is imported when it is first used.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from openmle.api.evaluation import evaluate
    from openmle.api.experiments import ablate, ablation_costs, tune
    from openmle.api.run import Run
    from openmle.api.searching import dry_run, first_prompt, resume, search
    from openmle.api.steering import add, logs, stop, tell
    from openmle.api.training import train
    from openmle_evo.population import Population
    from openmle_evo.records.context import Context, Proposer, Traits
    from openmle_evo.records.move import Move
    from openmle_evo.records.node import Node, Program
    from openmle_evo.strategies.base import Strategy
    from openmle_gym.errors import InfrastructureError, InputError

    __version__: str

__all__ = [
    "Context",
    "InfrastructureError",
    "InputError",
    "Move",
    "Node",
    "Population",
    "Program",
    "Proposer",
    "Run",
    "Strategy",
    "Traits",
    "ablate",
    "ablation_costs",
    "add",
    "dry_run",
    "evaluate",
    "first_prompt",
    "logs",
    "resume",
    "search",
    "stop",
    "tell",
    "train",
    "tune",
]

_HOMES = {
    "openmle.api.evaluation": ("evaluate",),
    "openmle.api.experiments": ("ablate", "ablation_costs", "tune"),
    "openmle.api.run": ("Run",),
    "openmle.api.searching": ("dry_run", "first_prompt", "resume", "search"),
    "openmle.api.steering": ("add", "logs", "stop", "tell"),
    "openmle.api.training": ("train",),
    "openmle_evo.records.context": ("Context", "Proposer", "Traits"),
    "openmle_evo.records.move": ("Move",),
    "openmle_evo.records.node": ("Node", "Program"),
    "openmle_evo.population": ("Population",),
    "openmle_evo.strategies.base": ("Strategy",),
    "openmle_gym.errors": ("InfrastructureError", "InputError"),
}

if not TYPE_CHECKING:  # A type checker would take it to mean that every name exists.

    def __getattr__(name: str) -> object:
        if name == "__version__":
            return import_module("importlib.metadata").version("openmle")
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(module), name)
        raise AttributeError(f"module 'openmle' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
