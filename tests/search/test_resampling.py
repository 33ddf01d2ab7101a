"""Our cross-validation functions against scikit-learn's own, and the work that they save."""

import inspect
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import config_context, model_selection
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning, FitFailedWarning
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import make_scorer, matthews_corrcoef
from sklearn.model_selection import GroupKFold, KFold, LeaveOneGroupOut, LeaveOneOut, ShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from tests.solvers.calls import recorded_calls
from tests.truth import naive_kernel, noisy_classes, noisy_curve
from tests.work import work_of
from widemargin.diagnostics.functions import dense
from widemargin.interop.patching import FUNCTION_NAMES
from widemargin.search.faster import holds_our_svm
from widemargin.search.folds import CrossValidationContext
from widemargin.search.wrappers import innermost
from widemargin.training import leaving_out
from widemargin.training.layout import STEPS

X, Y = noisy_classes(0, 90)
THREE = noisy_classes(0, 90, classes=3)[1]
CURVE = noisy_curve(0, 90)[1]
WEIGHTS = {"sample_weight": np.random.default_rng(0).choice([0, 0.5, 1, 3], 90)}
GROUPS = np.arange(90) % 6
COPIES = np.r_[0:60, 0:30]
RNG = np.random.default_rng(1)
BOOTSTRAP = [(RNG.integers(90, size=90), RNG.integers(90, size=20)) for _ in range(3)]
MASKS = [(k != GROUPS, k == GROUPS) for k in range(3)]


def cubic(A, B):
    return (A @ B.T / 4 + 1) ** 3


# An estimator, X, y and more arguments. All of these run on the task table.
SHARED = {
    "default": (wm.SVC(), X, Y, {}),
    "three classes": (wm.SVC(gamma=0.3), X, np.array(["c", "a", "b"])[THREE], {}),
    "ties": (wm.SVC(break_ties=True, C=0.1), X, THREE, {}),
    "balanced": (wm.SVC(class_weight="balanced"), X, THREE > 0, {"params": WEIGHTS}),
    "nu": (wm.NuSVC(nu=0.7, kernel="linear"), X + 50, Y, {"cv": GroupKFold(3), "groups": GROUPS}),
    "hard margin": (wm.SVC(C=np.inf, gamma=2), X, Y, {}),
    "regression": (wm.SVR(gamma=0.2), X, CURVE, {"params": WEIGHTS}),
    "nu regression": (wm.NuSVR(), sp.csr_array(X * (X > 0.8)), CURVE, {}),
    "frame": (wm.SVC(), pd.DataFrame(X), pd.Series(Y, index=Y.size - np.arange(90)), {}),
    "lists": (wm.SVC(), X.tolist(), Y.tolist(), {}),
    "copies": (wm.SVC(gamma=0.3), X[COPIES], Y, {}),
    "precomputed": (wm.SVC(kernel="precomputed"), naive_kernel("rbf", X, X, 0.3), THREE, {}),
    "callable": (wm.SVC(kernel=cubic), X, Y, {}),
    "scaler": (make_pipeline(StandardScaler(), wm.SVC()), X * [1, 10, 100, 1], THREE, {}),
    "selector": (make_pipeline(SelectKBest(k=2), wm.SVC(kernel="linear")), X, Y, {}),
    "targets": (
        TransformedTargetRegressor(wm.SVR(), transformer=StandardScaler()),
        X,
        9 * CURVE,
        {},
    ),
    "linear": (wm.LinearSVC(tol=1e-10), X, THREE, {"params": WEIGHTS}),
    "linear, scaled": (make_pipeline(StandardScaler(), wm.LinearSVR(tol=1e-10)), X, CURVE, {}),
    "leave one out": (wm.SVC(gamma=0.3), X, THREE, {"cv": LeaveOneOut()}),
    "leave a copy out": (wm.SVC(gamma=0.3, C=0.3), X[COPIES], Y[COPIES], {"cv": LeaveOneOut()}),
    "no free vector": (wm.SVC(gamma=0.3, C=1e-3), X, Y, {"cv": LeaveOneOut()}),
    "leave one out, nu": (wm.NuSVC(gamma=0.3), X, Y, {"cv": LeaveOneOut()}),
    "leave two out": (wm.SVR(gamma=0.3, epsilon=0.5), X, CURVE, {"cv": KFold(45)}),
}
shared = pytest.mark.parametrize("name", SHARED)


