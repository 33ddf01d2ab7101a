"""Scores from a model's decision values on some rows, with no fitted estimator."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, is_classifier, is_regressor
from sklearn.metrics import accuracy_score, r2_score
from sklearn.metrics._scorer import _MultimetricScorer, _PassthroughScorer, _Scorer
from sklearn.utils import get_tags

from widemargin.core.arrays import Array, Floats
from widemargin.prediction.voting import most_voted, one_vs_rest

RESPONSE_METHODS = "predict", "decision_function"


class Responses(NamedTuple):
    """What a fitted SVM would answer for some rows.

    Attributes
    ----------
    svm : estimator
        It has the parameters, and `classes_` if it is a classifier.
    f : (n_rows, n_outputs)
        The decision values, with scikit-learn's signs.
    """

    svm: Any
    f: Floats
    predictions: Array

    @classmethod
    def of(cls, svm: Any, f: Floats, to_targets: Callable[[Array], Array]) -> "Responses":
        """`to_targets` undoes any transformation of regression targets."""
        if not is_classifier(svm):
            is_inlier = np.where(f[:, 0] >= 0, 1, -1)
            return cls(svm, f, to_targets(f[:, 0]) if is_regressor(svm) else is_inlier)
        n_classes = len(svm.classes_)
        f = svm._sign * f
        if svm.break_ties and n_classes > 2:
            return cls(svm, f, svm.classes_[one_vs_rest(f, n_classes).argmax(axis=1)])
        return cls(svm, f, svm.classes_[most_voted(f, n_classes)])

    def on_rows(self, rows: slice) -> "Responses":
        return Responses(self.svm, self.f[rows], self.predictions[rows])

    def decision_values(self) -> Floats:
        """As `decision_function` gives them."""
        if self.f.shape[1] == 1:
            return self.f[:, 0]
        if self.svm.decision_function_shape == "ovo":
            return self.f
        return one_vs_rest(self.f, len(self.svm.classes_))


class StandIn(BaseEstimator):  # type: ignore[misc]
    """Takes a fitted estimator's place before a scorer, and answers whatever X it is given."""

    def __init__(self, estimator: Any, responses: Responses) -> None:
        self.estimator, self.responses = estimator, responses

    def __sklearn_tags__(self) -> Any:
        return get_tags(self.estimator)

    @property
    def classes_(self) -> Array:
        return np.asarray(self.responses.svm.classes_)

    def predict(self, X: None) -> Array:
        return self.responses.predictions

    def decision_function(self, X: None) -> Floats:
        return self.responses.decision_values()

    def score(self, X: None, y: Any, sample_weight: Any = None) -> float:
        return accuracy_or_r2(self.responses, y, sample_weight)


def needs_only_responses(scorer: Any, estimator: Any, params: dict[str, Any]) -> bool:
    """Whether this is one of scikit-learn's own scorers, and a `StandIn` can answer it."""
    if type(scorer) is _MultimetricScorer:
        return all(
            needs_only_responses(each, estimator, params) for each in scorer._scorers.values()
        )
    if type(scorer) is not _Scorer:
        return is_accuracy_or_r2(scorer, estimator, params)
    wanted = scorer._response_method
    names = [wanted] if isinstance(wanted, str) else wanted
    return next((name for name in names if hasattr(estimator, name)), None) in RESPONSE_METHODS


def is_accuracy_or_r2(scorer: Any, estimator: Any, params: dict[str, Any]) -> bool:
    """Whether the score is the estimator's own: accuracy for classes, and R² for regression."""
    if not (is_classifier(estimator) or is_regressor(estimator)) or set(params) - {"sample_weight"}:
        return False
    if type(scorer) is not _Scorer:
        return type(scorer) is _PassthroughScorer
    metric = accuracy_score if is_classifier(estimator) else r2_score
    how = scorer._score_func, scorer._sign, scorer._kwargs, scorer._response_method
    return bool(how == (metric, 1, {}, "predict"))


def accuracy_or_r2(responses: Responses, y: Any, weights: Any) -> float:
    """scikit-learn's own checks take longer than a small fit."""
    y, predictions = np.asarray(y).ravel(), responses.predictions.ravel()
    if hasattr(responses.svm, "classes_"):
        if weights is None:
            return int(np.count_nonzero(predictions == y)) / len(y)
        return float(np.average(predictions == y, weights=weights))
    if len(y) < 2:
        return float(r2_score(y, predictions))  # NaN, with its warning
    y = y.astype(np.float64)
    level = np.average(y, weights=weights)
    error, spread = (np.average((y - f) ** 2, weights=weights) for f in (predictions, level))
    return float(1 - error / spread) if spread else float(not error)
