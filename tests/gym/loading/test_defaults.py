import pickle

import numpy as np
import pandas as pd
import pytest

from openmle_gym.errors import InputError
from openmle_gym.loading.load import load
from openmle_gym.source import Source
from tests.gym.samples import frame, load_table, save, staged, text_frame

ROWS = np.arange(120)


@pytest.mark.parametrize(
    ("y", "options", "expected"),
    [
        (ROWS % 2, {}, ("binary", "auc", ("y",))),
        (ROWS % 3 + 9, {}, ("multiclass", "logloss", ("9", "10", "11"))),
        (ROWS % 3, {"metric": "RMSE"}, ("regression", "rmse", ("y",))),
        (ROWS % 20, {}, ("regression", "rmse", ("y",))),
        (ROWS % 20, {"metric": "accuracy"}, ("multiclass", "accuracy", ("y",))),
        (ROWS % 3 / 2, {}, ("regression", "rmse", ("y",))),
        ([f"word {n}" for n in ROWS], {"kind": "string"}, ("string", "accuracy", ("y",))),
    ],
)
def test_kind_metric_and_outputs(y, options, expected, tmp_path):
    dataset = load_table(tmp_path, frame(y=y), **options)
    assert (dataset.task.kind, dataset.task.metric, dataset.task.outputs) == expected
    assert ("metric" in options) != any(f"Scoring by {expected[1]}" in note for note in dataset.notes)


def test_several_targets(tmp_path):
    table = frame(a=ROWS % 2, b=ROWS % 3 // 2, c=1 - ROWS % 2, u=ROWS % 7 / 2, v=ROWS % 5).drop(columns="y")
    assert load_table(tmp_path, table, target=("a", "b")).task.kind == "multilabel"
    assert load_table(tmp_path, table, target=("u", "v")).task.kind == "regression"
    one_hot = load_table(tmp_path, table, target=("a", "c"), metric="logloss").task
    assert (one_hot.kind, one_hot.outputs) == ("multiclass", ("a", "c"))


@pytest.mark.parametrize(
    ("train", "options", "cause"),
    [
        (frame(), {"target": "colur"}, "unknown target 'colur'; did you mean 'colour'"),
        (frame(), {"target": ()}, "--target"),
        (frame(), {"id": "ID"}, "unknown id column"),
        (frame(), {"metric": "acuracy"}, "did you mean 'accuracy'"),
        (frame(), {"metric": "rmse"}, "must hold numbers, but holds '(yes|no)'"),
        (frame(), {"metric": "auc", "direction": "minimize"}, "auc is a metric to maximize"),
        (frame(), {"group": "x", "time": "x"}, "not both"),
        (frame(), {"time": "colour"}, "numbers or dates"),
        (frame(), {"drop": ("x", "colour")}, "no column is left"),
        (frame(y="yes"), {}, "only one class"),
        (frame(y=None), {}, "empty in every row"),
        (frame(y=ROWS - 1.5), {"metric": "rmsle"}, "never negative"),
        (frame(y=[*ROWS[1:] / 7, "12 kg"]), {}, "too many for classes.*'12 kg'"),
        (
            frame(id=ROWS),
            {"test": "id,x\n1,2\n", "sample": "id,y\n2,0\n"},
            "ids that the test rows lack.*'2'",
        ),
        (frame(id=ROWS), {"test": "id,x\n1,2\n", "sample": "id,y\n1,0\n2,0\n"}, "2 rows, but there are 1"),
    ],
)
def test_bad_input_is_refused_with_its_cause(train, options, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        load_table(tmp_path, train, **options)


def test_a_missing_file_or_mistyped_task(tmp_path):
    with pytest.raises(InputError, match="did you mean 'penguins'"):
        load(Source(task="pengwins"))
    with pytest.raises(InputError, match=r"gone\.csv does not exist"):
        load(Source(task=str(save(tmp_path / "t.csv", frame())), target="y", test=tmp_path / "gone.csv"))


def test_with_no_id_the_submission_has_none(tmp_path):
    dataset = load_table(tmp_path, frame(), test=frame(5).drop(columns="y"))
    assert list(text_frame(staged(dataset)["sample_submission.csv"])) == ["id", "y"]
    assert dataset.submission(np.arange(5) / 4) == b"y\n0\n0.25\n0.5\n0.75\n1\n"


def test_the_submission_follows_the_samples_names_and_order(tmp_path):
    train = frame(key=ROWS + 10, y=np.array(["a", "b", "c"])[ROWS % 3])
    dataset = load_table(
        tmp_path,
        train,
        test="key,x,colour\n1,0,red\n2,0,red\n",
        sample="Key,y_c,y_a,y_b\n2,0,0,0\n1,0,0,0\n",
    )
    probabilities = np.array([[0.5, 0.25, 0.25], [0, 0, 1]])
    assert dataset.submission(probabilities) == b"Key,y_c,y_a,y_b\n2,1,0,0\n1,0.25,0.5,0.25\n"


def test_a_date_that_names_the_rows_stays_a_feature(tmp_path):
    days = pd.date_range("2024-01-01", periods=125).astype(str)
    test = frame(5, day=days[120:]).drop(columns="y")
    dataset = load_table(tmp_path, frame(day=days[:120]), test=test, id="day")
    assert dataset.task.id == "day"
    given = text_frame(staged(dataset)["test.csv"]).sort_values("day")
    assert list(given.x.astype(float)) == list(test.x)


def test_the_fingerprint_follows_the_data_and_not_the_answers(tmp_path):
    def fingerprint(train, answers):
        test = frame(4).drop(columns="y")
        return load_table(tmp_path, train, test=test, answers=pd.DataFrame({"y": answers})).fingerprint

    first = fingerprint(frame(), ["yes", "no"] * 2)
    assert fingerprint(frame(), ["no", "yes"] * 2) == first
    assert fingerprint(frame(y=frame().y[::-1].to_numpy()), ["yes", "no"] * 2) != first
    assert fingerprint(frame(x=frame().x + (ROWS == 7)), ["yes", "no"] * 2) != first


def test_answers_are_matched_by_id_and_may_hold_a_new_class(tmp_path):
    dataset = load_table(
        tmp_path,
        frame(id=ROWS + 10, y=ROWS % 3),
        metric="accuracy",
        test="id,x,colour\n1,0,red\n2,0,red\n3,0,red\n",
        answers="id,y\n3,7\n1,2\n2,0\n",
    )
    assert dataset.grade(np.array([2, 0, 1])).score == pytest.approx(2 / 3)


def test_labels_in_the_test_table_are_its_answers(tmp_path):
    dataset = load_table(tmp_path, frame(), metric="accuracy", test=frame(4, y=["no", "yes", "yes", "yes"]))
    assert dataset.grade(np.ones(4, int)).score == 0.75
    assert "y" not in text_frame(staged(dataset)["test.csv"])


def test_an_id_that_repeats_is_still_no_feature(tmp_path):
    dataset = load_table(tmp_path, frame(id=ROWS // 2))
    assert [column.name for column in dataset.task.columns] == ["x", "colour"]
    assert dataset.units.max() + 1 == 60


def test_a_dataset_and_its_source_travel(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "t.csv", frame())
    sources = [
        Source(task=task, target=target).model_dump_json() for task, target in (("t.csv", "y"), ("wells", ()))
    ]
    (tmp_path / "wells").mkdir()
    assert load(Source.model_validate_json(sources[1])).task.name == "wells"
    monkeypatch.chdir("/")
    dataset = load(Source.model_validate_json(sources[0]))
    assert staged(pickle.loads(pickle.dumps(dataset))) == staged(dataset)
