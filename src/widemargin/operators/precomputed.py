"""A kernel matrix that the caller has computed."""

import copy

import numpy as np

from widemargin.core.arrays import EPS, Array, Floats, Indices, read_only
from widemargin.operators.base import Operator, error_growth
from widemargin.operators.stored import GATHER_WORK, gather, gathered_sums


class PrecomputedOperator(Operator):
    """K is matrix[chosen][:, chosen], read in place."""

    cost_per_value = GATHER_WORK

    def __init__(self, matrix: Floats, threads: int) -> None:
        self._matrix, self._chosen = read_only(matrix, np.float64), np.arange(len(matrix))
        self.size, self.threads = len(matrix), threads

    def diagonal(self) -> Floats:
        return self._matrix[self._chosen, self._chosen]

    def fill(self, block: Array, rows: Indices, columns: Indices) -> None:
        gather(block, self._matrix, self._chosen[rows], self._chosen[columns], self.threads)

    def matvec(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        lines, positions = self._chosen[columns], self._chosen[rows]
        return gathered_sums(self._matrix, lines, weights, positions, self.threads)

    def error(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        return summation_error(self.diagonal(), rows, columns, weights)

    def restrict(self, rows: Indices) -> "PrecomputedOperator":
        part = copy.copy(self)
        part._chosen, part.size = self._chosen[rows], len(rows)
        return part


def summation_error(diagonal: Floats, rows: Indices, columns: Indices, weights: Floats) -> Floats:
    """The error of K @ weights where K itself counts as exact: |K_ij| <= sqrt(K_ii K_jj)."""
    lengths = np.sqrt(np.abs(diagonal))
    return EPS * lengths[rows] * error_growth(lengths[columns] * weights)
