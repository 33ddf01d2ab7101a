"""The data of each cross-validation split, and the scores of fitted models on it."""

import threading
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.model_selection._validation import _fit_and_score, _score
from sklearn.utils import _safe_indexing
from sklearn.utils.metaestimators import _safe_split
from sklearn.utils.validation import _check_method_params, _num_samples

from widemargin.core.arrays import Indices
from widemargin.core.dask_rows import in_memory, is_dask_collection
from widemargin.core.lazy import cached_property
from widemargin.search.responses import (
    Responses,
    StandIn,
    accuracy_or_r2,
    is_accuracy_or_r2,
    needs_only_responses,
)
from widemargin.search.wrappers import FittedPreprocessing

Parameters: TypeAlias = dict[str, Any]
# One cell on one split, in the form that scikit-learn's own searches gather.
CellResult: TypeAlias = dict[str, Any]


class Split(NamedTuple):
    """The training and the test rows, and the targets of all rows: a permutation has its own."""

    train: Indices
    test: Indices
    y: Any


def arguments_in_memory(X: Any, y: Any, params: Parameters) -> tuple[Any, Any, Parameters]:
    """X, y and the `params` that have a value for each row, as `in_memory` gives them."""
    names = [
        name
        for name, value in params.items()
        if is_dask_collection(value) or name.endswith(("groups", "sample_weight"))
    ]
    X, y, *values = in_memory(X, y, *map(params.get, names))
    return X, y, params | dict(zip(names, values, strict=True))


def splits_of(splitter: Any, X: Any, y: Any, **params: Any) -> Iterator[Split]:
    """The splitter's rows as positions that are in range, even if it gives masks or lists."""
    rows = np.arange(_num_samples(X))
    return (Split(rows[train], rows[test], y) for train, test in splitter.split(X, y, **params))


@dataclass(frozen=True)
class SplitSide:
    """The training or the test rows of a split. `params` goes with them, such as weights."""

    X: Any
    y: Any
    params: Parameters


@dataclass(frozen=True)
class CrossValidationContext:
    """What all cells of a search have in common: estimator, data, splits and scorer."""

    estimator: Any
    X: Any
    y: Any
    splits: list[Split]
    fit_params: Parameters
    score_params: Parameters
    scorer: Any
    error_score: Any
    return_train_score: bool

    def on_split(self, split: int) -> "CrossValidationContext":
        return replace(self, splits=[self.splits[split]])

    def with_parameters(self, parameters: Parameters) -> Any:
        return clone(self.estimator).set_params(**clone(parameters, safe=False))

    def side(self, split: int, chosen: Indices, params: Parameters) -> SplitSide:
        """The chosen rows. A precomputed kernel keeps only the columns of the training rows."""
        train, _, y = self.splits[split]
        X, y = _safe_split(self.estimator, self.X, y, chosen, train)
        return SplitSide(X, y, _check_method_params(self.X, params=params, indices=chosen))

    def scored_rows(self, split: int) -> dict[str, Indices]:
        """The rows behind "test_scores", and behind "train_scores" if those are wanted."""
        train, test, _ = self.splits[split]
        return {"test_scores": test} | ({"train_scores": train} if self.return_train_score else {})

    def fit_preprocessing(self, parameters: Parameters, split: int) -> FittedPreprocessing:
        """The steps before the innermost estimator, fitted on a split's training rows alone."""
        side = self.side(split, self.splits[split].train, self.fit_params)
        return FittedPreprocessing(self.with_parameters(parameters), side.X, side.y, side.params)

    def ordinary_fit(self, parameters: Parameters, split: int, **for_callbacks: Any) -> CellResult:
        """Exactly what `GridSearchCV` does for a cell, failures included."""
        train, test, y = self.splits[split]
        result: CellResult = _fit_and_score(
            clone(self.estimator),
            self.X,
            y,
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
            **for_callbacks,
        )
        return result

    def score(self, model: Any, side: SplitSide) -> Any:
        return _score(model, side.X, side.y, self.scorer, side.params, self.error_score)

    @cached_property
    def scorer_needs_models(self) -> bool:
        """Whether the scorer asks for more than predictions and decision values."""
        return not needs_only_responses(self.scorer, self.estimator, self.score_params)

    @cached_property
    def _has_plain_score(self) -> bool:
        return is_accuracy_or_r2(self.scorer, self.estimator, self.score_params)

    @cached_property
    def n_classes(self) -> int:
        """1 for an estimator without classes."""
        return len(set(np.ravel(self.y).tolist())) if is_classifier(self.estimator) else 1

    def targets(self, split: int, rows: Indices) -> Any:
        y = self.splits[split].y
        return None if y is None else y[rows] if type(y) is np.ndarray else _safe_indexing(y, rows)

    def score_responses(self, responses: Responses, split: int, rows: Indices) -> Any:
        """The score of a model whose responses on these rows of a split are known."""
        y, params = self.targets(split, rows), self.score_params
        params = params and _check_method_params(self.X, params=params, indices=rows)
        if not self._has_plain_score:
            return self.score(StandIn(self.estimator, responses), SplitSide(None, y, params))
        return accuracy_or_r2(responses, y, params.get("sample_weight"))


class Fold:
    """One split under one setting of the preprocessing, shared by the `n_users` paths that need it.

    The first of them to call `prepare`, on any thread, fills it. The last `release` empties it.

    Attributes
    ----------
    sides : dict
        For "test_scores", and "train_scores" if those are wanted: the rows.
    """

    preprocessing: FittedPreprocessing
    sides: dict[str, SplitSide]

    def __init__(self, context: CrossValidationContext, parameters: Parameters, split: int) -> None:
        self._context, self._parameters, self.split = context, parameters, split
        self.n_users, self._lock = 0, threading.Lock()

    def prepare(self) -> None:
        with self._lock:
            if hasattr(self, "sides"):
                return
            context, split = self._context, self.split
            self.preprocessing = context.fit_preprocessing(self._parameters, split)
            rows = context.scored_rows(split)
            self.sides = {
                name: context.side(split, rows[name], context.score_params) for name in rows
            }

    def release(self) -> None:
        with self._lock:
            self.n_users -= 1
            if not self.n_users:
                for name in ("preprocessing", "sides"):
                    vars(self).pop(name, None)
