from random import Random

import pytest

from openmle_evo.experiments.harness_tuning import gates


def test_the_floor_hangs_from_the_best_and_not_from_the_incumbent():
    assert gates.above_floor(89.7, best=90.0, tolerance=0.4)
    assert gates.above_floor(89.6, best=90.0, tolerance=0.4)
    assert not gates.above_floor(89.4, best=90.0, tolerance=0.4)


def test_a_gain_of_7_in_178_allows_growth_of_1_85_and_no_more():
    assert gates.earns_its_cost(7 / 178, 1.85)
    assert not gates.earns_its_cost(7 / 178, 1.8501)


def test_without_a_gain_an_edit_must_be_cheaper_or_new():
    assert gates.pays_otherwise(-0.2, 0) and gates.pays_otherwise(0, 1)
    assert not gates.pays_otherwise(0, 0) and not gates.pays_otherwise(0.2, 1)


def test_a_change_of_cost_within_the_noise_is_none():
    assert [gates.growth(cost, 100, 0.1) for cost in (50, 95, 109, 150)] == [-0.5, 0, 0, 0.5]


def test_the_schedule_runs_from_4_to_1():
    assert [gates.edit_budget(round, 10) for round in range(1, 11)] == [4, 4, 4, 4, 3, 3, 2, 2, 2, 1]
    assert [gates.edit_budget(round, 2) for round in (1, 2)] == [4, 1]
    assert gates.edit_budget(1, 1) == 4


def test_a_stall_is_three_rounds_without_a_gain_beyond_the_noise():
    assert gates.stalled([1.0, 1.0, 1.2, 1.3], 0.4)
    assert not gates.stalled([1.0, 1.0, 1.0], 0.4) and not gates.stalled([1.0, 1.5, 1.5, 1.5], 0.4)


def test_the_tolerance_is_two_deviations_of_the_gap_between_repeats():
    assert gates.tolerance([[0.5, 0.9], [0.7, 0.9]]) == pytest.approx(0.2)
    random = Random(0)

    def repeat():
        return [random.gauss(task, 0.1) for task in range(8)]

    within = [
        abs(sum(repeat()) - sum(repeat())) / 8 <= gates.tolerance([repeat() for _ in "abc"])
        for _ in range(500)
    ]
    assert 450 < sum(within) < 490
