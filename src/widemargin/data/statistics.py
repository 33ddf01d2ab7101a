"""What a fit needs to know about its rows besides kernel values."""

import numpy as np

from widemargin.core.arrays import Array, Floats, Indices
from widemargin.core.jit import compiled, inlined
from widemargin.core.simd import element
from widemargin.data.rows import Rows, for_row_ranges

# 2**64 over the golden ratio: multiplying by it spreads low bits over the high ones.
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
HALF_WORD = np.uint64(32)


def mean_and_variance(rows: Rows, weights: Floats, n_features: int) -> tuple[float, float]:
    """Of all entries, zeros included, with row i counted weights[i] times."""
    shares = weights / weights.sum() / n_features
    # Measuring from one entry makes the variance of constant data exactly zero.
    origin = 0.0 if rows.sparse else float(rows.values[rows.starts[0]])
    mean = origin + _moments(rows, shares, origin, n_features)[0]
    return mean, _moments(rows, shares, mean, n_features)[1]


def centre(rows: Rows) -> Floats:
    """A point amid dense rows. Sparse rows have none: subtracting it would fill them in."""
    return np.empty(0) if rows.sparse else np.asarray(rows.sample().to_matrix().mean(axis=0))


def centre_of_full_columns(rows: Rows) -> Floats:
    """A point amid sparse rows that is 0 wherever any is, so subtracting it fills nothing in.

    It holds for these rows only. Empty if no column is full.
    """
    for some in (rows.sample(), rows):  # the sample spares most data a copy of all its rows
        matrix = some.to_matrix()
        full = np.bincount(matrix.indices, minlength=rows.n_features) == some.n_samples
        if not full.any():
            return np.empty(0)
    return np.where(full, matrix.mean(axis=0), 0)


def first_duplicates(rows: Rows, labels: Floats, threads: int) -> Indices:
    """For each row, the first row with the same entries and the same label."""
    hashes = labels.view(np.uint64).copy()
    for_row_ranges(_hash_rows, rows, hashes, threads=threads)
    table = np.full(2 << rows.n_samples.bit_length(), -1, np.intp)
    first = np.empty(rows.n_samples, np.intp)
    _find_first_copies(rows, labels, hashes, table, first)
    return first


@compiled
def _moments(rows: Rows, shares: Floats, origin: float, n_features: int) -> tuple[float, float]:
    """The weighted sums of x - origin and of its square."""
    first = second = 0.0
    for row in range(len(shares)):
        zeros = n_features - (rows.ends[row] - rows.starts[row])
        plain, squared = -zeros * origin, zeros * origin * origin
        for at in range(rows.starts[row], rows.ends[row]):
            deviation = element(rows.values, at) - origin
            plain += deviation
            squared += deviation * deviation
        first += shares[row] * plain
        second += shares[row] * squared
    return first, second


@inlined
def _mixed(bits: np.uint64) -> np.uint64:
    product = (bits ^ (bits >> HALF_WORD)) * HASH_MULTIPLIER
    return product ^ (product >> HALF_WORD)


@compiled
def _hash_rows(rows: Rows, hashes: Array, first: int, last: int) -> None:
    for row in range(first, last):
        start, digest = rows.starts[row], hashes[row]
        for at in range(start, rows.ends[row]):
            column = element(rows.features, at) if rows.sparse else at - start
            # Adding zero turns -0.0 into 0.0.
            bits = np.float64(element(rows.values, at) + 0.0).view(np.uint64)
            digest += _mixed(bits + np.uint64(column) * HASH_MULTIPLIER)
        hashes[row] = _mixed(digest)


@inlined
def _are_equal(rows: Rows, one: int, other: int) -> bool:
    start, shift = rows.starts[one], rows.starts[other] - rows.starts[one]
    if rows.ends[other] - rows.ends[one] != shift:
        return False
    for at in range(start, rows.ends[one]):
        if rows.values[at] != rows.values[at + shift]:
            return False
        if rows.sparse and rows.features[at] != rows.features[at + shift]:
            return False
    return True


@compiled
def _find_first_copies(
    rows: Rows, labels: Floats, hashes: Array, table: Indices, first: Indices
) -> None:
    """Open addressing, in a table whose size is a power of two."""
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
