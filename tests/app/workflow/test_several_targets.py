"""Several target columns of a table: one regression, or one multi-label classifier."""

import base64
import csv
import json
import pickle
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import widemargin as wm
from tests.tables import run
from tests.truth import noisy_labels, noisy_targets

X, Y = noisy_targets(0, 120, outputs=2)
Y = Y * [1e4, 1e-3] + [5e5, 0]
LABELS = noisy_labels(0, 120, outputs=2)[1]
WEIGHTS = np.random.default_rng(0).choice([0, 0.5, 1, 4], 120)
FEATURES = pd.DataFrame(X).add_prefix("x")
NUMBERS = FEATURES.assign(price=Y[:, 0], dose=Y[:, 1])
WORDS = FEATURES.assign(
    spam=np.array(["no", "yes"])[LABELS[:, 0]], mood=np.array(["calm", "=A1"])[LABELS[:, 1]]
)
TABLES = {"numbers": (NUMBERS, ["price", "dose"]), "words": (WORDS, ["spam", "mood"])}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, (table, _) in TABLES.items():
        table.to_csv(f"{name}.csv", index=False)


def flags(name):
    return [f"{name}.csv", *(f"--target={target}" for target in TABLES[name][1])]


def fitted(name, estimator=None, **arguments):
    return wm.train(wm.read_dataset(*TABLES[name]), estimator, folds=0, **arguments).model


@pytest.mark.parametrize("estimator", [wm.SVR(tol=1e-8), wm.KernelRegressor()], ids=repr)
def test_each_target_is_predicted_in_its_own_units_as_if_alone(estimator):
    together = fitted("numbers", estimator).predict(FEATURES)
    for k, name in enumerate(["price", "dose"]):
        alone = wm.train(wm.read_dataset(FEATURES.assign(y=NUMBERS[name])), estimator, folds=0)
        expected = alone.model.predict(FEATURES)
        np.testing.assert_allclose(together[:, k], expected, atol=1e-5 * Y[:, k].std())


def test_each_label_is_predicted_in_its_own_spelling_as_if_alone():
    model = fitted("words", class_weight={"mood": 3})
    for k, (name, factors) in enumerate([("spam", "none"), ("mood", {"=A1": 3})]):
        data = wm.read_dataset(FEATURES.assign(y=WORDS[name]))
        alone = wm.train(data, folds=0, class_weight=factors).model
        assert model.predict(FEATURES)[:, k].tolist() == alone.predict(FEATURES).tolist()
    assert (
        model.predict(FEATURES.iloc[0].to_dict()).tolist() == model.predict(FEATURES)[:1].tolist()
    )
    assert model.predict([]).shape == (0, 2)


def test_the_scores_of_targets_are_scikit_learns():
    table = NUMBERS.assign(w=WEIGHTS)
    data = wm.read_dataset(table[:80], ["price", "dose"], weight="w")
    result = wm.train(data, test=table[80:])
    scored, each = (Y[80:], result.model.predict(table[80:])), {"sample_weight": WEIGHTS[80:]}
    means = np.tile(np.average(Y[:80], axis=0, weights=WEIGHTS[:80]), (40, 1))
    for found in result.evaluation, wm.evaluate(result.model, table[80:]):
        assert found.score == pytest.approx(metrics.r2_score(*scored, **each))
        assert found.baseline == pytest.approx(metrics.r2_score(Y[80:], means, **each))
        for k, row in enumerate(found.targets):
            own = Y[80:, k], scored[1][:, k]
            assert row["r2"] == pytest.approx(metrics.r2_score(*own, **each))
            assert row["mae"] == pytest.approx(metrics.mean_absolute_error(*own, **each))
            assert row["rmse"] == pytest.approx(metrics.root_mean_squared_error(*own, **each))
    assert str(result.evaluation).startswith("Mean R²")
    assert np.isnan(wm.evaluate(result.model, NUMBERS[:1]).targets[1]["r2"])


def test_rows_that_lack_any_target_are_left_out_and_counted():
    table = NUMBERS.copy()
    table.loc[[3, 4], "price"] = table.loc[[4, 9], "dose"] = np.nan
    data = wm.read_dataset(table, ["dose", 5])
    np.testing.assert_array_equal(data.y, np.delete(Y, [3, 4, 9], axis=0)[:, ::-1])
    np.testing.assert_array_equal(data.X, np.delete(X, [3, 4, 9], axis=0))
    assert "Left out 3 rows without every target" in data.notes[1]
    assert len(wm.evaluate(fitted("numbers"), table).y) == 117


