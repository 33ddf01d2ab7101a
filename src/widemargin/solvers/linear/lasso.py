"""Minimises a quadratic model plus an L1 penalty: the subproblem of a proximal Newton step.

Coordinate descent does it on well-scaled data, with Anderson's extrapolation (Bertrand and Massias,
"Anderson acceleration of coordinate descent", 2021). Once that has cost as much as the active-set
method of the kernel SVMs would, that method solves it exactly.
"""

import math
from typing import NamedTuple

import numpy as np

from widemargin.core.arena import (
    Arena,
    copy_into,
    fill,
    mark,
    new_array,
    new_copy,
    new_floats,
    new_scattered_order,
    new_zeros,
    release,
)
from widemargin.core.arrays import Floats, Floats2D, Indices
from widemargin.core.blas import add_scaled, dot
from widemargin.core.jit import subroutine
from widemargin.data.design import add_row, row_dot
from widemargin.data.rows import DoubleRows
from widemargin.data.triangles import clear_triangle, new_triangle
from widemargin.solvers.linear.cholesky import cholesky_solve
from widemargin.solvers.linear.problem import SolveContext, count_entries
from widemargin.solvers.qp.newton import newton_steps
from widemargin.solvers.qp.problem import Variables
from widemargin.solvers.stopping import NO_STEP_LIMIT

# An extrapolation combines the results of this many passes.
EXTRAPOLATED_PASSES = 5


class QuadraticModel(NamedTuple):
    """The subproblem for the weights w = start + d on a working set of features:

        min over d    |d' columns|^2 / 2 + damping.d^2 / 2 - negative_gradient.d + penalised.|w|

    `columns` has a row per feature, and `columns` times its transpose is the generalised Hessian.
    The other fields have an entry per feature.
    """

    columns: DoubleRows
    damping: Floats
    negative_gradient: Floats
    penalised: Floats
    start: Floats


@subroutine
def minimise_model(model: QuadraticModel, context: SolveContext) -> Floats:
    """Return w. A *point* here is w followed by (w - start)' columns."""
    arena, options, size = context.arena, context.options, len(model.start)
    point, diagonal = new_zeros(arena, size + model.columns.n_features), _diagonal(arena, model)
    copy_into(point, model.start)
    history = new_array(arena, (EXTRAPOLATED_PASSES + 1, len(point)), np.float64)
    order, first_violation = new_scattered_order(arena, size), 0.0
    entries = float(model.columns.ends[size - 1] + size)
    can_be_exact = size <= options.max_exact_features
    exact_passes = options.l1_passes + size * (0.5 + size * size / entries) / 2
    for number in range(int(exact_passes) if can_be_exact else options.l1_passes_alone):
        if number % EXTRAPOLATED_PASSES == 0:
            if number and options.l1_extrapolates:
                _extrapolate(arena, model, history, point)
            copy_into(history[0], point)
        violation = _soft_threshold_pass(model, diagonal, order, point[:size], point[size:])
        copy_into(history[number % EXTRAPOLATED_PASSES + 1], point)
        count_entries(context, 2 * entries)
        context.l1_entries += int(entries)
        first_violation = first_violation or violation
        if violation <= options.l1_rtol * first_violation or context.clock.is_out_of_time:
            return point[:size]
    if can_be_exact:
        _active_set_solve(model, diagonal, point[:size], context)
    return point[:size]


@subroutine
def _diagonal(arena: Arena, model: QuadraticModel) -> Floats:
    diagonal, columns = new_copy(arena, model.damping), model.columns
    for j in range(len(diagonal)):
        first = columns.starts[j]
        diagonal[j] += dot(columns.values, first, columns.values, first, columns.ends[j] - first)
    return diagonal  # type: ignore[no-any-return]


@subroutine
def _soft_threshold_pass(
    model: QuadraticModel, diagonal: Floats, order: Indices, w: Floats, scaled_f_change: Floats
) -> float:
    """Minimise the model in each weight in turn, and return the largest violation that was met.

    `diagonal` is the Hessian's. `scaled_f_change` is kept equal to (w - start)' columns.
    """
    violation = 0.0
    for j in order:
        damped = model.damping[j] * (w[j] - model.start[j])
        hessian_term = row_dot(model.columns, j, scaled_f_change) + damped
        unpenalised = w[j] + (model.negative_gradient[j] - hessian_term) / diagonal[j]
        threshold = model.penalised[j] / diagonal[j]
        value = unpenalised - min(max(unpenalised, -threshold), threshold)
        if value != w[j]:
            add_row(value - w[j], model.columns, j, scaled_f_change)
            violation = max(violation, abs(value - w[j]) * diagonal[j])
            w[j] = value
    return violation


