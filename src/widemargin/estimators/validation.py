"""The boundary where users' data is checked and put in the form that the rest expects."""

import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from widemargin.core.arrays import Array, Floats, Matrix
from widemargin.core.dask_rows import in_memory
from widemargin.data.checks import all_finite, nan_or_infinity, refuse_non_finite_features
from widemargin.data.rows import RowFormat
from widemargin.data.statistics import mean_and_variance

MOST_FEATURES = np.iinfo(np.int32).max
PLAIN_MATRICES = np.ndarray, sp.csr_array, sp.csr_matrix
# A fingerprint reads about this many entries of X. A prime, so that they fall in all columns.
FINGERPRINT_VALUES = 4099


def feature_matrix(estimator: Any, X: Any, reset: bool) -> Matrix:
    """X as a finite float64 array or a canonical CSR matrix. The caller's is never changed.

    With `reset` it records the number and names of the features, and otherwise it checks them.
    """
    is_plain = _is_plain_matrix(X)
    matrix = X
    if not is_plain:
        (X,) = in_memory(X)
        options = {"accept_sparse": "csr", "dtype": np.float64, "ensure_all_finite": False}
        matrix = check_array(X, estimator=estimator, input_name="X", **options)
    is_dense = isinstance(matrix, np.ndarray)
    matrix = np.ascontiguousarray(matrix, np.float64) if is_dense else _canonical(matrix)
    refuse_non_finite_features(matrix, 0, None if is_plain else getattr(X, "columns", None))
    if is_plain and reset:
        estimator.n_features_in_ = X.shape[1]
    elif (
        not is_plain
        or X.shape[1] != getattr(estimator, "n_features_in_", None)
        or hasattr(estimator, "feature_names_in_")
    ):
        validate_data(estimator, X, reset=reset, skip_check_array=True)
    return matrix


def _is_plain_matrix(X: Any) -> bool:
    """Whether scikit-learn's checks would only convert X. They take longer than a small fit."""
    return type(X) in PLAIN_MATRICES and X.dtype.kind in "fiub" and X.ndim == 2 and all(X.shape)


def plain_vector(values: Any, kinds: str) -> Array | None:
    """A vector or a flat list as an array, if its dtype is of one of these kinds, and else None."""
    if type(values) not in (np.ndarray, list):
        return None
    vector = np.asarray(values)
    return vector if vector.ndim == 1 and len(vector) and vector.dtype.kind in kinds else None


def _canonical(X: Matrix) -> Matrix:
    """The matrix with sorted, distinct indices within range, which compiled code never checks."""
    if X.shape[1] > MOST_FEATURES:
        raise ValueError(f"X has {X.shape[1]} features, and at most {MOST_FEATURES} are supported.")
    # A new object, because SciPy's checks write to the matrix and trust flags that may be stale.
    X = sp.csr_array((np.ascontiguousarray(X.data, np.float64), X.indices, X.indptr), X.shape)
    X.check_format(full_check=True)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def refuse_non_finite(values: Floats, name: str) -> None:
    if not all_finite(values):
        row = int(np.argwhere(~np.isfinite(values))[0, 0])
        kind = nan_or_infinity(values[row].sum())
        raise ValueError(f"Input {name} contains {kind} at row {row}. Drop or correct that row.")


def refuse_other_length(values: Any, name: str, n_samples: int) -> None:
    if len(values) != n_samples:
        raise ValueError(
            "Found inconsistent numbers of samples: "
            f"X has {n_samples} rows and {name} has {len(values)}."
        )


def sample_weights(sample_weight: Any, n_samples: int) -> Floats:
    """A finite weight for each row. None is negative, and not all are zero."""
    if sample_weight is None:
        return np.ones(n_samples)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_samples, sample_weight)
    if (vector := plain_vector(sample_weight, "fiub")) is None:
        options = {"ensure_2d": False, "ensure_all_finite": False, "input_name": "sample_weight"}
        vector = check_array(sample_weight, dtype=np.float64, **options)
    weights = np.asarray(vector, np.float64)
    if weights.ndim != 1:
        raise ValueError(f"sample_weight must have one dimension, and has shape {weights.shape}.")
    refuse_other_length(weights, "sample_weight", n_samples)
    refuse_non_finite(weights, "sample_weight")
    if weights.min() < 0:
        row = int(np.argmax(weights < 0))
        raise ValueError(
            f"sample_weight is negative ({weights[row]:g}) at row {row}. "
            "Weights must be zero or more; a zero leaves the row out."
        )
    if not weights.any():
        raise ValueError("Every sample_weight is zero. At least one weight must be non-zero.")
    return weights


