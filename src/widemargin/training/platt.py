"""Platt scaling: the sigmoid that turns a decision value into a probability."""

import numpy as np
from scipy.special import expit

from widemargin.core.arrays import Floats, Mask

MOST_NEWTON_STEPS, SHORTEST_STEP = 100, 1e-10


def fit_sigmoid(f: Floats, positive: Mask, weights: Floats) -> tuple[float, float]:
    """Platt's (A, B) for P(positive) = 1 / (1 + exp(A f + B)), with A <= 0.

    The targets are pulled in from 0 and 1 by one imagined row of the other class, which keeps A
    finite on separable scores (Lin, Lin and Weng, "A note on Platt's probabilistic outputs", 2007).
    """
    ones, zeros = (max(weights[side].sum(), side.sum()) for side in (positive, ~positive))
    targets = np.where(positive, (ones + 1) / (ones + 2), 1 / (zeros + 2))
    shares = weights / weights.sum()
    rate, mean = (shares * targets).sum(), (shares * f).sum()
    spread, level = np.sqrt((shares * (f - mean) ** 2).sum()), float(np.log(rate / (1 - rate)))
    # The loss is convex, so the best slope has the sign of this covariance.
    if not (shares * (f - mean) * (targets - rate)).sum() > 1e-12 * spread + 1e-15 * abs(mean):
        return 0.0, -level
    slope, level = _logistic_fit((f - mean) / spread, targets, shares, level)
    return float(-slope / spread), float(slope * mean / spread - level)


def _logistic_fit(x: Floats, targets: Floats, shares: Floats, level: float) -> Floats:
    """Newton's method, with halved steps, on the cross-entropy of expit(slope * x + level)."""
    design, u = np.stack([x, np.ones(len(x))]), np.array([0.0, level])

    def loss(u: Floats) -> float:
        z = u[0] * x + u[1]
        return float((shares * (np.logaddexp(0, z) - targets * z)).sum())

    lowest = loss(u)
    for _ in range(MOST_NEWTON_STEPS):
        p = expit(u[0] * x + u[1])
        gradient = np.einsum("in,n->i", design, shares * (p - targets))
        hessian = np.einsum("in,jn->ij", design * (shares * p * (1 - p)), design)
        step, length = np.linalg.solve(hessian + 1e-12 * np.eye(2), gradient), 1.0
        if gradient @ step < 1e-14:
            break
        while not (lower := loss(u - length * step)) < lowest and length > SHORTEST_STEP:
            length /= 2
        u, lowest = u - length * step, lower
    return u
