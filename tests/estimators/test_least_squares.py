"""Regression on basis functions and by the kernel trick, against the formulas in NumPy."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_ridge import KernelRidge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer

import widemargin as wm
from tests.truth import dense, naive_kernel, noisy_classes, noisy_curve

X, Y = noisy_curve(0, 300, 3)
NEW, WEIGHTS = noisy_curve(1, 20, 3)[0], np.random.default_rng(0).uniform(0.2, 2, len(Y))
POLY = {"degree": 3, "gamma": 0.3, "coef0": 0.7}
K = naive_kernel("poly", X, X, **POLY)
unfinished = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def both_forms(**options):
    basis = wm.PolynomialBasis(**POLY)
    return wm.BasisRegressor(basis, **options), wm.KernelRegressor("poly", **POLY, **options)


@pytest.mark.parametrize("degree", [1, 2, 5])
@pytest.mark.parametrize("coef0", [0, 1.5])
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_the_polynomial_basis_has_the_polynomial_kernel(degree, coef0, form):
    rows = NEW * (NEW > -0.5)
    values = dense(wm.PolynomialBasis(degree, 0.4, coef0).fit_transform(form(rows)))
    expected = naive_kernel("poly", rows, rows, 0.4, coef0, degree)
    np.testing.assert_allclose(values @ values.T, expected, atol=1e-12)


def test_the_gaussian_basis_on_given_and_chosen_centres():
    given = wm.GaussianBasis(NEW, gamma=0.7).fit_transform(X)
    np.testing.assert_allclose(given, naive_kernel("rbf", X, NEW, 0.7), atol=1e-12)
    rows, y = noisy_classes(0, 400, 2, noise=0)
    model = make_pipeline(wm.GaussianBasis(40, random_state=0), wm.LinearSVC(C=100)).fit(rows, y)
    assert model[0].centers_.shape == (40, 2)
    assert model.score(rows, y) > 0.97 > wm.LinearSVC().fit(rows, y).score(rows, y)


@unfinished
@pytest.mark.parametrize("steps", [1, 2, 50])
@pytest.mark.parametrize("solver", ["batch", "sgd"])
def test_both_forms_take_the_steps_of_the_formula(steps, solver):
    beta, rate, alpha, random = np.zeros(len(Y)), 1e-3, 0.5, np.random.RandomState(3)
    for _ in range(steps):
        if solver == "batch":
            beta += rate * (WEIGHTS * (Y - K @ beta) - alpha * beta)
        for i in random.permutation(len(Y)) if solver == "sgd" else ():
            step = rate * WEIGHTS[i] * (Y[i] - K[i] @ beta)
            beta *= 1 - rate * alpha / len(Y)
            beta[i] += step
    loss = (WEIGHTS @ (Y - K @ beta) ** 2 + alpha * beta @ K @ beta) / 2
    options = {"learning_rate": rate, "alpha": alpha, "max_iter": steps, "random_state": 3}
    for model in both_forms(solver=solver, **options):
        predictions = model.fit(X, Y, WEIGHTS).predict(NEW)
        expected = naive_kernel("poly", NEW, X, **POLY) @ beta
        np.testing.assert_allclose(predictions, expected, rtol=0, atol=1e-9)
        assert (len(model.loss_curve_), model.loss_curve_[-1]) == (steps, pytest.approx(loss))


@unfinished
@pytest.mark.parametrize("solver", ["batch", "sgd"])
def test_the_default_rate_is_safe_and_the_same_in_both_forms(solver):
    models = [m.fit(X, Y) for m in both_forms(solver=solver, max_iter=30, shuffle=False)]
    np.testing.assert_allclose(*(model.predict(NEW) for model in models), rtol=0, atol=1e-8)
    assert models[0].loss_curve_[-1] < models[0].loss_curve_[0] < Y @ Y / 2


def test_a_rate_that_diverges_names_the_largest_stable_one():
    stable = 2 / (np.linalg.eigvalsh(K)[-1] + 1)
    for model in both_forms(solver="batch", learning_rate=1.01 * stable):
        with pytest.raises(ValueError, match=f"largest stable rate is {stable:.6g}"):
            model.fit(X, Y)
    for model in both_forms(solver="sgd", learning_rate=10):
        with pytest.raises(ValueError, match="largest stable rate"):
            model.fit(X, Y)


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "laplacian", "precomputed"])
@pytest.mark.parametrize("cache_size", [None, 0.5], ids=["direct", "iterative"])
def test_the_exact_solution_is_kernel_ridges(kernel, cache_size):
    rows, new = (K, naive_kernel("poly", NEW, X, **POLY)) if kernel == "precomputed" else (X, NEW)
    targets, weights = np.column_stack([Y, 100 * X[:, 1] ** 2]), WEIGHTS * (WEIGHTS > 0.3)
    ours = wm.KernelRegressor(kernel, alpha=0.1, tol=1e-9, cache_size=cache_size)
    theirs = KernelRidge(0.1, kernel=kernel).fit(rows, targets, weights)
    assert (ours.fit(rows, targets, weights).n_iter_ > 1) <= bool(cache_size)
    np.testing.assert_allclose(ours.predict(new), theirs.predict(new), atol=1e-5)
    np.testing.assert_allclose(ours.dual_coef_, theirs.dual_coef_, atol=1e-4)


@pytest.mark.parametrize("basis", [np.sin, SplineTransformer(), wm.PolynomialBasis(11)], ids=str)
@pytest.mark.parametrize("alpha", [0.1, 10])
def test_any_basis_gets_the_ridge_solution(basis, alpha):
    model = wm.BasisRegressor(basis, alpha=alpha).fit(X / 2, Y, WEIGHTS)
    values = model.basis_.transform(X / 2)
    normal = values.T @ (WEIGHTS[:, None] * values) + alpha * np.eye(values.shape[1])
    expected = np.linalg.solve(normal, values.T @ (WEIGHTS * Y))
    np.testing.assert_allclose(model.coef_, expected, atol=1e-7)


def test_an_unfinished_solve_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        model = wm.KernelRegressor(alpha=1e-3, cache_size=0.2, max_iter=2).fit(X, Y)
    assert model.certificate_.status == "max_iter"


@pytest.mark.parametrize(("rows", "degree"), [(10, 9), (100_000, 4)])
def test_a_basis_too_large_for_memory_points_to_the_kernel_form(rows, degree):
    with pytest.raises(wm.TooLargeError, match="KernelRegressor"):
        wm.BasisRegressor(wm.PolynomialBasis(degree)).fit(np.ones((rows, 100)), np.ones(rows))
