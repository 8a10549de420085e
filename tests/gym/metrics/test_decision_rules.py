"""Probabilities under a metric that takes labels: how they are read, decided, scored and blended."""

import runpy
from contextlib import chdir

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from openmle_gym.errors import InvalidSubmission
from openmle_gym.loading.load import load
from openmle_gym.predictions.arrays import as_columns, blend, joined
from openmle_gym.predictions.calibration import DecisionRule
from openmle_gym.predictions.labels import as_probabilities, decide, label_classes
from openmle_gym.rows import Split
from openmle_gym.source import Source
from openmle_gym.staged import stages
from openmle_gym.staged.standalone import standalone

KNOWN, NEW = np.arange(2000), np.arange(2000, 8000)


def dataset(folder, metric, **targets):
    frame = pd.DataFrame(targets)
    frame.assign(x=np.random.default_rng(1).random(len(frame))).to_csv(folder / "t.csv", index=False)
    options = {"direction": "maximize", "form": "label"} if ".py" in metric else {}
    return load(Source(task=str(folder / "t.csv"), target=tuple(targets), metric=metric, **options))


def drawn(folder, metric, shares, rows=8000, multilabel=False):
    """A task whose classes are drawn from known probabilities, and those probabilities."""
    random = np.random.default_rng(0)
    true = softmax(np.log(shares) + random.normal(size=(rows, 1)) * np.arange(len(shares)) * 0.7, axis=1)
    y = (random.random((rows, 1)) > true.cumsum(axis=1)).sum(axis=1)
    if multilabel:
        return dataset(folder, metric, a=y == 1, b=y == 2), true[:, 1:]
    return dataset(folder, metric, y=y), true if len(shares) > 2 else true[:, 1]


def submitted(data, value):
    """Pass what `predict` returned through the stage's writer and the harness's reader."""
    task, rows, classes = data.task, np.arange(len(value)), label_classes(data.task)
    values = stages.predictions(value, len(rows), task.outputs, classes=classes)
    ids = np.asarray(data.ids.take(rows))
    return data.read(Split(rows, rows), stages.submission(ids, values, [task.id, *task.outputs], classes))


@pytest.mark.parametrize(
    ("metric", "shares", "multilabel"),
    [
        ("f1", (0.93, 0.07), False),
        ("balanced_accuracy", (0.93, 0.07), False),
        ("balanced_accuracy", (0.9, 0.08, 0.02), False),
        ("f1_macro", (0.9, 0.08, 0.02), False),
        ("qwk", (0.6, 0.3, 0.08, 0.02), False),
        ("f1_macro", (0.9, 0.08, 0.02), True),
        ("f1_micro", (0.9, 0.08, 0.02), True),
    ],
)
def test_a_fitted_rule_beats_the_likeliest_class_on_new_rows(tmp_path, metric, shares, multilabel):
    data, true = drawn(tmp_path, metric, shares, multilabel=multilabel)
    rule = data.rule(KNOWN, true[KNOWN])
    fitted, likeliest = (data.score(NEW, decide(data.task, true[NEW], each)) for each in (rule, None))
    assert fitted > likeliest + 0.02
    assert data.score(NEW, true[NEW]) == pytest.approx(fitted, abs=0.02)


def test_a_metric_of_ones_own_gets_its_threshold(tmp_path):
    (tmp_path / "m.py").write_text("def score(y, p):\n    return -(9 * (y > p) + (y < p)).mean()\n")
    data, true = drawn(tmp_path, str(tmp_path / "m.py"), (0.85, 0.15))
    assert data.rule(NEW, true[NEW]).thresholds == pytest.approx((0.1,), abs=0.04)


def test_noise_scores_no_better_than_chance_although_a_rule_fitted_on_it_would(tmp_path):
    rows = np.arange(60)
    data = dataset(tmp_path, "balanced_accuracy", y=rows % 2)
    noises = np.random.default_rng(0).random((200, 60))
    assert np.mean([data.score(rows, noise) for noise in noises]) < 0.51
    assert np.mean([data.score(rows, decide(data.task, p, data.rule(rows, p))) for p in noises]) > 0.54


@pytest.mark.parametrize("metric", ["f1_macro", "qwk", "accuracy"])
@pytest.mark.parametrize("classes", [2, 4])
def test_probabilities_that_favour_the_true_class_score_perfectly(tmp_path, metric, classes):
    rows = np.arange(200)
    data = dataset(tmp_path, metric, y=np.sqrt(rows % classes**2).astype(int))
    assert data.score(rows, 0.2 * as_probabilities(data.task, data.y_true) + 0.8 / classes) == 1


