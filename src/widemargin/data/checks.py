"""Checks on the values of a data matrix, which run wherever its rows are."""

import warnings
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.core.arrays import Floats, Matrix

# A precomputed kernel may differ from its transpose by this much: rounding, even in float32.
ASYMMETRY_TOLERANCE = 1e-5


def refuse_non_finite_features(X: Matrix, first_row: int, names: Any = None) -> None:
    """Raise at the first NaN or infinity. The message counts X's rows from `first_row`."""
    values = X.data if sp.issparse(X) else X.reshape(-1)
    with np.errstate(over="ignore", invalid="ignore"):
        # The sum needs no temporary array, and is finite unless a value is not or it overflows.
        if np.isfinite(values.sum()) or np.isfinite(values).all():
            return
    at = int(np.argmin(np.isfinite(values)))
    if sp.issparse(X):
        row, column = np.searchsorted(X.indptr, at, side="right") - 1, X.indices[at]
    else:
        row, column = divmod(at, X.shape[1])
    name = "" if names is None else f" ({names[column]!r})"
    raise ValueError(
        f"Input X contains {nan_or_infinity(values[at])} at row {first_row + row}, column "
        f"{column}{name}. Drop such rows, or fill them in with sklearn.impute.SimpleImputer."
    )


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
    probe = np.cos(np.arange(len(matrix)))
    right, left = matrix @ probe, probe @ matrix
    scale = max(np.abs(right).max(), np.abs(matrix.diagonal()).max())
    if np.abs(right - left).max() <= ASYMMETRY_TOLERANCE * scale:
        return matrix
    warnings.warn(
        "The precomputed kernel is not symmetric, so (K + K.T) / 2 is used in its place.",
        stacklevel=2,
    )
    return (matrix + matrix.T) / 2
