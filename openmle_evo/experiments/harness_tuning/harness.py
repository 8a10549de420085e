"""A harness is a `Policy`. These are the edits that may be made to one, and the components they touch."""

from typing import Annotated, Literal, NamedTuple

import tomli_w
from pydantic import Field, StrictBool, StrictFloat, StrictInt

from openmle_evo.experiments.harness_tuning import wording
from openmle_evo.llm.profile import for_model
from openmle_evo.settings.policy import Policy
from openmle_evo.settings.search import Settings
from openmle_gym.errors import InputError
from openmle_gym.record import Record
from openmle_gym.system.config import validated

Value = StrictBool | StrictInt | Annotated[StrictFloat, Field(allow_inf_nan=False)]


class HarnessSetting(NamedTuple):
    """A setting that tuning may edit.

    `values` are what random edits draw from. `absent` is its value once its component is deleted.
    """

    component: str
    meaning: str
    values: tuple[Value, ...] = (True, False)
    absent: Value | None = None
    needs: str = ""
    """The switch without which it does nothing."""


SETTINGS = {
    "drafts": HarnessSetting("drafting", "drafts before any other move", (3, 5, 8, 12, 16)),
    "fresh_drafts": HarnessSetting(
        "drafting", "share of later moves that are drafts", (0.0, 0.1, 0.25, 0.5), 0.0
    ),
    "selection_temperature": HarnessSetting(
        "selection", "low favours the best parents", (0.1, 0.25, 0.5, 1.0)
    ),
    "gain_weight": HarnessSetting("selection", "favours parents that gained on theirs", (0.0, 0.4, 1.0), 0.0),
    "novelty_weight": HarnessSetting(
        "selection", "favours parents of little-tried methods", (0.0, 0.25, 1.0), 0.0
    ),
    "crossover": HarnessSetting("crossover", "whether pairs of programs are crossed", absent=False),
    "crossover_share": HarnessSetting(
        "crossover", "its share, against Improve", (0.2, 0.5, 0.8), needs="crossover"
    ),
    "distance_weight": HarnessSetting(
        "crossover", "favours unlike parents", (0.0, 0.5, 1.5), needs="crossover"
    ),
    "recall": HarnessSetting("memory", "whether prompts recall other attempts", absent=False),
    "cards": HarnessSetting("memory", "related attempts shown, of each kind", (1, 2, 3, 4), needs="recall"),
    "board": HarnessSetting("memory", "whether prompts sum up the whole search", needs="recall"),
    "bandit": HarnessSetting("bandit", "whether proposers get moves by gain for cost", absent=False),
    "tuning": HarnessSetting("tuner", "whether hyperparameters are nudged, for no tokens", absent=False),
    "tuner_share": HarnessSetting(
        "tuner", "the most nodes that this may take", (0.1, 0.2, 0.4), needs="tuning"
    ),
    "early_stop": HarnessSetting(
        "racing", "whether candidates far behind skip their later folds", absent=False
    ),
    "stop_margin": HarnessSetting(
        "racing", "how far, in standard errors", (0.5, 1.0, 1.5, 2.5), needs="early_stop"
    ),
    "priors": HarnessSetting("priors", "whether other tasks' lessons are used", absent=False),
}
EVO_ONLY = ("fresh_drafts", "selection", "crossover")
STRUCTURES = ("crossover", "recall", "tuning", "priors")
PROMPTS = ("system", "draft", "improve", "debug", "crossover")


class SettingEdit(Record):
    """Gives a setting a new value."""

    kind: Literal["setting"] = "setting"
    name: str
    value: Value
    hypothesis: str = ""

    @property
    def component(self) -> str:
        return SETTINGS[self.name].component if self.name in SETTINGS else "unknown"

    def __str__(self) -> str:
        return f"{self.name} = {str(self.value).lower()}"


class TemplateEdit(Record):
    """Replaces text in a prompt template. With no `search`, the text goes at the end."""

    kind: Literal["template"] = "template"
    name: str
    search: str = ""
    replace: str
    hypothesis: str = ""

    @property
    def component(self) -> str:
        return f"{self.name} prompt"

    def __str__(self) -> str:
        return f"{self.component}: {f'{self.search!r} to' if self.search else 'add'} {self.replace!r}"


class Deletion(Record):
    """Switches a component off, or gives a template its first text back."""

    kind: Literal["deletion"] = "deletion"
    component: str
    hypothesis: str = ""

    def __str__(self) -> str:
        return f"delete {self.component}"


HarnessEdit = Annotated[SettingEdit | TemplateEdit | Deletion, Field(discriminator="kind")]


def starting(settings: Settings) -> Policy:
    """Take the starting harness from the settings, with the templates if all models share the same ones."""
    profiles = {for_model(model, settings.templates).templates for model in settings.language_models}
    templates = settings.templates
    if len(profiles) == 1:
        templates = templates | profiles.pop().model_dump(include={*PROMPTS, "parts"})
    return Policy(**settings.model_dump(include=set(Policy.model_fields)) | {"templates": templates})


def editable_settings(harness: Policy, settings: Settings) -> dict[str, HarnessSetting]:
    """List the settings that make a difference to searches with this harness and these proposers."""
    idle = set() if settings.strategy == "evo" else {*EVO_ONLY}
    idle |= set() if settings.language_models else {"memory"}
    idle |= set() if settings.priors_file else {"priors"}
    idle |= {"racing"} if settings.folds == 1 else set()
    return {
        name: setting
        for name, setting in SETTINGS.items()
        if not idle & {name, setting.component} and (not setting.needs or getattr(harness, setting.needs))
    }


def in_force(harness: Policy, settings: Settings) -> dict[str, object]:
    """Each setting's value, with what is automatic worked out."""
    return dict(harness) | {"drafts": settings.model_copy(update=dict(harness)).first_drafts}


def prompts(harness: Policy, settings: Settings) -> list[str]:
    """The templates that may be edited."""
    in_use = [
        name
        for name in PROMPTS
        if name != "crossover" or "crossover_share" in editable_settings(harness, settings)
    ]
    return [name for name in in_use if name in harness.templates and settings.language_models]


def apply(edit: HarnessEdit, harness: Policy, start: Policy, settings: Settings) -> Policy:
    """Apply one edit. Raises `InputError` if it is not allowed, or does nothing."""
    live, templates = editable_settings(harness, settings), dict(harness.templates)
    changes: dict[str, object] = {}
    match edit:
        case SettingEdit(name=name, value=value) if name in live:
            if isinstance(value, bool) != isinstance(live[name].values[0], bool):
                raise InputError(f"{name} takes values such as {str(live[name].values[0]).lower()}")
            if value != in_force(harness, settings)[name]:
                changes[name] = value
        case TemplateEdit(name=name) if name in prompts(harness, settings):
            templates[name] = wording.reworded(templates[name], edit.search, edit.replace)
        case Deletion(component=component):
            own = {name: setting for name, setting in live.items() if setting.component == component}
            changes |= {name: setting.absent for name, setting in own.items() if setting.absent is not None}
            templates |= {
                name: text for name, text in start.templates.items() if f"{name} prompt" == component
            }
        case _:
            raise InputError(f"{edit.name} is not open to edits here")
    edited = validated(Policy, harness.model_dump() | changes | {"templates": templates})
    if edited == harness:
        raise InputError("it changes nothing")
    return edited


def as_toml(harness: Policy) -> str:
    values = {name: value for name, value in harness if value not in (None, {})}
    return tomli_w.dumps(values, multiline_strings=True)