def test_labels_join_and_blend_with_probabilities_as_certainties(tmp_path):
    task = dataset(tmp_path, "accuracy", y=[*"abc"] * 20).task
    labels, probabilities = np.array([2]), np.array([[0.5, 0.5, 0]])
    assert blend(task, [labels, probabilities], [1, 3]).tolist() == [[0.375, 0.375, 0.25]]
    assert joined(task, [labels, probabilities]).tolist() == [[0, 0, 1], [0.5, 0.5, 0]]
    assert blend(task, [labels, labels], [1, 3]).tolist() == [2]


def test_predict_may_return_labels_or_a_column_for_each_class(tmp_path):
    data = dataset(tmp_path, "f1", y=["ok", "ok", "fraud"] * 20)
    assert submitted(data, ["fraud", "ok"]).tolist() == [1, 0]
    assert submitted(data, np.array([[0.75, 0.25]])).tolist() == [0.25]
    assert submitted(data, pd.DataFrame({"fraud": [0.75], "ok": [0.25]})).tolist() == [0.75]
    with pytest.raises(InvalidSubmission, match="must sum to 1"):
        submitted(data, np.array([[0.75, 0.75]]))
    with pytest.raises(InvalidSubmission, match=r"'P\(ok\)' holds -3"):
        submitted(data, np.array([[-3.0, 4.0]]))
    with pytest.raises(stages.StageError, match="or a probability for each of the 2 classes"):
        submitted(data, np.ones((1, 3)))


def test_floats_for_several_labels_are_probabilities_unless_they_are_the_classes(tmp_path):
    data = dataset(tmp_path, "f1_macro", a=[1.5, 2.5, 2.5] * 20, b=[2.5, 1.5, 1.5] * 20)
    assert submitted(data, np.array([[1.5, 2.5]])).tolist() == [[0, 1]]
    assert submitted(data, np.array([[1.0, 0.25]])).tolist() == [[1, 0.25]]
    frame = pd.DataFrame({"x": np.sin(range(60)), "a": [0, 1, 1] * 20, "b": [1, 0, 1] * 20})
    frame.to_csv(tmp_path / "t.csv", index=False)
    data = load(Source(task=str(tmp_path / "t.csv"), target=("a", "b"), metric="f1_macro", positive="0"))
    assert submitted(data, np.array([[1.0, 0.0]])).tolist() == [[1, 0]]
    assert submitted(data, np.array([[1, 0]])).tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("targets", "rule"),
    [
        ({"y": ["ok", "ok", "fraud"]}, DecisionRule(thresholds=(0.3,))),
        ({"y": ["a", "b", "c"]}, None),
        ({"y": ["a", "b", "c"]}, DecisionRule(class_weights=(1, 3, 2))),
        ({"y": [1, 2, 10]}, DecisionRule(cuts=(0.8, 1.1))),
        ({"a": ["no", "no", "yes"], "b": ["no", "yes", "no"]}, DecisionRule(thresholds=(0.3, 0.8))),
    ],
)
def test_a_program_run_alone_writes_the_labels_that_the_harness_would(tmp_path, monkeypatch, targets, rule):
    data = dataset(tmp_path, "f1", **{name: values * 20 for name, values in targets.items()})
    task, rows = data.task, np.arange(60)
    given = np.random.default_rng(0).dirichlet(np.ones(len(task.classes)), len(rows))
    code = (
        f"def fit(rows, features, seconds): ...\ndef predict(model, rows, features): return {given.tolist()}"
    )
    (tmp_path / "input").mkdir()
    for name in ("train", "test"):
        pd.DataFrame({task.id: data.ids.take(rows)}).to_csv(tmp_path / f"input/{name}.csv", index=False)

    def run(member):
        (tmp_path / "main.py").write_text(standalone(code, task, [], 1, rule, member=member))
        with chdir(tmp_path):
            runpy.run_path("main.py", run_name="__main__")
        return tmp_path / "submission.csv"

    labels = as_columns(task, decide(task, submitted(data, given), rule))
    for member in (False, True):
        written = pd.read_csv(run(member), dtype=str)
        assert [written[name].tolist() for name in task.outputs] == [each.to_pylist() for each in labels]
    monkeypatch.setenv("OPENMLE_PURPOSE", "refit")
    assert data.read(Split(rows, rows), run(True).read_bytes()) == pytest.approx(submitted(data, given))
