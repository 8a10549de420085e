"""The parts of a program around its feature blocks and model."""

PROGRAM = """
SEED = {{ seed }}
ID = {{ task.id }}
% if profile.targets > 1 or task.kind == "multilabel"
TARGETS = {{ task.targets | list }}
% set targets = "TARGETS"
% else
TARGET = {{ task.targets[0] }}
% set targets = "TARGET"
% endif
% if task.sample_weight
WEIGHT = {{ task.sample_weight }}
% endif
% if single_class
CLASSES = {{ task.classes | list }}
% endif
% for name, columns in lists.items()
{{ name | code }} = {{ columns }}
% endfor

np.random.seed(SEED)
% if one_thread
threadpool_limits(1)  # in steps this small, threads cost more than they save
% endif
% if wide
NUMBERS = pd.read_csv("input/test.csv", nrows=0).columns.drop({{ wide }}).tolist()
% endif
types = defaultdict(lambda: str{{ (", dict.fromkeys(NUMBERS, float)" if profile.numbers else "") | code }})
train = pd.read_csv("input/train.csv", dtype=types, keep_default_na=False, na_values=[""])
test = pd.read_csv("input/test.csv", dtype=types, keep_default_na=False, na_values=[""])
% if task.sample_weight
train = train[train[WEIGHT].astype(float) > 0].reset_index(drop=True)
% endif
% if rows < task.rows and profile.regression
train = train.sample(min(len(train), {{ rows }}), ignore_index=True)  # as many as there is time for
% elif rows < task.rows
# As many rows as there is time for: three of each class, and the rest in proportion.
% if single_class
strata = train[TARGET].sample(frac=1)
% else
present = train[TARGETS].sample(frac=1) == {{ task.classes[-1] }}
strata = (present / (present.sum() + 1)).assign(**{ID: 1e-12}).idxmax(axis=1)  # each row's rarest label
% endif
turn = (strata.groupby(strata).cumcount() - 2) / strata.map(strata.value_counts())
train = train[turn.rank(method="first").sort_index() <= min(len(train), {{ rows }})].reset_index(drop=True)
% endif
n = len(train)
% if task.sample_weight
sample_weight = train[WEIGHT].astype(float).to_numpy()
sample_weight = sample_weight / sample_weight.mean()
% endif

% if profile.regression
y = train[{{ targets | code }}].to_numpy(float)
% if decisions.target != "plain"
floor = np.minimum(y.min(axis=0), 0)
y = np.{{ ("log1p" if decisions.target == "log" else "sqrt") | code }}(y - floor)
% endif
centre, spread = y.mean(axis=0), y.std(axis=0) + 1e-30
y = (y - centre) / spread
% elif single_class
y, classes = pd.factorize(pd.Index(CLASSES).get_indexer(train[TARGET]), sort=True)
classes = pd.Index(CLASSES)[classes]  # those that these training rows have
% else
y = (train[TARGETS] == {{ task.classes[-1] }}).to_numpy(int)
% endif
% if needs_goal
% if not single_class
goal = y.reshape(n, -1).astype(np.float32)
% elif profile.classes > 1
goal = np.eye(len(classes), dtype=np.float32)[y]
% else
goal = y[:, None].astype(np.float32)
% endif
% endif

# Features, for the training rows and then the test rows
table = pd.concat([train[test.columns], test], ignore_index=True)
% if large
train, test = train.drop(columns=test.columns), test[[ID]].copy()
% endif
numbers = {{ ("table[NUMBERS].copy()" if profile.numbers else "table[[]].assign(constant=0.0)") | code }}
% if has_categories
categories = table[{{ ("CATEGORIES" if profile.categories else "[]") | code }}].copy()
% endif
encoders = []
% if features
{{ features | code }}
% endif

# Encoders learn from the training rows alone
{{ encoders | code }}

encoders = [(encoder, part) for encoder, part in encoders if part.shape[1]]
% set and_y = ", y" if targets == "TARGET" else ""
X = [encoder.fit_transform(part[:n]{{ and_y | code }}) for encoder, part in encoders]
X_test = [encoder.transform(part[n:]) for encoder, part in encoders]
% if large
del table, numbers, encoders  # make room
% endif
% if sparse
X = sparse.hstack([sparse.csr_array(part, dtype=np.float32) for part in X], "csr")
X_test = sparse.hstack([sparse.csr_array(part, dtype=np.float32) for part in X_test], "csr")
% else
X = np.hstack(X, dtype=np.float32)
X_test = np.hstack(X_test, dtype=np.float32)
% endif
% if view not in TREES and not sparse
X_test.clip(X.min(axis=0) - 1, X.max(axis=0) + 1, out=X_test)  # no wild guesses from a wild value
% endif
% if decisions.get("relevance")
# Distance counts for more along the columns that a quick forest finds useful.
% set share = [0.5, (40 / profile.inputs) | round(3, "ceil")] | min
probe = ExtraTreesRegressor(20, min_samples_leaf=5, max_features={{ share }})
probe.fit(X[:5000], goal[:5000].squeeze(){{ (weights ~ "[:5000]" if weights else "") | code }})
importance = probe.feature_importances_
stretch = ((importance + 1e-6) ** {{ decisions.relevance }} / (X.std(axis=0) + 0.2)).astype(np.float32)
X, X_test = X * stretch, X_test * stretch
% endif


def fit_predict(y):
% if tuned
    held_out = np.full((n, y.max() + 1), np.nan)
% endif
{{ model | indent(4, first=True) | code }}


% if profile.regression
% if targets == "TARGET"
prediction = fit_predict(y)
% else
prediction = np.column_stack([fit_predict(column) for column in y.T])
% endif
% if decisions.target == "plain"
prediction = prediction * spread + centre
% else
prediction = prediction.clip(y.min(axis=0), y.max(axis=0)) * spread + centre
prediction = np.{{ ("expm1" if decisions.target == "log" else "square") | code }}(prediction) + floor
% endif
% elif tuned
{{ labels | code }}
% elif not single_class
prediction = np.column_stack(
    [fit_predict(column)[:, 1] if column.std() else np.full(len(test), column[0]) for column in y.T]
)
% if task.form == "label"
prediction = np.where(prediction > {{ decisions.threshold }}, {{ task.classes[-1] }}, {{ task.classes[0] }})
% else
prediction = prediction.clip(1e-5, 1 - 1e-5)
% endif
% else
probabilities = fit_predict(y) if len(classes) > 1 else np.ones(len(test))
probabilities = pd.DataFrame(probabilities, columns=classes, dtype=float)
% if task.form == "probability"
# A class that these training rows lack keeps a small chance.
probabilities = probabilities.reindex(columns=CLASSES, fill_value=0.5 / n) + 1e-6
% if task.kind == "binary"
prediction = (probabilities[CLASSES[-1]] / probabilities.sum(axis=1)).to_numpy()
% else
prediction = probabilities.div(probabilities.sum(axis=1), axis=0).to_numpy()
% endif
% elif decisions.get("balance")
class_sizes = np.bincount(y{{ and_weights }})
prediction = (probabilities / class_sizes ** {{ decisions.balance }}).idxmax(axis=1).to_numpy()
% else
prediction = probabilities.idxmax(axis=1).to_numpy()
% endif
% endif
submission = pd.DataFrame(prediction, columns={{ outputs | code }})
submission.insert(0, ID, test[ID])
submission.to_csv("submission.csv", index=False)
"""

