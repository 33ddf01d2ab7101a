"""A built-in kernel on dense or sparse rows, computed by the tiles whenever it is asked for."""

import copy
from functools import partial, reduce
from itertools import pairwise

import numpy as np

from widemargin.core.arrays import Array, Floats, Indices
from widemargin.core.lazy import Memo
from widemargin.core.threads import parallel_map
from widemargin.data.rows import consecutive_rows
from widemargin.kernels.evaluator import LINK_WORK, Evaluator
from widemargin.kernels.precision import PreparedRows
from widemargin.kernels.records import Linear
from widemargin.kernels.tiles.links import link_block
from widemargin.kernels.tiles.shapes import PRODUCT, Operand
from widemargin.operators.base import BlockBuffer, Operator, empty_block, error_growth
from widemargin.operators.levels import Level

# Rows count as very wide with this many features for each sample.
WIDE_ROWS = 8
# Their dot products are made as they lie in memory, so only if few of them are left out.
MOST_ROWS_PER_SAMPLE = 1.25
# The features are taken in parts, of which all the rows fit in this many bytes of the processor's
# cache.
PART_BYTES = 2**20
# Each row's part has at least this many bytes, to repay adding up the results of the parts.
SHORTEST_PART_BYTES = 2**13
# Up to FEW_SAMPLES, a part has too few panels to share among threads. The parts are then dealt into
# SEPARATE_SUMS groups, and a thread adds up a group.
FEW_SAMPLES, SEPARATE_SUMS = 512, 4


class ComputedOperator(Operator):
    """K[i, j] = kernel(prepared[i], prepared[j]). A product stores no kernel values.

    With a `memo`, the dot products of its rows are kept there for operators of another gamma.
    """

    def __init__(self, prepared: PreparedRows, threads: int, memo: Memo | None = None) -> None:
        self.prepared, self.threads = prepared, threads
        self._memo = memo if prepared.plan.formula().combine == PRODUCT else None
        self._evaluator = Evaluator(prepared.plan.formula(), prepared.rows)
        self.size = self._n_rows = prepared.rows.n_samples
        self.dtype = prepared.plan.precision.dtype
        self.cost_per_value = self._evaluator.cost_per_value
        self.definite = prepared.plan.kernel.is_definite

    def diagonal(self) -> Floats:
        return self.prepared.diagonal()

    def fill(self, block: Array, rows: Indices, columns: Indices) -> None:
        operand = self.prepared.operand
        self._evaluator.fill(block, operand(rows), operand(columns), self.threads)

    def matvec(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        return self.matmat(rows, columns, weights[:, None])[:, 0]

    def matmat(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        operand = self.prepared.operand
        return self._evaluator.matmat(operand(rows), operand(columns), weights, self.threads)

    def error(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        growth = error_growth(self.prepared.column_error(columns) * weights)
        return self.prepared.row_error(rows) * growth

    def level(self) -> Level:
        prepared, everything = self.prepared, slice(None)
        errors = prepared.row_error(everything), np.empty(self.size)
        errors[1][:] = prepared.column_error(everything)
        no_gram = super().level()[2:4]
        return Level(*errors, *no_gram, prepared.plan.formula(), prepared.rows, prepared.terms)

    def gram_work(self) -> float:
        return self.size**2 * LINK_WORK if self._memo else super().gram_work()

    def gram(self, buffer: BlockBuffer) -> tuple[Array, Indices]:
        if (matrix := self._wide_matrix()) is None:
            return super().gram(buffer)
        plan, size = self.prepared.plan, len(matrix)
        key = plan.precision, type(plan.kernel).transformed, len(plan.centre)
        products = (self._memo or Memo()).get(key, lambda: _dot_products(matrix, self.threads))
        positions = self.prepared.rows.starts // matrix.shape[1]
        block = buffer.block(size, size, self.dtype)
        terms = np.zeros(block.shape[1], self.dtype)
        block[:size, :size], block[:size, size:], terms[positions] = (
            products,
            0,
            self.prepared.terms,
        )
        link_block(plan.formula(), block, terms[:size], terms)
        return block, positions

    def _wide_matrix(self) -> Array | None:
        """The rows as they lie in memory, if their dot products are better made in parts.

        Each panel reads all rows again, and very wide ones do not stay in the processor's cache.
        """
        rows = self.prepared.rows
        if self._memo:
            return rows.values[: self._n_rows * rows.n_features].reshape(self._n_rows, -1)
        is_wide = not rows.sparse and rows.n_features >= WIDE_ROWS * max(self.size, 256)
        if not (is_wide and self.prepared.plan.formula().combine == PRODUCT):
            return None
        size = int(rows.starts.max()) // rows.n_features + 1
        is_compact = size <= MOST_ROWS_PER_SAMPLE * self.size
        return rows.values[: size * rows.n_features].reshape(size, -1) if is_compact else None

    def restrict(self, rows: Indices) -> "ComputedOperator":
        restricted = copy.copy(self)
        restricted.prepared, restricted.size = self.prepared.take(rows), len(rows)
        return restricted

    def at_higher_precision(self) -> "ComputedOperator | None":
        plan = self.prepared.plan.at_higher_precision()
        if plan is None:
            return None
        return ComputedOperator(plan.prepare(self.prepared.source, self.threads), self.threads)


def _dot_products(matrix: Array, threads: int) -> Array:
    """matrix @ matrix.T in float64, summed over parts of the features.

    The parts are fixed by the shape, so threads do not change the sums.
    """
    n_samples, n_features = matrix.shape
    step = max(PART_BYTES // n_samples, SHORTEST_PART_BYTES) // matrix.itemsize
    n_parts = -(-n_features // step)
    spans = list(pairwise(n_features * part // n_parts for part in range(n_parts + 1)))
    n_sums = min(n_parts, SEPARATE_SUMS) if n_samples <= FEW_SAMPLES else 1
    add_up = partial(_sum_of_parts, matrix, max(threads // n_sums, 1))
    sums = parallel_map(add_up, [spans[k::n_sums] for k in range(n_sums)], threads, lambda: None)
    with np.errstate(over="ignore", invalid="ignore"):
        return np.asarray(reduce(np.add, sums))


@np.errstate(over="ignore", invalid="ignore")
def _sum_of_parts(matrix: Array, threads: int, spans: list[tuple[int, int]]) -> Floats:
    """The dot products of the rows over these ranges of features."""
    size, rows = len(matrix), consecutive_rows(matrix.ravel(), *matrix.shape)
    block, total = empty_block(size, size, matrix.dtype), np.zeros((size, size))
    for first, last in spans:
        part = rows._replace(starts=rows.starts + first, n_features=last - first)
        operand = Operand(part, np.zeros(size, matrix.dtype), np.arange(size))
        Evaluator(Linear().tile_formula(False), part).fill(block, operand, operand, threads)
        total += block[:size, :size]
    return total