@pytest.fixture
def no_ordinary_fits(monkeypatch):
    """Only the reference may fit fold by fold."""
    monkeypatch.setattr(CrossValidationContext, "ordinary_fit", None)
    monkeypatch.setattr("widemargin.search.answering.PredictingContext.ordinary_fit", None)
    monkeypatch.setattr("widemargin.search.resampling.holds_our_svm", ours_or_fail)


def ours_or_fail(estimator):
    assert holds_our_svm(estimator)
    return True


def both(function, *arguments, **options):
    return (getattr(module, function)(*arguments, **options) for module in (wm, model_selection))


def assert_same_tables(ours, theirs, atol=1e-6):
    assert list(ours) == list(theirs)
    for key in ours:
        if key.startswith(("test_", "train_")):
            np.testing.assert_allclose(ours[key], theirs[key], atol=atol)
        assert len(ours[key]) == len(theirs[key])


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_the_signatures_are_scikit_learns(name):
    ours, theirs = (inspect.signature(getattr(module, name)) for module in (wm, model_selection))
    expected = [str(each) for each in theirs.parameters.values() if each.name != "fit_params"]
    found = [str(each.replace(annotation=each.empty)) for each in ours.parameters.values()]
    assert found == expected  # without the name that scikit-learn 1.7 had deprecated
    assert [each.kind for each in ours.parameters.values()] == [
        theirs.parameters[name].kind for name in ours.parameters
    ]


@shared
@pytest.mark.usefixtures("no_ordinary_fits")
def test_scores_are_those_of_separate_fits(name):
    *data, options = SHARED[name]
    assert_same_tables(*both("cross_validate", *data, return_train_score=True, **options))


@shared
@pytest.mark.usefixtures("no_ordinary_fits")
@pytest.mark.parametrize("method", ["predict", "decision_function"])
def test_predictions_are_those_of_separate_fits(name, method):
    *data, options = SHARED[name]
    method = method if hasattr(data[0], method) else "predict"
    ours, theirs = both("cross_val_predict", *data, method=method, **options)
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    if ours.dtype.kind == "f":
        np.testing.assert_allclose(ours, theirs, atol=1e-6)
    else:
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.usefixtures("no_ordinary_fits")
@pytest.mark.parametrize(
    "name",
    [name for name in SHARED if "leave" not in name and name not in ("nu", "no free vector")],
)
def test_permutation_scores_are_those_of_separate_fits(name):
    *data, options = SHARED[name]
    options = (
        {"cv": LeaveOneGroupOut(), "groups": GROUPS}
        if name in ("scaler", "frame", "lists", "default")
        else options
    )
    ours, theirs = both("permutation_test_score", *data, n_permutations=4, **options)
    for own, their in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(own, their, atol=1e-6)


@pytest.mark.usefixtures("no_ordinary_fits")
@pytest.mark.parametrize("cv", [BOOTSTRAP, MASKS, ShuffleSplit(3, train_size=0.3, random_state=0)])
@pytest.mark.parametrize(
    "scoring", ["roc_auc", ["f1", "accuracy", "average_precision"], make_scorer(matthews_corrcoef)]
)
def test_any_splitter_and_scorer(cv, scoring):
    options = {"cv": cv, "scoring": scoring, "return_indices": True}
    assert_same_tables(*both("cross_validate", wm.SVC(), X, Y, **options))


@pytest.mark.usefixtures("no_ordinary_fits")
def test_one_class_needs_no_targets():
    ours, theirs = both("cross_val_predict", wm.OneClassSVM(), X, method="decision_function")
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.usefixtures("no_ordinary_fits")
def test_large_folds_agree_within_tol():
    X, y = noisy_classes(0, 3000, features=130)
    ours, theirs = both("cross_val_predict", wm.SVC(gamma=0.01), X, y, method="decision_function")
    np.testing.assert_allclose(ours, theirs, atol=5e-3)


