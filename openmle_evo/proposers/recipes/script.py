"""Render a recipe as a staged program: give the library's constants their values, and link it."""

import json
import textwrap
import zlib

from openmle_evo.proposers.recipes import arrays
from openmle_evo.proposers.recipes.blocks import BLOCKS, HANDMADE, LESSER_NEEDS, TREES
from openmle_evo.proposers.recipes.costs import Sampling
from openmle_evo.proposers.recipes.families import FAMILIES, Choices, Constants
from openmle_evo.proposers.recipes.linker import WIDTH, link
from openmle_evo.proposers.recipes.profile import FEW, WIDE, DataProfile
from openmle_evo.proposers.recipes.recipe import LOOKUP, TUNED
from openmle_evo.records.node import Decisions
from openmle_gym.evaluation.staging import typed_classes

LISTED = 40
"""More numbers than this are not spelt out."""
SHORTEST_FIT = 1.0
"""A program that can take all the rows in so many seconds has no code for sampling."""
FEATURES = [f"features/{name}" for name in ("prepared", "columns", "categories", "text", "scaling", "encode")]
STAGES = [f"stages/{name}" for name in ("sampling", "thresholds", "learner")]


def render(profile: DataProfile, decisions: Decisions) -> str:
    """Write the program for a recipe, which must be `complete` for this profile."""
    task, values = profile.task, _task_constants(profile)
    # Recipes that shared a seed would share their luck too, which no blend could then average out.
    values["SEED"] = zlib.crc32(json.dumps(decisions, sort_keys=True).encode()) % 10_000
    stages, unneeded = ["fit", "predict"], set() if task.sample_weight else {"weight"}
    if decisions["family"] == LOOKUP:
        plan, modules = "A lookup table, by the column that best predicts each target.", ["stages/lookup"]
        keys = [column.name for column in task.columns] or [task.id]
        values |= {"KEYS": keys, "COPY_ABOVE": decisions["copy_above"]}
    elif decisions["family"] == arrays.AVERAGE:
        plan, modules = (
            f"The {decisions['average']} of the training rows' answers.",
            ["features/cells", "stages/arrays"],
        )
        values |= arrays.constants(profile, decisions)
    elif task.array:
        family = FAMILIES[str(decisions["family"])]
        plan = f"{family.title} that predicts each cell from the input's cells around it."
        modules = ["features/cells", f"models/{family.module}", "stages/sampling", "stages/arrays"]
        values |= arrays.constants(profile, decisions)
        stages.append("prepare_planes")
        unneeded |= {"held_out"} if values["LARGE"] else {"held_out", "allowed"}
    else:
        recipe = _effective(profile, decisions)
        plan, modules = _plan(recipe), [*FEATURES, f"models/{FAMILIES[recipe['family']].module}", *STAGES]
        values |= _feature_constants(profile, recipe) | _model_constants(profile, recipe)
        stages += [f"prepare_{name}" for name, need in _needs(recipe).items() if need == "prepare"]
        unneeded |= omitted(profile, recipe)
    header = textwrap.fill(f'"""{plan}', WIDTH - 3)
    header += '\n"""' if "\n" in header else '"""'
    return f"{header}\n\n{link(['constants', *modules], stages, values, frozenset(unneeded))}"


def omitted(profile: DataProfile, recipe: Choices) -> set[str]:
    """Name the library's variables that this recipe has no use for."""
    needs = set(_needs(recipe).values())
    learns = bool(needs & {"learnt", "goal"} or recipe.get("linear_tree") or _is_wide(profile))
    wanted = {
        "goal": "goal" in needs,
        "features": "prepare" in needs,
        "learnt": learns,
        "training": learns,
        "held_out": recipe["tuned"],
        "left_out": not profile.regression,
        "categorical": recipe.get("categories") == "native",
        "allowed": profile.large,
    }
    return {name for name, needed in wanted.items() if not needed}


def _effective(profile: DataProfile, decisions: Decisions) -> Choices:
    """Drop the encoding of categories where there are none, and say whether thresholds are `tuned`."""
    made = any(block.gives == "categories" and decisions.get(name) for name, block in BLOCKS.items())
    categorical = profile.categories or made or decisions.get("dates") == "levels"
    tuned = bool(decisions.get("ordered")) or TUNED in (decisions.get("balance"), decisions.get("threshold"))
    return decisions | {"tuned": tuned, "categories": decisions["categories"] if categorical else False}


