import base64
import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from openmle_gym.errors import InvalidSubmission
from openmle_gym.predictions import agreement, cells
from openmle_gym.predictions.arrays import blend, pack, unpack
from openmle_gym.rows import Split
from tests.gym.pictures import clean, load_pictures, pictures
from tests.gym.samples import save

pytestmark = pytest.mark.usefixtures("cache")
ROWS = np.arange(30)
REFERENCES = {
    "rmse": metrics.root_mean_squared_error,
    "mse": metrics.mean_squared_error,
    "mae": metrics.mean_absolute_error,
    "dice": metrics.f1_score,
    "iou": metrics.jaccard_score,
}


def noisy(y_true, spread, seed=0):
    random = np.random.default_rng(seed)
    return cells.as_rows((row + random.normal(0, spread, row.shape)).astype(np.float32) for row in y_true)


def flat(rows):
    return np.concatenate([row.ravel() for row in rows])


def submitted(dataset, rows, texts):
    table = pd.DataFrame({"id": dataset.ids.take(rows).to_pylist(), "out": texts})[::-1]
    return dataset.read(Split(ROWS, rows), table.to_csv(index=False).encode())


@pytest.mark.parametrize("metric", REFERENCES)
def test_a_metric_is_scikit_learns_on_all_cells(metric, tmp_path):
    masks = metric in ("dice", "iou")
    pictures(tmp_path, lambda n: clean(n) > 120 if masks else clean(n))
    save(tmp_path / "train.csv", pd.read_csv(tmp_path / "train.csv").assign(w=ROWS % 4))
    dataset = load_pictures(tmp_path, metric=metric, weight="w")
    y_true, predictions = dataset.y_true, noisy(dataset.y_true, 0.4)
    weights = (ROWS % 4).repeat([row.size for row in y_true])
    given = flat(predictions) > 0.5 if masks else flat(predictions)
    expected = REFERENCES[metric](flat(y_true), given, sample_weight=weights)
    assert dataset.score(ROWS, predictions) == pytest.approx(expected, rel=1e-5)
    drawn = np.array([3, 3, 9, 14])
    assert dataset.scorer(ROWS, predictions)(drawn) == pytest.approx(dataset.score(drawn, predictions[drawn]))
    best = dataset.score(ROWS, dataset.constant(Split(ROWS, ROWS)))
    guesses = [dataset.score(ROWS, cells.constant(value).repeat(30)) for value in np.linspace(0, 1, 51)]
    assert dataset.task.fitness(best) >= max(map(dataset.task.fitness, guesses)) - 1e-9
    assert (dataset.skill(ROWS, best), dataset.skill(ROWS, dataset.score(ROWS, y_true))) == (0, 1)


def test_per_row_an_empty_mask_that_is_predicted_empty_is_perfect(tmp_path):
    dataset = load_pictures(
        pictures(tmp_path, lambda n: clean(n) > (120 if n % 3 else 255)), metric="dice_per_row"
    )
    assert dataset.score(ROWS, cells.constant(0).repeat(30)) == pytest.approx(1 / 3)


def test_a_metric_of_your_own_gets_lists_of_whole_arrays(tmp_path):
    code = (
        "def corner(y_true, y_pred):\n    return max(abs(a[0, 0] - b[0, 0]) for a, b in zip(y_true, y_pred))"
    )
    metric = f"{save(tmp_path / 'own.py', code)}:corner"
    dataset = load_pictures(pictures(tmp_path), metric=metric, direction="minimize")
    expected = max(clean(n)[0, 0] for n in ROWS) / 255
    assert dataset.score(ROWS, cells.constant(0).repeat(30)) == pytest.approx(expected)


def test_a_script_writes_an_array_as_it_is_told_or_as_lists_or_a_constant(tmp_path):
    dataset = load_pictures(pictures(tmp_path))
    told = eval(cells.EXPRESSION, {"base64": base64, "array": np.asfortranarray(dataset.y_true[0], float)})
    read = submitted(dataset, np.arange(3), [told, dataset.y_true[1].tolist(), 1.5])
    np.testing.assert_array_equal(flat(read[:2]), flat(dataset.y_true[:2]))
    assert read[2] == 1


@pytest.mark.parametrize(
    ("row", "text", "message"),
    [
        (0, cells.to_text(np.zeros((8, 5))), r"has shape \(8, 5\), but must have \(5, 8\)"),
        (31, cells.to_text(np.zeros((6, 8, 1))), r"has shape \(6, 8, 1\), but must have \(6, 8\)"),
        (0, cells.to_text(clean(0)), "must run from 0 to 1"),
        (0, cells.to_text(np.full((5, 8), np.nan)), "NaN"),
        (0, "(5, 8) AAAA", r"3 bytes are not float32 numbers of shape \(5, 8\)"),
        (0, str(np.zeros((5, 8))), "written as f.*base64"),
        (0, "train/1.png", "'train/1.png' is no array"),
        (0, "[]", "empty array"),
    ],
    ids=range(8),
)
def test_a_faulty_array_is_explained(row, text, message, tmp_path):
    with pytest.raises(InvalidSubmission, match=message):
        submitted(load_pictures(pictures(tmp_path)), np.array([row]), [text])


def test_an_array_of_megabytes_is_read_where_no_shape_is_known(tmp_path):
    dataset = load_pictures(pictures(tmp_path), answers=None)
    read = submitted(dataset, dataset.test[:2], [cells.to_text(np.zeros((900, 900)))] * 2)
    assert read[1].shape == (900, 900)


def test_arrays_are_packed_without_pickle(monkeypatch):
    monkeypatch.delattr(pickle, "loads")
    rows = cells.as_rows([np.arange(6.0).reshape(2, 3).T, np.array(0.5), np.array([True, False])])
    assert [row.tolist() for row in unpack(pack(rows))] == [row.tolist() for row in rows]


def test_a_blend_takes_constants_and_leaves_out_a_member_of_another_shape(tmp_path):
    task = load_pictures(pictures(tmp_path)).task
    members = [cells.constant(1), cells.as_rows([np.array([0.0, 0.5])]), cells.as_rows([np.zeros(3)])]
    assert blend(task, members, [1, 3, 5])[0].tolist() == [0.25, 0.625]


def test_a_refit_agrees_unless_its_rows_or_shapes_are_mixed_up(tmp_path):
    dataset = load_pictures(pictures(tmp_path))
    task, (validated, refit) = dataset.task, (noisy(dataset.y_true, 0.05, seed) for seed in (1, 2))
    tolerance = agreement.tolerance(task, validated, dataset.y_true, forward=False)
    verdicts = [
        agreement.agrees(task, np.roll(refit, by) * 0.5 + np.roll(validated, by) * 0.5, validated, tolerance)
        for by in (0, 1, 3)
    ]
    assert verdicts == [True, False, False]
