"""SMO on one block: its optimum, and its choice of each pair."""

import numpy as np
import pytest

from tests.solvers.qp import problems
from tests.solvers.qp.calling import smo
from tests.solvers.qp.problems import one_and_two_groups, padded, rbf_problem, variables_at
from widemargin.core.simd import TAG_BITS
from widemargin.solvers.qp.options import DEFAULT_OPTIONS
from widemargin.training.sharing import REMOTE_OPTIONS

both_precisions = pytest.mark.parametrize("dtype", [np.float32, np.float64])


@both_precisions
@one_and_two_groups
def test_smo_reaches_the_optimum(dtype, n_groups):
    problem, K = rbf_problem(150, n_groups)
    variables = variables_at(problem, K)
    tol, error = (1e-4, 5e-5) if dtype == np.float32 else (1e-10, 1e-12)
    assert smo(padded(K, dtype), variables, [0.0] * n_groups, tol, 10**6) < 10**6
    assert problems.violation(problem, K, variables.a) < tol + error
    problems.assert_optimal(problem, K, variables.a, rel=1e-6)


@pytest.mark.parametrize(("C", "alpha"), [(10, 0.5), (0.2, 0.2)])
def test_two_points_take_one_step(C, alpha):
    """At distance d, alpha is 2 / d^2, or C if that is less."""
    x, y = np.array([3.0, 1.0]), np.array([1.0, -1.0])
    K = np.outer(x, x)
    variables = variables_at(problems.svc_dual(y, C=C), K)
    assert smo(padded(K), variables, [0.0], 1e-12, 100) == 1
    assert variables.a.tolist() == [alpha, -alpha]


@both_precisions
def test_the_last_of_the_most_variables_can_be_chosen(dtype):
    size = 2**TAG_BITS
    assert max(DEFAULT_OPTIONS.max_working_set, REMOTE_OPTIONS.max_working_set) <= size
    K, y = np.eye(size), np.resize([1.0, -1.0], size)
    variables = variables_at(problems.svc_dual(y, C=10), K)
    variables.g[-2:] *= 2
    assert smo(padded(K, dtype), variables, [0.0], 1e-3, 1) == 1
    assert np.flatnonzero(variables.a).tolist() == [size - 2, size - 1]


def test_a_poor_estimate_of_the_bias_does_not_end_float32_early():
    """Tags take the last bits, which must not be those of g's distance from that estimate."""
    problem, K = rbf_problem(150, 1)
    variables = variables_at(problem, K)
    smo(padded(K, np.float32), variables, [8.0], 1e-4, 10**6)
    assert problems.violation(problem, K, variables.a) < 3e-4


def second_order_step(variables, K, group):
    """WSS 2 of Fan, Chen and Lin: the next a, and whether it took the maximal violating pair."""
    a, g, low, high, _ = variables
    i = max(np.flatnonzero(group & (a < high)), key=lambda t: g[t])
    candidates = np.flatnonzero(group & (a > low) & (g < g[i]))
    curvatures = K[i, i] + K.diagonal() - 2 * K[i]
    j = min(candidates, key=lambda t: -((g[i] - g[t]) ** 2) / curvatures[t])
    length = min((g[i] - g[j]) / curvatures[j], high[i] - a[i], a[j] - low[j])
    new = a.copy()
    new[[i, j]] += length, -length
    return new, g[j] == g[candidates].min()


@both_precisions
@one_and_two_groups
def test_a_step_takes_the_pair_of_the_second_order_rule(dtype, n_groups):
    rng, was_first_order = np.random.default_rng(0), []
    for seed in range(20):
        variables = problems.random_variables(90, n_groups, seed)
        X = rng.normal(size=(90, 3)) * 3
        K = X @ X.T
        # Of two groups, the second has the first turn.
        expected, same = second_order_step(variables, K, problems.group_masks(variables)[-1])
        assert smo(padded(K, dtype), variables, [0.3, -0.2][:n_groups], 1e-3, 1) == 1
        np.testing.assert_allclose(variables.a, expected, atol=1e-4)
        was_first_order.append(same)
    assert np.mean(was_first_order) < 0.5


@both_precisions
def test_duplicate_rows_of_opposite_class_go_to_their_bounds(dtype):
    y, K = np.array([1.0, 1, -1, -1]), np.ones((4, 4))
    variables = variables_at(problems.svc_dual(y, C=5), K)
    smo(padded(K, dtype), variables, [0.0], 1e-3, 100)
    assert variables.a.tolist() == [5, 5, -5, -5]


@both_precisions
def test_momentum_saves_steps(dtype):
    def steps(**options):
        total = 0
        for seed in range(4):
            problem, K = rbf_problem(400, C=100, seed=seed)
            total += smo(padded(K, dtype), variables_at(problem, K), [0.0], 1e-3, 10**7, **options)
        return total

    assert steps() < 0.6 * steps(least_jump_interval=10**9)


@one_and_two_groups
@pytest.mark.parametrize("seed", range(3))
def test_with_jumps_every_step_is_feasible_and_lowers_the_objective(n_groups, seed):
    problem, K = rbf_problem(60, n_groups, C=30, seed=seed)
    objectives = []
    for n_steps in range(1, 200):
        variables = variables_at(problem, K)
        often = {"least_jump_interval": 2, "least_free_for_jump": 0.0}
        smo(padded(K), variables, [0.0] * n_groups, 1e-9, n_steps, **often)
        a = variables.a
        assert ((problem.low <= a) & (a <= problem.high)).all()
        for span in problem.spans:
            assert a[span].sum() == pytest.approx(problem.start[span].sum(), abs=1e-10)
        objectives.append(a @ K @ a / 2 - problem.p @ a)
    assert (np.diff(objectives) < 1e-10).all()
