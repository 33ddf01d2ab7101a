"""The SVMs' exports, run in onnxruntime: their form, their ties and their precision."""

import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import sklearn.svm
from sklearn.base import clone, is_classifier
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.datasets import load_breast_cancer
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.impute import SimpleImputer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import (
    MaxAbsScaler,
    MinMaxScaler,
    Normalizer,
    PolynomialFeatures,
    RobustScaler,
    StandardScaler,
)

import widemargin as wm
from tests.onnx_runs import Export, assert_same_answers
from tests.saving.imported import COMMANDS, NEW_X
from tests.truth import TEXTBOOK_KERNELS, naive_decision, noisy_classes, noisy_curve, suited
from widemargin.interop.onnx_export import graph
from widemargin.interop.patching import SVM_NAMES


def signature(values):
    return [(each.name, each.type[7:-1], each.shape) for each in values]


@pytest.mark.parametrize(
    ("model", "classes", "outputs"),
    [
        (wm.SVC(), 2, [("label", "int64", [None]), ("probabilities", "float", [None, 2])]),
        (wm.SVC(), 4, [("label", "int64", [None]), ("probabilities", "float", [None, 4])]),
        (wm.LinearSVC(), 2, [("label", "int64", [None]), ("probabilities", "float", [None, 1])]),
        (wm.SVR(), 2, [("variable", "float", [None, 1])]),
        (wm.LinearSVR(), 2, [("variable", "float", [None, 1])]),
        (wm.OneClassSVM(), 2, [("label", "int64", [None, 1]), ("scores", "float", [None, 1])]),
    ],
)
def test_the_documented_inputs_and_outputs(model, classes, outputs):
    session = Export(clone(model).fit(*noisy_classes(0, 80, classes=classes))).session
    assert signature(session.get_inputs()) == [("X", "float", [None, 4])]
    assert signature(session.get_outputs()) == outputs


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
@pytest.mark.parametrize("kernel", TEXTBOOK_KERNELS)
def test_each_kernel_gives_its_textbook_values_in_float64(kernel, form):
    X, y = noisy_curve(0, 100)
    X = suited(kernel, np.where(X < -0.5, 0, X))
    X[[0, -1]] = 0
    options = {"kernel": kernel, "gamma": 0.11, "coef0": 0.3, "tol": 1e-9}
    model = wm.SVR(**options).fit(form(X[:60]), y[:60])
    found = Export(model).run(X)[0][:, 0]
    np.testing.assert_allclose(found, naive_decision(model, X), rtol=0, atol=1e-11)
    assert_same_answers(wm.SVDD(**options).fit(form(X[:60])), X, tol=1e-10)


def test_one_feature_keeps_float64():
    """onnxruntime treats a constant of one entry as a scalar, which it may round to float32."""
    X, y = noisy_curve(0, 60, features=1)
    for svm in (wm.SVR(kernel="poly", tol=1e-9), wm.SVR(tol=1e-9), wm.LinearSVR(tol=1e-9)):
        assert_same_answers(make_pipeline(StandardScaler(), svm).fit(X, y), X, tol=1e-11)


@pytest.mark.parametrize(
    "labels",
    [["no", "yes"], ["ä", "b", ""], [3, -8], [True, False], [1.0, 2.0, 7.0], [2**60, 2**60 + 1]],
    ids=str,
)
@pytest.mark.parametrize("dtype", [None, object])
def test_labels(labels, dtype):
    X, y = noisy_classes(0, 60, classes=len(labels))
    assert_same_answers(wm.SVC().fit(X, np.array(labels, dtype)[y]), X)


def test_a_label_beyond_int64_is_refused():
    X, y = noisy_classes(0, 60)
    with pytest.raises(wm.ModelFileError, match="the label 9"):
        Export(wm.SVC().fit(X, np.array([1, 2**63], np.uint64)[y] * 1e3))


@pytest.mark.parametrize("classes", [2, 3, 7])
def test_probabilities_stop_where_the_models_do(classes):
    X, y = noisy_classes(0, 200, classes=classes)
    model = wm.SVC(probability=True, random_state=0, tol=1e-10).fit(X, y)
    assert_same_answers(model, X + 0.1, tol=1e-9)


