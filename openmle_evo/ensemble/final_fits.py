"""Spend the end of a run on its best nodes: promote them, and give the members their final fits."""

import asyncio
import math
from collections.abc import Mapping, Sequence
from functools import partial

from openmle_evo import sizing
from openmle_evo.ensemble.fold_models import FoldModels
from openmle_evo.ensemble.promotion import Promotions
from openmle_evo.ensemble.refits import Refits
from openmle_evo.ensemble.selection import MEMBERS
from openmle_evo.journal import Journal
from openmle_evo.population import Population
from openmle_evo.records.node import Node
from openmle_evo.storage.models import Models
from openmle_evo.workers.jobs import Jobs
from openmle_evo.workers.pool import PoolError
from openmle_evo.workers.waiting import within
from openmle_gym.errors import InfrastructureError
from openmle_gym.evaluation.cross_validation import CrossValidation
from openmle_gym.evaluation.results import FoldResult
from openmle_gym.predictions.arrays import Predictions, pack
from openmle_gym.sandbox.base import Limits, last_line
from openmle_gym.system.logs import logger

LONG_SHARE, LONGEST = 0.72, 40
"""For promotion and long fits: that share of the time is kept back, but at most so many times `seconds`."""
PROMOTION_SHARE, GRACE_SHARE = 0.14, 0.35
"""The parts of that time which promotion gets, and which the last paid moves may take."""
EVEN = 0.3
"""On a lone worker, this part of the time for long fits is shared equally, and the rest by weight."""
SLACK = 1.3
"""On the estimate of the refits. A member that misses its refit predicts with a model for each fold."""
STALLED = 8
"""Until this many nodes in a row bring no gain, a model's search is taken to be worth its time."""


def worthwhile(most: float, limits: Limits | None, budget: float | None, workers: float) -> float:
    """Give what promotion and long fits can use of `most` seconds: none if they are endless or too few."""
    if limits is None or not 2 * limits.aim < most < math.inf:
        return 0
    return min(most, LONGEST * max(sizing.fit_seconds(budget, workers), limits.aim))


