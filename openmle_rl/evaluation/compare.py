"""Put the same moves to several models, and compare what their programs are worth."""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from random import Random
from statistics import fmean
from typing import TYPE_CHECKING, Any

from openmle_evo.experiments.statistics import paired
from openmle_evo.llm.caps import CapReached, Spend
from openmle_evo.llm.profile import PromptProfile, for_model
from openmle_evo.records.move import Move
from openmle_evo.records.node import Node
from openmle_evo.settings.model import LOCAL, ModelSettings
from openmle_gym.errors import InfrastructureError, InputError, PermanentError
from openmle_gym.record import Record
from openmle_gym.system.logs import logger
from openmle_rl.evaluation.model import EvaluatedModel
from openmle_rl.rollouts import curriculum
from openmle_rl.rollouts.workers import RolloutWorkers, gather
from openmle_rl.settings import EvalSettings
from openmle_rl.tasks import TrainingTask

if TYPE_CHECKING:
    from openmle_rl.rollouts.task_pool import TaskPool

MEASURES = ("valid", "beats_parent", "skill", "tokens")


class EvalMove(Record):
    """The same whichever models sit it, if its task was given as a run. `task` is a fingerprint."""

    task: str
    move: Move
    seed: int


class MoveResult(Record):
    model: str
    question: EvalMove
    measures: dict[str, float]


def examine(subjects: Sequence[TrainingTask], settings: EvalSettings) -> list[MoveResult]:
    """Parents come from a task's runs. Without runs they are the models' drafts, which takes two sittings."""
    profiles = [(model, for_model(model)) for model in settings.candidates]
    for model, profile in profiles:
        _refuse_known(model, profile, subjects, settings.development)
        if not model.name.startswith(LOCAL):
            _refuse_private(model, subjects)
    candidates = [EvaluatedModel(model, profile, _share(model, settings)) for model, profile in profiles]
    marks: list[MoveResult] = []
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        grounds = stack.enter_context(RolloutWorkers(subjects, folder, settings))
        stack.callback(lambda: grounds.together([candidate.close() for candidate in candidates]))
        for first in (True, False):
            papers = [(subject, _paper(grounds, subject, first, settings)) for subject in subjects]
            for candidate in candidates:
                for subject, paper in filter(lambda pair: pair[1], papers):
                    with grounds.arena(subject) as arena:
                        found = grounds.run(_sit(candidate, arena, paper))
                    marks += found
                    name, valid = candidate.model.name, sum(mark.measures["valid"] for mark in found)
                    logger.info(f"{name}, {subject.dataset.task.name}: {valid:.0f} of {len(found)} valid")
                if candidate.model.weights:  # Large models do not fit side by side.
                    from openmle_evo.llm.local.engine import engine

                    grounds.run(candidate.close())
                    engine.cache_clear()
    if silent := {candidate.model.name for candidate in candidates} - {mark.model for mark in marks}:
        raise InfrastructureError(f"No move could be judged for {min(silent)}, for the reasons above.")
    return marks


def summarise(marks: Sequence[MoveResult]) -> dict[str, Any]:
    """Each model's means over tasks, and its effects against the one before, on moves that all made."""
    sheets: dict[str, dict[EvalMove, dict[str, float]]] = defaultdict(dict)
    for mark in marks:
        sheets[mark.model][mark.question] = mark.measures
    names = list(sheets)
    asked = dict.fromkeys(mark.question for mark in marks)
    shared = [question for question in asked if all(question in sheet for sheet in sheets.values())]
    if not shared:
        raise InfrastructureError("No move could be judged for every model, for the reasons above.")

    def by_task(name: str, operator: str, measure: str) -> dict[str, list[float]]:
        found = defaultdict(list)
        for question in shared:
            if question.move.operator == operator and measure in sheets[name][question]:
                found[question.task].append(sheets[name][question][measure])
        return found

    rows, overall = [], []
    for operator, count in Counter(question.move.operator for question in shared).items():
        for name, before in zip(names, [None, *names], strict=False):
            row: dict[str, Any] = {
                "operator": operator,
                "model": name,
                "moves": count,
                "against": before,
                "effects": {},
            }
            for measure in MEASURES:
                own = by_task(name, operator, measure)
                row[measure] = fmean(map(fmean, own.values())) if own else None
                if own and before:
                    row["effects"][measure] = paired(own, by_task(before, operator, measure)).model_dump()
            rows.append(row)
    for name, before in zip(names[1:], names, strict=False):
        # With moves as the pairs, this speaks of these tasks alone, which is enough to choose a model by.
        treated, control = ({"": [sheets[who][one]["skill"] for one in shared]} for who in (name, before))
        overall.append({"model": name, "against": before, "skill": paired(treated, control).model_dump()})
    return {"operators": rows, "overall": overall, "marks": [mark.model_dump() for mark in marks]}


