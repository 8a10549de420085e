from collections import Counter
from random import Random

from openmle_evo.records.move import Move
from openmle_evo.search import memory
from openmle_evo.search.scheduling.bandit import ProposerStats
from openmle_evo.settings.policy import Policy
from openmle_evo.strategies.evo import Evo
from tests.evo.nodes import TASK, node, population


def anything(*_):
    return True


def told(*nodes, drafts=1, **policy):
    evo = Evo(population(), drafts, Policy(**policy))
    for one in nodes:
        evo.population.add(one)
        evo.tell(one)
    return evo


def moves(evo, accepts=anything, pending=()):
    rng = Random(0)
    return [evo.ask(accepts, pending, rng) for _ in range(1000)]


def test_the_true_best_leads_whichever_way_the_metric_points():
    nodes = [node(1, -3.0), node(2), node(3, -1.0), node(4, status="stopped")]
    assert population(*nodes).incumbent.id == 1
    assert population(*nodes, task=TASK.model_copy(update={"higher_is_better": True})).incumbent.id == 3


def test_a_repairs_gain_is_measured_from_where_its_move_began():
    found = population(node(1, 5.0), node(2, None, "improve", (1,)), node(3, None, "debug", (2,)))
    assert found.gain(4.0, (3,)) == 1.0
    assert found.gain(4.0, (1, 2)) == 1.0
    assert found.gain(4.0, ()) is None


def test_it_waits_rather_than_draft_without_end():
    assert set(moves(told(drafts=3), pending=[Move(operator="draft")] * 3)) == {None}


def test_a_failure_is_repaired_first_and_by_one_move_at_a_time():
    evo, repair = told(node(1, 1.0), node(2)), Move(operator="debug", parents=(2,))
    assert set(moves(evo)) == {repair}
    assert repair not in moves(evo, pending=[repair])


def test_a_debug_chain_ends_at_a_repeated_error_or_after_ten():
    def chain(signatures):
        return [node(1, signature="first")] + [
            node(i + 2, None, "debug", (i + 1,), signature=s) for i, s in enumerate(signatures)
        ]

    assert moves(told(*chain("ab")))[0].operator == "debug"
    assert moves(told(*chain("abb")))[0].operator == "draft"
    assert moves(told(*chain("abcdefghi")))[0].operator == "debug"
    assert moves(told(*chain("abcdefghij")))[0].operator == "draft"


def test_better_parents_are_preferred_even_beside_an_outlier():
    evo = told(*[node(i, 1 + i / 1000) for i in range(1, 10)], node(10, 1e9), crossover=False)
    asked = moves(evo)
    parents = Counter(move.parents[0] for move in asked if move.parents)
    assert {move.operator for move in asked} == {"draft", "improve"}
    assert parents[1] > 3 * parents[6] > 0


def test_crossover_prefers_unlike_parents():
    nodes = [node(1, 1.0), node(2, 1.1, "improve", (1,)), node(3, 1.2, family="forest")]
    nodes += [node(i, 2.0 + i) for i in range(4, 12)]
    pairs = Counter(move.parents for move in moves(told(*nodes)) if move.operator == "crossover")
    assert pairs[1, 3] > 2 * pairs[1, 2]


def test_only_moves_that_the_proposer_accepts_are_asked():
    def accepts(operator, parents):
        return operator == "improve" and parents[0].id == 2

    assert set(moves(told(node(1, 1.0), node(2, 2.0), node(3)), accepts)) == {
        Move(operator="improve", parents=(2,))
    }


def test_memory_is_bounded_and_recalls_what_repaired_an_error():
    nodes = [node(1, 9.0)]
    for id in range(2, 3000, 3):
        nodes += [
            node(id, None, "improve", (id - 1,), signature="KeyError", family=f"f{id}"),
            node(id + 1, 1 / id, "debug", (id,), family=f"f{id}"),
            node(id + 2, 1 / id, "improve", (id + 1,)),
        ]
    found = population(*nodes, node(5000, signature="KeyError"))
    assert len(found.elite()) <= 36
    for move in (Move(operator="improve", parents=(1500,)), Move(operator="crossover", parents=(300, 1500))):
        assert 0 < len(memory.cards(found, move)) <= 8
        assert len(memory.board(found, move).families) <= 7
    recalled = memory.cards(found, Move(operator="debug", parents=(5000,)))
    assert [card.operator for card in recalled] == ["improve", "debug"] * 3


def test_the_bandit_favours_gain_per_cost():
    def arm(gains, seconds):
        made = ProposerStats()
        for id in range(40):
            made.credit(node(id, 1.0, seconds=seconds), new_best=id % 10 < gains, timed=True)
        return made

    rng = Random(0)
    for better, worse in [(arm(4, 1), arm(1, 1)), (arm(2, 1), arm(2, 5))]:
        assert sum(better.sample_value(rng) > worse.sample_value(rng) for _ in range(200)) > 180


def test_the_policy_sets_the_mix_of_moves_and_the_pressure_on_parents():
    nodes = [node(i, float(i)) for i in range(1, 10)]
    mix = Counter(move.operator for move in moves(told(*nodes, fresh_drafts=0.5, crossover_share=1)))
    assert mix.keys() == {"draft", "crossover"} and 450 < mix["draft"] < 550

    def best_chosen(temperature):
        evo = told(*nodes, crossover=False, fresh_drafts=0, selection_temperature=temperature)
        return sum(move.parents == (1,) for move in moves(evo))

    assert best_chosen(0.05) > 800 and best_chosen(100) < 160
