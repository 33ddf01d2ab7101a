"""LIBSVM's multi-label files, and tables whose target lists each row's labels."""

import csv
import itertools
import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from sklearn import metrics
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

import widemargin as wm
from tests.tables import damaged, run, write
from tests.truth import dense, noisy_labels
from widemargin.app.workflow.folds import random_folds, rarest_labels
from widemargin.core import streams

X, Y = noisy_labels(0, 150)
NAMES = np.array(["2", "10", "37"])
TRUTHS = {
    "micro-f1": partial(metrics.f1_score, average="micro", zero_division=0),
    "macro-f1": partial(metrics.f1_score, average="macro", zero_division=0),
    "hamming-loss": metrics.hamming_loss,
    "exact-match": metrics.accuracy_score,
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    dump("train", X[:100], Y[:100])


def lists(y, names=NAMES):
    return [",".join(names[row == 1]) for row in y]


def dump(path, rows, y, names=NAMES):
    pairs = (" ".join(f"{k}:{value!r}" for k, value in enumerate(row, 1)) for row in rows.tolist())
    Path(path).write_text(
        "".join(f"{a} {b}\n" for a, b in zip(lists(y, names), pairs, strict=True))
    )


def fitted(**arguments):
    return wm.train(wm.read_dataset("train"), folds=0, **arguments).model


def test_it_reads_what_scikit_learn_writes(monkeypatch):
    monkeypatch.setattr(streams, "HEAD_BYTES", 500)
    monkeypatch.setattr(streams, "BLOCK_CHARACTERS", 300)
    dump_svmlight_file(X, Y, "t", multilabel=True)
    data = wm.read_dataset("t")
    assert not Y.any(axis=1).all()
    assert (data.task, data.schema.output_names) == ("multi-label", ["0", "1", "2"])
    np.testing.assert_array_equal(data.y, Y)
    assert "decimal comma" not in data.notes[0]
    np.testing.assert_allclose(dense(data.X), X)


@pytest.mark.parametrize("comma", [",", ", "])
def test_order_spelling_and_blanks_make_no_difference(comma):
    content = "3,1 1:1\n+1,3.0,3, 1:2\n 1:3\n? 1:4\n3\n1,3 1:5 # a, b\n".replace(",", comma)
    data = wm.read_dataset(write(Path("t"), content))
    assert data.schema.output_names == ["1", "3"]
    assert data.y.tolist() == [[1, 1], [1, 1], [0, 0], [0, 1], [1, 1]]
    assert dense(data.X).ravel().tolist() == [1, 2, 3, 0, 5]


def test_without_any_list_only_the_task_makes_a_file_multi_label():
    path = write(Path("t"), "1 1:1\n 1:2\n2 1:3\n")
    assert wm.read_dataset(path).y.shape == (2,)
    assert wm.read_dataset(path, task="multi-label").y.tolist() == [[1, 0], [0, 0], [0, 1]]
    with pytest.raises(wm.DataError, match="lists 1 label,"):
        wm.read_dataset(write(path, "a, 1:1\n 1:2\n"))
    with pytest.raises(wm.DataError, match="--positive is for a target of two values"):
        wm.read_dataset("train", positive="2")


def test_a_damaged_file_gives_rows_or_a_data_error():
    for copy in damaged(b"1,3 1:0.5 4:2\n 2:1\n2, 3 3:7\n1\n" * 2, 80):
        try:
            data = wm.read_dataset(write(Path("t"), copy))
        except wm.DataError:
            continue
        assert data.X.shape[0] == len(data.y)


def test_labels_come_back_as_the_file_wrote_them():
    assert run("train", "train", "--folds=0", "--scale=none", "--model=svc", "-o", "m").code == 0
    expected = np.column_stack([wm.SVC().fit(X[:100], y).predict(X[100:]) for y in Y[:100].T])
    dump("new", X[100:], 0 * Y[100:])
    header, *rows = csv.reader(run("predict", "m", "new", "--scores").out.splitlines())
    assert header == ["label", "score(2)", "score(10)", "score(37)"]
    assert [row[0] for row in rows] == lists(expected) == wm.load("m").predict("new").tolist()
    assert "" in lists(expected)
    assert len(run("predict", "m", "new").out.splitlines()) == 51
    assert "has no values in the target" in run("evaluate", "m", "new").err
    assert run("verify", "m", "train").code == 0


def test_the_scores_are_scikit_learns_and_an_unknown_label_is_missed():
    truth = np.c_[Y[100:], np.arange(50) < 7]
    dump("test", X[100:], truth, np.append(NAMES, "5"))
    result = wm.train(wm.read_dataset("train"), test="test", metric="hamming-loss")
    predicted = np.c_[result.model.estimator.predict(X[100:]), np.zeros(50, int)]
    wm.save(result.model, "m")
    printed = json.loads(run("evaluate", "m", "test", "--json").out)
    for found in result.evaluation.as_dict(), printed:
        scores = {row["metric"]: row["score"] for row in found["scores"]}
        assert scores == pytest.approx({name: f(truth, predicted) for name, f in TRUTHS.items()})
        assert found["score"] == scores["hamming-loss"]
        assert [row["label"] for row in found["classes"]] == [*NAMES, "5"]
        recalls = metrics.recall_score(truth, predicted, average=None)
        assert [row["recall"] for row in found["classes"]] == pytest.approx(recalls)
    assert printed["notes"][-1] == "Labels that the model does not know count as missed: '5'."


@pytest.mark.parametrize("seed", range(3))
def test_no_constant_beats_a_baseline(seed):
    rng = np.random.default_rng(seed)
    y, w = (rng.random((40, 3)) < rng.random(3)) * 1, rng.exponential(size=40)
    table = {"x": rng.normal(size=40), "tags": lists(y), "w": w}
    model = wm.train(wm.read_dataset(table, task="multi-label", weight="w"), folds=0).model
    constants = [np.tile(each, (40, 1)) for each in itertools.product([0, 1], repeat=3)]
    found = wm.evaluate(model, table, metric="exact-match")
    for row in found.scores:
        scores = [TRUTHS[row["metric"]](y, each, sample_weight=w) for each in constants]
        best = min if row["metric"] == "hamming-loss" else max
        assert row["baseline"] == pytest.approx(best(scores))
    assert found.baseline == found.scores[-1]["baseline"]


def test_rare_labels_get_balanced_weights_unless_the_metric_counts_errors():
    assert fitted().machine.class_weight is None
    dump("train", X, np.c_[Y[:, :2], X[:, 0] > 1.5])
    assert fitted().machine.class_weight == "balanced"
    assert fitted(metric="hamming-loss").machine.class_weight is None
    assert fitted(class_weight="none").machine.class_weight is None


def test_a_warning_names_a_label_and_not_its_column():
    dump("train", X, np.c_[Y[:, :2], np.arange(150) == 0])
    warnings = wm.train(wm.read_dataset("train"), {"probability": True}, folds=0).warnings
    assert "column '37'." in warnings[0]


def test_each_fold_gets_its_share_of_a_rare_label():
    y = np.c_[Y, np.arange(150) < 5]
    assert [y[test, -1].sum() for _, test in random_folds(rarest_labels(y), 5, 0)] == [1] * 5


def test_the_terminal_shows_the_commonest_of_many_labels():
    y = (np.random.default_rng(0).random((60, 40)) < np.linspace(0.05, 0.5, 40)) * 1
    y[0], y[:50, 39] = 1, 1
    dump("t", X[:60], y, np.arange(40).astype(str))
    assert run("train", "t", "--folds=0", "-o", "m").code == 0
    lines = run("evaluate", "m", "t", "--metric=exact-match").out.splitlines()
    assert lines[-1] == "and 10 more; --json has all"
    assert lines[-31].split()[0] == "39"


def test_convert_keeps_the_labels_both_ways():
    data = wm.read_dataset("train")
    assert "--task multi-label" in wm.convert_data("train", "t.csv")[-1]
    again = wm.read_dataset("t.csv", task="multi-label")
    assert (again.y.tolist(), again.schema.output_names) == (data.y.tolist(), NAMES.tolist())
    table = "x,a,b,z\n1,yes,yes,0.1\n0,no,no,0\n2,no,yes,0.3\n"
    write(Path("t.csv"), table)
    assert "0 is 'a', 1 is 'b'" in run("convert", "t.csv", "t", "--target=a", "--target=b").err
    assert load_svmlight_file("t", multilabel=True)[1] == [(0, 1), (), (1,)]
    assert (
        "a file for each --target" in run("convert", "t.csv", "u", "--target=x", "--target=z").err
    )


def test_an_estimator_of_an_indicator_matrix_lists_its_columns():
    svm = wm.SVC().fit(X, Y[:, :2])
    wm.save(svm, "m")
    dump_svmlight_file(X, Y[:, :2], "t", multilabel=True, zero_based=False)
    assert wm.evaluate(svm, "t", metric="exact-match").score == svm.score(X, Y[:, :2])
    assert wm.verify_file(svm, "t").optimal
    assert "Outputs: '0', '1'." in run("inspect", "m").out
    with pytest.raises(ValueError, match="For several labels or targets, fit one alone"):
        wm.plot_boundary(svm, X, ax=Figure().subplots())


def test_onnx_gives_the_indicator_matrix():
    from tests.onnx_runs import Export

    model = fitted()
    assert lists(Export(model).run(X[:100])[0]) == model.predict("train").tolist()
