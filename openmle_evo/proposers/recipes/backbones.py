"""What pretrained image models cost, and at what size there is time to run them."""

import re

from openmle_evo.proposers.recipes.profile import DataProfile

FULL_SIDE = 224
GIGAFLOPS = {
    r"resnet1[08]|mobilenet|efficientnet_(b0|lite0)|vit_tiny": 3.6,
    r"large|huge|giant": 150,
    r"base": 45,
    r"vit_small": 11.5,
    r"": 8.5,
}
"""By the first pattern in a model's name, roughly what one image of `FULL_SIDE` costs."""
SIDES = (224, 160, 128, 112, 98, 84, 70, 56)
SHARP = 98
"""Below this side, features lose more than a stronger model gains."""


def flops(name: str) -> float:
    return 1e9 * next(cost for pattern, cost in GIGAFLOPS.items() if re.search(pattern, name))


def speed(profile: DataProfile) -> float:
    """Estimate the operations a second that a worker reaches in a network."""
    environment = profile.environment
    return (
        2e13 if environment.gpus else environment.cores * (23e10 if environment.hardware.bfloat16 else 7e10)
    )


def side(profile: DataProfile, name: str) -> int:
    """Give the largest side at which a frozen model gets through all the images in time, or else 0."""
    images = len(profile.images) * (profile.task.rows + profile.task.test_rows)
    allowed = 0.8 * (profile.limits.prepare_seconds or profile.limits.seconds) * speed(profile)
    return next((side for side in SIDES if images * flops(name) * (side / FULL_SIDE) ** 2 < allowed), 0)


def by_strength(profile: DataProfile) -> list[str]:
    """List the models at hand, the strongest first."""
    return sorted(profile.weights(image=True), key=lambda name: ("dino" in name, flops(name)), reverse=True)


def frozen(profile: DataProfile) -> list[str]:
    """List the models that there is time to run on every image, with the best features first."""
    affordable = [name for name in by_strength(profile) if side(profile, name)]
    return sorted(affordable, key=lambda name: -min(side(profile, name), SHARP))