@pytest.mark.parametrize("break_ties", [False, True])
def test_tied_votes(break_ties):
    rng = np.random.default_rng(0)
    X, new = rng.normal(size=(100, 4)), rng.normal(size=(500, 4))
    model = wm.SVC(break_ties=break_ties).fit(X, np.arange(100) % 5)
    votes = np.sort(model.decision_function(new).round())
    assert np.count_nonzero(votes[:, -1] == votes[:, -2]) > 10
    assert_same_answers(model, new)


def test_a_decision_value_of_exactly_zero():
    X, y, middle = np.array([[-1.0], [1.0]]), [0, 1], np.array([[0.0]])
    far = np.array([[1e4]])  # where the RBF kernel vanishes
    for model, row, label in (
        (wm.SVC(kernel="linear"), middle, 1),
        (wm.LinearSVC(fit_intercept=False), middle, 1),
        (OneVsRestClassifier(wm.SVC(kernel="linear")), middle, 0),
        (sklearn.svm.LinearSVC(fit_intercept=False), middle, 0),
        (wm.SVC(C=0.5), far, 1),
    ):
        assert model.fit(X, y).decision_function(row) == 0
        assert Export(model).run(row)[0].tolist() == model.predict(row).tolist() == [label]
    for cls, label in ((wm.SVC, 0), (sklearn.svm.SVC, 1)):
        pairs = cls(kernel="linear").fit([[-1.0], [1.0], [9.0]], [0, 1, 2])
        assert Export(pairs).run(middle)[0].tolist() == pairs.predict(middle).tolist() == [label]


def imported(text, folder):
    (folder / "model").write_text(text)
    return wm.load(folder / "model")


def test_an_imported_model_votes_as_its_file_does(tmp_path):
    """The pairs' values are x, -x and x, so the votes are tied unless x = 0."""
    header = "svm_type c_svc\nkernel_type linear\n"
    three = "nr_class 3\ntotal_sv 3\nrho 0 0 0\nlabel 5 9 2\nnr_sv 1 1 1\nSV\n"
    model = imported(header + three + "1 -1 1:1\n-1 1 1:0\n1 -1 1:-1\n", tmp_path)
    rows = np.array([[-1.0], [0.0], [1.0]])
    assert Export(model).run(rows)[0].tolist() == model.predict(rows).tolist() == [5, 2, 5]
    two = "nr_class 2\ntotal_sv 2\nrho 0\nlabel 5 2\nnr_sv 1 1\nSV\n1 1:1\n-1 1:-1\n"
    model = imported(header + two, tmp_path)
    assert Export(model).run(rows)[0].tolist() == model.predict(rows).tolist() == [2, 2, 5]


def test_an_imported_linear_model_settles_ties_as_its_file_does(tmp_path):
    rows = np.array([[0.0], [1.0]])
    for labels, weights, expected in (("5 2", "1", [2, 5]), ("5 9 2", "-1 0 1", [5, 2])):
        header = f"solver_type L2R_L2LOSS_SVC\nnr_class {len(labels.split())}\nlabel {labels}\n"
        model = imported(f"{header}nr_feature 1\nbias -1\nw\n{weights}\n", tmp_path)
        assert Export(model).run(rows)[0].tolist() == model.predict(rows).tolist() == expected


@pytest.mark.parametrize("name", [*COMMANDS, "unbalanced"])
def test_models_that_libsvm_and_liblinear_wrote(name, tmp_path):
    with zipfile.ZipFile(Path(__file__).parents[1] / "saving/format2/imported.zip") as archive:
        model = imported(archive.read(f"{name}.source").decode(), tmp_path)
    assert_same_answers(model, NEW_X, tol=1e-4)


@pytest.mark.parametrize("svm", [wm.OneClassSVM(nu=0.05), wm.SVDD(nu=0.05, kernel="linear")])
@pytest.mark.parametrize("scaler", ["passthrough", StandardScaler()])
@pytest.mark.parametrize("values", [[0, 1], [0.1, 0.7], np.float32([0.1, 0.7])], ids=str)
def test_one_class_rows_on_the_boundary_stay_inliers(values, scaler, svm):
    X = np.asarray(values)[np.random.default_rng(0).integers(2, size=(400, 4))]
    model = clone(make_pipeline(scaler, svm)).fit(X)
    assert np.mean(np.abs(model.decision_function(X)) < 1e-3) > 0.1
    export = assert_same_answers(model, X)
    labels, scores = export.run(X)
    assert export.inputs == {"X": np.float32}
    assert ((scores >= 0) == (labels == 1)).all()


