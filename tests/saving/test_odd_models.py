"""Models that no exact fit of ours would give, but that LIBSVM and LIBLINEAR write or read."""

import numpy as np
import pytest

import widemargin as wm
from tests.saving.test_class_order import problem, with_copies, write_rows
from tests.saving.test_liblinear_models import needs_liblinear
from tests.saving.test_libsvm_models import (
    libsvm,
    needs_libsvm,
    their_predictions,
    their_probabilities,
)
from tests.tables import run, write
from tests.truth import noisy_classes

CONFLICTING = "2 1:1\n1 1:1\n2 1:2\n1 1:2\n3 1:5\n3 1:6\n"
FEATURELESS = "2\n1\n2\n"


def training_file(folder, rows):
    """`rows` is the file's text, or its labels. Return the test rows."""
    X_test = problem(folder, [1] if isinstance(rows, str) else rows)[2]
    if isinstance(rows, str):
        write(folder / "train", rows)
    return X_test


@needs_libsvm
@pytest.mark.parametrize(
    ("flags", "rows"),
    [
        ("-w1 0", [3, 1, 2]),
        ("-w1 0 -b 1", [3, 1, 2]),
        ("-w3 0 -t 0 -b 1", [3, 1, 4, 2]),
        ("-w1 0 -w2 0 -b 1", [3, 1, 2]),
        ("-w1 0 -b 1", [2, 1]),
        ("-w2 0", [2, 1]),
        ("-s 1 -n 1 -b 1", [2, 1]),
        ("-s 1 -n 1", [3, 1, 2]),
        ("-s 1", CONFLICTING),
        ("-s 1 -t 0", CONFLICTING),
        ("-t 1 -d 900 -g 9", CONFLICTING),
        ("-s 2 -n 1", [1]),
        ("-s 3 -p 99", [2, 1]),
        ("", [2]),
        ("", FEATURELESS),
        ("-t 1 -d 0", FEATURELESS),
    ],
)
def test_what_svm_train_writes_predicts_as_in_svm_predict(flags, rows, tmp_path):
    X_test = training_file(tmp_path, rows)
    libsvm(tmp_path, f"svm-train {flags} train model")
    expected = their_predictions(tmp_path)
    probabilities = their_probabilities(tmp_path) if "-b" in flags else None
    for model in with_copies(wm.load(tmp_path / "model", n_features=3), tmp_path):
        np.testing.assert_array_equal(model.predict(X_test), expected)
        if probabilities is not None:
            np.testing.assert_allclose(model.predict_proba(X_test), probabilities, atol=1e-5)
    printed = run("predict", tmp_path / "model", tmp_path / "test").out.splitlines()[1:]
    np.testing.assert_array_equal([float(line.split(",")[0]) for line in printed], expected)
    wm.save(model, tmp_path / "model", format="libsvm")
    np.testing.assert_array_equal(their_predictions(tmp_path), expected)
    if probabilities is not None:
        np.testing.assert_allclose(their_probabilities(tmp_path), probabilities, atol=1e-5)


@needs_liblinear
@pytest.mark.filterwarnings("ignore:.* is a logistic regression")
@pytest.mark.parametrize(
    ("flags", "rows"),
    [
        ("", [2]),
        ("-s 4 -B 1", [2]),
        ("", FEATURELESS),
        ("", FEATURELESS + "3\n"),
        ("-B 1", FEATURELESS),
        ("-B 0", [2, 1]),
        ("-w1 0 -w2 0", [2, 1]),
        ("-s 7 -w1 0", [3, 1, 2]),
        ("-s 7 -w3 0 -B 1", [3, 1, 2]),
        ("-s 7 -w1 0", [2, 1]),
    ],
)
def test_what_liblinear_writes_predicts_as_it_does_there(flags, rows, tmp_path):
    X_test = training_file(tmp_path, rows)
    libsvm(tmp_path, f"liblinear-train {flags} train model")
    libsvm(tmp_path, "liblinear-predict test model out")
    for model in with_copies(wm.load(tmp_path / "model", n_features=3), tmp_path):
        np.testing.assert_array_equal(model.predict(X_test), np.loadtxt(tmp_path / "out"))


def test_a_nan_as_windows_writes_it(tmp_path):
    text = "svm_type nu_svc\nkernel_type linear\nnr_class 2\ntotal_sv 2\nrho -nan(ind)\n"
    text += "label 2 1\nnr_sv 1 1\nSV\ninf 1:1\n-nan(ind) 1:1\n"
    assert wm.load(write(tmp_path / "m", text)).predict([[-1], [1]]).tolist() == [1, 1]


def test_a_regression_that_gives_no_number_is_refused(tmp_path):
    text = "svm_type epsilon_svr\nkernel_type linear\nnr_class 2\ntotal_sv 0\nrho nan\nSV\n"
    with pytest.raises(wm.ModelFileError, match="predicts nan for every row"):
        wm.load(write(tmp_path / "m", text))


@pytest.mark.parametrize("imbalance", [1, 1e-4, 1e-9])
def test_coefficients_that_do_not_sum_to_0_give_the_plain_sum(imbalance, tmp_path):
    rng = np.random.default_rng(0)
    Z, X = 100 + rng.normal(size=(2, 6, 2))
    a = np.array([1, -2, 0.5, 3, -1.5, -1 + imbalance])
    text = "svm_type c_svc\nkernel_type linear\nnr_class 2\ntotal_sv 6\nrho 2\nlabel 1 -1\n"
    text += "nr_sv 2 4\nSV\n" + "".join(
        f"{c} 1:{u} 2:{v}\n" for c, (u, v) in zip(a, Z, strict=True)
    )
    model, w = wm.load(write(tmp_path / "m", text)), a @ Z
    for each in (*with_copies(model, tmp_path), wm.from_sklearn(wm.to_sklearn(model))):
        np.testing.assert_allclose(each.decision_function(X), X @ w - 2, atol=1e-8, rtol=0)
        np.testing.assert_allclose(each.coef_.toarray()[0], w, atol=1e-10, rtol=0)
        np.testing.assert_allclose(wm.distance(each, X), (X @ w - 2) / np.hypot(*w), atol=1e-8)


@needs_libsvm
@pytest.mark.parametrize("classes", [2, 3])
def test_a_linear_model_far_from_the_origin_survives_a_plain_sum(classes, tmp_path):
    X, y = noisy_classes(0, 90, classes=classes)
    X = X.round(4) + 1e8
    model = wm.SVC(kernel="linear").fit(X, y)
    assert model.score(X, y) > 0.6
    wm.save(model, tmp_path / "model", format="libsvm")
    write_rows(tmp_path / "test", X, y)
    np.testing.assert_array_equal(their_predictions(tmp_path), model.predict(X))
    for other in (wm.to_sklearn(model), wm.load(tmp_path / "model")):
        np.testing.assert_allclose(
            other.decision_function(X), model.decision_function(X), atol=1e-5
        )


def test_an_export_has_the_kernel_of_the_fit(tmp_path):
    X, y = noisy_classes(0, 40)
    model = wm.SVR(kernel="poly", degree=2).fit(X, y).set_params(kernel="laplacian", degree=5)
    wm.save(model, tmp_path / "m", format="libsvm")
    np.testing.assert_allclose(wm.load(tmp_path / "m").predict(X), model.predict(X), atol=1e-9)
