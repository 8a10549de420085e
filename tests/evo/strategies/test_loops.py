"""Each loop's rule, with scripted answers and results. tests/cli/test_strategies.py has the real loop."""

from collections import Counter
from itertools import permutations
from random import Random

import pytest

from openmle_evo.records.move import Answer, Move
from openmle_evo.settings.model import ModelSettings
from openmle_evo.settings.search import Settings
from openmle_evo.strategies.choose import choose
from openmle_evo.strategies.refinement.autoreason import parse_ranking
from openmle_evo.strategies.refinement.chains import is_satisfied
from tests.evo.nodes import node, population


def anything(*_):
    return True


class Play:
    """`script(move, id)` gives a consultation's answer, or a node's fields."""

    def __init__(self, name, script, seed=0, **settings):
        self.population, self.script, self.moves = population(), script, {}
        models = (ModelSettings(name="scripted"),)
        self.strategy = choose(
            Settings(strategy=name, recipes=False, models=models, seed=seed, **settings), self.population
        )

    def ask(self, pending=()):
        return self.strategy.ask(anything, pending, Random(0))

    def tell(self, move):
        id = len(self.moves) + 1
        self.moves[id], result = move, self.script(move, id)
        if move.question:
            self.strategy.hear(
                Answer(id=id, question=move.question, chain=move.chain, text=result, tokens=1, after=0)
            )
        else:
            made = node(id, operator=move.operator, parents=move.parents, chain=move.chain, **result)
            self.population.add(made)
            self.strategy.tell(made)

    def steps(self, count):
        for _ in range(count):
            self.tell(self.ask())
        return list(self.moves.values())

    def first_chain(self):
        while (move := self.ask()).chain == 1:
            self.tell(move)
        return list(self.moves.values())


def kinds(moves):
    return [move.question or move.operator for move in moves]


def always(answer):
    return lambda move, id: answer if move.question else {"score": 1 / id}


def judged(preference, seed=0):
    """`preference(ids, judge)` ranks the programs, which it gets oldest first."""
    judges = Counter()

    def script(move, id):
        if move.question != "vote":
            return always("Too slow.")(move, id)
        field = tuple(sorted(move.parents))
        judges[field] += 1
        return "Ranking: " + " > ".join(
            "ABC"[move.parents.index(one)] for one in preference(field, judges[field] - 1)
        )

    return Play("autoreason", script, seed).first_chain()


def incumbents(moves):
    return [move.parents[0] for move in moves if move.question == "critique"]


ROUND = ["critique", "improve", "crossover", "vote", "vote", "vote"]


def test_autoreason_stops_when_the_incumbent_wins_twice():
    moves = judged(lambda ids, _: ids)
    assert kinds(moves) == ["draft", *ROUND, *ROUND]
    assert incumbents(moves) == [1, 1]
    assert {move.sees for move in moves} == {"code"}


def test_autoreason_counts_only_wins_in_a_row():
    moves = judged(lambda ids, _: ids[::-1] if ids[-1] == 10 else ids)
    assert incumbents(moves) == [1, 1, 10, 10]


def test_a_tie_keeps_the_incumbent():
    for seed in range(10):
        assert incumbents(judged(lambda ids, judge: ids[judge:] + ids[:judge], seed)) == [1, 1]


def test_borda_count_decides_and_not_first_places():
    """One first place each, but the revision is never last."""

    def preference(ids, judge):
        old, revision, synthesis = ids
        return [(old, revision, synthesis), (synthesis, revision, old), (revision, old, synthesis)][judge]

    assert incumbents(judged(preference))[:2] == [1, 3]


def test_judges_who_always_want_change_cannot_keep_a_chain_going():
    assert len(incumbents(judged(lambda ids, _: ids[::-1]))) == 8


def test_each_judge_gets_its_own_order_and_so_its_own_labels():
    orders = [[m.parents for m in judged(lambda ids, _: ids, seed)[4:7]] for seed in range(100)]
    counts = Counter(order for three in orders for order in three)
    assert counts.keys() == set(permutations((1, 3, 4))) and min(counts.values()) > 30
    assert sum(len(set(three)) > 1 for three in orders) > 90


def test_spoilt_votes_keep_the_incumbent():
    assert incumbents(Play("autoreason", always("I like them all.")).first_chain()) == [1, 1]


