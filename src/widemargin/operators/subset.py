"""Some rows of another operator, possibly repeated, that go on using its row cache.

Regression has two variables for each sample, and a calibration fold has some of the samples.
"""

import numpy as np

from widemargin.core.arrays import Array, Floats, Indices
from widemargin.operators.base import Operator, WrappingOperator
from widemargin.operators.distributed import DistributedGradient


class SubsetOperator(WrappingOperator):
    """K = inner[chosen][:, chosen]. A product computes each distinct kernel value once."""

    def __init__(self, inner: Operator, chosen: Indices) -> None:
        super().__init__(inner)
        self._chosen, self.size, self.rank = chosen, len(chosen), inner.rank

    def diagonal(self) -> Floats:
        return self._inner.diagonal()[self._chosen]

    def fill(self, block: Array, rows: Indices, columns: Indices) -> None:
        inner_rows = self._chosen[rows]
        inner_columns = inner_rows if columns is rows else self._chosen[columns]
        self._inner.fill(block, inner_rows, inner_columns)

    def matvec(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        distinct, positions = self._distinct_rows(rows)
        return self._inner.matvec(distinct, *self._merged_columns(columns, weights))[positions]

    def error(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        return self._inner.error(self._chosen[rows], *self._merged_columns(columns, weights))

    def restrict(self, rows: Indices) -> Operator:
        distinct, positions = self._distinct_rows(rows)
        return SubsetOperator(self._inner.restrict(distinct), positions)

    def at_higher_precision(self) -> Operator | None:
        inner = self._inner.at_higher_precision()
        return inner and SubsetOperator(inner, self._chosen)

    def focus(self, rows: Indices) -> None:
        self._inner.focus(self._distinct_rows(rows)[0])

    def distributed_gradient(self, rows: Indices) -> DistributedGradient | None:
        return self._inner.distributed_gradient(self._chosen[rows])

    def factor(self) -> Floats:
        return self._inner.factor()[self._chosen]

    def _distinct_rows(self, rows: Indices) -> tuple[Indices, Indices]:
        """The inner rows behind `rows`, ascending, and where each of `rows` is among them."""
        inner_rows = self._chosen[rows]
        is_used = np.zeros(self._inner.size, np.bool_)
        is_used[inner_rows] = True
        distinct = np.flatnonzero(is_used)
        positions = np.empty(self._inner.size, np.intp)
        positions[distinct] = np.arange(len(distinct))
        return distinct, positions[inner_rows]

    def _merged_columns(self, columns: Indices, weights: Floats) -> tuple[Indices, Floats]:
        """The distinct inner columns, in the order of first use, each with its summed weight."""
        inner_columns = self._chosen[columns]
        first_use = np.empty(self._inner.size, np.intp)
        first_use[inner_columns[::-1]] = np.arange(len(columns))[::-1]
        sums = np.bincount(first_use[inner_columns], weights, len(columns))
        return inner_columns[sums != 0], sums[sums != 0].astype(np.float64)
