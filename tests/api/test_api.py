"""The Python API, and the examples that plug a user's own code into it."""

import asyncio
import os
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_absolute_error

import openmle
from openmle.api.flags import settings
from openmle.api.notebook import metric_source
from tests.command import openmle as command

EXAMPLES = Path(__file__).parents[2] / "examples"
QUICK = {"folds": 1, "workers": 1, "sandbox": "local"}
SCALE = 2


def example(name, out, monkeypatch):
    """As `python examples/NAME.py RUN` would, but sparing the imports."""
    monkeypatch.setattr(sys, "argv", [name, str(out)])
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    return openmle.Run(out)


def plants(count=120):
    rng = np.random.default_rng(0)
    height = rng.normal(size=count)
    frame = pd.DataFrame(
        {"height": height, 7: pd.Categorical(rng.choice(["a", "b"], count)), "tall": height > 0}
    )
    return frame.set_axis(pd.Index([f"plant{row}" for row in range(count)], name="plant_id"))


def test_importing_loads_nothing_heavy_and_every_name_resolves():
    check = "import openmle, sys; assert not {'pydantic', 'numpy', 'ray', 'torch'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", check], check=True)
    assert all(callable(getattr(openmle, name)) for name in openmle.__all__)


def test_a_frame_is_searched_stopped_and_resumed_inside_a_running_loop(tmp_path):
    frame = plants()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.

    def interrupt(line):
        if "node 1 " in line:
            os.kill(os.getpid(), signal.SIGINT)

    async def cell():
        with pytest.raises(KeyboardInterrupt):
            openmle.search(
                frame[:100], target="tall", metric="accuracy", evals=500, out=tmp_path, say=interrupt, **QUICK
            )
        stopped = openmle.Run(tmp_path)
        assert stopped.summary()["state"] == "interrupted"
        return openmle.resume(stopped, evals=len(stopped.nodes()) + 1)

    loop = asyncio.new_event_loop()  # Unlike asyncio.run, and like a notebook, it leaves SIGINT alone.
    run = loop.run_until_complete(cell())
    loop.close()
    assert run.summary()["state"] == "finished" and run.estimate > 0.8
    found = run.predict(frame[100:].drop(columns="tall"))
    assert found.index.equals(frame.index[100:]) and found.tall.dtype == bool
    assert (found.tall == frame.tall[100:]).mean() > 0.8
    one = run.predict({"plant_id": "new", "height": 2.5, "7": None}, timeout="1m", memory="2GB")
    assert one.to_dict("records") == [{"plant_id": "new", "tall": True}]


def test_the_proposer_example_runs_and_a_resume_finds_it(tmp_path, monkeypatch):
    run = example("own_proposer", tmp_path, monkeypatch)
    command("resume", tmp_path, "--evals", 5)
    nodes = run.nodes()
    assert nodes.proposer.tolist() == ["neighbours"] * 5 and nodes.score.notna().any()


def test_the_strategy_example_runs(tmp_path, monkeypatch):
    assert example("own_strategy", tmp_path, monkeypatch).nodes().parents.tolist() == [(), (1,), (2,)]


def test_the_metric_example_runs(tmp_path, monkeypatch):
    summary = example("own_metric", tmp_path, monkeypatch).summary()
    assert (summary["state"], summary["metric"], summary["higher_is_better"]) == ("finished", "cost", False)


def test_an_ablation_returns_its_findings(tmp_path):
    arms = ["a: strategy=greedy", "b: strategy=greedy priors=false"]
    report = openmle.ablate(
        "custom", plants(), target="tall", arms=arms, seeds=1, evals=1, out=tmp_path, **QUICK
    )
    assert [arm.name for arm in report.arms] == ["a", "b"]
    assert openmle.Run(tmp_path).nodes().run.nunique() == 2


def scaled(error):
    return np.abs(error) * SCALE


def composed(y_true, y_pred):
    return scaled(mean_absolute_error(y_true, y_pred))


def test_a_metric_is_kept_with_what_it_uses_and_nothing_else():
    scope = {}
    exec(metric_source(composed), scope)
    assert scope["composed"]([1, 2], [2, 4]) == 3 and "openmle" not in scope


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"target": "tal"}, "did you mean 'tall'"),
        ({"budgit": 3}, "Did you mean budget"),
        ({"metric": lambda y, p: 0}, "made with def"),
        ({"kind": "weird"}, "Bad kind"),
        ({"test": [1]}, "pandas DataFrame"),
        ({"start_from": "absent.py"}, "Cannot read absent.py"),
        ({"strategy": "absent.py:Walk"}, "Cannot load"),
        ({"proposers": "json:JSONDecoder"}, "lacks name"),
    ],
)
def test_bad_input_is_named_and_leaves_nothing_behind(tmp_path, options, cause):
    with pytest.raises(openmle.InputError, match=cause):
        openmle.search(plants(), **{"target": "tall", "out": tmp_path / "run", **QUICK, **options})
    assert not (tmp_path / "run").exists()


def test_a_users_script_or_proposer_is_never_trusted_to_run_unconfined():
    assert settings({}).trusted
    assert not settings({"start_from": __file__}).trusted
    assert not settings({"proposers": "mine:Own"}).trusted


def test_training_refuses_bad_settings_before_loading_a_model(tmp_path):
    with pytest.raises(openmle.InputError, match="Bad steps"):
        openmle.train("sft", tmp_path, model="any", steps=0, out=tmp_path / "sft")


def test_a_search_works_after_ray_was_imported(tmp_path):
    code = f"import ray, openmle; print(openmle.search('penguins', evals=1, folds=1, out={str(tmp_path)!r}).summary()['state'])"
    unset = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    done = subprocess.run(
        [sys.executable, "-c", code], env=unset, stdout=subprocess.PIPE, text=True, timeout=300
    )
    assert done.stdout == "finished\n"
