"""Side files are found for new rows, named when damaged, and copied again when the cache is deleted."""

import asyncio
import io
import shutil
import zipfile

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from openmle_gym.errors import InputError
from openmle_gym.inference.input_schema import InputSchema
from openmle_gym.inference.new_rows import read_rows
from openmle_gym.loading.load import load
from openmle_gym.source import Source
from tests.gym.inference.test_new_rows import learnt
from tests.gym.samples import save

TRAIN = pd.DataFrame({"id": range(30), "y": ["a", "b"] * 15})
TEST = TRAIN[["id"]][:5]
READER = """
import pandas as pd
from PIL import Image
for part in ("train", "test"):
    for path in pd.read_csv(f"input/{part}.csv")["image"]:
        Image.open(f"input/{path}").load()
pd.read_csv("input/sample_submission.csv").to_csv("submission.csv", index=False)
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    return folder / "openmle"


def png(shade):
    sink = io.BytesIO()
    Image.new("L", (8, 8), shade).save(sink, "PNG")
    return sink.getvalue()


def task(folder, train, test, declared=False, content=png):
    """Training and test rows have the same ids. A test row's file holds 100 more than its id."""
    save(folder / "train.csv", TRAIN), save(folder / "test.csv", TEST)
    for pattern, ids, shift in ((train, TRAIN.id, 0), (test, TEST.id, 100)):
        for id in ids:
            archive, zipped, inside = pattern.format(id=id).partition(".zip/")
            if zipped:
                with zipfile.ZipFile(folder / f"{archive}.zip", "a") as file:
                    file.writestr(inside, content(id + shift))
            else:
                save(folder / archive, content(id + shift))
    if declared:
        save(folder / "task.toml", f'test = "test.csv"\n[files.image]\ntrain = "{train}"\ntest = "{test}"')
    return folder


def shades(rows, folder):
    folder.mkdir()
    rows.stage(folder)
    return [Image.open(folder / path).getpixel((0, 0)) for path in pd.read_csv(folder / "test.csv").image]


@pytest.mark.parametrize(
    ("train", "test", "declared"),
    [
        ("a/{id}/scan.png", "b/{id}/scan.png", True),
        ("a.zip/in/{id}.png", "b.zip/{id}_0.png", True),
        ("train_images/{id}.png", "test_images/{id}.png", False),
        ("train.zip/{id}.png", "test.zip/{id}.png", False),
    ],
)
def test_a_tasks_own_tables_find_their_files_as_in_the_search(tmp_path, train, test, declared):
    folder = task(tmp_path / "task", train, test, declared)
    schema = learnt(folder)[1]
    exported = InputSchema.model_validate_json(schema.model_dump_json())
    assert str(tmp_path) not in schema.model_dump_json()
    assert shades(read_rows(exported, folder / "test.csv"), tmp_path / "1") == list(range(100, 105))
    assert shades(read_rows(exported, folder / "train.csv"), tmp_path / "2") == list(range(30))
    away = read_rows(schema, save(tmp_path / "away" / "new.csv", TEST))
    assert shades(away, tmp_path / "3") == list(range(100, 105)) and "task's own folder" in away.notes[0]


def test_the_tasks_files_do_not_stand_in_for_a_new_tables_missing_one(tmp_path):
    schema = learnt(task(tmp_path / "task", "a/{id}.png", "b/{id}.png", True))[1]
    save(tmp_path / "away" / "0.png", png(7))
    with pytest.raises(InputError, match=r"0 files under .* are named '1'"):
        read_rows(schema, save(tmp_path / "away" / "new.csv", TEST))


@pytest.mark.parametrize("declared", [True, False])
def test_text_files_are_found_for_new_rows(tmp_path, declared):
    task(tmp_path, "train/{id}.txt", "test/{id}.txt", declared, lambda n: f"this is text number {n}")
    dataset, schema = learnt(tmp_path)
    (name,) = dataset.features
    assert read_rows(schema, tmp_path / "test.csv").table[name][0].as_py() == "this is text number 100"
    assert read_rows(schema, save(tmp_path / "new.csv", f"{name}\nword\n")).table[name][0].as_py() == "word"


def test_new_rows_may_be_zipped(tmp_path):
    schema = learnt(task(tmp_path / "task", "a/{id}.png", "b/{id}.png", True))[1]
    with zipfile.ZipFile(tmp_path / "task" / "more.csv.zip", "w") as file:
        file.writestr("more.csv", "id\n3\n")
    assert shades(read_rows(schema, tmp_path / "task" / "more.csv.zip"), tmp_path / "input") == [103]


def cut_off(*numbers):
    return lambda n: png(n)[:45] if n in numbers else png(n)


