"""Chooses the rows whose span a model on a budget is restricted to.

It is forward selection for kernel ridge regression, among random candidates and on a sample of
the rows (Smola and Bartlett, "Sparse greedy Gaussian process regression", 2001). So landmarks go
where they explain the target, and not merely where rows are dense.
"""

from typing import NamedTuple

import numpy as np

from widemargin.core.arrays import EPS, Floats, Indices
from widemargin.core.threads import one_blas_thread
from widemargin.operators.sources import KernelSource
from widemargin.operators.span import Span

# The work is rows * candidates². More of either gains little accuracy.
MOST_SPARE_CANDIDATES, FEWEST_CANDIDATES = 800, 200
ROWS_PER_CANDIDATE, FEWEST_ROWS = 10, 10_000


class Budget(NamedTuple):
    size: int
    random: np.random.RandomState


class Targets(NamedTuple):
    """Each row's class, value and cost. A regression has one class, and classes the value 1."""

    codes: Indices
    n_classes: int
    values: Floats
    weights: Floats


def choose_landmarks(
    source: KernelSource, targets: Targets, C: float, budget: Budget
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
    n_rows = max(ROWS_PER_CANDIDATE * n_candidates, FEWEST_ROWS)
    rows = np.concatenate(_draw_by_class(targets, n_rows, random))
    span = Span(source, rows, np.concatenate(candidates))
    codes, weights = targets.codes[span.landmarks], targets.weights[rows]
    weights = weights * (targets.weights.sum() / weights.sum())
    sample = Targets(targets.codes[rows], targets.n_classes, targets.values[rows], weights)
    with one_blas_thread():
        picks = _forward_selection(*_normal_equations(span, sample, C), codes, budget.size)
    chosen = [np.sort(span.landmarks[picks[codes[picks] == c]]) for c in range(targets.n_classes)]
    return [own if len(own) else drawn[:1] for own, drawn in zip(chosen, candidates, strict=True)]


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


def _normal_equations(span: Span, sample: Targets, C: float) -> tuple[Floats, Floats]:
    """Z'WZ + K / C of shape (m, m), and Z'WY of shape (n_classes, m), for centred Z."""
    normal = span.normal_matrix(np.arange(span.size), sample.weights)
    means, weighted = normal[-1, :-1] / normal[-1, -1], sample.weights * sample.values
    sides = np.empty((sample.n_classes, len(means)))
    for code in range(sample.n_classes):
        own = np.flatnonzero(sample.codes == code)
        sides[code] = span.adjoint(own, weighted[own]) - weighted[own].sum() * means
    matrix = normal[:-1, :-1]
    matrix -= np.outer(means, normal[-1, :-1])
    matrix += span.gram / C
    return matrix, sides


def _forward_selection(matrix: Floats, sides: Floats, codes: Indices, size: int) -> Indices:
    """Cholesky's factorisation, pivoting on the candidate that most lowers the squared error.

    A candidate is judged on its own class's indicator, since only that class's pairs can use it.
    """
    remaining, every = matrix.diagonal().copy(), np.arange(len(codes))
    floor = np.maximum(np.sqrt(EPS) * remaining, np.finfo(np.float64).tiny)
    factor, picks = np.empty((min(size, len(codes)), len(codes))), []
    lacks_one = np.ones(len(sides), np.bool_)
    for k in range(len(factor)):
        is_open = (remaining > floor) & (lacks_one[codes] | (lacks_one.sum() < size - k))
        if not is_open.any():
            break
        gains = sides[codes, every] ** 2 / np.maximum(remaining, floor)
        pick = int(np.where(is_open, gains, -1).argmax())
        root = np.sqrt(remaining[pick])
        factor[k] = (matrix[pick] - factor[:k, pick] @ factor[:k]) / root
        sides -= np.outer(sides[:, pick] / root, factor[k])
        remaining -= factor[k] ** 2
        remaining[pick], lacks_one[codes[pick]] = 0, False
        picks.append(pick)
    return np.array(picks, np.intp)
