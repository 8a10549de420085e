"""Ready-made ablations. Each gives its arms by name, as the search flags in which they differ."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import get_args

from openmle_evo.experiments.ablation.design import against
from openmle_evo.settings.search import Refinement
from openmle_evo.storage.batch import Contrast
from openmle_gym.errors import InputError

Changes = dict[str, object]

BARE: Changes = {"priors": False, "tuning": False, "bandit": False}
"""These react to what the search finds or stand in for it, and so would blur what is under test."""


@dataclass(frozen=True)
class Preset:
    arms: dict[str, Changes]
    contrasts: dict[str, Contrast] | None = None
    note: str = ""


def _switch(name: str, setting: str, both: Changes) -> Callable[[Sequence[str]], Preset]:
    return lambda _: Preset({f"no-{name}": both | {setting: False}, name: both | {setting: True}})


def _strategies(proposers: Sequence[str]) -> Preset:
    names, note = ["sample", "greedy", "evo"], ""
    if "recipes" in proposers:
        note = f"Left out, as they need a language model alone: {', '.join(get_args(Refinement))}."
    else:
        names += get_args(Refinement)
    return Preset({name: BARE | {"strategy": name} for name in names}, note=note)


def _model_by_crossover(proposers: Sequence[str]) -> Preset:
    if len(proposers) != 2:
        raise InputError("model-crossover compares two proposers: give --model twice (one may be recipes).")
    one, two = proposers
    on = {model: f"{model} + crossover" for model in proposers}
    arms = {
        name: BARE | {"strategy": "evo", "model": (model,), "crossover": name != model}
        for model in proposers
        for name in (model, on[model])
    }
    contrasts = {f"crossover, with {model}": against(on[model], model) for model in proposers}
    contrasts[f"{two} vs {one}, without crossover"] = against(two, one)
    contrasts[f"{two} vs {one}, with crossover"] = against(on[two], on[one])
    contrasts["interaction"] = against(on[two], two) | against(one, on[one])
    return Preset(arms, contrasts)


PRESETS: dict[str, Callable[[Sequence[str]], Preset]] = {
    "crossover": _switch("crossover", "crossover", BARE | {"strategy": "evo"}),
    "memory": _switch("memory", "recall", {}),
    "priors": _switch("priors", "priors", {}),
    "ensemble": _switch("ensemble", "ensemble", {}),
    "strategies": _strategies,
    "model-crossover": _model_by_crossover,
}
"""Each takes the names of the models, and `recipes` if they take part."""
