"""A row cache, for kernels whose values cost more to compute than to read back."""

import numpy as np

from widemargin.core.arrays import Array, Floats, Indices, round_up
from widemargin.core.jit import compiled
from widemargin.operators.base import BLOCK_PADDING, BlockBuffer, Operator
from widemargin.operators.stored import (
    GATHER_WORK,
    STREAM_WORK,
    gather,
    gathered_sums,
    streamed_sums,
)

# Keeping a value costs fresh memory and a few reads: about this many multiply-adds.
KEEPING_WORK = 128
# Computing even one whole row reads all the data. So while few rows are active, columns wait
# until there are this many.
SMALLEST_BATCH = 48


def is_worth_caching(operator: Operator) -> bool:
    return operator.cost_per_value > KEEPING_WORK


class CachedOperator(Operator):
    """Keeps K[j, span] for each column j that a product has needed, until its memory is full.

    The span is all rows, so that a row which shrinking dropped is refreshed without new kernel
    values. Once the memory has filled, it is the rows in focus instead. Nothing is evicted in
    between: a solver cycles through more columns than fit, where evicting the oldest never hits.
    """

    def __init__(self, inner: Operator, budget: int, buffer: BlockBuffer) -> None:
        self._inner, self._budget, self._buffer = inner, budget, buffer
        self._inherit(inner)
        whole = round_up(self.size, BLOCK_PADDING) ** 2
        # Pages that are never written are never really allocated.
        self._memory = buffer.values(
            min(whole, budget // np.dtype(self.dtype).itemsize), self.dtype
        )
        self._fresh = BlockBuffer()
        self._has_filled = False
        self._finer: Operator | None = None
        self._start(np.arange(self.size))

    def _start(self, span: Indices) -> None:
        self._span, self._used = span, 0
        self._line_of, self._position_of = np.full((2, self.size), -1, np.intp)
        self._position_of[span] = np.arange(len(span))
        width = round_up(len(span), BLOCK_PADDING)
        self._kept = self._memory[: len(self._memory) // width * width].reshape(-1, width)

    def focus(self, rows: Indices) -> None:
        if self._has_filled and (2 * len(rows) <= len(self._span) or not self._spans(rows)):
            self._start(rows)

    def matvec(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        if not self._spans(rows):
            return self._inner.matvec(rows, columns, weights)
        missing = columns[self._line_of[columns] < 0]
        if len(missing) >= SMALLEST_BATCH or 2 * len(rows) > len(self._span):
            self._keep(missing)
        lines, positions = self._line_of[columns], self._position_of[rows]
        found = lines >= 0
        if len(rows) * GATHER_WORK < len(self._span) * STREAM_WORK / 4:
            sums = gathered_sums(self._kept, lines[found], weights[found], positions, self.threads)
        else:
            sums = streamed_sums(self._kept, lines[found], weights[found], self.threads)[positions]
        if not found.all():
            sums += self._inner.matvec(rows, columns[~found], weights[~found])
        return sums

    def square(self, rows: Indices, buffer: BlockBuffer) -> Array:
        height = round_up(self.size, BLOCK_PADDING)
        if self._used or len(rows) < self.size or len(self._kept) < height:
            return super().square(rows, buffer)
        self._inner.fill(self._kept, rows, rows)
        self._start(rows)
        self._line_of[rows], self._used = np.arange(self.size), self.size
        return self._kept

    def fill(self, block: Array, rows: Indices, columns: Indices) -> None:
        if rows is not columns or not self._spans(rows):
            self._inner.fill(block, rows, columns)
            return
        lines = self._line_of[rows]
        gather(block, self._kept, lines, self._position_of[rows], self.threads)
        missing = np.flatnonzero(lines < 0)
        if len(missing):
            fresh, others = self._fresh.block(len(missing), len(missing), self.dtype), rows[missing]
            self._inner.fill(fresh, others, others)
            _complete(block, np.flatnonzero(lines >= 0), missing, fresh)

    def _keep(self, columns: Indices) -> None:
        room = len(self._kept) - self._used
        self._has_filled |= len(columns) > room
        columns = columns[:room]
        if len(columns):
            self._inner.fill(self._kept[self._used :], columns, self._span)
            self._line_of[columns] = self._used + np.arange(len(columns))
            self._used += len(columns)

    def _spans(self, rows: Indices) -> bool:
        return len(self._span) == self.size or bool((self._position_of[rows] >= 0).all())

    def diagonal(self) -> Floats:
        return self._inner.diagonal()

    def error(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        return self._inner.error(rows, columns, weights)

    def restrict(self, rows: Indices) -> Operator:
        return self._inner.restrict(rows)

    def at_higher_precision(self) -> Operator | None:
        """It takes over this one's memory, and this one keeps nothing from then on."""
        if self._finer is None and (more_precise := self._inner.at_higher_precision()):
            self._memory = np.empty(0, self.dtype)
            self._start(np.arange(self.size))
            self._finer = CachedOperator(more_precise, self._budget, self._buffer)
        return self._finer


@compiled
def _complete(block: Array, found: Indices, missing: Indices, fresh: Array) -> None:
    """Fill a symmetric block's missing rows from its other rows and from K[missing, missing]."""
    for i in range(len(missing)):
        row = block[missing[i]]
        for column in found:
            row[column] = block[column, missing[i]]
        for j in range(len(missing)):
            row[missing[j]] = fresh[i, j]
