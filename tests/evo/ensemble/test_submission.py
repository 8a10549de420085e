"""What is submitted, and what the run says of it."""

import asyncio
import threading

import numpy as np
import pandas as pd
import pytest

from openmle.reports.text.run import account
from openmle_evo.ensemble import selection
from tests.clock import PATIENCE
from tests.evo.inprocess import FastClock, Pool, Proposer, Stop, driving, line, search, task

LINE = "np.polyval(np.polyfit(train.{0}, train.y, 1), test.{0})"
CODES = (
    "train.groupby(train.city.astype('category').cat.codes).y.mean()[test.city.astype('category').cat.codes]"
)
MEANS = "test.city.map(train.groupby('city').y.mean())"
RECENT = "train.sort_values('date').y[-{}:].mean()"


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    return FastClock(monkeypatch)


def cities(rng, rows, test_rows, noise=1.0):
    """The test rows lack the first city."""
    city = np.concatenate([rng.choice(list("ABCDE"), rows), rng.choice(list("BCDE"), test_rows)])
    frame = pd.DataFrame({"a": rng.normal(size=len(city)), "city": city})
    effects = dict(zip("ABCDE", rng.permutation([0, 10, -10, 20, -20]), strict=True))
    return frame.assign(y=frame.city.map(effects) + noise * rng.normal(size=len(city)))


def trend(rng, count, slope=0.1):
    frame = pd.DataFrame({"date": pd.date_range("2022-01-01", periods=count), "a": rng.normal(size=count)})
    return frame.assign(y=slope * np.arange(count) + rng.normal(size=count))


def true_error(folder):
    submitted, answers = (pd.read_csv(folder / name).y for name in ("run/submission.csv", "test.csv"))
    return float(np.sqrt(((submitted - answers) ** 2).mean()))


def stopping_at(words):
    async def stop(job):
        await asyncio.sleep(1)
        if words in job.name:
            raise Stop

    return Pool(1, stop)


async def slow_refits(job):
    await asyncio.sleep(1e6 if "refit" in job.name else 0)


def test_a_refit_that_depends_on_which_rows_it_is_asked_for_is_not_used(tmp_path):
    source = task(tmp_path, cities(np.random.default_rng(0), 300, 100), 300)
    shown = search(tmp_path / "run", source, Proposer([CODES]), evals=1)
    assert true_error(tmp_path) < 1.3 and shown["result"]["refitted"] == []
    assert "refit of node 1 on all labelled rows is not used" in account(tmp_path / "run", shown)


def test_a_correct_refit_is_used_and_nothing_is_remarked(tmp_path):
    source = task(tmp_path, cities(np.random.default_rng(0), 300, 100), 300)
    result = search(tmp_path / "run", source, Proposer([MEANS]), evals=1)["result"]
    assert (result["refitted"], result["warnings"]) == ([1], [])


def test_a_blend_of_better_probabilities_stands_although_the_incumbent_had_luck_with_a_label(tmp_path):
    rows = np.arange(700)
    y, slip = rows % 2, np.isin(rows, [5, 50])
    frame = pd.DataFrame({"a": abs(y - np.where(rows % 9, 0.4, 0.9)), "y": y})
    source = task(tmp_path, frame.assign(b=abs(y - ((rows % 9 == 0) | slip))), 600, metric="accuracy")
    programs = Proposer([f"test.{name}  # probabilities" for name in ("a", "b", "a * 0")])
    shown = search(tmp_path / "run", source, programs, evals=2)
    result = shown["result"]
    assert result["score"] < shown["nodes"][0]["score"] and len(result["members"]) == 2
    assert len(result["refitted"]) == 2
    assert search(tmp_path / "run", source, programs, evals=3)["result"]["members"] == result["members"]


def test_the_cause_of_a_crashed_refit_is_shown(tmp_path):
    crashing = "2 * test.a + test.b + (train.too_many if len(train) == 200 else 0)"
    shown = search(tmp_path / "run", line(tmp_path), Proposer([crashing]), evals=1)
    assert "has no attribute 'too_many'" in account(tmp_path / "run", shown)
    assert true_error(tmp_path) < 0.2


def test_forward_in_time_the_estimate_and_the_submission_come_from_the_latest_rows(tmp_path):
    source = task(tmp_path, trend(np.random.default_rng(0), 730), 670)
    result = search(tmp_path / "run", source, Proposer([RECENT.format(5)]), evals=1)["result"]
    assert result["estimate"] == pytest.approx(4, abs=1) and true_error(tmp_path) == pytest.approx(4, abs=1)
    assert result["interval"][0] < result["estimate"] < result["interval"][1]
    assert result["warnings"] == []


def test_forward_in_time_an_interrupted_run_has_refitted_its_best(tmp_path):
    source = task(tmp_path, trend(np.random.default_rng(0), 700), 670)
    proposer = Proposer([RECENT.format(5), "0.0", "1.0"])
    shown = search(tmp_path / "run", source, proposer, evals=9, pool=stopping_at("node 3"))
    assert shown["state"] == "interrupted" and true_error(tmp_path) < 3


