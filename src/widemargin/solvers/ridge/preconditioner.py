"""An inverse of K + diag(ridge), from a low-rank factor of K and the diagonal that it leaves.

The factor is a Cholesky one on random pivots, drawn in proportion to what is left of their
diagonal (Chen, Epperly, Tropp and Webber, "Randomly pivoted Cholesky").
"""

import math
from collections.abc import Callable

import numpy as np
import scipy.linalg

from widemargin.core.arrays import Floats, Indices
from widemargin.core.threads import parallel_map
from widemargin.operators.base import Operator
from widemargin.solvers.ridge.options import RidgeSettings

# Pivots per round, and columns of K per task. Both are fixed, so threads do not change the result.
PIVOTS, COLUMNS = 128, 2048
# The factor costs rows * rank^2, and a product with K rows^2. This multiple of sqrt(rows) as the
# rank makes the factor about as dear as the products that are still needed.
RANK_PER_ROOT = 12
# The ridge is at least this share of K's diagonal, so that the inverse keeps some digits.
LEAST_RIDGE = 1e-9


class Preconditioner:
    def __init__(self, operator: Operator, ridge: Floats, settings: RidgeSettings) -> None:
        self._operator, self._settings, size = operator, settings, operator.size
        self._residue = np.abs(operator.diagonal())
        self._ridge = np.maximum(ridge, LEAST_RIDGE * self._residue.mean() or 1e-300)
        fitting = settings.memory // (8 * (size + RANK_PER_ROOT * math.isqrt(size))) - PIVOTS // 4
        most = min(fitting, RANK_PER_ROOT * math.isqrt(size), size)
        self._factor = self._grown(max(most, 0) if operator.definite is not False else 0)
        self._ease = 1 / (self._ridge + self._residue)
        self._core = scipy.linalg.cho_factor(
            self._core_matrix().T, overwrite_a=True, check_finite=False
        )

    def __call__(self, vectors: Floats) -> Floats:
        """(F'F + D)^-1 = D^-1 - D^-1 F' (1 + F D^-1 F')^-1 F D^-1, by Woodbury's identity."""
        eased = self._ease[:, None] * vectors
        inner = scipy.linalg.cho_solve(self._core, self._factor @ eased, check_finite=False)
        return np.asarray(eased - self._ease[:, None] * (inner.T @ self._factor).T)

    def _over(self, work: Callable[[slice], None], count: int, step: int) -> None:
        spans = [slice(first, first + step) for first in range(0, count, step)]
        threads = self._operator.threads if self._operator.thread_safe else 1
        parallel_map(work, spans, threads, stop=lambda: None)

    def _grown(self, most: int) -> Floats:
        factor, rank = np.empty((most, self._operator.size)), 0
        random = np.random.default_rng(0)
        while rank < most and not self._settings.is_out_of_time():
            # Their sum bounds the condition number that is left.
            odds = self._residue / self._ridge
            if odds.sum() < 1:
                break
            pivots = np.unique(
                random.choice(len(odds), min(PIVOTS, most - rank), p=odds / odds.sum())
            )
            added = self._extend(factor[:rank], pivots, factor[rank:])
            if not added:
                break
            rank += added
        return factor[:rank]

    def _extend(self, factor: Floats, pivots: Indices, out: Floats) -> int:
        """Write the new rows into `out`, for the pivots that are independent. Return how many."""
        operator, known = self._operator.on_threads(1), factor[:, pivots]
        left = operator.block(pivots, pivots) - known.T @ known
        noise = 1e-12 * float(np.abs(operator.diagonal()[pivots]).max())
        if not left.diagonal().max() > noise:
            return 0
        upper, order, count, _ = scipy.linalg.lapack.dpstrf(left, noise)
        inverse = np.triu(scipy.linalg.lapack.dtrtri(upper[:count, :count])[0]).T
        pivots, known = pivots[order[:count] - 1], known[:, order[:count] - 1].T.copy()

        def fill(span: slice) -> None:
            block = operator.block(pivots, np.arange(*span.indices(operator.size)))
            out[:count, span] = new = inverse @ (block - known @ factor[:, span])
            self._residue[span] = np.maximum(self._residue[span] - np.square(new).sum(axis=0), 0)

        self._over(fill, operator.size, COLUMNS)
        return int(count)

    def _core_matrix(self) -> Floats:
        """The lower triangle of 1 + F D^-1 F'."""
        factor, core = self._factor, np.identity(len(self._factor))

        def fill(span: slice) -> None:
            for first in range(0, factor.shape[1], COLUMNS):
                some = slice(first, first + COLUMNS)
                eased = factor[span, some] * self._ease[some]
                core[span.start :, span] += factor[span.start :, some] @ eased.T

        self._over(fill, len(factor), PIVOTS)
        return core
