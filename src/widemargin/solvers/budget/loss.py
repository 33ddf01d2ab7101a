"""The hinge and the ε-insensitive loss of a residual r = y - f(x), smoothed over a width h.

Its derivative is the row's multiplier: a = C weight clip(u, -1, 1), where u = shrink(r, ε) / h and
shrink moves r towards 0 by ε. For a class, a can have only the sign of y. A row is *free* where the
clip leaves u as it is and not 0. So each row meets the exact loss's KKT conditions to within h.
"""

from typing import NamedTuple

from widemargin.core.arrays import Bytes, Floats, Indices, Mask
from widemargin.core.jit import compiled, inlined, record

# The signs that a row's multiplier may have.
POSITIVE, NEGATIVE, EITHER = 1, 2, 3


@record
class SmoothedLoss(NamedTuple):
    """`signs` and `weights` have an entry per row."""

    signs: Bytes
    weights: Floats
    C: float
    epsilon: float
    width: float


def on_rows(loss: SmoothedLoss, rows: Indices) -> SmoothedLoss:
    return loss._replace(signs=loss.signs[rows], weights=loss.weights[rows])


@inlined
def _excess(loss: SmoothedLoss, row: int, residual: float) -> float:
    """How far the residual is beyond ε, with its sign; 0 on the side that costs nothing."""
    above = max(residual - loss.epsilon, 0.0) * (loss.signs[row] & POSITIVE != 0)
    below = min(residual + loss.epsilon, 0.0) * (loss.signs[row] & NEGATIVE != 0)
    return float(above + below)


@compiled
def multipliers(loss: SmoothedLoss, residuals: Floats, a: Floats, is_free: Mask) -> None:
    for row in range(len(residuals)):
        u = _excess(loss, row, residuals[row]) / loss.width
        a[row] = loss.C * loss.weights[row] * min(max(u, -1.0), 1.0)
        is_free[row] = (a[row] != 0) & (abs(u) < 1)


@compiled
def corner_distances(loss: SmoothedLoss, residuals: Floats, distances: Floats) -> None:
    """How far each f(x) is from where its loss has a corner."""
    for row in range(len(residuals)):
        distances[row] = abs(abs(residuals[row]) - loss.epsilon)


@compiled
def along_line(
    loss: SmoothedLoss, residuals: Floats, changes: Floats, length: float
) -> tuple[float, float]:
    """The total loss's first two derivatives in `length`, as f moves by length * changes."""
    slope = curvature = 0.0
    for row in range(len(residuals)):
        u = _excess(loss, row, residuals[row] - length * changes[row]) / loss.width
        pull = loss.weights[row] * changes[row]
        slope -= pull * min(max(u, -1.0), 1.0)
        curvature += pull * changes[row] * ((u != 0) & (abs(u) < 1))
    return loss.C * slope, loss.C * curvature / loss.width


@compiled
def exact_terms(loss: SmoothedLoss, residuals: Floats, a: Floats) -> tuple[float, float, float]:
    """The exact loss's total, its share of the duality gap, and the rows' worst KKT violation."""
    total = gap = violation = 0.0
    for row in range(len(residuals)):
        excess, bound = abs(_excess(loss, row, residuals[row])), loss.C * loss.weights[row]
        total, gap = total + bound * excess, gap + (bound - abs(a[row])) * excess
        violation = max(violation, excess * (abs(a[row]) < bound))
    return total, gap, violation
