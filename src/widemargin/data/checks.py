"""Checks on the values of a data matrix, which run wherever its rows are."""

import warnings
from typing import Any

import numpy as np

from widemargin.core.arrays import Floats, Floats2D, Matrix
from widemargin.core.blas import add_scaled, dot
from widemargin.core.jit import compiled
from widemargin.core.simd import element

# A precomputed kernel may differ from its transpose by this much: rounding, even in float32.
ASYMMETRY_TOLERANCE = 1e-5


def all_finite(values: Floats, limit: float = np.inf) -> bool:
    """Whether all are finite, and smaller in size than any `limit`. It makes no temporary array."""
    return _count_under(np.asarray(values, np.float64).ravel("K"), limit) == values.size


@compiled
def _count_under(values: Floats, limit: float) -> int:
    count = 0
    for at in range(len(values)):
        count += abs(element(values, at)) < limit
    return count


def refuse_non_finite_features(X: Matrix, first_row: int, names: Any = None) -> None:
    """Raise at the first NaN or infinity. The message counts X's rows from `first_row`."""
    values = _stored_values(X)
    if not all_finite(values):
        at = int(np.argmin(np.isfinite(values)))
        raise ValueError(
            f"Input X contains {nan_or_infinity(values[at])} at {_place(X, at, first_row, names)}. "
            "Drop such rows, or fill them in with sklearn.impute.SimpleImputer."
        )


def refuse_negative_features(X: Matrix, kernel: str, first_row: int, names: Any = None) -> None:
    values = _stored_values(X)
    if values.min(initial=0) < 0:
        at = int(np.argmax(values < 0))
        raise ValueError(
            f"The {kernel} kernel takes no negative values, and X has {values[at]:g} at "
            f"{_place(X, at, first_row, names)}. Pass counts or shares, without standardising them."
        )


def _stored_values(X: Matrix) -> Floats:
    return X.ravel() if isinstance(X, np.ndarray) else np.asarray(X.data)


def _place(X: Matrix, at: int, first_row: int, names: Any) -> str:
    """The row and column of a stored value, in words."""
    if isinstance(X, np.ndarray):
        row, column = divmod(at, X.shape[1])
    else:
        row, column = np.searchsorted(X.indptr, at, side="right") - 1, X.indices[at]
    name = "" if names is None else f" ({names[column]!r})"
    return f"row {first_row + row}, column {column}{name}"


def nan_or_infinity(value: float) -> str:
    return "NaN" if np.isnan(value) else "infinity"


def symmetric_kernel_matrix(matrix: Floats) -> Floats:
    """A precomputed training kernel, checked to be square. An asymmetric one is symmetrised."""
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(
            "Precomputed matrix must be a square matrix. Input is a "
            f"{matrix.shape[0]}x{matrix.shape[1]} matrix. Pass K(X_train, X_train) to fit, and "
            "K(X, X_train) to predict."
        )
    # One product from each side shows any asymmetry that matters, without a transposed copy.
    probe, left = np.cos(np.arange(float(len(matrix)))), np.zeros(len(matrix))
    difference, scale = _asymmetry(matrix, probe, left, np.empty(len(matrix)))
    if difference <= ASYMMETRY_TOLERANCE * scale:
        return matrix
    warnings.warn(
        "The precomputed kernel is not symmetric, so (K + K.T) / 2 is used in its place.",
        stacklevel=2,
    )
    return (matrix + matrix.T) / 2


@compiled
def _asymmetry(matrix: Floats2D, probe: Floats, left: Floats, right: Floats) -> tuple[float, float]:
    """Form right = K probe and left += probe K in one pass over K.

    Returns their largest difference, and the largest size on K's diagonal or in `right`.
    """
    n_samples, difference, scale = len(probe), 0.0, 0.0
    for row in range(n_samples):
        right[row] = dot(matrix[row], 0, probe, 0, n_samples)
        add_scaled(probe[row], matrix[row], 0, left, 0, n_samples)
    for row in range(n_samples):
        difference = max(difference, abs(right[row] - left[row]))
        scale = max(scale, abs(right[row]), abs(matrix[row, row]))
    return difference, scale
