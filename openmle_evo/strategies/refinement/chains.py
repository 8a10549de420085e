"""Run refinement chains as a strategy. A chain is a generator that yields moves and is sent their results."""

import re
from collections.abc import Callable, Collection, Generator
from random import Random
from typing import Any

from openmle_evo.records.move import Answer, Move
from openmle_evo.records.node import Node
from openmle_evo.strategies.base import Accepts, Strategy

Chain = Generator[Move, Any, None]
"""Is sent the `Node` for each move that it yields, or the answer's text for a move with a `question`."""


class Chains(Strategy):
    """Runs up to `lanes` chains side by side, and begins a new one, from a new draft, when one ends."""

    def __init__(self, chain: Callable[[Random], Chain], lanes: int, seed: int) -> None:
        self._chain, self._lanes, self._seed = chain, lanes, seed
        self._open: dict[int, tuple[Chain, Move]] = {}
        self._nodes: dict[int, Node] = {}
        self._last = 0

    def ask(self, accepts: Accepts, pending: Collection[Move], rng: Random) -> Move | None:
        busy = {move.chain for move in pending}
        for number, (_, step) in self._open.items():
            if number not in busy and accepts(step.operator, [self._nodes[id] for id in step.parents]):
                return step
        if len(busy) < self._lanes:
            return self._begin(max([self._last, *busy]) + 1)[1]
        return None

    def tell(self, node: Node) -> None:
        self._nodes[node.id] = node
        if node.status != "cancelled":  # That program is run again, and told then.
            self._advance(node.chain, node)

    def hear(self, answer: Answer) -> None:
        self._advance(answer.chain, answer.text)

    def _begin(self, number: int) -> tuple[Chain, Move]:
        chain = self._chain(Random(f"{self._seed} chain {number}"))
        return chain, next(chain).model_copy(update={"chain": number})

    def _advance(self, number: int, result: Node | str) -> None:
        self._last = max(self._last, number)
        chain, _ = self._open.pop(number) if number in self._open else self._begin(number)
        try:
            self._open[number] = chain, chain.send(result).model_copy(update={"chain": number})
        except StopIteration:
            return


def is_new(node: Node) -> bool:
    """Whether the reply held a program that was not tried before. That is known without running it."""
    return node.status not in ("no_program", "duplicate", "skipped")


def is_satisfied(critique: str) -> bool:
    """Whether the critic's last verdict is that nothing needs changing."""
    verdicts = re.findall(r"^[ *#_`]*verdict[ *:_`]+(done|revise)\b", critique, re.IGNORECASE | re.MULTILINE)
    return bool(verdicts) and verdicts[-1].lower() == "done"
