"""A warm start is feasible, knows its gradient, and is passed in and handed back unchanged."""

import numpy as np
import pytest

from tests.solvers.qp import problems
from tests.solvers.qp.calling import COLD, NOTHING, by_requests, matrix_of, solve
from tests.solvers.qp.problems import Matrix, one_and_two_groups, svc_dual
from widemargin.core.arena import Arena, copy_into, with_arena
from widemargin.core.jit import compiled
from widemargin.operators.levels import SharedKernel
from widemargin.operators.requests import TaskOperators
from widemargin.solvers.qp import warm_start
from widemargin.solvers.qp.options import QPOptions, QPSettings
from widemargin.solvers.qp.problem import Problem, WarmStart
from widemargin.solvers.stopping import Clock, Stopping

X, y = problems.two_classes(120)
K = problems.rbf(X)


@compiled
def _feasible_start(
    arena: Arena,
    problem: Problem,
    shared: SharedKernel,
    operators: TaskOperators,
    earlier: WarmStart,
    settings: QPSettings,
    out: WarmStart,
):
    start = warm_start.feasible_start(
        problem, matrix_of(arena, shared, operators), earlier, settings
    )
    for at in range(3):
        copy_into(out[at], start[at])


def feasible_start(problem, operator, earlier):
    out = WarmStart(*np.empty((3, len(problem.p))))
    limits = 1e-3, 1, Clock.of(Stopping(tol=1e-3))
    settings = QPSettings(*limits, 2**28, 0, True, False, QPOptions())
    with_arena(_feasible_start, problem, *by_requests(operator), earlier, settings, out)
    return out


def from_coefficients(a):
    return WarmStart(a, NOTHING, NOTHING)


@one_and_two_groups
@pytest.mark.parametrize("scale", [0, 0.01, 100])
def test_any_coefficients_give_a_feasible_start_with_its_products(n_groups, scale):
    problem = svc_dual(y, n_groups)
    old = scale * np.random.default_rng(0).normal(size=len(y))
    a, products, errors = feasible_start(problem, Matrix(K), from_coefficients(old))
    problems.assert_feasible(problem, a)
    np.testing.assert_allclose(products, K @ a, atol=1e-12)
    assert (errors < 1e-12).all()


def test_a_smaller_C_scales_the_solution_and_costs_no_kernel_values():
    operator = Matrix(K)
    earlier = solve(svc_dual(y, C=1), operator)
    operator.values = 0
    a, products, _ = feasible_start(svc_dual(y, C=0.3), operator, earlier.warm_start)
    np.testing.assert_allclose(a, 0.3 * earlier.a)
    np.testing.assert_allclose(products, K @ a, atol=1e-12)
    assert operator.values == 0


def test_a_regression_coefficient_goes_to_the_variable_of_its_sign():
    high = np.array([1.0, 1, 1, 0, 0, 0])
    problem = Problem(np.zeros(6), high - 1, high, np.zeros(6), 6)
    operator = Matrix(np.tile(np.eye(3), (2, 2)))
    a, *_ = feasible_start(problem, operator, from_coefficients(np.array([0.5, -0.75, 0.25])))
    assert a.tolist() == [0.5, 0, 0.25, 0, -0.75, 0]


@one_and_two_groups
def test_a_warm_solve_reaches_the_optimum_and_leaves_its_start_alone(n_groups):
    start = solve(svc_dual(y, n_groups), Matrix(K)).warm_start
    arrays = np.array([start.a, start.products, start.errors])
    problem = svc_dual(y, n_groups, C=3, nu=0.4)
    solution = solve(problem, Matrix(K), start)
    problems.assert_optimal(problem, K, solution.a)
    assert np.array_equal(arrays, [start.a, start.products, start.errors])
    assert np.array_equal(solution.warm_start.a, solution.a)
    np.testing.assert_allclose(solution.warm_start.products, K @ solution.a, atol=1e-12)


def test_an_unfinished_solve_hands_back_the_start_that_it_was_given():
    start = solve(svc_dual(y), Matrix(K)).warm_start
    for given in (start, COLD):
        solution = solve(svc_dual(y, C=100), Matrix(K), given, max_steps=3)
        assert solution.status == "max_iter"
        assert np.array_equal(solution.warm_start, given)


def test_an_indefinite_kernel_ignores_the_warm_start():
    operator = Matrix(np.tanh(X @ X.T + 1))
    operator.definite = False
    cold = solve(svc_dual(y), operator)
    warm = solve(svc_dual(y), operator, from_coefficients(y / 2))
    assert np.array_equal(cold.a, warm.a)
