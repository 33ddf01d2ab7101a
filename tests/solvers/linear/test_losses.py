"""Each loss's terms, multipliers and Hessian, and the bounds, against naive formulas."""

import numpy as np
import pytest
import scipy.sparse as sp

from tests.solvers.linear.harness import bounds_from, examine, hessian, multipliers
from tests.solvers.linear.problems import (
    BINARY_LOSSES,
    EPSILON,
    LOSSES,
    N_CLASSES,
    make_case,
    make_problem,
    naive_loss,
    naive_primal,
    optimum,
)
from tests.truth import col, quadratic_program
from widemargin.solvers.linear.problem import Smoothing

WIDTH = 0.7


def random_point(case, seed=0):
    """Random u, its f, and a smoothing about multipliers that are within their bounds."""
    rng = np.random.default_rng(seed)
    u = rng.normal(size=case.problem.shape) / 2
    f = u @ case.Z.T
    centre = multipliers(case.problem, rng.normal(size=f.shape), Smoothing(0 * f, 3.0))[0]
    return u, f, Smoothing(centre, WIDTH)


def naive_dual_term(case, a):
    if case.name == "crammer_singer":
        return a[case.y, np.arange(len(case.y))].sum()
    a = a[0]
    linear = np.abs(a).sum() if "hinge" in case.name else a @ case.y - EPSILON * np.abs(a).sum()
    return linear - (a**2 / (4 * case.costs)).sum() * case.name.startswith("squared")


@pytest.mark.parametrize("name", LOSSES)
def test_the_loss_and_its_dual_term(name):
    case = make_case(name)
    _, f, (a, _) = random_point(case)
    expected = naive_loss(case, f), naive_dual_term(case, a)
    assert examine(case.problem, f, a).objective_terms == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("name", BINARY_LOSSES)
def test_the_multipliers_of_an_interval_loss(name):
    case = make_case(name)
    _, f, smoothing = random_point(case)
    costs, centre, signs = case.costs, smoothing.centre, 2 * case.y - 1

    def soft_threshold(values, by):
        return np.sign(values) * np.maximum(np.abs(values) - by, 0)

    step = costs / WIDTH
    expected = {
        "hinge": signs * np.clip(signs * centre + step * (1 - signs * f), 0, costs),
        "squared_hinge": 2 * costs * signs * np.maximum(1 - signs * f, 0),
        "epsilon": soft_threshold(centre + step * (case.y - f), step * EPSILON).clip(-costs, costs),
        "squared_epsilon": 2 * costs * soft_threshold(case.y - f, EPSILON),
    }[name]
    np.testing.assert_allclose(multipliers(case.problem, f, smoothing)[0], expected, atol=1e-13)


def test_crammer_singer_multipliers_are_a_projection_onto_the_simplex():
    case = make_case("crammer_singer")
    _, f, smoothing = random_point(case)
    is_true = np.eye(N_CLASSES)[case.y].T
    stepped = smoothing.centre - case.costs / WIDTH * (f + 1 - is_true)
    eye, sums = sp.eye_array(f.size), np.tile(np.eye(len(case.y)), N_CLASSES)
    bounds = (is_true * case.costs).ravel()
    nearest = quadratic_program(eye, -stepped.ravel(), sums, 0 * case.costs, eye, bounds)[0]
    a = multipliers(case.problem, f, smoothing)[0]
    np.testing.assert_allclose(a.ravel(), nearest, atol=1e-6)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("name", LOSSES)
def test_the_generalised_hessian_is_the_derivative_of_the_gradient(name, sparse):
    case = make_case(name, sparse=sparse)
    u, f, smoothing = random_point(case)
    direction = np.random.default_rng(1).normal(size=u.shape)
    f_change = direction @ case.Z.T
    a, curvature = multipliers(case.problem, f, smoothing)
    derivative = (a - multipliers(case.problem, f + 1e-7 * f_change, smoothing)[0]) / 1e-7
    assert derivative.any()
    in_u, in_f = hessian(case.problem, curvature, f_change)
    np.testing.assert_allclose(in_f, derivative, atol=1e-6)
    np.testing.assert_allclose(in_u @ direction.ravel(), (derivative @ case.Z).ravel(), atol=1e-5)


