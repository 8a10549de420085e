import asyncio
import gc
import os
import pickle
import shutil

import numpy as np
import pytest

from openmle_evo.settings.search import Compute
from openmle_evo.workers import mapped_tables
from openmle_evo.workers.cluster import Cluster
from openmle_evo.workers.mapped_tables import arrived, filled, mapped, receive
from openmle_gym.rows import Split
from openmle_gym.sandbox.base import Limits, SandboxSettings
from tests.gym.samples import frame, load_table, staged

ECHO = """import pandas as pd
test = pd.read_csv("input/test.csv")
test.assign(y=test["x"])[["id", "y"]].to_csv("submission.csv", index=False)
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The cache's folder of tables, in which even small ones are mapped."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(mapped_tables, "MAPPED_FROM_BYTES", 0)
    monkeypatch.setattr(mapped_tables, "PIECE_BYTES", 1000)
    mapped_tables._checked.cache_clear()
    return tmp_path / "cache/openmle/tables"


@pytest.fixture
def dataset(tmp_path):
    return load_table(tmp_path, frame(y=np.arange(120) / 7), test=frame(9, seed=1).drop(columns="y"))


def test_the_driver_and_a_worker_see_the_same_rows_without_copies(folder, dataset):
    shared = mapped(dataset)
    sent = pickle.dumps((shared.outline(), shared.layout))
    assert dataset.y_true.tobytes() not in sent
    assert staged(shared) == staged(filled(*pickle.loads(sent))) == staged(dataset)
    content = np.frombuffer(shared.content, np.uint8)
    assert np.shares_memory(shared.y_true, content)
    assert np.shares_memory(shared.features["x"].to_numpy(), content)


@pytest.mark.parametrize(
    "damage", [None, lambda old: b"", lambda old: old[:-64], lambda old: bytes(len(old))]
)
def test_a_file_that_is_deleted_or_damaged_can_be_sent_again(folder, dataset, damage):
    shared = mapped(dataset)
    path = folder / shared.layout.name
    path.unlink()
    if damage:
        path.write_bytes(damage(shared.content[:]))
    for piece in shared.pieces():
        assert not arrived(path.name)
        receive(path.name, "delivery", piece)
    assert arrived(path.name)
    assert staged(filled(shared.outline(), shared.layout)) == staged(dataset)


def test_files_go_when_they_are_no_longer_used(folder, dataset):
    folder.mkdir(parents=True)
    for name in ("stale", "recent"):
        (folder / name).touch()
    os.utime(folder / "stale", (0, 0))
    shared = mapped(dataset)
    assert {path.name for path in folder.iterdir()} == {"recent", shared.layout.name}
    del shared
    gc.collect()
    assert [path.name for path in folder.iterdir()] == ["recent"]


def test_a_dataset_stays_in_memory_if_the_file_cannot_be_written(folder, dataset):
    folder.parent.mkdir(parents=True, exist_ok=True)
    folder.touch()
    assert mapped(dataset) is dataset


@pytest.mark.slow
def test_a_worker_whose_node_lacks_the_file_gets_it(folder, dataset):
    shared, split = mapped(dataset), Split(np.arange(100), dataset.test)
    shutil.rmtree(folder)

    async def work(cluster):
        from openmle_evo.workers.pool import Pool

        async with Pool(cluster, Compute(workers=1), SandboxSettings(backend="local")) as pool:
            return await pool.run(ECHO, shared, split, Limits(seconds=60, memory=2 << 30), 0)

    with Cluster(None) as cluster:
        result = asyncio.run(work(cluster))
    assert result.predictions.tolist() == dataset.features["x"][120:].to_pylist()
    assert (folder / shared.layout.name).exists()
