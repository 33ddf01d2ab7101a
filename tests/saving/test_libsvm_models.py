"""Against LIBSVM's own programs, from Debian's libsvm-tools."""

import os
import shutil
import subprocess

import numpy as np
import pytest
from sklearn.datasets import dump_svmlight_file
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import widemargin as wm
from tests.tables import damaged, run, write
from tests.truth import noisy_classes

needs_libsvm = pytest.mark.skipif(
    not (shutil.which("svm-train") or os.environ.get("CI")), reason="libsvm-tools is not installed"
)
TYPES = wm.SVC, wm.NuSVC, wm.OneClassSVM, wm.SVR, wm.NuSVR
KERNELS = "linear", "poly", "rbf", "sigmoid"


def files(folder, classes):
    X, y = noisy_classes(1, 260, classes=classes)
    X, y = np.round(X, 4), np.array([7, -2, 4, 1])[y]
    dump_svmlight_file(X[:160], y[:160], str(folder / "train"), zero_based=False)
    dump_svmlight_file(X[160:], y[160:], str(folder / "test"), zero_based=False)
    return X[:160], y[:160], X[160:]


def libsvm(folder, command):
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)


def their_predictions(folder, probabilities=0):
    libsvm(folder, f"svm-predict -b {probabilities} test model out")
    return np.loadtxt(folder / "out", skiprows=probabilities)


def their_probabilities(folder):
    """With the columns in the order of the sorted labels."""
    probabilities = their_predictions(folder, 1)[:, 1:]
    labels = (folder / "out").read_text().splitlines()[0].split()[1:]
    return probabilities[:, np.argsort(list(map(int, labels)))]


@needs_libsvm
@pytest.mark.parametrize("kernel", range(4))
@pytest.mark.parametrize(
    ("kind", "classes"), [(0, 2), (0, 4), (1, 2), (1, 3), (2, 2), (3, 4), (4, 4)]
)
def test_both_directions_predict_alike(tmp_path, kind, classes, kernel):
    X, y, X_test = files(tmp_path, classes)
    nu = {"nu": 0.8} if kind == 1 else {}
    ours = TYPES[kind](kernel=KERNELS[kernel], gamma=0.1, coef0=0.5, **nu).fit(X, y)
    wm.save(ours, tmp_path / "model", format="libsvm")
    np.testing.assert_allclose(their_predictions(tmp_path), ours.predict(X_test), atol=1e-9)
    libsvm(tmp_path, f"svm-train -s {kind} -t {kernel} -g 0.1 -r 0.5 -n 0.8 train model")
    imported = wm.load(tmp_path / "model")
    np.testing.assert_allclose(imported.predict(X_test), their_predictions(tmp_path), atol=1e-9)
    wm.save(imported, tmp_path / "ours")
    np.testing.assert_array_equal(
        wm.load(tmp_path / "ours").predict(X_test), imported.predict(X_test)
    )


@needs_libsvm
@pytest.mark.parametrize("classes", [2, 4])
def test_probabilities_carry_over(tmp_path, classes):
    X, y, X_test = files(tmp_path, classes)
    libsvm(tmp_path, "svm-train -b 1 train model")
    found, expected = (
        wm.load(tmp_path / "model").predict_proba(X_test),
        their_probabilities(tmp_path),
    )
    np.testing.assert_allclose(found, expected, atol=1e-5)
    ours = wm.SVC(probability=True, random_state=0).fit(X, y)
    wm.save(ours, tmp_path / "model", format="libsvm")
    np.testing.assert_allclose(
        their_predictions(tmp_path, 1)[:, 1:], ours.predict_proba(X_test), atol=1e-5
    )


@needs_libsvm
def test_a_feature_that_the_model_never_saw_counts_as_in_libsvm(tmp_path):
    files(tmp_path, 2)
    test = write(tmp_path / "test", (tmp_path / "test").read_text().replace("\n", " 9:1.5\n"))
    libsvm(tmp_path, "svm-train -s 3 train model")
    found = np.array(run("predict", tmp_path / "model", test).out.split()[1:], float)
    np.testing.assert_allclose(found, their_predictions(tmp_path), atol=1e-9)


