"""What a search would do, as `--dry-run` prints it."""

from openmle_gym.record import Record
from openmle_gym.sandbox.base import Limits


class Workers(Record):
    """The workers of one kind, and what each has. `memory` is in bytes."""

    count: int
    cores: int
    gpus: int
    memory: int

    def __str__(self) -> str:
        gpus = f"{self.gpus} GPU(s)" if self.gpus else "no GPU"
        return f"{self.count} with {gpus}, {self.cores} core(s) and {self.memory / 1e9:.1f} GB each"


class Estimate(Record):
    """What a run comes to if every fit takes `fit_seconds`."""

    fit_seconds: float
    folds: int
    candidates: int
    limited_by: str
    """The setting that ends the search, such as "budget" or "evals"."""
    seconds: float
    """How long the run takes."""
    tokens: int
    dollars: float | None
    """None unless every language model has a price."""


class SearchPlan(Record):
    """The plan for one run. Times are seconds."""

    task: str
    runs: int
    """How many runs the command makes. The plan is for the first."""
    sandbox: str
    workers: tuple[Workers, ...]
    devices: tuple[str, ...]
    """The names of this machine's GPUs that were chosen. Empty where Ray chooses."""
    folds: int
    folds_open: bool
    """Whether the first working program's time may lower `folds`."""
    rows: dict[str, int]
    """The `labelled`, `sealed` and `test` rows, and the last fold's `training` and `held_out` rows."""
    limits: Limits
    """Of the first kind of worker. `fit_seconds` is the `seconds` at which candidates compete."""
    budget: float | None
    kept_for_promotion: float
    kept_for_long_fits: float
    """These two are kept back only if the best program may gain from more time or rows."""
    kept_for_refits: float
    """The most that is kept back otherwise."""
    slow: Estimate
    """If fits take all their `seconds`."""
    quick: Estimate
    move_tokens: tuple[int, int]
    """The prompt and reply tokens that a language model's move is assumed to take."""
    reply_seconds: float
    """How long that move is assumed to take. 0 with no language model."""
    prompt: tuple[dict[str, str], ...]
    """The messages of the first prompt. Empty if no model is named."""
