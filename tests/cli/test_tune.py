"""Whole tunings: the real searches, Ray and sandbox."""

import json
import tomllib

import numpy as np
import pandas as pd
import pytest

import openmle as api
from openmle_evo.journal import Journal
from tests.command import Started, interrupted_once, model, openmle, predicting
from tests.scripted import Scripted, program

USEFUL = "Weigh the first column twice."
HOSTILE = "<script>alert(1)</script>"
QUICK = ["--target", "y", "--id", "id", "--folds", 1, "--repeats", 2]


def frame(seed):
    found = pd.DataFrame(np.random.default_rng(seed).normal(size=(200, 3)), columns=["a", "b", "salinity"])
    return found.assign(id=range(200), y=2 * found.a + found.b)


@pytest.fixture
def tasks(tmp_path):
    for seed, name in enumerate(("evolving", "unseen")):
        frame(seed).to_csv(tmp_path / f"{name}.csv", index=False)
    return ["--evolve", tmp_path / "evolving.csv", "--holdout", tmp_path / "unseen.csv"]


def test_a_planted_edit_is_kept_among_useless_ones_and_a_search_takes_the_result(tmp_path, tasks):
    offers = [f"Be careful. {HOSTILE}", "Drop salinity.", "Be brave.", USEFUL]

    def script(request):
        if request.operator == "edit":
            return json.dumps([{"kind": "template", "name": "system", "replace": offers.pop(0)}])
        if request.operator == "improve":
            return program("missing_name")
        slope = (2 if USEFUL in request.prompt else 1) + request.body["seed"] % 100 / 1000
        return program(predicting(f"{slope} * test.a + test.b"))

    out = tmp_path / "out"
    with Scripted(script) as server:
        command = [
            "tune",
            *tasks,
            *QUICK,
            *model(server),
            "--no-crossover",
            "--evals",
            3,
            "--rounds",
            2,
            "--out",
            out,
        ]
        with Started(*command, before=interrupted_once(out / "runs/round-1")) as first:
            assert first.finish().returncode == 1 and f"openmle resume {out}" in first.err
        kept = (tmp_path / "unseen.csv").read_bytes()
        frame(2).to_csv(tmp_path / "unseen.csv", index=False)
        with pytest.raises(api.InputError, match="has changed"):
            api.resume(out)
        (tmp_path / "unseen.csv").write_bytes(kept)
        assert "Kept: 2b (system prompt)" in openmle("resume", out).out
        asked = len(server.requests)
        ledger = json.loads(openmle(*command, "--json").out)
        assert len(server.requests) == asked and not offers
        assert "other rounds" in openmle(*command, "--rounds", 3, expect=2).err

        search = ["search", tmp_path / "unseen.csv", *QUICK[:4], *model(server), "--evals", 1]
        openmle(*search, "--config", out / "harness.toml", "--out", tmp_path / "run")
        assert USEFUL in server.requests[-1].prompt

    assert [one["verdict"] for one in ledger["candidates"]] == ["refused", "screened", "refused", "accepted"]
    assert [path.name for path in (out / "runs/round-1").glob("1*")] == ["1a"]
    assert ledger["repeats"][0]["skills"] != ledger["repeats"][1]["skills"]
    assert 0 < ledger["holdout"]["effect"]["low"] < ledger["holdout"]["effect"]["high"]
    told = [request.prompt for request in server.requests if request.operator == "edit"][-1]
    assert "1a, refused" in told and "improve, error: NameError" in told
    page = (out / "report.html").read_text()
    assert HOSTILE not in page and "&lt;script&gt;alert(1)" in page and 'id="skill"' in page


def test_with_the_recipes_edits_are_drawn_and_cost_is_sandbox_time(tmp_path, tasks):
    out = tmp_path / "out"
    done = openmle("tune", *tasks, *QUICK, "--evals", 2, "--rounds", 1, "--out", out)
    assert "sandbox seconds a search" in done.out and "Held out" in done.out
    with pytest.raises(api.InputError, match="other workers"):
        api.resume(out, workers=1)
    assert "templates" not in tomllib.loads((out / "harness.toml").read_text())
    for one in json.loads((out / "tuning.json").read_text())["candidates"]:
        with Journal.read(out / f"runs/round-1/1{one['slot']}/evolving.seed0") as journal:
            assert one["edits"] and all(
                getattr(journal.settings, e["name"]) == e["value"] for e in one["edits"]
            )


@pytest.mark.parametrize(
    "copy",
    [
        frame(0),
        frame(0).sample(frac=0.3, random_state=0),
        frame(0).rename(columns={"salinity": "salt"}).iloc[::-1, ::-1],
        frame(0).rename(columns={"y": "a", "a": "y"}),
    ],
    ids=["same", "sampled", "renamed", "another target"],
)
def test_tasks_that_share_data_are_refused(tmp_path, copy):
    with pytest.raises(api.InputError, match="shares data"):
        api.tune(frame(0), copy, target="y", id="id", out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_bad_input_is_refused_before_anything_is_written(tmp_path, tasks):
    out = tmp_path / "out"
    assert "--holdout" in openmle("tune", *tasks[:2], "--out", out, expect=2).err
    assert "Bad rounds" in openmle("tune", *tasks, *QUICK, "--rounds", 0, "--out", out, expect=2).err
    assert not out.exists()
    out.mkdir()
    (out / "harness.toml").write_text("[templates]\ndebug = '{% if %}'")
    assert "would be overwritten" in openmle("tune", *tasks, *QUICK, "--out", out, expect=2).err
    assert (
        "debug template is wrong"
        in openmle("search", "wells", "--config", out / "harness.toml", expect=2).err
    )


def test_a_wrong_key_leaves_the_folder_free_for_the_mended_command(tmp_path, tasks):
    with Scripted(str, key="right") as server:
        arguments = ["tune", *tasks, *QUICK, *model(server), "--out", tmp_path / "out"]
        assert "Check the key" in openmle(*arguments, expect=2, env={"OPENMLE_API_KEY": "wrong"}).err
    assert not list((tmp_path / "out").glob("[!.]*"))
