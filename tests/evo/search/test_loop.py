"""The rules of the loop, the scheduler and the fold runner."""

import asyncio
import time

import pytest

from openmle_evo.journal import Journal
from openmle_evo.records.context import Traits
from openmle_evo.records.move import Answer
from openmle_evo.search.scheduling.backoff import PATIENCE
from openmle_evo.search.state import SearchState
from openmle_evo.storage.summary import of_run
from openmle_evo.strategies.sample import Sample
from openmle_gym.errors import InfrastructureError, InputError, PermanentError
from tests.evo.inprocess import FastClock, Pool, Proposer, Stop, line, search

GOOD = "2 * test.a + test.b"


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    return FastClock(monkeypatch)


@pytest.fixture
def run(tmp_path):
    source = line(tmp_path)
    return lambda *proposers, **options: search(tmp_path / "run", source, *proposers, **options)


def varied(context):
    return f"{GOOD} + {1 / context.id}"


def slowly(answer, seconds):
    async def later(context):
        await asyncio.sleep(seconds)
        return answer(context)

    return later


def statuses(shown):
    return [node["status"] for node in shown["nodes"]]


def test_nothing_runs_twice_or_for_longer_than_it_can_win(run):
    pool = Pool()
    shown = run(Proposer([GOOD, f"{GOOD}  # again", "", "0.0", "def (:"]), pool=pool, evals=5, refit=False)
    assert statuses(shown) == ["ok", "duplicate", "no_program", "stopped", "error"]
    assert [job.program for job in pool.jobs] == [GOOD] * 5 + ["0.0"]


def test_no_fold_trains_on_a_sealed_row_or_on_one_that_it_predicts(run):
    pool = Pool()
    run(Proposer([GOOD]), pool=pool, evals=1, refit=False)
    always_asked = set.intersection(*({*job.split.query} for job in pool.jobs))
    assert len(always_asked) == 20 + 50
    assert not any({*job.split.train} & {*job.split.query} for job in pool.jobs)


def test_a_failure_is_debugged_before_any_other_move(run):
    shown = run(Proposer(["test.typo", GOOD, "test.a"]), evals=3)
    assert [(node["operator"], node["parents"]) for node in shown["nodes"]] == [
        ("draft", ()),
        ("debug", (1,)),
        ("draft", ()),
    ]


def test_a_slow_proposer_gets_enough_moves_at_once_to_keep_the_workers_busy(run):
    awaited, most = set(), []

    async def answer(context):
        awaited.add(context.id)
        most.append(len(awaited))
        await asyncio.sleep(5)
        awaited.remove(context.id)
        return varied(context)

    run(Proposer(answer), pool=Pool(2), budget=30, folds=1)
    assert max(most) == Proposer.concurrency


def test_a_resume_runs_what_the_budget_cut_off_while_replies_are_still_awaited(run):
    async def endless(job):
        await asyncio.sleep(1e6 if job.program == "test.a" else 0)

    async def answer(context):
        await asyncio.sleep(1e6 if context.id > 2 else 0)
        return [GOOD, "test.a"][context.id - 1]

    first = run(Proposer(answer), pool=Pool(1, endless), budget=20, folds=1, early_stop=False)
    assert statuses(first) == ["ok", "cancelled"]
    resumed = run(Proposer(answer), budget=60)
    assert statuses(resumed) == ["ok", "cancelled", "ok"]


def test_a_short_outage_in_a_long_run_ends_nothing(run):
    began = time.monotonic()

    def answer(context):
        if 5 < time.monotonic() - began < 300:
            raise InfrastructureError("HTTP 400: for a while")
        return varied(context)

    proposer = Proposer(slowly(answer, 3))
    shown = run(proposer, budget=400, folds=1, in_flight=1)
    assert shown["state"] == "finished" and shown["seconds"] > 390
    assert sum(node["finished"] > 300 for node in shown["nodes"]) > 5
    assert len(proposer.asked) - len(shown["nodes"]) < 20


@pytest.mark.parametrize(
    ("error", "budget", "lasts"),
    [
        (InfrastructureError, {"budget": 1000}, (900, 1001)),
        (InfrastructureError, {"evals": 50}, (60, 200)),
        (PermanentError, {"budget": 1000}, (0, 30)),
    ],
)
def test_errors_that_last_leave_the_run_interrupted(run, error, budget, lasts):
    def answer(context):
        if context.id > 1:
            raise error("no credit")
        return GOOD

    shown = run(Proposer(answer), folds=1, **budget)
    assert shown["state"] == "interrupted" and "no credit" in shown["reason"]
    assert lasts[0] <= shown["seconds"] < lasts[1]
    assert shown["result"]["refitted"] == [1]


def test_beside_another_proposer_one_that_failed_is_asked_again(run):
    began = time.monotonic()

    def flaky(context):
        if time.monotonic() - began < 30:
            raise InfrastructureError("HTTP 403")
        return varied(context)

    steady = Proposer(slowly(lambda context: f"test.a * {context.id}", 2), "steady")
    shown = run(Proposer(slowly(flaky, 2)), steady, budget=120, folds=1, in_flight=2)
    assert shown["state"] == "finished"
    assert sum(node["proposer"] == "scripted" for node in shown["nodes"]) > 3


