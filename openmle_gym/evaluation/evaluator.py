"""Run a program on one split, and get its predictions for the split's query rows."""

from contextlib import closing, suppress
from functools import partial
from hashlib import blake2b
from typing import Literal

from openmle_gym.dataset import Dataset
from openmle_gym.errors import InvalidSubmission
from openmle_gym.evaluation import staging
from openmle_gym.evaluation.input_folders import InputFolders
from openmle_gym.evaluation.results import FoldResult
from openmle_gym.evaluation.staged_run import StagedRun, StageFailed
from openmle_gym.evaluation.tool_run import run_turn
from openmle_gym.predictions.labels import label_classes, undecided
from openmle_gym.rows import Rows, Split
from openmle_gym.sandbox.base import Limits, Sandbox
from openmle_gym.staged.source import parse
from openmle_gym.staged.times import StageTimes
from openmle_gym.task import Task
from openmle_gym.tool.turn import Turn, TurnOutput

BYTES_PER_CELL = 40
SECONDS_VARIABLE = "OPENMLE_SECONDS"
NOT_STAGED = (
    "A staged program defines fit(rows, features, seconds) and predict(model, rows, features), so named."
)
ONLY_LABELS = "Invalid submission: a plain script must write labels, in the columns of sample_submission.csv"

Purpose = Literal["first_try", "fold", "promotion", "refit"]
"""Why a program is run. A plain script is told."""


def with_room(limits: Limits, task: Task, rows: int) -> Limits:
    """Raise the limit on a submission's size if there are very many rows to predict."""
    ample = BYTES_PER_CELL * rows * (task.predicted_cells + len(label_classes(task)) + 1)
    return limits.model_copy(update={"submission": max(limits.submission, ample)})


def variables(limits: Limits, purpose: Purpose) -> dict[str, str]:
    """Make the environment variables that tell a plain script its time and purpose."""
    return {
        SECONDS_VARIABLE: f"{limits.aim:g}",
        "OPENMLE_TIME_LIMIT": f"{limits.seconds:g}",
        "OPENMLE_PURPOSE": purpose,
    }


class Evaluator:
    """Runs plain scripts and staged programs on splits, in one sandbox."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self._inputs = InputFolders(sandbox.scratch)

    def run(
        self,
        program: str,
        dataset: Dataset,
        split: Split,
        limits: Limits,
        purpose: Purpose = "fold",
        model: bytes | None = None,
    ) -> FoldResult:
        """Fit on the split's training rows, and predict its query rows.

        Given the `model` that a staged program has fitted on these training rows, it only predicts.
        """
        limits = with_room(limits, dataset.task, len(split.query))
        if (staged := parse(program)) is None:
            return self._run_script(program, dataset, split, limits, purpose)
        with closing(StagedRun(self.sandbox, self._inputs, dataset, staged, limits)) as run:
            try:
                if model is None:
                    run.fit(split.train)
                else:
                    run.model.write_bytes(model)
                    run.model.chmod(0o644)
                # Every candidate pays for a fold's check, and only the best come to predict other rows.
                submission = run.predict(
                    split.query, "quick" if purpose == "fold" and not model else "thorough"
                )
            except StageFailed:
                return FoldResult(run.status, run.log, run.times)
            fitted = run.model.read_bytes() if model is None else None
            return _read(dataset, split, submission, run.log, run.times, fitted)

    def prepare(self, program: str, name: str, dataset: Dataset, rows: Rows, limits: Limits) -> FoldResult:
        """Add one feature of these rows to the cache, ahead of the `run` that needs it."""
        staged = parse(program)
        assert staged
        with closing(StagedRun(self.sandbox, self._inputs, dataset, staged, limits)) as run:
            with suppress(StageFailed):
                run.prepare(name, rows)
            return FoldResult(run.status, run.log, run.times)

    def turn(self, turn: Turn, dataset: Dataset, rows: Rows, limits: Limits) -> TurnOutput:
        """Run one call of the `python` tool on these training rows."""
        return run_turn(self.sandbox, self._inputs, dataset, rows, turn, limits)

    def _run_script(
        self, program: str, dataset: Dataset, split: Split, limits: Limits, purpose: Purpose
    ) -> FoldResult:
        execution = self._inputs.run(
            dataset,
            (len(split.train), blake2b(split.train.tobytes() + split.query.tobytes()).digest()),
            partial(staging.stage, dataset, split),
            lambda inputs: self.sandbox.run(program, inputs, limits, variables(limits, purpose)),
        )
        log, times = execution.log, StageTimes(fit=execution.seconds)
        if execution.submission is None:
            meant = execution.status == "no_submission" and "def fit(" in program
            return FoldResult(execution.status, f"{log} {NOT_STAGED}" if meant else log, times)
        result = _read(dataset, split, execution.submission, log, times)
        if result.predictions is not None and undecided(dataset.task, result.predictions):
            return FoldResult("invalid_submission", f"{log}\n{ONLY_LABELS}".lstrip(), times)
        return result


def _read(
    dataset: Dataset, split: Split, submission: bytes, log: str, times: StageTimes, model: bytes | None = None
) -> FoldResult:
    try:
        return FoldResult("ok", log, times, dataset.read(split, submission), model)
    except InvalidSubmission as error:
        return FoldResult("invalid_submission", f"{log}\nInvalid submission: {error}".lstrip(), times)
