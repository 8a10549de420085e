"""Load the very data that a run began with, though its files have moved or gained rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from openmle_evo.journal import Journal
from openmle_evo.storage import relocation
from openmle_gym.dataset import Dataset
from openmle_gym.errors import InputError, Unscorable
from openmle_gym.loading.build import assemble
from openmle_gym.loading.load import gather
from openmle_gym.loading.output_spec import ask
from openmle_gym.predictions.arrays import unpack
from openmle_gym.rows import Rows, Split
from openmle_gym.source import Source, TrainingSource
from openmle_gym.splits import SplitPlan
from openmle_gym.task import Task
from openmle_gym.task_config import RawTask


@dataclass(frozen=True)
class Reopened:
    """`source` says where the files are now, and `notes` how they differ from what they were."""

    source: Source
    material: RawTask
    dataset: Dataset
    notes: tuple[str, ...]


def reopen(journal: Journal, data: Path | None = None) -> Reopened:
    """`data` is where the user says that the files went. Raises `InputError` if they are not to be had."""
    return _first(journal, data, _whole)


def reopen_training(journal: Journal, data: Path | None = None) -> Reopened:
    """As `reopen`, for a run with a working program, but the test rows may have changed or gone."""
    try:
        return reopen(journal, data)
    except InputError:
        return _first(journal, data, _labelled)


def stored_plan(journal: Journal) -> SplitPlan:
    assert journal.split
    sealed, roles = map(unpack, journal.split)
    folds = (Split(np.flatnonzero(role == 1), np.flatnonzero(role == 2)) for role in roles)
    return SplitPlan(sealed, tuple(folds))


def _first(
    journal: Journal, data: Path | None, read: Callable[[Journal, Source], Reopened | None]
) -> Reopened:
    causes: list[str] = []
    for source in relocation.sources(journal.source, journal.folder, data):
        try:
            if found := read(journal, source):
                return found
            files = " or ".join(map(str, filter(None, [source.task, source.test])))
            causes.insert(0, f"the data in {files} has changed")
        except InputError as error:
            causes.append(str(error).partition(": no such file")[0].rstrip("."))
    cause = causes[0] if causes else f"{data} holds no {Path(journal.source.task).name}"
    raise InputError(
        f"{journal.folder} needs the files that it was searched on, but {cause}. "
        "Restore them, or say where they are with --data FOLDER."
    )


def _whole(journal: Journal, source: Source) -> Reopened | None:
    found = _assembled(source, journal.task)
    return found if found.dataset.fingerprint == journal.fingerprint else None


def _labelled(journal: Journal, source: Source) -> Reopened | None:
    """With no fingerprint to go by, the columns must look the same and the labels give the same score."""
    task, plan = journal.task, stored_plan(journal)
    try:
        found = _assembled(TrainingSource(**dict(source)), task)
    except InputError:  # Perhaps only the test rows showed which column is the target.
        found = _assembled(TrainingSource(**dict(source) | {"target": task.targets}), task)
    dataset = found.dataset
    if (dataset.task.rows, dataset.task.classes) != (task.rows, task.classes):
        return None
    tables = [[table.name for table in one.side_tables] for one in (task, dataset.task)]
    if not {*task.columns} <= {*dataset.task.columns} or tables[0] != tables[1]:
        return None
    dataset = replace(
        dataset,
        task=task,
        features={column.name: dataset.features[column.name] for column in task.columns},
        times=dataset.times if found.material.definition.time else _times(dataset, plan),
    )
    id, packed = next(iter(journal.predictions().items()))
    held_out = np.concatenate([fold.query for fold in plan.folds])
    try:
        score = dataset.score(held_out, unpack(packed)[: len(held_out)])
    except Unscorable:
        return None
    return replace(found, dataset=dataset) if math.isclose(score, journal.node(id).score or 0) else None


def _assembled(source: Source, task: Task) -> Reopened:
    """Without the training rows that come after as many labelled ones as the task has."""
    material = gather(source)
    known = np.flatnonzero(ask(material).targets.known) if len(material.train) > task.rows else ()
    notes = []
    if (added := len(known) - task.rows) > 0:
        notes.append(f"Left out the {added:,} training row(s) that were added after the run began.")
        material = gather(source, int(known[task.rows]))
        material = replace(material, notes=(*material.notes, *notes))
    return Reopened(source, material, assemble(material), tuple(notes))


def _times(dataset: Dataset, plan: SplitPlan) -> Rows | None:
    """The order by which the plan went forward in time, if the test rows made it do so."""
    for column in dataset.task.columns:
        values = dataset.features[column.name]
        if column.type in ("date", "number") and not values.null_count:
            ranks = np.asarray(pc.rank(values, tiebreaker="dense"), np.int64)
            if ranks[plan.folds[-1].train].max() < ranks[plan.sealed].min():
                return ranks
    return None
