"""The first recipes to try: unlike each other, since the final ensemble is built from them."""

from collections.abc import Sequence

from openmle_evo.node import Decisions
from openmle_evo.recipes.profile import Profile
from openmle_evo.recipes.recipe import complete, families
from openmle_evo.recipes.script import size

TABLES: tuple[Decisions, ...] = (
    {"family": "lightgbm", "effort": 0.5},
    {"family": "linear"},
    {"family": "network"},
    {"family": "lightgbm", "extra_trees": True, "num_leaves": 31, "categories": "native", "totals": True},
    {"family": "kernel"},
    {"family": "forest", "words": "scores and topics"},
    {"family": "linear", "target": "log", "levels": True, "penalty": 10.0, "grams": "word pairs"},
    {
        "family": "lightgbm",
        "num_leaves": 4,
        "target": "sqrt",
        "pairs": "differences",
        "categories": "ordinal",
    },
    {
        "family": "network",
        "numbers": "splines",
        "optimiser": "adam",
        "totals": True,
        "words": "scores and topics",
    },
    {"family": "neighbours"},
)
UNSTRUCTURED: tuple[Decisions, ...] = (
    {"family": "linear"},
    {"family": "kernel", "relevance": 0.0, "words": "scores and topics"},
    {"family": "linear", "grams": "word pairs", "penalty": 1.0, "images": "edges"},
    {"family": "linear", "grams": "letters", "penalty": 30.0},
    {"family": "network", "words": "scores and topics"},
    {"family": "lightgbm", "grams": "word pairs", "words": "scores and topics"},
    {"family": "forest", "grams": "letters"},
    {"family": "neighbours"},
)
OWN_FIRST = 5
"""So many of these go ahead of the priors' recipes."""


def drafts(profile: Profile, starts: Sequence[Decisions]) -> list[Decisions]:
    own = list(UNSTRUCTURED if profile.unstructured else TABLES)
    if profile.texts and (models := profile.weights(image=False)):
        own.insert(2, {"family": "linear", "meanings": models[0], "penalty": 30.0})
    allowed = families(profile)
    wanted = [*own[:OWN_FIRST], *starts, *own[OWN_FIRST:]]
    recipes = [complete(profile, recipe) for recipe in wanted if recipe.get("family") in allowed]
    if not recipes:
        return [complete(profile, {})]
    # A family that could learn from only a small share of the rows goes last.
    enough = size(profile, recipes[0]).rows / 4
    return sorted(recipes, key=lambda recipe: size(profile, recipe).rows < enough)
