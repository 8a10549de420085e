"""Put the same moves to several models, and compare what their programs are worth."""

import asyncio
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from statistics import fmean
from typing import TYPE_CHECKING, Any

from openmle_evo.experiments.statistics import paired
from openmle_evo.model.profile import Profile, for_model
from openmle_evo.model.proposer import ModelProposer
from openmle_evo.model.settings import ModelSettings
from openmle_evo.model.spend import Spend
from openmle_evo.move import Move
from openmle_evo.node import Node
from openmle_gym.errors import InfrastructureError, InputError
from openmle_rl import curriculum
from openmle_rl.grounds import Grounds
from openmle_rl.settings import Examining
from openmle_rl.subjects import Subject

if TYPE_CHECKING:
    from openmle_rl.arena import Arena

MEASURES = ("valid", "beats_parent", "skill", "tokens")


@dataclass(frozen=True)
class Question:
    task: int
    move: Move
    seed: int


Marks = dict[Question, dict[str, float]]


def examine(subjects: Sequence[Subject], settings: Examining, say: Callable[[str], None]) -> dict[str, Any]:
    """Drafts come first. They, and the programs of any runs, are the other operators' parents."""
    models = settings.candidates
    profiles = [for_model(model) for model in models]
    for model, profile in zip(models, profiles, strict=True):
        _refuse_known(model, profile, subjects, settings.development)
    random = Random(settings.seed)
    marks: dict[str, Marks] = {model.name: {} for model in models}
    with tempfile.TemporaryDirectory() as folder, Grounds(subjects, Path(folder), settings, say) as grounds:
        for drafting in (True, False):
            papers = [_paper(grounds, task, drafting, settings, random) for task in range(len(subjects))]
            for model, profile in zip(models, profiles, strict=True):
                for subject, paper in zip(subjects, papers, strict=True):
                    if paper:
                        with grounds.arena(subject) as arena:
                            found = grounds.run(_sit(model, profile, arena, paper, say))
                        marks[model.name] |= found
                        valid = sum(mark["valid"] for mark in found.values())
                        say(f"{model.name}, {subject.dataset.task.name}: {valid:.0f} of {len(found)} valid")
                if engines := sys.modules.get("openmle_evo.model.engine"):
                    engines.engine.cache_clear()  # Large models do not fit side by side.
    return {"tasks": [subject.dataset.task.name for subject in subjects], **summarise(marks)}


def summarise(marks: dict[str, Marks]) -> dict[str, Any]:
    """Each model's means over tasks, and its effects against the one before, on moves that all made."""
    shared = [
        question for question in next(iter(marks.values())) if all(question in own for own in marks.values())
    ]
    if not shared:
        raise InfrastructureError("No move could be judged for every model.")
    rows, overall = [], []
    names = list(marks)
    for operator in curriculum.MIX:
        questions = [question for question in shared if question.move.operator == operator]
        for name, before in zip(names, [None, *names], strict=False) if questions else ():
            row: dict[str, Any] = {
                "operator": operator,
                "model": name,
                "moves": len(questions),
                "against": before,
                "effects": {},
            }
            for measure in MEASURES:
                own = _by_task(marks[name], questions, measure)
                row[measure] = fmean(map(fmean, own.values())) if own else None
                if own and before:
                    row["effects"][measure] = paired(
                        own, _by_task(marks[before], questions, measure)
                    ).model_dump()
            rows.append(row)
    for name, before in zip(names[1:], names, strict=False):
        # With moves as the pairs, this speaks of these tasks alone, which is enough to choose a model by.
        treated, control = (
            {"": [marks[who][question]["skill"] for question in shared]} for who in (name, before)
        )
        overall.append({"model": name, "against": before, "skill": paired(treated, control).model_dump()})
    return {"operators": rows, "overall": overall}


def _by_task(marks: Marks, questions: Sequence[Question], measure: str) -> dict[str, list[float]]:
    found = defaultdict(list)
    for question in questions:
        if measure in marks[question]:
            found[str(question.task)].append(marks[question][measure])
    return found


def _refuse_known(
    model: ModelSettings, profile: Profile, subjects: Sequence[Subject], development: bool
) -> None:
    for subject in subjects:
        dataset = subject.dataset
        if dataset.fingerprint in profile.trained_on:
            raise InputError(f"{model.name} was trained on {dataset.task.name}. Evaluate it on other tasks.")
        if dataset.fingerprint in profile.chosen_on and not development:
            raise InputError(
                f"{model.name} was chosen on {dataset.task.name}, which flatters it. Use other tasks."
            )


def _paper(
    grounds: Grounds, task: int, drafting: bool, settings: Examining, random: Random
) -> list[Question]:
    moves: list[Move | None] = [Move(operator="draft")] * settings.drafts
    if not drafting:
        with grounds.arena(grounds.subjects[task]) as arena:
            grounds.run(arena.adopt(grounds.subjects[task].runs))
            operators = [operator for operator in curriculum.MIX if operator != "draft"]
            moves = [
                curriculum.draw(arena, operator, random)
                for operator in operators
                for _ in range(settings.moves)
            ]
    return [Question(task, move, random.getrandbits(31)) for move in moves if move]


async def _sit(
    model: ModelSettings,
    profile: Profile,
    arena: "Arena",
    paper: Sequence[Question],
    say: Callable[[str], None],
) -> Marks:
    proposer = ModelProposer(profile.applied(model), profile.templates, arena.journal, Spend(), say)

    async def answer(question: Question) -> dict[str, float] | None:
        context = arena.pose(question.move, model.name, question.seed, recall=False)
        node = await arena.judge(context, await proposer.propose(context))
        if node is None:
            return None
        mark = {
            "valid": float(node.score is not None),
            "skill": arena.skill(node),
            "tokens": arena.journal.spent(context.id)[1],
        }
        if context.parents:
            mark["beats_parent"] = float(all(_beats(arena, node, parent.node) for parent in context.parents))
        return mark

    try:
        await proposer.check()
        marks = await asyncio.gather(*map(answer, paper))
    finally:
        await proposer.close()
    return {question: mark for question, mark in zip(paper, marks, strict=True) if mark}


def _beats(arena: "Arena", node: Node, parent: Node) -> bool:
    fitness = arena.population.fitness
    return node.score is not None and (parent.score is None or fitness(node) > fitness(parent))
