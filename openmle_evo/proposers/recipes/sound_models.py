"""What pretrained sound models cost, and how much of each clip there is time to run them on."""

import re

from openmle_evo.proposers.recipes.profile import DataProfile

COSTS = {
    r"whisper-(tiny|base)": (0.008, 0.012),
    r"whisper-small": (0.04, 0.06),
    r"whisper": (0.3, 0.5),
    r"wav2vec2|hubert|wavlm": (0.05, 0.15),
    r"\bast\b": (2.5, 0),
}
"""By the first pattern in a model's name, one core's seconds for a clip and for each second of it."""
LENGTHS = (30, 10, 5, 3, 2, 1)


def length(profile: DataProfile, name: str) -> int:
    """Give the most seconds of each clip that the model has time for: 0 if none, or if it is unknown."""
    costs = (cost for pattern, cost in COSTS.items() if re.search(pattern, name, re.IGNORECASE))
    if not (cost := next(costs, None)):
        return 0
    clips, (fixed, each) = len(profile.sounds), cost
    return next((seconds for seconds in LENGTHS if profile.can_prepare(clips * (fixed + each * seconds))), 0)


def frozen(profile: DataProfile) -> list[str]:
    """List the models at hand that there is time to run on every clip."""
    names = profile.environment.weights if profile.has("torch", "transformers") else ()
    return [name for name in names if length(profile, name)]


def constants(profile: DataProfile, choice: object) -> dict[str, object]:
    """Give the library's constants for the decision `sounds`: a model's name, or else a number of bands."""
    if not isinstance(choice, str):
        return {"BANDS": choice}
    return {
        "SOUND_MODEL": choice,
        "WHISPER": "whisper" in choice.lower(),
        "MOST_SECONDS": length(profile, choice),
    }
