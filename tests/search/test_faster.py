"""Our versions of scikit-learn's searches and wrappers, against its own on random cases."""

import pickle
import unittest
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from scipy.stats import loguniform
from sklearn import calibration, config_context, model_selection
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import widemargin as wm
from tests.solvers.calls import recorded_calls
from tests.truth import noisy_classes
from tests.work import work_of
from widemargin.search.wrappers import innermost

SEEDS = pytest.mark.parametrize("seed", range(12))
CLASS_SCORES = [None, "f1_macro", "balanced_accuracy", "matthews_corrcoef", "precision_weighted"]
NUMBER_SCORES = [None, "neg_mean_absolute_error", "explained_variance"]


class Case:
    """Random data, an SVM that may be in a pipeline, folds, groups, weights and a scorer."""

    def __init__(self, seed, regression=None):
        self.rng = rng = np.random.default_rng(seed)
        self.regression = seed % 3 == 0 if regression is None else regression
        n_classes, n_rows = 2 + seed % 2, int(rng.integers(60, 140))
        X, self.y = noisy_classes(seed, n_rows, classes=n_classes)
        if self.regression:
            self.y = X[:, 0] + 0.3 * self.y
        elif rng.random() < 0.3:
            self.y = np.array(list("cab"))[self.y]
        self.X, kinds = X, (wm.SVR, wm.NuSVR) if self.regression else (wm.SVC, wm.SVC)
        linear = (wm.LinearSVR if self.regression else wm.LinearSVC)(tol=1e-11)
        options = {"tol": 1e-8, "kernel": self.pick("rbf", "poly", "linear")}
        self.estimator = self.pick(linear, *(kind(**options) for kind in kinds))
        self.is_scaled = rng.random() < 0.4
        if self.is_scaled:
            scaler = self.pick(StandardScaler(), MinMaxScaler())
            self.estimator = make_pipeline(scaler, self.estimator)
        self.X = self.pick(
            X, pd.DataFrame(X, columns=[*"abcd"]), X if self.is_scaled else sp.csr_array(X)
        )
        self.prefix, weights = innermost(self.estimator)[0], rng.choice([0, 0.5, 1, 2], n_rows)
        self.weights = {"sample_weight": weights} if not self.is_scaled and seed % 4 else {}
        self.groups = {"groups": rng.integers(6, size=n_rows)} if rng.random() < 0.3 else {}
        shuffled = model_selection.ShuffleSplit(3, test_size=0.4, random_state=seed)
        self.cv = model_selection.GroupKFold(3) if self.groups else self.pick(3, shuffled)
        self.scoring = self.pick(*(NUMBER_SCORES if self.regression else CLASS_SCORES))

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def columns(self):
        """Three targets, or three labels."""
        X = self.X.toarray() if sp.issparse(self.X) else np.asarray(self.X)
        noisy = X[:, :3] + self.rng.normal(size=(len(X), 3))
        return noisy if self.regression else (noisy > 0) * 1


def with_warnings(function):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        return function(), sorted(str(each.message)[:60] for each in caught)


def fitted_pair(name, case, arguments, data, **params):
    """Ours and scikit-learn's, once they have given the same warnings and attributes."""
    svm_class = type(innermost(case.estimator)[1])
    ours, theirs = (
        cls(case.estimator, **arguments) for cls in (getattr(wm, name), getattr(wm, name).__base__)
    )
    with recorded_calls(svm_class, "fit") as fits:
        own_warnings = with_warnings(lambda: ours.fit(*data, **params))[1]
    assert len(fits) <= 1  # a search's refit
    assert own_warnings == with_warnings(lambda: theirs.fit(*data, **params))[1]
    assert {n for n in vars(ours) if n[0] != "_"} == {n for n in vars(theirs) if n[0] != "_"}
    assert ours.get_params(deep=False) == theirs.get_params(deep=False)
    return ours, theirs


def assert_same_answers(ours, theirs, X, atol=1e-4):
    inner, is_calibrated = getattr(ours, "estimator", ours), hasattr(ours, "ensemble")
    for method in ("predict", "decision_function", "predict_proba"):
        assert hasattr(ours, method) == hasattr(theirs, method)
        # With a constant first label, scikit-learn's wrapper claims methods that its SVM lacks.
        if hasattr(ours, method) and (is_calibrated or hasattr(inner, method)):
            found, expected = (np.asarray(getattr(each, method)(X)) for each in (ours, theirs))
            assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
            if found.dtype.kind == "f":
                np.testing.assert_allclose(found, expected, atol=atol)
            else:
                np.testing.assert_array_equal(found, expected)


