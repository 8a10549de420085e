"""How a cluster's machines are divided among workers."""

from collections.abc import Sequence
from dataclasses import dataclass

from openmle_evo.settings.search import Compute
from openmle_gym.errors import InputError

Machine = tuple[int, int, int]
"""Cores, GPUs and bytes of memory."""

MOST_BY_DEFAULT = 8
MEMORY_SHARE = 0.8
DATA_COPIES = 3
"""By default a worker has memory for so many copies of the data: as a frame, as features, and in a model."""
RESERVED_COPIES = 1.25
"""A machine holds the data once, and the driver adds the splits."""
MOST_RESERVED = 0.5
"""Of a machine's memory. Data that does not fit is read from the disk as it is needed."""


@dataclass(frozen=True)
class WorkerResources:
    """What each worker gets. `cpus` is below one where there are more workers than cores."""

    cpus: float
    gpus: int
    memory: int
    most: int | None
    reserved: int = 0
    """The bytes on each machine that are left for the data, unless no worker would fit then."""

    @property
    def cores(self) -> int:
        return max(1, int(self.cpus))

    def count(self, machines: Sequence[Machine]) -> int:
        """Count the workers that these machines have room for."""
        room = sum(
            min(
                int(cores / self.cpus),
                gpus // self.gpus if self.gpus else cores * 100,
                max((memory - self.reserved) // self.memory, memory >= self.memory),
            )
            for cores, gpus, memory in machines
        )
        return min(room, self.most or room)


def divide(compute: Compute, machines: Sequence[Machine], data_bytes: int = 0) -> WorkerResources:
    """Choose each worker's resources. By default up to eight share a machine's cores and memory evenly.

    The memory is what the data leaves, and large data gets fewer workers.
    """
    machines = [machine for machine in machines if machine[1] >= compute.gpus_per_run]
    if not machines:
        raise InputError(f"No machine has {compute.gpus_per_run} GPU(s) and a core.", "lower --gpus-per-run")
    cores, gpus, memory = min(machines)
    reserved = int(min(RESERVED_COPIES * data_bytes, MOST_RESERVED * memory))
    memory -= reserved
    needed = 0 if compute.memory else DATA_COPIES * data_bytes
    roomy = max(1, int(memory * MEMORY_SHARE / needed)) if needed else cores
    each = -(-compute.workers // len(machines)) if compute.workers else min(cores, MOST_BY_DEFAULT, roomy)
    if compute.gpus_per_run:
        each = min(each, gpus // compute.gpus_per_run)
    if compute.memory:
        each = max(1, min(each, memory // compute.memory))
    cpus = compute.cpus_per_run or cores // each or int(cores / each * 100) / 100
    if compute.cpus_per_run:
        each = max(1, int(cores / cpus) if compute.workers else min(int(cores / cpus), roomy))
    share = int(memory * MEMORY_SHARE / each)
    resources = WorkerResources(
        max(cpus, 0.01), compute.gpus_per_run, compute.memory or share, compute.workers, reserved
    )
    if not resources.count(machines):
        raise InputError(
            f"No machine has room for {resources.cores} core(s) and {resources.memory / 1e9:.1f} GB at once.",
            "lower --cpus-per-run or --memory",
        )
    return resources
