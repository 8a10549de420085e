"""The workers that judge samples, lent to code that is not asynchronous, such as a trainer."""

import asyncio
from collections.abc import Coroutine, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from openmle_evo import output_folder
from openmle_evo.journal import Journal
from openmle_evo.settings.search import Settings
from openmle_evo.workers.cluster import Cluster
from openmle_gym.sandbox.choose import prepare
from openmle_gym.sandbox.weights import for_task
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
    """Each subject's arena is kept as a run in `folder`. Use it from one thread."""

    def __init__(self, subjects: Sequence[TrainingTask], folder: Path, caps: RolloutSettings) -> None:
        self.subjects, self._folder, self._caps = subjects, folder, caps

    def __enter__(self) -> Self:
        datasets = [subject.dataset for subject in self.subjects]
        weights = tuple(dict.fromkeys(name for dataset in datasets for name in for_task(dataset.task)))
        hidden = [self._folder, *(run for subject in self.subjects for run in subject.runs)]
        hidden += [path for dataset in datasets for path in dataset.hidden]
        confinement = self._caps.confinement(weights, tuple(path.absolute() for path in hidden))
        with ExitStack() as stack:
            cluster = stack.enter_context(Cluster(self._caps.ray_address))
            from openmle_evo.workers.pool import Pool  # Ray must be imported after the cluster has set it up.

            sandbox = prepare(confinement, trusted=False)
            self._runner = stack.enter_context(asyncio.Runner())
            self._pool = self.run(Pool(cluster, self._caps, sandbox).__aenter__())
            stack.callback(lambda: self.run(self._pool.__aexit__()))
            self._environment = self.run(self._pool.ready())
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        return self._runner.run(work)

    def together(self, works: Sequence[Coroutine[Any, Any, T]]) -> list[T]:
        return self.run(gather(works))

    @contextmanager
    def arena(self, subject: TrainingTask) -> Iterator["TaskPool"]:
        from openmle_rl.rollouts.task_pool import TaskPool

        dataset = subject.dataset
        folder = self._folder / dataset.fingerprint[:16]
        if not output_folder.kind_of(folder):
            settings = Settings(private=subject.private)
            Journal.create(folder, subject.source, settings, dataset.task, dataset.fingerprint)
        with Journal.drive(folder) as journal:
            yield TaskPool(journal, dataset, self._pool, self._environment, self._caps)
        self._pool.release(dataset)