def test_one_class_rows_stay_inliers_through_steps_that_cancel():
    X = np.random.default_rng(0).integers(2, size=(400, 5)) * 0.3 + 1e6
    assert_same_answers(make_pipeline(PCA(whiten=True), wm.OneClassSVM()).fit(X), X)


def test_new_rows_just_outside_a_flat_boundary_stay_outliers():
    X = 500 + np.random.default_rng(0).normal(size=(600, 1))
    model = wm.OneClassSVM(kernel="laplacian", gamma=1e-3, tol=1e-3).fit(X[:200])
    assert np.mean(np.abs(model.decision_function(X[200:])) < 1e-5) > 0.1
    assert_same_answers(model, X)


@pytest.mark.parametrize(
    "last",
    [wm.SVC(kernel="tanimoto"), wm.SVC(kernel="cosine"), make_pipeline(Normalizer(), wm.SVC())],
)
def test_a_row_that_centring_makes_zero_stays_zero(last):
    X, y = noisy_classes(0, 101, features=3, noise=2)
    X = np.where(X > 0, 0.3, 0.1)
    assert_same_answers(clone(make_pipeline(RobustScaler(), last)).fit(X, y), X)


def with_times(rows=200):
    Z, z = noisy_curve(0, rows, features=3)
    return Z * [600, 1, 1] + [1.7e9, 0, 0], z


STEPS = [
    "passthrough",
    StandardScaler(),
    StandardScaler(with_mean=False),
    MinMaxScaler(),
    RobustScaler(),
    PCA(whiten=True),
    make_pipeline(SimpleImputer(), MaxAbsScaler(), StandardScaler()),
    make_pipeline(StandardScaler(), Normalizer()),
    make_pipeline(StandardScaler(), PolynomialFeatures()),
    make_pipeline(StandardScaler(), TruncatedSVD(2, random_state=0)),
]


@pytest.mark.parametrize("svm", [wm.SVC(gamma=0.3), wm.LinearSVC()])
@pytest.mark.parametrize("step", STEPS, ids=lambda step: " ".join(str(step).split())[:60])
def test_an_input_is_float64_only_where_float32_cannot_hold_it(step, svm):
    model, (X, z) = clone(make_pipeline(step, svm)), with_times()
    assert assert_same_answers(model.fit(X, z > 0), X, svm.tol).inputs == {"X": np.float64}
    X = (X - [1.7e9, 0, 0]) / [600, 1, 1]
    assert assert_same_answers(model.fit(X, z > 0), X, svm.tol).inputs == {"X": np.float32}


def test_only_the_column_with_the_offset_is_float64():
    X, z = with_times()
    frame = pd.DataFrame(X, columns=["time", "label", "v1"]).assign(unused=1e12 * z)
    scaled = make_column_transformer((StandardScaler(), ["v1", "time", "label"]))
    for svm in (wm.SVC(), wm.LinearSVC()):
        export = assert_same_answers(make_pipeline(scaled, svm).fit(frame, z > 0), frame)
        assert list(export.inputs.items()) == [
            ("time", np.float64),
            *((name, np.float32) for name in ("label", "v1", "unused")),
        ]
        assert export.session.get_outputs()[0].name == "label_"


def test_unscaled_and_whole_numbers_stay_float32():
    X, y = load_breast_cancer(return_X_y=True)
    for model in (wm.SVC(), make_pipeline(StandardScaler(), wm.SVC(C=1000))):
        assert assert_same_answers(model.fit(X, y), X).inputs == {"X": np.float32}
    X, y = noisy_classes(0, 100)
    X = np.round(3 * X) + 1e6
    model = make_pipeline(StandardScaler(), wm.SVC()).fit(X, y)
    assert assert_same_answers(model, X).inputs == {"X": np.float32}


def test_a_constant_feature_with_an_offset():
    X, y = noisy_classes(0, 100)
    X[:, 1] = 1.7e9 + 0.5
    assert_same_answers(make_pipeline(StandardScaler(), wm.SVC()).fit(X, y), X)


@pytest.mark.parametrize(
    "model",
    [wm.SVR(), wm.LinearSVR(), TransformedTargetRegressor(wm.SVR(), transformer=StandardScaler())],
)
def test_a_large_target_is_float64(model):
    X, y = noisy_curve(0, 100)
    assert_same_answers(clone(model).fit(X, y + 1e7), X, tol=1e-4)


