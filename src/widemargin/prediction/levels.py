"""The support vectors at one precision, and the errors of the decision values that they give."""

import math
from abc import ABC, abstractmethod
from functools import partial
from typing import NamedTuple

import numpy as np

from widemargin.core.arrays import Array, Floats, Floats2D, Indices, Mask
from widemargin.core.jit import compiled
from widemargin.core.lazy import cached_property
from widemargin.core.simd import element
from widemargin.core.threads import for_ranges
from widemargin.data.rows import PASS_WORK_PER_ENTRY, Rows
from widemargin.kernels.evaluator import Evaluator
from widemargin.kernels.precision import PreparedRows
from widemargin.kernels.tiles.shapes import Operand, TileFormula
from widemargin.kernels.tiles.sweep import SparseWeights
from widemargin.operators.base import (
    ALIGNED_ERROR_FACTOR,
    COMMON_ERROR_FACTOR,
    RANDOM_ERROR_FACTOR,
    block_shape,
    growth_from_sums,
)
from widemargin.prediction.products import block_products
from widemargin.prediction.tournament import ClassPairs, sure_winners
from widemargin.prediction.voting import most_voted

# With more outputs than this, kernel values are stored and then weighted. See `products.py`.
MOST_FUSED_OUTPUTS = 500
NO_ROWS = np.empty(0, np.intp)
EQUAL_ERRORS = np.empty(0)


class ExpansionLevel(ABC):
    """Output k on row i is off by about the error of that row's kernel values times `growth[k]`."""

    growth: Floats

    def __init__(
        self, formula: TileFormula, vectors: Operand, weights: SparseWeights, intercepts: Floats
    ) -> None:
        self._evaluator, self._columns = Evaluator(formula, vectors.rows), vectors
        self._weights, self._intercepts = weights, intercepts
        self.stores_kernel = len(intercepts) > MOST_FUSED_OUTPUTS

    @abstractmethod
    def _operand_and_errors(self, rows: Rows, threads: int) -> tuple[Operand, Floats]:
        """The rows at this precision, and the error of each one's kernel values."""

    def sure_winners(self, rows: Rows, n_classes: int, threads: int) -> Indices:
        """Each row's `most_voted` class, or UNDECIDED where rounding errors could matter."""
        operand, errors = self._operand_and_errors(rows, threads)
        if self.stores_kernel:
            pairs = ClassPairs(n_classes, self._weights, self._intercepts, self.growth)
            return sure_winners(self._block(operand, threads), errors, pairs, threads)
        products = self._products(operand, self._weights, threads)
        _keep_sure_signs(products, self._intercepts, errors, self.growth)
        return most_voted(products, n_classes, threads)

    def _products(self, rows: Operand, weights: SparseWeights, threads: int) -> Floats:
        """K(rows, support vectors) @ weights."""
        if not self.stores_kernel:
            return self._evaluator.products(rows, self._columns, weights, threads)
        block = self._block(rows, threads)
        return block_products(block, len(rows.chosen), self._columns.chosen, weights, threads)

    def _block(self, rows: Operand, threads: int) -> Array:
        """K(rows, support vectors), with the padding that the tiles write to."""
        shape = block_shape(len(rows.chosen), len(self._columns.chosen))
        block = np.empty(shape, rows.terms.dtype)
        self._evaluator.fill(block, rows, self._columns, threads)
        return block


class _ErrorEstimate(NamedTuple):
    """The error of output k on row i is by_row[i] * by_output[k].

    Where the products have an extra output sum(a^2 K), by_output[k] is capped at `local_factor`
    times its root, plus the error that is common to all terms of sum(a K).
    """

    by_row: Floats
    by_output: Floats
    local_factor: float


