"""Training ends when it is told to, when its caps are reached, and when a server keeps failing."""

import json
import subprocess
import sys

import pytest

from openmle_evo.experiments.statistics import paired
from openmle_evo.journal import Journal
from openmle_evo.llm import profile
from openmle_evo.records.call import Call
from openmle_gym.errors import InfrastructureError, InputError
from openmle_gym.source import Source
from openmle_rl.cycle import Cycle
from openmle_rl.evaluation import compare
from openmle_rl.settings import CycleSettings, EvalSettings
from openmle_rl.tasks import load_tasks
from tests.command import openmle
from tests.rl.tiny import GOOD, QUICK, Record, make_task, needs_extra, reply
from tests.scripted import Scripted, error

TERMINATED = """
import os, signal, threading, time
from openmle.cli.main import main
from openmle.cli.commands import train
from openmle_evo.llm.local import engine

draw, train.STOP_SECONDS = engine._draw, {grace}

def slowly(logits, request):
    print("token", flush=True)
    if not request.tokens:
        os.kill(os.getpid(), signal.SIGTERM)
    {wait}
    return draw(logits, request).fill_(0)

engine._draw = slowly
main()
"""


@pytest.mark.slow
@needs_extra
@pytest.mark.parametrize(
    ("wait", "grace"),
    [("while not request.abandoned: time.sleep(0.01)", 300), ("threading.Event().wait()", 5)],
    ids=["writing", "stuck"],
)
def test_sigterm_ends_the_probe_without_waiting_for_its_replies(tmp_path, base, runs, wait, grace):
    command = ["train", "sft", runs, "--model", base, "--out", tmp_path / "out", "--no-inject", *QUICK]
    command += ["--steps", 2, "--probe", 1, "--report-to", "none"]
    script = TERMINATED.format(wait=wait, grace=grace)
    done = subprocess.run(
        [sys.executable, "-c", script, *map(str, command)], capture_output=True, timeout=300
    )
    assert done.returncode == 1 and 0 < done.stdout.count(b"token") < 100, done.stderr


@pytest.mark.slow
def test_one_cap_covers_every_model_and_task_of_an_evaluation(runs):
    with Scripted(lambda _: reply(GOOD) + "." * 4000, models=("one", "other")) as server:
        models = ["--model", "one", "--model", "other", "--base-url", server.url]
        caps = ["--input-price", 100, "--output-price", 100, "--max-dollars", 3]
        done = openmle(
            "train", "eval", runs / "0", runs / "1", *models, *caps, "--moves", 0, *QUICK, "--json"
        )
    assert 1.5 < server.tokens * 100 / 1e6 <= 3 and "Left out" in done.err
    assert {row["model"] for row in json.loads(done.out)["operators"]} == {"one", "other"}


def test_a_money_cap_without_prices_is_refused_at_once(runs):
    settings = EvalSettings(model=("one",), base_url="http://127.0.0.1:1/v1", max_dollars=1)
    with pytest.raises(InputError, match="needs the prices"):
        compare.evaluate_models(load_tasks([Source(task=str(runs / "0"))]), settings)


@pytest.mark.slow
@pytest.mark.parametrize("lasting", [False, True])
def test_an_evaluation_outlasts_a_passing_failure_and_ends_at_a_lasting_one(runs, monkeypatch, lasting):
    def script(request):
        """The first task's moves are answered."""
        return error(400, "No.") if request.number in range(2, 1000 if lasting else 5) else reply(GOOD)

    monkeypatch.setattr("openmle_rl.evaluation.model.PAUSES", (0, 0, 0))
    monkeypatch.setattr("openmle_evo.llm.chat.ATTEMPTS", 1)
    with Scripted(script) as server:
        model = {"name": "scripted", "base_url": server.url, "concurrency": 1}
        settings = EvalSettings(models=[model], drafts=2, moves=0, sandbox="local", workers=1, folds=1)
        found = load_tasks(Source(task=str(runs / name)) for name in "01")
        if lasting:
            with pytest.raises(InfrastructureError, match="No"):
                compare.evaluate_models(found, settings)
        else:
            assert len(compare.evaluate_models(found, settings)) == 4


@pytest.fixture
def cycle(tmp_path, monkeypatch):
    """Runs a cycle in which each search spends half of its cap and ends as told. Gives those caps."""

    def run(ending, **settings):
        caps = []

        def stage(_, *words):
            if words[0] == "search":
                caps.append(words[words.index("--max-dollars") + 1])
                with Record(words[words.index("--out") + 1], words[1]) as search:
                    search.add("draft", "oops", None)
                with Journal.drive(search.folder) as journal:
                    journal.add_call(Call(move=1, model="teacher", dollars=caps[-1] / 2))
                    journal.set(**ending)
                if ending["state"] != "finished":
                    raise InfrastructureError("The cycle stopped.")
            return json.dumps({"overall": [{"skill": paired({"": [0]}, {"": [0]}).model_dump()}]}).encode()

        monkeypatch.setattr(Cycle, "_openmle", stage)
        monkeypatch.setattr(profile, "origin", lambda name: "compact")
        tasks, dev = ([str(make_task(tmp_path / str(rows), rows))] for rows in (100, 120))
        Cycle(CycleSettings(model="any", rounds=3, **settings), tasks, dev, tmp_path / "cycle").run()
        return caps

    return run


@pytest.mark.parametrize("cap", [{"max_dollars": 12}, {"search": {"max_dollars": 12}}], ids=["flag", "table"])
def test_a_cycles_rounds_share_one_cap(cycle, cap):
    assert cycle({"state": "finished"}, **cap) == [4, 5, 7.5]


def test_a_cycle_goes_on_past_a_task_with_no_working_program(cycle):
    assert len(cycle({"state": "failed"}, max_dollars=1)) == 3


@pytest.mark.parametrize("ending", [{"state": "failed", "cut_short": True}, {"state": "interrupted"}])
def test_a_cycle_stops_at_a_search_that_errors_ended(cycle, ending):
    with pytest.raises(InfrastructureError, match="stopped"):
        cycle(ending, max_dollars=1)
