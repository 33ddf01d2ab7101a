"""The ridge solvers and their preconditioner, against dense linear algebra and naive loops."""

import numpy as np
import pytest
import scipy.sparse as sp

from tests.solvers.calls import recorded_calls
from tests.truth import naive_kernel, noisy_curve
from widemargin.operators.precomputed import PrecomputedOperator
from widemargin.solvers.ridge.exact import solve_exactly
from widemargin.solvers.ridge.gradient_descent import (
    BatchDescent,
    StochasticDescent,
    top_eigenvalue,
)
from widemargin.solvers.ridge.options import RidgeOptions, RidgeSettings
from widemargin.solvers.ridge.preconditioner import LowRankPreconditioner
from widemargin.solvers.ridge.problem import DualForm, PrimalForm, RidgeProblem

N_SAMPLES, ALPHA, MEMORY = 300, 0.1, 2**26
X, TARGET = noisy_curve(0, N_SAMPLES, 3)
Y = np.column_stack([TARGET, 100 * X[:, 1] ** 2])
WEIGHTS = np.random.default_rng(0).uniform(0.2, 2, N_SAMPLES)
K = naive_kernel("rbf", X, X, 0.5)
SETTINGS = RidgeSettings(tol=1e-9, memory=MEMORY)
ITERATIVE = RidgeOptions(max_direct_samples=0)


def dual_problem(matrix=K, alpha=ALPHA):
    return RidgeProblem(DualForm(PrecomputedOperator(matrix, 1)), Y, WEIGHTS, alpha)


def primal_problem(features=X, alpha=ALPHA):
    return RidgeProblem(PrimalForm(features), Y, WEIGHTS, alpha)


def true_theta(features, alpha=ALPHA):
    normal = features.T * WEIGHTS @ features + alpha * np.eye(features.shape[1])
    return np.linalg.solve(normal, features.T * WEIGHTS @ Y)


def objective(f, squared_norm):
    return (WEIGHTS @ ((Y - f) ** 2).sum(axis=1) + ALPHA * squared_norm) / 2


@pytest.mark.parametrize("options", [RidgeOptions(), ITERATIVE], ids=["direct", "cg"])
def test_the_kernel_system(options):
    beta, _, certificate = solve_exactly(dual_problem(), SETTINGS, 1, options)
    expected = np.linalg.solve(K + np.diag(ALPHA / WEIGHTS), Y)
    np.testing.assert_allclose(beta / Y.std(axis=0), expected / Y.std(axis=0), atol=1e-7)
    optimum = objective(K @ expected, np.vdot(expected, K @ expected))
    assert (certificate.primal, certificate.dual) == pytest.approx((optimum, optimum), rel=1e-10)
    assert certificate.optimal


@pytest.mark.parametrize("container", [np.asarray, sp.csr_array])
@pytest.mark.parametrize(
    ("n_functions", "options"),
    [
        (20, RidgeOptions()),
        (20, RidgeOptions(min_reciprocal_condition=2)),
        (400, RidgeOptions()),
        (400, ITERATIVE),
    ],
    ids=["cholesky", "svd", "direct kernel system", "cg"],
)
def test_the_primal_form(n_functions, options, container):
    features = np.random.default_rng(1).normal(size=(N_SAMPLES, n_functions))
    theta, _, certificate = solve_exactly(primal_problem(container(features)), SETTINGS, 1, options)
    np.testing.assert_allclose(theta, true_theta(features), atol=1e-6)
    assert certificate.optimal


def test_a_singular_system_gets_a_least_squares_solution():
    expected = X @ true_theta(X, alpha=0)
    doubled = np.hstack([X, X])
    theta = solve_exactly(primal_problem(doubled, alpha=0), SETTINGS, 1).parameters
    np.testing.assert_allclose(doubled @ theta, expected, atol=1e-9)
    beta = solve_exactly(dual_problem(X @ X.T, alpha=0), SETTINGS, 1).parameters
    np.testing.assert_allclose(X @ X.T @ beta, expected, atol=1e-9)


def test_the_preconditioner_of_a_low_rank_kernel_is_its_inverse():
    matrix, ridge = naive_kernel("poly", X, X, 0.3, 1, 3), ALPHA / WEIGHTS
    preconditioner = LowRankPreconditioner(PrecomputedOperator(matrix, 1), ridge, SETTINGS)
    expected = np.linalg.inv(matrix + np.diag(ridge))
    np.testing.assert_allclose(preconditioner(np.eye(N_SAMPLES)), expected, atol=1e-7)


