"""Settings of training and evaluation. The names are the commands' flags and a config file's keys."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, JsonValue, NonNegativeInt, PositiveInt

from openmle_evo.proposers.primer import Primer
from openmle_evo.settings.model import LOCAL, ModelSettings
from openmle_evo.settings.search import BUILT_IN, Compute
from openmle_gym.errors import InputError
from openmle_gym.record import Record
from openmle_gym.system.durations import Duration


def _weights(name: str) -> str:
    name = name.removeprefix(LOCAL)
    return str(Path(name).absolute()) if name and Path(name).is_dir() else name


class RolloutSettings(Compute):
    """Where rollouts run, and the limits that keep one slow program from stalling the others."""

    gpus_per_run: NonNegativeInt = 0
    """Never automatic, since the model that is trained needs the GPUs."""
    folds: PositiveInt = 3
    rows: int = Field(default=5000, ge=20)
    """The most rows that a fold trains on, and the most that it predicts."""
    timeout: Duration = 60.0
    fit_seconds: Duration | None = None
    """None: a quarter of `timeout`."""
    seed: NonNegativeInt = 0


class TraceSettings(RolloutSettings):
    """Which traces are taken from runs."""

    reasoning: bool = False
    tool_turns: bool = True
    nudges: bool = False
    """Whether the hyperparameter move's changes are kept. They are random, so they teach no judgement."""
    min_skill: float = Field(default=0.01, ge=-1, le=1)
    inject: bool = True
    validation: float = Field(default=0.1, ge=0, lt=1)
    """The share of the tasks that is held out."""


class TrainingSettings(Record):
    """What SFT and GRPO share. A None is derived from the model, the data and the machine."""

    model: Annotated[str, AfterValidator(_weights)] = Field(min_length=1)
    prompts: str | None = None
    steps: PositiveInt | None = None
    lora: NonNegativeInt = 16
    """The adapter's rank; 0 trains all the weights."""
    learning_rate: float | None = Field(default=None, gt=0, allow_inf_nan=False)
    save_every: PositiveInt = 10
    report_to: tuple[str, ...] = ("tensorboard",)
    seed: NonNegativeInt = 0
    trl: dict[str, JsonValue] = Field(default_factory=dict)
    """Fields of TRL's own config, which win over ours."""


class SftSettings(TrainingSettings, TraceSettings):
    batch: PositiveInt = 4
    """Examples in a step, on each device."""
    max_length: PositiveInt | None = None
    """Examples of more tokens are left out."""
    probe: NonNegativeInt = 16
    """Moves that are sampled and run, halfway and at the end."""

    def resuming(self, stored: Mapping[str, object]) -> Self:
        """Choose examples as the `stored` training did, even one that is older than these settings."""
        earlier = {"tool_turns": False, "nudges": True, "min_skill": -1.0}
        unset = earlier.keys() - self.model_fields_set if stored else ()
        return self.model_copy(update={name: stored.get(name, earlier[name]) for name in unset})


class RewardSettings(Record):
    """The parts of the reward that plain GRPO lacks."""

    adaptive_bounds: bool = True
    gain_bonus: bool = True


class GrpoSettings(TrainingSettings, RolloutSettings, RewardSettings):
    group: int = Field(default=16, ge=2)
    """Rollouts of each move."""
    moves: PositiveInt = 1
    """Moves in a step."""
    entropic: bool = True
    sequence_ratio: bool = True
    dev: tuple[str, ...] = ()
    """Held-out tasks, or runs on them, on which each checkpoint is evaluated. The best one is saved."""
    dev_moves: PositiveInt = 64
    """Moves in each such evaluation."""


class Caps(Record):
    """Hard limits on the tokens and money that all of a command's models use."""

    max_tokens: PositiveInt | None = None
    max_dollars: float | None = Field(default=None, gt=0, allow_inf_nan=False)


class EvalSettings(RolloutSettings, Caps):
    """Settings of `openmle train eval`."""

    model: tuple[str, ...] = ()
    """Names, which `models` may describe. With none, all those described take part."""
    models: tuple[ModelSettings, ...] = ()
    base_url: str | None = None
    input_price: float | None = Field(default=None, ge=0)
    output_price: float | None = Field(default=None, ge=0)
    """These three are for the models that `models` does not describe."""
    drafts: PositiveInt = 16
    """Drafts for each task and model."""
    moves: NonNegativeInt = 4
    """Moves of each other operator, for each task and model."""
    development: bool = False
    """The figures serve to choose a model, and will not be reported."""

    @property
    def candidates(self) -> list[ModelSettings]:
        """The models to evaluate, in order."""
        known = {model.name: model for model in self.models}
        found, server = {}, self.model_dump(include={"base_url", "input_price", "output_price"})
        for name in self.model or known:
            served = name in known or self.base_url or not Path(name).is_dir()
            model = ModelSettings(name=name if served else LOCAL + name, **server)
            found[model.name] = known.get(model.name, model)
        if not found or found.keys() & {*BUILT_IN, Primer.name}:
            raise InputError("Name the language models to evaluate with --model.")
        return list(found.values())


class CycleSettings(Caps):
    """Settings of `openmle train cycle`. The four tables are the config files of its stages."""

    model: Annotated[str, AfterValidator(_weights)] = Field(min_length=1)
    teacher: tuple[str, ...] = ("recipes",)
    evals: PositiveInt = 40
    rounds: PositiveInt = 3
    seed: NonNegativeInt = 0
    search: dict[str, JsonValue] = Field(default_factory=dict)
    sft: dict[str, JsonValue] = Field(default_factory=dict)
    grpo: dict[str, JsonValue] = Field(default_factory=dict)
    eval: dict[str, JsonValue] = Field(default_factory=dict)
