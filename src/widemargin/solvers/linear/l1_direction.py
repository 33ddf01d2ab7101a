"""The proximal Newton direction for the L1 penalty: the minimum of a quadratic model plus |u|.

The model of the loss is taken on a working set of features. Coordinate descent minimises it on
well-scaled data (Yuan, Ho and Lin, "An improved GLMNET for L1-regularized logistic regression",
JMLR 13, 2012). Where that is slow, the active-set method of the kernel SVMs solves it exactly.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.core.arrays import (
    Floats,
    Indices,
    Matrix,
)
from widemargin.core.jit import compiled
from widemargin.data.design import add_row, row_dot
from widemargin.data.products import row_norms
from widemargin.data.rows import DoubleRows, RowFormat
from widemargin.solvers.linear.options import LinearOptions
from widemargin.solvers.linear.problem import LinearProblem
from widemargin.solvers.qp.newton import newton
from widemargin.solvers.qp.problem import Variables
from widemargin.solvers.stopping import NO_STEP_LIMIT, Stopping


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


def l1_direction(
    problem: LinearProblem,
    stopping: Stopping,
    options: LinearOptions,
    u: Floats,
    negative_gradient: Floats,
    curvature: Floats,
) -> Floats:
    """Return the step from the weights u to the minimum of the model, for a loss with one output.

    u, the step and the loss's negative gradient have the shape (1, n_features + 1), and the loss's
    curvature in the decision values (1, n_samples). The step is 0 outside the working set.
    """
    features = _working_set(problem, u[0], negative_gradient[0], options.l1_new_features)
    columns = _scaled_columns(problem, features, curvature[0])
    model = QuadraticModel(
        RowFormat(sp.issparse(columns)).rows(columns),
        _damping(problem, options)[features],
        negative_gradient[0, features],
        problem.penalised[features],
        u[0, features],
    )
    can_be_exact = len(features) <= options.l1_max_exact_features
    max_passes = options.l1_max_passes if can_be_exact else options.l1_max_passes_alone
    w, is_done = _coordinate_descent(model, max_passes, options.l1_rtol, stopping)
    if can_be_exact and not is_done:
        w = _active_set_solve(model, columns @ columns.T, w, stopping)
    direction = np.zeros(u.shape)
    direction[0, features] = w - model.start
    return direction


def _working_set(
    problem: LinearProblem, w: Floats, negative_gradient: Floats, new_features: int
) -> Indices:
    """Return the nonzero weights, the worst violators of |gradient| <= 1, and the intercept."""
    chosen = w != 0
    chosen[-1] = True
    violation = np.abs(negative_gradient) - problem.penalised
    violators = np.flatnonzero((violation > 0) & ~chosen)
    quota = max(new_features, np.count_nonzero(chosen))
    chosen[violators[np.argsort(-violation[violators])[:quota]]] = True
    return np.flatnonzero(chosen)


def _damping(problem: LinearProblem, options: LinearOptions) -> Floats:
    """Return a little curvature for each feature, for when no sample with curvature uses it."""
    design, loss = problem.design, problem.loss
    mean_weights = loss.costs[None] / (loss.scale * design.n_samples)
    of_one_sample = design.transposed_times(mean_weights, squared=True)[0]
    return np.asarray(options.damping * of_one_sample + 1e-300)


def _scaled_columns(problem: LinearProblem, features: Indices, curvature: Floats) -> Matrix:
    """Return (sqrt(curvature) Z)', for these features and the samples that have curvature."""
    design = problem.design
    # One more sample, scaled to zero, so that the matrix is never empty.
    samples = np.append(np.flatnonzero(curvature), 0)
    roots = np.append(np.sqrt(curvature[samples[:-1]]), 0)
    if design.rows.sparse:
        columns = design.rows.take(samples).to_matrix()[:, features[:-1]].T
        constant = np.full((1, len(samples)), design.intercept_scaling)
        columns = sp.vstack([columns, constant], format="csr")
        columns.data *= roots[columns.indices]
        return columns
    columns = np.empty((len(features), len(samples)))
    starts = design.rows.starts[samples]
    for column, feature in zip(columns, features[:-1], strict=False):
        column[:] = design.rows.values[starts + feature]
    columns[-1] = design.intercept_scaling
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
