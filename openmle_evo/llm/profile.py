"""A prompt profile: the templates that a model is asked through. A trained model's folder holds its own."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import PositiveInt, ValidationError

from openmle_evo.prompts.render import Templates
from openmle_evo.settings.model import ModelSettings
from openmle_evo.storage.overlap import Sketch
from openmle_gym.errors import InputError
from openmle_gym.record import Record

FILE = "openmle.json"
FULL_PROMPT_CONTEXT = 32_000
"""The context, in tokens, that the full prompts are written for."""


class PromptProfile(Record):
    """A model's templates and, for a trained one, the data that it was trained and chosen on."""

    templates: Templates = Templates()
    output_limit: PositiveInt | None = None
    """For a trained model: the tokens past which a reply is one that will never end."""
    tool_turns: bool = False
    """For a trained model: whether it learnt to call the tool."""
    trained_on: tuple[str, ...] = ()
    """The fingerprints of the tasks that it and its ancestors learnt from."""
    chosen_on: tuple[str, ...] = ()
    """Of the development tasks on which it or an ancestor was preferred to another model."""
    sketches: tuple[Sketch, ...] = ()
    """Of the data of both kinds of task. The earliest models have none."""

    def data(self, fingerprints: Iterable[str]) -> list[Sketch]:
        """Give the sketches of these fingerprints, which are from `trained_on` or `chosen_on`."""
        known = {sketch.fingerprint: sketch for sketch in self.sketches}
        return [known.get(one) or Sketch(fingerprint=one) for one in fingerprints]

    def noting(self, use: Literal["trained_on", "chosen_on"], tasks: Sequence[Sketch]) -> "PromptProfile":
        """Return a copy with these tasks added."""
        fingerprints = sorted({*getattr(self, use), *(task.fingerprint for task in tasks)})
        # An earlier sketch stands: a later one may have been made when the data was gone.
        sketches = {sketch.fingerprint: sketch for sketch in (*tasks, *self.sketches)}
        return self.model_copy(update={use: tuple(fingerprints), "sketches": tuple(sketches.values())})

    def applied(self, model: ModelSettings) -> ModelSettings:
        """Apply the profile's reply limit to the model, unless the user chose one."""
        chosen = model.output_limit != ModelSettings.model_fields["output_limit"].default
        return (
            model
            if chosen or not self.output_limit
            else model.model_copy(update={"output_limit": self.output_limit})
        )


def named(name: str) -> PromptProfile:
    """Load a profile by name: `full`, `compact`, or the folder of a trained model."""
    if name in ("full", "compact"):
        return PromptProfile(templates=Templates.compact() if name == "compact" else Templates())
    try:
        return PromptProfile.model_validate_json((Path(name) / FILE).read_bytes())
    except (OSError, ValidationError):
        raise InputError(f"Prompts are full, compact, or a folder with a valid {FILE}, not {name}.") from None


def origin(name: str) -> str:
    """Find the name, for `named`, of these weights' own profile, or else of one that fits their context."""
    from openmle_evo.llm.local import weights

    context = weights.context_size(name)
    path = Path(name) / FILE
    if not Path(name).is_dir():
        from huggingface_hub import errors, hf_hub_download

        with suppress(errors.EntryNotFoundError, OSError):
            path = Path(hf_hub_download(name, FILE))
    return (
        str(path.parent.absolute())
        if path.is_file()
        else "full"
        if context >= FULL_PROMPT_CONTEXT
        else "compact"
    )


def for_model(model: ModelSettings, templates: Mapping[str, str] | None = None) -> PromptProfile:
    """Load the model's profile. `templates` replace those of the same name in it."""
    own = _own(model)
    return own.model_copy(update={"templates": own.templates.model_copy(update=templates)})


def _own(model: ModelSettings) -> PromptProfile:
    if model.prompts or model.weights:
        return named(model.prompts or origin(model.weights))
    # vLLM and `transformers serve` name a model after the folder that they serve it from.
    return named(model.name) if (Path(model.name) / FILE).is_file() else PromptProfile()