def test_columns_with_the_same_values_have_the_same_positive_one():
    table = FEATURES.assign(a=["absent"] * 110 + ["seen"] * 10, b=["seen"] * 70 + ["absent"] * 50)
    assert wm.read_dataset(table, ["a", "b"]).y.sum(axis=0).tolist() == [10, 70]
    table = table.assign(c=WORDS.spam)
    assert wm.read_dataset(table, [*"abc"], positive="absent").y.sum(axis=0).tolist() == [
        110,
        50,
        60,
    ]


def test_two_numbers_are_a_label_unless_another_target_has_more_or_the_task_says_so():
    table = NUMBERS.assign(a=LABELS[:, 0], b=2 * LABELS[:, 1] - 1)
    np.testing.assert_array_equal(wm.read_dataset(table, ["a", "b"]).y, LABELS)
    assert wm.read_dataset(table, ["a", "b"], task="regression").task == "regression"
    mixed = wm.read_dataset(table, ["a", "price"])
    assert mixed.task == "regression"
    assert "only two values: 'a'" in mixed.notes[1]
    assert wm.read_dataset(table, ["a"]).y.shape == (120,)


@pytest.mark.parametrize(
    ("targets", "arguments", "message"),
    [
        (
            ["price", "spam"],
            {},
            "'spam' has 2 values.*'price' has over two.*Train a model for each",
        ),
        (["spam", "town"], {}, "'town' has 3 values: 'a', 'b', 'c'"),
        (["price", "dose"], {"task": "classification"}, "each have two values, for classification"),
        (["spam", "price"], {"task": "regression"}, "all be numbers, for regression. But 'spam'"),
        (["spam", "tick"], {}, "'tick' has only the value 'x'.*fill it in"),
        (["price", "day"], {}, "'day' holds dates"),
        (["early", "late"], {}, "no row with every target"),
        (["price", 5], {}, "'price' is given twice"),
        (["price", "dose"], {"weight": "dose"}, "no other role"),
        (["price", "dose"], {"task": "one-class"}, "--drop"),
        (["spam", "mood"], {"positive": "maybe"}, "--positive needs a value"),
    ],
)
def test_targets_that_cannot_share_a_model_are_refused(targets, arguments, message):
    is_early = np.arange(120) < 60
    table = NUMBERS.assign(
        spam=WORDS.spam,
        mood=WORDS.mood,
        town=[*"abc"] * 40,
        tick=["x", ""] * 60,
        day=pd.date_range("2024-01-01", periods=120),
        early=NUMBERS.x0.where(is_early),
        late=NUMBERS.x0.where(~is_early),
    )
    with pytest.raises(wm.DataError, match=message):
        wm.read_dataset(table, targets, **arguments)


@pytest.mark.parametrize(
    ("name", "more", "message"),
    [
        ("numbers", "--metric=rmse", "units of different targets"),
        ("numbers", "--metric=f1", "Choose from r2."),
        ("numbers", "--budget=9", "Leave --budget out"),
        ("numbers", "--class-weight=balanced", "is for classes"),
        ("words", "--metric=accuracy", "micro-f1, macro-f1, hamming-loss, exact-match"),
        ("words", "--model=nu-svc --nu=0.7", "Column 'mood': specified nu is infeasible"),
        ("words", "--threshold=auto", "predict --scores"),
        ("words", "--class-weight=yes=2", "The labels are 'spam', 'mood'"),
    ],
)
def test_flags_that_need_one_target_are_refused(name, more, message):
    code, _, err = run("train", *flags(name), *more.split())
    assert (code, message in err) == (1, True), err


@pytest.mark.parametrize("name", TABLES)
def test_every_command_takes_the_model(name):
    (table, targets), more = TABLES[name], ["--probability"] * (name == "words")
    code, out, _ = run("train", *flags(name), *more, "--folds=2", "-o", "m", "--json")
    facts, model = json.loads(out), wm.load("m")
    assert (code, [each["name"] for each in facts["targets"]]) == (0, targets)
    assert "alert" not in facts
    assert run("verify", "m", f"{name}.csv").code == 0
    assert re.search(rf"^{targets[1]} +0\.\d\d\d ", run("inspect", "m").out, re.MULTILINE)
    assert "Train a model for each" in run("convert", "m", "m.svm").err
    with pytest.raises(wm.DataError, match=f"lacks the target, '{targets[1]}'"):
        wm.evaluate(model, table.drop(columns=targets[1]))
    expected = model.predict(table)
    assert pickle.loads(pickle.dumps(model)).predict(table).tolist() == expected.tolist()
    FEATURES.to_csv("bare.csv", index=False, header=False)
    header, *rows = csv.reader(run("predict", "m", "bare.csv", "--raw").out.splitlines())
    assert header[:2] == targets
    assert np.array(rows)[:, :2].astype(expected.dtype).tolist() == expected.tolist()


