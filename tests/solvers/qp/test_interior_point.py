"""The interior-point method and crossover, on kernels of low rank."""

from itertools import islice

import numpy as np
import pytest

from tests.solvers.qp import problems
from tests.solvers.qp.problems import one_and_two_groups, svc_dual, two_classes
from widemargin.solvers.qp.crossover import interior_point_vertex
from widemargin.solvers.qp.interior_point import coefficients, interior_points
from widemargin.solvers.qp.options import QPOptions
from widemargin.solvers.qp.problem import Problem
from widemargin.solvers.qp.warm_start import add_to_sum
from widemargin.solvers.stopping import Stopping

UNLIMITED = Stopping(tol=0)


def n_free(problem, a):
    return np.count_nonzero((problem.low < a) & (a < problem.high))


@one_and_two_groups
@pytest.mark.parametrize("entries_per_chunk", [100, 2**19])
def test_interior_points_converge_to_the_optimum_from_inside(n_groups, entries_per_chunk):
    X, y = two_classes(200)
    problem, K = svc_dual(y, n_groups), X @ X.T
    steps = interior_points(problem, X, QPOptions(entries_per_chunk=entries_per_chunk))
    point = next(step.point for step in islice(steps, 25) if step.point.gap < 1e-8)
    a = coefficients(problem, point)
    assert (point.slacks > 0).all()
    assert (point.multipliers > 0).all()
    assert problems.objective(problem, K, a) == pytest.approx(problems.optimum(problem, K))
    np.testing.assert_allclose(point.u[:4], a @ X, atol=1e-6)


@one_and_two_groups
@pytest.mark.parametrize("scales", [[1, 1, 1, 1], [1, 10, 100, 0.1]], ids=str)
def test_crossover_gives_an_optimal_vertex_in_few_steps_at_any_scale(n_groups, scales):
    X, y = two_classes(200)
    X = X * scales
    problem = svc_dual(y, n_groups)
    a, steps = interior_point_vertex(problem, X, UNLIMITED, 0)
    problems.assert_optimal(problem, X @ X.T, a, rel=1e-6)
    assert n_free(problem, a) <= 4 + n_groups
    assert steps <= 30


def test_crossover_leaves_a_face_of_optima_for_its_bounds():
    """With labels that say nothing w is 0, and the larger class can share its sum in many ways."""
    X = np.random.default_rng(0).normal(size=(400, 2))
    problem = svc_dual(np.where(np.arange(400) < 40, 1.0, -1.0))
    a, _ = interior_point_vertex(problem, X, UNLIMITED, 0)
    unrounded, _ = interior_point_vertex(problem, X, UNLIMITED, 0, QPOptions(degeneracy_factor=400))
    problems.assert_feasible(problem, a)
    assert n_free(problem, a) <= 2
    assert n_free(problem, unrounded) > 300


def test_a_limit_on_steps_gives_no_point():
    X, y = two_classes(200)
    assert interior_point_vertex(svc_dual(y), X, Stopping(tol=0, max_steps=8), 5) == (None, 8)


@pytest.mark.parametrize(
    ("missing", "expected"), [(0.25, [0.5, 0.5, 0.75]), (0.75, [0.75, 0.5, 1]), (-9, [0, 0, 0])]
)
def test_a_sum_is_adjusted_by_the_members_in_their_order(missing, expected):
    a = np.full(3, 0.5)
    add_to_sum(a, Problem(a, np.zeros(3), np.ones(3), a, 3), np.array([2, 0, 1]), missing)
    assert a.tolist() == expected
