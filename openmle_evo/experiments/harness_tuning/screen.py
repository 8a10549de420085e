"""Turn a candidate's edits into a harness, or refuse them before anything is spent on scoring."""

from collections.abc import Sequence
from dataclasses import dataclass

from openmle_evo.experiments.harness_tuning import gates, harness, wording
from openmle_evo.experiments.harness_tuning.harness import HarnessEdit, TemplateEdit
from openmle_evo.experiments.harness_tuning.record import START, TuningRecord
from openmle_evo.settings.policy import Policy
from openmle_gym.errors import InputError
from openmle_gym.task import Task


@dataclass(frozen=True)
class EditRequest:
    """A request for one candidate's edits. `tasks` are those evolved on; `component` is one it must touch."""

    record: TuningRecord
    tasks: Sequence[Task]
    round: int
    slot: str
    component: str | None = None

    @property
    def budget(self) -> int:
        return gates.edit_budget(self.round, self.record.plan.rounds)

    def screen(self, edits: Sequence[HarnessEdit]) -> Policy:
        """Apply the edits to the incumbent harness, or raise `InputError` with the reason to refuse them."""
        record, edited = self.record, self.record.harness
        if not 0 < len(edits) <= self.budget:
            raise InputError(f"it has {len(edits)} edits, and this round allows 1 to {self.budget}")
        if self.component and all(edit.component != self.component for edit in edits):
            raise InputError(f"it was to explore {self.component}")
        common = " ".join(record.start.templates.values())
        for number, edit in enumerate(edits, 1):
            if isinstance(edit, TemplateEdit) and (name := wording.named(edit.replace, self.tasks, common)):
                raise InputError(f"edit {number} names {name!r}, which is particular to a task")
            try:
                edited = harness.apply(edit, edited, record.start, record.plan.settings)
            except InputError as fault:
                raise InputError(f"edit {number}: {fault}") from None
        known = {START: record.start} | {one.name: one.harness for one in record.candidates}
        if same := next((name for name, other in known.items() if other == edited), None):
            raise InputError(f"it gives the same harness as {same}")
        return edited
