import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from tests.truth import noisy_classes
from widemargin.interop.patching import SVM_NAMES

# scikit-learn has deprecated `probability`, and LIBLINEAR does not always converge.
pytestmark = pytest.mark.filterwarnings("ignore:.*probability:FutureWarning", "ignore:Liblinear")
FORMS = {"dense": np.array, "sparse": sp.csr_array}
# For two classes scikit-learn iterates towards the probability, and stops within this of it.
COUPLING_ERROR = 0.006


def data(classes):
    X, y = noisy_classes(0, 200, classes=classes)
    X[np.random.default_rng(0).random(X.shape) < 0.3] = 0
    return X[:150], np.array([9, 2, 5, 7])[y[:150]], X[150:]


def assert_alike(one, other, X):
    np.testing.assert_allclose(one.predict(X), other.predict(X), atol=1e-9)
    for name in ("decision_function", "score_samples", "predict_proba"):
        assert hasattr(one, name) == hasattr(other, name)
        if hasattr(one, name):
            expected = getattr(one, name)(X)
            is_iterated = name == "predict_proba" and expected.shape[1] == 2
            tolerance = COUPLING_ERROR if is_iterated else 1e-9
            np.testing.assert_allclose(getattr(other, name)(X), expected, atol=tolerance)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("name", SVM_NAMES)
def test_each_svm_in_both_directions(name, classes, form):
    X, y, new = data(classes)
    kernels = [] if name.startswith("Linear") else ["linear", "poly", "sigmoid"]
    variants = [{}, *({"kernel": kernel, "coef0": 0.5, "gamma": 0.05} for kernel in kernels)]
    variants += [{"probability": True}] if name in ("SVC", "NuSVC") else []
    variants += [{"fit_intercept": False}] if name.startswith("Linear") else []
    for parameters in variants:
        parameters |= {"nu": 0.85} if name == "NuSVC" else {}
        ours = getattr(wm, name)(**parameters).fit(form(X), y)
        theirs = getattr(svm, name)(**parameters).fit(form(X), y)
        for source, copy in ((ours, wm.to_sklearn(ours)), (theirs, wm.from_sklearn(theirs))):
            assert {type(source), type(copy)} == {type(ours), type(theirs)}
            assert_alike(source, copy, form(new))
            if hasattr(source, "coef_"):
                assert abs(source.coef_ - copy.coef_).max() < 1e-9
            clone(copy).fit(form(X), y)


def quadratic(A, B):
    return (A @ B.T + 1) ** 2


@pytest.mark.parametrize("name", ["SVC", "SVR"])
@pytest.mark.parametrize("kernel", ["precomputed", quadratic])
def test_kernels_of_the_users_own(name, kernel):
    X, y, new = data(3)
    if kernel == "precomputed":
        X, new = quadratic(X, X), quadratic(new, X)
    for library, convert in ((wm, wm.to_sklearn), (svm, wm.from_sklearn)):
        model = getattr(library, name)(kernel=kernel).fit(X, y)
        assert_alike(model, convert(model), new)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_a_model_without_support_vectors(form):
    X, y, new = data(2)
    for library, convert in ((wm, wm.to_sklearn), (svm, wm.from_sklearn)):
        model = library.SVR(epsilon=100).fit(form(X), y)
        np.testing.assert_allclose(convert(model).predict(form(new)), 5.5)


def test_a_kernel_that_was_changed_after_the_fit():
    X, y, new = data(2)
    model = wm.SVC(kernel="poly", degree=2).fit(X, y).set_params(kernel="rbf", degree=5)
    assert_alike(model, wm.to_sklearn(model), new)


def holders(library):
    scaled = make_pipeline(StandardScaler(), library.SVC())
    return [
        scaled,
        GridSearchCV(scaled, {"svc": [library.SVC(), library.NuSVC()]}, cv=2),
        OneVsRestClassifier(library.LinearSVC()),
        CalibratedClassifierCV(library.SVC(), cv=2),
        TransformedTargetRegressor(library.SVR(), transformer=StandardScaler()),
    ]


