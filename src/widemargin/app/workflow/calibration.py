"""Fits a classifier's probabilities to decision values from folds that the caller has chosen."""

from itertools import combinations
from typing import Any

import numpy as np

from widemargin.core.arrays import Floats, Indices, Matrix
from widemargin.training.platt import fit_sigmoid

# By pair of classes, an array whose rows are f, whether the class is the pair's first, and weight.
PairValues = dict[tuple[int, int], Floats]


def pair_values(svm: Any, X: Matrix, y: Indices, weights: Floats | None) -> PairValues:
    """The decision values of held-out rows, in each pair of which their class is one."""
    f, weights = (
        svm._sign * svm._decision_values(X),
        np.ones(len(y)) if weights is None else weights,
    )
    return {
        (i, j): np.array([f[:, number], y == i, weights])[:, ((y == i) | (y == j)) & (weights > 0)]
        for number, (i, j) in enumerate(combinations(svm.classes_.tolist(), 2))
    }


def set_sigmoids(svm: Any, folds: list[PairValues]) -> None:
    """A pair of which no row was held out gets even odds."""
    sigmoids = []
    for pair in combinations(svm.classes_.tolist(), 2):
        values = np.hstack([np.empty((3, 0)), *(fold[pair] for fold in folds if pair in fold)])
        f, is_first, weights = values[:, np.argsort(-values[1], kind="stable")].copy()
        sigmoids.append(fit_sigmoid(f, int(is_first.sum()), weights) if len(f) else (0.0, 0.0))
    svm.probability = True
    svm.probA_, svm.probB_ = np.array(sigmoids).T.copy()
