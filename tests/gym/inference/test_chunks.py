"""A long table is read a chunk at a time, with the same results as when it is read whole."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from openmle_gym.errors import InputError
from openmle_gym.inference import input_schema
from openmle_gym.inference.new_rows import read_chunks, read_rows
from openmle_gym.inference.output import save
from openmle_gym.tables import io
from tests.gym.inference.test_new_rows import learnt

COUNT = 40
USUAL = {"size": "2", "sold": "2020-03-04", "zone": "a", "rooms": "3"}


@pytest.fixture(scope="module")
def schema(tmp_path_factory):
    rng, path = np.random.default_rng(0), tmp_path_factory.mktemp("task") / "train.csv"
    columns = {
        "size": rng.uniform(1, 9, 100).round(2),
        "sold": rng.choice(["2020-01-05", "2020-03-04", "2020-07-21"], 100),
        "zone": rng.choice(["a", "b", "TRUE"], 100),
        "rooms": rng.integers(1, 6, 100),
    }
    pd.DataFrame(columns | {"y": rng.normal(size=100)}).to_csv(path, index=False)
    return learnt(path, target="y")[1]


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(input_schema, "CHUNK_ROWS", 7)


def saved(path, column, usual, last):
    frame = pd.DataFrame([USUAL | {column: cell} for cell in [usual] * (COUNT - 1) + [last]])
    frame.to_parquet(path) if path.suffix == ".parquet" else frame.to_csv(path, index=False)
    return path


def typed(chunks):
    return [row for rows in chunks for _, batch in rows.typed() for row in batch.to_pylist()]


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize(
    ("column", "usual", "last", "first"),
    [
        ("size", "1,234", "2,5", 1.234),
        ("size", "1.234", "2,5", 1234),
        ("size", "1.234", "1.234.567", 1234),
        ("size", "1,234", "1234,567", 1.234),
        ("sold", "01/02/2020", "13/02/2020", "2020-02-01"),
        ("sold", "01/02/2020", "02/13/2020", "2020-01-02"),
        ("zone", "true", "b", "TRUE"),
        ("zone", "true", "TRUE", "true"),
    ],
)
def test_the_last_row_decides_how_the_first_is_read(schema, tmp_path, suffix, column, usual, last, first):
    path = saved(tmp_path / f"new{suffix}", column, usual, last)
    chunks = list(read_chunks(schema, path))
    assert [len(rows.table) for rows in chunks] == [7] * 5 + [5]
    assert typed(chunks) == typed([read_rows(schema, path)]) and typed(chunks)[0][column] == first


@pytest.mark.parametrize(
    ("column", "usual", "last", "cause"),
    [
        ("sold", "01/02/2020", "03/04/2020", "two readings"),
        ("sold", "13/02/2020", "02/13/2020", "spelled one way"),
        ("size", "1.5", "2,5", "held numbers"),
        ("size", "1.5", "big", "held numbers.*'big'"),
    ],
)
def test_a_late_fault_is_refused_and_leaves_the_old_output(schema, tmp_path, column, usual, last, cause):
    path, out = saved(tmp_path / "new.csv", column, usual, last), tmp_path / "out.csv"
    out.write_text("old")
    with pytest.raises(InputError, match=cause):
        save((rows.answer(np.ones(len(rows.table))) for rows in read_chunks(schema, path)), out)
    assert out.read_text() == "old" and {*tmp_path.iterdir()} == {path, out}


@pytest.mark.parametrize("count", [35, 38])
def test_a_total_is_found_across_chunks(schema, tmp_path, count):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame([USUAL] * count).assign(size=rng.uniform(1, 9, count).round(2), rooms=range(count))
    frame.loc[count] = {"size": frame["size"].sum().round(2), "sold": "Total", "rooms": frame.rooms.sum()}
    frame.to_csv(tmp_path / "new.csv", index=False)
    chunks = list(read_chunks(schema, tmp_path / "new.csv"))
    answers = (rows.answer(np.ones(len(rows.table)) if len(rows.table) else None) for rows in chunks)
    assert save(answers, tmp_path / "out.csv") == count + 1
    assert pd.read_csv(tmp_path / "out.csv").y.isna().tolist() == [False] * count + [True]
    assert [f"row {count + 1}" in note for rows in chunks for note in rows.notes] == [True]


def test_warnings_are_about_the_whole_table(schema, tmp_path):
    def notes(*cells):
        return [
            note for rows in read_chunks(schema, saved(tmp_path / "new.csv", *cells)) for note in rows.notes
        ]

    assert notes("size", "", "1") == notes("zone", "new", "a") == []
    assert len(notes("size", "", "NA")) == len(notes("zone", "new", "newer")) == 1


def test_a_gap_in_a_column_of_integers_changes_no_other_rows_type(schema):
    frame = pd.DataFrame([USUAL] * 3).assign(rooms=[1, None, 2], size=[1, 2, 3])
    batches = [(places.tolist(), batch) for places, batch in read_rows(schema, frame).typed()]
    assert [(places, batch["rooms"].type) for places, batch in batches] == [
        ([0, 2], pa.int64()),
        ([1], pa.float64()),
    ]
    assert batches[0][1]["size"].type == pa.float64()


def test_a_frames_numbers_are_not_read_by_the_tables_decimal_mark(schema):
    frame = pd.DataFrame([USUAL | {"size": 1.234}], dtype=object)
    assert typed([read_rows(schema.model_copy(update={"decimal": ","}), frame)])[0]["size"] == 1.234


def test_a_row_that_is_larger_than_a_block_is_read_once(tmp_path, monkeypatch):
    monkeypatch.setattr(io, "BLOCK_BYTES", (64, 4096))
    pd.DataFrame({"n": range(50), "text": ["x"] * 40 + ["y" * 500] * 10}).to_csv(
        tmp_path / "t.csv", index=False
    )
    blocks = list(io.read_blocks(tmp_path / "t.csv"))
    assert len(blocks) > 2 and pa.concat_tables(blocks).equals(io.read_table(tmp_path / "t.csv"))
