"""A fitted kernel model as a function of new rows."""

from collections.abc import Hashable
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from widemargin.core.arrays import EPS, Floats, Indices, Matrix
from widemargin.core.blas import compensated_sum
from widemargin.core.jit import compiled
from widemargin.core.lazy import cached_property
from widemargin.data.products import compensated_row_sums, project, row_norms
from widemargin.data.rows import RowFormat, Rows, select_columns
from widemargin.data.statistics import centre
from widemargin.kernels.base import Kernel
from widemargin.kernels.combined import CombinedKernel, combine
from widemargin.kernels.evaluator import weight_matrix
from widemargin.kernels.tiles.sweep import SparseWeights
from widemargin.operators.callable import CallableOperator, KernelFunction
from widemargin.prediction.expansion import (
    ENTRIES_PER_BATCH,
    CallableExpansion,
    ConstantExpansion,
    Expansion,
    PrecomputedExpansion,
    count_rows,
    linear_expansion,
)
from widemargin.prediction.precision import AdaptiveExpansion, CombinedExpansion
from widemargin.prediction.weights import as_csc

# Up to this many entries, a dense w costs less than setting up SciPy's sparse product.
LARGEST_DENSIFIED_COEF = 2**16
# Weights sum to 0 but for rounding if their sum is at most this share of the sum of their sizes.
ROUNDED_SUM = 16 * EPS
BuiltInKernel: TypeAlias = Kernel | CombinedKernel
# None stands for a precomputed kernel.
AnyKernel: TypeAlias = BuiltInKernel | KernelFunction | None


