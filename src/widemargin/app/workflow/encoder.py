"""The preprocessing that is fitted on training rows: imputation, scaling, one-hot and tf-idf."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, TransformerMixin

from widemargin.app.workflow.schema import Schema
from widemargin.app.workflow.text import fitted_features, new_vectoriser
from widemargin.core.arrays import Array, Floats, Indices, Mask, Matrix
from widemargin.core.persistence import table_part
from widemargin.saving.checks import require

SCALINGS = "standard", "range", "none"
# Only this many of a column's commonest categories get a feature. The rest are read as unseen.
MAX_CATEGORIES = 100


@table_part
class Encoder(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Turns a `Dataset`'s X into the features that the estimator sees.

    The output has, in this order: each number as (x - centre) / spread, with the column's median
    for a missing value; a one-hot column for each of the training rows' commonest categories; a
    missing-value indicator for each column that had any in training; and the tf-idf features of
    each column of text, which make it sparse. Sparse rows stay sparse: each feature is only divided
    by its largest absolute value, where that is over 1.

    A `ColumnTransformer` of scikit-learn's imputer, scaler and one-hot encoder takes about 80 times
    as long for one row of 20 columns. Its `MaxAbsScaler` stores 8 bytes for every feature, used or
    not, which is 16 GB at the largest index of a LIBSVM file.

    Parameters
    ----------
    sizes : list of int
        Each column's number of categories, or 0 for a number. Empty if all are numbers.
    scaling : {"standard", "range", "none"}
        To mean 0 and variance 1, to [-1, 1], or not at all.
    texts : list of int
        The columns of free text.
    unscaled : list of int
        The columns that `scaling` leaves alone.

    Attributes
    ----------
    fills_, centres_, spreads_ : arrays of shape (n_columns,)
        Each column's median, and its centre and spread.
    categories_ : list of arrays of int
        For each column of categories, the codes that have a feature. In format 1, all have.
    vectorisers_ : list of TfidfVectorizer
        One for each of `texts`.
    gappy_ : array of int
        The columns that had missing values.
    scaled_ : array of int
        For sparse data only: the features that are scaled. `spreads_` then has an entry for each.
    """

    # For pickles of format 1.
    texts: Sequence[int] = ()
    unscaled: Sequence[int] = ()

    def __init__(
        self,
        sizes: list[int],
        scaling: str = "standard",
        texts: Sequence[int] = (),
        unscaled: Sequence[int] = (),
    ) -> None:
        self.sizes = sizes
        self.scaling = scaling
        self.texts = texts
        self.unscaled = unscaled

    @classmethod
    def of(cls, schema: Schema, scaling: str, unscaled: Sequence[int] = ()) -> "Encoder":
        sizes = [len(column.categories) for column in schema.columns]
        return cls(sizes if any(sizes) else [], scaling, schema.text_positions, unscaled)

    def fit(self, X: Matrix, y: Any = None) -> Self:
        self._fit(X)
        return self

    def fit_transform(self, X: Matrix, y: Any = None) -> Matrix:
        """This splits each text into words only once."""
        words = self._fit(X)
        return self._transform_sparse(X) if sp.issparse(X) else self._joined(X, words)

    def _fit(self, X: Matrix) -> list[Matrix]:
        """Return the features of each column of text."""
        self.n_features_in_ = X.shape[1]
        if sp.issparse(X):
            self._fit_sparse(X)
            return []
        self._fit_numbers(self._numbers(X))
        self.vectorisers_ = [new_vectoriser(X[:, k]) for k in self.texts]
        return list(map(fitted_features, self.vectorisers_, (X[:, k] for k in self.texts)))

    def _numbers(self, X: Array) -> Floats:
        """X, with zeros in the place of text."""
        if not self.texts:
            return X
        return np.where(np.isin(np.arange(X.shape[1]), self.texts), 0.0, X).astype(np.float64)

    def _fit_numbers(self, X: Floats) -> None:
        self.categories_ = [_commonest(X[:, k]) for k, size in enumerate(self.sizes) if size]
        low, self.fills_, high, n_present = _order_statistics(X)
        self.gappy_ = np.flatnonzero(n_present < len(X))
        filled = np.where(np.isnan(X), self.fills_, X) if len(self.gappy_) else X
        self.centres_, spreads = np.zeros(X.shape[1]), np.ones(X.shape[1])
        if self.scaling == "standard":
            self.centres_, spreads = filled.mean(axis=0), filled.std(axis=0)
        elif self.scaling == "range":
            self.centres_, spreads = low / 2 + high / 2, high / 2 - low / 2
        self.spreads_ = np.where((high > low) & (spreads > 0), spreads, 1.0)
        self.centres_[list(self.unscaled)], self.spreads_[list(self.unscaled)] = 0.0, 1.0

    def _fit_sparse(self, X: Matrix) -> None:
        """Store a spread only for the features that need one, because there may be billions."""
        large = (np.abs(X.data) > 1) & (self.scaling != "none")
        large[large] = ~np.isin(X.indices[large], self.unscaled)
        self.scaled_, positions = np.unique(X.indices[large], return_inverse=True)
        self.spreads_ = np.zeros(len(self.scaled_))
        np.maximum.at(self.spreads_, positions, np.abs(X.data[large]))

    @property
    def is_number(self) -> Mask:
        """Whether each column is one of numbers."""
        is_number = np.array(self.sizes) == 0 if self.sizes else np.ones(self.n_features_in_, bool)
        is_number[list(self.texts)] = False
        return np.asarray(is_number)

    @property
    def kept_categories(self) -> list[Indices]:
        """`categories_`, also for format 1."""
        return getattr(self, "categories_", None) or [np.arange(n) for n in self.sizes if n]

    def _source_columns(self) -> Indices:
        """For each output, the column that it is made from."""
        if hasattr(self, "scaled_"):
            return np.arange(self.n_features_in_)
        n_words = [len(self.vectorisers_[at].vocabulary_) for at in range(len(self.texts))]
        one_hot = np.flatnonzero(self.sizes).repeat(list(map(len, self.kept_categories)))
        words = np.array(self.texts, np.intp).repeat(n_words)
        return np.concatenate([np.flatnonzero(self.is_number), one_hot, self.gappy_, words])

    def transform(self, X: Matrix) -> Matrix:
        if hasattr(self, "scaled_"):
            return self._transform_sparse(X)
        X = X.toarray() if sp.issparse(X) else X
        words = [self.vectorisers_[at].transform(X[:, k]) for at, k in enumerate(self.texts)]
        return self._joined(X, words)

    def _joined(self, X: Array, words: list[Matrix]) -> Matrix:
        X = self._numbers(X)
        missing = np.isnan(X)
        numbers = (np.where(missing, self.fills_, X) if missing.any() else X) - self.centres_
        numbers /= self.spreads_
        if not (words or any(self.sizes) or len(self.gappy_)):
            return numbers
        categorical = zip(np.flatnonzero(self.sizes), self.kept_categories, strict=True)
        one_hot = [X[:, [k]] == own for k, own in categorical]
        parts = [numbers[:, self.is_number], *one_hot, missing[:, self.gappy_]]
        table = np.hstack(parts, dtype=np.float64)
        return sp.hstack([sp.csr_array(table), *words], format="csr") if words else table

    def _check_loaded(self) -> None:
        """A trial prediction checks the rest, but has no missing value."""
        if hasattr(self, "fills_"):
            require(np.isfinite(self.fills_ + self.centres_).all(), "a column's median")

    def _transform_sparse(self, X: Matrix) -> Matrix:
        X = sp.csr_array(X)
        positions: Indices = np.searchsorted(self.scaled_, X.indices)
        is_scaled = np.concatenate([self.scaled_, [-1]])[positions] == X.indices
        spreads: Floats = np.where(is_scaled, np.append(self.spreads_, 1)[positions], 1.0)
        return sp.csr_array((X.data / spreads, X.indices, X.indptr), X.shape)


def _order_statistics(X: Floats) -> tuple[Floats, Floats, Floats, Indices]:
    """Each column's minimum, median and maximum, or 0 if it has no values, and their number."""
    ordered = np.array(X.T, order="C")  # NumPy sorts fastest along contiguous rows
    ordered.sort()
    counts = len(X) - np.isnan(ordered).sum(axis=1)
    ranks = np.array([0 * counts, (counts - 1) // 2, counts // 2, counts - 1])
    low, lower_middle, upper_middle, high = np.nan_to_num(ordered[np.arange(len(ordered)), ranks])
    return low, lower_middle / 2 + upper_middle / 2, high, counts


def _commonest(codes: Floats) -> Indices:
    """The commonest codes that occur, ascending."""
    present, counts = np.unique(codes[codes >= 0].astype(np.intp), return_counts=True)
    return np.sort(present[np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]])
