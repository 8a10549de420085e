"""The run folder: its files, its lock, and writing to it safely."""

import fcntl
import os
import shutil
import time
from pathlib import Path
from typing import IO

import psutil

from openmle_gym.errors import InputError

JOURNAL = "journal.sqlite"
BEST = "best.py"
SUBMISSION = "submission.csv"
REPORT = "report.html"
BATCH = "batch.json"
TUNING = "tuning.json"
HARNESS = "harness.toml"
RUNS = "runs"
"""In a tuning: holds a batch for each stage."""
LOCK = ".lock"
NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "lustre", "gpfs", "ceph", "beegfs", "9p", "fuse", "virtiofs")


def holds_a_run(folder: Path) -> bool:
    return any((folder / name).exists() for name in (JOURNAL, BATCH, TUNING))


def refuse_to_overwrite(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; --out needs a folder.")
    if holds_a_run(folder):
        raise InputError(f"{folder} already holds a run. Use `openmle resume {folder}`, or another --out.")
    for name in (BEST, SUBMISSION, REPORT):
        if (folder / name).exists():
            raise InputError(f"{folder / name} exists and would be overwritten. Choose another --out.")


def discard(folder: Path, whole: bool) -> None:
    """Undo the start of a run that never made a move. `whole` removes the folder too."""
    for name in (JOURNAL, SUBMISSION, REPORT, LOCK):
        (folder / name).unlink(missing_ok=True)
    if whole:
        shutil.rmtree(folder)


def replace(path: Path, content: bytes) -> None:
    """Readers see the old content or the new, whatever happens to this process or the disk."""
    draft = path.with_name(f".{path.name}.new")
    with draft.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def lock(folder: Path) -> IO[str]:
    """Become the folder's only driver, until the returned file is closed or the process ends."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        file = (folder / LOCK).open("a")
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from error
    for _ in range(10):  # `is_locked` holds the lock for an instant.
        if _acquire(file, fcntl.LOCK_EX):
            return file
        time.sleep(0.05)
    file.close()
    raise InputError(f"Another process is already running {folder}.")


def is_locked(folder: Path) -> bool:
    if not (folder / LOCK).exists():
        return False
    with (folder / LOCK).open() as file:
        return not _acquire(file, fcntl.LOCK_SH)


def on_network(folder: Path) -> bool:
    mounts = [m for m in psutil.disk_partitions(all=True) if folder.resolve().is_relative_to(m.mountpoint)]
    nearest = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    return nearest is not None and nearest.fstype.startswith(NETWORK_FILE_SYSTEMS)


def _acquire(file: IO[str], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
