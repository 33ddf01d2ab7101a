"""Each optimisation of the linear solvers saves work that can be counted.

A bound here lies between the count with the optimisation and the count without it.
"""

import sys

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.datasets import make_blobs

import widemargin as wm
from tests.solvers.calls import recorded_calls
from tests.solvers.linear import harness
from tests.solvers.linear.problems import make_case, make_problem
from tests.truth import noisy_classes
from widemargin.formulations.linear import one_vs_rest_losses
from widemargin.solvers.linear.line_search import best_length
from widemargin.solvers.stopping import Stopping
from widemargin.training import linear as training


def text_like(n_samples, n_features, density):
    X = sp.random_array((n_samples, n_features), density=density, format="csr", rng=0)
    scores = X @ np.random.default_rng(0).normal(size=n_features)
    return X, (scores > np.median(scores)).astype(int), np.ones(n_samples)


def solve(problem, method=harness.SOLVE, start=None, **options):
    result = harness.solve(problem.with_options(**options), method, start)
    assert result.certificate.optimal
    return result


def train(X, y, squared=True, threads=1):
    costs = np.ones(len(y))
    losses = one_vs_rest_losses(y, costs, np.ones(y.max() + 1), squared)
    trainer = training.LinearTrainer(X, costs, None, threads)
    return trainer.fit(losses, False, Stopping(tol=1e-4), lambda *_: None, None)


@pytest.mark.parametrize("name", ["hinge", "crammer_singer"])
def test_shrinking_saves_visits_in_coordinate_descent(name):
    problem = make_case(name, shape=(600, 10)).problem

    def visits(**options):
        return solve(problem, harness.COORDINATE_DESCENT, **options).steps

    assert visits() < 0.2 * visits(shrinking_margin=np.inf)


def test_the_hessian_is_updated_from_the_samples_that_changed():
    problem = make_case("squared_hinge", shape=(3000, 10)).problem
    afresh = solve(problem, hessian_update_share=0)
    assert solve(problem).hessian_samples < 0.7 * afresh.hessian_samples


def test_conjugate_gradients_read_only_the_samples_with_curvature():
    problem = make_case("squared_hinge", shape=(3000, 10)).problem
    problem = problem.with_options(small_hessian_order=0, max_hessian_order=0)
    curvature, u = (np.arange(3000) % 30 == 0)[None] * 1.0, np.ones(problem.shape)
    _, steps, samples = harness.directions(problem, u, 0 * u, [curvature])
    assert 0 < samples == 100 * steps


def test_the_line_search_interpolates():
    lengths = []
    best_length(lambda length: lengths.append(length) or length - 1e-6, True)
    assert len(lengths) <= 4  # bisection would take 20


@pytest.mark.parametrize(
    ("is_wide", "options", "expected"),
    [
        (False, {}, {"factorisations"}),
        (True, {}, {"coordinate_visits"}),
        (True, {"coordinate_share": 0.02}, {"coordinate_visits", "cg_steps"}),
    ],
)
def test_the_method_follows_from_the_shape_and_then_from_progress(is_wide, options, expected):
    tall = make_case("squared_hinge", shape=(3000, 10)).problem
    problem = make_problem("squared_hinge", *text_like(1000, 3000, 0.01)) if is_wide else tall
    result = solve(problem, **options)
    counts = "coordinate_visits", "factorisations", "cg_steps"
    assert {count for count in counts if getattr(result, count)} == expected


def test_coordinate_descent_spares_a_multiclass_problem_most_newton_steps():
    X, y = make_blobs(500, 10, centers=15, cluster_std=3, random_state=1)
    problem = make_problem("crammer_singer", X, y, np.ones(500), intercept_scaling=6.0)
    as_for_two_classes = solve(problem, typical_multiclass_steps=40)
    assert solve(problem).factorisations < 0.3 * as_for_two_classes.factorisations


def test_the_l1_working_set_leaves_out_most_violators():
    problem = make_case("squared_hinge", l1=True, shape=(100, 2000)).problem

    assert solve(problem).l1_entries < 0.7 * solve(problem, new_features=2000).l1_entries


