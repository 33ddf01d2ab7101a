"""Prediction with a built-in kernel, each row at the cheapest precision that is enough for it.

Which precision that is depends on the model and the row alone, never on the rest of the batch.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.core.arrays import Floats, Indices, Mask, Matrix
from widemargin.core.jit import compiled
from widemargin.data.rows import RowFormat, Rows
from widemargin.data.statistics import first_duplicates
from widemargin.kernels.evaluator import Evaluator, weight_matrix
from widemargin.kernels.precision import Precision, PreparedRows
from widemargin.kernels.records import Kernel
from widemargin.kernels.tiles.sweep import Weights
from widemargin.operators.base import ALIGNED_ERROR_FACTOR, RANDOM_ERROR_FACTOR
from widemargin.operators.computed import usable_points
from widemargin.prediction.expansion import Expansion, refuse_overflow
from widemargin.prediction.integers import Grid, integers_pay

# With fewer support vectors than this, anything under float64 saves too little for its error.
FEWEST_FOR_SINGLE = 256
# Values start in float32 unless its estimated error is typically this many times the tolerance.
HOPELESS_ERROR = 30
# A precision can screen signs while its estimated error is under this share of the margin.
SCREENING_ERROR = 0.5


class AdaptiveExpansion(Expansion):
    """Each value is within `tol` of the float64 one, and has its sign."""

    def __init__(
        self,
        kernel: Kernel,
        vectors: Matrix,
        weights: Any,
        intercepts: Floats,
        tol: float,
        threads: int,
    ) -> None:
        self._kernel, self._row_format, self._tol = kernel, RowFormat.suiting(vectors), tol
        self._threads = threads
        self._vectors, weights = _without_copies(
            self._row_format.rows(vectors, threads), weights, threads
        )
        super().__init__(weights, intercepts)

    @cached_property
    def _lowest(self) -> "_Level":
        lowest = (
            Precision.SINGLE if self._vectors.n_samples >= FEWEST_FOR_SINGLE else Precision.DOUBLE
        )
        points = usable_points(self._kernel, self._vectors, lowest, self._threads)
        return _Level(points, self._weights, self._intercepts, self._threads)

    @cached_property
    def _screen(self) -> "_IntegerLevel | _Level | None":
        if self._vectors.n_samples < FEWEST_FOR_SINGLE:
            return None
        if integers_pay(self._kernel, self._vectors):
            grid = Grid(self._kernel, self._vectors, self._threads)
            growth = _integer_growth(self._weights)
            if grid.error * growth.max() < SCREENING_ERROR:
                return _IntegerLevel(
                    grid, self._vectors, self._weights, self._intercepts, self._threads
                )
        return self._lowest if self._lowest.typical_error < SCREENING_ERROR else None

    def decide(self, X: Matrix, rule: Callable[[Floats], Indices], threads: int) -> Indices:
        if self._screen is None:
            return super().decide(X, rule, threads)
        answers = np.empty(X.shape[0], np.intp)
        for batch in self._slices(X):
            rows = self._rows(X, batch, threads)
            answers[batch] = rule(self._screen.signs(rows, threads))
            again = np.flatnonzero(answers[batch] < 0)
            if len(again):
                values = self._refined(rows.take(again), threads)
                refuse_overflow(values, batch.start + again)
                answers[batch.start + again] = rule(values)
        return answers

    def _entries_per_row(self, X: Matrix) -> int:
        return int(X.size // X.shape[0] if self._row_format.sparse else X.shape[1])

    def _rows(self, X: Matrix, batch: slice, threads: int) -> Rows:
        return self._row_format.rows(
            X if batch.stop - batch.start == X.shape[0] else X[batch], threads
        )

    def _values(self, X: Matrix, batch: slice, threads: int) -> Floats:
        return self._refined(self._rows(X, batch, threads), threads)

    def _refined(self, rows: Rows, threads: int) -> Floats:
        """A row moves up in precision while its error may exceed `tol` or one of its values."""
        level = self._lowest
        if level.typical_error > HOPELESS_ERROR * self._tol:
            level = level.at_higher_precision or level
        values, doubtful = level.values(rows, self._tol, threads)
        again = np.flatnonzero(doubtful)
        while len(again) and level.at_higher_precision:
            level = level.at_higher_precision
            values[again], doubtful = level.values(rows.take(again), self._tol, threads)
            again = again[doubtful]
        return values


class _Level:
    """The support vectors at one floating-point precision."""

    def __init__(
        self, points: PreparedRows, weights: Any, intercepts: Floats, threads: int
    ) -> None:
        self._points, self._matrix, self._intercepts = points, weights, intercepts
        self._evaluator, self._threads = Evaluator(points.plan.formula(), points.rows), threads
        self._all, self._weights = np.arange(points.rows.n_samples), weight_matrix(weights)
        self._growth = _growth(weights, points.column_error(weights.indices))[0]
        typical_row = points.row_error(self._all).sum() / max(len(self._all), 1)
        self.typical_error = float(typical_row * self._growth.max())

    @cached_property
    def at_higher_precision(self) -> "_Level | None":
        plan = self._points.plan.at_higher_precision()
        if plan is None:
            return None
        points = plan.points(self._points.source, self._threads)
        return _Level(points, self._matrix, self._intercepts, self._threads)

    @cached_property
    def _weights_and_squares(self) -> Weights:
        """With K in [0, 1], sum(a^2 K) bounds sum((a K)^2): only nearby vectors add error."""
        squares = np.zeros(len(self._all))
        np.maximum.at(squares, self._matrix.indices, self._matrix.data**2)
        return self._weights.and_output(squares)

    def values(self, rows: Rows, tol: float, threads: int) -> tuple[Floats, Mask]:
        """f, and the rows for which this precision is not enough."""
        local = self._points.plan.kernel.is_distance and self.typical_error > tol / 4
        products, errors = self._products(rows, local, threads)
        doubtful = np.empty(rows.n_samples, np.bool_)
        _finish(products, self._intercepts, errors, tol, doubtful)
        return np.ascontiguousarray(products[:, : len(self._intercepts)]), doubtful

    def signs(self, rows: Rows, threads: int) -> Floats:
        products, errors = self._products(rows, False, threads)
        _keep_sure_signs(products, self._intercepts, errors.by_row, errors.by_output)
        return products

    def _products(self, rows: Rows, local: bool, threads: int) -> tuple[Floats, "_Errors"]:
        points = self._points.plan.points(rows, threads)
        sides = points.side(np.arange(rows.n_samples)), self._points.side(self._all)
        weights = self._weights_and_squares if local else self._weights
        local_factor = RANDOM_ERROR_FACTOR + ALIGNED_ERROR_FACTOR * len(self._all) ** 0.5
        errors = _Errors(points.row_error(slice(None)), self._growth, local_factor)
        return self._evaluator.products(*sides, weights, threads), errors


class _IntegerLevel:
    """The support vectors as 16-bit integers."""

    def __init__(
        self, grid: Grid, vectors: Rows, weights: Any, intercepts: Floats, threads: int
    ) -> None:
        self._grid, self._vectors = grid, grid.place(vectors, threads)[0]
        self._evaluator = Evaluator(grid.formula, self._vectors.rows)
        self._weights, self._intercepts = weight_matrix(weights), intercepts
        self._growth = _integer_growth(weights)

    def signs(self, rows: Rows, threads: int) -> Floats:
        side, row_errors = self._grid.place(rows, threads)
        products = self._evaluator.products(side, self._vectors, self._weights, threads)
        _keep_sure_signs(products, self._intercepts, row_errors, self._growth)
        return products


def _growth(weights: Any, column_errors: Floats | float) -> tuple[Floats, Floats]:
    """`operator.error_growth` of each output's terms, and their 1-norm."""
    terms, count = np.abs(weights.data) * column_errors, weights.shape[1]
    outputs = np.repeat(np.arange(count), np.diff(weights.indptr))
    squares, sizes = (np.bincount(outputs, v, count).astype(np.float64) for v in (terms**2, terms))
    return RANDOM_ERROR_FACTOR * np.sqrt(squares) + ALIGNED_ERROR_FACTOR * sizes, sizes


