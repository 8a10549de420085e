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
% if rows < task.rows
train = train.sample(min(len(train), {{ rows }}), ignore_index=True)  # as many as there is time for
% endif
n = len(train)

% if profile.regression
y = train[{{ targets | code }}].to_numpy(float)
% if decisions.target != "plain"
floor = np.minimum(y.min(axis=0), 0)
y = np.{{ ("log1p" if decisions.target == "log" else "sqrt") | code }}(y - floor)
% endif
centre, spread = y.mean(axis=0), y.std(axis=0) + 1e-30
y = (y - centre) / spread
% elif single_class
y, classes = pd.factorize(train[TARGET], sort=True)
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
% set labels = ", y" if targets == "TARGET" else ""
X = [encoder.fit_transform(part[:n]{{ labels | code }}) for encoder, part in encoders]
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
importance = probe.fit(X[:5000], goal[:5000].squeeze()).feature_importances_
stretch = ((importance + 1e-6) ** {{ decisions.relevance }} / (X.std(axis=0) + 0.2)).astype(np.float32)
X, X_test = X * stretch, X_test * stretch
% endif


def fit_predict(y):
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
chances = fit_predict(y) if len(classes) > 1 else np.ones(len(test))
chances = pd.DataFrame(chances, columns=classes, dtype=float)
% if task.form == "probability"
# A class that these training rows lack keeps a small chance.
chances = chances.reindex(columns=CLASSES, fill_value=0.5 / n) + 1e-6
% if task.kind == "binary"
prediction = (chances[CLASSES[-1]] / chances.sum(axis=1)).to_numpy()
% else
prediction = chances.div(chances.sum(axis=1), axis=0).to_numpy()
% endif
% elif decisions.get("ordered")
# The classes are grades: hand them out by expected grade, in the shares seen in training.
grades = train[TARGET].map(CLASSES.index).to_numpy()
expected = chances @ classes.map(CLASSES.index).to_numpy(float)
prediction = np.take(CLASSES, np.quantile(grades, expected.rank(pct=True), method="nearest"))
% elif decisions.get("balance")
prediction = (chances / np.bincount(y) ** {{ decisions.balance }}).idxmax(axis=1).to_numpy()
% else
prediction = chances.idxmax(axis=1).to_numpy()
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


def look_up(known, asked, key, target):
    """The commonest answer for each key. An unseen key is copied, or gets the commonest answer of all."""
    counts = known.value_counts([key, target]).index.to_frame(index=False)
    usual = counts.drop_duplicates(key).set_index(key)[target]
    copied = (known[key] == known[target]).mean() > {{ decisions.copy_above }}
    return asked[key].map(usual).fillna(asked[key] if copied else known[target].mode()[0])


sample = train.sample(min(len(train), 100_000), random_state=0)
known, check = sample[len(sample) // 5 :], sample[: len(sample) // 5]
submission = test[[ID]].copy()
for target, output in zip(TARGETS, {{ task.outputs | list }}):
    key = max(test.columns, key=lambda key: (look_up(known, check, key, target) == check[target]).sum())
    submission[output] = look_up(train, test, key, target)
submission.to_csv("submission.csv", index=False, quoting=QUOTE_ALL)
'''

IMPORTS = {
    "collections": "defaultdict",
    "csv": "QUOTE_ALL",
    "itertools": "combinations pairwise",
    "pathlib": "Path",
    "PIL": "Image",
    "scipy": "linalg sparse",
    "scipy.io": "wavfile",
    "scipy.signal": "spectrogram",
    "scipy.special": "softmax",
    "sklearn.ensemble": "ExtraTreesClassifier ExtraTreesRegressor "
    "RandomForestClassifier RandomForestRegressor",
    "sklearn.feature_extraction.text": "TfidfVectorizer",
    "sklearn.impute": "SimpleImputer",
    "sklearn.linear_model": "LogisticRegression Ridge RidgeCV",
    "sklearn.model_selection": "KFold cross_val_predict",
    "sklearn.naive_bayes": "MultinomialNB",
    "sklearn.neighbors": "KNeighborsClassifier KNeighborsRegressor",
    "sklearn.pipeline": "make_pipeline",
    "sklearn.preprocessing": "FunctionTransformer OneHotEncoder QuantileTransformer SplineTransformer "
    "StandardScaler TargetEncoder",
    "sklearn.utils.extmath": "randomized_svd",
    "threadpoolctl": "threadpool_limits",
    "transformers": "AutoModel AutoTokenizer",
}
"""The names that a program may use, by module. It imports only those that it does."""

MODULES = {
    "lgb": "lightgbm as lgb",
    "np": "numpy as np",
    "pd": "pandas as pd",
    "soundfile": "soundfile",
    "timm": "timm",
    "torch": "torch",
}
