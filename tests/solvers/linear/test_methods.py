"""Each method of the linear solver, run alone on problems of known optimum."""

import numpy as np
import pytest
import scipy.sparse as sp

from tests.solvers.linear.harness import COORDINATE_DESCENT, NEWTON, directions, solve
from tests.solvers.linear.problems import (
    BINARY_LOSSES,
    LOSSES,
    make_case,
    make_problem,
    naive_primal,
    optimum,
)
from tests.truth import col, quadratic_program
from widemargin.solvers.linear.line_search import best_length
from widemargin.solvers.linear.options import LinearOptions

TOL = 1e-7
NEWTON_OPTIONS = {
    "cholesky": LinearOptions(),
    "cg": LinearOptions(small_hessian_order=0, max_hessian_order=0),
}


def run_newton(problem, options):
    return solve(problem._replace(tol=TOL, options=options), NEWTON)


def assert_optimal(case, bounds):
    objectives = naive_primal(case, bounds.u), bounds.certificate.primal, bounds.certificate.dual
    assert objectives == pytest.approx([optimum(case)] * 3, rel=2 * TOL)
    assert bounds.certificate.optimal


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("free", [False, True])
@pytest.mark.parametrize("name", LOSSES)
def test_dual_coordinate_descent(name, free, sparse):
    case = make_case(name, free=free, sparse=sparse, shape=(40, 30))
    bounds = solve(case.problem._replace(tol=TOL), COORDINATE_DESCENT)
    assert_optimal(case, bounds)


@pytest.mark.parametrize("name", ["hinge", "squared_hinge"])
def test_one_coordinate_pass_solves_orthogonal_samples(name):
    norms, costs = np.array([0.5, 1, 2, 3]), np.array([1, 2, 0.1, 4])
    y = np.array([0, 1, 1, 0])
    problem = make_problem(name, np.diag(norms), y, costs, free=False, intercept_scaling=0.0)
    bounds = solve(problem._replace(tol=TOL, max_steps=1), COORDINATE_DESCENT)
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


@pytest.mark.parametrize(
    ("options", "atol"),
    [({}, 1e-12), ({"small_hessian_order": 0, "max_hessian_order": 0, "cg_rtol": 1e-12}, 1e-10)],
    ids=["cholesky", "cg"],
)
def test_both_l2_directions_solve_the_newton_system(options, atol):
    case, rng = make_case("squared_hinge", free=False), np.random.default_rng(0)
    u, negative_gradient = rng.normal(size=(2, 6))
    curvatures = [rng.random((1, 60)) * (rng.random(60) < 0.7)]
    for _ in range(3):  # from the second on, Cholesky's Hessian is an updated one
        curvatures.append(curvatures[-1].copy())
        curvatures[-1][0, rng.choice(60, 4)] = [0, 0, 1, 2]
    found, *_ = directions(case.problem.with_options(**options), u, negative_gradient, curvatures)
    for direction, curvature in zip(found, curvatures, strict=True):
        expected = np.linalg.solve(np.eye(6) + case.Z.T * curvature @ case.Z, negative_gradient - u)
        np.testing.assert_allclose(direction, expected, atol=atol)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    "options",
    [{"max_exact_features": 0, "l1_rtol": 1e-12}, {"l1_passes": -100}],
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
    w = u + directions(case.problem.with_options(**options), u, negative_gradient, [curvature])[0]
    np.testing.assert_allclose(w[0], expected, atol=1e-6)
    assert 0 < (w == 0).sum() == (np.abs(expected) < 1e-7).sum() < 5


@pytest.mark.parametrize("minimum", [1e-6, 0.3, 1, 40])
def test_the_line_search_finds_the_minimum_of_a_parabola_and_of_a_kink(minimum):
    def parabola(length):
        return length - minimum

    def kink(length):
        return np.sign(length - minimum)

    assert best_length(parabola, True) == pytest.approx(minimum, rel=0.05)
    assert best_length(kink, True) == pytest.approx(minimum, rel=2e-3)
    assert best_length(kink, False) == pytest.approx(min(minimum, 1), rel=2e-3)


def test_the_line_search_takes_no_step_uphill_or_into_an_overflow():
    assert best_length(lambda length: length + 1) == 0
    assert best_length(lambda length: np.nan if length else -1) == 0


@pytest.mark.parametrize(("name", "w"), [("hinge", 1), ("squared_hinge", 8 / 9)])
def test_a_small_problem_is_solved_to_rounding_whatever_tol_is(name, w):
    # Two points 2 apart, with C = 2: the squared hinge has w^2 / 2 + 4 (1 - w)^2.
    problem = make_problem(
        name, col(2, 4), np.array([0, 1]), np.full(2, 2.0), intercept_scaling=1.0
    )
    bounds = solve(problem._replace(tol=0.1))
    np.testing.assert_allclose(bounds.u[0], [w, -3 * w], rtol=1e-11)


def test_newton_finishes_what_coordinate_descent_leaves():
    case = make_case("hinge", shape=(200, 30))
    options = LinearOptions(typical_coordinate_passes=0, coordinate_share=0.1)
    assert_optimal(case, solve(case.problem._replace(tol=TOL, options=options)))
