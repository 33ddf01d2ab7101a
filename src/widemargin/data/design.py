"""The design matrix of the linear SVMs, Z = [X, constant], and its products with vectors.

X is dense or sparse, and is read in place: the constant column, for the intercept, is never stored.
Work is counted in entries, where a pass reads each stored entry of Z once. A small pass runs in the
compiled caller. A large one goes through a callback, which spreads the same code over threads.

Vectors are flat. With several outputs, weights are laid out as (n_outputs, n_columns), and values
on the samples as (n_samples, n_outputs).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from widemargin.core.arena import Arena, fill, taken
from widemargin.core.arrays import Floats, Indices
from widemargin.core.blas import add_scaled, dot
from widemargin.core.jit import callback, compiled, inlined, record, subroutine
from widemargin.core.simd import element, put
from widemargin.core.threads import for_ranges, parallel_map
from widemargin.data.rows import PASS_WORK_PER_ENTRY, DoubleRows, Rows

# From this many entries on, a product with a value per row repays waking a thread.
THREADED_ENTRIES = 2**18
# A sum over rows is split into parts of at least this many entries. Their number follows from the
# data alone, so that the result does not depend on the threads.
ENTRIES_PER_PART, MAX_PARTS = 2**19, 16
# The entries of one compiled call, which keeps it short enough for Ctrl-C.
ENTRIES_PER_CALL = 2**24


@record
@dataclass
class DesignMatrix:
    """X with a last column equal to `intercept_scaling`, of shape (n_samples, n_columns).

    Attributes
    ----------
    squared_norms : array of shape (n_samples,)
        |z|^2 for each row z, with its constant.
    entries : float
        The number of stored entries, with the constant column: the work of one pass.
    """

    arena: Arena
    rows: DoubleRows
    intercept_scaling: float
    squared_norms: Floats
    threads: int
    n_samples: int
    n_columns: int
    entries: float


@subroutine
def new_design(
    arena: Arena, rows: Rows, intercept_scaling: float, squared_norms: Floats, threads: int
) -> DesignMatrix:
    n_samples, entries = len(rows.starts), 0
    for row in range(n_samples):
        entries += rows.ends[row] - rows.starts[row] + 1
    n_columns = rows.n_features + 1
    return DesignMatrix(
        arena, rows, intercept_scaling, squared_norms, threads, n_samples, n_columns, entries
    )


@subroutine
def take_samples(design: DesignMatrix, ascending: Indices) -> DesignMatrix:
    """Return these rows, without copying their values. The result lives in the arena."""
    if len(ascending) == design.n_samples:
        return design
    arena, rows = design.arena, design.rows
    starts, ends = taken(arena, rows.starts, ascending), taken(arena, rows.ends, ascending)
    rows = Rows(rows.values, rows.features, starts, ends, rows.n_features, rows.sparse)
    squared_norms = taken(arena, design.squared_norms, ascending)
    return new_design(arena, rows, design.intercept_scaling, squared_norms, design.threads)


@subroutine
def times(design: DesignMatrix, u: Floats, f: Floats) -> None:
    """Write f = Z u': the value of each output on each sample."""
    rows, scaling = design.rows, design.intercept_scaling
    work = design.entries * (len(u) // design.n_columns)
    if work < THREADED_ENTRIES:
        _row_products(rows, scaling, u, f, 0, design.n_samples)
    else:
        _threaded_times(rows, scaling, u, f, work, design.threads)


@subroutine
def transposed_times(design: DesignMatrix, a: Floats, squared: bool, sums: Floats) -> None:
    """Write sums = a' Z. If `squared`, Z's entries are squared first.

    A sample whose a is zero costs next to nothing.
    """
    rows, scaling = design.rows, design.intercept_scaling
    work = design.entries * (len(sums) // design.n_columns)
    fill(sums, 0.0)
    if work < 2 * ENTRIES_PER_PART:
        _add_rows(rows, scaling, a, squared, sums, 0, design.n_samples)
    else:
        _threaded_add_rows(rows, scaling, a, squared, sums, work, design.threads)


@callback
def _threaded_times(
    rows: Rows, intercept_scaling: float, u: Floats, f: Floats, work: float, threads: int
) -> None:
    products = partial(_row_products, rows, intercept_scaling, u, f)
    for_ranges(products, rows.n_samples, PASS_WORK_PER_ENTRY * work / rows.n_samples, threads)


@callback
def _threaded_add_rows(
    rows: Rows,
    intercept_scaling: float,
    a: Floats,
    squared: bool,
    sums: Floats,
    work: float,
    threads: int,
) -> None:
    sum_over_rows(
        partial(_add_rows, rows, intercept_scaling, a, squared), rows, sums, work, threads
    )


def sum_over_rows(
    add: Callable[[Floats, int, int], None], rows: Rows, total: Floats, work: float, threads: int
) -> None:
    """Add to `total` what `add(sums, first, last)` adds to sums, over ranges that cover the rows.

    The ranges run in threads. `work` is that of all rows, in entries.
    """
    # Each part has sums of its own, and together they may take half the size of the data.
    affordable = rows.n_samples * (rows.entries_per_row + 1) / (2 * total.size)
    parts = max(1, int(min(work / ENTRIES_PER_PART, MAX_PARTS, affordable)))
    step = max(1, int(rows.n_samples * ENTRIES_PER_CALL / max(work, 1)))
    stopped: list[bool] = []

    def part_sum(span: tuple[int, int]) -> Floats:
        sums = np.zeros(total.shape)
        for first in range(*span, step):
            if not stopped:
                add(sums, first, min(first + step, span[1]))
        return sums

    spans = list(pairwise(rows.n_samples * k // parts for k in range(parts + 1)))
    for sums in parallel_map(part_sum, spans, threads, lambda: stopped.append(True)):
        total += sums


@inlined
def row_dot(rows: Rows, row: int, vector: Floats) -> float:
    """Return x.vector for one row x of X. The constant column is left to the caller."""
    start, end = element(rows.starts, row), element(rows.ends, row)
    if not rows.sparse:
        return dot(rows.values, start, vector, 0, rows.n_features)
    # Four sums, because each addition waits for the last one into the same.
    a = b = c = d = 0.0
    while start + 4 <= end:
        a, b = a + _term(rows, start, vector), b + _term(rows, start + 1, vector)
        c, d = c + _term(rows, start + 2, vector), d + _term(rows, start + 3, vector)
        start += 4
    while start < end:
        a, start = a + _term(rows, start, vector), start + 1
    return (a + b) + (c + d)


@inlined
def _term(rows: Rows, at: int, vector: Floats) -> float:
    term: float = element(rows.values, at) * element(vector, element(rows.features, at))
    return term


@inlined
def add_row(scale: float, rows: Rows, row: int, vector: Floats) -> None:
    """vector += scale * x, for one row x of X. The constant column is left to the caller."""
    if not rows.sparse:
        add_scaled(scale, rows.values, element(rows.starts, row), vector, 0, rows.n_features)
        return
    for at in range(element(rows.starts, row), element(rows.ends, row)):
        feature = element(rows.features, at)
        put(vector, feature, element(vector, feature) + scale * element(rows.values, at))


@compiled
def _row_products(
    rows: DoubleRows, intercept_scaling: float, u: Floats, f: Floats, first: int, last: int
) -> None:
    n_columns = rows.n_features + 1
    n_outputs = len(u) // n_columns
    for output in range(n_outputs):
        weights = u[output * n_columns :]
        constant = intercept_scaling * weights[rows.n_features]
        for row in range(first, last):
            put(f, row * n_outputs + output, row_dot(rows, row, weights) + constant)


@compiled
def _add_rows(
    rows: DoubleRows,
    intercept_scaling: float,
    a: Floats,
    squared: bool,
    sums: Floats,
    first: int,
    last: int,
) -> None:
    """sums += a' Z over a range of rows; if `squared`, with Z's entries squared."""
    n_columns = rows.n_features + 1
    n_outputs = len(sums) // n_columns
    constant = intercept_scaling * intercept_scaling if squared else intercept_scaling
    for output in range(n_outputs):
        target, total = sums[output * n_columns :], 0.0
        for row in range(first, last):
            weight = element(a, row * n_outputs + output)
            if weight == 0:
                continue
            total += weight
            if squared:
                _add_squared_row(weight, rows, row, target)
            else:
                add_row(weight, rows, row, target)
        target[rows.n_features] += total * constant


@inlined
def _add_squared_row(scale: float, rows: Rows, row: int, vector: Floats) -> None:
    start = element(rows.starts, row)
    for at in range(start, element(rows.ends, row)):
        feature = element(rows.features, at) if rows.sparse else at - start
        value = element(rows.values, at)
        put(vector, feature, element(vector, feature) + scale * value * value)
