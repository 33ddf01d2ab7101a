"""Pivoted Cholesky under both pivot rules, against LAPACK and the Nyström formula."""

import numpy as np
import pytest
import scipy.linalg

from tests.solvers.calls import recorded_calls
from tests.truth import naive_kernel
from widemargin.operators.low_rank import (
    COLUMNS_PER_TASK,
    GreedyPivots,
    RandomPivots,
    looks_definite,
    low_rank_factor,
    pivoted_cholesky,
)
from widemargin.operators.precomputed import PrecomputedOperator

SIZE = 200
X = np.random.default_rng(0).normal(size=(SIZE, 3))
CUBIC = naive_kernel("poly", X, X, 0.3, 1, 3)  # of rank 20
FULL_RANK = CUBIC * naive_kernel("laplacian", X, X, 0.2)
RULES = {
    "greedy": lambda: GreedyPivots(1e-10),
    "random": lambda: RandomPivots(np.full(SIZE, 1e-9), 8),
    "random, one at a time": lambda: RandomPivots(np.full(SIZE, 1e-9), 1),
}


def factorise(K, max_rank, rule, threads=1, stop=lambda: False):
    return pivoted_cholesky(PrecomputedOperator(K, threads), K.diagonal(), max_rank, rule, stop)


@pytest.mark.parametrize("rule", RULES)
def test_a_matrix_of_low_rank_is_recovered_at_that_rank(rule):
    factor, residual = factorise(CUBIC, 100, RULES[rule]())
    assert factor.shape == (20, SIZE)
    np.testing.assert_allclose(factor.T @ factor, CUBIC, atol=1e-8)
    np.testing.assert_allclose(residual, 0, atol=1e-8)


@pytest.mark.parametrize("rule", RULES)
def test_a_partial_factor_is_the_nystrom_approximation_on_its_pivots(rule):
    K = FULL_RANK
    factor, residual = factorise(K, 30, RULES[rule]())
    pivots = np.flatnonzero(residual < 1e-10)
    assert len(pivots) == len(factor) == 30
    nystrom = K[:, pivots] @ np.linalg.solve(K[pivots][:, pivots], K[pivots])
    np.testing.assert_allclose(factor.T @ factor, nystrom, atol=1e-10)
    np.testing.assert_allclose(residual, (K - nystrom).diagonal(), atol=1e-10)


def test_greedy_pivots_give_lapacks_factor():
    upper, order, _, _ = scipy.linalg.lapack.dpstrf(FULL_RANK)
    factor = factorise(FULL_RANK, 30, RULES["greedy"]()).factor
    np.testing.assert_allclose(factor[:, order - 1], np.triu(upper)[:30], atol=1e-10)


def test_random_pivots_stop_once_the_residual_is_small_beside_the_ridge():
    factor, residual = factorise(
        naive_kernel("rbf", X, X, 0.1), SIZE, RandomPivots(np.ones(SIZE), 4)
    )
    assert residual.sum() < 1 < (residual + (factor[-4:] ** 2).sum(axis=0)).sum()


def test_a_greedy_pivot_reads_one_row_and_no_padded_block():
    with (
        recorded_calls(PrecomputedOperator, "matvec") as products,
        recorded_calls(PrecomputedOperator, "fill") as blocks,
    ):
        factorise(CUBIC, 100, RULES["greedy"]())
    assert (len(products), len(blocks)) == (20, 0)


def test_threads_do_not_change_the_factor():
    points = np.random.default_rng(0).normal(size=(COLUMNS_PER_TASK + 100, 40))
    K, ridge = points @ points.T, np.ones(len(points))
    one, two = (factorise(K, 24, RandomPivots(ridge, 8), threads).factor for threads in (1, 2))
    np.testing.assert_array_equal(one, two)
    assert np.linalg.matrix_rank(np.vstack([one, points.T])) == 40


def test_the_factorisation_ends_when_it_is_told_to_stop():
    answers = iter([False, False, True])
    assert len(factorise(CUBIC, 100, RULES["greedy"](), stop=lambda: next(answers)).factor) == 2


@pytest.mark.parametrize(
    "K", [FULL_RANK, CUBIC - np.outer(X[:, 0] ** 4, X[:, 0] ** 4) / 100], ids=["full", "indefinite"]
)
def test_a_matrix_of_full_rank_or_an_indefinite_one_has_no_exact_factor(K):
    assert low_rank_factor(PrecomputedOperator(K, 1), 8 * SIZE * 50, lambda: False) is None


def test_definiteness_is_judged_where_the_coefficients_sum_to_zero():
    rows = np.arange(SIZE)
    assert looks_definite(PrecomputedOperator(CUBIC - 1000, 1), rows)
    assert not looks_definite(PrecomputedOperator(naive_kernel("sigmoid", X, X), 1), rows)
