"""Statistics of the training rows: their variance, a centre, and which are duplicates."""

import numpy as np

from widemargin.core.arrays import (
    Floats,
    Indices,
    UInt64s,
)
from widemargin.core.jit import compiled, inlined
from widemargin.core.simd import element
from widemargin.data.rows import DoubleRows, Rows, for_row_ranges

# 2**64 over the golden ratio (Fibonacci hashing): multiplying by it spreads low bits to high ones.
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
HALF_WORD = np.uint64(32)


def mean_and_variance(rows: Rows, weights: Floats, n_features: int) -> tuple[float, float]:
    """Return the mean and variance over all entries of the matrix, as gamma="scale" needs them.

    Row i counts weights[i] times, and the zeros of sparse rows count too. `n_features` is that of
    the original data, which differs from `rows.n_features` if unused columns were squeezed out.
    """
    entry_weights = weights / weights.sum() / n_features
    # Measuring from one entry makes the variance of constant data exactly zero.
    origin = 0.0 if rows.sparse else float(rows.values[rows.starts[0]])
    mean = origin + _moments(rows, entry_weights, origin, n_features)[0]
    return mean, _moments(rows, entry_weights, mean, n_features)[1]


def centre(rows: Rows) -> Floats:
    """Return the mean of a sample of dense rows, of shape (n_features,), to centre them with.

    For sparse rows it is empty, because subtracting a mean would make them dense.
    """
    return np.empty(0) if rows.sparse else np.asarray(rows.sample().to_matrix().mean(axis=0))


def centre_of_full_columns(rows: Rows) -> Floats:
    """Return the mean of the columns that every sparse row stores, and 0 for the other columns.

    Subtracting it keeps these rows sparse, though not other rows. It is empty if no column is full.
    """
    for subset in (rows.sample(), rows):  # For most data the sample says no, without a full copy.
        matrix = subset.to_matrix()
        full = np.bincount(matrix.indices, minlength=rows.n_features) == subset.n_samples
        if not full.any():
            return np.empty(0)
    return np.where(full, matrix.mean(axis=0), 0)


def first_duplicates(rows: Rows, labels: Floats, threads: int) -> Indices:
    """Return, for each row, the index of the first row with the same entries and label.

    That is its own index if no earlier row equals it. `labels` is float64, of shape (n_samples,).
    """
    labels = np.ascontiguousarray(labels)
    hashes = labels.view(np.uint64).copy()
    for_row_ranges(_hash_rows, rows, hashes, threads=threads)
    table = np.full(2 << rows.n_samples.bit_length(), -1, np.intp)
    first = np.empty(rows.n_samples, np.intp)
    _find_first_duplicates(rows, labels, hashes, table, first)
    return first


@compiled
def _moments(
    rows: DoubleRows, entry_weights: Floats, origin: float, n_features: int
) -> tuple[float, float]:
    """Return the weighted sums of (x - origin) and (x - origin)^2 over all entries x."""
    first_moment = second_moment = 0.0
    for row in range(len(entry_weights)):
        zeros = n_features - (rows.ends[row] - rows.starts[row])
        row_sum = -zeros * origin
        row_squares = zeros * origin * origin
        for at in range(rows.starts[row], rows.ends[row]):
            deviation = element(rows.values, at) - origin
            row_sum += deviation
            row_squares += deviation * deviation
        first_moment += entry_weights[row] * row_sum
        second_moment += entry_weights[row] * row_squares
    return first_moment, second_moment


@inlined
def _mix_bits(bits: np.uint64) -> np.uint64:
    product = (bits ^ (bits >> HALF_WORD)) * HASH_MULTIPLIER
    return product ^ (product >> HALF_WORD)


@compiled
def _hash_rows(rows: DoubleRows, hashes: UInt64s, first: int, last: int) -> None:
    """Mix each row's entries and their columns into hashes[row], which holds its label's bits."""
    for row in range(first, last):
        start = rows.starts[row]
        digest = hashes[row]
        for at in range(start, rows.ends[row]):
            column = element(rows.features, at) if rows.sparse else at - start
            # Adding zero turns -0.0 into 0.0.
            bits = np.float64(element(rows.values, at) + 0.0).view(np.uint64)
            digest += _mix_bits(bits + np.uint64(column) * HASH_MULTIPLIER)
        hashes[row] = _mix_bits(digest)


@inlined
def _are_equal(rows: Rows, one: int, other: int) -> bool:
    start = rows.starts[one]
    shift = rows.starts[other] - start
    if rows.ends[other] - rows.ends[one] != shift:
        return False
    for at in range(start, rows.ends[one]):
        if rows.values[at] != rows.values[at + shift]:
            return False
        if rows.sparse and rows.features[at] != rows.features[at + shift]:
            return False
    return True


@compiled
def _find_first_duplicates(
    rows: DoubleRows, labels: Floats, hashes: UInt64s, table: Indices, first: Indices
) -> None:
    """Fill `first` by looking each row up in a hash table with linear probing.

    `table` starts as all -1, and its size is a power of two greater than the number of rows.
    """
    for row in range(len(first)):
        slot = np.intp(hashes[row]) & (len(table) - 1)
        while table[slot] >= 0:
            seen = table[slot]
            alike = hashes[seen] == hashes[row] and labels[seen] == labels[row]
            if alike and _are_equal(rows, seen, row):
                break
            slot = (slot + 1) & (len(table) - 1)
        if table[slot] < 0:
            table[slot] = row
        first[row] = table[slot]
