"""New rows are staged as the training rows were."""

import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from openmle_gym.errors import InputError
from openmle_gym.evaluation import staging
from openmle_gym.inference.new_rows import read_rows
from openmle_gym.inference.schema import infer_schema, stage_training
from openmle_gym.loading.load import load
from openmle_gym.rows import Split
from openmle_gym.source import Source


def learnt(task, **options):
    dataset = load(Source(task=str(task), **options))
    return dataset, infer_schema(dataset)


def rows_of(tmp_path, train, new, **options):
    train.to_csv(tmp_path / "train.csv", index=False)
    (tmp_path / "new.csv").write_text(new)
    return read_rows(learnt(tmp_path / "train.csv", target="y", **options)[1], tmp_path / "new.csv")


def table(**columns):
    return pd.DataFrame(columns | {"y": np.random.default_rng(0).integers(1000, size=100)})


def test_a_tasks_own_test_table_is_staged_as_in_the_search(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "key": [f"k{n}" for n in range(130)],
            "money": [f"${value:,.2f}" for value in rng.uniform(0, 5000, 130)],
            "when": pd.date_range("2020-01-01", periods=130, freq="31h").strftime("%m/%d/%Y %H:%M"),
            "town": rng.choice([" Köln", "a,b", "", "NA"], 130),
            "remark": [f"it took {n} days or so" for n in range(130)],
            "y": rng.choice(["p", "q", "r"], 130),
        }
    )
    frame[:100].to_csv(tmp_path / "train.csv", index=False)
    frame[100:].drop(columns="y").to_csv(tmp_path / "test.csv", index=False)
    dataset, schema = learnt(tmp_path / "train.csv", test=tmp_path / "test.csv", target="y")
    (search := tmp_path / "search").mkdir(), (later := tmp_path / "later").mkdir()
    staging.stage(dataset, Split(np.arange(100), dataset.test), search)
    stage_training(dataset, later)
    rows = read_rows(schema, tmp_path / "test.csv")
    rows.stage(later)

    def cells(path):
        return sorted(
            map(tuple, pd.read_csv(path, dtype=str, keep_default_na=False).drop(columns="key").values)
        )

    for name in ("train.csv", "test.csv", "sample_submission.csv"):
        assert cells(search / name) == cells(later / name)
    assert not set(pd.read_csv(later / "train.csv").key) & set(pd.read_csv(later / "test.csv").key)
    answer = rows.answer(rows.read((later / "sample_submission.csv").read_bytes())).to_pandas()
    assert (
        answer.columns.tolist() == ["key", "p", "q", "r"] and answer.key.tolist() == frame.key[100:].tolist()
    )


@pytest.mark.parametrize(
    ("trained", "new", "read"),
    [
        ("{}.5", 'x\n"1,234"\n', [1234]),
        ("{},5", 'x\n"1,234"\n', [1.234]),
        ("{}.5", 'x\n"1,234"\n"2,5"\n', [1.234, 2.5]),
        ("{},5", "x\n1.234\n2.5\n", [1.234, 2.5]),
    ],
)
def test_the_decimal_mark_is_the_training_tables_unless_the_new_rows_prove_another(
    tmp_path, trained, new, read
):
    rows = rows_of(tmp_path, table(x=[trained.format(n) for n in range(100)]), new)
    assert rows.table["x"].to_pylist() == read


def test_a_word_that_stood_for_a_gap_still_does(tmp_path):
    train = table(x=["unknown", *np.arange(99) / 7])
    assert rows_of(tmp_path, train, "x\nunknown\n?\n3\n").table["x"].to_pylist() == [None, None, 3]


def test_dates_get_the_time_of_day_that_programs_expect(tmp_path):
    train = table(x=pd.date_range("2020-01-01", periods=100, freq="5h"), z=np.arange(100) % 3)
    assert rows_of(tmp_path, train, "x,z\n2021-03-04,1\n").table["x"].to_pylist() == ["2021-03-04 00:00:00"]


def test_images_are_found_by_path_or_by_name(tmp_path):
    (tmp_path / "pictures").mkdir()
    for number in range(22):
        Image.new("L", (2, 2), number).save(tmp_path / "pictures" / f"{number}.png")
    train = pd.DataFrame({"y": ["a", "b"] * 10, "photo": [f"pictures/{n}.png" for n in range(20)]})
    rows = rows_of(tmp_path, train, "photo\npictures/20.png\n21.png\n")
    (staged := tmp_path / "input").mkdir()
    rows.stage(staged)
    paths = pd.read_csv(staged / "test.csv").photo
    assert [Image.open(io.BytesIO((staged / path).read_bytes())).getpixel((0, 0)) for path in paths] == [
        20,
        21,
    ]
    with pytest.raises(InputError, match=r"0 files .* are named '99\.png'"):
        rows_of(tmp_path, train, "photo\n99.png\n")


def test_the_schema_lists_categories_but_no_values_that_belong_to_single_rows(tmp_path):
    train = table(name=[f"Smith{n % 90}" for n in range(100)], town=["Bonn", "Ulm"] * 50)
    stored = rows_of(tmp_path, train, "name,town\nJones,Ulm\n").schema.model_dump_json()
    assert "Bonn" in stored and "Smith" not in stored
