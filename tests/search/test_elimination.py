"""`RFE` and `RFECV` give what scikit-learn's give around the same SVM, with less work."""

import _thread
import threading
import time
import tracemalloc
import warnings
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import feature_selection as theirs
from sklearn import svm as their_svms
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, KFold, ShuffleSplit, StratifiedKFold

import widemargin as wm
from tests.work import counted_work
from widemargin.operators import requests
from widemargin.search import ranking
from widemargin.training import elimination
from widemargin.training.layout import STEPS

TIGHT = {"kernel": "linear", "tol": 1e-8}
LABEL_SCORES = [None, "balanced_accuracy", "f1_macro", "precision_weighted", "matthews_corrcoef"]
TARGET_SCORES = [None, "neg_mean_absolute_error", "neg_root_mean_squared_error"]


def linear_data(seed, rows=40, features=30, classes=2):
    """Equal classes in bands of a noisy linear score, or without `classes` the score itself."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features))
    score = X @ rng.normal(size=features) / np.sqrt(features) + 0.2 * rng.normal(size=rows)
    return X, np.argsort(np.argsort(score)) * classes // rows if classes else score


def outcome(selector, *arguments, **options):
    """The selector's attributes or its error, and its warnings."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = vars(selector.fit(*arguments, **options))
        except Exception as error:
            result = {"error": (type(error), str(error))}
    return result, [(each.category, str(each.message)) for each in caught]


def assert_same_arrays(ours, expected, tolerance=0.0):
    assert (ours.dtype, ours.shape) == (expected.dtype, expected.shape)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(ours, expected, rtol=0, atol=tolerance)
    else:
        np.testing.assert_array_equal(ours, expected)


def assert_as_theirs(name, svm, options, X, y, tolerance=1e-6, **params):
    """Return the attributes or the error, which are the same for both classes of this name."""
    (ours, our_warnings), (expected, their_warnings) = (
        outcome(getattr(module, name)(svm, **options), X, y, **params) for module in (wm, theirs)
    )
    assert ours.get("error") == expected.get("error")
    assert set(ours) == set(expected)
    assert set(our_warnings) == set(their_warnings)
    for key in {"ranking_", "support_", "n_features_", "feature_names_in_"} & set(expected):
        assert_same_arrays(ours[key], expected[key])
    assert list(ours.get("cv_results_", ())) == list(expected.get("cv_results_", ()))
    for key, values in expected.get("cv_results_", {}).items():
        assert_same_arrays(ours["cv_results_"][key], values, tolerance)
    if "estimator_" in expected:
        assert ours["estimator_"].get_params() == expected["estimator_"].get_params()
        assert abs(ours["estimator_"].coef_ - expected["estimator_"].coef_).max() == 0
    return ours


def random_case(seed):
    rng = np.random.default_rng(seed)
    classes = int(rng.choice([2, 2, 3, 4])) if seed % 6 in (0, 1, 4) else 0
    X, y = linear_data(seed, rng.integers(36, 60), rng.integers(14, 50), classes)
    class_weight = [None, "balanced", {0: 1.5}][rng.integers(3)]
    C, tol = 10 ** rng.uniform(-1.5, 0.5), {"tol": 1e-12}
    svm = [
        wm.SVC(C=C, class_weight=class_weight, break_ties=bool(rng.integers(2)), **TIGHT),
        wm.NuSVC(nu=rng.uniform(0.45, 0.55), **TIGHT),
        wm.SVR(C=C, **TIGHT),
        wm.NuSVR(C=C, nu=rng.uniform(0.3, 0.7), **TIGHT),
        wm.LinearSVC(C=C, class_weight=class_weight, **tol),
        wm.LinearSVR(C=C, loss="squared_epsilon_insensitive", **tol),
    ][seed % 6]
    X[-1], y[-1] = X[0], y[0]
    form = rng.integers(4)
    if form == 0:
        X = sp.csr_array(X * (rng.random(X.shape) < 0.28))
    elif form == 1:
        X = pd.DataFrame(X).add_prefix("gene")
    return rng, svm, X, y, [1, 3, 7, 0.15][rng.integers(4)]


@pytest.mark.parametrize("seed", range(36))
def test_rfe_gives_what_theirs_gives(seed):
    rng, svm, X, y, step = random_case(seed)
    options = {"step": step, "n_features_to_select": [None, 6, 0.4][rng.integers(3)]}
    weights = rng.choice([0, 1, 1, 1, 1.5, 2], len(y)) if rng.integers(2) else None
    result = assert_as_theirs("RFE", svm, options, X, y, sample_weight=weights)
    # On few features the classes may overlap too much for this ν.
    assert "ranking_" in result or "is too small for this data" in result["error"][1]


