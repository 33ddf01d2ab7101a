"""The linear kernel, whose products go through w = sum(a_j x_j) and not through K."""

import math

import numpy as np

from widemargin.core.arrays import EPS, Array, Floats, Indices
from widemargin.core.blas import exact_sum
from widemargin.core.jit import compiled, inlined
from widemargin.core.simd import element, put
from widemargin.kernels.computed import ComputedOperator
from widemargin.kernels.definitions import LINEAR
from widemargin.kernels.operator import Operator
from widemargin.kernels.points import Form, Precision
from widemargin.kernels.rows import Rows, over_rows

# Multiplying by 2**27 + 1 splits a float64 into halves whose products are exact (Dekker, 1971).
SPLITTER = 2.0**27 + 1


class LinearOperator(Operator):
    """K(x, z) = (x - c).(z - c), with c the centre. Where sum(a) = 0, c changes only the bias."""

    definite = True

    def __init__(self, blocks: ComputedOperator) -> None:
        self._blocks, self.size, self.threads = blocks, blocks.size, blocks.threads
        self.origin = blocks.points.form.centre
        # A product costs two passes over the data, however many columns it has.
        self.value_work = 0
        self.rank = blocks.points.rows.width

    @classmethod
    def on(cls, rows: Rows, origin: Floats, threads: int) -> "LinearOperator":
        form = Form(LINEAR, Precision.DOUBLE, rows.sparse, origin)
        return cls(ComputedOperator(form.points(rows, threads), threads))

    def diagonal(self) -> Floats:
        return self._blocks.diagonal()

    def fill(self, block: Array, rows: Indices, columns: Indices) -> None:
        self._blocks.on_threads(self.threads).fill(block, rows, columns)

    def matvec(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        centred = self._blocks.points.rows.take(rows)
        return project(centred, self._direction(columns, weights), self.threads)

    def error(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        """w is good to its last bit, so only sum(|x_k w_k|) matters, and not how large a is."""
        centred, direction = self._blocks.points.rows.take(rows), self._direction(columns, weights)
        errors = 2 * EPS * project(centred, direction, self.threads, absolute=True)
        if len(self.origin) and (weights < 0).any():
            # These should sum to 0. By what they miss, w depends on which point is the origin.
            lengths = np.sqrt(self.diagonal())
            errors += abs(math.fsum(weights.tolist())) * lengths[columns].max() * lengths[rows]
        return errors

    def restrict(self, rows: Indices) -> "LinearOperator":
        return LinearOperator(self._blocks.on_threads(self.threads).restrict(rows))

    def factor(self) -> Floats:
        matrix = self._blocks.points.rows.to_matrix()
        return np.asarray(matrix.toarray() if self._blocks.points.rows.sparse else matrix)

    def origin_products(self) -> Floats:
        if not len(self.origin):
            return np.zeros(self.size)
        return project(self._blocks.points.rows, self.origin, self.threads)

    def _direction(self, columns: Indices, weights: Floats) -> Floats:
        return weighted_sum(self._blocks.points.source.take(columns), weights, self.origin)


def weighted_sum(rows: Rows, weights: Floats, origin: Floats) -> Floats:
    """sum(weights[j] * (x_j - origin)), as if computed in twice the precision and then rounded.

    On unscaled data the terms are many orders of magnitude larger than their sum.
    An empty `origin` stands for zero.
    """
    high, low = np.zeros((2, rows.width))
    _add_rows(rows, weights, origin, high, low)
    return np.asarray(high + low)


def project(rows: Rows, direction: Floats, threads: int, absolute: bool = False) -> Floats:
    """x.direction for each row, or the sum of its terms' sizes. BLAS would depend on the batch."""
    out = np.empty(rows.height)
    over_rows(_project, rows, direction, absolute, out, threads=threads)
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
    total = lost = 0.0
    for row in range(len(weights)):
        start, weight = rows.starts[row], weights[row]
        if rows.sparse:
            for at in range(start, rows.ends[row]):
                _add_product(
                    weight, element(rows.values, at), high, low, element(rows.features, at)
                )
        else:
            for column in range(rows.width):
                _add_product(weight, element(rows.values, start + column), high, low, column)
        total, newly_lost = exact_sum(total, weight)
        lost += newly_lost
    for column in range(len(origin)):
        _add_product(-total, origin[column], high, low, column)
        low[column] -= lost * origin[column]


@compiled
def _project(
    rows: Rows, direction: Floats, absolute: bool, out: Floats, first: int, last: int
) -> None:
    for row in range(first, last):
        start, total = rows.starts[row], 0.0
        for at in range(start, rows.ends[row]):
            column = element(rows.features, at) if rows.sparse else at - start
            term = element(rows.values, at) * element(direction, column)
            total += abs(term) if absolute else term
        out[row] = total
