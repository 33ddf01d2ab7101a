"""`warm_start=True`."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone

import widemargin as wm
from tests.truth import noisy_classes
from tests.work import work_of

X, Y = noisy_classes(0, 1500, classes=3)
CHANGES = [
    {"C": 4},
    {"C": 0.3},
    {"nu": 0.75},
    {"nu": 0.7},
    {"gamma": 0.4},
    {"tol": 1e-5},
    {"epsilon": 0.3},
    {"kernel": "linear"},
    {"class_weight": {0: 1.3}},
]
LINEAR = [
    wm.LinearSVC(loss="hinge"),
    wm.LinearSVC(),
    wm.LinearSVC(penalty="l1"),
    wm.LinearSVC(multi_class="crammer_singer"),
    wm.LinearSVR(),
]


def walk(model, X, y, weights=None):
    model.fit(X, y, weights)
    for change in CHANGES:
        if set(change) <= set(model.get_params()):
            yield model.set_params(**change).fit(X, y, weights)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("gamma", ["scale", 0.3])
def test_each_refit_is_optimal(kernel_svm, classes, gamma):
    rows = np.arange(700) % 500
    weights = np.random.default_rng(0).choice([0, 1, 2.5], 700)
    X, y = (part[rows] for part in noisy_classes(0, 500, classes=classes))
    for model in walk(kernel_svm(warm_start=True, gamma=gamma), X, y, weights):
        assert wm.verify(model, X, y, weights).optimal


@pytest.mark.parametrize("model", LINEAR, ids=repr)
@pytest.mark.parametrize("wide", [False, True])
def test_each_linear_refit_is_optimal_and_the_same_problem_takes_no_work(model, wide):
    rows = sp.random_array((1500, 3000), density=0.01, format="csr", rng=0) if wide else X + 50
    if wide and getattr(model, "penalty", "") == "l1":
        rows = rows[:, :300]
    model = clone(model).set_params(warm_start=True)
    for refitted in walk(model, rows, Y):
        assert wm.verify(refitted, rows, Y).optimal
    assert model.set_params(tol=1e-3).fit(rows, Y).n_iter_ <= 1 < clone(model).fit(rows, Y).n_iter_


def test_a_small_change_takes_fewer_steps(kernel_svm):
    model = kernel_svm().fit(X, Y).set_params(warm_start=True, tol=5e-4)
    assert np.sum(model.fit(X, Y).n_iter_) < 0.5 * np.sum(clone(model).fit(X, Y).n_iter_)


@pytest.mark.parametrize(
    "data", [(X[::-1], Y[::-1]), (X[:900], Y[:900]), (X + 0.1, Y), (X[:, :3], Y % 2)]
)
def test_other_rows_start_afresh(kernel_svm, data):
    model = kernel_svm(warm_start=True).fit(X, Y).fit(*data)
    np.testing.assert_array_equal(model.dual_coef_, clone(model).fit(*data).dual_coef_)


@pytest.mark.parametrize("classes", [2, 3])
def test_added_rows_start_from_the_old_solution(kernel_svm, classes):
    X, y = noisy_classes(0, 9000, classes=classes)
    model = kernel_svm(warm_start=True, gamma=1).fit(X[:8960], y[:8960])
    fresh = clone(model).fit(X, y)
    assert np.sum(model.fit(X, y).n_iter_) < 0.5 * np.sum(fresh.n_iter_)
    assert model.certificate_.dual == pytest.approx(fresh.certificate_.dual, rel=1e-4)
    assert wm.verify(model, X, y).optimal


def test_added_rows_cost_a_fraction_of_the_kernel_values(kernel_svm):
    X, y = noisy_classes(0, 30_000, noise=1.0)
    model = kernel_svm(warm_start=True, gamma=0.1).fit(X[:29_950], y[:29_950])
    assert work_of(model.fit, X, y).values() < 0.2 * work_of(clone(model).fit, X, y).values()


@pytest.mark.parametrize("change", ["an entry", "a weight"])
def test_the_last_products_are_not_trusted_after_any_change_to_the_old_rows(kernel_svm, change):
    (X, y), weights = noisy_classes(0, 6000), np.ones(6000)
    model = kernel_svm(warm_start=True, gamma=1).fit(X, y)
    if change == "an entry":
        X[model.support_[5], 1] += 2
    else:
        weights[model.support_[5]] = 0
    assert wm.verify(model.fit(X, y, weights), X, y, weights).optimal


def test_a_hard_margin_between_soft_ones():
    X, y = noisy_classes(0, 200, noise=0)
    model = wm.SVC(warm_start=True)
    for C in (1, np.inf, np.inf, 1e-3, 1e3):
        assert wm.verify(model.set_params(C=C).fit(X, y), X, y).optimal
