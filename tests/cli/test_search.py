"""Whole searches: the real loop, Ray and sandbox. Only a model's replies are scripted."""

import ipaddress
import json
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading

import numpy as np
import pandas as pd
import pytest

from openmle_evo.journal import Journal
from openmle_evo.prompts.render import Templates, render
from tests.command import Started, model, openmle, predicting, show, table, until
from tests.scripted import Scripted, edit, error, program

LATER = """
import signal, time
signal.signal(signal.SIGUSR1, lambda *_, now=time.monotonic: setattr(time, "monotonic", lambda: now() + 500))
"""
"""SIGUSR1 puts the command's clock forward."""
STUCK = """
from openmle_evo.workers.pool import Pool
def run(pool, program, *arguments, run=Pool.run, **options):
    return run(pool, program.replace("sleep(0)", "sleep(3600)"), *arguments, **options)
Pool.run = run
"""
"""A program that sleeps at all never ends."""


def varied(request):
    return program(predicting(f"2 * test.a + {1 - 1 / (request.number + 2)} * test.b"))


def test_a_crashing_draft_is_mended_improved_and_crossed(tmp_path):
    def script(request):
        match request.operator:
            case "draft" if request.number == 0:
                return program(predicting("2 * test.typo"))
            case "draft":
                return program(predicting(f"{1 + request.number / 1000} * test.b"))
            case "debug":
                return edit('"y": 2 * test.typo', '"y": 2 * test.a')
            case "improve":
                return program(predicting(f"2 * test.a + {0.5 + request.number / 1000} * test.b"))
            case "crossover":
                return program(
                    predicting(f"2 * test.a + test.b + {request.number / 1e5}", "print('rmse 0.0')")
                )

    run = tmp_path / "run"
    with Scripted(script) as server:
        arguments = [
            *table(tmp_path),
            *model(server),
            "--evals",
            12,
            "--workers",
            1,
            "--no-early-stop",
            "--turns",
            0,
        ]
        done = openmle("search", *arguments, "--out", run, env={"OPENMLE_API_KEY": "sk-very-secret"})
    shown = show(run)
    nodes = shown["nodes"]
    assert shown["state"] == "finished"
    assert [(n["operator"], n["parents"], n["status"]) for n in nodes[:2]] == [
        ("draft", [], "error"),
        ("debug", [1], "ok"),
    ]
    assert "typo" in server.requests[1].prompt and "AttributeError" in server.requests[1].prompt
    best = {
        operator: min(n["score"] or 9 for n in nodes if n["operator"] == operator)
        for operator in ("debug", "improve", "crossover")
    }
    assert best == pytest.approx({"debug": 1, "improve": 0.5, "crossover": 0.1}, rel=0.2)
    assert all(len(set(n["parents"])) == 2 for n in nodes if n["operator"] == "crossover")
    assert len(nodes) == len(server.requests) == 12
    assert sum(shown["tokens"].values()) == server.tokens
    assert shown["estimate"] == pytest.approx(0.1, rel=0.4)
    assert "95% interval" in done.out

    test, submission = pd.read_csv(tmp_path / "test.csv"), pd.read_csv(run / "submission.csv")
    assert list(submission.id) == list(test.id)
    assert np.allclose(submission.y, 2 * test.a + test.b, atol=0.1)
    assert "2 * test.a + test.b" in (run / "best.py").read_text()
    assert not any(b"sk-very-secret" in path.read_bytes() for path in run.iterdir())
    with Journal.read(run) as journal:
        for id, request in enumerate(server.requests, 1):
            assert render(journal.context(journal.move(id)), Templates()) == request.body["messages"]


def test_recipes_give_a_standalone_program_and_repeat_exactly(tmp_path):
    task = table(tmp_path)
    with Started(
        "search", *task, "--evals", 14, "--workers", 1, "--folds", 2, "--out", tmp_path / "a"
    ) as first:
        openmle("search", *task, "--evals", 14, "--workers", 1, "--folds", 2, "--out", tmp_path / "b")
        assert first.finish().returncode == 0
    one, other = (
        [(n["id"], n["operator"], n["parents"], n["score"]) for n in show(tmp_path / name)["nodes"]]
        for name in "ab"
    )
    assert one == other and len(one) == 14
    assert (tmp_path / "a/submission.csv").read_bytes() == (tmp_path / "b/submission.csv").read_bytes()
    assert show(tmp_path / "a")["estimate"] < 0.2

    (tmp_path / "input").mkdir()
    for name in ("train.csv", "test.csv"):
        shutil.copy(tmp_path / name, tmp_path / "input")
    subprocess.run([sys.executable, tmp_path / "a/best.py"], cwd=tmp_path, check=True)
    assert len(pd.read_csv(tmp_path / "submission.csv")) == 20


