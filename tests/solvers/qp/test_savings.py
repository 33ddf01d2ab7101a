"""Each optimisation of the QP solver saves steps or kernel values, against a solve without it."""

from typing import NamedTuple

import numpy as np

from tests.solvers.qp import problems
from tests.solvers.qp.calling import COLD, solve
from tests.solvers.qp.problems import Factored, Matrix, rbf, svc_dual, two_classes

NEVER_NEWTON = {"smo_trial_steps": 10**9}
# Working sets as small beside 2,000 variables as the usual ones are beside a large problem.
SMALL_SETS = {"max_working_set": 128, **NEVER_NEWTON}


class Work(NamedTuple):
    steps: int
    kernel_values: int


def work(problem, operator, shrinking=True, **options):
    operator.values = 0
    solution = solve(problem, operator, COLD, options, shrinking, factor_memory=2**26)
    assert solution.status == "optimal"
    return Work(solution.steps, operator.values)


def test_shrinking_saves_kernel_values():
    X, y = two_classes(2000, noise=0.1)
    case = svc_dual(y, C=10), Matrix(rbf(X))
    on, off = work(*case, **SMALL_SETS), work(*case, shrinking=False, **SMALL_SETS)
    assert on.kernel_values < 0.7 * off.kernel_values


def kernel_values_on_three_data_sets(C, **options):
    """The number of rounds is erratic, so a modest saving shows only in a sum."""
    data = (two_classes(2000, seed, n_features=2) for seed in range(3))
    cases = ((svc_dual(y, C=C), Matrix(rbf(X))) for X, y in data)
    return sum(work(*case, **SMALL_SETS, **options).kernel_values for case in cases)


def test_keeping_free_variables_in_the_working_set_saves_kernel_values():
    on = kernel_values_on_three_data_sets(C=1000)
    off = kernel_values_on_three_data_sets(C=1000, free_share=0)
    assert on < 0.93 * off


def test_spread_saves_kernel_values():
    on = kernel_values_on_three_data_sets(C=1)
    off = kernel_values_on_three_data_sets(C=1, spread=0)
    assert on < 0.9 * off


def test_escalating_to_newton_saves_steps():
    X, y = two_classes(200, n_features=2)
    case = svc_dual(y, C=1e6), Matrix(rbf(X))
    on, off = work(*case), work(*case, **NEVER_NEWTON)
    assert on.steps < 0.3 * off.steps


def test_escalating_to_the_interior_point_saves_steps_and_kernel_values():
    X, y = two_classes(4000, noise=1)
    case = svc_dual(y), Factored(X * [1, 10, 100, 1000])
    on, off = work(*case), work(*case, interior_vector_cost=np.inf)
    assert on.steps < 0.9 * off.steps
    assert on.kernel_values < 0.6 * off.kernel_values


def test_warm_starts_save_steps_along_a_path_of_C():
    X, y = two_classes(600)
    operator, start = Matrix(rbf(X)), COLD
    warm_steps = cold_steps = 0
    for C in np.geomspace(1, 2, 8):
        solution = solve(svc_dual(y, C=C), operator, start)
        start = solution.warm_start
        warm_steps += solution.steps
        cold_steps += work(svc_dual(y, C=C), operator).steps
    assert warm_steps < 0.8 * cold_steps


def test_a_small_problem_is_finished_exactly_in_a_few_more_steps():
    problem, K = problems.rbf_problem(300, C=10)
    exact = solve(problem, Matrix(K))
    plain = solve(problem, Matrix(K), options={"small_problem": 0})
    assert problems.violation(problem, K, exact.a) < 1e-11
    assert problems.violation(problem, K, plain.a) > 1e-4
    assert exact.steps <= plain.steps + 20