# Without an intercept, timestamps can be too ill-conditioned for the fit to prove its optimum.
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_linear_model_knows_sizes_that_its_intercept_hides():
    Z, y = noisy_curve(0, 200, features=2)
    start = 1.7e9 + 1e8 * Z[:, 1]
    times = np.c_[start, start + 100 * Z[:, 0]]
    for model, X, target in (
        (wm.LinearSVC(fit_intercept=False), times, y > 0),
        (wm.LinearSVR(), 1e5 * Z, 1e5 * Z[:, 0]),
    ):
        assert_same_answers(pickle.loads(pickle.dumps(model.fit(X, target))), X, model.tol)
    assert Export(wm.LinearSVR().fit(Z, y + 1e7)).inputs == {"X": np.float32}


def test_clusters_far_apart():
    X, y = noisy_classes(0, 120)
    X[::2] += 1e7
    assert_same_answers(wm.SVC(gamma=0.5, C=100).fit(X, y), X, tol=1e-3)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_model_beyond_float64_is_refused():
    X, y = noisy_classes(0, 60)
    with pytest.raises(wm.ModelFileError, match="even in float64"):
        Export(wm.SVC(kernel="poly", max_iter=200).fit(X + 1e6, y))


@pytest.mark.parametrize("svm", [wm.SVC(), wm.LinearSVC()])
def test_a_feature_that_is_only_rounding_error_is_refused(svm):
    X, y = noisy_classes(0, 60)
    model = clone(make_pipeline(PCA(whiten=True, svd_solver="full"), svm))
    with pytest.raises(wm.ModelFileError, match="whitening"):
        Export(model.fit(np.c_[X, X.sum(axis=1)], y))


def random_task(seed):
    """A model and rows with random units, offsets and C."""
    rng = np.random.default_rng(seed)
    X, y = noisy_classes(seed, 160, int(rng.integers(1, 9)), int(rng.integers(2, 5)))
    scaler = STEPS[rng.choice([0, 1, 3, 4, 5])]
    units = 10.0 ** rng.uniform(-3, 3, 1 if scaler == "passthrough" else X.shape[1])
    X = (X + rng.choice([0, 0, 1], X.shape[1]) * 10.0 ** rng.uniform(0, 7)) * units
    svm = getattr(wm, rng.choice(SVM_NAMES))()
    choices = {"C": 10.0 ** rng.uniform(-1, 3), "kernel": rng.choice(["rbf", "rbf", "laplacian"])}
    svm.set_params(**{name: choices[name] for name in choices if name in svm.get_params()})
    y = y if is_classifier(svm) else y * 10.0 ** rng.uniform(-1, 2) + 10.0 ** rng.uniform(0, 7)
    return clone(make_pipeline(scaler, svm)).fit(X[:100], y[:100]), X


@pytest.mark.parametrize("seed", range(30))
def test_rounding_the_input_moves_no_answer_beyond_tol(seed):
    model, X = random_task(seed)
    assert_same_answers(model, X, model[-1].tol)


@pytest.mark.parametrize("n_rows", [0, 1, 2, 37, 100])
def test_any_number_of_rows_in_blocks(n_rows, monkeypatch):
    monkeypatch.setattr(graph, "ENTRIES_PER_BLOCK", 1000)
    X, y = noisy_classes(0, 100, classes=3)
    for model in (wm.SVC(probability=True), wm.SVC(kernel="laplacian"), wm.LinearSVC()):
        export = assert_same_answers(model.fit(X, y), X)
        for part, whole in zip(export.run(X[:n_rows]), export.run(X), strict=True):
            assert part.shape == whole[:n_rows].shape
            np.testing.assert_allclose(part, whole[:n_rows], atol=1e-6)


def test_a_sparse_model_gives_a_small_file():
    X = sp.random_array((80, 5000), density=0.004, format="csr", rng=0)
    for model in (wm.SVC(), wm.SVC(kernel="linear"), wm.LinearSVC()):
        export = assert_same_answers(model.fit(X, np.arange(80) % 3), X)
        assert len(export.file) < 200_000
        assert export.inputs == {"X": np.float32}
    assert_same_answers(wm.LinearSVC().fit(X, np.arange(80) % 3).sparsify(), X)


def test_a_model_over_the_formats_limit_is_refused():
    X = sp.csr_array((np.ones(300), np.arange(300) * 1000, np.arange(301)), (300, 10**6))
    with pytest.raises(wm.ModelFileError, match="2 GB"):
        Export(wm.SVC().fit(X, np.arange(300) % 2))
