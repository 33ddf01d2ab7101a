"""The losses of the linear SVMs, built from labels or targets.

A sample's cost is C times its weight. Samples of zero cost are left out of the problem.
"""

from typing import NamedTuple

import numpy as np

from widemargin.core.arrays import Floats, Indices
from widemargin.solvers.linear.crammer_singer import CrammerSingerLoss
from widemargin.solvers.linear.interval_loss import IntervalLoss, Intervals
from widemargin.solvers.linear.problem import Loss


class LinearFormulation(NamedTuple):
    """A loss, the training samples that it covers, and a constant to add to the intercept."""

    loss: Loss
    samples: Indices
    offset: float = 0.0


def one_vs_rest_loss(
    positive: int, labels: Indices, costs: Floats, factors: tuple[float, float], squared: bool
) -> LinearFormulation:
    """Return the hinge loss sum(cost * max(0, 1 - y f)), or its squared form.

    y is +1 for the class `positive` and -1 for the rest. `factors` multiply the costs of those two.
    """
    costs = costs * np.where(labels == positive, *factors)
    samples = np.flatnonzero(costs > 0)
    is_positive = labels[samples] == positive
    lower, upper = np.where(is_positive, 1.0, -np.inf), np.where(is_positive, np.inf, -1.0)
    intervals = Intervals(lower, upper, costs[samples], squared)
    return LinearFormulation(IntervalLoss(intervals, scale=1.0), samples)


def crammer_singer_loss(labels: Indices, costs: Floats, n_classes: int) -> LinearFormulation:
    """Return the multiclass loss sum(cost * (max over k of (f_k + [k != y]) - f_y))."""
    samples = np.flatnonzero(costs > 0)
    return LinearFormulation(CrammerSingerLoss(labels[samples], costs[samples], n_classes), samples)


def epsilon_insensitive_loss(
    y: Floats, epsilon: float, costs: Floats, squared: bool, free_intercept: bool
) -> LinearFormulation:
    """Return the regression loss sum(cost * max(0, |y - f| - ε)), or its squared form.

    A free intercept absorbs any constant, so y is then centred, and the solver starts near its
    targets. If all of y fits in the tube, it is centred on its midrange, which makes f = 0 optimal.
    """
    samples = np.flatnonzero(costs > 0)
    y, costs = y[samples], costs[samples]
    offset = 0.0
    if free_intercept:
        fits_in_tube = np.ptp(y) <= 2 * epsilon
        offset = y.min() / 2 + y.max() / 2 if fits_in_tube else float(y @ (costs / costs.sum()))
    y = y - offset
    intervals = Intervals(y - epsilon, y + epsilon, costs, squared)
    scale = float(np.abs(y).mean()) or 1.0
    return LinearFormulation(IntervalLoss(intervals, scale), samples, offset)