def test_forward_in_time_a_submission_that_is_not_refitted_uses_the_last_fold_and_says_so(tmp_path):
    source = task(tmp_path, trend(np.random.default_rng(0), 700), 670)
    shown = search(tmp_path / "run", source, Proposer([RECENT.format(5)]), evals=1, refit=False)
    assert true_error(tmp_path) < 16
    assert "without seeing the latest labelled rows" in account(tmp_path / "run", shown)


def test_a_resume_keeps_the_refits_and_runs_none_again(tmp_path):
    source = task(tmp_path, trend(np.random.default_rng(0), 700), 670)
    proposer = Proposer(lambda context: RECENT.format(4 + context.id))
    before = search(tmp_path / "run", source, proposer, evals=3)
    submitted, pool = (tmp_path / "run/submission.csv").read_bytes(), Pool()
    after = search(tmp_path / "run", source, proposer, budget=before["seconds"] + 2, pool=pool)
    assert after["result"] == before["result"] and not pool.jobs
    assert (tmp_path / "run/submission.csv").read_bytes() == submitted


@pytest.mark.parametrize(
    ("later", "replaces"), [("2 * test.a + 0.52 * test.b", False), ("2 * test.a + test.b", True)]
)
def test_a_program_with_no_refit_replaces_a_refitted_one_only_if_clearly_better(tmp_path, later, replaces):
    source = line(tmp_path)
    search(tmp_path / "run", source, Proposer(["2 * test.a + 0.5 * test.b"]), evals=1)
    after = search(
        tmp_path / "run", source, Proposer([later]), evals=2, budget=100, pool=Pool(1, slow_refits)
    )
    assert after["best"] == 2 and after["result"]["members"] == {"2" if replaces else "1": 1.0}
    assert after["result"]["interval"] and after["result"]["test_score"] == pytest.approx(
        true_error(tmp_path)
    )


def test_a_program_that_pasted_the_held_out_labels_is_pointed_out(tmp_path):
    source = line(tmp_path)
    pool = Pool()
    search(tmp_path / "first", source, Proposer(["test.a"]), evals=1, pool=pool)
    seen = pd.read_csv(tmp_path / "train.csv").iloc[pool.jobs[0].split.train]
    pasted = f"test.a.round(6).map({dict(zip(seen.a.round(6), seen.y, strict=True))}).fillna(test.a)"
    shown = search(tmp_path / "run", source, Proposer(["test.a", pasted]), evals=2, early_stop=False)
    assert "Node 2 (best.py) is far worse on the sealed rows" in account(tmp_path / "run", shown)


def test_the_event_loop_goes_on_while_an_ensemble_is_chosen(tmp_path, monkeypatch):
    monkeypatch.undo()  # The simulated clock has no threads.
    choosing, heard, select = threading.Event(), threading.Event(), selection.select

    def waiting(*arguments):
        choosing.set()
        assert heard.wait(PATIENCE)
        return select(*arguments)

    async def other_run():
        await asyncio.to_thread(choosing.wait, PATIENCE)
        heard.set()

    async def both():
        await asyncio.gather(
            driving(tmp_path / "run", line(tmp_path), Proposer(["test.a"]), evals=1), other_run()
        )

    monkeypatch.setattr(selection, "select", waiting)
    asyncio.run(both())


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.slow
def test_the_true_error_is_never_far_beyond_the_estimate_unless_the_run_says_so(tmp_path, seed):
    rng = np.random.default_rng(seed)
    rows, test_rows = rng.integers(300, 600), rng.integers(30, 120)
    if seed % 2:
        frame = trend(rng, rows + test_rows, rng.choice([0, 0.02, 0.2]))
        programs = [RECENT.format(3), RECENT.format(30), "train.y.mean()", LINE.format("a")]
        # It takes the rows to predict for the days that follow its training rows.
        programs.append("train.sort_values('date').y[-9:].mean() + 0.02 * test.date.rank()")
    else:
        frame = cities(rng, rows, test_rows, rng.choice([0.5, 3, 10]))
        programs = [
            CODES,
            f"{CODES} + 0.1",
            MEANS,
            LINE.format("a"),
            f"{MEANS} + 30 * (len(train) == {rows})",
        ]
    programs += [f"{programs[0]} + (train.crash if len(train) == {rows} else 0)", "test.typo"]
    source, programs = task(tmp_path, frame, rows), rng.permutation(programs)
    proposer = Proposer(lambda context: f"{programs[context.id % len(programs)]} + {context.id / 1e3}")
    options = {"folds": rng.choice([1, 3]), "seed": seed}
    for resume in range(1, 4):
        stops = [stopping_at(f"node {rng.integers(2, 3 * resume + 1)} "), stopping_at("refit")]
        pool = rng.choice([Pool(), Pool(1, slow_refits), *stops])
        shown = search(
            tmp_path / "run", source, proposer, evals=3 * resume, budget=60 * resume, pool=pool, **options
        )
        if result := shown["result"]:
            said = any("worse than expected" in warning for warning in result["warnings"])
            assert said or true_error(tmp_path) < 2 * result["estimate"]
