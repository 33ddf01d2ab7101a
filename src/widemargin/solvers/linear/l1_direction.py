"""The proximal Newton direction for the L1 penalty: the minimum of a quadratic model plus |u|.

The model of the loss is taken on a working set of features. Coordinate descent minimises it on
well-scaled data (Yuan, Ho and Lin, "An improved GLMNET for L1-regularized logistic regression",
JMLR 13, 2012). Where that is slow, the active-set method of the kernel SVMs solves it exactly.
The compiled Newton loop reaches both through one callback.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.core.arrays import Floats, Indices, Matrix
from widemargin.core.jit import callback, compiled, subroutine
from widemargin.core.threads import one_blas_thread
from widemargin.data.design import add_row, row_dot, transposed_times
from widemargin.data.products import row_norms
from widemargin.data.rows import DoubleRows, RowFormat, Rows
from widemargin.solvers.linear.options import L1Options
from widemargin.solvers.linear.problem import LinearProblem, new_values, new_weights
from widemargin.solvers.qp.newton import newton
from widemargin.solvers.qp.problem import Variables
from widemargin.solvers.stopping import NO_STEP_LIMIT, Stopping, count_work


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


class L1Point(NamedTuple):
    """Where the model is taken. `curvature` has an entry per sample, and the others per column."""

    u: Floats
    negative_gradient: Floats
    curvature: Floats
    damping: Floats


@subroutine
def l1_damping(problem: LinearProblem) -> Floats:
    """Return a little curvature for each feature, for when no sample with curvature uses it."""
    design, loss = problem.design, problem.loss
    damping, weights = new_weights(problem), new_values(problem)
    share = problem.context.options.damping / (loss.scale * design.n_samples)
    for row in range(design.n_samples):
        weights[row] = share * loss.costs[row]
    transposed_times(design, weights, True, damping)
    for column in range(design.n_columns):
        damping[column] += 1e-300
    return damping


@subroutine
def l1_direction(problem: LinearProblem, point: L1Point, direction: Floats) -> None:
    """Write the step from the weights u to the minimum of the model, for a loss with one output.

    The step is 0 outside the working set.
    """
    design, context = problem.design, problem.context
    rows, scaling, is_free = design.rows, design.intercept_scaling, problem.free_intercept
    stopping = context.clock.stopping
    _minimise_model(rows, scaling, is_free, point, context.options.l1, stopping, direction)
    # The callback's work is not counted, so the clock is read each time.
    count_work(context.clock, math.inf)


@callback
def _minimise_model(
    rows: Rows,
    intercept_scaling: float,
    free_intercept: bool,
    point: L1Point,
    options: L1Options,
    stopping: Stopping,
    direction: Floats,
) -> None:
    u, negative_gradient, curvature, damping = point
    penalised = np.append(np.ones(rows.n_features), not free_intercept)
    with np.errstate(all="ignore"):
        features = _working_set(u, np.abs(negative_gradient) - penalised, options.new_features)
        columns = _scaled_columns(rows, intercept_scaling, features, curvature)
        model = QuadraticModel(
            RowFormat(rows.sparse).rows(columns),
            damping[features],
            negative_gradient[features],
            penalised[features],
            u[features],
        )
        can_be_exact = len(features) <= options.max_exact_features
        max_passes = options.max_passes if can_be_exact else options.max_passes_alone
        w, is_done = _coordinate_descent(model, max_passes, options.rtol, stopping)
        if can_be_exact and not is_done:
            with one_blas_thread():
                w = _active_set_solve(model, columns @ columns.T, w, stopping)
        direction[:] = 0
        direction[features] = w - model.start


def _working_set(w: Floats, violation: Floats, new_features: int) -> Indices:
    """Return the nonzero weights, the worst violators of |gradient| <= 1, and the intercept."""
    chosen = w != 0
    chosen[-1] = True
    violators = np.flatnonzero((violation > 0) & ~chosen)
    quota = max(new_features, np.count_nonzero(chosen))
    chosen[violators[np.argsort(-violation[violators])[:quota]]] = True
    return np.flatnonzero(chosen)


def _scaled_columns(
    rows: Rows, intercept_scaling: float, features: Indices, curvature: Floats
) -> Matrix:
    """Return (sqrt(curvature) Z)', for these features and the samples that have curvature."""
    # One more sample, scaled to zero, so that the matrix is never empty.
    samples = np.append(np.flatnonzero(curvature), 0)
    roots = np.append(np.sqrt(curvature[samples[:-1]]), 0)
    if rows.sparse:
        columns = rows.take(samples).to_matrix()[:, features[:-1]].T
        constant = np.full((1, len(samples)), intercept_scaling)
        columns = sp.vstack([columns, constant], format="csr")
        columns.data *= roots[columns.indices]
        return columns
    columns = np.empty((len(features), len(samples)))
    starts = rows.starts[samples]
    for column, feature in zip(columns, features[:-1], strict=False):
        column[:] = rows.values[starts + feature]
    columns[-1] = intercept_scaling
    columns *= roots
    return columns


def _coordinate_descent(
    model: QuadraticModel, max_passes: int, rtol: float, stopping: Stopping
) -> tuple[Floats, bool]:
    """Return w, and whether it is final: the violation fell by `rtol`, or time ran out."""
    w = model.start.copy()
    scaled_f_change = np.zeros(model.columns.n_features)
    diagonal = row_norms(model.columns, np.empty(0), False, 1) + model.damping
    random = np.random.default_rng(0)
    first_violation = 0.0
    for _ in range(max_passes):
        order = random.permutation(len(w))
        violation = _soft_threshold_pass(model, diagonal, order, w, scaled_f_change)
        first_violation = first_violation or violation
        if violation <= rtol * first_violation or stopping.is_out_of_time():
            return w, True
    return w, False


@compiled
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


def _active_set_solve(model: QuadraticModel, gram: Matrix, w: Floats, stopping: Stopping) -> Floats:
    """Return the exact minimum of the model, starting from w. `gram` is columns @ columns'.

    With w split into a positive and a negative part, the model is a quadratic program with bounds.
    The active-set method keeps the sum of its variables fixed, so a last slack variable, on which
    nothing depends, takes up that sum.
    """
    size = len(w)
    hessian = (gram.toarray() if sp.issparse(gram) else gram) + np.diag(model.damping)
    units = 1 / np.sqrt(hessian.diagonal())  # in which the Hessian has a unit diagonal
    block = np.pad(np.tile(hessian * units * units[:, None], (2, 2)), (0, 1))
    parts = np.concatenate([np.maximum(w, 0) / units, np.minimum(w, 0) / units, [0]])
    g = model.negative_gradient - hessian @ (w - model.start)
    g = np.concatenate([(g - model.penalised) * units, (g + model.penalised) * units, [0]])
    low, high = np.full(len(parts), -np.inf), np.full(len(parts), np.inf)
    low[:size] = high[size:-1] = 0
    # These pivots are all part of one Newton step, so `max_iter` does not count them.
    unlimited = replace(stopping, max_steps=NO_STEP_LIMIT)
    newton(block, Variables(parts, g, low, high, len(parts)), 1e-10 * units.min(), unlimited, 0)
    return np.asarray((parts[:size] + parts[size:-1]) * units)
