"""Each method of the linear solver, run alone on problems of known optimum."""

import numpy as np
import pytest
import scipy.sparse as sp

from tests.solvers.linear.problems import (
    BINARY_LOSSES,
    LOSSES,
    make_case,
    make_problem,
    naive_primal,
    optimum,
)
from tests.truth import col, quadratic_program
from widemargin.solvers.linear.bounds import PrimalDualBounds
from widemargin.solvers.linear.coordinate_descent import DualCoordinateDescent
from widemargin.solvers.linear.l1_direction import l1_direction
from widemargin.solvers.linear.l2_direction import CholeskyDirection, cg_direction
from widemargin.solvers.linear.options import LinearOptions
from widemargin.solvers.linear.primal_newton import PrimalNewton, line_search
from widemargin.solvers.linear.solve import solve_linear
from widemargin.solvers.stopping import Stopping

TOL = 1e-7
STOPPING = Stopping(tol=TOL)
NEWTON_OPTIONS = {
    "cholesky": LinearOptions(),
    "cg": LinearOptions(small_hessian_order=0, max_hessian_order=0),
}


def run_newton(problem, options):
    bounds = PrimalDualBounds(problem, STOPPING)
    PrimalNewton(bounds, bounds.u, bounds.a, options.cold_start_width, options).run(TOL)
    return bounds


def assert_optimal(case, bounds):
    objectives = naive_primal(case, bounds.u), bounds.primal, bounds.dual
    assert objectives == pytest.approx([optimum(case)] * 3, rel=2 * TOL)
    assert bounds.certificate().optimal


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize("name", LOSSES)
def test_dual_coordinate_descent(name, free, sparse):
    case = make_case(name, free=free, sparse=sparse, shape=(40, 30))
    bounds = PrimalDualBounds(case.problem, STOPPING)
    DualCoordinateDescent(bounds, max_passes=1e6).run(TOL)
    assert_optimal(case, bounds)


@pytest.mark.parametrize("name", ["hinge", "squared_hinge"])
def test_one_coordinate_pass_solves_orthogonal_samples(name):
    norms, costs = np.array([0.5, 1, 2, 3]), np.array([1, 2, 0.1, 4])
    y = np.array([0, 1, 1, 0])
    problem = make_problem(name, np.diag(norms), y, costs, free=False, intercept_scaling=0.0)
    bounds = PrimalDualBounds(problem, Stopping(tol=TOL, max_steps=1))
    DualCoordinateDescent(bounds, max_passes=1e6).run(TOL)
    alpha = np.minimum(1 / norms**2, costs) if name == "hinge" else 1 / (norms**2 + 0.5 / costs)
    np.testing.assert_allclose(bounds.a[0], (2 * y - 1) * alpha)


@pytest.mark.parametrize("direction", NEWTON_OPTIONS)
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize("name", LOSSES)
def test_primal_newton(name, free, sparse, direction):
    case = make_case(name, free=free, sparse=sparse)
    assert_optimal(case, run_newton(case.problem, NEWTON_OPTIONS[direction]))


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize("name", BINARY_LOSSES)
def test_proximal_newton_under_the_l1_penalty(name, free, sparse):
    case = make_case(name, l1=True, free=free, sparse=sparse)
    assert_optimal(case, run_newton(case.problem, LinearOptions()))


def test_both_l2_directions_solve_the_newton_system():
    case, rng = make_case("squared_hinge", free=False), np.random.default_rng(0)
    options = LinearOptions(cg_rtol=1e-12)
    cholesky, (u, negative_gradient) = (
        CholeskyDirection(case.problem, options),
        rng.normal(size=(2, 1, 6)),
    )
    curvature = rng.random((1, 60)) * (rng.random(60) < 0.7)
    for _ in range(3):  # from the second on, Cholesky's Hessian is an updated one
        curvature = curvature.copy()
        curvature[0, rng.choice(60, 4)] = [0, 0, 1, 2]
        hessian = np.eye(6) + case.Z.T * curvature @ case.Z
        expected = np.linalg.solve(hessian, (negative_gradient - u)[0])
        point = u, negative_gradient, curvature
        np.testing.assert_allclose(cholesky(*point)[0], expected, atol=1e-12)
        by_cg = cg_direction(case.problem, STOPPING, options, *point)
        np.testing.assert_allclose(by_cg[0], expected, atol=1e-10)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    "options",
    [LinearOptions(l1_max_exact_features=0, l1_rtol=1e-12), LinearOptions(l1_max_passes=0)],
    ids=["coordinate descent", "active set"],
)
def test_the_l1_direction_minimises_the_quadratic_model(options, sparse):
    case, rng = make_case("squared_hinge", l1=True, sparse=sparse), np.random.default_rng(0)
    u = np.array([[0.2, -0.1, 0, 0.3, 0, 0.1]])
    negative_gradient = np.array([[2, 0.1, -3, -4, 0.2, 1]])
    curvature = rng.random((1, 60)) * (rng.random(60) < 0.7) / 4
    hessian, penalised = case.Z.T * curvature @ case.Z, np.array([1, 1, 1, 1, 1, 0])
    # In w = u + d and t >= |w|.
    P, eye = sp.block_diag([hessian, np.zeros((5, 5))]), np.eye(6)[penalised == 1]
    q = np.append(-negative_gradient[0] - hessian @ u[0], np.ones(5))
    constraints = sp.csr_array(np.block([[eye, -np.eye(5)], [-eye, -np.eye(5)]]))
    expected = quadratic_program(P, q, [], [], constraints, np.zeros(10))[0][:6]
    w = u + l1_direction(case.problem, STOPPING, options, u, negative_gradient, curvature)
    np.testing.assert_allclose(w[0], expected, atol=1e-6)
    assert 0 < (w == 0).sum() == (np.abs(expected) < 1e-7).sum() < 5


@pytest.mark.parametrize("minimum", [1e-6, 0.3, 1, 40])
def test_the_line_search_finds_the_minimum_of_a_parabola_and_of_a_kink(minimum):
    def parabola(length):
        return length - minimum

    def kink(length):
        return np.sign(length - minimum)

    options = LinearOptions()
    assert line_search(parabola, True, options) == pytest.approx(minimum, rel=0.05)
    assert line_search(kink, True, options) == pytest.approx(minimum, rel=2e-3)
    assert line_search(kink, False, options) == pytest.approx(min(minimum, 1), rel=2e-3)


@pytest.mark.parametrize(("name", "w"), [("hinge", 1), ("squared_hinge", 8 / 9)])
def test_a_small_problem_is_solved_to_rounding_whatever_tol_is(name, w):
    # Two points 2 apart, with C = 2: the squared hinge has w^2 / 2 + 4 (1 - w)^2.
    problem = make_problem(
        name, col(2, 4), np.array([0, 1]), np.full(2, 2.0), intercept_scaling=1.0
    )
    bounds = solve_linear(problem, Stopping(tol=0.1))
    np.testing.assert_allclose(bounds.u[0], [w, -3 * w], rtol=1e-11)


def test_newton_finishes_what_coordinate_descent_leaves():
    case = make_case("hinge", shape=(200, 30))
    options = LinearOptions(typical_coordinate_passes=0, coordinate_share=0.1)
    assert_optimal(case, solve_linear(case.problem, STOPPING, options=options))
