"""The runner's command line and the programs' environment variables, which all backends share."""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from openmle_gym.sandbox.cores import ANY

SHARED = "/openmle"
WEIGHTS = "/weights"
ON_DISK, IN_MEMORY = ("/sandbox", "/tmp"), "/dev/shm"
THREAD_VARIABLES = (
    "LOKY_MAX_CPU_COUNT",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "POLARS_MAX_THREADS",
    "PYTHON_CPU_COUNT",
    "RAYON_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
# macOS cannot safely fork a process that has loaded its system frameworks.
FRESH_PROCESSES = sys.platform != "linux"


@dataclass(frozen=True)
class Layout:
    """A sandbox's cores, GPUs, pretrained models and folders.

    Paths are as the runner sees them. The defaults are for namespaces. `confined` says that it is process 1.
    """

    cores: Sequence[int]
    gpus: Sequence[str]
    models: Sequence[str]
    confined: bool = True
    shared: str = SHARED
    weights: str = WEIGHTS
    writable: Sequence[str] = (*ON_DISK, IN_MEMORY)
    preload: bool = True
    """Whether the runner imports the libraries before its first program."""

    @property
    def pinned(self) -> list[int]:
        """The cores to which programs are kept. With none, the kernel chooses."""
        return [] if ANY in self.cores else list(self.cores)

    @property
    def threads(self) -> int:
        """The most threads that a program may have."""
        return 512 + 64 * len(self.cores)

    def arguments(self) -> list[str]:
        """Return the Python arguments that start the runner. The working folder must be `shared`."""
        fresh = FRESH_PROCESSES and not self.confined
        plan = {
            "writable": list(self.writable),
            "confined": self.confined,
            "cores": [] if fresh else self.pinned,
            "threads": self.threads,
            "preload": self.preload,
            "torch": bool(self.gpus or self.models) and not fresh,
            "fresh": fresh,
        }
        return ["-m", "runner", json.dumps(plan)]

    def variables(self) -> dict[str, str]:
        work, temporary, *_ = self.writable
        return dict.fromkeys(THREAD_VARIABLES, str(len(self.cores))) | {
            "CUDA_VISIBLE_DEVICES": ",".join(self.gpus),
            "DATA_DIR": f"{work}/input",
            "GOMP_SPINCOUNT": "2000",  # Threads that spin for long stall each other on a busy machine.
            "HF_HUB_CACHE": self.weights,
            "HF_HUB_OFFLINE": "1",
            "HOME": temporary,
            "LANG": "C.UTF-8",
            # The values that glibc adapts to in a long process. Below them, arrays cost no page faults.
            "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
            "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
            "MPLBACKEND": "Agg",
            "PYTHONHASHSEED": "0",
            "PYTHONUNBUFFERED": "1",
            "TMPDIR": temporary,
            "USER": "sandbox",
        }
