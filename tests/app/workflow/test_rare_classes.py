"""The default fit serves the default score, and a useless model says so first."""

import json
import pickle
from dataclasses import replace
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import widemargin as wm
from tests.tables import run


def buyers(seed, n_rows=600, shares=(0.92, 0.08), gap=1.6, width=10):
    """Normal classes. The best balanced accuracy of two is Φ(gap / 2), which is 0.79 for 1.6."""
    rng = np.random.default_rng(seed)
    y = rng.choice(len(shares), n_rows, p=shares)
    X = rng.normal(size=(n_rows, width)) + gap * np.eye(len(shares), width, -1)[y]
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def messages(seed, shares, n_rows=500):
    rng = np.random.default_rng(seed)
    y = rng.choice(len(shares), n_rows, p=shares)
    own = 20 * y[:, None] + rng.integers(20, size=(n_rows, 20))
    words = np.where(rng.random(own.shape) < 0.1, own, rng.integers(1500, size=own.shape))
    return pd.DataFrame({"t": [" ".join(f"w{k}x" for k in row) for row in words], "y": y})


def score_on_new_rows(model, frame, weights=None):
    predictions = model.predict(frame).astype(int)
    return balanced_accuracy_score(frame["y"], predictions, sample_weight=weights)


def fitted(frame, estimator=None, **options):
    return wm.train(wm.read_dataset(frame), estimator, **{"folds": 0, **options})


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(("shares", "least"), [((0.92, 0.08), 0.71), ((0.84, 0.08, 0.08), 0.56)])
@pytest.mark.parametrize(
    "estimator",
    [None, wm.SVC(probability=True), wm.SVC(budget=40), wm.NuSVC(), wm.LinearSVC()],
    ids=str,
)
def test_a_rare_class_is_predicted_and_the_saved_model_is_verified(estimator, shares, least):
    frame, new = buyers(0, shares=shares), buyers(1, 3000, shares)
    model = fitted(frame, estimator).model
    assert score_on_new_rows(model, new) > least
    wm.save(model, "m")
    for loaded in wm.load("m"), pickle.loads(pickle.dumps(model)):
        np.testing.assert_array_equal(loaded.predict(new), model.predict(new))
        assert wm.verify_file(loaded, frame).optimal


@pytest.mark.parametrize("shares", [(0.92, 0.08), (0.84, 0.08, 0.08)])
def test_with_text_class_weights_alone_are_not_enough(shares):
    frame, new = messages(0, shares), messages(1, shares, 2000)
    default, weighted = (
        score_on_new_rows(fitted(frame, class_weight=weights).model, new)
        for weights in (None, "balanced")
    )
    assert default > max(weighted + 0.1, 0.6)


@pytest.mark.parametrize("shares", [(0.92, 0.08), (0.84, 0.08, 0.08)])
def test_probabilities_stay_true_frequencies(shares):
    model = fitted(buyers(0, shares=shares), {"probability": True}).model
    X = wm.read_dataset(buyers(1, 3000, shares)).X
    p = model.answers(X, with_scores=True).probabilities
    np.testing.assert_allclose(p.mean(axis=0), shares, atol=0.03)
    np.testing.assert_allclose(p, model.estimator.predict_proba(X), atol=1e-3)


def test_a_class_that_is_rare_by_its_weights():
    frame = buyers(0, shares=(0.5, 0.5))
    data = wm.read_dataset(frame.assign(w=np.where(frame["y"], 0.02, 1)), "y", weight="w")
    assert score_on_new_rows(wm.train(data, folds=0).model, buyers(1, 3000)) > 0.72


@pytest.mark.parametrize(
    ("estimator", "options", "weights"),
    [
        (None, {"class_weight": "none"}, None),
        (None, {"class_weight": {1: 2}}, {0: 1, 1: 2}),
        (None, {"class_weight": "balanced", "tune": True, "fixed": ["gamma"]}, "balanced"),
        (None, {"metric": "accuracy"}, None),
        (None, {"threshold": -0.9}, None),
        (wm.SVC(class_weight={1: 3}), {}, {1: 3}),
        (wm.SVC(), {"fixed": ["class_weight"]}, None),
    ],
)
def test_what_the_user_sets_wins(estimator, options, weights):
    model = fitted(buyers(0, 200), estimator, **options).model
    assert (model.machine.class_weight, model.shifts) == (weights, None)


@pytest.mark.parametrize("shares", [(0.92, 0.08), (0.84, 0.08, 0.08)])
@pytest.mark.parametrize("form", ["libsvm", "onnx"])
def test_an_export_has_the_shifted_boundary(form, shares):
    new = buyers(1, 300, shares)
    model, X = fitted(buyers(0, shares=shares), scale="none").model, new.to_numpy()[:, :-1]
    expected = model.predict(new).astype(int)
    assert (expected != model.estimator.predict(X)).any()
    if form == "libsvm":
        wm.save(model, "m", format=form)
        np.testing.assert_array_equal(wm.load("m").predict(X), expected)
        return
    runtime = pytest.importorskip("onnxruntime")
    wm.save(model, "m", format=form)
    session = runtime.InferenceSession("m")
    inputs = {each.name: np.float32(new[[each.name]]) for each in session.get_inputs()}
    np.testing.assert_array_equal(session.run(None, inputs)[0].astype(int).ravel(), expected)


