import numpy as np
import pytest
import scipy.sparse as sp
from sklearn import metrics

import widemargin as wm
from tests.tables import as_text, rows, write
from tests.truth import DATA, needs_data, noisy_classes, noisy_curve, ring
from widemargin.app.workflow.encoder import Encoder


def frame(X, y):
    return {**{f"x{k}": column for k, column in enumerate(X.T)}, "y": y}


@pytest.mark.parametrize(
    ("y", "task"),
    [
        (np.arange(260) % 26, "classification"),
        (np.arange(260) % 2 + 0.5, "classification"),
        (np.arange(260) / 7, "regression"),
        (np.random.default_rng(0).poisson(12, 260), "regression"),
    ],
)
def test_the_task_follows_from_the_target(y, task):
    assert wm.read_dataset(frame(noisy_curve(0, 260)[0], y)).task == task


def test_dropped_columns_are_named():
    X, y = noisy_classes(0, 50)
    extra = {"userId": np.arange(50) * 3, "note": [f"text {k}" for k in range(50)], "one": [1] * 50}
    data = wm.read_dataset(extra | frame(X, y), drop=["X3"])
    assert data.names == ["x0", "x1", "x2"]
    assert [note.split("'")[1] for note in data.notes if note.startswith("Dropped")] == list(extra)


def test_the_encoder_by_hand():
    X = np.array([[1, 0], [3, 1], [np.nan, np.nan], [8, -1]])
    filled = np.array([1, 3, 3, 8])
    expected = [
        (filled - filled.mean()) / filled.std(),
        [1, 0, 0, 0],
        [0, 1, 0, 0],
        *[[0, 0, 1, 0]] * 2,
    ]
    np.testing.assert_allclose(Encoder([0, 2]).fit_transform(X).T, expected)
    scaled = Encoder([]).fit_transform(sp.csr_array([[0.5, 0, -8], [0, 2, 4]]))
    np.testing.assert_array_equal(scaled.toarray(), [[0.5, 0, -1], [0, 1, 0.5]])


@pytest.mark.parametrize("options", [{}, {"tune": True}, {"threshold": "auto"}])
def test_no_scored_row_was_seen(options):
    """Labels are noise, which this model can learn by heart."""
    rng = np.random.default_rng(0)
    data = wm.read_dataset(frame(rng.normal(size=(200, 6)), rng.integers(2, size=200)))
    result = wm.train(data, wm.SVC(C=100, gamma=2), fixed=["gamma"], **options)
    assert len(result.evaluation.y) == 200
    assert result.evaluation.score < 0.62
    assert result.model.machine.gamma == 2


@pytest.mark.parametrize("metric", ["accuracy", "balanced-accuracy", "f1", "roc-auc"])
def test_scores_are_scikit_learns(metric):
    X, score = noisy_curve(0, 300)
    result = wm.train(wm.read_dataset(frame(X, score > 0.7)), metric=metric).evaluation
    f = result.answers.scores if metric == "roc-auc" else result.answers.predictions
    assert result.score == pytest.approx(
        getattr(metrics, metric.replace("-", "_") + "_score")(result.y, f)
    )
    precision, recall, *_ = metrics.precision_recall_fscore_support(
        result.y, result.answers.predictions, average=None
    )
    np.testing.assert_allclose(
        [[c["precision"], c["recall"]] for c in result.classes], np.c_[precision, recall]
    )
    if metric == "accuracy":
        assert result.spread == pytest.approx(
            (result.score * (1 - result.score) / 300) ** 0.5, rel=0.25
        )
        assert result.baseline == np.mean(score <= 0.7)


def test_a_rare_class_changes_the_metric_and_a_threshold_finds_it():
    X, score = noisy_curve(0, 600, noise=1)
    data = wm.read_dataset(frame(X, np.where(score > 2.2, "rare", "usual")))
    plain, tuned = (
        wm.train(data, class_weight="none", threshold=threshold).evaluation
        for threshold in (None, "auto")
    )
    assert (data.labels[1], plain.metric, plain.baseline) == ("rare", "balanced-accuracy", 0.5)
    assert tuned.score > plain.score + 0.05


