"""Explicit feature maps φ(x), polynomial and Gaussian, as scikit-learn transformers.

`BasisRegressor` fits on them, and so can any linear model in a pipeline.
"""

import math
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
import scipy.sparse as sp
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.cluster import kmeans_plusplus
from sklearn.preprocessing import PolynomialFeatures
from sklearn.utils import check_array
from sklearn.utils._param_validation import Interval, StrOptions
from sklearn.utils.validation import check_is_fitted

from widemargin.core.arrays import Floats, Matrix
from widemargin.core.errors import TooLargeError
from widemargin.core.persistence import Persistent
from widemargin.core.public import public
from widemargin.core.resources import total_memory
from widemargin.diagnostics.functions import BLOCK_SIDE, dense, kernel_block
from widemargin.estimators.fitting import NOT_NEGATIVE, all_or_nothing
from widemargin.estimators.validation import feature_matrix, gamma_for_matrix

# The values of a basis may take this share of the memory. Solvers make a copy or two.
BASIS_MEMORY_SHARE = 0.25
# What scikit-learn's parameter validation accepts for `gamma`.
GAMMA_CONSTRAINTS = [StrOptions({"scale", "auto"}), NOT_NEGATIVE, None]


def refuse_huge_basis(n_samples: int, n_functions: int, n_stored: int | None = None) -> None:
    """Raise `TooLargeError` if φ(X), of shape (n_samples, n_functions), would take too much memory.

    `n_stored` is the number of its values that are stored, if it is sparse.
    """
    needed = 8 * max(n_stored or n_samples * n_functions, n_functions)
    limit = BASIS_MEMORY_SHARE * total_memory()
    if needed > limit:
        size = f"{needed / 2**30:.3g} GB" if needed < 10**300 else "more memory than there is"
        count = f"{n_functions:,}" if n_functions < 10**18 else "over 10^18"
        raise TooLargeError(
            f"This basis has {count} functions, which on {n_samples:,} rows take {size}; "
            f"the limit is {limit / 2**30:.3g} GB, a quarter of the memory. The kernel form never "
            'builds them: use KernelRegressor or SVC, with kernel="poly" or "rbf".'
        )


class Basis(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Persistent, BaseEstimator):  # type: ignore[misc]
    """What the bases share: sparse input, the names of their outputs and the checks of new X."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @property
    def _n_features_out(self) -> int:
        return int(self.n_output_features_)

    def _validated(self, X: Any) -> Matrix:
        check_is_fitted(self)
        return feature_matrix(self, X, reset=False)


@public
class PolynomialBasis(Basis):
    """All monomials up to a degree, scaled so that φ(x).φ(z) = (gamma x.z + coef0) ** degree.

    Parameters
    ----------
    degree : int, default=3
    gamma : float, "scale", "auto" or None, default=None
        None and "auto" are 1 / n_features, and "scale" is that over X.var().
    coef0 : float, default=1.0
        Not negative. At 0, only the monomials of the full degree remain.

    Attributes
    ----------
    gamma_ : float
    scales_ : array
        The factor on each monomial, in the order of `PolynomialFeatures`.
    n_output_features_ : int
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "degree": [Interval(Integral, 1, None, closed="left")],
        "gamma": GAMMA_CONSTRAINTS,
        "coef0": [NOT_NEGATIVE],
    }
    _derived_attributes = ("monomials_",)

    def __init__(
        self, degree: int = 3, gamma: str | float | None = None, coef0: float = 1.0
    ) -> None:
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0

    def fit(self, X: Any, y: Any = None) -> Self:
        """Work out the monomials of X's features, and their scales. y is ignored."""
        with all_or_nothing(self):
            X = feature_matrix(self, X, reset=True)
            degree = int(self.degree)
            self.n_output_features_ = math.comb(X.shape[1] + degree - (not self.coef0), degree)
            refuse_huge_basis(1, self.n_output_features_)
            self.gamma_ = gamma_for_matrix(self.gamma, X)
            self.scales_ = self._scales()
            self._fit_monomials()
        return self

    def _restore(self, extras: dict[str, Any]) -> None:
        if hasattr(self, "scales_"):
            self._fit_monomials()

    def _fit_monomials(self) -> None:
        """Build the transformer for the unscaled monomials. Loading a model file does this too."""
        max_degree = int(self.degree)
        min_degree = 0 if self.coef0 else max_degree
        monomials = PolynomialFeatures((min_degree, max_degree), include_bias=bool(self.coef0))
        self.monomials_ = monomials.set_output(transform="default").fit(
            sp.csr_array((1, self.n_features_in_))
        )

    def transform(self, X: Any) -> Matrix:
        """Return φ(X), of shape (n_samples, n_output_features_). It is sparse if X is."""
        X = self._validated(X)
        n_stored = None
        if sp.issparse(X):
            nonzeros = np.diff(X.indptr).tolist()
            n_stored = sum(math.comb(n + self.degree, self.degree) for n in nonzeros)
        refuse_huge_basis(X.shape[0], self.n_output_features_, n_stored)
        values = self.monomials_.transform(X)
        if sp.issparse(values):
            return sp.csr_array(values @ sp.diags_array(self.scales_))
        values *= self.scales_
        return values

    def _scales(self) -> Floats:
        """Return the factor on each monomial, in the order of `PolynomialFeatures`.

        By the multinomial theorem, a monomial of degree k with powers p has the squared scale
        comb(degree, k) gamma^k coef0^(degree - k) k! / prod(p!).
        """
        # For each monomial of the degree at hand: its last feature, the power of that feature, and
        # its multinomial coefficient k! / prod(p!).
        last, last_power, multinomial = np.zeros(1, np.intp), np.zeros(1), np.ones(1)
        squares = [multinomial * float(self.coef0) ** self.degree]
        for k in range(1, self.degree + 1):
            # Each monomial grows by every feature from its last one on, in lexicographic order.
            counts = self.n_features_in_ - last
            ahead = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
            last = np.repeat(last, counts) + ahead
            last_power = np.repeat(last_power, counts) * (ahead == 0) + 1
            multinomial = np.repeat(multinomial, counts) * k / last_power
            factor = math.comb(self.degree, k) * self.gamma_**k * self.coef0 ** (self.degree - k)
            squares.append(multinomial * factor)
        return np.sqrt(np.concatenate(squares) if self.coef0 else squares[-1])


