"""Crammer and Singer's multiclass loss, which trains all classes in one problem.

    loss(f) = sum(cost * (max over k of (f_k + [k != y]) - f_y)),    dual_term(a) = sum(a_y)

See their "On the algorithmic implementation of multiclass kernel-based vector machines", JMLR 2,
2001. f and a are laid out as (n_samples, n_classes). For a sample of class y, the augmented score
of class k is f_k + [k != y]: its decision value plus the margin that y must beat it by.

A sample's multipliers sum to 0, and have the upper bounds cost for a_y and 0 for the others. So
their distances from those bounds lie on a simplex. One below its bound is called free.
`loss.py` says what each public function must do, and releases what they take from the arena.
"""

from contextlib import nullcontext
from typing import NamedTuple

import numpy as np

from widemargin.core.arena import new_floats, new_indices, new_range, new_zeros
from widemargin.core.arrays import Floats, Floats2D, Indices, Mask
from widemargin.core.jit import callback, inlined, subroutine
from widemargin.core.simd import element, put
from widemargin.core.threads import one_blas_thread
from widemargin.data.design import DesignMatrix, add_row, row_dot
from widemargin.data.rows import Rows
from widemargin.data.triangles import clear_triangle, new_triangle
from widemargin.solvers.linear.problem import (
    CoordinatePass,
    LinearProblem,
    Loss,
    Smoothing,
    add_weighted_gram,
)

# No BLAS starts threads for a matrix this small, and limiting them would take longer than its work.
MOST_UNTHREADED_CLASSES = 16


class SimplexWorkspace(NamedTuple):
    """The subproblem of one sample, in arrays with room for an entry per class.

    They hold its active classes, and their augmented scores, multipliers and upper bounds.
    """

    classes: Indices
    scores: Floats
    a: Floats
    bounds: Floats


@subroutine
def _new_workspace(loss: Loss) -> SimplexWorkspace:
    arena, size = loss.arena, loss.n_outputs
    scores, a, bounds = new_floats(arena, size), new_floats(arena, size), new_floats(arena, size)
    return SimplexWorkspace(new_range(arena, size), scores, a, bounds)


@inlined
def _load_all_classes(work: SimplexWorkspace, loss: Loss, row: int, f: Floats, a: Floats) -> None:
    label, cost, start = loss.labels[row], loss.costs[row], row * len(work.a)
    for k in range(len(work.a)):
        work.a[k] = element(a, start + k)
        work.scores[k] = element(f, start + k) + (0.0 if k == label else 1.0)
        work.bounds[k] = cost if k == label else 0.0


@inlined
def _top_score(work: SimplexWorkspace, count: int) -> float:
    top_score = -np.inf
    for at in range(count):
        top_score = work.scores[at] if work.scores[at] > top_score else top_score
    return top_score


@inlined
def _projected_step(work: SimplexWorkspace, count: int, step: float) -> None:
    """Move the first `count` multipliers by -step * scores, and project them onto the simplex.

    The projection adds one shift to all and clips them at their bounds, so as to keep their sum.
    Michelot's method (1986) finds the shift: fix those that pass their bound, until none does. It
    starts from the shift at which the largest slack is the whole simplex, which fixes most at once.
    """
    a, bounds, top_score = work.a, work.bounds, _top_score(work, count)
    total = total_slack = largest_slack = 0.0
    for at in range(count):
        total, total_slack = total + a[at], total_slack + (bounds[at] - a[at])
        # Measuring from the top score changes only the shift, and avoids cancellation.
        a[at] += step * (top_score - work.scores[at])
        slack = bounds[at] - a[at]
        largest_slack = slack if slack > largest_slack else largest_slack
    shift, n_free = largest_slack - total_slack, count + 1
    while n_free > 1:
        missing, still_free = total, 0
        for at in range(count):
            is_free = a[at] + shift < bounds[at]
            missing -= a[at] if is_free else bounds[at]
            still_free += is_free
        if not 0 < still_free < n_free:
            break
        shift, n_free = missing / still_free, still_free
    for at in range(count):
        a[at] = bounds[at] if bounds[at] < a[at] + shift else a[at] + shift


@inlined
def _restore_zero_sum(loss: Loss, row: int, a: Floats) -> None:
    """Set a_y to minus the sum of the sample's other multipliers, which undoes rounding."""
    start, others = row * loss.n_outputs, 0.0
    put(a, start + loss.labels[row], 0.0)
    for k in range(loss.n_outputs):
        others -= element(a, start + k)
    put(a, start + loss.labels[row], min(others, loss.costs[row]))


