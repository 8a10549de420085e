"""The Ray actor that owns one warm sandbox. It may be on another machine than the driver."""

from collections.abc import Callable
from contextlib import ExitStack, closing

import ray

from openmle_evo.workers import data_transfer, mapped_tables
from openmle_evo.workers.gpu_use import uses_gpu
from openmle_gym.dataset import Dataset
from openmle_gym.errors import PermanentError, SandboxError
from openmle_gym.evaluation.evaluator import Evaluator, Purpose
from openmle_gym.evaluation.results import FoldResult
from openmle_gym.rows import Rows, Split
from openmle_gym.sandbox import cuda
from openmle_gym.sandbox.base import Environment, Limits, SandboxSettings
from openmle_gym.sandbox.choose import open_sandbox
from openmle_gym.sandbox.cores import claim
from openmle_gym.system.logs import reporting
from openmle_gym.tool.turn import Turn, TurnOutput

CACHED_DATASETS = 4


class Worker:
    """Runs programs one at a time, and keeps the datasets that it used last."""

    def start(
        self, settings: SandboxSettings, cores: int, gpus: list[str]
    ) -> tuple[str, Environment, list[str]]:
        """Open the sandbox. Return the id of the Ray node, what programs will find, and notes for the user.

        It gets `gpus`, and those that Ray has reserved for it.
        """
        self._settings, self._cores = settings, cores
        self._gpus = [*gpus, *map(str, ray.get_gpu_ids())]
        notes: list[str] = []
        with reporting(notes.append):
            self._open()
        self._datasets: dict[str, Dataset] = {}
        return ray.get_runtime_context().get_node_id(), self._evaluator.sandbox.environment, notes

    def run(
        self,
        program: str,
        data: data_transfer.DatasetRef,
        split: Split,
        limits: Limits,
        purpose: Purpose,
        model: bytes | None,
    ) -> FoldResult:
        dataset = self._ready_for(data)
        result = self._evaluator.run(program, dataset, split, limits, purpose, model)
        self._confirm_gpus(program)
        return result

    def prepare(
        self, program: str, data: data_transfer.DatasetRef, name: str, rows: Rows, limits: Limits
    ) -> FoldResult:
        dataset = self._ready_for(data)
        result = self._evaluator.prepare(program, name, dataset, rows, limits)
        self._confirm_gpus(program, name)
        return result

    def turn(self, turn: Turn, data: data_transfer.DatasetRef, rows: Rows, limits: Limits) -> TurnOutput:
        dataset = self._ready_for(data)
        output = self._evaluator.turn(turn, dataset, rows, limits)
        self._confirm_gpus(turn.code)
        return output

    def call(self, function: Callable[..., object], *arguments: object) -> object:
        """Call one of our functions on this worker's machine."""
        return function(*arguments)

    def _confirm_gpus(self, program: str, feature: str | None = None) -> None:
        """Fail if the GPUs are gone, since the program may then have run on the CPU, or failed for that."""
        if self._gpus and not self._interrupted and uses_gpu(program, feature):
            try:
                cuda.prove(self._evaluator.sandbox, compute=False)
            except PermanentError as error:
                if not self._interrupted:  # That ends the check as well. A new sandbox may get them back.
                    raise SandboxError(error.problem) from error

    def _ready_for(self, data: data_transfer.DatasetRef) -> Dataset:
        self._interrupted = False
        if not self._evaluator.sandbox.scratch.is_dir():  # The cache has been deleted.
            self.close()
            self._open()
        dataset = self._datasets.pop(data.fingerprint, None)
        if dataset is None:
            dataset = data_transfer.get(data)
            if len(self._datasets) == CACHED_DATASETS:
                del self._datasets[next(iter(self._datasets))]
        self._datasets[data.fingerprint] = dataset
        return dataset

    def has_tables(self, name: str) -> bool:
        return mapped_tables.arrived(name)

    def take_tables(self, name: str, delivery: str, piece: bytes) -> None:
        mapped_tables.receive(name, delivery, piece)

    def has_files(self, fingerprint: str, count: int | None) -> bool:
        return data_transfer.arrived(fingerprint, count)

    def take_files(self, fingerprint: str, delivery: str, pieces: list[data_transfer.Piece]) -> None:
        data_transfer.receive(fingerprint, delivery, pieces)

    def interrupt(self) -> None:
        self._interrupted = True
        self._evaluator.sandbox.interrupt()

    def close(self) -> None:
        self._resources.close()

    def _open(self) -> None:
        with ExitStack() as stack:
            cores = claim(stack, self._cores)
            sandbox = stack.enter_context(closing(open_sandbox(self._settings, cores, self._gpus)))
            cuda.prove(sandbox)
            self._evaluator, self._resources = Evaluator(sandbox), stack.pop_all()
