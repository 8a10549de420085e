"""`Task`: what is to be predicted and how it is scored, without the rows themselves."""

import math
from typing import Literal

from openmle_gym.record import Record

Kind = Literal["binary", "multiclass", "multilabel", "regression", "string", "array"]
Form = Literal["probability", "label", "number", "string", "array"]
ColumnType = Literal["number", "category", "date", "text", "image", "audio", "file"]
TimeUnit = Literal["number", "second", "week", "month", "quarter"]
SHOWN_COLUMNS = 30
DAY = 86_400
PER_YEAR = {"week": 52, "month": 12, "quarter": 4}
MOST_UNDECIDED_CLASSES = 1000


def is_one_sided(metric: str, kind: Kind) -> bool:
    """Whether the score depends on which of two classes is the positive one."""
    if kind == "multilabel" and metric.startswith("f1_"):
        return True
    return kind in ("binary", "multilabel") and metric in ("f1", "average_precision")


class Column(Record):
    """A feature column as programs see it. Dates are ISO 8601; files are paths relative to `input/`."""

    name: str
    type: ColumnType
    distinct: int
    missing: float


class SideTable(Record):
    """A table in `input/` that programs can join to the rows."""

    name: str
    columns: tuple[str, ...]
    keys: dict[str, str]
    """For each of its key columns, the matching column of `joins`."""
    joins: str = "train.csv"
    repeats: bool
    """Whether a key may have several rows."""
    coverage: float | None = None
    """The share of the task's rows that it has rows for, if it is keyed by their ids."""

    @property
    def summary(self) -> str:
        more = f" and {len(self.columns) - SHOWN_COLUMNS:,} more" if len(self.columns) > SHOWN_COLUMNS else ""
        other = "train.csv and test.csv" if self.joins == "train.csv" else self.joins
        keys = ", ".join(f"its {own!r} matches {theirs!r}" for own, theirs in self.keys.items())
        rows = "A key may have several rows, or none" if self.repeats else "A key has at most one row"
        columns = ", ".join(map(repr, self.columns[:SHOWN_COLUMNS]))
        return f"input/{self.name}: {keys} of {other}. {rows}. Columns: {columns}{more}"


class ArrayTarget(Record):
    """Describes a target that is an image or an array for each row. Its column holds the files' paths."""

    largest: tuple[int, ...]
    """The shape of the largest one among the labelled rows."""
    varies: bool
    """Whether shapes differ between rows."""
    images: bool
    """Whether the files are images, whose values are scaled to run from 0 to 1. Otherwise they are .npy."""
    mask_above: float | None = None
    """For masks, the value above which a cell is inside. Predictions are then the probability of that."""

    @property
    def bounded(self) -> bool:
        """Whether predictions run from 0 to 1."""
        return self.images or self.mask_above is not None

    @property
    def summary(self) -> str:
        """Tell a program what to predict."""
        shape = f"which varies up to {self.largest}" if self.varies else self.largest
        values = "the values of the target's .npy file"
        if self.images:
            values = "the pixels of the target's image, scaled to run from 0 (black) to 1 (white)"
        if self.mask_above is not None:
            values = (
                "each cell's probability of lying inside the mask, which is cut at 0.5. "
                f"The mask is where {values}{',' * self.images} exceed {self.mask_above:.3g}"
            )
        return f"an array of the target's shape, {shape}, with {values}"


