import numpy as np
import pandas as pd
import pytest

from openmle_evo.proposers.recipes.families import FAMILIES
from openmle_gym.rows import Split
from tests.evo.proposers.recipes.bench import dataset, predict, program, skill


def noisy(shares, gap, rows=2400):
    random = np.random.default_rng(0)
    y = random.choice(len(shares), rows, p=shares)
    return pd.DataFrame(random.normal(size=(rows, 3)) + gap * np.eye(3)[y]).add_prefix("x"), y


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("shares", "metric"),
    [((0.5, 0.5), "f1"), ((0.93, 0.07), "balanced_accuracy"), ((0.86, 0.09, 0.05), "balanced_accuracy")],
)
def test_fitted_thresholds_beat_a_fixed_one(tmp_path, family, shares, metric):
    frame, y = noisy(shares, gap=0.3 if metric == "f1" else 1, rows=6000)
    data = dataset(tmp_path, frame.assign(y=y), metric=metric)
    wanted, split = {"family": family, "effort": 0.25}, Split(np.arange(1800), np.arange(1800, 6000))
    tuned, fixed = (
        data.score(split.query, predict(data, program(data.task, recipe), split))
        for recipe in (wanted, wanted | {"balance": 0.5})
    )
    assert tuned > fixed


@pytest.mark.parametrize("metric", ["f1_macro", "f1_micro"])
def test_rare_labels_get_thresholds_of_their_own(tmp_path, metric):
    frame, y = noisy((0.86, 0.09, 0.05), gap=0.8)
    data = dataset(tmp_path, frame.assign(a=y == 1, b=y == 2), ("a", "b"), metric=metric)
    assert skill(data, {"family": "linear"}) > 0.05 > skill(data, {"family": "linear", "threshold": 0.5})


@pytest.mark.parametrize("metric", ["f1", "average_precision"])
def test_the_positive_class_need_not_sort_last(tmp_path, metric):
    frame, y = noisy((0.9, 0.1), gap=3, rows=600)
    data = dataset(tmp_path, frame.assign(y=np.where(y, "fraud", "ok")), metric=metric)
    assert data.task.classes == ("ok", "fraud")
    for family in FAMILIES:
        assert skill(data, {"family": family, "effort": 0.1}) > 0.8, family


@pytest.mark.parametrize("metric", ["f1_macro", "qwk"])
@pytest.mark.parametrize("counts", [(20, 0, 0), (20, 1, 0), (20, 0, 1), (2, 1, 1)])
@pytest.mark.slow
def test_threshold_fitting_survives_classes_with_hardly_any_rows(tmp_path, metric, counts):
    frame, y = noisy((0.4, 0.3, 0.3), gap=2, rows=100)
    data = dataset(tmp_path, frame.assign(y=y), metric=metric)
    train = np.concatenate([np.flatnonzero(data.y_true[:80] == c)[:count] for c, count in enumerate(counts)])
    for family in FAMILIES:
        assert np.isfinite(skill(data, {"family": family, "effort": 0.1}, Split(train, np.arange(80, 100))))
