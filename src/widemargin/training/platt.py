"""Platt scaling: fits the sigmoid that turns a decision value into a probability.

Platt, "Probabilistic outputs for support vector machines", 1999, solved by Newton's method as in
Lin, Lin and Weng, "A note on Platt's probabilistic outputs for support vector machines", 2007.
"""

import math
from typing import NamedTuple

import numpy as np

from widemargin.core.arrays import Floats, Mask
from widemargin.core.blas import compensated_sum
from widemargin.core.jit import compiled, inlined, subroutine

MAX_PLATT_ITERATIONS = 100
MIN_PLATT_STEP_LENGTH = 1e-10


class _PlattData(NamedTuple):
    """The samples x = (f - mean) / std, with the weights weights / total_weight.

    Those before `split` have the first target, and the rest the second.
    """

    f: Floats
    mean: float
    std: float
    weights: Floats
    total_weight: float
    split: int
    targets: tuple[float, float]


def sigmoid_of(f: Floats, is_positive: Mask, weights: Floats) -> tuple[float, float]:
    """`fit_sigmoid` for samples in any order. Those without weight are left out."""
    positive, negative = (np.flatnonzero(weights * side) for side in (is_positive, ~is_positive))
    order = np.concatenate([positive, negative])
    return fit_sigmoid(f[order], len(positive), weights[order])


@compiled
def fit_sigmoid(f: Floats, split: int, weights: Floats) -> tuple[float, float]:
    """Return Platt's (A, B) for P(positive | f) = 1 / (1 + exp(A f + B)), with A <= 0.

    The first `split` samples are positive. The fit minimises the weighted cross-entropy against
    the targets (N+ + 1) / (N+ + 2) and 1 / (N- + 2) in place of 1 and 0, which keeps A finite
    where f separates the classes. N+ and N- are each class's total weight, or its number of rows
    if that is more. If f does not favour the positive class, A is 0 and B gives the base rate.
    """
    positive, negative = compensated_sum(weights[:split]), compensated_sum(weights[split:])
    n_positive, n_negative = max(positive, split), max(negative, len(f) - split)
    targets, total = (
        ((n_positive + 1) / (n_positive + 2), 1 / (n_negative + 2)),
        positive + negative,
    )
    base_rate = (positive * targets[0] + negative * targets[1]) / total
    log_odds = math.log(base_rate / (1 - base_rate))
    mean = variance = covariance = 0.0
    for at in range(len(f)):
        mean += weights[at] / total * f[at]
    for at in range(len(f)):
        weighted = weights[at] / total * (f[at] - mean)
        variance += weighted * (f[at] - mean)
        covariance += weighted * ((targets[0] if at < split else targets[1]) - base_rate)
    std = math.sqrt(variance)
    # The loss is convex, so the best slope has the sign of this covariance.
    if not covariance > 1e-12 * std + 1e-15 * abs(mean):
        return 0.0, -log_odds
    data = _PlattData(f, mean, std, weights, total, split, targets)
    slope, intercept = _logistic_regression(data, log_odds)
    return -slope / std, slope * mean / std - intercept


@inlined
def _logistic_regression(data: _PlattData, intercept: float) -> tuple[float, float]:
    """Return the (slope, intercept) that minimise the cross-entropy of expit(slope x + intercept).

    Newton's method with a backtracking line search, from a slope of 0 and the given intercept.
    """
    slope = 0.0
    loss, decrement, step = _loss_and_newton_step(data, slope, intercept)
    for _ in range(MAX_PLATT_ITERATIONS):
        if decrement < 1e-14:
            break
        length = 1.0
        while True:
            point = slope - length * step[0], intercept - length * step[1]
            there = _loss_and_newton_step(data, point[0], point[1])
            if there[0] < loss or length <= MIN_PLATT_STEP_LENGTH:
                break
            length /= 2
        (slope, intercept), (loss, decrement, step) = point, there
    return slope, intercept


@subroutine
def _loss_and_newton_step(
    data: _PlattData, slope: float, intercept: float
) -> tuple[float, float, tuple[float, float]]:
    """Return the cross-entropy, the squared Newton decrement g'H^-1 g, and H^-1 g."""
    loss = g_slope = g_intercept = h_mixed = 0.0
    h_slope = h_intercept = 1e-12
    for at in range(len(data.f)):
        x, weight = (data.f[at] - data.mean) / data.std, data.weights[at] / data.total_weight
        z, target = slope * x + intercept, data.targets[0] if at < data.split else data.targets[1]
        odds = math.exp(-abs(z))  # of the less likely side, so that it cannot overflow
        p = (1 if z > 0 else odds) / (1 + odds)
        loss += weight * (max(z, 0.0) + math.log1p(odds) - target * z)
        residual, curvature = weight * (p - target), weight * p * (1 - p)
        g_slope, g_intercept = g_slope + residual * x, g_intercept + residual
        h_slope, h_mixed = h_slope + curvature * x * x, h_mixed + curvature * x
        h_intercept += curvature
    determinant = h_slope * h_intercept - h_mixed * h_mixed
    by_slope = (h_intercept * g_slope - h_mixed * g_intercept) / determinant
    by_intercept = (h_slope * g_intercept - h_mixed * g_slope) / determinant
    return loss, g_slope * by_slope + g_intercept * by_intercept, (by_slope, by_intercept)
