"""Newton's direction under the L1 penalty: the minimum of the loss's quadratic model plus |u|.

Coordinate descent finds it on well-scaled data (Yuan, Ho and Lin, "An improved GLMNET", 2012).
Where that crawls, the kernel machines' active-set method solves it exactly.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.core.arrays import Floats, Indices, Matrix
from widemargin.core.jit import compiled
from widemargin.data.design import add_row, row_dot
from widemargin.data.products import row_norms
from widemargin.data.rows import RowFormat, Rows
from widemargin.solvers.linear.l2_direction import INTERCEPT_RIDGE
from widemargin.solvers.linear.problem import LinearProblem
from widemargin.solvers.qp.newton import newton
from widemargin.solvers.qp.problem import Variables
from widemargin.solvers.stopping import NO_STEP_LIMIT, Stopping

# A step brings in at most this many new features, or as many as are in use already.
NEWCOMERS = 64
# Sweeps end when the model's violation has fallen by this factor, or after this many.
REDUCTION, MOST_SWEEPS, MOST_SWEEPS_ALONE = 0.03, 60, 2000
# The most features for the exact method, whose matrix has twice that side.
MOST_EXACT = 1200


class QuadraticModel(NamedTuple):
    """min |d' columns|^2 / 2 + ridge.d^2 / 2 - pull.d + penalised.|start + d|, over d."""

    columns: Rows
    ridge: Floats
    negative_gradient: Floats
    penalised: Floats
    start: Floats


def lasso_direction(
    problem: LinearProblem,
    stopping: Stopping,
    u: Floats,
    negative_gradient: Floats,
    curvature: Floats,
) -> Floats:
    features, design = _working_set(problem, u[0], negative_gradient[0]), problem.design
    # A feature that no curved row uses still needs a finite step.
    stiffness = problem.loss.costs[None] / (problem.loss.scale * design.n_samples)
    ridge = INTERCEPT_RIDGE * design.transposed_times(stiffness, squared=True)[0] + 1e-300
    columns = _scaled_columns(problem, features, curvature[0])
    per_feature = (
        values[features] for values in (ridge, negative_gradient[0], problem.penalised, u[0])
    )
    model = QuadraticModel(RowFormat(sp.issparse(columns)).rows(columns), *per_feature)
    can_be_exact = len(features) <= MOST_EXACT
    new, converged = _descend(model, MOST_SWEEPS if can_be_exact else MOST_SWEEPS_ALONE, stopping)
    if can_be_exact and not converged:
        new = _solve_exactly(model, columns @ columns.T, new, stopping)
    direction = np.zeros(u.shape)
    direction[0, features] = new - model.start
    return direction


def _working_set(problem: LinearProblem, w: Floats, negative_gradient: Floats) -> Indices:
    """The features in use and the worst violators, ascending, and always the intercept."""
    in_use, excess = w != 0, np.abs(negative_gradient) - problem.penalised
    in_use[-1] = True
    violators = np.flatnonzero((excess > 0) & ~in_use)
    most = max(NEWCOMERS, np.count_nonzero(in_use))
    in_use[violators[np.argsort(-excess[violators])[:most]]] = True
    return np.flatnonzero(in_use)


def _scaled_columns(problem: LinearProblem, features: Indices, curvature: Floats) -> Matrix:
    """A row per feature, with its values on the curved rows times the root of their curvature."""
    rows = np.append(np.flatnonzero(curvature), 0)  # one more, so that the matrix is never empty
    roots, design = np.append(np.sqrt(curvature[rows[:-1]]), 0), problem.design
    if design.rows.sparse:
        columns = design.rows.take(rows).to_matrix()[:, features[:-1]].T
        columns = sp.vstack(
            [columns, np.full((1, len(rows)), design.intercept_scaling)], format="csr"
        )
        columns.data *= roots[columns.indices]
        return columns
    columns = np.empty((len(features), len(rows)))
    starts = design.rows.starts[rows]
    for column, feature in zip(columns, features[:-1], strict=False):
        column[:] = design.rows.values[starts + feature]
    columns[-1] = design.intercept_scaling
    columns *= roots
    return columns


def _descend(model: QuadraticModel, most_sweeps: int, stopping: Stopping) -> tuple[Floats, bool]:
    new, change = model.start.copy(), np.zeros(model.columns.n_features)
    diagonal = row_norms(model.columns, np.empty(0), False, 1) + model.ridge
    random, first = np.random.default_rng(0), 0.0
    for _ in range(most_sweeps):
        violation = _sweep(model, diagonal, random.permutation(len(new)), new, change)
        first = first or violation
        if violation <= REDUCTION * first or stopping.is_out_of_time():
            return new, True
    return new, False


@compiled
def _sweep(
    model: QuadraticModel, diagonal: Floats, order: Indices, new: Floats, change: Floats
) -> float:
    """Soft-threshold each feature in turn. `change` is kept at d' columns."""
    worst = 0.0
    for j in order:
        resisted = row_dot(model.columns, j, change) + model.ridge[j] * (new[j] - model.start[j])
        wanted = new[j] + (model.negative_gradient[j] - resisted) / diagonal[j]
        threshold = model.penalised[j] / diagonal[j]
        value = wanted - min(max(wanted, -threshold), threshold)
        if value != new[j]:
            add_row(value - new[j], model.columns, j, change)
            worst = max(worst, abs(value - new[j]) * diagonal[j])
            new[j] = value
    return worst


def _solve_exactly(model: QuadraticModel, gram: Matrix, new: Floats, stopping: Stopping) -> Floats:
    """With w = w+ + w-, of one sign each, the model is a quadratic program in a box.

    A last variable, on which nothing depends, takes up the fixed sum that the method keeps.
    """
    hessian = (gram.toarray() if sp.issparse(gram) else gram) + np.diag(model.ridge)
    size, units = len(new), 1 / np.sqrt(hessian.diagonal())
    g = model.negative_gradient - hessian @ (new - model.start)
    block = np.pad(np.tile(hessian * units * units[:, None], (2, 2)), (0, 1))
    a = np.concatenate([np.maximum(new, 0) / units, np.minimum(new, 0) / units, [0]])
    g = np.concatenate([(g - model.penalised) * units, (g + model.penalised) * units, [0]])
    low, high = np.full(len(a), -np.inf), np.full(len(a), np.inf)
    low[:size] = high[size:-1] = 0
    unlimited = replace(stopping, max_steps=NO_STEP_LIMIT)
    newton(block, Variables(a, g, low, high, len(a)), 1e-10 * units.min(), unlimited, 0)
    return np.asarray((a[:size] + a[size:-1]) * units)
