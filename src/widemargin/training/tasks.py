"""The task table: many problems over one shared kernel, which threads solve without the GIL.

The table lists *subsets* of the kernel's samples, each with its own classes, targets and weights.
An ordinary fit has one subset. Cross-validation has one for each split, and a permutation test one
for each split of each permutation. A *task* is one class pair of one subset; or without classes,
the whole subset. It runs along the regularisation path, and calibrates and tests each model.
"""

import math
from typing import NamedTuple

from widemargin.core.arena import (
    Arena,
    copy_into,
    mark,
    new_floats,
    new_range,
    new_zeros,
    nonzero,
    release,
    taken,
)
from widemargin.core.arrays import EPS, Floats, Floats2D, Indices, Indices2D
from widemargin.core.jit import compiled, inlined, record, subroutine
from widemargin.core.simd import claim
from widemargin.formulations.base import (
    EPSILON_SVR,
    NU_SVR,
    BinaryModel,
    Formulation,
    TrainingSet,
    on_path,
)
from widemargin.operators.levels import SharedKernel
from widemargin.operators.matrix import kernel_matrix
from widemargin.operators.requests import TaskOperators
from widemargin.operators.task_kernel import TaskKernel, precise_shared_products, task_kernel
from widemargin.solvers.qp.options import QPSettings
from widemargin.solvers.qp.problem import OPTIMAL
from widemargin.solvers.stopping import count_work
from widemargin.training.calibration import calibrate
from widemargin.training.pairs import (
    Task,
    coefficient_row,
    initial_point,
    moved_into,
    numbered_task,
    store_products,
)
from widemargin.training.solving import fit

# The columns of `TaskResults.summaries`: the numbers of a `BinaryModel`, Platt's A and B, and how
# many support vectors are free.
INTERCEPT, C_BOUND, SQUARED_NORM, STEPS, PRIMAL, DUAL, VIOLATION, ROUNDING, STATUS = range(9)
PLATT_A, PLATT_B, N_FREE, SUMMARY_COLUMNS = range(9, 13)
# At this slope, a sigmoid of f = ±1 is 0 or 1 to the last bit.
SURE_SLOPE = 40.0
# What a task costs however small it is, in multiply-adds.
TASK_WORK = 3e5


@record
class TaskTable(NamedTuple):
    """The subsets' samples lie one after the other, as *entries*. Optional arrays may be empty.

    Attributes
    ----------
    bounds : (n_subsets, n_classes + 1)
        Class i of subset s is the entries from bounds[s, i] to bounds[s, i + 1].
    samples, weights : (n_entries,)
        Each entry's index into the kernel, and its weight, which is above zero.
    targets : (n_entries,), for regression
    initial : (n_classes - 1 or 1, n_entries), optional
        Coefficients to start from, laid out as in `TaskResults`.
    initial_products : twice as many rows, optional
        As `TaskResults.products`, for those coefficients.
    folds, platt_weights : (n_entries,), optional
        Each entry's fold and weight, for calibration.
    test_bounds, test_samples : (n_subsets + 1,) and (n_tests,), optional
        Subset s is to predict test_samples[test_bounds[s]:test_bounds[s + 1]].
    """

    bounds: Indices2D
    samples: Indices
    weights: Floats
    targets: Floats
    initial: Floats2D
    initial_products: Floats2D
    folds: Indices
    platt_weights: Floats
    test_bounds: Indices
    test_samples: Indices


@record
class TaskResults(NamedTuple):
    """What the tasks write. Each array has a block of rows for each value on the path.

    Attributes
    ----------
    coefficients : blocks of shape (n_classes - 1 or 1, n_entries)
        In LIBSVM's layout: an entry of class i has its coefficient against class j in row j if
        j < i, and else in row j - 1. In the pair (i, j), with i < j, i is positive.
    summaries : blocks of shape (n_tasks, SUMMARY_COLUMNS)
        Tasks go subset by subset, with the pairs in the order (0, 1), (0, 2) and so on.
    decision_values : blocks of shape (n_tests, n_pairs or 1)
    products : (2 * (n_classes - 1 or 1), n_entries), or empty
        For a path of one value. In each coefficient's place its task's Ka, and in the second half
        the errors of those. They are left as they were where the solver has not got them.
    """

    coefficients: Floats2D
    summaries: Floats2D
    decision_values: Floats2D
    products: Floats2D


@record
class Path(NamedTuple):
    """A formulation, and the values of its C or ν at which to solve it, in that order."""

    formulation: Formulation
    values: Floats


@compiled
def run_tasks(
    arena: Arena,
    table: TaskTable,
    path: Path,
    shared: SharedKernel,
    operators: TaskOperators,
    settings: QPSettings,
    queue: Indices,
    results: TaskResults,
) -> tuple[float, float]:
    """Solve tasks until the queue is empty. Several threads may share it, and the results.

    `queue` is [next batch, tasks in a batch, n_tasks]. Returns how many kernel values the tiles
    computed on this thread, in float32 and in float64.
    """
    single_values = double_values = 0.0
    while True:
        first = claim(queue) * queue[1]
        if first >= queue[2]:
            return single_values, double_values
        for number in range(first, min(first + queue[1], queue[2])):
            start, task = mark(arena), numbered_task(arena, table.bounds, number)
            if task.i != task.j and not 0 < task.n_positive < len(task.entries):
                _store_one_sided(arena, table, path, task, results)
            else:
                data = _training_set(arena, table, path, shared, operators, settings, task)
                _run_path(table, path, settings, task, data, results)
                single_values += data.matrix.kernel.single_values
                double_values += data.matrix.kernel.double_values
                count_work(settings.clock, TASK_WORK + data.matrix.kernel.work)
            release(arena, start)


