"""Model families: their options and costs. Their code is in library/models/.

Costs are rough seconds on one core, and serve only to size the models.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from openmle_evo.proposers.recipes.blocks import BlockOptions, FeatureView, when
from openmle_evo.proposers.recipes.profile import FEW, TABICL, DataProfile

Choices = Mapping[str, Any]
Constants = dict[str, object]
SMALLEST_REGION = 700
BOOSTING = {
    "num_leaves": (16, 4, 8, 31, 63, 127),
    "min_data_in_leaf": (10, 2, 5, 20, 40, 100),
    "feature_fraction": (0.5, 0.15, 0.3, 0.75, 1.0),
    "bagging_fraction": (0.8, 0.5, 1.0),
    "lambda_l2": (3.0, 0.1, 1.0, 10.0, 30.0),
    "path_smooth": (10.0, 0.0, 30.0, 100.0),
    "extra_trees": (False, True),
}
CATBOOST = {"depth": (6, 4, 5, 8), "l2_leaf_reg": (3.0, 1.0, 10.0, 30.0), "random_strength": (1.0, 0.1, 3.0)}


@dataclass(frozen=True)
class Family:
    """A kind of model. `options` puts each default first."""

    title: str
    module: str
    view: FeatureView
    options: Mapping[str, BlockOptions]
    constants: Callable[[DataProfile, Choices], Constants]
    """The values of its module's constants."""
    row_seconds: Callable[[DataProfile], float]
    """What a row costs in the smallest model that is worth having. This sets how many are sampled."""
    max_rows: Callable[[DataProfile], float] = lambda profile: math.inf
    library: str = "scikit-learn"
    extras: Callable[[DataProfile], dict[str, BlockOptions]] = lambda profile: {}
    """Options that depend on the task."""
    suits: Callable[[DataProfile], bool] = lambda profile: True


def rough(value: float) -> float:
    """Round to two digits."""
    return float(f"{value:.2g}")


def _most(usual: float, effort: float, least: int) -> int:
    return int(rough(max(least, usual * effort)))


def _costs(profile: DataProfile, step: float, row: float) -> Constants:
    # A small table's fold has about 0.7 of the task's rows, and is given no larger a model for that.
    return {"STEP_SECONDS": rough(step), "ROW_SECONDS": rough(row if profile.large else row / 0.7)}


def _round_seconds(profile: DataProfile) -> tuple[float, float]:
    columns = min(profile.width, len(profile.columns) + profile.aggregates + profile.width / 4)
    columns += 400 * len(profile.images) * bool(profile.weights(image=True))  # A backbone's are all dense.
    return profile.classes * (2e-4 + columns * 1e-5), profile.classes * (4e-8 + 1.5e-9 * columns)


def _boosting(profile: DataProfile, choices: Choices) -> Constants:
    params: Constants = {"objective": "l2" if profile.regression else "binary"}
    if profile.task.metric == "mae":
        params = {"objective": "huber", "alpha": 0.2, "metric": "l1"}
    elif profile.classes > 1:
        params = {"objective": "multiclass", "max_delta_step": 1.0, "min_sum_hessian_in_leaf": 0.3}
    params |= {name: choices[name] for name in BOOSTING if choices[name] is not False}
    if choices.get("linear_tree"):
        params |= {"linear_tree": True, "linear_lambda": 1.0}
    if profile.width > 300:
        params["max_bin"] = 63
    step, row = _round_seconds(profile)
    scouting = 1 if profile.large else 1.5
    return _costs(profile, scouting * step, scouting * row) | {
        "LEARNING_RATE": rough(min((0.02 if profile.task.rows < 3000 else 0.04) / choices["effort"], 1)),
        "NUM_ROUNDS": _most(6000 if profile.large else 1500, choices["effort"], 40),
        "PARAMS": params,
    }


def _catboost_seconds(profile: DataProfile, depth: int, native: bool) -> tuple[float, float]:
    step, row = _round_seconds(profile)
    encoded = 1e-7 * profile.classes * len(profile.many_valued) * native
    return step * 2 ** (depth - 6) + 2e-4, 2 * row + encoded


