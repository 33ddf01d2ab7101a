"""The hinge and ε-insensitive losses, plain or squared, as the distance from f to an interval.

The interval is [1, inf) for a positive sample, (-inf, -1] for a negative one, and [y - ε, y + ε] in
regression. A sample's multiplier a is positive where its decision value f presses on the lower end,
and negative where it presses on the upper. Arrays of f and a have the shape (1, n_samples).
"""

from typing import NamedTuple

import numpy as np

from widemargin.core.arrays import (
    Floats,
    Mask,
)
from widemargin.core.jit import compiled, inlined
from widemargin.data.design import DesignMatrix, add_row, row_dot
from widemargin.data.rows import DoubleRows
from widemargin.solvers.linear.problem import CoordinatePass, Loss, Smoothing


class Intervals(NamedTuple):
    """The data of an `IntervalLoss`, for compiled code. The arrays have an entry per sample."""

    lower: Floats
    upper: Floats
    costs: Floats
    squared: bool


class IntervalLoss(Loss):
    """loss(f) = sum(cost * distance(f, [lower, upper]) ** p), with p = 1, or 2 if squared.

    p = 1:  dual_term(a) = sum(a * (lower if a > 0 else upper)),  for |a| <= cost
    p = 2:  dual_term(a) = the same - sum(a^2 / (4 cost)),        with no bound on |a|
    """

    def __init__(self, intervals: Intervals, scale: float) -> None:
        self.intervals = intervals
        self.scale = scale
        self.costs = intervals.costs
        self.is_smooth = intervals.squared

    def multipliers(self, f: Floats, smoothing: Smoothing) -> tuple[Floats, Floats]:
        a, curvature = np.empty(f.shape), np.empty(f.shape)
        _multipliers(self.intervals, f[0], smoothing.centre[0], smoothing.width, a[0], curvature[0])
        return a, curvature

    def objective_terms(self, f: Floats, a: Floats) -> tuple[float, float]:
        # NumPy's pairwise sum is more accurate than a running total in the compiled loop.
        losses, dual_terms = np.empty((2, f.shape[1]))
        _objective_terms(self.intervals, f[0], a[0], losses, dual_terms)
        return float(losses.sum()), float(dual_terms.sum())

    def with_zero_sum(self, a: Floats) -> Floats:
        """Scale down the multipliers of the sign that has the larger total."""
        positive = np.maximum(a, 0)
        positive_total, negative_total = positive.sum(), (positive - a).sum()
        total = min(positive_total, negative_total)
        return np.asarray(
            positive * (total / (positive_total or 1))
            + (a - positive) * (total / (negative_total or 1))
        )

    def coordinate_pass(self, design: DesignMatrix, state: CoordinatePass) -> tuple[float, float]:
        return _coordinate_pass(
            self.intervals, design.rows, design.intercept_scaling, design.squared_norms, state
        )

    def active_mask(self, f: Floats, a: Floats, threshold: float) -> Mask:
        active = np.empty(f.shape, np.bool_)
        _active_mask(self.intervals, f[0], a[0], threshold, active[0])
        return active

    def best_shift(self, f: Floats) -> float:
        """Return the middle of the constants b that minimise the plain loss of f + b.

        That is a weighted median of the kinks. It is 0 if the minimisers are not bounded.
        """
        lower, upper, costs, _ = self.intervals
        kinks = np.concatenate([lower - f[0], upper - f[0]])
        order = np.argsort(kinks)
        # The slope in b starts at -sum(costs), and each kink adds its sample's cost.
        slopes = np.cumsum(np.tile(costs, 2)[order]) - costs.sum()
        rounding = 1e-12 * costs.sum()
        ends = kinks[order[np.searchsorted(slopes, [-rounding, rounding])]]
        return float(ends.mean()) if np.isfinite(ends).all() else 0.0


@inlined
def _clip(value: float, low: float, high: float) -> float:
    value = value if value > low else low
    return value if value < high else high


