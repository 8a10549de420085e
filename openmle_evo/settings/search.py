"""A search's settings. Their names are the command's flags and the keys of a config file."""

import tokenize
from pathlib import Path
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, ByteSize, Field, NonNegativeInt, PositiveInt, model_validator

from openmle_evo.plugins import reference
from openmle_evo.settings.model import ModelSettings
from openmle_evo.settings.policy import Policy
from openmle_gym.errors import InputError
from openmle_gym.record import Record
from openmle_gym.sandbox.base import DISK, SandboxSettings
from openmle_gym.system.durations import Duration

DEFAULT_BUDGET = 600.0
BUILT_IN = ("recipes", "tuner", "user")
"""The names of the built-in proposers, which no model or plug-in may take."""
PRIMER = "primer"
"""`--model primer` selects a built-in proposer, not a language model."""
LONGEST_GOAL = 10_000

Refinement = Literal["self-refine", "critic", "reflexion", "autoreason"]
STRATEGIES = ("evo", "sample", "greedy", *get_args(Refinement))


class Script(Record):
    """A program of the user's. Settings hold its text, so the file is read once."""

    name: str
    code: str

    @property
    def is_empty(self) -> bool:
        """Whether the file held no script: nothing at all, or a notebook."""
        return not self.code.strip() or self.name.endswith(".ipynb")

    @classmethod
    def read(cls, path: Path) -> "Script":
        try:
            with tokenize.open(path) as file:
                return cls(name=path.name, code=file.read())
        except (OSError, SyntaxError, UnicodeError) as error:
            raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from error


def _script(value: object) -> object:
    if not isinstance(value, str | Path):
        return value
    script = Script.read(Path(value))
    if script.is_empty:
        raise ValueError(f"{value} holds no Python script")
    return script


def _strategy(value: object) -> object:
    if isinstance(value, str) and ":" not in value and value not in STRATEGIES:
        raise ValueError(f"expected {', '.join(STRATEGIES)}, or your own as FILE.py:NAME")
    return value if value in STRATEGIES else reference(value)


_ONE_OR_MORE = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])


