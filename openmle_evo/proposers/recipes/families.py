"""Model families.

A family's code is the body of `fit_predict(y)`, which learns one target from the matrix `X` and predicts
`X_test`: numbers for regression, where `y` is standardised, and else a probability for each class in `y`.
It weights every fit by `sample_weight` if the task has one. Where thresholds are `tuned` it also fills in and
returns `held_out`: for some training rows, the probabilities from a model that was not fitted on them.
Costs are rough seconds on one core, and serve only to size the models.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from openmle_evo.proposers.recipes.blocks import BlockOptions, FeatureView, when
from openmle_evo.proposers.recipes.kernel import KERNEL
from openmle_evo.proposers.recipes.network import NETWORK
from openmle_evo.proposers.recipes.profile import DataProfile

SMALLEST_REGION = 700


@dataclass(frozen=True)
class FitBudget:
    """The rows and seconds that one fit may use."""

    profile: DataProfile
    rows: int
    seconds: float
    effort: float
    choices: Mapping[str, Any]

    def count(self, usual: float, each: float, least: int) -> int:
        """Choose how many steps of `each` seconds to take: the usual number, if there is time."""
        steps = max(least, min(usual * self.effort, self.seconds / each))
        return int(float(f"{steps:.2g}"))


@dataclass(frozen=True)
class Family:
    """A kind of model: its options, its cost and its code.

    `options` puts each default first. `rows` gives the most rows that it can usefully learn from in so many
    seconds. `sizes` gives the template's variables, such as the number of trees, for a budget.
    """

    title: str
    view: FeatureView
    options: Mapping[str, BlockOptions]
    rows: Callable[[DataProfile, float], float]
    sizes: Callable[[FitBudget], Mapping[str, float]]
    code: str
    library: str = "scikit-learn"
    extras: Callable[[DataProfile], dict[str, BlockOptions]] = lambda profile: {}
    """Options that only some tasks have."""


def _round_seconds(profile: DataProfile, rows: float) -> float:
    columns = min(profile.width, len(profile.columns) + profile.width / 4)
    return profile.classes * (2e-4 + columns * 1e-5 + rows * (4e-8 + 1.5e-9 * columns))


def _boosting(budget: FitBudget) -> Mapping[str, float]:
    predicting = 2e-8 * budget.profile.asked * budget.profile.classes
    rounds = budget.count(1500, _round_seconds(budget.profile, budget.rows) * 1.5 + predicting, 40)
    usual = 0.02 if budget.rows < 3000 else 0.04
    rate = max(usual / budget.effort, min(0.25, 15 / rounds))
    return {"rounds": rounds, "rate": float(f"{rate:.2g}"), "splits": 3 if budget.rows < 5000 else 1}


def _tree_seconds(profile: DataProfile) -> float:
    return 1e-6 + 2.5e-7 * math.pow(profile.width, 0.7) + 5e-8 * profile.classes


def _step_seconds(profile: DataProfile, units: int) -> float:
    return 1e-6 + 1e-10 * units * (profile.inputs + units + profile.classes)


def _network(budget: FitBudget) -> Mapping[str, float]:
    muon = budget.choices["optimiser"] == "muon"
    epoch = budget.rows * _step_seconds(budget.profile, budget.choices["units"]) * (1.3 if muon else 1) + 2e-3
    usual = 30 if muon else 60
    # Given all their epochs, networks mostly stop early. Several of them gain more than a longer one would.
    epochs = budget.count(usual / math.sqrt(max(budget.effort, 1)), epoch, 6)
    networks = min(budget.count(4, epoch * max(usual, epochs) / 4, 1), 8)
    batch = (64 if budget.rows < 2000 else 128 if budget.rows < 50_000 else 256) * (2 if muon else 1)
    return {"epochs": epochs, "networks": networks, "batch": batch}


def _region_seconds(profile: DataProfile, rows: float, region: float, kernels: int = 5) -> float:
    """To solve each region, which holds about half as many rows of its own, and to predict from it."""
    pair = kernels * (3e-9 + 4e-11 * profile.inputs)
    return region * (2 * rows * (pair + 6e-12 * region) + profile.asked * pair)


def _kernel_rows(profile: DataProfile, seconds: float) -> float:
    fixed = _region_seconds(profile, 0, SMALLEST_REGION)
    each = _region_seconds(profile, 1, SMALLEST_REGION) - fixed
    each += 5e-9 * profile.inputs * profile.classes
    return min((seconds - fixed) / each, 100_000)


def _kernel(budget: FitBudget) -> Mapping[str, float]:
    profile, kernels = budget.profile, budget.choices["kernels"]
    step = 1.5e-3 + kernels * (7e-4 + 1e-5 * profile.inputs) + budget.rows * (3e-8 + 1e-9 * profile.inputs)
    affordable = (
        region
        for region in (4000, 3000, 2000, 1500, 1000)
        if _region_seconds(profile, budget.rows, region, kernels) < budget.seconds
        and 50 * region**2 < profile.limits.memory / 2
    )
    return {"iterations": budget.count(70, 1.5 * step, 10), "region": next(affordable, SMALLEST_REGION)}


FAMILIES = {
    "lightgbm": Family(
        "LightGBM",
        "boosted",
        {
            "num_leaves": (16, 4, 8, 31, 63, 127),
            "min_data_in_leaf": (10, 2, 5, 20, 40, 100),
            "feature_fraction": (0.5, 0.15, 0.3, 0.75, 1.0),
            "bagging_fraction": (0.8, 0.5, 1.0),
            "lambda_l2": (3.0, 0.1, 1.0, 10.0, 30.0),
            "path_smooth": (10.0, 0.0, 30.0, 100.0),
            "extra_trees": (False, True),
        },
        lambda p, seconds: seconds / 80 / (_round_seconds(p, 1e6) / 1e6),
        _boosting,
        """
