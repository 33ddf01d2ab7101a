"""Rows of 0 and 1 as bits, whose dot products are counts of the bits that they share."""

import numpy as np

from widemargin.core.arrays import Floats, Int32s
from widemargin.core.jit import compiled
from widemargin.core.simd import SQUARE_BYTES, element
from widemargin.data.rows import DoubleRows, Rows, consecutive_rows, for_row_ranges

WORD_BITS = 32
# Counting a word's bits takes as long as this many entries of a sparse row, or twice as many dense.
ENTRIES_PER_WORD = 3
# float32 holds whole numbers exactly up to 2^24, and the kernel adds two counts.
MOST_BITS = 2**23


def bits_pay_off(rows: Rows) -> bool:
    """Whether the rows are wide and full enough, and a sample of them has only 0 and 1."""
    n_words = -(-rows.n_features // WORD_BITS)
    entries = rows.entries_per_row / (1 if rows.sparse else 2)
    if entries <= ENTRIES_PER_WORD * n_words or rows.n_features > MOST_BITS:
        return False
    return bool(np.isfinite(packed(rows.sample(), threads=1)[1]).all())


def packed(source: Rows, threads: int) -> tuple[Rows, Floats]:
    """Dense rows with a word in the place of each float32, and each one's number of ones.

    That is infinite for a row with any other value.
    """
    n_samples, n_words = source.n_samples, -(-source.n_features // WORD_BITS)
    words, counts = np.zeros(n_samples * n_words + SQUARE_BYTES, np.int32), np.empty(n_samples)
    for_row_ranges(_pack, source, n_words, words, counts, threads=threads)
    return consecutive_rows(words.view(np.float32), n_samples, n_words), counts


@compiled
def _pack(
    source: DoubleRows, n_words: int, words: Int32s, counts: Floats, first: int, last: int
) -> None:
    for row in range(first, last):
        start, n_ones, n_others = source.starts[row], 0, 0
        for at in range(start, source.ends[row]):
            value = element(source.values, at)
            feature = element(source.features, at) if source.sparse else at - start
            words[row * n_words + (feature >> 5)] |= int(value == 1) << (feature & 31)
            n_ones += value == 1
            n_others += (value != 1) & (value != 0)
        counts[row] = np.inf if n_others else n_ones
