"""A kernel matrix that the caller has computed."""

import copy

import numpy as np

from widemargin.core.arrays import EPS, Array, Floats, Indices
from widemargin.operators.base import Operator, error_growth
from widemargin.operators.levels import Level
from widemargin.operators.stored import GATHER_WORK, gather, weighted_sum


class PrecomputedOperator(Operator):
    """K is a symmetric float64 matrix, read in place. A restriction holds indices into it."""

    cost_per_value = GATHER_WORK

    def __init__(self, matrix: Floats, threads: int) -> None:
        self._matrix = np.ascontiguousarray(matrix, np.float64)
        self._chosen = np.arange(len(matrix))
        self.size, self.threads = len(matrix), threads

    def diagonal(self) -> Floats:
        return self._matrix[self._chosen, self._chosen]

    def fill(self, block: Array, rows: Indices, columns: Indices) -> None:
        gather(block, self._matrix, self._chosen[rows], self._chosen[columns], self.threads)

    def matvec(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        # By symmetry, a column of K can be read as a row, in the order of memory.
        chosen = self._chosen
        return weighted_sum(self._matrix, chosen[columns], weights, chosen[rows], self.threads)

    def error(self, rows: Indices, columns: Indices, weights: Floats) -> Floats:
        return summation_error(self.diagonal(), rows, columns, weights)

    def level(self) -> Level:
        lengths = np.sqrt(np.abs(self.diagonal()))
        return Level(EPS * lengths, lengths, self._matrix, self._chosen, *super().level()[4:])

    def restrict(self, rows: Indices) -> "PrecomputedOperator":
        restricted = copy.copy(self)
        restricted._chosen, restricted.size = self._chosen[rows], len(rows)
        return restricted


def summation_error(diagonal: Floats, rows: Indices, columns: Indices, weights: Floats) -> Floats:
    """The error of K[rows, columns] @ weights where K's own values count as exact.

    The terms are bounded through |K_ij| <= sqrt(K_ii K_jj).
    """
    lengths = np.sqrt(np.abs(diagonal))
    return EPS * lengths[rows] * error_growth(lengths[columns] * weights)
