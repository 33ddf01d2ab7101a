import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.exceptions import NotFittedError

import widemargin as wm
from tests.truth import noisy_classes

X, Y = noisy_classes(0, 20, 3)


def spoiled(array, at, value):
    array = array.astype(object if value is None else np.float64)
    array[at] = value
    return array


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, (spoiled(X, (7, 2), np.nan), Y), "NaN at row 7, column 2"),
        ({}, (sp.csc_array(spoiled(X, (7, 2), -np.inf)), Y), "infinity at row 7, column 2"),
        ({}, (pd.DataFrame(spoiled(X, (7, 2), np.nan), columns=[*"abc"]), Y), r"column 2 \('c'\)"),
        ({}, (X[:0], Y[:0]), "0 sample"),
        ({}, (X[:, :0], Y), "0 feature"),
        ({}, (X[:, 0], Y), "2D array"),
        ({}, (X, Y, np.ones(19)), "X has 20 rows and sample_weight has 19"),
        ({}, (X, Y, spoiled(np.ones(20), 3, np.nan)), "sample_weight contains NaN at row 3"),
        ({}, (X, Y, np.zeros(20)), "Every sample_weight is zero"),
        ({}, (X * 1e200, Y), "variance of X overflows"),
        (
            {"kernel": "poly", "gamma": 1, "degree": 9},
            (spoiled(X, 5, 1e40), Y),
            "overflows on row 5",
        ),
        ({"kernel": "linear"}, (spoiled(X, 5, 1e200), Y), "overflows on row 5"),
        ({"kernel": "precomputed"}, (X, Y), "square"),
        ({"kernel": lambda A, B: A}, (X, Y), r"returned shape \(20, 3\)"),
        ({"kernel": lambda A, B: A @ B.T * np.nan}, (X, Y), "returned nan for row"),
        ({"kernel": "gauss"}, (X, Y), "'kernel' parameter"),
        ({"gamma": -1}, (X, Y), "'gamma' parameter"),
        ({"tol": 0}, (X, Y), "'tol' parameter"),
        ({"n_jobs": 0}, (X, Y), "'n_jobs' parameter"),
        ({"max_time": -1}, (X, Y), "'max_time' parameter"),
        ({"cache_size": np.nan}, (X, Y), "'cache_size' parameter"),
    ],
)
def test_the_error_names_the_cause_and_nothing_is_fitted(kernel_svm, options, arguments, message):
    model = kernel_svm(**options)
    with pytest.raises(ValueError, match=message):
        model.fit(*arguments)
    assert vars(model).keys() == vars(kernel_svm()).keys()
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (wm.SVC(), (X, 0 * Y), "only class 0"),
        (wm.SVC(), (X, Y, Y), "only class 1 with sample_weight and class_weight above 0"),
        (wm.SVC(), (X, Y[1:]), "X has 20 rows and y has 19"),
        (wm.SVC(), (X, spoiled(Y, 4, np.nan)), "NaN at row 4"),
        (wm.SVC(), (X, spoiled(Y, 4, None)), "missing label at row 4"),
        (wm.SVC(), (X, np.array([1, "a"] * 10, object)), "cannot be ordered"),
        (wm.SVC(), (X, X[:, 0]), "continuous"),
        (wm.SVC(class_weight={0: -1}), (X, Y), "-1 for class 0"),
        (wm.SVC(class_weight={"0": 2}), (X, Y), "not in class_weight"),
        (wm.SVC(C=1e300), (X, Y, np.full(20, 1e300)), "too large"),
        (wm.SVR(), (X, spoiled(Y, 4, np.inf)), "infinity at row 4"),
        (wm.SVR(), (X, ["a"] * 20), "must be numbers"),
        (wm.SVR(), (X, Y * 1e200), "too large"),
    ],
)
def test_bad_targets(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*arguments)


def test_a_failed_refit_leaves_the_old_model_whole():
    model = wm.SVC().fit(X, Y)
    before = model.decision_function(X)
    with pytest.raises(ValueError, match="one"):
        model.fit(X[:, :2], 0 * Y)
    np.testing.assert_array_equal(model.decision_function(X), before)


def test_bad_rows_to_predict():
    model = wm.SVC(kernel="poly").fit(X, Y)
    with pytest.raises(ValueError, match="NaN at row 7, column 2"):
        model.predict(spoiled(X, (7, 2), np.nan))
    with pytest.raises(ValueError, match="2 features"):
        model.predict(X[:, :2])
    with pytest.raises(ValueError, match="overflows on row 5"):
        model.predict(spoiled(X, 5, 1e200))


def test_sparse_indices_out_of_range_never_reach_compiled_code():
    matrix = sp.csr_array(X)
    matrix.indices[5] = 10**6
    with pytest.raises(ValueError, match="must be < 3"):
        wm.SVC().fit(matrix, Y)


def test_an_asymmetric_kernel_matrix_is_symmetrised_with_a_warning():
    K, skew = X @ X.T, np.triu(np.ones((20, 20)), 1)
    with pytest.warns(UserWarning, match="not symmetric"):
        model = wm.SVC(kernel="precomputed").fit(K + skew - skew.T, Y)
    np.testing.assert_allclose(model.dual_coef_, wm.SVC(kernel="precomputed").fit(K, Y).dual_coef_)
