"""Whole ablations: the real loop, Ray and sandbox."""

import json

import pandas as pd

from openmle_evo.journal import Journal
from tests.command import Started, interrupted_once, model, openmle, predicting, show, table
from tests.scripted import Scripted, error, program


def nodes(run):
    with Journal.read(run) as journal:
        return [(node.operator, node.parents, node.digest, node.score) for node in journal.nodes()]


def test_a_crossover_ablation_resumes_and_its_cells_repeat(tmp_path):
    out, task = (
        tmp_path / "out",
        [*table(tmp_path, rows=100), "--folds", 1, "--evals", 6, "--cpus-per-run", 1],
    )
    command = ["ablate", "crossover", *task, "--seeds", 2, "--out", out]
    with Started(*command, before=interrupted_once(out / "crossover/train.seed0/best.py")) as first:
        assert first.finish().returncode == 1 and f"openmle resume {out}" in first.err
    assert "crossover vs no-crossover" in openmle("resume", out).out

    report = json.loads(openmle(*command, "--json").out)
    assert report == json.loads((out / "report.json").read_text())
    off, on = report["arms"]
    assert "crossover" not in off["fired"] and on["fired"]["crossover"] > 0
    assert off["nodes"] == on["nodes"] == 6 and min(off["best"], on["ensemble"]) > 0.5
    assert [(c["measure"], c["unit"]) for c in report["comparisons"]] == [
        ("best", None),
        ("ensemble", None),
        ("equal_cost", "sandbox_seconds"),
    ]
    assert {
        (c["effect"]["over"], c["effect"]["verdict"], c["effect"]["needed"]) for c in report["comparisons"]
    } == {("seeds", "inconclusive", 1)}
    assert 'id="forest"' in (out / "report.html").read_text()
    assert "crossover" in openmle("revisions", out).out

    (tmp_path / "bare.toml").write_text("priors = false\ntuning = false\nbandit = false")
    openmle("search", *task, "--config", tmp_path / "bare.toml", "--workers", 1, "--out", tmp_path / "alone")
    assert nodes(tmp_path / "alone") == nodes(out / "crossover/train.seed0")
    assert nodes(tmp_path / "alone")[:2] == nodes(out / "no-crossover/train.seed0")[:2]

    assert "another folds" in openmle(*command, "--folds", 2, expect=2).err
    assert "can only grow" in openmle(*command, "--evals", 5, expect=2).err
    assert "holds other runs" in openmle("ablate", "priors", *task, "--out", out, expect=2).err
    assert (
        "already holds a run" in openmle("ablate", "priors", *task, "--out", tmp_path / "alone", expect=2).err
    )


def test_outcomes_come_from_unseen_rows_and_a_run_with_no_program_fails(tmp_path):
    """The test rows' answers are the opposite of what the labelled rows teach."""
    task, test = table(tmp_path), pd.read_csv(tmp_path / "test.csv")
    test[["id"]].assign(y=-2 * test.a - test.b).to_csv(tmp_path / "answers.csv", index=False)

    def script(request):
        slope = request.body["seed"] % 1000 / 1e6
        return program(
            predicting(
                f"2 * test.a + test.b + {slope}" if request.body["model"] == "sound" else f"typo + {slope}"
            )
        )

    with Scripted(script, models=("sound", "broken")) as server:
        arms = ["--arm", "model=recipes", "--arm", "sound: model=sound", "--arm", "broken: model=broken"]
        arguments = [
            *task,
            "--answers",
            tmp_path / "answers.csv",
            "--base-url",
            server.url,
            "--seeds",
            1,
            "--evals",
            2,
            "--folds",
            1,
        ]
        done = openmle("ablate", "custom", *arguments, *arms, "--out", tmp_path / "out", "--json")
    _, sound, broken = json.loads(done.out)["cells"]
    assert (broken["best"], broken["ensemble"]) == (-1, -1)
    assert sound["rows"] == 30 + 20
    assert show(tmp_path / "out" / sound["folder"])["estimate"] < 0.2 and -0.6 < sound["best"] < 0.2


def test_a_server_that_fails_gives_no_result_until_it_is_back(tmp_path):
    down = True

    def script(request):
        if down and request.operator != "draft":
            return error(402, "Out of credit")
        return program(predicting(f"{1 + request.number / 100} * test.a"))

    out = tmp_path / "out"
    with Scripted(script) as server:
        arguments = [
            *table(tmp_path),
            *model(server),
            "--strategy",
            "greedy",
            "--seeds",
            1,
            "--evals",
            4,
            "--folds",
            1,
        ]
        assert (
            "Out of credit"
            in openmle("ablate", "memory", *arguments, "--out", out, expect=1).err.splitlines()[-1]
        )
        assert not (out / "report.json").exists()
        down = False
        openmle("resume", out)
    report = json.loads((out / "report.json").read_text())
    assert [(arm["nodes"], arm["fired"].get("recall", 0)) for arm in report["arms"]] == [(4, 0), (4, 3)]


def test_a_wrong_key_stops_the_ablation_at_once(tmp_path):
    with Scripted(str, key="right") as server:
        arguments = [*table(tmp_path), *model(server), "--out", tmp_path / "out"]
        refused = openmle("ablate", "memory", *arguments, expect=2, env={"OPENMLE_API_KEY": "wrong"})
    assert refused.err.count("Check the key") == 1
