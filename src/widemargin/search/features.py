"""The rows of some splits as their SVM sees them.

An SVM on its own sees the same features in every split. Inside a pipeline it sees other ones for
each training set, because the steps before it are fitted on that alone.
"""

import itertools
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.core.lazy import Memo
from widemargin.estimators.table import Split
from widemargin.search.folds import CrossValidationContext, Parameters
from widemargin.search.wrappers import FittedPreprocessing, innermost


class TableData(NamedTuple):
    """The fields of a `Table` that hold its data, and the steps that have made it, if any."""

    X: Any
    n_labelled: int
    sample_weight: Any
    splits: list[Split]
    preprocessing: FittedPreprocessing | None


class SharedFeatures:
    """The features of splits that all have the rows of `split`, or that need no preprocessing.

    The first of its `n_users` to ask, on any thread, makes them. They are kept in `memo`, with what
    the users' tables share, until the last `release`.
    """

    def __init__(self, context: CrossValidationContext, parameters: Parameters, split: int) -> None:
        self._context, self._parameters, self._split = context, parameters, split
        self.n_users, self.memo, self._releases = 0, Memo(), itertools.count(1)

    def for_splits(self, numbers: list[int]) -> TableData | None:
        """None if a table cannot take these features, or the parameters of the fit."""
        context = self._context
        if innermost(context.estimator)[0]:
            return self._preprocessed(numbers)
        if set(context.fit_params) - {"sample_weight"}:
            return None
        splits = [context.splits[number] for number in numbers]
        if context.return_train_score:
            splits = [Split(train, np.append(test, train), y) for train, test, y in splits]
        weights = context.fit_params.get("sample_weight")
        return TableData(context.X, context.n_rows, weights, splits, None)

    def _preprocessed(self, numbers: list[int]) -> TableData | None:
        """X has the training rows, and then the scored ones."""
        context, rows = self._context, self._context.splits[self._split].train
        preprocessing, X = self.memo.get("features", self._fit_and_transform)
        if X is None:
            return None
        train, scored = np.arange(len(rows)), np.arange(len(rows), X.shape[0])
        targets = [
            preprocessing.y if n == self._split else context.targets(n, rows) for n in numbers
        ]
        splits = [Split(train, scored, y) for y in targets]
        return TableData(X, len(rows), preprocessing.sample_weight, splits, preprocessing)

    def _fit_and_transform(self) -> tuple[FittedPreprocessing, Any]:
        context, split = self._context, self._split
        fitted = context.fit_preprocessing(self._parameters, split)
        scored = [rows for rows in context.scored_rows(split).values() if len(rows)]
        sides = (context.side(split, rows, {}) for rows in scored)
        parts = [fitted.X, *(fitted.transform(side.X) for side in sides)]
        has_same_rows = getattr(fitted.X, "shape", [None])[0] == len(context.splits[split].train)
        return fitted, _stacked(parts) if has_same_rows else None

    def release(self) -> None:
        if next(self._releases) == self.n_users:
            self.memo.clear()


def _stacked(parts: list[Any]) -> Any:
    """The rows of arrays, of sparse matrices or of pandas' frames. None for anything else."""
    if all(isinstance(part, np.ndarray) for part in parts):
        return np.concatenate(parts)
    if all(map(sp.issparse, parts)):
        return sp.vstack(parts, "csr")
    if all(hasattr(part, "iloc") for part in parts):
        return import_module("pandas").concat(parts)
    return None
