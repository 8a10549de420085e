"""Autoreason (Nous Research 2026): blind judges rank the incumbent, a revision and a synthesis of the two."""

import re
from collections import Counter
from random import Random

from openmle_evo.records.move import Move
from openmle_evo.strategies.refinement.chains import Chain, is_new

JUDGES = 3
DEFENCES = 2
"""A chain ends when its program has been preferred this many rounds in a row."""
ROUNDS = 8
"""The most rounds. Judges who favour whatever is new would otherwise never stop."""
LABELS = "ABC"
"""The vote's template gives these to the parents, in order."""


def autoreason(rng: Random) -> Chain:
    draft = yield Move(operator="draft", sees="code")
    if not is_new(draft):
        return
    incumbent, defences = draft.id, 0
    for _round in range(ROUNDS):
        critique = yield Move(question="critique", operator="improve", parents=(incumbent,), sees="code")
        revision = yield Move(operator="improve", parents=(incumbent,), sees="code", critique=critique)
        points = Counter({incumbent: 0})
        if is_new(revision):
            pair = rng.sample([incumbent, revision.id], 2)
            synthesis = yield Move(operator="crossover", parents=tuple(pair), sees="code")
            programs = pair + [synthesis.id] * is_new(synthesis)
            for _judge in range(JUDGES):
                order = tuple(rng.sample(programs, len(programs)))
                vote = yield Move(question="vote", operator="crossover", parents=order, sees="code")
                for beaten, place in enumerate(reversed(parse_ranking(vote, len(order)))):
                    points[order[place]] += beaten
        preferred = max(points, key=points.__getitem__)  # Of equals the first, which is the incumbent.
        incumbent, defences = preferred, (defences + 1) * (preferred == incumbent)
        if defences == DEFENCES:
            return


def parse_ranking(vote: str, count: int) -> list[int]:
    """Read a vote as the programs' places, best first. It is empty unless each is ranked exactly once."""
    lines = re.findall(r"^[ *#_`]*(?i:ranking)[ *:_`]+(.*)", vote, re.MULTILINE)
    ranked = [LABELS.index(label) for label in re.findall(rf"\b[{LABELS}]\b", lines[-1] if lines else "")]
    return ranked if sorted(ranked) == list(range(count)) else []
