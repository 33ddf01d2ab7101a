"""What training returns: the binary models of a fit, gathered as LIBSVM stores them."""

from typing import NamedTuple

import numpy as np

from widemargin.core.arrays import Floats, Floats2D, Indices
from widemargin.core.certificate import Certificate
from widemargin.core.jit import compiled
from widemargin.solvers.qp.problem import STATUSES
from widemargin.training.duplicates import Entries
from widemargin.training.layout import (
    C_BOUND,
    DUAL,
    INTERCEPT,
    PLATT_A,
    PRIMAL,
    ROUNDING,
    SQUARED_NORM,
    STATUS,
    STEPS,
    VIOLATION,
)


class KernelModel(NamedTuple):
    """A fitted kernel SVM. Its outputs are its class pairs, or its one function.

    For a y of several columns the outputs are those. `support` then ascends, and `n_support` and
    `dual_coef` have an entry and a row for each output.

    Attributes
    ----------
    support : array of shape (n_support_vectors,)
        Positions among the training rows, sorted by class.
    n_support : array of shape (n_classes,)
    dual_coef : array of shape (n_classes - 1, n_support_vectors)
        See `prediction.weights.weights_by_output`. Without classes it has one row.
    intercepts, squared_norms, steps : arrays of shape (n_outputs,)
    origin : array of shape (n_features,), or empty
        For the linear kernel, the intercepts are those of x - origin.
    sigmoids : array of shape (n_outputs, 2)
    products : array of shape (2 * len(dual_coef), n_rows), or None
        For each row and coefficient, its output's Ka; then their errors. NaN where not known.
    """

    support: Indices
    n_support: Indices
    dual_coef: Floats
    intercepts: Floats
    squared_norms: Floats
    steps: Indices
    certificate: Certificate
    origin: Floats
    sigmoids: Floats
    products: Floats | None = None


def kernel_model(
    entries: Entries,
    subset: int,
    coefficients: Floats,
    summaries: Floats,
    is_convex: bool,
    origin: Floats,
) -> KernelModel:
    """A subset's model, from the table's `coefficients` and its own `summaries` at one value."""
    columns = summaries.T.copy()
    support, n_support, dual_coef = entries.share_out(subset, coefficients, columns[C_BOUND])
    return KernelModel(
        support=support,
        n_support=n_support,
        dual_coef=dual_coef,
        intercepts=columns[INTERCEPT],
        squared_norms=columns[SQUARED_NORM],
        steps=columns[STEPS].astype(np.intp),
        certificate=merged_certificate(summaries, is_convex),
        origin=origin,
        sigmoids=summaries[:, PLATT_A : PLATT_A + 2],
    )


def merged_certificate(summaries: Floats, is_convex: bool) -> Certificate:
    """Over class pairs, the objectives add up. The violation, rounding and status are the worst."""
    primal, dual, violation, rounding, status = _merged_summaries(summaries)
    return Certificate(primal, dual, violation, rounding, STATUSES[status], is_convex)


@compiled
def _merged_summaries(summaries: Floats2D) -> tuple[float, float, float, float, int]:
    primal = dual = violation = rounding = status = 0.0
    for pair in range(len(summaries)):
        summary = summaries[pair]
        primal, dual = primal + summary[PRIMAL], dual + summary[DUAL]
        # Unlike `max`, NumPy's maximum keeps a NaN.
        violation = np.maximum(violation, summary[VIOLATION])
        rounding, status = np.maximum(rounding, summary[ROUNDING]), max(status, summary[STATUS])
    return primal, dual, violation, rounding, int(status)
