"""Clean input skips scikit-learn's checks, with the same models and the same errors."""

import sys
from pathlib import PurePath

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.utils._param_validation import InvalidParameterError

import widemargin as wm
from tests.truth import noisy_classes
from widemargin.estimators.parameters import check_parameters

X, y = noisy_classes(0, 90, classes=3)
X = np.rint(10 * X)
CLEAN_INPUTS = {
    "float64": (X, y, None),
    "float32": (X.astype(np.float32), y, None),
    "integers": (X.astype(np.int16), y.astype(np.uint8), None),
    "Fortran": (np.asfortranarray(X), y * 1.0, None),
    "lists": (X, y.tolist(), [1] * len(y)),
    "strings": (X, y.astype(str), np.ones(len(y), np.float32)),
    "CSR": (sp.csr_matrix(X, dtype=np.float32), y.astype(str).astype(object), None),
}
VALUES = (
    *(None, True, np.True_, -2, -1, 0, 1, 2**40, np.int8(3), -0.5, 0.0, 0.5, 1.0, 2.5),
    *(np.float32(0.25), np.inf, np.nan, "auto", "rbf", "", {}, [1], len, np.ones(2)),
)


def calls_of(function, *arguments):
    """The file and the name of each Python function that runs in a repeat of this call."""
    calls = []

    def note(frame, event, _):
        if event == "call":
            calls.append((PurePath(frame.f_code.co_filename), frame.f_code.co_name))

    function(*arguments)
    sys.setprofile(note)
    try:
        function(*arguments)
    finally:
        sys.setprofile(None)
    return calls


@pytest.mark.parametrize("inputs", CLEAN_INPUTS.values(), ids=CLEAN_INPUTS)
def test_clean_input_skips_the_general_checks_and_gives_the_same_model(inputs):
    model, values_of_c = wm.SVC(), iter([0.123, 4.5])

    def fit_and_predict():
        model.C = next(values_of_c)
        model.fit(*inputs).predict(inputs[0])

    names = {name for _, name in calls_of(fit_and_predict)}
    slow = {"signature", "make_constraint", "check_array", "validate_data", "column_or_1d"}
    assert not names & slow
    checked = wm.SVC(C=4.5).fit(X.tolist(), tuple(y))
    np.testing.assert_array_equal(model.decision_function(X), checked.decision_function(X))
    np.testing.assert_array_equal(model.classes_, np.unique(inputs[1]))


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_a_dense_fit_makes_no_sparse_matrix(kernel):
    calls = calls_of(wm.SVC(kernel=kernel).fit, X, y)
    assert not [name for file, name in calls if "sparse" in file.parts and name == "__init__"]


def error_of(function, *arguments):
    try:
        function(*arguments)
    except InvalidParameterError as error:
        return str(error)
    return None


@pytest.mark.parametrize("default", [wm.SVC(), wm.NuSVR(), wm.LinearSVC(), wm.KernelRegressor()])
def test_parameters_are_judged_as_scikit_learn_judges_them(default):
    for name in default.get_params():
        for value in VALUES:
            model = clone(default).set_params(**{name: value})
            assert error_of(check_parameters, model) == error_of(model._validate_params)


def test_a_subclass_keeps_its_own_defaults_and_checks():
    class BadDefault(wm.SVC):
        def __init__(self, C=-1.0):
            super().__init__(C=C)

    class OwnCheck(wm.SVC):
        def _validate_params(self):
            raise InvalidParameterError("never valid")

    for cls, message in ((BadDefault, "'C' parameter of BadDefault"), (OwnCheck, "never valid")):
        with pytest.raises(InvalidParameterError, match=message):
            cls().fit(X, y)
    BadDefault(C=1).fit(X, y)


def test_the_first_prediction_of_a_tiny_model_estimates_no_errors():
    model = wm.SVC().fit(np.vstack([X, X]), np.tile(y, 2))

    def predict_afresh():
        model._decision.expansions.clear()
        model.predict(X)

    names = {name for _, name in calls_of(predict_afresh)}
    assert not names & {"first_duplicates", "centre", "error_growth", "as_csc"}
