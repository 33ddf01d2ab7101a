"""Estimators on data large enough for working sets, shrinking, float32, the cache and Newton."""

import numpy as np
import pytest

import widemargin as wm
from tests.truth import noisy_classes, noisy_curve, svc_violation
from widemargin.solvers.qp import crossover


@pytest.mark.parametrize(
    ("features", "options"),
    [
        (4, {}),
        (4, {"shrinking": False}),
        (4, {"C": 1e4}),
        (4, {"tol": 1e-9}),
        (4, {"cache_size": 0.1}),
        (4, {"kernel": "poly", "coef0": 1}),
        (4, {"kernel": "laplacian"}),
        (4, {"kernel": "sigmoid"}),
        (4, {"kernel": "linear"}),
        (130, {}),
        (130, {"cache_size": 3}),
        (130, {"C": 100, "gamma": 1e-5}),
    ],
    ids=str,
)
def test_the_violation_recomputed_naively_is_within_tol(features, options):
    X, y = noisy_classes(0, 3000, features)
    model = wm.SVC(**options).fit(X, y)
    violation = svc_violation(model, X, y, model.C)
    assert model.certificate_.optimal
    assert violation <= model.tol
    assert model.certificate_.kkt_violation == pytest.approx(violation, abs=0.2 * model.tol)


@pytest.mark.parametrize("features", [4, 130])
def test_every_kernel_svm_is_verified_on_large_data(kernel_svm, features):
    X, y = noisy_classes(1, 2800, features)
    weights = np.random.default_rng(0).choice([0, 0.5, 1, 3], len(y))
    model = kernel_svm().fit(X, y, sample_weight=weights)
    verification = wm.verify(model, X, y, weights)
    assert verification.optimal
    assert model.certificate_.dual == pytest.approx(verification.dual, rel=1e-5)
    assert model.certificate_.primal == pytest.approx(verification.primal, rel=1e-4)


@pytest.mark.parametrize(
    "model",
    [
        wm.SVC(kernel="linear"),
        wm.SVC(kernel="poly", degree=2, C=1e6),
        wm.SVR(kernel="linear"),
        wm.NuSVR(kernel="linear"),
        wm.NuSVC(kernel="linear", nu=0.7),
    ],
    ids=str,
)
def test_unscaled_data_goes_by_an_interior_point_to_a_vertex(model, monkeypatch):
    jumps, jump = [], crossover.interior_point_vertex
    monkeypatch.setattr(crossover, "interior_point_vertex", lambda *a: jumps.append(1) or jump(*a))
    X, y = noisy_classes(2, 4000, 5, noise=1)
    X = (X + 3) * [1, 10, 100, 1000, 1]
    model.fit(X, y)
    assert jumps
    assert wm.verify(model, X, y).optimal
    sizes = np.abs(model.dual_coef_)
    assert np.count_nonzero(sizes < sizes.max()) <= 30


def test_a_whole_face_of_optima_still_gives_few_support_vectors():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(6000, 3)), rng.random(6000) < 0.1
    model = wm.SVC(kernel="linear", C=1e3).fit(X, y)
    assert wm.verify(model, X, y).optimal
    assert len(model.support_) <= 2 * y.sum() + 50


def test_newton_steps_cut_short_what_smo_would_crawl_through():
    X, y = noisy_curve(0, 600, 2)
    model = wm.SVR(C=1e7, gamma=2).fit(X, y)
    assert wm.verify(model, X, y).optimal
    assert model.n_iter_ < 1e6


@pytest.mark.parametrize("kernel", ["rbf", "laplacian"])
def test_large_clusters_far_apart(kernel):
    X, y = noisy_classes(3, 1600)
    X[::2] += 1e7
    model = wm.SVC(kernel=kernel, gamma=0.3).fit(X, y)
    assert svc_violation(model, X, y, 1) <= model.tol


@pytest.mark.parametrize("seed", range(8))
def test_shrinking_does_not_stall_a_kernel_of_rank_one(seed):
    """One step turns the gradient of all the shrunk variables around, in run after run."""
    rng, y = np.random.default_rng(seed), np.arange(1540) % 2
    X = 0.1 * rng.normal(size=(len(y), 1)) + rng.uniform(0.5, 2) * y[:, None]
    shrunk, whole = (wm.SVR(C=10, kernel="poly", shrinking=on).fit(X, y) for on in (True, False))
    assert wm.verify(shrunk, X, y).optimal
    assert shrunk.certificate_.dual == pytest.approx(whole.certificate_.dual, rel=1e-4)