@pytest.mark.parametrize("seed", range(100, 124))
def test_rfecv_gives_what_theirs_gives(seed):
    rng, svm, X, y, step = random_case(seed)
    scorings = TARGET_SCORES if y.dtype.kind == "f" else LABEL_SCORES
    scorings = [*scorings, "roc_auc", "average_precision"] if len(set(y)) == 2 else scorings
    cv = [3, KFold(2, shuffle=True, random_state=0), ShuffleSplit(2, random_state=0), GroupKFold(3)]
    options = {"step": max(step, 3), "min_features_to_select": 8, "cv": cv[rng.integers(4)]}
    options["scoring"] = scorings[rng.integers(len(scorings))]
    params = {"groups": np.arange(len(y)) % 6} if type(options["cv"]) is GroupKFold else {}
    assert "ranking_" in assert_as_theirs("RFECV", svm, options, X, y, 1e-5, **params)


def test_it_ranks_as_their_own_svm_does():
    X, y = linear_data(0, 30, 120)
    expected = theirs.RFE(their_svms.SVC(**TIGHT), n_features_to_select=5).fit(X, y)
    ours = wm.RFE(wm.SVC(kernel="linear"), n_features_to_select=5).fit(X, y)
    np.testing.assert_array_equal(ours.ranking_, expected.ranking_)
    np.testing.assert_array_equal(ours.predict(X), expected.predict(X))


def with_giant_column(X, y):
    """Its weight is tiny, so it goes first, and takes nearly all of K with it."""
    X[:, 3] *= 1e4
    return X, y


def with_giant_entries(X, y):
    """They are in rows outside the first support, so their columns go first.

    Nothing is then left of those rows' own entries of K, which later steps need.
    """
    outside = np.setdiff1d(np.arange(len(y)), wm.SVC(kernel="linear").fit(X, y).support_)
    return np.hstack([X, 1e9 * np.eye(len(y))[:, outside]]), y


def with_far_row(X, y):
    """The far row keeps K's trace up, so only the solver can notice what the others have lost."""
    X, y = with_giant_entries(X, y)
    far = 1e9 * (X[y == 1].mean(axis=0) - X[y == 0].mean(axis=0)) * (X.max(axis=0) < 1e3)
    return np.vstack([X, far]), np.append(y, 1)


@pytest.mark.parametrize(
    "change", [with_giant_column, with_giant_entries, with_far_row, lambda X, y: (X + 1e6, y)]
)
@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_rounding_does_not_build_up(change, form):
    X, y = change(*linear_data(1, 30, 60))
    svm, options = wm.SVC(kernel="linear", tol=1e-5), {"n_features_to_select": 6, "step": 10}
    assert_as_theirs("RFE", svm, options, form(X), y)
    assert len(fits_of(wm.RFE(svm, **options), form(X), y)) == 1


def test_the_stated_error_covers_that_of_the_gram_matrix():
    X, y = linear_data(2, 50, 3000)
    with mock.patch.object(elimination, "run_steps", wraps=elimination.run_steps) as spy:
        wm.RFE(wm.SVC(kernel="linear"), n_features_to_select=400).fit(X * 1e-2, y)
    _, _, stage, _, _, shared, *_ = spy.call_args.args
    # The last drop of all is not taken out of K.
    rows, level = stage.rows.to_matrix()[:, :401].astype(np.longdouble), shared.double
    errors = np.abs(level.stored[:50, :50] - rows @ rows.T)
    assert (errors < 2.5 * np.outer(level.row_error, level.column_error)).all()


@pytest.mark.parametrize("form", [np.asarray, sp.csr_array])
def test_in_a_tie_the_first_feature_goes_first(form):
    X, y = linear_data(3, 30, 20)
    X = np.hstack([X, np.zeros((30, 70 if form is sp.csr_array else 7)), X])
    ranks = wm.RFE(wm.SVC(kernel="linear"), n_features_to_select=2).fit(form(X), y).ranking_
    assert (np.diff(ranks[20:-20]) == -1).all()
    assert (ranks[:20] >= ranks[-20:]).all()


@pytest.mark.parametrize("name", ["RFE", "RFECV"])
def test_threads_change_nothing(name):
    X, y = linear_data(4, 260, 16, classes=14)
    one, four = (
        getattr(wm, name)(wm.SVC(kernel="linear", n_jobs=n_jobs), step=3).fit(X, y)
        for n_jobs in (1, 4)
    )
    np.testing.assert_array_equal(one.ranking_, four.ranking_)
    np.testing.assert_equal(getattr(one, "cv_results_", 0), getattr(four, "cv_results_", 0))


