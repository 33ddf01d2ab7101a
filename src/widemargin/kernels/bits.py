"""Rows of 0 and 1 as bits, whose dot products are counts of the bits that they share."""

import numpy as np

from widemargin.core.arrays import Floats, Int32s
from widemargin.core.instruction_sets import counts_bits, multiplies_bytes
from widemargin.core.jit import compiled, inlined
from widemargin.core.simd import SQUARE_BYTES, element
from widemargin.data.rows import DoubleRows, Rows, consecutive_rows, for_row_ranges
from widemargin.kernels.tiles.shapes import COMMON_BITS, COUNTED_BITS

WORD_BITS = 32
BIT_PRODUCT = COUNTED_BITS if counts_bits() else COMMON_BITS
# Counting a word's bits takes as long as this many entries of a sparse row.
ENTRIES_PER_WORD = 0.75 if counts_bits() else 3
# An entry of a sparse row takes as long as this many of a dense one, which is held as integers.
DENSE_PER_SPARSE = 10 if multiplies_bytes() else 5
# float32 holds whole numbers exactly up to 2^24, and the kernel adds two counts.
MOST_BITS = 2**23
# Other data nearly always shows in this many rows, before all are packed in vain.
TESTED_ROWS = 16


def bits_pay_off(rows: Rows) -> bool:
    """Whether the first rows have only 0 and 1, and the rows are wide and full enough."""
    n_words = -(-rows.n_features // WORD_BITS)
    if rows.n_features > MOST_BITS or not _starts_with_bits(rows):
        return False
    entries = rows.entries_per_row / (1 if rows.sparse else DENSE_PER_SPARSE)
    return entries > ENTRIES_PER_WORD * n_words


@compiled
def _starts_with_bits(rows: DoubleRows) -> bool:
    for row in range(min(len(rows.starts), TESTED_ROWS)):
        for value in rows.values[rows.starts[row] : rows.ends[row]]:
            if value != 0 and value != 1:
                return False
    return True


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
        own = words[row * n_words : (row + 1) * n_words]
        start, end = source.starts[row], source.ends[row]
        if source.sparse:
            for at in range(start, end):
                feature = element(source.features, at)
                own[feature >> 5] |= int(element(source.values, at) == 1) << (feature & 31)
        else:
            for word in range(n_words):
                begin = start + word * WORD_BITS
                own[word] = _word(source.values, begin, min(WORD_BITS, end - begin))
        n_ones = n_zeros = 0
        for at in range(start, end):
            n_ones += element(source.values, at) == 1
            n_zeros += element(source.values, at) == 0
        counts[row] = n_ones if n_ones + n_zeros == end - start else np.inf


@inlined
def _word(values: Floats, start: int, n_bits: int) -> int:
    word = 0
    for bit in range(n_bits):
        word |= int(element(values, start + bit) == 1) << bit
    return word
