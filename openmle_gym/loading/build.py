"""Assemble a `Dataset` from a `RawTask`, whichever importer made it."""

import hashlib
import shlex
from collections.abc import Container, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from openmle_gym.dataset import Dataset
from openmle_gym.errors import InputError, Unscorable
from openmle_gym.grade import Answers, read_leaderboard
from openmle_gym.loading.array_targets import with_arrays
from openmle_gym.loading.features import Features, read_features
from openmle_gym.loading.grouping import read_grouping
from openmle_gym.loading.ids.id_column import free_name, id_name, shuffle_ids, whole_column
from openmle_gym.loading.ids.id_parts import with_id_parts
from openmle_gym.loading.ids.joins import with_side_tables
from openmle_gym.loading.ids.side_tables import read_extras
from openmle_gym.loading.leaks import warnings
from openmle_gym.loading.output_spec import OutputSpec, infer_output_spec, read_answers
from openmle_gym.loading.reading import describe_reading
from openmle_gym.loading.sample_weights import likely_weights, read_weights, weight_name
from openmle_gym.loading.series import Series, mase_scales
from openmle_gym.metrics.builtin import Weights
from openmle_gym.metrics.custom import MetricFailure, MetricFunction
from openmle_gym.predictions.arrays import perfect
from openmle_gym.rows import Split
from openmle_gym.splits import subsample
from openmle_gym.submission_template import make_template
from openmle_gym.tables import chunks, column_types
from openmle_gym.tables.aliases import Aliases
from openmle_gym.tables.column_names import listing
from openmle_gym.tables.hashing import count_distinct
from openmle_gym.task import Task
from openmle_gym.task_config import RawTask

MAX_METRIC_SHOWN = 4000
MAX_WORDED_IDS = 10_000_000
"""With more rows, programs get numbers for ids: the user's own, dealt out at random, would take gigabytes."""


def assemble(raw: RawTask) -> Dataset:
    """Infer the target, metric, id, features and groups. The side files must be attached already."""
    config = raw.config
    spec = infer_output_spec(raw)
    notes = [*raw.notes, *spec.notes]
    known = spec.targets.known
    if not known.all():
        notes.append(f"Set aside {(~known).sum():,} of {len(known):,} rows, which have no target.")
        raw = replace(raw, train=chunks.filtered(raw.train, known))
    id = id_name(raw, spec.columns)
    if config.id is None and id is not None:
        notes.append(f"Taking {id!r} as the id column (--id changes it).")
    features = read_features(raw, spec.columns, id)
    extras = read_extras(raw, id)
    grouping = read_grouping(raw, features, id, extras)
    series = grouping.series
    task = _task(raw, spec, features, id, series)
    copies = [raw.files[name].name for name in config.extras]
    numbered = config.reading_version > 1 and task.rows > MAX_WORDED_IDS and features.values
    own = None if numbered else whole_column(raw, task.id)
    shown = (
        _digest(features.values.values(), "")
        if features.values
        else _digest([own] if own else [], f"{copies}")
    )
    # Seeded by the rows in their first order, which no program sees, so that none can undo the shuffle.
    places = np.random.default_rng(int(shown, 16)).permutation(task.rows + task.test_rows)
    ids = features.values[task.id] if task.id in features.values else shuffle_ids(own, places)
    answers = read_answers(raw, spec, id)
    if answers and config.leaderboard:
        answers = replace(answers, leaderboard=read_leaderboard(raw.folder / config.leaderboard))
    if answers and answers.unseen:
        notes.append(
            f"Warning: {np.count_nonzero(answers.y_true == len(task.classes)):,} of the test answers are "
            f"{listing(answers.unseen)}, which no training row has. No program can predict that, so the test "
            "score will be worse for it."
        )
    dataset = Dataset(
        task=task,
        fingerprint="",
        notes=(*notes, *features.notes, *_weight_notes(raw, spec, answers), *grouping.notes),
        files=raw.files,
        hidden=tuple(dict.fromkeys(map(Path.resolve, raw.originals))),
        competition=raw.competition,
        metric=spec.metric,
        ids=ids,
        places=places,
        aliases=Aliases(salt=_digest([], shown)),
        reading=describe_reading(raw, features, id, spec.asked),
        features=features.values,
        training_only=features.training_only,
        file_columns=tuple(name for name in config.files if name in features.values | features.training_only),
        extras=config.extras,
        y_true=spec.targets.y_true,
        units=grouping.units,
        times=grouping.times,
        template=make_template(raw, id, spec.asked, by_class=task.outputs != task.targets),
        answers=answers,
        sample_weight=_weights(raw, spec),
        series=series.numbers if series else None,
        scales=_scales(spec, series),
    )
    if task.array:
        dataset = with_arrays(dataset)
    if id and config.reading_version > 1:
        dataset = with_id_parts(dataset, raw, id)
    dataset = with_side_tables(dataset, raw, id, extras)
    if not dataset.features:
        raise InputError(" ".join(["no column is left to predict from.", *features.notes]))
    if spec.metric.source:
        _try_metric(dataset)
    return replace(
        dataset,
        fingerprint=_fingerprint(dataset, shown, features.values),
        notes=(*dataset.notes, *_id_notes(dataset, id), *warnings(dataset)),
    )


