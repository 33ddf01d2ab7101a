"""The preprocessing that is fitted on training rows: filling gaps, scaling and one-hot columns."""

from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, TransformerMixin

from widemargin.core.arrays import Floats, Indices, Matrix

SCALINGS = "standard", "range", "none"


class Encoder(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turns a `Dataset`'s X into features. `sizes` has each column's count of categories, or 0.

    A number becomes (x - centre) / spread, with its median for a gap. A category becomes a column
    of 0 and 1 for each of its values. A column that had gaps gets one more, which marks them.

    Sparse rows stay sparse: each column is only divided by its largest size, where that is over 1.
    """

    def __init__(self, sizes: list[int], scaling: str = "standard") -> None:
        self.sizes = sizes
        self.scaling = scaling

    def fit(self, X: Matrix, y: Any = None) -> Self:
        self.n_features_in_ = X.shape[1]
        if sp.issparse(X):
            self._fit_sparse(X)
            return self
        gaps = np.isnan(X)
        self.gappy_, self.fills_ = np.flatnonzero(gaps.any(axis=0)), np.zeros(X.shape[1])
        for at in np.flatnonzero(~gaps.all(axis=0)):
            self.fills_[at] = np.median(X[~gaps[:, at], at])
        filled = np.where(gaps, self.fills_, X)
        low, high = filled.min(axis=0), filled.max(axis=0)
        self.centres_, spreads = np.zeros(X.shape[1]), np.ones(X.shape[1])
        if self.scaling == "standard":
            self.centres_, spreads = filled.mean(axis=0), filled.std(axis=0)
        elif self.scaling == "range":
            self.centres_, spreads = low / 2 + high / 2, high / 2 - low / 2
        self.spreads_ = np.where((high > low) & (spreads > 0), spreads, 1.0)
        return self

    def _fit_sparse(self, X: Matrix) -> None:
        """Only for the columns that need it, because there may be billions."""
        large = (np.abs(X.data) > 1) & (self.scaling != "none")
        self.scaled_, places = np.unique(X.indices[large], return_inverse=True)
        self.spreads_ = np.zeros(len(self.scaled_))
        np.maximum.at(self.spreads_, places, np.abs(X.data[large]))

    def transform(self, X: Matrix) -> Matrix:
        if hasattr(self, "scaled_"):
            return self._transform_sparse(sp.csr_array(X))
        X = X.toarray() if sp.issparse(X) else X
        gaps, is_number = np.isnan(X), np.array(self.sizes or [0] * X.shape[1]) == 0
        numbers = (np.where(gaps, self.fills_, X) - self.centres_) / self.spreads_
        one_hot = [X[:, [at]] == np.arange(size) for at, size in enumerate(self.sizes) if size]
        return np.hstack([numbers[:, is_number], *one_hot, gaps[:, self.gappy_]], dtype=np.float64)

    def _transform_sparse(self, X: Matrix) -> Matrix:
        places: Indices = np.searchsorted(self.scaled_, X.indices)
        is_scaled = np.append(self.scaled_, -1)[places] == X.indices
        spreads: Floats = np.where(is_scaled, np.append(self.spreads_, 1)[places], 1.0)
        return sp.csr_array((X.data / spreads, X.indices, X.indptr), X.shape)
