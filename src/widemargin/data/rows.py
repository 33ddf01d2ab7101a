"""`Rows`: a dense or sparse data matrix in the one form that compiled code reads.

`RowFormat` chooses between dense and sparse storage, and converts NumPy and SciPy matrices.
"""

from collections.abc import Callable
from functools import partial
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.lib.stride_tricks import sliding_window_view

from widemargin.core.arrays import (
    Array,
    Floats,
    Indices,
    Int32s,
    Matrix,
    Reals,
)
from widemargin.core.jit import compiled
from widemargin.core.simd import element
from widemargin.core.threads import for_ranges

# Data is held as sparse below this fraction of nonzeros: in the kernel tiles, a stored entry of a
# sparse row costs about three times as much as an entry of a dense one.
SPARSE_BELOW_DENSITY = 0.3
# The density and the centre of the data affect only speed and rounding, so this many rows are
# enough to estimate them.
SAMPLED_ROWS = 256
# A sample of wide dense rows has about SAMPLED_ENTRIES entries, and at least FEWEST_SAMPLED_ROWS.
SAMPLED_ENTRIES, FEWEST_SAMPLED_ROWS = 2**18, 16
# The sparse tiles keep a lookup table with an entry per feature. With more features than this,
# those that no training row uses are squeezed out.
MAX_FEATURES_UNSQUEEZED = 2**20
# The cost per entry of a scalar pass over the data, in SIMD multiply-adds.
PASS_WORK_PER_ENTRY = 24
# `Rows.features` of dense rows.
NO_FEATURES = np.empty(0, np.int32)


class Rows(NamedTuple):
    """A matrix of shape (n_samples, n_features), in which row i is values[starts[i]:ends[i]].

    This is CSR with separate start and end pointers, so a subset of the rows shares `values` with
    the whole. If `sparse`, `features` has the column of each value, ascending within a row.
    Otherwise every row stores all n_features values and `features` is empty.
    """

    values: Reals
    features: Int32s
    starts: Indices
    ends: Indices
    n_features: int
    sparse: bool

    @property
    def n_samples(self) -> int:
        return len(self.starts)

    @property
    def entries_per_row(self) -> float:
        """The mean number of stored values in a row."""
        if not self.sparse:
            return self.n_features
        return float((self.ends - self.starts).sum()) / max(self.n_samples, 1)

    def take(self, indices: Indices | slice) -> "Rows":
        """Return these rows, without copying their values."""
        starts = np.ascontiguousarray(self.starts[indices])
        ends = np.ascontiguousarray(self.ends[indices])
        return Rows(self.values, self.features, starts, ends, self.n_features, self.sparse)

    def sample(self) -> "Rows":
        """Return at most SAMPLED_ROWS evenly spaced rows."""
        step = sampling_step(len(self.starts), 1 if self.sparse else self.n_features)
        return self if step == 1 else self.take(slice(None, None, step))

    def to_matrix(self) -> Matrix:
        """Return a copy as a NumPy array, or as a CSR array if sparse."""
        if not self.sparse:
            return sliding_window_view(self.values, self.n_features)[self.starts]
        lengths = self.ends - self.starts
        indptr = np.concatenate([[0], np.cumsum(lengths)])
        at = np.repeat(self.starts - indptr[:-1], lengths) + np.arange(indptr[-1])
        return sp.csr_array((self.values[at], self.features[at], indptr), self.shape)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.starts), self.n_features


DoubleRows: TypeAlias = Annotated[Rows, np.float64]


class RowFormat(NamedTuple):
    """How a model stores its rows. Rows to predict are converted to the same format.

    `used_columns` is None, or the ascending features that occur in very wide sparse training data.
    The features are then renumbered, so that memory does not grow with the unused ones.
    """

    sparse: bool
    used_columns: Array | None = None

    @classmethod
    def for_matrix(
        cls, matrix: Matrix, most_features: int = MAX_FEATURES_UNSQUEEZED
    ) -> "RowFormat":
        """Choose the format for a matrix by its density, whether its type is dense or sparse.

        Sparse rows with more than `most_features` are squeezed.
        """
        n_samples, n_features = matrix.shape
        if isinstance(matrix, np.ndarray):
            sample = matrix[:: sampling_step(n_samples, n_features)]
            return cls(count_nonzero(sample) < SPARSE_BELOW_DENSITY * sample.size)
        sparse = bool(matrix.nnz / max(n_samples * n_features, 1) < SPARSE_BELOW_DENSITY)
        squeeze = sparse and n_features > most_features
        return cls(sparse, np.unique(matrix.indices) if squeeze else None)

    def rows(self, matrix: Matrix, threads: int = 1) -> Rows:
        """Return a float64 array or a canonical CSR matrix in this format; a view if possible."""
        if isinstance(matrix, np.ndarray):
            dense = _dense_rows(matrix)
            rows = compressed(dense, threads) if self.sparse else dense
        elif self.sparse:
            values = np.ascontiguousarray(matrix.data, np.float64)
            rows = _sparse_rows(values, matrix.indices, matrix.indptr, matrix.shape[1])
        else:
            rows = _dense_rows(matrix.toarray())
        return rows if self.used_columns is None else _squeezed(rows, self.used_columns)


