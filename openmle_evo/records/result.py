"""The result of a run so far: its ensemble and that ensemble's scores."""

from pydantic import Field

from openmle_gym.predictions.calibration import Calibration, DecisionRule
from openmle_gym.record import Record


class Result(Record):
    """Describes the submission in the run folder. Scores are in the metric's own units."""

    members: dict[int, float]
    """The ensemble: weight by node."""
    calibration: Calibration | None = None
    rule: DecisionRule | None = None
    """How the blend's probabilities become labels, where the metric takes those. None takes the likeliest."""
    member_rules: dict[int, DecisionRule] = Field(default_factory=dict)
    """The same for each member alone."""
    score: float
    """Out-of-fold. The search chose on these rows, so it is optimistic."""
    estimate: float | None
    """On the sealed rows, which no choice depends on; None where the metric has no value on them."""
    interval: tuple[float, float] | None = None
    """A 95% bootstrap interval around `estimate`."""
    refitted: tuple[int, ...] = ()
    """The members whose test predictions come from a final fit. The others' come from their folds."""
    unsealed: tuple[int, ...] = ()
    """The members whose final fit left out the sealed rows, so that `estimate` is of that very fit."""
    samples: dict[int, int] = Field(default_factory=dict)
    """The members whose final fit had only a sample of the rows, with about how many."""
    models: dict[int, tuple[str, ...]] = Field(default_factory=dict)
    """By staged member, the fitted models that gave its part of the submission, as paths in the run's folder.

    Where there are several, their predictions are blended with equal weights.
    """
    long_fits: dict[int, float] = Field(default_factory=dict)
    """The members whose test predictions come from a long fit, with the seconds that it was given."""
    test_score: float | None = None
    """On the task's own test answers, if it has any. Taken only after the search has ended."""
    medal: str | None = None
    rank: int | None = None
    warnings: tuple[str, ...] = ()
    """What the scores do not tell, a sentence or two each, such as why a refit was not used."""
