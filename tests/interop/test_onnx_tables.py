"""Exports of what `train` makes, which read raw columns."""

import numpy as np
import pandas as pd
import pytest

import widemargin as wm
from tests.onnx_runs import Export
from tests.tables import run
from tests.truth import dense, noisy_classes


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
    return frame.assign(
        price=50 * X[:, 0] + 1e7, grade=np.array(list("cab"))[np.arange(n_rows) % 3]
    )


def assert_same_predictions(model, rows):
    export = Export(model)
    found, expected = export.run(rows)[0].ravel(), model.predict(rows)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-3 * model.target_spread)
    else:
        assert found.tolist() == expected.tolist()
    return export


@pytest.mark.parametrize(
    ("target", "machine", "options"),
    [
        ("kind", wm.SVC(), {}),
        ("kind", wm.SVC(gamma=1e-3), {"scale": "none"}),
        ("kind", wm.SVC(probability=True), {"scale": "range"}),
        ("kind", wm.SVC(probability=True), {"threshold": 0.9}),
        ("kind", wm.SVC(), {"threshold": 0.7}),
        ("kind", wm.LinearSVC(), {"threshold": -0.4}),
        ("grade", wm.SVC(probability=True), {}),
        ("grade", wm.LinearSVC(), {}),
        ("price", wm.SVR(), {}),
        ("price", wm.LinearSVR(), {}),
    ],
)
def test_a_table_model_reads_raw_columns(target, machine, options):
    frame = table()
    data = wm.read_dataset(frame[:200], target)
    model = wm.train(data, machine, **options).model
    new = frame[200:].replace({"Oslo": "OSLO"}).reset_index(drop=True)
    new.loc[:9, "town"] = "Rome"
    export = assert_same_predictions(model, new)
    assert list(export.inputs) == [name for name in frame if name != target]
    assert export.inputs["size (cm)"] is np.float32
    assert export.inputs["label"] is np.float64 or target == "price"  # which hardly depends on it
    assert [len(each) for each in export.run(new[:0])] == [0] * (1 + bool(model.labels))
    answers = model.answers(data.X, with_scores=True)
    if answers.scores is not None:
        np.testing.assert_allclose(export.run(frame[:200])[1][:, -1], answers.scores, atol=1e-3)
    if answers.probabilities is not None:
        np.testing.assert_allclose(export.run(frame[:200])[1], answers.probabilities, atol=1e-3)


@pytest.mark.parametrize("machine", [wm.SVC(), wm.LinearSVC()])
@pytest.mark.parametrize("classes", [2, 3])
def test_boundaries_that_were_moved_for_a_rare_class(classes, machine):
    X, y = noisy_classes(0, 500, classes=20, noise=1.5)
    frame = (
        pd.DataFrame(X)
        .add_prefix("x")
        .assign(y=np.array(list("abc"))[np.maximum(y + classes - 20, 0)])
    )
    model = wm.train(wm.read_dataset(frame, "y"), machine).model
    assert model.shifts is not None
    assert_same_predictions(model, frame)


def test_a_duration_is_in_seconds():
    X, y = noisy_classes(0, 100)
    seconds = pd.DataFrame({"wait": np.round(600 * np.exp(X[:, 0]))})
    frame = pd.DataFrame({"wait": pd.to_timedelta(seconds.wait, unit="s"), "y": y})
    model = wm.train(wm.read_dataset(frame, "y")).model
    assert Export(model).run(seconds)[0].tolist() == model.predict(frame).tolist()


def test_one_class():
    frame = table().drop(columns=["label", "price"])
    model = wm.train(wm.read_dataset(frame, task="one-class"), wm.OneClassSVM(nu=0.1)).model
    assert_same_predictions(model, frame)


