"""scripts/benchmarks/landscapes.py runs these with more seeds."""

from functools import partial

import pytest

from openmle_evo.settings.policy import Policy
from openmle_evo.strategies.evo import Evo
from openmle_evo.strategies.greedy import Greedy
from tests.evo.landscapes import BASE, PUBLISHED, Slots, Valleys, mean_best, search


@pytest.mark.parametrize(("landscape", "crossover"), PUBLISHED)
@pytest.mark.slow
def test_the_published_figures_are_reproduced(landscape, crossover):
    found = mean_best(partial(Slots, crossover=crossover), landscape, seeds=120)
    assert found == pytest.approx(PUBLISHED[landscape, crossover], abs=0.025)


def beyond_the_drafts(make, seed):
    found = search(make, Valleys(), seed)
    return found.incumbent.score > max(n.score or 0 for n in found.nodes.values() if n.operator == "draft")


def test_crossover_crosses_valleys_that_accepted_single_edits_cannot():
    for climber in (partial(Slots, crossover=False), Greedy):
        assert not any(beyond_the_drafts(climber, seed) for seed in range(20))
    assert sum(beyond_the_drafts(partial(Slots, crossover=True), seed) for seed in range(20)) >= 15


def test_evo_gains_from_crossover_where_edits_seldom_work():
    assert mean_best(Evo, BASE, 8) > mean_best(partial(Evo, policy=Policy(crossover=False)), BASE, 8) + 0.03


def test_evo_gets_further_than_greedy_among_valleys():
    assert mean_best(Evo, Valleys(), 4) > mean_best(Greedy, Valleys(), 4) + 0.1