@SEEDS
@pytest.mark.parametrize("name", ["GridSearchCV", "RandomizedSearchCV"])
def test_searches(name, seed):
    case = Case(seed)
    arguments = {"cv": case.cv, "scoring": case.scoring, "return_train_score": seed % 2 == 0}
    if name == "GridSearchCV":
        arguments["param_grid"] = {f"{case.prefix}C": [3, 0.2, 1]}
    else:
        space = {f"{case.prefix}C": loguniform(0.2, 5)}
        arguments |= {"param_distributions": space, "n_iter": 3, "random_state": seed}
    data, params = (case.X, case.y), case.weights | case.groups
    ours, theirs = fitted_pair(name, case, arguments, data, **params)
    assert list(ours.cv_results_) == list(theirs.cv_results_)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    for key in [key for key in ours.cv_results_ if key.startswith("split")]:
        np.testing.assert_allclose(ours.cv_results_[key], theirs.cv_results_[key], atol=1e-5)
    assert ours.best_score_ == pytest.approx(theirs.best_score_, abs=1e-5)


@SEEDS
def test_validation_curve_and_cross_validation(seed):
    case = Case(seed)
    options = {"cv": case.cv, "scoring": case.scoring, "params": case.weights} | case.groups
    curve = {"param_name": f"{case.prefix}C", "param_range": np.array([2, 0.5])}
    for name, more in [
        ("validation_curve", curve),
        ("cross_val_score", {}),
        ("permutation_test_score", {"n_permutations": 2}),
    ]:
        arguments = case.estimator, case.X, case.y
        with warnings.catch_warnings(action="ignore"):
            ours, theirs = (
                getattr(m, name)(*arguments, **options, **more) for m in (wm, model_selection)
            )
        for found, expected in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(found, expected, atol=1e-5)


@SEEDS
def test_calibration(seed):
    case = Case(seed, regression=False)
    cv = case.pick(3, model_selection.StratifiedKFold(4, shuffle=True, random_state=0))
    arguments = {"cv": cv, "ensemble": case.pick(True, False, "auto")}
    arguments["method"] = "isotonic" if seed % 5 == 0 else "sigmoid"
    ours, theirs = fitted_pair(
        "CalibratedClassifierCV", case, arguments, (case.X, case.y), **case.weights
    )
    assert_same_answers(ours, theirs, case.X, atol=1e-3)
    for each in zip(ours.calibrated_classifiers_, theirs.calibrated_classifiers_, strict=True):
        assert_same_answers(each[0].estimator, each[1].estimator, case.X)


@pytest.mark.parametrize("ensemble", [True, False])
@pytest.mark.parametrize("is_inverted", [False, True])
def test_our_sigmoids_are_theirs_unless_they_would_fall(ensemble, is_inverted):
    X, y = noisy_classes(0, 90)
    halves = np.arange(45), np.arange(45, 90)
    y = np.where((np.arange(90) < 45) & is_inverted, 1 - y, y)
    options = {"cv": [halves, halves[::-1]], "ensemble": ensemble}
    with recorded_calls(calibration, "_sigmoid_calibration") as calls:
        ours = wm.CalibratedClassifierCV(wm.SVC(), **options).fit(X, y)
    assert bool(calls) == is_inverted
    theirs = calibration.CalibratedClassifierCV(wm.SVC(), **options).fit(X, y)
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-5)


@SEEDS
def test_one_vs_rest(seed):
    case = Case(seed, regression=False)
    if seed % 4 == 1 and hasattr(innermost(case.estimator)[1], "kernel"):
        innermost(case.estimator)[1].set_params(probability=True, random_state=0)
    never = np.zeros((len(case.y), 1), int)
    y = case.pick(case.y, case.columns(), np.hstack([never, case.columns()]))
    ours, theirs = fitted_pair("OneVsRestClassifier", case, {}, (case.X, y))
    assert_same_answers(ours, theirs, case.X)
    assert_same_answers(pickle.loads(pickle.dumps(ours)), theirs, case.X)


@SEEDS
def test_multi_output(seed):
    case = Case(seed, regression=seed % 2 == 0)
    name = "MultiOutputRegressor" if case.regression else "MultiOutputClassifier"
    y = case.columns() if seed % 4 < 3 else case.columns() + case.columns()
    ours, theirs = fitted_pair(name, case, {}, (case.X, y), **case.weights)
    assert_same_answers(ours, theirs, case.X)


def test_labels_share_one_kernel_in_the_fit_and_in_prediction():
    X, _ = noisy_classes(0, 700, features=150)
    Y, model = (X[:, :8] > 0) * 1, wm.OneVsRestClassifier(wm.SVC())
    assert work_of(model.fit, X, Y).values("float32") <= 0.55 * len(X) ** 2
    assert work_of(model.decision_function, X).values() <= 1.2 * len(X) ** 2


def test_an_estimator_that_is_refitted_or_replaced_gives_its_own_answers():
    X, y = noisy_classes(0, 90, classes=3)
    model = wm.OneVsRestClassifier(wm.SVC(gamma=0.3)).fit(X, y)
    for change in (
        lambda: None,
        lambda: model.estimators_[1].fit(X[::-1], y == 1),
        lambda: model.estimators_[1].set_params(gamma=2).fit(X, y == 1),
        lambda: model.estimators_.__setitem__(0, LogisticRegression().fit(X, y == 0)),
    ):
        change()
        expected = [each.decision_function(X) for each in model.estimators_]
        np.testing.assert_allclose(model.decision_function(X).T, expected, atol=2e-3)


