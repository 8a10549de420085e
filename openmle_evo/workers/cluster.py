"""This process's connection to Ray: to a private node that it starts, or to the user's cluster."""

import asyncio
import json
import logging
import operator
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from typing import Any

from openmle_evo.settings.search import Compute
from openmle_evo.workers.demand import Demand
from openmle_gym.errors import InfrastructureError, InputError
from openmle_gym.sandbox import gpus
from openmle_gym.system.environ import NO_TELEMETRY, library_environment
from openmle_gym.system.logs import logger

# Ray reads these when it is imported.
EVERYWHERE = {
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",
}
PRIVATE = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this is what keeps Ray on loopback.
    "RAY_AUTH_MODE": "token",
    "RAY_enable_metrics_collection": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_memory_monitor_refresh_ms": "0",  # The sandboxes limit memory, and blame the right program.
    "RAY_local_fs_capacity_threshold": "1",  # Else a disk that is 95% full is refused, however large.
    "RAY_prestart_worker_first_driver": "0",  # Else a process starts for every core.
    "RAY_worker_niceness": "0",  # Programs have time limits, so they must not yield to everything else.
    "RAY_raylet_client_connect_timeout_milliseconds": "20",  # Ray's default sleeps a second, twice.
    "RAY_raylet_client_num_connect_attempts": "1000",
}
CONNECT_SECONDS = 10
MACHINE_SECONDS = 900
"""How long a cluster may take to get its first machine. A cloud needs minutes to start one."""


def start_node(**options: Any) -> subprocess.Popen[bytes]:
    """Start a private node (ray_head.py), in a session of its own so that Ctrl-C reaches only its owner."""
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "openmle_evo.workers.ray_head", json.dumps(options)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | NO_TELEMETRY | EVERYWHERE | PRIVATE,
        start_new_session=True,
    )


def stop_node(node: subprocess.Popen[bytes]) -> None:
    node.terminate()
    node.communicate()


