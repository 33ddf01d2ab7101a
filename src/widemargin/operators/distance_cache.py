"""Distances or dot products, computed once for all the values of gamma that a search tries."""

import threading
from typing import Any

import numpy as np

from widemargin.core.arrays import Array, Floats, Indices
from widemargin.kernels.base import MeasuredBlock
from widemargin.kernels.evaluator import Evaluator
from widemargin.kernels.precision import PreparedRows
from widemargin.kernels.tiles.shapes import POWER, Operand
from widemargin.operators.base import Operator, WrappingOperator, block_bytes, empty_block
from widemargin.operators.computed import ComputedOperator
from widemargin.operators.stored import gather

# The kernel's formula goes over this many values at a time, which stay in the second-level cache.
VALUES_PER_PASS = 2**16


class DistanceCache:
    """The float32 matrix of one `Measure` on the training rows of one fold.

    It keeps the first matrix that it is asked for, if that fits in `memory` bytes. Any thread may
    use it.
    """

    def __init__(self, memory: int) -> None:
        self._memory, self._lock = memory, threading.Lock()
        self._key: tuple[Any, ...] | None = None
        self._distances: Array = np.empty((0, 0))

    def wrap(self, operator: ComputedOperator, chosen: Indices) -> Operator:
        """The same K, with its blocks from the cache if possible. It is on the rows `chosen`."""
        if operator.dtype != np.float32 or block_bytes(operator.size, np.float32) > self._memory:
            return operator
        kernel = operator.prepared.plan.kernel
        key = kernel.measure, type(kernel).transformed, chosen.tobytes()
        with self._lock:
            if self._key is None:
                self._distances = _measure_matrix(operator.prepared, operator.threads)
                self._key = key
        if key != self._key:
            return operator
        return DistanceCacheOperator(operator, self._distances, np.arange(operator.size))


def _measure_matrix(prepared: PreparedRows, threads: int) -> Array:
    """The kernel's measure between all rows, as a padded float32 block."""
    plan, size = prepared.plan, len(prepared.norms)
    identity = plan.kernel.measure.tile_formula(plan.is_expanded, POWER, scale=1.0)
    terms = prepared.norms if plan.is_expanded else np.zeros(size)
    everything = Operand(prepared.rows, terms.astype(np.float32), np.arange(size))
    matrix = empty_block(size, size, np.float32)
    Evaluator(identity, prepared.rows).fill(matrix, everything, everything, threads)
    return matrix


class DistanceCacheOperator(WrappingOperator):
    """`inner`, with its blocks from distances[chosen][:, chosen].

    Products are left to `inner`. The row cache in front of this makes nearly all from blocks.
    """

    def __init__(self, inner: ComputedOperator, distances: Array, chosen: Indices) -> None:
        super().__init__(inner)
        self._computed, self._distances, self._chosen = inner, distances, chosen

    def fill(self, block: Array, rows: Indices, columns: Indices) -> None:
        kernel, norms = self._computed.prepared.plan.kernel, self._computed.prepared.norms
        positions, column_norms = self._chosen[columns], norms[columns]
        step = VALUES_PER_PASS // block.shape[1] + 1
        for first in range(0, len(rows), step):
            some_rows = rows[first : first + step]
            gather(block[first:], self._distances, self._chosen[some_rows], positions, threads=1)
            values = block[first : first + len(some_rows), : len(columns)]
            kernel.from_measure(MeasuredBlock(values, norms[some_rows, None], column_norms, np))

    def error(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        """A stored distance is rounded once more than one in the tiles."""
        return 2 * self._inner.error(rows, columns, weights)

    def restrict(self, rows: Indices) -> Operator:
        inner = self._computed.on_threads(self.threads).restrict(rows)
        return DistanceCacheOperator(inner, self._distances, self._chosen[rows])