LOOKUP = '''
ID = {{ task.id }}
TARGETS = {{ task.targets | list }}

train = pd.read_csv("input/train.csv", dtype=str, keep_default_na=False)
test = pd.read_csv("input/test.csv", dtype=str, keep_default_na=False)
% if task.sample_weight
weight = train[{{ task.sample_weight }}].astype(float)
% endif


def look_up(known, asked, key, target):
    """The commonest answer for each key. An unseen key is copied, or gets the commonest answer of all."""
    % if task.sample_weight
    counts = weight[known.index].groupby([known[key], known[target]]).sum().sort_values(ascending=False)
    commonest = counts.groupby(level=1).sum().idxmax()
    % else
    counts, commonest = known.value_counts([key, target]), known[target].mode()[0]
    % endif
    usual = counts.index.to_frame(index=False).drop_duplicates(key).set_index(key)[target]
    copied = (known[key] == known[target]).mean() > {{ decisions.copy_above }}
    return asked[key].map(usual).fillna(asked[key] if copied else commonest)


sample = train.sample(min(len(train), 100_000), random_state=0)
known, check = sample[len(sample) // 5 :], sample[: len(sample) // 5]
submission = test[[ID]].copy()
for target, output in zip(TARGETS, {{ task.outputs | list }}):
    right = pd.DataFrame({key: look_up(known, check, key, target) == check[target] for key in test})
    % if task.sample_weight
    right = right.mul(weight[check.index], axis=0)
    % endif
    key = right.sum().idxmax()
    submission[output] = look_up(train, test, key, target)
submission.to_csv("submission.csv", index=False, quoting=QUOTE_ALL)
'''

IMPORTS = {
    "collections": "defaultdict",
    "contextlib": "suppress",
    "csv": "QUOTE_ALL",
    "itertools": "chain combinations pairwise",
    "pathlib": "Path",
    "statistics": "mode",
    "PIL": "Image ImageOps",
    "scipy": "linalg sparse",
    "scipy.ndimage": "gaussian_filter1d",
    "scipy.signal": "spectrogram",
    "scipy.special": "expit logit softmax",
    "sklearn.ensemble": "ExtraTreesClassifier ExtraTreesRegressor "
    "RandomForestClassifier RandomForestRegressor",
    "sklearn.feature_extraction.text": "TfidfVectorizer",
    "sklearn.impute": "SimpleImputer",
    "sklearn.linear_model": "LogisticRegression Ridge RidgeCV",
    "sklearn.model_selection": "KFold cross_val_predict",
    "sklearn.naive_bayes": "MultinomialNB",
    "sklearn.neighbors": "NearestNeighbors",
    "sklearn.pipeline": "make_pipeline",
    "sklearn.preprocessing": "FunctionTransformer OneHotEncoder QuantileTransformer SplineTransformer "
    "StandardScaler TargetEncoder",
    "sklearn.utils.extmath": "randomized_svd",
    "threadpoolctl": "threadpool_limits",
    "transformers": "AutoModel AutoTokenizer",
}
"""The names that a program may use, by module. It imports only those that it does."""

MODULES = {
    "av": "av",
    "lgb": "lightgbm as lgb",
    "np": "numpy as np",
    "pd": "pandas as pd",
    "timm": "timm",
    "torch": "torch",
}
