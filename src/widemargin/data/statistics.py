"""Statistics of the training rows: their variance, a centre, and which are duplicates."""

import numpy as np

from widemargin.core.arena import fill
from widemargin.core.arrays import Floats, Indices, UInt64s
from widemargin.core.blas import add_scaled
from widemargin.core.jit import compiled, inlined, subroutine
from widemargin.core.simd import element, filled, fma, lanes, load, total
from widemargin.data.rows import DoubleRows, Rows, for_row_ranges

# 2**64 over the golden ratio (Fibonacci hashing): multiplying by it spreads low bits to high ones.
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
HALF_WORD = np.uint64(32)


def mean_and_variance(rows: Rows, weights: Floats, n_features: int) -> tuple[float, float]:
    """Return the mean and variance over all entries of the matrix, as gamma="scale" needs them.

    Row i counts weights[i] times, and the zeros of sparse rows count too. `n_features` is that of
    the original data, which differs from `rows.n_features` if unused columns were squeezed out.
    """
    return _mean_and_variance(rows, np.ascontiguousarray(weights), n_features)


def centre(rows: Rows) -> Floats:
    """Return the mean of a sample of dense rows, of shape (n_features,), to centre them with.

    For sparse rows it is empty, because subtracting a mean would make them dense.
    """
    if rows.sparse:
        return np.empty(0)
    mean = np.zeros(rows.n_features)
    _mean_of_rows(rows.sample(), mean)
    return mean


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


def first_duplicates(rows: Rows, threads: int) -> Indices:
    """Return, for each row, the first row with the same entries, which may be itself."""
    return _first_equal(rows, row_hashes(rows, threads))


def _first_equal(rows: Rows, hashes: UInt64s) -> Indices:
    n_samples = len(hashes)
    table, first = np.empty(2 << n_samples.bit_length(), np.intp), np.empty(n_samples, np.intp)
    _find_first_duplicates(rows, hashes, table, first)
    return first


def first_near_copies(rows: Rows, spacing: float, threads: int) -> Indices:
    """Return, for each row, the first row that rounds to the same point of a grid."""
    hashes = np.empty(rows.n_samples, np.uint64)
    for_row_ranges(_hash_grid_points, rows, 1 / spacing, hashes, threads=threads)
    no_entries = rows._replace(ends=rows.starts)  # so that their hashes alone tell rows apart
    return _first_equal(no_entries, hashes)


def row_hashes(rows: Rows, threads: int) -> UInt64s:
    hashes = np.empty(rows.n_samples, np.uint64)
    for_row_ranges(_hash_rows, rows, hashes, threads=threads)
    return hashes


@compiled
def _mean_of_rows(rows: DoubleRows, mean: Floats) -> None:
    """`mean` starts at zero."""
    for start in rows.starts:
        add_scaled(1.0, rows.values, start, mean, 0, len(mean))
    for column in range(len(mean)):
        mean[column] /= len(rows.starts)


@compiled
def _mean_and_variance(rows: DoubleRows, weights: Floats, n_features: int) -> tuple[float, float]:
    total_weight = 0.0
    for weight in weights:
        total_weight += weight
    # Measuring from one entry makes the variance of constant data exactly zero.
    origin = 0.0 if rows.sparse else rows.values[rows.starts[0]]
    mean = origin + _moments(rows, weights, total_weight, origin, n_features)[0]
    return mean, _moments(rows, weights, total_weight, mean, n_features)[1]


@subroutine
def _moments(
    rows: Rows, weights: Floats, total_weight: float, origin: float, n_features: int
) -> tuple[float, float]:
    """Return the weighted means of (x - origin) and (x - origin)^2 over all entries x."""
    first_moment = second_moment = 0.0
    for row in range(len(weights)):
        start, end = rows.starts[row], rows.ends[row]
        zeros, entry_weight = n_features - (end - start), weights[row] / total_weight / n_features
        row_sum, row_squares = _deviations(rows.values, start, end, origin)
        first_moment += entry_weight * (row_sum - zeros * origin)
        second_moment += entry_weight * (row_squares + zeros * origin * origin)
    return first_moment, second_moment


@inlined
def _deviations(values: Floats, start: int, end: int, origin: float) -> tuple[float, float]:
    """Return the sums of (x - origin) and (x - origin)^2 over x in values[start:end]."""
    vectorised = end - (end - start) % lanes(values, 2)
    sums = squares = filled(values, 0, 2)
    for at in range(start, vectorised, lanes(values, 2)):
        x = load(values, at, 2) - origin
        sums, squares = sums + x, fma(x, x, squares)
    whole_sum, whole_squares = total(sums), total(squares)
    for at in range(vectorised, end):
        deviation = element(values, at) - origin
        whole_sum += deviation
        whole_squares += deviation * deviation
    return whole_sum, whole_squares


@inlined
def _mix_bits(bits: np.uint64) -> np.uint64:
    product = (bits ^ (bits >> HALF_WORD)) * HASH_MULTIPLIER
    return product ^ (product >> HALF_WORD)


@inlined
def _hash_entry(rows: Rows, start: int, at: int) -> np.uint64:
    column = element(rows.features, at) if rows.sparse else at - start
    # Adding zero turns -0.0 into 0.0.
    bits = np.float64(element(rows.values, at) + 0.0).view(np.uint64)
    return _mix_bits(bits + np.uint64(column) * HASH_MULTIPLIER)


@compiled
def _hash_rows(rows: DoubleRows, hashes: UInt64s, first: int, last: int) -> None:
    """Mix each row's entries and their columns into hashes[row]."""
    for row in range(first, last):
        start, digest = rows.starts[row], np.uint64(0)
        for at in range(start, rows.ends[row]):
            digest += _hash_entry(rows, start, at)
        hashes[row] = _mix_bits(digest)


@compiled
def _hash_grid_points(
    rows: DoubleRows, scale: float, hashes: UInt64s, first: int, last: int
) -> None:
    """Hash round(x * scale) for each row x. A zero adds nothing, whether or not it is stored."""
    for row in range(first, last):
        start, digest = rows.starts[row], np.uint64(0)
        for at in range(start, rows.ends[row]):
            column = element(rows.features, at) if rows.sparse else at - start
            bits = np.float64(np.rint(element(rows.values, at) * scale) + 0.0).view(np.uint64)
            mixed = _mix_bits(bits + np.uint64(column) * HASH_MULTIPLIER)
            digest += mixed if bits else np.uint64(0)
        hashes[row] = digest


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
    rows: DoubleRows, hashes: UInt64s, table: Indices, first: Indices
) -> None:
    """Fill `first` by looking each row up in a hash table with linear probing.

    The size of `table` is a power of two greater than the number of rows.
    """
    fill(table, -1)
    for row in range(len(first)):
        slot = np.intp(hashes[row]) & (len(table) - 1)
        while table[slot] >= 0:
            seen = table[slot]
            if hashes[seen] == hashes[row] and _are_equal(rows, seen, row):
                break
            slot = (slot + 1) & (len(table) - 1)
        if table[slot] < 0:
            table[slot] = row
        first[row] = table[slot]
