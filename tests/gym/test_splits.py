from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from openmle_gym import splits
from openmle_gym.errors import InputError, Unscorable
from openmle_gym.rows import Split
from openmle_gym.splits import plan, subsample
from tests.gym.samples import frame, load_table


def parts(planned):
    return [planned.sealed, *(fold.query for fold in planned.folds)]


def test_folds_are_stratified_and_cover_what_is_not_sealed(tmp_path):
    dataset = load_table(tmp_path, frame(500, x=np.arange(500) / 7, y=["rare"] * 50 + ["usual"] * 450))
    planned = plan(dataset, 5, seed=1)
    assert sorted(np.concatenate(parts(planned))) == list(range(500))
    assert [np.bincount(dataset.y_true[part]).tolist() for part in parts(planned)] == [[5, 45]] + [
        [9, 81]
    ] * 5
    assert all(len(fold.train) == 360 for fold in planned.folds)
    assert np.array_equal(plan(dataset, 5, seed=1).sealed, planned.sealed)
    assert not np.array_equal(plan(dataset, 5, seed=2).sealed, planned.sealed)
    assert [len(fold.query) for fold in plan(dataset, 1, seed=1).folds] == [90]


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    counts=st.lists(st.integers(1, 12), min_size=2, max_size=6),
    group_size=st.integers(1, 3),
    folds=st.integers(1, 7),
    seed=st.integers(0, 99),
)
def test_every_training_part_has_every_class_and_no_held_out_unit(counts, group_size, folds, seed):
    y_true = np.repeat(np.arange(len(counts)), counts)
    units = np.random.default_rng(seed).permutation(len(y_true)) // group_size
    task = SimpleNamespace(
        rows=len(y_true), forecast=None, classes=counts, kind="binary" if len(counts) == 2 else "multiclass"
    )
    dataset = SimpleNamespace(
        task=task, y_true=y_true, units=units, times=None, score=lambda *_: 0, constant=lambda _: None
    )
    try:
        planned = plan(dataset, folds, seed)
    except InputError:
        assert max(counts) <= 3 * group_size or units.max() < 6
        return
    for fold in planned.folds:
        assert set(y_true[fold.train]) == set(y_true)
        assert len(fold.query)
        assert not set(units[fold.train]) & set(units[fold.query])
        assert not set(units[planned.sealed]) & {*units[fold.train], *units[fold.query]}


@pytest.mark.parametrize("folds", [1, 5])
@pytest.mark.parametrize("metric", ["auc", "logloss", "f1", "qwk"])
@pytest.mark.parametrize("y", [["a"] * 2 + ["b"] * 28, ["a", "b", "b"] + ["c"] * 27])
def test_classes_of_one_or_two_rows_are_scored(y, metric, folds, tmp_path):
    dataset = load_table(tmp_path, frame(30, y=y), metric=metric)
    planned = plan(dataset, folds, seed=0)
    held = np.concatenate([fold.query for fold in planned.folds])
    score = dataset.score(held, np.concatenate([dataset.constant(fold) for fold in planned.folds]))
    assert -1 <= dataset.skill(held, score) <= 1


def test_what_cannot_be_scored_is_explained(tmp_path):
    dataset = load_table(tmp_path, frame(30, y=["a"] + ["b"] * 29))
    with pytest.raises(InputError, match="auc needs rows of both classes"):
        plan(dataset, 5, seed=0)
    with pytest.raises(Unscorable):
        dataset.score(np.arange(1, 9), np.zeros(8))
    with pytest.raises(InputError, match="too few rows"):
        plan(load_table(tmp_path, frame(2, y=["a", "b"])), 5, seed=0)


def test_copies_of_a_row_stay_in_one_fold_whatever_their_ids(tmp_path):
    table = pd.concat([frame(100)] * 3).assign(id=range(300))
    dataset = load_table(tmp_path, table)
    assert sum(len(set(part % 100)) for part in parts(plan(dataset, 5, seed=0))) == 100
    assert any("200 of 300 rows" in note for note in dataset.notes)


def test_rows_that_agree_by_chance_are_not_copies(tmp_path):
    assert load_table(tmp_path, frame(2000, x=np.arange(2000) % 31)).units is None


