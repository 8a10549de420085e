"""The code that turns probabilities into labels, by thresholds fitted on out-of-fold predictions.

Those come from the rows that a family holds out in any case, so the fit costs little. No threshold is taken
from the test rows.
"""

TUNED = "tuned"
TUNABLE = ("balanced_accuracy", "f1", "f1_macro", "f1_micro", "f1_weighted")
"""The metrics that a program computes for itself."""

LABELS = '''
% if not decisions.get("ordered")
def score(truth, guess, weight):
    """The metric, {{ task.metric | code }}, from the weighted counts of each class."""
    size = {{ ("len(classes)" if task.kind == "multiclass" else "2") | code }}
    hits, actual = np.bincount(truth, weight * (guess == truth), size), np.bincount(truth, weight, size)
    % if task.metric == "balanced_accuracy"
    return np.mean(hits / (actual + 1e-12))
    % else
    f1 = 2 * hits / (actual + np.bincount(guess, weight, size) + 1e-12)
    % if task.kind == "multilabel" or (task.kind == "binary" and task.metric == "f1")
    return f1[1]
    % else
    return {{ ("f1 @ actual / actual.sum()" if task.metric == "f1_weighted" else "f1.mean()") | code }}
    % endif
    % endif


def best(candidates, scores):
    """Find the peak after smoothing, since a lone one is luck. Of ties, take the middle."""
    scores = gaussian_filter1d(scores, 3, mode="nearest")
    return np.median(candidates[scores > scores.max() - 1e-9])


% if task.kind != "multiclass"
def best_threshold(truth, held_out, weight):
    known = ~np.isnan(held_out)
    truth, held_out, weight = truth[known], held_out[known], weight[known]
    if len(np.unique(truth)) < 2:
        return 0.5
    thresholds = expit(np.linspace(*logit(np.clip([held_out.min(), held_out.max()], 1e-4, 1 - 1e-4)), 80))
    return best(thresholds, [score(truth, held_out >= threshold, weight) for threshold in thresholds])


% endif
% endif
weight = {{ ("sample_weight" if task.sample_weight else "np.ones(n)") | code }}
% if task.kind == "multilabel"
probabilities, held_out = np.tile(y[0], (len(test), 1)).astype(float), y.astype(float)
for label in np.flatnonzero(y.std(axis=0)):
    probabilities[:, label], held_out[:, label] = (both[:, 1] for both in fit_predict(y[:, label]))
% if task.metric == "f1_micro"
threshold = best_threshold(y, held_out, np.broadcast_to(weight[:, None], y.shape))
% else
threshold = [best_threshold(truth, column, weight) for truth, column in zip(y.T, held_out.T)]
% endif
prediction = np.where(probabilities >= threshold, {{ task.classes[-1] }}, {{ task.classes[0] }})
% else
if len(classes) == 1:
    guess = np.zeros(len(test), int)
else:
    probabilities, held_out = fit_predict(y)
    % if decisions.get("ordered")
    # The classes are grades: cut the expected grade so that held-out rows get the shares seen in training.
    grades, known = classes.map(CLASSES.index).to_numpy(float), ~np.isnan(held_out[:, 0])
    shares = (np.bincount(y, weight).cumsum() / weight.sum())[:-1].clip(0, 1)
    cuts = np.quantile(held_out[known] @ grades, shares, weights=weight[known], method="inverted_cdf")
    guess = np.searchsorted(cuts + 1e-6, probabilities @ grades)
    % elif task.kind == "binary"
    guess = (probabilities[:, 1] >= best_threshold(y, held_out[:, 1], weight)).astype(int)
    % else
    # Favour the rare classes as much as pays on the held-out rows.
    counts, known, powers = np.bincount(y, weight), ~np.isnan(held_out[:, 0]), np.linspace(-0.25, 1.5, 36)
    truth, held_out, weight = y[known], held_out[known], weight[known]
    scores = [score(truth, (held_out / counts**power).argmax(axis=1), weight) for power in powers]
    guess = (probabilities / counts ** best(powers, scores)).argmax(axis=1)
    % endif
prediction = classes[guess].to_numpy()
% endif
'''
