"""The linear kernel, whose products go through w = sum(a_j x_j) and not through kernel values."""

import math

import numpy as np

from widemargin.core.arrays import EPS, Array, Floats, Indices
from widemargin.data.products import compensated_row_sum, project, row_norms
from widemargin.data.rows import Rows
from widemargin.data.statistics import centre, centre_of_full_columns
from widemargin.kernels.precision import EvaluationPlan, Precision
from widemargin.kernels.records import Linear
from widemargin.operators.base import BlockBuffer, Operator, WrappingOperator
from widemargin.operators.computed import ComputedOperator
from widemargin.operators.levels import Level

# While the centre makes up no more of the mean squared norm, centring would save under 5 bits.
HARMLESS_OFFSET_SHARE = 0.95


def linear_origin(rows: Rows, threads: int) -> Floats:
    """The point to centre the rows on, or nothing if their offset costs few digits."""
    origin = centre_of_full_columns(rows) if rows.sparse else centre(rows)
    norms = row_norms(rows.sample(), np.empty(0), False, threads)
    offset = np.add.reduce(np.square(origin)) * len(norms)
    return origin if offset > HARMLESS_OFFSET_SHARE * np.add.reduce(norms) else np.empty(0)


class LinearKernelOperator(Operator):
    """K(x, z) = (x - origin).(z - origin), in float64.

    Centring keeps digits on data with an offset. Where sum(a) = 0 it changes only the intercept.
    Blocks come from `tiles`, an ordinary operator on the centred rows.
    """

    definite = True
    # A product costs two passes over the data however many columns it has, so no cache can help.
    cost_per_value = 0

    def __init__(self, tiles: ComputedOperator) -> None:
        self._tiles, self._centred = tiles, tiles.prepared.rows
        self.size, self.threads = tiles.size, tiles.threads
        self.origin = tiles.prepared.plan.centre
        self.rank = self._centred.n_features

    @classmethod
    def on(cls, rows: Rows, origin: Floats, threads: int) -> "LinearKernelOperator":
        """For float64 rows. An empty `origin` leaves them as they are."""
        plan = EvaluationPlan(Linear(), Precision.DOUBLE, rows.sparse, origin)
        return cls(ComputedOperator(plan.prepare(rows, threads), threads))

    def diagonal(self) -> Floats:
        return self._tiles.diagonal()

    def fill(self, block: Array, rows: Indices, columns: Indices) -> None:
        self._tiles.on_threads(self.threads).fill(block, rows, columns)

    def matvec(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        return project(self._centred.take(rows), self._w(columns, weights), self.threads)

    def error(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        """w is good to its last bit, so only sum(|x_k w_k|) matters, however large the weights."""
        w = self._w(columns, weights)
        errors = 2 * EPS * project(self._centred.take(rows), w, self.threads, absolute=True)
        if len(self.origin) and (weights < 0).any():
            # Such weights should sum to 0. By what they miss, w depends on the choice of origin.
            lengths = np.sqrt(self.diagonal())
            errors += abs(math.fsum(weights.tolist())) * lengths[columns].max() * lengths[rows]
        return errors

    def for_small_problems(self) -> Operator:
        return _LinearByTiles(self, self._tiles)

    def restrict(self, rows: Indices) -> "LinearKernelOperator":
        return LinearKernelOperator(self._tiles.on_threads(self.threads).restrict(rows))

    def factor(self) -> Floats:
        matrix = self._centred.to_matrix()
        return np.asarray(matrix.toarray() if self._centred.sparse else matrix)

    def origin_products(self) -> Floats:
        if not len(self.origin):
            return np.zeros(self.size)
        return project(self._centred, self.origin, self.threads)

    def _w(self, columns: Indices, weights: Floats) -> Floats:
        """sum(weights_j (x_j - origin)), from the rows before centring rounded them."""
        return compensated_row_sum(self._tiles.prepared.source.take(columns), weights, self.origin)


class _LinearByTiles(WrappingOperator):
    """The linear kernel with its products from kernel values, which a small problem has at hand.

    Their sum cancels where the data is not scaled, so going through w is the next precision up.
    """

    def __init__(self, linear: LinearKernelOperator, tiles: ComputedOperator) -> None:
        super().__init__(tiles)
        self._linear, self.rank, self.origin = linear, linear.rank, linear.origin

    def level(self) -> Level:
        return self._inner.level()

    def gram(self, buffer: BlockBuffer) -> tuple[Array, Indices]:
        return self._inner.gram(buffer)

    def restrict(self, rows: Indices) -> Operator:
        return self._linear.restrict(rows).for_small_problems()

    def at_higher_precision(self) -> Operator:
        return self._linear

    def factor(self) -> Floats:
        return self._linear.factor()

    def origin_products(self) -> Floats:
        return self._linear.origin_products()
