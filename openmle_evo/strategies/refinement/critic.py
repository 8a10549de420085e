"""CRITIC (Gou et al. 2023): write, run, criticise in the light of the run, and rewrite."""

from random import Random

from openmle_evo.records.move import Move
from openmle_evo.records.node import FAILURES, Operator
from openmle_evo.strategies.refinement.chains import Chain, is_new, is_satisfied

ROUNDS = 4


def critic(_: Random) -> Chain:
    current = yield Move(operator="draft", sees="results")
    if not is_new(current):
        return
    for _round in range(ROUNDS):
        operator: Operator = "debug" if current.status in FAILURES else "improve"
        critique = yield Move(question="critique", operator=operator, parents=(current.id,), sees="results")
        if is_satisfied(critique) and operator == "improve":  # No verdict outweighs a crash.
            return
        revision = yield Move(operator=operator, parents=(current.id,), sees="results", critique=critique)
        if is_new(revision):
            current = revision