params = {
    % if profile.regression
    "objective": {{ "huber" if absolute else "l2" }},
    % if absolute
    "alpha": 0.2,
    "metric": "l1",
    % endif
    % elif profile.classes > 1
    "objective": "multiclass",
    "num_class": int(y.max()) + 1,
    "max_delta_step": 1.0,
    "min_sum_hessian_in_leaf": 0.3,
    % else
    "objective": "binary",
    % endif
    % for name in family.options
    {{ name }}: {{ decisions[name] }},
    % endfor
    % if decisions.get("linear_tree")
    "linear_tree": True,
    "linear_lambda": 1.0,
    % endif
    "bagging_freq": 1,
    "max_bin": {{ 63 if profile.width > 300 else 255 }},
    "force_col_wise": True,
    "seed": SEED,
    "verbose": -1,
}
% if decisions.get("linear_tree")
np.clip(X_test, np.nanmin(X, axis=0, initial=0), np.nanmax(X, axis=0, initial=0), out=X_test)
% endif
% set weight = (", weight=sample_weight" if task.sample_weight else "") | code
data = lgb.Dataset(X, y{{ weight }}, free_raw_data=False)
% if decisions.categories == "native" and has_categories
data.set_categorical_feature(list(range(categories.shape[1])))
% endif
# Find where to stop with long steps on held-out rows, then walk as far in short steps on all rows.
learning_rate = {{ rate }}
stride = max(learning_rate, 0.12)
splits = list(KFold(min(n, 5), shuffle=True).split(X))[:{{ splits }}]
curve = lgb.cv(
    params | {"learning_rate": stride},
    data,
    num_boost_round=int({{ rounds }} * learning_rate / stride) + 1,
    folds=splits,
    callbacks=[lgb.early_stopping(20, verbose=False)],
    return_cvbooster=True,
)
scouts = curve.pop("cvbooster")
rounds = int(1.1 * len(next(iter(curve.values()))) * stride / learning_rate)
model = lgb.train(params | {"learning_rate": learning_rate}, data, rounds)
prediction = 0.7 * model.predict(X_test) + 0.3 * np.mean(scouts.predict(X_test), axis=0)
% if tuned
for scout, (_, check) in zip(scouts.boosters, splits):
    % if profile.classes > 1
    held_out[check] = scout.predict(X[check])
    % else
    held_out[check] = scout.predict(X[check])[:, None] * [-1, 1] + [1, 0]
    % endif
% endif
% if decisions.get("linear_tree")
return prediction.clip(y.min(), y.max())
% elif profile.regression or profile.classes > 1
return prediction{{ and_held_out }}
% else
return np.column_stack([1 - prediction, prediction]){{ and_held_out }}
% endif
""",
        library="lightgbm",
        extras=lambda p: {"linear_tree": when(p.regression and p.width <= 300, False, True)},
    ),
    "forest": Family(
        "A forest",
        "trees",
        {
            "splits": ("random", "best"),
            "min_samples_leaf": (3, 1, 2, 5, 10, 20),
            "max_features": (0.4, 0.1, 0.2, 0.7, 1.0),
        },
        lambda p, seconds: min(seconds / 40 / _tree_seconds(p), p.limits.memory / 4000 / (8 + p.classes)),
        lambda budget: {"trees": budget.count(120, 1e-3 + budget.rows * _tree_seconds(budget.profile), 30)},
        """
