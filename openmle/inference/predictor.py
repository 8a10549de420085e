"""A run's ensemble with the data that it learns from, and its predictions for new rows."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from openmle.inference.local_worker import local_sandbox
from openmle_evo import sizing
from openmle_evo.journal import Journal
from openmle_evo.records.node import Node
from openmle_evo.records.result import Result
from openmle_evo.search.clock import duration
from openmle_evo.settings.search import Settings
from openmle_evo.storage.reopening import reopen_training, stored_plan
from openmle_gym.dataset import Dataset
from openmle_gym.errors import InputError
from openmle_gym.evaluation.evaluator import with_room
from openmle_gym.inference.fold_replay import FoldReplay
from openmle_gym.inference.new_rows import InputSchema, read_rows
from openmle_gym.inference.refitting import Member, MemberError, Refitting
from openmle_gym.inference.schema import infer_schema, stage_training
from openmle_gym.predictions.agreement import distances
from openmle_gym.predictions.arrays import perfect, unpack
from openmle_gym.rows import Rows
from openmle_gym.sandbox.base import Environment, Limits, last_line
from openmle_gym.splits import SplitPlan
from openmle_gym.system import config
from openmle_gym.system.config import validated
from openmle_gym.system.logs import logger

READING = ("decimal", "dates", "sheet")
SET_UP_SECONDS = 2.0


@dataclass(frozen=True)
class Predictor:
    """All that refitting a run's ensemble needs: its programs, its data and its input schema."""

    dataset: Dataset
    schema: InputSchema
    settings: Settings
    environment: Environment
    result: Result
    members: tuple[Member, ...]
    nodes: dict[int, Node]
    programs: dict[int, str]
    plan: SplitPlan
    validation: FoldReplay
    notes: tuple[str, ...]
    """How the data differs from what it was."""

    @classmethod
    def of(cls, folder: Path, data: Path | None = None) -> "Predictor":
        """Load a run's ensemble. `data` is where the task's files are now, if they were moved."""
        with Journal.read(folder) as journal:
            if not (result := journal.result):
                raise InputError(f"{folder} has no working program yet.")
            nodes = {id: journal.node(id) for id in result.members}
            programs = {id: journal.code(id) for id in nodes}
            environment = journal.brief(journal.move(next(iter(nodes))).brief).environment
            settings, plan, found = journal.settings, stored_plan(journal), reopen_training(journal, data)
            kept = journal.predictions()
            # Today's recipes answer row by row, whatever other rows come. Of the rest that is not known.
            trusted = settings.trusted and found.source.reading_version > 1
            faulty = {id for id, (_, refit) in journal.refits().items() if refit.fault}
        dataset = found.dataset
        held_out, places = _last_fold(dataset, plan)
        y_true = perfect(dataset.task, dataset.y_true[held_out])
        errors = {
            id: distances(dataset.task, unpack(kept[id])[places], y_true).mean() for id in nodes if id in kept
        }
        members = tuple(
            Member(node=id, weight=weight, error=errors.get(id), checked=not trusted or id in faulty)
            for id, weight in result.members.items()
        )
        lines = dataset.places[: dataset.task.rows].argsort().argsort()
        validation = FoldReplay(
            np.sort(lines[plan.folds[-1].train]), lines[held_out], y_true, dataset.times is not None
        )
        schema = infer_schema(found.material, dataset)
        return cls(
            dataset,
            schema,
            settings,
            environment,
            result,
            members,
            nodes,
            programs,
            plan,
            validation,
            found.notes,
        )

    def seconds(self, new_rows: int) -> float:
        """About how long predicting takes, from what the members took in the search."""
        task, folds = self.dataset.task, self.plan.folds
        read = sum(len(fold.train) + len(fold.query) + task.test_rows for fold in folds)
        times = (task.rows + new_rows) * len(folds) / read
        return SET_UP_SECONDS + sum(
            (1 + member.checked) * sizing.refit_seconds(self.nodes[member.node], len(folds), times)
            for member in self.members
        )

    def predict(self, new: Path, options: Mapping[str, Any]) -> pa.Table:
        """Refit and predict. `options` say how to read `new`, and where to run if not as the search did."""
        given = config.given(options)
        reading = {name: given.pop(name) for name in READING if name in given}
        rows = read_rows(self.schema.model_copy(update=reading), new)
        # What went with the search's sandbox may not go with another.
        reset = dict.fromkeys(("image", "python") if given.keys() & {"sandbox", "image", "python"} else ())
        settings = validated(Settings, self.settings.model_dump() | reset | {"timeout": None} | given)
        task, seconds = self.dataset.task, self.seconds(len(rows.table))
        logger.info(
            f"Refitting {len(self.members)} program(s) on {task.rows:,} rows to predict {len(rows.table):,}: "
            f"about {duration(round(seconds))}."
        )
        for note in (*self.notes, *rows.notes):
            logger.info(note)
        with local_sandbox(settings, self.dataset, settings.trusted, programs=self.programs.values()) as (
            sandbox,
            memory,
        ):
            limits = Limits(
                seconds=settings.timeout or max(sizing.LONGEST_UNBUDGETED, 10 * seconds), memory=memory
            )
            limits = with_room(limits, task, len(rows.table) + len(self.validation.held_out))

            def stage() -> Path:
                inputs = Path(tempfile.mkdtemp(dir=sandbox.scratch))
                inputs.chmod(0o755)
                stage_training(self.dataset, inputs)
                rows.stage(inputs)
                return inputs

            def run(member: Member, inputs: Path) -> bytes:
                execution = sandbox.run(self.programs[member.node], inputs, limits)
                if execution.submission is None:
                    raise MemberError(last_line(execution.status, execution.log))
                return execution.submission

            return Refitting(rows, self.validation, stage, run).predict(self.members, self.result.calibration)


def _last_fold(dataset: Dataset, plan: SplitPlan) -> tuple[Rows, Rows]:
    """Return the labelled rows that the last fold predicted, by time, and their places in predictions."""
    rows = np.concatenate([plan.folds[-1].query, plan.sealed])
    order = np.arange(len(rows)) if dataset.times is None else np.argsort(dataset.times[rows], kind="stable")
    return rows[order], order + sum(len(fold.query) for fold in plan.folds[:-1])
