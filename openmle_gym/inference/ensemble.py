"""Predict new rows with an ensemble: from its fitted models where it has them, and else by refitting.

Both `openmle predict` and an exported model run this. They differ in how a program is run.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from openmle_gym.errors import InvalidSubmission
from openmle_gym.inference.input_schema import InputSchema
from openmle_gym.inference.member import Member, MemberError, failure
from openmle_gym.inference.new_rows import NewRows, read_chunks, read_rows
from openmle_gym.inference.refitting import Refitting
from openmle_gym.predictions.arrays import Predictions, blend, joined
from openmle_gym.predictions.calibration import Calibration, DecisionRule
from openmle_gym.predictions.labels import decide
from openmle_gym.predictions.submission import read_submission
from openmle_gym.system.logs import logger
from openmle_gym.tables.frames import DataFrame

Fitted = Callable[[NewRows, pa.Table, Sequence[Member]], Iterable[tuple[Member, bytes]]]
"""Gives a submission from each fitted model of these members, for one batch of `NewRows.typed`."""


@dataclass(frozen=True)
class Ensemble:
    """The members, how they are blended, and how new rows are read for them."""

    schema: InputSchema
    members: tuple[Member, ...]
    calibration: Calibration | None
    rule: DecisionRule | None
    side_files: Mapping[str, Path]
    """Where each is, by its name in input/."""

    @property
    def unfitted(self) -> list[Member]:
        """The members that must be refitted, and so need the training data."""
        return [member for member in self.members if not member.models]

    def predict(
        self, new: Path | DataFrame, fitted: Fitted, refitting: Callable[[NewRows], Refitting]
    ) -> Iterator[pa.Table]:
        """Yield the user's table of predictions, in chunks. It is one chunk if a member is refitted.

        Raises `MemberError` if a member cannot run on these rows, or if none can be trusted on them.
        """
        said = set[str]()
        for rows in [read_rows(self.schema, new)] if self.unfitted else self._chunks(new):
            refits = refitting(rows) if self.unfitted else None
            for note in rows.notes:
                if note not in said:
                    logger.info(note)
            said = {*rows.notes}
            found = self._from_models(rows, fitted)
            for member in self.unfitted:
                if refits and (predictions := refits.predict(member)) is not None:
                    found[member.node] = predictions
            yield rows.answer(self._blend(found) if len(rows.table) else None)

    def _chunks(self, new: Path | DataFrame) -> Iterator[NewRows]:
        """Read the chunks, and refuse at their end if a side table should have known some row."""
        counts, strange, known = Counter[str](), {}, set()
        for rows in read_chunks(self.schema, new):
            for side in (side for side in rows.sides if side.side.name not in known):
                name = side.side.name
                counts[name] += len(side.ids)
                strange[name] = side
                known |= {name} if side.has_history(self.side_files[name]) else set()
            yield rows
        for name in strange.keys() - known:
            strange[name].refuse_strangers(counts[name])

    def _from_models(self, rows: NewRows, fitted: Fitted) -> dict[int, Predictions]:
        task, members = self.schema.task, [member for member in self.members if member.models]
        if not members or not len(rows.table):
            return {}
        parts: dict[int, list[Predictions]] = {member.node: [] for member in members}
        order = []
        for places, batch in rows.typed():
            own: dict[int, list[Predictions]] = {node: [] for node in parts}
            for member, submission in fitted(rows, batch, members):
                try:
                    own[member.node].append(read_submission(task, None, submission))
                except InvalidSubmission as error:
                    raise failure(member, error) from error
                if len(own[member.node][-1]) != len(batch):
                    raise failure(member, "it did not predict each row once")
            for node, each in own.items():
                parts[node].append(blend(task, each, [1.0] * len(each)) if len(each) > 1 else each[0])
            order.append(places)
        back = np.concatenate(order).argsort()
        return {node: joined(task, each)[back] for node, each in parts.items()}

    def _blend(self, found: Mapping[int, Predictions]) -> Predictions:
        members = [member for member in self.members if member.node in found]
        if not members:
            raise MemberError("No member can be trusted on these rows, so nothing was predicted.")
        calibration = self.calibration if len(members) == len(self.members) else None
        task, weights = self.schema.task, [member.weight for member in members]
        return decide(task, blend(task, [found[m.node] for m in members], weights, calibration), self.rule)
