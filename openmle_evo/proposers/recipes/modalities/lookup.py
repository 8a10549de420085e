"""The recipe for a task whose answers are free strings."""

from openmle_evo.proposers.recipes.blocks import BlockOptions
from openmle_evo.proposers.recipes.modalities import Source
from openmle_evo.proposers.recipes.profile import DataProfile
from openmle_evo.records.node import Decisions


def families(profile: DataProfile) -> list[str]:
    return ["lookup"] if profile.task.kind == "string" else []


def options(profile: DataProfile, family: str) -> dict[str, BlockOptions]:
    return {"copy_above": (0.3, 0.02, 0.9)}


def drafts(profile: DataProfile) -> list[Decisions]:
    return [{"family": "lookup"}]


def source(profile: DataProfile, recipe: Decisions) -> Source:
    keys = [column.name for column in profile.task.columns] or [profile.task.id]
    plan = "A lookup table, by the column that best predicts each target."
    return Source(plan, ["stages/lookup"], {"KEYS": keys, "COPY_ABOVE": recipe["copy_above"]})
