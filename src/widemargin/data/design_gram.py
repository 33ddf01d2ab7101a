"""The weighted Gram matrix Z' diag(weights) Z of a design matrix: a linear SVM's Hessian.

Only its upper triangle is kept, as in `triangles.py`. Weights may have either sign, so one call
can update a Hessian. Work is counted in entries of a pass, as in `design.py`.
"""

from functools import partial

import numpy as np

from widemargin.core.arena import fill, mark, new_floats, release
from widemargin.core.arrays import Floats, Floats2D, aligned
from widemargin.core.jit import callback, compiled, inlined, subroutine
from widemargin.core.simd import element, load, put, store
from widemargin.core.threads import one_blas_thread
from widemargin.data.design import ENTRIES_PER_PART, DesignMatrix, sum_over_rows
from widemargin.data.rows import DoubleRows, Rows
from widemargin.data.triangles import (
    TILE_COLUMNS,
    TILE_REGISTERS,
    TILE_ROWS,
    add_tile,
)

# Dense rows are packed this many at a time, so that two panels fit in the first-level cache.
PANEL_ROWS = 96
# From this many columns on, the matrix outgrows the second-level cache, and BLAS blocks it better.
# It gets this many rows at a time, so that adding up its results does not outweigh the products.
BLAS_COLUMNS, BLAS_ROWS = 384, 256
# A matrix product does this many multiply-adds in the time that a pass spends on one entry.
BLAS_SPEED = 12


@subroutine
def gram_work(design: DesignMatrix) -> float:
    """Return the work of `add_gram`."""
    rows = design.rows
    if not rows.sparse:
        return design.entries * (1 + design.n_columns / 2 / BLAS_SPEED)
    products = 0
    for row in range(design.n_samples):
        length = rows.ends[row] - rows.starts[row] + 1
        products += length * length
    return products / 2


@subroutine
def add_gram(design: DesignMatrix, weights: Floats, upper: Floats2D) -> None:
    """upper += Z' diag(weights) Z, where `upper` is from `new_triangle`."""
    rows, scaling, work = design.rows, design.intercept_scaling, gram_work(design)
    if work >= 2 * ENTRIES_PER_PART:
        _threaded_gram(rows, scaling, weights, upper, work, design.threads)
    elif rows.sparse:
        _add_outer_products(rows, scaling, weights, upper, 0, design.n_samples)
    else:
        start = mark(design.arena)
        panels = new_floats(design.arena, 2 * PANEL_ROWS * len(upper))
        _add_by_tiles(rows, scaling, weights, panels, upper, 0, design.n_samples)
        release(design.arena, start)


@callback
def _threaded_gram(
    rows: Rows,
    intercept_scaling: float,
    weights: Floats,
    upper: Floats2D,
    work: float,
    threads: int,
) -> None:
    add = _add_outer_products if rows.sparse else _add_dense_rows
    sum_over_rows(partial(add, rows, intercept_scaling, weights), rows, upper, work, threads)


def _add_dense_rows(
    rows: Rows, intercept_scaling: float, weights: Floats, upper: Floats2D, first: int, last: int
) -> None:
    n_columns = rows.n_features + 1
    if n_columns < BLAS_COLUMNS:
        panels = aligned(2 * PANEL_ROWS * len(upper), np.float64)
        _add_by_tiles(rows, intercept_scaling, weights, panels, upper, first, last)
        return
    chunk, sums = np.empty((BLAS_ROWS, n_columns)), upper[:n_columns, :n_columns]
    with one_blas_thread(), np.errstate(all="ignore"):
        # BLAS's symmetric product, which is half the work, needs weights of one sign.
        for sign, combine in ((1, np.add), (-1, np.subtract)):
            chosen = first + np.flatnonzero(sign * weights[first:last] > 0)
            part, roots = rows.take(chosen), np.sqrt(sign * weights[chosen])
            for start in range(0, len(chosen), BLAS_ROWS):
                scaled = chunk[: len(chosen) - start]
                _gather_scaled(part, intercept_scaling, roots, start, scaled)
                combine(sums, scaled.T @ scaled, out=sums)


@compiled
def _gather_scaled(
    rows: DoubleRows, intercept_scaling: float, scales: Floats, first: int, out: Floats2D
) -> None:
    """Fill `out` with dense rows of Z from `first` on, each times its scale."""
    for row in range(len(out)):
        scale, start, target = scales[first + row], rows.starts[first + row], out[row]
        for column in range(rows.n_features):
            target[column] = scale * element(rows.values, start + column)
        target[rows.n_features] = scale * intercept_scaling


@compiled
def _add_by_tiles(
    rows: DoubleRows,
    intercept_scaling: float,
    weights: Floats,
    panels: Floats,
    upper: Floats2D,
    first: int,
    last: int,
) -> None:
    """Add weight * z z' to the upper triangle, for each dense row z of Z in a range.

    `panels` is work space for two packed copies of PANEL_ROWS rows: plain, and times their weights.
    Each is laid out as (len(upper) / TILE_COLUMNS, depth, TILE_COLUMNS).
    """
    n_columns, side, depth = rows.n_features + 1, len(upper), min(PANEL_ROWS, last - first)
    weighted = side * depth
    fill(panels[: 2 * weighted], 0.0)
    for start in range(first, last, PANEL_ROWS):
        count = min(PANEL_ROWS, last - start)
        for at in range(count):
            row, packed = start + at, panels[at * TILE_COLUMNS :]
            _pack_row(rows, intercept_scaling, row, weights[row], packed, depth, weighted)
        for column in range(0, n_columns, TILE_COLUMNS):
            for line in range(0, min(n_columns, column + TILE_COLUMNS), TILE_ROWS):
                within = line % TILE_COLUMNS
                left = weighted + (line - within) * depth + within
                add_tile(
                    panels, left, column * depth, TILE_COLUMNS, count, 1.0, upper, line, column
                )


@inlined
def _pack_row(
    rows: Rows,
    intercept_scaling: float,
    row: int,
    weight: float,
    packed: Floats,
    depth: int,
    weighted: int,
) -> None:
    """Copy a row of Z into the panels, and weight times it `weighted` places further on."""
    start, rest = element(rows.starts, row), rows.n_features % TILE_COLUMNS
    whole = rows.n_features - rest
    for column in range(0, whole, TILE_COLUMNS):
        values = load(rows.values, start + column, TILE_REGISTERS)
        store(packed, column * depth, values)
        store(packed, weighted + column * depth, values * weight)
    for at in range(rest + 1):
        value = element(rows.values, start + whole + at) if at < rest else intercept_scaling
        put(packed, whole * depth + at, value)
        put(packed, weighted + whole * depth + at, value * weight)


@compiled
def _add_outer_products(
    rows: DoubleRows,
    intercept_scaling: float,
    weights: Floats,
    upper: Floats2D,
    first: int,
    last: int,
) -> None:
    """Add weight * z z' to the upper triangle, for each sparse row z of Z in a range."""
    n_features = rows.n_features
    for row in range(first, last):
        end = rows.ends[row]
        for at in range(rows.starts[row], end):
            scale = weights[row] * element(rows.values, at)
            line = upper[element(rows.features, at)]
            for other in range(at, end):
                feature = element(rows.features, other)
                put(line, feature, element(line, feature) + scale * element(rows.values, other))
            put(line, n_features, element(line, n_features) + scale * intercept_scaling)
        upper[n_features, n_features] += weights[row] * intercept_scaling * intercept_scaling
