"""Prediction with a built-in kernel, each row at the cheapest precision that is enough for it.

A row is recomputed one precision up while its estimated error exceeds `tol` or one of its decision
values. That depends on the model and the row alone, never on the rest of the batch. A class label
needs only signs, so those are first screened in 16-bit integers or float32.
"""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.core.arrays import (
    Floats,
    Floats2D,
    Indices,
    Mask,
    Matrix,
)
from widemargin.core.jit import compiled
from widemargin.data.rows import RowFormat, Rows
from widemargin.data.statistics import first_duplicates
from widemargin.kernels.base import Kernel
from widemargin.kernels.evaluator import Evaluator, weight_matrix
from widemargin.kernels.precision import Precision, PreparedRows, prepare_rows
from widemargin.kernels.tiles.sweep import SparseWeights
from widemargin.operators.base import ALIGNED_ERROR_FACTOR, RANDOM_ERROR_FACTOR
from widemargin.prediction.expansion import Expansion, VotingRule, refuse_non_finite_values
from widemargin.prediction.integers import Quantiser, suits_integers

# With fewer support vectors than this, anything under float64 saves too little for its error.
FEWEST_FOR_SINGLE = 256
# Values start in float32 unless its estimated error is typically this many times the tolerance.
HOPELESS_ERROR = 30
# A precision can screen signs while its estimated error is under this share of the margin, 1.
SCREENING_ERROR = 0.5


