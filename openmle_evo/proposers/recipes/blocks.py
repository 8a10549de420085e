"""Feature blocks. Each is one decision, and they are written into a program in this order.

A block's code adds columns to the frames `numbers` and `categories`, which hold the `n` training rows and
then the test rows, or adds an encoder and its columns to `encoders`. `goal` is the target as a matrix.
A block learns from the training rows alone, so that no test row's prediction depends on the other test rows.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import JsonValue

from openmle_evo.proposers.recipes.profile import WIDE, DataProfile

FeatureView = Literal["boosted", "trees", "linear", "smooth", "distances"]
"""How a family wants its columns. The last three need them scaled, and `linear` takes a sparse matrix."""
TREES = ("boosted", "trees")
BlockOptions = Sequence[JsonValue]


@dataclass(frozen=True)
class Block:
    """One step of feature engineering: its options, its code and its cost.

    `options` puts the default first, and is empty where the block does not apply. False leaves it out.
    """

    options: Callable[[DataProfile, FeatureView], BlockOptions]
    code: str
    seconds: Callable[[DataProfile, JsonValue], float] = lambda profile, choice: 0.0
    """The cost of each row, of training and test alike."""
    columns: int = 0
    """How many columns it adds, where that is enough to matter for memory."""


def when(condition: object, *options: JsonValue) -> BlockOptions:
    """Give the options if the condition holds, and otherwise none."""
    return options if condition else ()


def _supervised(profile: DataProfile) -> bool:
    """Whether there is one target, and rows enough to cross-fit an encoding of it."""
    return profile.targets == 1 and profile.task.rows >= max(100, 10 * profile.classes)


def _encodings(profile: DataProfile, view: FeatureView) -> BlockOptions:
    """List the category encodings. `both` (ordinal) and `mixed` (one-hot) target-encode the many-valued."""
    if not _supervised(profile):
        return ("native", "ordinal") if view == "boosted" else ("one-hot",)
    if view == "boosted":
        return ("both", "ordinal", "native") if profile.classes <= 4 else ("ordinal", "native", "both")
    return ("mixed", "one-hot", "target") if view != "trees" else ("target", "mixed", "ordinal")


def _dates(profile: DataProfile, view: FeatureView) -> BlockOptions:
    plain = ("numbers", "levels")
    return when(profile.dates, *(plain[::-1] if view in ("linear", "smooth") else plain))


def _scalings(profile: DataProfile, view: FeatureView) -> BlockOptions:
    if view in TREES:
        return ("raw",) if view == "boosted" else ("filled",)
    plain, spread = ("unskewed", "standard", "ranks"), when(profile.steps > 2, "steps", "splines")
    return (*plain, *spread) if profile.unstructured or view == "distances" else (*spread, *plain)


FEATURES = {
    "screen": Block(
        lambda p, view: when(len(p.numbers) > WIDE, WIDE // 2, WIDE // 30, WIDE // 8, WIDE),
        """
# Keep the numbers that move most with the target.
values = numbers[:n].to_numpy(np.float32)
values = np.nan_to_num((values - np.nanmean(values, axis=0)) / np.nanstd(values, axis=0))
% if task.sample_weight
values *= sample_weight[:, None]
values -= np.outer(sample_weight, values.mean(axis=0))
% endif
NUMBERS = list(numbers.columns[np.argsort(-np.square(values.T @ goal).sum(axis=1))[:{{ choice }}]])
numbers = numbers[NUMBERS].copy()
""",
    ),
    "dates": Block(
        _dates,
        """
for name in DATES:
    when = pd.to_datetime(table[name], format="ISO8601", utc=True, errors="coerce")
    numbers[name] = (when - pd.Timestamp("2000-01-01", tz="UTC")).dt.total_seconds() / 86400
    for part in ["month", "day", "dayofweek", "hour", "dayofyear"]:
        numbers[f"{name} {part}"] = getattr(when.dt, part)
    % if choice == "levels"
    for part in ["month", "dayofweek", "hour"]:
        categories[f"{name} {part}"] = getattr(when.dt, part)
    categories[f"{name} date"] = when.dt.normalize()
    % endif