class Forecast(Record):
    """Describes rows that are the steps of time series. Those to predict follow their series' known rows."""

    series: tuple[str, ...]
    """The columns that tell the series apart; none if there is only one."""
    time: str
    unit: TimeUnit
    """Times count seconds from 1970, or periods from the year 0, or are plain numbers."""
    step: float
    offset: float
    """In that unit, the steps lie at `offset` plus the multiples of `step`."""
    horizon: int
    """How many steps of each series a fold holds out."""
    count: int
    """The number of series that have labelled rows."""

    @property
    def seasons(self) -> list[int]:
        """The calendar's cycles in steps, shortest first. A year of days is 364, which keeps the weekday."""
        cycles = [PER_YEAR[self.unit]] if self.unit in PER_YEAR else []
        if self.unit == "second":
            cycles = [DAY, 7 * DAY] if self.step < DAY else [7 * DAY, 364 * DAY]
        return [int(cycle / self.step) for cycle in cycles if cycle > self.step and not cycle % self.step]

    @property
    def mase_lag(self) -> int:
        """The season by which MASE is scaled. As in the M4 competition, weekly series have none."""
        return min(self.seasons) if self.seasons and self.seasons != [PER_YEAR["week"]] else 1

    @property
    def interval(self) -> str:
        """Put the step in words, such as "15 minutes"."""
        if self.unit == "number":
            return f"{self.step:g}"
        sizes = {"week": 7 * DAY, "day": DAY, "hour": 3600, "minute": 60} if self.unit == "second" else {}
        name = next((name for name, size in sizes.items() if not self.step % size), self.unit)
        count = self.step / sizes.get(name, 1)
        return f"{count:g} {name}{'s' * (count != 1)}"

    @property
    def summary(self) -> str:
        """Tell a program what to forecast."""
        keys = " and ".join(map(repr, self.series))
        rows = f"{self.count:,} time series, told apart by {keys}" if keys else "one time series"
        return (
            f"This is a forecast. The rows are {rows}, in steps of {self.interval} by {self.time!r}. "
            f"A score is for the {self.horizon:,} step(s) after each series' training rows. Keep the "
            "history in the model, and forecast by a row's own time: the rows to predict come in any order, "
            "may lie several times as far ahead, and may be of a series that training lacks. Series may have "
            "gaps, and end at different times."
        )


class Task(Record):
    """A prediction task, described in terms of the files that a program gets.

    `outputs` are the columns of the sample submission after `id`, and `form` is what their cells hold.
    Probabilities are one column for the last of `classes` (binary), one for each of `classes` in order
    (multiclass), or one for each of `targets` (multilabel). `classes` are sorted, except that of two the
    positive class comes last.
    """

    name: str
    description: str
    kind: Kind
    id: str
    targets: tuple[str, ...]
    classes: tuple[str, ...] = ()
    columns: tuple[Column, ...]
    outputs: tuple[str, ...]
    form: Form
    metric: str
    higher_is_better: bool
    rows: int
    test_rows: int
    weights: tuple[str, ...] = ()
    """The pretrained models that programs may load."""
    sample_weight: str | None = None
    """The column of train.csv that says how much each row counts. It is no feature, and test.csv lacks it."""
    side_tables: tuple[SideTable, ...] = ()
    array: ArrayTarget | None = None
    """Set if the kind is `array`."""
    forecast: Forecast | None = None

    @property
    def positive(self) -> str | None:
        """The positive class, if the metric depends on it or its probability is what is predicted."""
        one_probability = self.form == "probability" and self.kind != "multiclass"
        return (
            self.classes[-1]
            if self.classes and (one_probability or is_one_sided(self.metric, self.kind))
            else None
        )

    @property
    def takes_probabilities(self) -> bool:
        """Whether the metric takes labels, and a staged program may predict probabilities in their place."""
        return self.form == "label" and len(self.classes) <= MOST_UNDECIDED_CLASSES

    @property
    def prediction(self) -> str:
        """Say what is predicted for a row, such as "a label"."""
        return self.array.summary if self.array else f"a {self.form}"

    @property
    def predicted_cells(self) -> int:
        """How many values are predicted for a row; for an array, in the largest labelled one."""
        return math.prod(self.array.largest) if self.array else len(self.outputs)

    def fitness(self, score: float) -> float:
        """The score, signed so that more is better."""
        return score if self.higher_is_better else -score
