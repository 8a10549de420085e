"""Get what a job needs to its worker's machine, once for each machine."""

import asyncio
import itertools
import uuid
from collections import defaultdict
from typing import Any

from openmle_evo.workers import data_transfer, feature_transfer
from openmle_evo.workers.cluster import Cluster
from openmle_evo.workers.feature_transfer import Machine
from openmle_gym.dataset import Dataset
from openmle_gym.loading.load import restore


class Delivery:
    """Sends datasets and features. `references` are the datasets in Ray's object store, by fingerprint."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.references: dict[str, data_transfer.DatasetRef] = {}
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._restoring = asyncio.Lock()

    async def dataset(
        self, actor: Any, node: str, dataset: Dataset, *, thorough: bool
    ) -> data_transfer.DatasetRef:
        """Get the dataset to the worker.

        Side files lie in caches, which may be deleted at any time. `thorough` looks for every one.
        """
        name = dataset.fingerprint
        if name not in self.references:
            self.references[name] = data_transfer.put(dataset, remote=not self._cluster.private)
        reference = self.references[name]
        await data_transfer.send_tables(actor, dataset, self._locks[node])
        count = len(dataset.files) if thorough else None
        if not reference.shipped:
            if thorough or not all(path.exists() for path in itertools.islice(dataset.files.values(), 1)):
                await self._restore(dataset)
        elif not await actor.has_files.remote(name, count):
            async with self._locks[node]:
                if not await actor.has_files.remote(name, count):
                    await self._restore(dataset)
                    delivery, batches = uuid.uuid4().hex, data_transfer.batches(dataset)
                    while (batch := await asyncio.to_thread(next, batches, None)) is not None:
                        await actor.take_files.remote(name, delivery, batch)
        return reference

    async def _restore(self, dataset: Dataset) -> None:
        async with self._restoring:
            await asyncio.to_thread(restore, dataset)

    async def features(self, features: tuple[str, ...], node: str, source: Machine, target: Machine) -> None:
        """Copy features to or from a node. The private node has the driver's own cache."""
        for key in () if self._cluster.private else features:
            async with self._locks[node]:
                await feature_transfer.copy(key, source, target)
