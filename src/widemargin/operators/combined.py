"""A weighted sum of products of built-in kernels, each computed by the tiles on its own columns."""

import copy
import math

import numpy as np

from widemargin.core.arrays import Array, Floats, Indices
from widemargin.kernels.combined import ColumnKernel, CombinedKernel, combine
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
        return np.asarray(combine(self._kernel, lambda key: self._diagonals[key].copy()))

    def fill(self, block: Array, rows: Indices, columns: Indices) -> None:
        block[: len(rows), len(columns) :] = 0  # SIMD reads the padding, and subnormals are slow
        for run in _runs(rows, columns):
            some = rows[run]
            block[run, : len(columns)] = combine(
                self._kernel,
                lambda key, some=some: self._block(key, some, columns),  # type: ignore[misc]
            )

    def _block(self, key: ColumnKernel, rows: Indices, columns: Indices) -> Array:
        return self._parts[key].block(rows, columns).astype(self.dtype, copy=False)

    def matvec(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        """A term of one kernel needs no stored values."""
        total = np.zeros(len(rows))
        for term in self._kernel._terms():
            scaled = weights * math.prod(key.weight for key in term)
            if len(term) == 1:
                total += self._parts[term[0]].matvec(rows, columns, scaled)
                continue
            for run in _runs(rows, columns):
                values = math.prod(self._block(key, rows[run], columns) for key in term)
                total[run] += np.einsum("ij,j", values, scaled)
        return total

    def error(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        """A factor's error is multiplied by the others, and |K(x, z)|^2 <= K(x, x) K(z, z)."""
        lengths = np.sqrt(self.diagonal())
        total = np.finfo(self.dtype).eps * lengths[rows] * error_growth(lengths[columns] * weights)
        for term in self._kernel._terms():
            for at, key in enumerate(term):
                others = [self._diagonals[other] for other in term[:at] + term[at + 1 :]]
                sizes = np.sqrt(math.prod(others, start=np.ones(self.size)))
                own = self._parts[key].error(rows, columns, weights * sizes[columns])
                total += math.prod(each.weight for each in term) * sizes[rows] * own
        return np.asarray(total)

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
