"""When a model is asked, about what, and what it is told."""

import asyncio
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from openmle_evo.prompts.render import Templates, render
from openmle_evo.prompts.replies import parse
from openmle_evo.records.context import Traits
from openmle_evo.search.error_analysis import ErrorAnalysis
from openmle_gym.evaluation.cross_validation import CrossValidation
from openmle_gym.loading.load import load
from openmle_gym.source import Source
from openmle_gym.splits import plan
from openmle_gym.system.digits import score_text
from tests.evo.inprocess import FastClock, Pool, Proposer, line, search, task


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    return FastClock(monkeypatch)


class Model(Proposer):
    """A slow, paid proposer. `answer` gives a program, or the whole reply."""

    traits = Traits(costs_tokens=True)
    concurrency = 64

    def __init__(self, answer, seconds=30):
        super().__init__(answer)
        self.seconds = seconds

    async def propose(self, context):
        self.asked.append(context)
        await asyncio.sleep(self.seconds)
        reply = self.answer(context)
        return parse(reply if "\n" in reply else f"Idea {context.id}.\n```python\n{reply}\n```", context)


def prompt(context):
    return render(context, Templates())[1]["content"]


def test_most_prompts_are_about_a_clear_leader_and_the_first_comes_at_once(tmp_path):
    model = Model(lambda c: f"{2 if c.id == 3 else 1 / c.id} * test.a + test.b  # takes 1")
    shown = search(tmp_path / "run", line(tmp_path), model, budget=480, pool=Pool(1))
    leader = next(node for node in shown["nodes"] if node["id"] == 3)
    built = [context for context in model.asked if context.parents]
    about = [context for context in built if context.parents[0].node.id == 3]
    assert len(about) > 0.7 * len(built) and about[0].board.since_gain == 0
    assert leader["status"] == "ok" and not any(c.operator == "crossover" for c in about)
    assert Counter(node["status"] for node in shown["nodes"])["cancelled"] <= 1


def test_few_slow_programs_wait_for_a_worker(tmp_path):
    model = Model(lambda c: f"{1 / c.id} * test.a  # takes {0.01 if c.id < 8 else 8}", seconds=10)
    shown = search(tmp_path / "run", line(tmp_path), model, budget=900, pool=Pool(1))
    assert len(model.asked) - sum(node["status"] in ("ok", "stopped") for node in shown["nodes"]) <= 2


def test_a_move_sees_what_is_running_each_fold_and_the_notebook(tmp_path):
    def answer(context):
        notes = f"Notebook: fact {context.id}\n" + "Strike out: #1\n" * (context.id == 7)
        return f"Idea {context.id}.\n```python\n{1 / context.id} * test.a  # takes 3\n```\n{notes}"

    model = Model(answer)
    search(tmp_path / "run", line(tmp_path), model, budget=1500, pool=Pool(2))
    last = next(context for context in reversed(model.asked) if context.operator == "improve")
    assert len(last.board.notebook) == 16 and 1 not in last.board.notebook
    assert (
        "- #2: fact 2" in prompt(last)
        and "By fold: " in prompt(last)
        and "Notebook: fact" not in prompt(last)
    )
    assert any(
        "Under way" in prompt(c) and any("Idea" in one for one in c.board.running) for c in model.asked
    )


def test_a_move_is_told_where_its_parents_errors_lie(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"a": rng.normal(size=1050), "shop": rng.choice(["north", "south", "west"], 1050)})
    source = task(tmp_path, frame.assign(y=frame.a + 3 * (frame.shop == "west")), 1000)
    model = Model(lambda context: f"test.a + {context.id} / 100")
    search(tmp_path / "run", source, model, evals=4, drafts=1, fresh_drafts=0, crossover=False)
    assert "Where 'shop' is 'west' (3" in prompt(model.asked[1]) and "Where 'a'" not in prompt(model.asked[1])


def test_errors_by_target_are_in_the_metrics_own_units(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)), columns=["a", "y", "z"])
    frame.to_csv(tmp_path / "train.csv", index=False)
    dataset = load(Source(task=str(tmp_path / "train.csv"), target=("y", "z"), metric="rmse"))
    cv = CrossValidation(dataset, plan(dataset, 5, 0))
    said = ErrorAnalysis(cv).describe(dataset.y_true[cv.held_out] + [0.5, 2])
    assert "by target: 'z' 2, 'y' 0.5" in said


