"""Infer the target, the metric and the submission's format, and read the test answers."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow.compute as pc

from openmle_gym.errors import InputError
from openmle_gym.grade import Answers
from openmle_gym.loading.array_targets import read_array_answers, read_arrays
from openmle_gym.loading.positive_class import with_positive
from openmle_gym.loading.sample_weights import read_weights, weight_name
from openmle_gym.loading.targets import Targets, class_columns, encode, read_targets, target_names
from openmle_gym.metrics import builtin
from openmle_gym.metrics.builtin import Metric
from openmle_gym.predictions.submission import class_indices
from openmle_gym.submission_template import align
from openmle_gym.tables.column_names import listing, match
from openmle_gym.tables.parsing import trimmed
from openmle_gym.task import Form, Kind
from openmle_gym.task_config import RawTask

FORMS: dict[Kind, tuple[Form, ...]] = {
    **dict.fromkeys(builtin.CLASSES, ("probability", "label")),
    "regression": ("number",),
    "string": ("string",),
    "array": ("array",),
}


@dataclass(frozen=True)
class OutputSpec:
    """What programs must predict, in which form, and how it is scored."""

    columns: tuple[str, ...]
    """The user's columns that hold the target."""
    names: tuple[str, ...]
    """The targets as programs get them."""
    targets: Targets
    metric: Metric
    form: Form
    outputs: tuple[str, ...]
    """The prediction columns of a program's submission."""
    asked: tuple[str, ...]
    """The name of each output in the user's own submission."""
    notes: tuple[str, ...]


def infer_output_spec(raw: RawTask) -> OutputSpec:
    """Infer the `OutputSpec` from the user's options, the target's values and the sample submission."""
    config, sample = raw.config, raw.sample
    columns = names = target_names(raw)
    metric = raw.grader or (builtin.named(config.metric, config.kind) if config.metric else None)
    if config.kind == "array" or (metric and metric.form == "array"):
        targets = read_arrays(raw, names[0], metric)
    else:
        targets = read_targets(raw.train.select(names), config, metric)
    if (
        metric
        and metric.name == "logloss"
        and targets.kind == "multilabel"
        and (targets.y_true.sum(1) == 1).all()
    ):
        # One column for each class is one multiclass target, whose probabilities must sum to 1.
        names, targets = (
            ("class",),
            Targets("multiclass", names, targets.y_true.argmax(axis=1), targets.known),
        )
    by_class = class_columns(sample, targets.classes) if len(names) == 1 else None
    if by_class or (config.kind == "multiclass" and targets.kind == "binary"):
        targets = replace(targets, kind="multiclass")
    if config.kind not in (None, targets.kind):
        raise InputError(f"the target {listing(names)} is {targets.kind}, not {config.kind}")
    shows_labels = not by_class and _shows_labels(raw, names, targets)
    notes = [] if config.target else [f"Taking {listing(columns)} as the target (--target changes it)."]
    if not (config.kind or config.form or (metric and metric.form)):
        notes.append(f"Taking the task as {targets.kind} (--kind changes it).")
    if metric is None:
        masks = targets.array and targets.array.mask_above is not None
        usual = "accuracy" if shows_labels else "dice" if masks else builtin.DEFAULTS[targets.kind]
        metric = builtin.named(usual, targets.kind)
        notes.append(f"Scoring by {metric.name} (--metric changes it).")
    _check_metric(metric, targets, names)
    if config.direction not in (None, own := "maximize" if metric.higher_is_better else "minimize"):
        raise InputError(f"{metric.name} is a metric to {own}; --direction is for a metric of your own")
    natural: Form = "number" if targets.kind == "regression" else "probability" if by_class else "label"
    form = targets.kind if targets.kind in ("string", "array") else metric.form or config.form or natural
    if form not in FORMS[targets.kind]:
        raise InputError(f"a {targets.kind} task has no {form} predictions; change --form or --kind")
    targets, positive = with_positive(raw, targets, metric.name, form)
    outputs = targets.classes if form == "probability" and targets.kind == "multiclass" else names
    asked = tuple(by_class) if by_class and outputs != names else _asked(raw, outputs, metric)
    return OutputSpec(columns, names, targets, metric, form, outputs, asked, (*notes, *positive))


