"""A run's ensemble with the data that it learns from, and its predictions for new rows."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from openmle.bench import bench
from openmle_evo import folders, sizing
from openmle_evo.clock import duration
from openmle_evo.config import validated
from openmle_evo.journal import Journal
from openmle_evo.node import Node
from openmle_evo.result import Result
from openmle_evo.settings import Compute, Settings
from openmle_gym.assemble import assemble
from openmle_gym.dataset import Dataset
from openmle_gym.errors import InfrastructureError, InputError, InvalidSubmission
from openmle_gym.evaluator import with_room
from openmle_gym.habits import learn, stage_training
from openmle_gym.intake import Intake, read_rows
from openmle_gym.load import gather
from openmle_gym.predictions import blend, unpack
from openmle_gym.sandbox.base import Environment, Limits

READING = ("decimal", "dates", "sheet")
OPTIONS = (*READING, "timeout", *Compute.model_fields)
SET_UP_SECONDS = 2.0


class MemberError(InfrastructureError):
    """A member of the ensemble failed on the new rows."""


@dataclass(frozen=True)
class Member:
    node: Node
    code: str
    weight: float


@dataclass(frozen=True)
class Winner:
    dataset: Dataset
    intake: Intake
    settings: Settings
    environment: Environment
    result: Result
    members: tuple[Member, ...]
    fold_rows: int
    """The rows that the search's executions read, summed over the folds."""
    folds: int

    @classmethod
    def of(cls, folder: Path) -> "Winner":
        if (folder / folders.BATCH).is_file():
            raise InputError(f"{folder} is a batch; name one of the runs inside it.")
        with Journal.read(folder) as journal:
            if not (result := journal.result):
                raise InputError(f"{folder} has no working program yet.")
            members = tuple(Member(journal.node(id), journal.code(id), w) for id, w in result.members.items())
            environment = journal.brief(journal.move(members[0].node.id).brief).environment
            settings, roles = journal.settings, unpack(journal.get("folds"))
            try:
                material = gather(journal.source)
                dataset = assemble(material)
            except InputError as error:
                raise InputError(f"{folder} needs the files that it was searched on: {error}") from error
            journal.refuse_changed_data(dataset.fingerprint)
        rows = int(np.count_nonzero(roles)) + len(roles) * dataset.task.test_rows
        return cls(
            dataset, learn(material, dataset), settings, environment, result, members, rows, len(roles)
        )

    def seconds(self, new_rows: int) -> float:
        """About how long refitting takes, from what the members took in the search."""
        times = (self.dataset.task.rows + new_rows) * self.folds / self.fold_rows
        return SET_UP_SECONDS + sum(sizing.refit_seconds(m.node, self.folds, times) for m in self.members)

    def predict(self, new: Path, options: dict[str, Any], say: Callable[[str], None]) -> pa.Table:
        """`options` say how to read `new`, and where to run if not as the search did."""
        given = {name: value for name, value in options.items() if value not in (None, ())}
        if unknown := given.keys() - OPTIONS:
            raise InputError(f"predict has no option {min(unknown)}; it has {', '.join(OPTIONS)}.")
        reading = {name: given.pop(name) for name in READING if name in given}
        rows = read_rows(self.intake.model_copy(update=reading), new)
        # What went with the search's sandbox may not go with another.
        reset = dict.fromkeys(("image", "python") if given.keys() & {"sandbox", "image", "python"} else ())
        settings = validated(Settings, self.settings.model_dump() | reset | {"timeout": None} | given)
        task, seconds = self.dataset.task, self.seconds(len(rows.table))
        say(
            f"Refitting {len(self.members)} program(s) on {task.rows:,} rows to predict {len(rows.table):,}: "
            f"about {duration(round(seconds))}."
        )
        predictions = []
        with bench(settings, self.dataset, settings.trusted, say) as (sandbox, memory):
            limits = Limits(
                seconds=settings.timeout or max(sizing.LONGEST_UNBUDGETED, 10 * seconds), memory=memory
            )
            inputs = Path(tempfile.mkdtemp(dir=sandbox.scratch))
            inputs.chmod(0o755)
            stage_training(self.dataset, inputs)
            rows.stage(inputs)
            for member in self.members:
                execution = sandbox.run(member.code, inputs, with_room(limits, task, len(rows.table)))
                failed = f"Node {member.node.id} failed on these rows, so nothing was predicted"
                if execution.submission is None:
                    last_word = execution.log.strip().rpartition("\n")[2][:300]
                    raise MemberError(f"{failed} ({execution.status}): {last_word}")
                try:
                    predictions.append(rows.read(execution.submission))
                except InvalidSubmission as fault:
                    raise MemberError(f"{failed}: {fault}") from fault
        weights = [member.weight for member in self.members]
        return rows.answer(blend(task, predictions, weights, self.result.calibration))
