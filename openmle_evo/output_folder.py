"""The output folder: the names of its files, what kind of output it holds, and its lock."""

import fcntl
import json
import shutil
import time
from collections.abc import Collection
from pathlib import Path
from typing import IO, Literal

import psutil

from openmle_gym.errors import InputError

JOURNAL = "journal.sqlite"
BEST = "best.py"
SUBMISSION = "submission.csv"
MODELS = "models"
INBOX = "inbox"
REPORT = "report.html"
FINDINGS = "report.json"
LOG = "log.txt"
SIDE_FILES = "side_files"
BATCH = "batch.json"
RESULTS = "results.csv"
TUNING = "tuning.json"
HARNESS = "harness.toml"
RUNS = "runs"
"""In a tuning: holds a batch for each stage."""
LOCK = ".lock"
NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "lustre", "gpfs", "ceph", "beegfs", "9p", "fuse", "virtiofs")


OutputKind = Literal["run", "batch", "ablation", "tuning"]


def kind_of(folder: Path) -> OutputKind | None:
    """Tell what a command wrote to this folder, if any did."""
    if (folder / JOURNAL).is_file():
        return "run"
    if (folder / BATCH).is_file():
        return "ablation" if json.loads((folder / BATCH).read_bytes()).get("contrasts") else "batch"
    return "tuning" if (folder / TUNING).is_file() else None


def refuse_to_overwrite(folder: Path) -> None:
    """Raise `InputError` if a new run in this folder would overwrite anything."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file; --out needs a folder.")
    if kind_of(folder):
        raise InputError(f"{folder} already holds a run. Use `openmle resume {folder}`, or another --out.")
    for name in (BEST, SUBMISSION, REPORT, MODELS, INBOX):
        if (folder / name).exists():
            raise InputError(f"{folder / name} exists and would be overwritten. Choose another --out.")


def discard(folder: Path, found: Collection[Path] | None) -> None:
    """Undo the start of a run that never made a move. `found` is what the folder held, if it was there."""
    if found is None:
        shutil.rmtree(folder)
        return
    for path in {folder / name for name in (JOURNAL, SUBMISSION, REPORT, LOG, LOCK)} - {*found}:
        path.unlink(missing_ok=True)
    if folder / SIDE_FILES not in found:
        shutil.rmtree(folder / SIDE_FILES, ignore_errors=True)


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
    """Whether the folder is on a network file system."""
    mounts = [m for m in psutil.disk_partitions(all=True) if folder.resolve().is_relative_to(m.mountpoint)]
    nearest = max(reversed(mounts), key=lambda mount: len(mount.mountpoint), default=None)
    return nearest is not None and nearest.fstype.startswith(NETWORK_FILE_SYSTEMS)


def _acquire(file: IO[str], mode: int) -> bool:
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
