"""Self-Refine (Madaan et al. 2023): write, criticise and rewrite, with no sight of any execution."""

from random import Random

from openmle_evo.records.move import Move
from openmle_evo.strategies.refinement.chains import Chain, is_new, is_satisfied

ROUNDS = 4


def self_refine(_: Random) -> Chain:
    current = yield Move(operator="draft", sees="code")
    if not is_new(current):
        return
    for _round in range(ROUNDS):
        critique = yield Move(question="critique", operator="improve", parents=(current.id,), sees="code")
        if is_satisfied(critique):
            return
        revision = yield Move(operator="improve", parents=(current.id,), sees="code", critique=critique)
        if is_new(revision):
            current = revision
