"""A run's training data and folds, which only the members that have no fitted model need."""

import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from openmle_evo import sizing
from openmle_evo.journal import Journal
from openmle_evo.records.node import Node
from openmle_evo.storage.reopening import reopen_training, stored_plan
from openmle_gym.dataset import Dataset
from openmle_gym.evaluation.evaluator import variables, with_room
from openmle_gym.inference.fold_replay import FoldReplay
from openmle_gym.inference.member import Member, MemberError
from openmle_gym.inference.new_rows import NewRows
from openmle_gym.inference.refitting import Refitting
from openmle_gym.inference.schema import stage_training
from openmle_gym.predictions.agreement import distances
from openmle_gym.predictions.arrays import perfect, unpack
from openmle_gym.rows import Rows
from openmle_gym.sandbox.base import Limits, Sandbox, last_line
from openmle_gym.splits import SplitPlan

SET_UP_SECONDS = 2.0


@dataclass(frozen=True)
class Training:
    """All that refitting a member takes, besides its program."""

    dataset: Dataset
    plan: SplitPlan
    validation: FoldReplay
    nodes: dict[int, Node]
    errors: dict[int, float]
    """By node, its mean error on the rows of `validation` in the search."""
    unchecked: frozenset[int]
    """The nodes whose refits can be taken on trust."""
    notes: tuple[str, ...]
    """How the data differs from what it was."""

    @classmethod
    def of(cls, journal: Journal, ids: Iterable[int], data: Path | None) -> "Training":
        """Load the data for these nodes. `data` is where the task's files are now, if they were moved."""
        nodes = {id: journal.node(id) for id in ids}
        plan, found, kept = stored_plan(journal), reopen_training(journal, data), journal.predictions()
        # Today's recipes answer row by row, whatever other rows come. Of the rest that is not known.
        trusted = journal.settings.trusted and found.source.reading_version > 1
        faulty = {id for id, (_, refit) in journal.refits().items() if refit.fault}
        dataset = found.dataset
        held_out, places = _last_fold(dataset, plan)
        y_true = perfect(dataset.task, dataset.y_true[held_out])
        errors = {
            id: float(distances(dataset.task, unpack(kept[id])[places], y_true).mean())
            for id in nodes
            if id in kept
        }
        lines = dataset.places[: dataset.task.rows].argsort().argsort()
        validation = FoldReplay(
            np.sort(lines[plan.folds[-1].train]), lines[held_out], y_true, dataset.times is not None
        )
        unchecked = frozenset(nodes.keys() - faulty if trusted else ())
        return cls(dataset, plan, validation, nodes, errors, unchecked, found.notes)

    def with_checks(self, member: Member) -> Member:
        """Add how the member's refit is to be checked."""
        checks = {"error": self.errors.get(member.node), "checked": member.node not in self.unchecked}
        return member.model_copy(update=checks)

    def seconds(self, members: Iterable[Member], new_rows: int) -> float:
        """About how long refitting takes, from what the members took in the search."""
        task, folds = self.dataset.task, self.plan.folds
        read = sum(len(fold.train) + len(fold.query) + task.test_rows for fold in folds)
        times = (task.rows + new_rows) * len(folds) / read
        return SET_UP_SECONDS + sum(
            (1 + member.checked) * sizing.refit_seconds(self.nodes[member.node], len(folds), times)
            for member in members
        )

    def refitting(
        self, rows: NewRows, programs: dict[int, str], sandbox: Sandbox, limits: Limits
    ) -> Refitting:
        """Set up the refits for these rows. `programs` must run by themselves."""
        limits = with_room(limits, self.dataset.task, len(rows.table) + len(self.validation.held_out))

        def stage() -> Path:
            inputs = Path(tempfile.mkdtemp(dir=sandbox.scratch))
            inputs.chmod(0o755)
            stage_training(self.dataset, inputs)
            rows.stage(inputs)
            return inputs

        def run(member: Member, inputs: Path) -> bytes:
            execution = sandbox.run(programs[member.node], inputs, limits, variables(limits, "refit"))
            if execution.submission is None:
                raise MemberError(last_line(execution.status, execution.log))
            return execution.submission

        return Refitting(rows, self.validation, stage, run)


def _last_fold(dataset: Dataset, plan: SplitPlan) -> tuple[Rows, Rows]:
    """Return the labelled rows that the last fold predicted, by time, and their places in predictions."""
    rows = np.concatenate([plan.folds[-1].query, plan.sealed])
    order = np.arange(len(rows)) if dataset.times is None else np.argsort(dataset.times[rows], kind="stable")
    return rows[order], order + sum(len(fold.query) for fold in plan.folds[:-1])
