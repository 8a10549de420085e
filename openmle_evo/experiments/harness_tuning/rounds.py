"""The loop of a tuning: propose, screen, measure, judge. The given editor and scorer do all I/O."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from openmle_evo.experiments.harness_tuning import gates, harness
from openmle_evo.experiments.harness_tuning.editors import Editor, Proposal
from openmle_evo.experiments.harness_tuning.harness import STRUCTURES, Deletion
from openmle_evo.experiments.harness_tuning.record import SLOTS, HarnessScore, HarnessTrial, TuningRecord
from openmle_evo.experiments.harness_tuning.screen import EditRequest
from openmle_evo.settings.policy import Policy
from openmle_gym.errors import InputError
from openmle_gym.task import Task

PRUNE_AFTER = 4

ScoreHarnesses = Callable[[str, Mapping[str, Policy]], Mapping[str, HarnessScore]]
"""Scores harnesses by name, as a stage of this name. Asked again after a kill, it keeps what it has done."""


def evolve(
    record: TuningRecord, tasks: Sequence[Task], editor: Editor, measure: ScoreHarnesses
) -> Iterator[TuningRecord]:
    """Run the remaining rounds, and yield the record after each step. It must hold its `repeats` already."""
    for round in range(1, record.plan.rounds + 1):
        for slot in SLOTS:
            if all((one.round, one.slot) != (round, slot) for one in record.candidates):
                record = record.recording(_propose(EditRequest(record, tasks, round, slot), editor))
                yield record
        pending = [one for one in record.candidates if (one.round, one.verdict) == (round, "pending")]
        if pending:
            scores = measure(f"round-{round}", {one.name: one.harness for one in pending if one.harness})
            judged = [_judge(one, scores[one.name], record) for one in pending]
            record = record.recording(*_accept_best(judged))
            yield record


def _propose(request: EditRequest, editor: Editor) -> HarnessTrial:
    """Get one candidate. The first slot is the editor's own; the last explores after a stall, or prunes."""
    purpose, proposal = "free", None
    if request.slot == SLOTS[-1]:
        if component := _unexplored(request):
            purpose, request = "explore", replace(request, component=component)
        elif deletion := _deletion(request):
            purpose, proposal = "prune", Proposal((deletion,))
    proposal = proposal or editor(request)
    outcome: dict[str, object] = {"verdict": "screened", "reason": proposal.fault}
    if not proposal.fault:
        try:
            outcome = {"harness": request.screen(proposal.edits)}
        except InputError as fault:
            outcome["reason"] = str(fault)
    place = {"round": request.round, "slot": request.slot, "purpose": purpose}
    return HarnessTrial.model_validate(place | outcome | {"edits": proposal.edits, "tokens": proposal.tokens})


def _unexplored(request: EditRequest) -> str | None:
    """Pick a component that was never measured, if progress has stalled."""
    record, settings = request.record, request.record.plan.settings
    if not gates.stalled([score.skill for score in record.standings(request.round - 1)], record.tolerance):
        return None
    components = [f"{name} prompt" for name in harness.prompts(record.harness, settings)]
    components += [
        setting.component for setting in harness.editable_settings(record.harness, settings).values()
    ]
    measured = {component for one in record.candidates if one.harness for component in one.components}
    left = list(dict.fromkeys(component for component in components if component not in measured))
    return left[request.round % len(left)] if left else None


def _deletion(request: EditRequest) -> Deletion | None:
    """Propose to delete a measured component that has shown no gain lately. Each is proposed once."""
    measured = [one for one in request.record.candidates if one.score]
    since = request.round - PRUNE_AFTER
    spared = [
        one for one in measured if one.purpose == "prune" or (one.round >= since and (one.gain or 0) > 0)
    ]
    for component in (name for one in measured if one.round <= since for name in sorted(one.components)):
        deletion = Deletion(component=component, hypothesis=f"It has not gained in {PRUNE_AFTER} rounds.")
        if all(component not in one.components for one in spared):
            try:
                request.screen([deletion])
            except InputError:
                continue
            return deletion
    return None


def _judge(candidate: HarnessTrial, score: HarnessScore, record: TuningRecord) -> HarnessTrial:
    """Accept or refuse a scored candidate by the gates."""
    standings, noise = record.standings(candidate.round), record.tolerance
    best, gain = max(one.skill for one in standings), score.skill - standings[-1].skill
    growth = gates.growth(score.cost, standings[-1].cost, record.cost_tolerance)
    if not record.plan.gates:
        passed = gain > 0
        reason = f"it scores {'higher' if passed else 'no higher'}, and the gates are off"
    elif not gates.above_floor(score.skill, best, noise):
        passed, reason = False, f"it is below the floor of {best - noise:.4f}"
    elif gain > noise:
        passed = gates.earns_its_cost(gain, growth)
        reason = f"its gain is beyond the noise, {'and earns' if passed else 'but does not earn'} its cost"
    else:
        passed = gates.pays_otherwise(growth, _novelty(candidate, record))
        merit = "is cheaper" if growth < 0 else "adds a new structure" if passed else "is no cheaper"
        reason = f"it has no gain beyond the noise, {'but' if passed else 'and'} {merit}"
    verdict = "accepted" if passed else "refused"
    found = {"score": score, "gain": gain, "growth": growth, "verdict": verdict, "reason": reason}
    return candidate.model_copy(update=found)


def _novelty(candidate: HarnessTrial, record: TuningRecord) -> int:
    """How many structures it switches on that no incumbent has had."""
    past = [record.start, *(one.harness for one in record.accepted)]
    new = (name for name in STRUCTURES if not any(getattr(harness, name) for harness in past))
    return sum(getattr(candidate.harness, name) for name in new)


def _accept_best(judged: Sequence[HarnessTrial]) -> list[HarnessTrial]:
    """Of the candidates that passed, accept only the one with the largest gain."""
    passed = [one for one in judged if one.verdict == "accepted"]
    best = max(passed, key=lambda one: one.gain or 0, default=None)
    return [
        one.model_copy(update={"verdict": "outscored", "reason": f"it passed, but {best.name} scored higher"})
        if best and one in passed and one is not best
        else one
        for one in judged
    ]
