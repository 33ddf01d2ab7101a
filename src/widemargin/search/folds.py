"""The data of a search, split by split, and the scores of fitted models on it."""

import threading
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.model_selection._validation import _fit_and_score, _score
from sklearn.utils.metaestimators import _safe_split
from sklearn.utils.validation import _check_method_params

from widemargin.core.arrays import Array, Indices
from widemargin.operators.distance_cache import DistanceCache
from widemargin.search.wrappers import Prepared

Parameters: TypeAlias = dict[str, Any]
# One cell on one split, in the form that scikit-learn's own searches gather.
Result: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class SplitSide:
    """One side of a split. `params` is what its scorer gets, such as weights."""

    X: Any
    y: Any
    params: Parameters


@dataclass(frozen=True)
class CrossValidationContext:
    """What all cells of a search have in common. `scoring` is the user's name for `scorer`."""

    estimator: Any
    X: Any
    y: Any
    splits: list[tuple[Indices, Indices]]
    fit_params: Parameters
    score_params: Parameters
    scoring: Any
    scorer: Any
    error_score: Any
    scores_training: bool

    @property
    def has_plain_score(self) -> bool:
        """Whether the score is accuracy or R², which need no more than the predictions."""
        if not set(self.score_params) <= {"sample_weight"} or callable(self.scoring):
            return False
        if is_classifier(self.estimator):
            return self.scoring in (None, "accuracy")
        return is_regressor(self.estimator) and self.scoring in (None, "r2")

    def on_split(self, split: int) -> "CrossValidationContext":
        return replace(self, splits=[self.splits[split]])

    def with_parameters(self, parameters: Parameters) -> Any:
        return clone(self.estimator).set_params(**clone(parameters, safe=False))

    def rows(self, chosen: Indices, training: Indices, params: Parameters) -> SplitSide:
        X, y = _safe_split(self.estimator, self.X, self.y, chosen, training)
        return SplitSide(X, y, _check_method_params(self.X, params=params, indices=chosen))

    def prepared(self, parameters: Parameters, split: int) -> Prepared:
        training = self.splits[split][0]
        rows = self.rows(training, training, self.fit_params)
        return Prepared(self.with_parameters(parameters), rows.X, rows.y, rows.params)

    def ordinary_fit(self, parameters: Parameters, split: int) -> Result:
        """Exactly what `GridSearchCV` does for a cell, failures included."""
        train, test = self.splits[split]
        result: Result = _fit_and_score(
            clone(self.estimator),
            self.X,
            self.y,
            scorer=self.scorer,
            train=train,
            test=test,
            verbose=0,
            parameters=parameters,
            fit_params=self.fit_params,
            score_params=self.score_params,
            return_train_score=self.scores_training,
            return_times=True,
            error_score=self.error_score,
        )
        return result

    def score(self, model: Any, rows: SplitSide) -> Any:
        return _score(model, rows.X, rows.y, self.scorer, rows.params, self.error_score)

    def plain_score(self, predictions: Array, rows: SplitSide) -> float:
        """scikit-learn's own metrics spend longer on their checks than a small cell on its fit."""
        y, weights = np.asarray(rows.y).ravel(), rows.params.get("sample_weight")
        if is_classifier(self.estimator):
            return float(np.average(predictions == y, weights=weights))
        y = y.astype(np.float64)
        level = np.average(y, weights=weights)
        error, spread = (np.average((y - f) ** 2, weights=weights) for f in (predictions, level))
        if len(y) < 2:
            return np.nan
        return float(1 - error / spread) if spread else float(not error)


class Fold:
    """One split under one setting of the preprocessing. It is made when first entered, by any
    thread, and dropped when all of its `users` have left."""

    prepared: Prepared
    # The rows to score, each with their features.
    sides: dict[str, tuple[SplitSide, Any]]

    def __init__(self, context: CrossValidationContext, parameters: Parameters, split: int) -> None:
        self._context, self._parameters, self.split = context, parameters, split
        self.users, self._lock = 0, threading.Lock()
        self.measures: DistanceCache | None = None

    def enter(self, memory_for_measures: int) -> None:
        with self._lock:
            if hasattr(self, "sides"):
                return
            context, (train, test) = self._context, self._context.splits[self.split]
            self.prepared = context.prepared(self._parameters, self.split)
            sides = {
                "test_scores": test,
                **({"train_scores": train} if context.scores_training else {}),
            }
            rows = {
                name: context.rows(side, train, context.score_params)
                for name, side in sides.items()
            }
            self.measures = DistanceCache(memory_for_measures) if self.users > 1 else None
            self.sides = {name: (own, self.prepared.features(own.X)) for name, own in rows.items()}

    def leave(self) -> None:
        with self._lock:
            self.users -= 1
            if not self.users:
                for name in ("prepared", "sides", "measures"):
                    vars(self).pop(name, None)