def read_answers(raw: RawTask, spec: OutputSpec, id: str | None) -> Answers | None:
    """Read the test rows' labels, if there are any.

    They may be the target's own columns, in a table of answers or in the test table, or be shaped as a
    submission.
    """
    table, test, targets = raw.answers, raw.test, spec.targets
    if test is None:
        return None
    if table is None:
        fewest = 1 if targets.array else 2  # A constant is a placeholder; a file is not.
        if not all(
            name in test.column_names and pc.count_distinct(test[name]).as_py() >= fewest
            for name in spec.columns
        ):
            return None
        table = test.select(spec.columns)
    places = align(table, test, id, "the table of answers")
    names = spec.columns if set(spec.columns) <= set(table.column_names) else spec.asked
    if lacking := [name for name in names if name not in table.column_names]:
        raise InputError(f"the table of answers lacks the column {listing(lacking)}")
    weight = weight_name(raw)
    if weight and (weighted := match(weight, table.column_names)):
        weights = table[weighted]
    else:
        weights = test[weight].take(places) if weight in test.column_names else None
    if len(names) > len(spec.names) and raw.sample is not None:
        # The sample may have columns for classes that no training row has.
        others = set(raw.sample.column_names[1:]) - {*names, *test.column_names}
        names = (*names, *(name for name in table.column_names if name in others))
    table, unseen = table.select(names), []
    if unscored := raw.config.unscored:
        scored = pc.not_equal(table.column(0), unscored).fill_null(True).to_numpy()
        table, places = table.filter(scored), places[scored]
        weights = None if weights is None else weights.filter(scored)
    if targets.array:
        y_true, known = read_array_answers(raw, table.column(0), targets.array)
    elif len(names) > len(spec.names):
        probabilities, known = encode(table, "regression", (), raw.config)
        y_true = np.where(probabilities.max(axis=1) > 0, probabilities.argmax(axis=1), len(names))
        unseen = [
            names[index] for index in np.unique(y_true[known]) if len(targets.classes) <= index < len(names)
        ]
        y_true = np.minimum(y_true, len(targets.classes))
    elif targets.classes:
        text = [trimmed(column) for column in table.columns]
        y_true = np.column_stack([class_indices(targets.classes, column) for column in text])
        known = np.all([np.asarray(column.is_valid()) for column in text], axis=0)
        unknown = (column.filter(known & (found < 0)) for column, found in zip(text, y_true.T, strict=True))
        unseen = sorted({label for column in unknown for label in column.unique().to_pylist()})
        if targets.kind != "multiclass" and unseen:
            raise InputError(
                f"the table of answers holds labels other than {listing(targets.classes)}: {listing(unseen)}"
            )
        # A class that training lacks is one more class, which is always missed.
        y_true = np.where(y_true < 0, len(targets.classes), y_true).reshape(
            len(table), *targets.y_true.shape[1:]
        )
    else:
        y_true, known = encode(table, targets.kind, (), raw.config)
    answers = Answers(places[known], y_true[known], unseen=tuple(unseen))
    if weights is None or weights.null_count == len(weights):
        return answers
    return replace(answers, sample_weight=read_weights(raw, weights.filter(known), "the test rows"))


def _shows_labels(raw: RawTask, names: tuple[str, ...], targets: Targets) -> bool:
    """Whether the sample holds labels and cannot be taken for constant probabilities."""
    if raw.sample is None or not targets.classes or names[0] not in raw.sample.column_names:
        return False
    shown = set(trimmed(raw.sample[names[0]]).unique().to_pylist())
    return shown <= set(targets.classes) and (targets.kind == "multiclass" or shown not in ({"0"}, {"1"}))


def _check_metric(metric: Metric, targets: Targets, names: tuple[str, ...]) -> None:
    if targets.kind not in metric.kinds:
        kind = "an array" if targets.array else f"a {targets.kind}"
        suited = ", ".join(builtin.suited(targets.kind))
        raise InputError(f"{metric.name} cannot score {kind} task; choose from {suited}")
    if metric.name == "rmsle" and targets.y_true.min() < 0:
        raise InputError(f"rmsle needs a target that is never negative, but {listing(names)} is; use rmse")


def _asked(raw: RawTask, outputs: tuple[str, ...], metric: Metric) -> tuple[str, ...]:
    """Name each output as the user's sample submission does."""
    sample, test = raw.sample, raw.test
    if sample is None or set(outputs) <= set(sample.column_names):
        return outputs
    free = [name for name in sample.column_names[1:] if test is None or name not in test.column_names]
    if len(free) == len(outputs) == 1:
        return (free[0],)
    raise InputError(
        f"{metric.name} needs a submission with {listing(outputs)}, but the sample has "
        f"{listing(sample.column_names)}; choose another --metric or --target"
    )
