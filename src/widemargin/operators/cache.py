"""The row cache, for kernels whose values cost more to compute than to read back from memory."""

from abc import abstractmethod

import numpy as np

from widemargin.core.arrays import (
    Array,
    Floats,
    Indices,
    Reals2D,
    round_up,
)
from widemargin.core.jit import compiled
from widemargin.core.simd import element, put
from widemargin.operators.base import BLOCK_PADDING, BlockBuffer, Operator, WrappingOperator
from widemargin.operators.stored import gather, weighted_sum

# Caching a value costs fresh memory and a few reads: about this many multiply-adds.
CACHING_WORK = 128
# Computing even one whole kernel row reads all the data. So while few variables are active, rows
# are cached only in batches of at least this many.
SMALLEST_CACHED_BATCH = 48
ROWS_PER_TRANSPOSE = 8


def is_worth_caching(operator: Operator) -> bool:
    """Whether a kernel value costs more to compute again than to keep."""
    return operator.cost_per_value > CACHING_WORK


class RowCache(WrappingOperator):
    """Caches the kernel row K[j, span] of each column j that a product has needed.

    This class decides what is cached. A subclass holds the values, in main memory or on a device.

    At first the span is all samples, so that reconstructing the gradient of shrunk variables needs
    no new kernel values. Once the memory has filled, it is the samples in `focus`, and the cache
    starts afresh whenever they have halved. Unlike LIBSVM's, it evicts nothing in between: a solver
    cycles through more rows than fit, and then evicting the least recently used never hits.
    """

    def __init__(self, inner: Operator) -> None:
        super().__init__(inner)
        self._has_filled = False
        self._more_precise: Operator | None = None
        self._reset(np.arange(self.size))

    @abstractmethod
    def _lay_out(self, row_length: int) -> int:
        """Divide the memory into slots for rows of this length, and return how many there are."""

    @abstractmethod
    def _store(self, first_slot: int, columns: Indices) -> None:
        """Compute K[columns, span] into consecutive slots."""

    @abstractmethod
    def _weighted_sum(self, slots: Indices, weights: Floats, positions: Indices) -> Floats:
        """weights @ cached[slots][:, positions], in float64."""

    @abstractmethod
    def _hand_over_memory(self, inner: Operator) -> "RowCache":
        """Give up the memory to a cache of another operator, and return that cache."""

    def focus(self, rows: Indices) -> None:
        if self._has_filled and (2 * len(rows) <= len(self._span) or not self._spans(rows)):
            self._reset(rows)

    def matvec(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        if not self._spans(rows):
            return self._inner.matvec(rows, columns, weights)
        missing = columns[self._slot_of[columns] < 0]
        if len(missing) >= SMALLEST_CACHED_BATCH or 2 * len(rows) > len(self._span):
            self._cache_rows(missing)
        slots = self._slot_of[columns]
        hits = slots >= 0
        sums = self._weighted_sum(slots[hits], weights[hits], self._position_of[rows])
        if not hits.all():
            sums += self._inner.matvec(rows, columns[~hits], weights[~hits])
        return sums

    def at_higher_precision(self) -> Operator | None:
        """That operator takes over the memory, and this one caches nothing from then on."""
        if self._more_precise is None and (inner := self._inner.at_higher_precision()):
            self._more_precise = self._hand_over_memory(inner)
            self._reset(np.arange(self.size))
        return self._more_precise

    def _reset(self, span: Indices) -> None:
        """Empty the cache. In the two maps, -1 means not cached, or not in the span."""
        self._span, self._used = span, 0
        self._slot_of, self._position_of = np.full((2, self.size), -1, np.intp)
        self._position_of[span] = np.arange(len(span))
        self._n_slots = self._lay_out(len(span))

    def _cache_rows(self, columns: Indices) -> None:
        room = self._n_slots - self._used
        self._has_filled |= len(columns) > room
        columns = columns[:room]
        if len(columns):
            self._store(self._used, columns)
            self._slot_of[columns] = self._used + np.arange(len(columns))
            self._used += len(columns)

    def _spans(self, rows: Indices) -> bool:
        return len(self._span) == self.size or bool((self._position_of[rows] >= 0).all())


class CachedOperator(RowCache):
    """The row cache in at most `budget` bytes of `buffer`. Working sets' blocks use it too."""

    def __init__(self, inner: Operator, budget: int, buffer: BlockBuffer) -> None:
        self._budget, self._buffer, self._uncached_block = budget, buffer, BlockBuffer()
        whole_matrix = round_up(inner.size, BLOCK_PADDING) ** 2
        # Pages that are never written are never really allocated.
        n_values = min(whole_matrix, budget // np.dtype(inner.dtype).itemsize)
        self._memory = buffer.values(n_values, inner.dtype)
        super().__init__(inner)

    def square(self, rows: Indices, buffer: BlockBuffer) -> Array:
        """If the block is all of K and fits, the cache itself is the block."""
        fits = self._n_slots >= round_up(self.size, BLOCK_PADDING)
        if self._used or not (fits and np.array_equal(rows, np.arange(self.size))):
            return super().square(rows, buffer)
        self._inner.fill(self._cached, rows, rows)
        self._reset(rows)
        self._slot_of[rows], self._used = np.arange(self.size), self.size
        return self._cached

    def fill(self, block: Array, rows: Indices, columns: Indices) -> None:
        """Of a symmetric block, only K[missing, missing] is computed, for the uncached rows."""
        if rows is not columns or not self._spans(rows):
            self._inner.fill(block, rows, columns)
            return
        slots = self._slot_of[rows]
        gather(block, self._cached, slots, self._position_of[rows], self.threads)
        missing = np.flatnonzero(slots < 0)
        if len(missing):
            uncached_rows = rows[missing]
            computed = self._uncached_block.block(len(missing), len(missing), self.dtype)
            self._inner.fill(computed, uncached_rows, uncached_rows)
            _complete_by_symmetry(block, np.flatnonzero(slots >= 0), missing, computed)

    def _lay_out(self, row_length: int) -> int:
        stride = round_up(row_length, BLOCK_PADDING)
        self._cached = self._memory[: len(self._memory) // stride * stride].reshape(-1, stride)
        return len(self._cached)

    def _store(self, first_slot: int, columns: Indices) -> None:
        self._inner.fill(self._cached[first_slot:], columns, self._span)

    def _weighted_sum(self, slots: Indices, weights: Floats, positions: Indices) -> Floats:
        return weighted_sum(self._cached, slots, weights, positions, self.threads)

    def _hand_over_memory(self, inner: Operator) -> RowCache:
        self._memory = np.empty(0, self.dtype)
        self._lay_out(1)  # drops the last view, so that the buffer can grow without holding both
        return CachedOperator(inner, self._budget, self._buffer)


@compiled
def _complete_by_symmetry(
    block: Reals2D, found: Indices, missing: Indices, computed: Reals2D
) -> None:
    """Fill block[missing] from the rows block[found], and from computed = K[missing, missing]."""
    # A few rows at a time, so that each cache line of block[found] is read once.
    for first in range(0, len(missing), ROWS_PER_TRANSPOSE):
        for column in found:
            for row in missing[first : first + ROWS_PER_TRANSPOSE]:
                put(
                    block,
                    row * block.shape[1] + column,
                    element(block, column * block.shape[1] + row),
                )
    for i in range(len(missing)):
        for j in range(len(missing)):
            put(block, missing[i] * block.shape[1] + element(missing, j), computed[i, j])