def test_importance_finds_the_columns_that_matter_and_a_leak_is_named():
    X, y = noisy_curve(0, 400, noise=0.1)
    result = wm.train(wm.read_dataset(frame(X, 1e6 + 1e4 * y)))
    assert list(result.importance)[:2] == ["x0", "x3"]
    assert result.evaluation.score > 0.8
    assert not result.warnings
    leaky = wm.train(wm.read_dataset({"later": np.where(y > 0, "in", None)} | frame(X, y > 0)))
    assert [warning.split("'")[1] for warning in leaky.warnings] == ["later"]


def test_one_class_reports_its_false_alarms():
    data = wm.read_dataset(frame(*noisy_curve(0, 1500, 2)), task="one-class")
    result = wm.train(data)
    assert result.model.machine.nu == 0.05
    assert 0.04 < result.evaluation.score < 0.09


@pytest.mark.parametrize("kind", [wm.OneClassSVM, wm.SVDD])
def test_tuning_one_class_finds_the_hole_in_a_ring_and_keeps_the_false_alarms(kind, tmp_path):
    known, new = (dict(zip("abcdef", ring(seed, 500 * 4**seed).T, strict=True)) for seed in (0, 1))
    data = wm.read_dataset(known | {"w": np.arange(500) % 3}, task="one-class", weight="w")
    model = wm.train(data, kind(nu=0.05), tune=True, folds=0).model
    wm.save(model, tmp_path / "model")
    model = wm.load(tmp_path / "model")
    assert 0.02 < (model.predict(new) < 0).mean() < 0.07
    assert (model.estimator.predict(ring(1, 2000)) < 0).mean() > 0.12
    assert model.predict(dict.fromkeys("abcdef", 0.0)).tolist() == [-1]
    assert "for new rows" in str(wm.train(data, tune=True, folds=2))
    for parameters, words in ({"gamma": 1}, "only gamma"), ({"kernel": "linear"}, "is 'linear'"):
        with pytest.raises(ValueError, match=words):
            wm.train(data, parameters, tune=True)


def test_labels_that_do_not_match_are_shown_and_never_scored(tmp_path):
    data = wm.read_dataset(write(tmp_path / "a", as_text(rows())))
    dotted = write(tmp_path / "b", as_text([[*row[:-1], row[-1] + "."] for row in rows()]))
    with pytest.raises(wm.DataError, match=r"It has .*'big'.* here have .*'big\.'"):
        wm.train(data, test=dotted)


@needs_data
@pytest.mark.parametrize(
    ("name", "target", "least"),
    [("penguins.csv", "species", 0.97), ("cpusmall.train.gz", None, 0.9)],
)
def test_plain_training_on_real_data(name, target, least):
    assert wm.train(wm.read_dataset(DATA / name, target)).evaluation.score >= least


@needs_data
@pytest.mark.parametrize(
    ("name", "seeds", "least"), [("svmguide1", 1, 0.965), ("svmguide3", 5, 0.8)]
)
def test_tuning_on_raw_files(name, seeds, least):
    data, test = wm.read_dataset(DATA / f"{name}.train.gz"), DATA / f"{name}.test.gz"
    # All of svmguide3's test rows are among its training rows, and the bound is for that split.
    options = {"tune": True, "test": test, "copies": "apart"}
    results = [wm.train(data, seed=seed, **options) for seed in range(seeds)]
    assert np.median([result.evaluation.score for result in results]) >= least


@needs_data
def test_the_boat_gives_survival_away():
    result = wm.train(wm.read_dataset(DATA / "titanic.csv", "survived"))
    assert [warning.split("'")[1] for warning in result.warnings] == ["boat"]


@pytest.mark.parametrize(
    ("spellings", "count"),
    [
        (["café", "CAFE\u0301", "\uff43afé"], 1),
        (["1", "+1", "1.0", "01"], 1),
        (["1", "1,000", "1.1", "1.10"], 4),
        ("aA", 2),
    ],
)
def test_spellings_of_one_label_are_joined_and_that_is_said(spellings, count):
    labels = [*spellings, "other", "more"] * 3
    data = wm.read_dataset({"x": np.sqrt(range(len(labels))), "y": labels}, task="classification")
    assert len(data.labels) == count + 2
    assert any("other spellings" in note for note in data.notes) == (count == 1)


def test_numbers_with_a_unit_are_not_taken_for_categories():
    X, y = noisy_classes(0, 200)
    data = wm.read_dataset({"height": [f"{k % 15} cm" for k in range(200)]} | frame(X, y))
    assert any("'height': numbers with a unit" in note for note in data.notes)
