"""X in the form that the linear solvers want: squeezed, centred, and with its row norms."""

import math
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.core.arena import Arena, new_copy, nonzero, with_arena
from widemargin.core.arrays import Floats, Indices, Matrix
from widemargin.core.blas import add_scaled, dot
from widemargin.core.jit import compiled, record, subroutine
from widemargin.core.simd import element, put
from widemargin.data.rows import SAMPLED_ROWS, DoubleRows, RowFormat, Rows, select_columns
from widemargin.operators.sources import LARGEST_VALUE, refuse_overflow


@record
class LinearData(NamedTuple):
    """The design matrix Z = [X - origin, intercept_scaling], and |z|^2 for each of its rows."""

    rows: DoubleRows
    origin: Floats
    intercept_scaling: float
    free_intercept: bool
    squared_norms: Floats


def used_columns(X: Matrix) -> Indices | None:
    """Return the columns to keep of sparse X that has more columns than entries, or else None."""
    if isinstance(X, np.ndarray) or X.shape[1] <= X.nnz:
        return None
    return np.union1d(X.indices, [0])  # never none at all


def linear_data(
    X: Matrix,
    columns: Indices | None,
    weights: Floats,
    intercept_scaling: float | None,
    free_intercept_scaling: float,
) -> LinearData:
    """Prepare these columns of X. An `intercept_scaling` of None asks for a free intercept.

    X is then centred, which improves conditioning and leaves the optimum the same. The constant
    feature is then `free_intercept_scaling` times the norm of a typical row.
    """
    X = X if columns is None else select_columns(X, columns)
    rows = RowFormat(sp.issparse(X)).rows(X)
    origin, squared_norms = np.zeros(rows.n_features), np.empty(rows.n_samples)
    is_free = intercept_scaling is None
    if is_free and with_arena(_find_centre, rows, weights, origin):
        centred = np.empty(len(rows.values))
        _subtract_origin(rows, origin, centred)
        rows = rows._replace(values=centred)
    largest, mean = _find_squared_norms(rows, weights, squared_norms)
    scaling = intercept_scaling or 0.0
    if not largest + scaling * scaling < LARGEST_VALUE:
        sizes = np.where(weights > 0, squared_norms + scaling * scaling, 0)
        refuse_overflow(sizes, np.arange(rows.n_samples))
    if is_free:
        scaling = free_intercept_scaling * math.sqrt(mean) or 1.0
    squared_norms += scaling * scaling
    return LinearData(rows, origin, scaling, is_free, squared_norms)


@compiled
def _find_centre(arena: Arena, rows: DoubleRows, weights: Floats, origin: Floats) -> bool:
    """Replace the zeros in `origin` by a central point, and return whether there is one.

    For dense rows it is the mean of a sample of those with weight.
    """
    if rows.sparse:
        return _mean_of_full_columns(arena, rows, origin)
    weighted, count = nonzero(arena, weights), 0
    for at in range(0, len(weighted), len(weighted) // SAMPLED_ROWS + 1):
        add_scaled(1.0, rows.values, rows.starts[weighted[at]], origin, 0, rows.n_features)
        count += 1
    for column in range(rows.n_features):
        origin[column] /= count
    return True


@subroutine
def _mean_of_full_columns(arena: Arena, rows: Rows, origin: Floats) -> bool:
    """Only columns that every row stores are centred, so that sparse rows stay as sparse."""
    full = new_copy(arena, rows.features[rows.starts[0] : rows.ends[0]])
    for row in range(len(rows.starts)):
        at, end, n_kept = rows.starts[row], rows.ends[row], 0
        for column in full:
            while at < end and rows.features[at] < column:
                at += 1
            is_stored = at < end and rows.features[at] == column
            origin[column] = origin[column] + rows.values[at] if is_stored else 0.0
            full[n_kept] = column
            n_kept += is_stored
        if not n_kept:
            return False
        full = full[:n_kept]
    for column in full:
        origin[column] /= len(rows.starts)
    return True


@compiled
def _subtract_origin(rows: DoubleRows, origin: Floats, centred: Floats) -> None:
    for row in range(len(rows.starts)):
        start = rows.starts[row]
        for at in range(start, rows.ends[row]):
            column = element(rows.features, at) if rows.sparse else at - start
            put(centred, at, element(rows.values, at) - element(origin, column))


@compiled
def _find_squared_norms(rows: DoubleRows, weights: Floats, norms: Floats) -> tuple[float, float]:
    """Write |x|^2 for each row. Return the largest and the mean over the rows with weight."""
    largest, total, count = 0.0, 0.0, 0
    for row in range(len(norms)):
        start = rows.starts[row]
        norms[row] = dot(rows.values, start, rows.values, start, rows.ends[row] - start)
        if weights[row] > 0:
            largest, total, count = max(largest, norms[row]), total + norms[row], count + 1
    return math.inf if math.isnan(total) else largest, total / count