@inlined
def _run_path(
    table: TaskTable,
    path: Path,
    settings: QPSettings,
    task: Task,
    data: TrainingSet,
    results: TaskResults,
) -> None:
    """Fit at each value on the path, starting each from the last."""
    arena, entries = data.arena, task.entries
    memory = new_floats(arena, 3 * len(data.matrix.samples))
    warm_start = initial_point(
        arena, task, table.initial, table.initial_products, len(data.matrix.samples)
    )
    for number in range(len(path.values)):
        start, formulation = mark(arena), on_path(path.formulation, path.values[number])
        model, warm_start = fit(formulation, data, settings, warm_start)
        warm_start = moved_into(memory, warm_start)
        _land_on_bounds(model, data.weights)
        if len(results.products):
            store_products(task, model.coefficients, warm_start, results.products)
        sigmoid = 0.0, 0.0
        if len(table.folds):
            folds, weights = (
                taken(arena, table.folds, entries),
                taken(arena, table.platt_weights, entries),
            )
            sigmoid = calibrate(data, model, folds, weights, settings)
        _store(table, path, task, number, model, sigmoid, results)
        if len(table.test_samples):
            _test(table, task, number, data.matrix.kernel, model, settings.tol, results)
        release(arena, start)


@inlined
def _training_set(
    arena: Arena,
    table: TaskTable,
    path: Path,
    shared: SharedKernel,
    operators: TaskOperators,
    settings: QPSettings,
    task: Task,
) -> TrainingSet:
    size, options, kind = len(task.entries), settings.options, path.formulation.kind
    variables = new_range(arena, 2 * size if kind == EPSILON_SVR or kind == NU_SVR else size)
    copy_into(variables[size:], variables[: len(variables) - size])
    y = new_floats(arena, size)
    for at in range(size):
        sign = 1.0 if at < task.n_positive else -1.0
        y[at] = table.targets[task.entries[at]] if len(table.targets) else sign
    kernel = task_kernel(
        arena,
        shared,
        operators,
        taken(arena, table.samples, task.entries),
        min(len(variables), options.max_working_set),
        settings.memory // options.blocks_in_memory,
    )
    weights = taken(arena, table.weights, task.entries)
    return TrainingSet(arena, kernel_matrix(kernel, variables), y, weights, task.n_positive)


@inlined
def _land_on_bounds(model: BinaryModel, weights: Floats) -> None:
    """Rescaling leaves a coefficient that is at its bound a few last bits away. Put it there."""
    a = model.coefficients
    for at in range(len(a)):
        if abs(a[at]) >= model.C * weights[at] * (1 - 4 * EPS):
            a[at] = math.copysign(model.C * weights[at], a[at])


@subroutine
def _store(
    table: TaskTable,
    path: Path,
    task: Task,
    number: int,
    model: BinaryModel,
    sigmoid: tuple[float, float],
    results: TaskResults,
) -> None:
    """Write the model of the path's value `number` into the results."""
    first_row = number * len(results.coefficients) // len(path.values)
    n_free = 0
    for at in range(len(task.entries)):
        entry, coefficient = task.entries[at], model.coefficients[at]
        results.coefficients[first_row + coefficient_row(task, at), entry] = coefficient
        n_free += 0 < abs(coefficient) < model.C * table.weights[entry]
    summary = results.summaries[number * len(results.summaries) // len(path.values) + task.number]
    summary[INTERCEPT], summary[C_BOUND] = model.intercept, model.C
    summary[SQUARED_NORM], summary[STEPS] = model.squared_norm, model.steps
    summary[PRIMAL], summary[DUAL], summary[STATUS] = model.primal, model.dual, model.status
    summary[VIOLATION], summary[ROUNDING] = model.violation, model.rounding
    (summary[PLATT_A], summary[PLATT_B]), summary[N_FREE] = sigmoid, n_free


@inlined
def _store_one_sided(
    arena: Arena, table: TaskTable, path: Path, task: Task, results: TaskResults
) -> None:
    """Against a class without weight, the optimum is w = 0 and an intercept that always wins."""
    intercept = 1.0 if task.n_positive else -1.0 if len(task.entries) else 0.0
    zeros = new_zeros(arena, len(task.entries))
    model = BinaryModel(arena, zeros, intercept, math.inf, 0.0, 1, 0.0, 0.0, 0.0, 0.0, OPTIMAL)
    for number in range(len(path.values)):
        _store(table, path, task, number, model, (-SURE_SLOPE, 0.0), results)
        if len(table.test_samples):
            values = results.decision_values[number * len(table.test_samples) :]
            for test in range(table.test_bounds[task.subset], table.test_bounds[task.subset + 1]):
                values[test, task.pair] = intercept


@inlined
def _test(
    table: TaskTable,
    task: Task,
    number: int,
    kernel: TaskKernel,
    model: BinaryModel,
    tol: float,
    results: TaskResults,
) -> None:
    """Write the model's decision values on its subset's test samples, each within `tol`."""
    arena, first, last = (
        kernel.arena,
        table.test_bounds[task.subset],
        table.test_bounds[task.subset + 1],
    )
    support, rows = nonzero(arena, model.coefficients), table.test_samples[first:last]
    f, errors = new_zeros(arena, len(rows)), new_floats(arena, len(rows))
    if len(support) and len(rows):
        columns, weights = (
            taken(arena, kernel.samples, support),
            taken(arena, model.coefficients, support),
        )
        precise_shared_products(kernel, rows, columns, weights, tol, f, errors)
    first += number * len(table.test_samples)
    for at in range(len(rows)):
        results.decision_values[first + at, task.pair] = f[at] + model.intercept