% if profile.dates | length > 1
for first, second in pairwise(DATES):
    numbers[f"{first} to {second}"] = numbers[second] - numbers[first]
% endif
""",
        lambda p, _: 2e-6 * len(p.dates),
    ),
    "codes": Block(
        lambda p, view: when(p.many_valued or (p.texts and not p.unstructured), True, False),
        r"""
# Short codes such as A/12/B say more piece by piece.
for name in {{ profile.many_valued + profile.texts }}:
    if table[name][:n].str.len().mean() < 25:
        codes, values = pd.factorize(table[name].fillna(""))
        known = codes[:n].max() + 1  # the training rows' values come first
        for place, piece in values.str.extract(r"(\d+|[^\W\d_]+)?[\W_]*" * 3).items():
            number = pd.to_numeric(piece.str[:15], errors="coerce")
            if number[:known].count() > piece[:known].count() / 2:
                numbers[f"{name} piece {place}"] = number.to_numpy(float)[codes]
            elif 1 < piece[:known].nunique() < known - 1:
                categories[f"{name} piece {place}"] = piece.to_numpy()[codes]
""",
        lambda p, _: 2e-6 * len(p.many_valued + p.texts),
    ),
    "totals": Block(
        lambda p, view: when(len(p.numbers) > 2, False, True),
        """
amounts = table[NUMBERS].loc[:, (table[NUMBERS][:n] == 0).mean() > 0.25]
numbers["total of amounts"] = amounts.sum(axis=1)
numbers["amounts at zero"] = (amounts == 0).sum(axis=1)
numbers["row mean"] = table[NUMBERS].mean(axis=1)
numbers["row spread"] = table[NUMBERS].std(axis=1)
""",
    ),
    "gaps": Block(
        lambda p, view: when(sum(column.missing > 0 for column in p.columns) > 1, False, True),
        """
numbers["gaps"] = table.isna().sum(axis=1)
""",
    ),
    "pairs": Block(
        lambda p, view: when(len(p.numbers) > 1, False, "differences", "ratios"),
        """
% if task.sample_weight
weighted_goal = sample_weight * (goal[:, 0] - np.average(goal[:, 0], weights=sample_weight))
strength = numbers[NUMBERS][:n].corrwith(pd.Series(weighted_goal)).abs().fillna(0)
% else
strength = numbers[NUMBERS][:n].corrwith(pd.Series(goal[:, 0])).abs().fillna(0)
% endif
for first, second in combinations(strength.nlargest(6).index, 2):
    % if choice == "differences"
    numbers[f"{first} - {second}"] = numbers[first] - numbers[second]
    numbers[f"{first} + {second}"] = numbers[first] + numbers[second]
    % else
    numbers[f"{first} / {second}"] = numbers[first] / numbers[second]
    numbers[f"{first} * {second}"] = numbers[first] * numbers[second]
    % endif
""",
        columns=30,
    ),
    "levels": Block(
        lambda p, view: when(0 < len(p.numbers) <= 100, False, True),
        """
# Numbers that repeat a lot may be codes rather than amounts.
for name in NUMBERS:
    if 2 < table[name][:n].nunique() < n / 20:
        categories[f"{name} level"] = table[name]
""",
    ),
    "crosses": Block(
        lambda p, view: when(len(p.categories) > 1 and p.classes <= 8, False, True),
        """
for first, second in combinations(table[CATEGORIES][:n].nunique().nlargest(5).index, 2):
    categories[f"{first} and {second}"] = table.groupby([first, second], dropna=False).ngroup()
""",
        columns=10,
    ),
    "counts": Block(
        lambda p, view: when(p.many_valued, True, False),
        """
for name in categories.columns[categories[:n].nunique() > {{ FEW }}]:
    # A test row is counted as if it alone were added to the training rows.
    counts = categories[name].map(categories[name][:n].value_counts()).astype(float).fillna(0)
    numbers[f"{name} count"] = np.log((counts + (table.index >= n)).where(categories[name].notna()))
""",
    ),
}

ENCODERS = {
    "categories": Block(
        _encodings,
        """
