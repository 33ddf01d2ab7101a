"""The hinge and ε-insensitive losses, plain or squared, as the distance from f to an interval.

    loss(f) = sum(cost * distance(f, [lower, upper]) ** p),  with p = 1, or 2 if smooth
    p = 1:  dual_term(a) = sum(a * (lower if a > 0 else upper)),  for |a| <= cost
    p = 2:  dual_term(a) = the same - sum(a^2 / (4 cost)),        with no bound on |a|

The interval is [1, inf) for a positive sample, (-inf, -1] for a negative one, and [y - ε, y + ε] in
regression. A sample's multiplier a is positive where its decision value f presses on the lower end,
and negative where it presses on the upper. f and a have an entry per sample.

The functions of one sample come first, and `solvers/budget` uses them too. Of the others, `loss.py`
says what each must do, and releases what they take from the arena.
"""

import math
from typing import NamedTuple

import numpy as np

from widemargin.core.arena import new_floats, new_indices
from widemargin.core.arrays import Floats, Floats2D, Mask
from widemargin.core.jit import inlined, subroutine
from widemargin.core.simd import element, put
from widemargin.data.design import DesignMatrix, add_row, row_dot
from widemargin.solvers.linear.problem import (
    CoordinatePass,
    LinearProblem,
    Loss,
    Smoothing,
    add_weighted_gram,
)
from widemargin.solvers.linear.vectors import accurate_sum

# Stands for infinity where a midpoint must be taken.
UNBOUNDED = 1e300

# A multiplier has settled if its step is under this share of the shrinking threshold. It is shrunk
# too, so that the passes are short where only a few rows, such as near copies, converge slowly.
SETTLED_SHARE = 0.01


class Interval(NamedTuple):
    """One sample's part of the loss."""

    lower: float
    upper: float
    cost: float
    squared: bool


@inlined
def interval_of(loss: Loss, row: int) -> Interval:
    lower, upper = element(loss.lower, row), element(loss.upper, row)
    return Interval(lower, upper, element(loss.costs, row), loss.is_smooth)


@inlined
def _clip(value: float, low: float, high: float) -> float:
    value = value if value > low else low
    return value if value < high else high


@inlined
def distance_outside(interval: Interval, f: float) -> float:
    return _clip(interval.lower - f, 0.0, np.inf) + _clip(f - interval.upper, 0.0, np.inf)


@inlined
def smoothed_multiplier(
    interval: Interval, f: float, centre: float, width: float
) -> tuple[float, float]:
    """Return a = centre + (cost / width) (end - f), clipped to its bounds, and its slope in -f.

    They are the negative derivative and the curvature of the loss under a `Smoothing`. A squared
    loss needs none: there a = 2 cost (end - f) outside the interval.
    """
    lower, upper, cost, squared = interval
    slope = (2.0 if squared else 1 / width) * cost
    bound = np.inf if squared else cost
    start = 0.0 if squared else centre
    from_lower, from_upper = start + slope * (lower - f), start + slope * (upper - f)
    a = _clip(from_lower, 0.0, bound) + _clip(from_upper, -bound, 0.0)
    free_positive = (from_lower >= 0) & (from_lower < bound)
    free_negative = (from_upper <= 0) & (from_upper > -bound)
    return a, slope if free_positive | free_negative else 0.0


@inlined
def loss_and_dual_term(interval: Interval, f: float, a: float) -> tuple[float, float]:
    """Return one sample's loss and dual term."""
    lower, upper, cost, squared = interval
    distance = distance_outside(interval, f)
    dual_term = a * (lower if a > 0 else 0.0) + a * (upper if a < 0 else 0.0)
    if squared:
        return cost * distance * distance, dual_term - a * (a / (4 * cost))
    return cost * distance, dual_term


@inlined
def coordinate_step(
    interval: Interval, f: float, a: float, squared_norm: float
) -> tuple[float, float]:
    """Return the multiplier that maximises the dual if all others stay, and the dual's curvature.

    It is a + (end - f - D a) / (|z|^2 + D), clipped to the bounds, where z is the sample's row of
    Z, and D is 1 / (2 cost) for a squared loss and 0 otherwise (Hsieh et al., 2008).
    """
    lower, upper, cost, squared = interval
    diagonal, bound = (0.5 / cost, np.inf) if squared else (0.0, cost)
    curvature = squared_norm + diagonal + 1e-300  # above 0 for zero rows too
    shifted_f = f + diagonal * a
    to_lower, to_upper = (lower - shifted_f) / curvature, (upper - shifted_f) / curvature
    return _clip(a + to_lower, 0.0, bound) + _clip(a + to_upper, -bound, 0.0), curvature


@subroutine
def multipliers(loss: Loss, f: Floats, smoothing: Smoothing, a: Floats, curvature: Floats) -> None:
    lower, upper, costs, squared = loss.lower, loss.upper, loss.costs, loss.is_smooth
    centre, width = smoothing
    for row in range(len(f)):
        interval = Interval(lower[row], upper[row], costs[row], squared)
        a[row], curvature[row] = smoothed_multiplier(interval, f[row], centre[row], width)