@subroutine
def _extrapolate(arena: Arena, model: QuadraticModel, history: Floats2D, point: Floats) -> None:
    """Move to the mean of the last passes' points whose weights make their steps cancel best.

    It is skipped unless it lowers the objective. Weights that are 0 stay so.
    """
    start, size, count = mark(arena), len(model.start), EXTRAPOLATED_PASSES
    steps, gram = new_array(arena, (count, size), np.float64), new_triangle(arena, count)
    clear_triangle(gram)
    for k in range(count):
        for j in range(size):
            steps[k, j] = history[k + 1, j] - history[k, j]
        for other in range(k + 1):
            gram[other, k] = dot(steps[k], 0, steps[other], 0, size)
        gram[k, k] *= 1 + 1e-10
    shares, total = new_floats(arena, count), 0.0
    fill(shares, 1.0)
    if cholesky_solve(gram, shares, count):
        for share in shares:
            total += share
        trial = new_zeros(arena, len(point))
        for k in range(count):
            add_scaled(shares[k] / total, history[k + 1], 0, trial, 0, len(trial))
        for j in range(size):  # a weight that would cross 0 stops there
            if trial[j] * point[j] <= 0 and trial[j] != 0 and model.penalised[j]:
                add_row(-trial[j], model.columns, j, trial[size:])
                trial[j] = 0
        if _objective(model, trial) < _objective(model, point):
            copy_into(point, trial)
    release(arena, start)


@subroutine
def _objective(model: QuadraticModel, point: Floats) -> float:
    size = len(model.start)
    value = dot(point, size, point, size, len(point) - size) / 2
    for j in range(size):
        change = point[j] - model.start[j]
        value += (model.damping[j] * change / 2 - model.negative_gradient[j]) * change
        value += model.penalised[j] * (abs(point[j]) - abs(model.start[j]))
    return value


@subroutine
def _active_set_solve(
    model: QuadraticModel, diagonal: Floats, w: Floats, context: SolveContext
) -> None:
    """Move w to the exact minimum of the model.

    With w split into a positive and a negative part, the model is a quadratic program with bounds.
    The active-set method keeps the sum of its variables fixed, so a last slack variable, on which
    nothing depends, takes up that sum. The units are those in which the Hessian's diagonal is 1.
    """
    arena, size, units = context.arena, len(w), new_floats(context.arena, len(w))
    for j in range(size):
        units[j] = 1 / math.sqrt(diagonal[j])
    block, count, least_unit = _split_hessian(arena, model, units), 2 * size + 1, math.inf
    parts, g, low, high = (
        new_zeros(arena, count),
        new_zeros(arena, count),
        new_zeros(arena, count),
        new_zeros(arena, count),
    )
    fill(low[size:], -math.inf)
    fill(high[:size], math.inf)
    high[-1] = math.inf
    for j in range(size):
        parts[j], parts[size + j] = max(w[j], 0.0) / units[j], min(w[j], 0.0) / units[j]
        g[j] += (model.negative_gradient[j] - model.penalised[j]) * units[j]
        g[size + j] += (model.negative_gradient[j] + model.penalised[j]) * units[j]
        add_scaled((model.start[j] - w[j]) / units[j], block[j], 0, g, 0, count)
        least_unit = min(least_unit, units[j])
    variables, tol = Variables(parts, g, low, high, count), 1e-10 * least_unit
    # These pivots are all part of one Newton step, so `max_iter` does not count them.
    newton_steps(arena, block, variables, tol, NO_STEP_LIMIT, context.clock, context.options.qp)
    for j in range(size):
        w[j] = (parts[j] + parts[size + j]) * units[j]


@subroutine
def _split_hessian(arena: Arena, model: QuadraticModel, units: Floats) -> Floats2D:
    """[[H, H, 0], [H, H, 0], [0, 0, 0]], for the Hessian H in these units."""
    size, columns = len(units), model.columns
    block: Floats2D = new_array(arena, (2 * size + 1, 2 * size + 1), np.float64)
    column = new_floats(arena, columns.n_features)
    for j in range(size):
        fill(column, 0.0)
        add_row(units[j], columns, j, column)
        for k in range(j + 1):
            value = row_dot(columns, k, column) * units[k] if k < j else 1.0
            block[j, k] = block[k, j] = value
    for j in range(size):
        copy_into(block[j][size:], block[j][:size])
        block[j, 2 * size] = 0
        copy_into(block[size + j], block[j])
    fill(block[2 * size], 0.0)
    return block
