"""Probabilities from decision values: a sigmoid for each class pair, and their coupling."""

import numpy as np
from scipy.special import expit

from widemargin.core.arrays import Floats
from widemargin.core.jit import compiled, inlined

# These three are LIBSVM's, so that a model gives the same probabilities there and here.
LEAST_PROBABILITY, COUPLING_TOL, MOST_COUPLING_STEPS = 1e-7, 0.005, 100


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
