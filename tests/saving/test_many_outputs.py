"""Models of several columns of y, and calibrated linear ones, in files and in other libraries."""

import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone, is_classifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from tests.truth import naive_kernel, noisy_classes, noisy_labels, noisy_targets

X, LABELS = noisy_labels(0, 80)
TARGETS = noisy_targets(0, 80)[1]
WITH_CONSTANT = np.c_[LABELS, np.zeros(80, int)]
METHODS = "predict", "decision_function", "predict_proba"
CASES = {
    "svc": (wm.SVC(probability=True, class_weight=[None, {1: 2}, None, None]), WITH_CONSTANT),
    "two labels": (wm.NuSVC(nu=0.6, kernel="poly", coef0=1), LABELS[:, :2]),
    "linear kernel": (wm.SVC(kernel="linear"), WITH_CONSTANT),
    "svr": (wm.SVR(), TARGETS),
    "linear-svc": (wm.LinearSVC(fit_intercept=False), WITH_CONSTANT),
    "linear-svr": (wm.LinearSVR(), TARGETS),
}
CALIBRATED = {
    "linear labels": (wm.LinearSVC(probability=True), WITH_CONSTANT),
    "linear binary": (wm.LinearSVC(probability=True), LABELS[:, 0]),
    "linear classes": (wm.LinearSVC(probability=True), noisy_classes(0, 80, classes=3)[1]),
}


def fitted(name, rows=X):
    model, y = (CASES | CALIBRATED)[name]
    return clone(model).fit(rows, y), y


def answers(model, rows):
    return {name: getattr(model, name)(rows) for name in METHODS if hasattr(model, name)}


@pytest.mark.parametrize("form", [np.asarray, sp.csr_matrix])
@pytest.mark.parametrize("name", CASES | CALIBRATED)
def test_a_file_and_a_pickle_answer_to_the_bit(name, form, tmp_path):
    model, y = fitted(name, form(X))
    wm.save(model, tmp_path / "m")
    for loaded in wm.load(tmp_path / "m"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_equal(answers(loaded, X), answers(model, X))
        assert wm.verify(loaded, X, y).optimal


def test_a_file_holds_each_support_vector_once(tmp_path):
    model = wm.SVC().fit(*noisy_labels(0, 300, outputs=20, features=200))
    wm.save(model, tmp_path / "m")
    needed = model.support_vectors_.nbytes + model.dual_coef_.nbytes
    assert max((tmp_path / "m").stat().st_size, len(pickle.dumps(model))) < 1.03 * needed


@pytest.mark.parametrize(
    ("name", "attribute"),
    [
        *(("svc", each) for each in ["intercept_", "dual_coef_", "support_", "n_support_"]),
        *(("svc", each) for each in ["classes_", "class_weight_", "probB_"]),
        ("linear-svr", "coef_"),
        ("linear labels", "probA_"),
        ("linear classes", "probB_"),
    ],
)
def test_a_file_whose_parts_do_not_fit_is_refused(name, attribute, tmp_path):
    model = fitted(name)[0]
    setattr(model, attribute, getattr(model, attribute)[1:])
    wm.save(model, tmp_path / "m")
    with pytest.raises(wm.ModelFileError, match="damaged"):
        wm.load(tmp_path / "m")


def test_libsvms_format_is_refused(tmp_path):
    with pytest.raises(wm.ModelFileError, match="Fit and save each column apart"):
        wm.save(fitted("svr")[0], tmp_path / "m", format="libsvm")


def assert_converts(model, rows):
    content = pickle.dumps(wm.to_sklearn(model))
    assert b"widemargin" not in content
    found = answers(pickle.loads(content), rows)
    for method, expected in answers(model, rows).items():
        allowed = 6e-3 if method == "predict_proba" else 1e-8
        np.testing.assert_allclose(found[method], expected, atol=allowed, strict=True)


@pytest.mark.filterwarnings("ignore::FutureWarning")  # scikit-learn deprecates `probability`
@pytest.mark.parametrize("rows", [X, sp.csr_matrix(X), pd.DataFrame(X, columns=[*"abcd"])])
@pytest.mark.parametrize("name", CASES)
def test_scikit_learns_holder_answers_alike(name, rows):
    assert_converts(fitted(name, rows)[0], rows)


def rbf(A, B):
    return naive_kernel("rbf", A, B, 0.3)


@pytest.mark.parametrize("model", [wm.SVC(), wm.SVR()], ids=repr)
def test_scikit_learns_holder_takes_precomputed_and_callable_kernels(model):
    y = WITH_CONSTANT if is_classifier(model) else TARGETS
    assert_converts(clone(model).set_params(kernel="precomputed").fit(rbf(X, X), y), rbf(X[:9], X))
    assert_converts(clone(model).set_params(kernel=rbf).fit(X, y), X[:9])


@pytest.mark.parametrize("name", CALIBRATED)
def test_scikit_learn_has_no_calibrated_linear_svc(name):
    model = fitted(name)[0]
    with pytest.raises(ValueError, match=r"set_params\(probability=False\)"):
        wm.to_sklearn(model)
    assert_converts(model.set_params(probability=False), X)


@pytest.mark.parametrize("name", CASES | CALIBRATED)
def test_onnx_answers_alike(name):
    from tests.onnx_runs import assert_same_answers

    model, y = (CASES | CALIBRATED)[name]
    assert_same_answers(make_pipeline(StandardScaler(), clone(model)).fit(X, y), X)
