"""Each loss's terms, multipliers and Hessian, and the bounds, against naive formulas."""

import numpy as np
import pytest
import scipy.sparse as sp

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
from widemargin.solvers.linear.bounds import PrimalDualBounds
from widemargin.solvers.linear.problem import Smoothing
from widemargin.solvers.stopping import Stopping

WIDTH = 0.7


def random_point(case, seed=0):
    """Random u, its f, and a smoothing about multipliers that are within their bounds."""
    rng, loss = np.random.default_rng(seed), case.problem.loss
    u = rng.normal(size=case.problem.shape) / 2
    f = u @ case.Z.T
    centre = loss.multipliers(rng.normal(size=f.shape), Smoothing(0 * f, 3.0))[0]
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
    assert case.problem.loss.objective_terms(f, a) == pytest.approx(expected, rel=1e-12)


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
    np.testing.assert_allclose(case.problem.loss.multipliers(f, smoothing)[0], expected, atol=1e-13)


def test_crammer_singer_multipliers_are_a_projection_onto_the_simplex():
    case = make_case("crammer_singer")
    _, f, smoothing = random_point(case)
    is_true = np.eye(N_CLASSES)[case.y].T
    stepped = smoothing.centre - case.costs / WIDTH * (f + 1 - is_true)
    eye, sums = sp.eye_array(f.size), np.tile(np.eye(len(case.y)), N_CLASSES)
    bounds = (is_true * case.costs).ravel()
    nearest = quadratic_program(eye, -stepped.ravel(), sums, 0 * case.costs, eye, bounds)[0]
    a = case.problem.loss.multipliers(f, smoothing)[0]
    np.testing.assert_allclose(a.ravel(), nearest, atol=1e-6)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("name", LOSSES)
def test_the_generalised_hessian_is_the_derivative_of_the_gradient(name, sparse):
    case = make_case(name, sparse=sparse)
    (u, f, smoothing), loss = random_point(case), case.problem.loss
    direction = np.random.default_rng(1).normal(size=u.shape)
    f_change = direction @ case.Z.T
    a, curvature = loss.multipliers(f, smoothing)
    derivative = (a - loss.multipliers(f + 1e-7 * f_change, smoothing)[0]) / 1e-7
    assert derivative.any()
    np.testing.assert_allclose(loss.hessian_times(curvature, f_change), derivative, atol=1e-6)
    in_u = loss.hessian(case.problem.design, curvature) @ direction.ravel()
    np.testing.assert_allclose(in_u, (derivative @ case.Z).ravel(), atol=1e-5)


@pytest.mark.parametrize("name", LOSSES)
def test_multipliers_get_a_zero_sum_by_moving_towards_zero(name):
    case = make_case(name)
    a = random_point(case)[2].centre
    balanced = case.problem.loss.with_zero_sum(a)
    np.testing.assert_allclose(balanced.sum(axis=1), 0, atol=1e-12)
    assert ((balanced * a >= 0) & (np.abs(balanced) <= np.abs(a))).all()
    assert np.abs(balanced).sum() > np.abs(a).sum() / 2


def test_the_shrinking_rule_keeps_free_multipliers_and_those_near_the_margin():
    loss = make_problem("hinge", np.zeros((6, 1)), np.ones(6, int), np.ones(6)).loss
    f, a = col(2, 1.2, -1, 0.8, 2, -1).T.copy(), col(0, 0, 1, 1, 0.5, 0).T.copy()
    assert loss.active_mask(f, a, 0.5)[0].tolist() == [False, True, False, True, True, True]


def test_the_best_shift_is_the_middle_of_the_optimal_intercepts():
    loss = make_problem("hinge", np.zeros((2, 1)), np.array([0, 1]), np.ones(2)).loss
    # No loss for any b in [-6, -3].
    assert loss.best_shift(np.array([[2.0, 7.0]])) == -4.5


@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize(
    ("name", "l1"), [(name, False) for name in LOSSES] + [("hinge", True), ("squared_hinge", True)]
)
def test_the_bounds_keep_the_best_points_and_enclose_the_optimum(name, l1, free):
    case = make_case(name, l1, free)
    bounds, truth = PrimalDualBounds(case.problem, Stopping(tol=1e-4)), optimum(case)
    primals = [naive_primal(case, bounds.u)]
    for seed in range(20):
        u, _, (a, _) = random_point(case, seed)
        last_dual = bounds.dual
        np.testing.assert_allclose(bounds.update_primal(u / 4), u / 4 @ case.Z.T, atol=1e-12)
        bounds.update_dual(a / 50)
        primals.append(naive_primal(case, u / 4))
        assert last_dual <= bounds.dual <= truth <= bounds.primal == pytest.approx(min(primals))
    v = bounds.a @ case.Z
    assert not free or np.abs(v[:, -1]).max() < 1e-12
    assert not l1 or np.abs(v).max() <= 1 + 1e-12
    assert (
        0
        < bounds.dual
        == pytest.approx(naive_dual_term(case, bounds.a) - (not l1) * (v**2).sum() / 2)
    )
    assert bounds.certificate().status == "stalled"


def test_the_l1_dual_bound_scales_multipliers_into_its_constraint():
    problem = make_problem("hinge", col(-4, 4), np.array([0, 1]), np.ones(2), l1=True)
    bounds = PrimalDualBounds(problem, Stopping(tol=1e-9))
    bounds.update_dual(np.array([[-1.0, 1.0]]))
    bounds.update_primal(np.array([[0.25, 0.0]]))
    assert (bounds.primal, bounds.dual, bounds.certificate().status) == (0.25, 0.25, "optimal")