def test_a_model_that_passes_is_not_asked_again_and_again(tmp_path):
    model = Model(lambda context: "2 * test.a" if context.id == 1 else "PASS: nothing is left to try.\n")
    shown = search(tmp_path / "run", line(tmp_path), model, budget=3600)
    assert shown["state"] == "finished" and len(model.asked) < 15
    assert {node["status"] for node in shown["nodes"][1:]} == {"skipped"}


def test_passes_do_not_prompt_more_passes_while_a_program_runs(tmp_path):
    model = Model(lambda c: "2 * test.a  # takes 60" if c.id == 1 else "PASS: it is under way.\n", seconds=5)
    search(tmp_path / "run", line(tmp_path), model, budget=3600, pool=Pool(2))
    assert sum(context.board.incumbent is None for context in model.asked) <= 5


def test_the_long_fit_does_not_wait_for_a_reply_that_is_far_overdue(tmp_path):
    class Straggling(Model):
        async def propose(self, context):
            await asyncio.sleep(1000 * (context.id == 2))
            return await super().propose(context)

    model, pool = (
        Straggling(lambda c: f"test.a * (2 - {c.id} / OPENMLE_SECONDS) + test.b", seconds=10),
        Pool(1),
    )
    search(tmp_path / "run", line(tmp_path), model, budget=480, folds=1, pool=pool)
    assert sum(job.limits.aim for job in pool.jobs if "long fit" in job.name) > 240


def test_a_perfect_score_ends_the_search(tmp_path):
    frame = pd.DataFrame(np.random.default_rng(0).integers(99, size=(250, 2)) / 2, columns=["a", "b"])
    model = Model(lambda context: f"test.a + test.b * {min(context.id, 2) / 2}")
    shown = search(
        tmp_path / "run", task(tmp_path, frame.assign(y=frame.a + frame.b), 200), model, budget=3600
    )
    assert shown["reason"] == "the score is perfect" and shown["seconds"] < 100


@pytest.mark.parametrize(("score", "text"), [(0.9999975, "0.9999975"), (0.123456, "0.12346"), (1.0, "1")])
def test_a_score_is_never_rounded_to_a_perfect_one(score, text):
    assert score_text(score) == text


class Idle(Proposer):
    traits = Traits(instant=True, max_share=1, repairable=False, when_idle=True)


def test_idle_workers_run_baselines_which_give_way_to_the_model(tmp_path):
    model = Model(lambda c: f"{2 - 1 / c.id} * test.a + test.b  # takes 4")
    idle, pool = Idle(lambda c: f"{1 + c.drafts / 100} * test.a  # takes 1", "idle"), Pool(1)
    shown = search(tmp_path / "run", line(tmp_path), model, idle, budget=900, pool=pool)
    first = min(shown["nodes"], key=lambda node: node["finished"])
    assert first["proposer"] == "idle" and first["status"] == "ok"
    assert [(c.operator, c.drafts) for c in idle.asked] == [("draft", n) for n in range(12)]
    own, paid = (
        [j.priority for j in pool.jobs if f"takes {n}" in j.program and "fold" in j.name] for n in (1, 4)
    )
    assert min(own) > max(paid)


def test_a_model_that_answers_at_once_leaves_no_room_for_baselines(tmp_path):
    model, idle = Model(lambda c: f"{1 / c.id} * test.a  # takes 1", 0), Idle(lambda _: "test.a", "idle")
    search(tmp_path / "run", line(tmp_path), model, idle, budget=120, pool=Pool(1))
    assert len(model.asked) > 5 and not idle.asked


def test_a_new_incumbent_is_improved_even_when_most_of_the_time_is_kept_for_long_fits(tmp_path):
    model = Model(lambda c: f"{2 - 1 / c.id} * test.a + test.b + 0 * OPENMLE_SECONDS", seconds=70)
    model.concurrency = 1
    shown = search(tmp_path / "run", line(tmp_path, 6000), model, budget=480, folds=1, pool=Pool(1))
    assert ("improve", "ok") in {(node["operator"], node["status"]) for node in shown["nodes"]}
    assert 250 < model.asked[0].brief.final_seconds < 345