@subroutine
def multipliers(loss: Loss, f: Floats, smoothing: Smoothing, a: Floats, curvature: Floats) -> None:
    """Write a = the projection of centre - (cost / width) scores, and the curvature.

    That is cost / width for a sample's free classes if it has two or more, and 0 elsewhere.
    """
    work, n_classes = _new_workspace(loss), loss.n_outputs
    for row in range(len(loss.costs)):
        step, start, n_free = loss.costs[row] / smoothing.width, row * n_classes, 0
        _load_all_classes(work, loss, row, f, smoothing.centre)
        _projected_step(work, n_classes, step)
        for k in range(n_classes):
            put(a, start + k, work.a[k])
            n_free += work.a[k] < work.bounds[k]
        of_free = step if n_free > 1 else 0.0
        for k in range(n_classes):
            put(curvature, start + k, of_free if work.a[k] < work.bounds[k] else 0.0)
        _restore_zero_sum(loss, row, a)


@subroutine
def sample_terms(loss: Loss, f: Floats, a: Floats, losses: Floats, dual_terms: Floats) -> None:
    n_classes, labels = loss.n_outputs, loss.labels
    for row in range(len(labels)):
        start, top_score = row * n_classes, -np.inf
        for k in range(n_classes):
            top_score = max(top_score, element(f, start + k) + (k != labels[row]))
        losses[row] = loss.costs[row] * (top_score - f[start + labels[row]])
        dual_terms[row] = a[start + labels[row]]


@subroutine
def make_zero_sum(loss: Loss, a: Floats) -> None:
    """Scale the samples of each class, by factors that make the sum of every output vanish."""
    n_classes, labels = loss.n_outputs, loss.labels
    sums, factors = new_zeros(loss.arena, n_classes * n_classes), new_floats(loss.arena, n_classes)
    for row in range(len(labels)):
        for k in range(n_classes):
            sums[k * n_classes + labels[row]] += a[row * n_classes + k]
    _balancing_factors(sums, factors)
    for row in range(len(labels)):
        for k in range(n_classes):
            a[row * n_classes + k] *= factors[labels[row]]


@callback
def _balancing_factors(sums_by_label: Floats, factors: Floats) -> None:
    """Write the null vector of the (n_outputs, n_labels) sums that is nearest to all ones.

    It is divided by its largest entry, to keep the bounds. It is 0 if an entry would be negative.
    """
    factors[:] = 0
    if not np.isfinite(sums_by_label).all():
        return
    with one_blas_thread() if len(factors) > MOST_UNTHREADED_CLASSES else nullcontext():
        _, singular_values, vectors = np.linalg.svd(sums_by_label.reshape(len(factors), -1))
        basis = vectors[singular_values <= 1e-13 * singular_values[0]]
        nearest = basis.sum(axis=1) @ basis
    if nearest.any() and nearest.min() >= -1e-12:
        factors[:] = np.maximum(nearest, 0) / nearest.max()


@subroutine
def add_hessian_change(problem: LinearProblem, new: Floats, old: Floats, upper: Floats2D) -> None:
    """A sample with m free classes adds curvature / m along e_i - e_j, for each pair of them."""
    arena, n_classes, n_samples = problem.arena, problem.loss.n_outputs, problem.design.n_samples
    new, old = _per_pair(problem.loss, new), _per_pair(problem.loss, old)
    with_i, samples = new_indices(arena, n_samples), new_indices(arena, n_samples)
    weights, gram = new_floats(arena, n_samples), new_triangle(arena, problem.design.n_columns)
    for i in range(n_classes):
        n_with_i = 0
        for row in range(n_samples):
            put(with_i, n_with_i, row)
            n_with_i += element(new, row * n_classes + i) + element(old, row * n_classes + i) > 0
        for j in range(i + 1, n_classes):
            count = 0
            for row in with_i[:n_with_i]:
                at = row * n_classes
                change = min(new[at + i], new[at + j]) - min(old[at + i], old[at + j])
                samples[count], weights[count] = row, change
                count += change != 0
            if count:
                clear_triangle(gram)
                add_weighted_gram(problem, samples[:count], weights[:count], gram)
                _add_pair_blocks(gram, problem.design.n_columns, i, j, upper)


@subroutine
def _per_pair(loss: Loss, curvature: Floats) -> Floats:
    """Return the curvature over each sample's number of free classes."""
    shares, n_classes = new_floats(loss.arena, len(curvature)), loss.n_outputs
    for start in range(0, len(curvature), n_classes):
        n_free = 0
        for at in range(start, start + n_classes):
            n_free += element(curvature, at) > 0
        share = 1 / max(n_free, 1)
        for at in range(start, start + n_classes):
            put(shares, at, element(curvature, at) * share)
    return shares


