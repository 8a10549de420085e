"""What `show` says of time, folds and final fits."""

import pandas as pd
import pytest

from openmle.reports.html.run import page
from openmle.reports.text.node import describe
from openmle.reports.text.run import account, provenance
from openmle_evo.journal import Journal
from openmle_evo.storage.summary import of_node
from tests.evo.inprocess import FastClock, Proposer, line, search, task
from tests.evo.search.test_fidelity import LEARNER


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    return FastClock(monkeypatch)


def learners():
    return Proposer(lambda context: LEARNER.format(1 + 1 / context.id))


@pytest.mark.slow
def test_after_a_long_fit_the_summary_says_what_it_trained_on_and_what_was_measured(tmp_path):
    run = tmp_path / "run"
    shown = search(run, line(tmp_path), learners(), budget=480, folds=1)
    text, node = account(run, shown), of_node(run, shown["best"])
    assert "(from a long fit on all but the sealed rows)" in text and "the submitted model itself" in text
    assert f"node {node['id']}: {node['promotion']['score']:.5g} with fits of" in text
    assert node["long_fit"] > 240 and "Long fit   given" in describe(node)
    with Journal.read(run) as journal:
        assert f"{node['promotion']['score']:.5g} with fits of" in page(journal)


@pytest.mark.slow
def test_forward_in_time_the_submitted_long_fit_has_the_sealed_rows_too(tmp_path):
    line(tmp_path)
    frame = pd.concat([pd.read_csv(tmp_path / name) for name in ("train.csv", "test.csv")])
    source = task(tmp_path, frame.assign(day=pd.date_range("2020", periods=250)), 200, time="day")
    text = account(tmp_path / "run", search(tmp_path / "run", source, learners(), budget=480, folds=1))
    assert "(from a long fit on all labelled rows)" in text and "itself" not in text


@pytest.mark.parametrize(
    ("fields", "said"),
    [
        ({}, "as validated, with no refit"),
        ({"refitted": [1, 2]}, "refitted on all labelled rows"),
        (
            {"refitted": [2], "long_fits": {"2": 60}, "unsealed": [2], "samples": {"2": 5000}},
            "1 member(s) as validated; 1 from a long fit on a sample of 5,000 rows",
        ),
    ],
)
def test_each_members_final_fit_is_named(fields, said):
    result = {"members": {"1": 0.5, "2": 0.5}, "refitted": [], "unsealed": [], "samples": {}, "long_fits": {}}
    assert provenance(result | fields) == said


@pytest.fixture
def shown(tmp_path):
    return search(tmp_path / "run", line(tmp_path), Proposer(["2 * test.a  # takes 3"]), evals=1, folds=2)


def test_the_workers_time_is_shared_out_and_the_models_stands_apart(shown, tmp_path):
    time = dict.fromkeys(shown["time"], 0.0) | {"fit": 30, "idle": 10, "harness": 0.01, "model": 500}
    text = account(tmp_path, shown | {"time": time})
    assert "40s of the workers': 75% fit, 25% idle\n" in text and "8m20s in calls to models" in text
    assert "Time" not in account(tmp_path, shown | {"time": None})


def test_a_node_has_each_folds_score_and_log_and_says_nothing_twice(shown, tmp_path):
    node = of_node(tmp_path / "run", 1)
    assert node["fold_logs"] == ["", ""] and "{:.5g}, {:.5g}".format(*node["fold_scores"]) in describe(node)
    text = describe(node | {"fold_logs": ["one\n", "two\n"], "log": "one\n\n[Stopped]"})
    assert text.endswith(
        "== fold 1 ====\none\n\n==== fold 2 ====\ntwo\n\n==== after the folds ====\n[Stopped]"
    )
    assert describe(node | {"fold_logs": [], "log": "SyntaxError"}).endswith("==== log ====\nSyntaxError")
