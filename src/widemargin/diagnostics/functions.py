"""One decision function f(x) = <w, φ(x)> + b, evaluated in float64 with an error estimate.

The work is done in blocks, so memory stays bounded however many rows and support vectors there are.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import _safe_indexing

from widemargin.core.arrays import EPS, Floats, Indices, Matrix
from widemargin.diagnostics.kernels import NaiveParameters, naive_kernel
from widemargin.diagnostics.sums import accurate_row_sums

# A kernel block has at most this many rows and columns.
BLOCK_SIDE = 512
# It has fewer where its rows of X would hold more than this many entries.
MAX_ENTRIES_PER_BLOCK_SIDE = 2**20

# Maps two blocks of samples to K between them, and to its rounding errors in units of EPS.
BlockFormula = Callable[[Any, Any], tuple[Floats, Floats]]


class NaiveFunction(ABC):
    """The decision function of one binary classifier, regressor or one-class SVM."""

    intercept: float

    @abstractmethod
    def scores(self, X: Any, rows: Indices) -> tuple[Floats, Floats]:
        """Return f on X[rows] and its estimated rounding error, both of shape (len(rows),)."""

    @abstractmethod
    def squared_norm(self) -> float:
        """Return |w|^2."""


@dataclass(frozen=True)
class NaiveLinearFunction(NaiveFunction):
    """f(x) = w.x + intercept, with w of shape (n_features,)."""

    w: Floats
    intercept: float

    def scores(self, X: Matrix, rows: Indices) -> tuple[Floats, Floats]:
        values, sizes = np.empty((2, len(rows)))
        for span in _spans(len(rows), _rows_per_block(X)):
            block = X[rows[span]]
            values[span] = block @ self.w
            sizes[span] = abs(block) @ np.abs(self.w)
        return values + self.intercept, EPS * (sizes + abs(self.intercept))

    def squared_norm(self) -> float:
        return float(self.w @ self.w)


@dataclass(frozen=True)
class NaiveKernelFunction(NaiveFunction):
    """f(x) = sum_j a[j] K(x, vectors[j]) + intercept, over the support vectors.

    With a precomputed kernel, `vectors` holds column numbers of the kernel matrix. |w|^2 = a'Ka
    cannot be computed from those, so it must be given as `known_squared_norm`.
    """

    kernel: BlockFormula
    vectors: Any
    a: Floats
    intercept: float
    known_squared_norm: float | None = None
    # The size of the terms that have cancelled in `intercept`, and left it their rounding.
    cancelled: float = 0.0

    def scores(self, X: Any, rows: Indices) -> tuple[Floats, Floats]:
        values, variances = np.zeros((2, len(rows)))
        for columns in _spans(len(self.a), _rows_per_block(self.vectors)):
            vectors = take_rows(self.vectors, np.arange(columns.start, columns.stop))
            for span in _spans(len(rows), _rows_per_block(X)):
                block, sizes = self.kernel(take_rows(X, rows[span]), vectors)
                values[span] += accurate_row_sums(block * self.a[columns])
                # The errors of the terms and of the sums so far are taken to be independent, so
                # their squares add up.
                variances[span] += np.square(sizes * self.a[columns]).sum(axis=1)
                variances[span] += np.square(values[span]) * (columns.stop < len(self.a))
        errors = EPS * (np.sqrt(variances) + np.abs(values) + abs(self.intercept) + self.cancelled)
        return values + self.intercept, errors

    def squared_norm(self) -> float:
        if self.known_squared_norm is not None:
            return self.known_squared_norm
        values = self.scores(self.vectors, np.arange(len(self.a)))[0]
        return math.fsum(self.a * (values - self.intercept))


def _spans(count: int, step: int) -> list[slice]:
    return [slice(first, min(first + step, count)) for first in range(0, count, step)]


def _rows_per_block(X: Any) -> int:
    """Return how many rows of X to take at once. For a callable kernel X may be any sequence."""
    entries = X.size / max(X.shape[0], 1) if isinstance(X, np.ndarray) or sp.issparse(X) else 1
    return max(1, min(BLOCK_SIDE, int(MAX_ENTRIES_PER_BLOCK_SIDE / max(entries, 1))))


def take_rows(X: Any, rows: Indices) -> Any:
    """Return these rows of an array, a sparse matrix, a data frame or any sequence."""
    return X[rows] if type(X) is np.ndarray else _safe_indexing(X, rows)


def dense(values: Any) -> Floats:
    """Return an array-like or a sparse matrix as a float64 array, copying only if it must."""
    return np.asarray(values.toarray() if sp.issparse(values) else values, np.float64)


def kernel_block(
    name: Any, gamma: float, coef0: float, degree: int, allowance: float
) -> BlockFormula:
    """Return the function that computes blocks of this kernel by its textbook formula.

    `name` is an estimator's `kernel`: a key of `NAIVE_KERNELS`, a callable, "precomputed" or a
    fitted sum or product. Any other raises ValueError. `allowance` is the error in a kernel value
    that would matter.
    """
    if hasattr(name, "get_params") and not callable(name):
        return lambda x, z: _combined_values(name, x, z, allowance)
    if callable(name):
        return lambda x, z: _given_values(name(x, z))
    if name == "precomputed":
        return lambda x, columns: _given_values(x[:, columns])
    formula = naive_kernel(name).formula
    parameters = NaiveParameters(gamma, coef0, degree, allowance)
    return lambda x, z: formula(x, z, parameters)


def _combined_values(kernel: Any, x: Matrix, z: Matrix, allowance: float) -> tuple[Floats, Floats]:
    """Return the values of a `ColumnKernel`, `KernelSum` or `KernelProduct`, and their errors."""
    if hasattr(kernel, "columns"):
        allowance /= max(kernel.weight, 1.0)
        formula = kernel_block(kernel.kernel, kernel.gamma, kernel.coef0, kernel.degree, allowance)
        values, sizes = formula(x[:, kernel.columns], z[:, kernel.columns])
        return kernel.weight * values, kernel.weight * sizes
    is_sum = type(kernel).__name__ == "KernelSum"
    # A factor's error is multiplied by the other factor, which may be of any size.
    allowance = allowance if is_sum else 0.0
    first, first_sizes = _combined_values(kernel.k1, x, z, allowance)
    second, second_sizes = _combined_values(kernel.k2, x, z, allowance)
    if is_sum:
        return first + second, first_sizes + second_sizes
    return first * second, first_sizes * np.abs(second) + second_sizes * np.abs(first)


def _given_values(values: Any) -> tuple[Floats, Floats]:
    """Return the user's own kernel values, which count as right to their last bit."""
    values = dense(values)
    return values, np.abs(values)


def naive_diagonal(function: Any, X: Any, rows: Indices) -> Floats:
    """Return K(x, x) for these rows of X, by the kernel of a `NaiveKernelFunction`."""
    kernel = function.kernel
    parts = (take_rows(X, some) for some in np.array_split(rows, len(rows) // 32 + 1))
    return np.concatenate([kernel(part, part)[0].diagonal() for part in parts])
