"""GRPO's side of the Gym: pose moves, then run and reward the replies."""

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
    text: str
    tokens: int
    truncated: bool


@dataclass
class _Group:
    arena: "TaskPool"
    contexts: list[Context]
    prompt: list[Message]


class RolloutManager:
    """Call `pose` and `judge` in turn. `fits` says whether a prompt leaves the model room to reply."""

    def __init__(
        self,
        grounds: RolloutWorkers,
        settings: RewardSettings,
        templates: Templates,
        fits: Callable[[list[Message]], bool],
    ) -> None:
        self._grounds, self._settings, self._templates, self._fits = grounds, settings, templates, fits
        self._adopted: set[int] = set()
        self._arenas: dict[int, TaskPool] = {}
        self._groups: list[_Group] = []
        self._open = ExitStack()

    def pose(self, seed: int | str, samples: int, group: int) -> list[list[Message]]:
        """A prompt for each sample, group by group."""
        random = Random(seed)
        self._groups = [self._group(random, group) for _ in range(samples // group)]
        return [group.prompt for group in self._groups for _ in group.contexts]

    def judge(self, replies: Sequence[Rollout]) -> tuple[list[float | None], dict[str, float]]:
        """The rewards, None where the infrastructure failed, and each operator's figures."""
        samples = [(group.arena, context) for group in self._groups for context in group.contexts]
        works = []
        for (arena, context), (text, tokens, truncated) in zip(samples, replies, strict=True):
            reasoning, answer = split_reasoning(text)
            arena.journal.add_call(
                Call(
                    move=context.id,
                    model=POLICY,
                    completion_tokens=tokens,
                    reply=answer,
                    reasoning=reasoning,
                    truncated=truncated,
                )
            )
            works.append(arena.judge(context, parse(text, context, truncated=truncated)))
        nodes = self._grounds.together(works)

        # The whole group is in the arena by now, so it and its parents are placed on one scale.
        scales = {
            arena: curriculum.scale(arena, self._settings.adaptive_bounds) for arena in self._arenas.values()
        }
        rewards: list[float | None] = []
        figures: dict[str, list[float]] = defaultdict(list)
        for (arena, context), node in zip(samples, nodes, strict=True):
            if node is None:
                rewards.append(None)
                continue
            parents = [parent.node for parent in context.parents]
            rewards.append(earned := reward(node, parents, scales[arena], self._settings.gain_bonus))
            for name, value in {
                "valid": node.score is not None,
                "reward": earned,
                "skill": arena.skill(node),
            }.items():
                figures[f"{context.operator}/{name}"].append(value)
        self.close()
        return rewards, {name: fmean(values) for name, values in figures.items()}

    def close(self) -> None:
        self._open.close()
        self._arenas.clear()

    def _group(self, random: Random, size: int) -> _Group:
        (operator,) = random.choices(list(curriculum.MIX), list(curriculum.MIX.values()))
        count = len(self._grounds.subjects)
        tasks = random.sample(range(count), min(TRIES, count))
        for task in tasks if operator != "draft" else ():
            arena = self._arena(task)
            if task not in self._adopted:
                self._grounds.run(arena.adopt(self._grounds.subjects[task].runs))
                self._adopted.add(task)
            if (move := curriculum.draw(arena, operator, random)) and (
                group := self._posed(arena, move, size, random)
            ):
                return group
        arena = self._arena(tasks[0])
        if group := self._posed(arena, Move(operator="draft"), size, random):
            return group
        raise InputError(
            f"The prompt for {arena.dataset.task.name} and a reply are longer than the model's context. "
            "Use --prompts compact, a lower max_completion_length under [trl], or another model."
        )

    def _posed(self, arena: "TaskPool", move: Move, size: int, random: Random) -> _Group | None:
        """With as much detail as fits, as in a search."""
        seed = random.getrandbits(31)
        first = arena.pose(move, POLICY, seed)
        for detail in sorted(Detail, reverse=True):
            if self._fits(prompt := render(first, self._templates, detail=detail)):
                return _Group(
                    arena, [first, *(arena.pose(move, POLICY, seed) for _ in range(size - 1))], prompt
                )
        arena.journal.drop_move(first.id)
        return None

    def _arena(self, task: int) -> "TaskPool":
        if task not in self._arenas:
            self._arenas[task] = self._open.enter_context(self._grounds.arena(self._grounds.subjects[task]))
        return self._arenas[task]
