import json

import numpy as np
import pandas as pd
import pytest

from openmle_evo.prompts.render import Templates, render
from openmle_gym.errors import InputError
from openmle_gym.evaluation.task_check import check
from openmle_gym.inference.new_rows import read_rows
from openmle_gym.inference.schema import stage_training
from openmle_gym.loading.load import load
from openmle_gym.loading.scaffold import scaffold
from openmle_gym.rows import Split
from openmle_gym.source import Source
from tests.evo.llm.examples import BRIEF, context
from tests.gym.inference.test_new_rows import learnt
from tests.gym.samples import save, staged, text_frame

pytestmark = pytest.mark.usefixtures("cache")

ROWS = np.arange(240)
WORDS = [f"C{n:04}" for n in ROWS]
FOLD = Split(ROWS[:200:2], np.concatenate([ROWS[1:200:2], ROWS[200:]]))
TOML = 'test = "test.csv"\ntarget = "y"\nid = "customer_id"\nextras = {}\n'


def shop(folder, ids=WORDS, **columns):
    """Each customer's payments add up to their `x`. The training rows are sorted by their label."""
    random = np.random.default_rng(0)
    table = pd.DataFrame({"customer_id": ids, "x": random.permutation(240) * 7 % 1000, **columns})
    table["y"] = (ROWS >= 100) * 1
    first = random.integers(-999, 999, 240)
    paid = pd.DataFrame({"customer_id": np.repeat(ids, 2), "amount": np.c_[first, table.x - first].ravel()})
    save(folder / "train.csv", table[:200])
    save(folder / "test.csv", table[200:].drop(columns="y"))
    save(folder / "payments.csv", paid)
    return table, paid


def read(folder, **options):
    return load(Source(task=str(folder), target="y", **options))


def joined(files, part="test.csv", on="customer_id", key="customer_id", name="payments.csv"):
    """Whether each row meets its own payments."""
    paid, rows = text_frame(files[name]).astype({"amount": int}), text_frame(files[part])
    return rows[on].map(paid.groupby(key).amount.sum()).tolist() == rows.x.astype(int).tolist()


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize("ids", [WORDS, ROWS + 1])
def test_a_table_keyed_by_id_still_joins_and_tells_no_label(ids, declared, tmp_path):
    table, _ = shop(tmp_path, ids)
    if declared:
        save(tmp_path / "task.toml", TOML.format('"payments.csv"'))
    dataset = read(tmp_path)
    files = staged(dataset, FOLD)
    assert "payments.csv" in files and joined(files) and joined(files, "train.csv")
    train = text_frame(files["train.csv"])
    order = text_frame(files["payments.csv"]).customer_id.drop_duplicates().tolist()
    for clue in (train.customer_id.rank(), train.customer_id.map(order.index)):
        assert abs(np.corrcoef(clue, train.y.astype(int))[0, 1]) < 0.3
    assert list(text_frame(dataset.submission(np.zeros(40))).customer_id) == list(
        table.customer_id[200:].map(str)
    )
    assert all(finding.holds for finding in check(dataset))


@pytest.mark.parametrize("private", [False, True])
def test_programs_are_told_of_side_tables(private, tmp_path):
    _, paid = shop(tmp_path, region=ROWS % 3)
    save(tmp_path / "payments.csv", paid.assign(item_id=ROWS.repeat(2) % 2))
    save(tmp_path / "items.csv", "item_id,size\n0,4\n1,5\n")
    save(tmp_path / "regions.csv", "region,area\n0,4\n1,5\n2,6\n")
    dataset = read(tmp_path)
    brief = BRIEF.model_copy(update={"task": dataset.task, "private": private})
    for text in (
        render(context(brief=brief), Templates())[0]["content"],
        staged(dataset)["description.md"].decode(),
    ):
        assert "payments.csv: its 'customer_id' matches 'customer_id'" in text and "'amount'" in text
        assert "items.csv: its 'item_id' matches 'item_id' of payments.csv" in text
        assert "regions.csv: its 'region' matches 'region'" in text


def test_a_copy_of_the_id_joins_and_so_does_the_id(tmp_path):
    shop(tmp_path, customer=WORDS)
    save(tmp_path / "task.toml", TOML.format('"payments.csv"'))
    files = staged(read(tmp_path), FOLD)
    assert joined(files, on="customer") and joined(files)


@pytest.mark.parametrize("ids", [WORDS, ROWS + 1])
def test_the_key_may_have_another_name_beside_the_tables_own_id(ids, tmp_path):
    table, paid = shop(tmp_path, ids)
    save(tmp_path / "train.csv", table[:200].rename(columns={"customer_id": "id"}))
    save(tmp_path / "test.csv", table[200:].rename(columns={"customer_id": "id"}).drop(columns="y"))
    (tmp_path / "payments.csv").unlink()
    paid.assign(id=np.arange(480)).to_parquet(tmp_path / "payments.parquet")
    files = staged(read(tmp_path), FOLD)
    assert joined(files, on="id")
    assert list(text_frame(files["payments.csv"])) == [
        "customer_id",
        "amount",
    ]  # Its id counts in label order.


def test_ids_that_repeat_join_as_a_feature(tmp_path):
    table, _ = shop(tmp_path)
    save(tmp_path / "test.csv", table[:40].drop(columns="y"))
    dataset = read(tmp_path)
    assert joined(staged(dataset, FOLD)) and dataset.task.id == "row_customer_id"