% set leaf = (decisions.min_samples_leaf * (0.63 if tuned else 1)) | round | int
model = {{ (("ExtraTrees" if decisions.splits == "random" else "RandomForest") ~ role) | code }}(
    n_estimators={{ trees }},
    min_samples_leaf={{ leaf }},
    max_features={{ decisions.max_features if profile.width <= 300 else decisions.max_features / 10 }},
    % if tuned
    bootstrap=True,  # each tree sees 63% of the rows, and predicts the rest
    oob_score=True,
    % endif
    n_jobs=-1,
    random_state=SEED,
)
model.fit(X, y{{ weights }})
% if tuned
left_out = model.oob_decision_function_.any(axis=1)
held_out[left_out] = model.oob_decision_function_[left_out]
% endif
# Threads would add up the trees in a different order each time.
return model.set_params(n_jobs=1).{{ predict | code }}(X_test){{ and_held_out }}
""",
    ),
    "linear": Family(
        "A linear model",
        "linear",
        {"penalty": (10.0, 0.1, 0.3, 1.0, 3.0, 30.0, 100.0, 1000.0)},
        lambda p, seconds: seconds / (3e-6 + 2e-8 * p.inputs * (3 + p.classes)),
        lambda budget: {
            "iterations": budget.count(
                200, budget.rows * 1e-9 * budget.profile.inputs * (3 + budget.profile.classes), 50
            )
        },
        """
% if profile.regression and not sparse and rows * profile.inputs < 1e6
model = RidgeCV({{ decisions.penalty }} * np.logspace(-2.5, 0.5, 7))
% elif profile.regression
model = Ridge(alpha={{ decisions.penalty }})
% else
model = LogisticRegression(C={{ (1 / decisions.penalty) | round(3) }}, max_iter={{ iterations }})
% endif
% if tuned
firsts = np.unique(y, return_index=True)[1]  # so that every fit has every class
% set fits = 3 if rows * profile.inputs < 1e6 else 1
for fit, check in list(KFold(min(n, 3), shuffle=True).split(X))[:{{ fits }}]:
    fit = np.union1d(fit, firsts)
    model.fit(X[fit], y[fit]{{ (weights ~ "[fit]" if weights else "") | code }})
    held_out[check] = model.predict_proba(X[check])
held_out[firsts] = np.nan
% endif
return model.fit(X, y{{ weights }}).{{ predict | code }}(X_test){{ and_held_out }}
""",
    ),
    "network": Family(
        "A neural network",
        "smooth",
        {
            "units": (128, 32, 64, 256),
            "layers": (2, 1, 3),
            "optimiser": ("muon", "adam"),
            "learning_rate": (0.01, 0.002, 0.005, 0.02),
            "dropout": (0.1, 0.0, 0.2, 0.35),
            "weight_decay": (0.1, 0.0, 0.02, 0.5),
        },
        lambda p, seconds: seconds / 8 / _step_seconds(p, 128),
        _network,
        NETWORK,
    ),
    "kernel": Family(
        "A Gaussian process",
        "distances",
        {"kernels": (5, 3, 8), "weight_decay": (0.2, 0.05, 0.5, 1.5), "nearby": (0.8, 0.5, 0.95)},
        _kernel_rows,
        _kernel,
        KERNEL,
        extras=lambda p: {"trend": when(p.regression, False, True)},
    ),
    "neighbours": Family(
        "Nearest neighbours",
        "distances",
        {"relevance": (0.75, 0.0, 0.25, 0.5, 1.0), "n_neighbors": (20, 3, 5, 10, 40, 80)},
        lambda p, seconds: seconds / p.asked / (3e-9 + 5e-11 * p.inputs),
        lambda budget: {},
        """
n_neighbors = {{ decisions.n_neighbors }}
wanted = {{ wanted | code }}
index = NearestNeighbors(algorithm="brute").fit(X)

def average(distances, nearest):
    closeness = {{ ("sample_weight[nearest]" if task.sample_weight else "1") | code }} / (distances + 1e-9)
    closeness /= closeness.sum(axis=1, keepdims=True)
    mean = sum(share[:, None] * wanted[rows] for share, rows in zip(closeness.T, nearest.T))
    return {{ ("mean[:, 0]" if profile.regression else "0.98 * mean + 0.02 * wanted.mean(axis=0)") | code }}

% if tuned
check = np.arange(min(n, 4000))
distances, nearest = index.kneighbors(X[check], min(n, n_neighbors + 1))
held_out[check] = average(np.where(nearest == check[:, None], np.inf, distances), nearest)
% endif
return average(*index.kneighbors(X_test, min(n, n_neighbors))){{ and_held_out }}
""",
    ),
}
