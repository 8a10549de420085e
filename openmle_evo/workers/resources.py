"""How a cluster's machines are divided among workers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import psutil

from openmle_evo.settings.search import Compute
from openmle_gym.errors import InputError
from openmle_gym.sandbox.cores import allotted
from openmle_gym.system import cgroups

Machine = tuple[int, int, int]
"""Cores, GPUs and bytes of memory."""

MOST_BY_DEFAULT = 8
GPU_CORES = 8
"""The cores that feed one GPU well."""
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

    def leave(self, machines: Sequence[Machine]) -> list[Machine]:
        """Give what these workers leave of the machines."""
        left, wanted = [], self.count(machines)
        for cores, gpus, memory in machines:
            wanted -= (here := min(wanted, self.count([(cores, gpus, memory)])))
            left.append((int(cores - here * self.cpus), gpus - here * self.gpus, memory - here * self.memory))
        return left


def this_machine(gpus: int = 0) -> Machine:
    """Give what this process may use here, for work that runs without Ray."""
    return len(allotted()), gpus, int(min(psutil.virtual_memory().total, cgroups.free_memory()))


def counts(kinds: Sequence[WorkerResources], machines: Sequence[Machine]) -> list[int]:
    """Count the workers of each kind, which takes what those before it leave."""
    found: list[int] = []
    for kind in kinds:
        found.append(min(kind.count(machines), kind.most - sum(found)) if kind.most else kind.count(machines))
        machines = kind.leave(machines)
    return found


def divide_with_gpus(
    compute: Compute, machines: Sequence[Machine], data_bytes: int = 0
) -> list[WorkerResources]:
    """Choose the resources of a worker for each GPU, and then of the CPU workers beside those.

    A GPU worker takes the place of one or more CPU workers. On a small machine it takes all.
    """
    hosts = [machine for machine in machines if machine[1]]
    cores, gpus, _ = min(hosts)
    on_cpus = compute.model_copy(update={"gpus_per_run": 0})
    cpu = divide(on_cpus, machines, data_bytes, max(MOST_BY_DEFAULT, gpus + 2))
    places = cpu.count([min(hosts)])
    if places <= gpus or (cores < 2 * (gpus + 1) and not compute.workers):
        return [divide(compute.model_copy(update={"gpus_per_run": 1}), hosts, data_bytes), cpu]
    chosen = compute.workers or compute.cpus_per_run or compute.memory
    taken = 1 if chosen else max(1, min(GPU_CORES // cpu.cores, places // (gpus + 1)))
    return [replace(cpu, cpus=taken * cpu.cpus, gpus=1, memory=taken * cpu.memory), cpu]


def divide(
    compute: Compute, machines: Sequence[Machine], data_bytes: int = 0, most: int = MOST_BY_DEFAULT
) -> WorkerResources:
    """Choose each worker's resources. By default up to `most` share a machine's cores and memory evenly.

    The memory is what the data leaves, and large data gets fewer workers.
    """
    if not machines:
        raise InputError("No machine in the cluster offers a core.", "add one with ray start --address")
    per_run = compute.gpus_per_run or 0
    machines = [machine for machine in machines if machine[1] >= per_run]
    if not machines:
        raise InputError(f"No machine has {per_run} GPU(s) and a core.", "lower --gpus-per-run")
    cores, gpus, memory = min(machines)
    reserved = int(min(RESERVED_COPIES * data_bytes, MOST_RESERVED * memory))
    memory -= reserved
    needed = 0 if compute.memory else DATA_COPIES * data_bytes
    roomy = max(1, int(memory * MEMORY_SHARE / needed)) if needed else cores
    each = -(-compute.workers // len(machines)) if compute.workers else min(cores, most, roomy)
    if per_run:
        each = min(each, gpus // per_run)
    if compute.memory:
        each = max(1, min(each, memory // compute.memory))
    cpus = compute.cpus_per_run or cores // each or int(cores / each * 100) / 100
    if compute.cpus_per_run:
        each = max(1, int(cores / cpus) if compute.workers else min(int(cores / cpus), roomy))
    share = int(memory * MEMORY_SHARE / each)
    resources = WorkerResources(max(cpus, 0.01), per_run, compute.memory or share, compute.workers, reserved)
    if not resources.count(machines):
        raise InputError(
            f"No machine has room for {resources.cores} core(s) and {resources.memory / 1e9:.1f} GB at once.",
            "lower --cpus-per-run or --memory",
        )
    return resources
