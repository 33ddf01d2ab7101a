"""Prediction: f(x) = sum_j weights[j] K(x, z_j) + b, for all of a model's outputs in one pass."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.core.arrays import Floats, Indices, Mask, Matrix
from widemargin.core.jit import compiled
from widemargin.kernels.called import KernelFunction, kernel_blocks
from widemargin.kernels.computed import usable_points
from widemargin.kernels.definitions import Kernel
from widemargin.kernels.evaluator import Evaluator, weight_matrix
from widemargin.kernels.linear import project
from widemargin.kernels.operator import ALIGNED_ERROR_FACTOR, RANDOM_ERROR_FACTOR
from widemargin.kernels.points import Points, Precision
from widemargin.kernels.rows import Layout, Rows
from widemargin.kernels.statistics import first_copies

# Rows are predicted in batches of about this many entries, in and out, to bound the memory.
ENTRIES_PER_BATCH = 2**21
# With fewer support vectors than this, float32 would save too little to be worth its error.
FEWEST_FOR_SINGLE = 256
# Float32 is tried first unless its estimated error is typically this many times the tolerance.
HOPELESS_ERROR = 30


class Expansion(ABC):
    """`weights` is a SciPy CSC matrix, with a row per support vector and a column per output."""

    def __init__(self, weights: Any, intercepts: Floats) -> None:
        self._weights, self._intercepts = weights, intercepts

    def batches(self, X: Any, height: int, threads: int) -> Iterator[Floats]:
        """f for consecutive batches of X's rows."""
        step = max(256, ENTRIES_PER_BATCH // (self._entries_per_row(X) + len(self._intercepts)))
        for first in range(0, height, step):
            values = self._values(X, slice(first, min(first + step, height)), threads)
            if not np.isfinite(values.sum()) and not np.isfinite(values).all():
                row = first + np.argwhere(~np.isfinite(values))[0, 0]
                raise ValueError(
                    f"The kernel overflows on row {row} of X. Scale it like the training data."
                )
            yield values

    def _entries_per_row(self, X: Any) -> int:
        return int(self._weights.shape[0])

    @abstractmethod
    def _values(self, X: Any, batch: slice, threads: int) -> Floats: ...


class PrecomputedExpansion(Expansion):
    def __init__(self, support: Indices, weights: Any, intercepts: Floats) -> None:
        super().__init__(weights, intercepts)
        self._support = support

    def _values(self, X: Floats, batch: slice, threads: int) -> Floats:
        return np.asarray(X[batch][:, self._support] @ self._weights + self._intercepts, order="C")


class CalledExpansion(Expansion):
    def __init__(
        self, function: KernelFunction, samples: Any, weights: Any, intercepts: Floats
    ) -> None:
        super().__init__(weights, intercepts)
        self._function, self._samples = function, samples

    def _values(self, X: Any, batch: slice, threads: int) -> Floats:
        rows, columns = np.arange(batch.start, batch.stop), np.arange(self._weights.shape[0])
        values = np.tile(self._intercepts, (len(rows), 1))
        for span, block in kernel_blocks(self._function, X, rows, self._samples, columns):
            values[span] += block @ self._weights
        return values


class LinearExpansion(Expansion):
    """f(x) = w.x + b. Here `weights` has a row per feature."""

    def _entries_per_row(self, X: Matrix) -> int:
        return int(X.size // X.shape[0])

    def _values(self, X: Matrix, batch: slice, threads: int) -> Floats:
        if sp.issparse(X):
            products = X[batch] @ self._weights
            products = products.toarray() if sp.issparse(products) else products
            return np.asarray(products + self._intercepts, order="C")
        rows = Layout(sparse=False).rows(X[batch])
        directions = self._weights.T.toarray() if sp.issparse(self._weights) else self._weights.T
        products = [project(rows, direction, threads) for direction in directions]
        return np.column_stack(products) + self._intercepts


class ComputedExpansion(Expansion):
    """A built-in kernel. Each value is within `tol` of the float64 one, and has its sign.

    A row starts at the model's cheapest precision, and moves up while its error estimate exceeds
    `tol` or one of its values. So its result depends on the model and on itself alone.
    """

    def __init__(
        self, kernel: Kernel, vectors: Matrix, weights: Any, intercepts: Floats, tol: float
    ) -> None:
        self._layout, self._tol = Layout.suiting(vectors), tol
        rows, weights = _without_copies(self._layout.rows(vectors), weights)
        super().__init__(weights, intercepts)
        lowest = Precision.SINGLE if rows.height >= FEWEST_FOR_SINGLE else Precision.DOUBLE
        self._first = _Level(usable_points(kernel, rows, lowest, 1), weights, tol)
        if self._first.typical_error > HOPELESS_ERROR * tol:
            self._first = self._first.finer() or self._first

    def _entries_per_row(self, X: Matrix) -> int:
        return int(X.size // X.shape[0] if self._layout.sparse else X.shape[1])

    def _values(self, X: Matrix, batch: slice, threads: int) -> Floats:
        whole = batch.stop - batch.start == X.shape[0]
        rows, level = self._layout.rows(X if whole else X[batch], threads), self._first
        values, doubtful = level.evaluate(rows, self._intercepts, threads)
        again = np.flatnonzero(doubtful)
        while len(again) and (finer := level.finer()):
            level = finer
            values[again], doubtful = level.evaluate(rows.take(again), self._intercepts, threads)
            again = again[doubtful]
        return values


class _Level:
    """The support vectors at one precision."""

    def __init__(self, points: Points, weights: Any, tol: float) -> None:
        self._points, self._matrix, self._tol = points, weights, tol
        self._evaluator, self._all = Evaluator(points), np.arange(points.rows.height)
        self._weights, self._finer = weight_matrix(weights), None
        terms = np.abs(weights.data) * points.column_error(weights.indices)
        outputs = np.repeat(np.arange(weights.shape[1]), np.diff(weights.indptr))
        squares, sizes = (np.bincount(outputs, t, weights.shape[1]) for t in (terms**2, terms))
        self._growth = RANDOM_ERROR_FACTOR * np.sqrt(squares) + ALIGNED_ERROR_FACTOR * sizes
        typical_row = points.row_error(self._all).sum() / max(len(self._all), 1)
        self.typical_error = typical_row * self._growth.max()
        self._is_local = points.form.kernel.is_distance and self.typical_error > tol / 10
        if self._is_local:
            self._weights = self._weights.and_output(_largest_squares(weights))

    def finer(self) -> "_Level | None":
        if self._finer is None and (form := self._points.form.finer()):
            self._finer = _Level(form.points(self._points.source), self._matrix, self._tol)
        return self._finer

    def evaluate(self, rows: Rows, intercepts: Floats, threads: int) -> tuple[Floats, Mask]:
        """f, and the rows for which this precision is not enough."""
        points = self._points.form.points(rows, threads)
        sides = points.side(np.arange(rows.height)), self._points.side(self._all)
        products = self._evaluator.products(*sides, self._weights, threads)
        # With K in [0, 1], sum(a^2 K) bounds sum((a K)^2): only nearby support vectors add error.
        local = RANDOM_ERROR_FACTOR + ALIGNED_ERROR_FACTOR * len(self._all) ** 0.5
        estimate = _ErrorEstimate(points.row_error(slice(None)), self._growth, local)
        doubtful = np.empty(rows.height, np.bool_)
        _finish(products, intercepts, estimate, self._tol, doubtful)
        return np.ascontiguousarray(products[:, : len(intercepts)]), doubtful


class _ErrorEstimate(NamedTuple):
    """by_row[i] * min(by_output[k], local_factor * sqrt(the extra output, if there is one))."""

    by_row: Floats
    by_output: Floats
    local_factor: float


@compiled
def _finish(
    products: Floats, intercepts: Floats, estimate: _ErrorEstimate, tol: float, doubtful: Mask
) -> None:
    """Add the intercepts, and flag the rows that might be off by `tol` or in sign."""
    for row in range(len(products)):
        values, cap, sure = products[row], np.inf, True
        if len(values) > len(intercepts):
            cap = estimate.local_factor * math.sqrt(abs(values[-1]))
        for output in range(len(intercepts)):
            values[output] += intercepts[output]
            error = estimate.by_row[row] * min(estimate.by_output[output], cap)
            sure &= (error <= tol) & (error <= abs(values[output])) & (abs(values[output]) < np.inf)
        doubtful[row] = not sure


def _largest_squares(weights: Any) -> Floats:
    squares = np.zeros(weights.shape[0])
    np.maximum.at(squares, weights.indices, weights.data**2)
    return squares


def _without_copies(rows: Rows, weights: Any) -> tuple[Rows, Any]:
    """Equal support vectors become one. That is faster, and their errors would not cancel."""
    first = first_copies(rows, np.zeros(rows.height), 1)
    distinct, merged = np.unique(first, return_inverse=True)
    if len(distinct) == rows.height:
        return rows, weights
    arrays = weights.data.copy(), merged[weights.indices], weights.indptr.copy()
    weights = sp.csc_array(arrays, (len(distinct), weights.shape[1]))
    weights.sum_duplicates()
    return rows.take(distinct), weights
