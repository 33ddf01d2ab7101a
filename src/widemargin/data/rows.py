"""The row source: a data matrix in the one form that compiled code reads."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.lib.stride_tricks import sliding_window_view

from widemargin.core.arrays import Array, Floats, Indices, Matrix, read_only
from widemargin.core.jit import compiled
from widemargin.core.simd import element
from widemargin.core.threads import for_ranges

# A stored entry costs the sparse tile about three times what any entry costs the dense one.
SPARSE_BELOW_DENSITY = 0.3
# Density and the centre steer speed and rounding only, so a sample of rows is enough.
SAMPLED_ROWS = 256
# The sparse tile keeps a table with an entry per column. Past this, unused ones are squeezed out.
WIDEST_TABLE = 2**20
# What a plain pass over the data costs, in the tiles' multiply-adds.
WORK_PER_ENTRY = 24
NO_FEATURES = read_only(np.empty(0), np.int32)


class Rows(NamedTuple):
    """Row i is values[starts[i]:ends[i]]. If sparse, `features` has each value's column, ascending.

    A subset of rows shares `values` with the whole.
    """

    values: Array
    features: Array
    starts: Indices
    ends: Indices
    n_features: int
    sparse: bool

    @property
    def n_samples(self) -> int:
        return len(self.starts)

    @property
    def entries_per_row(self) -> float:
        if not self.sparse:
            return self.n_features
        return float((self.ends - self.starts).sum()) / max(self.n_samples, 1)

    def take(self, indices: Indices | slice) -> "Rows":
        starts, ends = (np.ascontiguousarray(v[indices]) for v in (self.starts, self.ends))
        return Rows(self.values, self.features, starts, ends, self.n_features, self.sparse)

    def sample(self) -> "Rows":
        return self.take(slice(None, None, self.n_samples // SAMPLED_ROWS + 1))

    def to_matrix(self) -> Matrix:
        """A copy as a NumPy array or a CSR matrix."""
        if not self.sparse:
            return sliding_window_view(self.values, self.n_features)[self.starts]
        lengths = self.ends - self.starts
        pointers = np.concatenate([[0], np.cumsum(lengths)])
        at = np.repeat(self.starts - pointers[:-1], lengths) + np.arange(pointers[-1])
        return sp.csr_array((self.values[at], self.features[at], pointers), self.shape)

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_samples, self.n_features


class RowFormat(NamedTuple):
    """How a model holds its rows. Rows to predict are put in the same form."""

    sparse: bool
    used_columns: Array | None = None

    @classmethod
    def suiting(cls, matrix: Matrix) -> "RowFormat":
        """Choose by density, whatever the type of the matrix."""
        n_samples, n_features = matrix.shape
        if sp.issparse(matrix):
            density = matrix.nnz / max(n_samples * n_features, 1)
        else:
            sample = matrix[:: n_samples // SAMPLED_ROWS + 1]
            density = np.count_nonzero(sample) / max(sample.size, 1)
        squeeze = (
            sp.issparse(matrix) and n_features > WIDEST_TABLE and density < SPARSE_BELOW_DENSITY
        )
        used_columns = np.unique(matrix.indices) if squeeze else None
        return cls(bool(density < SPARSE_BELOW_DENSITY), used_columns)

    def rows(self, matrix: Matrix, threads: int = 1) -> Rows:
        """View, or convert, a float64 array or a canonical CSR matrix."""
        if not sp.issparse(matrix):
            dense = _dense_rows(matrix)
            rows = _without_zeros(dense, threads) if self.sparse else dense
        elif self.sparse:
            values = read_only(matrix.data, np.float64)
            rows = _sparse_rows(values, matrix.indices, matrix.indptr, matrix.shape[1])
        else:
            rows = _dense_rows(matrix.toarray())
        return rows if self.used_columns is None else _squeezed(rows, self.used_columns)


def for_row_ranges(
    function: Callable[..., None], rows: Rows, *arguments: object, threads: int
) -> None:
    """Run `function(rows, *arguments, first, last)` on ranges that cover the rows."""
    entries = min(rows.n_features, len(rows.values) / max(rows.n_samples, 1))
    work = partial(function, rows, *arguments)
    for_ranges(work, rows.n_samples, WORK_PER_ENTRY * (1 + entries), threads)


def only_columns(matrix: Matrix, ascending: Array) -> Matrix:
    """matrix[:, ascending] for CSR. SciPy's own takes memory for every column, used or not."""
    places = np.searchsorted(ascending, matrix.indices)
    kept = np.append(ascending, -1)[places] == matrix.indices
    pointers = np.append(0, np.cumsum(kept))[matrix.indptr]
    return sp.csr_array(
        (matrix.data[kept], places[kept], pointers), (matrix.shape[0], len(ascending))
    )


def _dense_rows(array: Floats) -> Rows:
    n_samples, n_features = array.shape
    starts = np.arange(n_samples) * n_features
    values = read_only(array, np.float64).reshape(-1)
    return Rows(values, NO_FEATURES, starts, starts + n_features, n_features, False)


def _sparse_rows(values: Floats, features: Array, pointers: Array, n_features: int) -> Rows:
    pointers = pointers.astype(np.intp)
    return Rows(
        values, read_only(features, np.int32), pointers[:-1], pointers[1:], int(n_features), True
    )


def _squeezed(rows: Rows, used_columns: Array) -> Rows:
    """Renumber used columns to odd numbers and the gaps to even ones, which keeps their order."""
    before, through = (np.searchsorted(used_columns, rows.features, s) for s in ("left", "right"))
    features = read_only(before + through, np.int32)
    return rows._replace(features=features, n_features=2 * len(used_columns) + 1)


def _without_zeros(dense: Rows, threads: int) -> Rows:
    counts = np.zeros(dense.n_samples + 1, np.intp)
    for_row_ranges(_count_entries, dense, counts[1:], threads=threads)
    pointers = np.cumsum(counts)
    values, features = np.empty(pointers[-1]), np.empty(pointers[-1], np.int32)
    for_row_ranges(_copy_entries, dense, pointers, values, features, threads=threads)
    return _sparse_rows(read_only(values, np.float64), features, pointers, dense.n_features)


@compiled
def _count_entries(dense: Rows, counts: Indices, first: int, last: int) -> None:
    for row in range(first, last):
        start, count = dense.starts[row], 0
        for column in range(dense.n_features):
            count += element(dense.values, start + column) != 0
        counts[row] = count


@compiled
def _copy_entries(
    dense: Rows, pointers: Indices, values: Floats, features: Array, first: int, last: int
) -> None:
    for row in range(first, last):
        start, at, end, column = dense.starts[row], pointers[row], pointers[row + 1], 0
        # Writing zeros too, and overwriting them, spares a branch that cannot be predicted.
        while at < end:
            value = element(dense.values, start + column)
            values[np.uintp(at)], features[np.uintp(at)] = value, column
            at += value != 0
            column += 1
