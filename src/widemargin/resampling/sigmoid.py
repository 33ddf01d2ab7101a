"""Probabilities from decision values: a sigmoid for each class pair, and their coupling."""

import numpy as np
from scipy.special import expit

from widemargin.core.arrays import Floats, Mask
from widemargin.core.jit import compiled, inlined

MOST_NEWTON_STEPS, SHORTEST_STEP = 100, 1e-10
# These three are LIBSVM's, so that a model gives the same probabilities there and here.
LEAST_PROBABILITY, COUPLING_TOL, MOST_COUPLING_STEPS = 1e-7, 0.005, 100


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


def probabilities(f: Floats, slopes: Floats, offsets: Floats, classes: int) -> Floats:
    """A column per class, from a column of f per pair (i, j) that is positive for class i."""
    wins = np.clip(expit(-(slopes * f + offsets)), LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    if classes == 2:
        return np.hstack([wins, 1 - wins])
    p = np.full((len(f), classes), 1 / classes)
    _couple(np.ascontiguousarray(wins), p, np.empty((classes, classes)), np.empty(classes))
    return p


@compiled
def _couple(wins: Floats, probabilities: Floats, Q: Floats, Qp: Floats) -> None:
    """min p'Qp = sum over pairs of (r_ji p_i - r_ij p_j)^2, with sum(p) = 1, by coordinate steps.

    Wu, Lin and Weng, "Probability estimates for multi-class classification", JMLR 5, 2004.
    """
    classes = len(Q)
    for row in range(len(wins)):
        p = probabilities[row]
        _fill_form(wins[row], Q)
        for _ in range(max(MOST_COUPLING_STEPS, classes)):
            value, worst = _evaluate_form(Q, p, Qp), 0.0
            for k in range(classes):
                worst = max(worst, abs(Qp[k] - value))
            if worst < COUPLING_TOL / classes:
                break
            for k in range(classes):
                move = (value - Qp[k]) / Q[k, k]
                value = (value + move * (move * Q[k, k] + 2 * Qp[k])) / (1 + move) ** 2
                p[k] += move
                for other in range(classes):
                    Qp[other] = (Qp[other] + move * Q[k, other]) / (1 + move)
                    p[other] /= 1 + move


@inlined
def _fill_form(wins: Floats, Q: Floats) -> None:
    pair = 0
    for i in range(len(Q)):
        Q[i, i] = 0
    for i in range(len(Q)):
        for j in range(i + 1, len(Q)):
            r, pair = wins[pair], pair + 1
            Q[i, i] += (1 - r) * (1 - r)
            Q[j, j] += r * r
            Q[i, j] = Q[j, i] = -r * (1 - r)


@inlined
def _evaluate_form(Q: Floats, p: Floats, Qp: Floats) -> float:
    value = 0.0
    for i in range(len(Q)):
        Qp[i] = 0
        for j in range(len(Q)):
            Qp[i] += Q[i, j] * p[j]
        value += p[i] * Qp[i]
    return value