def test_groups_stay_together_even_when_a_copy_links_two(tmp_path):
    table = frame(200, patient=np.arange(200) // 5)
    table.loc[199, ["x", "colour"]] = table.loc[0, ["x", "colour"]]
    dataset = load_table(tmp_path, table, group="patient", drop="patient")
    for part in parts(plan(dataset, 5, seed=0)):
        assert len(part) == 5 * len(set(part // 5))
        assert (0 in part) == (199 in part)


@pytest.mark.parametrize("with_test", [False, True])
def test_likely_groups_are_pointed_out_until_they_are_used(with_test, tmp_path):
    name = "site" if with_test else "patient"
    table = frame(200, **{name: [f"p{n // 5}" for n in range(200)]})
    test = {"test": frame(20, site="new").drop(columns="y")} if with_test else {}
    assert any(name in note and "--group" in note for note in load_table(tmp_path, table, **test).notes)
    assert not any("--group" in note for note in load_table(tmp_path, table, group=name, **test).notes)


@pytest.mark.parametrize("folds", [1, 4])
def test_no_fold_trains_on_the_future_and_the_latest_rows_are_sealed(folds, tmp_path):
    days = pd.Timestamp("2023-12-01") + pd.to_timedelta(np.random.default_rng(0).integers(0, 60, 300), "D")
    planned = plan(load_table(tmp_path, frame(300, day=days.strftime("%d/%m/%Y")), time="day"), folds, seed=0)
    assert len(planned.folds) == folds
    assert 25 < len(planned.sealed) < 45
    for fold in planned.folds:
        assert (
            days[fold.train].max()
            < days[fold.query].min()
            <= days[fold.query].max()
            < days[planned.sealed].min()
        )


def test_order_in_time_is_noticed_unless_the_test_rows_overlap(tmp_path):
    days = pd.date_range("2024-01-01", periods=130).astype(str)
    train = frame(120, day=days[:120])
    assert load_table(tmp_path, train).times is not None
    assert load_table(tmp_path, train, time="none").times is None
    assert load_table(tmp_path, train.sample(frac=1, random_state=0)).times is None
    assert load_table(tmp_path, train, test=frame(10, day=days[120:])).times is not None
    assert load_table(tmp_path, train, test=frame(10, day=days[50:60])).times is None


def test_years_that_count_the_rows_stay_a_feature_and_order_the_folds(tmp_path):
    dataset = load_table(tmp_path, frame(60, year=range(1960, 2020))[["year", "y"]])
    assert [column.name for column in dataset.task.columns] == ["year"]
    assert plan(dataset, 2, seed=0).sealed.tolist() == list(range(54, 60))


def test_a_subsample_keeps_every_class(tmp_path):
    dataset = load_table(tmp_path, frame(300, y=["a", "b"] + ["c"] * 298))
    rows = subsample(dataset, np.arange(250), 10, seed=0)
    assert len(set(rows)) == 10
    assert rows.max() < 250
    assert set(dataset.y_true[rows]) == {0, 1, 2}
    assert dataset.constant(Split(rows, rows[:1])).tolist() == [[0.1, 0.1, 0.8]]


@pytest.fixture
def enough_is_little(monkeypatch):
    """A table of 20,000 rows counts as large."""
    limits = {"ROWS": 1000, "OF_A_CLASS": 50, "GROUPS": 100, "TIMES": 30}
    for name, limit in limits.items():
        monkeypatch.setattr(splits, f"ENOUGH_{name}", limit)
    monkeypatch.setattr(splits, "MOST_FOR_RARE_CLASSES", 5000)


def large(counts=(10_000, 10_000), units=None, times=None, test_rows=0):
    y_true = np.random.default_rng(0).permutation(np.repeat(np.arange(len(counts)), counts))
    task = SimpleNamespace(
        forecast=None, rows=len(y_true), test_rows=test_rows, classes=counts, kind="multiclass"
    )
    return SimpleNamespace(
        task=task,
        series=None,
        y_true=y_true,
        units=units,
        times=times,
        score=lambda *_: 0,
        constant=lambda _: None,
    )


@pytest.mark.usefixtures("enough_is_little")
class TestALargeTable:
    @pytest.mark.parametrize("folds", [1, 5])
    def test_holds_out_enough_rows_and_trains_on_all_others(self, folds):
        planned = plan(large(), folds, seed=0)
        assert len(planned.folds) == folds
        assert len(planned.sealed) == pytest.approx(100, rel=0.15)
        for fold in planned.folds:
            assert len(fold.query) == pytest.approx(180, rel=0.15)
            assert sorted([*fold.train, *fold.query, *planned.sealed]) == list(range(20_000))

    @pytest.mark.parametrize(
        ("counts", "sealed"), [((19_600, 400), 250), ((19_980, 20), 2000), ((10_000, 9_999, 1), 500)]
    )
    def test_holds_out_more_for_a_rare_class_and_keeps_its_share(self, counts, sealed):
        dataset = large(counts)
        planned = plan(dataset, 1, seed=0)
        assert len(planned.sealed) == pytest.approx(sealed, rel=0.15)
        rare = np.mean(dataset.y_true[planned.folds[0].query] == 1)
        assert rare == pytest.approx(counts[1] / 20_000, rel=0.35)
        assert set(dataset.y_true[planned.folds[0].train]) == set(dataset.y_true)

    @pytest.mark.parametrize(("groups", "sealed"), [(5000, 25), (400, 10), (40, 4)])
    def test_holds_out_enough_whole_groups(self, groups, sealed):
        units = np.arange(20_000) % groups
        planned = plan(large(units=units), 1, seed=0)
        sides = [
            set(units[rows]) for rows in (planned.sealed, planned.folds[0].query, planned.folds[0].train)
        ]
        assert sum(map(len, sides)) == groups
        assert len(sides[0]) == pytest.approx(sealed, rel=0.3)

    @pytest.mark.parametrize(
        ("periods", "test_rows", "sealed"), [(20_000, 0, 100), (100, 0, 600), (20_000, 700, 700)]
    )
    @pytest.mark.parametrize("folds", [1, 3])
    def test_holds_out_enough_of_the_latest_rows(self, periods, test_rows, sealed, folds):
        times = np.random.default_rng(0).permutation(20_000) % periods
        planned = plan(large(times=times, test_rows=test_rows), folds, seed=0)
        assert len(planned.sealed) == sealed
        assert times[planned.sealed].min() == times[planned.folds[-1].query].max() + 1
        for fold in planned.folds:
            assert np.array_equal(fold.train, np.flatnonzero(times < times[fold.query].min()))

    def test_gives_a_subsample_with_every_class(self):
        dataset, rows = large((19_996, 3, 1)), np.arange(20_000)
        drawn = subsample(dataset, rows, 200, seed=0)
        assert len(set(drawn)) == len(drawn) == 200
        assert set(dataset.y_true[drawn]) == {0, 1, 2}
        assert 8000 < drawn.mean() < 12_000
