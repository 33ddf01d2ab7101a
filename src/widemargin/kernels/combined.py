"""Weighted sums and products of built-in kernels, each on its own columns.

They are parameter objects in scikit-learn's manner, so `clone` copies them and a search reaches
into them, as in `kernel__k2__gamma`. A fit keeps a copy, `kernel_`, in which each gamma is a number
and the columns are positions.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator, clone
from sklearn.utils._param_validation import Interval, StrOptions

from widemargin.core.arrays import Array, Indices, Matrix
from widemargin.core.public import public
from widemargin.data.rows import select_columns
from widemargin.kernels.base import Kernel
from widemargin.kernels.records import KERNELS

NOT_NEGATIVE = Interval(Real, 0, None, closed="left")
# A chain of more sums than this, or of more products, is regrouped.
LONGEST_CHAIN = 32


class CombinedKernel(BaseEstimator, ABC):  # type: ignore[misc]
    """`+` and `*` combine two of these."""

    def __add__(self, other: "CombinedKernel") -> "KernelSum":
        return KernelSum(self, other) if isinstance(other, CombinedKernel) else NotImplemented

    def __mul__(self, other: "CombinedKernel") -> "KernelProduct":
        return KernelProduct(self, other) if isinstance(other, CombinedKernel) else NotImplemented

    @abstractmethod
    def _mapped(self, function: Callable[["ColumnKernel"], "ColumnKernel"]) -> Self:
        """A checked copy, with function(part) in the place of each part."""

    def _parts(self) -> list["ColumnKernel"]:
        return list(dict.fromkeys(self._operands(_KernelPair)))

    def _operands(self, kind: type["_KernelPair"]) -> list[Any]:
        """From left to right, what this is the sum or the product of. Itself, if it is not one."""
        operands, waiting = [], [self]
        while waiting:
            if isinstance(kernel := waiting.pop(), kind):
                waiting += [kernel.k2, kernel.k1]
            else:
                operands.append(kernel)
        return operands


@public
class ColumnKernel(CombinedKernel):
    """weight * K(x[columns], z[columns]), for an estimator's `kernel`.

    Parameters
    ----------
    kernel : str, default="rbf"
        Any built-in kernel but "sigmoid", whose sums and products are not positive semidefinite.
    columns : slice or list, optional
        Positions, or the names in a data frame. The default is all.
    weight : float, default=1.0
    gamma, degree, coef0
        As for `SVC`, whose own are then unused. "scale" and "auto" look at these columns alone.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "kernel": [StrOptions(set(KERNELS) - {"sigmoid"})],
        "columns": [slice, "array-like", None],
        "weight": [NOT_NEGATIVE],
        "gamma": [StrOptions({"scale", "auto"}), NOT_NEGATIVE],
        "degree": [Interval(Integral, 0, None, closed="left")],
        "coef0": [NOT_NEGATIVE],
    }

    def __init__(
        self,
        kernel: str = "rbf",
        columns: Any = None,
        *,
        weight: float = 1.0,
        gamma: float | str = "scale",
        degree: int = 3,
        coef0: float = 0.0,
    ) -> None:
        self.kernel = kernel
        self.columns = columns
        self.weight = weight
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0

    def _mapped(self, function: Callable[["ColumnKernel"], "ColumnKernel"]) -> Any:
        self._validate_params()
        return function(copy.copy(self))

    def _positions(self, n_features: int, names: Any) -> Indices:
        """`columns` as ascending positions. `names` are those of X's columns, or None."""
        if self.columns is None or isinstance(self.columns, slice):
            return _some(np.arange(n_features)[self.columns or slice(None)], self)
        given = _some(np.asarray(self.columns), self)
        if given.dtype == bool and given.shape == (n_features,):
            return _some(np.flatnonzero(given), self)
        if given.dtype.kind in "iu" and -n_features <= given.min() <= given.max() < n_features:
            return np.unique(given.astype(np.intp) % n_features)
        if given.dtype.kind in "OUT" and names is not None and set(given) <= set(names):
            return np.flatnonzero(np.isin(names, given))
        has = "no names" if names is None else "names such as " + repr(names[0])
        raise ValueError(
            f"X lacks some of the columns of {self!r}. It has {n_features} columns, with {has}."
        )

    def _record(self) -> Kernel:
        """Only for a part of a fitted `kernel_`, as is `_columns_of`."""
        return KERNELS[self.kernel](float(self.gamma), float(self.coef0), int(self.degree))

    def _columns_of(self, X: Matrix) -> Matrix:
        if isinstance(X, np.ndarray):
            return X.take(self.columns, axis=1)
        return select_columns(X, self.columns)


def _some(columns: Array, part: ColumnKernel) -> Array:
    if columns.ndim != 1 or not len(columns):
        raise ValueError(f"{part!r} has no columns. Give a slice or a list that selects some.")
    return columns


class _KernelPair(CombinedKernel):
    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        "k1": [CombinedKernel],
        "k2": [CombinedKernel],
    }

    def __init__(self, k1: CombinedKernel, k2: CombinedKernel) -> None:
        self.k1 = _without_long_chain(k1)
        self.k2 = _without_long_chain(k2)

    def __sklearn_clone__(self) -> Self:
        """scikit-learn's own would object if the constructor regrouped a chain."""
        return type(self)(clone(self.k1, safe=False), clone(self.k2, safe=False))

    def _mapped(self, function: Callable[[ColumnKernel], ColumnKernel]) -> Self:
        self._validate_params()
        return type(self)(self.k1._mapped(function), self.k2._mapped(function))


@public
class KernelSum(_KernelPair):
    """k1 + k2. Each is a `ColumnKernel`, or a sum or product of them."""


@public
class KernelProduct(_KernelPair):
    """k1 * k2. Each is a `ColumnKernel`, or a sum or product of them."""


def _without_long_chain(kernel: Any) -> Any:
    """The kernel; or if it is a long chain such as a + b + c + ..., the same as a balanced tree.

    Cloning, pickling and evaluating all recurse, and Python limits how deeply.
    """
    for side in ("k1", "k2") if isinstance(kernel, _KernelPair) else ():
        link, length = kernel, 0
        while type(link) is type(kernel) and length <= LONGEST_CHAIN:
            link, length = getattr(link, side), length + 1
        if length > LONGEST_CHAIN:
            return _balanced(type(kernel), kernel._operands(type(kernel)))
    return kernel


def _balanced(kind: type[_KernelPair], operands: list[Any]) -> Any:
    if not (half := len(operands) // 2):
        return operands[0]
    return kind(_balanced(kind, operands[:half]), _balanced(kind, operands[half:]))


def combine(kernel: CombinedKernel, values_of: Callable[[ColumnKernel], Any]) -> Any:
    """K, from each part's unweighted values. Those must be fresh arrays: they are overwritten."""
    if isinstance(kernel, ColumnKernel):
        values = values_of(kernel)
        values *= kernel.weight
        return values
    operation = np.add if isinstance(kernel, KernelSum) else np.multiply
    left = combine(kernel.k1, values_of)
    return operation(left, combine(kernel.k2, values_of), out=left)
