"""A long table is read in chunks, from the disk and with hashes. That must change nothing."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from openmle_gym.errors import InputError
from openmle_gym.loading import build, leaks
from openmle_gym.tables import chunks, hashing, parsing
from openmle_gym.tables.io import TEXT, read_table
from tests.gym.samples import load_table

ROWS = 300


def as_if_long(monkeypatch):
    monkeypatch.setattr(chunks, "CHUNK_ROWS", 64)
    monkeypatch.setattr(chunks, "SPILLED_FROM_BYTES", 0)
    monkeypatch.setattr(hashing, "HASHED_FROM_ROWS", 1)
    monkeypatch.setattr(parsing, "HEAD", 8)


def untidy():
    """Each column changes its ways only in a late chunk. Some rows have no target, and some repeat."""
    random = np.random.default_rng(0)
    times = pd.Series(pd.to_datetime(random.integers(0, 10**9, ROWS), unit="s"))
    table = pd.DataFrame(
        {
            "id": [f"ride-x{n}" for n in range(ROWS)],
            "utc": times.dt.strftime("%Y-%m-%d %H:%M:%S UTC"),
            "day": times.dt.strftime("%Y-%m-%d"),
            "zoned": times.dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
            "count": random.integers(0, 9, ROWS).astype(str),
            "price": random.integers(0, 900, ROWS).astype(str),
            "word": random.choice(["a", "bb", None], ROWS),
            "y": random.normal(size=ROWS),
        }
    )
    table.iloc[290, 1:7] = [
        "NA",
        "1999-12-31 23:59:59.5",
        "2001-02-03T04:05:06+02:00",
        "2.5",
        "$1,200.5",
        " a\u00a0",
    ]
    table.iloc[[7, 200], -1] = np.nan
    table.iloc[[100, 250, 251], 1:] = table.iloc[[3, 3, 80], 1:].to_numpy()
    return table


@pytest.mark.parametrize("options", [{}, {"time": "day"}])
def test_a_table_is_read_the_same_however_long_it_is_taken_to_be(tmp_path, monkeypatch, options):
    short = load_table(tmp_path, untidy(), **options)
    as_if_long(monkeypatch)
    long = load_table(tmp_path, untidy(), **options)
    assert (long.fingerprint, long.task, long.notes) == (short.fingerprint, short.task, short.notes)
    assert long.task.rows == ROWS - 2
    assert options or long.units.max() + 1 == ROWS - 5


def test_a_long_table_is_read_into_memory_if_the_cache_has_no_room(tmp_path, monkeypatch):
    expected = load_table(tmp_path, untidy()).fingerprint
    as_if_long(monkeypatch)
    monkeypatch.setattr(chunks, "cache", lambda _: tmp_path / "gone")
    assert load_table(tmp_path, untidy()).fingerprint == expected


def test_a_ragged_row_in_a_long_table_is_named(tmp_path, monkeypatch):
    as_if_long(monkeypatch)
    (tmp_path / "t.csv").write_text("a,b\n" + "1,2\n" * 100 + "1,2,3\n")
    with pytest.raises(InputError, match="'1,2,3' has 3"):
        read_table(tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["2009-06-15 17:26:21 UTC", None], ["2009-06-15 17:26:21", None]),
        (["2009-06-15 17:26:21 UTC", "2009-02-30 17:26:21 UTC"], None),
        (
            ["1969-12-31 23:59:59.9999999", "2020-01-01"],
            ["1969-12-31 23:59:59.999999", "2020-01-01 00:00:00.000000"],
        ),
        (["1500-01-01", "2999-01-01T00:00"], ["1500-01-01", "2999-01-01"]),
    ],
)
def test_plain_times_are_read_as_any_others(monkeypatch, cells, expected):
    for plain in (parsing.PLAIN_TIMES, {}):
        monkeypatch.setattr(parsing, "PLAIN_TIMES", plain)
        found = parsing.dates(pa.array(cells, TEXT), None, "when")
        assert (found and found.to_pylist()) == expected


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(
    st.lists(st.none() | st.text("a\0é", max_size=20), min_size=1)
    | st.lists(st.none() | st.integers(-2, 2), min_size=1)
    | st.lists(st.none() | st.floats(allow_nan=False), min_size=1)
)
def test_cells_have_the_same_hash_just_if_they_are_equal(cells):
    found = hashing.hashes(pa.array([cells[0], *cells])[1:])
    assert (
        len(set(found)) == len(set(map(repr, cells))) == len(set(zip(found, map(repr, cells), strict=True)))
    )


def test_a_leak_of_a_rare_class_is_found_in_a_long_table(tmp_path, monkeypatch):
    monkeypatch.setattr(leaks, "SAMPLED_FROM", 200)
    y = np.arange(3000) % 100 == 0
    noise = np.random.default_rng(0).random((2, 3000))
    dataset = load_table(tmp_path, pd.DataFrame({"fair": noise[0], "leak": y + noise[1] / 2, "y": y}))
    assert leaks.leaking_columns(dataset) == ["leak"]


def test_programs_get_numbers_for_the_ids_of_a_very_long_table(tmp_path, monkeypatch):
    monkeypatch.setattr(build, "MAX_WORDED_IDS", 100)
    assert sorted(load_table(tmp_path, untidy()).ids.to_pylist()) == list(range(1, ROWS - 1))
    assert load_table(tmp_path, untidy(), reading_version=1).ids[0].as_py().startswith("ride-")
