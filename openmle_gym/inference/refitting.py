"""Predict new rows by refitting a member that has no fitted model, and check it against a validated fit.

Both `openmle predict` and an exported model run this; they differ in how a program is run.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from openmle_gym.errors import InvalidSubmission
from openmle_gym.inference.fold_replay import FoldReplay
from openmle_gym.inference.member import Member, MemberError, failure
from openmle_gym.inference.new_rows import NewRows
from openmle_gym.predictions import agreement
from openmle_gym.predictions.arrays import Predictions
from openmle_gym.predictions.submission import read_submission
from openmle_gym.system.logs import logger

STANDARD_ERRORS = 2


@dataclass(frozen=True)
class Refitting:
    """Refits members on all labelled rows, and predicts the new rows."""

    rows: NewRows
    validation: FoldReplay
    stage: Callable[[], Path]
    """Makes a new folder of inputs with all labelled rows and the new ones."""
    run: Callable[[Member, Path], bytes]
    """Gives the submission, or raises `MemberError` with the cause."""

    @cached_property
    def _everything(self) -> Path:
        return self.stage()

    @cached_property
    def _fold(self) -> tuple[Path, pa.Array, NDArray[np.int64]]:
        inputs = self.stage()
        return inputs, *self.validation.stage(self.rows, inputs)

    def predict(self, member: Member) -> Predictions | None:
        """Return the refit's predictions if they agree with the replayed fold's, and otherwise the fold's.

        Returns None if the member has got worse on the held-out rows. Raises `MemberError` if it cannot run.
        """
        task, answers, refit = self.rows.schema.task, self.validation.answers, None
        try:
            refit = self.rows.read(self.run(member, self._everything))
            if not member.checked:
                return refit
            fault = agreement.DISAGREES
        except (MemberError, InvalidSubmission) as error:
            fault = f"it failed: {error}"
        inputs, ids, places = self._fold
        try:
            replayed = read_submission(task, ids, self.run(member, inputs))
        except (MemberError, InvalidSubmission) as error:
            raise failure(member, error) from error
        reference, validated = replayed[: len(self.rows.table)], replayed[places]
        if not self._holds(member, validated):
            logger.info(
                f"Node {member.node} is left out: beside these rows, it gets wrong what it once got right."
            )
            return None
        tolerance = agreement.tolerance(task, validated, answers, self.validation.forward)
        if refit is not None and agreement.agrees(task, refit, reference, tolerance):
            return refit
        logger.info(agreement.not_used(member.node, fault))
        return reference

    def _holds(self, member: Member, validated: Predictions) -> bool:
        """Whether it does about as well on the held-out rows as it did in the search."""
        if member.error is None:
            return True
        task = self.rows.schema.task
        errors = agreement.distances(task, validated, self.validation.answers)
        noise = STANDARD_ERRORS * errors.std() / np.sqrt(len(errors))
        return bool(errors.mean() - noise <= member.error + agreement.bound(task, validated, member.error))
