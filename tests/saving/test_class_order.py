"""An imported model has scikit-learn's conventions, and the labels of the library it came from."""

import pickle
from contextlib import suppress
from itertools import permutations

import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import svm
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics import get_scorer

import widemargin as wm
from tests.saving.test_liblinear_models import needs_liblinear
from tests.saving.test_libsvm_models import (
    libsvm,
    needs_libsvm,
    their_predictions,
    their_probabilities,
)
from tests.tables import run, write
from widemargin.app.libsvm_commands import predict

ORDERS = [1, -1], [2, 5], [3, 1, 2], [7, -2, 4, 1]


def fields(text):
    """The words and numbers of a model file, however the numbers are written."""
    found = text.replace(":", " ").split()
    for at, field in enumerate(found):
        with suppress(ValueError):
            found[at] = float(field)
    return found


def write_rows(path, X, y):
    dump_svmlight_file(X, y, str(path), zero_based=False)


def problem(folder, labels, n_rows=60, seed=0):
    """Write `train`, whose labels first occur in this order, and `test`, which has tied votes."""
    rng, y = np.random.default_rng(seed), np.resize(labels, n_rows)
    X = (rng.normal(size=(n_rows, 3)) + 0.5 * np.cos(np.outer(y, [1, 2, 3]))).round(3)
    X_test = (1.5 * rng.normal(size=(400, 3))).round(3)
    write_rows(folder / "train", X, y)
    write_rows(folder / "test", X_test, np.zeros(len(X_test)))
    return X, y, X_test


def with_copies(model, folder):
    wm.save(model, folder / "ours")
    return model, wm.load(folder / "ours"), pickle.loads(pickle.dumps(model))


@needs_libsvm
@pytest.mark.parametrize("labels", ORDERS, ids=str)
def test_the_attributes_are_those_of_scikit_learns_own_fit(labels, tmp_path):
    X, y, X_test = problem(tmp_path, labels)
    libsvm(tmp_path, "svm-train -t 0 -e 1e-7 train model")
    model, truth = wm.load(tmp_path / "model"), svm.SVC(kernel="linear", tol=1e-7).fit(X, y)
    for name in "classes_ n_support_ support_vectors_ dual_coef_ coef_ intercept_".split():  # noqa: SIM905
        found = getattr(model, name)
        found = found.toarray() if sp.issparse(found) else found
        np.testing.assert_allclose(found, getattr(truth, name), atol=2e-3, err_msg=name)
    assert model.classes_[model.class_order_].tolist() == labels
    for each in (model, truth):
        each.set_params(decision_function_shape="ovo")
    for each in (model, wm.to_sklearn(model)):
        values = each.decision_function(X_test)
        np.testing.assert_allclose(values, truth.decision_function(X_test), atol=2e-3)
    if len(labels) == 2:
        assert get_scorer("roc_auc")(model, X, y) == get_scorer("roc_auc")(truth, X, y) > 0.6


@needs_libsvm
@pytest.mark.parametrize("n_rows", [60, 400])  # many support vectors take a faster path
@pytest.mark.parametrize("labels", ORDERS, ids=str)
def test_labels_probabilities_and_exports_are_libsvms(labels, n_rows, tmp_path):
    X_test = problem(tmp_path, labels, n_rows)[2]
    libsvm(tmp_path, "svm-train -b 1 -c 30 train model")
    expected, probabilities = their_predictions(tmp_path), their_probabilities(tmp_path)
    for model in with_copies(wm.load(tmp_path / "model"), tmp_path):
        np.testing.assert_array_equal(model.predict(X_test), expected)
        np.testing.assert_allclose(model.predict_proba(X_test), probabilities, atol=5e-4)
        wm.save(model, tmp_path / "again", format="libsvm")
        assert fields((tmp_path / "again").read_text()) == fields((tmp_path / "model").read_text())
    if len(labels) > 2:  # the order must matter to some rows, or this test shows nothing
        assert (wm.to_sklearn(model).predict(X_test) != expected).any()


