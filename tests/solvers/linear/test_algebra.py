"""The design matrix's products, its Gram matrix and the Cholesky solve, against NumPy."""

import math

import numpy as np
import pytest
import scipy.sparse as sp

from tests.solvers.calls import recorded_calls
from tests.solvers.linear.harness import directions, hessian
from tests.solvers.linear.problems import INTERCEPT_SCALING, make_problem
from widemargin.core.arena import Arena, with_arena
from widemargin.core.arrays import Floats
from widemargin.core.jit import compiled
from widemargin.data import design, design_gram
from widemargin.solvers.linear import cholesky
from widemargin.solvers.linear.vectors import accurate_sum
from widemargin.training.linear_data import LinearData, linear_data


def random_problem(shape, sparse):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape) * (rng.random(shape) < (0.3 if sparse else 1))
    y, costs = np.arange(len(X)) % 2, np.ones(len(X))
    problem = make_problem("hinge", sp.csr_array(X) if sparse else X, y, costs, free=False)
    return problem, np.column_stack([X, np.full(len(X), INTERCEPT_SCALING)]), rng


@compiled
def products(arena: Arena, data: LinearData, u: Floats, f: Floats, squared: bool, sums: Floats):
    Z = design.new_design(arena, data.rows, data.intercept_scaling, data.squared_norms, 2)
    design.times(Z, u, f)
    design.transposed_times(Z, f, squared, sums)


@pytest.mark.parametrize("squared", [False, True])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(("shape", "is_large"), [((30, 21), False), ((20_000, 70), True)])
def test_products_with_three_outputs_use_threads_only_when_large(shape, is_large, sparse, squared):
    problem, Z, rng = random_problem(shape, sparse)
    u, f, sums = rng.normal(size=(3, Z.shape[1])), np.empty((len(Z), 3)), np.empty((3, Z.shape[1]))
    with recorded_calls(design, "for_ranges") as one, recorded_calls(design, "parallel_map") as two:
        with_arena(products, problem.data, u.ravel(), f.ravel(), squared, sums.ravel())
    np.testing.assert_allclose(f, Z @ u.T, atol=1e-12)
    np.testing.assert_allclose(sums, f.T @ Z ** (1 + squared), atol=1e-8)
    assert len(one) == len(two) == is_large


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    "shape", [(1, 1), (7, 3), (97, 15), (200, 16), (50, 37), (50_000, 20), (700, 400)], ids=str
)
def test_the_gram_matrix_with_weights_of_either_sign(shape, sparse):
    problem, Z, rng = random_problem(shape, sparse)
    weights = rng.normal(size=(1, len(Z))) * (np.arange(len(Z)) % 5 != 4)
    with recorded_calls(design_gram, "sum_over_rows") as calls:
        gram, _ = hessian(problem, weights, weights)
    np.testing.assert_allclose(gram, Z.T * weights @ Z, atol=1e-10)
    assert sparse or bool(calls) == (Z.size > 1e5)


@pytest.mark.parametrize("max_compiled_order", [0, 320])
@pytest.mark.parametrize("n_features", [1, 3, 14, 15, 16, 70])
def test_cholesky_in_compiled_code_and_by_lapack(n_features, max_compiled_order):
    problem, Z, rng = random_problem((50, n_features), sparse=False)
    problem = problem.with_options(max_compiled_cholesky_order=max_compiled_order)
    b = rng.normal(size=Z.shape[1])
    with recorded_calls(cholesky, "one_blas_thread") as calls:
        (solved,), *_ = directions(problem, 0 * b, b, [np.ones((1, 50))])
    np.testing.assert_allclose(solved, np.linalg.solve(np.eye(len(b)) + Z.T @ Z, b), atol=1e-12)
    assert len(calls) == (max_compiled_order == 0)


@compiled
def total_of(values: Floats):
    return accurate_sum(values)


def test_a_long_sum_keeps_its_last_digits():
    values = np.full(10**6 + 3, 0.1)
    assert total_of(values) == pytest.approx(math.fsum(values), rel=1e-15, abs=0)
    assert total_of(np.append(np.inf, values[:40])) == np.inf


def test_only_the_columns_that_every_sparse_row_stores_are_centred():
    X = np.array([[1.0, 2, 0, 5], [3, 4, 7, 6], [5, 0, 8, 10]])
    data = linear_data(sp.csr_array(X), None, np.ones(3), None, 0.5)
    np.testing.assert_array_equal(data.origin, [3, 0, 0, 7])
    np.testing.assert_array_equal(data.rows.to_matrix().toarray(), X - data.origin)
    squared_norms = ((X - data.origin) ** 2).sum(axis=1)
    np.testing.assert_allclose(data.squared_norms, squared_norms + squared_norms.mean() / 4)