@pytest.mark.parametrize("name", LOSSES)
def test_multipliers_get_a_zero_sum_by_moving_towards_zero(name):
    case = make_case(name)
    a = random_point(case)[2].centre
    balanced = examine(case.problem, a, a).with_zero_sum
    np.testing.assert_allclose(balanced.sum(axis=1), 0, atol=1e-12)
    assert ((balanced * a >= 0) & (np.abs(balanced) <= np.abs(a))).all()
    assert np.abs(balanced).sum() > np.abs(a).sum() / 2


def test_the_shrinking_rule_keeps_free_multipliers_and_those_near_the_margin():
    problem = make_problem("hinge", np.zeros((6, 1)), np.ones(6, int), np.ones(6))
    f, a = col(2, 1.2, -1, 0.8, 2, -1).T.copy(), col(0, 0, 1, 1, 0.5, 0).T.copy()
    active = examine(problem, f, a, 0.5).active
    assert active[0].tolist() == [False, True, False, True, True, True]


def test_the_best_shift_is_the_middle_of_the_optimal_intercepts():
    problem = make_problem("hinge", np.zeros((2, 1)), np.array([0, 1]), np.ones(2))
    # No loss for any b in [-6, -3].
    assert examine(problem, [[2, 7]], [[0, 0]]).best_shift == -4.5


@pytest.mark.parametrize("name", ["hinge", "epsilon"])
def test_the_best_shift_minimises_the_loss_over_all_kinks(name):
    case = make_case(name)
    _, f, (a, _) = random_point(case)
    ends = np.append(case.y - EPSILON, case.y + EPSILON) if name == "epsilon" else [-1, 1]
    least = min(naive_loss(case, f + kink) for kink in np.subtract.outer(ends, f[0]).ravel())
    shift = examine(case.problem, f, a).best_shift
    assert naive_loss(case, f + shift) == pytest.approx(least, rel=1e-12)


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize(
    ("name", "l1"), [(name, False) for name in LOSSES] + [("hinge", True), ("squared_hinge", True)]
)
def test_the_bounds_keep_the_best_points_and_enclose_the_optimum(name, l1, free):
    case = make_case(name, l1, free)
    truth, points, dual = optimum(case), [], 0.0
    primals = [naive_primal(case, np.zeros(case.problem.shape))]
    for seed in range(20):
        u, _, (a, _) = random_point(case, seed)
        points.append((u / 4, a / 50))
        bounds, last_dual = bounds_from(case.problem, points), dual
        primal, dual = bounds.certificate.primal, bounds.certificate.dual
        np.testing.assert_allclose(bounds.f, u / 4 @ case.Z.T, atol=1e-12)
        primals.append(naive_primal(case, u / 4))
        assert last_dual <= dual <= truth <= primal == pytest.approx(min(primals))
    v = bounds.a @ case.Z
    assert not free or np.abs(v[:, -1]).max() < 1e-12
    assert not l1 or np.abs(v).max() <= 1 + 1e-12
    assert 0 < dual == pytest.approx(naive_dual_term(case, bounds.a) - (not l1) * (v**2).sum() / 2)
    assert bounds.certificate.status == "stalled"


def test_the_l1_dual_bound_scales_multipliers_into_its_constraint():
    problem = make_problem("hinge", col(-4, 4), np.array([0, 1]), np.ones(2), l1=True)
    point = np.array([[0.25, 0.0]]), np.array([[-1.0, 1.0]])
    result = bounds_from(problem._replace(tol=1e-9), [point]).certificate
    assert (result.primal, result.dual, result.status) == (0.25, 0.25, "optimal")
