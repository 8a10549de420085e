"""Whatever a model's server does, a command keeps to its cap and ends by itself."""

import json
import random

import pandas as pd
import pytest

from openmle import Run
from openmle_evo.storage.batch import runs_in
from tests.command import model, openmle, predicting, show, table
from tests.evo.inprocess import FastClock, line, search
from tests.scripted import Raw, Reply, Scripted, error, program

PRICES = ["--input-price", 1, "--output-price", 1]


def varied(request):
    return program(predicting(f"2 * test.a + {1 - 1 / (request.number + 2)} * test.b"))


@pytest.mark.slow
@pytest.mark.parametrize("command", [["ablate", "crossover", "--seeds", 2], ["search", "--seeds", 4]])
def test_one_cap_holds_for_all_the_runs_of_a_command_in_equal_shares(tmp_path, command):
    with Scripted(varied) as server:
        arguments = [*table(tmp_path), *model(server), *PRICES, "--max-dollars", 0.04, "--folds", 1]
        openmle(*command, *arguments, "--out", tmp_path / "out")
    spent = [run.summary()["dollars"] for run in Run(tmp_path / "out").runs]
    assert server.tokens / 1e6 == pytest.approx(sum(spent))
    assert len(spent) == 4 and 0 < min(spent) <= max(spent) <= 0.01


@pytest.mark.slow
def test_one_cap_holds_for_a_tunings_searches_and_its_editor(tmp_path):
    edits = []

    def script(request):
        if request.body["messages"][0]["role"] == "system":
            return varied(request)
        edits.append(request.body["max_tokens"])
        return json.dumps([{"kind": "setting", "name": "drafts", "value": 8 + len(edits)}])

    tasks = []
    for role, rows in (("evolve", 100), ("holdout", 150)):
        (tmp_path / role).mkdir()
        frame = pd.read_csv(table(tmp_path / role, rows)[0])
        frame.assign(a=frame.a + rows, b=frame.b + rows).to_csv(tmp_path / role / "train.csv", index=False)
        tasks += [f"--{role}", tmp_path / role / "train.csv"]
    with Scripted(script) as server:
        flags = ["--target", "y", "--rounds", 1, "--repeats", 2, "--folds", 1, "--max-tokens", 200_000]
        openmle("tune", *tasks, *model(server), *flags, "--out", tmp_path / "out")
    assert 0 < server.tokens <= 200_000 and len(runs_in([tmp_path / "out"])) >= 7
    assert len(edits) == 2 and max(edits) < 200_000 / 12


@pytest.mark.slow
def test_replies_that_never_work_end_a_long_search_with_exit_1(tmp_path):
    def script(request):
        return varied(request) if request.number == 0 else program(f"def broken{request.number}(:")

    with Scripted(script) as server:
        arguments = [*table(tmp_path), *model(server), "--budget", "12h", "--folds", 1, "--no-baselines"]
        done = openmle("search", *arguments, "--out", tmp_path / "run", expect=1)
    assert 50 <= len(server.requests) <= 100 and "50 calls in a row" in done.out


@pytest.mark.slow
@pytest.mark.parametrize("status", [400, 403])
def test_a_burst_of_refusals_ends_nothing(tmp_path, status):
    with Scripted(lambda r: error(status, "Not now") if 1 <= r.number <= 8 else varied(r)) as server:
        arguments = [
            *table(tmp_path),
            *model(server),
            "--evals",
            4,
            "--budget",
            "12h",
            "--folds",
            1,
            "--no-baselines",
        ]
        openmle("search", *arguments, "--out", tmp_path / "run")
    assert len(show(tmp_path / "run")["nodes"]) == 4


@pytest.mark.slow
def test_a_resume_while_the_server_is_down_changes_nothing(tmp_path):
    with Scripted(varied) as server:
        openmle(
            "search", *table(tmp_path), *model(server), "--evals", 1, "--folds", 1, "--out", tmp_path / "run"
        )
    before = show(tmp_path / "run")
    assert "cannot connect" in openmle("resume", tmp_path / "run", "--evals", 5, expect=2).err
    assert show(tmp_path / "run") == before


FAULTS = {
    "syntax": lambda r: program(f"def broken{r.number}(:"),
    "crash": lambda r: program(f"test.typo{r.number}"),
    "repeat": lambda r: program("test.a"),
    "prose": lambda r: "I would rather not.",
    "empty": lambda r: "",
    "cut off": lambda r: Reply("x" * 400, finish="length"),
    "broken stream": lambda r: Reply("half a rep", fault="drop"),
    "not json": lambda r: Raw(200, "<html>"),
    "no credit": lambda r: error(429, "Your team has used all available credits"),
    **{str(status): lambda r, status=status: error(status, "No") for status in (400, 403, 429, 500, 503)},
}


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.slow
def test_any_mix_of_failing_replies_stays_under_the_cap_and_ends_as_it_should(tmp_path, monkeypatch, seed):
    """The server is real. After its first good replies, a share of the rest fail: all, for an even seed."""
    FastClock(monkeypatch)
    rng = random.Random(seed)
    faults = rng.sample(sorted(FAULTS.keys() - {"no credit"} if seed % 2 else FAULTS), rng.randint(1, 4))
    budget = rng.choice([{"evals": 70}, {"budget": 1800}, {}]) if seed % 2 == 0 else {"evals": 8}
    cap = 50.0 if budget else 0.2

    def script(request):
        own = random.Random(f"{seed} {request.number}")
        if request.number == 0 or (seed % 2 and own.random() < 0.6):
            return program(f"test.a + test.b / {request.number + 1}")
        return FAULTS[own.choice(faults)](request)

    with Scripted(script) as server:
        models = [{"name": "scripted", "base_url": server.url, "input_price": 1, "output_price": 1}]
        options = {"models": models, "max_dollars": cap, "folds": 1, "in_flight": 1, **budget}
        shown = search(tmp_path / "run", line(tmp_path), **options)
    assert server.tokens / 1e6 <= shown["dollars"] + 1e-9 <= cap + 2e-9
    if seed % 2:
        assert (shown["state"], len(shown["nodes"])) == ("finished", 8)
    else:
        assert shown["state"] in ("failed", "interrupted") or "the cap" in shown["reason"]
        assert len(shown["nodes"]) <= 2 * 51  # The program that repeats works the first time.
