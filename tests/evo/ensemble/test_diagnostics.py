import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

from openmle_evo.ensemble.diagnostics import CLASSES, POINTS, diagnose
from tests.evo.llm.examples import BRIEF


def task(kind, form, classes=0, targets=("y",)):
    fields = {"kind": kind, "form": form, "classes": tuple(map(str, range(classes))), "targets": targets}
    return BRIEF.task.model_copy(update=fields)


def test_the_confusion_matrix_is_scikit_learns_and_rare_classes_are_pooled():
    rng = np.random.default_rng(0)
    y_true, chosen = rng.integers(4, size=(2, 500))
    assert (
        diagnose(task("multiclass", "label", 4), y_true, chosen).confusion.counts
        == confusion_matrix(y_true, chosen).tolist()
    )
    y_true = np.concatenate([np.arange(300), np.arange(300 - CLASSES, 300)])
    found = diagnose(task("multiclass", "probability", 300), y_true, np.eye(300)[y_true]).confusion
    assert found.others and found.classes[0] == str(300 - CLASSES)
    assert found.counts == np.diag([2] * CLASSES + [300 - CLASSES]).tolist()


@pytest.mark.parametrize(("kind", "shape"), [("binary", 30_000), ("multilabel", (10_000, 3))])
def test_honest_probabilities_lie_on_the_diagonal_and_inflated_ones_below_it(kind, shape):
    rng = np.random.default_rng(0)
    chance = rng.random(shape)
    y_true, asked = (rng.random(shape) < chance).astype(int), task(kind, "probability", 2)
    honest, inflated = (diagnose(asked, y_true, stated).calibration for stated in (chance, chance**0.3))
    assert len(honest) == 10 and all(abs(one.stated - one.observed) < 0.03 for one in honest)
    assert all(one.observed < one.stated for one in inflated)


def test_a_constant_probability_is_one_bin():
    (only,) = diagnose(task("binary", "probability", 2), np.arange(100) % 2, np.full(100, 0.25)).calibration
    assert (only.stated, only.observed, only.count) == (0.25, 0.5, 100)


def test_residuals_are_a_bounded_sample_of_matching_rows_for_each_target():
    y_true = np.arange(10_000.0).reshape(-1, 2)
    found = diagnose(
        task("regression", "number", targets=("a", "b")), y_true, y_true + np.array([1, 5])
    ).residuals
    assert [(one.target, len(one.actual), set(np.subtract(one.predicted, one.actual))) for one in found] == [
        ("a", POINTS, {1}),
        ("b", POINTS, {5}),
    ]
