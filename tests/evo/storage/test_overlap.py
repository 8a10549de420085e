import numpy as np
import pandas as pd
import pytest

from openmle_evo.storage import overlap
from openmle_gym.loading.load import load
from openmle_gym.source import Source

NAMED = ["salinity", "depth", "shore", "oxygen", "y"]


def frame(seed, names="abcdy", rows=400):
    random = np.random.default_rng(seed)
    a, b, d = random.normal(size=(3, rows))
    columns = [a, b, random.choice(["p", "q", "r"], rows), d, np.where(a > 0.3, "hit", "miss")]
    return pd.DataFrame(dict(zip(names, columns, strict=True)))


@pytest.fixture
def alike(tmp_path):
    def loaded(name, table, **options):
        table.to_csv(tmp_path / name, index=False)
        return load(Source(task=str(tmp_path / name), **{"target": "y"} | options))

    def compare(one, other, **options):
        first, second = loaded("one.csv", one), loaded("other.csv", other, **options)
        found = overlap.share_data(first, second)
        assert overlap.Sketch.of(first).shares_data(overlap.Sketch.of(second)) == found
        return found

    return compare


@pytest.mark.parametrize(
    "options",
    [{"metric": "f1"}, {"group": "c"}, {"drop": ("a", "c")}, {"target": "d"}, {"reading_version": 1}],
    ids=str,
)
def test_what_is_asked_of_a_table_does_not_change_what_it_is(alike, options):
    assert alike(frame(0), frame(0).sample(frac=1, random_state=0), **options)


def test_a_sample_is_known_by_its_rows_and_other_rows_by_their_names(alike):
    assert alike(frame(0), frame(0, NAMED).sample(40, random_state=0))
    assert alike(frame(0, NAMED), frame(1, NAMED).drop(columns="depth"))


def codes(seed):
    random = np.random.default_rng(seed)
    return pd.DataFrame(random.integers(5, size=(400, 2)), columns=["a", "b"]).assign(y=[0, 1] * 200)


def series(seed):
    dates = pd.date_range("2020-01-01", periods=400)
    return pd.DataFrame({"date": dates, "y": np.random.default_rng(seed).normal(size=400)})


@pytest.mark.parametrize(
    "make", [frame, lambda seed: frame(seed, ["x0", "x1", "x2", "x3", "y"]), codes, series]
)
def test_unrelated_tables_with_generic_names_differ(alike, make):
    assert alike(make(0), make(0).iloc[::-1])
    assert not alike(make(0), make(1))
