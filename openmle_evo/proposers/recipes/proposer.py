"""Draft, Improve, Debug and Crossover, applied to recipes."""

import ast
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from random import Random

from pydantic import JsonValue

from openmle_evo.proposers.recipes.blocks import BLOCKS, BlockOptions
from openmle_evo.proposers.recipes.drafts import drafts
from openmle_evo.proposers.recipes.modalities import EFFORTS
from openmle_evo.proposers.recipes.profile import DataProfile
from openmle_evo.proposers.recipes.recipe import complete, families, options
from openmle_evo.proposers.recipes.script import render
from openmle_evo.records.context import Context, Parent, Traits
from openmle_evo.records.node import Decisions, Node, Operator, Program

DRAWS = 20
"""How many programs that were tried already may be drawn before a move gives up."""

NO_NETWORKS: Decisions = {"images": "edges", "meanings": False, "sounds": 24}
KNOWN_FIXES: dict[str, Decisions] = {
    r"timm|huggingface|torch": NO_NETWORKS,
    r"feature_extraction|in (topics|ridge_scores|bayes_odds)": {"words": False, "names": False},
    r"target_means": {"categories": "one-hot"},
    r"in (unskew|splines|ramps|ranks)": {"numbers": "standard"},
    r"infinity|infinite|NaN|non-finite": {"target": "plain", "numbers": "ranks", "pairs": False},
}
"""By a pattern in a traceback, the decisions that avoid that error."""


class Recipes:
    """Proposes programs by drawing a recipe and rendering it.

    `seen` says whether a program was tried already. `starts` are recipes to draft early.
    """

    name = "recipes"
    concurrency = 1
    traits = Traits(instant=True)

    def __init__(self, seen: Callable[[str], bool], starts: Sequence[Decisions] = ()) -> None:
        self._seen = seen
        self._starts = starts

    def accepts(self, operator: Operator, parents: Sequence[Node]) -> bool:
        return all(parent.proposer == self.name and parent.decisions is not None for parent in parents)

    async def propose(self, context: Context) -> Program:
        profile = DataProfile.of(context.brief)
        if not profile.has("numpy", "pandas") or not families(profile):
            return Program(code="", plan="The recipes need numpy, pandas and scikit-learn in the sandbox.")
        if profile.unread:
            return Program(
                code="", plan=f"The recipes need {profile.unread} in the sandbox to read the files."
            )
        random = Random(f"{context.seed} {context.id}")
        parents = [complete(profile, parent.node.decisions or {}) for parent in context.parents]
        match context.operator:
            case "draft":
                draws = _draft(profile, drafts(profile, self._starts), context.drafts, random)
            case "improve":
                draws = _improve(profile, parents[0], random)
            case "debug":
                draws = _debug(profile, parents[0], context.parents[0])
            case "crossover":
                draws = _cross(profile, parents, random)
        for draw in islice(draws, DRAWS):
            recipe = complete(profile, draw)
            code = render(profile, recipe)
            if not self._seen(code) and all(code != parent.code for parent in context.parents):
                # A recipe may call on one family to prepare for another, which its code would not tell.
                plan, family = _plan(profile, recipe, parents), str(recipe["family"])
                return Program(code=code, plan=plan, decisions=recipe, family=family)
        return Program(code="", plan="Every recipe that this move led to was tried already.")


class Baselines(Recipes):
    """The recipes' drafts, for workers that would otherwise wait for a language model."""

    traits = Traits(instant=True, max_share=1, repairable=False, when_idle=True)

    async def propose(self, context: Context) -> Program:
        """Its plan begins with the method in words, so that the model need not draft the same."""
        program = await super().propose(context)
        method = " ".join((ast.get_docstring(ast.parse(program.code)) or "").split())
        return program.model_copy(update={"plan": f"{method} {program.plan}".strip()})