% if has_categories
for name in categories:
    # In sorted order: odd codes for the training rows' values, and even ones for those in between.
    codes = pd.factorize(categories[name], sort=True)[0] + 1
    seen = np.bincount(codes[:n], minlength=codes.max() + 1) > 0
    categories[name] = (2 * seen.cumsum() - seen)[codes]
% if choice in ["native", "ordinal", "both"]
encoders.append((FunctionTransformer(np.asarray), categories))
% elif choice != "target"
one_hot = OneHotEncoder(
    % if sparse
    handle_unknown="infrequent_if_exist", min_frequency=2, max_categories=5000, dtype=np.float32
    % else
    handle_unknown="infrequent_if_exist", min_frequency=3, max_categories=32, dtype=np.float32,
    sparse_output=False,
    % endif
)
encoders.append((one_hot, categories))
% endif
% if choice in ["target", "mixed", "both"]
% set many_valued = "categories.loc[:, categories[:n].nunique() > %d]" % FEW
% set encoded = "categories" if choice == "target" else many_valued
% if task.sample_weight
# Weighted means of the target, each from other rows. scikit-learn's TargetEncoder takes no weights.
folds = [*KFold(min(n, 5), shuffle=True).split(goal), (slice(n), slice(n, None))]
for name, codes in {{ encoded | code }}.items():
    codes, means = codes.to_numpy(), np.zeros((len(codes), goal.shape[1]), np.float32)
    for fit, asked in folds:
        weight = sample_weight[fit]
        members = sparse.eye_array(codes.max() + 1, format="csr")[codes[fit]].T * weight
        totals = members @ (goal[fit] - np.average(goal[fit], axis=0, weights=weight))
        means[asked] = (totals / (members.sum(axis=1)[:, None] + 2 * np.mean(weight**2)))[codes[asked]]
    encoders.append((StandardScaler(), means))
% else
% set target = 'TargetEncoder(target_type="continuous")' if profile.regression else "TargetEncoder()"
% set target = target if view in TREES else "make_pipeline(" ~ target ~ ", StandardScaler())"
encoders.append(({{ target | code }}, {{ encoded | code }}))
% endif
% endif
% endif
""",
        lambda p, _: 4e-7 * len(p.categories),
    ),
    "numbers": Block(
        _scalings,
        """
numbers = numbers.astype(float).where(numbers.abs() < 1e30)
% if decisions.get("linear_tree")
encoders.append((StandardScaler(), numbers))  # or the leaves' equations are too ill-conditioned to solve
% elif choice == "raw"
encoders.append((FunctionTransformer(np.asarray), numbers))
% else
% if choice in ["unskewed", "splines"]
skewed = numbers.loc[:, numbers[:n].skew().abs() > 1.5]
numbers[skewed.columns] = np.arcsinh(skewed / skewed[:n].abs().replace(0, np.nan).quantile(0.25))
% endif
fill = SimpleImputer(add_indicator=True, keep_empty_features=True)
% if choice in ["ranks", "steps"]
ranks = QuantileTransformer(n_quantiles=min(n, 100))
% endif
% if choice == "filled"
encoders.append((fill, numbers))
% elif choice == "ranks"
encoders.append((make_pipeline(fill, ranks, StandardScaler()), numbers))
% else
encoders.append((make_pipeline(fill, StandardScaler()), numbers))
% endif
% if choice == "splines"
curves = make_pipeline(SimpleImputer(), SplineTransformer(n_knots=6, degree=2))
encoders.append((curves, numbers.loc[:, numbers[:n].nunique() > 4]))
% elif choice == "steps"
# Each number also becomes a row of ramps, one for each slice of its distribution.
STEPS = {{ profile.steps }}
ramps = FunctionTransformer(
    lambda rank: np.hstack([np.clip(rank * STEPS - i, 0, 1, dtype=np.float32) - 0.5 for i in range(STEPS)])
)
encoders.append((make_pipeline(SimpleImputer(), ranks, ramps), numbers.loc[:, numbers[:n].nunique() > 2]))
% endif
% endif
""",
        lambda p, choice: (1e-6 if choice in ("splines", "steps") else 1e-7) * len(p.numbers),
    ),
}
