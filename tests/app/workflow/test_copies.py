"""Copies of a row stay on one side of every split, and rows that only coincide do not."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

import widemargin as wm
from tests.tables import run
from tests.truth import DATA, needs_data
from widemargin.app.workflow import plan
from widemargin.app.workflow.annotations import Annotations
from widemargin.app.workflow.copies import find_copies
from widemargin.app.workflow.folds import split

N = 100
X, COINS = np.random.default_rng(0).normal(size=(N, 20)), np.arange(N) % 2
FOUR_TIMES = np.tile(np.arange(N), 4)
# It learns any labels by heart, so a leak shows as a score near 1.
PARROT = wm.SVC(C=100)


def table(X, y):
    return pd.DataFrame(X).add_prefix("x").assign(y=y)


def repeated(rows=FOUR_TIMES):
    return table(X[rows], COINS[rows])


def lookup(levels, n_rows, noise, seed=0):
    """Categories, and a label for each combination that no other combination tells of."""
    rng = np.random.default_rng(seed)
    codes = rng.integers(levels, size=(n_rows, len(levels)))
    labels = rng.permutation(np.arange(np.prod(levels)) % 2).reshape(levels)
    return codes, labels[tuple(codes.T)] ^ (rng.random(n_rows) < noise)


def ties_of(frame, **columns):
    return find_copies(wm.read_dataset(frame, **columns), None, "auto").ties


def assert_honest(data, estimator=PARROT, **options):
    assert wm.train(data, estimator, copies="apart", **options).evaluation.score > 0.85
    result = wm.train(data, estimator, **options)
    assert result.evaluation.score < 0.68
    return result


def test_the_score_and_its_spread_are_those_of_the_distinct_rows():
    result = assert_honest(wm.read_dataset(repeated()))
    assert len(result.evaluation.y) == 4 * N
    assert result.evaluation.spread == pytest.approx(0.5 / N**0.5, rel=0.25)
    assert "300 rows have the same features" in result.model.summary["split"]
    assert max(result.importance.values()) < 0.15


def test_no_column_is_blamed_for_what_the_copies_do():
    rows = np.tile(np.arange(45), 12)
    data = wm.read_dataset(table(np.round(1000 * X[rows, :5]), COINS[rows]))
    assert wm.train(data, copies="apart").warnings
    assert not wm.train(data).warnings


def test_an_oversampled_class():
    rows = np.r_[np.arange(15, N), np.random.default_rng(1).integers(15, size=N - 15)]
    assert_honest(wm.read_dataset(table(X[rows], rows < 15)))


def test_what_the_model_does_not_see_hides_no_copy():
    frame = repeated().assign(x1=np.where(FOUR_TIMES % 7, X[FOUR_TIMES, 1], np.nan))
    frame.insert(0, "id", np.arange(4 * N))
    frame.insert(0, "w", np.linspace(1, 2, 4 * N))
    frame.insert(0, "code", [f"k{k}z" for k in range(4 * N)])
    assert_honest(wm.read_dataset(frame, weight="w", use=["code"]))
    on_some = wm.SVC(C=100, kernel=wm.ColumnKernel("rbf", list(range(1, 21))))
    assert_honest(wm.read_dataset(frame, drop=["code"]), on_some)


def test_texts_with_the_same_words():
    words = np.random.default_rng(1).integers(3000, size=(N, 9))
    texts = [" ".join(f"w{k}x" for k in row) for row in words]
    texts += [spelt(text) for spelt in (str.upper, "{}!".format, " {}.".format) for text in texts]
    assert_honest(wm.read_dataset({"t": texts, "y": COINS[FOUR_TIMES]}, text=["t"]), None)


def test_sparse_rows_and_a_precomputed_kernel(tmp_path):
    sparse = (X * (np.random.default_rng(1).random(X.shape) < 0.4))[FOUR_TIMES]
    dump_svmlight_file(sparse, COINS[FOUR_TIMES], str(tmp_path / "s"), zero_based=False)
    assert_honest(wm.read_dataset(tmp_path / "s"))
    rows = FOUR_TIMES[FOUR_TIMES < 50]
    K = (X[rows] @ X[rows].T / 20 + 1) ** 3
    dump_svmlight_file(np.c_[1 : len(K) + 1, K], COINS[rows], str(tmp_path / "k"))
    assert_honest(wm.read_dataset(tmp_path / "k"))


def test_regression_and_one_class():
    noise = np.random.default_rng(1).normal(size=N)[FOUR_TIMES]
    assert_honest(wm.read_dataset(table(X[FOUR_TIMES], noise)), wm.SVR(C=100))
    once, often = (
        wm.train(wm.read_dataset(table(rows, 0), "y", task="one-class")).evaluation.score
        for rows in (X, X[FOUR_TIMES])
    )
    assert often == pytest.approx(once, abs=0.03)


@pytest.mark.parametrize("role", ["group", "time"])
def test_copies_that_span_groups_or_times(role):
    frame = repeated().assign(batch=np.arange(4 * N) // 20)
    data = wm.read_dataset(frame, "y", **{role: "batch"})
    assert wm.train(data, PARROT, copies="apart").evaluation.score > 0.85
    assert wm.train(data, PARROT).evaluation.score < 0.7


@pytest.mark.parametrize("seed", range(15))
def test_no_split_parts_copies_or_breaks_another_rule(seed):
    rng = np.random.default_rng(seed)
    ties = rng.integers(rng.integers(60, 400), size=300)
    classes, groups, times = ties % (1 + seed % 3), *rng.integers(12, size=(2, 300))
    for own in (None, None), (groups, None), (None, times), (groups, times):
        folds = split(classes, Annotations(*own), 2 + seed % 5, seed, ties)
        tested = np.concatenate([test for _, test in folds])
        assert len(set(tested)) == len(tested)
        assert len(tested) == 300 or own[0] is not None or own[1] is not None
        for train, test in folds:
            assert not set(ties[train]) & set(ties[test])
            assert own[0] is None or not set(groups[train]) & set(groups[test])
            assert own[1] is None or times[train].max() < times[test].min()


@pytest.mark.parametrize("most_rows", [10_000, 250])
def test_tuning_and_probabilities_are_not_fooled(most_rows, monkeypatch):
    monkeypatch.setattr(plan, "MAX_TUNING_ROWS", most_rows)
    data = wm.read_dataset(repeated())
    result = wm.train(data, wm.SVC(probability=True), tune=True, fixed=["gamma"], folds=0)
    assert result.search.best_score_ < 0.7
    assert np.abs(result.model.answers(data.X, True).scores - 0.5).mean() < 0.25


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize("form", ["words", "numbers", "one-hot"])
def test_a_table_of_few_combinations_scores_as_it_would_on_new_rows(form, noise):
    codes, y = lookup((2, 2, 3), 240, noise)
    features = {
        "words": np.char.add("v", codes.astype(str)),
        "numbers": 10.0**codes,
        "one-hot": np.hstack([np.eye(3)[column] for column in codes.T]),
    }[form]
    data = wm.read_dataset(table(features, y))
    result = wm.train(data, wm.SVC(C=100, probability=True))
    assert result.evaluation.score == pytest.approx(1 - noise, abs=0.05)
    assert "separate records" in result.model.summary["split"]
    sure = result.evaluation.answers.probabilities.max(axis=1).mean()
    assert sure == pytest.approx(1 - noise, abs=0.06)
    assert wm.train(data, PARROT, copies="together").evaluation.score < 0.7


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("levels", "n_rows"), [((4, 5, 6), 400), ((3,) * 6, 1500), ((40,), 600)])
def test_chance_explains_the_repeats_of_drawn_rows(levels, n_rows, seed):
    codes, y = lookup(levels, n_rows, 0, seed)
    assert ties_of(table(codes, y)) is None
    one_hot = np.hstack([np.eye(n)[column] for n, column in zip(levels, codes.T, strict=True)])
    assert ties_of(table(one_hot, y)) is None


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("levels", [(2,) * 10, (5,) * 5, (60, 50)])
def test_chance_does_not_explain_copies_of_coarse_rows(levels, seed):
    codes, y = lookup(levels, 150, 0, seed)
    rows = np.r_[:150, np.random.default_rng(seed).integers(150, size=150)]
    ties = ties_of(table(codes[rows], y[rows]))
    np.testing.assert_array_equal(ties, ties[rows])


def test_a_coarse_table_that_is_repeated_whole_is_split_by_its_original_rows():
    codes, y = lookup((4, 5), 200, 0.3)
    ties = ties_of(table(np.tile(codes, (3, 1)), np.tile(y, 3)))
    assert np.bincount(ties).tolist() == [3] * 200


def test_one_common_value_is_no_record_among_rows_that_are():
    ties = ties_of(pd.concat([repeated(), table(np.zeros((41, 20)), np.arange(41) % 2)]))
    assert np.bincount(np.bincount(ties)).tolist() == [0, 41, 0, 0, N]


def test_things_that_are_measured_again_later_are_not_copies():
    frame = table(X[FOUR_TIMES], np.random.default_rng(1).normal(size=4 * N)).assign(
        week=np.arange(4 * N) // N
    )
    assert ties_of(frame, target="y", time="week") is None
    assert ties_of(frame, target="y", drop=["week"]) is not None


@needs_data
def test_titanic_by_class_sex_and_age():
    frame = pd.read_csv(DATA / "titanic.csv", na_values="?")
    assert ties_of(frame[["pclass", "sex", "age", "survived"]]) is None


def test_a_test_file_with_copies_of_training_rows():
    frame = table(X, COINS)
    data = wm.read_dataset(frame)
    result = wm.train(data, PARROT, test=frame[60:])
    apart = wm.train(wm.read_dataset(frame[:60]), PARROT, test=frame[60:])
    assert result.evaluation.score == apart.evaluation.score < 0.7
    assert "fitted without 40 training rows" in result.notes[-1]
    assert wm.evaluate(result.model, frame).score == 1  # the saved model has every row
    larger = wm.train(wm.read_dataset(frame[:60]), PARROT, test=frame)
    assert (larger.evaluation.score, len(larger.evaluation.y)) == (apart.evaluation.score, 40)
    assert "says nothing of new rows" in wm.train(data, test=frame).warnings[0]
    codes, y = lookup((2, 2, 3), 240, 0)
    natural = table(codes, y)
    result = wm.train(wm.read_dataset(natural[:200]), PARROT, test=natural[200:])
    assert (result.evaluation.score, len(result.evaluation.y), result.warnings) == (1, 40, [])


def test_the_command_says_what_it_did_and_names_what_it_cannot(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    repeated().to_csv("t.csv", index=False)
    assert "stay on one side of every split" in run("train", "t.csv").out
    assert "separate records" in run("train", "t.csv", "--copies", "apart").out
    assert "auto, together, apart" in run("train", "t.csv", "--copies", "no").err
    rows = np.r_[:N, [0] * 5]
    table(X[rows], rows == 0).to_csv("t.csv", index=False)
    assert "all copies of one" in run("train", "t.csv").err