@needs_libsvm
@pytest.mark.parametrize("labels", ORDERS, ids=str)
def test_our_svm_predict_keeps_the_order_of_the_file(labels, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    problem(tmp_path, labels)
    libsvm(tmp_path, "svm-train -b 1 train model")
    libsvm(tmp_path, "svm-predict -b 1 test model out")
    assert not run("-b", 1, "test", "model", "ours", main=predict.main).code
    ours, theirs = (fields((tmp_path / name).read_text()) for name in ("ours", "out"))
    assert ours[1:] == pytest.approx(theirs[1:], abs=2e-6)


@needs_libsvm
@pytest.mark.parametrize("kernel", ["linear", "polynomial\ndegree 1\ngamma 1\ncoef0 1"])
@pytest.mark.parametrize("labels", [*permutations([1, 2]), *permutations([1, 2, 3])], ids=str)
def test_a_decision_value_of_0_votes_as_in_libsvm(labels, kernel, tmp_path):
    is_binary = len(labels) == 2
    vectors = "1 1:1\n-1 2:1\n" if is_binary else "1 1 1:1\n-1 1 2:1\n-1 -1 1:-1 2:1\n"
    write(
        tmp_path / "model",
        f"svm_type c_svc\nkernel_type {kernel}\nnr_class {len(labels)}\ntotal_sv {len(labels)}\n"
        f"rho {'1' if is_binary else '0 1 -1'}\nlabel {' '.join(map(str, labels))}\n"
        f"nr_sv{' 1' * len(labels)}\nSV\n{vectors}",
    )
    X = np.mgrid[-3:4, -3:4].reshape(2, -1).T.astype(float)
    write_rows(tmp_path / "test", X, np.zeros(len(X)))
    model = wm.load(tmp_path / "model")
    np.testing.assert_array_equal(model.predict(X), their_predictions(tmp_path))


@needs_libsvm
def test_a_precomputed_kernel(tmp_path):
    X, y, X_test = problem(tmp_path, [3, 1, 2])
    for name, rows in {"train": X, "test": X_test}.items():
        table = np.column_stack([np.arange(1, len(rows) + 1), rows @ X.T + 0.1234567])
        dump_svmlight_file(table, np.resize(y, len(rows)), str(tmp_path / name))
    libsvm(tmp_path, "svm-train -t 4 train model")
    model, K = wm.load(tmp_path / "model", n_features=len(X)), table[:, 1:]
    np.testing.assert_array_equal(model.predict(K), their_predictions(tmp_path))
    assert (np.diff(y[model.support_]) >= 0).all()
    np.testing.assert_allclose(
        wm.to_sklearn(model).decision_function(K), model.decision_function(K)
    )


@needs_liblinear
@pytest.mark.parametrize("solver", [2, 4])
@pytest.mark.parametrize("labels", ORDERS, ids=str)
def test_a_liblinear_model(labels, solver, tmp_path):
    X, y, X_test = problem(tmp_path, labels)
    X_test[0] = 0  # without an intercept, all classes tie here
    write_rows(tmp_path / "test", X_test, np.zeros(len(X_test)))
    libsvm(tmp_path, f"liblinear-train -s {solver} -e 1e-7 train model")
    libsvm(tmp_path, "liblinear-predict test model out")
    for model in with_copies(wm.load(tmp_path / "model"), tmp_path):
        np.testing.assert_array_equal(model.predict(X_test), np.loadtxt(tmp_path / "out"))
    np.testing.assert_array_equal(model.classes_, sorted(labels))
    np.testing.assert_array_equal(wm.to_sklearn(model).predict(X), model.predict(X))
    if solver == 2:
        truth = svm.LinearSVC(fit_intercept=False, tol=1e-8).fit(X, y)
        np.testing.assert_allclose(model.coef_, truth.coef_, atol=1e-4)


@pytest.mark.parametrize(
    "text",
    [
        "svm_type c_svc\nkernel_type linear\nnr_class 2\ntotal_sv 2\nrho 0\nlabel 1 0\nnr_sv 1 1\n"
        "SV\n1 1:1\n-1 1:-1\n",
        "solver_type L2R_L2LOSS_SVC\nnr_class 2\nlabel 1 0\nnr_feature 1\nbias -1\nw\n1\n",
    ],
)
def test_a_new_fit_forgets_the_file(text, tmp_path):
    model, X = wm.load(write(tmp_path / "m", text)), [[-1], [0], [3], [4]]
    assert model.predict(X).tolist() == [0, 0, 1, 1]
    assert model.fit(X, [1, 1, 0, 0]).predict(X).tolist() == [1, 1, 0, 0]
    assert not hasattr(model, "class_order_")
    with pytest.raises(wm.ModelFileError, match="list of labels"):
        wm.load(write(tmp_path / "m", text.replace("label 1 0", "label 1 1")))