@subroutine
def sample_terms(loss: Loss, f: Floats, a: Floats, losses: Floats, dual_terms: Floats) -> None:
    lower, upper, costs, squared = loss.lower, loss.upper, loss.costs, loss.is_smooth
    for row in range(len(f)):
        interval = Interval(lower[row], upper[row], costs[row], squared)
        losses[row], dual_terms[row] = loss_and_dual_term(interval, f[row], a[row])


@subroutine
def make_zero_sum(loss: Loss, a: Floats) -> None:
    """Scale down the multipliers of the sign that has the larger total."""
    positive, negative = new_floats(loss.arena, len(a)), new_floats(loss.arena, len(a))
    for row in range(len(a)):
        positive[row], negative[row] = _clip(a[row], 0.0, np.inf), _clip(-a[row], 0.0, np.inf)
    positive_total, negative_total = accurate_sum(positive), accurate_sum(negative)
    total = min(positive_total, negative_total)
    positive_scale = total / positive_total if total else 0.0
    negative_scale = total / negative_total if total else 0.0
    for row in range(len(a)):
        a[row] = positive[row] * positive_scale - negative[row] * negative_scale


@subroutine
def add_hessian_change(problem: LinearProblem, new: Floats, old: Floats, upper: Floats2D) -> None:
    """The Hessian is Z' diag(curvature) Z."""
    samples, changes = new_indices(problem.arena, len(new)), new_floats(problem.arena, len(new))
    count = 0
    for row in range(len(new)):
        change = new[row] - old[row]
        put(samples, count, row)
        put(changes, count, change)
        count += change != 0
    add_weighted_gram(problem, samples[:count], changes[:count], upper)


@subroutine
def hessian_times(curvature: Floats, f_change: Floats) -> None:
    for row in range(len(curvature)):
        f_change[row] *= curvature[row]


@inlined
def _can_shrink(interval: Interval, f: float, a: float, threshold: float) -> bool:
    """The shrinking rule: a is 0 with f well inside the interval, or ±cost with f well outside."""
    below, above = interval.lower - f, f - interval.upper
    bound = np.inf if interval.squared else interval.cost
    stays_at_zero = (a == 0) & (below < -threshold) & (above < -threshold)
    stays_at_bound = ((a == bound) & (below > threshold)) | ((a == -bound) & (above > threshold))
    return stays_at_zero | stays_at_bound


@subroutine
def mark_active(loss: Loss, f: Floats, a: Floats, threshold: float, active: Mask) -> None:
    lower, upper, costs, squared = loss.lower, loss.upper, loss.costs, loss.is_smooth
    for row in range(len(f)):
        interval = Interval(lower[row], upper[row], costs[row], squared)
        active[row] = not _can_shrink(interval, f[row], a[row], threshold)


@subroutine
def coordinate_pass(loss: Loss, design: DesignMatrix, state: CoordinatePass) -> tuple[float, float]:
    """Make the `coordinate_step` of each sample in turn, and keep u = a' Z."""
    lower, upper, costs, squared = loss.lower, loss.upper, loss.costs, loss.is_smooth
    rows, scaling, squared_norms = design.rows, design.intercept_scaling, design.squared_norms
    order, u, a, active, threshold = state
    gap = squared_changes = 0.0
    for row in order:
        interval = Interval(element(lower, row), element(upper, row), element(costs, row), squared)
        f, old = row_dot(rows, row, u) + scaling * u[rows.n_features], element(a, row)
        if _can_shrink(interval, f, old, threshold):
            active[row] = False
            continue
        sample_loss, dual_term = loss_and_dual_term(interval, f, old)
        gap += sample_loss - dual_term + old * f
        new, curvature = coordinate_step(interval, f, old, element(squared_norms, row))
        if new != old:
            put(a, row, new)
            add_row(new - old, rows, row, u)
            u[rows.n_features] += scaling * (new - old)
            change = abs(new - old) * curvature
            squared_changes += change * change
            active[row] = not change < SETTLED_SHARE * threshold < math.inf
    return gap, squared_changes


@subroutine
def best_shift(loss: Loss, f: Floats) -> float:
    """Return the middle of the constants b that minimise the plain loss of f + b.

    That is a weighted median of the kinks. It is 0 if the minimisers are not bounded.
    """
    # The slope in b starts at -sum(costs), and each kink adds its sample's cost.
    total = accurate_sum(loss.costs)
    left = _first_kink_reaching(loss, f, total * (1 - 1e-12))
    right = _first_kink_reaching(loss, f, total * (1 + 1e-12))
    return (left + right) / 2 if left > -UNBOUNDED and right < UNBOUNDED else 0.0


@subroutine
def _first_kink_reaching(loss: Loss, f: Floats, level: float) -> float:
    """Return the least kink at which the costs of the kinks so far reach `level`, by bisection.

    Each end of the bracket moves on to the nearest kink, so about log(n_samples) rounds do.
    """
    low, high = -UNBOUNDED, UNBOUNDED
    while low < high:
        middle = low / 2 + high / 2
        middle = middle if low <= middle < high else low
        reached, below, above = 0.0, low, high
        for row in range(len(f)):
            for kink in (loss.lower[row] - f[row], loss.upper[row] - f[row]):
                reached += loss.costs[row] if kink <= middle else 0.0
                below = kink if below < kink <= middle else below
                above = kink if middle < kink < above else above
        low, high = (low, below) if reached >= level else (above, high)
    return low
