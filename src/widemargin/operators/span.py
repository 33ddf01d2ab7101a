"""The kernel between many rows and a few landmarks, for a model that is restricted to their span.

Nothing of size n_samples x n_landmarks is ever held.
"""

import copy
from collections.abc import Iterator

import numpy as np
from scipy.linalg import lapack

from widemargin.core.arrays import Floats, Indices
from widemargin.core.threads import one_blas_thread, parallel_map
from widemargin.operators.base import Operator
from widemargin.operators.sources import KernelSource

# A landmark that the others explain down to this share of the largest K(x, x) adds nothing.
DEPENDENT_RESIDUAL = 1e-7
# Rows are prepared for the kernel this many at a time. If that is all of them, it is done once.
ROWS_PER_OPERATOR = 2**19
# Rows for one thread's block of K. It is fixed, so that threads do not change the sums.
ROWS_PER_BLOCK = 1024


class Span:
    """K[rows, landmarks], in float64. Both are indices into the source.

    Attributes
    ----------
    landmarks : array of shape (m,)
        Those of the candidates that are linearly independent in feature space.
    gram, factor : arrays of shape (m, m)
        K[landmarks, landmarks], and the upper triangular U with U'U = gram.
    longest : float
        The largest sqrt(K(x, x)) among the candidates.
    """

    def __init__(self, source: KernelSource, rows: Indices, candidates: Indices) -> None:
        self._source = source
        among = np.arange(len(candidates))
        gram = source.uncentred_operator(candidates).block(among, among)
        self.longest = float(np.sqrt(gram.diagonal().max()))
        with one_blas_thread():
            factor, pivots, rank, _ = lapack.dpstrf(gram, tol=DEPENDENT_RESIDUAL * self.longest**2)
        kept = pivots[:rank] - 1
        self.landmarks, self.gram = candidates[kept], gram[np.ix_(kept, kept)]
        self.factor = np.triu(factor[:rank, :rank])
        self._take_rows(rows)

    def on_sample(self, chosen: Indices) -> "Span":
        """The same landmarks, against rows[chosen] alone."""
        sample = copy.copy(self)
        sample._take_rows(self._rows[chosen])
        return sample

    def _take_rows(self, rows: Indices) -> None:
        self._rows, self.size = rows, len(rows)
        self._whole = self._operator_on(rows) if len(rows) <= ROWS_PER_OPERATOR else None

    def _operator_on(self, rows: Indices) -> Operator:
        return self._source.uncentred_operator(np.concatenate([self.landmarks, rows]))

    def _parts(self, chosen: Indices) -> Iterator[tuple[Operator, slice, Indices]]:
        """For runs of rows[chosen]: an operator, the run, and its indices in that operator."""
        m = len(self.landmarks)
        for first in range(0, len(chosen), ROWS_PER_OPERATOR):
            run = slice(first, first + ROWS_PER_OPERATOR)
            if self._whole is None:
                own = self._rows[chosen[run]]
                yield self._operator_on(own), run, m + np.arange(len(own))
            else:
                yield self._whole, run, m + chosen[run]

    def values(self, beta: Floats, out: Floats) -> Floats:
        """Set out = K @ beta, and return it."""
        for first in range(0, self.size, ROWS_PER_OPERATOR):
            chosen = np.arange(first, min(first + ROWS_PER_OPERATOR, self.size))
            ((operator, _, rows),) = self._parts(chosen)
            out[first : first + len(rows)] = operator.matvec(rows, np.arange(len(beta)), beta)
        return out

    def adjoint(self, chosen: Indices, a: Floats) -> Floats:
        """K[chosen]' a."""
        total = np.zeros(len(self.landmarks))
        for operator, run, rows in self._parts(chosen):
            total += operator.matvec(np.arange(len(total)), rows, a[run])
        return total

    def normal_matrix(self, chosen: Indices, weights: Floats) -> Floats:
        """Z' diag(weights) Z, where Z is K[chosen] with a last column of ones."""
        m, roots = len(self.landmarks), np.sqrt(weights)
        total = np.zeros((m + 1, m + 1))
        for operator, run, rows in self._parts(chosen):
            blocks = [slice(at, at + ROWS_PER_BLOCK) for at in range(0, len(rows), ROWS_PER_BLOCK)]
            threads = operator.threads if operator.thread_safe else 1
            pieces = [(operator.on_threads(1), rows[b], roots[run][b], m) for b in blocks]
            for first in range(0, len(pieces), threads):
                for part in parallel_map(
                    _product, pieces[first : first + threads], threads, lambda: None
                ):
                    total += part
        return total


def _product(piece: tuple[Operator, Indices, Floats, int]) -> Floats:
    operator, rows, roots, m = piece
    Z = np.empty((len(rows), m + 1))
    np.multiply(operator.block(rows, np.arange(m)), roots[:, None], out=Z[:, :m])
    Z[:, m] = roots
    return Z.T @ Z
