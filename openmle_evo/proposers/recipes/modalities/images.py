"""Recipes for images: a network from scratch, and pretrained backbones, frozen or fine-tuned."""

import re

from openmle_evo.proposers.recipes import backbones
from openmle_evo.proposers.recipes.blocks import BlockOptions
from openmle_evo.proposers.recipes.families import Choices, Constants
from openmle_evo.proposers.recipes.modalities import SIZES, Source
from openmle_evo.proposers.recipes.profile import DataProfile
from openmle_evo.records.node import Decisions

SCRATCH, FINE_TUNED = "convnet", "backbone"
SIDES = (32, 48, 64, 96, 128, 160, 224)
CONVNET_FLOPS = 1e9
"""Roughly, for an image of the backbones' full side."""
MOST_BYTES = 20e9
"""Of prepared pixels."""
TRANSFORMERS = r"vit_|deit|beit|eva|swin"
"""These must be told the size of their input, and are harmed by a high learning rate."""
FEW_ROWS = 2000
"""With fewer, a network from scratch stands little chance."""


def families(profile: DataProfile) -> list[str]:
    if profile.task.kind == "string" or profile.task.array or not profile.images or not profile.has("torch"):
        return []
    return [SCRATCH, FINE_TUNED] if profile.weights(image=True) else [SCRATCH]


def options(profile: DataProfile, family: str) -> dict[str, BlockOptions]:
    own: dict[str, BlockOptions]
    if family == SCRATCH:
        own = {
            "side": _sides(profile, CONVNET_FLOPS, 32),
            "width": (32, 16, 48, 64),
            "pooling": ("mean", "max"),
            "learning_rate": (0.05, 0.012, 0.025, 0.1),
        }
    else:
        names = profile.weights(image=True)
        own = {
            "backbone": names,
            "side": _sides(profile, backbones.flops(names[0]), 64),
            "learning_rate": (1e-3, 1e-4, 3e-4, 2e-3),
        }
    return own | {
        "flips": ("mirror", "all", False),
        "average_flips": (True, False),
        "shift": (0.08, 0.0, 0.04, 0.15),
        "zoom": (0.0, 0.1, 0.25),
        "weight_decay": (0.05, 0.01, 0.15),
        **SIZES,
    }


def drafts(profile: DataProfile) -> list[Decisions]:
    """Pretrained models go first, unless rows are so many that a CPU takes long to get through them."""
    scratch: list[Decisions] = [{"family": SCRATCH, "flips": flips} for flips in ("mirror", "all", False)]
    frozen: list[Decisions] = [
        {"family": family, "images": name, "penalty": 100.0}
        for name in backbones.frozen(profile)[:1]
        for family in ("linear", "network", "kernel")
    ]
    tuned: list[Decisions] = [{"family": FINE_TUNED}]
    if profile.environment.gpus:
        tuned += [
            {"family": FINE_TUNED, "backbone": name, "learning_rate": 3e-4, "zoom": 0.1}
            for name in backbones.by_strength(profile)[:3]
        ]
    if profile.task.rows < FEW_ROWS or profile.environment.gpus:
        return frozen[:1] + tuned + frozen[1:] + scratch
    return scratch[:2] + frozen + tuned + scratch[2:]


def source(profile: DataProfile, recipe: Decisions) -> Source:
    model = "A small convolutional network from scratch"
    if recipe["family"] == FINE_TUNED:
        model = f"{recipe['backbone']}, fine-tuned"
    return Source(
        f"{model}, on augmented images of {recipe['side']} pixels a side.",
        [
            "devices",
            "features/prepared",
            "stages/targets",
            "models/training",
            f"models/{recipe['family']}",
            "stages/images",
        ],
        _constants(profile, recipe),
        ["pixels"],
    )


def _sides(profile: DataProfile, flops: float, least: int) -> BlockOptions:
    """List the sides that there is room for. The default is the largest that leaves a fit a few epochs."""
    rows = profile.task.rows + profile.task.test_rows
    sides = [side for side in SIDES if 3 * len(profile.images) * rows * side**2 < MOST_BYTES] or [SIDES[0]]
    epoch = 3 * flops * profile.task.rows / backbones.speed(profile)
    quick = [
        side
        for side in sides
        if side <= least or 4 * epoch * (side / backbones.FULL_SIDE) ** 2 < profile.limits.aim
    ]
    return (quick[-1], *(side for side in sides if side != quick[-1] and side <= 2 * quick[-1]))


def _constants(profile: DataProfile, recipe: Choices) -> Constants:
    name, side, effort = recipe.get("backbone", ""), recipe["side"], recipe["effort"]
    transformer = bool(re.search(TRANSFORMERS, name))
    batch = 128 if profile.environment.gpus and side <= 128 else 32 if name else 64
    values: Constants = {
        "RECIPE": recipe,
        "IMAGES": profile.images,
        "BACKBONE": name,
        "TRANSFORMER": transformer,
        "SIDE": side,
        "TIME_SHARE": min(effort, 1),
        "EPOCHS": max(1, round((20 if name else 100) * effort)),
        "BATCH_SIZE": max(8, min(batch, profile.task.rows // 16, int(batch * 4 * effort))),
        "LEARNING_RATE": recipe["learning_rate"] / (20 if transformer else 1),
        "WEIGHT_DECAY": recipe["weight_decay"],
        # It makes probabilities too timid for any metric that reads more than their order.
        "LABEL_SMOOTHING": 0.1 if profile.task.metric in ("accuracy", "auc") else 0.0,
        "SHIFT": recipe["shift"],
        "ZOOM": recipe["zoom"],
    }
    if name:
        return values
    stride = 2 if side <= 64 else 4
    blocks = 2 if side <= 48 else 3
    return values | {
        "WIDTH": recipe["width"],
        "POOLING": recipe["pooling"],
        "STRIDE": stride,
        "BLOCKS": blocks,
    }
