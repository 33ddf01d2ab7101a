import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import widemargin as wm
from tests.tables import as_text, damaged, rows, write
from tests.truth import noisy_classes
from widemargin.saving import archive

X, Y = noisy_classes(0, 90, classes=3)
METHODS = "predict", "decision_function", "predict_proba", "transform"
MODELS = [
    wm.SVC(probability=True, class_weight={0: 2}, random_state=0),
    wm.SVC(kernel="linear"),
    wm.SVC(C=np.inf, gamma=5),
    wm.NuSVC(kernel="poly"),
    wm.SVR(kernel="laplacian"),
    wm.SVR(epsilon=9),
    wm.NuSVR(kernel="sigmoid", gamma=0.01),
    wm.QuantileSVR(quantile=0.9),
    wm.OneClassSVM(kernel="linear"),
    wm.LinearSVC(),
    wm.LinearSVR(fit_intercept=False),
    wm.KernelRegressor(),
    wm.BasisRegressor(solver="batch", max_iter=3, tol=10),
    wm.BasisRegressor(wm.GaussianBasis(5, random_state=0)),
    wm.PolynomialBasis(2),
    make_pipeline(StandardScaler(with_mean=False), wm.SVC()),
    wm.SearchCV(wm.SVC(), [{"C": np.array([1.0, 4])}, {"gamma": ["auto", 1]}], cv=KFold(2)),
]


def copied(model, path):
    wm.save(model, path)
    return wm.load(path)


def assert_predict_alike(one, other, data):
    assert type(one) is type(other)
    for method in (name for name in METHODS if hasattr(one, name)):
        expected, found = (getattr(model, method)(data) for model in (one, other))
        assert (
            (abs(expected - found).max() == 0)
            if sp.issparse(found)
            else np.array_equal(expected, found)
        )


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize(
    "form", [np.array, sp.csr_array, lambda a: pd.DataFrame(a, columns=[*"abcd"])]
)
def test_a_loaded_model_predicts_identically(tmp_path, model, form):
    model = clone(model).fit(form(X), Y)
    loaded = copied(model, tmp_path / "m")
    assert_predict_alike(model, loaded, form(X + 0.1))
    assert repr(loaded) == repr(model)


@pytest.mark.parametrize("model", [wm.SVC, wm.KernelRegressor])
def test_a_precomputed_kernel(tmp_path, model):
    model = model(kernel="precomputed").fit(X @ X.T, Y)
    assert_predict_alike(model, copied(model, tmp_path / "m"), X[:7] @ X.T)


def test_a_loaded_model_keeps_its_labels_and_its_proof(tmp_path):
    y = np.array(["a", "b", "ç"], object)[Y]
    model = make_pipeline(MinMaxScaler(), wm.SVC()).fit(X, y)
    loaded = copied(model, tmp_path / "m")
    assert_predict_alike(model, loaded, X)
    assert loaded[-1].certificate_ == model[-1].certificate_
    assert wm.verify(loaded, X, y).optimal


def test_format_1_still_opens():
    """The files beside this one never change. The expected values are the textbook formula's."""
    folder = Path(__file__).parent / "format1"
    model, svr = (wm.load(folder / name) for name in ("table.model", "svr.model"))
    frame = {
        "Size cm": [1.0, 9.0],
        "price": [None, 800],
        "town": ["Köln", "Oslo"],
        "seen": ["2023-05-01"] * 2,
    }
    assert model.predict(frame).tolist() == ["small", "big"]
    np.testing.assert_allclose(svr.predict([[0.5], [10.0]]), [2.0, 19.1], atol=1e-9)


def test_format_2_still_opens(tmp_path):
    """One model has features for only some categories, and the other has LIBSVM's index 0."""
    folder = Path(__file__).parent / "format2"
    towns, indices = (wm.load(folder / name) for name in ("towns.model", "indices.model"))
    frame = {"size": [1.0, 1.0], "town": ["Köln", "Oslo"]}
    assert towns.predict(frame).tolist() == ["south", "north"]
    (tmp_path / "rows").write_text("0 0:5\n0 1:5\n")
    assert indices.predict(tmp_path / "rows").tolist() == ["1", "-1"]