class Cluster:
    """A connection to Ray, as a context manager. With no `address` it starts a private node.

    Entering returns at once, so that a private node starts while the caller does other work.

    Ray allows a process one connection at a time. Leaving restores the process's environment.
    """

    def __init__(self, address: str | None = None) -> None:
        self.address = address
        self._node: subprocess.Popen[bytes] | None = None
        self._connected = False
        self._unavailable: dict[str, int] = {}
        """By node, the GPUs that others had reserved from Ray."""
        self.claimed: list[str] | None = None
        """The ids of this machine's GPUs that were claimed. Ray has no say in these."""

    def __enter__(self) -> "Cluster":
        with ExitStack() as stack:
            stack.callback(_reconfigure_ray)
            stack.enter_context(library_environment(**EVERYWHERE, **(PRIVATE if self.private else {})))
            self._node = start_node() if self.private else None
            stack.callback(self._stop)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def private(self) -> bool:
        return self.address is None

    @property
    def died(self) -> bool:
        return self._node is not None and self._node.poll() is not None

    async def connect(self) -> None:
        """Connect to Ray, first restarting the private node if it has died."""
        import ray

        if self._connected and not self.died:
            return
        # Otherwise Ray prints pages to stdout when a worker dies.
        ray._private.worker._worker_logs_enabled = False
        _reconfigure_ray()
        if self.died:
            self._stop()
            self._node = start_node()
        address = await (self._private_address() if self.address is None else _reachable(self.address))
        try:
            await asyncio.to_thread(ray.init, address, log_to_driver=False, logging_level=logging.ERROR)
        except Exception as error:  # Ray raises many kinds: for a wrong token, version or address.
            cause = " ".join(str(error).split())
            kind = InfrastructureError if self.private else InputError
            raise kind(f"Cannot connect to Ray at {address}: {cause}") from error
        self._connected = True

    async def wait_for_machine(self, compute: Compute, seconds: float | None = None) -> None:
        """If no machine of a cluster has room for a worker, ask for one, and wait for at most `seconds`."""
        size = cores, devices, memory = (
            compute.cpus_per_run or 1,
            compute.gpus_per_run or 0,
            compute.memory or 0,
        )

        def found() -> bool:
            return any(all(map(operator.ge, machine, size)) for machine in self.machines())

        if self.private:
            return
        await self.connect()
        if await asyncio.to_thread(found):
            return
        sizes = {"{} core(s)": cores, "{} GPU(s)": devices, "{:.1f} GB": memory / 1e9}
        wanted = " and ".join(form.format(number) for form, number in sizes.items() if number)
        logger.info(f"No machine in the cluster offers {wanted}. Waiting for one to join.")
        seconds = min(seconds or MACHINE_SECONDS, MACHINE_SECONDS)
        demand, deadline = Demand(*size), time.monotonic() + seconds
        try:
            while not await asyncio.to_thread(found):
                if time.monotonic() > deadline:
                    hint = "add one with ray start --address, or see from ray status why none was added"
                    raise InputError(f"No machine with {wanted} joined the cluster in {seconds:.0f} s.", hint)
                demand.ask(1)
                await asyncio.sleep(0.5)
        finally:
            demand.ask(0)

    def has_gpus(self) -> bool:
        """Whether there is a GPU, free or not. Call it outside an event loop."""
        if self.private:
            return bool(gpus.visible())
        asyncio.run(self.connect())
        return any(count for _, count, _ in self.machines())

    def keep_to_free_gpus(self, most: int | None = None) -> None:
        """Have `machines` count only the GPUs that are free now, and on a cluster those that join later."""
        if self.private:
            self.claimed = gpus.claim(self._stack, most)
            return
        from ray._private.state import available_resources_per_node

        free = available_resources_per_node()  # type: ignore[no-untyped-call]
        self._unavailable = {
            node: int(offer.get("GPU", 0)) - int(free[node].get("GPU", 0))
            for node, offer in _offers().items()
            if node in free
        }

    def machines(self) -> list[tuple[int, int, int]]:
        """Cores, GPUs and bytes of memory on each live node that offers cores."""
        machines = []
        for node, offer in _offers().items():
            count = int(offer.get("GPU", 0)) - self._unavailable.get(node, 0)
            count = count if self.claimed is None else len(self.claimed)
            machines.append((int(offer["CPU"]), count, int(offer["memory"])))
        return machines

    def _stop(self) -> None:
        self._connected = False
        if "ray" in sys.modules:
            sys.modules["ray"].shutdown()
        if self._node:
            stop_node(self._node)

    async def _private_address(self) -> str:
        assert self._node and self._node.stdout and self._node.stderr
        printed = asyncio.Event()
        asyncio.get_running_loop().add_reader(self._node.stdout, printed.set)
        try:
            await printed.wait()
        finally:
            asyncio.get_running_loop().remove_reader(self._node.stdout)
        if address := self._node.stdout.readline().decode().strip():
            return address
        lines = self._node.stderr.read().decode(errors="replace").strip().splitlines()
        raise InfrastructureError(f"Ray did not start: {lines[-1] if lines else 'it was killed'}")


def _offers() -> dict[str, dict[str, float]]:
    """Give the resources of each live node that offers cores, by its id."""
    import ray

    nodes = [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]
    return {node["NodeID"]: node["Resources"] for node in nodes if node["Resources"].get("CPU", 0) >= 1}


def _reconfigure_ray() -> None:
    """Have Ray read the environment again, which it does by itself only when it is imported."""
    if ray := sys.modules.get("ray"):
        constants = ray._private.ray_constants
        constants.ENABLE_RAY_CLUSTER = constants.env_bool(
            constants.ENABLE_RAY_CLUSTERS_ENV_VAR, not constants.IS_WINDOWS_OR_OSX
        )
        ray._raylet.Config.initialize("")


async def _reachable(address: str) -> str:
    """Check that the address answers. Ray itself would try a dead one for minutes."""
    if address == "auto":
        return address
    host, _, port = address.rpartition(":")
    if "://" in host or not port.isdigit():
        raise InputError(f"--ray-address takes the head node's HOST:PORT, or auto, not {address!r}.")
    try:
        _, writer = await asyncio.wait_for(
            asyncio.open_connection(host.strip("[]"), int(port)), CONNECT_SECONDS
        )
    except (OSError, OverflowError) as error:
        raise InputError(f"No Ray cluster answers at {address}: {str(error) or 'timed out'}.") from error
    writer.close()
    return address
