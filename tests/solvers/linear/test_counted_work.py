"""Each optimisation of the linear solvers saves work that can be counted.

A bound here lies between the count with the optimisation and the count without it.
"""

from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp

from tests.solvers.calls import recorded_calls
from tests.solvers.linear.problems import make_case, make_problem
from widemargin.data.design import DesignMatrix
from widemargin.formulations.linear import one_vs_rest_loss
from widemargin.solvers.linear import l1_direction, primal_newton
from widemargin.solvers.linear.bounds import PrimalDualBounds
from widemargin.solvers.linear.coordinate_descent import DualCoordinateDescent
from widemargin.solvers.linear.l2_direction import CholeskyDirection, cg_direction
from widemargin.solvers.linear.options import LinearOptions
from widemargin.solvers.linear.solve import solve_linear
from widemargin.solvers.stopping import Stopping
from widemargin.training import linear as training

STOPPING = Stopping(tol=1e-4)


def text_like(n_samples, n_features, density):
    X = sp.random_array((n_samples, n_features), density=density, format="csr", rng=0)
    scores = X @ np.random.default_rng(0).normal(size=n_features)
    return X, (scores > np.median(scores)).astype(int), np.ones(n_samples)


def solve(problem, **options):
    bounds = solve_linear(problem, STOPPING, options=LinearOptions(**options))
    assert bounds.certificate().optimal
    return bounds


@pytest.mark.parametrize("name", ["hinge", "crammer_singer"])
def test_shrinking_saves_visits_in_coordinate_descent(name):
    problem = make_case(name, shape=(600, 10)).problem

    def visits(**options):
        bounds = PrimalDualBounds(problem, STOPPING)
        DualCoordinateDescent(bounds, 1e6, LinearOptions(**options)).run(STOPPING.tol)
        assert bounds.certificate().optimal
        return bounds.steps

    assert visits() < 0.2 * visits(shrinking_margin=np.inf)


def test_the_hessian_is_updated_from_the_samples_that_changed():
    problem = make_case("squared_hinge", shape=(3000, 10)).problem

    def samples_in_hessians(**options):
        with recorded_calls(DesignMatrix, "gram") as calls:
            solve(problem, **options)
        return sum(np.count_nonzero(weights) for _, weights in calls)

    assert samples_in_hessians() < 0.7 * samples_in_hessians(hessian_update_share=0)


def test_conjugate_gradients_read_only_the_samples_with_curvature():
    problem = make_case("squared_hinge", shape=(3000, 10)).problem
    curvature, u = (np.arange(3000) % 30 == 0)[None] * 1.0, np.ones(problem.shape)
    with recorded_calls(DesignMatrix, "times") as calls:
        cg_direction(problem, STOPPING, LinearOptions(), u, 0 * u, curvature)
    assert {design.n_samples for design, _ in calls} == {100}


@pytest.mark.parametrize(
    ("is_wide", "options", "expected"),
    [
        (False, {}, {"cholesky"}),
        (True, {}, {"coordinate descent"}),
        (True, {"coordinate_share": 0.02}, {"coordinate descent", "cg"}),
    ],
)
def test_the_method_follows_from_the_shape_and_then_from_progress(is_wide, options, expected):
    tall = make_case("squared_hinge", shape=(3000, 10)).problem
    problem = make_problem("squared_hinge", *text_like(1000, 3000, 0.01)) if is_wide else tall
    with (
        recorded_calls(DualCoordinateDescent, "run") as descents,
        recorded_calls(CholeskyDirection, "__call__") as factorisations,
        recorded_calls(primal_newton, "cg_direction") as cg_solves,
    ):
        solve(problem, **options)
    calls = {"coordinate descent": descents, "cholesky": factorisations, "cg": cg_solves}
    assert {method for method in calls if calls[method]} == expected


def test_the_l1_working_set_leaves_out_most_violators():
    problem = make_case("squared_hinge", l1=True, shape=(100, 2000)).problem

    def largest_working_set(**options):
        with recorded_calls(l1_direction, "_scaled_columns") as calls:
            solve(problem, **options)
        return max(len(features) for _, features, _ in calls)

    assert largest_working_set() < 0.3 * largest_working_set(l1_new_features=2000)


def test_a_warm_start_saves_newton_steps():
    case = make_case("hinge", shape=(3000, 10))
    earlier = solve(case.problem)
    problem = make_problem("hinge", case.Z[:, :-1], case.y, 1.5 * case.costs)
    cold, warm = solve(problem), solve_linear(problem, STOPPING, (earlier.u, earlier.a))
    assert warm.certificate().optimal
    assert warm.steps < cold.steps / 2


def test_unused_sparse_columns_never_reach_the_solver():
    X, y, costs = text_like(100, 200_000, 5e-5)
    loss = partial(one_vs_rest_loss, 1, y, costs, (1.0, 1.0), squared=True)
    trainer = training.LinearTrainer(X, costs, None, 1)
    with recorded_calls(training, "solve_linear") as calls:
        model = trainer.fit([loss], False, STOPPING, lambda *_: None, None)
    assert calls[0][0].design.n_columns <= X.nnz + 2
    np.testing.assert_allclose(model.coefficients, (model.multipliers @ X).toarray(), atol=0.02)
