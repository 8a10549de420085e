"""The Gymnasium environment."""

import re
import subprocess
import sys
from contextlib import closing

import gymnasium
import numpy as np
import pandas as pd
import psutil
import pytest
from gymnasium.utils.env_checker import check_env

from openmle_gym.errors import InputError
from tests.gym.sandbox.boxes import ROOT, require_engine

ID = "openmle_gym.env:OpenMLE-v0"
LINEAR = """
import pandas as pd
from sklearn.linear_model import Ridge
train, test, out = (pd.read_csv(f"input/{name}.csv") for name in ("train", "test", "sample_submission"))
out["y"] = Ridge().fit(train[["x"]], train["y"]).predict(test[["x"]])
out.to_csv("submission.csv", index=False)
"""
SAMPLE = "import shutil; shutil.copy('input/sample_submission.csv', 'submission.csv')"


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    table, x = tmp_path_factory.mktemp("env") / "line.csv", np.random.default_rng(0).normal(size=(2, 300))
    pd.DataFrame({"x": x[0], "y": 3 * x[0] + x[1]}).to_csv(table, index=False)
    return {"task": table, "target": "y", "metric": "rmse", "sandbox": "local"}


@pytest.fixture(scope="module")
def env(options):
    with gymnasium.make(ID, max_episode_steps=3, **options) as env:
        yield env


def test_a_staged_program_earns_what_the_same_plain_script_does(env):
    staged = """
from sklearn.linear_model import Ridge
def prepare_x(rows):
    return rows[["x"]].to_numpy()
def fit(rows, features, seconds):
    return Ridge().fit(features["x"], rows["y"])
def predict(model, rows, features):
    return model.predict(features["x"])
"""
    env.reset()
    assert env.step(staged)[1] == pytest.approx(env.step(LINEAR)[1]) != 0


@pytest.mark.filterwarnings("error")
def test_it_passes_gymnasiums_checks(env):
    check_env(env.unwrapped)


def test_the_reward_is_skill_and_the_feedback_is_the_log(env):
    observation, _ = env.reset(seed=0)
    assert "rmse" in observation["task"] and "scikit-learn" in observation["task"]
    observation, reward, _, truncated, info = env.step("raise ValueError('naïve')")
    assert (reward, truncated, info) == (-1, False, {"status": "error"})
    assert "ValueError: naïve" in observation["feedback"] and observation in env.observation_space
    assert env.step(SAMPLE)[1] <= 0
    _, reward, terminated, truncated, info = env.step(LINEAR)
    assert 0.5 < reward < 0.8 and 0.7 < info["score"] < 1.3
    assert (terminated, truncated) == (False, True)


def test_it_takes_a_data_frame_and_the_commands_forms(options):
    frame = pd.read_csv(options["task"])
    forms = {"task": frame, "test": frame[["x"]][:5] + 1, "timeout": "5m", "memory": "2GiB"}
    with gymnasium.make(ID, **options | forms) as other:
        assert "Limits: 300 s, 2048 MB" in other.reset()[0]["task"]
        assert other.step(LINEAR)[1] > 0.5


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"timeout": "soon"}, "Bad timeout"),
        ({"memory": 0}, "Bad memory"),
        ({"sandbox": "jail"}, "Bad backend"),
        ({"taget": "y"}, "Did you mean target"),
        ({"reading_version": 1}, "no option reading_version"),
        ({"task": [1]}, "pandas DataFrame"),
    ],
)
def test_bad_arguments_are_refused(options, bad, cause):
    with pytest.raises(InputError, match=cause):
        gymnasium.make(ID, **options | bad)


def test_reset_refuses_options(env):
    with pytest.raises(InputError, match="no options"):
        env.unwrapped.reset(options={"task": "wells"})


def test_a_new_episode_does_not_move_held_out_rows_into_training(env):
    def training_rows(seed):
        env.reset(seed=seed)
        return env.step("print(hash(open('input/train.csv').read()))")[0]["feedback"]

    assert training_rows(1) == training_rows(2)


def test_a_dead_sandbox_is_replaced_and_costs_no_reward(options):
    before = set(psutil.Process().children())
    with gymnasium.make(ID, **options) as env:
        env.reset()
        reward = env.step(LINEAR)[1]
        (launcher,) = set(psutil.Process().children()) - before
        launcher.children()[0].kill()
        assert env.step(LINEAR)[1] == reward


def test_docker_gives_the_same_score_as_local(env, options):
    require_engine()
    with gymnasium.make(ID, **options | {"sandbox": "docker"}) as other:
        env.reset(), other.reset()
        assert other.step(LINEAR)[4]["score"] == env.step(LINEAR)[4]["score"]


@pytest.mark.parametrize("mode", [None, "sync"])
def test_it_works_vectorised(options, mode):
    with closing(gymnasium.make_vec(ID, num_envs=2, vectorization_mode=mode, **options)) as envs:
        envs.reset(seed=0)
        observations, rewards, _, _, infos = envs.step((LINEAR, "1 / 0"))
    assert rewards[0] > 0.5 and rewards[1] == -1
    assert list(infos["status"]) == ["ok", "error"] and "ZeroDivisionError" in observations["feedback"][1]


def test_the_example_in_the_docs_runs_without_ray(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none")
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs/gymnasium.md").read_text(), re.S)[1]
    check = "\nimport sys; assert 'ray' not in sys.modules and reward > 0.5, observation['feedback']"
    subprocess.run([sys.executable, "-c", example + check], check=True)