def test_a_problem_that_needs_the_interior_point():
    X, y = linear_data(5, 700, 8)
    svm = wm.SVC(kernel="linear", C=100, tol=1e-6)
    X, options = X * np.logspace(0, 2, 8), {"n_features_to_select": 2}
    assert_as_theirs("RFE", svm, options, X, y)
    with mock.patch.object(requests, "low_rank_factor", wraps=requests.low_rank_factor) as spy:
        assert len(fits_of(wm.RFE(svm, **options), X, y)) == 1
    ranks = [call.args[0].rank for call in spy.call_args_list]
    assert ranks == sorted(set(ranks), reverse=True)
    assert len(ranks) > 2


@pytest.mark.parametrize("name", ["RFE", "RFECV"])
@pytest.mark.parametrize("svm", [wm.SVC(**TIGHT), wm.SVC(max_iter=3, **TIGHT), wm.LinearSVC()])
def test_verbose_output(name, svm, capsys):
    X, y = linear_data(6)
    outputs = []
    for module in (wm, theirs):
        outcome(getattr(module, name)(svm, step=8, verbose=1), X, y)
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1] != ""


@pytest.mark.parametrize("svm", [wm.SVC(max_iter=2, **TIGHT), wm.LinearSVC(max_iter=1, tol=1e-9)])
def test_each_step_that_is_cut_short_warns(svm):
    ours, expected = (outcome(module.RFE(svm, step=4), *linear_data(7)) for module in (wm, theirs))
    assert ours[1] == expected[1]
    assert [category for category, _ in ours[1]] == [ConvergenceWarning] * 5


def test_a_late_step_without_a_solution_raises():
    svm, options = wm.SVC(C=np.inf, **TIGHT), {"n_features_to_select": 1}
    result = assert_as_theirs("RFE", svm, options, *linear_data(8))
    assert result["error"][0] is wm.NotSeparableError


def test_the_scorer_itself_judges_what_it_would_warn_of():
    X, y = linear_data(9, classes=4)
    options = {"step": 6, "scoring": "precision", "cv": 2, "min_features_to_select": 6}
    svm = wm.SVC(C=0.02, **TIGHT)
    assert_as_theirs("RFECV", svm, options, X, y == 3)
    assert outcome(wm.RFECV(svm, **options), X, y == 3)[1]


def test_a_split_that_lacks_a_class():
    X, y = linear_data(10, classes=3)
    splits = [(y < 2, y >= 1), (np.arange(20), np.arange(20, 40)), (y > 0, y > 0)]
    options = {"step": 6, "cv": splits, "min_features_to_select": 6}
    assert_as_theirs("RFECV", wm.SVC(**TIGHT), options, X, np.array(["a", "b", "c"])[y])


@pytest.mark.parametrize("scoring", [None, lambda svm, X, y: -np.abs(svm.coef_).sum()])
def test_an_iterator_of_splits_is_read_once(scoring):
    X, y = linear_data(11)
    ours, expected = (
        module.RFECV(wm.SVC(**TIGHT), step=9, cv=StratifiedKFold(3).split(X, y), scoring=scoring)
        for module in (wm, theirs)
    )
    np.testing.assert_equal(ours.fit(X, y).cv_results_, expected.fit(X, y).cv_results_)


X, Y = linear_data(12, 30, 8)
BAD = {
    "nan": (wm.SVC(**TIGHT), {}, np.where(X > 2, np.nan, X), Y),
    "overflow": (wm.SVC(**TIGHT), {}, X * 1e200, Y),
    "one feature": (wm.SVC(**TIGHT), {}, X[:, :1], Y),
    "one class": (wm.SVC(**TIGHT), {}, X, 0 * Y),
    "short y": (wm.SVC(**TIGHT), {}, X, Y[1:]),
    "no y": (wm.SVC(**TIGHT), {}, X, None),
    "column y": (wm.SVC(**TIGHT), {}, X, Y[:, None]),
    "continuous y": (wm.SVC(**TIGHT), {"cv": 2}, X, X[:, 0]),
    "text y": (wm.SVR(**TIGHT), {}, X, np.array(["a", "b"])[Y]),
    "step": (wm.SVC(**TIGHT), {"step": 0}, X, Y),
    "huge step": (wm.SVC(**TIGHT), {"step": 10**30}, X, Y),
    "C": (wm.SVC(C=-1, **TIGHT), {}, X, Y),
    "nu": (wm.NuSVC(nu=0.9, **TIGHT), {}, X, np.arange(30) < 8),
    "class_weight": (wm.SVC(class_weight={7: 1}, **TIGHT), {}, X, Y),
    "no coef_": (wm.SVC(), {}, X, Y),
    "getter": (wm.SVC(**TIGHT), {"importance_getter": "missing_"}, X, Y),
    "too many": (wm.SVC(**TIGHT), {"n_features_to_select": 9, "min_features_to_select": 9}, X, Y),
    "none left": (wm.SVC(**TIGHT), {"n_features_to_select": 0.01}, X, Y),
    "scoring": (wm.SVC(**TIGHT), {"scoring": "unknown"}, X, Y),
    "n_jobs": (wm.SVC(**TIGHT), {"n_jobs": 0}, X, Y),
    "no splits": (wm.SVC(**TIGHT), {"cv": []}, X, Y),
    "no test rows": (wm.SVC(**TIGHT), {"cv": [(np.arange(30), np.arange(0))]}, X, Y),
    "another estimator": (LogisticRegression(), {"step": 4}, X, Y),
}