PREDICT_WITHOUT_US = """
import pickle, sys
sys.modules["widemargin"] = None
models, X = pickle.load(sys.stdin.buffer)
pickle.dump([model.predict(X) for model in models], sys.stdout.buffer)
"""


def test_pipelines_and_searches_load_where_widemargin_is_not_installed():
    X, y, new = data(3)
    X, new = (pd.DataFrame(rows, columns=[*"abcd"]) for rows in (X, new))
    models = [*holders(wm), wm.SearchCV(wm.SVC()), wm.SearchCV(wm.LinearSVR(), {"C": [1, 2]})]
    models = [model.fit(X, y) for model in [*models, *(getattr(wm, n)() for n in SVM_NAMES)]]
    request = pickle.dumps(([wm.to_sklearn(model) for model in models], new))
    answer = subprocess.check_output([sys.executable, "-c", PREDICT_WITHOUT_US], input=request)
    for model, predicted in zip(models, pickle.loads(answer), strict=True):
        np.testing.assert_allclose(predicted, model.predict(new), atol=1e-9)


def test_a_search_becomes_a_grid_search_of_the_same_cells():
    X, y, _ = data(2)
    search = wm.SearchCV(wm.SVC(), cv=2).fit(X, y)
    grid_search = wm.to_sklearn(search)
    assert type(grid_search) is GridSearchCV
    assert grid_search.score(X, y) == search.score(X, y)
    assert clone(grid_search).fit(X, y).cv_results_["params"] == search.cv_results_["params"]


@pytest.mark.parametrize("model", holders(svm), ids=lambda model: type(model).__name__)
def test_their_holders_get_our_svms_and_stay_as_they_were(model):
    X, y, new = data(3)
    converted = wm.from_sklearn(model.fit(X, y))
    assert_alike(model, converted, new)
    assert b"sklearn.svm" not in pickle.dumps(converted)
    assert b"widemargin" not in pickle.dumps(model)


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("name", SVM_NAMES)
def test_a_converted_model_can_be_saved(name, form, tmp_path):
    X, y, new = data(2)
    theirs = getattr(svm, name)().fit(form(X), y)
    wm.save(wm.from_sklearn(theirs), tmp_path / "m")
    assert wm.load(tmp_path / "m").certificate_.status == "unknown"
    assert_alike(theirs, wm.load(tmp_path / "m"), form(new))


def test_a_converted_model_can_be_verified():
    X, y, _ = data(3)
    for name in ("SVC", "LinearSVC"):
        theirs = getattr(svm, name)(tol=1e-5).fit(X, y)
        ours = wm.from_sklearn(theirs)
        assert wm.verify(ours, X, y).primal == pytest.approx(wm.verify(theirs, X, y).primal)


class Subclass(wm.SVC):
    pass


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (wm.SVC(kernel="laplacian"), "no 'laplacian' kernel"),
        (make_pipeline(StandardScaler(), wm.SVR(kernel="cosine")), "no 'cosine' kernel"),
        (make_pipeline(wm.PolynomialBasis(2), wm.SVC()), "Cannot convert a PolynomialBasis"),
        (wm.KernelRegressor(), "Cannot convert a KernelRegressor"),
        (Subclass(), "Cannot convert a Subclass"),
    ],
)
def test_what_scikit_learn_lacks_is_refused_by_name(model, message):
    with pytest.raises(ValueError, match=message):
        wm.to_sklearn(model.fit(*data(2)[:2]))


@pytest.mark.parametrize(("convert", "library"), [(wm.to_sklearn, wm), (wm.from_sklearn, svm)])
def test_a_model_must_be_fitted_and_hold_an_svm(convert, library):
    with pytest.raises(NotFittedError):
        convert(library.SVC())
    with pytest.raises(TypeError, match="got StandardScaler"):
        convert(StandardScaler().fit([[1.0]]))
