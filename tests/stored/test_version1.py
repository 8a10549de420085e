"""What users stored with the first release opens whole, and keeps its meaning. `make.py` made the archive.

It is unpacked in a new place, so these are also projects that were moved.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from openmle import Run
from openmle_evo.experiments.harness_tuning.tune import read
from openmle_evo.journal import Journal
from openmle_evo.llm.profile import named
from openmle_evo.prompts.render import Templates, checksum, render
from openmle_evo.proposers import priors
from openmle_evo.storage.batch import Batch, runs_in
from openmle_evo.storage.reopening import reopen
from openmle_gym.loading.load import load
from openmle_gym.source import Source
from tests.command import openmle, show
from tests.scripted import Scripted
from tests.stored.make import reply


@pytest.fixture
def project(tmp_path, monkeypatch):
    shutil.unpack_archive(Path(__file__).with_name("version1.tar.xz"), tmp_path, filter="data")
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


def nodes(folder):
    return Run(folder).nodes()[["id", "status", "score"]].to_numpy().tolist()


@pytest.mark.parametrize(("name", "runs"), [("run", 1), ("batch", 2), ("ablation", 4), ("tuning", 7)])
def test_every_run_opens_on_the_data_that_it_had(project, name, runs):
    found = runs_in([project / name])
    assert len(found) == runs
    for folder in found:
        with Journal.read(folder) as journal:
            assert journal.state == "finished" and journal.result.members
            assert reopen(journal).dataset.task == journal.task
            assert all(journal.code(node.id) for node in journal.nodes())


def test_f1_stays_that_of_the_class_that_it_was(project):
    with Journal.read(project / "run") as journal:
        assert reopen(journal).dataset.task.classes == ("fraud", "ok")


def test_the_prompts_that_were_sent_can_be_rendered_again(project):
    with Journal.read(project / "run") as journal:
        templates = Templates.model_validate_json(journal.templates()[0])
        calls = [call for node in journal.nodes() for call in journal.calls(node.id)]
        sent = [checksum(render(journal.context(journal.move(call.move)), templates)) for call in calls]
    assert sent == [call.checksum for call in calls] != []


def test_a_batch_keeps_a_cap_for_each_run(project):
    batch = Batch.open(project / "batch")
    capped = batch.model_copy(update={"settings": batch.settings.model_copy(update={"max_dollars": 3})})
    assert [capped.settings_for(order).max_dollars for order in batch.orders] == [3, 3]


def test_tasks_priors_and_a_trained_models_profile_open(project):
    assert load(Source(task="task")).task.rows == 240
    stored, wells = priors.read(project / "priors.json"), load(Source(task="wells"))
    assert len(stored.priors) == 2
    alike = [one.model_copy(update={"traits": priors.MetaFeatures.of(wells.task)}) for one in stored.priors]
    assert len(priors.retrieve(priors.Priors(priors=tuple(alike)), wells)[1]) == 2
    assert named("model").trained_on and "submission.csv" in named("model").templates.system


def test_traces_open(project):
    from openmle_rl.data import trace_files

    rows = trace_files.read([project / "traces.jsonl"], [], "compact")
    assert len(rows) == len((project / "traces.jsonl").read_text().splitlines()) > 0


@pytest.mark.slow
@pytest.mark.parametrize("name", ["run", "batch", "ablation", "tuning"])
def test_show_and_report_work(project, name):
    assert json.loads(openmle("show", name, "--json").out)
    openmle("report", name)
    assert (project / name / "report.html").stat().st_size > 1000


@pytest.mark.slow
def test_a_run_predicts_and_exports_as_it_did(project):
    openmle("predict", "run", "test.csv", "--out", "now.csv")
    openmle("export", "run", "export")
    subprocess.run([sys.executable, "export/predict.py", "test.csv", "--out", "exported.csv"], check=True)
    for name in ("now.csv", "exported.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(name), pd.read_csv("predicted.csv"))


@pytest.mark.slow
def test_a_run_resumes(project):
    before, score = nodes("run"), show("run")["result"]["score"]
    with Scripted(reply) as server:
        openmle("resume", "run", "--evals", 11, env={"OPENAI_BASE_URL": server.url, "OPENAI_API_KEY": "none"})
    assert str(nodes("run")[:8]) == str(before) and len(nodes("run")) == 11
    assert show("run")["result"]["score"] >= score > 0.9
    assert len(pd.read_csv("run/submission.csv")) == 20


@pytest.mark.slow
def test_a_batch_resumes(project):
    openmle("resume", "batch", "--evals", 3)
    assert [(run["state"], run["nodes"]) for run in show("batch")["runs"]] == [("finished", 3)] * 2


@pytest.mark.slow
def test_an_ablation_gives_the_same_findings_and_takes_another_seed(project):
    before = json.loads((project / "ablation/report.json").read_text())
    flags = ["--target", "y", "--evals", 2, "--workers", 1, "--folds", 2, "--sandbox", "local", "--json"]
    after = json.loads(
        openmle("ablate", "ensemble", "shops.csv", "--seeds", 3, *flags, "--out", "ablation").out
    )
    as_before = [{name: cell[name] for name in before["cells"][0]} for cell in after["cells"]]
    assert after["pairs"] == 3 and all(cell in as_before for cell in before["cells"])
    assert len({Journal.read(run).fingerprint for run in runs_in([project / "ablation"])}) == 1


@pytest.mark.slow
def test_a_tuning_resumes(project):
    ledger = read(project / "tuning")
    (project / "tuning/tuning.json").write_text(ledger.model_copy(update={"holdout": None}).model_dump_json())
    shutil.rmtree(project / "tuning/runs/holdout/start/glass.seed2")
    openmle("resume", "tuning")
    resumed = read(project / "tuning")
    assert resumed.candidates == ledger.candidates
    assert resumed.holdout.start.skills[:2] == ledger.holdout.start.skills[:2]
    assert len(resumed.holdout.start.skills) == 3