class AdaptiveExpansion(Expansion):
    """Each decision value is within `tol` of the float64 one, and has its sign."""

    def __init__(
        self,
        kernel: Kernel,
        vectors: Matrix,
        weights: Any,
        intercepts: Floats,
        tol: float,
        threads: int,
    ) -> None:
        self._kernel, self._tol, self._threads = kernel, tol, threads
        self._row_format = RowFormat.for_matrix(vectors)
        rows = self._row_format.rows(vectors, threads)
        self._vectors, weights = _merge_duplicates(rows, weights, threads)
        super().__init__(weights, intercepts)

    def classify(self, X: Matrix, rule: VotingRule, threads: int) -> Indices:
        if self._screen is None:
            return super().classify(X, rule, threads)
        classes = np.empty(X.shape[0], np.intp)
        for batch in self._batch_slices(X):
            rows = self._rows(X, batch, threads)
            classes[batch] = rule(self._screen.values_of_sure_sign(rows, threads))
            undecided = np.flatnonzero(classes[batch] < 0)
            if len(undecided):
                values = self._values_within_tol(rows.take(undecided), threads)
                refuse_non_finite_values(values, batch.start + undecided)
                classes[batch.start + undecided] = rule(values)
        return classes

    @cached_property
    def _lowest(self) -> "_FloatLevel":
        """The lowest floating-point precision that is useful for this model."""
        is_large = self._vectors.n_samples >= FEWEST_FOR_SINGLE
        lowest = Precision.SINGLE if is_large else Precision.DOUBLE
        prepared = prepare_rows(self._kernel, self._vectors, lowest, self._threads)
        return _FloatLevel(prepared, self._weights, self._intercepts, self._threads)

    @cached_property
    def _screen(self) -> "_IntegerLevel | _FloatLevel | None":
        """The cheapest precision that can tell most signs, if screening is worthwhile."""
        vectors, threads = self._vectors, self._threads
        if vectors.n_samples < FEWEST_FOR_SINGLE:
            return None
        if suits_integers(self._kernel, vectors):
            quantiser = Quantiser(self._kernel.gamma, vectors, threads)
            if quantiser.error * _integer_error_growth(self._weights).max() < SCREENING_ERROR:
                return _IntegerLevel(quantiser, vectors, self._weights, self._intercepts, threads)
        return self._lowest if self._lowest.typical_error < SCREENING_ERROR else None

    def _entries_per_row(self, X: Matrix) -> int:
        return int(X.size // X.shape[0] if self._row_format.sparse else X.shape[1])

    def _rows(self, X: Matrix, batch: slice, threads: int) -> Rows:
        is_whole = batch.stop - batch.start == X.shape[0]
        return self._row_format.rows(X if is_whole else X[batch], threads)

    def _values(self, X: Matrix, batch: slice, threads: int) -> Floats:
        return self._values_within_tol(self._rows(X, batch, threads), threads)

    def _values_within_tol(self, rows: Rows, threads: int) -> Floats:
        level = self._lowest
        if level.typical_error > HOPELESS_ERROR * self._tol:
            level = level.next_level or level
        values, is_doubtful = level.values(rows, self._tol, threads)
        doubtful = np.flatnonzero(is_doubtful)
        while len(doubtful) and level.next_level:
            level = level.next_level
            values[doubtful], is_doubtful = level.values(rows.take(doubtful), self._tol, threads)
            doubtful = doubtful[is_doubtful]
        return values


class _ErrorEstimate(NamedTuple):
    """The error of output k on row i is by_row[i] * by_output[k].

    Where the products have an extra output sum(a^2 K), by_output[k] is capped at `local_factor`
    times its root.
    """

    by_row: Floats
    by_output: Floats
    local_factor: float


class _FloatLevel:
    """The support vectors at one floating-point precision."""

    def __init__(
        self, vectors: PreparedRows, weights: Any, intercepts: Floats, threads: int
    ) -> None:
        self._vectors, self._intercepts, self._threads = vectors, intercepts, threads
        self._matrix, self._weights = weights, weight_matrix(weights)
        self._evaluator = Evaluator(vectors.plan.formula(), vectors.rows)
        self._all = np.arange(vectors.rows.n_samples)
        self._growth = _error_growth(weights, vectors.column_error(weights.indices))[0]
        typical_row_error = vectors.row_error(self._all).sum() / max(len(self._all), 1)
        self.typical_error = float(typical_row_error * self._growth.max())

    @cached_property
    def next_level(self) -> "_FloatLevel | None":
        plan = self._vectors.plan.at_higher_precision()
        if plan is None:
            return None
        vectors = plan.prepare(self._vectors.source, self._threads)
        return _FloatLevel(vectors, self._matrix, self._intercepts, self._threads)

    def values(self, rows: Rows, tol: float, threads: int) -> tuple[Floats, Mask]:
        """f, and the rows for which this precision is not enough."""
        needs_local_error = self._vectors.plan.kernel.is_local and self.typical_error > tol / 4
        weights = self._weights_and_squares if needs_local_error else self._weights
        products, errors = self._products(rows, weights, threads)
        is_doubtful = np.empty(rows.n_samples, np.bool_)
        _add_intercepts_and_flag(products, self._intercepts, errors, tol, is_doubtful)
        return np.ascontiguousarray(products[:, : len(self._intercepts)]), is_doubtful

    def values_of_sure_sign(self, rows: Rows, threads: int) -> Floats:
        """f, with NaN wherever its error could flip its sign."""
        products, errors = self._products(rows, self._weights, threads)
        _keep_sure_signs(products, self._intercepts, errors.by_row, errors.by_output)
        return products

    @cached_property
    def _weights_and_squares(self) -> SparseWeights:
        """The weights, and an extra output for a tighter error estimate with a local kernel.

        With K in [0, 1], sum(a^2 K) bounds sum((a K)^2): only nearby support vectors add error.
        """
        squares = np.zeros(len(self._all))
        np.maximum.at(squares, self._matrix.indices, self._matrix.data**2)
        return self._weights.with_output(squares)

    def _products(
        self, rows: Rows, weights: SparseWeights, threads: int
    ) -> tuple[Floats, _ErrorEstimate]:
        prepared = self._vectors.plan.prepare(rows, threads)
        operands = prepared.operand(np.arange(rows.n_samples)), self._vectors.operand(self._all)
        local_factor = RANDOM_ERROR_FACTOR + ALIGNED_ERROR_FACTOR * len(self._all) ** 0.5
        errors = _ErrorEstimate(prepared.row_error(slice(None)), self._growth, local_factor)
        return self._evaluator.products(*operands, weights, threads), errors


class _IntegerLevel:
    """The support vectors as 16-bit integers."""

    def __init__(
        self, quantiser: Quantiser, vectors: Rows, weights: Any, intercepts: Floats, threads: int
    ) -> None:
        self._quantiser, self._vectors = quantiser, quantiser.quantise(vectors, threads)[0]
        self._evaluator = Evaluator(quantiser.formula, self._vectors.rows)
        self._weights, self._intercepts = weight_matrix(weights), intercepts
        self._growth = _integer_error_growth(weights)

    def values_of_sure_sign(self, rows: Rows, threads: int) -> Floats:
        """f, with NaN wherever its error could flip its sign."""
        operand, row_errors = self._quantiser.quantise(rows, threads)
        products = self._evaluator.products(operand, self._vectors, self._weights, threads)
        _keep_sure_signs(products, self._intercepts, row_errors, self._growth)
        return products


def _error_growth(weights: Any, column_errors: Floats | float) -> tuple[Floats, Floats]:
    """For each output, `operators.base.error_growth` of its terms, and their 1-norm."""
    n_outputs = weights.shape[1]
    terms = np.abs(weights.data) * column_errors
    outputs = np.repeat(np.arange(n_outputs), np.diff(weights.indptr))
    squares = np.bincount(outputs, terms**2, n_outputs).astype(np.float64)
    sizes = np.bincount(outputs, terms, n_outputs).astype(np.float64)
    return RANDOM_ERROR_FACTOR * np.sqrt(squares) + ALIGNED_ERROR_FACTOR * sizes, sizes


def _integer_error_growth(weights: Any) -> Floats:
    """For each output, the factor from the error of a quantised kernel value to that of f.

    Quantising the row itself moves all its terms together, by the slope of f. That is at most
    |w| sqrt(2 gamma), and a classifier has |w|^2 <= sum(|a|).
    """
    growth, sizes = _error_growth(weights, 1.0)
    return np.asarray(growth + 4 * np.minimum(sizes, np.sqrt(sizes)))


@compiled
def _keep_sure_signs(
    products: Floats2D, intercepts: Floats, by_row: Floats, by_output: Floats
) -> None:
    """Add the intercepts, and put NaN where the error by_row * by_output could flip the sign."""
    for row in range(len(products)):
        values = products[row]
        for output in range(len(intercepts)):
            value = values[output] + intercepts[output]
            sure = (by_row[row] * by_output[output] < abs(value)) & (abs(value) < np.inf)
            values[output] = value if sure else np.nan


@compiled
def _add_intercepts_and_flag(
    products: Floats2D, intercepts: Floats, errors: _ErrorEstimate, tol: float, is_doubtful: Mask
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
        is_doubtful[row] = not sure


def _merge_duplicates(vectors: Rows, weights: Any, threads: int) -> tuple[Rows, Any]:
    """Make equal support vectors one. That is faster, and their errors would not cancel."""
    first = first_duplicates(vectors, np.zeros(vectors.n_samples), threads)
    is_first = first == np.arange(vectors.n_samples)
    if is_first.all():
        return vectors, weights
    distinct, merged_into = np.flatnonzero(is_first), (np.cumsum(is_first) - 1)[first]
    arrays = weights.data.copy(), merged_into[weights.indices], weights.indptr.copy()
    weights = sp.csc_array(arrays, (len(distinct), weights.shape[1]))
    weights.sum_duplicates()
    return vectors.take(distinct), weights