def _integer_growth(weights: Any) -> Floats:
    """Rounding the row itself moves all its terms together, by the slope of f. That is at most
    |w| sqrt(2 gamma), and a classifier has |w|^2 <= sum(|a|)."""
    growth, sizes = _growth(weights, 1.0)
    return np.asarray(growth + 4 * np.minimum(sizes, np.sqrt(sizes)))


@compiled
def _keep_sure_signs(
    products: Floats, intercepts: Floats, by_row: Floats, by_output: Floats
) -> None:
    """Add the intercepts, and put NaN where the error by_row * by_output could flip the sign."""
    for row in range(len(products)):
        values = products[row]
        for output in range(len(intercepts)):
            value = values[output] + intercepts[output]
            sure = (by_row[row] * by_output[output] < abs(value)) & (abs(value) < np.inf)
            values[output] = value if sure else np.nan


class _Errors(NamedTuple):
    """by_row[i] * min(by_output[k], local_factor * sqrt(the extra output, if there is one))."""

    by_row: Floats
    by_output: Floats
    local_factor: float


@compiled
def _finish(
    products: Floats, intercepts: Floats, errors: _Errors, tol: float, doubtful: Mask
) -> None:
    """Add the intercepts, and flag the rows that might be off by `tol` or in sign."""
    for row in range(len(products)):
        values, cap, sure = products[row], np.inf, True
        if len(values) > len(intercepts):
            cap = errors.local_factor * math.sqrt(abs(values[-1]))
        for output in range(len(intercepts)):
            values[output] += intercepts[output]
            error = errors.by_row[row] * min(errors.by_output[output], cap)
            sure &= (error <= tol) & (error <= abs(values[output])) & (abs(values[output]) < np.inf)
        doubtful[row] = not sure


def _without_copies(rows: Rows, weights: Any, threads: int) -> tuple[Rows, Any]:
    """Equal support vectors become one. That is faster, and their errors would not cancel."""
    first = first_duplicates(rows, np.zeros(rows.n_samples), threads)
    is_first = first == np.arange(rows.n_samples)
    if is_first.all():
        return rows, weights
    distinct, merged = np.flatnonzero(is_first), (np.cumsum(is_first) - 1)[first]
    arrays = weights.data.copy(), merged[weights.indices], weights.indptr.copy()
    weights = sp.csc_array(arrays, (len(distinct), weights.shape[1]))
    weights.sum_duplicates()
    return rows.take(distinct), weights
