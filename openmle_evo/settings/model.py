"""How to reach one model and what to ask of it. Safe to journal: no key is ever serialised."""

from pathlib import Path
from typing import Self

from pydantic import Field, JsonValue, field_serializer, field_validator, model_validator

from openmle_evo.settings.endpoint import KEY_VARIABLE, check_url, public_url
from openmle_gym.errors import InputError
from openmle_gym.record import Record

# The caps rest on these fields, so `extra` may not change them.
RESERVED = frozenset({"model", "messages", "stream", "n", "best_of", "max_tokens", "max_completion_tokens"})

LOCAL = "local:"


class ModelSettings(Record):
    """One model's settings. Sizes are in tokens. A sampling field left at None is the server's to choose."""

    name: str = Field(min_length=1)
    """On the server; or local:NAME, for weights in a folder or on the Hugging Face Hub."""
    base_url: str | None = Field(default=None, repr=False)
    """None is the endpoint that the OpenAI client picks by itself."""
    key_variable: str = KEY_VARIABLE
    """The environment variable that holds the key."""
    context_size: int | None = Field(default=None, gt=0)
    """Prompt and reply together. None: learn it from the server."""
    output_limit: int = Field(default=32_768, gt=0)
    """One reply, reasoning included."""
    temperature: float | None = Field(default=None, ge=0)
    top_p: float | None = Field(default=None, gt=0, le=1)
    reasoning_effort: str | None = None
    extra: dict[str, JsonValue] = Field(default_factory=dict)
    """Further fields of each request."""
    concurrency: int = Field(default=32, gt=0)
    """The most requests at once. Fewer are sent to a server that gains nothing from more."""
    idle_timeout: float = Field(default=600.0, gt=0)
    """Seconds of silence after which a request is given up. Keep-alive comments break a silence."""
    input_price: float | None = Field(default=None, ge=0)
    """Dollars per million tokens, like `output_price`."""
    output_price: float | None = Field(default=None, ge=0)
    cached_input_price: float | None = Field(default=None, ge=0)
    """For the prompt tokens that the server says it had cached. None: `input_price`."""
    edits: bool = True
    """Whether Improve and Debug are invited to answer with search-and-replace edits."""
    prompts: str | None = None
    """full, compact, or a trained model's folder. None: those that it was trained on, or that fit it."""

    @property
    def weights(self) -> str:
        """What to load into this process; empty for a model on a server."""
        return self.name.removeprefix(LOCAL) if self.name.startswith(LOCAL) else ""

    def dollars(self, prompt_tokens: int, completion_tokens: int, cached_tokens: int = 0) -> float:
        """Price a call. `cached_tokens` are among the `prompt_tokens`."""
        price = self.input_price or 0
        saving = 0 if self.cached_input_price is None else price - self.cached_input_price
        prompt = prompt_tokens * price - cached_tokens * saving
        return (prompt + completion_tokens * (self.output_price or 0)) / 1e6

    @model_validator(mode="after")
    def _cache_is_no_dearer(self) -> Self:
        # The caps reserve `input_price` for every prompt token.
        if (self.cached_input_price or 0) > (self.input_price or 0):
            raise ValueError("cached_input_price needs an input_price that is at least as high")
        return self

    # A run may be resumed from another working folder.
    @field_validator("name")
    @classmethod
    def _absolute_weights(cls, name: str) -> str:
        if name == LOCAL:
            raise ValueError(f"{LOCAL} needs a folder or a Hugging Face name after it")
        folder = Path(name.removeprefix(LOCAL)).expanduser() if name.startswith(LOCAL) else None
        return f"{LOCAL}{folder.absolute()}" if folder and folder.is_dir() else name

    @field_validator("prompts")
    @classmethod
    def _absolute_prompts(cls, prompts: str | None) -> str | None:
        return prompts if prompts in (None, "full", "compact") else str(Path(str(prompts)).absolute())

    # These raise InputError because pydantic's own errors quote the value, which may hold a key.
    @field_validator("base_url")
    @classmethod
    def _is_a_url(cls, url: str | None) -> str | None:
        return url if url is None else check_url(url)

    @field_validator("key_variable")
    @classmethod
    def _is_a_variable(cls, name: str) -> str:
        if not (name.isidentifier() and name.isupper()):
            raise InputError("key_variable is the name of an environment variable, in capitals, not the key.")
        return name

    @field_validator("extra")
    @classmethod
    def _leaves_the_caps_alone(cls, extra: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if taken := sorted(RESERVED & extra.keys()):
            raise InputError(f"A model's extra fields cannot set {taken[0]}; output_limit bounds a reply.")
        return extra

    @field_serializer("base_url")
    def _without_secrets(self, url: str | None) -> str | None:
        return url and public_url(url, self.key_variable)
