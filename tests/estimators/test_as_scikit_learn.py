"""Uses that scikit-learn's estimators allow or refuse, beyond its own checks."""

from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn import svm
from sklearn.exceptions import ConvergenceWarning

import widemargin as wm
from tests.truth import noisy_classes

X, Y = noisy_classes(0, 60, features=3)
SVMS = "SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM", "LinearSVC", "LinearSVR"


@pytest.mark.parametrize("name", SVMS)
def test_scikit_learns_own_parameters_fit(name):
    model = getattr(wm, name)(**getattr(svm, name)().get_params()).fit(X, Y)
    assert model.certificate_.optimal
    assert not hasattr(model, "predict_proba")


@pytest.mark.parametrize("name", ["SVC", "NuSVC", "LinearSVC"])
@pytest.mark.parametrize("number", [float, np.float32, Decimal, Fraction])
def test_a_real_valued_target_of_objects_is_refused(name, number):
    with pytest.raises(ValueError, match="Unknown label type: continuous"):
        getattr(wm, name)().fit(X, np.array(list(map(number, X[:, 0])), object))
    whole = np.array(list(map(number, Y.tolist())), object)
    assert getattr(wm, name)().fit(X, whole).classes_.tolist() == [0, 1]


@pytest.mark.parametrize(
    "name", [*SVMS, "KernelRegressor", "BasisRegressor", "PolynomialBasis", "GaussianBasis"]
)
def test_a_subclass_keeps_the_attributes_that_it_set(name):
    class Centred(getattr(wm, name)):
        def fit(self, X, y):
            self.mean_ = X.mean(axis=0)
            return super().fit(X - self.mean_, y)

    np.testing.assert_array_equal(Centred().fit(X, Y).mean_, X.mean(axis=0))


def test_a_refit_leaves_nothing_of_the_last_fit():
    frame = pd.DataFrame(X, columns=list("abc"))
    assert not hasattr(wm.SVC().fit(frame, Y).fit(X, Y), "feature_names_in_")
    search = wm.SearchCV(wm.SVC(), {"C": [1, 2]}).fit(X, Y)
    assert not hasattr(search.set_params(refit=False).fit(X, Y), "best_estimator_")


@pytest.mark.parametrize("form", [np.array, list, lambda w: sp.csr_array(np.array(w))])
@pytest.mark.parametrize("rows", [X, sp.csr_array(X)], ids=["dense", "sparse"])
def test_a_linear_model_may_be_set_by_hand(form, rows):
    model = wm.LinearSVC()
    model.coef_, model.intercept_, model.classes_ = form([[1, -2, 0]]), [0.5], ["no", "yes"]
    expected = np.where(X @ [1, -2, 0] + 0.5 >= 0, "yes", "no")
    np.testing.assert_array_equal(model.predict(rows), expected)
    with pytest.raises(ValueError, match=r"X has 2 features, and coef_ has shape \(1, 3\)"):
        model.predict(rows[:, :2])


def test_a_linear_regressor_may_be_set_by_hand():
    model = wm.LinearSVR()
    model.coef_, model.intercept_ = np.array([1.0, -2, 0]), 0.5
    np.testing.assert_allclose(model.predict(X), X @ model.coef_ + 0.5)


def far_and_near_rows():
    X, y = np.random.RandomState(0).randn(30, 4), np.arange(30) % 2
    X[y == 1, 0] += 2
    return X, y


@pytest.mark.parametrize("degree", [10, 15, 20])
def test_a_kernel_whose_diagonal_spans_many_orders(degree):
    X, y = far_and_near_rows()
    model = wm.SVC(kernel="poly", degree=degree, gamma=1).fit(X, y)
    assert model.score(X, y) == 1
    assert wm.verify(model, X, y).optimal


def test_a_diagonal_beyond_float64_still_gives_a_usable_model():
    X, y = far_and_near_rows()
    with pytest.warns(ConvergenceWarning, match="rounding alone"):
        model = wm.SVC(kernel="poly", degree=30, gamma=1).fit(X, y)
    peer = svm.SVC(kernel="poly", degree=30, gamma=1).fit(X, y)
    assert wm.verify(model, X, y).primal <= wm.verify(peer, X, y).primal