@pytest.mark.parametrize(
    ("estimator", "options"),
    [
        (LogisticRegression(), {}),
        (wm.SVC(budget=10, random_state=0), {}),
        (wm.KernelRegressor(), {"return_estimator": True}),
    ],
)
def test_what_cannot_share_gets_scikit_learns_results(estimator, options):
    assert_same_tables(*both("cross_validate", estimator, X, Y, **options), atol=0)


@pytest.mark.usefixtures("no_ordinary_fits")
@pytest.mark.parametrize(
    "scoring", [lambda model, X, y: len(model.support_), "neg_log_loss", "neg_brier_score"]
)
def test_a_scorer_gets_what_it_asks_of_a_model(scoring):
    model = wm.SVC(probability=True, random_state=0)
    assert_same_tables(*both("cross_validate", model, X, Y, scoring=scoring), atol=1e-5)


@shared
@pytest.mark.usefixtures("no_ordinary_fits")
def test_returned_estimators_have_the_attributes_of_separate_fits(name):
    *data, options = SHARED[name]
    ours, theirs = both("cross_validate", *data, return_estimator=True, **options)
    for own, their in zip(ours["estimator"][:5], theirs["estimator"], strict=False):
        own, their = (getattr(each, "regressor_", innermost(each)[1]) for each in (own, their))
        assert own.get_params() == their.get_params()
        assert set(vars(own)) == set(vars(their)) - {"_fingerprint"}
        for key in [key for key in vars(own) if key.endswith("_")]:
            found, expected = (vars(each)[key] for each in (own, their))
            if key not in ("n_iter_", "certificate_", "classes_"):
                np.testing.assert_allclose(dense(found), dense(expected), atol=1e-5, err_msg=key)


def test_a_table_that_fails_where_its_fits_do_not_says_so(monkeypatch):
    monkeypatch.setattr(wm.SVC, "_fit_table", lambda *_: 1 / 0)
    with pytest.warns(RuntimeWarning, match="ZeroDivisionError.*each succeeds"):
        np.testing.assert_array_equal(*both("cross_val_score", wm.SVC(gamma=0.3), X, Y))


def test_metadata_routing():
    with config_context(enable_metadata_routing=True):
        model = wm.SVC().set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
        assert_same_tables(*both("cross_validate", model, X, Y, params=WEIGHTS), atol=0)


def test_a_fold_that_lacks_a_class_is_fitted_without_it():
    y = np.where(np.arange(90) == 4, 2, Y)
    for function in ("cross_val_score", "cross_val_predict"):
        np.testing.assert_array_equal(*both(function, wm.SVC(gamma=0.3), X, y, cv=KFold(3)))


def test_a_fold_that_fails_gets_the_error_score_and_the_others_theirs():
    y = np.sort(Y)
    splits = [(np.arange(50), np.arange(50, 90)), (np.arange(0, 90, 2), np.arange(1, 90, 2))]
    with pytest.warns(FitFailedWarning):
        ours, theirs = both("cross_val_score", wm.NuSVC(gamma=0.3), X, y, cv=splits)
    np.testing.assert_array_equal(ours, theirs)
    assert np.isnan(ours).tolist() == [True, False]
    with pytest.raises(ValueError, match="nu is infeasible"):
        wm.cross_val_score(wm.NuSVC(), X, y, cv=splits, error_score="raise")


@pytest.mark.parametrize(
    ("function", "arguments", "options", "message"),
    [
        ("cross_val_score", (wm.SVC(), X, Y), {"cv": "five"}, "'cv' parameter of cross_val_score"),
        ("cross_val_score", (wm.SVC(C=-1), X, Y), {}, "'C' parameter"),
        ("cross_val_score", (wm.SVC(), X, Y[1:]), {}, "inconsistent numbers"),
        ("cross_val_score", (wm.SVC(), X * np.nan, Y), {}, "NaN"),
        ("cross_val_predict", (wm.SVC(), X, Y), {"cv": BOOTSTRAP}, "only works for partitions"),
    ],
)
def test_bad_input_gets_scikit_learns_errors(function, arguments, options, message):
    for module in (wm, model_selection):
        with pytest.raises(ValueError, match=message):
            getattr(module, function)(*arguments, **options)


def test_an_unfinished_fold_warns():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        wm.cross_val_score(wm.SVC(max_iter=3), X, Y, cv=3)
    assert [each.category for each in caught] == [ConvergenceWarning] * 3


