"""Class probabilities from one-vs-one decision values, as LIBSVM computes them.

Platt's sigmoid gives r_ij = P(class i | class i or j) for each pair. Pairwise coupling then finds
the distribution over all classes that agrees best with those. A label needs only its sigmoid.
"""

import numpy as np
from scipy.special import expit

from widemargin.core.arrays import Floats, Floats2D
from widemargin.core.blas import dot
from widemargin.core.jit import compiled, inlined
from widemargin.core.threads import for_ranges

# These three are LIBSVM's, so that a model gives the same probabilities in both libraries.
MIN_PROBABILITY = 1e-7
COUPLING_TOL = 0.005
MAX_COUPLING_ITERATIONS = 100
# The cost of one pair's sigmoid and its part in the coupling, in SIMD multiply-adds.
PAIR_WORK = 400


def probabilities(
    f: Floats, slopes: Floats, offsets: Floats, classes: int, threads: int = 1
) -> Floats:
    """Return the class probabilities, of shape (n_samples, n_classes).

    `f` has shape (n_samples, n_pairs), and is positive for class i of the pair (i, j).
    `slopes` and `offsets` are Platt's A and B for each pair: r_ij = 1 / (1 + exp(A f + B)).
    """
    p = np.full((len(f), classes), 1 / classes)

    def fill_rows(first: int, last: int) -> None:
        pairwise = sigmoids(f[first:last], slopes, offsets)
        if classes == 2:
            p[first:last, :1], p[first:last, 1:] = pairwise, 1 - pairwise
        else:
            _couple(pairwise, p[first:last], np.empty((classes, classes)), np.empty(classes))

    for_ranges(fill_rows, len(f), PAIR_WORK * f.shape[1], threads)
    return p


def one_vs_rest_probabilities(f: Floats, slopes: Floats, offsets: Floats) -> Floats:
    """Each class's sigmoid as a share of all. Two classes have the one column of the second."""
    r = sigmoids(f, slopes, offsets)
    return np.hstack([1 - r, r]) if r.shape[1] == 1 else r / r.sum(axis=1, keepdims=True)


def sigmoids(f: Floats, slopes: Floats, offsets: Floats) -> Floats:
    """1 / (1 + exp(A f + B)) for each column of f, kept away from 0 and 1."""
    r = np.multiply(f, -slopes, order="C")
    r -= offsets
    expit(r, out=r)
    np.maximum(r, MIN_PROBABILITY, out=r)
    return np.asarray(np.minimum(r, 1 - MIN_PROBABILITY, out=r))


@compiled
def _couple(pairwise: Floats2D, probabilities: Floats2D, Q: Floats2D, Qp: Floats) -> None:
    """Improve each row p of `probabilities` in place, by pairwise coupling.

    It minimises p'Qp = sum over pairs of (r_ji p_i - r_ij p_j)^2 subject to sum(p) = 1, one
    coordinate at a time, until every (Qp)_k is near p'Qp. `Q` and `Qp` are work arrays.
    This is the second method of Wu, Lin and Weng, "Probability estimates for multi-class
    classification by pairwise coupling", JMLR 5, 2004.
    """
    n_classes = len(Q)
    for row in range(len(pairwise)):
        p = probabilities[row]
        _fill_coupling_matrix(pairwise[row], Q)
        for _ in range(max(MAX_COUPLING_ITERATIONS, n_classes)):
            pQp = _quadratic_form(Q, p, Qp)
            violation = 0.0
            for k in range(n_classes):
                violation = max(violation, abs(Qp[k] - pQp))
            if violation < COUPLING_TOL / n_classes:
                break
            for k in range(n_classes):
                # Step in p[k], then divide p by its new sum, 1 + step.
                step = (pQp - Qp[k]) / Q[k, k]
                pQp = (pQp + step * (step * Q[k, k] + 2 * Qp[k])) / (1 + step) ** 2
                p[k] += step
                shrink, couplings = 1 / (1 + step), Q[k]
                for other in range(n_classes):
                    Qp[other] = (Qp[other] + step * couplings[other]) * shrink
                    p[other] *= shrink


@inlined
def _fill_coupling_matrix(pairwise: Floats, Q: Floats) -> None:
    """Set Q_ii = sum_j r_ji^2 and Q_ij = -r_ij r_ji from one row's r_ij, where r_ji = 1 - r_ij."""
    pair = 0
    for i in range(len(Q)):
        Q[i, i] = 0
    for i in range(len(Q)):
        for j in range(i + 1, len(Q)):
            r = pairwise[pair]
            Q[i, i] += (1 - r) * (1 - r)
            Q[j, j] += r * r
            Q[i, j] = Q[j, i] = -r * (1 - r)
            pair += 1


@inlined
def _quadratic_form(Q: Floats, p: Floats, Qp: Floats) -> float:
    """Set Qp = Q @ p, and return p'Qp."""
    pQp = 0.0
    for i in range(len(Q)):
        Qp[i] = dot(Q[i], 0, p, 0, len(p))
        pQp += p[i] * Qp[i]
    return pQp