def refuse_huge_bounds(C: float, weights: Floats) -> None:
    """Raise if the sum of the bounds C * weight could overflow."""
    if np.inf > C and not float(C) * float(weights[weights.argmax()]) * len(weights) < 1e306:
        raise ValueError(
            "C times the weights is too large for float64. "
            "Lower them; for no slack at all, use C=inf."
        )


def basis_values(values: Any, n_samples: int) -> Matrix:
    """What a basis returned for that many rows, as a finite float64 array or CSR matrix."""
    values = (
        _canonical(sp.csr_array(values, dtype=np.float64))
        if sp.issparse(values)
        else np.asarray(values, np.float64)
    )
    if values.ndim != 2 or values.shape[0] != n_samples:
        raise ValueError(
            f"The basis returned shape {values.shape} for {n_samples} rows. "
            "It must return a row of values for each row of X."
        )
    finite = np.isfinite(abs(values).sum(axis=1))
    if not finite.all():
        raise ValueError(
            f"The basis returned NaN or infinity for row {finite.argmin()}. "
            "Scale the features, or choose a basis that is finite on them."
        )
    return values


def resolved_gamma(
    gamma: str | float | None, n_features: int, spread_of_entries: Callable[[], float]
) -> float:
    """The number that the parameter `gamma` stands for. See `Kernel.spread`."""
    if gamma != "scale":
        return 1 / n_features if gamma in ("auto", None) else float(gamma)
    spread = n_features * spread_of_entries()
    if spread and not 0 < 1 / spread < np.inf:
        raise ValueError(
            'gamma="scale" is not finite, because the variance of X overflows or underflows '
            "float64. The data has very large values, or very small ones: scale it."
        )
    return 1 / spread if spread else 1.0


def gamma_for_matrix(gamma: str | float | None, X: Matrix) -> float:
    """`resolved_gamma` for the unweighted rows of a checked matrix."""

    def variance() -> float:
        rows = RowFormat(sp.issparse(X)).rows(X)
        return mean_and_variance(rows, np.ones(X.shape[0]), X.shape[1])[1]

    return resolved_gamma(gamma, X.shape[1], variance)


def fingerprint(shape: tuple[int, ...], X: Any, targets: Array | None) -> tuple[int, ...]:
    """A digest of the shape, the targets and a sample of X, if that is a matrix.

    A warm start uses it to tell whether the last fit had the same rows. Only speed depends on it.
    """
    sample = b""
    if isinstance(X, np.ndarray) or sp.issparse(X):
        values = X.reshape(-1) if isinstance(X, np.ndarray) else X.data
        sample = values[:: len(values) // FINGERPRINT_VALUES + 1].tobytes()
    return *shape, zlib.crc32(sample), zlib.crc32(b"" if targets is None else targets.tobytes())


def starts_with(earlier: Any, shape: tuple[int, ...], X: Any, targets: Array | None) -> bool:
    """Whether the first rows of this data have the `earlier` fingerprint, if there is one."""
    if earlier is None or earlier[0] > shape[0]:
        return False
    n_rows = earlier[0]
    if n_rows < shape[0] and (isinstance(X, np.ndarray) or sp.issparse(X)):
        # Added rows of a precomputed kernel bring columns too.
        is_kernel = shape[1:] == shape[:1] and earlier[1] == n_rows
        X = X[:n_rows, :n_rows] if is_kernel else X[:n_rows]
        shape = X.shape
    own = fingerprint((n_rows, *shape[1:]), X, None if targets is None else targets[:n_rows])
    return bool(tuple(earlier) == own)
