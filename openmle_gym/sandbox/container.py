"""The `docker` backend: the runner in a Docker container."""

import os
import socket
import stat
import struct
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError
from docker.types import DeviceRequest, LogConfig, Mount

from openmle_gym.errors import SandboxError
from openmle_gym.sandbox import image, weights
from openmle_gym.sandbox.base import Limits, SandboxSettings
from openmle_gym.sandbox.cores import ANY
from openmle_gym.sandbox.layout import IN_MEMORY, ON_DISK, Layout
from openmle_gym.sandbox.scratch import Scratch, publish

FRAME, STDOUT = struct.Struct(">BxxxL"), 1
# The runner enforces a program's limit; the engine's is a backstop, with room for the warm parent.
HEADROOM = 1 << 30


class Container:
    """A `Runner` in a container. It ends and is removed when its stdin closes, as when its owner dies."""

    def __init__(self, settings: SandboxSettings, scratch: Scratch, layout: Layout) -> None:
        self._frames = bytearray()
        self._errors = b""
        self._memory = 0
        with image.engine() as client:
            _remove_abandoned(client)
            machine = client.info()
            # NVIDIA's hook adds the devices unknown to the engine, so an update would take them away.
            self._limits_memory = machine["MemoryLimit"] and not layout.gpus
            options = _options(client, machine, settings, scratch, layout)
            self._id = client.api.create_container(**options)["Id"]
            try:
                streams = dict.fromkeys(("stdin", "stdout", "stderr", "stream"), 1)
                attached = client.api.attach_socket(self._id, streams)
                with closing(attached._response):  # The SDK leaves closing this to the collector.
                    self._socket = socket.socket(fileno=os.dup(attached.fileno()))
                self._socket.setblocking(True)
                client.api.start(self._id)
            except BaseException:
                self._remove()
                raise

    def fileno(self) -> int:
        return self._socket.fileno()

    def receive(self) -> bytes:
        if not (data := self._socket.recv(1 << 18)):
            lines = self._errors.decode(errors="replace").strip().splitlines()
            raise SandboxError(
                f"the container ended: {lines[-1] if lines else 'it or its engine was stopped'}"
            )
        self._frames += data
        output = bytearray()
        while len(self._frames) >= FRAME.size:
            stream, size = FRAME.unpack_from(self._frames)
            if len(self._frames) < (end := FRAME.size + size):
                break
            if stream == STDOUT:
                output += self._frames[FRAME.size : end]
            else:
                self._errors = self._errors[-1000:] + self._frames[FRAME.size : end]
            del self._frames[:end]
        return bytes(output)

    def send(self, data: bytes) -> None:
        self._socket.sendall(data)

    def expect(self, inputs: Path, limits: Limits) -> None:
        # An open folder is taken to hold open files, since going through 100,000 takes a second.
        if not inputs.stat().st_mode & stat.S_IROTH:
            publish(inputs)
        if self._limits_memory and limits.memory != self._memory:
            self._memory = limits.memory
            most = limits.memory + HEADROOM
            with image.engine() as client:
                client.api.update_container(self._id, mem_limit=most, memswap_limit=most)

    def stop(self) -> None:
        self._socket.close()
        self._remove()

    def _remove(self) -> None:
        with suppress(SandboxError), image.engine() as client:
            client.api.remove_container(self._id, force=True, v=True)


def _label() -> str:
    return f"openmle.{os.getuid()}.{socket.gethostname()}"


def _remove_abandoned(client: docker.DockerClient) -> None:
    """Remove containers whose owner died before starting them, which would stay for ever."""
    for found in client.api.containers(all=True, filters={"label": _label()}):
        if not Path(found["Labels"][_label()]).exists():
            with suppress(APIError):
                client.api.remove_container(found["Id"], force=True, v=True)


def _options(
    client: docker.DockerClient,
    machine: dict[str, Any],
    settings: SandboxSettings,
    scratch: Scratch,
    layout: Layout,
) -> dict[str, Any]:
    chosen = image.find(client, settings)
    withheld = image.survey(client, chosen).withheld
    gpus = list(layout.gpus)
    # An engine in a virtual machine has CPU numbers of its own, and a container numbers its GPUs from 0.
    cores, pinned = layout.cores, ANY not in layout.cores
    if pinned and _in_vm(machine):
        cores = sorted({core % machine["NCPU"] for core in cores})
    layout = replace(layout, cores=cores, gpus=[str(number) for number in range(len(gpus))])

    mounts = {layout.shared: str(scratch.shared)} | weights.mounts(layout)
    mounts |= {path: os.devnull for path, is_folder in withheld.items() if not is_folder}
    # The image's volumes and the message queues would be writable, and would outlast a program.
    covered = [*(chosen.attrs["Config"].get("Volumes") or ()), "/dev/mqueue"]
    covered += [path for path, is_folder in withheld.items() if is_folder]
    binds = [Mount(inside, outside, "bind", read_only=True) for inside, outside in mounts.items()]
    binds += [
        Mount(inside, str(path), "bind") for inside, path in zip(ON_DISK, scratch.writable, strict=True)
    ]
    writable = f"rw,exec,mode=1777,size={machine['MemTotal']}"
    host = client.api.create_host_config(
        auto_remove=True,
        cap_drop=["ALL"],
        cpuset_cpus=",".join(map(str, cores)) if pinned and machine["CPUSet"] else None,
        device_requests=[DeviceRequest(device_ids=gpus, capabilities=[["gpu"]])] if gpus else None,
        init=False,
        ipc_mode="private",
        log_config=LogConfig(type="none"),
        mounts=binds,
        network_mode="none",
        oom_score_adj=1000,
        pids_limit=2 * layout.threads,
        read_only=True,
        security_opt=["no-new-privileges"],
        sysctls={"net.ipv4.tcp_max_tw_buckets": "0"},
        tmpfs=dict.fromkeys(covered, "ro") | {IN_MEMORY: writable},
    )
    return {
        "image": chosen.id,
        "entrypoint": ["python3", *layout.arguments()],
        "environment": layout.variables() | ({} if gpus else {"NVIDIA_VISIBLE_DEVICES": "void"}),
        "healthcheck": {"test": ["NONE"]},
        "host_config": host,
        "hostname": "sandbox",
        "labels": {_label(): str(scratch.folder)},
        "stdin_open": True,
        "use_config_proxy": False,
        "user": image.NOBODY,
        "working_dir": layout.shared,
    }


def _in_vm(machine: dict[str, Any]) -> bool:
    return bool(machine["KernelVersion"] != os.uname().release)
