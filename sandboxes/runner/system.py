"""The parts of the system, beside Python's installation, that a confined program may use."""

from pathlib import Path

FILES = (
    *("/bin", "/lib", "/lib64", "/sbin", "/usr/sbin", "/etc/ld.so.cache", "/etc/alternatives"),
    *("/usr/share/zoneinfo", "/sys/devices/system"),
)
DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
DRIVERS = ("usr/local/cuda*", "usr/local/nvidia", "usr/lib64-nvidia")
"""Where else a GPU driver may be. Containers, Kubernetes and Colab put it outside the usual folders."""
GPU_FILES = ("sys/bus/pci", "sys/devices", "sys/module", *DRIVERS)
GPU_DEVICES = ("dev/nvidia*", "dev/dxg")


def matching(*patterns: str) -> list[Path]:
    return [path for pattern in patterns for path in Path("/").glob(pattern)]


def files(gpus: bool) -> list[Path]:
    return [*map(Path, FILES), *(matching(*GPU_FILES) if gpus else ())]


def devices(gpus: bool) -> list[Path]:
    return [*map(Path, DEVICES), *(matching(*GPU_DEVICES) if gpus else ())]
