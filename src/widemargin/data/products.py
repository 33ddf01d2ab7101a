"""Compiled products of a data matrix X with a vector (X' a and X w), and its row norms."""

import numpy as np

from widemargin.core.arrays import (
    Floats,
)
from widemargin.core.blas import two_sum
from widemargin.core.jit import compiled, inlined
from widemargin.core.simd import element, filled, fma, lanes, load_double, put, total
from widemargin.data.rows import DoubleRows, Rows, for_row_ranges

# Multiplying by 2**27 + 1 splits a float64 into halves whose products are exact (Dekker, 1971).
DEKKER_SPLITTER = 2.0**27 + 1


def compensated_row_sum(rows: Rows, weights: Floats, origin: Floats) -> Floats:
    """Return sum_j weights[j] * (x_j - origin), as if computed in twice the precision.

    This forms w from the dual coefficients. On unscaled data the terms are many orders of magnitude
    larger than their sum, so the rounding error of every product and sum is carried along (Ogita,
    Rump and Oishi, "Accurate sum and dot product", 2005).
    `weights` has shape (n_samples,). `origin` has shape (n_features,), or is empty for zero.
    """
    high, low = np.zeros((2, rows.n_features))
    _add_rows(rows, np.ascontiguousarray(weights), origin, high, low)
    return np.asarray(high + low)


def project(rows: Rows, direction: Floats, threads: int, absolute: bool = False) -> Floats:
    """Return X @ direction, of shape (n_samples,), or |X| @ |direction| if `absolute`.

    Each row is summed in a fixed order. BLAS's result would depend on the other rows of the batch.
    """
    out = np.empty(rows.n_samples)
    for_row_ranges(_project, rows, np.ascontiguousarray(direction), absolute, out, threads=threads)
    return out


@inlined
def _split(x: float) -> tuple[float, float]:
    """Split x into a high and a low half that add up to it exactly."""
    scaled = DEKKER_SPLITTER * x
    upper = scaled - (scaled - x)
    return upper, x - upper


@inlined
def _add_product(x: float, y: float, high: Floats, low: Floats, at: int) -> None:
    """Add x * y to the double-double number high[at] + low[at], with its rounding errors."""
    product = x * y
    x1, x2 = _split(x)
    y1, y2 = _split(y)
    product_error = ((x1 * y1 - product) + x1 * y2 + x2 * y1) + x2 * y2
    rounded, sum_error = two_sum(element(high, at), product)
    put(high, at, rounded)
    put(low, at, element(low, at) + (sum_error + product_error))


@compiled
def _add_rows(rows: DoubleRows, weights: Floats, origin: Floats, high: Floats, low: Floats) -> None:
    """Add sum_j weights[j] * x_j - sum(weights) * origin to the vector high + low."""
    weight_sum = weight_sum_error = 0.0
    for row in range(len(weights)):
        start, weight = rows.starts[row], weights[row]
        if rows.sparse:
            for at in range(start, rows.ends[row]):
                feature = element(rows.features, at)
                _add_product(weight, element(rows.values, at), high, low, feature)
        else:
            for column in range(rows.n_features):
                _add_product(weight, element(rows.values, start + column), high, low, column)
        weight_sum, error = two_sum(weight_sum, weight)
        weight_sum_error += error
    for column in range(len(origin)):
        _add_product(-weight_sum, origin[column], high, low, column)
        low[column] -= weight_sum_error * origin[column]


@compiled
def _project(
    rows: DoubleRows, direction: Floats, absolute: bool, out: Floats, first: int, last: int
) -> None:
    for row in range(first, last):
        start = rows.starts[row]
        dot = 0.0
        for at in range(start, rows.ends[row]):
            column = element(rows.features, at) if rows.sparse else at - start
            term = element(rows.values, at) * element(direction, column)
            dot += abs(term) if absolute else term
        out[row] = dot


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
        start, end = rows.starts[row], rows.ends[row]
        at = start
        sums = filled(norms, 0, 2)
        while at + lanes(norms, 2) <= end:
            x = load_double(rows.values, at, 2)
            if len(origin):
                x = x - load_double(origin, at - start, 2)
            sums = sums + abs(x) if absolute else fma(x, x, sums)
            at += lanes(norms, 2)
        norm = total(sums)
        for rest in range(at, end):
            shift = origin[rest - start] if len(origin) else 0.0
            value = element(rows.values, rest) - shift
            norm += abs(value) if absolute else value * value
        norms[row] = norm
