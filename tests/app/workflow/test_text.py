import json
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp

import widemargin as wm
from tests.tables import run

FILLERS = [f"word{k}" for k in range(300)]
CUES = {"cat": ["purr", "<b>whisker</b>"], "dog": ["bark", "fetch"], "fish": ["gill", "swim"]}


def pets(seed=0, n_rows=240, labels=("cat", "dog", "fish")):
    rng = np.random.default_rng(seed)
    kinds = rng.choice(labels, n_rows)
    texts = [
        " ".join(rng.permutation([*rng.choice(FILLERS, 6), rng.choice(CUES[kind])])) + ', "well".'
        for kind in kinds
    ]
    return pd.DataFrame({"id": np.arange(n_rows), "review": texts, "kind": kinds})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "write",
    [
        lambda frame: frame.to_csv("t", index=False),
        lambda frame: frame[["kind", "review"]].to_csv("t", sep="\t", index=False, header=False),
        lambda frame: frame[["id", "kind", "review"]].to_parquet("t"),
    ],
)
def test_text_alone_needs_no_flag(write, tmp_path):
    write(pets())
    code, out, _ = run("train", "t", "-o", "m", "--report", "r")
    assert code == 0
    assert "LinearSVC" in out
    assert "  dog: bark, fetch" in out or "  dog: fetch, bark" in out
    assert "<b>fish</b>: " in (tmp_path / "r").read_text("utf-8")
    assert wm.describe(wm.load("m"))["evaluation"]["score"] > 0.95
    write(pets(1))
    assert json.loads(run("evaluate", "m", "t", "--json").out)["score"] > 0.95
    assert run("predict", "m", "t").out.count("\n") == 241


def test_words_are_learnt_inside_each_fold_and_stay_sparse_beside_other_columns(monkeypatch):
    frame = pets(labels=("cat", "dog")).assign(size=np.arange(240) % 7, town=["a", "b", None] * 80)
    assert "--text learns" in " ".join(wm.read_dataset(frame, "kind").notes)
    seen, fit = [], wm.LinearSVC.fit
    monkeypatch.setattr(
        wm.LinearSVC, "fit", lambda s, X, *a, **k: seen.append(X) or fit(s, X, *a, **k)
    )
    result = wm.train(wm.read_dataset(frame, "kind", text=["review"]))
    assert all(map(sp.issparse, seen))
    assert max(X.shape[1] for X in seen[:-1]) <= seen[-1].shape[1] > min(X.shape[1] for X in seen)
    assert next(iter(result.importance)) == "review"
    assert wm.verify_file(result.model, frame).optimal
    row = {"review": "a BARK", "size": 1, "town": None}
    model = pickle.loads(pickle.dumps(result.model))
    assert model.predict(row).tolist() == ["dog"]
    assert model.predict([row, row | {"review": None}])[0] == "dog"


@pytest.mark.parametrize(
    ("flags", "estimator"),
    [
        ("--tune", "LinearSVC"),
        ("--probability --report r", "SVC"),
        ("--kernel rbf --tune --folds 2", "SVC"),
        ("--target legs --drop kind --report r", "LinearSVR"),
        ("--task one-class --report r", "OneClassSVM"),
    ],
)
def test_text_with_other_options(flags, estimator):
    frame = pets()
    frame.insert(0, "legs", (frame["kind"] != "fish") * 4 + np.linspace(0, 0.1, 240))
    frame.to_csv("t", index=False)
    drop = [] if "legs" in flags else ["--drop", "legs"]
    facts = json.loads(run("train", "t", "--text", "review", *drop, *flags.split(), "--json").out)
    assert facts["estimator"] == estimator
    if estimator != "OneClassSVM":
        assert facts["evaluation"]["score"] > 0.85
        assert set(facts["words"]["lower" if "legs" in flags else "fish"][:2]) == {"gill", "swim"}


@pytest.mark.parametrize("first", [0x4E00, 0x0E01, 0x3041])
def test_a_script_without_spaces_is_cut_into_runs_of_characters(first):
    rng, letters = np.random.default_rng(0), [chr(first + k) for k in range(40)]
    y = rng.integers(2, size=200)
    cues = letters[0] + letters[1], letters[1] + letters[0]
    texts = [
        "".join([*rng.choice(letters[2:], 5), cues[k], *rng.choice(letters[2:], 5)]) for k in y
    ]
    result = wm.train(wm.read_dataset({"text": texts, "y": y.tolist()}))
    assert result.evaluation.score > 0.95
    assert result.model.summary["words"]["1"][0] == cues[1]


def test_text_without_words_is_refused():
    with pytest.raises(wm.DataError, match="no word of two"):
        wm.train(wm.read_dataset({"t": [*"abcdefgh"], "y": [0, 1] * 4}, text=["t"]))


def test_a_kernel_model_of_text_is_verified_and_takes_a_missing_text(tmp_path):
    rng = np.random.default_rng(0)
    texts = [" ".join(f"word{k}" for k in rng.integers(60, size=25)) for _ in range(80)]
    frame = pd.DataFrame({"text": texts, "label": ["a", "b"] * 40})
    frame.to_csv(tmp_path / "t.csv", index=False)
    model = wm.train(wm.read_dataset(tmp_path / "t.csv"), wm.SVC(kernel="linear"), folds=0).model
    assert wm.verify_file(model, tmp_path / "t.csv").optimal
    assert model.predict({"text": None}) == model.predict({"text": "unknown"})
    with pytest.raises(TypeError, match="each row as a dict"):
        model.predict(texts)
