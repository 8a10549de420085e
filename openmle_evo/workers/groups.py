"""A pool's workers by kind: those with a GPU, and those without."""

import asyncio
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from openmle_evo.records.search_plan import Workers
from openmle_evo.settings.search import Compute
from openmle_evo.workers.cluster import Cluster
from openmle_evo.workers.gpu_use import ALL_BUSY
from openmle_evo.workers.resources import WorkerResources, divide, divide_with_gpus
from openmle_evo.workers.usage import Usage
from openmle_gym.dataset import Dataset
from openmle_gym.sandbox.base import SandboxSettings
from openmle_gym.system.logs import logger
from openmle_gym.tool.turn import Turn

Place = tuple[float, int]
"""A job's priority, and its number among all jobs."""


@dataclass
class Job:
    """A call of a worker's `method`, with the program, the data and `arguments`."""

    name: str
    program: str | Turn
    dataset: Dataset
    usage: Usage
    method: Literal["run", "prepare", "turn"]
    arguments: tuple[object, ...]
    features: tuple[str, ...]
    """The keys of the features that it needs or makes."""
    outcome: asyncio.Future[Any] = field(default_factory=asyncio.Future)
    attempts: int = 0


@dataclass
class Group:
    """The workers that have the same resources, and the jobs that wait for them."""

    resources: WorkerResources
    size: int = 0
    jobs: asyncio.PriorityQueue[tuple[Place, Job]] = field(default_factory=asyncio.PriorityQueue)
    workers: list[asyncio.Task[None]] = field(default_factory=list)

    def describe(self) -> Workers:
        each = self.resources
        return Workers(count=self.size, cores=each.cores, gpus=each.gpus, memory=each.memory)


def kinds(
    cluster: Cluster, compute: Compute, sandbox: SandboxSettings, data_bytes: int
) -> list[WorkerResources]:
    """Choose one kind of worker or, where free GPUs are used automatically, GPU and then CPU workers."""
    most = compute.workers
    if most and not cluster.private and (machines := cluster.machines()):
        # More machines may come, so workers are not made to share a core.
        compute = compute.model_copy(update={"workers": min(most, min(machines)[0] * len(machines))})
    return [replace(kind, most=most) for kind in _divide(cluster, compute, sandbox, data_bytes)]


def _divide(
    cluster: Cluster, compute: Compute, sandbox: SandboxSettings, data_bytes: int
) -> list[WorkerResources]:
    if compute.gpus_per_run is None and sandbox.gpus_per_run:
        cluster.keep_to_free_gpus(compute.workers)
        machines = cluster.machines()
        if any(gpus for _, gpus, _ in machines):
            return divide_with_gpus(compute, machines, data_bytes)
        logger.info(ALL_BUSY)
    return [divide(compute, cluster.machines(), data_bytes)]
