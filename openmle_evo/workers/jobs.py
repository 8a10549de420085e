"""One run's use of the pool: it runs programs on the run's data, and totals the workers' time."""

from collections.abc import Mapping

from openmle_evo.workers.pool import Pool
from openmle_evo.workers.usage import Usage
from openmle_gym.dataset import Dataset
from openmle_gym.evaluation.evaluator import Purpose
from openmle_gym.evaluation.results import FoldResult
from openmle_gym.rows import Rows, Split
from openmle_gym.sandbox.base import Limits
from openmle_gym.tool.turn import Turn, TurnOutput


class Jobs:
    """`share` is the part of the pool that the run should keep busy."""

    def __init__(self, pool: Pool, dataset: Dataset, share: float = 1.0) -> None:
        self._pool, self._dataset, self._share = pool, dataset, share
        self.usage = Usage()

    @property
    def size(self) -> float:
        """The run's share of all workers."""
        return max(1.0, self._pool.size * self._share)

    @property
    def workers(self) -> float:
        """The workers that the run can keep busy: fewer than `size`, if its jobs mostly need one kind."""
        groups, recent = [group for group in self._pool.groups if group.size], self.usage.recent
        if len(groups) < 2:
            return self.size
        total = sum(recent.values())
        most = min(group.size * total / max(recent[bool(group.resources.gpus)], 1e-9) for group in groups)
        return max(1.0, most * self._share)

    def lanes(self, program: str) -> int:
        """Count the fits of this program that can run at once."""
        return max(1, int(self._pool.group_for(program).size * self._share))

    def memory(self, program: str) -> int:
        """Give the bytes that this program's fits may use."""
        return self._pool.group_for(program).resources.memory

    def by_kind(self, programs: Mapping[int, str]) -> list[tuple[list[int], int]]:
        """Group nodes by the kind of worker that fits their programs, and give each group's `lanes`."""
        found: dict[int, list[int]] = {}
        for node, program in programs.items():
            found.setdefault(self._pool.group_for(program).resources.gpus, []).append(node)
        return [(nodes, self.lanes(programs[nodes[0]])) for nodes in found.values()]

    async def turn(self, turn: Turn, rows: Rows, limits: Limits, name: str) -> TurnOutput:
        """As `Pool.turn`."""
        return await self._pool.turn(turn, self._dataset, rows, limits, name, self.usage)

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
