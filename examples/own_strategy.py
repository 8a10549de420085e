"""A strategy of your own: a random walk, which builds on the newest program that works, good or not.

python examples/own_strategy.py RUN
openmle search diabetes --strategy examples/own_strategy.py:Walk --evals 30
"""

import sys
from collections.abc import Callable, Collection
from random import Random

import openmle


class Walk(openmle.Strategy):
    def __init__(self, population: openmle.Population) -> None:
        self.newest: openmle.Node | None = None

    def tell(self, node: openmle.Node) -> None:
        """A resume tells every node again, so whatever is remembered here survives it."""
        if node.score is not None:
            self.newest = node

    def ask(
        self, accepts: Callable[..., bool], pending: Collection[openmle.Move], rng: Random
    ) -> openmle.Move | None:
        if self.newest and accepts("improve", [self.newest]):
            return openmle.Move(operator="improve", parents=(self.newest.id,))
        return openmle.Move(operator="draft") if accepts("draft", []) and not pending else None


if __name__ == "__main__":
    run = openmle.search("diabetes", strategy=Walk, evals=3, folds=1, workers=1, out=sys.argv[1])
    print(run.nodes()[["id", "operator", "parents", "score"]])
