"""A private Ray node that lives as long as its standard input stays open.

Run as a process of its own, it prints its address, and takes everything down when its owner exits, however
that happens. It is built from Ray's `Node` because `ray.init` and `ray start` always launch an API server
that costs seconds and queries cloud metadata addresses, even with usage statistics off.
"""

import contextlib
import ctypes
import json
import select
import shutil
import signal
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import psutil
from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
from ray._private.node import Node
from ray._private.parameter import RayParams
from ray._private.ray_constants import OBJECT_STORE_MINIMUM_MEMORY_BYTES
from ray._private.utils import estimate_available_memory, get_shared_memory_bytes

from openmle_gym.sandbox.cores import allotted
from openmle_gym.system import cgroups

PR_SET_CHILD_SUBREAPER = 36
STORE_BYTES = 1 << 30


class LeanNode(Node):
    """A Ray node without the API server."""

    def start_api_server(self, **_: object) -> None:
        pass


def serve(options: dict[str, Any]) -> None:
    """Run a node until its owner exits. `options` are Ray's; with `gcs_address` it joins that cluster."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    if sys.platform == "linux":  # Adopt orphans, so that the end finds every process.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    folder = tempfile.mkdtemp(prefix="openmle-", dir="/tmp")  # Ray's socket paths must be short.
    spill = tempfile.mkdtemp(prefix="openmle-")
    try:
        ensure_token_if_auth_enabled()
        parameters = RayParams(
            temp_dir=folder,
            no_monitor=True,
            include_log_monitor=False,  # type: ignore[arg-type]
            include_dashboard=False,
            **allotment(spill) | options,
        )
        node = LeanNode(parameters, head="gcs_address" not in options, shutdown_at_exit=False)
        print(node.gcs_address, flush=True)
        alive: Callable[[], bool] = node.remaining_processes_alive
        while alive() and not select.select([sys.stdin], [], [], 1.0)[0]:
            pass
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        while children := psutil.Process().children():
            for child in children:
                with contextlib.suppress(psutil.NoSuchProcess):
                    child.kill()
            psutil.wait_procs(children)
        for path in (folder, spill):
            shutil.rmtree(path, ignore_errors=True)


def allotment(spill: str) -> dict[str, Any]:
    """Give Ray's options for what this process may use. Ray sees a container's limits, but not a job's."""
    memory = int(min(estimate_available_memory(), cgroups.free_memory()))  # type: ignore[no-untyped-call]
    store = max(min(STORE_BYTES, memory // 4), OBJECT_STORE_MINIMUM_MEMORY_BYTES)
    if memory <= store:
        raise MemoryError(f"only {memory >> 20} MB are free")
    # Docker's /dev/shm has 64 MB by default.
    in_memory = sys.platform == "linux" and get_shared_memory_bytes() >= store  # type: ignore[no-untyped-call]
    return {
        "num_cpus": len(allotted()),
        "memory": memory - store,
        "object_store_memory": store,
        "object_spilling_directory": spill,
        "plasma_directory": None if in_memory else spill,
    }


if __name__ == "__main__":
    serve(json.loads(sys.argv[1]))