@pytest.mark.parametrize(
    ("vote", "places"),
    [
        ("A is slow.\nRanking: C, A, B", [2, 0, 1]),
        ("Ranking: A B C\nOn second thoughts:\n**Ranking:** Program B > Program A > Program C.", [1, 0, 2]),
        ("Ranking: A, A, B", []),
        ("Ranking: A, B", []),
        ("A, B, C", []),
    ],
)
def test_a_ballot_ranks_every_program_once(vote, places):
    assert parse_ranking(vote, 3) == places


def test_self_refine_rewrites_from_each_critique_up_to_a_cap():
    moves = Play("self-refine", always("Use trees.\nVerdict: revise")).first_chain()
    assert kinds(moves) == ["draft", *["critique", "improve"] * 4]
    assert [move.parents for move in moves[2::2]] == [(1,), (3,), (5,), (7,)]
    assert all("Use trees." in move.critique for move in moves[2::2])


def test_self_refine_takes_the_same_steps_whatever_its_programs_do():
    crashing = Play("self-refine", lambda move, _: "Hm." if move.question else {"status": "error"})
    assert crashing.first_chain() == Play("self-refine", always("Hm.")).first_chain()


@pytest.mark.parametrize("name", ["self-refine", "critic"])
def test_a_satisfied_critic_ends_the_chain(name):
    assert kinds(Play(name, always("Fine.\nVerdict: done")).first_chain()) == ["draft", "critique"]


def test_only_the_last_verdict_counts():
    assert is_satisfied("Good.\n**Verdict:** DONE")
    assert not is_satisfied("Verdict: done\nNo, wait.\nVerdict: revise")
    assert not is_satisfied("It would be wrong to say Verdict: done")


def test_critic_repairs_a_crash_whatever_the_verdict():
    def script(move, id):
        return "Verdict: done" if move.question else {"score": None if id == 1 else 1.0}

    moves = Play("critic", script).first_chain()
    assert kinds(moves) == ["draft", "critique", "debug", "critique"]
    assert {move.sees for move in moves} == {"results"}


def test_a_reply_with_no_program_is_never_built_on():
    def script(move, id):
        return "Hm." if move.question else {"score": 1.0} if id == 1 else {"status": "no_program"}

    for name in ("self-refine", "critic", "autoreason"):
        assert {move.parents for move in Play(name, script).first_chain()} == {(), (1,)}


def test_reflexion_starts_afresh_with_its_last_three_lessons():
    moves = Play("reflexion", lambda move, id: f"lesson {id}" if move.question else {"score": 1.0}).steps(11)
    assert kinds(moves) == [*["draft", "lesson"] * 5, "draft"]
    assert [len(move.lessons) for move in moves[::2]] == [0, 1, 2, 3, 3, 3]
    assert (moves[-1].lessons, moves[-1].parents) == (("lesson 6", "lesson 8", "lesson 10"), ())


def test_chains_run_side_by_side_as_far_as_the_budget_can_carry_them():
    for evals, lanes in ((10, 1), (30, 2), (1000, 4)):
        play, pending = Play("critic", always("Hm."), evals=evals), []
        while move := play.ask(pending):
            pending.append(move)
        assert [move.chain for move in pending] == list(range(1, lanes + 1))
    play.tell(pending.pop(2))
    assert play.ask(pending) == Move(
        question="critique", operator="improve", parents=(1,), sees="results", chain=3
    )


def test_a_chain_waits_for_its_cancelled_program_to_be_run_again():
    play = Play("critic", lambda *_: {"status": "cancelled"})
    (draft,) = play.steps(1)
    assert play.ask() == draft


def test_sampling_only_drafts_and_is_told_nothing():
    assert set(Play("sample", lambda _, id: {"score": id % 2 or None}).steps(20)) == {
        Move(operator="draft", sees="code")
    }


def test_greedy_drafts_then_repairs_or_improves_the_best():
    scores = [3.0, 1.0, 2.0, 1.5, None, 0.5, 0.7]
    moves = Play("greedy", lambda _, id: {"score": scores[id - 1]}, evals=9).steps(7)
    assert [(move.operator, *move.parents) for move in moves[2:]] == [
        ("draft",),
        ("improve", 2),
        ("improve", 2),
        ("debug", 5),
        ("improve", 6),
    ]
