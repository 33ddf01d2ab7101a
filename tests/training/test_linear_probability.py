"""`LinearSVC(probability=True)`."""

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import make_blobs
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import PredefinedSplit, cross_val_score

import widemargin as wm
from tests.training.test_probability import logistic_data
from tests.truth import col, noisy_classes
from widemargin.training import linear_calibration
from widemargin.training.calibration import LabelledClasses, stratified_folds


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize(
    ("options", "form"),
    [
        ({}, lambda X: X + 100),
        ({"loss": "hinge", "intercept_scaling": 1}, sp.csr_array),
        ({"penalty": "l1", "class_weight": {0: 3}}, np.asarray),
        ({"multi_class": "crammer_singer"}, np.asarray),
        ({"fit_intercept": False}, lambda X: sp.hstack([sp.csr_array((200, 9000)), X], "csr")),
    ],
)
def test_probabilities_are_scikit_learns_calibration_on_the_same_folds(options, form, classes):
    X, y = make_blobs(200, 12, centers=classes, cluster_std=12, random_state=0)
    X, plain = form(X), wm.LinearSVC(tol=1e-8, **options)
    labelled = LabelledClasses(y, [*range(classes)], np.ones(200))
    folds = stratified_folds(np.arange(200), labelled, np.random.RandomState(3))
    theirs = CalibratedClassifierCV(plain, cv=PredefinedSplit(folds), ensemble=False).fit(X, y)
    ours = clone(plain).set_params(probability=True, random_state=3).fit(X, y)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-3)
    np.testing.assert_allclose(ours.predict_log_proba(X), np.log(ours.predict_proba(X)))
    np.testing.assert_array_equal(ours.coef_, plain.fit(X, y).coef_)


def test_probabilities_are_near_the_true_ones_under_class_weights():
    (X, y, _), (new, _, truth) = logistic_data(0, 3000, -1.5), logistic_data(1, 3000, -1.5)
    model = wm.LinearSVC(class_weight="balanced", probability=True, random_state=0).fit(X, y)
    assert np.abs(model.predict_proba(new)[:, 1] - truth).mean() < 0.02


def test_a_weight_counts_as_copies_of_the_row():
    (X, y), copies = noisy_classes(0, 90, classes=3), np.arange(90) % 3
    model = wm.LinearSVC(probability=True, random_state=0)
    repeated = clone(model).fit(X.repeat(copies, axis=0), y.repeat(copies))
    found = model.fit(X, y, copies).predict_proba(X)
    np.testing.assert_allclose(found, repeated.predict_proba(X), atol=1e-6)


def test_the_folds_start_from_the_full_solution(monkeypatch):
    steps, fit = [], linear_calibration.LinearTrainer.fit

    def counted(*arguments):
        model, cold = fit(*arguments), fit(*arguments[:-1], None)
        steps.append((model.steps, cold.steps))
        return model

    monkeypatch.setattr(linear_calibration.LinearTrainer, "fit", counted)
    wm.LinearSVC(probability=True, random_state=0).fit(*noisy_classes(0, 5000, 20, noise=0))
    assert [warm < cold for warm, cold in steps] == [False] + [True] * 5


@pytest.mark.parametrize("options", [{}, {"loss": "hinge"}, {"multi_class": "crammer_singer"}])
@pytest.mark.parametrize("y", [[0] * 10 + [1], [0] * 5 + [2] * 5 + [1]])
def test_a_class_too_small_to_cross_validate(y, options):
    X = col(*range(10), 30)
    with pytest.warns(UserWarning, match="Too small to cross-validate.*class 1"):
        p = wm.LinearSVC(probability=True, **options).fit(X, y).predict_proba(X)
    assert p[:10, 1].max() < 0.3 < p[10, 1]
    np.testing.assert_allclose(p.sum(axis=1), 1)


def test_no_fold_is_fitted_once_time_is_out(monkeypatch):
    calls, fit = [], linear_calibration.LinearTrainer.fit
    monkeypatch.setattr(
        linear_calibration.LinearTrainer, "fit", lambda *given: calls.append(1) or fit(*given)
    )
    X, y = noisy_classes(0, 90)
    with pytest.warns(ConvergenceWarning, match="max_time"):
        model = wm.LinearSVC(probability=True, max_time=1e-9).fit(X, y)
    assert len(calls) == 1
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)


def test_probabilities_must_be_asked_for_before_the_fit():
    X, y = noisy_classes(0, 40)
    model = wm.LinearSVC(probability=True).fit(X, y).set_params(probability=False).fit(X, y)
    assert not hasattr(model, "predict_proba")
    with pytest.raises(NotFittedError, match="probability=False"):
        model.set_params(probability=True).predict_proba(X)


def test_cross_validation_calibrates_only_for_a_score_that_needs_it(monkeypatch):
    X, y = noisy_classes(0, 120, classes=3)
    model, scoring = wm.LinearSVC(probability=True, random_state=0), "neg_log_loss"
    expected = cross_val_score(model, X, y, scoring=scoring)
    np.testing.assert_allclose(wm.cross_val_score(model, X, y, scoring=scoring), expected, 1e-5)
    monkeypatch.setattr("widemargin.estimators.linear.LinearCalibrator", None)
    assert wm.cross_val_score(model, X, y).mean() > 0.5


@pytest.mark.parametrize("classes", [2, 3])
def test_train_calibrates_on_its_own_folds(classes):
    pandas = pytest.importorskip("pandas")
    X, y = noisy_classes(0, 300, classes=classes)
    frame = pandas.DataFrame(X, columns=[*"abcd"]).assign(site=np.arange(300) // 10, y=y)
    data = wm.read_dataset(frame, "y", group="site")
    model = wm.train(data, wm.LinearSVC(probability=True), folds=0).model
    own = wm.LinearSVC(probability=True, random_state=0).fit(X, y)
    found = model.answers(X, with_scores=True).probabilities
    assert np.abs(found - own.predict_proba(X)).mean() < 0.03
