"""Promotion: run the best scalable nodes' folds again with more `seconds`, before the ensemble is chosen."""

import asyncio
import math
from collections.abc import Callable, Mapping, Sequence

from openmle_evo import sizing
from openmle_evo.ensemble.fold_models import FoldModels
from openmle_evo.ensemble.selection import error
from openmle_evo.journal import Journal
from openmle_evo.records.fits import Promotion
from openmle_evo.records.node import Node
from openmle_evo.workers.jobs import Jobs
from openmle_evo.workers.waiting import until_failure, within
from openmle_gym.errors import InfrastructureError
from openmle_gym.evaluation.cross_validation import CrossValidation
from openmle_gym.evaluation.results import FoldResult
from openmle_gym.predictions.arrays import Predictions, pack
from openmle_gym.sandbox.base import Limits
from openmle_gym.system.digits import score_text
from openmle_gym.system.logs import logger

FINALISTS = 3
"""Or one for each worker that can run them, if that is more."""
SMALLEST_STEP = 2.5
"""A promotion is worth its time only with this many times the search's `seconds`."""
CHANGE = 0.03
"""More time counts as a gain, or as harmful, if it changes a node's error by this share."""


class Promotions:
    """Promotes each node at most once. One that gains gets new predictions and models, and keeps its score.

    So the search's scores stay comparable, and the ensemble is chosen on the best predictions at hand.
    """

    def __init__(
        self,
        journal: Journal,
        cv: CrossValidation,
        predictions: dict[int, Predictions],
        jobs: Jobs,
        fold_models: FoldModels,
        on_gain: Callable[[int], None],
    ) -> None:
        self._on_gain = on_gain
        self._journal, self._cv, self._predictions = journal, cv, predictions
        self._jobs, self._fold_models = jobs, fold_models
        self.done = journal.promotions()

    def kept(self, node: int) -> bool:
        return node in self.done and self.done[node].kept

    def scales(self, node: Node, nodes: Mapping[int, Node]) -> bool:
        """Whether a node may gain from more time, by its own promotion or else the latest in its family."""
        alike = (self.done[id] for id in sorted(self.done, reverse=True) if nodes[id].family == node.family)
        promotion = self.done.get(node.id) or next(alike, None)
        return node.scalable and (promotion is None or promotion.scalable)

    def limits(self, node: int, limits: Limits) -> Limits:
        """Give the limits under which the node's predictions were made."""
        return limits.allowing(self.done[node].seconds) if self.kept(node) else limits

    def finalists(self, elite: Sequence[Node]) -> list[Node]:
        """Choose the scalable nodes that may be members. The others could not get their share of the time."""
        scalable = [node for node in elite if node.scalable]
        kinds = self._jobs.by_kind({node.id: self._journal.code(node.id) for node in scalable})
        with_a_lane = {node for ids, lanes in kinds for node in ids[:lanes]}
        return [node for at, node in enumerate(scalable) if at < FINALISTS or node.id in with_a_lane]

    async def run(
        self, finalists: Sequence[Node], limits: Limits, seconds: float, rivalled: bool
    ) -> list[Node]:
        """Promote as many finalists, best first, as `seconds` are enough for. Return those that are left.

        Once some are promoted the rest drop out, since they can no longer be compared. `rivalled` says that
        the search could use the time too, so that a long fit must be earned by a gain.
        """
        folds = len(self._cv.plan.folds)
        for count in range(len(finalists), 0, -1):
            new = [node for node in finalists[:count] if node.id not in self.done]
            if not new:
                return list(finalists[:count])
            # What its executions take beyond their `seconds`, such as predicting, is taken off.
            spare = (
                max(n.per_fold.total + n.per_fold.predict * self._cv.unseen_ratio for n in new) - limits.aim
            )
            kinds = self._jobs.by_kind({node.id: self._journal.code(node.id) for node in new})
            each = seconds / max(math.ceil(len(ids) * folds / lanes) for ids, lanes in kinds) - max(spare, 0)
            if each >= SMALLEST_STEP * limits.aim:
                logger.info(
                    f"Promoting node {', '.join(str(node.id) for node in new)} to fits of {each:.0f} s."
                )
                tasks = [
                    asyncio.create_task(self._promote(node, limits.allowing(each), rivalled)) for node in new
                ]
                await within(1.5 * seconds, tasks)
                return list(finalists[:count])
        return list(finalists)

    async def _promote(self, node: Node, limits: Limits, rivalled: bool) -> None:
        cv, code, longer = self._cv, self._journal.code(node.id), self._fold_models.for_unseen(limits)

        async def run(fold: int) -> FoldResult:
            name = f"node {node.id}, promotion, fold {fold + 1}"
            result = await self._jobs.run(code, cv.splits[fold], longer, -1, name, "promotion")
            return self._fold_models.save(node.id, fold, result, promoted=True)

        try:
            result = cv.result(await until_failure(map(run, range(len(cv.splits)))))
        except InfrastructureError as failure:
            logger.info(f"Node {node.id} could not be promoted: {failure}")
            return
        assert node.score is not None
        gained = result.score is not None and cv.dataset.task.fitness(result.score - node.score) > 0
        scalable = result.score is not None and (
            sizing.used_its_time(result.times.fit / len(cv.splits), limits.aim)
            and error(cv.dataset, cv.held_out, result.score)
            <= (1 - CHANGE if rivalled else 1 + CHANGE) * error(cv.dataset, cv.held_out, node.score)
        )
        promotion = Promotion(seconds=limits.aim, score=result.score, kept=gained, scalable=scalable)
        self.done[node.id] = promotion
        if gained and result.predictions is not None:
            self._predictions[node.id] = result.predictions
            self._on_gain(node.id)
        self._journal.set_predictions(node.id, pack(self._predictions[node.id]) if gained else b"", promotion)
        outcome = result.status if result.score is None else score_text(result.score)
        metric = cv.dataset.task.metric
        logger.info(f"Node {node.id} with more time: {metric} {score_text(node.score)} -> {outcome}")