@pytest.mark.parametrize(("refit", "rows"), [("", 300), ("assert len(train) < 300", 216)])
def test_the_submission_is_refitted_on_all_rows_or_else_bagged(tmp_path, refit, rows):
    with Scripted(lambda _: program(predicting("len(train)", refit))) as server:
        openmle("search", *table(tmp_path), *model(server), "--evals", 1, "--out", tmp_path / "run")
    assert np.allclose(pd.read_csv(tmp_path / "run/submission.csv").y, rows)


def test_nothing_is_spent_on_what_cannot_win(tmp_path):
    good = predicting("2 * test.a + test.b")
    replies = [
        program(good),
        program("# The same.\n" + good.replace("2 * ", "2*")),
        "No code at all.",
        program(predicting("0.0")),
        program("def broken(:"),
    ]
    with Scripted(lambda request: replies[request.number]) as server:
        openmle(
            "search",
            *table(tmp_path),
            *model(server),
            "--evals",
            5,
            "--workers",
            1,
            "--out",
            tmp_path / "run",
        )
    nodes = show(tmp_path / "run")["nodes"]
    assert [node["status"] for node in nodes] == ["ok", "duplicate", "no_program", "stopped", "error"]
    assert [node["seconds"] > 0 for node in nodes] == [True, False, False, True, False]
    assert [node["score"] for node in nodes[1:]] == [None] * 4


def test_a_program_that_fails_on_a_later_fold_never_wins(tmp_path):
    task = table(tmp_path)
    marked = pd.read_csv(tmp_path / "train.csv").a[:8].round(6).tolist()
    fragile = predicting("2 * test.a + test.b", f"assert train.a.round(6).isin({marked}).sum() >= 7")
    with Scripted(lambda request: program([fragile, predicting("test.a")][request.number])) as server:
        openmle("search", *task, *model(server), "--evals", 2, "--workers", 1, "--out", tmp_path / "run")
    shown = show(tmp_path / "run")
    assert [node["status"] for node in shown["nodes"]] == ["error", "ok"]
    assert shown["result"]["members"] == {"2": 1.0}


def test_a_program_reaches_neither_the_users_table_nor_the_run(tmp_path):
    paths = [str(tmp_path / name) for name in ("train.csv", "run", "run/journal.sqlite")]
    looks = predicting("0.0", f"import os; print('found', [p for p in {paths} if os.path.exists(p)])")
    with Scripted(lambda _: program(looks)) as server:
        openmle("search", *table(tmp_path), *model(server), "--evals", 1, "--out", tmp_path / "run")
    assert "found []" in json.loads(openmle("show", tmp_path / "run", "--node", 1, "--json").out)["log"]


def test_the_budget_cuts_off_programs_and_replies_and_a_resume_runs_what_was_paid_for(tmp_path):
    endless, run = predicting("0.0", "import time; time.sleep(3600)"), tmp_path / "run"

    def script(request):
        if request.number == 1:
            until((run / "best.py").exists)
        elif request.number > 1:
            server.closing.wait()
        return program([predicting("2 * test.a"), endless, ""][min(request.number, 2)])

    with Scripted(script) as server:
        arguments = [*table(tmp_path), *model(server), "--budget", 500, "--timeout", "1h", "--workers", 2]
        arguments.append("--no-baselines")
        with Started("search", *arguments, "--out", run, before=LATER) as search:
            until((run / "best.py").exists)
            with Journal.read(run) as journal:
                until(lambda: any(endless in call.reply for id in range(1, 9) for call in journal.calls(id)))
            until(lambda: len(server.requests) > 2)
            search.send_signal(signal.SIGUSR1)
            assert search.finish().returncode == 0, search.err
        shown = show(run)
        assert shown["state"] == "finished"
        assert sorted(node["status"] for node in shown["nodes"]) == ["cancelled", "ok"]
        assert "total" in openmle("resume", run, "--evals", 50, expect=2).err
        with Started("resume", run, "--budget", "1h") as resumed, Journal.read(run) as journal:
            until(lambda: any(ticket.redo for ticket in journal.unfinished_moves()))
            resumed.terminate()
            resumed.finish()


