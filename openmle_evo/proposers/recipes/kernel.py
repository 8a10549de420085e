"""The code of the kernel family: a Gaussian process that learns how much each column counts.

It is written in NumPy because scikit-learn's keeps a matrix of every pair of rows for each column, and learns
from all rows at once. Here a step looks at one small batch, so learning costs the same on any table.
"""

KERNEL = '''
% if decisions.get("trend")
# Kernels alone would guess the mean far from the training rows.
trend = Ridge(n / 300).fit(X, y{{ weights }})
wanted = (y - trend.predict(X))[:, None]
% else
wanted = {{ wanted | code }}
% endif
% if task.sample_weight
middle = np.average(wanted, axis=0, weights=sample_weight)
noisiness = (1 / sample_weight).clip(max=1e4).astype(np.float32)  # a light row is fitted loosely
% else
middle = wanted.mean(axis=0)
% endif
unit = wanted.std() + 1e-9
wanted = ((wanted - middle) / unit).astype(np.float32)
kernels = {{ decisions.kernels }}
iterations = {{ iterations }}
batch_size = 320
learning_rate = 0.3
weight_decay = {{ decisions.weight_decay }}
nearby = {{ decisions.nearby }}
region_rows = {{ region }}
refit_rows = {{ rows }}
random = np.random.default_rng(SEED)

def matern(rows, others):
    """Matern-3/2 kernel, and the term used in its gradient."""
    rows, others = rows.astype(float), others.astype(float)
    squares = rows @ (-2 * others.T) + (rows**2).sum(axis=1)[:, None] + (others**2).sum(axis=1)
    distance = np.sqrt(squares.astype(np.float32).clip(0, 400))
    fading = np.exp(-distance)
    return (1 + distance) * fading, fading

% set of_rows = (", rows" if task.sample_weight else "") | code
def with_noise(covariance, settings{{ of_rows }}):
    """A kernel's hyperparameters are its variance, its noise, and a length scale for each column."""
    height, noise = settings[:, :2].sum(axis=0)
    % if task.sample_weight
    noise = noise * noisiness[rows]
    % endif
    covariance.flat[:: len(covariance) + 1] += noise + 2e-7 * len(covariance) * height
    return covariance

def gradient(settings, rows):
    """Gradient of the log marginal likelihood with respect to the log hyperparameters."""
    views = [X[rows] * own[2:] for own in settings]
    alikes, fadings = zip(*(matern(view, view) for view in views))
    covariance = with_noise(np.tensordot(settings[:, 0], alikes, 1), settings{{ of_rows }})
    inverse = linalg.inv(covariance, assume_a="pos")
    weights = inverse @ wanted[rows]
    pull, found = weights @ weights.T / wanted.shape[1] - inverse, []
    by_noise = {{ ("pull.diagonal() @ noisiness[rows]" if task.sample_weight else "pull.trace()") | code }}
    for own, view, alike, fading in zip(settings, views, alikes, fadings):
        slope = pull * fading
        by_scale = 2 * (view * (slope @ view - slope.sum(axis=1)[:, None] * view)).sum(axis=0)
        found.append([own[0] * np.vdot(pull, alike), own[1] * by_noise, *own[0] * by_scale])
    return np.array(found)

def some_rows(distances, count):
    """Training rows for a region: the nearest for detail, and a sample of the rest for trends."""
    order, near = np.argsort(distances), int(count * nearby)
    return np.concatenate([order[:near], random.permutation(order[near:])[: count - near]])

# The kernels start with different reaches, and come to attend to different columns.
reaches = np.linspace(-1, 1, kernels) - np.log(X.var(axis=0).sum() + 1e-6) / 2
start = random.normal(reaches[:, None], 0.7, (kernels, X.shape[1]))
start = np.hstack([np.log([[1 / kernels, 0.2 / kernels]] * kernels), start]).astype(np.float32)
logs, mean, square = start.copy(), 0, 0
for step in range(iterations):
    scales = np.exp(logs[:, 2:].max(axis=0) + 2 * random.standard_normal(X.shape[1], np.float32))
    rows = some_rows(np.square(X - X[random.integers(n)]) @ scales**2, batch_size)
    climb = gradient(np.exp(logs), rows) - weight_decay * (logs - start)
    mean += 0.3 * (climb - mean)
    square += max(0.1, 1 / (step + 1)) * (climb**2 - square)
    logs += learning_rate * min(1, 2 - 2 * step / iterations) * mean / (np.sqrt(square) + 0.1)
settings = np.exp(logs)

def covariances(rows, others):
    for chunk in np.array_split(rows, len(rows) // 128 + 1):
        yield sum(own[0] * matern(chunk * own[2:], others * own[2:])[0] for own in settings)

def regions(rows, asked):
    """Halve along the main axis until the training rows fit among the nearby. Test rows only follow."""
    if refit_rows < 2 * region_rows or len(rows) <= region_rows * nearby:
        return [(rows, asked)]
    some = points[random.choice(rows, 1000)]
    axis = randomized_svd(some - some.mean(axis=0), 1)[2][0]
    places = (points[rows] * axis).sum(axis=1)
    low, high = np.array_split(rows[np.argsort(places)], 2)
    above = (points[asked] * axis).sum(axis=1) > np.median(places)
    return regions(low, asked[~above]) + regions(high, asked[above])

points = np.vstack([X, X_test])
points *= np.sqrt(settings[:, 0] @ settings[:, 2:].clip(0, 5) ** 2)
scores = np.zeros((len(points), wanted.shape[1]), np.float32)
for own_rows, asked in regions(np.arange(n), np.arange(n, len(points))):
    distances = np.square(points[:n] - points[own_rows].mean(axis=0)).sum(axis=1)
    distances[own_rows] = -1
    rows = some_rows(distances, max(region_rows, len(own_rows)))
    covariance = with_noise(np.vstack(list(covariances(X[rows], X[rows]))), settings{{ of_rows }})
    % if profile.regression
    weights = linalg.cho_solve(linalg.cho_factor(covariance.T, overwrite_a=True), wanted[rows])
    % else
    inverse = linalg.inv(covariance, assume_a="pos")
    weights = inverse @ wanted[rows]
    left_out = wanted[rows] - weights / inverse.diagonal()[:, None]
    scores[rows[distances[rows] < 0]] = left_out[distances[rows] < 0]
    % endif
    scores[asked] = np.vstack([part @ weights for part in covariances(X_test[asked - n], X[rows])])
% if decisions.get("trend")
return trend.predict(X_test) + middle + unit * scores[n:, 0]
% elif profile.regression
return middle + unit * scores[n:, 0]
% else
# Each training row's score is what it would have been had the row been left out.
scores = np.hstack([scores, 0.6 * points / np.sqrt(points[:n].var(axis=0).sum() + 1e-9)])
model = LogisticRegression(C=3.0, max_iter=60).fit(scores[:n], y{{ weights }})
% if tuned
held_out[:] = model.predict_proba(scores[:n])
% endif
return model.predict_proba(scores[n:]){{ and_held_out }}
% endif
'''
