"""Whatever takes a RUN takes a batch, an ablation and a tuning too, or says what to give instead."""

import json

import pytest
from click.testing import CliRunner

from openmle import InputError, Run
from openmle.cli.main import openmle
from openmle_evo import output_folder
from openmle_evo.experiments.ablation.design import design
from openmle_evo.journal import Journal
from openmle_evo.records.result import Result
from openmle_evo.settings.search import Settings
from openmle_evo.storage.batch import Batch
from openmle_gym.source import Source
from tests.evo.experiments.harness_tuning.examples import ledger
from tests.rl.tiny import Record, make_task


def command(*words):
    return CliRunner().invoke(openmle, list(map(str, words)), catch_exceptions=False).output


def finished(folder, task, **result):
    with Record(folder, task) as run:
        node = run.add("draft", "test.a", 1)
    with Journal.drive(folder) as journal:
        result = Result(members={node: 1}, score=1, estimate=1, **result)
        journal.set(state="finished", result=result)


@pytest.fixture(params=["a batch", "an ablation", "a tuning"])
def several(request, tmp_path):
    """Its kind and its folder, in which two runs have finished and the others have not begun."""
    task, out = make_task(tmp_path / "task"), tmp_path / "out"
    sources, settings = [Source(task=str(task))], Settings(seeds=3)
    if request.param == "a batch":
        batch = Batch.of(sources, settings)
    else:
        batch = design(sources, {"one": settings, "other": settings})
    stage = out / output_folder.RUNS / "calibration" if request.param == "a tuning" else out
    for order in batch.orders[:2]:
        finished(stage / order.folder, task)
    (stage / output_folder.BATCH).write_text(batch.model_dump_json())
    if request.param == "a tuning":
        (out / output_folder.TUNING).write_text(ledger().model_dump_json())
    return request.param, out


@pytest.mark.slow
def test_it_is_shown_and_reported(several):
    _, out = several
    assert "openmle resume" in command("show", out) and repr(Run(out)) in command("show", out)
    assert json.loads(command("show", out, "--json")) == Run(out).summary()
    assert command("report", out).strip() == str(out / "report.html")


def test_its_runs_give_nodes_traces_and_priors(several, tmp_path):
    _, out = several
    assert len(Run(out).runs) == Run(out).nodes()["run"].nunique() == 2
    assert "Kept 1: 1 draft" in command("traces", out, "--no-inject", "--out", tmp_path / "traces.jsonl")
    assert "of 2 run(s)" in command("priors", out, "--out", tmp_path / "priors.json")
    assert "no revisions" in command("revisions", out)


def test_an_unfinished_run_in_it_is_left_out_of_the_priors(several, tmp_path):
    _, out = several
    with Journal.drive(Run(out).runs[0].folder) as journal:
        journal.set(state="running")
    said = command("priors", out, "--out", tmp_path / "priors.json")
    assert "is not finished" in said and "of 1 run(s)" in said


def test_what_needs_one_run_names_one(several):
    kind, out = several
    asks = [lambda: Run(out).estimate, lambda: Run(out).node(1)]
    for ask in [*asks, *(lambda name=name: command(name, out, "--node", 1) for name in ("show", "report"))]:
        with pytest.raises(InputError, match=f"is {kind}; name one of the runs inside it, such as {out}/"):
            ask()


def test_a_tuning_that_has_measured_nothing_says_so(tmp_path):
    (tmp_path / output_folder.TUNING).write_text(ledger(repeats=()).model_dump_json())
    assert "not yet measured" in command("show", tmp_path)
    with pytest.raises(InputError, match="not yet measured"):
        command("report", tmp_path)


def test_a_results_warnings_come_before_its_scores(tmp_path):
    finished(tmp_path / "run", make_task(tmp_path / "task"), warnings=("The refit <b> was not used.",))
    command("report", tmp_path / "run")
    page = (tmp_path / "run" / "report.html").read_text()
    assert page.index("The refit &lt;b&gt; was not used.") < page.index("Expected rmse")
