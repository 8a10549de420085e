"""Compute a rollout's reward, and a group's advantages. Pure functions."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from openmle_evo.records.node import Node

NO_CODE, FAILED, IDLE, LEAST = -1.0, -0.5, 0.0, 0.05
BONUS = 0.5
LEADERS = 16
DIVERGENCE = math.log(2)

Scale = Callable[[Node], float]
"""Places a working program between 0 and 1."""


@dataclass(frozen=True)
class Outcome:
    """How a rollout did beside its parents. The nodes' scores are all from one split."""

    node: Node
    parents: tuple[Node, ...] = ()
    no_op: bool = False
    """It works, but copies a parent or guesses a constant."""
    gains: bool = False
    """It beats each working parent, and a constant guess, by more than the noise."""


@dataclass(frozen=True)
class Bounds:
    """The range of fitness that is mapped to rewards from 0 to 1."""

    worst: float
    best: float

    @classmethod
    def of(cls, fitnesses: Iterable[float]) -> "Bounds":
        """Span from the best to a quarter of the range below the sixteenth best."""
        leaders = sorted(fitnesses, reverse=True)[:LEADERS] or [0.0]
        return cls(leaders[-1] - (leaders[0] - leaders[-1]) / 4, leaders[0])

    def place(self, fitness: float) -> float:
        if self.best == self.worst:
            return 0.5 if fitness == self.best else 0.0
        return min(1.0, max(0.0, (fitness - self.worst) / (self.best - self.worst)))


def reward(outcome: Outcome, scale: Scale, bonus: bool = True) -> float:
    """Reward a rollout. A copy of a failed parent is a failure, and a repair gains from 0.

    A working program with no gain earns what a copy does. Any more, and spoiling the parent would pay.
    """
    node, parents = outcome.node, outcome.parents
    if node.status == "no_program":
        return NO_CODE
    if node.score is None:
        return FAILED
    if not outcome.gains:
        return IDLE
    own = LEAST + (1 - LEAST) * scale(node)
    if not (parents and bonus):
        return own
    before = max(0.0 if parent.score is None else LEAST + (1 - LEAST) * scale(parent) for parent in parents)
    return own + BONUS * max(0.0, own - before)


def entropic(rewards: Sequence[float | None]) -> list[float]:
    """Advantages that favour the upper tail. A sample with no reward gets 0, and does not affect the rest.

    The tilt is the one that takes the group ln 2 from uniform. Where half the group or more share the best
    reward no tilt can, and it goes half as far as any could, which keeps every advantage finite.
    """
    known = np.array([value for value in rewards if value is not None])
    if len(set(known)) < 2:
        return [0.0] * len(rewards)
    behind = (known - known.max()) / np.ptp(known)
    at_best = np.count_nonzero(behind == 0)
    target = DIVERGENCE if 2 * at_best < len(known) else math.log(len(known) / at_best) / 2

    def divergence(tilt: float) -> float:
        weights = np.exp(tilt * behind)
        return float(tilt * (weights @ behind) / weights.sum() - math.log(weights.mean()))

    low, high = 0.0, 1.0
    while divergence(high) < target:
        low, high = high, 2 * high
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if divergence(middle) < target else (low, middle)
    weights = np.exp(high * behind)
    advantages = iter(weights / ((weights.sum() - weights) / (len(known) - 1)) - 1)
    return [0.0 if value is None else float(next(advantages)) for value in rewards]
