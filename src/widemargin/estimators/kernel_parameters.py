"""The kernel's parameters: their constraints, and what they come to on the data of a fit."""

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils._param_validation import Interval, StrOptions

from widemargin.core.arrays import Floats, Matrix
from widemargin.data.checks import refuse_negative_features
from widemargin.data.rows import RowFormat
from widemargin.data.statistics import mean_and_variance
from widemargin.estimators.fitting import NOT_NEGATIVE, POSITIVE
from widemargin.estimators.validation import resolved_gamma
from widemargin.kernels.combined import ColumnKernel, CombinedKernel
from widemargin.kernels.records import KERNELS

KERNEL_CONSTRAINTS: dict[str, list[Any]] = {
    "kernel": [StrOptions({*KERNELS, "precomputed"}), callable, CombinedKernel],
    "degree": [Interval(Integral, 0, None, closed="left")],
    "gamma": [StrOptions({"scale", "auto"}), NOT_NEGATIVE],
    "coef0": [Interval(Real, None, None, closed="neither")],
    "cache_size": [POSITIVE, None],
    "device": [str, None],
}


def fitted_gamma(
    name: str, gamma: float | str, n_features: int, moments: Callable[[], tuple[float, float]]
) -> float:
    """`moments` gives the mean and variance of X's entries. A kernel without gamma spares that."""
    record = KERNELS[name]
    gamma = "auto" if gamma == "scale" and "gamma" not in record.parameters else gamma
    return resolved_gamma(gamma, n_features, lambda: record.spread(*moments()))


def fitted_combination(
    kernel: CombinedKernel, X: Matrix, names: Any, weights: Floats
) -> CombinedKernel:
    """A copy in which the columns are positions, and each gamma is a number."""

    def fitted(part: ColumnKernel) -> ColumnKernel:
        def moments() -> tuple[float, float]:
            own = part._columns_of(X)
            return mean_and_variance(RowFormat.for_matrix(own).rows(own), weights, own.shape[1])

        part.columns = part._positions(X.shape[1], names)
        part.gamma = fitted_gamma(part.kernel, part.gamma, len(part.columns), moments)
        return part

    return kernel._mapped(fitted)


def refuse_negative_input(estimator: Any, kernel: Any, X: Matrix, names: Any) -> None:
    """Raise if X has a negative value where the kernel takes none.

    `kernel` is the parameter, or the fitted kernel. `names` are for the message.
    """
    if not isinstance(kernel, CombinedKernel):
        record = KERNELS.get(kernel) if isinstance(kernel, str) else kernel
        if record and record.needs_non_negative:
            refuse_negative_features(X, record.name, 0, names)
        return
    for part in kernel._mapped(lambda part: part)._parts():
        if KERNELS[part.kernel].needs_non_negative:
            is_own = np.zeros(X.shape[1])
            is_own[part._positions(X.shape[1], getattr(estimator, "feature_names_in_", None))] = 1
            own = X * is_own if isinstance(X, np.ndarray) else X.multiply(is_own).tocsr()
            refuse_negative_features(own, part.kernel, 0, names)


def has_gamma_from_data(holder: Any) -> bool:
    """Whether the kernel of an estimator, or of a `ColumnKernel`, depends on the training rows."""
    kernel = holder.kernel
    if isinstance(kernel, CombinedKernel):
        return any(map(has_gamma_from_data, kernel._parts()))
    record = KERNELS.get(kernel) if isinstance(kernel, str) else None
    return record is not None and "gamma" in record.parameters and holder.gamma == "scale"
