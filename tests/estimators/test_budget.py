"""`budget=m`: the SVM restricted to the span of m rows."""

import json
import tracemalloc
from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV

import widemargin as wm
from tests.tables import run
from tests.truth import dual_optimum, model_kernel, noisy_classes, noisy_curve, svc_optimum
from tests.work import work_of
from widemargin.operators.span import Span
from widemargin.solvers.budget import hessian, newton
from widemargin.training import landmarks

X, Y = noisy_classes(0, 300)
WEIGHTS = np.random.default_rng(0).choice([0, 1, 2.5], 300)


def projected_kernel(model, X):
    """K of the rows' projections on the support vectors' span. Its SVM is the restricted one."""
    vectors = model.support_vectors_
    across = model_kernel(model, X, vectors)
    return across @ np.linalg.solve(model_kernel(model, vectors, vectors), across.T)


@pytest.mark.parametrize("layout", [np.array, sp.csr_array])
@pytest.mark.parametrize("kernel", ["rbf", "poly", "laplacian", "linear", "tanimoto"])
def test_a_classifier_reaches_the_restricted_optimum_and_bounds_the_exact_one(kernel, layout):
    model = wm.SVC(kernel=kernel, C=3, budget=15, random_state=0).fit(layout(X), Y, WEIGHTS)
    assert len(model.support_) <= 15
    restricted = svc_optimum(projected_kernel(model, X), 2.0 * Y - 1, 3 * WEIGHTS)
    exact = svc_optimum(model_kernel(model, X, X), 2.0 * Y - 1, 3 * WEIGHTS)
    checked = wm.verify(model, layout(X), Y, WEIGHTS)
    for each in (model.certificate_, checked):
        assert each.optimal
        assert each.restricted
        assert "restricted" in str(each)
        assert each.dual - 1e-6 <= restricted <= each.primal + 1e-6
        assert each.gap < 1e-3
    assert 0 < checked.exact_dual <= exact + 1e-6


def test_a_regressor_reaches_the_restricted_optimum():
    X, y = noisy_curve(0, 200)
    model = wm.SVR(C=2, epsilon=0.2, budget=12, random_state=0).fit(X, y + 50)
    K, signs = projected_kernel(model, X), np.repeat([1.0, -1.0], 200)
    Q, p = np.block([[K, -K], [-K, K]]), np.concatenate([y, -y]) - 0.2
    optimum = dual_optimum(Q, p, np.full(400, 2.0), [signs], [0])[1]
    for each in (model.certificate_, wm.verify(model, X, y + 50)):
        assert each.optimal
        assert each.primal == pytest.approx(optimum, rel=1e-3)


def test_verify_denies_a_spoilt_model():
    model = wm.SVC(budget=15, random_state=0).fit(X, Y)
    model.dual_coef_[0, 0] += 0.05
    assert not wm.verify(model, X, Y).optimal


def test_several_classes_with_probabilities_are_saved(tmp_path):
    X, y = noisy_classes(0, 3000, classes=4)
    models = [
        wm.SVC(budget=budget, probability=True, random_state=0).fit(X[:2000], y[:2000])
        for budget in (120, None)
    ]
    assert len(models[0].support_) <= 120
    assert wm.verify(models[0], X[:2000], y[:2000]).optimal
    budgeted, exact = (log_loss(y[2000:], model.predict_proba(X[2000:])) for model in models)
    assert budgeted < 1.05 * exact
    wm.save(models[0], tmp_path / "m")
    for copy in (wm.load(tmp_path / "m"), wm.to_sklearn(models[0])):
        np.testing.assert_allclose(copy.predict_proba(X), models[0].predict_proba(X), atol=0.01)


def test_the_seed_fixes_the_rows():
    first, again, other = (wm.SVC(budget=10, random_state=k).fit(X, Y).support_ for k in (0, 0, 1))
    assert first.tolist() == again.tolist() != other.tolist()


def test_a_budget_that_cannot_bind_is_the_exact_fit():
    model = wm.SVC(budget=300).fit(X, Y)
    assert not model.certificate_.restricted
    np.testing.assert_array_equal(model.dual_coef_, wm.SVC().fit(X, Y).dual_coef_)


def test_a_search_scores_the_budgeted_models():
    model, grid = wm.SVC(random_state=0), {"budget": [2, 20], "C": [0.1, 10]}
    ours, theirs = (search(model, grid).fit(X, Y) for search in (wm.SearchCV, GridSearchCV))
    np.testing.assert_allclose(*(each.cv_results_["mean_test_score"] for each in (ours, theirs)))


def test_the_command_says_that_the_optimum_is_restricted():
    arguments = "train", "example:breast_cancer", "--budget", "10"
    assert "budget" in run(*arguments).out
    assert json.loads(run(*arguments, "--json").out)["certificate"]["restricted"]


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"budget": 1}, "each of 2 classes"),
        ({"budget": 5, "kernel": "sigmoid"}, "positive semidefinite"),
        ({"budget": 5, "C": np.inf}, "finite C"),
    ],
)
def test_what_a_budget_cannot_do_is_refused(parameters, message):
    with pytest.raises(ValueError, match=message):
        wm.SVC(**parameters).fit(X, Y)


