"""Distances or dot products, computed once for all the values of gamma that a search tries."""

import threading
from typing import Any

import numpy as np

from widemargin.core.arrays import Array, Floats, Indices
from widemargin.core.threads import for_ranges
from widemargin.kernels.evaluator import LINK_WORK, Evaluator
from widemargin.kernels.precision import Precision, PreparedRows
from widemargin.kernels.tiles.links import link_block
from widemargin.kernels.tiles.shapes import POWER, Operand
from widemargin.operators.base import (
    Operator,
    WrappingOperator,
    block_bytes,
    block_shape,
    empty_block,
)
from widemargin.operators.computed import ComputedOperator
from widemargin.operators.levels import Level
from widemargin.operators.stored import GATHER_WORK, gather

# The kernel's formula goes over this many values at a time, which stay in the second-level cache.
VALUES_PER_PASS = 2**16


class DistanceCache:
    """The matrices of one `Measure` on one set of rows, each computed when it is first read.

    There is one for each precision, while they fit in `memory` bytes. Any thread may use it.
    """

    def __init__(self, memory: int) -> None:
        self._memory, self._lock = memory, threading.Lock()
        self._key: tuple[Any, ...] | None = None
        self._matrices: dict[Precision, Array] = {}

    def wrap(self, operator: ComputedOperator, chosen: Indices) -> Operator:
        """The same K, with its blocks from the cache if possible. It is on the rows `chosen`."""
        kernel = operator.prepared.plan.kernel
        key = kernel.measure, type(kernel).transformed, chosen.tobytes()
        with self._lock:
            self._key = self._key or key
        if key != self._key or block_bytes(operator.size, operator.dtype) > self._memory:
            return operator
        return DistanceCacheOperator(operator, self, operator, np.arange(operator.size))

    def matrix(self, whole: ComputedOperator) -> Array | None:
        """The measure between all rows at the precision of `whole`, or None if it does not fit."""
        precision = whole.prepared.plan.precision
        with self._lock:
            if precision not in self._matrices:
                used = sum(matrix.nbytes for matrix in self._matrices.values())
                if used + block_bytes(whole.size, whole.dtype) > self._memory:
                    return None
                self._matrices[precision] = _measure_matrix(whole.prepared, whole.threads)
            return self._matrices[precision]


def _measure_matrix(prepared: PreparedRows, threads: int) -> Array:
    """The kernel's measure between all rows, as a padded block."""
    plan, size = prepared.plan, len(prepared.norms)
    identity = plan.kernel.measure.tile_formula(plan.is_expanded, POWER, scale=1.0)
    terms = prepared.norms if plan.is_expanded else np.zeros(size)
    everything = Operand(prepared.rows, terms.astype(plan.precision.dtype), np.arange(size))
    matrix = empty_block(size, size, plan.precision.dtype)
    Evaluator(identity, prepared.rows).fill(matrix, everything, everything, threads)
    return matrix


class DistanceCacheOperator(WrappingOperator):
    """`inner`, which is `whole` on the rows `chosen`, with its blocks from the cache.

    Products are left to `inner`. The row cache in front of this makes nearly all from blocks.
    """

    def __init__(
        self,
        inner: ComputedOperator,
        cache: DistanceCache,
        whole: ComputedOperator,
        chosen: Indices,
    ) -> None:
        super().__init__(inner)
        self._computed, self._cache, self._whole, self._chosen = inner, cache, whole, chosen

    def fill(self, block: Array, rows: Indices, columns: Indices) -> None:
        distances = self._cache.matrix(self._whole)
        if distances is None:
            self._inner.fill(block, rows, columns)
        else:
            self._fill_from(distances, block, rows, columns)

    def _fill_from(self, distances: Array, block: Array, rows: Indices, columns: Indices) -> None:
        kernel, prepared = self._computed.prepared.plan.kernel, self._computed.prepared
        formula, terms = kernel.tile_formula(False), kernel.tile_terms(prepared.norms, False)
        positions, row_terms = self._chosen[columns], terms[rows].astype(self.dtype)
        column_terms = np.zeros(block_shape(0, len(columns))[1], self.dtype)
        column_terms[: len(columns)] = terms[columns]
        step = VALUES_PER_PASS // block.shape[1] + 1

        def fill_range(begin: int, end: int) -> None:
            for first in range(begin, end, step):
                some = slice(first, min(first + step, end))
                gather(block[some], distances, self._chosen[rows[some]], positions, threads=1)
                block[some, len(columns) : len(column_terms)] = 0
                link_block(formula, block[some], row_terms[some], column_terms)

        for_ranges(fill_range, len(rows), self.cost_per_gram_value * len(columns), self.threads)

    @property
    def cost_per_gram_value(self) -> float:
        return GATHER_WORK + LINK_WORK

    def error(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        """A stored distance is rounded once more than one in the tiles."""
        return 2 * self._inner.error(rows, columns, weights)

    def level(self) -> Level:
        level = self._inner.level()
        return level._replace(row_error=2 * level.row_error)

    def restrict(self, rows: Indices) -> Operator:
        inner = self._computed.on_threads(self.threads).restrict(rows)
        return DistanceCacheOperator(inner, self._cache, self._whole, self._chosen[rows])

    def at_higher_precision(self) -> Operator | None:
        """A restriction leaves the cache, since one task cannot pay for a matrix of all rows."""
        precise = self._computed.at_higher_precision()
        if precise is None or self._computed is not self._whole:
            return precise
        return DistanceCacheOperator(precise, self._cache, precise, self._chosen)