def count_nonzero(matrix: Floats) -> int:
    """Like NumPy's, which is not vectorised for floats."""
    return _count_nonzero(np.ascontiguousarray(matrix, np.float64).ravel())


@compiled
def _count_nonzero(values: Floats) -> int:
    count = 0
    for at in range(len(values)):
        count += element(values, at) != 0
    return count


def sampling_step(n_samples: int, n_features: int) -> int:
    """Return the distance between the rows of a sample."""
    n_sampled = max(SAMPLED_ENTRIES // (n_features or 1), FEWEST_SAMPLED_ROWS)
    return n_samples // min(n_sampled, SAMPLED_ROWS) + 1


def for_row_ranges(
    function: Callable[..., None], rows: Rows, *arguments: object, threads: int, passes: float = 1
) -> None:
    """Run a pass over the rows in parallel, as `function(rows, *arguments, first, last)`.

    The half-open ranges [first, last) cover each row once. `passes` scales the estimated work.
    """
    n_samples = len(rows.starts)
    entries = min(rows.n_features, len(rows.values) / (n_samples or 1))
    work = partial(function, rows, *arguments)
    for_ranges(work, n_samples, PASS_WORK_PER_ENTRY * passes * (1 + entries), threads)


def consecutive_rows(values: Array, n_samples: int, n_features: int) -> Rows:
    """Dense rows that follow one another in the flat array `values`."""
    end = (n_samples + 1) * n_features
    bounds = np.arange(0, end, n_features) if n_features else np.zeros(n_samples + 1, np.intp)
    return Rows(values, NO_FEATURES, bounds[:-1], bounds[1:], n_features, False)


def select_columns(matrix: Matrix, ascending: Array) -> Matrix:
    """Return matrix[:, ascending] for a CSR matrix and sorted column numbers.

    SciPy's own indexing takes memory for every column of the matrix, used or not.
    """
    new_indices = np.searchsorted(ascending, matrix.indices)
    kept = np.concatenate([ascending, [-1]])[new_indices] == matrix.indices
    indptr = np.append(0, np.cumsum(kept))[matrix.indptr]
    return sp.csr_array(
        (matrix.data[kept], new_indices[kept], indptr), (matrix.shape[0], len(ascending))
    )


def _dense_rows(array: Floats) -> Rows:
    return consecutive_rows(np.ascontiguousarray(array, np.float64).ravel(), *array.shape)


def _sparse_rows(values: Floats, features: Array, indptr: Array, n_features: int) -> Rows:
    indptr = indptr.astype(np.intp)
    return Rows(
        values,
        np.ascontiguousarray(features, np.int32),
        indptr[:-1],
        indptr[1:],
        int(n_features),
        True,
    )


def _squeezed(rows: Rows, used_columns: Array) -> Rows:
    """Renumber the features to range(2 * len(used_columns) + 1), keeping their order.

    used_columns[k] becomes 2k + 1. A feature that only a row to predict has gets the even number
    between its neighbours: it matches no feature of a training row, and still counts in norms and
    distances.
    """
    before, through = (np.searchsorted(used_columns, rows.features, s) for s in ("left", "right"))
    features = np.ascontiguousarray(before + through, np.int32)
    return rows._replace(features=features, n_features=2 * len(used_columns) + 1)


def compressed(dense: Rows, threads: int) -> Rows:
    """Convert dense rows to sparse ones in two passes: count the nonzeros, then copy them."""
    counts = np.zeros(dense.n_samples + 1, np.intp)
    for_row_ranges(_count_nonzeros, dense, counts[1:], threads=threads)
    indptr = np.cumsum(counts)
    values, features = np.empty(indptr[-1]), np.empty(indptr[-1], np.int32)
    for_row_ranges(_copy_nonzeros, dense, indptr, values, features, threads=threads)
    return _sparse_rows(
        np.ascontiguousarray(values, np.float64), features, indptr, dense.n_features
    )


@compiled
def _count_nonzeros(dense: DoubleRows, counts: Indices, first: int, last: int) -> None:
    for row in range(first, last):
        counts[row] = _count_nonzero(dense.values[dense.starts[row] : dense.ends[row]])


@compiled
def _copy_nonzeros(
    dense: DoubleRows, indptr: Indices, values: Floats, features: Int32s, first: int, last: int
) -> None:
    for row in range(first, last):
        start = dense.starts[row]
        at, end = indptr[row], indptr[row + 1]
        column = 0
        # Zeros are written too and then overwritten, which avoids an unpredictable branch.
        while at < end:
            value = element(dense.values, start + column)
            values[np.uintp(at)], features[np.uintp(at)] = value, column
            at += value != 0
            column += 1
