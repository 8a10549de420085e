"""Run rollouts on Ray workers, for code that is not asynchronous, such as a trainer."""

import asyncio
import copy
from collections.abc import Coroutine, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from openmle_evo import output_folder
from openmle_evo.journal import Journal
from openmle_evo.settings.search import Settings
from openmle_evo.workers.cluster import Cluster
from openmle_gym.sandbox.choose import prepare
from openmle_rl.settings import RolloutSettings
from openmle_rl.tasks import TrainingTask

if TYPE_CHECKING:
    from openmle_rl.rollouts.task_pool import TaskPool

T = TypeVar("T")


async def gather(works: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """As `asyncio.gather`, but a failure ends the others, which would outlive their journal."""
    tasks = [asyncio.create_task(work) for work in works]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class RolloutWorkers:
    """Holds the workers, and keeps each task's pool as a run in `folder`. Use it from one thread."""

    def __init__(self, tasks: Sequence[TrainingTask], folder: Path, settings: RolloutSettings) -> None:
        self.tasks, self._folder, self._settings = tasks, folder, settings

    def __enter__(self) -> Self:
        weights = tuple(dict.fromkeys(name for task in self.tasks for name in task.weights))
        hidden = dict.fromkeys([self._folder, *(path for task in self.tasks for path in task.hidden)])
        confinement = self._settings.confinement(weights, tuple(path.absolute() for path in hidden))
        with ExitStack() as stack:
            cluster = stack.enter_context(Cluster(self._settings.ray_address))
            from openmle_evo.workers.pool import Pool  # Ray must be imported after the cluster has set it up.

            sandbox = prepare(confinement, trusted=False)
            self._runner = stack.enter_context(asyncio.Runner())
            largest = max((task.known.nbytes for task in self.tasks), default=0)
            self._pool = self.run(Pool(cluster, self._settings, sandbox, largest).__aenter__())
            stack.callback(lambda: self.run(self._pool.__aexit__()))
            self._environment = self.run(self._pool.ready())
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def on(self, tasks: Sequence[TrainingTask], subfolder: str = "") -> Self:
        """Share these open workers for some of their tasks, whose pools are then kept in `subfolder`."""
        part = copy.copy(self)
        part.tasks, part._folder = tasks, self._folder / subfolder
        return part

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        return self._runner.run(work)

    def together(self, works: Sequence[Coroutine[Any, Any, T]]) -> list[T]:
        """Run coroutines concurrently, and return their results in order."""
        return self.run(gather(works))

    @contextmanager
    def task_pool(self, task: TrainingTask, seed: int | None = None) -> Iterator["TaskPool"]:
        """Open a task's pool, creating its journal on first use. A `seed` gives it another split."""
        from openmle_rl.rollouts.task_pool import TaskPool

        dataset = task.dataset
        folder = self._folder / dataset.fingerprint[:16]
        if not output_folder.kind_of(folder):
            settings = Settings(private=task.private)
            Journal.create(folder, task.source, settings, dataset.task, dataset.fingerprint)
        with Journal.drive(folder) as journal:
            seed = self._settings.seed if seed is None else seed
            yield TaskPool(journal, dataset, self._pool, self._environment, self._settings, seed)
        self._pool.release(dataset)
