"""Checks on y: regression targets, class labels and class weights."""

from decimal import Decimal
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from sklearn.utils import column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from widemargin.core.arrays import Array, Floats, Indices
from widemargin.data.checks import all_finite
from widemargin.estimators.validation import plain_vector, refuse_non_finite, refuse_other_length
from widemargin.operators.sources import LARGEST_VALUE

ClassWeight: TypeAlias = dict[Any, float] | list[Any] | str | None


def target_vector(estimator: Any, y: Any, n_samples: int) -> Array:
    """y as an array of shape (n_samples,), of any type but complex."""
    if y is None:
        name = type(estimator).__name__
        raise ValueError(f"{name} requires y to be passed, but the target y is None.")
    vector = y if type(y) is np.ndarray and y.ndim == 1 else plain_vector(y, "fiubU")
    if vector is None:
        vector = np.asarray(column_or_1d(y, warn=True))
    if vector.dtype.kind == "c":
        raise ValueError("Complex data not supported in y.")
    refuse_other_length(vector, "y", n_samples)
    return vector


def target_columns(estimator: Any, y: Any, n_samples: int) -> Floats:
    """Regression targets, of shape (n_samples,) or (n_samples, n_targets)."""
    if y is not None:
        y = y.toarray() if sp.issparse(y) else np.asarray(y)
    if y is None or y.ndim != 2 or not y.size:
        return real_targets(target_vector(estimator, y, n_samples))
    target_vector(estimator, y[:, 0], n_samples)
    return real_targets(y)


def real_targets(y: Array) -> Floats:
    """y as finite float64 values whose squares do not overflow."""
    try:
        targets = y.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"A regression target must be numbers, and y is not: {error}.") from None
    if not all_finite(targets, LARGEST_VALUE):
        refuse_non_finite(targets, "y")
        row = np.unravel_index(np.abs(targets).argmax(), targets.shape)[0]
        raise ValueError(f"y is too large at row {row}: its square overflows float64. Scale it.")
    return targets


def encode_labels(y: Array) -> tuple[Array, Indices]:
    """The sorted classes, and each row's number among them."""
    if y.dtype.kind == "f":
        refuse_non_finite(y, "y")
    elif y.dtype.kind == "O" and set(map(type, y)) != {str}:
        _refuse_missing(y)
    try:
        classes = _distinct(y)
    except TypeError as error:
        raise ValueError(
            f"Unknown label type: y mixes labels that cannot be ordered ({error}). "
            "Convert them to one type, for example with y.astype(str)."
        ) from None
    if y.dtype.kind == "f":
        _refuse_continuous(classes)
    elif y.dtype.kind == "O" and all(isinstance(label, Real | Decimal) for label in classes):
        refuse_non_finite(y.astype(np.float64), "y")
        _refuse_continuous(classes.astype(np.float64))
    return classes, classes.searchsorted(y)


def _refuse_continuous(classes: Floats) -> None:
    """Raise scikit-learn's own error for a regression target."""
    if np.count_nonzero(classes != np.rint(classes)):
        check_classification_targets(classes)


def _distinct(y: Array) -> Array:
    """`np.unique(y)`, whose hash table is slow to set up for a few numbers."""
    if y.dtype.kind not in "fiub":
        return np.unique(y)
    ascending = y.copy()
    ascending.sort()
    is_first = np.empty(len(y), np.bool_)
    is_first[0] = True
    np.not_equal(ascending[1:], ascending[:-1], out=is_first[1:])
    return ascending[is_first]


def _refuse_missing(y: Array) -> None:
    for row, label in enumerate(y):
        # NaN differs from itself, and pandas' NA compares to neither True nor False.
        if label is None or not isinstance(same := label == label, bool | np.bool_) or not same:
            raise ValueError(
                f"Input y contains NaN or a missing label at row {row}. Drop that row."
            )


def class_weights(class_weight: Any, classes: Array, codes: Indices, weights: Floats) -> Floats:
    """A factor per class, which must leave weight on two classes at least."""
    totals = np.bincount(codes, weights, len(classes))
    factors = class_factors(class_weight, classes, totals)
    if len((totals * factors).nonzero()[0]) < 2:
        weighted = classes[totals * factors > 0]
        which = f"only class {weighted.tolist()[0]!r}" if len(weighted) else "no class"
        cause = "" if len(classes) == 1 else " with sample_weight and class_weight above 0"
        raise ValueError(
            f"The number of classes has to be greater than one; got {len(weighted)} class: "
            f"y has {which}{cause}. For data of one class, use OneClassSVM."
        )
    return factors


def class_factors(class_weight: Any, classes: Array, totals: Array) -> Floats:
    """`totals` has each class's sample weight, so "balanced" counts a row of weight 2 as two."""
    if isinstance(class_weight, list):
        raise ValueError(
            "A list in class_weight is for a y with a column per label. Pass a dict by class."
        )
    factors = np.ones(len(classes))
    if class_weight == "balanced":
        np.divide(totals.sum() / np.count_nonzero(totals), totals, factors, where=totals > 0)
    elif class_weight:
        factors = _listed_weights(class_weight, classes)
    return factors


def _listed_weights(class_weight: dict[Any, float], classes: Array) -> Floats:
    labels = classes.tolist()
    known = set(labels)
    unknown = [label for label in class_weight if label not in known]
    unlisted = [label for label in labels if label not in class_weight]
    # A fold may lack a class, so extra keys alone are fine. If some are missing too, they
    # are misspellings.
    if unknown and unlisted:
        raise ValueError(
            f"The classes, {unlisted}, are not in class_weight, "
            f"and its keys {unknown} are not in y."
        )
    factors = np.array([class_weight.get(label, 1.0) for label in labels], np.float64)
    for label, factor in zip(labels, factors, strict=True):
        if not 0 <= factor < np.inf:
            raise ValueError(
                f"class_weight is {factor:g} for class {label!r}. "
                "It must be finite and not negative."
            )
    return factors
