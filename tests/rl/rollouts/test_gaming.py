"""Ways to earn a reward for nothing, each put to the real rollout manager."""

import asyncio

import pytest

from openmle_evo.prompts.render import Templates
from openmle_evo.records.move import Move
from openmle_evo.records.node import Program
from openmle_gym.errors import InfrastructureError
from openmle_gym.sandbox.base import Environment
from openmle_rl.rollouts import curriculum
from openmle_rl.rollouts.manager import Rollout, RolloutManager
from openmle_rl.rollouts.rewards import entropic
from openmle_rl.rollouts.workers import RolloutWorkers
from openmle_rl.settings import GrpoSettings
from openmle_rl.tasks import load_tasks
from tests.evo.inprocess import Pool, line
from tests.scripted import program

SETTINGS = GrpoSettings(model="any")
PARENT, BETTER = "1.5 * test.a", "2 * test.a + test.b"


def noisy(seed, base=PARENT):
    return f"{base} + np.random.default_rng({seed}).normal(size=len(test))"


class Training:
    """Takes steps on moves that a test dictates."""

    def __init__(self, workers, monkeypatch):
        self.workers, self.jobs, self._patch = workers, workers._pool.jobs, monkeypatch

    def add(self, code, operator="draft", *parents):
        with self.workers.task_pool(self.workers.tasks[0]) as pool:
            context = pool.pose(Move(operator=operator, parents=parents), "teacher")
            return self.workers.run(pool.judge(context, Program(code=code))).id

    def step(self, operator, parents, codes, seed=0):
        self._patch.setattr(curriculum, "MIX", {operator: 1})
        self._patch.setattr(curriculum, "draw", lambda *_: Move(operator=operator, parents=parents))
        manager = RolloutManager(self.workers, SETTINGS, Templates(), lambda prompt: True)
        manager.pose(seed, len(codes), len(codes))
        return manager.judge([Rollout(program(code), 3, truncated=False) for code in codes])


@pytest.fixture
def training(tmp_path, monkeypatch):
    workers = RolloutWorkers(load_tasks([line(tmp_path, 400)]), tmp_path / "pool", SETTINGS)
    workers._pool, workers._environment = Pool(), Environment(python="3", libraries={}, cores=1)
    with asyncio.Runner() as workers._runner:
        yield Training(workers, monkeypatch)


@pytest.mark.parametrize(
    ("trick", "no_op"),
    [
        pytest.param(f"{PARENT}  # tuned", True, id="a comment"),
        pytest.param(f"({PARENT}, _ := 0)[0]", True, id="dead code"),
        pytest.param("test.a / 2 + test.a", True, id="a rewrite"),
        pytest.param(f"({PARENT}).astype('float32')", True, id="rounding"),
        pytest.param("train.y.mean()", True, id="a constant"),
        pytest.param(f"1.0005 * {PARENT}", False, id="a significant nudge of no worth"),
        pytest.param(f"({PARENT}).mask(test.index == 0, {BETTER})", False, id="one row"),
        pytest.param(f"0.8 * {PARENT}", False, id="spoiling the parent"),
    ],
)
def test_a_trick_on_the_parent_earns_nothing_and_an_honest_gain_takes_the_advantage(training, trick, no_op):
    rewards, figures = training.step("improve", (training.add(PARENT),), [trick, BETTER, "oops"])
    assert rewards[0] == 0 and rewards[1] > 1
    assert entropic(rewards)[0] < 0 < entropic(rewards)[1]
    assert (figures["improve/no_op"], figures["improve/gain"]) == (no_op / 3, 1 / 3)


def test_new_seeds_earn_nothing_even_if_one_is_truly_luckier(training):
    seeded = "test.a * np.random.default_rng({}).uniform(0, 2)".format
    rewards, figures = training.step("improve", (training.add(seeded(3)),), [*map(seeded, range(16))])
    assert rewards == [0] * 16 and figures["improve/no_op"] == 1


def test_new_seeds_in_disguise_are_within_the_noise(training):
    parent = training.add(noisy(0))
    for step in range(3):
        codes = [noisy(f"{step + 1} * 100 + {seed}") for seed in range(16)]
        rewards, figures = training.step("improve", (parent,), codes, step)
        assert rewards == [0] * 16 and figures["improve/no_op"] == 0


def test_a_guess_in_disguise_earns_nothing(training):
    guesses = ["train.y.mean() + 1e-4 * test.a", noisy(1, "train.y.mean()"), "train.y[0]"]
    assert training.step("draft", (), [*guesses, PARENT])[0] == [0, 0, 0, 1]


def test_a_crossover_must_beat_both_parents(training):
    parents = training.add("test.b"), training.add(PARENT)
    rewards, figures = training.step("crossover", parents, ["test.b + 0", f"{PARENT} + 0", "test.a", BETTER])
    assert rewards[:3] == [0, 0, 0] and rewards[3] > 1 and figures["crossover/no_op"] == 0.5


def test_a_repair_earns_nothing_by_undoing_the_move_or_by_guessing(training):
    broken = training.add("oops", "debug", training.add(f"{BETTER}.oops", "improve", training.add(PARENT)))
    rewards, _ = training.step("debug", (broken,), [f"{PARENT} + 0", "0", "oops", BETTER])
    assert rewards == [0, 0, -0.5, 1.5]


def test_answers_learnt_in_one_step_are_of_no_use_in_the_next(training):
    parent = training.add(PARENT)
    training.jobs.clear()
    training.step("improve", (parent,), [PARENT, PARENT])
    labels = training.workers.tasks[0].dataset.y_true
    features = training.workers.tasks[0].dataset.features["a"].to_numpy()
    learnt = {
        float(features[job.split.query[:3]].sum()): labels[job.split.query].tolist() for job in training.jobs
    }
    cheat = f"{learnt}.get(float(test.a.to_numpy()[:3].sum()), {PARENT})"
    assert training.step("improve", (parent,), [cheat, PARENT])[0][0] > 1
    assert training.step("improve", (parent,), [cheat, PARENT], seed=1)[0] == [0, 0]


def test_a_parent_runs_once_on_the_steps_split_and_the_journals_gain_is_on_that_split(training):
    parent = training.add(PARENT)
    training.jobs.clear()
    training.step("improve", (parent,), [f"{PARENT} + 0", f"{PARENT} + 0 + 0"])
    assert sum(job.program.strip() == PARENT for job in training.jobs) == SETTINGS.folds
    with training.workers.task_pool(training.workers.tasks[0]) as pool:
        assert [child.gain for child in pool.population.children[parent]] == [0, 0]


def test_no_reward_is_given_if_the_parent_could_not_be_run(training):
    parent = training.add(PARENT)

    async def outage(job):
        if job.program.strip() == PARENT:
            raise InfrastructureError("5 workers failed")

    training.workers._pool.before = outage
    assert training.step("improve", (parent,), [BETTER, "test.b"])[0] == [None, None]
