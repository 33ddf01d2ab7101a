"""Within-class kernel rows, computed once for all the class pairs that need them."""

from typing import Any

import numpy as np

from widemargin.core.arrays import Array, Floats, Indices
from widemargin.kernels.operator import BlockBuffer, Operator, block_shape, empty_block


class ClassBlock:
    """K[members, members] for one class, a row at a time as pairs ask for it.

    Two threads may compute a row at once. They write the same values, so no lock is needed.
    """

    def __init__(self, size: int, dtype: Any) -> None:
        self.values = empty_block(size, size, dtype)[:size, :size]
        self.known = np.zeros(size, bool)

    @staticmethod
    def bytes_for(size: int, dtype: Any) -> int:
        return int(np.prod(block_shape(size, size))) * np.dtype(dtype).itemsize


class PairOperator(Operator):
    """K on the rows of two classes, first one's first. Whole rows take half from a `ClassBlock`."""

    def __init__(self, inner: Operator, first: ClassBlock, second: ClassBlock) -> None:
        self._inner, self._blocks, self._buffer = inner, (first, second), BlockBuffer()
        self.size, self.dtype, self.threads = inner.size, inner.dtype, inner.threads
        self.value_work, self.definite = inner.value_work, inner.definite
        self._all = np.arange(self.size)

    def fill(self, block: Array, rows: Indices, columns: Indices) -> None:
        if rows is columns or not np.array_equal(columns, self._all):
            self._inner.fill(block, rows, columns)
            return
        split = len(self._blocks[0].known)
        halves = slice(0, split), slice(split, self.size)
        for shared, own, other in zip(self._blocks, halves, halves[::-1], strict=True):
            at = np.flatnonzero((rows >= own.start) & (rows < own.stop))
            members = rows[at] - own.start
            new = members[~shared.known[members]]
            shared.values[new] = self._computed(new + own.start, own)
            shared.known[new] = True
            block[at, own] = shared.values[members]
            block[at, other] = self._computed(rows[at], other)

    def _computed(self, rows: Indices, half: slice) -> Array:
        columns = self._all[half]
        block = self._buffer.block(len(rows), len(columns), self.dtype)
        if len(rows):
            self._inner.fill(block, rows, columns)
        return block[: len(rows), : len(columns)]

    def diagonal(self) -> Floats:
        return self._inner.diagonal()

    def matvec(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        return self._inner.matvec(rows, columns, weights)

    def error(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        return self._inner.error(rows, columns, weights)

    def restrict(self, rows: Indices) -> Operator:
        return self._inner.restrict(rows)

    def finer(self) -> Operator | None:
        return self._inner.finer()
