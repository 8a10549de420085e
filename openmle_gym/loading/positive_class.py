"""Choose the positive class, and make it the last of the two."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from openmle_gym.errors import InputError
from openmle_gym.loading.sample_weights import read_weights, weight_name
from openmle_gym.loading.targets import Targets
from openmle_gym.predictions.submission import class_indices
from openmle_gym.tables.column_names import listing, match
from openmle_gym.tables.io import TEXT
from openmle_gym.task import Form, is_one_sided
from openmle_gym.task_config import RawTask

CONVENTIONAL = (
    *(("0", "1"), ("0.0", "1.0"), ("-1", "1"), ("-1", "+1"), ("-1.0", "1.0")),
    *(("false", "true"), ("f", "t"), ("no", "yes"), ("n", "y"), ("negative", "positive"), ("neg", "pos")),
)
"""Pairs whose second is the positive class, however common."""


def with_positive(raw: RawTask, targets: Targets, metric: str, form: Form) -> tuple[Targets, list[str]]:
    """The targets with the positive class last, and a note that names it."""
    config, classes = raw.config, targets.classes
    if targets.kind not in ("binary", "multilabel"):
        if config.positive is not None:
            raise InputError(f"--positive is for a task with two classes, but this one is {targets.kind}")
        return targets, []
    matters, why = is_one_sided(metric, targets.kind), ""
    spelled = tuple(label.casefold() for label in classes)
    if config.positive is not None:
        positive = _named(config.positive, classes)
    elif not matters or config.reading_version == 1 or spelled in CONVENTIONAL:
        positive = 1
    elif spelled[::-1] in CONVENTIONAL:
        positive = 0
    else:
        share = _share_of_last(raw, targets)
        positive, why = int(share <= 0.5), f", the rarer at {100 * min(share, 1 - share):.3g}%"
    if not positive:
        targets = replace(targets, classes=classes[::-1], y_true=1 - targets.y_true)
    if not (matters or form == "probability" or config.positive is not None):
        return targets, []
    inferred = " (--positive changes it)" if config.positive is None else ""
    meaning = " Predictions are its probability." if form == "probability" else ""
    return targets, [f"The positive class is {classes[positive]!r}{why}{inferred}.{meaning}"]


def _named(label: str, classes: tuple[str, ...]) -> int:
    index = int(class_indices(classes, pa.array([match(label, classes) or label], TEXT))[0])
    if index < 0:
        raise InputError(f"--positive {label!r} is not a class; there are {listing(classes)}")
    return index


def _share_of_last(raw: RawTask, targets: Targets) -> float:
    name, weights = weight_name(raw), None
    if name:
        weights = read_weights(raw, raw.train[name].filter(targets.known), "the training table")
    return float(np.average(targets.y_true, 0, weights).mean())
