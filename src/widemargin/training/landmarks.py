"""Chooses the rows whose span a model on a budget is restricted to.

It is forward selection for kernel ridge regression, among random candidates and on a sample of
the rows (Smola and Bartlett, "Sparse greedy Gaussian process regression", 2001). So landmarks go
where they explain the target, and not merely where rows are dense.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from widemargin.core.arrays import EPS, Floats, Indices
from widemargin.core.threads import one_blas_thread
from widemargin.operators.sources import KernelSource
from widemargin.operators.span import Span
from widemargin.solvers.stopping import Stopping

# The work is rows * candidates². More of either gains little accuracy.
MOST_SPARE_CANDIDATES, FEWEST_CANDIDATES = 800, 200
ROWS_PER_CANDIDATE, FEWEST_ROWS = 10, 10_000
# A direction does not matter if it cannot change f by this share of its scale.
NEGLIGIBLE_CHANGE = 0.1


class Budget(NamedTuple):
    size: int
    random: np.random.RandomState


class Targets(NamedTuple):
    """Each row's class, value and weight, and the C by which a weight becomes a cost.

    A regression has one class, and classes the value 1. `spread` is the scale of f.
    """

    codes: Indices
    n_classes: int
    values: Floats
    weights: Floats
    C: float
    spread: float = 1.0

    @property
    def negligible_residual(self) -> float:
        """Along a direction in which the rows' mean square is r, f can change by C W r at most.

        W is the total weight.
        """
        return NEGLIGIBLE_CHANGE * self.spread / (self.C * float(self.weights.sum()))


def choose_landmarks(
    source: KernelSource, targets: Targets, budget: Budget, stopping: Stopping
) -> list[Indices]:
    """For each class at least one row, and at most `budget.size` in all."""
    if budget.size < targets.n_classes:
        raise ValueError(
            f"budget={budget.size} is too small: each of {targets.n_classes} classes needs a "
            "support vector. Raise it."
        )
    random = np.random.default_rng(budget.random.randint(2**31))
    n_candidates = max(budget.size + min(budget.size, MOST_SPARE_CANDIDATES), FEWEST_CANDIDATES)
    candidates = _draw_by_class(targets, n_candidates, random)
    rows = np.concatenate(
        _draw_by_class(targets, max(ROWS_PER_CANDIDATE * n_candidates, FEWEST_ROWS), random)
    )
    picks = np.empty(0, np.intp)
    if not stopping.is_out_of_time():
        limits = targets.negligible_residual, stopping.is_out_of_time
        span = Span(source, rows, np.concatenate(candidates), *limits)
        with one_blas_thread():
            picks = span.landmarks[_Selection(span, rows, targets, budget.size).run(stopping)]
    chosen = [np.sort(picks[targets.codes[picks] == code]) for code in range(targets.n_classes)]
    chosen = [own if len(own) else drawn[:1] for own, drawn in zip(chosen, candidates, strict=True)]
    if targets.n_classes <= 2 or stopping.is_out_of_time():
        return chosen
    return _topped_up(chosen, candidates, budget.size)


def _topped_up(chosen: list[Indices], candidates: list[Indices], size: int) -> list[Indices]:
    """Spend what is left of the budget on more candidates, for the classes that have fewest.

    Selection ends when all classes' landmarks together span the rest. But a pair has only those of
    its own two classes.
    """
    spare = [list(np.setdiff1d(drawn, own)) for own, drawn in zip(chosen, candidates, strict=True)]
    rows = [list(own) for own in chosen]
    for _ in range(min(size - sum(map(len, rows)), sum(map(len, spare)))):
        code = min((code for code, left in enumerate(spare) if left), key=lambda c: len(rows[c]))
        rows[code].append(spare[code].pop())
    return [np.sort(own) for own in rows]


def _draw_by_class(targets: Targets, size: int, random: np.random.Generator) -> list[Indices]:
    """For each class, random rows of some weight: at least one, and else in proportion to it."""
    totals = np.bincount(targets.codes, targets.weights, targets.n_classes)
    if not totals.all():
        raise ValueError("With a budget, every class needs some weight. Drop the others' rows.")
    counts, drawn = np.ceil(size * totals / totals.sum()).astype(np.intp), []
    for code, count in enumerate(counts):
        rows = np.flatnonzero((targets.codes == code) & (targets.weights > 0))
        drawn.append(np.sort(random.choice(rows, min(count, len(rows)), replace=False)))
    return drawn


def _normal_equations(span: Span, rows: Indices, targets: Targets) -> tuple[Floats, Floats]:
    """Z'WZ + gram / C of shape (m, m), and Z'WY of shape (n_classes, m), for centred Z.

    The sample of `rows` carries the weight of all.
    """
    weights = targets.weights[rows] * (targets.weights.sum() / targets.weights[rows].sum())
    normal = span.normal_matrix(np.arange(span.size), weights)
    means, weighted = normal[-1, :-1] / normal[-1, -1], weights * targets.values[rows]
    sides, codes = np.empty((targets.n_classes, len(means))), targets.codes[rows]
    for code in range(targets.n_classes):
        own = np.flatnonzero(codes == code)
        sides[code] = span.adjoint(own, weighted[own]) - weighted[own].sum() * means
    matrix = normal[:-1, :-1]
    matrix -= np.outer(means, normal[-1, :-1])
    matrix += span.gram / targets.C
    return matrix, sides


class _Selection:
    """Cholesky's factorisation, pivoting on the candidate that most lowers the squared error.

    A candidate is judged on its own class's indicator, since only that class's pairs can use it.
    """

    def __init__(self, span: Span, rows: Indices, targets: Targets, size: int) -> None:
        self._matrix, self._sides = _normal_equations(span, rows, targets)
        self._coordinates, self._size = span.coordinates, size
        codes, m = targets.codes[span.landmarks], len(span.gram)
        self._codes, self._lacks_one = codes[:m], np.ones(targets.n_classes, np.bool_)
        self._picks = list(range(m, len(codes)))  # the span's anchor, if it has one
        self._lacks_one[codes[m:]] = False

    def run(self, stopping: Stopping) -> Indices:
        """Positions among the span's landmarks.

        The factorisation can follow a candidate through half of its digits. In an orthonormal basis
        the picks can then be projected out of the other candidates, and it goes on afresh.
        """
        if (vectors := self._coordinates) is None:
            self._pivot(self._matrix, self._sides, stopping)
        while vectors is not None and len(self._picks) < self._size:
            matrix = vectors.T @ self._matrix @ vectors
            new, factor = self._pivot(matrix, self._sides @ vectors, stopping)
            if not new:
                break
            vectors = vectors - vectors[:, new] @ solve_triangular(factor[:, new], factor)
            vectors[:, new] = 0
        return np.array(self._picks, np.intp)

    def _pivot(self, matrix: Floats, sides: Floats, stopping: Stopping) -> tuple[list[int], Floats]:
        """Add picks while any can be told from rounding. Return those, and the factor's rows."""
        codes, lacks_one, first = self._codes, self._lacks_one, len(self._picks)
        remaining, every = matrix.diagonal().copy(), np.arange(len(codes))
        floor = np.maximum(np.sqrt(EPS) * remaining, np.finfo(np.float64).tiny)
        factor = np.empty((min(self._size - first, len(codes)), len(codes)))
        for k in range(len(factor)):
            has_spare_place = lacks_one.sum() < self._size - len(self._picks)
            is_open = (remaining > floor) & (lacks_one[codes] | has_spare_place)
            if not is_open.any() or stopping.is_out_of_time():
                break
            gains = sides[codes, every] ** 2 / np.where(is_open, remaining, np.inf)
            pick = int(np.where(is_open, gains, -1).argmax())
            root = np.sqrt(remaining[pick])
            factor[k] = (matrix[pick] - factor[:k, pick] @ factor[:k]) / root
            sides -= np.outer(sides[:, pick] / root, factor[k])
            remaining -= factor[k] ** 2
            remaining[pick], lacks_one[codes[pick]] = 0, False
            self._picks.append(pick)
        return self._picks[first:], factor[: len(self._picks) - first]
