"""The scikit-learn contract: its checks, its attributes and its meta-estimators."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import (
    BaggingClassifier,
    BaggingRegressor,
    StackingClassifier,
    StackingRegressor,
)
from sklearn.feature_selection import RFE
from sklearn.model_selection import TunedThresholdClassifierCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import widemargin as wm
from tests.truth import col, dense, noisy_classes, noisy_curve

NAMES = "SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"


def expected_failures(estimator):
    if isinstance(estimator, wm.NuSVC):
        return {"check_class_weight_classifiers": "its class weights make nu infeasible"}
    return {}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@parametrize_with_checks(
    [
        wm.SVC(),
        wm.SVC(kernel="precomputed"),
        wm.NuSVC(nu=0.3),
        wm.SVR(),
        wm.NuSVR(),
        wm.QuantileSVR(),
        wm.OneClassSVM(),
        wm.SVDD(),
        wm.SVC(kernel=wm.ColumnKernel() + wm.ColumnKernel("linear", [0])),
        wm.LinearSVC(),
        wm.LinearSVC(loss="hinge"),
        wm.LinearSVC(penalty="l1"),
        wm.LinearSVC(multi_class="crammer_singer"),
        wm.LinearSVR(),
        wm.BasisRegressor(wm.PolynomialBasis(2)),
        wm.KernelRegressor(),
        wm.PolynomialBasis(2),
        wm.GaussianBasis(),
    ],
    expected_failed_checks=expected_failures,
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("name", NAMES)
def test_parameters_and_defaults_are_scikit_learns(name):
    ours, theirs = getattr(wm, name)().get_params(), getattr(svm, name)().get_params()
    for different in ("cache_size", "probability"):
        ours.pop(different, None), theirs.pop(different, None)
    assert ours.items() >= theirs.items()


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "precomputed"])
@pytest.mark.parametrize(
    ("classes", "form"), [(2, np.asarray), (4, np.asarray), (3, sp.csr_matrix)]
)
def test_fitted_attributes_are_scikit_learns(name, kernel, classes, form):
    X, y = noisy_classes(0, 40, 45, classes)
    X = X @ X.T if kernel == "precomputed" else form(X + 0.5)
    ours, theirs = (
        getattr(library, name)(kernel=kernel, tol=1e-9).fit(X, y) for library in (wm, svm)
    )
    names = "support_ support_vectors_ n_support_ dual_coef_ intercept_ coef_ offset_ class_weight_"
    for attribute in [*names.split(), "classes_", "shape_fit_", "fit_status_", "n_features_in_"]:
        assert hasattr(ours, attribute) == hasattr(theirs, attribute), attribute
        if hasattr(theirs, attribute):
            mine, expected = getattr(ours, attribute), getattr(theirs, attribute)
            if attribute == "n_support_" and len(expected) == 1:  # theirs is wrong on sparse input
                expected = np.array([len(theirs.support_)], np.int32)
            assert type(mine) is type(expected), attribute
            assert getattr(mine, "dtype", None) == getattr(expected, "dtype", None), attribute
            np.testing.assert_allclose(dense(mine), dense(expected), 1e-4, 1e-4, err_msg=attribute)
    assert np.shape(ours.n_iter_) == np.shape(theirs.n_iter_)
    for method in ("decision_function", "score_samples") if name[-3:] != "SVR" else ("predict",):
        if hasattr(theirs, method):
            np.testing.assert_allclose(
                getattr(ours, method)(X), getattr(theirs, method)(X), 1e-4, 1e-4
            )


@pytest.mark.parametrize("options", [{}, {"break_ties": True}, {"decision_function_shape": "ovo"}])
def test_votes_and_ties_are_scikit_learns(options):
    rng = np.random.default_rng(0)
    X, y, new = rng.normal(size=(60, 2)), rng.integers(5, size=60), rng.normal(size=(500, 2))
    ours, theirs = (library.SVC(C=30, tol=1e-9, **options).fit(X, y) for library in (wm, svm))
    np.testing.assert_array_equal(ours.predict(new), theirs.predict(new))
    np.testing.assert_allclose(
        ours.decision_function(new), theirs.decision_function(new), atol=1e-3
    )


def test_a_row_on_the_boundary_is_positive():
    model = wm.SVC(kernel="linear").fit(col(-1, 1), ["no", "yes"])
    assert model.decision_function(col(0)) == 0
    assert model.predict(col(0)) == "yes"


def unsorted_csr(X):
    """Reversed 64-bit indices, each entry split in two, and read-only."""
    rows, columns = np.nonzero(X[:, ::-1])
    columns = X.shape[1] - 1 - columns
    pointers = 2 * np.searchsorted(rows, np.arange(len(X) + 1))
    matrix = sp.csr_array(
        (np.repeat(X[rows, columns] / 2, 2), np.repeat(columns, 2), pointers), X.shape
    )
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    for array in (matrix.data, matrix.indices, matrix.indptr):
        array.flags.writeable = False
    return matrix


def read_only(X):
    X = X.copy()
    X.flags.writeable = False
    return X


FORMS = {
    "list": np.ndarray.tolist,
    "int8": lambda X: X.astype(np.int8),
    "float32": lambda X: X.astype(np.float32),
    "object": lambda X: X.astype(object),
    "big-endian": lambda X: X.astype(">f8"),
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "read-only": read_only,
    "frame": pd.DataFrame,
    "csc": sp.csc_matrix,
    "coo": sp.coo_array,
    "unsorted": unsorted_csr,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("density", [0.15, 0.9])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_any_form_of_input_gives_the_same_model(form, density, kernel):
    rng = np.random.default_rng(0)
    X, y = (
        rng.integers(1, 5, (50, 12)) * (rng.random((50, 12)) < density) * 1.0,
        rng.integers(3, size=50),
    )
    plain, other = (wm.SVC(kernel=kernel).fit(rows, y) for rows in (X, form(X)))
    expected = plain.decision_function(X)
    for model, rows in ((plain, form(X)), (other, X), (other, form(X))):
        np.testing.assert_allclose(model.decision_function(rows), expected, atol=1e-8)


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["no", "yes"]),
        np.array([b"no", b"yes"]),
        np.array([False, True]),
        np.array([-7.0, 2e15]),
        np.array([3, 9], dtype=object),
        np.array(["2020-01-01", "2021-01-01"], dtype="datetime64[D]"),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_of_any_type_come_back_as_they_were(labels):
    X, y = col(0, 1, 4, 5), labels[[1, 1, 0, 0]]
    for given in (y, pd.Series(y), pd.Categorical(y)):
        np.testing.assert_array_equal(wm.SVC().fit(X, given).predict(X), y)


def letter_kernel(A, B):
    counts = [np.array([[word.count(c) for c in "abc"] for word in words]) for words in (A, B)]
    return counts[0] @ counts[1].T


@pytest.mark.parametrize("container", [list, tuple, np.array, pd.Series])
@pytest.mark.parametrize("count", [30, 1300])
def test_a_kernel_function_on_strings(container, count):
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("abc"), 9)) for _ in range(count)]
    y = [word.count("a") > word.count("b") for word in words]
    model = wm.SVC(kernel=letter_kernel, C=10).fit(container(words), y)
    assert model.predict(container(["aaaaaabcc", "abbbbbbcc"])).tolist() == [True, False]
    assert wm.verify(model, container(words), y).optimal


def test_a_precomputed_kernel_is_sliced_by_cross_validation():
    X, y = noisy_classes(0, 90, classes=3)
    expected = cross_val_score(wm.SVC(kernel="linear"), X, y)
    np.testing.assert_allclose(cross_val_score(wm.SVC(kernel="precomputed"), X @ X.T, y), expected)


def test_an_indefinite_kernel_has_no_gap():
    X, y = noisy_classes(0, 60)
    for model, rows in (
        (wm.SVC(kernel="sigmoid"), X),
        (wm.SVC(kernel="precomputed"), np.tanh(X @ X.T)),
    ):
        assert model.fit(rows, y).certificate_.optimal
        assert np.isnan(model.certificate_.gap)
        assert np.isnan(wm.verify(model, rows, y).gap)


@pytest.mark.parametrize("model", [wm.SVC(), wm.NuSVC(nu=0.7)], ids=str)
def test_classifiers_inside_meta_estimators(model):
    X, y = noisy_classes(0, 200, noise=0.2)
    for outer in (
        make_pipeline(StandardScaler(), model),
        RFE(clone(model).set_params(kernel="linear"), n_features_to_select=2),
        CalibratedClassifierCV(model),
        TunedThresholdClassifierCV(model),
        BaggingClassifier(model, 3, random_state=0),
        StackingClassifier([("svm", model)], final_estimator=wm.SVC()),
    ):
        assert outer.fit(X[:150], y[:150]).score(X[150:], y[150:]) > 0.75, outer


@pytest.mark.parametrize("model", [wm.SVR(), wm.NuSVR()], ids=str)
def test_regressors_inside_meta_estimators(model):
    X, y = noisy_curve(0, 200, noise=0.2)
    for outer in (
        make_pipeline(StandardScaler(), model),
        RFE(clone(model).set_params(kernel="linear"), n_features_to_select=2),
        BaggingRegressor(model, 3, random_state=0),
        StackingRegressor([("svm", model)], final_estimator=wm.SVR()),
    ):
        assert outer.fit(X[:150], y[:150]).score(X[150:], y[150:]) > 0.5, outer
