"""Crammer and Singer's multiclass loss, which trains all classes in one problem.

See their "On the algorithmic implementation of multiclass kernel-based vector machines", JMLR 2,
2001. The decision values f and the multipliers a have the shape (n_classes, n_samples). For a
sample of class y, the augmented score of class k is f_k + [k != y]: its decision value plus the
margin that y must beat it by.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import scipy.linalg

from widemargin.core.arrays import (
    Floats,
    Floats2D,
    Indices,
    Mask,
)
from widemargin.core.jit import compiled, inlined
from widemargin.data.design import DesignMatrix, add_row, row_dot
from widemargin.data.rows import DoubleRows, Rows
from widemargin.solvers.linear.problem import CoordinatePass, Loss, Smoothing


class SimplexWorkspace(NamedTuple):
    """What the compiled code needs, since it cannot allocate.

    `labels` and `costs` have an entry per sample. The others have room for one per class, and hold
    the subproblem of one sample: its active classes, their augmented scores and their multipliers.
    """

    labels: Indices
    costs: Floats
    classes: Indices
    scores: Floats
    a: Floats


class CrammerSingerLoss(Loss):
    """loss(f) = sum(cost * (max over k of (f_k + [k != y]) - f_y)), and dual_term(a) = sum(a_y).

    A sample's multipliers sum to 0, and have the upper bounds cost for a_y and 0 for the others.
    So their distances from those bounds lie on a simplex. One below its bound is called free.
    """

    def __init__(self, labels: Indices, costs: Floats, n_classes: int) -> None:
        self.costs = costs
        self.n_outputs = n_classes
        self._true_class = labels, np.arange(len(labels))  # an index into f or a
        classes = np.empty(n_classes, np.intp)
        self._workspace = SimplexWorkspace(labels, costs, classes, *np.empty((2, n_classes)))

    def multipliers(self, f: Floats, smoothing: Smoothing) -> tuple[Floats, Floats]:
        a, curvature = np.empty(f.shape), np.empty(f.shape)
        _multipliers(self._workspace, f, smoothing.centre, smoothing.width, a, curvature)
        return a, curvature

    def _augmented_scores(self, f: Floats) -> Floats:
        scores = f + 1
        scores[self._true_class] = f[self._true_class]
        return scores

    def objective_terms(self, f: Floats, a: Floats) -> tuple[float, float]:
        slacks = self._augmented_scores(f).max(axis=0) - f[self._true_class]
        return float(self.costs @ slacks), float(a[self._true_class].sum())

    def with_zero_sum(self, a: Floats) -> Floats:
        """Scale the samples of each class, by the factors nearest to 1 that make all sums vanish.

        The factors are then divided by the largest, to keep the bounds. Failing that, a = 0.
        """
        labels = self._workspace.labels
        sums_by_label = np.array([np.bincount(labels, output, self.n_outputs) for output in a])
        basis = scipy.linalg.null_space(sums_by_label, rcond=1e-13)
        factors = basis @ basis.sum(axis=0)
        if not factors.any() or factors.min() < -1e-12:
            return np.zeros(a.shape)
        return np.asarray(a * (np.maximum(factors, 0) / factors.max())[labels])

    def coordinate_pass(self, design: DesignMatrix, state: CoordinatePass) -> tuple[float, float]:
        return _coordinate_pass(
            self._workspace, design.rows, design.intercept_scaling, design.squared_norms, state
        )

    def active_mask(self, f: Floats, a: Floats, threshold: float) -> Mask:
        """Keep the free classes, and those that score within `threshold` of the lowest free one.

        A sample that is left with one class is dropped: its fixed sum lets nothing move.
        """
        scores = self._augmented_scores(f)
        free = a < 0
        free[self._true_class] = a[self._true_class] < self.costs
        lowest_free = np.where(free, scores, np.inf).min(axis=0)
        active: Mask = free | (scores >= lowest_free - threshold)
        return np.asarray(active & (active.sum(axis=0) > 1))

    def hessian(self, design: DesignMatrix, curvature: Floats) -> Floats:
        """Return the generalised Hessian, as a block for each two classes.

        A sample with m free classes adds curvature / m along e_i - e_j, for each pair of them.
        """
        free = curvature > 0
        blocks = np.zeros((self.n_outputs, design.n_columns, self.n_outputs, design.n_columns))
        per_pair = curvature / np.maximum(free.sum(axis=0), 1)
        for i, j in combinations(range(self.n_outputs), 2):
            if (weights := per_pair[i] * free[j]).any():
                gram = design.gram(weights)
                blocks[i, :, j] = blocks[j, :, i] = -gram
                blocks[i, :, i] += gram
                blocks[j, :, j] += gram
        return blocks.reshape(self.n_outputs * design.n_columns, -1)

    def hessian_times(self, curvature: Floats, f_change: Floats) -> Floats:
        """Centre each sample's change over its free classes, and scale it by the curvature."""
        free = curvature > 0
        mean = (f_change * free).sum(axis=0) / np.maximum(free.sum(axis=0), 1)
        return np.asarray(curvature * (f_change - mean))


@inlined
def _upper_bound(work: SimplexWorkspace, row: int, at: int) -> float:
    """Return the bound on work.a[at]: the cost for the sample's own class, and else 0."""
    return float(work.costs[row]) if work.classes[at] == work.labels[row] else 0.0


