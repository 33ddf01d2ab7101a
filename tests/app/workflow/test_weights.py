"""Weights of rows and of classes, and `folds=0`."""

import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.model_selection import StratifiedKFold

import widemargin as wm
from tests.tables import run
from tests.truth import noisy_classes
from widemargin.app.workflow.metrics import METRICS

X, Y = noisy_classes(0, 150)
WEIGHTS = np.random.default_rng(0).choice([0, 0.5, 1, 4], 150)
FRAME = pd.DataFrame(X).add_prefix("x").assign(kind=np.array(["no", "a=b, c"])[Y], w=WEIGHTS)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FRAME.to_csv("t.csv", index=False)


@pytest.mark.parametrize("metric", ["accuracy", "balanced-accuracy", "f1", "macro-f1", "roc-auc"])
def test_the_fit_and_the_score_are_weighted(metric):
    data = wm.read_dataset("t.csv", weight="w")
    result = wm.train(data, scale="none", metric=metric, test="t.csv")
    expected = wm.SVC().fit(X, data.y, WEIGHTS)
    np.testing.assert_allclose(
        result.model.machine.decision_function(X), expected.decision_function(X)
    )
    score = metrics.get_scorer(METRICS[metric].scoring)(expected, X, data.y, sample_weight=WEIGHTS)
    assert result.evaluation.score == pytest.approx(score)
    assert wm.evaluate(result.model, "t.csv").score == pytest.approx(score)


@pytest.mark.parametrize("scale", ["none", "standard"])
def test_tuning_is_weighted(scale):
    data = wm.read_dataset("t.csv", weight="w")
    search = wm.train(data, scale=scale, tune=True, folds=0).search
    best, scores = search.estimator.set_params(**search.best_params_), []
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(X, data.y):
        name = "sample_weight" if scale == "none" else "machine__sample_weight"
        best.fit(X[train], data.y[train], **{name: WEIGHTS[train]})
        scores.append(best.score(X[test], data.y[test], sample_weight=WEIGHTS[test]))
    assert search.best_score_ == pytest.approx(np.mean(scores))


@pytest.mark.parametrize("model", ["svc", "linear-svc", "one-class"])
def test_a_weighted_model_is_verified_with_its_weights_and_predicts_without(model):
    flags = "--target", "kind", "--weight", "w", "--model", model, "--report", "r"
    assert run("train", "t.csv", *flags, "-o", "m").code == 0
    assert run("verify", "m", "t.csv").code == 0
    FRAME.drop(columns="w").to_csv("new.csv", index=False)
    assert run("predict", "m", "new.csv").code == 0
    assert "lacks the weights" in run("verify", "m", "new.csv").err


@pytest.mark.parametrize("model", ["svr", "linear-svr", "kernel-regressor", "basis-regressor"])
def test_rows_of_weight_zero_do_not_count_in_a_regression(model):
    FRAME.assign(y=np.where(WEIGHTS, X[:, 0], 5)).to_csv("t.csv", index=False)
    out = run("train", "t.csv", "--weight", "w", "--model", model, "--tune", "--folds", 2, "--json")
    assert json.loads(out.out)["evaluation"]["score"] > 0.8


def test_weights_far_from_one_get_a_warning():
    result = wm.train(wm.read_dataset(FRAME.assign(w=500), weight="w"), folds=0)
    assert "-C 0.002" in result.warnings[0]


@pytest.mark.parametrize(
    "flags", [["a=b, c=3"], ["NO=1", "a=b, c=3"], ["no=1,a=b, c=3"], ["no:1, a=b, c:3e0"]]
)
def test_class_weights_by_label(flags):
    arguments = [word for flag in flags for word in ("--class-weight", flag)]
    out = run("train", "t.csv", "--target", "kind", *arguments, "-o", "m", "--json").out
    assert json.loads(out)["parameters"]["class_weight"] == {"a=b, c": 3, "no": 1}
    model = wm.load("m")
    assert model.machine.class_weight_[model.labels.index("a=b, c")] == 3


def test_no_folds_is_one_fit(monkeypatch):
    fits, fit = [], wm.SVC.fit
    monkeypatch.setattr(wm.SVC, "fit", lambda *a, **k: fits.append(1) or fit(*a, **k))
    code, out, _ = run(
        "train", "t.csv", "--target", "kind", "--folds", 0, "-o", "m", "--report", "r"
    )
    assert (code, len(fits)) == (0, 1)
    assert "Accuracy" not in out
    assert "Accuracy" in run("evaluate", "m", "t.csv").out
