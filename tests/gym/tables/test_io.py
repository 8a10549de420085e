"""Tables as people save them give the same task as clean ones, or a message that names the cause."""

import gzip
import unicodedata
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from openmle_gym.errors import InputError
from openmle_gym.loading.load import load
from openmle_gym.source import Source
from tests.gym.samples import everything, frame, load_table, save, staged, text_frame

pytestmark = pytest.mark.usefixtures("cache")
CLEAN = frame(
    30,
    id=[f"c{n:02}" for n in range(30)],
    price=np.arange(30) * 123.25 - 500,
    day=pd.date_range("2024-01-05", periods=30, freq="5D")[np.arange(30) * 7 % 30],
    town=["Zürich", "Paris, TX", None] * 10,
)
TEXT = CLEAN.to_csv(index=False)


def excel(path):
    CLEAN.to_excel(path, index=False, startrow=3, startcol=1)
    book = openpyxl.load_workbook(path)
    book.active["A1"] = "Sales report"
    book.create_sheet("Notes")["A1"] = "Made on Monday"
    book.save(path)


def zipped(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("t.csv", TEXT)


def respelled(**columns):
    return CLEAN.assign(**columns).to_csv(index=False)


SAVED = {
    "semicolons.csv": CLEAN.to_csv(index=False, sep=";", decimal=","),
    "tabs.tsv": CLEAN.to_csv(index=False, sep="\t"),
    "pipes.txt": CLEAN.to_csv(index=False, sep="|"),
    "mark.csv": "\ufeff" + TEXT.replace("\n", "\r\n"),
    "title.csv": "Sales report\nMade on Monday, by Ann\n\n" + TEXT,
    "padded-title.csv": "Sales report,,,,,,\n,,,,,,\n" + TEXT + ",,,,,,\n\n",
    "excel-hint.csv": "sep=;\n" + CLEAN.to_csv(index=False, sep=";"),
    "empty-rows.csv": TEXT.replace("\n", "\n\n,,,,,,\n  \n", 4),
    "spaced-names.csv": TEXT.replace("colour,y", " colour ,y  ", 1),
    "rows-end-in-commas.csv": TEXT.replace("\n", ",\n").replace(",\n", "\n", 1),
    "title-with-commas.csv": "Sales, by town, colour, day and price\n" + TEXT,
    "trailing-commas.csv": TEXT.replace("\n", ",\n"),
    "padded-cells.csv": respelled(y=CLEAN.y + " ", colour=" " + CLEAN.colour),
    "money.csv": respelled(price=[f"${x:,.2f}" if x > 0 else f"({-x:,.2f})" for x in CLEAN.price]),
    "trailing-minus.csv": respelled(price=[f"{abs(x)}{'-' * (x < 0)}" for x in CLEAN.price]),
    "unicode.csv": unicodedata.normalize("NFD", TEXT)
    .replace(", TX", ",\u00a0TX", 1)
    .replace("-500", "\u2212\uff1500"),
    "units-row.csv": TEXT.replace("\n", "\ncm,,,,EUR,,\n", 1),
    "day-first.csv": respelled(day=CLEAN.day.dt.strftime("%d/%m/%Y")),
    "month-first.csv": respelled(day=CLEAN.day.dt.strftime("%m/%d/%y")),
    "month-names.csv": respelled(day=CLEAN.day.dt.strftime("%d %B %Y")),
    "t.csv.gz": gzip.compress(TEXT.encode()),
    "t.csv.zip": zipped,
    "t.xlsx": excel,
    "t.parquet": lambda path: CLEAN.to_parquet(path),
    "t.jsonl": CLEAN.to_json(orient="records", lines=True, date_format="iso"),
    "t.json": CLEAN.to_json(orient="records", indent=2, date_format="iso"),
}


@pytest.mark.parametrize("name", SAVED)
@pytest.mark.slow
def test_programs_get_the_same_files_however_the_table_was_saved(name, tmp_path):
    SAVED[name](tmp_path / name) if callable(SAVED[name]) else save(tmp_path / name, SAVED[name])
    dataset, clean = load(Source(task=str(tmp_path / name), target="y")), load_table(tmp_path, TEXT)
    assert staged(dataset) == staged(clean)
    assert dataset.fingerprint == clean.fingerprint


def test_columns_get_their_types(tmp_path):
    words = [f"a note of some words, number {n}" for n in range(30)]
    table = CLEAN.assign(note=words, zip=[f"0{n % 4}123" for n in range(30)], gaps=["NA", "2", "?"] * 10)
    columns = {column.name: column for column in load_table(tmp_path, table).task.columns}
    assert {name: column.type for name, column in columns.items()} == {
        **dict.fromkeys(["x", "price", "gaps"], "number"),
        **dict.fromkeys(["colour", "town", "zip"], "category"),
        "day": "date",
        "note": "text",
    }
    assert (columns["gaps"].distinct, columns["gaps"].missing) == (1, pytest.approx(2 / 3))


@pytest.mark.parametrize(
    ("cells", "option", "readings"),
    [
        (["1,234", "2,500"], "decimal", {".": {"1234", "2500"}, ",": {"1.234", "2.5"}}),
        (
            ["01/02/2024", "03/04/2024"],
            "dates",
            {"dmy": {"2024-02-01", "2024-04-03"}, "mdy": {"2024-01-02", "2024-03-04"}},
        ),
    ],
)
def test_cells_with_two_readings_need_an_option(cells, option, readings, tmp_path):
    table = frame(30, x=np.arange(30) * 3, odd=cells * 15)
    with pytest.raises(InputError, match=f"'odd', '{cells[0]}' has two readings.*--{option}"):
        load_table(tmp_path, table)
    for choice, expected in readings.items():
        assert (
            set(text_frame(staged(load_table(tmp_path, table, **{option: choice}))["train.csv"]).odd)
            == expected
        )


def test_a_stray_word_among_numbers_is_a_gap_and_is_mentioned(tmp_path):
    dataset = load_table(tmp_path, frame(40, x=["about 3", *np.arange(39) / 7]))
    assert (dataset.task.columns[0].type, dataset.task.columns[0].missing) == ("number", 1 / 40)
    assert any("'about 3'" in note for note in dataset.notes)


def test_two_spellings_of_a_label_are_two_classes_only_if_the_user_says_so(tmp_path):
    table = frame(30, y=["won", "lost", "Lost"] * 10)
    with pytest.raises(InputError, match="both 'Lost' and 'lost'"):
        load_table(tmp_path, table)
    assert len(load_table(tmp_path, table, kind="multiclass").task.classes) == 3


def test_training_and_test_tables_may_be_saved_differently(tmp_path):
    test = CLEAN.drop(columns="y")
    local = test.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y")
    assert staged(load_table(tmp_path, TEXT, test=local)) == staged(load_table(tmp_path, TEXT, test=test))


def test_one_column_settles_the_decimal_mark_for_the_others(tmp_path):
    table = frame(30, count=["1.234", "17"] * 15).to_csv(index=False, sep=";", decimal=",")
    assert set(text_frame(staged(load_table(tmp_path, table))["train.csv"])["count"]) == {"1234", "17"}


def test_names_match_whatever_their_case_and_spacing(tmp_path):
    train = frame(30).rename(columns={"y": "Will Buy", "x": "Net Pay"})
    test = pd.DataFrame({"net_pay ": [0.5], "COLOUR": ["red"]})
    dataset = load_table(tmp_path, train, target="will_buy", test=test)
    assert dataset.task.targets == ("Will Buy",)
    assert list(text_frame(staged(dataset)["test.csv"]).iloc[0, 1:]) == ["0.5", "red"]


@pytest.mark.parametrize(
    "labels", [("True", "False"), ("None", "Some"), ("NA", "EU"), ("007", "008"), ("1.0", "2.0")]
)
def test_ids_and_labels_come_back_exactly_as_given(labels, tmp_path):
    ids = ["007", "NA", "7", "1e3", "a,b"]
    train = frame(30, id=range(100, 130), y=[labels[0], labels[0], labels[1]] * 10)
    dataset = load_table(tmp_path, train, metric="accuracy", test=frame(5, id=ids).drop(columns="y"))
    assert set(text_frame(staged(dataset)["train.csv"]).y) == set(dataset.task.classes) == set(labels)
    submission = text_frame(dataset.submission(dataset.constant(everything(dataset))))
    assert submission.to_dict("list") == {"id": ids, "y": [labels[0]] * 5}


@pytest.mark.parametrize("targets", [["a", "b", ""], ["0", "1", "NA"], ["0.5", "1.5", "n/a"]])
def test_rows_with_no_target_are_set_aside_and_mentioned(targets, tmp_path):
    dataset = load_table(tmp_path, frame(30, y=targets * 10))
    assert dataset.task.rows == 20
    assert any("10 of 30 rows" in note for note in dataset.notes)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", "", "is empty"),
        ("t.csv", "x,y\n", "has no rows"),
        ("t.csv", TEXT.encode("cp1252"), "not UTF-8"),
        ("t.csv", TEXT.encode("utf-16"), "not UTF-8"),
        ("t.csv", TEXT + "1,2,3,4,5,6,7,8,9\n", "header has 7 cells.*'1,2,3.* has 9"),
        ("t.csv", TEXT.replace("colour", "x", 1), "two columns named 'x'"),
        ("t.xlsx", "not a workbook", "cannot read"),
        ("t.xls", "old", "save it as .xlsx"),
        ("t.parquet", "x,y", "cannot read"),
        ("t.json", "[1, 2]", "one JSON object for each row"),
        ("t.csv.gz", gzip.compress(TEXT.encode())[:200], "cannot read"),
        ("t.zip", "not an archive", "cannot unpack"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_table_that_cannot_be_read_is_refused_in_one_line(name, content, cause, tmp_path):
    with pytest.raises(InputError, match=cause) as caught:
        load(Source(task=str(save(tmp_path / name, content)), target="y"))
    assert name in str(caught.value)
    assert "\n" not in str(caught.value)


def test_a_workbook_with_several_tables_needs_a_sheet(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as writer:
        frame(20).to_excel(writer, sheet_name="old", index=False)
        frame(30).to_excel(writer, sheet_name="new", index=False)
    with pytest.raises(InputError, match=r"'old', 'new'.*--sheet"):
        load(Source(task=str(tmp_path / "t.xlsx"), target="y"))
    assert load(Source(task=str(tmp_path / "t.xlsx"), target="y", sheet="new")).task.rows == 30


@pytest.mark.parametrize("name", ["t.csv.gz", "t.zip"])
def test_a_file_that_expands_beyond_the_limit_is_refused(name, tmp_path, monkeypatch, cache):
    monkeypatch.setattr("openmle_gym.tables.io.FREE_BYTES", 1 << 20)
    content = b"x,y\n" + b"0" * (8 << 20)
    save(tmp_path / "t.csv.gz", gzip.compress(content))
    with zipfile.ZipFile(tmp_path / "t.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("train.csv", content)
    with pytest.raises(InputError, match="expands more than"):
        load(Source(task=str(tmp_path / name), target="y"))
    assert not list(cache.glob("archives/*.partial"))