def _needs(recipe: Choices) -> dict[str, str]:
    """Say what each block that is in use needs."""
    return {
        name: LESSER_NEEDS.get(recipe[name], block.needs)
        for name, block in BLOCKS.items()
        if recipe.get(name)
    }


def _plan(recipe: Choices) -> str:
    parts = [f"{name} ({recipe[name]})" for name in ("numbers", "categories") if recipe[name]]
    parts += [block.summary for name, block in BLOCKS.items() if recipe.get(name) and block.summary]
    return f"{FAMILIES[recipe['family']].title} on {', '.join(parts)}."


def _is_wide(profile: DataProfile) -> bool:
    return len(profile.numbers) > min(WIDE, max(LISTED, len(profile.task.columns) / 2))


def _task_constants(profile: DataProfile) -> Constants:
    task = profile.task
    return {
        "TARGET": task.targets[0],
        "TARGETS": list(task.targets),
        "WEIGHT": task.sample_weight or "",
        "CLASSES": typed_classes(task.classes).to_pylist(),
        "KIND": task.kind,
        "FORM": task.form,
        "METRIC": task.metric,
        "REGRESSION": profile.regression,
        "SEVERAL": profile.targets > 1,
        "LARGE": profile.large,
    }


def _feature_constants(profile: DataProfile, recipe: Choices) -> Constants:
    view, columns = FAMILIES[recipe["family"]].view, profile.task.columns
    values: Constants = {
        "NUMBERS": profile.numbers,
        "CATEGORIES": profile.categories,
        "CODES": profile.many_valued + profile.texts,
        "DATES": profile.dates,
        "TEXTS": profile.texts,
        "NAMES": profile.names,
        "IMAGES": profile.images,
        "SOUNDS": profile.sounds,
        "FILES": profile.files,
        "WITH_GAPS": [
            column.name for column in profile.columns if column.missing and column.type != "number"
        ],
        "CATEGORICAL": bool(recipe["categories"]),
        "TREES": view in TREES,
        "SPARSE": view == "linear" and bool(profile.many_valued or profile.texts),
        "FEW": FEW,
        "STEPS": profile.steps,
        "SCREEN": recipe.get("screen"),
        "VOCABULARY": min(100_000, 600_000 // profile.classes // max(1, len(profile.texts + profile.names))),
        "BACKBONE": "" if recipe.get("images") in HANDMADE else recipe.get("images"),
        "SIDE": profile.side(str(recipe.get("images"))),
        "BANDS": recipe.get("sounds"),
        "TEXT_MODEL": recipe.get("meanings"),
    }
    if _is_wide(profile):
        names, numbers = [column.name for column in columns], set(profile.numbers)
        first, last = profile.numbers[0], profile.numbers[-1]
        between = [name for name in names[names.index(first) : names.index(last)] if name not in numbers]
        values |= {"FIRST_NUMBER": first, "LAST_NUMBER": last, "NOT_NUMBERS": between}
    return values


def _model_constants(profile: DataProfile, recipe: Choices) -> Constants:
    sampling = Sampling.of(profile, recipe)
    small = (
        min(sampling.rows(profile.limits.aim), profile.task.rows) * profile.width < 2e6 and not profile.large
    )
    return FAMILIES[recipe["family"]].constants(profile, recipe) | {
        "RECIPE": recipe,
        "TUNED": recipe["tuned"],
        "BALANCE": recipe.get("balance"),
        "THRESHOLD": recipe.get("threshold"),
        "TIME_SHARE": sampling.time_share,
        "SAMPLED": sampling.rows(SHORTEST_FIT) < profile.task.rows,
        "ROWS_PER_SECOND": sampling.rows_per_second,
        "MIN_ROWS": sampling.min_rows,
        "MAX_ROWS": sampling.max_rows,
        "ONE_THREAD": profile.environment.cores > 1 and (small or recipe["family"] == "network"),
    }
