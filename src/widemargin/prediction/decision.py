"""A fitted kernel model as a function of new rows."""

from collections.abc import Hashable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from widemargin.core.arrays import EPS, Array, Floats, Matrix
from widemargin.data.products import compensated_row_sum
from widemargin.data.rows import RowFormat, select_columns
from widemargin.kernels.base import Kernel
from widemargin.operators.callable import KernelFunction
from widemargin.prediction.expansion import (
    CallableExpansion,
    ConstantExpansion,
    Expansion,
    LinearExpansion,
    PrecomputedExpansion,
)
from widemargin.prediction.precision import AdaptiveExpansion

# A built-in kernel, a Python function, or None for a precomputed kernel.
AnyKernel: TypeAlias = Kernel | KernelFunction | None


class DecisionFunction:
    """f(X) = K(X, vectors) @ weights + intercepts.

    Attributes
    ----------
    vectors
        The support vectors. For a precomputed kernel, their column numbers in X.
    weights : CSC matrix of shape (n_support_vectors, n_outputs)
    intercepts : array of shape (n_outputs,)
    tol : float
        How far a predicted value may be from its float64 value.
    weights_sum_to_zero : bool
        Whether each output's weights do, as in every SVM with a free intercept but the one-class.
    expansions : dict
        What each back end has prepared, on first use, to evaluate f.
    """

    def __init__(
        self,
        kernel: AnyKernel,
        vectors: Any,
        weights: Any,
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

    def local_expansion(self, threads: int) -> Expansion:
        """Prepare to evaluate f on this process's own cores."""
        kernel, intercepts = self.kernel, np.array(self.intercepts)
        if not self.weights.nnz:
            return ConstantExpansion(self.weights, intercepts)
        if kernel is None:
            return PrecomputedExpansion(self.vectors, self.weights, intercepts)
        if not isinstance(kernel, Kernel):
            return CallableExpansion(kernel, self.vectors, self.weights, intercepts)
        if kernel.is_linear:
            return LinearExpansion(self.coef, intercepts)
        return AdaptiveExpansion(kernel, self.vectors, self.weights, intercepts, self.tol, threads)

    def uncentre(self, origin: Floats) -> float:
        """Turn a linear model of x - origin into one of x, by b -= w.origin.

        Returns the largest rounding error that this adds to an intercept.
        """
        sizes = abs(self.coef) @ np.abs(origin)
        errors = EPS * (1 + np.sqrt(len(origin))) * sizes
        self.intercepts = self.intercepts - self.coef @ origin
        if not self.weights_sum_to_zero:  # one class, whose inliers must stay inliers
            self.intercepts += errors
        return float(errors.max())

    @cached_property
    def coef(self) -> Matrix:
        """The linear kernel's w, of shape (n_outputs, n_features). It is sparse if `vectors` is."""
        if not sp.issparse(self.vectors):
            return np.array(list(self._w_of_each_output(self.vectors)))
        used = np.unique(self.vectors.indices)
        each = self._w_of_each_output(select_columns(self.vectors, used))
        compact = sp.vstack([sp.csr_array(w[None]) for w in each], format="csr")
        shape = compact.shape[0], self.vectors.shape[1]
        return sp.csr_array((compact.data, used[compact.indices], compact.indptr), shape)

    def _w_of_each_output(self, vectors: Matrix) -> Iterator[Floats]:
        rows, weights = RowFormat(sp.issparse(vectors)).rows(vectors), self.weights
        # Weights sum to 0 only to rounding, and an offset in the data would magnify what they miss.
        mean = np.asarray(vectors.sum(axis=0)).ravel() / max(rows.n_samples, 1)
        origin = mean * self.weights_sum_to_zero
        for first, last in pairwise(weights.indptr):
            a = np.array(weights.data[first:last])
            yield compensated_row_sum(rows.take(weights.indices[first:last]), a, origin)


def weights_by_output(dual_coef: Floats, n_support: Array) -> Any:
    """From LIBSVM's layout to a CSC matrix of shape (n_support_vectors, n_outputs).

    `dual_coef` has shape (n_classes - 1, n_support_vectors), with the vectors sorted by class. A
    vector of class i has its coefficient against class j in row j if j < i, and else in row j - 1.
    The outputs are the pairs (0, 1), (0, 2) and so on.
    """
    n_vectors = dual_coef.shape[1]
    if len(dual_coef) == 1:
        arrays = dual_coef[0].copy(), np.arange(n_vectors), np.array([0, n_vectors])
        return sp.csc_array(arrays, (n_vectors, 1))
    n_classes = len(n_support)
    coef_rows, vectors = np.nonzero(dual_coef)
    own_class = np.repeat(np.arange(n_classes), n_support)[vectors]
    other_class = coef_rows + (coef_rows >= own_class)
    i, j = np.minimum(own_class, other_class), np.maximum(own_class, other_class)
    pairs = i * (2 * n_classes - i - 1) // 2 + j - i - 1
    order = np.lexsort((vectors, pairs))
    n_pairs = n_classes * (n_classes - 1) // 2
    pointers = np.searchsorted(pairs[order], np.arange(n_pairs + 1))
    arrays = dual_coef[coef_rows, vectors][order], vectors[order], pointers
    return sp.csc_array(arrays, (n_vectors, n_pairs))
