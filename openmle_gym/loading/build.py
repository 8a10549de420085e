"""Turns any importer's material into a dataset."""

import hashlib
import shlex
from collections.abc import Container, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from openmle_gym.dataset import Dataset
from openmle_gym.errors import InputError, Unscorable
from openmle_gym.grade import Answers, read_leaderboard
from openmle_gym.loading.features import Features, read_features
from openmle_gym.loading.grouping import read_structure
from openmle_gym.loading.ids.id_column import deal, free_name, id_name, whole_column
from openmle_gym.loading.ids.id_parts import with_id_parts
from openmle_gym.loading.ids.joins import with_side_tables
from openmle_gym.loading.ids.side_tables import read_extras
from openmle_gym.loading.leaks import warnings
from openmle_gym.loading.output_spec import OutputSpec, ask, read_answers
from openmle_gym.loading.sample_weights import likely_weights, read_weights, weight_name
from openmle_gym.metrics.builtin import Weights
from openmle_gym.metrics.custom import MetricFailure, MetricFunction
from openmle_gym.predictions.arrays import perfect
from openmle_gym.rows import Split
from openmle_gym.splits import subsample
from openmle_gym.submission_template import make_template
from openmle_gym.tables import column_types
from openmle_gym.tables.aliases import Aliases
from openmle_gym.tables.column_names import listing
from openmle_gym.task import Task
from openmle_gym.task_config import RawTask

MAX_METRIC_SHOWN = 4000


def assemble(material: RawTask) -> Dataset:
    """Takes material whose side files are attached."""
    definition = material.definition
    question = ask(material)
    notes = [*material.notes, *question.notes]
    known = question.targets.known
    if not known.all():
        notes.append(f"Set aside {(~known).sum():,} of {len(known):,} rows, which have no target.")
        material = replace(material, train=material.train.filter(known))
    id = id_name(material, question.columns)
    if definition.id is None and id is not None:
        notes.append(f"Taking {id!r} as the id column (--id changes it).")
    features = read_features(material, question.columns, id)
    extras = read_extras(material, id)
    structure = read_structure(material, features, id, extras)
    task = _task(material, question, features, id)
    copies = [material.files[name].name for name in definition.extras]
    own = whole_column(material, task.id)
    shown = (
        _digest(features.values.values(), "")
        if features.values
        else _digest([own] if own else [], f"{copies}")
    )
    # Seeded by the rows in their first order, which no program sees, so that none can undo the shuffle.
    places = np.random.default_rng(int(shown, 16)).permutation(task.rows + task.test_rows)
    ids = features.values[task.id] if task.id in features.values else deal(own, places)
    answers = read_answers(material, question, id)
    if answers and definition.leaderboard:
        answers = replace(answers, leaderboard=read_leaderboard(material.folder / definition.leaderboard))
    if answers and answers.unseen:
        notes.append(
            f"Warning: {np.count_nonzero(answers.truth == len(task.classes)):,} of the test answers are "
            f"{listing(answers.unseen)}, which no training row has. No program can predict that, so the test "
            "score will be worse for it."
        )
    dataset = Dataset(
        task=task,
        fingerprint="",
        notes=(*notes, *features.notes, *_weight_notes(material, question, answers), *structure.notes),
        files=material.files,
        hidden=tuple(dict.fromkeys(map(Path.resolve, material.originals))),
        competition=material.competition,
        metric=question.metric,
        ids=ids,
        places=places,
        aliases=Aliases(salt=_digest([], shown)),
        features=features.values,
        training_only=features.training_only,
        file_columns=tuple(
            name for name in definition.files if name in features.values | features.training_only
        ),
        extras=definition.extras,
        truth=question.targets.truth,
        units=structure.units,
        times=structure.times,
        template=make_template(material, id, question.asked, by_class=task.outputs != task.targets),
        answers=answers,
        sample_weight=_weights(material, question),
    )
    if id and definition.reading_version > 1:
        dataset = with_id_parts(dataset, material, id)
    dataset = with_side_tables(dataset, material, id, extras)
    if not dataset.features:
        raise InputError(" ".join(["no column is left to predict from.", *features.notes]))
    if question.metric.source:
        _try_metric(dataset)
    return replace(
        dataset,
        fingerprint=_fingerprint(dataset, shown, features.values),
        notes=(*dataset.notes, *_id_notes(dataset, id), *warnings(dataset)),
    )


