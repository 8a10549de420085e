import pickle
from functools import partial

import numpy as np
import pytest
from sklearn import metrics as reference

from openmle_gym.errors import InputError, Unscorable
from openmle_gym.metrics.builtin import METRICS
from openmle_gym.predictions.arrays import blend, pack, perfect, unpack
from openmle_gym.rows import Split
from tests.gym.samples import frame, load_table, save

ROWS = np.arange(120)
RANDOM = np.random.default_rng(0)
TARGETS = {
    "binary": {"y": RANDOM.integers(0, 2, 120)},
    "multiclass": {"y": RANDOM.choice(4, 120, p=[0.1, 0.2, 0.3, 0.4])},
    "multilabel": {"y": RANDOM.integers(0, 2, 120), "z": RANDOM.integers(0, 2, 120)},
    "regression": {"y": RANDOM.exponential(3, 120).round(3), "z": RANDOM.exponential(9, 120).round(3)},
}


def f1(y_true, labels):
    return reference.f1_score(
        y_true, labels, average="binary" if y_true.ndim == y_true.max() == 1 else "macro"
    )


def logloss(y_true, probabilities):
    return (
        reference.log_loss(y_true, probabilities)
        if y_true.ndim == 1
        else reference.log_loss(y_true.ravel(), probabilities.ravel())
    )


def smape(y_true, numbers):
    pairs = zip(y_true.ravel(), numbers.ravel(), strict=True)
    return np.mean([100 * abs(a - f) / ((abs(a) + abs(f)) / 2) if a != f else 0 for a, f in pairs])


REFERENCES = {
    "auc": partial(reference.roc_auc_score, multi_class="ovr"),
    "average_precision": reference.average_precision_score,
    "logloss": logloss,
    "accuracy": reference.accuracy_score,
    "balanced_accuracy": reference.balanced_accuracy_score,
    "f1": f1,
    **{f"f1_{way}": partial(reference.f1_score, average=way) for way in ("macro", "micro", "weighted")},
    "qwk": partial(reference.cohen_kappa_score, weights="quadratic"),
    "rmse": reference.root_mean_squared_error,
    "mse": reference.mean_squared_error,
    "rmsle": reference.root_mean_squared_log_error,
    "mae": reference.mean_absolute_error,
    "smape": smape,
    "r2": reference.r2_score,
}


def load_kind(folder, kind, **options):
    return load_table(folder, frame(**TARGETS[kind]), target=tuple(TARGETS[kind]), **options)


def guesses(dataset):
    """Noisy, and rounded so that some tie."""
    random, y_true = np.random.default_rng(1), dataset.y_true
    if dataset.task.form != "probability":
        return np.where(random.random(y_true.shape) < 0.5, y_true, random.permutation(y_true))
    answers = perfect(dataset.task, y_true)
    probabilities = (0.3 * answers + random.uniform(0.1, 0.6, answers.shape)).round(1)
    return (
        probabilities / probabilities.sum(axis=1, keepdims=True)
        if dataset.task.kind == "multiclass"
        else probabilities
    )


@pytest.mark.parametrize(
    ("metric", "kind"),
    [
        (name, kind)
        for name, each in METRICS.items()
        for kind in each.kinds
        if kind in TARGETS and not each.scaled
    ],
)
@pytest.mark.slow
def test_scores_are_scikit_learns_and_skill_runs_from_constant_to_perfect(metric, kind, tmp_path):
    dataset = load_kind(tmp_path, kind, metric=metric)
    predictions = guesses(dataset)
    assert dataset.score(ROWS, predictions) == pytest.approx(REFERENCES[metric](dataset.y_true, predictions))
    assert dataset.skill(ROWS, dataset.score(ROWS, perfect(dataset.task, dataset.y_true))) == 1
    assert dataset.skill(ROWS, dataset.score(ROWS, dataset.constant(Split(ROWS, ROWS)))) == 0
    assert dataset.skill(ROWS, None) == -1


def test_skill_on_worked_values(tmp_path):
    table = frame(y=[0, 0, 0, 8] * 30)
    assert load_table(tmp_path, table, metric="mae").skill(ROWS, 0.5) == 0.75  # the median errs by 2
    assert load_table(tmp_path, table, metric="mse").skill(ROWS, 6) == 0.5  # the mean errs by 12
    assert load_table(tmp_path, table, metric="accuracy").skill(ROWS, 0.875) == 0.5
    assert load_table(tmp_path, table, metric="f1").skill(ROWS, 0.7) == pytest.approx(
        0.5
    )  # all positive gives 0.4
    assert load_table(tmp_path, table, metric="r2").skill(ROWS, -40) == -1