@compiled
def _multipliers(
    loss: Intervals, f: Floats, centre: Floats, width: float, a: Floats, curvature: Floats
) -> None:
    """Write a = centre + (cost / width) (end - f), clipped to its bounds, and its slope in -f.

    A squared loss needs no smoothing: there a = 2 cost (end - f) outside the interval.
    """
    lower, upper, costs, squared = loss
    slope_per_cost = 2.0 if squared else 1 / width
    bound_per_cost = np.inf if squared else 1.0
    centre_weight = 0.0 if squared else 1.0
    for row in range(len(f)):
        slope = slope_per_cost * costs[row]
        bound = bound_per_cost * costs[row]
        start = centre_weight * centre[row]
        from_lower = start + slope * (lower[row] - f[row])
        from_upper = start + slope * (upper[row] - f[row])
        a[row] = _clip(from_lower, 0.0, bound) + _clip(from_upper, -bound, 0.0)
        free_positive = (from_lower >= 0) & (from_lower < bound)
        free_negative = (from_upper <= 0) & (from_upper > -bound)
        curvature[row] = slope if free_positive | free_negative else 0.0


@inlined
def _sample_terms(loss: Intervals, row: int, f: float, a: float) -> tuple[float, float]:
    """Return one sample's loss and dual term."""
    lower, upper, cost = loss.lower[row], loss.upper[row], loss.costs[row]
    distance = _clip(lower - f, 0.0, np.inf) + _clip(f - upper, 0.0, np.inf)
    dual_term = a * (lower if a > 0 else 0.0) + a * (upper if a < 0 else 0.0)
    if loss.squared:
        return cost * distance * distance, dual_term - a * (a / (4 * cost))
    return cost * distance, dual_term


@compiled
def _objective_terms(
    loss: Intervals, f: Floats, a: Floats, losses: Floats, dual_terms: Floats
) -> None:
    for row in range(len(f)):
        losses[row], dual_terms[row] = _sample_terms(loss, row, f[row], a[row])


@inlined
def _can_shrink(loss: Intervals, row: int, f: float, a: float, threshold: float) -> bool:
    """The shrinking rule: a is 0 with f well inside the interval, or ±cost with f well outside."""
    below, above = loss.lower[row] - f, f - loss.upper[row]
    bound = np.inf if loss.squared else loss.costs[row]
    stays_at_zero = (a == 0) & (below < -threshold) & (above < -threshold)
    stays_at_bound = ((a == bound) & (below > threshold)) | ((a == -bound) & (above > threshold))
    return bool(stays_at_zero | stays_at_bound)


@compiled
def _active_mask(loss: Intervals, f: Floats, a: Floats, threshold: float, active: Mask) -> None:
    for row in range(len(f)):
        active[row] = not _can_shrink(loss, row, f[row], a[row], threshold)


@compiled
def _coordinate_pass(
    loss: Intervals,
    rows: DoubleRows,
    intercept_scaling: float,
    squared_norms: Floats,
    state: CoordinatePass,
) -> tuple[float, float]:
    """Maximise the dual in each multiplier in turn (Hsieh et al., 2008), and keep u = a Z.

    The step is a += (end - f - D a) / (|z|^2 + D), clipped to the bounds, where z is the sample's
    row of Z, and D is 1 / (2 cost) for a squared loss and 0 otherwise.
    """
    u, a, active = state.u[0], state.a[0], state.active[0]
    gap = squared_changes = 0.0
    for row in state.order:
        f = row_dot(rows, row, u) + intercept_scaling * u[rows.n_features]
        old = a[row]
        if _can_shrink(loss, row, f, old, state.threshold):
            active[row] = False
            continue
        sample_loss, dual_term = _sample_terms(loss, row, f, old)
        gap += sample_loss - dual_term + old * f
        diagonal = 0.5 / loss.costs[row] if loss.squared else 0.0
        bound = np.inf if loss.squared else loss.costs[row]
        curvature = squared_norms[row] + diagonal + 1e-300  # above 0 for a row of zeros too
        shifted_f = f + diagonal * old
        to_lower = (loss.lower[row] - shifted_f) / curvature
        to_upper = (loss.upper[row] - shifted_f) / curvature
        a[row] = _clip(old + to_lower, 0.0, bound) + _clip(old + to_upper, -bound, 0.0)
        if a[row] != old:
            add_row(a[row] - old, rows, row, u)
            u[rows.n_features] += intercept_scaling * (a[row] - old)
            squared_changes += ((a[row] - old) * curvature) ** 2
    return gap, squared_changes
