"""Aggregates of side tables."""

import numpy as np
import pandas as pd
import pytest

from openmle_gym.loading.load import load
from openmle_gym.source import Source
from openmle_gym.task import Column, SideTable
from tests.evo.proposers.recipes.bench import AWKWARD, dataset, imported, lint, program, skill

PAYMENTS = SideTable(name="payments.csv", columns=("who", "amount"), keys={"who": "client"}, repeats=True)


@pytest.fixture
def aggregates(tmp_path):
    """Gives what `prepare_related` makes of some rows, less the start of each column's name."""
    task = dataset(tmp_path, pd.DataFrame({"client": np.arange(30) % 7, "y": np.arange(30) ** 0.5})).task
    task = task.model_copy(
        update={"columns": (*task.columns, Column(name="day", type="date", distinct=9, missing=0))}
    )
    (tmp_path / "input").mkdir()

    def prepare(rows, *sides):
        code = program(task.model_copy(update={"side_tables": sides}), {})
        with imported(code, tmp_path) as module:
            found = module.prepare_related(pd.DataFrame(rows))
            for row in range(len(found)):
                alone = module.prepare_related(pd.DataFrame(rows)[row : row + 1].reset_index(drop=True))
                pd.testing.assert_series_equal(alone.iloc[0], found.iloc[row], check_names=False)
        return found.rename(columns=lambda name: name.partition(": ")[2])

    return prepare


def test_numbers_dates_and_categories_are_summarised_for_each_key(tmp_path, aggregates):
    (tmp_path / "input/payments.csv").write_text(
        "who;amount;paid;by;Y\n01;10;2000-01-03;card;5\n1.0;30;2000-01-05;cash;5\n2;inf;;card;6\n;9;;card;7\n"
    )
    found = aggregates({"client": [2, 1, 3, np.nan]}, PAYMENTS)
    assert found["count"].tolist() == [1, 2, 0, 0]
    names = ["mean amount", "sum amount", "last amount", "max paid", "distinct by", "share of by cash"]
    assert found.loc[1, names].tolist() == [20, 40, 30, 4, 2, 0.5]
    assert np.isnan(found.loc[0, "mean amount"]) and found.loc[2:].drop(columns="count").isna().all(axis=None)
    assert not found.columns.str.endswith(" Y").any()


def test_a_key_may_have_several_parts_and_a_date_in_another_form(tmp_path, aggregates):
    weather = pd.DataFrame(
        {"client": [1, 1, 2], "Day": ["2020/3/1", "2020/3/2", "2020/3/1"], "rain": [5, 6, 7]}
    )
    weather.to_parquet(tmp_path / "input/weather.parquet")
    side = SideTable(
        name="weather.parquet", columns=(*weather,), keys={"client": "client", "Day": "day"}, repeats=False
    )
    found = aggregates({"client": [2, 1, 2], "day": ["2020-03-01", "2020-03-02", "2020-03-02"]}, side)
    assert found.fillna(-1).to_dict("list") == {"count": [1, 1, 0], "mean rain": [7, 6, -1]}


def test_two_columns_that_hold_the_same_ids_are_joined_in_turn(tmp_path, aggregates):
    (tmp_path / "input/payments.csv").write_text("who,whom,amount\n1,2,10\n1,3,20\n")
    found = aggregates(
        {"client": [1, 2]}, PAYMENTS.model_copy(update={"keys": dict.fromkeys(["who", "whom"], "client")})
    )
    assert found["count"].to_numpy().tolist() == [[2, 0], [0, 1]]


def test_a_table_is_reached_through_another(tmp_path, aggregates):
    (tmp_path / "input/payments.csv").write_text("who,bill\n1,a\n1,b\n2,c\n")
    (tmp_path / "input/items.csv").write_text("bill,price\na,1\na,3\nb,6\nc,9\n")
    items = SideTable(
        name="items.csv", columns=("bill", "price"), keys={"bill": "bill"}, joins="payments.csv", repeats=True
    )
    unread = items.model_copy(update={"name": "notes.xlsx"})
    found = aggregates({"client": [1, 2, 3]}, PAYMENTS, items, unread)
    assert found["mean items.csv by bill: sum price"].fillna(0).tolist() == [5, 9, 0]


def test_a_program_learns_from_a_folders_side_table(tmp_path):
    random = np.random.default_rng(0)
    payments = pd.DataFrame({"id": random.integers(1000, 1400, 2000), AWKWARD: random.lognormal(size=2000)})
    rows = pd.DataFrame({"id": np.arange(1000, 1400), "age": random.integers(18, 80, 400)})
    rows["y"] = rows["id"].map(np.log(payments.groupby("id")[AWKWARD].sum())).fillna(0) + random.normal(
        0, 0.3, 400
    )
    rows[:340].to_csv(tmp_path / "train.csv", index=False)
    rows[340:].drop(columns="y").to_csv(tmp_path / "test.csv", index=False)
    payments.to_csv(tmp_path / "payments.csv", index=False)
    data = load(Source(task=str(tmp_path), target="y"))
    for family in ("lightgbm", "linear"):
        assert skill(data, {"family": family}) > 0.4 > 0.1 > skill(data, {"family": family, "related": False})
    (tmp_path / "program.py").write_text(program(data.task, {}))
    assert lint(tmp_path) == ""
