import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from openmle_evo.records.node import Node
from openmle_rl.rollouts.rewards import Bounds, Outcome, entropic, reward


def node(score=None, status=None):
    return Node(id=0, operator="draft", status=status or ("error" if score is None else "ok"), score=score)


def scale(node):
    return node.score


def test_rewards_rank_no_code_below_failure_below_no_gain_below_any_gain():
    samples = [
        Outcome(node(status="no_program")),
        Outcome(node(), (node(),)),
        Outcome(node(0.9), (node(0.9),), no_op=True),
        Outcome(node(1), (node(0.9),)),
        Outcome(node(0), gains=True),
    ]
    assert [reward(sample, scale) for sample in samples] == [-1, -0.5, 0, 0, 0.05]


def test_the_bonus_is_half_the_gain_over_the_better_parent_and_can_be_turned_off():
    crossed = Outcome(node(1), (node(0.2), node(0.6)), gains=True)
    assert reward(crossed, scale) == pytest.approx(1 + 0.5 * 0.95 * 0.4)
    assert reward(crossed, scale, bonus=False) == 1
    assert reward(Outcome(node(1), (node(),), gains=True), scale) == 1.5


def test_bounds_follow_the_sixteen_best():
    bounds = Bounds.of([-1e9, *range(-20, -3)])
    assert (bounds.worst, bounds.best) == (-19 - 15 / 4, -4)
    assert [bounds.place(fitness) for fitness in (-4, -19, -1e9)] == pytest.approx([1, 0.2, 0])
    assert Bounds.of([3, 3]).place(3) == 0.5


def test_one_winner_in_sixteen_gets_the_published_advantage():
    winner, *rest = entropic([1] + [0] * 15)
    assert winner == pytest.approx(13.3, abs=0.05)
    assert rest == pytest.approx([-0.47] * 15, abs=0.005)


def test_equal_rewards_and_missing_rewards_give_no_advantage():
    assert entropic([0.3] * 4) == entropic([None] * 4) == entropic([None, 1, None, None]) == [0] * 4
    first, missing, *rest = entropic([1, None, 0, 0.5])
    assert (missing, [first, *rest]) == (0, entropic([1, 0, 0.5]))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([-1, -0.5, 0, 0.05, 0.5, 1 - 1e-12, 1, 1.5]), min_size=2, max_size=64))
def test_advantages_are_bounded_and_ordered_for_any_group(rewards):
    advantages = np.array(entropic(rewards))
    assert advantages.min() >= -1 and advantages.max() < 25 + len(rewards)
    assert (np.diff(advantages[np.argsort(rewards)]) >= -1e-9).all()
    if 2 * rewards.count(max(rewards)) < len(rewards):
        shares = (advantages + 1) / (advantages + len(rewards))
        shares = shares[shares > 0]
        assert shares @ np.log(shares * len(rewards)) == pytest.approx(math.log(2))
