"""Each formulation against Clarabel, on seeded small problems with weights."""

import numpy as np
import pytest

import widemargin as wm
from tests.truth import dual_optimum, naive_kernel, noisy_classes, noisy_curve, svc_optimum

PARAMETERS = {"gamma": 0.4, "coef0": 1.0, "degree": 2}


def laplacian(A, B):
    return naive_kernel("laplacian", A, B, 0.4)


@pytest.fixture(params=["linear", "poly", "rbf", "laplacian", "precomputed", laplacian])
def kernel(request):
    return request.param


@pytest.fixture(params=range(4))
def seed(request):
    return request.param


def set_up(kernel, seed, X):
    """The model's options and input, the true K, the weights and a C."""
    rng = np.random.default_rng(seed)
    K = naive_kernel(
        kernel if kernel in ("linear", "poly", "rbf") else "laplacian", X, X, **PARAMETERS
    )
    options = {"kernel": kernel, "tol": 1e-8, **PARAMETERS}
    weights = rng.choice([0, 0.4, 1, 1, 3], len(X))
    return options, K if kernel == "precomputed" else X, K, weights, 10 ** rng.uniform(-2, 2)


def assert_optimum(model, expected, *data):
    for certificate in (model.certificate_, wm.verify(model, *data)):
        assert certificate.optimal
        assert certificate.dual == pytest.approx(expected, rel=1e-6, abs=1e-8)
        assert certificate.primal == pytest.approx(expected, rel=1e-6, abs=1e-7)


def test_svc(kernel, seed):
    X, y = noisy_classes(seed, 70)
    options, X, K, weights, C = set_up(kernel, seed, X)
    model = wm.SVC(C=C, class_weight={1: 2.5}, **options).fit(X, y, weights)
    assert_optimum(model, svc_optimum(K, 2.0 * y - 1, C * weights * (1 + 1.5 * y)), X, y, weights)


def test_objectives_add_up_over_class_pairs(kernel, seed):
    X, y = noisy_classes(seed, 60, classes=3)
    options, X, K, weights, C = set_up(kernel, seed, X)
    pairs = [(y != left_out, first) for left_out, first in [(2, 0), (1, 0), (0, 1)]]
    expected = sum(
        svc_optimum(K[both][:, both], np.where(y[both] == first, 1.0, -1.0), C * weights[both])
        for both, first in pairs
    )
    assert_optimum(wm.SVC(C=C, **options).fit(X, y, weights), expected, X, y, weights)


def test_hard_margin(kernel, seed):
    X, _ = noisy_classes(seed, 50)
    y = X @ [1, -1, 0.5, 0] > 0.2
    options, X, K, weights, _ = set_up(kernel, seed, X)
    model = wm.SVC(C=np.inf, **options).fit(X, y, weights)
    expected = svc_optimum(K, 2.0 * y - 1, np.where(weights > 0, np.inf, 0))
    assert_optimum(model, expected, X, y, weights)


def test_nu_svc_with_class_weights(kernel, seed):
    X, y = noisy_classes(seed, 70)
    options, X, K, weights, _ = set_up(kernel, seed, X)
    model = wm.NuSVC(nu=0.75, class_weight={0: 1.3}, **options).fit(X, y, weights)
    signs, limits = 2.0 * y - 1, weights * (1.3 - 0.3 * y)
    mass = 0.75 * limits.sum()
    value = dual_optimum(
        K * np.outer(signs, signs), 0 * signs, limits, [signs, signs**2], [0, mass]
    )[1]
    a = model.dual_coef_[0] * mass / np.abs(model.dual_coef_).sum()
    assert a @ K[model.support_][:, model.support_] @ a / 2 == pytest.approx(-value, rel=1e-6)
    assert_optimum(model, model.certificate_.dual, X, y, weights)


def tube_optimum(K, y, epsilon, limits, total=None):
    signs, twice = np.repeat([1.0, -1.0], len(y)), np.block([[K, -K], [-K, K]])
    p = signs * np.tile(y, 2) - epsilon
    return dual_optimum(twice, p, np.tile(limits, 2), [signs], [0], total)[1]


@pytest.mark.parametrize("epsilon", [0, 0.3])
def test_svr(kernel, seed, epsilon):
    X, y = noisy_curve(seed, 50)
    options, X, K, weights, C = set_up(kernel, seed, X)
    model = wm.SVR(C=C, epsilon=epsilon, **options).fit(X, y, weights)
    assert_optimum(model, tube_optimum(K, y, epsilon, C * weights), X, y, weights)


@pytest.mark.parametrize("nu", [0.3, 0.95])
def test_nu_svr(kernel, seed, nu):
    X, y = noisy_curve(seed, 50)
    options, X, K, weights, C = set_up(kernel, seed, X)
    model = wm.NuSVR(C=C, nu=nu, **options).fit(X, y, weights)
    expected = tube_optimum(K, y, 0, C * weights, C * nu * weights.sum())
    assert_optimum(model, expected, X, y, weights)


@pytest.mark.parametrize(("quantile", "epsilon"), [(0.9, 0), (0.2, 0.3)])
def test_quantile_svr(kernel, seed, quantile, epsilon):
    X, y = noisy_curve(seed, 50)
    options, X, K, weights, C = set_up(kernel, seed, X)
    model = wm.QuantileSVR(quantile=quantile, C=C, epsilon=epsilon, **options).fit(X, y, weights)
    signs, twice = np.repeat([1.0, -1.0], len(y)), np.block([[K, -K], [-K, K]])
    limits = np.outer([quantile, 1 - quantile], C * weights).ravel()
    expected = dual_optimum(twice, signs * np.tile(y, 2) - epsilon, limits, [signs], [0])[1]
    assert_optimum(model, expected, X, y, weights)


def test_hard_tube(kernel, seed):
    X, _ = noisy_curve(seed, 40)
    y = X @ [1, -1, 0.5, 0] + np.random.default_rng(seed).uniform(-0.2, 0.2, 40)
    options, X, K, weights, _ = set_up(kernel, seed, X)
    model = wm.SVR(C=np.inf, epsilon=0.2, **options).fit(X, y, weights)
    assert_optimum(model, tube_optimum(K, y, 0.2, np.where(weights > 0, np.inf, 0)), X, y, weights)


def test_one_class(kernel, seed):
    X = noisy_curve(seed, 70)[0] + 2
    options, X, K, weights, _ = set_up(kernel, seed, X)
    model = wm.OneClassSVM(nu=0.3, **options).fit(X, sample_weight=weights)
    expected = dual_optimum(K, np.zeros(70), weights, [np.ones(70)], [0.3 * weights.sum()])[1]
    assert_optimum(model, expected, X, None, weights)