def _draft(profile: DataProfile, first: list[Decisions], count: int, random: Random) -> Iterator[Decisions]:
    yield from first[count : count + 1]
    while True:
        yield _change(profile, random.choice(first), 5, random)


def _improve(profile: DataProfile, parent: Decisions, random: Random) -> Iterator[Decisions]:
    while True:
        if random.random() < 0.1:
            yield _features(parent) | {"family": random.choice(families(profile))}
        else:
            yield _change(profile, parent, random.choice([1, 2, 2, 3]), random)


def _cross(profile: DataProfile, parents: list[Decisions], random: Random) -> Iterator[Decisions]:
    """Take one parent's model and each other decision from either. Later draws also mutate the child."""
    for attempt in range(DRAWS):
        model, other = random.sample(parents, 2)
        given = other if other["family"] == model["family"] else _features(other)
        child = model | {name: value for name, value in given.items() if random.random() < 0.5}
        yield _change(profile, complete(profile, child), attempt // 5, random)


def _debug(profile: DataProfile, recipe: Decisions, parent: Parent) -> Iterator[Decisions]:
    """Try the fix for a known error, then the plainest features, then other models."""
    if re.search(r"In prepare_(images|meanings|sounds)", parent.log):  # Less effort is no help there.
        yield recipe | NO_NETWORKS
    if "In prepare_related" in parent.log:
        yield recipe | {"related": False}
    if parent.node.status in ("timeout", "out_of_memory"):
        effort = float(str(recipe.get("effort", 1)))
        yield from (recipe | {"effort": less} for less in sorted(EFFORTS, reverse=True) if less <= effort / 4)
    for pattern, fix in KNOWN_FIXES.items():
        if re.search(pattern, parent.log):
            yield recipe | fix
    plain = recipe | dict.fromkeys(BLOCKS, False)
    if not re.search("ImportError|ModuleNotFoundError|OSError", parent.log):
        yield plain
    for family in families(profile):
        if family != recipe["family"]:
            yield {"family": family, "effort": recipe.get("effort")}


def _features(recipe: Decisions) -> Decisions:
    """Keep the decisions that mean the same under any model."""
    shared = BLOCKS.keys() - {"numbers", "categories", "words", "names"} | {"target"}
    return {name: value for name, value in recipe.items() if name in shared}


def _change(profile: DataProfile, recipe: Decisions, count: int, random: Random) -> Decisions:
    """Mutate up to `count` decisions."""
    open_ = {name: values for name, values in options(profile, str(recipe["family"])).items() if values[1:]}
    open_.pop("seed", None)
    if not open_:
        return recipe
    names = dict.fromkeys(
        random.choices(list(open_), [3 if name == "effort" else 1 for name in open_], k=count)
    )
    changed = recipe | {name: _neighbour(open_[name], recipe[name], random) for name in names}
    if "effort" in names:
        # Less effort is for Debug to ask for, and a new seed is worth having only along with more.
        more = min((effort for effort in EFFORTS if effort > float(str(recipe["effort"]))), default=None)
        changed |= {"effort": more or recipe["effort"], "seed": random.randrange(10)}
    return changed


def _neighbour(values: BlockOptions, current: JsonValue, random: Random) -> JsonValue:
    """Draw another option: for a number, one at most two places away."""
    numbers = sorted(value for value in values if isinstance(value, int | float))
    if isinstance(current, int | float) and len(numbers) == len(values):
        place = numbers.index(current)
        values = numbers[max(0, place - 2) : place + 3]
    return random.choice([value for value in values if value != current])


def _plan(profile: DataProfile, recipe: Decisions, parents: list[Decisions]) -> str:
    """Describe how the recipe differs from a parent of its family, or else from the defaults."""
    family = recipe["family"]
    base = next((p for p in parents if p["family"] == family), complete(profile, {"family": family}))
    changes = [f"{name} {value}" for name, value in recipe.items() if value != base[name]]
    return f"{family}: {', '.join(changes) or 'defaults'}"
