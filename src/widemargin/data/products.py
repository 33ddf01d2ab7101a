"""Compiled products of a data matrix X with a vector (X' a and X w), and its row norms."""

from typing import Any

import numpy as np

from widemargin.core.arena import Arena, fill, new_floats, new_zeros, with_arena
from widemargin.core.arrays import Floats, Floats2D, Indices, Reals
from widemargin.core.blas import two_sum
from widemargin.core.instruction_sets import GENERIC, INSTRUCTION_SET
from widemargin.core.jit import compiled, inlined
from widemargin.core.simd import element, filled, fma, lanes, load, load_double, put, store, total
from widemargin.core.threads import for_ranges
from widemargin.data.rows import PASS_WORK_PER_ENTRY, DoubleRows, Rows, for_row_ranges

# Multiplying by 2**27 + 1 splits a float64 into halves whose products are exact (Dekker, 1971).
DEKKER_SPLITTER = 2.0**27 + 1
# A fused multiply-add gives the rounding error of a product without splitting.
HAS_FMA = INSTRUCTION_SET is not GENERIC
# `project` takes as many rows at a time as hold this many entries, which stay in the CPU's cache
# while every direction passes over them.
PROJECTED_ENTRIES, FEWEST_PROJECTED_ROWS = 2**12, 16
# The cost of a further direction in `project`, as a share of a scalar pass over the rows.
DIRECTION_PASSES = 0.25
# A short dot product is mostly the sum across its lanes. So with narrow rows and several directions
# each lane takes a direction, in vectors of this many registers.
MOST_NARROW_FEATURES, FEWEST_DIRECTIONS_IN_LANES, DIRECTION_REGISTERS = 64, 3, 2


def compensated_row_sum(rows: Rows, weights: Floats, origin: Floats) -> Floats:
    """Return sum_j weights[j] * (x_j - origin), as if computed in twice the precision.

    This forms w from the dual coefficients. On unscaled data the terms are many orders of magnitude
    larger than their sum, so the rounding error of every product and sum is carried along (Ogita,
    Rump and Oishi, "Accurate sum and dot product", 2005).
    `weights` has shape (n_samples,). `origin` has shape (n_features,), or is empty for zero.
    """
    n_samples = len(weights)
    terms = np.array([0, n_samples]), np.arange(n_samples), np.ascontiguousarray(weights)
    return compensated_row_sums(rows, terms, origin).ravel()


def compensated_row_sums(
    rows: Rows, weights: tuple[Indices, Indices, Floats], origin: Floats
) -> Floats:
    """`compensated_row_sum` for many outputs, of shape (n_outputs, n_features).

    `weights` has the pointers, positions and values of a CSC matrix of shape
    (n_samples, n_outputs).
    """
    pointers = weights[0]
    sums = np.empty((len(pointers) - 1, rows.n_features))
    terms_per_output = float(pointers[-1] - pointers[0]) / max(len(sums), 1)
    work = PASS_WORK_PER_ENTRY * (terms_per_output * rows.entries_per_row + rows.n_features)

    def sum_outputs(first: int, last: int) -> None:
        with_arena(_sum_rows, rows, weights, origin, sums, first, last)

    for_ranges(sum_outputs, len(sums), work, threads=1)
    return sums


def project(rows: Rows, direction: Floats, threads: int, absolute: bool = False) -> Floats:
    """Return X @ direction, of shape (n_samples,), or |X| @ |direction| if `absolute`."""
    return affine_map(rows, direction[None], np.zeros(1), threads, absolute).ravel()


