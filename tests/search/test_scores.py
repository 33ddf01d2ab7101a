"""The common scores of many cells at once, against scikit-learn's scorers one cell at a time."""

import warnings
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import f1_score, get_scorer, make_scorer

import widemargin as wm
from widemargin.search.scores import Truth, common_score

AVERAGES = "", "_macro", "_micro", "_weighted"
OF_CLASSES = [
    "accuracy",
    "balanced_accuracy",
    "average_precision",
    "neg_log_loss",
    *(f"roc_auc{how}" for how in ("", "_ovr", "_ovr_weighted")),
    *(name + average for name in ("precision", "recall", "f1") for average in AVERAGES),
    make_scorer(f1_score, pos_label=0),
]
OF_NUMBERS = (
    "r2",
    *(f"neg_{n}_error" for n in ("mean_squared", "root_mean_squared", "mean_absolute")),
)


class Answering(BaseEstimator):
    """Its X is a range of rows, for which it has the answers."""

    def __init__(self, answers):
        self.answers = answers

    def predict(self, X):
        return self.answers.predict[X]


class Regressor(RegressorMixin, Answering):
    pass


class Classifier(ClassifierMixin, Answering):
    classes_ = property(lambda self: self.answers.classes)

    def decision_function(self, X):
        return self.answers.decision_function[X]

    def predict_proba(self, X):
        return self.answers.predict_proba[X]


def random_classifier(rng, n_rows, n_classes):
    """Its values are few, so that many are tied."""
    odds = rng.integers(1, 4, size=(n_rows, n_classes)) + 0.0
    answers = SimpleNamespace(
        classes=np.arange(n_classes),
        predict=odds.argmax(axis=1),
        predict_proba=odds / odds.sum(axis=1, keepdims=True),
        decision_function=odds[:, 1] - odds[:, 0] if n_classes == 2 else odds,
    )
    return Classifier(answers)


def scikit_learns_score(scorer, model, rows, y, weights):
    """NaN if it warns or raises."""
    try:
        with warnings.catch_warnings(action="error"):
            return scorer(model, rows, y[rows], sample_weight=weights[rows])
    except (ValueError, IndexError, ZeroDivisionError, Warning):  # by its version
        return np.nan


def assert_agreement(scoring, svm, models, y, classes, rng):
    """Return how many scores were computed at once."""
    scorer, sizes = get_scorer(scoring), [1, 2, 4, 13, 40]
    weights = rng.choice([0, 0.5, 1, 3], len(y)) if rng.random() < 0.5 else np.ones(len(y))
    score, segments = common_score(scorer, svm), np.split(np.arange(60), np.cumsum(sizes)[:-1])
    answers = np.array([getattr(model, score.method)(slice(None)) for model in models])
    ours = score(Truth.of(y, weights, sizes, classes), answers)
    theirs = [
        [scikit_learns_score(scorer, m, rows, y, weights) for rows in segments] for m in models
    ]
    is_known = ~np.isnan(ours)
    np.testing.assert_allclose(ours[is_known], np.array(theirs)[is_known], atol=1e-12)
    return is_known.sum()


@pytest.mark.parametrize("scoring", OF_CLASSES, ids=str)
def test_scores_of_classes(scoring):
    n_known = 0
    for seed in range(6):
        rng, n_classes = np.random.default_rng(seed), 2 + seed % 2
        models = [random_classifier(rng, 60, n_classes) for _ in range(2)]
        y, svm = rng.integers(n_classes, size=60), wm.SVC(probability=True)
        n_known += assert_agreement(scoring, svm, models, y, np.arange(n_classes), rng)
    assert n_known >= 12


@pytest.mark.parametrize("scoring", OF_NUMBERS)
@pytest.mark.parametrize("seed", range(4))
def test_scores_of_numbers(scoring, seed):
    rng = np.random.default_rng(seed)
    models = [Regressor(SimpleNamespace(predict=rng.normal(size=60))) for _ in range(2)]
    y = rng.choice([0.1, 0.7, 3], 60)
    assert assert_agreement(scoring, wm.SVR(), models, y, None, rng) >= 4


def test_a_label_that_is_no_class_is_left_to_the_scorer():
    assert Truth.of([0, 1, 2], None, [3], np.arange(2)) is None
