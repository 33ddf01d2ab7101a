"""A built-in kernel on dense or sparse rows, computed afresh whenever it is asked for."""

import copy

import numpy as np

from widemargin.core.arrays import Array, Floats, Indices
from widemargin.data.rows import Rows
from widemargin.data.statistics import centre
from widemargin.kernels.evaluator import Evaluator
from widemargin.kernels.precision import EvaluationPlan, Precision, PreparedRows, RowNorms
from widemargin.kernels.records import Kernel
from widemargin.operators.base import Operator, error_growth

# A precision is worth starting at while it keeps kernel values this accurate, relative to their
# size. Past that, its errors would steer the solver astray rather than just blur its result.
WORST_USEFUL_ERROR = {Precision.SINGLE: 1e-4, Precision.DOUBLE: 1e-12}
# Norms and kernel values in this range neither overflow nor underflow in float32.
SINGLE_RANGE = 1e-12, 1e12


class ComputedOperator(Operator):
    def __init__(self, points: PreparedRows, threads: int) -> None:
        self.points, self.threads = points, threads
        self._evaluator = Evaluator(points.plan.formula(), points.rows)
        self.size, self.dtype = points.rows.n_samples, points.plan.precision.dtype
        self.cost_per_value = self._evaluator.cost_per_value
        self.definite = points.plan.kernel.is_definite

    def diagonal(self) -> Floats:
        return self.points.diagonal()

    def fill(self, block: Array, rows: Indices, columns: Indices) -> None:
        side = self.points.side
        self._evaluator.fill(block, side(rows), side(columns), self.threads)

    def matvec(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        return self.matmat(rows, columns, weights[:, None])[:, 0]

    def matmat(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        sides = self.points.side(rows), self.points.side(columns)
        return self._evaluator.matmat(*sides, weights, self.threads)

    def error(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        growth = error_growth(self.points.column_error(columns) * weights)
        return self.points.row_error(rows) * growth

    def restrict(self, rows: Indices) -> "ComputedOperator":
        part = copy.copy(self)
        part.points, part.size = self.points.take(rows), len(rows)
        return part

    def at_higher_precision(self) -> "ComputedOperator | None":
        plan = self.points.plan.at_higher_precision()
        if plan is None:
            return None
        return ComputedOperator(plan.points(self.points.source, self.threads), self.threads)


def usable_points(kernel: Kernel, rows: Rows, lowest: Precision, threads: int) -> PreparedRows:
    """The rows at the first precision, from `lowest` up, that can represent their kernel."""
    plan = EvaluationPlan(
        kernel, lowest, rows.sparse, centre(rows) if kernel.is_distance else np.empty(0)
    )
    points = plan.points(rows, threads)
    while not is_usable(points) and (more_precise := points.plan.at_higher_precision()):
        del points
        points = more_precise.points(rows, threads)
    return points


def is_usable(points: RowNorms) -> bool:
    plan, worst = points.plan, float(points.sensitivity.max(initial=0))
    if plan.precision is Precision.SINGLE:
        sizes = (float(points.norms.max(initial=0)), abs(plan.kernel.scale), worst)
        if not all(SINGLE_RANGE[0] < size < SINGLE_RANGE[1] for size in sizes):
            return False
    if not plan.kernel.is_distance:
        return True
    return worst * plan.precision.roundoff < WORST_USEFUL_ERROR.get(plan.precision, np.inf)
