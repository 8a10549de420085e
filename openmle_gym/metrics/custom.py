"""Custom metrics. One that the user names runs in this process; one shipped with a task, in a sandbox."""

import atexit
import functools
import json
import sys
import tempfile
import threading
import types
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import numpy as np
import pyarrow as pa

from openmle_gym.errors import InputError, SandboxError, Unscorable
from openmle_gym.metrics.builtin import Array, Metric, Weights
from openmle_gym.predictions.arrays import as_columns, perfect
from openmle_gym.record import Record
from openmle_gym.sandbox.base import Limits, Sandbox, SandboxSettings
from openmle_gym.sandbox.cores import allotted
from openmle_gym.source import TaskOptions
from openmle_gym.tables import parsing
from openmle_gym.tables.io import TEXT, csv_bytes
from openmle_gym.task import Kind, Task

LIMITS = Limits(seconds=300, memory=8 << 30)
KINDS: tuple[Kind, ...] = get_args(Kind)
_sandbox_lock = threading.Lock()


class MetricReply(Record):
    score: float
    higher_is_better: bool | None = None


class MetricFailure(Unscorable):
    """A custom metric failed. `detail` is for the user alone, since it may quote labels."""

    def __init__(self, detail: str = "") -> None:
        super().__init__("the task's metric failed on these predictions")
        self.detail = detail


@dataclass(frozen=True)
class MetricFunction:
    """A function of (y_true, y_pred) and, where rows have weights, sample_weight, as scikit-learn's are."""

    code: str
    name: str
    confined: bool

    def __call__(self, task: Task, y_true: Array, predictions: Array, weights: Weights) -> float:
        if task.form == "label":
            labels = pa.array(_labels(task, y_true), TEXT)
            numbers = parsing.plain_numbers(labels)
            spelled = (labels if numbers is None else numbers).to_numpy(zero_copy_only=False)
            y_true, predictions = spelled[y_true], spelled[predictions]
        given: list[Any] = [y_true.copy(), predictions.copy()]
        if task.array:  # Two lists of arrays, with any constant written out.
            given = [
                [np.broadcast_to(row, answer.shape).copy() for row, answer in zip(rows, y_true, strict=True)]
                for rows in given
            ]
        if self.confined:
            return score_in_sandbox(self.code, self.name, given[0], given[1], weights).score
        keywords = {} if weights is None else {"sample_weight": weights.copy()}
        try:
            return float(_compiled(self.code, self.name)(*given, **keywords))
        except Exception as error:
            raise MetricFailure(f"{type(error).__name__}: {error}") from error


@dataclass(frozen=True)
class PackageGrader:
    """The class in a package's utils/metric.py, which takes frames shaped as its answers and its sample."""

    code: str
    id: str
    answers: tuple[str, ...]
    outputs: tuple[str, ...]

    def __call__(self, task: Task, y_true: Array, predictions: Array, weights: Weights) -> float:
        if len(self.answers) > len(task.targets):
            known = [column.cast(pa.int8()) for column in as_columns(task, perfect(task, y_true))]
        else:
            known = list(y_true.reshape(len(y_true), -1).T)
            known = [
                pa.array(_labels(task, y_true), TEXT).take(each) if task.classes else each for each in known
            ]
        return self.ask(known, as_columns(task, predictions)).score

    def ask(self, y_true: list[Any], predictions: list[Any]) -> MetricReply:
        """Run the grader on columns of labels and of predictions."""
        ids = pa.array(range(len(y_true[0])))
        tables = [
            pa.table([ids, *y_true], [self.id, *self.answers]),
            pa.table([ids, *predictions], [self.id, *self.outputs]),
        ]
        return score_in_sandbox(self.code, None, *(csv_bytes(table).decode() for table in tables))


def own_metric(options: TaskOptions, folder: Path, *, confined: bool) -> Metric:
    """Load the metric that `options.metric` names as FILE.py:FUNCTION. FUNCTION defaults to `score`."""
    file, _, name = (options.metric or "").rpartition(".py")
    name = name.removeprefix(":") or "score"
    if options.direction is None:
        raise InputError(f"say which way the metric {name!r} improves: --direction maximize or minimize")
    code = read_code(folder / f"{file}.py")
    return Metric(
        name, MetricFunction(code, name, confined), options.direction == "maximize", None, KINDS, code
    )


def read_code(path: Path) -> str:
    try:
        return path.read_text("utf-8-sig")
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the metric in {path}: {error}") from error


def score_in_sandbox(
    code: str, function: str | None, y_true: object, predictions: object, weights: object = None
) -> MetricReply:
    """Run a custom metric in a sandbox, which stays open for this process's later scores."""
    request = json.dumps(
        {
            "function": function,
            "truth": y_true,
            "predictions": predictions,
            "weights": weights,
            "ragged": isinstance(y_true, list),
        },
        default=np.ndarray.tolist,
    )
    program = Path(__file__).with_name("grader_script.py").read_text()
    with _sandbox_lock:
        if not _sandbox().scratch.is_dir():  # The cache was deleted.
            _sandbox.cache_clear()
        sandbox = _sandbox()
        try:
            with tempfile.TemporaryDirectory(dir=sandbox.scratch) as name:
                inputs = Path(name)
                inputs.chmod(0o755)
                for file, text in (("metric.py", code), ("request.json", request)):
                    (inputs / file).write_text(text, "utf-8")
                    (inputs / file).chmod(0o644)
                execution = sandbox.run(program, inputs, LIMITS)
        except SandboxError:
            _sandbox.cache_clear()
            raise
    try:
        return MetricReply.model_validate_json(execution.submission or b"")
    except ValueError as error:
        raise MetricFailure(execution.log.strip().rpartition("\n")[2] or execution.status) from error


@functools.cache
def _sandbox() -> Sandbox:
    from openmle_gym.sandbox.choose import open_sandbox, prepare

    try:
        settings = prepare(SandboxSettings(backend="local"), trusted=False)
    except InputError:
        try:
            settings = prepare(SandboxSettings(), trusted=False)
        except InputError as error:
            raise InputError(
                f"the task's own metric runs only in a sandbox; name another with --metric. {error}"
            ) from error
    sandbox = open_sandbox(settings, allotted()[-1:])
    atexit.register(sandbox.close)
    return sandbox


@functools.cache
def _compiled(code: str, name: str) -> Callable[..., float]:
    module = sys.modules["openmle_metric"] = types.ModuleType("openmle_metric")
    exec(compile(code, "metric.py", "exec"), module.__dict__)
    function: Callable[..., float] = getattr(module, name)
    return function


def _labels(task: Task, y_true: Array) -> list[str]:
    """Return the class names, and one more if the test answers hold a class that no training row has."""
    return [*task.classes, "-1"] if y_true.max() >= len(task.classes) else list(task.classes)
