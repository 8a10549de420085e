"""The library's functions, called as the modules that they are."""

import numpy as np
import pytest
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import ExtraTreesClassifier, RandomForestRegressor

from openmle_evo.proposers.recipes.library.features import categories
from openmle_evo.proposers.recipes.library.models import discriminant, forest, kernel, network


def differences(loss, values, step):
    """The gradient of `loss()` with respect to an array that it reads, by central differences."""
    found = np.zeros(values.shape)
    for at in np.ndindex(values.shape):
        values[at] += step
        above = loss()
        values[at] -= 2 * step
        found[at] = (above - loss()) / (2 * step)
        values[at] += step
    return found


@pytest.mark.parametrize("regression", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
def test_the_networks_gradients_are_those_of_its_loss(monkeypatch, regression, weighted):
    monkeypatch.setattr(network, "REGRESSION", regression)
    monkeypatch.setattr(network, "WEIGHT", "w" * weighted)
    random = np.random.default_rng(0)
    net = [random.normal(size=shape) for shape in [3, (3, 4), 4, (4, 4), 4, (4, 2), 2]]
    X, wanted = random.normal(size=(6, 3)), np.eye(2)[random.integers(2, size=6)]
    masks, weight = (random.random((2, 6, 4)) > 0.3) / 0.7, random.random(6) ** weighted

    def loss():
        output = network.forward(net, X, masks)[0]
        losses = (output - wanted) ** 2 / 2 if regression else -wanted * np.log(output)
        return np.mean(losses.sum(axis=1) * weight)

    for part, gradient in zip(net, network.gradients(net, X, wanted, masks, weight), strict=True):
        assert gradient == pytest.approx(differences(loss, part, 1e-5), abs=1e-6)


@pytest.mark.parametrize("weighted", [True, False])
def test_the_kernels_gradient_is_that_of_its_likelihood(monkeypatch, weighted):
    monkeypatch.setattr(kernel, "WEIGHT", "w" * weighted)
    random = np.random.default_rng(0)
    X, wanted, weight = random.normal(size=(12, 3)), random.normal(size=(12, 2)), 0.5 + random.random(12)
    logs = random.normal(-0.5, 0.3, (2, 5))

    def likelihood():
        settings = np.exp(logs)
        covariance = kernel.with_noise(next(kernel.covariances(settings, X, X)), settings, weight)
        return -np.vdot(wanted, np.linalg.solve(covariance, wanted)) / 2 - np.linalg.slogdet(covariance)[1]

    expected = differences(likelihood, logs, 1e-2)
    assert kernel.gradient(np.exp(logs), X, wanted, weight) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("regression", [True, False])
def test_a_flattened_forest_predicts_as_scikit_learns_does(monkeypatch, regression):
    monkeypatch.setattr(forest, "REGRESSION", regression)
    X = np.random.default_rng(0).normal(size=(1300, 3)).astype(np.float32)
    X[:, 2] = 1000 + X[:, 2] / 5000  # Neighbouring floats, between which a rounded cut would fall wrongly.
    y = np.digitize(X[:, 0], [-1, 1]) + (X[:, 2] > 1000)
    fitted = (RandomForestRegressor if regression else ExtraTreesClassifier)(5).fit(X[:200], y[:200])
    expected = fitted.predict(X) if regression else fitted.predict_proba(X)
    flat = forest.flatten([tree.tree_ for tree in fitted])
    assert forest.predict_model(flat, X) == pytest.approx(expected, abs=1e-6)


def test_unseen_values_get_the_codes_between_their_neighbours():
    learnt = {}
    categories.ordinal_codes([np.array(["d", "b", "d"], object), np.array([np.nan, 2, 2])], learnt, True)
    asked = [np.array([*"abcde"], object), np.array([1, 2, 3, np.nan, np.nan])]
    assert np.array_equal(categories.ordinal_codes(asked, learnt, False), [[0, 1, 2, 3, 4], [0, 1, 2, 3, 3]])


def test_a_training_rows_target_mean_never_holds_its_own_label(monkeypatch):
    monkeypatch.setattr(categories, "RECIPE", {"categories": "target"})
    goal, learnt = np.random.default_rng(0).normal(size=(40, 1)), {}
    codes = categories.ordinal_codes([np.arange(40.0)], learnt, True)
    assert not categories.target_means(codes, learnt, True, goal, np.ones(40))[0].any()
    later = categories.target_means(codes, learnt, False, goal, np.ones(40))[0]
    assert np.corrcoef(later[:, 0], goal[:, 0])[0, 1] > 0.99


def test_a_groups_mean_comes_from_its_training_rows_if_it_has_enough():
    values, shops, learnt = np.arange(8.0)[:, None], [np.array([*"aaaaabbc"], object)], {}
    categories.group_means(values, shops, learnt, True, values, np.ones(8))
    found = categories.group_means(values[5:], [np.array([*"abz"], object)], learnt, False, None, None)
    assert np.array_equal(np.hstack(found), [[2, 3], [np.nan] * 2, [np.nan] * 2], equal_nan=True)


def test_weighted_discriminants_are_scikit_learns_on_repeated_rows(monkeypatch):
    monkeypatch.setattr(discriminant, "WEIGHT", "w")
    random = np.random.default_rng(0)
    X, y, weight = random.normal(size=(40, 5)), np.arange(40) % 4, random.integers(1, 4, 40)
    for shrinkage, found in zip(
        discriminant.SHRINKAGES, discriminant.discriminants(X, y, weight), strict=True
    ):
        theirs = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=shrinkage)
        theirs.fit(X.repeat(weight, axis=0), y.repeat(weight))
        assert found[0] == pytest.approx(theirs.coef_, abs=1e-4)
        assert found[1] == pytest.approx(theirs.intercept_ - np.log(theirs.priors_), abs=1e-4)