SPELLINGS = [
    *("=x", "'=x", "=X"),
    *(
        "Köln",
        "KÖLN",
        "kÖlN",
        "Ko\u0308ln",
        " köln\t",
        "Koln",
        "Köln.",
        "Straße",
        "STRASSE",
        "strasse",
    ),
    *(
        "New York",
        "new\u00a0york",
        "NewYork",
        "\uff2e\uff25\uff37 york",
        "a.b (c)",
        "A.B (C)",
        "axb (c)",
    ),
    *("a", "A", " a", "b", "B", "AA", "Aa", "aa", "aA", " Aa ", "m²", "M2", "ΟΔΟΣ", "οδος", "οδοσ"),
    *("7", "007", "+7", "7.0", "7,00", "7.000", "-7", "-07", "2.5", "2,5", "2.50", "0", "00", "17"),
    *("", " ", "NA", "na", "Na", "nA", "N/a", "NULL", "?", "nan", "none", "-", "gone", "GONE"),
]
WORDS = [
    "=x",
    "Köln",
    "Straße",
    "New York",
    "a.b (c)",
    "a",
    "b",
    "m²",
    "οδος",
    "7",
    "-7",
    "2.5",
    "0",
]


@pytest.mark.parametrize(
    ("words", "options"),
    [
        (WORDS, {}),
        (WORDS, {"case": "ignore"}),
        (WORDS, {"case": "keep"}),
        (WORDS, {"na": ["gone", "-"]}),
        (["AA", "Aa", "aa", "Köln"], {}),
        (["Na", "Ca", "Fe", "a", "A"], {}),
    ],
)
def test_categories_match_as_the_model_matches_them(words, options):
    """Each category has its own target, so the prediction shows which one a text was taken for."""
    column = [*words, ""] * 12 + ["KÖLN"]
    frame = pd.DataFrame(
        {"word": column, "y": [0.5 + [*words, "", "KÖLN"].index(w) for w in column]}
    )
    data = wm.read_dataset(frame, "y", task="regression", options=wm.ReadOptions(**options))
    model = wm.train(data, wm.SVR(C=100, epsilon=0.001)).model
    new = pd.DataFrame({"word": SPELLINGS, "y": 0.0})
    found, expected = Export(model).run(new)[0][:, 0], model.predict(new)
    assert new.word[np.abs(found - expected) > 0.01].tolist() == []
    assert len(np.unique(expected.round(1))) > 3


def test_numbers_that_were_declared_missing():
    frame = table().drop(columns=["label", "price"]).fillna({"size (cm)": -99.9})
    data = wm.read_dataset(frame, "kind", options=wm.ReadOptions(na=["-99.9", "-1"]))
    frame.loc[:9, "town"] = "Rome"  # whose code is -1
    assert_same_predictions(wm.train(data).model, frame)


@pytest.mark.parametrize("source", ["example:wine", "sparse"])
def test_the_command_exports_a_model_of_libsvm_rows(source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if source == "sparse":
        lines = (f"{k % 2} {k % 2 + 1}:{k % 5 + 1} {k % 9 + 3}:30.1\n" for k in range(60))
        (tmp_path / "rows").write_text("".join(lines))
    else:
        assert run("convert", source, "rows").code == 0
    assert run("train", "rows", "-o", "m").code == 0
    assert run("convert", "m", "m.onnx").err == "Wrote m.onnx in the onnx format.\n"
    model = wm.load("m")
    export = Export(model)
    assert export.file == (tmp_path / "m.onnx").read_bytes()
    labels = export.run(dense(wm.read_dataset("rows").X))[0]
    assert labels.tolist() == model.predict("rows").tolist()


def test_a_subclass_is_refused():
    class OwnModel(wm.TableModel):
        pass

    with pytest.raises(wm.ModelFileError, match="OwnModel"):
        Export(OwnModel.around(wm.SVC().fit(*noisy_classes(0, 40))))


def test_dates_are_refused():
    frame = table(60).assign(seen=pd.date_range("2024-01-01", periods=60))
    with pytest.raises(wm.ModelFileError, match="dates in 'seen'"):
        Export(wm.train(wm.read_dataset(frame, "kind")).model)
