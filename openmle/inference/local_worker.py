"""One sandbox on this machine, for work that is too small for a pool of workers."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from openmle_evo.settings.search import Compute
from openmle_evo.workers.gpu_use import prepare_here
from openmle_evo.workers.resources import divide, this_machine
from openmle_gym.sandbox import cuda
from openmle_gym.sandbox.base import Sandbox
from openmle_gym.sandbox.choose import open_sandbox
from openmle_gym.sandbox.cores import claim
from openmle_gym.sandbox.weights import for_task
from openmle_gym.task import Task


@contextmanager
def local_sandbox(
    compute: Compute,
    task: Task,
    hidden: tuple[Path, ...],
    trusted: bool,
    *,
    programs: Iterable[str],
    held: int,
) -> Iterator[tuple[Sandbox, int]]:
    """Open a sandbox here for these programs. Yield it, and the bytes of memory that an execution may use.

    `hidden` are the user's files, and `held` is the bytes of data that this process holds.
    """
    confinement = compute.confinement(for_task(task), hidden)
    with ExitStack() as stack:
        confinement, gpus = prepare_here(confinement, compute, task, programs, stack, trusted=trusted)
        shape = divide(compute.model_copy(update={"workers": 1}), [this_machine(len(gpus))], held)
        sandbox = stack.enter_context(closing(open_sandbox(confinement, claim(stack, shape.cores), gpus)))
        cuda.prove(sandbox)
        yield sandbox, shape.memory