WITHOUT_ARROW = """
import sys

class Refuser:
    def find_spec(self, name, *_):
        if name in ("pyarrow", "pandas"):
            raise ModuleNotFoundError(name)

sys.meta_path.insert(0, Refuser())
import numpy as np
from sklearn.pipeline import make_pipeline
import widemargin as wm

X, y = np.random.default_rng(0).normal(size=(20, 3)), np.arange(20) % 2
for model in wm.SVC(), make_pipeline(wm.SVC()), wm.SearchCV(wm.SVC(), {"C": [1, 2]}, cv=2):
    model.fit(X, y)
    for format in "widemargin", "libsvm":
        wm.save(model, "m", format=format)
        assert (wm.load("m").predict(X) == model.predict(X)).all()
assert not [name for name in sys.modules if name.startswith("widemargin.app")]
"""


def test_estimators_are_saved_and_loaded_without_arrow_or_the_application(tmp_path):
    subprocess.run([sys.executable, "-c", WITHOUT_ARROW], cwd=tmp_path, check=True)


def test_what_cannot_be_saved_leaves_the_old_file_whole(tmp_path):
    path = write(tmp_path / "m", "old")
    with pytest.raises(wm.ModelFileError, match="holds no code"):
        wm.save(wm.SVC(kernel=lambda a, b: a @ b.T).fit(X, Y), path)
    with pytest.raises(NotFittedError):
        wm.save(wm.SVC(), path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_write_that_fails_halfway_leaves_the_old_file_whole(tmp_path, monkeypatch):
    def disk_full(*_, **__):
        raise OSError(28, "No space left on device")

    path = write(tmp_path / "m", "old")
    monkeypatch.setattr(archive.npy, "write_array", disk_full)
    with pytest.raises(OSError, match="No space"):
        wm.save(wm.SVC().fit(X, Y), path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


def parts_of(model, path):
    wm.save(model, path)
    with zipfile.ZipFile(path) as file:
        return {name: file.read(name) for name in file.namelist()}


def packed(parts, path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in parts.items():
            file.writestr(name, content)
    return path


def npy_bytes(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def test_newer_oversized_and_pickled_content_is_refused(tmp_path, monkeypatch):
    path = tmp_path / "m"
    parts = parts_of(wm.SVC().fit(X, Y), path)
    changes = {
        "Upgrade widemargin": {
            "model.json": parts["model.json"].replace(b'"version": ', b'"version": 99')
        },
        "holds a 'os.system'": {
            "model.json": parts["model.json"].replace(b'"SVC"', b'"os.system"')
        },
        "not the array that it claims": {"0.npy": npy_bytes(np.array([print], object))},
        "too large": {"0.npy": bytes(2**21)},
    }
    monkeypatch.setattr(archive, "total_memory", lambda: 2**21)
    for message, change in changes.items():
        with pytest.raises(wm.ModelFileError, match=message):
            wm.load(packed(parts | change, path))


def alterations(parts):
    """Every leaf of the JSON and every array, replaced in turn. The archive itself stays sound."""
    content = json.loads(parts["model.json"])

    def leaves(node):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield node, key
            if isinstance(child, dict | list) and key != "summary":
                yield from leaves(child)

    for number, (node, key) in enumerate(list(leaves(content))):
        own = node[key]
        for node[key] in [None, -1, 10**6, "x", [], 2.5][number % 2 :: 2]:
            yield parts | {"model.json": json.dumps(content)}
        node[key] = own
    for name in (name for name in parts if name.endswith(".npy")):
        array = np.load(io.BytesIO(parts[name]))
        for other in (array[:-1], array[..., :-1], array.astype(np.float32), array * 10**6):
            yield parts | {name: npy_bytes(other)}


@pytest.mark.parametrize("kind", ["table", "sparse", "linear"])
@pytest.mark.slow
def test_an_altered_file_gives_a_usable_model_or_a_clear_error(tmp_path, kind):
    path, data, refused = tmp_path / "m", X, 0
    if kind == "table":
        data = write(tmp_path / "t", as_text(rows()))
        model = wm.train(wm.read_dataset(data)).model
    else:
        model = wm.LinearSVC().fit(X, Y) if kind == "linear" else wm.SVC().fit(sp.csr_array(X), Y)
    parts = parts_of(model, path)
    whole = path.read_bytes()
    files = [
        *(packed(each, path).read_bytes() for each in alterations(parts)),
        *damaged(whole, 100),
    ]
    for content in files:
        try:
            assert len(wm.load(write(path, content)).predict(data)) in (60, 90)
        except ValueError:
            refused += 1
    assert 100 < refused < len(files)
