"""Recipes for sound: a network on log-mel spectrograms, and frozen features for the tables' models."""

from openmle_evo.proposers.recipes import sound_models
from openmle_evo.proposers.recipes.blocks import BlockOptions
from openmle_evo.proposers.recipes.families import Choices, Constants
from openmle_evo.proposers.recipes.modalities import SIZES, Source
from openmle_evo.proposers.recipes.profile import DataProfile
from openmle_evo.records.node import Decisions

NETWORK = "spectrogram"
FRAMES_A_SECOND = 100
BYTES_A_SECOND, MOST_BYTES = 48 * FRAMES_A_SECOND, 5e9
"""Of prepared spectrograms."""


def families(profile: DataProfile) -> list[str]:
    suited = profile.sounds and profile.task.kind != "string" and not profile.task.array
    return [NETWORK] if suited and profile.has("torch", "scipy") else []


def options(profile: DataProfile, family: str) -> dict[str, BlockOptions]:
    return {
        "column": profile.sounds,
        "stem": (16, 0, 32),
        "channels": (64, 32, 96, 128),
        "window": (3, 1, 2, 5, 10),
        "stretch": (0.15, 0.0, 0.3),
        "mask": (0.15, 0.0, 0.3),
        "learning_rate": (0.02, 0.005, 0.01, 0.04),
        "weight_decay": (0.05, 0.01, 0.15),
        **SIZES,
    }


def drafts(profile: DataProfile) -> list[Decisions]:
    """The network goes first, since spectrograms are quick to prepare."""
    networks: list[Decisions] = [{"family": NETWORK, "column": name} for name in profile.sounds]
    frozen: list[Decisions] = [
        {"family": "linear", "sounds": name, "penalty": 10.0} for name in sound_models.frozen(profile)
    ]
    unlike: list[Decisions] = [
        {"family": "kernel", "sounds": 24},
        {"family": NETWORK, "stem": 0, "window": 5},
    ]
    return networks + frozen + unlike


def source(profile: DataProfile, recipe: Decisions) -> Source:
    return Source(
        "A convolutional network from scratch, on shifted and masked log-mel spectrograms.",
        ["devices", "features/sounds", "stages/targets", "models/training", "stages/sounds"],
        _constants(profile, recipe),
        ["spectrograms"],
    )


def _constants(profile: DataProfile, recipe: Choices) -> Constants:
    task, effort = profile.task, recipe["effort"]
    room = MOST_BYTES / BYTES_A_SECOND / (task.rows + task.test_rows)
    return {
        "SOUND": recipe["column"],
        "MOST_SECONDS": next((seconds for seconds in sound_models.LENGTHS if seconds < room), 1),
        "STEM": recipe["stem"],
        "CHANNELS": recipe["channels"],
        "MOST_FRAMES": FRAMES_A_SECOND * recipe["window"],
        "STRETCH": recipe["stretch"],
        "MASK": recipe["mask"],
        "TIME_SHARE": min(effort, 1),
        "EPOCHS": max(1, round(100 * effort)),
        "BATCH_SIZE": 128 if profile.environment.gpus and task.rows > 2000 and effort > 0.1 else 32,
        "LEARNING_RATE": recipe["learning_rate"],
        "WEIGHT_DECAY": recipe["weight_decay"],
    }
