"""Distances or dot products, computed once for all the kernels that differ only in their link."""

import threading
from typing import Any

import numpy as np

from widemargin.core.arrays import Array, Floats, Indices
from widemargin.kernels.precision import EvaluationPlan
from widemargin.kernels.records import Kernel, Link
from widemargin.operators.base import Operator, block_shape, empty_block
from widemargin.operators.computed import ComputedOperator
from widemargin.operators.stored import gather

# The link goes over this many values at a time, which stay in the second-level cache.
LINKED_VALUES = 2**16
# exp stops at this argument, as in the tiles, so that later products meet no slow subnormals.
LEAST_EXPONENT = -41.0


class DistanceCache:
    """For one set of rows. It keeps the first matrix that it is asked for, if that fits."""

    def __init__(self, memory: int) -> None:
        self._memory, self._lock = memory, threading.Lock()
        self._key: tuple[Any, ...] | None = None
        self._values: Array = np.empty((0, 0))

    def behind(self, operator: ComputedOperator, chosen: Indices) -> Operator:
        """The same K, with its blocks from stored measures if possible."""
        plan, size = operator.points.plan, operator.size
        if (
            plan.precision.dtype != np.float32
            or 4 * np.prod(block_shape(size, size)) > self._memory
        ):
            return operator
        key = plan.kernel.measure, chosen.tobytes()
        with self._lock:
            if self._key is None:
                bare = EvaluationPlan(
                    Kernel(plan.kernel.measure, Link.POWER),
                    plan.precision,
                    plan.sparse,
                    plan.centre,
                )
                points, rows = bare.points(operator.points.source), np.arange(size)
                values = empty_block(size, size, np.float32)
                ComputedOperator(points, operator.threads).fill(values, rows, rows)
                self._key, self._values = key, values
        return (
            DistanceCacheOperator(operator, self._values, np.arange(size))
            if key == self._key
            else operator
        )


class DistanceCacheOperator(Operator):
    """K = link(scale * measures[chosen][:, chosen] + offset). Products are left to `inner`: the row
    cache in front of this makes nearly all of them from blocks."""

    def __init__(self, inner: ComputedOperator, measures: Array, chosen: Indices) -> None:
        self._inner, self._measures, self._chosen = inner, measures, chosen
        self._inherit(inner)

    def fill(self, block: Array, rows: Indices, columns: Indices) -> None:
        lines, positions = self._chosen[rows], self._chosen[columns]
        step = LINKED_VALUES // block.shape[1] + 1
        for first in range(0, len(rows), step):
            some = lines[first : first + step]
            gather(block[first:], self._measures, some, positions, threads=1)
            _link(self._inner.points.plan.kernel, block[first : first + len(some), : len(columns)])

    def diagonal(self) -> Floats:
        return self._inner.diagonal()

    def matvec(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        return self._inner.matvec(rows, columns, weights)

    def error(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        """The measure is rounded once more than in the tiles."""
        return 2 * self._inner.error(rows, columns, weights)

    def restrict(self, rows: Indices) -> Operator:
        inner = self._inner.on_threads(self.threads).restrict(rows)
        return DistanceCacheOperator(inner, self._measures, self._chosen[rows])

    def at_higher_precision(self) -> Operator | None:
        return self._inner.at_higher_precision()


def _link(kernel: Kernel, values: Array) -> None:
    values *= kernel.scale
    values += kernel.offset
    if kernel.link is Link.EXP:
        np.exp(np.maximum(values, LEAST_EXPONENT, out=values), out=values)
    elif kernel.link is Link.TANH:
        np.tanh(values, out=values)
    else:
        values **= kernel.degree
