"""The preprocessing that is fitted on training rows: imputation, scaling and one-hot encoding."""

from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, TransformerMixin

from widemargin.core.arrays import Floats, Indices, Mask, Matrix
from widemargin.core.persistence import table_part

SCALINGS = "standard", "range", "none"
# Only this many of a column's commonest categories get a feature. The rest are read as unseen.
MAX_CATEGORIES = 100


@table_part
class Encoder(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turns a `Dataset`'s X into the features that the estimator sees.

    The output has, in this order: each number as (x - centre) / spread, with the column's median
    for a missing value; a one-hot column for each of the training rows' commonest categories; and a
    missing-value indicator for each column that had any in training. Sparse rows stay sparse: each
    feature is only divided by its largest absolute value, where that is over 1.

    A `ColumnTransformer` of scikit-learn's imputer, scaler and one-hot encoder takes about 80 times
    as long for one row of 20 columns. Its `MaxAbsScaler` stores 8 bytes for every feature, used or
    not, which is 16 GB at the largest index of a LIBSVM file.

    Parameters
    ----------
    sizes : list of int
        Each column's number of categories, or 0 for a number. Empty if all are numbers.
    scaling : {"standard", "range", "none"}
        To mean 0 and variance 1, to [-1, 1], or not at all.

    Attributes
    ----------
    fills_, centres_, spreads_ : arrays of shape (n_columns,)
        Each column's median, and its centre and spread.
    categories_ : list of arrays of int
        For each column of categories, the codes that have a feature. In format 1, all have.
    gappy_ : array of int
        The columns that had missing values.
    scaled_ : array of int
        For sparse data only: the features that are scaled. `spreads_` then has an entry for each.
    """

    def __init__(self, sizes: list[int], scaling: str = "standard") -> None:
        self.sizes = sizes
        self.scaling = scaling

    def fit(self, X: Matrix, y: Any = None) -> Self:
        self.n_features_in_ = X.shape[1]
        if sp.issparse(X):
            self._fit_sparse(X)
            return self
        self.categories_ = [_commonest(X[:, k]) for k, size in enumerate(self.sizes) if size]
        missing = np.isnan(X)
        self.gappy_ = np.flatnonzero(missing.any(axis=0))
        self.fills_ = np.zeros(X.shape[1])
        for k in np.flatnonzero(~missing.all(axis=0)):
            self.fills_[k] = np.median(X[~missing[:, k], k])
        filled = np.where(missing, self.fills_, X)
        low, high = filled.min(axis=0), filled.max(axis=0)
        self.centres_, spreads = np.zeros(X.shape[1]), np.ones(X.shape[1])
        if self.scaling == "standard":
            self.centres_, spreads = filled.mean(axis=0), filled.std(axis=0)
        elif self.scaling == "range":
            self.centres_, spreads = low / 2 + high / 2, high / 2 - low / 2
        self.spreads_ = np.where((high > low) & (spreads > 0), spreads, 1.0)
        return self

    def _fit_sparse(self, X: Matrix) -> None:
        """Store a spread only for the features that need one, because there may be billions."""
        large = (np.abs(X.data) > 1) & (self.scaling != "none")
        self.scaled_, positions = np.unique(X.indices[large], return_inverse=True)
        self.spreads_ = np.zeros(len(self.scaled_))
        np.maximum.at(self.spreads_, positions, np.abs(X.data[large]))

    @property
    def is_number(self) -> Mask:
        """Whether each column is one of numbers."""
        return np.asarray(np.array(self.sizes or [0] * self.n_features_in_) == 0)

    @property
    def kept_categories(self) -> list[Indices]:
        """`categories_`, also for format 1."""
        return getattr(self, "categories_", None) or [np.arange(n) for n in self.sizes if n]

    def transform(self, X: Matrix) -> Matrix:
        if hasattr(self, "scaled_"):
            return self._transform_sparse(sp.csr_array(X))
        X = X.toarray() if sp.issparse(X) else X
        missing = np.isnan(X)
        is_number, kept = self.is_number, self.kept_categories
        numbers = (np.where(missing, self.fills_, X) - self.centres_) / self.spreads_
        one_hot = [
            X[:, [k]] == own for k, own in zip(np.flatnonzero(~is_number), kept, strict=True)
        ]
        return np.hstack(
            [numbers[:, is_number], *one_hot, missing[:, self.gappy_]], dtype=np.float64
        )

    def _transform_sparse(self, X: Matrix) -> Matrix:
        positions: Indices = np.searchsorted(self.scaled_, X.indices)
        is_scaled = np.append(self.scaled_, -1)[positions] == X.indices
        spreads: Floats = np.where(is_scaled, np.append(self.spreads_, 1)[positions], 1.0)
        return sp.csr_array((X.data / spreads, X.indices, X.indptr), X.shape)


def _commonest(codes: Floats) -> Indices:
    """The commonest codes that occur, ascending."""
    present, counts = np.unique(codes[codes >= 0].astype(np.intp), return_counts=True)
    return np.sort(present[np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]])
