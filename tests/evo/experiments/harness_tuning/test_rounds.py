"""The real loop and editors, with scores that follow from a formula."""

import json
from itertools import count
from random import Random

import pytest

from openmle_evo.experiments.harness_tuning.editors import ByModel, Proposal, at_random
from openmle_evo.experiments.harness_tuning.harness import SettingEdit, TemplateEdit
from openmle_evo.experiments.harness_tuning.record import HarnessScore, TuningRecord
from openmle_evo.experiments.harness_tuning.rounds import evolve
from openmle_evo.settings.model import ModelSettings
from tests.evo.experiments.harness_tuning.examples import TASKS, ledger, score
from tests.scripted import Scripted


def last(start, editor, measure):
    *_, end = evolve(start, TASKS, editor, measure)
    return end


def one_a_round(request):
    edit = TemplateEdit(name="draft", replace=f"Hint {request.round}.")
    return Proposal((edit,)) if request.slot == "a" else Proposal(fault="none")


def scoring(*scores):
    queue = iter(scores)
    return lambda _, harnesses: {name: next(queue) for name in harnesses}


def verdicts(end):
    return [one.verdict for one in end.candidates if one.score]


def noise(random):
    return HarnessScore(
        skills=[random.gauss(0.5, 0.02) for _ in range(6)], costs=[random.gauss(100, 9) for _ in range(6)]
    )


def test_from_90_a_cheaper_89_7_passes_and_then_89_4_does_not():
    end = last(ledger(rounds=2), one_a_round, scoring(score(89.7, 80), score(89.4, 10)))
    assert verdicts(end) == ["accepted", "refused"] and "floor of 89.6" in end.candidates[2].reason


def test_a_gain_must_earn_its_cost():
    gained = 0.5 + 7 / 178
    end = last(ledger((0.5, 0.5), rounds=2), one_a_round, scoring(score(gained, 286), score(gained, 285)))
    assert verdicts(end) == ["refused", "accepted"]


def test_a_new_structure_may_enter_without_a_gain_and_the_higher_score_wins():
    def editor(request):
        return Proposal((SettingEdit(name="priors" if request.slot == "a" else "tuning", value=True),))

    start = ledger(settings={"priors": False, "priors_file": "priors.json", "tuning": False}, rounds=1)
    assert verdicts(last(start, editor, scoring(score(89.9), score(90.1)))) == ["outscored", "accepted"]


def test_an_edit_that_names_a_column_is_never_scored():
    def measure(*_):
        raise AssertionError("scored")

    end = last(
        ledger(rounds=1),
        lambda _: Proposal((TemplateEdit(name="draft", replace="Use Room_Service."),)),
        measure,
    )
    assert {one.verdict for one in end.candidates} == {"screened"} and end.harness == end.start


def test_a_stall_explores_and_a_barren_component_is_pruned():
    def editor(request):
        if request.component:
            return at_random(request)
        return Proposal(
            (SettingEdit(name="tuner_share", value=request.round / 100 + (request.slot == "b") / 2),)
        )

    def measure(_, harnesses):
        return {name: score(89.9, 100 if harness.tuning else 50) for name, harness in harnesses.items()}

    end = last(ledger(settings={}, rounds=12), editor, measure)
    explored = [one for one in end.candidates if one.purpose == "explore"]
    assert explored[0].name == "4b" and all(one.components - {"tuner"} for one in explored)
    pruned = next(one for one in end.candidates if one.purpose == "prune")
    assert pruned.round > 4 and not end.harness.tuning


@pytest.mark.slow
def test_with_only_noise_the_gates_accept_fewer_edits():
    def accepted(gates, seed):
        random, hints = Random(seed), count()

        def script(_):
            return json.dumps([{"kind": "template", "name": "draft", "replace": f"Hint {next(hints)}."}])

        with Scripted(script) as server:
            editor = ByModel(ModelSettings(name="scripted", base_url=server.url))
            start = ledger([noise(random) for _ in range(3)], gates=gates, rounds=3)
            return len(last(start, editor, lambda _, found: {name: noise(random) for name in found}).accepted)

    gated, ungated = (sum(accepted(gates, seed) for seed in range(8)) for gates in (True, False))
    assert ungated >= 8 and gated < ungated / 2


def test_it_resumes_from_any_state_to_the_same_end():
    def measure(stage, harnesses):
        return {name: noise(Random(name)) for name in harnesses}

    start = ledger([noise(Random(n)) for n in range(3)], settings={}, gates=False, rounds=6)
    states = list(evolve(start, TASKS, at_random, measure))
    assert states[-1].accepted
    for state in states[:-1]:
        resumed = last(TuningRecord.model_validate_json(state.model_dump_json()), at_random, measure)
        assert resumed.model_dump() == states[-1].model_dump()