def affine_map(
    rows: Rows, directions: Floats, offsets: Floats, threads: int, absolute: bool = False
) -> Floats:
    """Return X @ directions.T + offsets, of shape (n_samples, n_directions).

    Each row is summed in a fixed order. BLAS's result would depend on the other rows of the batch.
    """
    out = np.empty((len(rows.starts), len(directions)))
    directions = np.ascontiguousarray(directions)
    passes = 1 + DIRECTION_PASSES * (len(directions) - 1)
    is_narrow = not rows.sparse and rows.n_features <= MOST_NARROW_FEATURES
    in_lanes = is_narrow and len(directions) >= FEWEST_DIRECTIONS_IN_LANES and not absolute

    def work(rows: Rows, first: int, last: int) -> None:
        if in_lanes:
            with_arena(_project_in_lanes, rows, directions, offsets, out, first, last)
        else:
            _project(rows, directions, offsets, absolute, out, first, last)

    for_row_ranges(work, rows, threads=threads, passes=passes)
    return out


@inlined
def _split(x: Any) -> tuple[Any, Any]:
    """Split x into a high and a low half that add up to it exactly."""
    scaled = x * DEKKER_SPLITTER
    upper = scaled - (scaled - x)
    return upper, x - upper


@inlined
def _product_error(x: Any, y: Any, product: Any) -> Any:
    """Return x * y - product exactly, for numbers or vectors."""
    x1, x2 = _split(x)
    y1, y2 = _split(y)
    return ((x1 * y1 - product) + x1 * y2 + x2 * y1) + x2 * y2


@inlined
def _add_product(x: float, y: float, high: Floats, low: Floats, at: int) -> None:
    """Add x * y to the double-double number high[at] + low[at], with its rounding errors."""
    product = x * y
    rounded, sum_error = two_sum(element(high, at), product)
    put(high, at, rounded)
    put(low, at, element(low, at) + (sum_error + _product_error(x, y, product)))


@inlined
def _add_dense_row(weight: float, values: Floats, start: int, high: Floats, low: Floats) -> None:
    """`_add_product` of the weight and each entry of the row that begins at values[start]."""
    vectorised, weights = len(high) - len(high) % lanes(high, 1), filled(high, weight, 1)
    for at in range(0, vectorised, lanes(high, 1)):
        x = load(values, start + at, 1)
        product = x * weights
        error = fma(x, weights, product * -1.0) if HAS_FMA else _product_error(weights, x, product)
        rounded, sum_error = two_sum(load(high, at, 1), product)
        store(high, at, rounded)
        store(low, at, load(low, at, 1) + (sum_error + error))
    for at in range(vectorised, len(high)):
        _add_product(weight, element(values, start + at), high, low, at)


@inlined
def _add_rows(
    rows: Rows, chosen: Indices, weights: Floats, origin: Floats, high: Floats, low: Floats
) -> None:
    """Add sum_j weights[j] * x_chosen[j] - sum(weights) * origin to the vector high + low."""
    weight_sum = weight_sum_error = 0.0
    for term in range(len(weights)):
        row, weight = element(chosen, term), element(weights, term)
        start = element(rows.starts, row)
        if rows.sparse:
            for at in range(start, element(rows.ends, row)):
                feature = element(rows.features, at)
                _add_product(weight, element(rows.values, at), high, low, feature)
        elif weight != 0:
            _add_dense_row(weight, rows.values, start, high, low)
        weight_sum, error = two_sum(weight_sum, weight)
        weight_sum_error += error
    for column in range(len(origin)):
        _add_product(-weight_sum, origin[column], high, low, column)
        low[column] -= weight_sum_error * origin[column]


@compiled
def _sum_rows(
    arena: Arena,
    rows: DoubleRows,
    weights: tuple[Indices, Indices, Floats],
    origin: Floats,
    sums: Floats2D,
    first: int,
    last: int,
) -> None:
    pointers, positions, values = weights
    low = new_floats(arena, rows.n_features)
    for output in range(first, last):
        begin, end, high = pointers[output], pointers[output + 1], sums[output]
        fill(high, 0.0)
        fill(low, 0.0)
        _add_rows(rows, positions[begin:end], values[begin:end], origin, high, low)
        for column in range(len(low)):
            high[column] += low[column]