def _share(model: ModelSettings, settings: EvalSettings) -> Spend:
    """An equal part of the caps, so that no model leaves the next without. Local ones cost no money."""
    models, tokens, dollars = settings.candidates, settings.max_tokens, settings.max_dollars
    money = dollars / sum(not one.weights for one in models) if dollars and not model.weights else None
    return Spend(tokens and tokens // len(models), money)


def _refuse_known(
    model: ModelSettings, profile: PromptProfile, subjects: Sequence[TrainingTask], development: bool
) -> None:
    for subject in subjects:
        dataset = subject.dataset
        if subject.sketch.shares_data(*profile.data(profile.trained_on)):
            raise InputError(f"{model.name} was trained on {dataset.task.name}. Evaluate it on other tasks.")
        if not development and subject.sketch.shares_data(*profile.data(profile.chosen_on)):
            raise InputError(
                f"{model.name} was chosen on {dataset.task.name}, which flatters it. Use other tasks."
            )


def _refuse_private(model: ModelSettings, subjects: Sequence[TrainingTask]) -> None:
    for subject in subjects:
        if subject.private:
            raise InputError(
                f"A run on {subject.dataset.task.name} is private, and {model.name} would see its cells. "
                "Use a local: model."
            )


def _paper(
    grounds: RolloutWorkers, subject: TrainingTask, first: bool, settings: EvalSettings
) -> list[EvalMove]:
    task = subject.dataset.fingerprint
    random = Random(f"{settings.seed} {task} {first}")
    moves: list[Move | None] = [Move(operator="draft")] * settings.drafts if first else []
    if settings.moves and first == bool(subject.runs):
        with grounds.arena(subject) as arena:
            grounds.run(arena.adopt(subject.runs))
            if (best := arena.population.incumbent) and not arena.population.errors:
                grounds.run(arena.sabotage(arena.journal.program(best.id), random))
            for operator in ("improve", "debug", "crossover"):
                moves += [curriculum.draw(arena, operator, random) for _ in range(settings.moves)]
    return [EvalMove(task=task, move=move, seed=random.getrandbits(31)) for move in moves if move]


async def _sit(candidate: EvaluatedModel, arena: "TaskPool", paper: Sequence[EvalMove]) -> list[MoveResult]:
    """A move that the model cannot afford or answer gets no mark. Raises if its server fails for most."""
    model = candidate.model
    unaffordable: list[Exception] = []
    failures: list[Exception] = []

    async def answer(question: EvalMove) -> dict[str, float] | None:
        context = arena.pose(question.move, model.name, question.seed, recall=False)
        try:
            program = await candidate.propose(context)
        except CapReached as error:
            unaffordable.append(error)
            return None
        except PermanentError:
            raise
        except InfrastructureError as error:
            failures.append(error)
            return None
        if (node := await arena.judge(context, program)) is None:
            return None
        mark = {
            "valid": float(node.score is not None),
            "skill": arena.skill(node),
            "tokens": arena.journal.spent(context.id)[1],
        }
        if context.parents:
            mark["beats_parent"] = float(all(_beats(arena, node, parent.node) for parent in context.parents))
        return mark

    await candidate.begin(arena.journal)
    marks = await gather(map(answer, paper))
    if 2 * len(failures) > len(paper):
        raise failures[-1]
    for errors in (found for found in (unaffordable, failures) if found):
        logger.info(
            f"Left out {len(errors)} move(s) on {arena.dataset.task.name}, for every model: {errors[-1]}"
        )
    return [
        MoveResult(model=model.name, question=question, measures=mark)
        for question, mark in zip(paper, marks, strict=True)
        if mark
    ]


def _beats(arena: "TaskPool", node: Node, parent: Node) -> bool:
    fitness = arena.population.fitness
    return node.score is not None and (parent.score is None or fitness(node) > fitness(parent))