def _task(material: RawTask, question: OutputSpec, features: Features, id: str | None) -> Task:
    definition, metric, targets = material.definition, question.metric, question.targets
    weight = weight_name(material)
    taken = {weight, *features.values, *features.training_only, *question.names, *question.outputs}
    if id in features.values and _can_name_rows(features.values[id]):
        taken.remove(id)
    description = (
        definition.description.strip() or f"Predict {listing(question.names)} from the other columns."
    )
    if isinstance(metric.function, MetricFunction) and len(metric.source) < MAX_METRIC_SHOWN:
        description += (
            f"\n\nPredictions are scored by `{metric.name}`:\n\n```python\n{metric.source.strip()}\n```"
        )
    rows = len(material.train)
    return Task(
        name=definition.name,
        description=description,
        kind=targets.kind,
        id=free_name(id or "id", taken),
        targets=question.names,
        classes=targets.classes,
        columns=tuple(
            column_types.describe(name, values[:rows], features.types[name])
            for name, values in features.values.items()
        ),
        outputs=question.outputs,
        form=question.form,
        metric=metric.name,
        higher_is_better=metric.higher_is_better,
        rows=rows,
        test_rows=0 if material.test is None else len(material.test),
        weights=definition.weights,
        sample_weight=weight,
    )


def _weights(material: RawTask, question: OutputSpec) -> Weights:
    if (name := weight_name(material)) is None:
        return None
    if name in question.columns:
        raise InputError(f"{name!r} cannot be both the target and the weight column")
    return read_weights(material, material.train[name], "the training table")


def _weight_notes(material: RawTask, question: OutputSpec, answers: Answers | None) -> list[str]:
    if name := weight_name(material):
        unweighted = answers is not None and answers.sample_weight is None
        but = " The test answers have no such column, so their score is not." if unweighted else ""
        return [f"Scores are weighted by {name!r}.{but}"]
    return [
        f"{name!r} looks like a sample weight, but all rows count alike. To weight fits and scores by it, "
        f"give --weight {shlex.quote(name)}."
        for name in likely_weights(material, question.columns)
    ]


def _can_name_rows(times: pa.Array) -> bool:
    return not pa.types.is_floating(times.type) and not times.null_count and len(times.unique()) == len(times)


def _id_notes(dataset: Dataset, id: str | None) -> list[str]:
    if id is None or id in dataset.features or id == dataset.aliases.key:
        return []
    return [f"Programs get the ids in {id!r} dealt out at random, so that none tells a label."]


def _fingerprint(dataset: Dataset, shown: str, read: Container[str]) -> str:
    """`shown` is a hash of the features that were `read` from the user's columns."""
    # The name is left out, since a renamed file should keep its fingerprint. Side tables count as files.
    stated = dataset.task.model_dump_json(exclude={"name", "side_tables"}, exclude_none=True)
    extras = {name: dataset.files[name].name for name in dataset.extras}
    numbers = (dataset.truth, dataset.units, dataset.times, dataset.sample_weight)
    arrays = [
        dataset.ids,
        *dataset.training_only.values(),
        *(pa.array(array.ravel()) for array in numbers if array is not None),
        *(values for name, values in dataset.features.items() if name not in read),
    ]
    return _digest(arrays, f"{shown} {stated} {extras} {dataset.metric.source}")


def _try_metric(dataset: Dataset) -> None:
    """A metric that fails, or points the wrong way, would waste the whole search."""
    task = dataset.task
    rows = subsample(dataset, np.arange(task.rows), 1000, seed=0)
    try:
        best = dataset.score(rows, perfect(task, dataset.truth[rows]))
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
            "mend it, or change --form or --metric"
        ) from error
    if task.fitness(best) <= task.fitness(guess):
        raise InputError(
            f"under {task.metric!r} the true answers ({best:.4g}) are no better than a constant guess "
            f"({guess:.4g}); check its --direction"
        )


def _digest(arrays: Iterable[pa.Array], text: str) -> str:
    """A hash of the cells alone: Arrow's buffers also hold padding, and leftovers under gaps."""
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
