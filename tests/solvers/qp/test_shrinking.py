"""The shrinking rule against LIBSVM's, and gradient reconstruction against p - Ka."""

import numpy as np
import pytest

from tests.solvers.qp import problems
from tests.solvers.qp.calling import by_requests, groups_of, kkt_violation, matrix_of, smo
from tests.solvers.qp.problems import Matrix, one_and_two_groups, padded, rbf_problem, variables_at
from widemargin.core.arena import Arena, new_copy, new_range, with_arena
from widemargin.core.arrays import Floats, Indices
from widemargin.core.jit import callback, compiled
from widemargin.operators.levels import SharedKernel
from widemargin.operators.requests import TaskOperators
from widemargin.solvers.qp import kkt
from widemargin.solvers.qp.options import QPOptions
from widemargin.solvers.qp.problem import Variables
from widemargin.solvers.qp.shrinking import (
    all_active,
    mark_shrinkable,
    reconstruct_gradient,
    shrink,
    update,
)


class Rounds:
    """Solves the active variables to each of `tols` in turn, and checks them on the way."""

    def __init__(self, problem, K, whole, tols):
        self.problem, self.K, self.whole, self.tols = problem, K, whole, list(tols)
        self.a, self.sizes, self.decrease = whole.a.copy(), [len(K)], 0.0

    def solve(self, rows, variables, decrease, new):
        problem, K = self.problem, self.K
        assert decrease == pytest.approx(self.decrease)
        np.testing.assert_allclose(variables.g, (problem.p - K @ self.a)[rows], atol=1e-12)
        self.sizes.append(len(rows))
        self.was_stale = not np.allclose(self.whole.g, problem.p - K @ self.a)
        smo(
            padded(K[np.ix_(rows, rows)]), variables._replace(a=new), [0.0], self.tols.pop(0), 10**6
        )
        before, self.a[rows] = problems.objective(problem, K, self.a), new
        self.decrease = before - problems.objective(problem, K, self.a)


@callback
def solve_active(
    rounds: Rounds, rows: Indices, variables: Variables, decrease: float, new: Floats
) -> None:
    rounds.solve(rows, variables, decrease, new)


@compiled
def run(
    arena: Arena,
    shared: SharedKernel,
    operators: TaskOperators,
    whole: Variables,
    options: QPOptions,
    rounds: Rounds,
    slack_shares: Floats,
):
    active, decrease = all_active(matrix_of(arena, shared, operators), whole, options), 0.0
    for share in slack_shares:
        groups = kkt.groups_of(active.variables)
        shrink(active, groups, share * kkt.kkt_violation(groups), options)
        new = new_copy(arena, active.variables.a)
        solve_active(rounds, active.rows, active.variables, decrease, new)
        decrease = update(active, new_range(arena, len(active.rows)), new)
    reconstruct_gradient(active)


def shrinkable(variables, slack):
    shrunk = np.empty(len(variables.a), np.bool_)
    assert mark_shrinkable(variables, kkt.groups_of(variables), slack, shrunk) == shrunk.sum()
    return shrunk


def partly_solved(problem, K, tol):
    variables = variables_at(problem, K)
    smo(padded(K), variables, [0.0], tol, 10**6)
    return variables_at(problem, K, variables.a)


def test_the_shrinking_rule_is_that_of_libsvm():
    a, g, low, high, _ = variables = partly_solved(*rbf_problem(300), tol=0.3)
    (group,) = groups_of(variables)
    expected = (a == low) & (g < group.M) | (a == high) & (g > group.m)
    slack = (
        QPOptions().shrink_slack * (group.m - group.M) * (1 + 1e-12)
    )  # so that m and M are no ties
    assert 50 < expected.sum() < 250
    assert shrinkable(variables, slack).tolist() == expected.tolist()


@one_and_two_groups
def test_the_gradient_is_reconstructed_after_several_shrinkings(n_groups):
    problem, K = rbf_problem(300, n_groups)
    whole = partly_solved(problem, K, tol=0.5)
    rounds, options = Rounds(problem, K, whole, [0.1, 0.01, 0.001]), QPOptions(shrink_threshold=1.0)
    with_arena(run, *by_requests(Matrix(K)), whole, options, rounds, np.full(3, 0.5))
    assert (np.diff(rounds.sizes) < 0).all()
    assert rounds.was_stale
    assert whole.a.tolist() == rounds.a.tolist()
    np.testing.assert_allclose(whole.g, problem.p - K @ rounds.a, atol=1e-12)


def test_shrinking_is_skipped_when_nearly_all_variables_would_stay():
    problem, K = rbf_problem(300)
    variables, share = partly_solved(problem, K, tol=1.0), 0.5
    while shrinkable(variables, share * kkt_violation(variables)).sum() > 30:
        share *= 1.05
    assert shrinkable(variables, share * kkt_violation(variables)).any()
    rounds = Rounds(problem, K, variables, [0.1])
    with_arena(run, *by_requests(Matrix(K)), variables, QPOptions(), rounds, np.array([share]))
    assert rounds.sizes == [300, 300]
