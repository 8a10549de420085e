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
from openmle_evo.records.node import Node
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
        self._split = 0
        self._open = ExitStack()

    def pose(self, seed: int | str, samples: int, group: int) -> list[list[Message]]:
        """Choose moves, and return a prompt for each rollout, group by group. Each seed has its own split."""
        random, self._split = Random(seed), Random(f"split {seed}").getrandbits(31)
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
            works.append(pool.compare(context, parse(text, context, truncated=truncated)))
        outcomes = self._workers.together(works)

        # Scores of other splits are not comparable, so a scale takes in this step's samples and parents.
        nodes: dict[TaskPool, dict[int, Node]] = defaultdict(dict)
        for (pool, _), outcome in zip(samples, outcomes, strict=True):
            if outcome:
                nodes[pool] |= {node.id: node for node in (outcome.node, *outcome.parents)}
        rewards: list[float | None] = []
        metrics: dict[str, list[float]] = defaultdict(list)
        for (pool, context), outcome in zip(samples, outcomes, strict=True):
            if outcome is None:
                rewards.append(None)
                continue
            scale = curriculum.scale(pool, nodes[pool].values(), self._settings.adaptive_bounds)
            rewards.append(earned := reward(outcome, scale, self._settings.gain_bonus))
            for name, value in {
                "valid": outcome.node.score is not None,
                "no_op": outcome.no_op,
                "gain": outcome.gains,
                "reward": earned,
                "skill": pool.skill(outcome.node),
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
            self._pools[index] = self._open.enter_context(
                self._workers.task_pool(self._workers.tasks[index], self._split)
            )
        return self._pools[index]
