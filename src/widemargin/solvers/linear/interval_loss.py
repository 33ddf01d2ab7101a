"""The hinge and ε-insensitive losses, plain or squared: a distance from f to an interval."""

from typing import NamedTuple

import numpy as np

from widemargin.core.arrays import Floats, Mask
from widemargin.core.jit import compiled, inlined
from widemargin.data.design import DesignMatrix, add_row, row_dot
from widemargin.data.rows import Rows
from widemargin.solvers.linear.problem import Loss, Smoothing, Sweep


class Intervals(NamedTuple):
    lower: Floats
    upper: Floats
    costs: Floats
    squared: bool


class IntervalLoss(Loss):
    """sum(cost * distance(f, [lower, upper]) ** (1 or 2)). A class has one infinite end.

    worth(a) = sum(a * (lower if a > 0 else upper)), with |a| <= cost; or for the squared loss
    without that bound, less sum(a^2 / (4 cost)).
    """

    def __init__(self, intervals: Intervals, scale: float) -> None:
        self.intervals, self.scale = intervals, scale
        self.costs, self.is_smooth = intervals.costs, intervals.squared

    def multipliers(self, f: Floats, smoothing: Smoothing) -> tuple[Floats, Floats]:
        a, curvature = np.empty(f.shape), np.empty(f.shape)
        _multipliers(self.intervals, f[0], smoothing.anchor[0], smoothing.width, a[0], curvature[0])
        return a, curvature

    def values(self, f: Floats, a: Floats) -> tuple[float, float]:
        losses, dual_terms = np.empty((2, f.shape[1]))
        _values(self.intervals, f[0], a[0], losses, dual_terms)
        return float(losses.sum()), float(dual_terms.sum())

    def balanced(self, a: Floats) -> Floats:
        """Scale down the heavier sign."""
        rising = np.maximum(a, 0)
        up, down = rising.sum(), (rising - a).sum()
        level = min(up, down)
        return np.asarray(rising * (level / (up or 1)) + (a - rising) * (level / (down or 1)))

    def sweep(self, design: DesignMatrix, sweep: Sweep) -> tuple[float, float]:
        return _sweep(
            self.intervals, design.rows, design.intercept_scaling, design.squared_norms, sweep
        )

    def may_move(self, f: Floats, a: Floats, slack: float) -> Mask:
        active = np.empty(f.shape, np.bool_)
        _may_move(self.intervals, f[0], a[0], slack, active[0])
        return active

    def best_shift(self, f: Floats) -> float:
        """The middle of the shifts of f that minimise the plain loss: a weighted median."""
        lower, upper, costs, _ = self.intervals
        kinks, steps = np.concatenate([lower - f[0], upper - f[0]]), np.tile(costs, 2)
        order = np.argsort(kinks)
        slopes, flat = np.cumsum(steps[order]) - costs.sum(), 1e-12 * costs.sum()
        ends = kinks[order[np.searchsorted(slopes, [-flat, flat])]]
        return float(ends.mean()) if np.isfinite(ends).all() else 0.0


@inlined
def _clip(value: float, low: float, high: float) -> float:
    value = value if value > low else low
    return value if value < high else high


@compiled
def _multipliers(
    loss: Intervals, f: Floats, anchor: Floats, width: float, a: Floats, curvature: Floats
) -> None:
    lower, upper, costs, squared = loss
    stiffness, reach, memory = (2.0, np.inf, 0.0) if squared else (1 / width, 1.0, 1.0)
    for row in range(len(f)):
        spring, cap, start = stiffness * costs[row], reach * costs[row], memory * anchor[row]
        up, down = start + spring * (lower[row] - f[row]), start + spring * (upper[row] - f[row])
        a[row] = _clip(up, 0.0, cap) + _clip(down, -cap, 0.0)
        free = ((up >= 0) & (up < cap)) | ((down <= 0) & (down > -cap))
        curvature[row] = spring if free else 0.0


@inlined
def _row_values(loss: Intervals, row: int, f: float, a: float) -> tuple[float, float]:
    lower, upper, cost = loss.lower[row], loss.upper[row], loss.costs[row]
    distance = _clip(lower - f, 0.0, np.inf) + _clip(f - upper, 0.0, np.inf)
    dual_term = a * (lower if a > 0 else 0.0) + a * (upper if a < 0 else 0.0)
    if loss.squared:
        return cost * distance * distance, dual_term - a * (a / (4 * cost))
    return cost * distance, dual_term


@compiled
def _values(loss: Intervals, f: Floats, a: Floats, losses: Floats, dual_terms: Floats) -> None:
    for row in range(len(f)):
        losses[row], dual_terms[row] = _row_values(loss, row, f[row], a[row])


@inlined
def _is_held(loss: Intervals, row: int, f: float, a: float, slack: float) -> bool:
    short, over = loss.lower[row] - f, f - loss.upper[row]
    cap = np.inf if loss.squared else loss.costs[row]
    at_zero = (a == 0) & (short < -slack) & (over < -slack)
    return bool(at_zero | ((a == cap) & (short > slack)) | ((a == -cap) & (over > slack)))


@compiled
def _may_move(loss: Intervals, f: Floats, a: Floats, slack: float, active: Mask) -> None:
    for row in range(len(f)):
        active[row] = not _is_held(loss, row, f[row], a[row], slack)


@compiled
def _sweep(
    loss: Intervals, rows: Rows, intercept_scaling: float, squared_norms: Floats, sweep: Sweep
) -> tuple[float, float]:
    """Maximise the dual in each a in turn (Hsieh et al., 2008)."""
    u, a, active = sweep.u[0], sweep.a[0], sweep.active[0]
    gap = moves = 0.0
    for row in sweep.order:
        f, old = row_dot(rows, row, u) + intercept_scaling * u[rows.n_features], a[row]
        if _is_held(loss, row, f, old, sweep.slack):
            active[row] = False
            continue
        value, dual_term = _row_values(loss, row, f, old)
        gap += value - dual_term + old * f
        softness, cap = (0.5 / loss.costs[row], np.inf) if loss.squared else (0.0, loss.costs[row])
        curvature, level = squared_norms[row] + softness + 1e-300, f + softness * old
        up, down = (loss.lower[row] - level) / curvature, (loss.upper[row] - level) / curvature
        a[row] = _clip(old + up, 0.0, cap) + _clip(old + down, -cap, 0.0)
        if a[row] != old:
            add_row(a[row] - old, rows, row, u)
            u[rows.n_features] += intercept_scaling * (a[row] - old)
            moves += ((a[row] - old) * curvature) ** 2
    return gap, moves
