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
    """A move put to every model. `task` is a fingerprint. Given as a run, a task always gets the same."""

    task: str
    move: Move
    seed: int


class MoveResult(Record):
    """One model's measures on one move."""

    model: str
    question: EvalMove
    measures: dict[str, float]


def evaluate_models(tasks: Sequence[TrainingTask], settings: EvalSettings) -> list[MoveResult]:
    """Put the same moves to each model, and run their programs.

    Parents come from a task's runs. Without runs they are the models' drafts, which takes a second pass.
    """
    profiles = [(model, for_model(model)) for model in settings.candidates]
    for model, profile in profiles:
        _refuse_known(model, profile, tasks, settings.development)
        if not model.name.startswith(LOCAL):
            _refuse_private(model, tasks)
    candidates = [EvaluatedModel(model, profile, _share(model, settings)) for model, profile in profiles]
    results: list[MoveResult] = []
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        workers = stack.enter_context(RolloutWorkers(tasks, folder, settings))
        stack.callback(lambda: workers.together([candidate.close() for candidate in candidates]))
        for first in (True, False):
            move_sets = [(task, _choose_moves(workers, task, first, settings)) for task in tasks]
            for candidate in candidates:
                for task, questions in filter(lambda pair: pair[1], move_sets):
                    with workers.task_pool(task) as pool:
                        found = workers.run(_ask(candidate, pool, questions))
                    results += found
                    name, valid = candidate.model.name, sum(result.measures["valid"] for result in found)
                    logger.info(f"{name}, {task.dataset.task.name}: {valid:.0f} of {len(found)} valid")
                if candidate.model.weights:  # Large models do not fit side by side.
                    from openmle_evo.llm.local.engine import engine

                    workers.run(candidate.close())
                    engine.cache_clear()
    if silent := {candidate.model.name for candidate in candidates} - {result.model for result in results}:
        raise InfrastructureError(f"No move could be judged for {min(silent)}, for the reasons above.")
    return results


def summarise(results: Sequence[MoveResult]) -> dict[str, Any]:
    """Average each model over tasks, and compare it with the one before on the moves that all made."""
    by_model: dict[str, dict[EvalMove, dict[str, float]]] = defaultdict(dict)
    for result in results:
        by_model[result.model][result.question] = result.measures
    names = list(by_model)
    asked = dict.fromkeys(result.question for result in results)
    shared = [question for question in asked if all(question in made for made in by_model.values())]
    if not shared:
        raise InfrastructureError("No move could be judged for every model, for the reasons above.")

    def by_task(name: str, operator: str, measure: str) -> dict[str, list[float]]:
        found = defaultdict(list)
        for question in shared:
            if question.move.operator == operator and measure in by_model[name][question]:
                found[question.task].append(by_model[name][question][measure])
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
        treated, control = ({"": [by_model[who][one]["skill"] for one in shared]} for who in (name, before))
        overall.append({"model": name, "against": before, "skill": paired(treated, control).model_dump()})
    return {"operators": rows, "overall": overall, "marks": [result.model_dump() for result in results]}


def _share(model: ModelSettings, settings: EvalSettings) -> Spend:
    """Give a model an equal share of the caps, so that each gets its turn. Local ones cost no money."""
    models, tokens, dollars = settings.candidates, settings.max_tokens, settings.max_dollars
    money = dollars / sum(not one.weights for one in models) if dollars and not model.weights else None
    return Spend(tokens and tokens // len(models), money)


def _refuse_known(
    model: ModelSettings, profile: PromptProfile, tasks: Sequence[TrainingTask], development: bool
) -> None:
    for task in tasks:
        dataset = task.dataset
        if task.sketch.shares_data(*profile.data(profile.trained_on)):
            raise InputError(f"{model.name} was trained on {dataset.task.name}. Evaluate it on other tasks.")
        if not development and task.sketch.shares_data(*profile.data(profile.chosen_on)):
            raise InputError(
                f"{model.name} was chosen on {dataset.task.name}, which flatters it. Use other tasks."
            )


def _refuse_private(model: ModelSettings, tasks: Sequence[TrainingTask]) -> None:
    for task in tasks:
        if task.private:
            raise InputError(
                f"A run on {task.dataset.task.name} is private, and {model.name} would see its cells. "
                "Use a local: model."
            )


def _choose_moves(
    workers: RolloutWorkers, task: TrainingTask, first: bool, settings: EvalSettings
) -> list[EvalMove]:
    fingerprint = task.dataset.fingerprint
    random = Random(f"{settings.seed} {fingerprint} {first}")
    moves: list[Move | None] = [Move(operator="draft")] * settings.drafts if first else []
    if settings.moves and first == bool(task.runs):
        with workers.task_pool(task) as pool:
            workers.run(pool.adopt(task.runs))
            if (best := pool.population.incumbent) and not pool.population.errors:
                workers.run(pool.inject_bug(pool.journal.program(best.id), random))
            for operator in ("improve", "debug", "crossover"):
                moves += [curriculum.draw(pool, operator, random) for _ in range(settings.moves)]
    return [EvalMove(task=fingerprint, move=move, seed=random.getrandbits(31)) for move in moves if move]


async def _ask(
    candidate: EvaluatedModel, pool: "TaskPool", questions: Sequence[EvalMove]
) -> list[MoveResult]:
    """Put moves to a model. Those that it cannot afford or answer are left out; raises if most fail."""
    model = candidate.model
    unaffordable: list[Exception] = []
    failures: list[Exception] = []

    async def answer(question: EvalMove) -> dict[str, float] | None:
        context = pool.pose(question.move, model.name, question.seed, recall=False)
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
        if (node := await pool.judge(context, program)) is None:
            return None
        measures = {
            "valid": float(node.score is not None),
            "skill": pool.skill(node),
            "tokens": pool.journal.spent(context.id)[1],
        }
        if context.parents:
            measures["beats_parent"] = float(
                all(_beats(pool, node, parent.node) for parent in context.parents)
            )
        return measures

    await candidate.begin(pool.journal)
    results = await gather(map(answer, questions))
    if 2 * len(failures) > len(questions):
        raise failures[-1]
    for errors in (found for found in (unaffordable, failures) if found):
        logger.info(
            f"Left out {len(errors)} move(s) on {pool.dataset.task.name}, for every model: {errors[-1]}"
        )
    return [
        MoveResult(model=model.name, question=question, measures=measures)
        for question, measures in zip(questions, results, strict=True)
        if measures
    ]


def _beats(pool: "TaskPool", node: Node, parent: Node) -> bool:
    fitness = pool.population.fitness
    return node.score is not None and (parent.score is None or fitness(node) > fitness(parent))
