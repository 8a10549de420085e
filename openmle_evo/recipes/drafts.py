"""The first recipes to try: unlike each other, since the final ensemble is built from them."""

from collections.abc import Sequence
from itertools import chain, zip_longest

from openmle_evo.node import Decisions
from openmle_evo.recipes.profile import Profile
from openmle_evo.recipes.recipe import LOOKUP, complete, families
from openmle_evo.recipes.script import size

TABLES: tuple[Decisions, ...] = (
    {"family": "lightgbm", "effort": 0.5},
    {"family": "network"},
    {"family": "linear"},
    {"family": "lightgbm", "linear_tree": True, "totals": True, "dates": "levels", "path_smooth": 30.0},
    {"family": "kernel"},
    {"family": "network", "numbers": "splines", "optimiser": "adam", "totals": True, "target": "log"},
    {"family": "forest", "words": "scores and topics"},
    {"family": "lightgbm", "extra_trees": True, "num_leaves": 31, "categories": "native", "totals": True},
    {"family": "network", "dropout": 0.0, "levels": True, "words": "scores and topics"},
    {"family": "lightgbm", "num_leaves": 4, "target": "sqrt", "pairs": "differences", "gaps": True},
    {"family": "linear", "numbers": "splines", "target": "log", "levels": True, "grams": "word pairs"},
    {"family": "network", "layers": 3, "levels": True, "totals": True},
    {"family": "lightgbm", "num_leaves": 63, "path_smooth": 100.0, "feature_fraction": 0.75, "totals": True},
    {"family": "neighbours"},
)
UNSTRUCTURED: tuple[Decisions, ...] = (
    {"family": "linear", "penalty": 1.0},
    {"family": "kernel", "relevance": 0.0, "words": "scores and topics"},
    {"family": "linear", "grams": "word pairs", "penalty": 3.0},
    {"family": "linear", "grams": "letters", "penalty": 0.3, "images": "edges"},
    {"family": "network", "words": "scores and topics"},
    {"family": "lightgbm", "grams": "word pairs", "words": "scores and topics"},
    {"family": "forest", "grams": "letters"},
    {"family": "neighbours"},
)
OWN_FIRST = 9
"""So many of these go first; then the priors' recipes take turns with the rest."""


def drafts(profile: Profile, starts: Sequence[Decisions]) -> list[Decisions]:
    own = list(UNSTRUCTURED if profile.unstructured else TABLES)
    if profile.texts and (models := profile.weights(image=False)):
        own.insert(2, {"family": "linear", "meanings": models[0], "penalty": 30.0})
    allowed = families(profile)
    turns = chain.from_iterable(zip_longest(own[OWN_FIRST:], starts))
    wanted = [*own[:OWN_FIRST], *filter(None, turns)]
    recipes = [complete(profile, recipe) for recipe in wanted if recipe.get("family") in allowed]
    if allowed == [LOOKUP]:
        return [complete(profile, {})]
    # A family that could learn from only a small share of the rows goes last.
    enough = size(profile, recipes[0]).rows / 2
    return sorted(recipes, key=lambda recipe: size(profile, recipe).rows < enough)