def test_scikit_learns_own_code_runs_for_what_a_table_cannot_take(capsys):
    X, y = noisy_classes(0, 60)

    class Subclass(wm.GridSearchCV):
        pass

    with recorded_calls(wm.SVC, "_fit_table") as tables:
        Subclass(wm.SVC(), {"C": [1]}).fit(X, y)
        wm.GridSearchCV(wm.SVC(), {"C": [1]}, verbose=2).fit(X, y)
        with config_context(enable_metadata_routing=True):
            wm.GridSearchCV(wm.SVC(), {"C": [1]}).fit(X, y)
    assert not tables
    first_line, *others = capsys.readouterr().out.splitlines()
    assert len(others) == 5
    wm.GridSearchCV(wm.SVC(), {"C": [1]}, verbose=1).fit(X, y)
    assert capsys.readouterr().out.splitlines() == [first_line]


@pytest.mark.parametrize(
    ("wrapper", "y"),
    [
        (wm.GridSearchCV(wm.SVC(), {"C": []}), [0, 1] * 10),
        (wm.GridSearchCV(wm.SVC(), {"C": [1]}, cv=[]), [0, 1] * 10),
        (wm.GridSearchCV(wm.SVC(), {"C": [1]}, refit=None), [0, 1] * 10),
        (wm.RandomizedSearchCV(wm.SVC(), {"gama": [1]}, n_iter=1), [0, 1] * 10),
        (wm.CalibratedClassifierCV(wm.SVC(), cv=5), [0] * 17 + [1] * 3),
        (wm.CalibratedClassifierCV(wm.SVC(), method="other"), [0, 1] * 10),
        (wm.CalibratedClassifierCV(wm.SVC()), np.linspace(0, 1, 20)),
        (wm.OneVsRestClassifier(wm.SVC()), [0, 1, 2] * 5),
        (wm.OneVsRestClassifier(wm.SVC(C=-1)), [0, 1] * 10),
        (wm.MultiOutputRegressor(wm.SVR()), np.arange(20.0)),
        (wm.MultiOutputClassifier(wm.SVC()), np.ones((20, 2))),
    ],
    ids=str,
)
def test_errors_are_scikit_learns(wrapper, y):
    X, messages = np.random.default_rng(0).normal(size=(20, 2)), []
    for each in (wrapper, type(wrapper).__base__(**wrapper.get_params(deep=False))):
        with pytest.raises((ValueError, TypeError)) as caught:
            each.fit(X, y)
        messages.append((caught.type, str(caught.value)[:60]))
    assert messages[0] == messages[1]


def test_search_cv_draws_from_distributions():
    X, y = noisy_classes(0, 60)
    space, options = {"C": loguniform(0.1, 10), "gamma": [0.1, 1]}, {"n_iter": 4, "random_state": 0}
    ours = wm.SearchCV(wm.SVC(), space, **options).fit(X, y).cv_results_
    theirs = model_selection.RandomizedSearchCV(wm.SVC(), space, **options).fit(X, y).cv_results_
    assert ours["params"] == theirs["params"]
    np.testing.assert_allclose(ours["mean_test_score"], theirs["mean_test_score"])


def test_the_same_stratified_folds_are_drawn_once_for_a_loop():
    (X, y), cv = noisy_classes(5, 60), model_selection.StratifiedKFold(4)
    with recorded_calls(model_selection.StratifiedKFold, "split") as draws:
        scores = [wm.cross_val_score(wm.SVC(), X[:, [0, k]], y, cv=cv) for k in (1, 2, 1)]
    assert len(draws) == 1
    expected = model_selection.cross_val_score(wm.SVC(), X[:, :2], y, cv=cv)
    np.testing.assert_array_equal(scores[2], expected)


def test_a_pipeline_of_scalers_is_not_itself_fitted_for_each_fold():
    model = make_pipeline(StandardScaler(), wm.SVC())
    with recorded_calls(type(model), "fit") as fits:
        wm.cross_val_score(model, *noisy_classes(0, 60))
    assert not fits
    assert not hasattr(model[0], "mean_")


@parametrize_with_checks(
    [
        wm.GridSearchCV(wm.SVC(), {"C": [0.1, 1]}, cv=2, error_score="raise"),
        wm.CalibratedClassifierCV(wm.SVC(), cv=3),
        wm.OneVsRestClassifier(wm.SVC()),
        wm.MultiOutputRegressor(wm.SVR()),
    ]
)
@pytest.mark.filterwarnings("ignore")
def test_each_of_scikit_learns_checks_that_its_own_class_passes(estimator, check):
    try:
        check(clone(estimator))
    except unittest.SkipTest:
        raise
    except Exception as error:
        with pytest.raises(type(error)):
            check(type(estimator).__base__(**estimator.get_params(deep=False)))
