"""The loop of a tuning: propose, screen, measure, judge. It is given whatever runs or asks anything."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from openmle_evo.experiments.harness_tuning import gates, harness
from openmle_evo.experiments.harness_tuning.editors import Editor, Proposal
from openmle_evo.experiments.harness_tuning.harness import STRUCTURES, Deletion
from openmle_evo.experiments.harness_tuning.ledger import SLOTS, HarnessScore, HarnessTrial, TuningRecord
from openmle_evo.experiments.harness_tuning.screen import EditRequest
from openmle_evo.settings.policy import Policy
from openmle_gym.errors import InputError
from openmle_gym.task import Task

PRUNE_AFTER = 4

ScoreHarnesses = Callable[[str, Mapping[str, Policy]], Mapping[str, HarnessScore]]
"""Scores harnesses by name, as a stage of this name. Asked again after a kill, it keeps what it has done."""


def evolve(
    ledger: TuningRecord, tasks: Sequence[Task], editor: Editor, measure: ScoreHarnesses
) -> Iterator[TuningRecord]:
    """From a calibrated ledger in any state, each further state up to the last round's end."""
    for round in range(1, ledger.plan.rounds + 1):
        for slot in SLOTS:
            if all((one.round, one.slot) != (round, slot) for one in ledger.candidates):
                ledger = ledger.recording(_propose(EditRequest(ledger, tasks, round, slot), editor))
                yield ledger
        pending = [one for one in ledger.candidates if (one.round, one.verdict) == (round, "pending")]
        if pending:
            scores = measure(f"round-{round}", {one.name: one.harness for one in pending if one.harness})
            judged = [_judge(one, scores[one.name], ledger) for one in pending]
            ledger = ledger.recording(*_one_winner(judged))
            yield ledger


def _propose(opening: EditRequest, editor: Editor) -> HarnessTrial:
    """The first slot is always the editor's own. The last explores after a stall, and else may prune."""
    purpose, proposal = "free", None
    if opening.slot == SLOTS[-1]:
        if component := _unexplored(opening):
            purpose, opening = "explore", replace(opening, component=component)
        elif deletion := _deletion(opening):
            purpose, proposal = "prune", Proposal((deletion,))
    proposal = proposal or editor(opening)
    outcome: dict[str, object] = {"verdict": "screened", "reason": proposal.fault}
    if not proposal.fault:
        try:
            outcome = {"harness": opening.screen(proposal.edits)}
        except InputError as fault:
            outcome["reason"] = str(fault)
    place = {"round": opening.round, "slot": opening.slot, "purpose": purpose}
    return HarnessTrial.model_validate(place | outcome | {"edits": proposal.edits, "tokens": proposal.tokens})


def _unexplored(opening: EditRequest) -> str | None:
    ledger, settings = opening.ledger, opening.ledger.plan.settings
    if not gates.stalled([score.skill for score in ledger.standings(opening.round - 1)], ledger.tolerance):
        return None
    components = [f"{name} prompt" for name in harness.prompts(ledger.harness, settings)]
    components += [knob.component for knob in harness.knobs(ledger.harness, settings).values()]
    measured = {component for one in ledger.candidates if one.harness for component in one.components}
    left = list(dict.fromkeys(component for component in components if component not in measured))
    return left[opening.round % len(left)] if left else None


def _deletion(opening: EditRequest) -> Deletion | None:
    """Of a component that was measured, and has shown no gain in the last rounds. Each is proposed once."""
    measured = [one for one in opening.ledger.candidates if one.score]
    since = opening.round - PRUNE_AFTER
    spared = [
        one for one in measured if one.purpose == "prune" or (one.round >= since and (one.gain or 0) > 0)
    ]
    for component in (name for one in measured if one.round <= since for name in sorted(one.components)):
        deletion = Deletion(component=component, hypothesis=f"It has not gained in {PRUNE_AFTER} rounds.")
        if all(component not in one.components for one in spared):
            try:
                opening.screen([deletion])
            except InputError:
                continue
            return deletion
    return None


def _judge(candidate: HarnessTrial, score: HarnessScore, ledger: TuningRecord) -> HarnessTrial:
    standings, noise = ledger.standings(candidate.round), ledger.tolerance
    best, gain = max(one.skill for one in standings), score.skill - standings[-1].skill
    growth = gates.growth(score.cost, standings[-1].cost, ledger.cost_tolerance)
    if not ledger.plan.gates:
        passed = gain > 0
        reason = f"it scores {'higher' if passed else 'no higher'}, and the gates are off"
    elif not gates.above_floor(score.skill, best, noise):
        passed, reason = False, f"it is below the floor of {best - noise:.4f}"
    elif gain > noise:
        passed = gates.earns_its_cost(gain, growth)
        reason = f"its gain is beyond the noise, {'and earns' if passed else 'but does not earn'} its cost"
    else:
        passed = gates.pays_otherwise(growth, _novelty(candidate, ledger))
        merit = "is cheaper" if growth < 0 else "adds a new structure" if passed else "is no cheaper"
        reason = f"it has no gain beyond the noise, {'but' if passed else 'and'} {merit}"
    verdict = "accepted" if passed else "refused"
    found = {"score": score, "gain": gain, "growth": growth, "verdict": verdict, "reason": reason}
    return candidate.model_copy(update=found)


def _novelty(candidate: HarnessTrial, ledger: TuningRecord) -> int:
    """How many structures it switches on that no incumbent has had."""
    past = [ledger.start, *(one.harness for one in ledger.accepted)]
    new = (name for name in STRUCTURES if not any(getattr(harness, name) for harness in past))
    return sum(getattr(candidate.harness, name) for name in new)


def _one_winner(judged: Sequence[HarnessTrial]) -> list[HarnessTrial]:
    passed = [one for one in judged if one.verdict == "accepted"]
    winner = max(passed, key=lambda one: one.gain or 0, default=None)
    return [
        one.model_copy(
            update={"verdict": "outscored", "reason": f"it passed, but {winner.name} scored higher"}
        )
        if winner and one in passed and one is not winner
        else one
        for one in judged
    ]
