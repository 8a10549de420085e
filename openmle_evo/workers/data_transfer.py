"""How a task's data gets to workers that share no file system with the driver.

Small tables travel through Ray's object store, and large ones as a file (mapped_tables.py). Side files
are sent in pieces, once to each node, and stay in its cache under the data's fingerprint.
"""

import asyncio
import shutil
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray

from openmle_evo.workers import mapped_tables
from openmle_evo.workers.mapped_tables import MappedDataset
from openmle_gym.dataset import Dataset
from openmle_gym.system.paths import cache

BATCH_BYTES = 32 << 20

Piece = tuple[int, bytes]
"""The next bytes of the file with this number."""


@dataclass(frozen=True)
class DatasetRef:
    """A dataset in Ray's object store, which a worker fetches only if it does not have it yet."""

    fingerprint: str
    dataset: Any
    shipped: bool
    layout: Any = None
    """For a mapped dataset, its `Layout` in the store, which has only its outline."""


def put(dataset: Dataset, *, remote: bool) -> DatasetRef:
    """On the driver: put a dataset into the object store. `remote` workers lack the driver's files."""
    shipped = remote and bool(dataset.files)
    if isinstance(dataset, MappedDataset):
        return DatasetRef(dataset.fingerprint, ray.put(dataset.outline()), shipped, ray.put(dataset.layout))
    return DatasetRef(dataset.fingerprint, ray.put(dataset), shipped)


def get(reference: DatasetRef) -> Dataset:
    """On a worker: fetch a dataset whose tables and side files have been sent."""
    dataset: Dataset = ray.get(reference.dataset)
    if reference.layout is not None:
        dataset = mapped_tables.filled(dataset, ray.get(reference.layout))
    # Without their origin: it is for the driver to make lost copies again.
    return replace(dataset, files=_copies(dataset) if reference.shipped else dict(dataset.files))


async def send_tables(actor: Any, dataset: Dataset, node: asyncio.Lock) -> None:
    """On the driver: send a mapped dataset's file to a worker, unless its node has it."""
    if not isinstance(dataset, MappedDataset) or await actor.has_tables.remote(dataset.layout.name):
        return
    async with node:
        if not await actor.has_tables.remote(dataset.layout.name):
            delivery = uuid.uuid4().hex
            for piece in dataset.pieces():
                await actor.take_tables.remote(dataset.layout.name, delivery, piece)


def batches(dataset: Dataset) -> Iterator[list[Piece]]:
    """On the driver: yield all side files in pieces, then an empty batch that marks the end."""
    batch: list[Piece] = []
    size = 0
    for number, name in enumerate(sorted(dataset.files)):
        with dataset.files[name].open("rb") as file:
            while True:
                batch.append((number, file.read(BATCH_BYTES - size)))
                size += len(batch[-1][1])
                if size < BATCH_BYTES:
                    break
                yield batch
                batch, size = [], 0
    if batch:
        yield batch
    yield []


def receive(fingerprint: str, delivery: str, pieces: list[Piece]) -> None:
    """On a worker: store pieces. Each `delivery` fills its own folder, which is renamed only when whole."""
    folder = _folder(f"{fingerprint}.{delivery}")
    folder.mkdir(exist_ok=True)
    for number, content in pieces:
        with (folder / str(number)).open("ab") as file:
            file.write(content)
    if not pieces:
        if arrived(fingerprint):
            shutil.rmtree(folder)
        else:
            folder.rename(_folder(fingerprint))


def arrived(fingerprint: str, count: int | None = None) -> bool:
    """Whether this node has the files. With fewer than `count`, the folder is removed, to be sent again."""
    folder = _folder(fingerprint)
    if count is not None and sum(1 for _ in folder.glob("*")) < count:
        shutil.rmtree(folder, ignore_errors=True)
    return folder.is_dir()


def _copies(dataset: Dataset) -> dict[str, Path]:
    """Give the paths of this node's copies of the side files, by name."""
    folder = _folder(dataset.fingerprint)
    return {name: folder / str(number) for number, name in enumerate(sorted(dataset.files))}


def _folder(name: str) -> Path:
    return cache("shipped") / name
