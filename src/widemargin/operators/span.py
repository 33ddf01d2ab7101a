"""The kernel between many rows and a few landmarks, for a model that is restricted to their span.

Nothing of size n_samples x n_landmarks is ever held.
"""

import copy
import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy.linalg import lapack, solve_triangular

from widemargin.core.arrays import Floats, Indices
from widemargin.core.threads import one_blas_thread, parallel_map
from widemargin.operators.base import Operator
from widemargin.operators.sources import KernelSource

# A landmark's residual is its squared distance from the span of the others. These are shares of its
# K(x, x). Under the first, the residual is rounding. Under the second, the landmark is dropped
# unless the residual matters, as it does for a small feature beside a large one.
ROUNDING_RESIDUAL, DEPENDENT_RESIDUAL = 1e-13, 1e-7
# A normal matrix squares this share. So under it, a residual that matters needs a better basis.
ILL_CONDITIONED_RESIDUAL = 1e-4
# Rows are prepared for the kernel this many at a time. If that is all of them, it is done once.
ROWS_PER_OPERATOR = 2**19
# Rows for one thread's block of K. It is fixed, so that threads do not change the sums.
ROWS_PER_BLOCK = 1024


class Span:
    """Z = K[rows, landmarks] @ basis, in float64. Both are indices into the source.

    A function in the span is Z θ, and its coefficients on the landmarks are β = basis @ θ. Usually
    the basis is the identity. Where the landmarks are nearly dependent, it is orthonormal in
    feature space.

    If the source centres a linear kernel, the span is that of the landmarks' differences from the
    last one, the anchor. Then sum(β) = 0, so that w is the same for the rows as they are.

    Attributes
    ----------
    landmarks : array of shape (m,), or (m + 1,) with an anchor
        Those of the candidates that are linearly independent in feature space.
    gram, factor : arrays of shape (m, m)
        The inner products of the basis vectors, and the upper triangular U with U'U = gram.
    coordinates : array of shape (m, m), or None if the basis is the identity
        Column j is θ for landmark j.
    longest, weakest : float
        The largest sqrt(K(x, x)) among the candidates, and the root of the least residual.
    """

    def __init__(
        self,
        source: KernelSource,
        rows: Indices,
        candidates: Indices,
        negligible: float,
        is_out_of_time: Callable[[], bool],
    ) -> None:
        """A residual under `negligible` does not matter. Out of time, sums are left partial."""
        self._source, self._is_out_of_time = source, is_out_of_time
        among = np.arange(len(candidates))
        gram = source.centred_operator(candidates).block(among, among)
        sizes = gram.diagonal().copy()
        anchor = np.argsort(sizes)[: 1 if len(source.origin) else 0]
        if len(anchor):
            gram = gram - gram[anchor] - gram[:, anchor] + sizes[anchor]
            sizes += sizes[anchor]
        kept, factor = _independent(gram, sizes, negligible)
        residuals = factor.diagonal() ** 2
        self.landmarks = candidates[np.append(kept, anchor)]
        self.longest = float(np.sqrt(sizes.max()))
        self.weakest = float(np.sqrt(residuals.min(initial=np.inf)))
        self.gram, self.factor = gram[np.ix_(kept, kept)], factor
        self._basis: Floats | None = None
        self.coordinates: Floats | None = None
        is_weak = (negligible < residuals) & (residuals < ILL_CONDITIONED_RESIDUAL * sizes[kept])
        if len(anchor) or is_weak.any():
            self._make_orthonormal()
        self._take_rows(rows)

    def _make_orthonormal(self) -> None:
        identity = np.identity(len(self.factor))
        with one_blas_thread():
            basis = solve_triangular(self.factor, identity)
        has_anchor = len(self.landmarks) > len(basis)
        self._basis = np.vstack([basis, -basis.sum(axis=0)]) if has_anchor else basis
        self.coordinates, self.gram, self.factor = self.factor, identity, identity

    def coefficients(self, theta: Floats) -> Floats:
        """β."""
        if self._basis is None:
            return theta
        beta: Floats = self._basis @ theta
        if len(beta) > len(theta):
            beta[-1] = -math.fsum(beta[:-1])
        return beta

    def on_sample(self, chosen: Indices) -> "Span":
        """The same landmarks, against rows[chosen] alone."""
        sample = copy.copy(self)
        sample._take_rows(self._rows[chosen])
        return sample

    def _take_rows(self, rows: Indices) -> None:
        self._rows, self.size = rows, len(rows)
        self._whole = self._operator_on(rows) if len(rows) <= ROWS_PER_OPERATOR else None

    def _operator_on(self, rows: Indices) -> Operator:
        return self._source.centred_operator(np.concatenate([self.landmarks, rows]))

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

    def values(self, theta: Floats, out: Floats) -> Floats:
        """Set out = Z θ, and return it."""
        beta = self.coefficients(theta)
        for first in range(0, self.size, ROWS_PER_OPERATOR):
            chosen = np.arange(first, min(first + ROWS_PER_OPERATOR, self.size))
            ((operator, _, rows),) = self._parts(chosen)
            out[first : first + len(rows)] = operator.matvec(rows, np.arange(len(beta)), beta)
        return out

    def adjoint(self, chosen: Indices, a: Floats) -> Floats:
        """Z[chosen]' a."""
        total = np.zeros(len(self.landmarks))
        for operator, run, rows in self._parts(chosen):
            total += operator.matvec(np.arange(len(total)), rows, a[run])
        return total if self._basis is None else total @ self._basis

    def normal_matrix(self, chosen: Indices, weights: Floats) -> Floats:
        """Z' diag(weights) Z, for Z[chosen] with a last column of ones."""
        roots, total = np.sqrt(weights), np.zeros((len(self.gram) + 1,) * 2)
        for operator, run, rows in self._parts(chosen):
            blocks = [slice(at, at + ROWS_PER_BLOCK) for at in range(0, len(rows), ROWS_PER_BLOCK)]
            threads = operator.threads if operator.thread_safe else 1
            pieces = [(operator.on_threads(1), rows[b], roots[run][b]) for b in blocks]
            for first in range(0, len(pieces), threads):
                for part in parallel_map(
                    self._product, pieces[first : first + threads], threads, lambda: None
                ):
                    total += part
                if self._is_out_of_time():
                    return total
        return total

    def _product(self, piece: tuple[Operator, Indices, Floats]) -> Floats:
        operator, rows, roots = piece
        block = operator.block(rows, np.arange(len(self.landmarks)))
        Z = np.empty((len(rows), len(self.gram) + 1))
        block = block if self._basis is None else block @ self._basis
        np.multiply(block, roots[:, None], out=Z[:, :-1])
        Z[:, -1] = roots
        return Z.T @ Z


def _independent(gram: Floats, sizes: Floats, negligible: float) -> tuple[Indices, Floats]:
    """The landmarks whose residuals count, by pivoted Cholesky; and U with U'U = their `gram`.

    Each residual is judged against its own landmark's size, so one huge row hides no other.
    """
    floors = np.clip(negligible, ROUNDING_RESIDUAL * sizes, DEPENDENT_RESIDUAL * sizes)
    units = np.sqrt(np.where(floors > 0, floors, 1))
    with one_blas_thread():
        factor, pivots, rank, _ = lapack.dpstrf(gram / units / units[:, None], tol=1)
    kept = pivots[:rank] - 1
    return kept, np.triu(factor[:rank, :rank]) * units[kept]
