"""Published results and known optima, on data that is not part of the project."""

import numpy as np
import pytest
from sklearn.datasets import load_svmlight_file
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler

import widemargin as wm
from benchmarks.workloads import read_libsvm
from tests.truth import DATA, needs_data

pytestmark = needs_data


def training_file(name):
    X, y = load_svmlight_file(DATA / f"{name}.train.gz")
    return X.toarray(), y


@pytest.mark.parametrize(
    ("name", "scaled", "C", "gamma", "correct"),
    [
        ("svmguide1", False, 1, "auto", 2677),
        ("svmguide1", True, 1, "auto", 3846),
        ("svmguide1", True, 2, 2, 3875),
        ("svmguide3", False, 1, "auto", 1),
        ("svmguide3", True, 1, "auto", 5),
        ("svmguide3", True, 128, 0.125, 36),
    ],
)
def test_the_table_in_hsu_chang_and_lins_practical_guide(name, scaled, C, gamma, correct):
    X, y, X_test, y_test = read_libsvm(DATA, name)
    model = make_pipeline(MinMaxScaler((-1, 1)) if scaled else None, wm.SVC(C=C, gamma=gamma))
    predictions = model.fit(X.toarray(), y).predict(X_test.toarray())
    assert abs(np.count_nonzero(predictions == y_test) - correct) <= 1


@pytest.mark.parametrize(("name", "optimum"), [("svmguide1", 376.38), ("madelon", 1117.46)])
def test_the_linear_kernel_on_unscaled_data(name, optimum):
    X, y = training_file(name)
    proof = wm.verify(wm.SVC(kernel="linear").fit(X, y), X, y)
    assert proof.optimal
    assert (proof.primal, proof.dual) == pytest.approx((optimum, optimum), rel=1e-4)


@pytest.mark.filterwarnings("ignore:float64 rounding")
def test_unscaled_regression_ends_with_a_true_status():
    """The optimum lies in the coefficients' last bits, so not every processor reaches it."""
    X, y = training_file("cpusmall")
    model = wm.SVR(kernel="linear").fit(X, y)
    proof = wm.verify(model, X, y)
    assert proof.status == model.certificate_.status
    assert proof.status in ("optimal", "precision_limit")
    assert proof.gap < 1e-4


@pytest.mark.parametrize(
    ("name", "C", "optimum"),
    [
        ("a9a", 1, 11_433.39),
        ("ijcnn1", 32, 207_678.70),
        ("cod-rna", 10, 82_390.33),
        ("madelon", 1, 1_117.46),
        ("svmguide1", 1, 376.38),
    ],
)
def test_the_hinge_optima_with_a_free_intercept(name, C, optimum):
    X, y, *_ = read_libsvm(DATA, name, 35_000 if name == "ijcnn1" else None)
    model = wm.LinearSVC(loss="hinge", C=C).fit(X if name == "a9a" else X.toarray(), y)
    slack = np.maximum(1 - np.where(y > 0, 1, -1) * model.decision_function(X), 0)
    assert np.sum(model.coef_**2) / 2 + C * slack.sum() == pytest.approx(optimum, rel=1e-4)


def test_the_hinge_loss_on_separable_categories_at_a_large_c():
    model = wm.LinearSVC(loss="hinge", C=100).fit(*read_libsvm(DATA, "mushrooms")[:2])
    assert model.certificate_.optimal
    assert model.n_iter_ < 100
