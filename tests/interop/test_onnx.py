"""Exports, run in onnxruntime. `make test-interop` installs it."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import widemargin as wm
from tests.tables import run
from tests.truth import noisy_classes
from widemargin.interop.patching import SVM_NAMES

onnxruntime = pytest.importorskip("onnxruntime")
DTYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(string)": object}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def outputs(model, rows):
    wm.save(model, "m.onnx", format="onnx")
    session = onnxruntime.InferenceSession("m.onnx")
    if isinstance(rows, np.ndarray):
        return session.run(None, {"X": rows.astype(np.float32)})
    feed = {}
    for each in session.get_inputs():
        column = rows[[each.name]]
        column = column.fillna("") if each.type == "tensor(string)" else column
        feed[each.name] = column.to_numpy(DTYPES[each.type])
    return session.run(None, feed)


def assert_same_predictions(model, rows):
    found, expected = outputs(model, rows)[0].ravel(), model.predict(rows)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, atol=1e-4 * max(1, np.abs(expected).max()))
    else:
        assert found.tolist() == expected.tolist()


@pytest.mark.parametrize("form", [np.array, sp.csr_array])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", SVM_NAMES)
def test_each_svm_behind_a_scaler(name, classes, form):
    X, y = noisy_classes(0, 250, classes=classes)
    kernels = [] if name.startswith("Linear") else ["linear", "poly", "sigmoid"]
    for parameters in [{}, *({"kernel": k, "gamma": 0.05, "coef0": 0.5} for k in kernels)]:
        parameters |= {"nu": 0.7} if name == "NuSVC" else {}
        model = make_pipeline(StandardScaler(with_mean=False), getattr(wm, name)(**parameters))
        assert_same_predictions(model.fit(form(X[:150] + 1), y[:150]), X[150:] + 1)


@pytest.mark.parametrize("labels", [["no", "yes"], ["a", "b", "c"], [3, 8], [True, False]], ids=str)
def test_labels_and_probabilities(labels):
    X, y = noisy_classes(0, 250, classes=len(labels))
    model = wm.SVC(probability=True, random_state=0).fit(X[:150], np.array(labels)[y[:150]])
    assert_same_predictions(model, X[150:])
    np.testing.assert_allclose(outputs(model, X[150:])[1], model.predict_proba(X[150:]), atol=0.006)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("cls", [wm.SVC, wm.NuSVC, wm.LinearSVC])
def test_the_scores_are_our_decision_values(cls, classes):
    X, y = noisy_classes(0, 150, classes=classes)
    model = cls().fit(X, y)
    scores = outputs(model, X)[1]
    found = scores[:, -1] if classes == 2 else scores
    np.testing.assert_allclose(found, model.decision_function(X), atol=1e-4)


def test_searches_and_other_steps():
    X, y = noisy_classes(0, 250, classes=3)
    X[::7, 1] = np.nan
    steps = SimpleImputer(), PCA(3)
    for model in (
        wm.SearchCV(make_pipeline(*steps, wm.SVC()), {"svc__C": [1, 4]}),
        make_pipeline(*steps, OneVsRestClassifier(wm.LinearSVC())),
    ):
        assert_same_predictions(model.fit(X[:150], y[:150]), X[150:])


def table(n_rows=300):
    X, y = noisy_classes(0, n_rows, classes=2)
    frame = pd.DataFrame(
        {
            "size (cm)": np.where(X[:, 1] > 1, np.nan, X[:, 0]),
            "label": 1e9 + 10 * X[:, 3],  # the name of an output, and beyond float32
            "town": np.array(["Köln", "Oslo", None], object)[(y + (X[:, 2] > 0.5)).astype(int)],
            "kind": np.array(["small", "big"])[y],
        }
    )
    return frame.assign(price=50 * X[:, 0] + 900)


@pytest.mark.parametrize(
    ("target", "machine", "options"),
    [
        ("kind", wm.SVC(), {}),
        ("kind", wm.SVC(probability=True), {"scale": "range"}),
        ("kind", wm.SVC(), {"threshold": 0.7}),
        ("kind", wm.LinearSVC(), {"threshold": -0.4}),
        ("price", wm.SVR(), {}),
        ("price", wm.LinearSVR(), {}),
    ],
)
def test_a_table_model_reads_raw_columns(target, machine, options):
    frame = table()
    model = wm.train(wm.read_dataset(frame[:200], target), machine, **options).model
    new = frame[200:].replace({"Oslo": "OSLO"}).reset_index(drop=True)
    new.loc[:9, "town"] = "Rome"
    assert_same_predictions(model, new)
    inputs = onnxruntime.InferenceSession("m.onnx").get_inputs()
    assert [each.name for each in inputs] == [name for name in frame if name != target]


def test_pipelines_of_a_data_frame_get_an_input_per_column():
    frame = table().drop(columns="label").fillna({"town": "Rome"})
    y, numbers = frame.pop("kind"), ["size (cm)", "price"]
    scaled = make_pipeline(SimpleImputer(), StandardScaler())
    columns = make_column_transformer((scaled, numbers), (OneHotEncoder(), ["town"]))
    assert_same_predictions(make_pipeline(columns, wm.SVC()).fit(frame, y), frame)
    assert_same_predictions(make_pipeline(scaled, wm.SVC()).fit(frame[numbers], y), frame[numbers])


def test_the_command_exports_a_model_of_libsvm_rows(tmp_path):
    assert run("convert", "example:wine", "wine.libsvm").code == 0
    assert run("train", "wine.libsvm", "-o", "m").code == 0
    assert run("convert", "m", "w.onnx").err == "Wrote w.onnx in the onnx format.\n"
    data = wm.read_dataset("wine.libsvm")
    X = data.X.toarray() if sp.issparse(data.X) else data.X
    labels = onnxruntime.InferenceSession("w.onnx").run(None, {"X": X.astype(np.float32)})[0]
    assert labels.tolist() == wm.load("m").predict("wine.libsvm").tolist()


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (wm.SVC(kernel="laplacian"), "no 'laplacian' kernel"),
        (wm.SVC(kernel=lambda A, B: A @ B.T), "only the linear, poly"),
        (wm.SVC(break_ties=True), "break_ties"),
        (wm.SVR(epsilon=9), "no support vectors"),
        (wm.KernelRegressor(), "KernelRegressor"),
        (make_pipeline(SimpleImputer(add_indicator=True), wm.SVC()), "add_indicator"),
        (make_pipeline(FunctionTransformer(np.exp), wm.SVC()), "skl2onnx says"),
    ],
)
def test_what_cannot_be_expressed_is_refused(model, message, tmp_path):
    with pytest.raises(wm.ModelFileError, match=message):
        wm.save(model.fit(*noisy_classes(0, 60)), "m.onnx", format="onnx")
    assert not list(tmp_path.iterdir())


def test_text_dates_and_a_threshold_on_probabilities_are_refused():
    frame = table(60).assign(seen=pd.date_range("2024-01-01", periods=60))
    undated = wm.read_dataset(frame, "kind", drop=["seen"])
    for model, message in (
        (make_pipeline(TfidfVectorizer(), wm.SVC()).fit(["ab", "cd"], [0, 1]), "TfidfVectorizer"),
        (wm.train(wm.read_dataset(frame, "kind")).model, "dates in 'seen'"),
        (wm.train(undated, wm.SVC(probability=True), threshold=0.3).model, "threshold"),
    ):
        with pytest.raises(wm.ModelFileError, match=message):
            wm.save(model, "m.onnx", format="onnx")


def test_a_model_beyond_float32_gets_a_warning():
    X, y = noisy_classes(0, 100)
    with pytest.warns(UserWarning, match="float32"):
        wm.save(wm.SVC(kernel="linear").fit(X + 1000, y), "m.onnx", format="onnx")
