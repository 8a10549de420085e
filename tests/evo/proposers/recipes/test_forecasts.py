import pickle
from random import Random

import numpy as np
import pandas as pd
import pytest

from openmle_evo.proposers.recipes.library.features.series import fill_gaps, find_seasons
from openmle_evo.proposers.recipes.modalities import forecasts
from openmle_evo.proposers.recipes.profile import DataProfile
from openmle_gym.rows import Split
from openmle_gym.splits import plan
from tests.evo.proposers.recipes import bench

FAMILIES = (forecasts.NAIVE, forecasts.SMOOTHING, forecasts.LINEAR, forecasts.BOOSTED)
AMPLE = 1000
"""So that a fit ends by its own limits, and never by the clock."""
HOURS = pd.date_range("2024-03-01", periods=400, freq="h")


def waves(steps=400, season=24, count=4, noise=0.3):
    """Series of very different sizes, each with a season of its own shape and a drifting level."""
    random = np.random.default_rng(0)
    shapes = random.normal(size=(count, season))[:, np.arange(steps) % season]
    drift = random.normal(0, 0.02, (count, steps)).cumsum(axis=1)
    return (10 + shapes + drift + random.normal(0, noise, (count, steps))) * 3.0 ** np.arange(count)[:, None]


def panel(values, times=HOURS):
    count, steps = values.shape
    names = np.repeat([f"s{number}" for number in range(count)], steps)
    return pd.DataFrame({bench.AWKWARD: names, "when": np.tile(times[:steps], count), "y": values.ravel()})


def load(folder, table, **options):
    options = {"series": bench.AWKWARD, "time": "when", "horizon": 24, "metric": "mase"} | options
    return bench.dataset(folder, table, **options)


def score(data, wanted):
    (split,) = plan(data, 1, seed=0).folds
    return data.score(split.query, bench.predict(data, bench.program(data.task, wanted), split, AMPLE))


def test_the_naive_forecast_repeats_yesterday_and_the_others_beat_it(tmp_path):
    values = waves()
    data = load(tmp_path, panel(values))
    (split,) = plan(data, 1, seed=0).folds
    yesterday = data.score(split.query, values[:, -72:-48].ravel())
    assert score(data, {"family": forecasts.NAIVE}) == pytest.approx(yesterday)
    for family in FAMILIES[1:]:
        assert score(data, {"family": family, "num_leaves": 7}) < 0.9 * yesterday, family


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2001-01-31", periods=60, freq="ME"),
        pd.period_range("2001-01", periods=60, freq="M").strftime("%Y%m"),
        pd.period_range("2001Q1", periods=60, freq="Q").astype(str),
        pd.date_range("2001-01-01 00:30", periods=60, freq="2h"),
        np.arange(60) * 10 + 5,
    ],
)
def test_programs_count_steps_as_the_task_does(times, tmp_path):
    table = panel(waves(60, season=4, noise=0), times).drop(index=[7, 8, 100])
    data = load(tmp_path, table, horizon=4)
    rows = np.arange(data.task.rows)
    with bench.imported(bench.program(data.task, {"family": forecasts.NAIVE})) as module:
        steps = module.time_steps(bench.frame_of(data, rows, False))
    assert np.array_equal(steps - steps.min(), data.times[np.argsort(data.places)])


@pytest.mark.parametrize("season", [2, 7, 12, 30])
def test_a_season_is_found_in_the_data(season):
    values = waves(season=season)
    values[np.random.default_rng(1).random(values.shape) < 0.1] = np.nan
    assert find_seasons(values) == [season]


def test_nested_seasons_are_found_and_a_random_walk_has_none():
    steps, random = np.arange(1500), np.random.default_rng(0)
    cycles = np.sin(steps * np.pi / 12) + 0.5 * (steps % 168 < 48)
    assert find_seasons(cycles + random.normal(0, 0.2, (5, 1500))) == [24, 168]
    assert find_seasons(random.normal(size=(5, 1500)).cumsum(axis=1)) == []


