"""The boundary where users' data is checked and put in the form that the rest expects."""

import warnings
import zlib
from typing import Any

import numpy as np
import scipy.sparse as sp
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from widemargin.backends.dask.cluster import ClusterStore
from widemargin.core.arrays import Array, Floats, Matrix
from widemargin.data.rows import RowFormat, Rows
from widemargin.data.statistics import mean_and_variance

MOST_FEATURES = np.iinfo(np.int32).max
# A precomputed kernel may differ from its transpose by this much: rounding, even in float32.
ASYMMETRY_TOLERANCE = 1e-5
FINGERPRINT_VALUES = 4099


def feature_matrix(estimator: Any, X: Any, reset: bool) -> Matrix:
    """X as a finite float64 array or a canonical CSR matrix. The caller's is never changed."""
    plain = type(X) is np.ndarray and X.dtype == np.float64 and X.ndim == 2 and X.size > 0
    # For such an array scikit-learn's checks do nothing, and take longer than predicting a row.
    options = {"accept_sparse": "csr", "dtype": np.float64, "ensure_all_finite": False}
    matrix = X if plain else check_array(X, estimator=estimator, input_name="X", **options)
    matrix = _canonical(matrix) if sp.issparse(matrix) else np.ascontiguousarray(matrix)
    refuse_non_finite_features(matrix, 0, getattr(X, "columns", None))
    if plain and reset:
        estimator.n_features_in_ = X.shape[1]
    elif (
        not plain
        or X.shape[1] != estimator.n_features_in_
        or hasattr(estimator, "feature_names_in_")
    ):
        validate_data(estimator, X, reset=reset, skip_check_array=True)
    return matrix


def _canonical(X: Matrix) -> Matrix:
    """Sorted indices within range, without repeats. Compiled code trusts them blindly."""
    if X.shape[1] > MOST_FEATURES:
        raise ValueError(f"X has {X.shape[1]} features, and at most {MOST_FEATURES} are supported.")
    # A new object, because SciPy's checks write to the matrix and trust flags that may be stale.
    X = sp.csr_array((X.data, X.indices, X.indptr), X.shape)
    X.check_format(full_check=True)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    return X


def refuse_non_finite_features(X: Matrix, first_row: int, names: Any = None) -> None:
    values = X.data if sp.issparse(X) else X.reshape(-1)
    with np.errstate(over="ignore", invalid="ignore"):
        if np.isfinite(values.sum()) or np.isfinite(values).all():
            return
    at = int(np.argmin(np.isfinite(values)))
    if sp.issparse(X):
        row, column = np.searchsorted(X.indptr, at, side="right") - 1, X.indices[at]
    else:
        row, column = divmod(at, X.shape[1])
    name = "" if names is None else f" ({names[column]!r})"
    raise ValueError(
        f"Input X contains {_kind(values[at])} at row {first_row + row}, column {column}{name}. "
        "Drop such rows, or fill them in with sklearn.impute.SimpleImputer."
    )


def _kind(value: float) -> str:
    return "NaN" if np.isnan(value) else "infinity"


def refuse_non_finite(values: Floats, name: str) -> None:
    if not np.isfinite(values).all():
        row = int(np.argwhere(~np.isfinite(values))[0, 0])
        kind = _kind(values[row].sum())
        raise ValueError(f"Input {name} contains {kind} at row {row}. Drop or correct that row.")


def refuse_other_length(values: Any, name: str, rows: int) -> None:
    if len(values) != rows:
        raise ValueError(
            "Found inconsistent numbers of samples: "
            f"X has {rows} rows and {name} has {len(values)}."
        )


def sample_weights(sample_weight: Any, rows: int) -> Floats:
    if sample_weight is None:
        return np.ones(rows)
    if np.isscalar(sample_weight):
        sample_weight = np.full(rows, sample_weight)
    options = {"ensure_2d": False, "ensure_all_finite": False, "input_name": "sample_weight"}
    weights: Floats = check_array(sample_weight, dtype=np.float64, **options)
    if weights.ndim != 1:
        raise ValueError(f"sample_weight must have one dimension, and has shape {weights.shape}.")
    refuse_other_length(weights, "sample_weight", rows)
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
    if np.inf > C and not float(C) * float(weights.max()) * len(weights) < 1e306:
        raise ValueError(
            "C times the weights is too large for float64. "
            "Lower them; for no slack at all, use C=inf."
        )


def gram_matrix(X: Matrix) -> Floats:
    """A precomputed training kernel: dense, square and symmetric."""
    if X.shape[0] != X.shape[1]:
        raise ValueError(
            f"Precomputed matrix must be a square matrix. Input is a {X.shape[0]}x{X.shape[1]} "
            "matrix. Pass K(X_train, X_train) to fit, and K(X, X_train) to predict."
        )
    matrix: Floats = X.toarray() if sp.issparse(X) else X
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


def resolved_gamma(
    gamma: str | float | None, X: Matrix, weights: Floats | None = None, rows: Rows | None = None
) -> float:
    """`rows` is X, where the caller has it in that form already."""
    features: int = X.shape[1]
    if gamma != "scale":
        return 1 / features if gamma in ("auto", None) else float(gamma)
    weights = np.ones(X.shape[0]) if weights is None else weights
    if isinstance(X, ClusterStore):
        spread = features * X.variance(weights)
    else:
        spread = (
            features
            * mean_and_variance(rows or RowFormat(sp.issparse(X)).rows(X), weights, features)[1]
        )
    if spread and not 0 < 1 / spread < np.inf:
        raise ValueError(
            'gamma="scale" is not finite, because the variance of X overflows or underflows '
            "float64. The data has very large values, or very small ones: scale it."
        )
    return 1 / spread if spread else 1.0


def basis_values(values: Any, rows: int) -> Matrix:
    """What a basis returned for that many rows, checked."""
    values = (
        _canonical(sp.csr_array(values, dtype=np.float64))
        if sp.issparse(values)
        else np.asarray(values, np.float64)
    )
    if values.ndim != 2 or values.shape[0] != rows:
        raise ValueError(
            f"The basis returned shape {values.shape} for {rows} rows. "
            "It must return a row of values for each row of X."
        )
    finite = np.isfinite(abs(values).sum(axis=1))
    if not finite.all():
        raise ValueError(
            f"The basis returned NaN or infinity for row {finite.argmin()}. "
            "Scale the features, or choose a basis that is finite on them."
        )
    return values


def fingerprint(X: Any, targets: Array | None) -> tuple[int, ...]:
    """Tells from a sample whether an earlier fit saw the same rows. Only speed hangs on it."""
    values = (
        X.data if sp.issparse(X) else X.reshape(-1) if isinstance(X, np.ndarray) else np.empty(0)
    )
    parts = (
        values[:: len(values) // FINGERPRINT_VALUES + 1],
        np.empty(0) if targets is None else targets,
    )
    shape = X.shape if hasattr(X, "shape") else (len(X),)
    return *shape, *(zlib.crc32(part.tobytes()) for part in parts)