def _task(raw: RawTask, spec: OutputSpec, features: Features, id: str | None, series: Series | None) -> Task:
    config, metric, targets = raw.config, spec.metric, spec.targets
    weight = weight_name(raw)
    taken = {weight, *features.values, *features.training_only, *spec.names, *spec.outputs}
    if id in features.values and _can_name_rows(features.values[id]):
        taken.remove(id)
    description = config.description.strip() or f"Predict {listing(spec.names)} from the other columns."
    if isinstance(metric.function, MetricFunction) and len(metric.source) < MAX_METRIC_SHOWN:
        description += (
            f"\n\nPredictions are scored by `{metric.name}`:\n\n```python\n{metric.source.strip()}\n```"
        )
    rows = len(raw.train)
    return Task(
        name=config.name,
        description=description,
        kind=targets.kind,
        id=free_name(id or "id", taken),
        targets=spec.names,
        classes=targets.classes,
        columns=tuple(
            column_types.describe(name, values[:rows], features.types[name])
            for name, values in features.values.items()
        ),
        outputs=spec.outputs,
        form=spec.form,
        metric=metric.name,
        higher_is_better=metric.higher_is_better,
        rows=rows,
        test_rows=0 if raw.test is None else len(raw.test),
        weights=config.weights,
        sample_weight=weight,
        array=targets.array,
        forecast=series.forecast if series else None,
    )


def _weights(raw: RawTask, spec: OutputSpec) -> Weights:
    if (name := weight_name(raw)) is None:
        return None
    if name in spec.columns:
        raise InputError(f"{name!r} cannot be both the target and the weight column")
    return read_weights(raw, raw.train[name], "the training table")


def _scales(spec: OutputSpec, series: Series | None) -> NDArray[np.float64] | None:
    if not spec.metric.scaled:
        return None
    if series is None:
        raise InputError(
            f"{spec.metric.name} scores forecasts; give --time and --series, or for one series --horizon"
        )
    return mase_scales(series, spec.targets.y_true)


def _weight_notes(raw: RawTask, spec: OutputSpec, answers: Answers | None) -> list[str]:
    if name := weight_name(raw):
        unweighted = answers is not None and answers.sample_weight is None
        but = " The test answers have no such column, so their score is not." if unweighted else ""
        return [f"Scores are weighted by {name!r}.{but}"]
    return [
        f"{name!r} looks like a sample weight, but all rows count alike. To weight fits and scores by it, "
        f"give --weight {shlex.quote(name)}."
        for name in likely_weights(raw, spec.columns)
    ]


def _can_name_rows(times: pa.Array) -> bool:
    return (
        not pa.types.is_floating(times.type) and not times.null_count and count_distinct(times) == len(times)
    )


def _id_notes(dataset: Dataset, id: str | None) -> list[str]:
    if id is None or id in dataset.features or id == dataset.aliases.key:
        return []
    return [f"Programs get the ids in {id!r} dealt out at random, so that none tells a label."]


def _fingerprint(dataset: Dataset, shown: str, read: Container[str]) -> str:
    """Hash everything that programs and scores depend on.

    `shown` is a hash of the features that were `read` from the user's columns.
    """
    # The name is left out, since a renamed file should keep its fingerprint. Side tables count as files.
    stated = dataset.task.model_dump_json(exclude={"name", "side_tables"}, exclude_none=True)
    extras = {name: dataset.files[name].name for name in dataset.extras}
    y_true = None if dataset.task.array else dataset.y_true  # Files are named by their content.
    numbers = (y_true, dataset.units, dataset.times, dataset.sample_weight)
    arrays = [
        dataset.ids,
        *dataset.training_only.values(),
        *(pa.array(array.ravel()) for array in numbers if array is not None),
        *(values for name, values in dataset.features.items() if name not in read),
    ]
    return _digest(arrays, f"{shown} {stated} {extras} {dataset.metric.source}")


def _try_metric(dataset: Dataset) -> None:
    """Refuse a custom metric that fails or has the wrong direction, before it wastes a whole search."""
    task = dataset.task
    rows = subsample(dataset, np.arange(task.rows), 1000, seed=0)
    try:
        best = dataset.score(rows, perfect(task, dataset.y_true[rows]))
        guess = dataset.score(rows, dataset.constant(Split(rows, rows)))
    except Unscorable as error:
        cause = " ".join(error.detail.split())[:200] if isinstance(error, MetricFailure) else error
        if task.sample_weight and "argument 'sample_weight'" in str(cause):
            raise InputError(
                f"--weight needs the metric {task.metric!r} to take the weights, "
                f"as in {task.metric}(y_true, y_pred, sample_weight)"
            ) from error
        raise InputError(
            f"the metric {task.metric!r} fails when given {task.form} predictions ({cause}); "
            "fix it, or change --form or --metric"
        ) from error
    if task.fitness(best) <= task.fitness(guess):
        raise InputError(
            f"under {task.metric!r} the true answers ({best:.4g}) are no better than a constant guess "
            f"({guess:.4g}); check its --direction"
        )


def _digest(arrays: Iterable[pa.Array], text: str) -> str:
    """Hash the cells alone. Arrow's buffers also hold padding, and leftover bytes under nulls."""
    digest = hashlib.sha256(text.encode())
    for array in arrays:
        digest.update(np.packbits(np.asarray(array.is_null())).data)
        present = array.drop_null()
        if pa.types.is_primitive(array.type):
            digest.update(present.to_numpy())
        elif len(present):
            _, offsets, characters = present.cast(pa.large_string()).buffers()
            ends = np.frombuffer(offsets, np.int64)[present.offset : present.offset + len(present) + 1]
            digest.update(np.diff(ends).data)
            digest.update(characters[int(ends[0]) : int(ends[-1])])
    return digest.hexdigest()
