import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from openmle_evo.ensemble import selection
from openmle_evo.ensemble.diagnostics import diagnose
from openmle_gym.loading.load import load
from openmle_gym.predictions import cells
from openmle_gym.predictions.arrays import calibrated
from openmle_gym.source import Source
from tests.gym.pictures import load_pictures, pictures

ROWS = np.arange(1000)


def dataset(folder, target, metric):
    pd.DataFrame({"a": np.random.default_rng(1).normal(size=len(target)), "y": target}).to_csv(
        folder / "t.csv", index=False
    )
    return load(Source(task=str(folder / "t.csv"), target="y", metric=metric))


def test_independent_errors_are_averaged_and_a_bad_member_left_out(tmp_path):
    rng = np.random.default_rng(0)
    data = dataset(tmp_path, rng.normal(size=1000), "rmse")
    candidates = {id: data.y_true + rng.normal(size=1000) for id in (1, 2, 3)} | {4: data.y_true + 50}
    assert selection.select(data, ROWS, candidates, 60) == pytest.approx(
        dict.fromkeys((1, 2, 3), 1 / 3), abs=0.1
    )


def test_votes_get_past_the_tie_of_two(tmp_path):
    data = dataset(tmp_path, ROWS % 2, "accuracy")
    candidates = {id: np.where(id == ROWS % 5, 1 - data.y_true, data.y_true) for id in (1, 2, 3)}
    weights = selection.select(data, ROWS, candidates, 60)
    assert data.score(ROWS, selection.combine(data, weights, candidates)) == 1.0


def test_probabilities_are_blended_although_the_blend_gets_no_more_labels_right(tmp_path):
    data = dataset(tmp_path, ROWS % 2, "accuracy")
    doubts = {id: np.where(id == ROWS % 3, 0.4, 0) for id in (0, 1, 2)}
    candidates = {id: abs(data.y_true - doubt) for id, doubt in doubts.items()}
    assert selection.select(data, ROWS, candidates, 60) == pytest.approx(dict.fromkeys(doubts, 1 / 3))


def test_a_timid_program_that_is_clearly_right_more_often_is_not_outweighed(tmp_path):
    data = dataset(tmp_path, ROWS % 2, "accuracy")
    candidates = {1: abs(data.y_true - 0.45), 2: abs(data.y_true - (ROWS % 21 == 0)).astype(float)}
    assert selection.select(data, ROWS, candidates, 60) == {1: 1.0}
    assert selection.smooth_gain(data, ROWS, candidates[2], candidates[1]) is None


def test_with_no_time_the_best_stands_alone(tmp_path):
    data = dataset(tmp_path, ROWS / 7, "rmse")
    assert selection.select(data, ROWS, {7: data.y_true + 1, 8: data.y_true - 2}, 0) == {7: 1.0}


@pytest.mark.parametrize("rows", [1000, 20_000])
def test_the_interval_has_the_binomial_width(tmp_path, rows):
    everything = np.arange(rows)
    data = dataset(tmp_path, everything % 2, "accuracy")
    low, high = selection.interval(
        data, everything, np.where(everything % 5 == 0, 1 - data.y_true, data.y_true), 60
    )
    assert low < 0.8 < high
    assert high - low == pytest.approx(2 * 1.96 * np.sqrt(0.8 * 0.2 / rows), rel=0.2)


def test_a_blend_of_timid_numbers_is_stretched_back(tmp_path):
    rng = np.random.default_rng(0)
    data = dataset(tmp_path, rng.normal(size=1000), "rmse")
    timid, weights = (
        {id: data.y_true / 2 + 1 + rng.normal(size=1000) / 100 for id in (1, 2)},
        {1: 0.5, 2: 0.5},
    )
    calibration = selection.calibration_for(data, ROWS, weights, timid)
    assert (calibration.scale, *calibration.shifts) == pytest.approx((2, -2), abs=0.01)
    assert data.score(ROWS, selection.combine(data, weights, timid, calibration)) < 0.02
    assert selection.calibration_for(data, ROWS, {1: 1.0}, timid) is None


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.slow
def test_distorted_probabilities_are_restored_and_true_ones_seldom_touched(tmp_path, classes):
    def fitted(seed, distort):
        rng = np.random.default_rng(seed)
        true = softmax(rng.normal(size=(1000, classes)) * 2, axis=1)
        data = dataset(tmp_path, [f"class {rng.choice(classes, p=row)}" for row in true], "logloss")
        given = softmax(np.log(true) / 2 + np.arange(classes) / 2, axis=1) if distort else true
        true, given = (
            probabilities[:, 1] if classes == 2 else probabilities for probabilities in (true, given)
        )
        return selection.calibration_for(data, ROWS, {1: 0.5, 2: 0.5}, {1: given, 2: given}), given, true

    calibration, given, true = fitted(0, distort=True)
    assert np.abs(calibrated(given, calibration) - true).mean() < np.abs(given - true).mean() / 4
    assert sum(fitted(seed, distort=False)[0] is None for seed in range(10)) >= 7


@pytest.mark.usefixtures("cache")
def test_arrays_are_selected_on_a_sample_of_cells_and_get_an_interval(tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "MOST_ARRAY_CELLS", 700)
    dataset, rows, random = load_pictures(pictures(tmp_path)), np.arange(5, 30), np.random.default_rng(0)
    candidates = {
        node: cells.as_rows(row + random.normal(bias, 0.02, row.shape) for row in dataset.y_true[rows])
        for node, bias in {1: 0.1, 2: 0.5, 3: -0.1}.items()
    }
    weights = selection.select(dataset, rows, candidates, 60)
    assert weights == pytest.approx({1: 0.5, 3: 0.5}, abs=0.05)
    blended = selection.combine(dataset, weights, candidates)
    low, high = selection.interval(dataset, rows, blended, 60)
    assert 0.012 < low < dataset.score(rows, blended) < high < 0.018
    residuals = diagnose(dataset.task, dataset.y_true[rows], blended).residuals[0]
    np.testing.assert_allclose(residuals.predicted, residuals.actual, atol=0.07)
