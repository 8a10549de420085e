"""Recipes for a task whose answer is an image or an array: a U-Net, or a regression for each cell."""

import math
from dataclasses import replace

from openmle_evo.proposers.recipes.blocks import BlockOptions
from openmle_evo.proposers.recipes.costs import Sampling
from openmle_evo.proposers.recipes.families import FAMILIES, Choices, Constants
from openmle_evo.proposers.recipes.modalities import SIZES, Source
from openmle_evo.proposers.recipes.profile import DataProfile
from openmle_evo.records.node import Decisions
from openmle_gym.task import Column

AVERAGE = "average"
"""The family for a task with no input that is laid out as its answer is."""
UNET = "unet"
MOST_CHANNELS = 8
DRAFTS: tuple[Decisions, ...] = (
    {"family": UNET},
    {"family": "network"},
    {"family": UNET, "levels": 4, "flips": True},
    {"family": UNET, "levels": 2, "patch": 32},
    {"family": "linear"},
    {"family": "network", "units": 32, "radius": 1},
    {"family": "network", "units": 128, "radius": 3, "layers": 3},
    {"family": AVERAGE},
)


def families(profile: DataProfile) -> list[str]:
    """List the families that are quick enough to predict millions of cells."""
    if not profile.task.array or not profile.has("pillow", "scipy", "scikit-learn"):
        return []
    if not _input(profile):
        return [AVERAGE]
    return [UNET, "network", "linear"] if profile.has("torch") else ["network", "linear"]


def options(profile: DataProfile, family: str) -> dict[str, BlockOptions]:
    if family == AVERAGE:
        return {"average": ("mean", "median")}
    if family == UNET:
        # To find an object, a network must see much of the image. To restore one, it needs many steps.
        masks = profile.task.array is not None and profile.task.array.mask_above is not None
        return {
            "levels": (4, 2, 3, 5) if masks else (3, 2, 4, 5),
            "patch": (128, 32, 64, 256) if masks else (64, 32, 128, 256),
            "width": (32, 16, 48, 64),
            "learning_rate": (0.02, 0.005, 0.01, 0.04),
            "weight_decay": (0.01, 0.0, 0.05),
            "flips": (False, True),
            **SIZES,
        }
    # Cells are so many that a network underfits, and each hidden unit slows prediction.
    small: dict[str, BlockOptions] = {"units": (64, 32, 128), "dropout": (0.0,), "weight_decay": (0.0, 0.02)}
    own = {**FAMILIES[family].options, **(small if family == "network" else {})}
    return {"radius": (2, 1, 3, 4), **own, **SIZES}


def drafts(profile: DataProfile) -> tuple[Decisions, ...]:
    return DRAFTS


def source(profile: DataProfile, recipe: Decisions) -> Source:
    values = _constants(profile, recipe)
    if recipe["family"] == AVERAGE:
        plan = f"The {recipe['average']} of the training rows' answers."
        return Source(plan, ["features/cells", "stages/arrays"], values)
    if recipe["family"] == UNET:
        plan = "A U-Net that learns from random patches, and predicts tile by tile."
        modules = ["devices", "features/cells", "models/unet", "models/training", "stages/patches"]
        return Source(plan, modules, values, ["planes"])
    family = FAMILIES[str(recipe["family"])]
    return Source(
        f"{family.title} that predicts each cell from the input's cells around it.",
        ["features/cells", f"models/{family.module}", "stages/sampling", "stages/arrays"],
        values,
        ["planes"],
        frozenset(() if values["LARGE"] else {"allowed"}),
    )


def _constants(profile: DataProfile, recipe: Choices) -> Constants:
    """Give the constants of the recipe's stages and model."""
    target = profile.task.array
    assert target is not None
    values: Constants = {
        "INPUT": _input(profile),
        "SHAPE": [] if target.varies else list(target.largest),
        "MASKS": target.mask_above is not None,
        "MASK_ABOVE": target.mask_above,
        "PICTURES": target.images,
        "AVERAGE": recipe.get("average"),
    }
    if recipe["family"] == AVERAGE:
        return values
    if recipe["family"] == UNET:
        return values | _unet(profile, target.largest, recipe)
    cells = _cell_profile(profile, target.largest, recipe["radius"])
    sampling = Sampling.of(cells, recipe)
    return values | FAMILIES[recipe["family"]].constants(cells, recipe) | {
        "RECIPE": recipe,
        "RADIUS": recipe["radius"],
        "NETWORKS": 1,
        "EPOCHS": 200 if cells.large else 30,
        "REGRESSION": True,
        "LARGE": cells.large,
        "TIME_SHARE": sampling.time_share,
        "ROWS_PER_SECOND": sampling.rows_per_second,
        "MIN_ROWS": sampling.min_rows,
        "MAX_ROWS": sampling.max_rows,
    }  # fmt: skip


def _unet(profile: DataProfile, shape: tuple[int, ...], recipe: Choices) -> Constants:
    cells = math.prod(shape[:2])
    batch = (1 << 19 if profile.environment.gpus else 1 << 15) // min(recipe["patch"] ** 2, cells)
    batch = min(max(batch, 2), 128, max(8, profile.task.rows * cells // recipe["patch"] ** 2 // 4))
    memory = min(profile.limits.memory, profile.environment.hardware.gpu_memory or math.inf)
    return {
        "RECIPE": recipe,
        "TIME_SHARE": min(recipe["effort"], 1),
        "EPOCHS": max(1, round(300 * recipe["effort"])),
        "BATCH_SIZE": batch,
        "LEARNING_RATE": recipe["learning_rate"],
        "WEIGHT_DECAY": recipe["weight_decay"],
        "LEVELS": recipe["levels"],
        "WIDTH": recipe["width"],
        "PATCH": recipe["patch"],
        "GROUP": int(max(1, min(max(16, batch), memory * min(recipe["effort"], 1) / (500 * cells)))),
    }


def _input(profile: DataProfile) -> str:
    """Name the column of files to learn cells from, if there is one."""
    target = profile.task.array
    flat = target is not None and math.prod(target.largest[2:]) <= MOST_CHANNELS
    return next(iter(profile.named("image") + profile.named("file")), "") if flat else ""


def _cell_profile(profile: DataProfile, shape: tuple[int, ...], radius: int) -> DataProfile:
    """Describe the table that has a row for each cell, by which the model is sized."""
    rows, channels = profile.task.rows * math.prod(shape[:2]), math.prod(shape[2:])
    column = Column(name="cell", type="number", distinct=rows, missing=0)
    columns = (column,) * (14 + min(channels, 3) * (2 * radius + 1) ** 2)
    change = {"kind": "regression", "rows": rows, "columns": columns, "targets": ("cell",) * channels}
    return replace(profile, task=profile.task.model_copy(update=change), stored=False)
