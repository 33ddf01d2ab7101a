"""The active-set Newton method on one block: regular, singular and indefinite."""

import numpy as np

from tests.solvers.qp import problems
from tests.solvers.qp.problems import one_and_two_groups, rbf_problem, two_classes, variables_at
from widemargin.core.arena import with_arena
from widemargin.solvers.qp.newton import newton_steps
from widemargin.solvers.qp.options import QPOptions
from widemargin.solvers.qp.problem import Problem
from widemargin.solvers.stopping import Clock, Stopping

UNLIMITED = Stopping(tol=0)


def solved(problem, K, stopping=UNLIMITED, steps=0, **options):
    variables = variables_at(problem, K)
    limits = stopping.max_steps - steps, Clock.of(stopping), QPOptions(**options)
    steps += with_arena(newton_steps, problems.padded(K), variables, 1e-10, *limits)
    problems.assert_feasible(problem, variables.a)
    np.testing.assert_allclose(variables.g, problem.p - K @ variables.a, atol=1e-9)
    return variables, steps


@one_and_two_groups
def test_where_no_bound_is_met_one_step_solves_the_kkt_system(n_groups):
    rng = np.random.default_rng(0)
    K, p, bound = np.cov(rng.normal(size=(30, 90))), rng.normal(size=30), np.full(30, 1e3)
    problem = Problem(p, -bound, bound, np.ones(30), 30 // n_groups)
    E = np.array(problems.group_masks(problem), np.float64)
    system = np.block([[K, E.T], [E, np.zeros((n_groups, n_groups))]])
    expected = np.linalg.solve(system, np.append(p, E @ problem.start))[:30]
    variables, steps = solved(problem, K)
    np.testing.assert_allclose(variables.a, expected, atol=1e-11)
    assert steps == 1


@one_and_two_groups
def test_newton_reaches_the_optimum(n_groups):
    problem, K = rbf_problem(120, n_groups, C=10)
    variables, _ = solved(problem, K)
    assert problems.violation(problem, K, variables.a) < 1e-9
    problems.assert_optimal(problem, K, variables.a)


@one_and_two_groups
def test_a_singular_block_ends_on_a_vertex(n_groups):
    X, y = two_classes(60, n_features=3)
    X, y = np.repeat(X, 2, axis=0), np.repeat(y, 2)
    problem, K = problems.svc_dual(y, n_groups), X @ X.T
    variables, _ = solved(problem, K)
    problems.assert_optimal(problem, K, variables.a)
    assert len(problems.free(variables)) <= 3 + n_groups


@one_and_two_groups
def test_on_an_indefinite_block_a_few_calls_descend_to_a_stationary_point(n_groups):
    """The large ridge shortens the steps, so one call may give up early."""
    X, y = two_classes(60)
    problem, K = problems.svc_dual(y, n_groups), np.tanh(X @ X.T + 1)
    assert np.linalg.eigvalsh(K)[0] < -1
    variables = variables_at(problem, K)
    for _ in range(10):
        before = problems.objective(problem, K, variables.a)
        limits = UNLIMITED.max_steps, Clock.of(UNLIMITED), QPOptions()
        with_arena(newton_steps, problems.padded(K), variables, 1e-10, *limits)
        assert problems.objective(problem, K, variables.a) <= before + 1e-12
    problems.assert_feasible(problem, variables.a)
    assert problems.violation(problem, K, variables.a) < 1e-9


def test_the_limit_counts_earlier_steps():
    assert solved(*rbf_problem(120), Stopping(tol=0, max_steps=25), steps=10)[1] == 25


def test_reading_the_clock_after_every_step_does_not_change_the_optimum():
    problem, K = rbf_problem(60, 2)
    variables, _ = solved(problem, K, newton_work_per_entry=10**9)
    problems.assert_optimal(problem, K, variables.a)
