import numpy as np
import pandas as pd
import pytest

from openmle_gym.rows import Split
from tests.evo.proposers.recipes.bench import FAMILIES, dataset, holdout, predict, program, skill


def noisy(shares, gap, rows=2400):
    random = np.random.default_rng(0)
    y = random.choice(len(shares), rows, p=shares)
    return pd.DataFrame(random.normal(size=(rows, 3)) + gap * np.eye(3)[y]).add_prefix("x"), y


@pytest.mark.parametrize("target", ["y", "a", ("a", "b")])
def test_a_metric_that_takes_labels_gets_the_probabilities_that_log_loss_does(tmp_path, target):
    frame, y = noisy((0.86, 0.09, 0.05), gap=0.8, rows=400)
    frame = frame.join(pd.DataFrame({"y": y, "a": y == 1, "b": y == 2})[list(target)])
    tasks = (dataset(tmp_path, frame, target, metric=metric) for metric in ("f1_macro", "logloss"))
    given, wanted = (predict(data, program(data.task, {"family": "linear"}), holdout(data)) for data in tasks)
    assert given == pytest.approx(wanted, abs=1e-4)


def test_very_many_classes_are_predicted_as_labels(tmp_path):
    y = np.arange(2505) % 501
    data = dataset(tmp_path, pd.DataFrame({"x": y, "y": [f"c{one}" for one in y]}), metric="accuracy")
    code = program(data.task, {"family": "neighbours"})
    assert np.array_equal(predict(data, code, holdout(data)), data.y_true[holdout(data).query])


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
def test_programs_survive_classes_with_hardly_any_rows(tmp_path, metric, counts):
    frame, y = noisy((0.4, 0.3, 0.3), gap=2, rows=100)
    data = dataset(tmp_path, frame.assign(y=y), metric=metric)
    train = np.concatenate([np.flatnonzero(data.y_true[:80] == c)[:count] for c, count in enumerate(counts)])
    for family in FAMILIES:
        assert np.isfinite(skill(data, {"family": family, "effort": 0.1}, Split(train, np.arange(80, 100))))