@subroutine
def _add_pair_blocks(gram: Floats2D, size: int, i: int, j: int, upper: Floats2D) -> None:
    """Add `gram` to the blocks (i, i) and (j, j), and subtract it from (i, j), where i < j."""
    i, j = i * size, j * size
    for line in range(size):
        for column in range(line, size):
            value = gram[line, column]
            upper[i + line, i + column] += value
            upper[j + line, j + column] += value
            upper[i + line, j + column] -= value
            upper[i + column, j + line] = upper[i + line, j + column]


@subroutine
def hessian_times(loss: Loss, curvature: Floats, f_change: Floats) -> None:
    """Centre each sample's change over its free classes, and scale it by the curvature."""
    for start in range(0, len(curvature), loss.n_outputs):
        total, n_free = 0.0, 0
        for at in range(start, start + loss.n_outputs):
            total += element(f_change, at) if element(curvature, at) > 0 else 0.0
            n_free += element(curvature, at) > 0
        mean = total / max(n_free, 1)
        for at in range(start, start + loss.n_outputs):
            put(f_change, at, element(curvature, at) * (element(f_change, at) - mean))


@subroutine
def mark_active(loss: Loss, f: Floats, a: Floats, threshold: float, active: Mask) -> None:
    work = _new_workspace(loss)
    for row in range(len(loss.costs)):
        _load_all_classes(work, loss, row, f, a)
        _shrink(work, row, loss.n_outputs, threshold, active)


@subroutine
def coordinate_pass(loss: Loss, design: DesignMatrix, state: CoordinatePass) -> tuple[float, float]:
    """Maximise the dual in the active multipliers of each sample in turn, and keep u = a' Z.

    The Hessian of that subproblem is |z|^2 I, so one projected step of 1 / |z|^2 solves it.
    """
    work, rows, intercept_scaling = _new_workspace(loss), design.rows, design.intercept_scaling
    gap = squared_changes = 0.0
    for row in state.order:
        count = _load_active_classes(work, loss, rows, intercept_scaling, row, state)
        gap += _sample_gap(work, count)
        _shrink(work, row, count, state.threshold, state.active)
        curvature = design.squared_norms[row] + 1e-300  # above 0 for a row of zeros too
        _projected_step(work, count, 1 / curvature)
        for at in range(count):
            k = work.classes[at]
            change = work.a[at] - element(state.a, row * loss.n_outputs + k)
            put(state.a, row * loss.n_outputs + k, work.a[at])
            if change != 0:
                u = state.u[k * design.n_columns :]
                add_row(change, rows, row, u)
                u[rows.n_features] += intercept_scaling * change
                squared_changes += (change * curvature) ** 2
        _restore_zero_sum(loss, row, state.a)
    return gap, squared_changes


@inlined
def _load_active_classes(
    work: SimplexWorkspace,
    loss: Loss,
    rows: Rows,
    intercept_scaling: float,
    row: int,
    state: CoordinatePass,
) -> int:
    """Load a sample's active classes into the workspace, and return how many there are."""
    label, start, count = loss.labels[row], row * loss.n_outputs, 0
    for k in range(loss.n_outputs):
        put(work.classes, count, k)
        count += state.active[np.uintp(start + k)]
    for at in range(count):
        k = work.classes[at]
        u = state.u[k * (rows.n_features + 1) :]
        f = row_dot(rows, row, u) + intercept_scaling * element(u, rows.n_features)
        work.a[at] = element(state.a, start + k)
        work.scores[at] = f + (0.0 if k == label else 1.0)
        work.bounds[at] = loss.costs[row] if k == label else 0.0
    return count


@inlined
def _sample_gap(work: SimplexWorkspace, count: int) -> float:
    top_score, gap = _top_score(work, count), 0.0
    for at in range(count):
        gap += (work.bounds[at] - work.a[at]) * (top_score - work.scores[at])
    return gap


@inlined
def _shrink(work: SimplexWorkspace, row: int, count: int, threshold: float, active: Mask) -> None:
    """Keep the free classes, and those that score within `threshold` of the lowest free one.

    A sample that is left with one class is dropped: its fixed sum lets nothing move.
    """
    lowest_free, n_kept = np.inf, 0
    for at in range(count):
        is_free = work.a[at] < work.bounds[at]
        lowest_free = min(lowest_free, work.scores[at]) if is_free else lowest_free
    cutoff = lowest_free - threshold
    for at in range(count):
        n_kept += work.scores[at] >= cutoff
    for at in range(count):
        active[row * len(work.a) + work.classes[at]] = n_kept > 1 and work.scores[at] >= cutoff
