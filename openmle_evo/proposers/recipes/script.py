"""Render a recipe as a staged program: give the library's constants their values, and link it."""

import json
import textwrap
import zlib

from openmle_evo.proposers.recipes.families import Constants
from openmle_evo.proposers.recipes.linker import WIDTH, link
from openmle_evo.proposers.recipes.profile import DataProfile
from openmle_evo.proposers.recipes.recipe import modality
from openmle_evo.records.node import Decisions
from openmle_gym.evaluation.staging import typed_classes


def render(profile: DataProfile, decisions: Decisions) -> str:
    """Write the program for a recipe, which must be `complete` for this profile."""
    source = modality(profile, str(decisions["family"])).source(profile, decisions)
    # Recipes that shared a seed would share their luck too, which no blend could then average out.
    seed = zlib.crc32(json.dumps(decisions, sort_keys=True).encode()) % 10_000
    code = link(
        ["constants", *source.modules],
        ["fit", "predict", *(f"prepare_{name}" for name in source.prepares)],
        _task_constants(profile) | {"SEED": seed} | source.constants,
        source.omitted | (set() if profile.task.sample_weight else {"weight"}),
    )
    header = textwrap.fill(f'"""{source.plan}', WIDTH - 3)
    header += '\n"""' if "\n" in header else '"""'
    return f"{header}\n\n{code}"


def _task_constants(profile: DataProfile) -> Constants:
    task = profile.task
    return {
        "TARGET": task.targets[0],
        "TARGETS": list(task.targets),
        "WEIGHT": task.sample_weight or "",
        "CLASSES": typed_classes(task.classes).to_pylist(),
        "KIND": task.kind,
        "FORM": task.form,
        "METRIC": task.metric,
        "REGRESSION": profile.regression,
        "SEVERAL": profile.targets > 1,
        "LARGE": profile.large,
    }