def _catboost(profile: DataProfile, choices: Choices) -> Constants:
    loss = "MultiClass" if profile.classes > 1 else "RMSE" if profile.regression else "Logloss"
    params: Constants = {"loss_function": "MAE" if profile.task.metric == "mae" else loss}
    params |= {name: choices[name] for name in CATBOOST} | {"border_count": 254 if profile.large else 64}
    if native := choices["categories"] == "native":
        params |= {"one_hot_max_size": FEW, "max_ctr_complexity": 1}
    return _costs(profile, *_catboost_seconds(profile, choices["depth"], native)) | {
        "LEARNING_RATE": rough(min(0.05 / choices["effort"], 0.5)),
        "NUM_ROUNDS": _most(6000 if profile.large else 1000, choices["effort"], 40),
        "PARAMS": params,
    }


def _tree_seconds(profile: DataProfile) -> float:
    return 1e-6 + 2.5e-7 * math.pow(profile.width, 0.7) + 5e-8 * profile.classes


def _forest(profile: DataProfile, choices: Choices) -> Constants:
    return _costs(profile, 1e-3, _tree_seconds(profile)) | {
        "N_ESTIMATORS": _most(120, choices["effort"], 30),
        "MIN_SAMPLES_LEAF": choices["min_samples_leaf"],
        "MAX_FEATURES": rough(choices["max_features"] / (1 if profile.width <= 300 else 10)),
    }


def _linear(profile: DataProfile, choices: Choices) -> Constants:
    costs = _costs(profile, 0, 1e-9 * profile.inputs * (3 + profile.classes))
    return costs | {"PENALTY": choices["penalty"], "MAX_ITER": _most(200, choices["effort"], 50)}


def _epoch_seconds(profile: DataProfile, units: int) -> float:
    return 1e-6 + 1e-10 * units * (profile.inputs + units + profile.classes)


def _network(profile: DataProfile, choices: Choices) -> Constants:
    muon, effort, rows = choices["optimiser"] == "muon", choices["effort"], profile.task.rows
    return _costs(profile, 2e-3, _epoch_seconds(profile, choices["units"]) * (1.3 if muon else 1)) | {
        "NETWORKS": min(_most(4, effort, 1), 8),
        "EPOCHS": _most(30 if muon else 60, min(effort, math.sqrt(effort)), 6),
        "LAYERS": choices["layers"],
        "HIDDEN_UNITS": choices["units"],
        "DROPOUT": choices["dropout"],
        "LEARNING_RATE": choices["learning_rate"],
        "WEIGHT_DECAY": choices["weight_decay"],
        "BATCH_SIZE": (64 if rows < 2000 else 128 if rows < 50_000 else 256) * (2 if muon else 1),
    }


def _pair_seconds(profile: DataProfile, kernels: int) -> float:
    return kernels * (3e-9 + 4e-11 * profile.inputs)


def _kernel(profile: DataProfile, choices: Choices) -> Constants:
    kernels = choices["kernels"]
    step = 1.5e-3 + kernels * (7e-4 + 1e-5 * profile.inputs)
    return _costs(profile, 1.5 * step, 1.5 * (3e-8 + 1e-9 * profile.inputs)) | {
        "KERNELS": kernels,
        "NUM_ITERATIONS": _most(70, choices["effort"], 10),
        "WEIGHT_DECAY": choices["weight_decay"],
        "NEARBY": choices["nearby"],
        "REGION_ROWS": int(rough(min(4000, max(SMALLEST_REGION, math.sqrt(profile.limits.memory / 100))))),
        "PAIR_SECONDS": rough(_pair_seconds(profile, kernels)),
    }


def _kernel_row_seconds(profile: DataProfile) -> float:
    """To solve the smallest regions, of whose rows about half are their own, and to predict from them."""
    solving = SMALLEST_REGION * (2.5 * _pair_seconds(profile, 5) + 1.2e-11 * SMALLEST_REGION)
    return solving + 5e-9 * profile.inputs * profile.classes


def _tabicl_seconds(profile: DataProfile) -> float:
    """For a row to go through the network once. Each also attends to all the training rows."""
    speed = 30 if profile.environment.gpus else profile.environment.cores
    seconds = 7e-4 + 6e-5 * (len(profile.columns) + profile.aggregates) + 3e-7 * profile.task.rows
    return seconds * math.ceil(profile.classes / 10) / speed


