from pathlib import Path

import pytest

from openmle_evo.experiments.revisions.forecasts import assess
from openmle_evo.experiments.revisions.transitions import History, transitions
from openmle_evo.prompts.replies import parse
from tests.evo.llm.examples import CODE, context
from tests.evo.nodes import TASK, node
from tests.scripted import program


def history(*nodes, target="y"):
    task = TASK.model_copy(update={"targets": (target,)})
    return History(Path(target), task, {one.id: one for one in nodes})


def stated(*groups, **options):
    """Each group is a chance, and how many programs that stated it won and lost."""
    outcomes = [(chance, gain) for chance, won, lost in groups for gain in [1] * won + [-1] * lost]
    children = [
        node(id, 5.0 - gain, "improve", (1,), gain=gain, chance=chance)
        for id, (chance, gain) in enumerate(outcomes, 2)
    ]
    return history(node(1, 5.0), *children, **options)


def test_all_four_transitions_are_counted():
    run = history(
        node(1, 5.0),
        node(2, None, "improve", (1,)),
        node(3, None, "debug", (2,)),
        node(4, 3.0, "debug", (3,)),
        node(5, 2.0, "improve", (1,)),
        node(6, None, "improve", (5,), status="stopped"),
        node(7, None, "improve", (5,), status="duplicate"),
        node(8, 1.0, "crossover", (1, 5)),
        node(9, 9.0, "improve", (8,), proposer="tuner"),
    )
    found = {(row.standard, row.operator): tuple(row.model_dump().values())[2:] for row in transitions([run])}
    assert found["works", "debug"] == (1, 0, 0, 1, 0, 0.5, None, 0.5)
    assert found["works", "improve"] == (0, 1, 2, 0, 1, None, 1 / 3, -1 / 3)
    assert found["above_median", "improve"] == (1, 1, 0, 1, 1, 0.5, 1.0, 0.0)
    assert found["above_median", "crossover"][:4] == (0, 0, 1, 0)
    assert found["above_median", "tune"][:4] == (0, 1, 0, 0)


DEVELOPMENT = stated((0.9, 8, 2), (0.5, 4, 6), (0.1, 0, 20))


def test_chances_are_scored_and_the_widest_threshold_within_the_risk_is_chosen():
    found = assess([DEVELOPMENT], [], 0.45)
    assert found.development.brier == pytest.approx((8 * 0.01 + 2 * 0.81 + 10 * 0.25 + 20 * 0.01) / 40)
    assert found.development.brier_of_base_rate == pytest.approx(0.21)
    assert [(cut.coverage, cut.risk) for cut in found.development.curve] == [
        (0.25, 0.2),
        (0.5, 0.4),
        (1, 0.7),
    ]
    assert found.threshold.threshold == 0.5


def test_the_threshold_is_frozen_however_badly_it_suits_the_final_runs():
    found = assess([DEVELOPMENT], [stated((0.6, 1, 9), (0.2, 9, 1), target="z")], 0.45)
    assert (found.on_final.threshold, found.on_final.risk, found.on_final.gains_kept) == (0.5, 0.9, 0.1)


def test_no_threshold_qualifies_on_a_lucky_few():
    assert assess([stated((0.9, 3, 0), (0.5, 2, 20))], [], 0.5).threshold is None


@pytest.mark.parametrize(
    ("words", "chance"),
    [
        ("Chance: 35%", 0.35),
        ("**Chance:** 0.6", 0.6),
        ("Chance: 9%\nchance: 1 %", 0.01),
        ("Chance: 35", None),
        ("", None),
    ],
)
def test_a_stated_chance_is_read(words, chance):
    assert parse(program(CODE) + words, context("improve", forecast=True)).chance == chance