def test_a_failing_proposer_does_not_keep_the_only_move_in_flight_from_the_others(run):
    def down(_):
        raise InfrastructureError("HTTP 500")

    failing, steady = Proposer(down), Proposer(slowly(varied, 2), "steady")
    shown = run(failing, steady, budget=60, folds=1, in_flight=1)
    assert len(shown["nodes"]) > 10 and len(failing.asked) > 2


def test_the_reason_tells_a_lack_of_moves_from_a_lack_of_time(tmp_path):
    source, picky = line(tmp_path), Proposer(varied)
    picky.accepts = lambda operator, parents: len(picky.asked) < 2
    shown = search(tmp_path / "picky", source, picky, evals=5, folds=1)
    assert shown["reason"] == "no proposer has anything new to offer"
    shown = search(tmp_path / "slow", source, Proposer(slowly(varied, 40)), budget=60, folds=1, in_flight=1)
    assert shown["reason"] == "no further reply could be judged in time"


def test_a_resume_replays_answers_in_order_even_from_before_the_first_node(run, tmp_path, monkeypatch):
    run(Proposer(varied), evals=2, folds=1, strategy="sample")
    replayed = []
    monkeypatch.setattr(Sample, "tell", lambda _, node: replayed.append(node.id))
    monkeypatch.setattr(Sample, "hear", lambda _, answer: replayed.append(answer.text))
    with Journal.drive(tmp_path / "run") as journal:
        for after, text in enumerate("abc"):
            journal.add_answer(
                Answer(id=10 + after, question="lesson", chain=0, text=text, tokens=0, after=after)
            )
        SearchState(journal, journal.task)
    assert replayed == ["a", 1, "b", 2, "c"]


@pytest.mark.parametrize("strategy", ["evo", "greedy"])
def test_a_move_that_always_fails_is_dropped_and_the_search_goes_on(run, strategy):
    def answer(context):
        if context.operator == "debug":
            raise InfrastructureError("HTTP 500")
        return "test.typo" if context.id == 1 else varied(context)

    proposer = Proposer(answer)
    shown = run(proposer, evals=20, folds=1, strategy=strategy)
    assert (shown["state"], len(shown["nodes"])) == ("finished", 20)
    assert sum(context.operator == "debug" for context in proposer.asked) <= 3


def test_a_script_that_always_kills_its_worker_is_tried_a_few_times(run, tmp_path):
    async def fatal(job):
        if job.program == "fatal":
            raise InfrastructureError("5 workers failed")

    (tmp_path / "own.py").write_text("fatal")
    pool = Pool(1, fatal)
    shown = run(Proposer(varied), pool=pool, evals=2, folds=1, start_from=[tmp_path / "own.py"])
    assert statuses(shown) == ["ok", "ok"]
    assert sum(job.program == "fatal" for job in pool.jobs) == 3


def test_a_proposer_with_nothing_new_ends_the_search(run):
    shown = run(Proposer(lambda _: GOOD), budget="12h", folds=1, in_flight=1)
    assert (shown["state"], len(shown["nodes"])) == ("finished", 1 + PATIENCE)


@pytest.mark.parametrize("error", [InputError, InfrastructureError])
def test_a_resume_that_errors_keep_from_working_leaves_a_finished_run_as_it_was(run, tmp_path, error):
    def down(_):
        raise error("cannot connect")

    before = run(Proposer(varied), evals=2)
    with pytest.raises(error, match="cannot connect"):
        run(Proposer(down), evals=5)
    with Journal.read(tmp_path / "run") as journal:
        assert journal.settings.evals == 2
    assert of_run(tmp_path / "run") == before


def test_an_interrupted_run_goes_on_to_the_nodes_of_one_that_was_not(tmp_path):
    async def stop(job):
        if job.name.startswith("node 7 "):
            raise Stop

    source = line(tmp_path)
    whole = search(tmp_path / "whole", source, Proposer(varied), evals=12)
    assert (
        search(tmp_path / "cut", source, Proposer(varied), evals=12, pool=Pool(1, stop))["state"]
        == "interrupted"
    )
    resumed = search(tmp_path / "cut", source, Proposer(varied))
    assert [(n["parents"], n["score"]) for n in resumed["nodes"]] == [
        (n["parents"], n["score"]) for n in whole["nodes"]
    ]
    assert resumed["result"] == whole["result"]


def test_a_proposer_is_treated_as_its_traits_say(run):
    nudger = Proposer(lambda context: f"test.typo{context.id}", "nudger")
    nudger.traits = Traits(instant=True, max_share=0.25, repairable=False)
    nodes = run(Proposer(varied), nudger, evals=40, folds=1, bandit=False)["nodes"]
    own = [node["id"] for node in nodes if node["proposer"] == "nudger"]
    assert min(own) > 10 and 3 < len(own) <= 10
    assert "debug" not in {node["operator"] for node in nodes}