def test_tables_for_training_and_test_rows_become_one(tmp_path):
    _, paid = shop(tmp_path)
    (tmp_path / "payments.csv").unlink()
    save(tmp_path / "train_payments.csv", paid[:400])
    save(tmp_path / "test_payments.csv", paid[400:])
    assert joined(staged(read(tmp_path), FOLD))


def test_a_side_table_may_hold_all_that_is_known(tmp_path):
    shop(tmp_path)
    dataset = read(tmp_path, drop="x")
    files = staged(dataset, FOLD)
    assert set(text_frame(files["test.csv"]).customer_id) < set(text_frame(files["payments.csv"]).customer_id)
    assert all(finding.holds for finding in check(dataset))


@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize(
    "side",
    [
        lambda t: t[["customer_id", "y"]],
        lambda t: t[["customer_id"]].assign(verdict=t.y),
        lambda t: t[["customer_id"]].assign(state=np.where(t.y, "gone", "here")).loc[ROWS.repeat(2)],
        lambda t: t[["customer_id", "x"]].rename(columns={"x": "box"})[:200],
        lambda t: t[t.y == 1][["customer_id"]].assign(day=3),
    ],
)
def test_a_table_that_holds_labels_is_withheld(side, declared, tmp_path):
    table, _ = shop(tmp_path)
    save(tmp_path / "more.csv", side(table))
    if declared:
        save(tmp_path / "task.toml", TOML.format('["payments.csv", "more.csv"]'))
    dataset = read(tmp_path)
    assert dataset.extras == ("payments.csv",) and "more.csv" not in staged(dataset)
    assert any("Withheld 'more.csv'" in note for note in dataset.notes)


def test_a_side_column_that_gives_the_target_away_is_named(tmp_path):
    table, _ = shop(tmp_path)
    save(tmp_path / "more.csv", table[["customer_id"]].assign(score=ROWS**2 / 7))
    dataset = read(tmp_path)
    assert "more.csv" in dataset.extras and any("'score' in 'more.csv' alone" in n for n in dataset.notes)


@pytest.mark.parametrize("in_order", [False, True])
def test_files_that_cannot_be_rewritten_keep_the_ids_unless_those_tell_the_label(in_order, tmp_path):
    table, _ = shop(tmp_path, WORDS if in_order else np.random.default_rng(1).permutation(WORDS))
    save(tmp_path / "x.js", json.dumps(dict(zip(table.customer_id, table.x.map(str), strict=True))))
    save(tmp_path / "task.toml", TOML.format('"x.js"'))
    dataset = read(tmp_path)
    files = staged(dataset, FOLD)
    test = text_frame(files["test.csv"])
    assert test.customer_id.map(json.loads(files["x.js"])).equals(test.x) != in_order
    assert any("will not match" in note for note in dataset.notes) == in_order


def test_a_stored_run_keeps_its_data_and_a_written_task_its_side_tables(tmp_path):
    shop(tmp_path / "shop")
    assert not read(tmp_path / "shop", reading_version=1).extras
    scaffold(Source(task=str(tmp_path / "shop"), target="y"), tmp_path / "copy")
    assert read(tmp_path / "copy").fingerprint == read(tmp_path / "shop").fingerprint


def new_rows(folder, new, paid=None):
    """The files that a program gets for these rows."""
    dataset, schema = learnt(folder / "shop", target="y")
    save(folder / "new" / "rows.csv", new)
    if paid is not None:
        save(folder / "new" / "payments.csv", paid)
    (inputs := folder / "input").mkdir()
    stage_training(dataset, inputs)
    read_rows(schema, folder / "new" / "rows.csv").stage(inputs)
    assert joined(staged(dataset))
    return {path.name: path.read_bytes() for path in inputs.iterdir()}


@pytest.mark.parametrize("columns", [{}, {"customer": WORDS}])
def test_new_rows_meet_the_side_rows_that_were_there_and_those_beside_them(columns, tmp_path):
    table, _ = shop(tmp_path / "shop", **columns)
    stranger = table[:1].assign(customer_id="Z1", x=5, **dict.fromkeys(columns, "Z1"))
    new = pd.concat([table[195:205], stranger]).drop(columns="y")
    files = new_rows(tmp_path, new, "customer_id,amount\nZ1,2\nZ1,3\n")
    assert joined(files) and joined(files, "train.csv")
    assert not columns or joined(files, on="customer")


def test_later_side_rows_change_a_known_id_only_for_the_new_row(tmp_path):
    shop(tmp_path / "shop", ROWS + 1)
    files = new_rows(tmp_path, "customer_id,x\n7,5\n7,5\n", "Amount;Customer ID\n2;7.0\n3;7.0\n")
    assert joined(files) and joined(files, "train.csv")


@pytest.mark.parametrize(
    ("new", "cause"), [("x\n1\n", "lack 'customer_id'"), ("customer_id,x\nZ1,5\n", "nothing on")]
)
def test_new_rows_that_cannot_join_are_refused(new, cause, tmp_path):
    shop(tmp_path / "shop")
    with pytest.raises(InputError, match=cause):
        new_rows(tmp_path, new)


def test_a_search_warns_of_an_extra_table_with_a_column_named_as_the_target(tmp_path):
    table, _ = shop(tmp_path)
    save(tmp_path / "more.csv", table[["x", "y"]])
    save(tmp_path / "task.toml", TOML.format('"more.csv"'))
    assert any("'more.csv' has a column 'y'" in note for note in read(tmp_path).notes)
