"""One run's use of the pool: it runs programs on the run's data, and totals the workers' time."""

from openmle_evo.workers.pool import Pool, Usage
from openmle_gym.dataset import Dataset
from openmle_gym.evaluation.evaluator import Purpose
from openmle_gym.evaluation.results import FoldResult
from openmle_gym.rows import Split
from openmle_gym.sandbox.base import Limits


class Jobs:
    """`share` is the part of the pool that the run should keep busy."""

    def __init__(self, pool: Pool, dataset: Dataset, share: float = 1.0) -> None:
        self._pool, self._dataset, self._share = pool, dataset, share
        self.usage = Usage()

    @property
    def workers(self) -> float:
        return max(1.0, self._pool.size * self._share)

    async def run(
        self,
        program: str,
        split: Split,
        limits: Limits,
        priority: float,
        name: str,
        purpose: Purpose = "fold",
        model: bytes | None = None,
    ) -> FoldResult:
        """As `Pool.run`."""
        return await self._pool.run(
            program,
            self._dataset,
            split,
            limits,
            priority,
            name,
            purpose=purpose,
            model=model,
            usage=self.usage,
        )
