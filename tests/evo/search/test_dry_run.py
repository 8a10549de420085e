import math

import pytest

import openmle
from openmle.reports.text.plan import describe
from openmle_evo.journal import Journal
from openmle_evo.search.dry_run.estimates import Estimator
from openmle_evo.settings.model import ModelSettings
from openmle_evo.settings.search import Settings
from openmle_evo.storage.reopening import stored_plan
from openmle_gym.source import Source
from tests.evo.inprocess import FastClock, Pool, Proposer, search

PRICED = ModelSettings(name="any", input_price=1, output_price=10, concurrency=3)
PROMPT = [{"role": "user", "content": "x" * 7500}]


@pytest.mark.parametrize(
    ("settings", "searching", "candidates", "limit"),
    [
        ({}, 1000, 400, "budget"),
        ({"evals": 30}, math.inf, 30, "evals"),
        ({"sandbox_budget": 200}, 1000, 20, "sandbox_budget"),
        ({"max_dollars": 1}, 1000, 400, "budget"),
        ({"models": [PRICED]}, 945, 60, "budget"),
        ({"models": [PRICED], "max_tokens": 80_000}, 1000, 10, "max_tokens"),
        ({"models": [PRICED], "max_dollars": 0.71}, math.inf, 20, "max_dollars"),
    ],
)
def test_the_tightest_budget_gives_the_candidates(settings, searching, candidates, limit):
    estimate = Estimator(Settings(**settings), PROMPT, 0.3).estimate(1.5, 5, 4, searching)
    assert (estimate.candidates, estimate.limited_by) == (candidates, limit)
    if "models" in settings:
        assert (estimate.tokens, estimate.dollars) == (candidates * 8000, pytest.approx(candidates * 0.035))
    else:
        assert (estimate.tokens, estimate.dollars) == (0, None)


@pytest.mark.slow
def test_a_search_of_programs_that_use_their_time_keeps_to_the_plan(tmp_path, monkeypatch):
    plan = openmle.dry_run("wells", budget="20m", workers=1, sandbox="local")
    text = describe(plan)
    assert not plan.prompt and "====" not in text and "Tokens" not in text
    assert "1 with no GPU" in text and f"about {plan.slow.candidates} if a fit takes all" in text

    FastClock(monkeypatch)
    pool, proposer = (
        Pool(),
        Proposer(lambda context: f"test.arsenic / 10 + 0 * OPENMLE_SECONDS * {context.id}"),
    )
    shown = search(tmp_path, Source(task="wells"), proposer, pool=pool, budget=1200)
    with Journal.read(tmp_path) as journal:
        split, limits = stored_plan(journal), proposer.asked[0].brief.limits
    assert limits.model_copy(update={"memory": plan.limits.memory}) == plan.limits
    assert (len(split.folds), len(split.sealed)) == (plan.slow.folds, plan.rows["sealed"])
    assert len(split.folds[-1].train) == pytest.approx(plan.rows["training"], abs=1)
    kept = plan.kept_for_promotion + plan.kept_for_long_fits
    in_time = [node for node in shown["nodes"] if node["finished"] < 1200 - kept]
    assert kept > 400 and len(in_time) == pytest.approx(plan.slow.candidates, abs=1)


@pytest.mark.slow
def test_a_money_cap_without_prices_is_refused_as_a_search_would():
    with pytest.raises(openmle.InputError, match="needs the prices"):
        openmle.dry_run("wells", model="any", base_url="http://127.0.0.1:9/v1", max_dollars=5)
