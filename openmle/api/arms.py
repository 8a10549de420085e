"""Build an ablation's arms, from a preset or from --arm, as changes to the command's other flags."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from openmle.api.flags import MODEL_FLAGS, settings
from openmle_evo.experiments.ablation.presets import PRESETS, Changes
from openmle_evo.settings.model import ModelSettings
from openmle_evo.settings.search import Settings
from openmle_evo.storage.batch import Contrast
from openmle_gym.errors import InputError
from openmle_gym.system.config import validated
from openmle_gym.system.logs import logger

Flags = dict[str, Any]


def arms_of(
    name: str, given: Sequence[str], flags: Flags, config: Path | None
) -> tuple[dict[str, Settings], dict[str, Contrast] | None]:
    """Return each arm's settings, and the contrasts unless they are each arm against the first."""
    if name == "custom":
        arms = dict(_custom(text, flags, config) for text in given)
        if len(arms) < max(2, len(given)):
            raise InputError("custom needs at least two --arm, with different names.")
        return arms, None
    if name not in PRESETS:
        raise InputError(f"There is no preset {name}. Choose from: {', '.join(PRESETS)}, custom.")
    if given:
        raise InputError(f"--arm goes with `openmle ablate custom`, not with {name}.")
    base = settings(flags, config)
    preset = PRESETS[name](flags.get("model") or [m.name for m in base.models] + ["recipes"] * base.recipes)
    for changes in preset.arms.values():
        for key, value in changes.items():
            if key != "model" and flags.get(key) not in (None, value):
                raise InputError(f"The {name} preset sets {key} itself. Drop that flag, or use custom.")
    if preset.note:
        logger.info(preset.note)
    return {arm: _changed(flags, config, changes) for arm, changes in preset.arms.items()}, preset.contrasts


def _custom(text: str, flags: Flags, config: Path | None) -> tuple[str, Settings]:
    if text.endswith(".toml") and "=" not in text:
        return Path(text).stem, settings(flags, Path(text))
    name, _, rest = text.partition(":")
    if "=" in name:  # It has no name of its own, and any colon is part of a value.
        name, rest = text, text
    try:
        words = [word.partition("=") for word in shlex.split(rest)]
    except ValueError as error:
        raise InputError(f"Cannot read --arm {text}: {error}.") from error
    if not name.strip() or not all(key and value for key, _, value in words):
        raise InputError(f"An arm is 'NAME: SETTING=VALUE ...' or a FILE.toml, not '{text}'.")
    changes: Changes = {key.replace("-", "_"): value for key, _, value in words}
    if "model" in changes:
        changes["model"] = tuple(str(changes["model"]).split(","))
    return name.strip(), _changed(flags, config, changes)


def _changed(flags: Flags, config: Path | None, changes: Changes) -> Settings:
    """Apply an arm's changes, which may also name a setting of the models, such as temperature."""
    of_models = {
        key: value
        for key, value in changes.items()
        if key in ModelSettings.model_fields and key not in (*Settings.model_fields, *MODEL_FLAGS)
    }
    if changes.get("model") == ("recipes",):
        flags = flags | dict.fromkeys(MODEL_FLAGS)
    found = settings(flags | {key: changes[key] for key in changes if key not in of_models}, config)
    if not of_models:
        return found
    if not found.models:
        raise InputError(f"{next(iter(of_models))} is a setting of a model, and this arm has none.")
    given = {name: getattr(found, name) for name in found.model_fields_set}
    return validated(Settings, given | {"models": [dict(model) | of_models for model in found.models]})
