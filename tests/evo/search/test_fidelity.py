"""How the budget is spent: folds by measurement, first tries, promotion and long fits."""

import numpy as np
import pytest

from openmle_evo import sizing
from openmle_evo.journal import Journal
from tests.evo.inprocess import FastClock, Pool, Proposer, line, search

# Its error falls with the time that it is given.
LEARNER = "2 * test.a + test.b * (1 - {} / OPENMLE_SECONDS ** 0.5)"


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    return FastClock(monkeypatch)


@pytest.fixture
def run(tmp_path):
    def run(answer, rows=200, workers=1, **options):
        run.pool = Pool(workers)
        proposer = Proposer(answer if callable(answer) else lambda context: answer)
        return search(tmp_path / "run", line(tmp_path, rows), proposer, pool=run.pool, **options)

    return run


def jobs(run, word):
    return [job for job in run.pool.jobs if word in job.name]


@pytest.mark.parametrize(("takes", "folds"), [(2, 5), (8, 3), (20, 3), (30, 1)])
def test_the_first_working_program_decides_the_folds_and_none_is_run_twice(run, takes, folds):
    shown = run(f"2 * test.a  # takes {takes}", budget=600)
    assert len(shown["nodes"][0]["fold_scores"]) == len(jobs(run, "fold")) == folds
    assert {len(job.split.train) for job in jobs(run, "fold")} == {144}


@pytest.mark.parametrize("options", [{"folds": 5}, {"history": True}, {"budget": None, "evals": 1}])
def test_runs_that_must_repeat_do_not_go_by_the_clock(run, options):
    assert len(run("2 * test.a  # takes 20", **{"budget": 600} | options)["nodes"][0]["fold_scores"]) == 5


def test_candidates_compete_at_equal_seconds_and_the_winner_gets_over_half_of_the_budget(run):
    shown = run(lambda context: LEARNER.format(1 + 1 / context.id), budget=480, folds=1)
    assert len({job.limits.aim for job in jobs(run, "), fold")}) == 1
    (long,) = jobs(run, "long fit")
    result = shown["result"]
    assert long.limits.aim > 240 and list(result["long_fits"]) == [str(shown["best"])]
    assert jobs(run, "promotion")[0].limits.aim > 3 * jobs(run, "), fold")[0].limits.aim
    # It is checked on rows that it has not seen, so the estimate is of the submitted fit.
    assert not np.intersect1d(long.split.train, long.split.query).size
    best = next(node for node in shown["nodes"] if node["id"] == shown["best"])
    assert result["estimate"] < 0.6 * best["score"] and shown["seconds"] < 480


def test_a_long_fit_that_does_clearly_worse_is_not_submitted(run):
    result = run(f"{LEARNER.format(1)} + 5 * (OPENMLE_SECONDS > 100)", budget=480, folds=1)["result"]
    assert jobs(run, "long fit") and not result["long_fits"] and result["estimate"] < 0.5
    assert "clearly worse on the sealed rows" in result["warnings"][0]


@pytest.mark.parametrize(
    "program", ["2 * test.a + OPENMLE_SECONDS / 20", "2 * test.a + 0 * OPENMLE_SECONDS  # takes 11"]
)
def test_where_a_promotion_shows_that_time_does_not_help_the_search_gets_it_back(run, program):
    shown = run(lambda context: f"test.b / {context.id} + {program}", budget=480, folds=1)
    assert jobs(run, "promotion") and not jobs(run, "long fit")
    assert max(node["finished"] for node in shown["nodes"] if node["status"] == "ok") > 240


def test_a_resume_keeps_the_seconds_and_gives_a_longer_fit(run, tmp_path):
    nodes = run(lambda context: LEARNER.format(context.id), budget=100, folds=1)["nodes"]
    before = jobs(run, "), fold")[0].limits.aim, jobs(run, "long fit")[0].limits.aim
    run(lambda context: LEARNER.format(1 + context.id), budget=2000, evals=len(nodes) + 2)
    assert {job.limits.aim for job in jobs(run, "), fold")} == {before[0]}
    with Journal.read(tmp_path / "run") as journal:
        assert journal.result.long_fits[1] > 1.5 * before[1]


def test_a_slow_program_gets_a_short_first_try_and_its_typo_costs_no_more(run):
    shown = run("OPENMLE_SECONDS * test.typo", rows=2000, budget=3600, evals=1)
    (job,) = run.pool.jobs
    assert (job.limits.aim, len(job.split.train)) == (2, 500) and shown["nodes"][0]["status"] == "error"


def test_a_long_table_is_searched_on_a_sample_and_fitted_at_last_on_more(run, monkeypatch):
    monkeypatch.setattr(sizing, "FEWEST_SEARCH_ROWS", 100)
    monkeypatch.setattr(sizing, "CELLS_A_SECOND", 1)
    result = run("2 * test.a + test.b * len(train) / 2000  # takes 1", rows=2000, budget=600)["result"]
    assert {len(job.split.train) for job in jobs(run, "), fold")} == {100}
    assert len(jobs(run, "long fit")[0].split.train) == 1800 and result["estimate"] < 0.2


def test_a_refit_from_before_a_promotion_does_not_stand_in_for_it(run):
    # It returns early when it is promoted, so no long fit follows.
    program = f"{LEARNER.format(2)}  # takes 10"
    before = run(program, evals=1, fit_seconds=10, folds=1)["result"]
    after = run(program, evals=2, budget=2000)["result"]
    assert jobs(run, "promotion") and jobs(run, "refit on all rows") and not after["long_fits"]
    assert after["estimate"] < 0.5 * before["estimate"] and after["test_score"] < 0.5 * before["test_score"]


def test_a_little_more_time_that_no_promotion_has_tried_goes_to_a_refit_on_all_rows(run):
    result = run(LEARNER.format(2), budget=480, folds=5, fit_seconds=30)["result"]
    (refit,) = jobs(run, "refit on all rows")
    assert len(refit.split.train) == 200 and refit.limits.aim > 150 and not jobs(run, "promotion")
    assert result["refitted"] == [1] and not result["long_fits"]


def test_on_a_lone_worker_the_heavier_member_gets_the_longer_final_fit(run):
    parts = ["2.5 * test.a + 0 * OPENMLE_SECONDS", "5 * test.b + 0 * OPENMLE_SECONDS"]
    result = run(lambda context: parts[context.id - 1], budget=480, folds=1, evals=2)["result"]
    seconds = {job.program: job.limits.aim for job in run.pool.jobs[-2:]}
    assert result["members"]["1"] > 0.7 and seconds[parts[0]] > 2 * seconds[parts[1]] > 60