def test_blends_are_means_or_votes_with_ties_to_the_first(tmp_path):
    task = load_kind(tmp_path, "binary").task
    assert blend(task, [np.array([0.0, 1.0]), np.array([1.0, 1.0])], [3, 1]).tolist() == [0.25, 1]
    votes = [np.array([2, 0, 1]), np.array([1, 1, 1]), np.array([0, 1, 2])]
    assert blend(task.model_copy(update={"form": "label"}), votes, [1, 1, 1]).tolist() == [2, 1, 1]
    assert blend(task.model_copy(update={"form": "label"}), votes, [1, 1, 3]).tolist() == [0, 1, 2]
    words = [np.array(each, dtype=object) for each in (["a", "x"], ["b", "y"], ["b", "z"])]
    assert blend(task.model_copy(update={"form": "string"}), words, [1, 1, 1]).tolist() == ["b", "x"]


@pytest.mark.parametrize(
    "predictions", [np.eye(3) / 3, np.arange(3, dtype=np.int32), np.array(["", "é\n"], object)]
)
def test_predictions_survive_packing(predictions):
    np.testing.assert_array_equal(unpack(pack(predictions)), predictions, strict=True)


WORST = "import numpy as np\n\ndef worst(y_true, y_pred):\n    return np.abs(y_true - y_pred).max()\n"


def test_ones_own_metric_scores_and_travels_without_its_file(tmp_path):
    file = save(tmp_path / "own.py", WORST)
    dataset = load_table(tmp_path, frame(y=ROWS / 7), metric=f"{file}:worst", direction="minimize")
    file.unlink()
    assert pickle.loads(pickle.dumps(dataset)).score(ROWS, ROWS / 7 + (ROWS == 3) * 2.5) == pytest.approx(2.5)
    assert (dataset.task.metric, dataset.task.higher_is_better) == ("worst", False)
    assert "np.abs(y_true - y_pred)" in dataset.task.description


def test_ones_own_metric_gets_labels_as_the_table_has_them(tmp_path):
    code = "def score(y_true, y_pred):\n    return ((y_true == 'yes') == (y_pred == 'yes')).mean()\n"
    dataset = load_table(tmp_path, frame(), metric=str(save(tmp_path / "own.py", code)), direction="maximize")
    assert dataset.score(ROWS, 1 - dataset.y_true) == 0


@pytest.mark.parametrize(
    ("code", "direction", "cause"),
    [
        (WORST, None, "--direction maximize or minimize"),
        (WORST, "maximize", "no better than a constant guess"),
        (WORST.replace("worst", "other"), "minimize", "no attribute 'worst'"),
        (WORST.replace("np.abs", "np.nan * "), "minimize", "is nan"),
        ("def worst(:", "minimize", "SyntaxError"),
    ],
)
def test_a_metric_with_no_direction_or_a_fault_is_refused_at_the_start(code, direction, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        load_table(
            tmp_path,
            frame(y=ROWS / 7),
            metric=f"{save(tmp_path / 'own.py', code)}:worst",
            direction=direction,
        )


def test_a_failing_metric_does_not_quote_the_labels(tmp_path):
    code = WORST.replace("    return", "    assert y_pred.min() >= 0, y_true\n    return")
    file = save(tmp_path / "own.py", code)
    dataset = load_table(tmp_path, frame(y=ROWS + 777.5), metric=f"{file}:worst", direction="minimize")
    with pytest.raises(Unscorable) as caught:
        dataset.score(ROWS, -np.ones(120))
    assert "777" not in str(pickle.loads(pickle.dumps(caught.value)))


@pytest.mark.parametrize("by_class", [False, True])
def test_a_class_that_only_the_answers_have_is_named(by_class, tmp_path):
    test = frame(3, id=[1, 2, 3]).drop(columns=["y", "colour"])
    answers = test[["id"]].assign(colour=["red", "mauve", "blue"])
    tables = {"test": test, "answers": answers}
    if by_class:
        probabilities = {name: (answers.colour == name) * 1 for name in ("blue", "green", "mauve", "red")}
        tables["answers"] = tables["sample"] = test[["id"]].assign(**probabilities)
    dataset = load_table(tmp_path, frame(id=ROWS + 9), target="colour", **tables)
    assert any("1 of the test answers are 'mauve'" in note for note in dataset.notes)
    assert dataset.answers.y_true.tolist() == [2, 3, 0]
