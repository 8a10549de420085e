"""The recipes for time series: baselines and smoothing of each series, and global models of them all."""

from openmle_evo.proposers.recipes.blocks import BlockOptions, when
from openmle_evo.proposers.recipes.families import Choices, Constants, rough
from openmle_evo.proposers.recipes.modalities import SIZES, Source
from openmle_evo.proposers.recipes.profile import DataProfile
from openmle_evo.records.node import Decisions
from openmle_gym.task import PER_YEAR, Forecast

NAIVE, SMOOTHING, LINEAR, BOOSTED = "naive", "smoothing", "autoregression", "boosted lags"
BY_SIZE = ("mae", "mase", "smape")
"""The metrics that count an error by its size, and not by its square."""
RELATIVE = ("smape", "rmsle")
MOST_COVARIATES = 20
BYTES_AN_EXAMPLE = 40
"""For each of its features, with their copies."""


def families(profile: DataProfile) -> list[str]:
    if not (profile.task.forecast and profile.regression):
        return []
    return [LINEAR, *[BOOSTED] * profile.has("lightgbm"), SMOOTHING, NAIVE]


def options(profile: DataProfile, family: str) -> dict[str, BlockOptions]:
    if family == NAIVE:
        return {"season": ("shortest", "longest", "none"), "cycles": (1, 2, 4, 8)}
    target: BlockOptions = ("log", "plain") if profile.task.metric in RELATIVE else ("plain", "log")
    if family == SMOOTHING:
        return {
            "target": target,
            "trend": ("theta", "damped", "none"),
            "window": (200, 50, 100, 400),
            "cycles": (6, 3, 12),
        }
    shared: dict[str, BlockOptions] = {
        "target": target,
        "level": ("last", "mean"),
        "lags": (8, 4, 16, 32),
        "cycles": (4, 2, 8),
        "context": (1, 0.5, 2),
        "memory": (8, 2, 4, 16, 64),
        "weights": ("metric", "even"),
        "penalty": (10, 1, 100, 1000),
        "covariates": (*when(any(_covariates(profile)), True), False),
    }
    trees: dict[str, BlockOptions] = {
        "phase": (True, False),
        "num_leaves": (31, 7, 15, 63, 127),
        "learning_rate": (0.08, 0.02, 0.04, 0.15),
        "min_data_in_leaf": (50, 10, 20, 100, 200),
        "feature_fraction": (0.4, 0.2, 0.7),
        "extra_trees": (False, True),
    }
    return shared | (trees if family == BOOSTED else {}) | SIZES


def drafts(profile: DataProfile) -> list[Decisions]:
    quick: Decisions = {"family": BOOSTED, "effort": 0.5}
    return [
        quick,
        {"family": LINEAR},
        {"family": SMOOTHING, "trend": "damped"},
        quick | {"num_leaves": 63, "cycles": 8, "context": 2, "memory": 16, "phase": False},
        {"family": NAIVE},
        {"family": SMOOTHING},
        {"family": LINEAR, "level": "mean", "lags": 32, "cycles": 8, "memory": 2, "penalty": 100},
        quick | {"extra_trees": True, "level": "mean", "weights": "even", "memory": 2},
        {"family": NAIVE, "season": "longest", "cycles": 4},
        {"family": NAIVE, "season": "none"},
    ]


def source(profile: DataProfile, recipe: Decisions) -> Source:
    forecast, family = profile.task.forecast, recipe["family"]
    assert forecast
    constants: Constants = {
        "RECIPE": recipe,
        "SERIES": list(forecast.series),
        "TIME": forecast.time,
        "UNIT": forecast.unit,
        "STEP": forecast.step,
        "OFFSET": forecast.offset,
        "PER_YEAR": PER_YEAR.get(forecast.unit),
        "HORIZON": forecast.horizon,
        "CALENDAR": forecast.seasons,
    }
    if family == NAIVE:
        plan, modules = "A naive forecast: each series repeats its latest steps.", ["models/naive"]
        constants["AVERAGED"] = recipe["cycles"]
    elif family == SMOOTHING:
        method = {"theta": "The theta method", "damped": "A damped trend", "none": "Exponential smoothing"}
        plan = f"{method[str(recipe['trend'])]} for each series, with its seasons taken out."
        modules = ["models/smoothing"]
        constants |= {"WINDOW": recipe["window"], "SEASONAL_CYCLES": recipe["cycles"]}
    else:
        model = "A linear model and boosted trees" if family == BOOSTED else "A linear model"
        plan = f"{model} for all series, on their lags and seasons, each series scaled by its usual change."
        modules = ["features/lags", "models/autoregression"]
        constants |= _global_constants(profile, forecast, recipe)
    omitted = frozenset(["traits"] if family == LINEAR else [])
    return Source(plan, ["features/series", *modules, "stages/forecast"], constants, omitted=omitted)


def _covariates(profile: DataProfile) -> tuple[list[str], list[str]]:
    """The numbers and the categories that are known for each step, besides its series and time."""
    forecast = profile.task.forecast
    assert forecast
    keys = {*forecast.series, forecast.time}
    numbers = [name for name in profile.numbers if name not in keys][:MOST_COVARIATES]
    return numbers, [name for name in profile.categories if name not in keys][:MOST_COVARIATES]


def _global_constants(profile: DataProfile, forecast: Forecast, recipe: Choices) -> Constants:
    boosted, absolute = recipe["family"] == BOOSTED, profile.task.metric in BY_SIZE
    numbers, categories = _covariates(profile) if recipe["covariates"] else ([], [])
    span = max(2 * forecast.horizon, min(forecast.seasons, default=0), 12)
    width = 18 + recipe["lags"] + 19 * (len(forecast.seasons) or 1) + 3 * len(numbers + categories)
    names = ("num_leaves", "learning_rate", "min_data_in_leaf", "feature_fraction", "extra_trees")
    return {
        "BOOSTED": boosted,
        "ABSOLUTE": absolute,
        "NUMBERS": numbers,
        "CATEGORIES": categories,
        "LAGS": recipe["lags"],
        "CYCLES": recipe["cycles"],
        "CONTEXT": round(span * recipe["context"]),
        "MEMORY": span * recipe["memory"],
        "POWER": (1 if absolute else 2) / (1 if recipe["weights"] == "metric" else 2),
        "PENALTY": recipe["penalty"],
        "TIME_SHARE": min(recipe["effort"], 1),
        "EXAMPLES_PER_SECOND": int(rough((1.5e6 if boosted else 2e6) / width)),
        "MAX_EXAMPLES": int(
            rough(min(profile.limits.memory / BYTES_AN_EXAMPLE / width, 2e6 if boosted else 3e5))
        ),
        "MAX_ROUNDS": 300 * max(recipe["effort"], 1),
        "BOOSTING": {name: recipe[name] for name in names} if boosted else {},
    }
