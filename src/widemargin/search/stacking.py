"""Many sets of columns as one table: each set's columns become rows of their own in one matrix.

A table's setting up takes longer than the small fits of one set. So the sets are laid one under
another, padded with zero columns, which no built-in kernel notices. Each split then has its own
rows there for each set. Where a scaler or gamma depends on the split, each split has a copy too.
"""

import copy
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.metrics._scorer import _PassthroughScorer, _Scorer
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

from widemargin.core.arrays import Floats, Indices, Mask
from widemargin.estimators.table import Split
from widemargin.kernels.base import Kernel
from widemargin.kernels.records import KERNELS
from widemargin.search.faster import holds_our_svm
from widemargin.search.folds import CrossValidationContext
from widemargin.search.wrappers import innermost

# Unless they clip, these map each column on its own, by a straight line.
LINEAR_SCALERS = MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler


class ColumnScaling(NamedTuple):
    """What the scalers of one split make of X: at_reference + slopes * (X - reference)."""

    reference: Floats
    at_reference: Floats
    slopes: Floats

    @classmethod
    def of(cls, scalers: list[Any], X: Floats) -> "ColumnScaling":
        """Fit the scalers to X, and read their line off two points within its range."""
        lowest, highest = X.min(axis=0), X.max(axis=0)
        points = ends = np.array([lowest, np.where(highest > lowest, highest, lowest + 1)])
        for scaler in map(clone, scalers):
            X, points = scaler.fit_transform(X), scaler.transform(points)
        return cls(lowest, points[0], (points[1] - points[0]) / (ends[1] - ends[0]))

    def applied(self, block: Floats, columns: Indices) -> Floats:
        """`block` has shape (n_sets, n_rows, width), and `columns` (n_sets, width)."""
        reference, at_reference, slopes = (each[columns][:, None] for each in self)
        return np.asarray(at_reference + slopes * (block - reference))


def can_stack(context: CrossValidationContext) -> bool:
    """Whether stacked rows give the same scores. A scorer of the user's own may look at X."""
    estimator, X = context.estimator, context.X
    scalers, svm = _scalers_and_last(estimator)
    kernel = getattr(svm, "kernel", "linear")
    return (
        holds_our_svm(estimator)
        and not innermost(svm)[0]
        and all(type(each) in LINEAR_SCALERS and not getattr(each, "clip", 0) for each in scalers)
        and isinstance(kernel, str)
        and kernel in KERNELS
        and isinstance(X, np.ndarray)
        and X.dtype.kind in "biuf"
        and context.has_one_target
        and type(context.scorer) in (_PassthroughScorer, _Scorer)
    )


def _scalers_and_last(estimator: Any) -> tuple[list[Any], Any]:
    *scalers, last = (
        [step for _, step in estimator.steps] if type(estimator) is Pipeline else [estimator]
    )
    return scalers, last


class Stacker:
    """Turns sets of columns into the context of one cross-validation, for a context `can_stack`.

    Attributes
    ----------
    n_copies : int
        How many times each set's rows are in the stack: once, or once for each split.
    """

    def __init__(self, context: CrossValidationContext) -> None:
        self._context, (scalers, svm) = context, _scalers_and_last(context.estimator)
        self._svm, self._kernel = copy.copy(svm), KERNELS[getattr(svm, "kernel", "linear")]()
        has_gamma = "gamma" in self._kernel.parameters and svm.gamma in ("scale", "auto")
        self._gamma = svm.gamma if has_gamma else None
        if has_gamma:  # it differs among the sets, so it goes into their rows
            self._svm.gamma = 1.0
        with np.errstate(all="ignore"):
            training_rows = (context.X[split.train].astype(np.float64) for split in context.splits)
            self._scalings = (
                [ColumnScaling.of(scalers, X) for X in training_rows] if scalers else []
            )
        self.n_copies = len(context.splits) if scalers or self._gamma == "scale" else 1
        has_free_intercept = hasattr(svm, "kernel") and (is_classifier(svm) or is_regressor(svm))
        self._centres = self._kernel.allows_centring or (
            self._kernel.is_linear and has_free_intercept
        )

    def stacked(self, sets: list[Indices]) -> CrossValidationContext | None:
        """Its splits are those of the first set, then of the second, and so on.

        None if the columns have values that the SVM refuses: its error must name the caller's rows.
        """
        widths, n_rows = np.array([len(each) for each in sets]), self._context.n_rows
        is_real = np.arange(widths.max()) < widths[:, None]
        columns = np.full(is_real.shape, sets[0][0])
        columns[is_real] = np.concatenate(sets)
        block = self._context.X[:, columns].transpose(1, 0, 2).astype(np.float64, order="C")
        with np.errstate(all="ignore"):
            copies = [self._copy(block, columns, is_real, at) for at in range(self.n_copies)]
        X = np.stack(copies, axis=1).reshape(-1, widths.max())
        if not np.isfinite(X).all() or (self._kernel.needs_non_negative and X.min() < 0):
            return None
        y = self._context.y
        y = None if y is None else np.tile(np.ravel(y), len(sets) * self.n_copies)
        splits = []
        for number, (at, (train, test, _)) in product(
            range(len(sets)), enumerate(self._context.splits)
        ):
            first = (number * self.n_copies + at % self.n_copies) * n_rows
            splits.append(Split(train + first, test + first, y))
        return replace(self._context, estimator=self._svm, X=X, y=y, splits=splits)

    def _copy(self, block: Floats, columns: Indices, is_real: Mask, split: int) -> Floats:
        """The block as the SVM is to see it in one split. `is_real` is False on the padding."""
        if self._scalings:
            block = self._scalings[split].applied(block, columns)
        block = block * is_real[:, None]
        if self._gamma:
            train = block[:, self._context.splits[split].train] if self._gamma == "scale" else None
            block *= _factors_for_gamma(self._kernel, train, is_real)[:, None, None]
        # Each set has an offset of its own, which would cost the kernel values their digits.
        return block - block.mean(axis=1, keepdims=True) if self._centres else block


def _factors_for_gamma(kernel: Kernel, train: Floats | None, is_real: Mask) -> Floats:
    """For each set, the factor on its rows that makes gamma = 1 right.

    gamma is "scale" on the `train` rows, of shape (n_sets, n_rows, width); or without them, "auto".
    """
    spreads = widths = is_real.sum(axis=1)
    if train is not None:
        sizes = widths * train.shape[1]
        means = train.sum(axis=(1, 2)) / sizes
        deviations = (train - means[:, None, None]) * is_real[:, None]
        variances = np.einsum("ijk,ijk->i", deviations, deviations) / sizes
        spreads = widths * kernel.spread(means, variances)
    gammas = 1 / np.where(spreads > 0, spreads, 1)
    return np.asarray(gammas if kernel.measure.has_l1_norm else np.sqrt(gammas))