def test_gaps_are_filled_from_the_past_alone():
    history = np.array([[np.nan, 1, np.nan, 3, 4, np.nan, 6]])
    assert np.array_equal(fill_gaps(history, 2), [[np.nan, 1, 1, 3, 4, 3, 6]], equal_nan=True)


@pytest.mark.parametrize("known", [lambda on: on * 1, lambda on: np.where(on, "sale", "usual")])
def test_what_is_known_in_advance_is_used(known, tmp_path):
    values = waves(noise=0.1)
    on = np.random.default_rng(1).random(values.shape) < 0.2
    data = load(tmp_path, panel(values * (1 + 0.3 * on)).assign(offer=known(on.ravel())))
    wanted = {"family": forecasts.LINEAR}
    assert score(data, wanted) < 0.7 * score(data, wanted | {"covariates": False})


@pytest.mark.parametrize("family", FAMILIES)
def test_a_row_gets_one_answer_however_odd_its_series_or_its_time(family, tmp_path):
    table = panel(waves(120)).assign(price=np.where(np.arange(480) % 5, np.arange(480) % 3, np.nan))
    table.loc[:119, "y"] = 0
    table = table.drop(index=[*range(120, 239), *range(300, 330), *range(450, 480)])
    data = load(tmp_path, table, horizon=6, metric="smape")
    train = bench.frame_of(data, np.arange(data.task.rows), True)
    times = [*map(str, HOURS[[0, 100, 120, 121, 399]]), None]
    asked = pd.MultiIndex.from_product([["s0", "s1", "s2", "s3", "new"], times, [1.0]])
    asked = asked.to_frame(index=False, name=[*data.task.forecast.series, "when", "price"])
    with bench.imported(bench.program(data.task, {"family": family, "num_leaves": 7})) as module:
        model = pickle.loads(pickle.dumps(module.fit(train, {}, AMPLE)))
        together = module.predict(model, asked, {})
        alone = [module.predict(model, asked[row : row + 1], {})[0] for row in range(0, len(asked), 2)]
        assert np.isfinite(module.predict(module.fit(train[:1], {}, AMPLE), asked, {})).all()
    assert np.allclose(together[::2], alone)
    assert together.min() >= 0
    assert together[:6].max() < 0.5
    assert together.max() < 2 * table.y.max()


def test_forecasts_start_from_the_latest_step(tmp_path):
    values = waves(noise=0.1)
    values[:, -30:] *= 2
    data = load(tmp_path, panel(values), metric="smape")
    last = Split(np.flatnonzero(data.times < 398), np.flatnonzero(data.times >= 398))
    for family in FAMILIES[:3]:
        predictions = bench.predict(data, bench.program(data.task, {"family": family}), last, AMPLE)
        assert data.score(last.query, predictions) < 25, family


@pytest.mark.slow
def test_any_recipe_works_and_is_clean(tmp_path):
    table = panel(waves(100, season=12, count=2), np.arange(100))
    table = table.assign(
        z=-table.y, half=table.when % 2, kind=np.where(table.when % 3, "a", "b"), w=table.when % 4
    )
    folder, random = tmp_path / "programs", Random(0)
    folder.mkdir()
    tasks = [
        load(tmp_path, table, horizon=6, metric="rmse", target=("y", "z"), weight="w"),
        load(tmp_path, table.drop(columns="z"), horizon=1, metric="smape", series=(bench.AWKWARD, "half")),
        load(tmp_path, table[["when", "y"]][:100], horizon=6, metric="rmsle", series=()),
    ]
    for number, data in enumerate(tasks):
        profile, (split,) = DataProfile.of(bench.brief(data.task)), plan(data, 1, seed=0).folds
        for draw, family in enumerate(FAMILIES * 2):
            wanted = {name: random.choice(each) for name, each in forecasts.options(profile, family).items()}
            code = bench.program(data.task, wanted | {"family": family, "effort": 1})
            (folder / f"program_{number}_{draw}.py").write_text(code)
            predictions = bench.predict(data, code, split, AMPLE)
            assert np.abs(predictions / data.y_true[split.query] - 1).mean() < 0.3, wanted
    assert not bench.lint(folder)
