"""Find this machine's NVIDIA GPUs, and claim those that nobody is using."""

import os
import subprocess
from contextlib import ExitStack
from dataclasses import dataclass

from openmle_gym.sandbox.cores import lock
from openmle_gym.system.logs import logger
from openmle_gym.system.paths import cache

QUERY = (
    "nvidia-smi",
    "--query-gpu=index,uuid,memory.used,utilization.gpu,name",
    "--format=csv,noheader,nounits",
)
SECONDS = 20
BUSY_MIB, BUSY_PERCENT = 2048, 30
"""A GPU is busy from this much memory in use, or this much load. A desktop takes less."""


@dataclass(frozen=True)
class Gpu:
    """`id` is a UUID, which CUDA and Docker both take. They may number the devices differently."""

    id: str
    name: str
    busy: bool = False


def visible() -> list[Gpu]:
    """List the GPUs that `CUDA_VISIBLE_DEVICES` allows. If nvidia-smi fails, say so, and list none."""
    try:
        listing = subprocess.run(QUERY, capture_output=True, text=True, timeout=SECONDS, check=True).stdout
    except OSError:
        return []
    except (subprocess.CalledProcessError, subprocess.TimeoutExpired) as error:
        said = f"{error.stdout}{error.stderr}" if isinstance(error, subprocess.CalledProcessError) else ""
        why = said.strip().partition("\n")[0].rstrip(".") or "no answer"
        logger.info(f"Not using GPUs: nvidia-smi fails: {why}.")
        return []
    return among(listing, os.environ.get("CUDA_VISIBLE_DEVICES"))


def among(listing: str, allowed: str | None) -> list[Gpu]:
    """Read the answer to `QUERY`, and select from it as CUDA does: up to the first invalid entry."""
    rows = (line.split(", ", 4) for line in listing.splitlines())
    found = {
        index: Gpu(uuid, name, _number(used) >= BUSY_MIB or _number(load) >= BUSY_PERCENT)
        for index, uuid, used, load, name in (row for row in rows if len(row) == 5)
    }
    if allowed is None:
        return list(found.values())
    chosen: list[Gpu] = []
    for entry in map(str.strip, allowed.split(",")):
        named = [gpu for index, gpu in found.items() if entry == index or _abbreviates(entry, gpu.id)]
        if entry.startswith("MIG-"):  # The listing has only whole GPUs.
            named = [Gpu(entry, "MIG device")]
        if len(named) != 1:
            break
        chosen += named
    return list(dict.fromkeys(chosen))


def claim(stack: ExitStack, most: int | None = None) -> list[str]:
    """Claim free GPUs until the stack closes, and return their ids.

    Another command's claim counts as use, since its GPU looks idle between executions.
    """
    ids: list[str] = []
    for gpu in visible():
        if not gpu.busy and len(ids) != most and lock(stack, cache("gpus") / gpu.id.replace("/", "-")):
            ids.append(gpu.id)
    return ids


def _abbreviates(entry: str, uuid: str) -> bool:
    return entry.startswith("GPU-") and uuid.startswith(entry)


def _number(cell: str) -> int:
    """A figure that the device does not report, such as [N/A], counts as 0."""
    return int(cell) if cell.isdigit() else 0
