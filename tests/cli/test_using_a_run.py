"""`predict` and `export`, on one real run over an untidy table that has no id column."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from openmle import InputError, Run
from openmle_gym.inference.member import MemberError
from tests.command import openmle

OWN = """\
import os
import pandas as pd
from sklearn.linear_model import Ridge
assert "OPENMLE_API_KEY" not in os.environ
train, test = (pd.read_csv(f"input/{name}.csv", dtype={"zone": str}) for name in ("train", "test"))
assert (test["size"].fillna(0) < 1e6).all(), "too large"
both = pd.concat([train, test])
days = (pd.to_datetime(both.sold, format="%Y-%m-%d") - pd.Timestamp("2020-01-01")).dt.days
X = pd.get_dummies(both[["size", "zone"]]).assign(days=days).fillna(0).to_numpy(float)
test["price"] = Ridge(0.001).fit(X[: len(train)], train.price).predict(X[len(train) :])
test[["id", "price"]].to_csv("submission.csv", index=False)
"""
WITHOUT_OPENMLE = """\
import runpy, sys
sys.modules.update(dict.fromkeys(["openmle", "openmle_evo", "openmle_gym", "openmle_rl", "ray"]))
sys.argv.pop(0)
sys.path.insert(0, sys.argv[0].rpartition("/")[0])
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def houses(count, seed):
    rng = np.random.default_rng(seed)
    days, size, zone = (
        rng.integers(700, size=count),
        rng.uniform(20, 200, count).round(1),
        rng.integers(3, size=count),
    )
    sold = (pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")).strftime("%d/%m/%Y")
    price = (3 * size + days + 100 * zone).round(1)
    return pd.DataFrame(
        {"size": size, "sold": sold, "zone": np.array(["007", "08", "A"])[zone], "price": price}
    )


def exported(folder, *arguments):
    command = [sys.executable, "-c", WITHOUT_OPENMLE, folder / "predict.py", *arguments]
    env = os.environ | {"OPENMLE_API_KEY": "not for programs"}
    return subprocess.run(command, capture_output=True, text=True, cwd=folder.parent, env=env)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("houses")
    houses(200, 0).to_csv(home / "train.csv", sep=";", decimal=",", index=False)
    houses(15, 1).drop(columns="price").to_csv(home / "test.csv", sep=";", decimal=",", index=False)
    (home / "own.py").write_text(OWN)
    flags = [
        "--evals",
        3,
        "--folds",
        1,
        "--workers",
        1,
        "--sandbox",
        "local",
        "--start-from",
        home / "own.py",
    ]
    openmle(
        "search",
        home / "train.csv",
        "--target",
        "price",
        "--test",
        home / "test.csv",
        *flags,
        "--out",
        home / "run",
    )
    (home / "own.py").unlink()
    return home


def test_the_users_script_joins_the_population_and_can_win(home):
    run = Run(home / "run")
    assert run.nodes().proposer.tolist() == ["user", "recipes", "recipes"]
    assert run.node(1)["code"] == (home / "run" / "best.py").read_text() == OWN


def test_predict_repeats_the_submission_and_says_first_how_long_it_will_take(home, tmp_path):
    done = openmle("predict", home / "run", home / "test.csv", "--out", tmp_path / "out.csv")
    assert "on 200 rows to predict 15: about" in done.err.splitlines()[0]
    pd.testing.assert_frame_equal(
        pd.read_csv(tmp_path / "out.csv"), pd.read_csv(home / "run" / "submission.csv")
    )


def test_one_new_row_keeps_the_runs_types_and_order_of_dates(home, tmp_path):
    (tmp_path / "new.csv").write_text("Zone,note,Sold,size\n08,x,01/02/2020,100.5\n")
    price = Run(home / "run").predict(tmp_path / "new.csv").price.item()
    assert price == pytest.approx(3 * 100.5 + 31 + 100, abs=5)


def test_a_frames_rows_all_come_back_under_its_index(home):
    new = houses(3, 2).set_axis(["a", "b", "c"]).reindex(["c", "gap", "a"])
    found = Run(home / "run").predict(new)
    assert found.index.tolist() == ["c", "gap", "a"]
    assert found.price[["c", "a"]].tolist() == pytest.approx(new.price.dropna().tolist(), abs=5)


@pytest.mark.parametrize(
    ("text", "error", "cause"),
    [
        ("size,note\n1,x\n", InputError, "lacks 'sold', 'zone'"),
        ("size,sold,zone\nbig,13/02/2020,A\n", InputError, "'size' held numbers.*'big'"),
        ("size,sold,zone\n1,soon,A\n", InputError, "'sold' held dates"),
        ("size,sold,zone\n1e9,13/02/2020,A\n", MemberError, "Node 1 failed.*too large"),
    ],
)
def test_a_failure_names_its_cause_and_keeps_the_old_output(home, tmp_path, text, error, cause):
    (tmp_path / "new.csv").write_text(text)
    (tmp_path / "out.csv").write_text("old")
    with pytest.raises(error, match=cause):
        Run(home / "run").predict(tmp_path / "new.csv", tmp_path / "out.csv")
    assert (tmp_path / "out.csv").read_text() == "old"


@pytest.mark.parametrize("out", ["test.csv", "train.csv", "run/journal.sqlite", "run", "nowhere/out.csv"])
def test_an_output_that_would_destroy_an_input_or_cannot_be_written_is_refused(home, out):
    with pytest.raises(InputError, match=r"overwritten|not a plain file|cannot write"):
        Run(home / "run").predict(home / "test.csv", home / out)


def test_changed_training_data_is_refused(home, tmp_path):
    shutil.copy(home / "train.csv", tmp_path)
    try:
        houses(200, 5).to_csv(home / "train.csv", sep=";", decimal=",", index=False)
        with pytest.raises(InputError, match="has changed"):
            Run(home / "run").export(tmp_path / "model")
    finally:
        shutil.copy(tmp_path / "train.csv", home)
    assert not (tmp_path / "model").exists()


def test_an_export_needs_no_openmle_and_gives_the_same_predictions(home, tmp_path):
    openmle("export", home / "run", tmp_path / "first")
    model = (tmp_path / "first").rename(tmp_path / "moved")
    done = exported(model, home / "test.csv", "--out", "out.csv")
    assert done.returncode == 0, done.stderr
    pd.testing.assert_frame_equal(
        pd.read_csv(tmp_path / "out.csv"), pd.read_csv(home / "run" / "submission.csv")
    )
    pins = dict(line.split("==") for line in (model / "requirements.txt").read_text().splitlines())
    assert pins.keys() >= {"numpy", "pandas", "pyarrow", "pydantic", "scikit-learn"}
    assert pins["pandas"] == pd.__version__ and "openmle" not in pins
    assert sum(json.loads((model / "ensemble.json").read_text())["members"].values()) == pytest.approx(1)
    with pytest.raises(InputError, match="would be overwritten"):
        Run(home / "run").export(model)


def test_best_py_runs_by_itself_on_what_an_export_stages(home, tmp_path):
    model = Run(home / "run").export(tmp_path / "model")
    assert exported(model, home / "test.csv", "--stage", "work").returncode == 0
    subprocess.run([sys.executable, home / "run" / "best.py"], cwd=tmp_path / "work", check=True)
    prices = pd.read_csv(tmp_path / "work" / "submission.csv").price
    assert prices.tolist() == pytest.approx(houses(15, 1).price.tolist(), abs=1)
