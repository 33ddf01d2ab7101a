"""The shrinking rule against LIBSVM's, and gradient reconstruction against p - Ka."""

import numpy as np
import pytest

from tests.solvers.qp import problems
from tests.solvers.qp.problems import Matrix, one_and_two_groups, padded, rbf_problem, variables_at
from widemargin.solvers.qp.kkt import groups_of, kkt_violation
from widemargin.solvers.qp.options import QPOptions
from widemargin.solvers.qp.shrinking import ActiveSet, shrinkable
from widemargin.solvers.qp.smo import smo


def partly_solved(problem, K, tol):
    variables = variables_at(problem, K)
    smo(padded(K), variables, [0.0], tol, 10**6)
    return variables_at(problem, K, variables.a)


def test_the_shrinking_rule_is_that_of_libsvm():
    a, g, low, high, _ = variables = partly_solved(*rbf_problem(300), tol=0.3)
    (group,) = groups_of(variables)
    expected = (a == low) & (g < group.M) | (a == high) & (g > group.m)
    slack = QPOptions().shrink_slack * group.violation * (1 + 1e-12)  # so that m and M are no ties
    assert 50 < expected.sum() < 250
    assert shrinkable(variables, [group], slack).tolist() == expected.tolist()


@one_and_two_groups
def test_the_gradient_is_reconstructed_after_several_shrinkings(n_groups):
    problem, K = rbf_problem(300, n_groups)
    whole = partly_solved(problem, K, tol=0.5)
    active = ActiveSet(whole, Matrix(K), QPOptions(shrink_threshold=1.0))
    a, sizes = whole.a.copy(), [active.size]
    for tol in (0.1, 0.01, 0.001):
        groups = groups_of(active.variables)
        assert active.shrink(groups, kkt_violation(groups) / 2)
        rows, chosen = active.rows, np.arange(active.size)
        subproblem = active.variables.take(chosen)
        smo(padded(K[np.ix_(rows, rows)]), subproblem, [0.0], tol, 10**6)
        before = problems.objective(problem, K, a)
        a[rows] = subproblem.a
        decrease = active.update(chosen, subproblem.a)
        assert decrease == pytest.approx(before - problems.objective(problem, K, a))
        np.testing.assert_allclose(active.variables.g, (problem.p - K @ a)[rows], atol=1e-12)
        sizes.append(active.size)
    assert (np.diff(sizes) < 0).all()
    assert not np.allclose(whole.g, problem.p - K @ a)
    active.reconstruct_gradient()
    assert whole.a.tolist() == a.tolist()
    np.testing.assert_allclose(whole.g, problem.p - K @ a, atol=1e-12)


def test_shrinking_is_skipped_when_nearly_all_variables_would_stay():
    problem, K = rbf_problem(300)
    variables = partly_solved(problem, K, tol=1.0)
    groups, active = groups_of(variables), ActiveSet(variables, Matrix(K))
    slack = kkt_violation(groups) / 2
    while shrinkable(variables, groups, slack).sum() > 30:
        slack *= 1.05
    assert shrinkable(variables, groups, slack).any()
    assert not active.shrink(groups, slack)
    assert active.size == 300