@inlined
def _projected_step(work: SimplexWorkspace, row: int, count: int, step: float) -> None:
    """Move the first `count` multipliers by -step * scores, and project them onto the simplex.

    The projection adds one shift to all and clips them at their bounds, so as to keep their sum.
    Michelot's method (1986) finds the shift: fix those that pass their bound, until none does.
    """
    a = work.a
    total, top_score = 0.0, -np.inf
    for at in range(count):
        total += a[at]
        top_score = max(top_score, work.scores[at])
    # Measuring from the top score changes only the shift, and avoids cancellation.
    for at in range(count):
        a[at] += step * (top_score - work.scores[at])
    shift, n_free = -np.inf, count + 1
    while True:
        missing, still_free = total, 0
        for at in range(count):
            is_free = a[at] + shift < _upper_bound(work, row, at)
            missing -= a[at] if is_free else _upper_bound(work, row, at)
            still_free += is_free
        if not 0 < still_free < n_free:
            break
        shift, n_free = missing / still_free, still_free
    for at in range(count):
        a[at] = min(a[at] + shift, _upper_bound(work, row, at))


@inlined
def _restore_zero_sum(work: SimplexWorkspace, row: int, a: Floats) -> None:
    """Set a_y to minus the sum of the sample's other multipliers, which undoes rounding."""
    label, others = work.labels[row], 0.0
    for k in range(len(a)):
        others -= a[k, row] if k != label else 0.0
    a[label, row] = min(others, work.costs[row])


@compiled
def _multipliers(
    work: SimplexWorkspace,
    f: Floats2D,
    centre: Floats2D,
    width: float,
    a: Floats2D,
    curvature: Floats2D,
) -> None:
    """Write a = the projection of centre - (cost / width) scores, and the curvature.

    That is cost / width for a sample's free classes if it has two or more, and 0 elsewhere.
    """
    n_classes = len(f)
    for row in range(f.shape[1]):
        step = work.costs[row] / width
        for k in range(n_classes):
            work.classes[k] = k
            work.a[k] = centre[k, row]
            work.scores[k] = f[k, row] + (k != work.labels[row])
        _projected_step(work, row, n_classes, step)
        n_free = 0
        for k in range(n_classes):
            a[k, row] = work.a[k]
            n_free += work.a[k] < _upper_bound(work, row, k)
        for k in range(n_classes):
            curvature[k, row] = step * (n_free > 1 and work.a[k] < _upper_bound(work, row, k))
        _restore_zero_sum(work, row, a)


@compiled
def _coordinate_pass(
    work: SimplexWorkspace,
    rows: DoubleRows,
    intercept_scaling: float,
    squared_norms: Floats,
    state: CoordinatePass,
) -> tuple[float, float]:
    """Maximise the dual in the active multipliers of each sample in turn, and keep u = a Z.

    The Hessian of that subproblem is |z|^2 I, so one projected step of 1 / |z|^2 solves it.
    """
    gap = squared_changes = 0.0
    for row in state.order:
        count = _gather_active(work, rows, intercept_scaling, row, state)
        gap += _shrink_and_measure_gap(work, row, count, state)
        curvature = squared_norms[row] + 1e-300  # above 0 for a row of zeros too
        _projected_step(work, row, count, 1 / curvature)
        for at in range(count):
            k = work.classes[at]
            change = work.a[at] - state.a[k, row]
            state.a[k, row] = work.a[at]
            if change != 0:
                add_row(change, rows, row, state.u[k])
                state.u[k, rows.n_features] += intercept_scaling * change
                squared_changes += (change * curvature) ** 2
        _restore_zero_sum(work, row, state.a)
    return gap, squared_changes


@inlined
def _gather_active(
    work: SimplexWorkspace, rows: Rows, intercept_scaling: float, row: int, state: CoordinatePass
) -> int:
    """Load a sample's active classes into the workspace, and return how many there are."""
    count = 0
    for k in range(len(state.u)):
        if state.active[k, row]:
            f = row_dot(rows, row, state.u[k]) + intercept_scaling * state.u[k, rows.n_features]
            work.classes[count] = k
            work.a[count] = state.a[k, row]
            work.scores[count] = f + (k != work.labels[row])
            count += 1
    return count


@inlined
def _shrink_and_measure_gap(
    work: SimplexWorkspace, row: int, count: int, state: CoordinatePass
) -> float:
    """Shrink the classes that score well under every free one, and return the sample's gap."""
    top_score, lowest_free = -np.inf, np.inf
    for at in range(count):
        top_score = max(top_score, work.scores[at])
        is_free = work.a[at] < _upper_bound(work, row, at)
        lowest_free = min(lowest_free, work.scores[at]) if is_free else lowest_free
    cutoff = lowest_free - state.threshold
    gap, n_kept = 0.0, 0
    for at in range(count):
        gap += (_upper_bound(work, row, at) - work.a[at]) * (top_score - work.scores[at])
        n_kept += work.scores[at] >= cutoff
    for at in range(count):
        state.active[work.classes[at], row] = n_kept > 1 and work.scores[at] >= cutoff
    return gap
