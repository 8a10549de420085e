"""A recipe is a set of decisions. This says which decisions a task allows, and what each may be."""

from pydantic import JsonValue

from openmle_evo.proposers.recipes import arrays
from openmle_evo.proposers.recipes.blocks import BLOCKS, BlockOptions, when
from openmle_evo.proposers.recipes.families import FAMILIES
from openmle_evo.proposers.recipes.profile import DataProfile
from openmle_evo.records.node import Decisions

LOOKUP = "lookup"
TUNED = "tuned"
TUNABLE = ("balanced_accuracy", "f1", "f1_macro", "f1_micro", "f1_weighted")
"""The metrics that a program computes for itself, to fit thresholds."""
EFFORTS = (1, 0.02, 0.1, 0.25, 0.5, 2, 4)
"""Scales the largest size of the model, and its share of the time, so that a recipe suits any table."""


def families(profile: DataProfile) -> list[str]:
    """List the families that suit the task and whose libraries the sandbox has."""
    if profile.task.kind == "string":
        return [LOOKUP]
    if profile.task.array:
        return arrays.families(profile)
    return [name for name, family in FAMILIES.items() if profile.has(family.library, "scikit-learn")]


def options(profile: DataProfile, family: str) -> dict[str, BlockOptions]:
    """List the options for each decision that this family has on this task, with the default first."""
    if family == LOOKUP:
        return {"copy_above": (0.3, 0.02, 0.9)}
    sizes: dict[str, BlockOptions] = {"effort": EFFORTS, "seed": range(10)}
    if profile.task.array:
        return arrays.options(family) | ({} if family == arrays.AVERAGE else sizes)
    blocks = {name: block.options(profile, FAMILIES[family].view) for name, block in BLOCKS.items()}
    every = blocks | dict(FAMILIES[family].options) | FAMILIES[family].extras(profile) | _for_metric(profile)
    return {name: values for name, values in every.items() if values} | sizes


def _for_metric(profile: DataProfile) -> dict[str, BlockOptions]:
    task = profile.task
    if profile.regression:
        return {"target": ("log",) if task.metric == "rmsle" else ("plain", "log", "sqrt")}
    if task.form != "label":
        return {}
    if task.kind == "multilabel":
        return {"threshold": (*when(task.metric in TUNABLE, TUNED), 0.5, 0.1, 0.2, 0.3, 0.4)}
    if task.metric in ("accuracy", "f1_micro"):
        return {}
    balance: dict[str, BlockOptions] = {
        "balance": (*when(task.metric in TUNABLE, TUNED), 0.5, 0, 0.25, 0.75, 1)
    }
    return balance | {"ordered": (True, False)} if task.metric == "qwk" else balance


def complete(profile: DataProfile, wanted: Decisions) -> Decisions:
    """Fill in a recipe: what was wanted where this task allows it, and defaults for the rest."""
    allowed = families(profile)
    family = str(wanted["family"]) if wanted.get("family") in allowed else allowed[0]
    chosen = {name: _pick(values, wanted.get(name)) for name, values in options(profile, family).items()}
    return {"family": family, **chosen}


def unusual(profile: DataProfile, recipe: Decisions) -> Decisions:
    """Keep the family and the decisions that depart from the defaults: what may suit other tasks."""
    usual = complete(profile, {"family": recipe["family"]})
    kept = {name: value for name, value in recipe.items() if value != usual.get(name)}
    return {"family": recipe["family"]} | {n: v for n, v in kept.items() if n not in ("effort", "seed")}


def _pick(values: BlockOptions, wanted: JsonValue) -> JsonValue:
    return next((value for value in values if value == wanted), values[0])