def _tabicl(profile: DataProfile, choices: Choices) -> Constants:
    # The training rows go through it again when a prediction is checked.
    return _costs(profile, 0, 2 * _tabicl_seconds(profile)) | {"N_ESTIMATORS": _most(8, choices["effort"], 1)}


def _suits_tabicl(profile: DataProfile) -> bool:
    """Whether its weights are at hand, and the whole table can be its context in time."""
    task = profile.task
    if TABICL not in profile.environment.weights or task.sample_weight or profile.media or profile.large:
        return False
    passes = (2 * task.rows + profile.asked) * profile.targets
    return passes * _tabicl_seconds(profile) < profile.limits.seconds / 2


FAMILIES = {
    "lightgbm": Family(
        "LightGBM",
        "boosting",
        "boosted",
        BOOSTING,
        _boosting,
        lambda p: (200 if p.large else 80) * _round_seconds(p)[1],
        library="lightgbm",
        extras=lambda p: {
            "linear_tree": when(p.regression and p.width <= 300, False, True),
            "num_leaves": (63, 4, 8, 16, 31, 127, 255) if p.task.rows >= 1e6 else BOOSTING["num_leaves"],
        },
    ),
    "catboost": Family(
        "CatBoost",
        "symmetric_trees",
        "boosted",
        CATBOOST,
        _catboost,
        lambda p: (200 if p.large else 80) * _catboost_seconds(p, 6, True)[1],
        library="catboost",
        extras=lambda p: {"categories": ("native", "ordinal")},
        suits=lambda p: bool(p.columns),  # It refuses a table whose columns are all constant.
    ),
    "forest": Family(
        "A forest",
        "forest",
        "trees",
        {
            "splits": ("random", "best"),
            "min_samples_leaf": (3, 1, 2, 5, 10, 20),
            "max_features": (0.4, 0.1, 0.2, 0.7, 1.0),
        },
        _forest,
        lambda p: 40 * _tree_seconds(p),
        max_rows=lambda p: p.limits.memory / 5000 / (8 + p.classes),
    ),
    "linear": Family(
        "A linear model",
        "linear",
        "linear",
        {"penalty": (10.0, 0.1, 0.3, 1.0, 3.0, 30.0, 100.0, 1000.0)},
        _linear,
        lambda p: 3e-6 + 2e-8 * p.inputs * (3 + p.classes),
    ),
    "network": Family(
        "A neural network",
        "network",
        "smooth",
        {
            "units": (128, 32, 64, 256),
            "layers": (2, 1, 3),
            "optimiser": ("muon", "adam"),
            "learning_rate": (0.01, 0.002, 0.005, 0.02),
            "dropout": (0.1, 0.0, 0.2, 0.35),
            "weight_decay": (0.1, 0.0, 0.02, 0.5),
        },
        _network,
        lambda p: 8 * _epoch_seconds(p, 128),
    ),
    "kernel": Family(
        "A Gaussian process",
        "kernel",
        "distances",
        {"kernels": (5, 3, 8), "weight_decay": (0.2, 0.05, 0.5, 1.5), "nearby": (0.8, 0.5, 0.95)},
        _kernel,
        _kernel_row_seconds,
        max_rows=lambda p: 100_000,
        extras=lambda p: {"trend": when(p.regression, False, True)},
    ),
    "neighbours": Family(
        "Nearest neighbours",
        "neighbours",
        "distances",
        {"relevance": (0.75, 0.0, 0.25, 0.5, 1.0), "n_neighbors": (20, 3, 5, 10, 40, 80)},
        lambda p, choices: {"RELEVANCE": choices["relevance"], "N_NEIGHBORS": choices["n_neighbors"]},
        lambda p: p.asked * (3e-9 + 5e-11 * p.inputs),  # Its work is in predicting.
    ),
    "discriminant": Family(
        "Linear discriminant analysis",
        "discriminant",
        "distances",
        {},
        lambda p, choices: {},
        lambda p: 3e-10 * p.width * (p.width + 10 * p.classes) + 2e-6 * p.classes,
        suits=lambda p: p.classes > 1 and p.width <= 2500,
    ),
    "tabicl": Family(
        "TabICL",
        "foundation",
        "trees",
        {},
        _tabicl,
        lambda p: 0,  # It is offered only if it can take every row.
        library="tabicl",
        extras=lambda p: {"categories": ("ordinal",)},
        suits=_suits_tabicl,
    ),
}
