import numpy as np
import pandas as pd
import pytest

from openmle_evo.experiments.ablation.cells import UnseenRows
from openmle_gym.briefing.preview import preview
from openmle_gym.errors import InputError
from openmle_gym.evaluation.task_check import check
from openmle_gym.loading.load import load
from openmle_gym.loading.scaffold import scaffold
from openmle_gym.source import Source
from openmle_gym.splits import fewer, plan, smaller
from tests.gym.samples import load_table

DAYS = pd.date_range("2023-01-01", periods=200)
MONTHS = pd.period_range("2010-01", periods=80, freq="M")


def panel(times=DAYS, **spans):
    """A row for each shop and step in its span, in random order. Shops' levels lie far apart."""
    spans = spans or dict.fromkeys("abc", (0, len(times)))
    random = np.random.default_rng(0)
    parts = [
        pd.DataFrame({"shop": shop, "step": range(*span), "when": times[slice(*span)], "y": 100.0 * 2**place})
        for place, (shop, span) in enumerate(spans.items())
    ]
    table = pd.concat(parts).sample(frac=1, random_state=0).reset_index(drop=True)
    return table.assign(y=(table.y + random.normal(size=len(table))).round(3))


def cut(table, horizon):
    """The labelled rows, and the last steps of each shop."""
    later = table.step > table.groupby("shop").step.transform("max") - horizon
    return table[~later].reset_index(drop=True), table[later].reset_index(drop=True)


def read(folder, train, test=None, **options):
    tested = {} if test is None else {"test": test.drop(columns="step")}
    options = {"series": "shop", "time": "when"} | tested | options
    return load_table(folder, train.drop(columns="step"), **options)


def steps(train, rows):
    return {shop: sorted(own) for shop, own in train.iloc[rows].groupby("shop").step}


def test_each_series_is_held_out_at_its_own_end_as_far_as_the_test_reaches(tmp_path):
    train, test = cut(panel(a=(0, 200), b=(20, 150), c=(50, 170)), 7)
    dataset = read(tmp_path, train, test)
    planned, starts = plan(dataset, 3, seed=0), {"a": 0, "b": 20, "c": 50}
    ends = {"a": 193, "b": 143, "c": 163}
    assert steps(train, planned.sealed) == {shop: list(range(end - 7, end)) for shop, end in ends.items()}
    for back, fold in zip((4, 3, 2), planned.folds, strict=True):
        origins = {shop: end - 7 * back for shop, end in ends.items()}
        assert steps(train, fold.query) == {shop: list(range(at, at + 7)) for shop, at in origins.items()}
        assert steps(train, fold.train) == {
            shop: list(range(starts[shop], at)) for shop, at in origins.items()
        }
    assert "3 time series, told apart by 'shop', in steps of 1 day" in preview(dataset, planned.folds[0])


@pytest.mark.parametrize("tested", [True, False])
def test_on_a_shared_calendar_no_training_row_is_later_than_a_held_out_one(tested, tmp_path):
    table = panel(a=(0, 200), b=(0, 200), c=(0, 200), closed=(0, 160), young=(165, 200))
    train, test = table[table.step < 186].reset_index(drop=True), table[table.step >= 186]
    train = train[(train.shop != "b") | (train.step < 183)].reset_index(drop=True)
    planned = plan(read(tmp_path, train, test if tested else None), 3, seed=0)
    assert set(train.step[planned.sealed]) == set(range(172, 186))
    for fold in planned.folds:
        assert train.step[fold.train].max() < train.step[fold.query].min()
        assert "young" not in steps(train, fold.query)


def test_series_with_no_history_are_scored_if_the_test_has_such_series(tmp_path):
    table = panel(a=(0, 200), b=(0, 200), young=(185, 200), new=(195, 200))
    train, test = table[table.step < 193].reset_index(drop=True), table[table.step >= 193]
    (fold,) = plan(read(tmp_path, train, test), 1, seed=0).folds
    assert steps(train, fold.query)["young"] == [185]


def test_with_no_test_rows_the_horizon_suits_the_step_or_is_given(tmp_path):
    train = panel(a=(0, 200), b=(0, 150), c=(0, 100))
    assert read(tmp_path, train).task.forecast.horizon == 14
    sealed = plan(read(tmp_path, train, horizon=2), 1, seed=0).sealed
    assert steps(train, sealed) == {"a": [198, 199], "b": [148, 149], "c": [98, 99]}


