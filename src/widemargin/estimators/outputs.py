"""Checks on a y of several columns: regression targets, or a label indicator matrix.

Each column is an *output*, with a model of its own. A model of such a y has `n_outputs_`.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse as sp

from widemargin.core.arrays import Array, Floats, Indices
from widemargin.estimators.labels import class_factors
from widemargin.estimators.validation import refuse_other_length

# The two classes of each label.
ABSENT_PRESENT = np.arange(2)


def has_many_columns(y: Any) -> bool:
    """A single column is not many: scikit-learn's SVMs take it for a vector, with a warning."""
    shape = y.shape if hasattr(y, "shape") else _shape_of(y)
    return len(shape) == 2 and shape[1] > 1


def _shape_of(y: Any) -> tuple[int, ...]:
    if isinstance(y, list | tuple) and not (y and isinstance(y[0], list | tuple | np.ndarray)):
        return (len(y),)
    try:
        return np.asarray(y).shape
    except ValueError:
        raise ValueError(
            "The rows of y differ in length. If they list each row's labels, turn them into an "
            "indicator matrix with scikit-learn's MultiLabelBinarizer."
        ) from None


class LabelColumns:
    """An indicator matrix of shape (n_samples, n_labels), checked. Item k is column k, as 0 and 1.

    Attributes
    ----------
    members : CSR array of shape (n_labels, n_samples)
        The rows that have each label. Most labels are rare, so this is far smaller than y.
    """

    def __init__(self, y: Any, n_samples: int) -> None:
        y = y if sp.issparse(y) else _as_numbers(y)
        refuse_other_length(range(y.shape[0]), "y", n_samples)
        if sp.issparse(y):
            rows, labels, values = sp.find(y)
        else:
            rows, labels = np.nonzero(y)
            values = y[rows, labels]
        if len(wrong := np.flatnonzero(values != 1)):
            at = wrong[0]
            raise _not_indicators(f"{values[at]} at row {rows[at]}, column {labels[at]}")
        self.members = sp.csr_array((np.ones(len(rows), np.uint8), (labels, rows)), y.shape[::-1])

    def __len__(self) -> int:
        return int(self.members.shape[0])

    def __getitem__(self, label: int) -> Indices:
        bounds, codes = self.members.indptr, np.zeros(self.members.shape[1], np.intp)
        codes[self.members.indices[bounds[label] : bounds[label + 1]]] = 1
        return codes

    def __iter__(self) -> Iterator[Indices]:
        return map(self.__getitem__, range(len(self)))


def _as_numbers(y: Any) -> Array:
    """A data frame whose columns differ in type gives an array of objects."""
    values = np.asarray(y)
    if values.dtype.kind in "biuf":
        return values
    try:
        return values.astype(np.float64, casting="unsafe" if values.dtype == object else "no")
    except (TypeError, ValueError):
        raise _not_indicators("values that are missing, or are not numbers") from None


def _not_indicators(found: str) -> ValueError:
    return ValueError(
        f"A classifier's y of several columns must hold only 0 and 1, and this one has {found}. "
        "Make such an indicator matrix with y > 0, or from lists of labels with scikit-learn's "
        "MultiLabelBinarizer. If each column has classes of its own, use MultiOutputClassifier."
    )


def label_weights(class_weight: Any, columns: Array | LabelColumns, weights: Floats) -> Floats:
    """The factors on the rows without and with each label, of shape (n_labels, 2).

    `columns` has a vector of 0 and 1 for each label. `class_weight` applies to each of them, or is
    a list with an entry for each.
    """
    by_label = class_weight if isinstance(class_weight, list) else [class_weight] * len(columns)
    if len(by_label) != len(columns) or not all(map(_is_for_one_label, by_label)):
        raise ValueError(
            f'For {len(columns)} labels, class_weight must be "balanced"; or a dict with the keys '
            "0 and 1, for the rows without and with a label; or a list of one such for each label."
        )
    factors = np.empty((len(columns), 2))
    for label, (own, codes) in enumerate(zip(by_label, columns, strict=True)):
        totals = np.bincount(codes, weights, 2)
        factors[label] = class_factors(own, ABSENT_PRESENT, totals)
        if not totals @ factors[label]:
            raise ValueError(
                f"class_weight leaves column {label} of y no row with a weight above 0. Raise it."
            )
    return factors


def _is_for_one_label(class_weight: Any) -> bool:
    if isinstance(class_weight, dict):
        return set(class_weight) <= {0, 1}
    return class_weight is None or (isinstance(class_weight, str) and class_weight == "balanced")


def indicators(f: Floats) -> Array:
    """The labels that decision values of shape (n_samples, n_labels) predict, as 0 and 1."""
    return (f >= 0).astype(np.int64)
