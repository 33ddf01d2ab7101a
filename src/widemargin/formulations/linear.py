"""The linear machines' losses."""

import numpy as np

from widemargin.core.arrays import Floats, Indices
from widemargin.solvers.linear.crammer_singer import JointLoss
from widemargin.solvers.linear.interval_loss import IntervalLoss, Intervals
from widemargin.solvers.linear.problem import Loss


def one_vs_rest_loss(
    positive: int, labels: Indices, costs: Floats, factors: tuple[float, float], squared: bool
) -> tuple[Loss, Indices, float]:
    """sum(cost * max(0, 1 - y f)), with `factors` on the costs of the class and of the rest."""
    costs = costs * np.where(labels == positive, *factors)
    rows = np.flatnonzero(costs > 0)
    own = labels[rows] == positive
    ends = np.where(own, 1.0, -np.inf), np.where(own, np.inf, -1.0)
    return IntervalLoss(Intervals(*ends, costs[rows], squared), 1.0), rows, 0.0


def crammer_singer_loss(
    labels: Indices, costs: Floats, classes: int
) -> tuple[Loss, Indices, float]:
    rows = np.flatnonzero(costs > 0)
    return JointLoss(labels[rows], costs[rows], classes), rows, 0.0


def tube(
    y: Floats, epsilon: float, costs: Floats, squared: bool, levelled: bool
) -> tuple[Loss, Indices, float]:
    """sum(cost * max(0, |y - f| - ε)). With a free intercept, y is solved for less a level."""
    rows = np.flatnonzero(costs > 0)
    y, costs, level = y[rows], costs[rows], 0.0
    if levelled:
        fits_in_tube = np.ptp(y) <= 2 * epsilon
        level = y.min() / 2 + y.max() / 2 if fits_in_tube else float(y @ (costs / costs.sum()))
    y = y - level
    intervals = Intervals(y - epsilon, y + epsilon, costs, squared)
    return IntervalLoss(intervals, float(np.abs(y).mean()) or 1.0), rows, level
