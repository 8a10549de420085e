import numpy as np
import pytest

from openmle_evo.experiments.statistics import holm, paired
from tests.evo.experiments.simulated import called_different, experiment


def over_tasks(*gaps):
    return paired({str(t): [gap] for t, gap in enumerate(gaps)}, {str(t): [0.0] for t in range(len(gaps))})


@pytest.mark.parametrize(("tasks", "experiments"), [(4, 800), (8, 800), (50, 400)])
@pytest.mark.slow
def test_equal_arms_are_called_different_one_time_in_twenty(tasks, experiments):
    assert 0.025 < called_different(tasks, experiments) < 0.085


@pytest.mark.parametrize(("tasks", "effect"), [(4, 0.06), (8, 0.03), (50, 0.01)])
def test_a_planted_effect_is_found(tasks, effect):
    assert called_different(tasks, 50, effect) > 0.8


def test_a_worked_example():
    """Student's own: the extra hours of sleep of ten patients."""
    found = over_tasks(1.2, 2.4, 1.3, 1.3, 0.0, 1.0, 1.8, 0.8, 4.6, 1.4)
    assert (found.difference, found.low, found.high, found.p) == pytest.approx(
        (1.58, 0.7001, 2.4599, 0.002833), rel=1e-3
    )
    assert (found.wins, found.ties, found.losses, found.method, found.verdict) == (9, 1, 0, "t", "better")


def test_more_seeds_are_not_more_tasks():
    treated = {"a": [0.1] * 100, "b": [0.2] * 100, "c": [-0.1] * 100}
    found = paired(treated, dict.fromkeys(treated, [0.0] * 100))
    assert (found.over, found.pairs, found.verdict) == ("tasks", 3, "inconclusive")


def test_a_single_task_is_judged_over_its_seeds():
    found = paired({"a": [0.1, 0.2, 0.3, 0.4]}, {"a": [0.2, 0.31, 0.39, 0.5]})
    assert (found.over, found.verdict) == ("seeds", "worse")
    assert "over 4 seeds" in str(found)


def test_many_tasks_are_bootstrapped_and_p_has_a_floor():
    found = over_tasks(*np.linspace(1, 2, 30))
    assert (found.method, found.p) == ("bootstrap", 1 / 9999)
    assert found == over_tasks(*np.linspace(1, 2, 30))


def test_too_few_pairs_are_inconclusive_however_they_fall():
    found = over_tasks(0.5, 0.5001)
    assert (found.low, found.conclusion) == (None, "inconclusive, needs at least 1 more tasks")


def test_equal_gaps_give_no_false_certainty():
    assert over_tasks(0, 0, 1e-12).verdict == "identical"
    assert (over_tasks(*[0.1] * 3).verdict, over_tasks(*[0.1] * 3).needed) == ("inconclusive", 3)
    assert over_tasks(*[0.1] * 6).verdict == "better"


def test_the_pairs_said_to_be_needed_are_enough():
    """An effect of half a standard deviation takes 34 pairs, by the tables of power."""
    gaps = np.array([-1.5, -0.5, 0.5, 1.5])
    assert over_tasks(*(gaps / gaps.std(ddof=1) + 0.5)).needed == 34 - 4


def test_holm_withdraws_a_verdict_that_only_many_questions_gave():
    rng = np.random.default_rng(0)
    base = paired(*experiment(rng, 8, 0.01))
    family = holm([base.model_copy(update={"p": p}) for p in (0.01, 0.04, 0.03, None)])
    assert [one.adjusted for one in family] == pytest.approx([0.03, 0.06, 0.06, None])
    assert [one.verdict for one in family[:3]] == ["better", "inconclusive", "inconclusive"]


@pytest.mark.parametrize("control", [{"b": [0.0]}, {"a": [0.0, 0.0]}, {"a": [np.nan]}])
def test_outcomes_that_do_not_pair_are_refused(control):
    with pytest.raises(ValueError):
        paired({"a": [1.0]}, control)
