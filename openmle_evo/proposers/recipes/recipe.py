"""A recipe is a set of decisions. This says which decisions a task allows, and what each may be."""

from pydantic import JsonValue

from openmle_evo.proposers.recipes.blocks import BlockOptions
from openmle_evo.proposers.recipes.modalities import (
    Modality,
    arrays,
    forecasts,
    images,
    lookup,
    sounds,
    tables,
    text,
)
from openmle_evo.proposers.recipes.profile import DataProfile
from openmle_evo.records.node import Decisions

MODALITIES: tuple[Modality, ...] = (
    tables,
    images,
    sounds,
    text,
    arrays,
    lookup,
    forecasts,
)


def families(profile: DataProfile) -> list[str]:
    """List the families that suit the task and whose libraries the sandbox has."""
    return [family for one in MODALITIES for family in one.families(profile)]


def modality(profile: DataProfile, family: str) -> Modality:
    return next(one for one in MODALITIES if family in one.families(profile))


def options(profile: DataProfile, family: str) -> dict[str, BlockOptions]:
    """List the options for each decision that this family has on this task, with the default first."""
    return modality(profile, family).options(profile, family)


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
