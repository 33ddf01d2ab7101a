"""The whole solver on a given matrix: its optimum, its precision and each of its statuses."""

import numpy as np
import pytest

from tests.solvers.qp import problems
from tests.solvers.qp.calling import solve
from tests.solvers.qp.problems import Matrix, one_and_two_groups, rbf_problem
from widemargin.operators.low_rank import looks_definite
from widemargin.operators.task_kernel import DOUBLE, SINGLE
from widemargin.solvers.stopping import Cancellation

# Working sets of 64 variables, so that a problem which Clarabel solves quickly takes many rounds.
SMALL_SETS = {"max_working_set": 64, "small_problem": 0}


@one_and_two_groups
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("options", [{}, SMALL_SETS], ids=["one set", "many sets"])
def test_solve_reaches_the_optimum(n_groups, dtype, options):
    problem, K = rbf_problem(250, n_groups, C=3)
    solution = solve(problem, Matrix(K, dtype), tol=1e-5, options=options)
    assert solution.status == "optimal"
    assert looks_definite(Matrix(K), np.flatnonzero(solution.a))
    assert problems.violation(problem, K, solution.a) <= 1e-5
    problems.assert_optimal(problem, K, solution.a)
    g = problem.p - K @ solution.a
    assert (np.abs(solution.g - g) <= solution.errors + 1e-13).all()
    is_free = (problem.low < solution.a) & (solution.a < problem.high)
    for group, bias in zip(problems.group_masks(problem), solution.biases[:n_groups], strict=True):
        np.testing.assert_allclose(g[group & is_free], bias, atol=1e-5)


def test_a_rescaled_problem_meets_the_tolerance_in_units_of_its_margin():
    problem, K = rbf_problem(250, 2, C=1e-4)
    solution = solve(problem._replace(rescaled=True), Matrix(K), options=SMALL_SETS)
    margin = (solution.biases[1] - solution.biases[0]) / 2
    assert 0 < margin < 1e-3
    assert problems.violation(problem, K, solution.a) <= 1e-3 * margin


def test_the_precision_is_raised_only_where_float32_cannot_meet_the_tolerance():
    X, y = problems.two_classes(250, n_features=2)
    for C, needed in ((1, SINGLE), (1e6, DOUBLE)):
        problem, K = problems.svc_dual(y, C=C), problems.rbf(X)
        solution = solve(problem, Matrix(K, np.float32), tol=1e-4)
        assert problems.violation(problem, K, solution.a) <= 1e-4
        assert solution.precision == needed


def test_an_indefinite_kernel_ends_at_a_stationary_point_and_says_so():
    X, y = problems.two_classes(100)
    problem, K = problems.svc_dual(y), np.tanh(X @ X.T + 1)
    solution = solve(problem, Matrix(K))
    assert solution.status == "optimal"
    assert not looks_definite(Matrix(K), np.flatnonzero(solution.a))
    assert problems.violation(problem, K, solution.a) <= 1e-3


def cancelled():
    event = Cancellation()
    event.set()
    return event


@one_and_two_groups
@pytest.mark.parametrize(
    ("limits", "status"),
    [
        ({"max_steps": 10}, "max_iter"),
        ({"deadline": -np.inf}, "max_time"),
        ({"cancelled": cancelled()}, "max_time"),
        ({"tol": 1e-18}, "precision_limit"),
        # Neither SMO nor Newton may take a step.
        (
            {
                "options": {
                    "smo_steps_per_variable": 0,
                    "smo_min_step_limit": 0,
                    "newton_steps_per_variable": 0,
                }
            },
            "stalled",
        ),
    ],
)
def test_an_unfinished_solve_says_why_and_is_feasible(n_groups, limits, status):
    problem, K = rbf_problem(100, n_groups)
    solution = solve(problem, Matrix(K), **limits)
    assert solution.status == status
    assert 1 <= solution.steps <= limits.get("max_steps", np.inf)
    problems.assert_feasible(problem, solution.a)
    assert solution.violation == pytest.approx(
        problems.violation(problem, K, solution.a), abs=1e-12
    )


def test_the_error_of_a_float32_gradient_grows_with_the_detours_of_the_rounds():
    """The errors of float32 sums stay when a later round undoes a move."""
    problem, K = problems.rbf_problem(600, C=0.1)
    usual, strict = (
        solve(problem, Matrix(K, np.float32), options={"allowed_detour": allowed}, tol=0.1)
        for allowed in (2.0, 0.25)
    )
    np.testing.assert_array_equal(usual.a, strict.a)
    np.testing.assert_allclose(strict.errors, 4 * usual.errors, rtol=1e-3)