def test_extrapolation_saves_passes_under_the_l1_penalty():
    X, y, costs = text_like(600, 3000, 0.02)
    problem = make_problem("squared_hinge", X, y, 30 * costs, l1=True)
    assert solve(problem).l1_entries < 0.8 * solve(problem, l1_extrapolates=False).l1_entries


def test_conjugate_gradients_spare_a_well_conditioned_problem_its_hessian():
    problem = make_case("squared_hinge", shape=(6000, 800)).problem
    assert (
        solve(problem).hessian_samples
        < solve(problem, fewest_cg_steps_first=np.inf).hessian_samples
    )


def test_separable_categories_at_a_large_c_take_few_steps():
    """Their multipliers are far under C, so the gap alone would narrow the smoothing too soon."""
    rng = np.random.default_rng(0)
    codes = rng.integers(5, size=(60, 20))[rng.integers(60, size=4000)]
    codes = np.where(rng.random(codes.shape) < 0.03, rng.integers(5, size=codes.shape), codes)
    X = sp.csr_array(np.eye(5)[codes].reshape(4000, -1))
    scores = X @ rng.normal(size=100)
    problem = make_problem("hinge", X, 1 * (scores > np.median(scores)), np.full(4000, 1000.0))
    eager = harness.solve(problem.with_options(proximal_accuracy=1e300), harness.SOLVE, None)
    assert solve(problem).steps < 0.5 * eager.steps


def test_a_warm_start_saves_newton_steps():
    case = make_case("hinge", shape=(3000, 10))
    problem = make_problem("hinge", case.Z[:, :-1], case.y, 1.5 * case.costs)
    assert solve(problem, start=solve(case.problem)).steps < solve(problem).steps / 2


def test_unused_sparse_columns_never_reach_the_solver():
    X, y, _ = text_like(100, 200_000, 5e-5)
    with recorded_calls(training, "_solve_on_threads") as calls:
        model = train(X, y)
    assert calls[0][0].data.rows.n_features <= X.nnz + 1
    np.testing.assert_allclose(model.coefficients, (model.multipliers @ X).toarray(), atol=0.02)


def python_calls(function):
    """The result of the function, and how many calls a second run makes to Python code of ours."""
    function()
    files = []
    sys.setprofile(lambda frame, event, _: event == "call" and files.append(frame.f_globals))
    try:
        result = function()
    finally:
        sys.setprofile(None)
    return result, sum(names.get("__name__", "").startswith("widemargin") for names in files)


def test_the_python_calls_of_a_small_fit_do_not_grow_with_its_steps():
    X, y = noisy_classes(0, 200, 10)
    smooth, few = python_calls(lambda: train(X, y, squared=True))
    kinked, as_few = python_calls(lambda: train(X, y, squared=False))
    assert kinked.steps > 3 * smooth.steps
    assert few == as_few < 100


@pytest.mark.parametrize(("n_samples", "n_classes", "calls"), [(60, 3, 1), (1000, 30, 2)])
def test_all_classes_take_one_compiled_call_per_thread_worth_waking(n_samples, n_classes, calls):
    X, y = noisy_classes(0, n_samples, 10, n_classes)
    with (
        recorded_calls(training, "run_on_threads") as runs,
        recorded_calls(training, "solve_tasks") as solves,
    ):
        assert train(X, y, threads=2).certificate.optimal
    assert [threads for _, threads, _ in runs] == [calls]
    assert len(solves) <= calls


def test_settled_rows_are_not_visited_while_a_pair_of_near_copies_converges():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 3000)) / 55
    X[1] = X[0] + rng.normal(size=3000) / 2000
    y = np.arange(400) // 2 % 2
    model = wm.LinearSVC(loss="hinge", C=10, tol=1e-7, fit_intercept=False).fit(X, y)
    assert model.certificate_.optimal
    assert model.n_iter_ < 90  # and 105 without that
