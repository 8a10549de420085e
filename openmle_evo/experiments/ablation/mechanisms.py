"""How often each mechanism of a search fired. An arm whose own mechanism never did tested nothing."""

from collections.abc import Collection

from openmle_evo.journal import Journal
from openmle_evo.settings.search import BUILT_IN, Settings
from openmle_evo.strategies.refinement.autoreason import parse_ranking

SWITCHES = ("crossover", "tuning", "early_stop", "recall", "priors", "ensemble", "bandit", "skip_below")
"""The mechanisms that a setting of the same name turns on."""
OF_STRATEGY = {
    "evo": "revision",
    "greedy": "revision",
    "self-refine": "critique",
    "critic": "critique",
    "reflexion": "lesson",
    "autoreason": "vote",
}
"""By strategy, the mechanism without which it is mere sampling."""


def fired(journal: Journal) -> dict[str, int]:
    """Count how often each mechanism took effect in a run."""
    nodes, result = list(journal.nodes()), journal.result
    moves = [journal.move(node.id) for node in nodes]
    votes = [answer for answer in journal.answers() if answer.question == "vote"]
    return {
        "revision": sum(node.operator != "draft" for node in nodes),
        "crossover": sum(node.operator == "crossover" for node in nodes),
        "tuning": sum(node.proposer == "tuner" for node in nodes),
        "early_stop": sum(node.status == "stopped" for node in nodes),
        "skip_below": sum(node.status == "skipped" for node in nodes),
        "recall": sum(move.proposer not in BUILT_IN and move.board.nodes > 0 for move in moves),
        "priors": len(journal.brief(moves[0].brief).notes) if moves else 0,
        "ensemble": len(result.members) - 1 if result else 0,
        "bandit": len(nodes) * (journal.settings.bandit and len({node.proposer for node in nodes}) > 1),
        "critique": sum(bool(move.critique) for move in moves),
        "lesson": sum(bool(move.lessons) for move in moves),
        "vote": sum(bool(parse_ranking(vote.text, len(journal.move(vote.id).parents))) for vote in votes),
    }


def under_test(arm: Settings, arms: Collection[Settings]) -> list[str]:
    """The mechanisms that this arm has and another lacks."""
    names = [name for name in SWITCHES if getattr(arm, name) and not all(getattr(a, name) for a in arms)]
    if arm.strategy in OF_STRATEGY and any(other.strategy != arm.strategy for other in arms):
        names.append(OF_STRATEGY[arm.strategy])
    return names
