"""What a task asks for, apart from its rows."""

from typing import Literal

from openmle_gym.record import Record

Kind = Literal["binary", "multiclass", "multilabel", "regression", "string"]
Form = Literal["probability", "label", "number", "string"]
ColumnType = Literal["number", "category", "date", "text", "image", "audio", "file"]


class Column(Record):
    """A feature column as programs see it. Dates are ISO 8601; files are paths relative to `input/`."""

    name: str
    type: ColumnType
    distinct: int
    missing: float


class Task(Record):
    """The question, in the terms of the files that a program is given.

    `outputs` are the columns of the sample submission after `id`, and `form` is what their cells hold.
    Probabilities are one column for the last of `classes` (binary), one for each of `classes` in order
    (multiclass), or one for each of `targets` (multilabel).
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

    def fitness(self, score: float) -> float:
        """The score, signed so that more is better."""
        return score if self.higher_is_better else -score
