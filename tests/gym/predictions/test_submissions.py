import io

import numpy as np
import pandas as pd
import pytest

from openmle_gym.errors import InvalidSubmission
from openmle_gym.rows import Split
from tests.gym.samples import frame, load_table, staged

SPLIT = Split(np.arange(10, 60), np.arange(10)[::-1])


def submit(dataset, change, **options):
    """Changes the sample as a program would, under pandas' defaults."""
    files = {
        name: pd.read_csv(io.BytesIO(data)) for name, data in staged(dataset, SPLIT).items() if ".csv" in name
    }
    result = change(files["sample_submission.csv"], files["test.csv"], files["train.csv"])
    return dataset.read(SPLIT, result.to_csv(**{"index": False} | options).encode())


@pytest.mark.parametrize("ids", [range(60), [f"{n:03}" for n in range(60)], [f"a-{n}" for n in range(60)]])
def test_rows_and_columns_may_come_in_any_order(ids, tmp_path):
    table = frame(60, id=ids, y=np.arange(60) / 7)
    predictions = submit(
        load_table(tmp_path, table), lambda sample, test, _: sample.assign(y=test.x).iloc[::-1, ::-1]
    )
    assert list(predictions) == list(table.x[SPLIT.query])


def test_ids_may_come_back_as_floats(tmp_path):
    assert len(submit(load_table(tmp_path, frame(60)), lambda sample, *_: sample.astype(float))) == 10


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda s: s.assign(y=np.nan), r"'y' is empty \(NaN\) in 10 rows"),
        (lambda s: s.assign(y=np.inf), "holds inf, but must hold probabilities"),
        (lambda s: s.assign(y=1.5), "holds 1.5, but must hold probabilities from 0 to 1"),
        (lambda s: s.assign(y="yes"), "must hold probabilities.*'yes'"),
        (lambda s: s.assign(id=range(1000, 1010)), "ids that test.csv lacks, such as '1000'"),
        (lambda s: s.assign(id=s.id[0]), "repeats some ids"),
        (lambda s: s[1:], "9 rows, not 10"),
        (lambda s: s[:0], "0 rows, not 10"),
        (lambda s: s.rename(columns={"y": "prediction"}), "it lacks 'y'"),
        (lambda s: s[["id", "y", "y"]], "must have those of sample_submission.csv"),
        (lambda s: s.rename_axis("").reset_index(), "index=False"),
    ],
)
def test_a_faulty_submission_says_how_to_fix_it(change, cause, tmp_path):
    with pytest.raises(InvalidSubmission, match=cause):
        submit(load_table(tmp_path, frame(60)), lambda sample, *_: change(sample))


@pytest.mark.parametrize(
    "data", [b"", b"\xff\xfe\0\1", b"id,y\n1,\xff\n", b"id,y\n1,2,3\n", b'id,y\n"1', b"," * 10**6], ids=len
)
def test_bytes_that_are_no_table_are_invalid(data, tmp_path):
    with pytest.raises(InvalidSubmission) as caught:
        load_table(tmp_path, frame(60)).read(SPLIT, data)
    assert len(str(caught.value)) < 400


def test_class_probabilities_must_sum_to_one_and_are_made_exact(tmp_path):
    dataset = load_table(tmp_path, frame(60, y=["a", "b", "c"] * 20))
    assert submit(dataset, lambda sample, *_: sample.assign(a=0.33, b=0.33, c=0.33)) == pytest.approx(1 / 3)
    with pytest.raises(InvalidSubmission, match=r"sums to 1\.5"):
        submit(dataset, lambda sample, *_: sample.assign(a=0.5, b=0.5, c=0.5))


def test_numbers_too_large_to_score_are_invalid_and_rmsle_takes_no_negatives(tmp_path):
    dataset = load_table(tmp_path, frame(60, y=np.arange(60) / 7), metric="rmsle")
    assert not submit(dataset, lambda sample, *_: sample.assign(y=-3)).any()
    with pytest.raises(InvalidSubmission, match="finite numbers"):
        submit(dataset, lambda sample, *_: sample.assign(y=1e300))


@pytest.mark.parametrize(
    "labels",
    [("true", "false"), ("None", "Mild"), ("NA", "EU"), ("007", "008"), ("1", "2.50"), ("None", "1", "2")],
)
def test_labels_that_pandas_respells_are_understood(labels, tmp_path):
    dataset = load_table(tmp_path, frame(60, y=labels * (60 // len(labels))), metric="accuracy")
    for row in range(10, 10 + len(labels)):

        def copy_label(sample, test, train, row=row):
            return sample.assign(y=train.set_index("id").y[dataset.ids[row].as_py()])

        assert set(submit(dataset, copy_label)) == {dataset.y_true[row]}


@pytest.mark.parametrize(
    ("labels", "written"), [(("07", "007"), 7), (("NA", "None"), None), (("0", "1"), 0.5)]
)
def test_a_label_with_no_single_reading_is_invalid(labels, written, tmp_path):
    dataset = load_table(tmp_path, frame(60, y=labels * 30), metric="accuracy")
    with pytest.raises(InvalidSubmission, match="must hold labels"):
        submit(dataset, lambda sample, *_: sample.assign(y=written))