def test_shifts_that_do_not_suit_the_model_are_refused():
    wm.save(replace(fitted(buyers(0)).model, shifts=np.zeros(3)), "m")
    with pytest.raises(wm.ModelFileError, match="shift"):
        wm.load("m")


def test_a_class_of_two_rows_can_still_be_trained():
    frame = buyers(0, 60).assign(y=np.arange(60) < 2)
    assert len(fitted(frame, {"probability": True}, folds=None).evaluation.y) == 60


def test_a_useless_model_says_so_before_its_certificate():
    buyers(0, 300, gap=0.2).to_csv("t.csv", index=False)
    train = "train", "t.csv", "--class-weight", "none"
    out = run(*train, "-o", "m", "--report", "r").out
    unscored, evaluated = run(*train, "--folds", 0).out, run("evaluate", "m", "t.csv").out
    for text in out, unscored, Path("r").read_text("utf-8"), run("inspect", "m").out:
        assert text.index("no better than a constant") < text.index("reached the optimum")
    for text in out, evaluated:
        assert text.index("no better than a constant") < text.index("Balanced accuracy")
    assert "never predicts '1'" in out
    assert next(iter(json.loads(run(*train, "--json").out))) == "alert"


@pytest.mark.parametrize("metric", ["accuracy", "f1", "roc-auc", "r2", "mae"])
def test_noise_gets_the_alert_and_a_signal_does_not(metric):
    frame = buyers(0, 300, (0.5, 0.5))
    if metric in ("r2", "mae"):  # a skewed target, whose median is a better guess than its mean
        frame["y"] = np.exp(frame["x0"] / 1.5)
    assert fitted(frame, metric=metric, folds=3).alert is None
    frame["y"] = np.random.default_rng(0).permutation(frame["y"])
    result = fitted(frame, metric=metric, folds=3)
    assert str(result).startswith("The model is no better than a constant")
    assert result.alert == result.evaluation.alert


def test_tuning_takes_the_linear_model_where_it_is_better_and_not_where_it_is_fixed():
    frame = buyers(0, 200, (0.5, 0.5))
    frame["y"] = frame["x0"] - frame["x1"] > 0.8
    for rows, is_linear in (frame, True), (frame.assign(y=frame["x2"].abs() > 0.7), False):
        result = fitted(rows, tune=True)
        assert isinstance(result.model.machine, wm.LinearSVC) == is_linear
        assert "the linear model" in result.notes[-1]
    assert fitted(frame, {"probability": True}, tune=True).model.machine.kernel == "linear"
    for estimator in wm.SVC(), {"kernel": "rbf"}, {"gamma": 0.1}:
        assert fitted(frame, estimator, tune=True).model.machine.kernel == "rbf"


def test_tuning_weighs_class_weights():
    frame = buyers(0, 400, (0.78, 0.22), gap=0.7, width=2)
    result = fitted(frame, tune=True, metric="f1")
    assert result.model.machine.class_weight == "balanced"
    assert score_on_new_rows(result.model, buyers(1, 3000, gap=0.7, width=2)) > 0.57
    assert result.notes[-1].count("with class weights") == 1


@pytest.mark.parametrize("shares", [(0.92, 0.08), (0.84, 0.08, 0.08)])
def test_a_model_to_be_shifted_is_tuned_by_its_weighted_ranking(shares):
    frame = buyers(0, 300, shares).assign(w=np.arange(300) % 3)
    data = wm.read_dataset(frame, "y", weight="w")
    svc = wm.SVC(gamma=0.02, decision_function_shape="ovo", tol=1e-6)
    result = wm.train(data, svc, tune=True, fixed=["gamma"], scale="none", folds=0)
    best, areas = clone(result.model.machine), []
    for train, test in result.search.cv:
        f = best.fit(data.X[train], data.y[train], data.weights[train]).decision_function(
            data.X[test]
        )
        y, weights = data.y[test], data.weights[test]
        pairs = [(1, 0)] if len(shares) == 2 else combinations(range(3), 2)
        for own, (i, j) in zip(f.reshape(len(y), -1).T, pairs, strict=True):
            rows = np.isin(y, (i, j))
            areas.append(roc_auc_score(y[rows] == i, own[rows], sample_weight=weights[rows]))
    assert result.search.best_score_ == pytest.approx(np.mean(areas), abs=2e-3)
    assert score_on_new_rows(result.model, buyers(1, 3000, shares)) > 1 / len(shares) + 0.18