@pytest.mark.parametrize("name", ["RFE", "RFECV"])
@pytest.mark.parametrize("case", BAD)
def test_unusual_input_is_treated_as_they_treat_it(name, case):
    svm, options, X, y = BAD[case]
    known = getattr(theirs, name)(svm).get_params()
    assert_as_theirs(name, svm, {key: options[key] for key in options if key in known}, X, y)


@pytest.mark.parametrize("name", ["RFE", "RFECV"])
@pytest.mark.parametrize("params", [{"sample_weight": -Y}, {"sample_weight": Y[1:]}, {"other": 1}])
def test_bad_parameters_of_fit(name, params):
    assert "error" in assert_as_theirs(name, wm.SVC(**TIGHT), {}, X, Y, **params)


def fits_of(selector, X, y):
    """The solver steps of each ordinary fit that the selector makes."""
    cls, steps = type(selector.estimator), []
    fit = cls.fit

    def counted(svm, *arguments, **options):
        steps.append(np.sum(fit(svm, *arguments, **options).n_iter_))
        return svm

    with mock.patch.object(cls, "fit", counted):
        selector.fit(X, y)
    return steps


@pytest.mark.parametrize("svm", [wm.SVC, wm.NuSVC, wm.SVR, wm.NuSVR])
@pytest.mark.parametrize(("name", "n_matrices"), [("RFE", 1), ("RFECV", 6)])
def test_all_steps_share_a_few_gram_matrices(svm, name, n_matrices):
    X, y = linear_data(13, 40, 400)
    selector = getattr(wm, name)(svm(kernel="linear"), step=2)
    selector.set_params(**{"min_features_to_select": 100} if name == "RFECV" else {})
    with counted_work() as work:
        assert len(fits_of(selector, X, y)) == 1
    assert work.values() <= (n_matrices + 1) * len(y) ** 2


def test_a_compiled_step_starts_from_the_last_solution():
    X, y = linear_data(14, 600, 300)
    with mock.patch.object(elimination, "run_steps", wraps=elimination.run_steps) as spy:
        selector = wm.RFE(wm.SVC(kernel="linear", C=0.01), n_features_to_select=295).fit(X, y)
    last_steps = spy.call_args.args[-1].summaries[0, STEPS]
    assert last_steps < 0.3 * selector.estimator_.n_iter_[0]


@pytest.mark.parametrize("svm", [wm.SVC(kernel="linear", C=0.01), wm.LinearSVC()])
def test_an_ordinary_fit_starts_from_the_last_solution(svm):
    X, y = linear_data(15, 1500, 60)
    first, *later, _ = fits_of(wm.RFE(svm, n_features_to_select=56), X, y)
    assert np.mean(later) < 0.6 * first


def test_memory_does_not_grow_with_the_steps():
    X, y = linear_data(16, 30, 2000)
    wm.RFE(wm.SVC(kernel="linear"), step=100).fit(X, y)
    tracemalloc.start()
    wm.RFE(wm.SVC(kernel="linear")).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6 * X.nbytes


@pytest.mark.parametrize("name", ["RFE", "RFECV"])
def test_ctrl_c_gets_through(name):
    X, y = linear_data(17, 500, 8000)
    wm.RFE(wm.SVC(kernel="linear"), step=10).fit(X[:, :50], y)
    timer, eliminate = threading.Timer(0.2, _thread.interrupt_main), ranking.eliminate
    once, times = threading.Lock(), []

    def interrupted(*arguments):
        if once.acquire(blocking=False):
            times.append(time.monotonic())
            timer.start()
        eliminate(*arguments)

    with mock.patch.object(ranking, "eliminate", interrupted), pytest.raises(KeyboardInterrupt):
        getattr(wm, name)(wm.SVC(kernel="linear")).fit(X, y)
    assert time.monotonic() - times[0] < 3
