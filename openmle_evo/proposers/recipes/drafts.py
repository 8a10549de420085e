"""The first recipes to try: unlike each other, since the final ensemble is built from them."""

from collections.abc import Iterable, Sequence
from itertools import chain, zip_longest

from openmle_evo.proposers.recipes.costs import Sampling
from openmle_evo.proposers.recipes.modalities import tables
from openmle_evo.proposers.recipes.profile import DataProfile
from openmle_evo.proposers.recipes.recipe import MODALITIES, complete, families
from openmle_evo.records.node import Decisions

OWN_FIRST = 11
"""So many of the recipes for tables go first; then the priors' recipes take turns with the rest."""


def drafts(profile: DataProfile, starts: Sequence[Decisions]) -> list[Decisions]:
    """List the task's draft recipes in order. `starts` are those from the priors.

    The recipes for tables go last in a forecast, which gets one, and where text, images or sound are most of
    the data. Otherwise they take turns.
    """
    others = [one for one in MODALITIES if one is not tables and one.families(profile)]
    special = _allowed(profile, _in_turns(*(one.drafts(profile) for one in others)))
    general = _for_tables(profile, starts)[: 1 if special and profile.task.forecast else None]
    recipes = (
        special + general if profile.unstructured or profile.task.forecast else _in_turns(special, general)
    )
    return [recipe for place, recipe in enumerate(recipes) if recipe not in recipes[:place]]


def _for_tables(profile: DataProfile, starts: Sequence[Decisions]) -> list[Decisions]:
    own, known = tables.drafts(profile), tables.families(profile)
    wanted = [*own[:OWN_FIRST], *_in_turns(own[OWN_FIRST:], starts)]
    recipes = [complete(profile, recipe) for recipe in wanted if recipe.get("family") in known]
    if not recipes:
        return []

    def rows(recipe: Decisions) -> float:
        return Sampling.of(profile, recipe).rows(profile.limits.aim)

    # A family that could learn from only a small share of the rows goes last.
    enough = min(rows(recipes[0]), profile.task.rows) / 2
    return sorted(recipes, key=lambda recipe: rows(recipe) < enough)


def _allowed(profile: DataProfile, wanted: Iterable[Decisions]) -> list[Decisions]:
    allowed = families(profile)
    return [complete(profile, recipe) for recipe in wanted if recipe["family"] in allowed]


def _in_turns(*lists: Sequence[Decisions]) -> list[Decisions]:
    return list(filter(None, chain.from_iterable(zip_longest(*lists))))
