"""A fitted kernel machine as a function of new rows."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.backends.torch.devices import device_expansion, uses_torch
from widemargin.core.arrays import EPS, Array, Floats, Matrix
from widemargin.data.products import compensated_row_sum
from widemargin.data.rows import RowFormat, only_columns
from widemargin.kernels.records import LINEAR, Kernel
from widemargin.prediction.expansion import (
    CallableExpansion,
    ConstantExpansion,
    Expansion,
    LinearExpansion,
    PrecomputedExpansion,
)
from widemargin.prediction.precision import AdaptiveExpansion


class DecisionFunction:
    """f = K(X, vectors) @ weights + intercepts, with a CSC column of `weights` per output.

    `kernel` is None where it is precomputed, and `vectors` then holds column numbers.
    If `balanced`, each column of `weights` sums to 0.
    What prediction needs is built on first use, and left out of pickles.
    """

    def __init__(
        self,
        kernel: Kernel | Callable[[Any, Any], Any] | None,
        vectors: Any,
        weights: Any,
        intercepts: Floats,
        tol: float,
        balanced: bool,
    ) -> None:
        self.kernel, self.vectors, self.weights = kernel, vectors, weights
        self.intercepts, self.tol, self.balanced = intercepts, tol, balanced
        self._expansions: dict[str | None, Expansion] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        function = self.kernel, self.vectors, self.weights, self.intercepts
        return DecisionFunction, (*function, self.tol, self.balanced)

    def expansion(self, threads: int, device: str | None) -> Expansion:
        if device not in self._expansions:
            self._expansions[device] = self._expanded(threads, device)
        return self._expansions[device]

    def _expanded(self, threads: int, device: str | None) -> Expansion:
        kernel, intercepts = self.kernel, np.array(self.intercepts)
        if not self.weights.nnz:
            return ConstantExpansion(self.weights, intercepts)
        if kernel is None:
            return PrecomputedExpansion(self.vectors, self.weights, intercepts)
        if not isinstance(kernel, Kernel):
            return CallableExpansion(kernel, self.vectors, self.weights, intercepts)
        if uses_torch(device):
            return device_expansion(kernel, self.vectors, self.weights, intercepts, str(device))
        if kernel == LINEAR:
            return LinearExpansion(self.directions, intercepts)
        return AdaptiveExpansion(kernel, self.vectors, self.weights, intercepts, self.tol, threads)

    def uncentre(self, origin: Floats) -> float:
        """Turn a linear model of x - origin into one of x. Returns the rounding error of that."""
        directions = self.directions
        sizes = abs(directions) @ np.abs(origin)
        errors = EPS * (1 + np.sqrt(len(origin))) * sizes
        self.intercepts = self.intercepts - directions @ origin
        if not self.balanced:  # one class, whose inliers must stay inliers
            self.intercepts += errors
        return float(errors.max())

    @cached_property
    def directions(self) -> Matrix:
        """The linear kernel's w for each output; sparse if the support vectors are."""
        if not sp.issparse(self.vectors):
            return np.array(list(self._each_direction(self.vectors)))
        used = np.unique(self.vectors.indices)
        each = self._each_direction(only_columns(self.vectors, used))
        compact = sp.vstack([sp.csr_array(w[None]) for w in each], format="csr")
        shape = compact.shape[0], self.vectors.shape[1]
        return sp.csr_array((compact.data, used[compact.indices], compact.indptr), shape)

    def _each_direction(self, vectors: Matrix) -> Iterator[Floats]:
        rows, weights = RowFormat(sp.issparse(vectors)).rows(vectors), self.weights
        # Weights sum to 0 only to rounding, and an offset in the data would magnify that.
        origin = np.asarray(vectors.sum(axis=0)).ravel() / max(rows.n_samples, 1) * self.balanced
        for first, last in pairwise(weights.indptr):
            a = np.array(weights.data[first:last])
            yield compensated_row_sum(rows.take(weights.indices[first:last]), a, origin)


def pair_weights(coefficients: Floats, n_support: Array) -> Any:
    """From LIBSVM's layout of coefficients to a CSC column per class pair, or the one output."""
    if len(coefficients) == 1:
        count = coefficients.shape[1]
        return sp.csc_array((coefficients[0].copy(), np.arange(count), [0, count]), (count, 1))
    classes, (others, vectors) = len(n_support), np.nonzero(coefficients)
    own = np.repeat(np.arange(classes), n_support)[vectors]
    other = others + (others >= own)
    i, j = np.minimum(own, other), np.maximum(own, other)
    pairs = i * (2 * classes - i - 1) // 2 + j - i - 1
    order = np.lexsort((vectors, pairs))
    pointers = np.searchsorted(pairs[order], np.arange(classes * (classes - 1) // 2 + 1))
    arrays = coefficients[others, vectors][order], vectors[order], pointers
    return sp.csc_array(arrays, (coefficients.shape[1], len(pointers) - 1))