@inlined
def _row_dot(rows: Rows, row: int, direction: Floats, absolute: bool) -> float:
    start, end = element(rows.starts, row), element(rows.ends, row)
    values, vectorised, dot = rows.values, start, 0.0
    if rows.sparse:
        for at in range(start, end):
            term = element(values, at) * element(direction, element(rows.features, at))
            dot += abs(term) if absolute else term
        return dot
    if rows.n_features >= lanes(values, 2):
        vectorised, sums = end - rows.n_features % lanes(values, 2), filled(values, 0, 2)
        for at in range(start, vectorised, lanes(values, 2)):
            x, w = load(values, at, 2), load(direction, at - start, 2)
            sums = sums + abs(x * w) if absolute else fma(x, w, sums)
        dot = total(sums)
    for at in range(vectorised, end):
        term = element(values, at) * element(direction, at - start)
        dot += abs(term) if absolute else term
    return dot


@compiled
def _project(
    rows: DoubleRows,
    directions: Floats2D,
    offsets: Floats,
    absolute: bool,
    out: Floats2D,
    first: int,
    last: int,
) -> None:
    step = max(PROJECTED_ENTRIES // max(rows.n_features, len(offsets)), FEWEST_PROJECTED_ROWS)
    if rows.sparse:  # their gathers need the direction in the cache more than the rows
        step = PROJECTED_ENTRIES
    for begin in range(first, last, step):
        for output in range(len(offsets)):
            direction, offset = directions[output], offsets[output]
            for row in range(begin, min(begin + step, last)):
                dot = _row_dot(rows, row, direction, absolute)
                put(out, row * len(offsets) + output, dot + offset)


@compiled
def _project_in_lanes(
    arena: Arena,
    rows: DoubleRows,
    directions: Floats2D,
    offsets: Floats,
    out: Floats2D,
    first: int,
    last: int,
) -> None:
    """`_project` for dense rows, with a SIMD lane for each direction."""
    (n_outputs, n_features), width = directions.shape, lanes(offsets, DIRECTION_REGISTERS)
    padded = (n_outputs + width - 1) // width * width
    transposed, products = new_zeros(arena, n_features * padded), new_floats(arena, padded)
    for output in range(n_outputs):
        for column in range(n_features):
            transposed[column * padded + output] = directions[output, column]
    for row in range(first, last):
        start = rows.starts[row]
        for lane in range(0, padded, width):
            sums = filled(offsets, 0, DIRECTION_REGISTERS)
            for column in range(n_features):
                w = load(transposed, column * padded + lane, DIRECTION_REGISTERS)
                sums = fma(w, element(rows.values, start + column), sums)
            store(products, lane, sums)
        for output in range(n_outputs):
            put(out, row * n_outputs + output, element(products, output) + element(offsets, output))


def row_norms(rows: Rows, origin: Floats, absolute: bool, threads: int) -> Floats:
    """Return each row's squared Euclidean norm, or its L1 norm if `absolute`, summed in float64.

    `origin` is subtracted from dense rows first. It is empty for none, and must be for sparse rows.
    """
    norms = np.empty(rows.n_samples)
    for_row_ranges(_norms, rows, origin, absolute, norms, threads=threads)
    return norms


@compiled
def _norms(
    rows: Rows, origin: Floats, absolute: bool, norms: Floats, first: int, last: int
) -> None:
    for row in range(first, last):
        norms[row] = norm_of(rows.values[rows.starts[row] : rows.ends[row]], origin, absolute)


@inlined
def norm_of(row: Reals, origin: Floats, absolute: bool) -> float:
    """One of `row_norms`, for compiled code."""
    vectorised, sums = len(row) - len(row) % lanes(origin, 2), filled(origin, 0, 2)
    for at in range(0, vectorised, lanes(origin, 2)):
        x = load_double(row, at, 2)
        if len(origin):
            x = x - load_double(origin, at, 2)
        sums = sums + abs(x) if absolute else fma(x, x, sums)
    norm: float = total(sums)
    for at in range(vectorised, len(row)):
        value = element(row, at) - (origin[at] if len(origin) else 0.0)
        norm += abs(value) if absolute else value * value
    return norm
