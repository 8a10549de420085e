"""The Ray actor that owns one warm sandbox. It may be on another machine than the driver."""

from collections.abc import Callable

import ray

from openmle_evo.workers import data_transfer, mapped_tables
from openmle_gym.dataset import Dataset
from openmle_gym.evaluation.evaluator import Evaluator, Purpose
from openmle_gym.evaluation.results import FoldResult
from openmle_gym.rows import Rows, Split
from openmle_gym.sandbox.base import Environment, Limits, SandboxSettings
from openmle_gym.sandbox.choose import open_sandbox
from openmle_gym.sandbox.cores import claim
from openmle_gym.tool.turn import Turn, TurnOutput

CACHED_DATASETS = 4


class Worker:
    """Runs programs one at a time, and keeps the datasets that it used last."""

    def start(self, settings: SandboxSettings, cores: int, gpus: list[str]) -> tuple[str, Environment]:
        """Open the sandbox. Return the id of the Ray node, and what programs will find.

        It gets `gpus`, and those that Ray has reserved for it.
        """
        self._settings, self._cores = settings, cores
        self._gpus = [*gpus, *map(str, ray.get_gpu_ids())]
        self._open()
        self._datasets: dict[str, Dataset] = {}
        return ray.get_runtime_context().get_node_id(), self._evaluator.sandbox.environment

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
        return self._evaluator.run(program, dataset, split, limits, purpose, model)

    def prepare(
        self, program: str, data: data_transfer.DatasetRef, name: str, rows: Rows, limits: Limits
    ) -> FoldResult:
        dataset = self._ready_for(data)
        return self._evaluator.prepare(program, name, dataset, rows, limits)

    def turn(self, turn: Turn, data: data_transfer.DatasetRef, rows: Rows, limits: Limits) -> TurnOutput:
        dataset = self._ready_for(data)
        return self._evaluator.turn(turn, dataset, rows, limits)

    def call(self, function: Callable[..., object], *arguments: object) -> object:
        """Call one of our functions on this worker's machine."""
        return function(*arguments)

    def _ready_for(self, data: data_transfer.DatasetRef) -> Dataset:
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
        self._evaluator.sandbox.interrupt()

    def close(self) -> None:
        self._evaluator.sandbox.close()
        for file in self._claims.values():
            file.close()

    def _open(self) -> None:
        self._claims = claim(self._cores)
        self._evaluator = Evaluator(open_sandbox(self._settings, sorted(self._claims), self._gpus))
