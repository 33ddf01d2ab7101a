"""A built-in kernel on dense or sparse rows, computed by the tiles whenever it is asked for."""

import copy

from widemargin.core.arrays import Array, Floats, Indices
from widemargin.kernels.evaluator import Evaluator
from widemargin.kernels.precision import PreparedRows
from widemargin.operators.base import Operator, error_growth


class ComputedOperator(Operator):
    """K[i, j] = kernel(prepared[i], prepared[j]). A product stores no kernel values."""

    def __init__(self, prepared: PreparedRows, threads: int) -> None:
        self.prepared, self.threads = prepared, threads
        self._evaluator = Evaluator(prepared.plan.formula(), prepared.rows)
        self.size = prepared.rows.n_samples
        self.dtype = prepared.plan.precision.dtype
        self.cost_per_value = self._evaluator.cost_per_value
        self.definite = prepared.plan.kernel.is_definite

    def diagonal(self) -> Floats:
        return self.prepared.diagonal()

    def fill(self, block: Array, rows: Indices, columns: Indices) -> None:
        operand = self.prepared.operand
        self._evaluator.fill(block, operand(rows), operand(columns), self.threads)

    def matvec(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        return self.matmat(rows, columns, weights[:, None])[:, 0]

    def matmat(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        operand = self.prepared.operand
        return self._evaluator.matmat(operand(rows), operand(columns), weights, self.threads)

    def error(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        growth = error_growth(self.prepared.column_error(columns) * weights)
        return self.prepared.row_error(rows) * growth

    def restrict(self, rows: Indices) -> "ComputedOperator":
        restricted = copy.copy(self)
        restricted.prepared, restricted.size = self.prepared.take(rows), len(rows)
        return restricted

    def at_higher_precision(self) -> "ComputedOperator | None":
        plan = self.prepared.plan.at_higher_precision()
        if plan is None:
            return None
        return ComputedOperator(plan.prepare(self.prepared.source, self.threads), self.threads)