class FinalFits:
    """Decides which nodes get more time and how much, and runs them. Without `limits` nothing is run."""

    def __init__(
        self,
        journal: Journal,
        cv: CrossValidation,
        population: Population,
        predictions: dict[int, Predictions],
        jobs: Jobs,
        models: Models,
        limits: Limits | None,
    ) -> None:
        self._journal, self._cv, self._population = journal, cv, population
        self._predictions, self._jobs, self._limits = predictions, jobs, limits
        self.fold_models = FoldModels(jobs, cv, models)
        self.refits = Refits(journal, cv, predictions, jobs, models)
        self.promotions = Promotions(journal, cv, predictions, jobs, self.fold_models, self.refits.forget)
        self._worthwhile = partial(
            worthwhile, limits=limits, budget=journal.settings.wall, workers=jobs.workers
        )
        self._unusable: set[int] = set()
        """Nodes that failed on the sealed or test rows."""
        self.hurried = False
        """Whether to do without promotion and long fits."""

    def long_seconds(self, most: float) -> float:
        """Give the seconds for promotion and long fits: none, unless the incumbent may gain by them."""
        best = self._population.incumbent
        if best is None or not self._may_gain(best):
            return 0
        seconds = self._worthwhile(most)
        return seconds if seconds and self.refits.wanted(best.id, seconds / 2) else 0

    def grace(self, seconds: float) -> float:
        """Choose how much of the time for long fits, out of `seconds`, may go to moves that are paid for."""
        return GRACE_SHARE * self.long_seconds(LONG_SHARE * seconds)

    def ordinary_seconds(self, elite: Sequence[Node]) -> float:
        """Estimate how long an ensemble of these nodes takes to predict the test rows and to be refitted."""
        task, unseen = self._cv.dataset.task, len(self._cv.unseen) / len(self._cv.held_out)
        costs = [
            self.refits.seconds(node) * self.refits.wanted(node.id)
            + (node.times.predict + node.times.prepare) * unseen * (not self.is_complete(node.id))
            for node in elite
        ]
        if not any(costs):
            return 0
        slower = sorted(costs)[len(costs) // 2 :]  # Members tend to come from these.
        shared = sum(slower) / len(slower) * min(len(costs), MEMBERS) / self._jobs.workers
        return SLACK * max(costs[0], shared) + sizing.staging_seconds(task, task.rows)

    def is_complete(self, node: int) -> bool:
        """Whether the node has predicted the sealed and test rows."""
        return self.fold_models.is_complete(self._predictions[node])

    def models(self, node: int) -> tuple[str, ...]:
        """Give the paths of the fitted models from which a staged node's test predictions come."""
        refit = self.refits.done.get(node)
        return (refit and refit.record.models) or self.fold_models.paths(node, self.promotions.kept(node))

    async def candidates(self, seconds: float) -> list[Node]:
        """Promote the finalists, if `seconds` allow long fits. Return the nodes that may become members."""
        settings, population = self._journal.settings, self._population
        elite = [node for node in population.elite() if node.id not in self._unusable]
        elite = elite[: None if settings.ensemble else 1]
        if not (self._limits and (long := self.long_seconds(seconds))):
            return elite
        rivalled = bool(settings.language_models) and population.since_gain < STALLED
        finalists = self.promotions.finalists(elite)
        finalists = await self.promotions.run(finalists, self._limits, PROMOTION_SHARE * long, rivalled)
        return [node for node in elite if node in finalists or not node.scalable]

    async def complete(self, nodes: Sequence[int], seconds: float) -> bool:
        """Have these nodes predict the sealed and test rows. Return False if the time ran out first."""
        lacking = [node for node in nodes if not self.is_complete(node) or self._has_lost_models(node)]
        return await within(seconds, [asyncio.create_task(self._complete(node)) for node in lacking])

    def start(self, weights: Mapping[int, float], seconds: float) -> list[asyncio.Task[None]]:
        """Start the members' final fits, heaviest first."""
        if self._limits is None:
            return []
        programs = {
            node: self._journal.code(node) for node in sorted(weights, key=lambda node: -weights[node])
        }
        return [
            asyncio.create_task(self.refit(node, offer))
            for ids, lanes in self._jobs.by_kind(programs)
            for node, offer in self._offers({node: weights[node] for node in ids}, lanes, seconds)
        ]

    async def refit(self, node: Node, long_seconds: float = 0) -> None:
        if self._limits:
            limits = self._limits if long_seconds else self.promotions.limits(node.id, self._limits)
            await self.refits.run(node, limits, long_seconds, proved=self.promotions.kept(node.id))

    def _has_lost_models(self, node: int) -> bool:
        refit = self.refits.done.get(node)
        if not self.refits.is_staged(node) or (refit and refit.record.models):
            return False
        return not self.fold_models.are_kept(node, self.promotions.kept(node))

    def _may_gain(self, node: Node) -> bool:
        if self.hurried or self._population.solved:
            return False
        return self.refits.sampled or self.promotions.scales(node, self._population.nodes)

    def _offers(self, weights: Mapping[int, float], lanes: int, seconds: float) -> list[tuple[Node, float]]:
        """Divide `seconds` on each of these workers. Members that may gain share what the others leave.

        Each member that needs a fit comes with the seconds for a long one, or with 0.
        """
        members = [self._population.nodes[node] for node in weights]
        refits, long = self.refits, [node for node in members if self._may_gain(node)]
        each = 0.0
        if long:
            others = sum(
                refits.seconds(node) for node in members if node not in long and refits.wanted(node.id)
            )
            count = sum(len(refits.executions(node.id, long=True)) for node in long)
            each = self._worthwhile(
                (seconds - (others / lanes if count >= lanes else 0)) / math.ceil(count / lanes)
            )
        shares = dict.fromkeys((node.id for node in long), 1.0)
        if lanes == 1:  # They take turns, so a heavier one can have a lighter one's time.
            total = sum(weights[node] for node in shares)
            shares = {node: EVEN + (1 - EVEN) * len(shares) * weights[node] / total for node in shares}
        offers = [(node, each * shares.get(node.id, 0)) for node in members]
        offers = [(node, offer) for node, offer in offers if refits.wanted(node.id, offer)]
        if offered := [f"{offer:.0f} s for node {node.id}" for node, offer in offers if offer]:
            logger.info(f"Final fits: about {', '.join(offered)}.")
        return offers

    async def _complete(self, node: int) -> None:
        if self._limits is None:
            return
        try:
            code, own = self._journal.code(node), self._predictions[node][self._cv.oof]
            limits = self.promotions.limits(node, self._limits)
            result = await self.fold_models.complete(node, code, own, limits, self.promotions.kept(node))
        except PoolError:
            raise
        except InfrastructureError as error:
            result = FoldResult("error", str(error))
        if result.predictions is None:
            self._unusable.add(node)
            logger.info(f"Node {node} is left out of the ensemble: {last_line(result.status, result.log)}")
        else:
            self._predictions[node] = result.predictions
            self._journal.set_predictions(node, pack(result.predictions))
            self.refits.forget(node)
