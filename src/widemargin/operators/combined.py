"""Sums and products of weighted built-in kernels, each computed by the tiles on its own columns."""

import copy
from typing import Any

import numpy as np

from widemargin.core.arrays import Array, Floats, Indices
from widemargin.kernels.combined import ColumnKernel, CombinedKernel, KernelSum, combine
from widemargin.operators.base import Operator, error_growth

# A product of kernels is formed in blocks of this many values, which stay in the CPU's cache.
VALUES_PER_BLOCK = 2**18
# The work, in multiply-adds, of storing a part's value, weighting it and combining it.
COMBINING_WORK = 40


class CombinedOperator(Operator):
    """`parts` has the operator of each `ColumnKernel` in the fitted `kernel`."""

    definite = True

    def __init__(self, kernel: CombinedKernel, parts: dict[ColumnKernel, Operator]) -> None:
        self._kernel, self._parts, first = kernel, parts, next(iter(parts.values()))
        self.size, self.threads = first.size, first.threads
        self.dtype = np.result_type(*(part.dtype for part in parts.values())).type
        self.cost_per_value = sum(part.cost_per_value + COMBINING_WORK for part in parts.values())
        self._diagonals = {key: part.diagonal() for key, part in parts.items()}

    def diagonal(self) -> Floats:
        return self._diagonal_of(self._kernel)

    def _diagonal_of(self, kernel: CombinedKernel) -> Floats:
        return np.asarray(combine(kernel, lambda key: self._diagonals[key].copy()))

    def fill(self, block: Array, rows: Indices, columns: Indices) -> None:
        block[: len(rows), len(columns) :] = 0  # SIMD reads the padding, and subnormals are slow
        for run in _runs(rows, columns):
            block[run, : len(columns)] = self._values(self._kernel, rows[run], columns)

    def _values(self, kernel: CombinedKernel, rows: Indices, columns: Indices) -> Array:
        def block_of(key: ColumnKernel) -> Array:
            return self._parts[key].block(rows, columns).astype(self.dtype, copy=False)

        return np.asarray(combine(kernel, block_of))

    def matvec(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        """A term of one kernel needs no stored values."""
        total = np.zeros(len(rows))
        for term in self._kernel._operands(KernelSum):
            if isinstance(term, ColumnKernel):
                total += self._parts[term].matvec(rows, columns, term.weight * weights)
                continue
            for run in _runs(rows, columns):
                total[run] += np.einsum("ij,j", self._values(term, rows[run], columns), weights)
        return total

    def error(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        lengths = np.sqrt(self.diagonal())
        own = np.finfo(self.dtype).eps * lengths[rows] * error_growth(lengths[columns] * weights)
        return np.asarray(own + self._error_of(self._kernel, rows, columns, weights))

    def _error_of(self, kernel: Any, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        """A factor's error is multiplied by the other, and |K(x, z)|^2 <= K(x, x) K(z, z)."""
        if isinstance(kernel, ColumnKernel):
            return np.asarray(kernel.weight * self._parts[kernel].error(rows, columns, weights))
        total = np.zeros(len(rows))
        for own, other in ((kernel.k1, kernel.k2), (kernel.k2, kernel.k1)):
            is_sum = isinstance(kernel, KernelSum)
            sizes = np.ones(self.size) if is_sum else np.sqrt(self._diagonal_of(other))
            total += sizes[rows] * self._error_of(own, rows, columns, weights * sizes[columns])
        return total

    def restrict(self, rows: Indices) -> "CombinedOperator":
        parts = {key: part.restrict(rows) for key, part in self._parts.items()}
        return CombinedOperator(self._kernel, parts)

    def at_higher_precision(self) -> "CombinedOperator | None":
        raised = {key: part.at_higher_precision() for key, part in self._parts.items()}
        if not any(raised.values()):
            return None
        parts = {key: raised[key] or part for key, part in self._parts.items()}
        return CombinedOperator(self._kernel, parts)

    def on_threads(self, threads: int) -> "CombinedOperator":
        other = copy.copy(self)
        other._parts = {key: part.on_threads(threads) for key, part in self._parts.items()}
        other.threads = threads
        return other


def _runs(rows: Indices, columns: Indices) -> list[slice]:
    step = max(64, VALUES_PER_BLOCK // max(len(columns), 1))
    return [slice(first, min(first + step, len(rows))) for first in range(0, len(rows), step)]
