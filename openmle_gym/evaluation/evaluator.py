"""Run a program on one split, and get its predictions for the split's query rows."""

import os
import shutil
import tempfile
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path

from openmle_gym.dataset import Dataset
from openmle_gym.errors import InvalidSubmission, SandboxError
from openmle_gym.evaluation import staging
from openmle_gym.predictions.arrays import Predictions
from openmle_gym.rows import Split
from openmle_gym.sandbox.base import Execution, Limits, Sandbox, Status
from openmle_gym.task import Task

MAX_STAGED_SPLITS = 24
BYTES_PER_CELL = 40


def with_room(limits: Limits, task: Task, rows: int) -> Limits:
    """Raise the limit on a submission's size if there are very many rows to predict."""
    ample = BYTES_PER_CELL * rows * (len(task.outputs) + 1)
    return limits.model_copy(update={"submission": max(limits.submission, ample)})


@dataclass(frozen=True)
class FoldResult:
    """A program's result on one split.

    `predictions` are in the order of the split's query rows, and are set only if the status is ok.
    """

    status: Status
    log: str
    seconds: float
    predictions: Predictions | None = None


class Evaluator:
    """Runs programs on splits in one sandbox.

    The most recently used splits stay staged on disk, so only a split's first execution pays for staging.
    """

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self._staged: dict[tuple[str, int, bytes], tuple[Path, int]] = {}
        """Each folder, and how many files it had."""

    def run(self, program: str, dataset: Dataset, split: Split, limits: Limits) -> FoldResult:
        limits = with_room(limits, dataset.task, len(split.query))
        execution = self._execute(program, dataset, split, limits)
        if execution.submission is None:
            return FoldResult(execution.status, execution.log, execution.seconds)
        try:
            predictions = dataset.read(split, execution.submission)
        except InvalidSubmission as error:
            log = f"{execution.log}\nInvalid submission: {error}".lstrip()
            return FoldResult("invalid_submission", log, execution.seconds)
        return FoldResult("ok", execution.log, execution.seconds, predictions)

    def _execute(self, program: str, dataset: Dataset, split: Split, limits: Limits) -> Execution:
        """Run the program, and again if its input was deleted meanwhile, which voids the first result."""
        folder, files = self._staged_for(dataset, split)
        execution = self.sandbox.run(program, folder, limits)
        if _count(folder) < files:
            return self.sandbox.run(program, self._staged_for(dataset, split)[0], limits)
        return execution

    def _staged_for(self, dataset: Dataset, split: Split) -> tuple[Path, int]:
        rows = blake2b(split.train.tobytes() + split.query.tobytes()).digest()
        key = (dataset.fingerprint, len(split.train), rows)
        staged = self._staged.pop(key, None)
        if staged and _count(staged[0]) < staged[1]:
            shutil.rmtree(staged[0], ignore_errors=True)
            staged = None
        if staged is None:
            if len(self._staged) == MAX_STAGED_SPLITS:
                shutil.rmtree(self._staged.pop(next(iter(self._staged)))[0], ignore_errors=True)
            try:
                folder = self._stage(dataset, split)
            except OSError as error:
                raise SandboxError(f"the program's input could not be written: {error}") from error
            staged = folder, _count(folder)
        self._staged[key] = staged
        return staged

    def _stage(self, dataset: Dataset, split: Split) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self.sandbox.scratch))
        folder.chmod(0o755)
        try:
            staging.stage(dataset, split, folder)
        except FileNotFoundError:
            from openmle_gym.loading.load import restore  # A worker seldom needs the importers.

            restore(dataset)
            shutil.rmtree(folder)
            folder.mkdir()
            folder.chmod(0o755)
            staging.stage(dataset, split, folder)
        return folder


def _count(folder: Path) -> int:
    return sum(len(names) for _, _, names in os.walk(folder))
