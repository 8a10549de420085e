"""Load the same data that a run began with, even if its files have moved or gained rows."""

import math
import zlib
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
from openmle_gym.loading.load import read_raw
from openmle_gym.loading.output_spec import infer_output_spec
from openmle_gym.predictions.arrays import pack, unpack
from openmle_gym.rows import Rows, Split
from openmle_gym.source import Source, TrainingSource
from openmle_gym.splits import SplitPlan
from openmle_gym.task import Task
from openmle_gym.task_config import RawTask

COMPRESSED_FROM_BYTES = 8 << 20
NPY = b"\x93NUMPY"


@dataclass(frozen=True)
class Reopened:
    """A run's data, loaded again. `source` says where the files are now, and `notes` how they changed."""

    source: Source
    material: RawTask
    dataset: Dataset
    notes: tuple[str, ...]


def reopen(journal: Journal, data: Path | None = None) -> Reopened:
    """Load a run's data, or raise `InputError`. `data` is where the user says that the files went."""
    return _first_match(journal, data, _unchanged)


def reopen_training(journal: Journal, data: Path | None = None) -> Reopened:
    """As `reopen`, but the test rows may have changed or gone. The run must have a working program."""
    try:
        return reopen(journal, data)
    except InputError:
        return _first_match(journal, data, _same_training_rows)


def store_plan(journal: Journal, plan: SplitPlan, is_open: bool = False) -> None:
    """Journal the sealed rows, and each row's role in each fold: 1 if it trains, and 2 if it is held out."""
    roles = np.zeros((len(plan.folds), journal.task.rows), np.int8)
    for role, fold in zip(roles, plan.folds, strict=True):
        role[fold.train], role[fold.query] = 1, 2
    packed = pack(roles)
    journal.set(
        sealed=pack(plan.sealed),
        folds_open=is_open,
        folds=packed if len(packed) < COMPRESSED_FROM_BYTES else zlib.compress(packed, 1),
    )


def stored_plan(journal: Journal) -> SplitPlan:
    """Read the run's sealed rows and folds from its journal."""
    split = journal.split
    assert split
    sealed, roles = (unpack(part if part.startswith(NPY) else zlib.decompress(part)) for part in split)
    folds = (Split(np.flatnonzero(role == 1), np.flatnonzero(role == 2)) for role in roles)
    return SplitPlan(sealed, tuple(folds))


def _first_match(
    journal: Journal, data: Path | None, read: Callable[[Journal, Source], Reopened | None]
) -> Reopened:
    """Try each place where the data may be, and return the first that `read` accepts."""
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


def _unchanged(journal: Journal, source: Source) -> Reopened | None:
    found = _assembled(source, journal.task)
    return found if found.dataset.fingerprint == journal.fingerprint else None


def _same_training_rows(journal: Journal, source: Source) -> Reopened | None:
    """Accept data whose columns look the same, and whose labels give a stored node the same score."""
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
        times=dataset.times if found.material.config.time else _times(dataset, plan),
    )
    id, packed = next(iter(journal.predictions().items()))
    held_out = np.concatenate([fold.query for fold in plan.folds])
    try:
        score = dataset.score(held_out, unpack(packed)[: len(held_out)])
    except Unscorable:
        return None
    promotion = journal.promotions().get(id)
    scored = promotion.score if promotion and promotion.kept else journal.node(id).score
    return replace(found, dataset=dataset) if math.isclose(score, scored or 0) else None


def _assembled(source: Source, task: Task) -> Reopened:
    """Load a source, without the training rows that were appended after the run began."""
    raw = read_raw(source)
    known = np.flatnonzero(infer_output_spec(raw).targets.known) if len(raw.train) > task.rows else ()
    notes = []
    if (added := len(known) - task.rows) > 0:
        notes.append(f"Left out the {added:,} training row(s) that were added after the run began.")
        raw = read_raw(source, int(known[task.rows]))
        raw = replace(raw, notes=(*raw.notes, *notes))
    return Reopened(source, raw, assemble(raw), tuple(notes))


def _times(dataset: Dataset, plan: SplitPlan) -> Rows | None:
    """Find the time column of time-ordered folds, where only the test rows showed that there was one."""
    for column in dataset.task.columns:
        values = dataset.features[column.name]
        if column.type in ("date", "number") and not values.null_count:
            ranks = np.asarray(pc.rank(values, tiebreaker="dense"), np.int64)
            if ranks[plan.folds[-1].train].max() < ranks[plan.sealed].min():
                return ranks
    return None