def test_short_series_get_a_shorter_horizon_and_fewer_folds(tmp_path):
    dataset = read(tmp_path, *cut(panel(DAYS[:32]), 14))
    assert dataset.task.forecast.horizon == 6
    assert any("too short for 14" in note for note in dataset.notes)
    assert [len(fold.train) for fold in plan(dataset, 5, seed=0).folds] == [18]


@pytest.mark.parametrize(
    ("times", "interval", "seasons"),
    [
        (pd.date_range("2023-01-01 00:30", periods=80, freq="h"), "1 hour", [24, 168]),
        (DAYS[0] + pd.to_timedelta(np.arange(80) * 3600 + np.arange(80) % 5 * 7, "s"), "1 hour", [24, 168]),
        (pd.date_range("2023-01-01", periods=80, freq="15min"), "15 minutes", [96, 672]),
        (pd.date_range("2023-03-01", periods=80, tz="Europe/London"), "1 day", [7, 364]),
        (DAYS[:80].strftime("%Y%m%d"), "1 day", [7, 364]),
        (pd.date_range("2023-01-06", periods=80, freq="7D"), "1 week", [52]),
        (pd.date_range("2023-01-06", periods=80, freq="28D"), "4 weeks", [13]),
        (pd.date_range("2010-01-31", periods=80, freq="ME"), "1 month", [12]),
        (pd.date_range("2000-02-01", periods=80, freq="3MS"), "3 months", [4]),
        (pd.date_range("1940-01-01", periods=80, freq="YS"), "12 months", []),
        (MONTHS.strftime("%Y-%m"), "1 month", [12]),
        (MONTHS.strftime("%Y%m"), "1 month", [12]),
        (pd.period_range("2000Q1", periods=80, freq="Q").astype(str), "1 quarter", [4]),
        ([f"{2021 + week // 52}-W{week % 52 + 1:02}" for week in range(80)], "1 week", [52]),
        (np.arange(80) * 5 + 2, "5", []),
        ((np.arange(80) / 10).round(1), "0.1", []),
    ],
)
def test_the_step_is_found_despite_gaps(times, interval, seasons, tmp_path):
    train, test = cut(panel(times), 5)
    train = train[(train.step % 9 != 4) | (train.shop == "a")].reset_index(drop=True)
    dataset = read(tmp_path, train, test)
    forecast = dataset.task.forecast
    assert (forecast.interval, forecast.seasons, forecast.horizon) == (interval, seasons, 5)
    assert np.array_equal(dataset.times, train.step)


def test_several_columns_can_name_a_series_and_a_task_file_keeps_them(tmp_path):
    train = pd.concat([panel().assign(item=item) for item in (1, 2)])
    with pytest.raises(InputError, match="give --series for each column"):
        read(tmp_path, train)
    dataset = read(tmp_path, train, series=("shop", "item"), horizon=3)
    assert dataset.task.forecast.count == 6
    source = Source(
        task=str(tmp_path / "train.csv"), target="y", time="when", series=("shop", "item"), horizon=3
    )
    scaffold(source, tmp_path / "task")
    assert load(Source(task=str(tmp_path / "task"))).task.forecast == dataset.task.forecast
    assert load(Source(task=str(tmp_path / "task"), time="none")).task.forecast is None


def test_a_lone_series_is_a_forecast_if_time_is_its_only_feature(tmp_path):
    train, test = (part[["when", "y"]] for part in cut(panel(a=(0, 200)), 10))
    assert len(plan(load_table(tmp_path, train, test=test, time="when"), 1, seed=0).sealed) == 10
    assert load_table(tmp_path, train, test=test, time="when", reading_version=2).task.forecast is None
    train, test = (part.assign(rain=np.arange(len(part)) % 3) for part in (train, test))
    assert load_table(tmp_path, train, test=test, time="when").task.forecast is None
    assert load_table(tmp_path, train, test=test, time="when", horizon=4).task.forecast.horizon == 4


def test_small_counts_are_forecast_as_numbers(tmp_path):
    assert read(tmp_path, panel().assign(y=lambda table: table.step % 4)).task.kind == "regression"


def test_a_note_points_out_series(tmp_path):
    assert any("--series shop --time when" in note for note in read(tmp_path, panel(), series=()).notes)


