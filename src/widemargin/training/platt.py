"""Platt scaling: fits the sigmoid that turns a decision value into a probability.

Platt, "Probabilistic outputs for support vector machines", 1999, solved by Newton's method as in
Lin, Lin and Weng, "A note on Platt's probabilistic outputs for support vector machines", 2007.
"""

import numpy as np
from scipy.special import expit

from widemargin.core.arrays import Floats, Mask

MAX_PLATT_ITERATIONS = 100
MIN_PLATT_STEP_LENGTH = 1e-10


def fit_sigmoid(f: Floats, positive: Mask, weights: Floats) -> tuple[float, float]:
    """Return Platt's (A, B) for P(positive | f) = 1 / (1 + exp(A f + B)), with A <= 0.

    All three arrays have shape (n_samples,). The fit minimises the weighted cross-entropy against
    the targets (N+ + 1) / (N+ + 2) and 1 / (N- + 2) in place of 1 and 0, which keeps A finite
    where f separates the classes. N+ and N- are each class's total weight, or its number of rows
    if that is more. If f does not favour the positive class, A is 0 and B gives the base rate.
    """
    n_positive, n_negative = (
        max(weights[side].sum(), side.sum()) for side in (positive, ~positive)
    )
    targets = np.where(positive, (n_positive + 1) / (n_positive + 2), 1 / (n_negative + 2))
    weights = weights / weights.sum()
    base_rate = (weights * targets).sum()
    log_odds = float(np.log(base_rate / (1 - base_rate)))
    mean = (weights * f).sum()
    std = np.sqrt((weights * (f - mean) ** 2).sum())
    # The loss is convex, so the best slope has the sign of this covariance.
    covariance = (weights * (f - mean) * (targets - base_rate)).sum()
    if not covariance > 1e-12 * std + 1e-15 * abs(mean):
        return 0.0, -log_odds
    slope, intercept = _logistic_regression((f - mean) / std, targets, weights, log_odds)
    return float(-slope / std), float(slope * mean / std - intercept)


def _logistic_regression(x: Floats, targets: Floats, weights: Floats, intercept: float) -> Floats:
    """Return the (slope, intercept) that minimise the cross-entropy of expit(slope x + intercept).

    Newton's method with a backtracking line search, from a slope of 0 and the given intercept.
    """
    design = np.stack([x, np.ones(len(x))])
    theta = np.array([0.0, intercept])

    def cross_entropy(theta: Floats) -> float:
        z = theta[0] * x + theta[1]
        return float((weights * (np.logaddexp(0, z) - targets * z)).sum())

    loss = cross_entropy(theta)
    for _ in range(MAX_PLATT_ITERATIONS):
        p = expit(theta[0] * x + theta[1])
        gradient = np.einsum("in,n->i", design, weights * (p - targets))
        hessian = np.einsum("in,jn->ij", design * (weights * p * (1 - p)), design)
        step = np.linalg.solve(hessian + 1e-12 * np.eye(2), gradient)
        if gradient @ step < 1e-14:  # the squared Newton decrement
            break
        length = 1.0
        new_loss = cross_entropy(theta - step)
        while not new_loss < loss and length > MIN_PLATT_STEP_LENGTH:
            length /= 2
            new_loss = cross_entropy(theta - length * step)
        theta = theta - length * step
        loss = new_loss
    return theta
