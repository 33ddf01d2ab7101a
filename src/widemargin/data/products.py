"""Products of rows with a vector."""

import numpy as np

from widemargin.core.arrays import Floats
from widemargin.core.blas import exact_sum
from widemargin.core.jit import compiled, inlined
from widemargin.core.simd import element, filled, fma, lanes, load_double, put, total
from widemargin.data.rows import Rows, for_row_ranges

# Multiplying by 2**27 + 1 splits a float64 into halves whose products are exact (Dekker, 1971).
SPLITTER = 2.0**27 + 1


def compensated_row_sum(rows: Rows, weights: Floats, origin: Floats) -> Floats:
    """sum(weights[j] * (x_j - origin)), as if computed in twice the precision and then rounded.

    On unscaled data the terms are many orders of magnitude larger than their sum.
    An empty `origin` stands for zero.
    """
    high, low = np.zeros((2, rows.n_features))
    _add_rows(rows, weights, origin, high, low)
    return np.asarray(high + low)


def project(rows: Rows, direction: Floats, threads: int, absolute: bool = False) -> Floats:
    """x.direction for each row, or the sum of its terms' sizes. BLAS would depend on the batch."""
    out = np.empty(rows.n_samples)
    for_row_ranges(_project, rows, direction, absolute, out, threads=threads)
    return out


@inlined
def _halves(x: float) -> tuple[float, float]:
    scaled = SPLITTER * x
    upper = scaled - (scaled - x)
    return upper, x - upper


@inlined
def _add_product(x: float, y: float, high: Floats, low: Floats, at: int) -> None:
    """high[at] + low[at] += x * y, with nothing lost to first order."""
    product, (x1, x2), (y1, y2) = x * y, _halves(x), _halves(y)
    lost_in_product = ((x1 * y1 - product) + x1 * y2 + x2 * y1) + x2 * y2
    rounded, lost_in_sum = exact_sum(element(high, at), product)
    put(high, at, rounded)
    put(low, at, element(low, at) + (lost_in_sum + lost_in_product))


@compiled
def _add_rows(rows: Rows, weights: Floats, origin: Floats, high: Floats, low: Floats) -> None:
    sum_so_far = lost = 0.0
    for row in range(len(weights)):
        start, weight = rows.starts[row], weights[row]
        if rows.sparse:
            for at in range(start, rows.ends[row]):
                _add_product(
                    weight, element(rows.values, at), high, low, element(rows.features, at)
                )
        else:
            for column in range(rows.n_features):
                _add_product(weight, element(rows.values, start + column), high, low, column)
        sum_so_far, newly_lost = exact_sum(sum_so_far, weight)
        lost += newly_lost
    for column in range(len(origin)):
        _add_product(-sum_so_far, origin[column], high, low, column)
        low[column] -= lost * origin[column]


@compiled
def _project(
    rows: Rows, direction: Floats, absolute: bool, out: Floats, first: int, last: int
) -> None:
    for row in range(first, last):
        start, sum_so_far = rows.starts[row], 0.0
        for at in range(start, rows.ends[row]):
            column = element(rows.features, at) if rows.sparse else at - start
            term = element(rows.values, at) * element(direction, column)
            sum_so_far += abs(term) if absolute else term
        out[row] = sum_so_far


def row_norms(rows: Rows, origin: Floats, absolute: bool, threads: int) -> Floats:
    """sum(|x_k|) or sum(x_k^2) in float64. Dense rows are measured from `origin`, unless empty."""
    norms = np.empty(rows.n_samples)
    for_row_ranges(_norms, rows, origin, absolute, norms, threads=threads)
    return norms


@compiled
def _norms(
    rows: Rows, origin: Floats, absolute: bool, norms: Floats, first: int, last: int
) -> None:
    for row in range(first, last):
        at, end, sums = rows.starts[row], rows.ends[row], filled(norms, 0, 2)
        while at + lanes(norms, 2) <= end:
            x = load_double(rows.values, at, 2)
            if len(origin):
                x = x - load_double(origin, at - rows.starts[row], 2)
            sums = sums + abs(x) if absolute else fma(x, x, sums)
            at += lanes(norms, 2)
        norm = total(sums)
        for rest in range(at, end):
            value = element(rows.values, rest) - (
                origin[rest - rows.starts[row]] if len(origin) else 0.0
            )
            norm += abs(value) if absolute else value * value
        norms[row] = norm
