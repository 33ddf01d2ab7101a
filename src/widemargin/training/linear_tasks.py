"""The compiled side of linear training: threads claim the rows of a loss table, and solve them.

Each problem is solved by one thread from its start to its certificate, so the model does not depend
on which thread took it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from widemargin.core.arena import Arena, mark, new_floats, new_indices, new_zeros, release, taken
from widemargin.core.arrays import EPS, Floats, Floats2D, Indices
from widemargin.core.blas import dot
from widemargin.core.certificate import Certificate
from widemargin.core.jit import callback, compiled, record, subroutine
from widemargin.core.simd import claim, element, put
from widemargin.data.design import add_row, new_design, take_samples
from widemargin.data.rows import DoubleRows
from widemargin.formulations.linear import LossTable, build_loss
from widemargin.solvers.linear.bounds import (
    CertificateFields,
    PrimalDualBounds,
    certify,
    new_bounds,
)
from widemargin.solvers.linear.gram_descent import Gram
from widemargin.solvers.linear.options import LinearOptions
from widemargin.solvers.linear.problem import (
    LinearProblem,
    SolveContext,
    count_entries,
    new_values,
)
from widemargin.solvers.linear.solve import solve_linear, start_on_gram, warm_start
from widemargin.solvers.linear.vectors import l1_norm
from widemargin.solvers.stopping import Clock
from widemargin.training.linear_data import LinearData


@record
class LinearTasks(NamedTuple):
    """The problems of one fit, and the arrays that take their weights.

    Attributes
    ----------
    queue : array of shape (1,)
        The next row of `losses` to claim.
    threads : int
        For the large passes within one problem.
    gram : Gram
        That of the rows, or an empty one.
    start_u, start_a : of shapes (n_outputs * n_columns,) and (n_outputs, n_samples)
        An earlier solution of all problems, or empty ones. With `gram`, only `start_a` is used.
    coefficients, intercepts : arrays of shapes (n_outputs, n_features) and (n_outputs,)
    """

    queue: Indices
    data: LinearData
    losses: LossTable
    l1_penalty: bool
    options: LinearOptions
    tol: float
    max_steps: int
    threads: int
    gram: Gram
    start_u: Floats
    start_a: DoubleRows
    coefficients: Floats2D
    intercepts: Floats


class TaskResult(NamedTuple):
    """The rest of a problem's solution. Its multipliers are the rows of a sparse matrix."""

    certificate: Certificate
    steps: int
    row_lengths: list[int]
    support: Indices
    multipliers: Floats


@dataclass
class LinearResults:
    """Collects the results by row of the table, and tells `report` of each."""

    tol: float
    report: Callable[[int, float], None]
    by_index: dict[int, TaskResult]


@compiled
def solve_tasks(
    arena: Arena, tasks: LinearTasks, clock: Clock, current: Indices, results: LinearResults
) -> None:
    """Claim and solve problems until none is left. current[0] tells which one `clock` is on."""
    data = tasks.data
    design = new_design(arena, data.rows, data.intercept_scaling, data.squared_norms, tasks.threads)
    index = claim(tasks.queue)
    while index < tasks.losses.n_losses:
        start = mark(arena)
        current[0], clock.progress = index, np.inf
        loss, samples = build_loss(arena, tasks.losses, index)
        context = SolveContext(arena, tasks.options, clock, tasks.tol, tasks.max_steps)
        covered = take_samples(design, samples)
        bounds = new_bounds(
            LinearProblem(arena, covered, loss, tasks.l1_penalty, data.free_intercept, context)
        )
        _start(tasks, index, bounds, samples)
        solve_linear(bounds)
        _hand_over(tasks, index, bounds, samples, results)
        count_entries(context, design.entries)
        release(arena, start)
        index = claim(tasks.queue)


@subroutine
def _start(tasks: LinearTasks, index: int, bounds: PrimalDualBounds, samples: Indices) -> None:
    values, positions, size = tasks.gram.values, tasks.gram.positions, len(bounds.u)
    if len(positions):
        gram = Gram(values, taken(bounds.arena, positions, samples))
        start_on_gram(bounds, gram, _earlier_multipliers(tasks, index, bounds, samples))
    elif len(tasks.start_u):
        u = tasks.start_u[index * size : (index + 1) * size]
        warm_start(bounds, u, _earlier_multipliers(tasks, index, bounds, samples))


@subroutine
def _earlier_multipliers(
    tasks: LinearTasks, index: int, bounds: PrimalDualBounds, samples: Indices
) -> Floats:
    """Those of this problem's samples in `start_a`, or zeros."""
    n_outputs, a = tasks.losses.n_outputs, new_values(bounds.problem)
    for output in range(n_outputs if len(tasks.start_a.starts) else 0):
        start = mark(bounds.arena)
        of_all_samples = new_zeros(bounds.arena, tasks.start_a.n_features)
        add_row(1.0, tasks.start_a, index * n_outputs + output, of_all_samples)
        for row in range(len(samples)):
            a[row * n_outputs + output] = of_all_samples[samples[row]]
        release(bounds.arena, start)
    return a


@subroutine
def _hand_over(
    tasks: LinearTasks,
    index: int,
    bounds: PrimalDualBounds,
    samples: Indices,
    results: LinearResults,
) -> None:
    """Write the problem's weights, and pass its certificate and support vectors to Python."""
    arena, n_outputs = bounds.arena, tasks.losses.n_outputs
    shift_error = _write_weights(tasks, index, bounds.u)
    rounding = shift_error * l1_norm(bounds.a) / bounds.primal if bounds.primal else 0.0
    support, values = new_indices(arena, len(bounds.a)), new_floats(arena, len(bounds.a))
    row_lengths, count = new_indices(arena, n_outputs), 0
    for output in range(n_outputs):
        first = count
        for row in range(len(samples)):
            value = element(bounds.a, row * n_outputs + output)
            put(support, count, samples[row])
            put(values, count, value)
            count += value != 0
        row_lengths[output] = count - first
    fields, steps = certify(bounds), bounds.problem.context.steps
    _keep(results, index, fields, rounding, steps, row_lengths, support[:count], values[:count])


@subroutine
def _write_weights(tasks: LinearTasks, index: int, u: Floats) -> float:
    """Undo the centring of X and of the targets, and return how far that may move f.

    Going back to the caller's origin rounds the intercept, and so moves every decision value.
    """
    origin, n_outputs, offset = tasks.data.origin, tasks.losses.n_outputs, tasks.losses.offset
    n_features, largest_shift = len(origin), 0.0
    for output in range(n_outputs):
        row, shift = index * n_outputs + output, 0.0
        weights, coefficients = u[output * (n_features + 1) :], tasks.coefficients[row]
        for column in range(n_features):
            coefficients[column] = weights[column]
            shift += abs(weights[column] * origin[column])
        centred_intercept = tasks.data.intercept_scaling * weights[n_features]
        tasks.intercepts[row] = centred_intercept + offset - dot(weights, 0, origin, 0, n_features)
        largest_shift = max(largest_shift, shift)
    return EPS * (abs(offset) + largest_shift)


@callback
def _keep(
    results: LinearResults,
    index: int,
    fields: CertificateFields,
    rounding: float,
    steps: int,
    row_lengths: Indices,
    support: Indices,
    multipliers: Floats,
) -> None:
    """Only Python can hold the support vectors, whose number is not known in advance."""
    certificate = fields.certificate().with_rounding(rounding, results.tol)
    results.by_index[index] = TaskResult(
        certificate, steps, row_lengths.tolist(), support.copy(), multipliers.copy()
    )
    results.report(index, 1.0)
