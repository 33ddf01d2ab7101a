"""A view of another operator's rows, and its cache: regression takes each twice, a fold some."""

import numpy as np

from widemargin.core.arrays import Array, Floats, Indices
from widemargin.operators.base import Operator
from widemargin.operators.distributed import DistributedGradient


class SubsetOperator(Operator):
    """K[source][:, source], with each distinct value of a product computed once."""

    def __init__(self, inner: Operator, source: Indices) -> None:
        self._inner, self._source = inner, source
        self._inherit(inner)
        self.size, self.rank = len(source), inner.rank

    def diagonal(self) -> Floats:
        return self._inner.diagonal()[self._source]

    def fill(self, block: Array, rows: Indices, columns: Indices) -> None:
        own = self._source[rows]
        self._inner.fill(block, own, own if columns is rows else self._source[columns])

    def matvec(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        distinct, positions = self._distinct(rows)
        return self._inner.matvec(distinct, *self._merged(columns, weights))[positions]

    def error(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        return self._inner.error(self._source[rows], *self._merged(columns, weights))

    def restrict(self, rows: Indices) -> Operator:
        distinct, positions = self._distinct(rows)
        return SubsetOperator(self._inner.restrict(distinct), positions)

    def at_higher_precision(self) -> Operator | None:
        more_precise = self._inner.at_higher_precision()
        return more_precise and SubsetOperator(more_precise, self._source)

    def focus(self, rows: Indices) -> None:
        self._inner.focus(self._distinct(rows)[0])

    def keeper(self, rows: Indices) -> DistributedGradient:
        return self._inner.keeper(self._source[rows])

    def factor(self) -> Floats:
        return self._inner.factor()[self._source]

    def _distinct(self, rows: Indices) -> tuple[Indices, Indices]:
        """The inner rows behind `rows`, ascending, and where each of `rows` is among them."""
        own, used = self._source[rows], np.zeros(self._inner.size, np.bool_)
        used[own] = True
        distinct, positions = np.flatnonzero(used), np.empty(len(used), np.intp)
        positions[distinct] = np.arange(len(distinct))
        return distinct, positions[own]

    def _merged(self, columns: Indices, weights: Floats) -> tuple[Indices, Floats]:
        """Twins' weights summed, in the order of the first of each."""
        own, positions = self._source[columns], np.empty(self._inner.size, np.intp)
        positions[own[::-1]] = np.arange(len(own))[::-1]
        sums = np.bincount(positions[own], weights, len(own))
        return own[sums != 0], sums[sums != 0].astype(np.float64)
