"""Renumbers the classes of a model that was imported from LIBSVM or LIBLINEAR.

Those libraries list the classes as the training file first has them, and scikit-learn requires them
sorted. So an imported model is sorted, and remembers the file's order in `class_order_`, because
that order decides tied votes: `classes_[class_order_]` is the file's list of labels.

An `order` here has, for each class in the new numbering, its number in the old one.
"""

from typing import Any

import numpy as np

from widemargin.core.arrays import Floats, Indices
from widemargin.diagnostics.functions import dense


def file_order(model: Any) -> Indices:
    """The order of the file that a classifier came from, or else that of its `classes_`."""
    return np.asarray(getattr(model, "class_order_", np.arange(len(model.classes_))))


def sorting_order(model: Any) -> Indices | None:
    """The order that sorts an imported model's classes, or None if nothing is to be sorted.

    They are unsorted in a model just read, and in one that was saved in format 1 or 2.
    """
    is_imported = hasattr(model, "certificate_") and model.certificate_.status == "unknown"
    classes = np.asarray(model.classes_ if is_imported and hasattr(model, "classes_") else [])
    return (
        np.argsort(classes) if classes.dtype.kind == "i" and (np.diff(classes) < 0).any() else None
    )


def pairs_in_order(order: Indices) -> tuple[Indices, Floats]:
    """For each new class pair, its old number, and -1 if its two classes changed places, else 1."""
    n_classes = len(order)
    first, second = (order[each] for each in np.triu_indices(n_classes, 1))
    i, j = np.minimum(first, second), np.maximum(first, second)
    return i * (2 * n_classes - i - 1) // 2 + j - i - 1, np.where(first < second, 1.0, -1.0)


def one_vs_one_in_order(fitted: dict[str, Any], order: Indices) -> dict[str, Any]:
    """Those of a kernel classifier's fitted attributes that depend on the order, in the new one.

    Where a pair's classes change places, f becomes -f and the probability r becomes 1 - r. Platt's
    r = 1 / (1 + exp(A f + B)) then keeps A, and has -B.
    """
    members = np.split(np.arange(len(fitted["support_"])), np.cumsum(fitted["n_support_"])[:-1])
    vectors = np.concatenate([members[k] for k in order])
    pairs, signs = pairs_in_order(order)
    changed = {
        "classes_": fitted["classes_"][order],
        "n_support_": fitted["n_support_"][order],
        "support_": fitted["support_"][vectors],
        "dual_coef_": _coefficients_in_order(dense(fitted["dual_coef_"]), members, order),
        "intercept_": signs * fitted["intercept_"][pairs],
    }
    if fitted["support_vectors_"].shape[0]:  # a precomputed kernel has none
        changed["support_vectors_"] = fitted["support_vectors_"][vectors]
    if len(fitted["probA_"]):
        changed |= {"probA_": fitted["probA_"][pairs], "probB_": signs * fitted["probB_"][pairs]}
    return changed


def _coefficients_in_order(dual_coef: Floats, members: list[Indices], order: Indices) -> Floats:
    """The vectors of class i have their coefficients against j in row j, or in j - 1 if j > i."""
    blocks = []
    for position, i in enumerate(order):
        others = np.delete(order, position)
        was_first, is_first = others > i, np.arange(len(others)) >= position
        signs = np.where(was_first == is_first, 1.0, -1.0)
        blocks.append(signs[:, None] * dual_coef[np.ix_(others - was_first, members[i])])
    return np.hstack(blocks)