def test_a_scaler_never_sees_held_out_rows():
    with recorded_calls(StandardScaler, "fit") as fits:
        model, options = make_pipeline(StandardScaler(), wm.SVC()), {"cv": KFold(3)}
        wm.permutation_test_score(model, X, Y, n_permutations=5, **options)
    seen = sorted(rows.tolist() for _, rows, *_ in fits)
    assert seen == sorted(X[train].tolist() for train, _ in KFold(3).split(X))


def test_the_results_are_the_same_for_any_n_jobs():
    X, y = noisy_classes(0, 900, classes=3)
    one, three = (
        wm.cross_val_predict(wm.SVC(), X, y, method="decision_function", n_jobs=n) for n in (1, 3)
    )
    np.testing.assert_array_equal(one, three)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_all_permutations_and_folds_share_one_gram_matrix(kernel):
    X, y = noisy_classes(0, 60, features=1000)
    work = work_of(
        lambda: wm.permutation_test_score(wm.SVC(kernel=kernel), X, y, n_permutations=20)
    )
    assert work.values() <= len(y) ** 2


def test_leave_one_out_refits_only_the_support_vectors_and_from_the_full_solution():
    X, y = noisy_classes(0, 300, noise=0.1)
    model, solved, solve = wm.SVC(gamma=0.3, C=10).fit(X, y), [], leaving_out.solve_table
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(leaving_out, "solve_table", lambda *a: solved.append(solve(*a)) or solved[-1])
        wm.cross_val_score(model, X, y, cv=LeaveOneOut())
    steps = np.concatenate([table.summaries[0, :, 0, STEPS] for table in solved])
    assert len(steps) == 1 + len(model.support_) < 100
    assert steps[1:].mean() < 0.8 * steps[0]  # from a = 0, each would take about as many


@pytest.mark.parametrize("model", [wm.SVC(), LogisticRegression()], ids=["shared", "ordinary"])
def test_permutations_that_cannot_change_y_get_one_warning(model):
    X, groups = np.random.default_rng(0).normal(size=(40, 2)), np.arange(40) % 8
    options = {"groups": groups, "cv": model_selection.GroupKFold(2), "n_permutations": 2}
    wm.permutation_test_score(model, X, np.arange(40) // 20, **options)
    with pytest.warns(UserWarning, match="single value of `y`") as caught:
        wm.permutation_test_score(model, X, groups // 4, **options)
    assert len(caught) == 1


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.DataConversionWarning")
@pytest.mark.parametrize("shape", [(50,), (50, 1)])
@pytest.mark.parametrize("is_piped", [False, True])
def test_a_wrappers_predictions_keep_their_own_shape(shape, is_piped):
    X = np.random.default_rng(0).normal(size=(50, 3))
    y, model = (
        (3 * X[:, 0]).reshape(shape),
        TransformedTargetRegressor(wm.SVR(), transformer=StandardScaler()),
    )
    model = make_pipeline(StandardScaler(), model) if is_piped else model
    plain_error = make_scorer(lambda true, predicted: np.abs(true - predicted).mean())
    for name, options in [
        ("cross_val_predict", {}),
        ("cross_val_score", {}),
        ("cross_val_score", {"scoring": plain_error}),
    ]:
        ours, theirs = (
            getattr(each, name)(model, X, y, **options) for each in (wm, model_selection)
        )
        assert ours.shape == theirs.shape
        np.testing.assert_allclose(ours, theirs, atol=0.02)


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (wm.SVC(), "decision_function"),
        (wm.SVC(budget=10, random_state=0), "decision_function"),
        (wm.SVC(probability=True, random_state=0), "predict_proba"),
        (wm.LinearSVC(), "decision_function"),
    ],
)
def test_class_weights_stay_with_their_labels_in_held_out_scores(model, method):
    X, y = np.random.default_rng(0).normal(size=(60, 2)), np.arange(60) % 2 + 1
    model, folds = model.set_params(class_weight={1: 5}), list(KFold(3).split(X))
    by_hand = [getattr(model.fit(X[train], y[train]), method)(X[test]) for train, test in folds]
    held_out = wm.cross_val_predict(model, X, y, cv=folds, method=method)
    np.testing.assert_allclose(held_out, np.concatenate(by_hand), atol=5e-3)