class Budgets(Record):
    """A run's budgets. It ends at the first that it reaches. Each is a total over the run's resumes."""

    budget: Duration | None = None
    evals: PositiveInt | None = None
    sandbox_budget: Duration | None = None
    max_tokens: PositiveInt | None = None
    max_dollars: float | None = Field(default=None, gt=0, allow_inf_nan=False)

    @property
    def budgets(self) -> dict[str, float | None]:
        return {name: getattr(self, name) for name in Budgets.model_fields}

    def caps(self, shares: int) -> dict[str, Any]:
        """Give one of this many equal shares of the caps on tokens and money."""
        return {
            "max_tokens": self.max_tokens and max(self.max_tokens // shares, 1),
            "max_dollars": self.max_dollars and self.max_dollars / shares,
        }


class Compute(Record):
    """Where programs run. A field left at None is chosen to suit the machines."""

    workers: PositiveInt | None = None
    cpus_per_run: PositiveInt | None = None
    gpus_per_run: NonNegativeInt | None = None
    memory: ByteSize | None = Field(default=None, ge=16 << 20)
    disk: ByteSize = Field(default=ByteSize(DISK), ge=1 << 20)
    ray_address: str | None = None
    sandbox: Literal["auto", "docker", "local", "landlock", "none"] = "auto"
    image: str | None = None
    python: Path | None = None
    weights: tuple[str, ...] = ()

    def confinement(self, weights: tuple[str, ...], hidden: tuple[Path, ...]) -> SandboxSettings:
        """Build the sandbox's settings, for tasks that need these pretrained models and hide these paths."""
        return SandboxSettings(
            backend=self.sandbox,
            image=self.image,
            python=self.python,
            gpus_per_run=self.gpus_per_run or 0,
            weights=self.weights or weights,
            hidden=hidden,
        )


class Settings(Budgets, Compute, Policy):
    """All the settings of a search."""

    seed: NonNegativeInt = 0
    seeds: PositiveInt = 1
    repeat: NonNegativeInt = 0
    """Another value gives other choices on the same split."""
    parallel: PositiveInt = 1
    folds: PositiveInt | None = None
    timeout: Duration | None = None
    fit_seconds: Duration | None = None
    in_flight: PositiveInt | None = None
    strategy: Annotated[str, BeforeValidator(_strategy)] = "evo"
    forecast: bool = False
    skip_below: float | None = Field(default=None, gt=0, le=1)
    ensemble: bool = True
    refit: bool = True
    history: bool = False
    """Keep the predictions of every node that was once the best, for best-so-far curves on unseen rows."""
    priors_file: Path | None = None
    recipes: bool = True
    baselines: bool = True
    """Whether workers that wait for a model run the recipes' drafts. See `runs_baselines`."""
    models: tuple[ModelSettings, ...] = ()
    proposers: Annotated[tuple[Annotated[str, BeforeValidator(reference)], ...], _ONE_OR_MORE] = ()
    """The user's own proposers, as FILE.py:NAME or MODULE:NAME."""
    start_from: Annotated[tuple[Annotated[Script, BeforeValidator(_script)], ...], _ONE_OR_MORE] = ()
    goal: str = Field(default="", max_length=LONGEST_GOAL)
    private: bool = False
    foreign_code: bool = False
    """Set by the run: it holds programs that were added, or written by a model that it no longer uses."""
    turns: NonNegativeInt = 6
    """The most calls of the `python` tool in a move."""

    @model_validator(mode="after")
    def _has_distinct_proposers(self) -> Self:
        names = [model.name for model in self.models]
        if not (names or self.recipes or self.proposers):
            raise ValueError("with recipes off, name at least one model")
        if len({*names, *BUILT_IN}) < len(names) + len(BUILT_IN):
            raise ValueError(f"models need distinct names, other than {', '.join(BUILT_IN)}")
        if self.fit_seconds and self.timeout and self.fit_seconds >= self.timeout:
            raise ValueError("fit_seconds must be less than timeout, at which a program is stopped")
        if self.refines and self.private and (self.start_from or self.proposers):
            raise ValueError(
                f"{self.strategy} shows the model every program, so a private run can hold none of yours"
            )
        if self.refines and self.recipes:
            raise ValueError(
                f"{self.strategy} needs a language model, not the recipes; name one with --model"
            )
        return self

    @property
    def language_models(self) -> list[ModelSettings]:
        return [model for model in self.models if model.name != PRIMER]

    @property
    def runs_baselines(self) -> bool:
        """Not in experiments, in runs counted in nodes or sandbox time, or where no model may see them."""
        by_clock = self.wall and not (self.evals or self.sandbox_budget or self.in_flight or self.history)
        beside_model = self.language_models and not (self.recipes or self.private)
        return bool(self.baselines and beside_model and by_clock and self.strategy == "evo")

    @property
    def first_drafts(self) -> int:
        """The number of drafts before any other move, with the default worked out."""
        # Recipes cost no tokens, and the ensemble wants several of each kind.
        usual = 14 if self.recipes else 5
        return self.drafts or (min(usual, max(2, self.evals // 3)) if self.evals else usual)

    @property
    def refines(self) -> bool:
        """Whether the strategy is a refinement strategy, which consults its proposers."""
        return self.strategy in get_args(Refinement)

    @property
    def trusted(self) -> bool:
        """Whether only our own programs will run."""
        return not (self.models or self.proposers or self.start_from or self.foreign_code)

    @property
    def wall(self) -> float | None:
        """The wall-clock budget in force: a run with no budget of any kind gets the default."""
        if self.evals or self.sandbox_budget or (self.models and (self.max_tokens or self.max_dollars)):
            return self.budget
        return self.budget or DEFAULT_BUDGET

    @property
    def timed(self) -> bool:
        """Whether a budget is measured in time, which makes the run depend on the machine's speed."""
        return bool(self.wall or self.sandbox_budget)
