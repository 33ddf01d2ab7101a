"""The linear kernel, whose products go through w = sum(a_j x_j) and not through K."""

import math

import numpy as np

from widemargin.core.arrays import EPS, Array, Floats, Indices
from widemargin.data.products import compensated_row_sum, project
from widemargin.data.rows import Rows
from widemargin.kernels.precision import EvaluationPlan, Precision
from widemargin.kernels.records import LINEAR
from widemargin.operators.base import Operator
from widemargin.operators.computed import ComputedOperator


class LinearKernelOperator(Operator):
    """K(x, z) = (x - c).(z - c), with c the centre. Where sum(a) = 0, c changes only the bias."""

    definite = True

    def __init__(self, blocks: ComputedOperator) -> None:
        self._blocks, self.size, self.threads = blocks, blocks.size, blocks.threads
        self.origin = blocks.points.plan.centre
        # A product costs two passes over the data, however many columns it has.
        self.cost_per_value = 0
        self.rank = blocks.points.rows.n_features

    @classmethod
    def on(cls, rows: Rows, origin: Floats, threads: int) -> "LinearKernelOperator":
        plan = EvaluationPlan(LINEAR, Precision.DOUBLE, rows.sparse, origin)
        return cls(ComputedOperator(plan.points(rows, threads), threads))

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

    def restrict(self, rows: Indices) -> "LinearKernelOperator":
        return LinearKernelOperator(self._blocks.on_threads(self.threads).restrict(rows))

    def factor(self) -> Floats:
        matrix = self._blocks.points.rows.to_matrix()
        return np.asarray(matrix.toarray() if self._blocks.points.rows.sparse else matrix)

    def origin_products(self) -> Floats:
        if not len(self.origin):
            return np.zeros(self.size)
        return project(self._blocks.points.rows, self.origin, self.threads)

    def _direction(self, columns: Indices, weights: Floats) -> Floats:
        return compensated_row_sum(self._blocks.points.source.take(columns), weights, self.origin)
