"""Connect a trainer to the Gym: pose moves, then run and reward the replies."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from random import Random
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

from openmle_evo.prompts.render import Detail, Message, Templates, render
from openmle_evo.prompts.replies import parse, split_reasoning
from openmle_evo.records.call import Call
from openmle_evo.records.context import Context
from openmle_evo.records.move import Move
from openmle_gym.errors import InputError
from openmle_rl.rollouts import curriculum
from openmle_rl.rollouts.rewards import reward
from openmle_rl.rollouts.workers import RolloutWorkers
from openmle_rl.settings import RewardSettings

if TYPE_CHECKING:
    from openmle_rl.rollouts.task_pool import TaskPool

POLICY = "policy"
TRIES = 8
"""Tasks that may be tried for an operator's parents before a Draft takes its place."""


class Rollout(NamedTuple):
    """One sampled reply, with its length in tokens and whether it hit the reply limit."""

    text: str
    tokens: int
    truncated: bool


@dataclass
class _Group:
    pool: "TaskPool"
    contexts: list[Context]
    prompt: list[Message]


class RolloutManager:
    """Supplies a trainer with prompts and rewards. Call `pose` and `judge` in turn.

    `fits` says whether a prompt leaves the model room to reply.
    """

    def __init__(
        self,
        workers: RolloutWorkers,
        settings: RewardSettings,
        templates: Templates,
        fits: Callable[[list[Message]], bool],
    ) -> None:
        self._workers, self._settings, self._templates, self._fits = workers, settings, templates, fits
        self._adopted: set[int] = set()
        self._pools: dict[int, TaskPool] = {}
        self._groups: list[_Group] = []
        self._open = ExitStack()

    def pose(self, seed: int | str, samples: int, group: int) -> list[list[Message]]:
        """Choose moves, and return a prompt for each rollout, group by group."""
        random = Random(seed)
        self._groups = [self._group(random, group) for _ in range(samples // group)]
        return [group.prompt for group in self._groups for _ in group.contexts]

    def judge(self, replies: Sequence[Rollout]) -> tuple[list[float | None], dict[str, float]]:
        """Run the replies. Return rewards (None if the infrastructure failed) and metrics by operator."""
        samples = [(group.pool, context) for group in self._groups for context in group.contexts]
        works = []
        for (pool, context), (text, tokens, truncated) in zip(samples, replies, strict=True):
            reasoning, answer = split_reasoning(text)
            pool.journal.add_call(
                Call(
                    move=context.id,
                    model=POLICY,
                    completion_tokens=tokens,
                    reply=answer,
                    reasoning=reasoning,
                    truncated=truncated,
                )
            )
            works.append(pool.judge(context, parse(text, context, truncated=truncated)))
        nodes = self._workers.together(works)

        # The whole group is in the pool by now, so it and its parents are placed on one scale.
        scales = {
            pool: curriculum.scale(pool, self._settings.adaptive_bounds) for pool in self._pools.values()
        }
        rewards: list[float | None] = []
        metrics: dict[str, list[float]] = defaultdict(list)
        for (pool, context), node in zip(samples, nodes, strict=True):
            if node is None:
                rewards.append(None)
                continue
            parents = [parent.node for parent in context.parents]
            rewards.append(earned := reward(node, parents, scales[pool], self._settings.gain_bonus))
            for name, value in {
                "valid": node.score is not None,
                "reward": earned,
                "skill": pool.skill(node),
            }.items():
                metrics[f"{context.operator}/{name}"].append(value)
        self.close()
        return rewards, {name: fmean(values) for name, values in metrics.items()}

    def close(self) -> None:
        self._open.close()
        self._pools.clear()

    def _group(self, random: Random, size: int) -> _Group:
        (operator,) = random.choices(list(curriculum.MIX), list(curriculum.MIX.values()))
        count = len(self._workers.tasks)
        indices = random.sample(range(count), min(TRIES, count))
        for index in indices if operator != "draft" else ():
            pool = self._task_pool(index)
            if index not in self._adopted:
                self._workers.run(pool.adopt(self._workers.tasks[index].runs))
                self._adopted.add(index)
            if (move := curriculum.draw(pool, operator, random)) and (
                group := self._posed(pool, move, size, random)
            ):
                return group
        pool = self._task_pool(indices[0])
        if group := self._posed(pool, Move(operator="draft"), size, random):
            return group
        raise InputError(
            f"The prompt for {pool.dataset.task.name} and a reply are longer than the model's context. "
            "Use --prompts compact, a lower max_completion_length under [trl], or another model."
        )

    def _posed(self, pool: "TaskPool", move: Move, size: int, random: Random) -> _Group | None:
        """Pose a move with as much detail as fits, as in a search. None if even the least does not."""
        seed = random.getrandbits(31)
        first = pool.pose(move, POLICY, seed)
        for detail in sorted(Detail, reverse=True):
            if self._fits(prompt := render(first, self._templates, detail=detail)):
                return _Group(
                    pool, [first, *(pool.pose(move, POLICY, seed) for _ in range(size - 1))], prompt
                )
        pool.journal.drop_move(first.id)
        return None

    def _task_pool(self, index: int) -> "TaskPool":
        if index not in self._pools:
            self._pools[index] = self._open.enter_context(self._workers.task_pool(self._workers.tasks[index]))
        return self._pools[index]