def test_memory_does_not_grow_as_rows_times_budget():
    X, y = noisy_classes(0, 100_000)
    model = wm.SVC(budget=200, random_state=0, n_jobs=1)
    model.fit(X[:1000], y[:1000])  # a thread's first fit allocates its arena
    tracemalloc.start()
    try:
        model.fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert model.certificate_.optimal
    assert peak < 0.25 * 8 * 100_000 * 200


@pytest.mark.parametrize("switch", ["FEWEST_ROWS_TO_SHRINK", "THINNING"])
def test_shrinking_and_a_thinned_start_save_kernel_values(switch, monkeypatch):
    X, y = noisy_classes(0, 40_000, noise=1.0)
    model = wm.SVC(budget=100, random_state=0)
    values = work_of(model.fit, X, y).values()
    monkeypatch.setattr(newton, switch, 10**9)
    assert values < 0.9 * work_of(model.fit, X, y).values()


def test_the_hessian_is_updated_from_the_rows_that_came_or_went(monkeypatch):
    def rows_in_hessians():
        with mock.patch.object(Span, "normal_matrix", autospec=True, side_effect=formed) as calls:
            wm.SVC(budget=60, random_state=0).fit(*noisy_classes(0, 3000))
        return sum(len(call.args[1]) for call in calls.call_args_list[1:])

    formed = Span.normal_matrix
    updated = rows_in_hessians()
    monkeypatch.setattr(hessian, "MOST_UPDATES", 0)
    assert updated < 0.8 * rows_in_hessians()


def heavy_tailed_noise(n_rows):
    """Its landmarks are isolated, and most of the larger class is on the margin."""
    rng = np.random.default_rng(0)
    X = rng.standard_t(2, (n_rows, 4))
    return X, (rng.random(n_rows) < 0.3 + 0.2 * np.tanh(X[:, 0] * X[:, 1])).astype(int)


def test_isolated_landmarks_take_few_steps():
    X, y = heavy_tailed_noise(60_000)
    model = wm.SVC(C=3, gamma=0.7, budget=10, random_state=0).fit(X, y)
    assert wm.verify(model, X, y).optimal
    assert model.n_iter_[0] < 40


def test_running_out_of_steps_is_not_blamed_on_rounding(monkeypatch):
    monkeypatch.setattr(newton, "MOST_STEPS_PER_WIDTH", 1)
    with pytest.warns(ConvergenceWarning):
        model = wm.SVC(budget=20, random_state=0).fit(X, Y)
    assert model.certificate_.status == "stalled"


def test_chosen_rows_beat_random_ones(monkeypatch):
    model = wm.SVC(budget=8, random_state=0)
    chosen = model.fit(X, Y).certificate_.primal
    monkeypatch.setattr(landmarks, "MOST_SPARE_CANDIDATES", 0)
    monkeypatch.setattr(landmarks, "FEWEST_CANDIDATES", 0)
    assert chosen < 0.9 * model.fit(X, Y).certificate_.primal


def unscaled(scale, classes=2):
    """One large column that says nothing, beside those that decide."""
    Z = np.random.default_rng(1).normal(size=(600, 5))
    return Z * [scale, 1, 1, 1, 1], np.digitize(Z[:, 1] + Z[:, 2], [0, 0.8][: classes - 1])


@pytest.mark.filterwarnings("ignore:float64 rounding alone")
@pytest.mark.parametrize("scale", [1, 300, 1e4, 1e6])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_budget_that_spans_every_feature_reaches_the_exact_optimum(scale, classes):
    X, y = unscaled(scale, classes)
    model, exact = (wm.SVC(kernel="linear", budget=m, random_state=0).fit(X, y) for m in (60, None))
    assert model.certificate_.primal == pytest.approx(exact.certificate_.primal, rel=2e-3)
    assert not model.certificate_.optimal or wm.verify(model, X, y).optimal


@pytest.mark.filterwarnings("ignore:float64 rounding alone")
@pytest.mark.parametrize(
    "model",
    [wm.SVC(kernel="poly", degree=2, gamma=1, coef0=1, C=0.01), wm.SVC(C=1e3), wm.SVR(C=1e3)],
    ids=repr,
)
def test_other_kernels_see_small_columns_beside_a_large_one(model):
    X, y = unscaled(100)
    exact = model.set_params(budget=None).fit(X, y).score(X, y)
    assert model.set_params(budget=80, random_state=0).fit(X, y).score(X, y) > exact - 0.02


@pytest.mark.filterwarnings("ignore:float64 rounding alone")
def test_huge_rows_hide_no_others():
    X, y = unscaled(1)
    X[::40] *= 1e5
    assert wm.SVC(kernel="linear", budget=30, random_state=0).fit(X, y).score(X, y) > 0.98


def test_probabilities_on_coin_tosses_stay_near_a_half():
    confidences = []
    for rng in map(np.random.default_rng, range(6)):
        X, y = rng.normal(size=(450, 25)), rng.integers(2, size=450)
        model = wm.SVC(budget=25, probability=True, random_state=0).fit(X[:150], y[:150])
        confidences.append(model.predict_proba(X[150:]).max(axis=1).mean())
    assert np.mean(confidences) < 0.57