@pytest.mark.parametrize("rank_per_root", [0, 2])
def test_the_preconditioner_inverts_a_low_rank_matrix_with_the_true_diagonal(rank_per_root):
    ridge, options = ALPHA / WEIGHTS, RidgeOptions(rank_per_root=rank_per_root, pivots_per_block=8)
    preconditioner = LowRankPreconditioner(PrecomputedOperator(K, 1), ridge, SETTINGS, options)
    approximation = np.linalg.inv(preconditioner(np.eye(N_SAMPLES))) - np.diag(ridge)
    pivots = np.flatnonzero(np.abs(approximation - K).max(axis=1) < 1e-9)
    assert len(pivots) == rank_per_root * 17  # the integer root of 300
    nystrom = K[:, pivots] @ np.linalg.solve(K[pivots][:, pivots], K[pivots])
    np.fill_diagonal(nystrom, 1)
    np.testing.assert_allclose(approximation, nystrom, atol=1e-8)


def test_the_preconditioner_cuts_the_steps_of_conjugate_gradients():
    diagonal_only = RidgeOptions(max_direct_samples=0, rank_per_root=0)
    fast, slow = (solve_exactly(dual_problem(), SETTINGS, 1, o) for o in (ITERATIVE, diagonal_only))
    assert fast.certificate.optimal
    assert slow.certificate.optimal
    assert fast.steps < slow.steps / 4


@pytest.mark.parametrize(("memory", "is_direct"), [(MEMORY, True), (8 * N_SAMPLES**2, False)])
def test_the_whole_kernel_matrix_is_formed_only_where_it_fits(memory, is_direct):
    with recorded_calls(PrecomputedOperator, "block") as calls:
        solution = solve_exactly(dual_problem(), RidgeSettings(tol=1e-6, memory=memory), 1)
    assert solution.certificate.optimal
    assert any(len(rows) == N_SAMPLES for _, rows, _ in calls) == is_direct


def test_conjugate_gradients_stop_at_the_step_limit():
    settings = RidgeSettings(tol=1e-9, memory=0, max_steps=3)
    _, steps, certificate = solve_exactly(dual_problem(), settings, 1)
    assert (steps, certificate.status) == (3, "max_iter")


def run_descent(descent, steps):
    return descent.run(RidgeSettings(tol=0, memory=0, max_steps=steps), stops_early=False)


def test_batch_descent_takes_the_steps_of_a_naive_loop_in_both_forms():
    theta, rate, losses = np.zeros((3, 2)), 1e-3, []
    for _ in range(5):
        theta = theta + rate * (X.T * WEIGHTS @ (Y - X @ theta) - ALPHA * theta)
        losses.append(objective(X @ theta, np.vdot(theta, theta)))
    for problem, to_theta in ((primal_problem(), np.eye(3)), (dual_problem(X @ X.T), X.T)):
        descent = BatchDescent(problem, rate)
        np.testing.assert_allclose(to_theta @ run_descent(descent, 5).parameters, theta)
        np.testing.assert_allclose(descent.losses, losses)


@pytest.mark.parametrize("samples_per_block", [1, 7, 128])
def test_stochastic_descent_takes_the_steps_of_a_naive_loop_in_both_forms(samples_per_block):
    theta, rate, random = np.zeros((3, 2)), 0.01, np.random.RandomState(0)
    for i in np.concatenate([random.permutation(N_SAMPLES) for _ in range(2)]):
        step = WEIGHTS[i] * np.outer(X[i], Y[i] - X[i] @ theta) - ALPHA * theta / N_SAMPLES
        theta = theta + rate * step
    options = RidgeOptions(samples_per_block=samples_per_block)
    for problem, to_theta in ((primal_problem(), np.eye(3)), (dual_problem(X @ X.T), X.T)):
        descent = StochasticDescent(problem, rate, np.random.RandomState(0), options)
        np.testing.assert_allclose(to_theta @ run_descent(descent, 2).parameters, theta)


def test_batch_descent_at_its_default_rate_reaches_the_optimum():
    theta, _, certificate = BatchDescent(primal_problem(), None).run(SETTINGS, stops_early=True)
    np.testing.assert_allclose(theta, true_theta(X), atol=1e-6)
    assert certificate.optimal


@pytest.mark.parametrize("max_dense", [10, N_SAMPLES], ids=["lanczos", "dense"])
def test_the_top_eigenvalue_bounds_the_stable_rate(max_dense):
    options = RidgeOptions(max_dense_eigenvalue_samples=max_dense)
    top = np.linalg.eigvals(WEIGHTS[:, None] * K).real.max()
    assert top_eigenvalue(dual_problem(), options) == pytest.approx(top)
    stable = BatchDescent(dual_problem(), 1.99 / (top + ALPHA), options)
    run_descent(stable, 20)
    assert np.diff(stable.losses).max() < 0
    with pytest.raises(ValueError, match="largest stable rate"):
        BatchDescent(dual_problem(), 2.01 / (top + ALPHA), options)