@public
class GaussianBasis(Basis):
    """A Gaussian radial basis function for each centre c: φ(x) = exp(-gamma |x - c|^2).

    Parameters
    ----------
    centers : int or array of shape (n_centers, n_features), default=100
        The centres, or at most how many rows of X to choose, spread out by k-means++.
    gamma : float, "scale", "auto" or None, default="scale"
        As in `PolynomialBasis`.
    random_state : int, RandomState or None, default=None
        For the choice of centres.

    Attributes
    ----------
    centers_ : array of shape (n_output_features_, n_features)
    gamma_ : float
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "centers": [Interval(Integral, 1, None, closed="left"), "array-like"],
        "gamma": GAMMA_CONSTRAINTS,
        "random_state": ["random_state"],
    }

    def __init__(
        self, centers: Any = 100, gamma: str | float | None = "scale", random_state: Any = None
    ) -> None:
        self.centers = centers
        self.gamma = gamma
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        """Choose or check the centres. y is ignored."""
        with all_or_nothing(self):
            X = feature_matrix(self, X, reset=True)
            self.gamma_ = gamma_for_matrix(self.gamma, X)
            self.centers_ = self._centres_for(X)
            self.n_output_features_ = len(self.centers_)
        return self

    def _centres_for(self, X: Matrix) -> Floats:
        """Return distinct rows of X chosen by k-means++, or a checked copy of the given centres."""
        if isinstance(self.centers, Integral):
            count = min(int(self.centers), X.shape[0])
            refuse_huge_basis(max(X.shape), count)
            centred = X if sp.issparse(X) else X - X.mean(axis=0)
            rows = kmeans_plusplus(centred, count, random_state=self.random_state)[1]
            return np.unique(dense(X[rows]), axis=0)
        centres: Floats = check_array(
            self.centers, dtype=np.float64, input_name="centers", copy=True
        )
        if centres.shape[1] != X.shape[1]:
            raise ValueError(f"centers has {centres.shape[1]} features, and X has {X.shape[1]}.")
        return centres

    def transform(self, X: Any) -> Floats:
        """Return φ(X), of shape (n_samples, n_output_features_)."""
        X = self._validated(X)
        rbf = kernel_block("rbf", self.gamma_, 0, 0, allowance=1e-9)
        refuse_huge_basis(X.shape[0], self.n_output_features_)
        values = np.empty((X.shape[0], self.n_output_features_))
        for first in range(0, len(values), BLOCK_SIDE):
            rows = slice(first, first + BLOCK_SIDE)
            values[rows] = rbf(X[rows], self.centers_)[0]
        return values
