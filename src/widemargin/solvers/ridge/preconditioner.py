"""A preconditioner for the kernel system K + diag(ridge), from a low-rank factor of K.

Randomly pivoted Cholesky gives K ≈ F'F, a Nyström approximation. The preconditioner is F'F + D,
where the diagonal D is the ridge plus what the factor leaves of K's own diagonal.
"""

import math

import numpy as np
import scipy.linalg

from widemargin.core.arrays import Floats
from widemargin.operators.base import Operator
from widemargin.operators.low_rank import (
    COLUMNS_PER_TASK,
    RandomPivots,
    for_slices,
    pivoted_cholesky,
)
from widemargin.solvers.ridge.options import DEFAULT_RIDGE_OPTIONS, RidgeOptions, RidgeSettings


class LowRankPreconditioner:
    """Applies the inverse of F'F + D, where F has the shape (rank, n_samples).

    `ridge` has the shape (n_samples,). The rank is 0 for a kernel that is known to be indefinite.
    """

    def __init__(
        self,
        operator: Operator,
        ridge: Floats,
        settings: RidgeSettings,
        options: RidgeOptions = DEFAULT_RIDGE_OPTIONS,
    ) -> None:
        diagonal = np.abs(operator.diagonal())
        ridge = np.maximum(ridge, options.min_relative_ridge * diagonal.mean() or 1e-300)
        self._factor, residual = pivoted_cholesky(
            operator,
            diagonal,
            _max_rank(operator, settings.memory, options),
            RandomPivots(ridge, options.pivots_per_block),
            settings.is_out_of_time,
        )
        self._inverse_diagonal = 1 / (ridge + np.maximum(residual, 0))
        capacitance = self._capacitance_matrix(operator, options.pivots_per_block)
        self._capacitance_factor = scipy.linalg.cho_factor(
            capacitance.T, overwrite_a=True, check_finite=False
        )

    def __call__(self, vectors: Floats) -> Floats:
        """Return (F'F + D)^-1 times vectors of shape (n_samples, n_targets).

        By Woodbury's identity, that inverse is D^-1 - D^-1 F' (I + F D^-1 F')^-1 F D^-1.
        """
        inverse_diagonal = self._inverse_diagonal[:, None]
        scaled = inverse_diagonal * vectors
        inner = scipy.linalg.cho_solve(
            self._capacitance_factor, self._factor @ scaled, check_finite=False
        )
        return np.asarray(scaled - inverse_diagonal * (inner.T @ self._factor).T)

    def _capacitance_matrix(self, operator: Operator, columns_per_task: int) -> Floats:
        """Return I + F D^-1 F'. Only its lower triangle is complete."""
        factor = self._factor
        matrix = np.identity(len(factor))

        def fill(columns: slice) -> None:
            for first in range(0, factor.shape[1], COLUMNS_PER_TASK):
                samples = slice(first, first + COLUMNS_PER_TASK)
                scaled = factor[columns, samples] * self._inverse_diagonal[samples]
                matrix[columns.start :, columns] += factor[columns.start :, samples] @ scaled.T

        for_slices(fill, len(factor), columns_per_task, operator)
        return matrix


def _max_rank(operator: Operator, memory: int, options: RidgeOptions) -> int:
    """Return the rank that is worth its work and fits in `memory` bytes."""
    if operator.definite is False:
        return 0
    worthwhile = options.rank_per_root * math.isqrt(operator.size)
    # Each unit of rank takes a row of F and one of the capacitance matrix. A few more rows' worth
    # is left for temporary blocks.
    fitting = memory // (8 * (operator.size + worthwhile)) - options.pivots_per_block // 4
    return max(min(fitting, worthwhile, operator.size), 0)
