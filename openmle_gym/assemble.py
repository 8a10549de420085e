"""Turns any importer's material into a dataset."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from openmle_gym import cells, columns, units
from openmle_gym.dataset import Dataset
from openmle_gym.definition import Material
from openmle_gym.errors import InputError
from openmle_gym.features import Features, read_features
from openmle_gym.grade import read_leaderboard
from openmle_gym.ids import deal, id_name
from openmle_gym.leaks import warnings
from openmle_gym.names import find, listing, respell
from openmle_gym.question import Question, ask, read_answers
from openmle_gym.splits import Rows
from openmle_gym.task import Task
from openmle_gym.template import make_template


def assemble(material: Material) -> Dataset:
    material = _aligned(material)
    definition, test = material.definition, material.test
    question = ask(material)
    notes = [*material.notes, *question.notes]
    id = id_name(material, question.names)
    if definition.id is None:
        notes.append(f"Taking {id!r} as the id column (--id changes it)." if id else "Found no id column.")
    known = question.targets.known
    if not known.all():
        notes.append(f"Set aside {(~known).sum():,} of {len(known):,} rows that have no target.")
        material = replace(material, train=material.train.filter(known))
    rows, test_rows = len(material.train), 0 if test is None else len(test)
    features = read_features(material, question.names, id)
    task = _task(material, question, features, id)
    together, times = _structure(material, features, id, notes)
    shown = _digest([*features.values.values(), *features.training_only.values()], task.model_dump_json())
    # Seeded by the rows in their first order, which no program sees, so that none can undo the shuffle.
    places = np.random.default_rng(int(shown, 16)).permutation(rows + test_rows)
    ids = deal(_ids(material, task.id), places)
    truth = question.targets.truth
    rest = [pa.array(array.ravel()) for array in (truth, together, times) if array is not None]
    answers = read_answers(material, question, id)
    if answers and definition.leaderboard:
        answers = replace(answers, leaderboard=read_leaderboard(material.folder / definition.leaderboard))
    dataset = Dataset(
        task=task,
        fingerprint=_digest([ids, *rest], f"{shown} {features.extras} {question.metric.source}"),
        notes=(*notes, *features.notes),
        files=features.files,
        hidden=tuple(dict.fromkeys(map(Path.resolve, material.originals))),
        competition=material.competition,
        metric=question.metric,
        ids=ids,
        places=places,
        features=features.values,
        training_only=features.training_only,
        file_columns=features.file_columns,
        extras=tuple(features.extras),
        truth=truth,
        units=together,
        times=times,
        template=None if test is None else make_template(test, material.sample, id, question.asked),
        answers=answers,
    )
    return replace(dataset, notes=(*dataset.notes, *warnings(dataset)))


def _aligned(material: Material) -> Material:
    """Columns are spelled as in the training table, and the decimal mark is settled."""
    names = material.train.column_names
    test, sample, answers = (
        None if table is None else respell(table, names)
        for table in (material.test, material.sample, material.answers)
    )
    decimal = material.definition.decimal or cells.decimal_mark(material.train)
    definition = material.definition.model_copy(update={"decimal": decimal})
    return replace(material, definition=definition, test=test, sample=sample, answers=answers)


def _task(material: Material, question: Question, features: Features, id: str | None) -> Task:
    definition, metric, targets = material.definition, question.metric, question.targets
    taken = {*features.values, *features.training_only, *question.names, *question.outputs}
    staged_id = id or "id"
    while staged_id in taken:
        staged_id = f"row_{staged_id}"
    rows = len(material.train)
    return Task(
        name=definition.name,
        description=definition.description.strip()
        or f"Predict {listing(question.names)} from the other columns.",
        kind=targets.kind,
        id=staged_id,
        targets=question.names,
        classes=targets.classes,
        columns=tuple(
            columns.describe(name, values[:rows], features.types[name])
            for name, values in features.values.items()
        ),
        outputs=question.outputs,
        form=question.form,
        metric=metric.name,
        higher_is_better=metric.higher_is_better,
        rows=rows,
        test_rows=0 if material.test is None else len(material.test),
        weights=definition.weights,
    )


def _ids(material: Material, name: str) -> pa.Array | None:
    tables = [table for table in (material.train, material.test) if table is not None]
    if all(name in table.column_names for table in tables):
        return pa.concat_arrays([cells.trimmed(table[name]) for table in tables])
    return None


def _structure(
    material: Material, features: Features, id: str | None, notes: list[str]
) -> tuple[Rows | None, Rows | None]:
    """The units that stay together, and each row's rank in time."""
    definition, train = material.definition, material.train
    cleaned: Mapping[str, pa.Array] = {**features.values, **features.training_only}
    if definition.time:
        if definition.group:
            raise InputError(
                "give --group or --time, not both: a group's rows would lie on both sides of a date"
            )
        name = find(definition.time, train.column_names, "time column")
        values, kind = columns.clean(name, train[name], definition)
        if (
            kind not in ("number", "date")
            and not pc.all(pc.match_substring_regex(values, r"^\d{4}-\d\d$")).as_py()
        ):
            raise InputError(f"the time column {name!r} must hold dates or numbers, such as 2024-01-31")
        if values.null_count:
            raise InputError(
                f"the time column {name!r} is empty in {values.null_count:,} rows; fill or remove them"
            )
        return None, np.asarray(pc.rank(values, tiebreaker="dense"), np.int64)
    copies = units.copies([values[: len(train)] for values in features.values.values()], len(train))
    if copies is not None:
        notes.append(f"{len(train) - copies.max() - 1:,} rows repeat others; copies stay in one fold.")
    groups = None
    if definition.group:
        name = find(definition.group, [*dict.fromkeys([*train.column_names, *cleaned])], "group column")
        groups = units.groups(cleaned[name][: len(train)] if name in cleaned else cells.trimmed(train[name]))
    elif id in train.column_names and (same := units.groups(cells.trimmed(train[id]))).max() < len(train) - 1:
        notes.append(f"Some rows share their {id!r}; they stay in one fold.")
        groups = same
    return units.join(groups, copies), None


def _digest(arrays: Iterable[pa.Array], text: str) -> str:
    """A hash of the cells alone: Arrow's buffers also hold padding, and leftovers under gaps."""
    digest = hashlib.sha256(text.encode())
    for array in arrays:
        digest.update(np.packbits(np.asarray(array.is_null())))
        present = array.drop_null()
        if pa.types.is_primitive(array.type):
            digest.update(present.to_numpy())
        elif len(present):
            present = present.cast(pa.large_string())
            ends = np.frombuffer(present.buffers()[1], np.int64)[
                present.offset : present.offset + len(present) + 1
            ]
            digest.update(np.diff(ends))
            digest.update(present.buffers()[2][int(ends[0]) : int(ends[-1])])
    return digest.hexdigest()
