"""The compiled loop over a table's tasks, which threads run without the interpreter lock.

A *task* is one class pair of one subset; or without classes, the whole subset. It runs along the
regularisation path, and calibrates and tests each model. `layout.py` describes the table's arrays.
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
from widemargin.core.arrays import EPS, Floats, Floats2D, Indices
from widemargin.core.jit import compiled, inlined, record
from widemargin.core.simd import claim
from widemargin.formulations.base import BinaryModel, Hyperparameters, TrainingSet
from widemargin.formulations.records import fit_formulation
from widemargin.operators.levels import SharedKernel
from widemargin.operators.matrix import kernel_matrix
from widemargin.operators.requests import TaskOperators
from widemargin.operators.task_kernel import TaskKernel, precise_shared_products, task_kernel
from widemargin.solvers.qp.options import QPSettings
from widemargin.solvers.qp.problem import OPTIMAL
from widemargin.solvers.stopping import count_work
from widemargin.training.calibration import calibrate
from widemargin.training.layout import (
    Task,
    TaskResults,
    TaskTable,
    initial_point,
    moved_into,
    numbered_task,
    store_model,
    store_products,
)

# At this slope, a sigmoid of f = ±1 is 0 or 1 to the last bit.
SURE_SLOPE = 40.0
# What a task costs however small it is, in multiply-adds.
TASK_WORK = 3e5


@record
class Path(NamedTuple):
    """A position in `FORMULATIONS`, and a row of `Hyperparameters` for each solve, in order."""

    formulation: int
    variables_per_sample: int
    values: Floats2D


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
        start, row = mark(arena), path.values[number]
        hyper = Hyperparameters(row[0], row[1], row[2], row[3])
        # For `SVC`, this calls `formulations.classification.fit_c_svc`.
        model, warm_start = fit_formulation(path.formulation, hyper, data, settings, warm_start)
        warm_start = moved_into(memory, warm_start)
        _land_on_bounds(model, data.weights)
        if len(results.products):
            store_products(task, model.coefficients, warm_start, results.products)
        sigmoid = 0.0, 0.0
        if len(table.folds):
            folds = taken(arena, table.folds, entries)
            weights = taken(arena, table.platt_weights, entries)
            sigmoid = calibrate(data, model, folds, weights, settings)
        store_model(table, task, number, model, sigmoid, results)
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
    size, options = len(task.entries), settings.options
    variables = new_range(arena, path.variables_per_sample * size)
    copy_into(variables[size:], variables[: len(variables) - size])
    y = new_floats(arena, size)
    for at in range(size):
        sign = 1.0 if at < task.n_positive else -1.0
        y[at] = table.targets[task.entries[at]] if len(table.targets) else sign
    gram_fits = 8 * size**2 * options.blocks_in_memory <= settings.memory
    kernel = task_kernel(
        arena,
        shared,
        operators,
        taken(arena, table.samples, task.entries),
        min(len(variables), options.max_working_set),
        size <= options.small_problem and gram_fits and not settings.clock.is_out_of_time,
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


@inlined
def _store_one_sided(
    arena: Arena, table: TaskTable, path: Path, task: Task, results: TaskResults
) -> None:
    """Against a class without weight, the optimum is w = 0 and an intercept that always wins."""
    intercept = 1.0 if task.n_positive else -1.0 if len(task.entries) else 0.0
    zeros = new_zeros(arena, len(task.entries))
    model = BinaryModel(arena, zeros, intercept, math.inf, 0.0, 1, 0.0, 0.0, 0.0, 0.0, OPTIMAL)
    for number in range(len(path.values)):
        store_model(table, task, number, model, (-SURE_SLOPE, 0.0), results)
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
    arena = kernel.arena
    first, last = table.test_bounds[task.subset], table.test_bounds[task.subset + 1]
    support, rows = nonzero(arena, model.coefficients), table.test_samples[first:last]
    f, errors = new_zeros(arena, len(rows)), new_floats(arena, len(rows))
    if len(support) and len(rows):
        columns = taken(arena, kernel.samples, support)
        weights = taken(arena, model.coefficients, support)
        precise_shared_products(kernel, rows, columns, weights, tol, f, errors)
    first += number * len(table.test_samples)
    for at in range(len(rows)):
        results.decision_values[first + at, task.pair] = f[at] + model.intercept
