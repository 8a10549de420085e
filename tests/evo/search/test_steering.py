"""Advice, added programs, stops and hooks, through the public calls and the real loop."""

import asyncio
import json
import shlex
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest

import openmle
from openmle.api import searching, steering
from openmle_evo import output_folder
from openmle_evo.journal import Journal
from openmle_evo.records.steering import STOPPED, HookRun
from openmle_evo.search import hooks, launch
from openmle_evo.search.steering import ADVICE_ROOM
from openmle_evo.settings.hooks import Hooks
from openmle_evo.settings.search import Settings
from openmle_evo.storage import inbox
from openmle_evo.storage.batch import Batch
from openmle_gym.sandbox.base import Environment
from openmle_gym.staged.times import StageTimes
from tests.clock import PATIENCE
from tests.evo.inprocess import FastClock, Pool, Proposer, Stop, line, search
from tests.scripted import Scripted, program

TRUTH = "2 * test.a + test.b"
SLOW = "test.a + 0.123"


def weak(context):
    return f"test.a * {1 + context.id / 100}"


@pytest.fixture
def run(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def source(tmp_path):
    return line(tmp_path, metric="rmse")


@pytest.fixture
def fast(monkeypatch):
    """A call that is made inside the search's own event loop cannot wait for its answer."""
    FastClock(monkeypatch)
    monkeypatch.setattr(steering, "_taken", lambda *_: None)


def write(run, code):
    (path := run.parent / "mine.py").write_text(code)
    return path


def when(name, act, seconds=2, **options):
    """A pool that acts once, at the first job with this in its name, which then takes `seconds`."""
    acts = [act]

    async def before(job):
        if name in job.name and acts:
            acts.pop()()
            await asyncio.sleep(seconds)

    return Pool(before=before, **options)


def interrupt():
    raise Stop


def statuses(summary):
    return [node["status"] for node in summary["nodes"]]


def test_advice_reaches_later_moves_only_and_the_journal_rebuilds_their_contexts(run, source, fast):
    first, second = Proposer(weak), Proposer(weak)
    search(
        run, source, first, evals=3, goal="Be bold.", pool=when("node 2", lambda: openmle.tell(run, "Use b."))
    )
    assert "waits for `openmle resume" in openmle.tell(run, "Use a.").message
    search(run, source, second, evals=4, goal="Be calm.")
    goals = [context.brief.goal for context in first.asked + second.asked]
    assert goals[:2] == ["Be bold."] * 2 and goals[2].startswith("Be bold.") and goals[2].endswith("- Use b.")
    assert goals[3].startswith("Be calm.") and goals[3].endswith(":\n- Use b.\n- Use a.")
    with Journal.read(run) as journal:
        assert [journal.context(journal.move(id)) for id in range(1, 5)] == first.asked + second.asked


def test_the_oldest_advice_gives_way(run, source):
    search(run, source, Proposer(weak), evals=1)
    for letter in "wxyz":
        openmle.tell(run, letter * 1500)
    search(run, source, later := Proposer(weak), evals=2)
    goal = later.asked[0].brief.goal
    assert len(goal) < ADVICE_ROOM and "xx" not in goal and goal.endswith("z" * 1500)


def test_a_run_takes_its_batchs_advice_and_sets_aside_what_is_no_request(run, source, tmp_path):
    (tmp_path / "batch.json").write_text(Batch.many([source], Settings()).model_dump_json())
    assert "recipes cannot read" in openmle.tell(tmp_path, "Use b.").message
    (tmp_path / "inbox" / "junk.json").write_text("{")
    search(run, source, proposer := Proposer(weak), evals=1, batch=tmp_path)
    assert "Use b." in proposer.asked[0].brief.goal and (tmp_path / "inbox" / "junk.unread").exists()
    with pytest.raises(openmle.InputError, match="name one of the runs"):
        openmle.add(tmp_path, write(run, TRUTH))


def test_an_added_program_is_judged_once_across_an_interruption_and_joins_the_ensemble(run, source, fast):
    async def before(job):
        if job.program == TRUTH:
            raise Stop
        if len(pool.jobs) == 1:
            openmle.add(run, write(run, TRUTH))
            await asyncio.sleep(2)

    pool = Pool(before=before)
    assert search(run, source, Proposer(weak), evals=4, pool=pool)["state"] == "interrupted"
    summary = search(run, source, Proposer(weak))
    assert [node["proposer"] for node in summary["nodes"]] == ["scripted", "user", "scripted", "scripted"]
    assert summary["result"]["members"]["2"] > 0.9
    again = openmle.add(run, write(run, f"{TRUTH}  # The same."))
    assert (again.node["id"], again.node["best"]) == (2, True) and len(inbox.read(run)) == 1


def test_a_program_added_to_a_finished_run_gives_a_resume_work(run, source):
    search(run, source, Proposer([TRUTH] * 60), evals=5)
    settings = Batch.open(run).settings
    assert launch._is_finished(run, settings, True)
    receipt = openmle.add(run, write(run, "test.a +"), wait=True)
    assert not (receipt.taken or receipt.node or launch._is_finished(run, settings, True))
    summary = search(run, source, Proposer([TRUTH] * 60), evals=6)
    assert (summary["nodes"][-1]["proposer"], statuses(summary)[-1]) == ("user", "error")
    assert launch._is_finished(run, Batch.open(run).settings, True)


def test_a_program_added_during_the_refit_is_judged_in_the_time_that_is_left(run, source, fast):
    once = Proposer(weak)
    once.accepts = lambda *_: not once.asked
    pool = when("refit", lambda: openmle.add(run, write(run, TRUTH)))
    summary = search(run, source, once, budget=100, pool=pool)
    added = summary["nodes"][-1]
    assert added["proposer"] == "user" and summary["result"]["members"][str(added["id"])] > 0.9


@pytest.mark.slow
@pytest.mark.parametrize(("sandbox", "runs"), [("auto", False), ("none", True)])
def test_an_added_program_runs_unconfined_only_if_the_user_said_so(run, source, sandbox, runs):
    class Bare(Pool):
        async def ready(self):
            return Environment(python="3", libraries={}, cores=1, confined=False)

    search(run, source, recipes=True, evals=1, pool=Bare())
    assert launch._is_trusted(run)
    openmle.add(run, write(run, TRUTH))
    assert not launch._is_trusted(run)
    search(run, source, evals=2, sandbox=sandbox, pool=(pool := Bare()))
    assert (TRUTH in [job.program for job in pool.jobs]) == runs
    assert Batch.open(run).settings.trusted != runs and not launch._is_trusted(run)
    summary = search(run, source, evals=3)
    assert [node["proposer"] for node in summary["nodes"]].count("user") == 1


@pytest.mark.slow
def test_a_private_run_shows_its_model_advice_and_no_added_program(run, source):
    with Scripted(lambda request: program(f"test.a * 1.{request.number}")) as server:
        search(run, source, models=[{"name": "scripted", "base_url": server.url}], private=True, evals=1)
        openmle.add(run, write(run, f"{TRUTH} + 0 * len('a secret cell')"))
        openmle.tell(run, "Try b.")
        assert search(run, source, evals=8)["best"] == 2
    assert "Try b." in server.requests[-1].prompt
    assert not any("secret" in request.prompt or "mine.py" in request.prompt for request in server.requests)


def test_a_stop_ends_the_search_with_a_refit_and_does_not_reach_the_resume(run, source, fast):
    summary = search(
        run, source, Proposer(weak), evals=5, pool=when("node 3", lambda: openmle.stop(run), 9999)
    )
    assert (summary["state"], summary["reason"]) == ("finished", STOPPED)
    assert statuses(summary) == ["ok", "ok", "cancelled"] and summary["result"]["refitted"]
    assert not launch._is_finished(run, Batch.open(run).settings, True)
    assert "not running" in openmle.stop(run).message
    inbox.post(run, kind="stop")  # As if the run had been killed before it saw this.
    assert len(search(run, source, Proposer(weak))["nodes"]) == 5


@pytest.mark.parametrize("phase", ["promotion", "long fit"])
def test_a_stop_gives_up_promotion_and_long_fits_for_a_refit(run, source, fast, phase):
    class Patient(Pool):
        """Its programs take the seconds that they are told."""

        async def run(self, program, dataset, split, limits, *arguments, **options):
            result = await super().run(program, dataset, split, limits, *arguments, **options)
            await asyncio.sleep(limits.aim)
            return replace(result, times=StageTimes(fit=limits.aim))

    async def before(job):
        if phase in job.name:
            stopped.append(len(pool.jobs))
            openmle.stop(run)

    stopped, pool = [], Patient(before=before)
    told = Proposer([f"{TRUTH}  # OPENMLE_SECONDS"])
    summary = search(run, source, told, evals=1, budget=3600, fit_seconds=10, folds=1, pool=pool)
    assert [job.name for job in pool.jobs[stopped[0] :]] == ["node 1, refit on all rows"]
    assert summary["result"]["refitted"] and not summary["result"]["long_fits"]


def test_a_stopped_node_ends_and_the_search_goes_on(run, source, fast):
    pool = when("node 2", lambda: openmle.stop(run, node=2), 9999)
    summary = search(run, source, Proposer([TRUTH, SLOW, SLOW, "test.b"]), evals=4, pool=pool)
    assert statuses(summary)[:3] == ["ok", "stopped", "duplicate"]
    assert list(openmle.logs(run, node=2)) == ["[Stopped by the user]"]
    with pytest.raises(openmle.InputError, match="Node 1 has ended"):
        openmle.stop(run, node=1)


@pytest.mark.parametrize("cut_off", [False, True])
def test_a_resume_does_not_run_a_node_that_was_stopped_meanwhile(run, source, fast, cut_off):
    def answer(context):
        return SLOW if context.id == 2 else weak(context)

    pool = when("node 2", (lambda: openmle.stop(run)) if cut_off else interrupt, 9999)
    search(run, source, Proposer(answer), evals=4, pool=pool)
    assert not openmle.stop(run, node=2).taken
    summary = search(run, source, Proposer(answer), pool=(pool := Pool()))
    assert SLOW not in [job.program for job in pool.jobs] and "stopped" in statuses(summary)


@pytest.mark.parametrize("cut_off", [False, True])
def test_a_resume_may_drop_the_proposer_of_unfinished_moves(run, source, fast, cut_off):
    pool = when("node 2", (lambda: openmle.stop(run)) if cut_off else interrupt, 9999)
    search(run, source, Proposer([TRUTH, SLOW]), evals=4, pool=pool)
    summary = search(run, source, proposers=(), recipes=True, pool=(pool := Pool()))
    assert summary["state"] == "finished" and (SLOW in [job.program for job in pool.jobs]) == cut_off
    assert not Batch.open(run).settings.trusted


def test_a_resume_changes_the_model_server_and_goal_and_takes_no_command_from_the_run(
    run, source, monkeypatch
):
    monkeypatch.setattr(searching, "_launch", lambda batch, _, __, commands, *___: (batch.settings, commands))
    old = {"name": "old", "base_url": "http://127.0.0.1:1/v1", "key_variable": "OLD_KEY", "input_price": 1}
    search(run, source, Proposer(weak), evals=1, hooks=Hooks(on_end="true a-secret"))
    with Journal.drive(run) as journal:
        journal.set(settings=Settings(models=[old], recipes=False, goal="Old.", evals=1))
    settings, commands = openmle.resume(run, model="new", goal="")
    (new,) = settings.models
    assert (new.name, new.base_url, new.key_variable, new.input_price) == (
        "new",
        old["base_url"],
        "OLD_KEY",
        None,
    )
    assert (settings.goal, commands) == ("", Hooks()) and not launch._is_finished(run, settings, True)
    (moved,) = openmle.resume(run, base_url="http://127.0.0.1:2/v1")[0].models
    assert (moved.name, moved.key_variable, moved.input_price) == ("old", "OPENMLE_API_KEY", 1)
    assert openmle.resume(run, model="recipes")[0].models == ()
    assert b"a-secret" not in (run / output_folder.JOURNAL).read_bytes()
    with closing(sqlite3.connect(run / output_folder.JOURNAL)) as database, database:
        forged = json.dumps({"on_end": "true"})
        database.execute("UPDATE facts SET value = ? WHERE name = 'settings'", (forged,))
    with pytest.raises(ValueError, match="on_end"):
        openmle.resume(run)


def test_commands_come_from_a_config_file_and_flags(source, tmp_path, monkeypatch):
    monkeypatch.setattr(searching, "_launch", lambda _, __, ___, commands: commands)
    (config := tmp_path / "c.toml").write_text('on_best = "one"\non_end = "two"')
    found = openmle.search(source.task, target="y", config=config, on_end="three", out=tmp_path / "run")
    assert found == Hooks(on_best="one", on_end="three")


def test_commands_get_facts_in_their_environment_and_may_fail(source, tmp_path, monkeypatch):
    for limit in ("SLOW_SECONDS", "GRACE_SECONDS"):
        monkeypatch.setattr(hooks, limit, PATIENCE)
    run, seen = tmp_path / "a run; $(exit 3)", tmp_path / "seen"
    say = f'echo "$OPENMLE_EVENT|$OPENMLE_STATE|$OPENMLE_NODE|$OPENMLE_RUN" >> {shlex.quote(str(seen))}'
    commands = Hooks(on_best=f"{say}; exit 7", on_end=f'{say}; echo "expect $OPENMLE_ESTIMATE"')
    summary = search(run, source, Proposer(["test.a", "-test.a", TRUTH]), evals=3, hooks=commands)
    facts = ["best|running|1", "best|running|3", "end|finished|3"]
    assert seen.read_text().splitlines() == [f"{one}|{run}" for one in facts]
    assert list(openmle.logs(run, follow=True)) == [f"expect {summary['estimate']}"]
    with Journal.read(run) as journal:
        assert [one.outcome[-1] for one in journal.entries("hook", HookRun)] == ["7", "7", "0"]


def test_a_command_that_hangs_holds_up_neither_the_search_nor_its_end(run, source, fast):
    hang = 'while [ ! -e "$OPENMLE_RUN/go" ]; do sleep 0.05; done'
    try:
        summary = search(run, source, Proposer(weak), evals=3, hooks=Hooks(on_best=hang, on_end=hang))
    finally:
        (run / "go").touch()
    with Journal.read(run) as journal:
        assert [one.outcome for one in journal.entries("hook", HookRun)] == ["was left running"] * 2
    assert (summary["state"], len(summary["nodes"])) == ("finished", 3)


def test_a_nodes_log_gives_each_fold_once_and_why_it_ended(run, source):
    class Talking(Pool):
        async def run(self, *arguments, **options):
            return replace(await super().run(*arguments, **options), log=self.jobs[-1].name[-6:])

    search(run, source, Proposer([TRUTH, "-test.a"]), evals=2, folds=2, pool=Talking())
    assert list(openmle.logs(run, node=1)) == ["==== fold 1 ====", "fold 1", "==== fold 2 ====", "fold 2"]
    *folds, why = openmle.logs(run, node=2)
    assert folds == ["==== fold 1 ====", "fold 1", "==== node 2 ===="] and "clearly behind" in why


def test_bad_requests_are_refused(run, source, tmp_path):
    search(run, source, Proposer(weak), evals=1)
    for call, cause in [
        (lambda: openmle.tell(run, " "), "this has 0"),
        (lambda: openmle.tell(run, "x" * 2001), "this has 2,001"),
        (lambda: openmle.tell(tmp_path, "x"), "holds no run"),
        (lambda: openmle.add(run, write(run, "\n")), "no Python script"),
        (lambda: openmle.add(run, tmp_path / "gone.py"), "Cannot read"),
        (lambda: openmle.stop(run, node=9), "Node 9 is not running"),
        (lambda: openmle.logs(run, node=9), "no node 9"),
    ]:
        with pytest.raises(openmle.InputError, match=cause):
            call()
    (tmp_path / "batch.json").write_text('{"contrasts": {"a": {}}}')
    for call in (lambda: openmle.tell(run, "x"), lambda: openmle.resume(tmp_path, goal="x")):
        with pytest.raises(openmle.InputError, match="ablation are compared"):
            call()
    assert not inbox.read(run)
