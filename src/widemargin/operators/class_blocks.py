"""Within-class kernel blocks, computed once for all the class pairs that need them.

The kernel matrix of a pair (i, j) is [[K_ii, K_ij], [K_ji, K_jj]]. Only K_ij is its own: K_ii
recurs in each of class i's n_classes - 1 pairs.
"""

from typing import Any

import numpy as np

from widemargin.core.arrays import (
    Array,
    Indices,
    Reals2D,
)
from widemargin.core.jit import compiled
from widemargin.core.simd import SQUARE_BYTES, element, put, transpose
from widemargin.operators.base import BlockBuffer, Operator, WrappingOperator, empty_block


class ClassBlock:
    """K among the samples of one class, filled a row at a time as pairs ask for it.

    Two threads may compute a row at once. They write the same values, so no lock is needed.
    """

    def __init__(self, size: int, dtype: Any) -> None:
        self.values = empty_block(size, size, dtype)[:size, :size]
        self.is_computed = np.zeros(size, bool)


class PairOperator(WrappingOperator):
    """`inner`, whose samples are one class's and then another's, with their `ClassBlock`s."""

    def __init__(self, inner: Operator, first: ClassBlock, second: ClassBlock) -> None:
        super().__init__(inner)
        self._blocks, self._buffer = (first, second), BlockBuffer()
        self._all = np.arange(self.size)
        split = len(first.values)
        self._classes = slice(0, split), slice(split, self.size)

    def fill(self, block: Array, rows: Indices, columns: Indices) -> None:
        """Only whole kernel rows use the shared blocks."""
        if not np.array_equal(columns, self._all):
            self._inner.fill(block, rows, columns)
        elif rows is columns:
            self._fill_whole_matrix(block)
        else:
            self._fill_rows(block, rows)

    def _fill_whole_matrix(self, block: Array) -> None:
        first, second = self._classes
        # `fill` overwrites its padding too, so K_ji goes in before the block beside it.
        self._inner.fill(block[first.stop :], self._all[second], self._all[first])
        _mirror(block, first.stop, self._all * block.shape[1])
        for shared, own in zip(self._blocks, self._classes, strict=True):
            if not shared.is_computed.all():
                members = self._all[own]
                shared.values[:] = self._computed(members, members)
                shared.is_computed[:] = True
            block[own, own] = shared.values

    def _fill_rows(self, block: Array, rows: Indices) -> None:
        classes = self._classes
        for shared, own, other in zip(self._blocks, classes, classes[::-1], strict=True):
            at = np.flatnonzero((rows >= own.start) & (rows < own.stop))
            members = rows[at] - own.start
            new = members[~shared.is_computed[members]]
            shared.values[new] = self._computed(new + own.start, self._all[own])
            shared.is_computed[new] = True
            block[at, own] = shared.values[members]
            block[at, other] = self._computed(rows[at], self._all[other])

    def _computed(self, rows: Indices, columns: Indices) -> Array:
        """K[rows, columns], valid until the next call."""
        block = self._buffer.block(len(rows), len(columns), self.dtype)
        if len(rows):
            self._inner.fill(block, rows, columns)
        return block[: len(rows), : len(columns)]


@compiled
def _mirror(block: Reals2D, split: int, row_starts: Indices) -> None:
    """block[:split, split:] = block[split:, :split].T, in SIMD squares where whole ones fit."""
    size, stride, side = len(row_starts), block.shape[1], SQUARE_BYTES // block.itemsize
    whole_rows, whole_columns = size - (size - split) % side, split - split % side
    for row in range(split, whole_rows, side):
        for column in range(0, whole_columns, side):
            transpose(block, column, row_starts, row, block, (column * stride + row, stride))
    for row in range(split, size):
        for column in range(whole_columns if row < whole_rows else 0, split):
            put(block, column * stride + row, element(block, row * stride + column))
