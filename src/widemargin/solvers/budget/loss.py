"""The smoothed loss of `solvers/linear/interval_loss.py`, in passes over residuals r = y - f(x).

The smoothing is centred on 0, so a row's multiplier a grows from 0 to ±cost while f moves the width
h out of the row's interval. A row on that ramp is *free*. So each row meets the exact loss's KKT
conditions to within h.

f is measured from y. Then an interval follows from one byte, which counts with millions of rows,
and a large y does not round away the last digits of a free row's multiplier.
"""

from typing import NamedTuple

import numpy as np

from widemargin.core.arrays import Bytes, Floats, Indices, Mask
from widemargin.core.blas import dot
from widemargin.core.jit import compiled, inlined
from widemargin.core.simd import element
from widemargin.solvers.linear.interval_loss import Interval, distance_outside, smoothed_multiplier

# The signs that a row's multiplier may have: that of y for a class, and either in regression.
POSITIVE, NEGATIVE, EITHER = 1, 2, 3
# A loop with a running sum is not vectorised. So the line search stores this many multipliers at a
# time, which stay in the first-level cache, and then sums them.
ROWS_PER_SUM = 512


class SmoothedLoss(NamedTuple):
    """`signs` and `weights` have an entry per row. A row's cost is C times its weight."""

    signs: Bytes
    weights: Floats
    C: float
    epsilon: float
    width: float


def on_rows(loss: SmoothedLoss, rows: Indices) -> SmoothedLoss:
    return loss._replace(signs=loss.signs[rows], weights=loss.weights[rows])


@inlined
def _interval(loss: SmoothedLoss, row: int) -> Interval:
    """The values of f - y that cost nothing."""
    signs = element(loss.signs, row)
    lower = -loss.epsilon if signs & POSITIVE else -np.inf
    upper = loss.epsilon if signs & NEGATIVE else np.inf
    return Interval(lower, upper, loss.C * element(loss.weights, row), False)


@compiled
def multipliers(loss: SmoothedLoss, residuals: Floats, a: Floats, is_free: Mask) -> None:
    for row in range(len(residuals)):
        a[row], curvature = smoothed_multiplier(
            _interval(loss, row), -residuals[row], 0.0, loss.width
        )
        is_free[row] = curvature > 0


def loss_slope(loss: SmoothedLoss, residuals: Floats, changes: Floats, length: float) -> float:
    """The total loss's derivative in `length`, as f moves by length * changes: -a.changes."""
    return _loss_slope(loss, residuals, changes, length, np.empty(ROWS_PER_SUM))


@compiled
def _loss_slope(
    loss: SmoothedLoss, residuals: Floats, changes: Floats, length: float, a: Floats
) -> float:
    slope = 0.0
    for first in range(0, len(residuals), len(a)):
        count = min(len(a), len(residuals) - first)
        for at in range(count):
            row = first + at
            f = length * element(changes, row) - element(residuals, row)
            a[at] = smoothed_multiplier(_interval(loss, row), f, 0.0, loss.width)[0]
        slope -= dot(a, 0, changes, first, count)
    return slope


@compiled
def corner_distances(loss: SmoothedLoss, residuals: Floats, distances: Floats) -> None:
    """How far each f(x) is from where its loss has a corner."""
    for row in range(len(residuals)):
        distances[row] = abs(abs(residuals[row]) - loss.epsilon)


@compiled
def exact_terms(loss: SmoothedLoss, residuals: Floats, a: Floats) -> tuple[float, float, float]:
    """The exact loss's total, its share of the duality gap, and the rows' worst KKT violation."""
    total = gap = violation = 0.0
    for row in range(len(residuals)):
        interval = _interval(loss, row)
        distance, room = distance_outside(interval, -residuals[row]), interval.cost - abs(a[row])
        total, gap = total + interval.cost * distance, gap + room * distance
        violation = max(violation, distance * (room > 0))
    return total, gap, violation
