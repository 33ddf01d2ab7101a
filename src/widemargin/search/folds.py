"""The data of each cross-validation split, and the scores of fitted models on it."""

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
from widemargin.search.wrappers import FittedPreprocessing

Parameters: TypeAlias = dict[str, Any]
# One cell on one split, in the form that scikit-learn's own searches gather.
CellResult: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class SplitSide:
    """The training or the test rows of a split. `params` goes with them, such as weights."""

    X: Any
    y: Any
    params: Parameters


@dataclass(frozen=True)
class CrossValidationContext:
    """What all cells of a search have in common: the estimator, the data, the splits, the scorer.

    `scoring` is the parameter from which `scorer` was made. `splits` has each one's training and
    test rows.
    """

    estimator: Any
    X: Any
    y: Any
    splits: list[tuple[Indices, Indices]]
    fit_params: Parameters
    score_params: Parameters
    scoring: Any
    scorer: Any
    error_score: Any
    return_train_score: bool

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

    def side(self, chosen: Indices, training: Indices, params: Parameters) -> SplitSide:
        """The chosen rows. A precomputed kernel keeps only the columns of the `training` rows."""
        X, y = _safe_split(self.estimator, self.X, self.y, chosen, training)
        return SplitSide(X, y, _check_method_params(self.X, params=params, indices=chosen))

    def fit_preprocessing(self, parameters: Parameters, split: int) -> FittedPreprocessing:
        """The steps before the innermost estimator, fitted on a split's training rows alone."""
        training = self.splits[split][0]
        side = self.side(training, training, self.fit_params)
        return FittedPreprocessing(self.with_parameters(parameters), side.X, side.y, side.params)

    def ordinary_fit(self, parameters: Parameters, split: int) -> CellResult:
        """Exactly what `GridSearchCV` does for a cell, failures included."""
        train, test = self.splits[split]
        result: CellResult = _fit_and_score(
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
            return_train_score=self.return_train_score,
            return_times=True,
            error_score=self.error_score,
        )
        return result

    def score(self, model: Any, side: SplitSide) -> Any:
        return _score(model, side.X, side.y, self.scorer, side.params, self.error_score)

    def plain_score(self, predictions: Array, side: SplitSide) -> float:
        """Accuracy or R². scikit-learn's own checks take longer than a small cell's fit."""
        y, weights = np.asarray(side.y).ravel(), side.params.get("sample_weight")
        if is_classifier(self.estimator):
            return float(np.average(predictions == y, weights=weights))
        y = y.astype(np.float64)
        level = np.average(y, weights=weights)
        error, spread = (np.average((y - f) ** 2, weights=weights) for f in (predictions, level))
        if len(y) < 2:
            return np.nan
        return float(1 - error / spread) if spread else float(not error)


class Fold:
    """One split under one setting of the preprocessing, shared by the `n_users` paths that need it.

    The first of them to call `prepare`, on any thread, fills it. The last `release` empties it.

    Attributes
    ----------
    sides : dict
        For "test_scores", and "train_scores" if those are wanted: the rows, and their features
        after preprocessing.
    """

    preprocessing: FittedPreprocessing
    sides: dict[str, tuple[SplitSide, Any]]
    distance_cache: DistanceCache | None

    def __init__(self, context: CrossValidationContext, parameters: Parameters, split: int) -> None:
        self._context, self._parameters, self.split = context, parameters, split
        self.n_users, self._lock = 0, threading.Lock()

    def prepare(self, distance_cache_bytes: int) -> None:
        with self._lock:
            if hasattr(self, "sides"):
                return
            context, (train, test) = self._context, self._context.splits[self.split]
            self.preprocessing = context.fit_preprocessing(self._parameters, self.split)
            self.distance_cache = DistanceCache(distance_cache_bytes) if self.n_users > 1 else None
            sides = {"test_scores": context.side(test, train, context.score_params)}
            if context.return_train_score:
                sides["train_scores"] = context.side(train, train, context.score_params)
            features = self.preprocessing.transform
            self.sides = {name: (side, features(side.X)) for name, side in sides.items()}

    def release(self) -> None:
        with self._lock:
            self.n_users -= 1
            if not self.n_users:
                for name in ("preprocessing", "sides", "distance_cache"):
                    vars(self).pop(name, None)