@needs_libsvm
def test_a_precomputed_kernel_from_file_to_file(tmp_path):
    X, y, X_test = files(tmp_path, 3)
    for name, rows in {"train": X, "test": X_test}.items():
        table = np.column_stack([np.arange(1, len(rows) + 1), rows @ X.T])
        dump_svmlight_file(table, y[: len(rows)], str(tmp_path / name))
    assert run("train", tmp_path / "train", "-o", tmp_path / "ours").code == 0
    assert run("convert", tmp_path / "ours", tmp_path / "model").code == 0
    expected = wm.SVC(kernel="linear").fit(X, y).predict(X_test)
    np.testing.assert_array_equal(their_predictions(tmp_path), expected)
    for model in ("ours", "model"):
        found = run("predict", tmp_path / model, tmp_path / "test").out.split()[1:]
        np.testing.assert_array_equal(np.array(found, float), expected)


@pytest.mark.parametrize(
    ("model", "labels", "message"),
    [
        (make_pipeline(StandardScaler(), wm.SVC()), [0, 1], "preprocessing would be lost"),
        (wm.SVC(kernel="laplacian"), [0, 1], "its kernel"),
        (wm.LinearSVC(), [0, 1], "has no LinearSVC"),
        (wm.SVC(), ["a", "b"], "labels are whole numbers"),
    ],
)
def test_an_export_that_would_lose_something_is_refused(tmp_path, model, labels, message):
    with pytest.raises(wm.ModelFileError, match=message):
        wm.save(model.fit([[0.0], [1.0]], labels), tmp_path / "m", format="libsvm")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        (np.arange(20) % 2, {"threshold": 0.5, "scale": "none"}, "threshold would be lost"),
        (np.arange(20) % 2, {"threshold": 0.5}, "preprocessing would be lost"),
        (np.arange(20) / 7, {}, "preprocessing would be lost"),
    ],
)
def test_a_table_model_that_would_lose_something_is_refused(tmp_path, y, options, message):
    model = wm.train(wm.read_dataset({"x": np.sqrt(range(20)), "y": y}), **options).model
    with pytest.raises(wm.ModelFileError, match=message):
        wm.save(model, tmp_path / "m", format="libsvm")


@pytest.mark.parametrize(
    ("vector", "message"),
    [
        ("-1 1:2 2:x", "line 8, column 3: '2:x' is not index:value"),
        ("-1 1:2:3", "line 8, column 2: '1:2:3' is not index:value"),
        ("-1 1:2 3", "line 8, column 3: '3' is not index:value"),
        ("-1 1:inf", "line 8, column 2: '1:inf' is not finite"),
        ("-1 1:2 1:3", "line 8: index 1 appears twice"),
    ],
)
def test_a_fault_in_a_support_vector_is_named_with_its_place(tmp_path, vector, message):
    header = "svm_type epsilon_svr\nkernel_type linear\nnr_class 2\ntotal_sv 2\nrho 0\nSV\n"
    with pytest.raises(wm.ModelFileError, match=message):
        wm.load(write(tmp_path / "m", f"{header}1 1:1\n{vector}\n"))


def test_a_damaged_model_gives_a_usable_one_or_a_clear_error(tmp_path):
    X, y = noisy_classes(0, 15, classes=3)
    wm.save(wm.SVC().fit(np.round(X, 1), y), path := tmp_path / "m", format="libsvm")
    whole = path.read_bytes()
    for content in damaged(whole, 400):
        try:
            model = wm.load(write(path, content))
        except wm.ModelFileError:
            continue
        is_cut = content != whole and whole.startswith(content)
        assert not is_cut, "a file that is cut short must be refused"
        if model.n_features_in_ == 4:
            assert len(model.predict(X)) == 15