def test_samples_leave_no_holes(tmp_path):
    train = panel(**dict.fromkeys("abcdefgh", (0, 200)))
    dataset = read(tmp_path, train)
    (fold,) = plan(dataset, 1, seed=0).folds
    assert steps(train, fewer(dataset, fold.train, 400, 0)) == {
        shop: [*range(122, 172)] for shop in "abcdefgh"
    }
    assert steps(train, fewer(dataset, fold.train, 8, 0)) == {shop: [*range(144, 172)] for shop in "abcdefgh"}
    sample = smaller(dataset, fold, 300, 32, seed=0)
    assert list(steps(train, sample.train).values()) == [list(range(172))] * 2
    assert steps(train, sample.query).keys() == steps(train, sample.train).keys()


def test_mase_divides_by_each_series_own_seasonal_error(tmp_path):
    train, test = cut(panel(a=(0, 200), b=(0, 200), new=(195, 200)), 7)
    train = train.assign(y=train.y * np.where(train.shop == "b", 10, 1))[train.step != 50].reset_index(
        drop=True
    )
    wide = train.pivot(index="when", columns="shop", values="y").asfreq("D")
    scales = wide.diff(7).abs().mean()
    dataset = read(tmp_path, train, test, metric="mase")
    rows = plan(dataset, 1, seed=0).sealed
    unsealed = wide[:-7].diff(7).abs().mean()
    assert dataset.score(rows, dataset.y_true[rows] + 2) == pytest.approx((2 / unsealed).mean())
    expected = (2 / test.shop.map(scales).fillna(scales.median())).mean()
    assert dataset.grade(test.y.to_numpy() - 2).score == pytest.approx(expected)


def test_a_jump_in_the_sealed_rows_does_not_lower_mase(tmp_path):
    train, test = cut(panel(), 7)
    scores = []
    for jump in (0, 1000):
        (folder := tmp_path / str(jump)).mkdir()
        dataset = read(folder, train.assign(y=train.y + jump * (train.step >= 186)), test, metric="mase")
        planned = plan(dataset, 1, seed=0)
        parts = planned.sealed, planned.folds[0].query
        scores.append([dataset.score(rows, dataset.y_true[rows] + 2) for rows in parts])
    assert scores[1] == pytest.approx(scores[0])


def test_an_ablation_scales_each_unseen_row_by_its_own_series(tmp_path):
    table = panel()
    train, test = cut(table.assign(y=table.y * np.where(table.shop == "b", 100, 1)), 7)
    dataset = read(tmp_path, train, test, metric="mase")
    sealed = plan(dataset, 1, seed=0).sealed
    on_sealed = dataset.y_true[sealed] + 50 * (train.shop[sealed] == "b").to_numpy()
    on_test = (test.y + 50 * (test.shop == "b")).to_numpy()
    expected = (dataset.score(sealed, on_sealed) + dataset.grade(on_test).score) / 2
    assert UnseenRows(dataset, sealed).score(np.append(on_sealed, on_test)) == pytest.approx(expected)


def test_the_levels_of_series_are_no_leak_but_a_copy_of_the_target_is(tmp_path):
    train = panel(**{f"shop{number}": (0, 40) for number in range(40)})
    assert all(result.holds for result in check(read(tmp_path, train)))
    assert any("'copy' alone" in note for note in read(tmp_path, train.assign(copy=train.y * 2)).notes)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda test: test, {"time": "none"}, "--series needs the time column"),
        (lambda test: test, {"series": "store"}, "series column"),
        (lambda test: test, {"series": "when"}, "cannot be both"),
        (lambda test: test, {"drop": "shop"}, "'shop' must be a feature"),
        (lambda test: test, {"series": (), "metric": "mase"}, "mase scores forecasts"),
        (lambda test: test.drop(columns="when"), {}, "'when' must be a feature"),
        (lambda test: test.assign(shop=test.shop.mask(test.index == 0)), {}, "empty in 1 rows"),
        (lambda test: test.assign(shop=test.shop + "2"), {}, "give --group"),
        (lambda test: test.assign(when=test.when - pd.Timedelta(days=50)), {}, "are not forecasts"),
    ],
)
def test_what_is_no_forecast_is_refused(change, options, message, tmp_path):
    train, test = cut(panel(), 7)
    with pytest.raises(InputError, match=message):
        read(tmp_path, train, change(test), **options)
