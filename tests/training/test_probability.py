"""`probability=True`."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.exceptions import NotFittedError
from sklearn.metrics import log_loss

import widemargin as wm
from tests.truth import col, naive_kernel, noisy_classes
from widemargin.core.arrays import Floats
from widemargin.core.jit import compiled
from widemargin.prediction.probabilities import probabilities
from widemargin.training import calibration, platt
from widemargin.training.calibration import LabelledClasses


@compiled
def _fit_sigmoid(f: Floats, split: int, weights: Floats):
    return platt.fit_sigmoid(f, split, weights)


def fit_sigmoid(f, positive, weights):
    order = np.argsort(~positive, kind="stable")
    return _fit_sigmoid(f[order] + 0.0, positive.sum(), weights[order] + 0.0)


def logistic_data(seed, rows, offset=0.0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 2))
    truth = expit(2 * X[:, 0] + offset)
    return X, (rng.random(rows) < truth).astype(int), truth


@pytest.mark.parametrize(
    "model",
    [
        wm.SVC(),
        wm.SVC(class_weight="balanced"),
        wm.SVC(kernel="linear"),
        wm.NuSVC(nu=0.7, class_weight="balanced"),
    ],
    ids=repr,
)
def test_probabilities_are_near_the_true_ones_with_or_without_class_weights(model):
    (X, y, _), (new, labels, truth) = logistic_data(0, 3000, -1.5), logistic_data(1, 3000, -1.5)
    p = model.set_params(probability=True, random_state=0).fit(X, y).predict_proba(new)
    assert log_loss(labels, p) < 1.2 * log_loss(labels, truth)
    assert p[:, 1].mean() == pytest.approx(truth.mean(), abs=0.02)
    np.testing.assert_allclose(model.predict_log_proba(new), np.log(p))


@pytest.mark.parametrize(
    "options",
    [{"C": 3}, {"C": 1e4, "gamma": 0.01}, {"C": np.inf, "gamma": 5}, {"kernel": "linear"}],
    ids=str,
)
@pytest.mark.parametrize("features", [4, 130])
def test_the_sigmoid_is_that_of_folds_fitted_from_scratch(options, features):
    X, y = noisy_classes(0, 700, features)
    options = {"gamma": 1 / features, **options}
    model = wm.SVC(probability=True, random_state=3, **options).fit(X, y)
    folds = calibration.stratified_folds(
        np.arange(700), LabelledClasses(y, [0, 1], np.ones(700)), np.random.RandomState(3)
    )
    f = np.empty(700)
    for held in folds == np.arange(5)[:, None]:
        f[held] = wm.SVC(**options).fit(X[~held], y[~held]).decision_function(X[held])
    expected = fit_sigmoid(-f, y == 0, np.ones(700))
    if np.ptp(f) > 0.1:
        assert (model.probA_[0], model.probB_[0]) == pytest.approx(expected, abs=0.01)
    np.testing.assert_array_equal(model.dual_coef_, wm.SVC(**options).fit(X, y).dual_coef_)


@pytest.mark.parametrize("seed", range(5))
def test_the_sigmoid_minimises_platts_loss(seed):
    rng = np.random.default_rng(seed)
    positive, weights = rng.random(60) < 0.3, rng.integers(1, 4, 60).astype(float)
    f = (positive * 2.0**seed + rng.normal(size=60)) * 10.0 ** (seed - 2)
    ones, zeros = weights[positive].sum(), weights[~positive].sum()
    targets = np.where(positive, (ones + 1) / (ones + 2), 1 / (zeros + 2))

    def loss(u):
        z = u[0] * f + u[1]
        return weights @ (targets * np.logaddexp(0, z) + (1 - targets) * np.logaddexp(0, -z))

    best = minimize(loss, [0, 0], method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-12})
    assert loss(fit_sigmoid(f, positive, weights)) <= best.fun + 1e-8


def test_coupling_recovers_probabilities_from_their_pairwise_odds():
    p = np.random.default_rng(0).dirichlet(np.full(5, 3), 50)
    i, j = np.triu_indices(5, 1)
    np.testing.assert_allclose(
        probabilities(np.log(p[:, i] / p[:, j]), -np.ones(10), np.zeros(10), 5), p, atol=3e-3
    )


@pytest.mark.parametrize("seed", range(20))
def test_on_noise_a_probability_never_falls_as_f_rises(seed):
    X, y = np.random.default_rng(seed).normal(size=(24, 3)), np.arange(24) % 2
    model = wm.SVC(probability=True, random_state=seed).fit(X, y)
    assert (np.diff(model.predict_proba(X)[np.argsort(model.decision_function(X)), 1]) >= 0).all()


@pytest.mark.parametrize("model", [wm.SVC(), wm.SVC(kernel="linear"), wm.NuSVC(nu=0.3)], ids=repr)
def test_a_class_too_small_to_cross_validate(model):
    X, y = col(0, 1, 2, 3, 9), [0, 0, 0, 0, 1]
    with pytest.warns(UserWarning, match="Too small to cross-validate"):
        p = model.set_params(probability=True).fit(X, y).predict_proba(X)[:, 1]
    assert (np.diff(p[np.argsort(model.decision_function(X))]) >= 0).all()
    assert p[:4].max() < 0.5 < p[4]


@pytest.mark.parametrize(
    "kernel", ["rbf", "precomputed", lambda A, B: naive_kernel("rbf", A, B, 5)]
)
def test_copies_of_a_row_stay_in_one_fold(kernel):
    X, y = np.tile(np.random.default_rng(0).normal(size=(80, 5)), (4, 1)), np.arange(320) % 2
    X = naive_kernel("rbf", X, X, 5) if kernel == "precomputed" else X
    model = wm.SVC(kernel=kernel, gamma=5, probability=True, random_state=0).fit(X, y)
    with model._hold(X) as data:
        groups = data.kernel_source(model._kernel()).duplicate_groups(320)
    np.testing.assert_array_equal(groups, np.arange(320) % 80)
    folds = calibration.stratified_folds(
        groups, LabelledClasses(y, [0, 1], np.ones(320)), np.random.RandomState(0)
    )
    np.testing.assert_array_equal(folds, np.tile(folds[:80], 4))
    assert np.bincount(2 * folds + y).tolist() == [32] * 10


def test_the_seed_decides_the_folds_and_threads_do_not():
    X, y = noisy_classes(0, 2500, classes=4)
    one, same, other = (
        wm.SVC(probability=True, random_state=s, n_jobs=n).fit(X, y)
        for s, n in ((0, 1), (0, 3), (1, 1))
    )
    np.testing.assert_array_equal(one.predict_proba(X), same.predict_proba(X))
    assert not np.array_equal(one.probA_, other.probA_)
    np.testing.assert_allclose(one.predict_proba(X).sum(axis=1), 1)
    assert np.mean(one.predict_proba(X).argmax(axis=1) == one.predict(X)) > 0.93


def test_a_class_without_weight_is_improbable():
    X, y = noisy_classes(0, 90, classes=3)
    assert wm.SVC(probability=True).fit(X, y, 1.0 * (y != 1)).predict_proba(X)[:, 1].max() < 0.01


def test_probabilities_must_be_asked_for_before_the_fit():
    X, y = noisy_classes(0, 40)
    model = wm.SVC().fit(X, y)
    assert not hasattr(model, "predict_proba")
    with pytest.raises(NotFittedError, match="probability=False"):
        model.set_params(probability=True).predict_proba(X)