class FloatLevel(ExpansionLevel):
    """The support vectors at one floating-point precision. `is_highest` if none is above it.

    `copies` has each one's number of near copies. See `error_growth`.
    """

    def __init__(
        self,
        vectors: PreparedRows,
        copies: Floats,
        weights: SparseWeights,
        intercepts: Floats,
        threads: int,
    ) -> None:
        columns = vectors.operand(np.arange(len(vectors.norms)))
        super().__init__(vectors.plan.formula(), columns, weights, intercepts)
        self._vectors, self._copies, self._threads = vectors, copies, threads
        self.is_highest = vectors.plan.at_higher_precision() is None

    @cached_property
    def growth(self) -> Floats:
        errors = self._vectors.column_error(slice(None))
        by_vector = errors if isinstance(errors, np.ndarray) else EQUAL_ERRORS
        return error_growth(self._weights, by_vector, self._copies)[0]

    @cached_property
    def typical_error(self) -> float:
        """Of the worst output, on a row like the support vectors."""
        row_errors = self._vectors.row_error(slice(None))
        return float(row_errors.sum() / len(row_errors) * self.growth.max())

    @cached_property
    def next_level(self) -> "FloatLevel":
        """Only for a level that is not the highest."""
        plan = self._vectors.plan.at_higher_precision()
        assert plan is not None
        vectors = plan.prepare(self._vectors.source, self._threads)
        return FloatLevel(vectors, self._copies, self._weights, self._intercepts, self._threads)

    def values(self, rows: Rows, tol: float, threads: int) -> tuple[Floats, Indices]:
        """f, and the rows that need the next level."""
        if self.is_highest:
            operand = self._vectors.plan.operand(rows, threads)
            values = self._products(operand, self._weights, threads)
            values += self._intercepts
            return values, NO_ROWS
        needs_local_error = self._vectors.plan.kernel.is_local and self.typical_error > tol / 4
        weights = self._weights_and_squares if needs_local_error else self._weights
        operand, row_errors = self._operand_and_errors(rows, threads)
        products = self._products(operand, weights, threads)
        doubtful = self._add_intercepts(products, row_errors, tol, threads)
        return np.ascontiguousarray(products[:, : len(self._intercepts)]), doubtful

    def _operand_and_errors(self, rows: Rows, threads: int) -> tuple[Operand, Floats]:
        prepared = self._vectors.plan.prepare(rows, threads)
        return prepared.operand(np.arange(len(rows.starts))), prepared.row_error(slice(None))

    def _add_intercepts(
        self, products: Floats, row_errors: Floats, tol: float, threads: int
    ) -> Indices:
        """Add them in place, and return the rows that might be off by `tol` or in sign."""
        local_factor = RANDOM_ERROR_FACTOR + ALIGNED_ERROR_FACTOR * len(self._vectors.norms) ** 0.5
        errors = _ErrorEstimate(row_errors, self.growth, local_factor)
        is_doubtful = np.empty(len(products), np.bool_)
        work = partial(_add_and_flag, products, self._intercepts, errors, tol, is_doubtful)
        for_ranges(work, len(products), PASS_WORK_PER_ENTRY * products.shape[1], threads)
        return is_doubtful.nonzero()[0]

    @cached_property
    def _weights_and_squares(self) -> SparseWeights:
        """The weights, and an extra output for a tighter error estimate with a local kernel.

        With K in [0, 1], sum(a^2 K) bounds sum((a K)^2): only nearby support vectors add error.
        """
        squares = np.zeros(len(self._vectors.norms))
        np.maximum.at(squares, self._weights.positions, self._weights.values**2)
        return self._weights.with_output(squares * self._copies)


def error_growth(
    weights: SparseWeights, column_errors: Floats, copies: Floats
) -> tuple[Floats, Floats]:
    """For each output, `operators.base.error_growth` of its terms, and their 1-norm.

    `column_errors` has a factor for each support vector, or is empty if all are 1. The errors of m
    near copies are alike, so they add up and do not cancel. As (sum of m terms)^2 is at most
    m sum(terms^2), each square counts m times, with m from `copies`.
    """
    growth, sizes = np.empty(len(weights.pointers) - 1), np.empty(len(weights.pointers) - 1)
    _error_growth(weights, column_errors, copies, growth, sizes)
    return growth, sizes


@compiled
def _error_growth(
    weights: SparseWeights, column_errors: Floats, copies: Floats, growth: Floats, sizes: Floats
) -> None:
    for output in range(len(growth)):
        size = signed_total = squares = 0.0
        for at in range(weights.pointers[output], weights.pointers[output + 1]):
            vector, term = element(weights.positions, at), element(weights.values, at)
            if len(column_errors):
                term *= element(column_errors, vector)
            size, squares = size + abs(term), squares + element(copies, vector) * term * term
            signed_total += term
        growth[output] = growth_from_sums(math.sqrt(squares), size, signed_total)
        sizes[output] = size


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
def _add_and_flag(
    products: Floats2D,
    intercepts: Floats,
    errors: _ErrorEstimate,
    tol: float,
    is_doubtful: Mask,
    first: int,
    last: int,
) -> None:
    for row in range(first, last):
        values, row_error, cap, n_sure = products[row], errors.by_row[row], np.inf, 0
        if len(values) > len(intercepts):
            cap = errors.local_factor * math.sqrt(abs(values[-1]))
        for output in range(len(intercepts)):
            local_growth = cap + COMMON_ERROR_FACTOR * abs(values[output])
            values[output] += intercepts[output]
            size, error = (
                abs(values[output]),
                row_error * min(errors.by_output[output], local_growth),
            )
            n_sure += (error <= tol) & (error <= size) & (size < np.inf)
        is_doubtful[row] = n_sure < len(intercepts)