def test_predict_has_a_probability_and_a_score_for_each_label():
    model = fitted("words", wm.SVC(probability=True))
    wm.predict_file(model, "words.csv", "p.csv", scores=True, keep=["spam"])
    found = pd.read_csv("p.csv")
    assert list(found)[2:] == [
        *("P(spam=yes)", "P(mood==A1)", "score(spam=yes)", "score(mood==A1)", "spam (given)")
    ]
    assert set(found.mood) == {"calm", "'=A1"}
    np.testing.assert_allclose(found.iloc[:, 2:4], model.estimator.predict_proba(X))
    np.testing.assert_allclose(found.iloc[:, 4:6], model.estimator.decision_function(X))


@pytest.mark.parametrize("name", TABLES)
def test_onnx_answers_in_the_users_terms(name):
    from tests.onnx_runs import Export

    model = fitted(name)
    found, expected = Export(model).run(FEATURES)[0], model.predict(FEATURES)
    if name == "words":
        assert found.tolist() == expected.tolist()
    else:
        assert (np.abs(found - expected) < 1e-3 * Y.std(axis=0)).all()


@pytest.mark.parametrize("name", TABLES)
def test_the_report_has_the_tables_and_text_stays_text(name):
    table, targets = TABLES[name]
    hostile = ["<script>", "$a^$: b"]
    data = wm.read_dataset(table.rename(columns=dict(zip(targets, hostile, strict=True))), hostile)
    wm.write_report(
        wm.train(data, {"probability": True} if name == "words" else None, folds=2), "r"
    )
    page = Path("r").read_text("utf-8")
    assert "<script" not in page
    assert "<td>&lt;script&gt;</td>" in page
    images = dict(re.findall(r'alt="([^"]+)" src="data:image/svg\+xml;base64,([^"]+)"', page))
    assert (
        list(images)[:-2]
        == {
            "numbers": ["Residuals: &lt;script&gt;", "Residuals: $a^$: b", "Columns"],
            "words": ["Precision and recall of all labels", "Calibration", "Columns"],
        }[name]
    )
    assert re.fullmatch("Effects: towards (a higher )?&lt;script&gt;", list(images)[-2])
    assert all(b"<svg" in base64.b64decode(image) for image in images.values())


@pytest.mark.parametrize(
    ("name", "metric", "scorer"),
    [("numbers", "r2", "r2"), ("words", "hamming-loss", None), ("words", "micro-f1", "f1_micro")],
)
def test_tuning_goes_by_the_weighted_metric(name, metric, scorer):
    table, targets = TABLES[name]
    data = wm.read_dataset(table.assign(w=WEIGHTS + 0.5), targets, weight="w")
    fixed = {"gamma", "epsilon", "class_weight"}
    search = wm.train(data, tune=True, fixed=fixed, metric=metric, scale="none", folds=0).search
    scorer = metrics.get_scorer(
        scorer or metrics.make_scorer(metrics.hamming_loss, greater_is_better=False)
    )
    best, w = wm.SVR() if name == "numbers" else wm.SVC(), data.weights
    best.set_params(**search.best_params_)
    scores = [
        scorer(best.fit(X[a], data.y[a], w[a]), X[b], data.y[b], sample_weight=w[b])
        for a, b in search.cv
    ]
    assert search.best_score_ == pytest.approx(np.mean(scores), abs=5e-3)


def test_a_target_of_noise_is_named_and_so_is_a_leak():
    noise = np.random.default_rng(1).normal(size=120)
    table = FEATURES.assign(step=np.arange(120) % 4, twin=np.arange(120) % 4 * 3, luck=noise)
    data = wm.read_dataset(table, ["twin", "luck"])
    leak, useless = wm.train(data).warnings
    assert "'step' alone" in leak
    assert "may leak the target 'twin'" in leak
    assert useless == "For 'luck', the model is no better than always giving the mean."


def test_a_model_that_ignores_its_rows_is_seen_without_a_score():
    result = wm.train(wm.read_dataset(*TABLES["numbers"]), wm.SVR(epsilon=99), folds=0)
    assert "same answer" in result.alert