class DecisionFunction:
    """f(X) = K(X, vectors) @ weights + intercepts.

    Attributes
    ----------
    vectors
        The support vectors. For a precomputed kernel, their column numbers in X.
    weights : SparseWeights of shape (n_support_vectors, n_outputs)
    intercepts : array of shape (n_outputs,)
    tol : float
        How far a predicted value may be from its float64 value.
    weights_sum_to_zero : bool
        Whether each output's weights are meant to, as in every SVM with a free intercept but the
        one-class. Those of an imported model may not, so nothing relies on this without a check.
    expansions : dict
        What each back end has prepared, on first use, to evaluate f.
    in_float64 : bool
        Whether never to use a lower precision, whatever `tol` would allow.
    """

    in_float64 = False

    def __init__(
        self,
        kernel: AnyKernel,
        vectors: Any,
        weights: SparseWeights,
        intercepts: Floats,
        tol: float,
        weights_sum_to_zero: bool,
    ) -> None:
        self.kernel, self.vectors, self.weights = kernel, vectors, weights
        self.intercepts, self.tol, self.weights_sum_to_zero = intercepts, tol, weights_sum_to_zero
        self.expansions: dict[Hashable, Expansion] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Leave the expansions out, for an estimator's subclass that pickles its `__dict__`."""
        function = self.kernel, self.vectors, self.weights, self.intercepts
        return DecisionFunction, (*function, self.tol, self.weights_sum_to_zero)

    def dense_weights(self) -> Floats:
        """The weights as an array of shape (n_support_vectors, n_outputs)."""
        return np.asarray(as_csc(self.weights, count_rows(self.vectors)).toarray())

    def rearranged(self, outputs: Indices, signs: Floats) -> "DecisionFunction":
        """The function whose output k is signs[k] times this one's output outputs[k]."""
        weights = weight_matrix(as_csc(self.weights, count_rows(self.vectors))[:, outputs])
        weights.values[:] *= np.repeat(signs, np.diff(weights.pointers))
        function = self.kernel, self.vectors, weights, signs * self.intercepts[outputs]
        return DecisionFunction(*function, self.tol, self.weights_sum_to_zero)

    def local_expansion(self, threads: int) -> Expansion:
        """Prepare to evaluate f on this process's own cores."""
        kernel, intercepts = self.kernel, np.array(self.intercepts)
        vectors, weights = self.vectors, self.weights
        if not len(weights.values):
            return ConstantExpansion(intercepts)
        if kernel is None:
            return PrecomputedExpansion(vectors, weights, intercepts)
        if isinstance(kernel, CombinedKernel):
            return CombinedExpansion(kernel, vectors, weights, intercepts, threads)
        if not isinstance(kernel, Kernel):
            return CallableExpansion(kernel, vectors, weights, intercepts)
        if kernel.is_linear:
            is_small = len(intercepts) * vectors.shape[1] <= LARGEST_DENSIFIED_COEF
            is_dense = is_small and sp.issparse(vectors)
            return linear_expansion(self._dense_coef() if is_dense else self.coef, intercepts)
        tol = 0.0 if self.in_float64 else self.tol
        return AdaptiveExpansion(kernel, vectors, weights, intercepts, tol, threads)

    def uncentre(self, origin: Floats) -> float:
        """Turn a linear model of x - origin into one of x, by b -= w.origin.

        Returns the largest rounding error that this adds to an intercept.
        """
        # BLAS would wake its threads for a wide w, and they would then spin beside ours.
        w = RowFormat(sp.issparse(self.coef)).rows(self.coef)
        sizes = project(w, origin, threads=1, absolute=True)
        errors = EPS * (1 + np.sqrt(len(origin))) * sizes
        self.intercepts = self.intercepts - project(w, origin, threads=1)
        if not self.weights_sum_to_zero:  # one class, whose inliers must stay inliers
            self.intercepts += errors
        return float(errors.max())

    @cached_property
    def coef(self) -> Matrix:
        """The linear kernel's w, of shape (n_outputs, n_features). It is sparse if `vectors` is."""
        if not sp.issparse(self.vectors):
            return self._dense_coef()
        used = np.unique(self.vectors.indices)
        rows, origin = self._rows_and_origin(select_columns(self.vectors, used))
        pointers, step = self.weights.pointers, ENTRIES_PER_BATCH // max(len(used), 1) + 1
        parts = []
        for first in range(0, len(pointers) - 1, step):
            weights = self.weights._replace(pointers=pointers[first : first + step + 1])
            parts.append(sp.csr_array(compensated_row_sums(rows, weights, origin)))
        compact = sp.vstack(parts, format="csr")
        shape = compact.shape[0], self.vectors.shape[1]
        return sp.csr_array((compact.data, used[compact.indices], compact.indptr), shape)

    def _dense_coef(self) -> Floats:
        rows, origin = self._rows_and_origin(self.vectors)
        return compensated_row_sums(rows, self.weights, origin)

    def _rows_and_origin(self, vectors: Matrix) -> tuple[Rows, Floats]:
        """Weights sum to 0 only to rounding, and an offset in the data would magnify the rest."""
        rows = RowFormat(sp.issparse(vectors)).rows(vectors)
        if not (self.weights_sum_to_zero and _sum_to_zero(self.weights)):
            return rows, np.empty(0)
        if not rows.sparse and rows.n_samples:
            return rows, centre(rows)
        return rows, np.asarray(vectors.sum(axis=0)).ravel() / max(rows.n_samples, 1)


@compiled
def _sum_to_zero(weights: SparseWeights) -> bool:
    """Whether the weights of each output do, but for rounding."""
    for output in range(len(weights.pointers) - 1):
        own = weights.values[weights.pointers[output] : weights.pointers[output + 1]]
        size = 0.0
        for weight in own:
            size += abs(weight)
        if not abs(compensated_sum(own)) <= ROUNDED_SUM * size:
            return False
    return True


def kernel_diagonal(kernel: AnyKernel, X: Any, threads: int) -> Floats:
    """K(x, x) for each row of X. The kernel must not be precomputed."""
    assert kernel is not None
    if isinstance(kernel, CombinedKernel):
        return np.asarray(
            combine(
                kernel, lambda part: kernel_diagonal(part._record(), part._columns_of(X), threads)
            )
        )
    if not isinstance(kernel, Kernel):
        return CallableOperator(kernel, X, np.arange(count_rows(X))).diagonal()
    rows = kernel.transformed(RowFormat(sp.issparse(X)).rows(X))
    return kernel.diagonal(row_norms(rows, np.empty(0), kernel.measure.has_l1_norm, threads))
