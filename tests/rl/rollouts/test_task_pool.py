from collections import Counter
from random import Random

import numpy as np
import pandas as pd
import pytest

from openmle_evo.prompts.render import Templates
from openmle_evo.records.node import Program
from openmle_gym.errors import InfrastructureError, InputError
from openmle_gym.source import Source
from openmle_rl.rollouts import curriculum
from openmle_rl.rollouts.manager import Rollout, RolloutManager
from openmle_rl.rollouts.workers import RolloutWorkers
from openmle_rl.settings import GrpoSettings
from openmle_rl.tasks import load_tasks
from tests.command import predicting
from tests.rl.tiny import GOOD, POOR, Record, make_task, reply

pytestmark = pytest.mark.slow

SETTINGS = GrpoSettings(model="any", sandbox="local", workers=1, folds=2, rows=30, timeout=300)


@pytest.fixture(scope="module")
def workers(runs, tmp_path_factory):
    found = load_tasks([Source(task=str(runs))])
    with RolloutWorkers(found, tmp_path_factory.mktemp("pool"), SETTINGS) as workers:
        yield workers


@pytest.fixture
def executed(workers, monkeypatch):
    """The programs that reach the pool, which loses those that ask it to."""
    from openmle_evo.workers.pool import Pool  # Not before the cluster has set Ray up.

    programs, run = [], Pool.run

    async def counted(pool, program, *arguments, **options):
        programs.append(program)
        if "outage" in program:
            raise InfrastructureError("5 workers failed")
        return await run(pool, program, *arguments, **options)

    monkeypatch.setattr(Pool, "run", counted)
    return programs


def drafted(workers, replies, monkeypatch, settings=SETTINGS):
    monkeypatch.setattr(curriculum, "MIX", {"draft": 1})
    manager = RolloutManager(workers, settings, Templates(), lambda prompt: True)
    prompts = manager.pose(0, len(replies), len(replies))
    assert prompts == prompts[:1] * len(replies)
    return manager.judge([Rollout(text, 3, truncated=False) for text in replies])


def test_a_group_is_really_run_and_each_program_only_once_in_a_step(workers, executed, monkeypatch):
    programs = [
        GOOD,
        f"({GOOD})",
        POOR,
        "train.y.mean()",
        "oops",
        "test.a + len('outage')",
        "test.a + len('outage')",
    ]
    rewards, figures = drafted(workers, [*map(reply, programs), "No code."], monkeypatch)
    assert rewards[:2] == [1, 1] and 0.05 < rewards[2] < 1
    assert rewards[3:] == [0, -0.5, None, None, -1]
    assert sum(GOOD in program for program in executed) == SETTINGS.folds
    assert figures["draft/valid"] == 4 / 6

    executed.clear()
    fixed, _ = drafted(
        workers,
        [reply(GOOD), reply(POOR)],
        monkeypatch,
        SETTINGS.model_copy(update={"adaptive_bounds": False}),
    )
    assert len(executed) == 2 * SETTINGS.folds
    assert 0.95 < fixed[0] < 1 and 0.5 < fixed[1] < 0.7


def test_programs_get_no_more_rows_than_the_cap(workers):
    code = predicting("test.b", "assert len(train) == len(test) == 30")
    with workers.task_pool(workers.tasks[0]) as pool:
        assert workers.run(pool.add([Program(code=code)]))[0].status == "ok"


def test_moves_follow_the_mix_and_take_parents_from_the_runs_and_from_training(workers):
    for task in workers.tasks:
        with workers.task_pool(task) as pool:
            workers.run(pool.add([Program(code="raise Slip")]))
    manager = RolloutManager(workers, SETTINGS, Templates(), lambda prompt: True)
    prompts = [prompt[1]["content"] for prompt in manager.pose(1, 400, 1)]
    manager.close()
    shares = Counter(prompt.split()[3].lower() for prompt in prompts)
    assert {name: count / 400 for name, count in shares.items()} == pytest.approx(curriculum.MIX, abs=0.06)
    assert any(GOOD in prompt and POOR in prompt for prompt in prompts)
    assert any("raise Slip" in prompt for prompt in prompts)


def test_better_and_less_visited_parents_are_drawn_more_often(workers):
    with workers.task_pool(workers.tasks[1]) as pool:
        good, poor = workers.run(pool.add([Program(code=predicting(one)) for one in (GOOD, POOR)]))

        def drawn():
            return Counter(curriculum.draw(pool, "improve", Random(seed)).parents[0] for seed in range(300))

        before = drawn()
        for _ in range(5):
            move = curriculum.Move(operator="improve", parents=(good.id,))
            workers.run(pool.judge(pool.pose(move, "policy"), Program(code="")))
        assert before[poor.id] < before[good.id] > drawn()[good.id]


def test_a_prompt_that_cannot_fit_is_refused_rather_than_cut(workers):
    manager = RolloutManager(workers, SETTINGS, Templates(), lambda prompt: False)
    with pytest.raises(InputError, match="longer than the model's context"):
        manager.pose(0, 2, 2)
    manager.close()


def test_a_sample_of_rows_keeps_every_class_and_the_order_of_time(workers, tmp_path):
    days = pd.date_range("2020-01-01", periods=600)
    labels = ["rare", *["up", "down"] * 299, "up"]
    table = pd.DataFrame({"day": days, "a": np.sin(np.arange(600)), "y": labels})
    table.sample(frac=1, random_state=0).to_csv(tmp_path / "days.csv", index=False)
    (task,) = load_tasks([Source(task=str(tmp_path / "days.csv"), target="y", time="day", metric="accuracy")])
    checks = "assert len(train) == 30 and train.y.nunique() == 3 and train.day.max() < test.day.min()"
    code = predicting("'up'", checks)
    with workers.task_pool(task) as pool:
        (node,) = workers.run(pool.add([Program(code=code.replace('"id"', repr(task.dataset.task.id)))]))
        assert node.status == "ok", pool.journal.log(node.id)


def test_the_pool_of_a_private_run_is_private(workers, tmp_path):
    with Record(tmp_path / "run", make_task(tmp_path / "task", 130), private=True) as run:
        (task,) = load_tasks([Source(task=str(run.folder))])
    with workers.task_pool(task) as pool:
        assert pool.journal.settings.private