def visits():
    """The first label is a toss of a coin for each patient, and the second for each visit."""
    rng, patient = np.random.default_rng(0), np.repeat(np.arange(40), 6)
    features = rng.normal(size=(40, 8))[patient] + 0.1 * rng.normal(size=(240, 8))
    tosses = {"ill": rng.integers(2, size=40)[patient], "late": rng.integers(2, size=240)}
    return pd.DataFrame(features).add_prefix("x").assign(patient=patient, **tosses)


def test_a_group_that_flatters_one_label_is_followed_by_the_score_and_the_probabilities():
    data = wm.read_dataset(visits(), ["late", "ill"], drop=["patient"])
    result = wm.train(data, {"probability": True}, folds=2)
    assert data.schema.group == "patient"
    assert result.alert.startswith("The model is no better than a constant")
    careless = wm.SVC(probability=True, random_state=0).fit(data.X, data.y)
    assert careless.predict_proba(data.X)[:, 1].std() > 0.4
    assert result.model.answers(data.X, with_scores=True).probabilities[:, 1].std() < 0.3


@pytest.mark.parametrize("estimator", [wm.SVC, wm.LinearSVC])
def test_probabilities_from_groups_are_each_labels_own(estimator):
    data = wm.read_dataset(WORDS.assign(g=np.arange(120) // 2), ["spam", "mood"], group="g")
    model = wm.train(data, estimator(probability=True), folds=0).model
    p = model.answers(X, with_scores=True).probabilities
    np.testing.assert_allclose(p.mean(axis=0), LABELS.mean(axis=0), atol=0.04)
    assert metrics.brier_score_loss(LABELS.ravel(), p.ravel()) < 0.12


def test_copies_of_a_row_stay_together():
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.normal(size=(40, 12))).add_prefix("x")
    data = wm.read_dataset(pd.concat([noise] * 4, ignore_index=True), ["x10", "x11"])
    assert wm.train(data).alert.startswith("The model is no better than a constant")
    assert wm.train(data, copies="apart").evaluation.score > 0.7


def test_in_time_each_baseline_knows_only_earlier_rows():
    day = np.arange(120.0)
    table = NUMBERS.assign(day=day, rising=day + X[:, 0])
    found = wm.train(wm.read_dataset(table, ["dose", "rising"], time="day"), folds=2).evaluation
    y = table[["dose", "rising"]].to_numpy()
    means = np.repeat([y[:40].mean(axis=0), y[:80].mean(axis=0)], 40, axis=0)
    np.testing.assert_array_equal(found.y, y[40:])
    assert found.baseline == pytest.approx(metrics.r2_score(y[40:], means))


@pytest.mark.parametrize("estimator", [None, wm.SVC(kernel="linear"), wm.LinearSVR()], ids=repr)
def test_each_output_has_its_own_telling_words(estimator):
    notes = [f"{'cheap ' * a}{'angry ' * b}note {k + 10}" for k, (a, b) in enumerate(LABELS)]
    task = "regression" if isinstance(estimator, wm.LinearSVR) else None
    table = {"note": notes, "a": LABELS[:, 0], "b": LABELS[:, 1]}
    data = wm.read_dataset(table, ["a", "b"], text=["note"], task=task)
    words = wm.describe(wm.train(data, estimator, folds=0).model)["words"]
    prefix = "higher " * bool(task)
    assert (words[f"{prefix}a"][0], words[f"{prefix}b"][0]) == ("cheap", "angry")


@pytest.mark.parametrize("estimator", [wm.LinearSVR(), wm.BasisRegressor()], ids=repr)
def test_an_estimator_of_arrays_gets_numbered_targets(estimator):
    y = Y / Y.std(axis=0)
    wm.save(wm.TableModel.around(estimator.fit(X, y)), "m")
    np.savetxt("t.csv", np.c_[X, y], delimiter=",")
    assert run("predict", "m", "t.csv").out.startswith("target 1,target 2\n")
    assert wm.evaluate(wm.load("m"), "t.csv").score == pytest.approx(estimator.score(X, y))


def test_a_file_whose_targets_do_not_fit_its_estimator_is_refused():
    numbers, words = fitted("numbers"), fitted("words")
    for damaged in [
        replace(numbers, target_spread=np.ones(3)),
        replace(numbers, schema=replace(numbers.schema, outputs=None), target_centre=0.0),
        replace(words, schema=replace(words.schema, outputs=words.schema.outputs * 2)),
        replace(words, schema=numbers.schema),
    ]:
        wm.save(damaged, "m")
        with pytest.raises(wm.ModelFileError, match="damaged"):
            wm.load("m")
