"""Recipes that learn a model from a matrix of features."""

from pydantic import JsonValue

from openmle_evo.proposers.recipes import backbones, sound_models
from openmle_evo.proposers.recipes.blocks import BLOCKS, HANDMADE, LESSER_NEEDS, TREES, BlockOptions, Need
from openmle_evo.proposers.recipes.costs import Sampling
from openmle_evo.proposers.recipes.families import FAMILIES, Choices, Constants
from openmle_evo.proposers.recipes.modalities import SIZES, Source
from openmle_evo.proposers.recipes.profile import AGGREGATES, FEW, WIDE, DataProfile
from openmle_evo.records.node import Decisions

LISTED = 40
"""More numbers than this are not spelt out."""
SHORTEST_FIT = 1.0
"""A program that can take all the rows in so many seconds has no code for sampling."""
SMALL_CLASS = 100
"""With fewer rows than this for each of many classes, discriminant analysis is drafted early."""
FEATURES = [
    f"features/{name}"
    for name in ("prepared", "sounds", "columns", "related", "categories", "text", "scaling", "encode")
]
STAGES = [f"stages/{name}" for name in ("sampling", "targets", "learner")]
FOR_FEW_VALUES: dict[JsonValue, str] = {"both": "ordinal", "mixed": "one-hot"}
"""What these encodings come to where no category is many-valued."""
ODDS = "scores and odds"
# fmt: off
TABLES: tuple[Decisions, ...] = (
    {"family": "lightgbm", "effort": 0.5},
    {"family": "network"},
    {"family": "kernel"},
    {"family": "linear", "numbers": "unskewed", "penalty": 1.0, "codes": False, "related": False},
    {"family": "network", "numbers": "splines", "categories": "target", "dates": "numbers", "layers": 3,
     "units": 64, "dropout": 0.0, "learning_rate": 0.02, "words": ODDS, "names": ODDS},
    {"family": "lightgbm", "num_leaves": 8, "min_data_in_leaf": 2, "path_smooth": 0.0, "lambda_l2": 1.0,
     "feature_fraction": 0.3, "categories": "ordinal", "pairs": "ratios", "words": ODDS, "names": ODDS},
    {"family": "kernel", "categories": "one-hot", "codes": False, "counts": False, "target": "sqrt",
     "kernels": 3, "weight_decay": 0.05, "nearby": 0.95},
    {"family": "lightgbm", "linear_tree": True, "totals": True, "dates": "levels", "path_smooth": 30.0,
     "groups": True},
    {"family": "kernel", "categories": "target", "names": "topics", "pairs": "ratios", "totals": True,
     "target": "log", "weight_decay": 0.5},
    {"family": "network", "categories": "target", "names": "scores", "dates": "numbers",
     "pairs": "differences", "weight_decay": 0.5, "learning_rate": 0.005},
    {"family": "kernel", "numbers": "standard", "categories": "target", "levels": True, "nearby": 0.95,
     "trend": True},
    {"family": "forest", "min_samples_leaf": 2, "max_features": 0.7, "words": "scores and topics"},
    {"family": "linear", "numbers": "splines", "target": "log", "levels": True, "grams": "word pairs"},
    {"family": "network", "numbers": "splines", "optimiser": "adam", "totals": True, "target": "log"},
    {"family": "catboost"},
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


def families(profile: DataProfile) -> list[str]:
    if profile.task.kind == "string" or profile.task.array:
        return []
    installed = {name: one for name, one in FAMILIES.items() if profile.has(one.library, "scikit-learn")}
    return [name for name, family in installed.items() if family.suits(profile)]


def options(profile: DataProfile, family: str) -> dict[str, BlockOptions]:
    blocks = {name: block.options(profile, FAMILIES[family].view) for name, block in BLOCKS.items()}
    every = blocks | dict(FAMILIES[family].options) | FAMILIES[family].extras(profile) | _for_metric(profile)
    return {name: values for name, values in every.items() if values} | SIZES


def drafts(profile: DataProfile) -> list[Decisions]:
    own = list(UNSTRUCTURED if profile.unstructured else TABLES)
    if profile.unstructured and profile.images and not profile.texts:
        own[2] = {"family": "linear", "penalty": 100.0}  # Hundreds of dense features need more of it.
    if profile.texts and (models := profile.weights(image=False)):
        own.insert(2, {"family": "linear", "meanings": models[0], "penalty": 30.0})
    if profile.classes >= 10 and profile.task.rows < SMALL_CLASS * profile.classes:
        own.insert(1, {"family": "discriminant"})
    if "tabicl" in families(profile):
        own.insert(1, {"family": "tabicl"})
    return own


def source(profile: DataProfile, recipe: Decisions) -> Source:
    chosen = _effective(profile, recipe)
    return Source(
        _plan(chosen),
        ["devices", *FEATURES, f"models/{FAMILIES[chosen['family']].module}", *STAGES],
        _feature_constants(profile, chosen) | _model_constants(profile, chosen),
        [name for name, needs in _needs(chosen).items() if "prepare" in needs],
        frozenset(omitted(profile, chosen)),
    )


def _for_metric(profile: DataProfile) -> dict[str, BlockOptions]:
    task = profile.task
    if profile.regression:
        return {"target": ("log",) if task.metric == "rmsle" else ("plain", "log", "sqrt")}
    return {}


def omitted(profile: DataProfile, recipe: Choices) -> set[str]:
    """Name the library's variables that this recipe has no use for."""
    needs = {need for some in _needs(recipe).values() for need in some}
    learns = bool(needs & {"learnt", "goal"} or recipe.get("linear_tree") or _is_wide(profile))
    wanted = {
        "goal": "goal" in needs,
        "features": "prepare" in needs,
        "learnt": learns,
        "training": learns,
        "left_out": not profile.regression,
        "categorical": recipe.get("categories") == "native",
        "allowed": profile.large,
    }
    return {name for name, needed in wanted.items() if not needed}


def _effective(profile: DataProfile, decisions: Decisions) -> Choices:
    """Reduce the encoding of categories to what this task needs of it."""
    encoding = decisions["categories"]
    if not _makes_categories(decisions) and not profile.many_valued:
        encoding = FOR_FEW_VALUES.get(encoding, encoding) if profile.categories else False
    return decisions | {"categories": encoding}


def _makes_categories(recipe: Choices) -> bool:
    made = any(block.gives == "categories" and recipe.get(name) for name, block in BLOCKS.items())
    return made or recipe.get("dates") == "levels"


def _needs(recipe: Choices) -> dict[str, tuple[Need, ...]]:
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


def _is_coded(profile: DataProfile, recipe: Choices) -> bool:
    """Whether categories become integers. A small table's own few values are one-hot encoded as they are."""
    plain = not (profile.many_valued or profile.task.rows > 10_000 or _makes_categories(recipe))
    return bool(recipe["categories"]) and not (plain and recipe["categories"] == "one-hot")


def _text_uses(profile: DataProfile, recipe: Choices) -> dict[str, list[str]]:
    """List the columns for each use of TF-IDF. Only classes have odds."""
    uses: dict[str, list[str]] = {}
    for block, columns in (("words", profile.texts), ("names", profile.names)):
        for use in recipe[block].split(" and ") if recipe.get(block) else ():
            if use != "odds" or profile.task.kind in ("binary", "multiclass"):
                uses[use] = uses.get(use, []) + columns
    return uses


def _joins(profile: DataProfile) -> list[Constants]:
    """List the joins. Columns that match the same one, such as a buyer's and a seller's id, make one each."""
    joins: list[Constants] = []
    for side in profile.side_tables:
        composite = len(set(side.keys.values())) == len(side.keys)
        for key in [list(side.keys)] if composite else [[name] for name in side.keys]:
            joins.append({
                "file": side.name,
                "key": key,
                "joins": "" if side.joins == "train.csv" else side.joins,
                "matches": [side.keys[name] for name in key],
                "repeats": side.repeats or not composite,
            })  # fmt: skip
    return joins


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
        "CODED": _is_coded(profile, recipe),
        "TEXT_USES": _text_uses(profile, recipe),
        "JOINS": _joins(profile),
        "DATE_KEYS": [
            name for side in profile.side_tables for name in side.keys.values() if name in profile.dates
        ],
        "AGGREGATES": AGGREGATES,
        "TREES": view in TREES,
        "SPARSE": view == "linear" and bool(profile.many_valued or profile.texts),
        "FEW": FEW,
        "STEPS": profile.steps,
        "SCREEN": recipe.get("screen"),
        "VOCABULARY": min(100_000, 600_000 // profile.classes // max(1, len(profile.texts + profile.names))),
        "BACKBONE": "" if recipe.get("images") in HANDMADE else recipe.get("images"),
        "SIDE": backbones.side(profile, str(recipe.get("images"))),
        **sound_models.constants(profile, recipe.get("sounds")),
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
        "TIME_SHARE": sampling.time_share,
        "SAMPLED": sampling.rows(SHORTEST_FIT) < profile.task.rows,
        "ROWS_PER_SECOND": sampling.rows_per_second,
        "MIN_ROWS": sampling.min_rows,
        "MAX_ROWS": sampling.max_rows,
        "ONE_THREAD": profile.environment.cores > 1 and (small or recipe["family"] == "network"),
    }
