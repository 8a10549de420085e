"""The first recipes to try: unlike each other, since the final ensemble is built from them."""

from collections.abc import Sequence
from itertools import chain, zip_longest

from openmle_evo.proposers.recipes import arrays
from openmle_evo.proposers.recipes.costs import Sampling
from openmle_evo.proposers.recipes.profile import DataProfile
from openmle_evo.proposers.recipes.recipe import LOOKUP, complete, families
from openmle_evo.records.node import Decisions

ODDS = "scores and odds"
# fmt: off
TABLES: tuple[Decisions, ...] = (
    {"family": "lightgbm", "effort": 0.5},
    {"family": "network"},
    {"family": "kernel"},
    {"family": "linear", "numbers": "unskewed", "penalty": 1.0, "codes": False},
    {"family": "network", "numbers": "splines", "categories": "target", "dates": "numbers", "layers": 3,
     "units": 64, "dropout": 0.0, "learning_rate": 0.02, "words": ODDS, "names": ODDS},
    {"family": "lightgbm", "num_leaves": 8, "min_data_in_leaf": 2, "path_smooth": 0.0, "lambda_l2": 1.0,
     "feature_fraction": 0.3, "categories": "ordinal", "pairs": "ratios", "words": ODDS, "names": ODDS},
    {"family": "kernel", "categories": "one-hot", "codes": False, "counts": False, "target": "sqrt",
     "kernels": 3, "weight_decay": 0.05, "nearby": 0.95},
    {"family": "lightgbm", "linear_tree": True, "totals": True, "dates": "levels", "path_smooth": 30.0},
    {"family": "kernel", "categories": "target", "names": "topics", "pairs": "ratios", "totals": True,
     "target": "log", "weight_decay": 0.5},
    {"family": "network", "categories": "target", "names": "scores", "dates": "numbers",
     "pairs": "differences", "weight_decay": 0.5, "learning_rate": 0.005},
    {"family": "kernel", "numbers": "standard", "categories": "target", "levels": True, "nearby": 0.95,
     "trend": True},
    {"family": "forest", "min_samples_leaf": 2, "max_features": 0.7, "words": "scores and topics"},
    {"family": "linear", "numbers": "splines", "target": "log", "levels": True, "grams": "word pairs"},
    {"family": "network", "numbers": "splines", "optimiser": "adam", "totals": True, "target": "log"},
    {"family": "lightgbm", "num_leaves": 63, "path_smooth": 100.0, "feature_fraction": 0.75, "totals": True},
    {"family": "network", "dropout": 0.0, "levels": True, "words": "scores and topics"},
    {"family": "lightgbm", "extra_trees": True, "num_leaves": 31, "categories": "native", "totals": True},
    {"family": "neighbours"},
)
# fmt: on
UNSTRUCTURED: tuple[Decisions, ...] = (
    {"family": "linear", "penalty": 1.0},
    {"family": "kernel", "words": "scores and topics"},
    {"family": "linear", "grams": "word pairs", "penalty": 3.0},
    {"family": "linear", "grams": "letters", "penalty": 0.3, "images": "edges"},
    {"family": "network", "words": "scores and topics"},
    {"family": "lightgbm", "grams": "word pairs", "words": ODDS},
    {"family": "forest", "grams": "letters"},
    {"family": "neighbours"},
)
OWN_FIRST = 11
"""So many of these go first; then the priors' recipes take turns with the rest."""


def drafts(profile: DataProfile, starts: Sequence[Decisions]) -> list[Decisions]:
    """List the task's draft recipes in order. `starts` are those from the priors."""
    allowed = families(profile)
    if profile.task.array:
        return [complete(profile, recipe) for recipe in arrays.DRAFTS if recipe["family"] in allowed]
    own = list(UNSTRUCTURED if profile.unstructured else TABLES)
    if profile.unstructured and profile.images and not profile.texts:
        own[2] = {"family": "linear", "penalty": 100.0}  # Hundreds of dense features need more of it.
    if profile.texts and (models := profile.weights(image=False)):
        own.insert(2, {"family": "linear", "meanings": models[0], "penalty": 30.0})
    turns = chain.from_iterable(zip_longest(own[OWN_FIRST:], starts))
    wanted = [*own[:OWN_FIRST], *filter(None, turns)]
    recipes = [complete(profile, recipe) for recipe in wanted if recipe.get("family") in allowed]
    if allowed == [LOOKUP]:
        return [complete(profile, {})]
    # A family that could learn from only a small share of the rows goes last.
    rows = [Sampling.of(profile, recipe).rows(profile.limits.aim) for recipe in recipes]
    enough = min(rows[0], profile.task.rows) / 2
    return [
        recipe for _, recipe in sorted(zip(rows, recipes, strict=True), key=lambda pair: pair[0] < enough)
    ]