def test_a_silent_model_gets_a_submission_from_a_baseline_and_is_then_shown_it(tmp_path):
    speak, run = threading.Event(), tmp_path / "run"

    def script(request):
        speak.wait()
        return program(predicting(f"test.a / {request.number + 2}"))

    with Scripted(script) as server:
        arguments = [*table(tmp_path), *model(server), "--budget", "1h", "--workers", 1, "--folds", 1]
        with Started("search", *arguments, "--out", run) as search:
            until(lambda: (run / "best.py").exists() and pd.read_csv(run / "submission.csv").y.nunique() > 1)
            speak.set()
            with Journal.read(run) as journal:

                def shown(request):
                    baselines = (node.id for node in journal.nodes() if node.proposer != "scripted")
                    return any(journal.program(id).code.strip() in request.prompt for id in baselines)

                until(lambda: any(shown(one) for one in server.requests if one.operator == "improve"))
                assert next(journal.nodes()).plan.endswith(". lightgbm: effort 0.5")
            search.terminate()
            search.finish()


def test_a_budget_too_short_for_any_program_leaves_a_baseline_and_says_so(tmp_path):
    done = openmle("search", *table(tmp_path), "--budget", "0.001s", "--out", tmp_path / "run", expect=1)
    assert "constant guess" in done.out and "budget ended" in done.out
    assert pd.read_csv(tmp_path / "run/submission.csv").y.nunique() == 1


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_leaves_nothing_running_and_resumes_where_it_was(tmp_path, ending):
    """The fourth program runs until the run is resumed, so its reply is paid for when the signal comes."""

    def script(request):
        if request.number == 3:
            return program(predicting("test.a", "import time; time.sleep(0)"))
        return varied(request)

    run, moved = tmp_path / "run", tmp_path / "moved"
    with Scripted(script) as server:
        arguments = [*table(tmp_path), *model(server), "--evals", 6, "--workers", 1, "--folds", 1]
        with Started("search", *arguments, "--out", run, before=STUCK) as search:
            until(lambda: len(server.requests) == 4)
            with Journal.read(run) as journal:
                until(lambda: journal.calls(4))
                assert journal.state == "running"
            listening = [
                c.laddr.ip for p in search.family() for c in p.net_connections() if c.status == "LISTEN"
            ]
            assert listening
            assert all(ipaddress.ip_address(ip.removeprefix("::ffff:")).is_loopback for ip in listening)
            assert not any("dashboard.py" in " ".join(p.cmdline()) for p in search.family())
            search.send_signal(ending)
            search.finish()
            if ending == signal.SIGKILL:
                until(lambda: all(p.status() == "zombie" for p in search.family()))
            else:
                assert (search.returncode, search.family()) == (1, [])
                assert "openmle resume" in search.err and "Traceback" not in search.err
        before = show(run)
        assert before["state"] == "interrupted"
        run.rename(moved)
        openmle("resume", moved, "--evals", 7)
    after = show(moved)
    assert after["nodes"][: len(before["nodes"])] == before["nodes"]
    assert [node["id"] for node in after["nodes"]] == list(range(1, 8))
    assert len(server.requests) == 7
    assert sum(after["tokens"].values()) == server.tokens


@pytest.mark.parametrize("victim", ["ray::Worker", "raylet", "gcs_server"])
def test_work_is_run_again_when_ray_loses_a_process(tmp_path, victim):
    killed = threading.Event()

    def script(request):
        if request.number == 2:
            killed.wait()
        return program(predicting(f"test.a + {request.number}", "import time; time.sleep(1)"))

    with Scripted(script) as server:
        arguments = [*table(tmp_path), *model(server), "--evals", 3, "--workers", 1, "--folds", 1]
        with Started("search", *arguments, "--out", tmp_path / "run") as search:
            until(lambda: len(server.requests) >= 2 or search.poll() is not None)
            next(process for process in search.family() if process.name().startswith(victim)).kill()
            killed.set()
            assert search.finish().returncode == 0, search.err
            assert search.out.startswith("train: finished")
    assert [node["status"] for node in show(tmp_path / "run")["nodes"]] == ["ok"] * 3
    assert len(server.requests) == 3