@pytest.mark.parametrize("decoded", [0, 1000])
def test_unreadable_files_are_counted_and_named_once(tmp_path, monkeypatch, decoded):
    if not decoded:
        monkeypatch.setattr("openmle_gym.loading.unreadable_files.DECODED", 0)
    source = Source(task=str(task(tmp_path, "train.zip/{id}.png", "test/{id}.png", content=cut_off(7, 102))))
    notes = load(source).notes
    assert any("2 of the 35 files" in note and "'7.png', 'test/2.png'" in note for note in notes)
    monkeypatch.setattr("openmle_gym.tables.media.unreadable", None)
    assert load(source).notes == notes


@pytest.mark.parametrize(("damaged", "in_test"), [((7,), False), ((7, 102), True)])
def test_an_unreadable_test_file_is_said_to_get_a_meaningless_prediction(tmp_path, damaged, in_test):
    task(tmp_path, "train/{id}.png", "test/{id}.png", content=cut_off(*damaged))
    (note,) = (note for note in load(Source(task=str(tmp_path))).notes if "cannot be read" in note)
    claims = "1 of the 5 test rows", "still gets a prediction in submission.csv", "means nothing"
    assert [claim in note for claim in claims] == [in_test] * 3


def test_a_task_with_no_readable_file_is_refused(tmp_path):
    task(tmp_path, "train/{id}.png", "test/{id}.png", content=lambda n: f"not an image {n}")
    with pytest.raises(InputError, match="none of the files in 'image' can be read"):
        load(Source(task=str(tmp_path)))


def test_a_new_row_with_an_unreadable_file_gets_no_prediction(tmp_path):
    schema = learnt(task(tmp_path, "train/{id}.png", "test/{id}.png", True, cut_off(102)))[1]
    new = "id,image\n" + "".join(f"{n},test/{n}.png\n" for n in range(1, 4))
    rows = read_rows(schema, save(tmp_path / "new.csv", new))
    assert len(rows.table) == 2 and "1 of 3 rows" in rows.notes[0] and "'test/2.png'" in rows.notes[0]
    assert rows.answer(np.array([0.25, 0.5])).to_pydict() == {"id": ["1", "2", "3"], "y": [0.25, None, 0.5]}
    with pytest.raises(InputError, match="no row can be predicted"):
        read_rows(schema, save(tmp_path / "new.csv", "id\n2\n"))


@pytest.mark.slow
def test_the_environment_goes_on_after_the_cache_is_deleted(tmp_path, own_cache):
    from openmle_gym.env import ProgramEnv

    with ProgramEnv(task(tmp_path, "train.zip/{id}.png", "test.zip/{id}.png"), sandbox="local") as env:
        assert env.step(READER)[4]["status"] == "ok"
        shutil.rmtree(own_cache)
        assert env.step(READER)[4]["status"] == "ok"
        next(own_cache.glob("scratch/*/box-*/inputs/*/train/*")).unlink()
        shutil.rmtree(own_cache / "files")
        assert env.step(READER)[4]["status"] == "ok"


@pytest.mark.slow
@pytest.mark.parametrize("shipped", [False, True])
def test_workers_go_on_after_the_cache_is_deleted(tmp_path, own_cache, shipped):
    dataset = load(Source(task=str(task(tmp_path, "train.zip/{id}.png", "test.zip/{id}.png"))))
    from openmle_evo.settings.search import Compute
    from openmle_evo.workers.cluster import Cluster
    from openmle_gym.rows import Split
    from openmle_gym.sandbox.base import Limits, SandboxSettings

    async def work(cluster):
        import ray

        from openmle_evo.workers.data_transfer import DatasetRef
        from openmle_evo.workers.pool import Pool

        async with Pool(cluster, Compute(workers=1), SandboxSettings(backend="local")) as pool:

            async def run(rows, program=READER):
                split = Split(np.arange(rows), dataset.test)
                return (await pool.run(program, dataset, split, Limits(seconds=60, memory=2 << 30), 0)).status

            await pool.ready()
            pool._delivery.references[dataset.fingerprint] = DatasetRef(
                dataset.fingerprint, ray.put(dataset), shipped
            )
            assert await run(10) == "ok"
            shutil.rmtree(own_cache)
            assert await run(20) == "ok"
            running = asyncio.create_task(run(30, f"import time\ntime.sleep(1)\n{READER}"))
            while not (running.done() or any(own_cache.glob("scratch/*/box-*/shared/slot/*/train"))):
                await asyncio.sleep(0.05)
            # The worker may still be writing there.
            shutil.rmtree(own_cache.rename(own_cache.with_name("removed")), ignore_errors=True)
            assert await running == "ok"

    with Cluster(None) as cluster:
        asyncio.run(work(cluster))
