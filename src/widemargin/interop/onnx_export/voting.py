"""The graph's form of `prediction/voting.py` and `prediction/probabilities.py`.

f has shape (rows, n_pairs), for the pairs (0, 1), (0, 2), ..., (1, 2), ...
"""

import numpy as np

from widemargin.core.arrays import Floats, Indices
from widemargin.interop.onnx_export.graph import Tensor, joined
from widemargin.prediction.probabilities import (
    COUPLING_TOL,
    MAX_COUPLING_ITERATIONS,
    MIN_PROBABILITY,
)


def _pair_positions(n_classes: int) -> Indices:
    """At [i, j], the position of class i's share of its pair with j, in [firsts, seconds, 0]."""
    first, second = np.triu_indices(n_classes, 1)
    positions = np.full((n_classes, n_classes), 2 * len(first))
    positions[first, second] = np.arange(len(first))
    positions[second, first] = len(first) + np.arange(len(first))
    return positions


def _by_class(firsts: Tensor, seconds: Tensor, n_classes: int) -> Tensor:
    """At [row, i, j], what class i gets from its pair with j. The diagonal is 0."""
    firsts.graph.holds_per_row(n_classes**2)
    shares = joined([firsts, seconds]).op("Pad", [0, 0, 0, 1])
    return shares.take(_pair_positions(n_classes))


def votes(first_wins: Tensor, n_classes: int) -> Tensor:
    """The number of pairs that each class wins, from whether each pair's first class does."""
    wins = first_wins.as_numbers()
    return _by_class(wins, 1 - wins, n_classes).reduce(axis=2, keepdims=False)


def one_vs_rest(n_votes: Tensor, f: Tensor, n_classes: int) -> Tensor:
    """Each class's votes, plus its summed decision values mapped into (-1/3, 1/3)."""
    confidences = _by_class(f, -f, n_classes).reduce(axis=2, keepdims=False)
    return n_votes + confidences / ((confidences.op("Abs") + 1) * 3)


def sigmoid(f: Tensor, slopes: Floats | float, offsets: Floats | float) -> Tensor:
    """Platt's 1 / (1 + exp(A f + B))."""
    return ((f * slopes + offsets).op("Exp") + 1).op("Reciprocal")


def sigmoids(f: Tensor, slopes: Floats, offsets: Floats) -> Tensor:
    """The same, kept away from 0 and 1 as our own SVMs keep it."""
    return sigmoid(f, slopes, offsets).clip(MIN_PROBABILITY, 1 - MIN_PROBABILITY)


def probabilities(f: Tensor, slopes: Floats, offsets: Floats, n_classes: int) -> Tensor:
    """A column for each class, from the sigmoid of each pair."""
    r = sigmoids(f, slopes, offsets)
    if n_classes == 2:
        return joined([r, 1 - r])
    own, others = _by_class(r, 1 - r, n_classes), _by_class(1 - r, r, n_classes)
    Q = others.reduce("SumSquare", axis=2) * np.eye(n_classes) - own * others
    return _coupled(Q, f.take([0]) * 0 + np.full(n_classes, 1 / n_classes), n_classes)


def _coupled(Q: Tensor, start: Tensor, n_classes: int) -> Tensor:
    """Minimise p'Qp with sum(p) = 1, by the same steps as the model, so as to stop where it does.

    Q has shape (rows, n_classes, n_classes). A row that has converged takes no more steps.
    """
    graph = Q.graph

    def step(k: Tensor, p: Tensor, Qp: Tensor) -> tuple[None, list[Tensor]]:
        couplings, column = Q.take(k), k.op("Unsqueeze", [0])
        change = ((p * Qp).reduce() - Qp.take(column)) / couplings.take(column)
        p = p + change * k.as_numbers().equals(np.arange(n_classes)).as_numbers()
        return None, [p / (change + 1), (Qp + change * couplings) / (change + 1)]

    def sweep(trip: Tensor, p: Tensor) -> tuple[Tensor, list[Tensor]]:
        Qp = (Q * p.op("Unsqueeze", [1])).reduce(axis=2, keepdims=False)
        violations = (Qp - (p * Qp).reduce()).op("Abs").reduce("Max")
        is_active = violations >= COUPLING_TOL / n_classes
        swept, _ = graph.loop(n_classes, [p, Qp], step)
        go_on = is_active.as_numbers().op("ReduceSum", keepdims=0) > 0
        return go_on, [p.replaced(is_active, swept)]

    return graph.loop(max(MAX_COUPLING_ITERATIONS, n_classes), [start], sweep)[0]
