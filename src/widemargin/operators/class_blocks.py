"""Within-class kernel rows, computed once for all the class pairs that need them."""

from typing import Any

import numpy as np

from widemargin.core.arrays import Array, Floats, Indices
from widemargin.core.jit import compiled
from widemargin.core.simd import SQUARE_BYTES, element, put, transpose
from widemargin.operators.base import BlockBuffer, Operator, block_shape, empty_block


class ClassBlock:
    """K[members, members] for one class, a row at a time as pairs ask for it.

    Two threads may compute a row at once. They write the same values, so no lock is needed.
    """

    def __init__(self, size: int, dtype: Any) -> None:
        self.values = empty_block(size, size, dtype)[:size, :size]
        self.known = np.zeros(size, bool)

    @staticmethod
    def bytes_for(size: int, dtype: Any) -> int:
        return int(np.prod(block_shape(size, size)) * np.dtype(dtype).itemsize)


class PairOperator(Operator):
    """K on the rows of two classes, first one's first. Whole rows take half from a `ClassBlock`."""

    def __init__(self, inner: Operator, first: ClassBlock, second: ClassBlock) -> None:
        self._inner, self._blocks, self._buffer = inner, (first, second), BlockBuffer()
        self._inherit(inner)
        self._all = np.arange(self.size)
        self._halves = slice(0, len(first.known)), slice(len(first.known), self.size)

    def fill(self, block: Array, rows: Indices, columns: Indices) -> None:
        if not np.array_equal(columns, self._all):
            self._inner.fill(block, rows, columns)
        elif rows is columns:
            self._fill_all(block)
        else:
            self._fill_rows(block, rows)

    def _fill_all(self, block: Array) -> None:
        first, second = self._halves
        # Filling overwrites the padding too, so the part that comes first goes in first.
        self._inner.fill(block[first.stop :], self._all[second], self._all[first])
        _mirror(block, first.stop, self._all * block.shape[1])
        for shared, own in zip(self._blocks, self._halves, strict=True):
            if not shared.known.all():
                members = self._all[own]
                shared.values[:] = self._computed(members, members)
                shared.known[:] = True
            block[own, own] = shared.values

    def _fill_rows(self, block: Array, rows: Indices) -> None:
        halves = self._halves
        for shared, own, other in zip(self._blocks, halves, halves[::-1], strict=True):
            at = np.flatnonzero((rows >= own.start) & (rows < own.stop))
            members = rows[at] - own.start
            new = members[~shared.known[members]]
            shared.values[new] = self._computed(new + own.start, self._all[own])
            shared.known[new] = True
            block[at, own] = shared.values[members]
            block[at, other] = self._computed(rows[at], self._all[other])

    def _computed(self, rows: Indices, columns: Indices) -> Array:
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

    def at_higher_precision(self) -> Operator | None:
        return self._inner.at_higher_precision()


@compiled
def _mirror(block: Array, split: int, row_starts: Indices) -> None:
    """block[:split, split:] = block[split:, :split].T, in squares where whole ones fit."""
    size, stride, side = len(row_starts), block.shape[1], SQUARE_BYTES // block.itemsize
    whole_rows, whole_columns = size - (size - split) % side, split - split % side
    for row in range(split, whole_rows, side):
        for column in range(0, whole_columns, side):
            transpose(block, column, row_starts, row, block, (column * stride + row, stride))
    for row in range(split, size):
        for column in range(whole_columns if row < whole_rows else 0, split):
            put(block, column * stride + row, element(block, row * stride + column))