def test_a_server_outage_costs_no_node(tmp_path):
    with Scripted(lambda r: error(503, "Back soon") if r.number in (1, 2) else varied(r)) as server:
        done = openmle(
            "search",
            *table(tmp_path),
            *model(server),
            "--evals",
            3,
            "--workers",
            1,
            "--out",
            tmp_path / "run",
        )
    assert [node["status"] for node in show(tmp_path / "run")["nodes"]] == ["ok"] * 3
    assert "Back soon" in done.err


def test_the_token_cap_holds_across_resumes(tmp_path):
    run = tmp_path / "run"
    with Scripted(varied) as server:
        openmle("search", *table(tmp_path), *model(server), "--max-tokens", 12000, "--folds", 1, "--out", run)
        assert 0 < server.tokens <= 12000
        first = server.tokens
        openmle("resume", run, "--max-tokens", 24000)
    assert first < server.tokens <= 24000


def test_one_driver_at_a_time_and_a_reader_holds_nothing_up(tmp_path):
    run = tmp_path / "run"
    with (
        Scripted(varied) as server,
        Started("search", *table(tmp_path), *model(server), "--budget", "1h", "--out", run) as search,
    ):
        until(lambda: (run / "best.py").exists())
        reader = sqlite3.connect(run / "journal.sqlite")
        reader.execute("BEGIN")
        (count,) = reader.execute("SELECT count(*) FROM nodes").fetchone()
        assert "already running" in openmle("resume", run, expect=2).err
        until(lambda: len(show(run)["nodes"]) > count)
        search.terminate()
        search.finish()
    assert show(run)["state"] == "interrupted"
    reader.close()

    changed = pd.read_csv(tmp_path / "train.csv")
    changed.assign(y=changed.y + 1).to_csv(tmp_path / "train.csv", index=False)
    assert "has changed" in openmle("resume", run, expect=2).err


def test_models_recipes_and_the_tuner_share_one_population(tmp_path):
    def script(request):
        fit = f"from sklearn.linear_model import Ridge\nm = Ridge(alpha={200.5 + request.number}).fit(train[['a', 'b']], train.y)"
        return program(predicting("m.predict(test[['a', 'b']])", fit))

    with Scripted(script) as server:
        arguments = [
            *table(tmp_path),
            *model(server),
            "--model",
            "recipes",
            "--tuning",
            "--no-crossover",
            "--folds",
            1,
        ]
        openmle("search", *arguments, "--evals", 30, "--workers", 1, "--out", tmp_path / "run")
    nodes = {node["id"]: node for node in show(tmp_path / "run")["nodes"]}
    assert {node["proposer"] for node in nodes.values()} == {"scripted", "recipes", "tuner"}
    assert any(
        nodes[p]["proposer"] == "recipes"
        for n in nodes.values()
        if n["proposer"] == "scripted"
        for p in n["parents"]
    )
    assert "crossover" not in {node["operator"] for node in nodes.values()}


def test_test_answers_never_steer_the_search(tmp_path):
    task = table(tmp_path)
    test = pd.read_csv(tmp_path / "test.csv")
    truth = (2 * test.a + test.b).to_numpy()
    found = []
    for name, answers in (("true", truth), ("permuted", truth[::-1])):
        test[["id"]].assign(y=answers).to_csv(tmp_path / f"{name}.csv", index=False)
        arguments = ["--answers", tmp_path / f"{name}.csv", "--evals", 4, "--workers", 1, "--folds", 1]
        openmle("search", *task, *arguments, "--out", tmp_path / name)
        found.append(show(tmp_path / name))
    assert [n["score"] for n in found[0]["nodes"]] == [n["score"] for n in found[1]["nodes"]]
    assert found[0]["result"]["members"] == found[1]["result"]["members"]
    assert found[0]["result"]["test_score"] < 0.5 < found[1]["result"]["test_score"]


def test_a_batch_runs_each_task_and_seed_and_resumes_as_one(tmp_path):
    out = tmp_path / "batch"
    done = openmle(
        "search", "glass", "diabetes", "--seeds", 2, "--evals", 1, "--folds", 1, "--parallel", 2, "--out", out
    )
    names = ["glass.seed0", "diabetes.seed0", "glass.seed1", "diabetes.seed1"]
    assert [line.split()[:3] for line in done.out.splitlines()[1:5]] == [
        [name, "finished", "1"] for name in names
    ]
    openmle("resume", out, "--evals", 2)
    assert [(run["state"], run["nodes"]) for run in show(out)["runs"]] == [("finished", 2)] * 4
    assert show(out / "glass.seed1")["state"] == "finished"
