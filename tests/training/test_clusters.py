"""The start from clusters: it saves kernel values, and leaves the optimum as it is."""

import numpy as np
import pytest
from sklearn.base import clone

import widemargin as wm
from tests.solvers.calls import recorded_calls
from tests.truth import noisy_classes, noisy_curve, noisy_targets
from tests.work import work_of
from widemargin.training import clusters


@pytest.fixture
def starts(monkeypatch):
    """Problems of 3,000 rows count as large. The list gets an entry for each set of clusters."""
    monkeypatch.setattr(clusters, "FEWEST_SAMPLES", 1500)
    monkeypatch.setattr(clusters, "CLUSTER_SIZE", 100)
    with recorded_calls(clusters, "_regrouped") as calls:
        yield lambda: sum(groups.any() for _, _, groups in calls)


def test_it_saves_kernel_values_on_noisy_data(monkeypatch):
    X, y = noisy_classes(0, 24_000, noise=2)
    model = wm.SVC(C=10, gamma=1)
    from_clusters = work_of(model.fit, X, y).values()
    monkeypatch.setattr(clusters, "FEWEST_SAMPLES", np.inf)
    assert from_clusters < 0.8 * work_of(model.fit, X, y).values()


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (wm.SVC(C=3, class_weight={0: 2}), noisy_classes(0, 3000, noise=2)),
        (wm.SVC(kernel="laplacian"), noisy_classes(1, 4500, 2, classes=3, noise=4)),
        (wm.SVC(probability=True, random_state=0), noisy_classes(2, 3000, noise=2)),
        (wm.SVR(), noisy_curve(3, 3000)),
        (wm.SVR(epsilon=0.01), noisy_targets(4, 3000, outputs=2)),
        (wm.NuSVR(nu=0.7), noisy_curve(5, 3000)),
        (wm.QuantileSVR(quantile=0.8), noisy_curve(6, 3000)),
    ],
    ids=lambda each: repr(each) if hasattr(each, "fit") else "",
)
def test_the_optimum_is_that_of_a_cold_start(model, data, starts, monkeypatch):
    weights = np.random.default_rng(0).choice([0, 0.5, 1, 2], len(data[1]))
    model = clone(model).fit(*data, weights)
    assert starts() == 1
    assert wm.verify(model, *data, weights).optimal
    monkeypatch.setattr(clusters, "FEWEST_SAMPLES", np.inf)
    cold = clone(model).fit(*data, weights)
    assert model.certificate_.dual == pytest.approx(cold.certificate_.dual, rel=1e-5)


def test_the_folds_of_a_search_start_from_clusters_too(starts, monkeypatch):
    X, y = noisy_curve(0, 3000)
    search = wm.GridSearchCV(wm.SVR(gamma=0.3), {"C": [0.1, 1]}, cv=3, refit=False)
    scores = search.fit(X, y).cv_results_["mean_test_score"]
    assert starts()
    monkeypatch.setattr(clusters, "FEWEST_SAMPLES", np.inf)
    assert scores == pytest.approx(search.fit(X, y).cv_results_["mean_test_score"], abs=1e-3)


def test_large_clusters_start_from_clusters_of_their_own(starts, monkeypatch):
    monkeypatch.setattr(clusters, "MOST_CLUSTERS", 8)
    X, y = noisy_curve(0, 14_000, features=2)
    assert wm.SVR().fit(X, y).certificate_.optimal
    assert starts() == 2


def test_the_model_does_not_depend_on_the_threads(starts):
    X, y = noisy_curve(0, 3000)
    one, three = (wm.SVR(n_jobs=n).fit(X, y) for n in (1, 3))
    assert starts() == 2
    np.testing.assert_array_equal(one.dual_coef_, three.dual_coef_)


@pytest.mark.parametrize(
    ("model", "data"),
    [
        pytest.param(wm.SVC(C=10), noisy_classes(0, 3000, noise=0.01), id="few support vectors"),
        pytest.param(wm.SVC(), noisy_classes(0, 3000, 60, noise=2), id="no row is near another"),
        pytest.param(wm.SVR(gamma=1e6), noisy_curve(0, 3000), id="K is the identity"),
        pytest.param(wm.SVR(kernel="poly"), noisy_curve(0, 3000), id="K is not local"),
        pytest.param(wm.NuSVC(nu=0.7), noisy_classes(0, 3000, noise=2), id="nu"),
        pytest.param(wm.SVR(max_iter=10**6), noisy_curve(0, 3000), id="max_iter"),
    ],
)
def test_there_are_no_clusters_where_they_would_not_pay(model, data, starts):
    assert clone(model).fit(*data).certificate_.optimal
    assert not starts()
