"""Solves a task table on threads."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from widemargin.core.arena import with_arena
from widemargin.core.arrays import Floats, Indices
from widemargin.core.progress import ProgressCallback, convergence
from widemargin.core.threads import WORK_PER_THREAD, run_on_threads
from widemargin.formulations.base import SPHERE
from widemargin.kernels.precision import Precision
from widemargin.operators.base import Operator
from widemargin.operators.levels import NO_FLOATS, NO_INDICES, SharedKernel
from widemargin.operators.requests import TaskOperators
from widemargin.operators.sources import KernelSource
from widemargin.operators.stored import GATHER_WORK
from widemargin.solvers.qp.options import DEFAULT_OPTIONS, QPSettings
from widemargin.solvers.stopping import Clock
from widemargin.training.calibration import CALIBRATION_FOLDS
from widemargin.training.context import FitContext
from widemargin.training.duplicates import DistinctRows
from widemargin.training.model import KernelModel, kernel_model
from widemargin.training.sharing import SHARED_MEMORY_SHARE, TableSize, plan_sharing
from widemargin.training.tasks import (
    SUMMARY_COLUMNS,
    TASK_WORK,
    Path,
    TaskResults,
    TaskTable,
    run_tasks,
)

# One problem on more rows than this computes only the kernel values that it needs.
LARGEST_WHOLE_KERNEL = 6000
SMALL_TABLE = 2**20
# The optional fields of a `TaskTable`, all left out.
NO_MATRIX = np.empty((0, 0))
NO_OPTIONS = NO_FLOATS, NO_MATRIX, NO_MATRIX, NO_INDICES, NO_FLOATS, NO_INDICES, NO_INDICES


class SolvedTable(NamedTuple):
    """The arrays of `TaskResults`, and K. The first three have an axis for the path's values."""

    coefficients: Floats
    summaries: Floats
    decision_values: Floats
    products: Floats
    operator: Operator


def plain_table(bounds: Indices, samples: Indices, weights: Floats) -> TaskTable:
    return TaskTable(bounds, samples, weights, *NO_OPTIONS)


def fit_table(
    table: TaskTable,
    samples: DistinctRows,
    n_rows: int,
    path: Path,
    source: KernelSource,
    context: FitContext,
) -> list[KernelModel]:
    """A model for each value on the path, from a table of one subset: these samples of the rows."""
    if context.initial:
        support, dual_coef, products = context.initial
        known = NO_MATRIX if products is None else samples.from_rows(products)
        table = table._replace(initial=samples.add_up(support, dual_coef), initial_products=known)
    solved = solve_table(table, path, source, samples.rows, context)
    models = [
        kernel_model(samples, solved.operator, coefficients, summaries)
        for coefficients, summaries in zip(solved.coefficients, solved.summaries, strict=True)
    ]
    if context.keeps_products:
        return [models[0]._replace(products=samples.to_rows(solved.products, n_rows))]
    return models


def solve_table(
    table: TaskTable, path: Path, source: KernelSource, rows: Indices, context: FitContext
) -> SolvedTable:
    """Solve every task at every value on the path. The table's samples are positions in `rows`."""
    size, n_values = TableSize.of(table.bounds), len(path.values)
    n_variables = size.largest * path.formulation.variables_per_sample
    n_solves = n_values * (1 + CALIBRATION_FOLDS * bool(len(table.folds)))
    may_need_few = size.n_tasks * n_solves == 1 and len(rows) > LARGEST_WHOLE_KERNEL
    # A kernel function's whole matrix takes an unknown time, in which the clock is not read.
    is_timed = context.stopping.deadline < np.inf
    memory = 0 if may_need_few or is_timed else int(SHARED_MEMORY_SHARE * context.memory)
    is_small = n_variables <= DEFAULT_OPTIONS.small_problem and size.kernel_values <= SMALL_TABLE
    whole = source.shared_operator(rows, Precision.DOUBLE if is_small else Precision.SINGLE, memory)
    sharing = plan_sharing(whole, size, n_variables, n_solves, context)
    if path.formulation.kind == SPHERE:
        sharing = sharing._replace(kernel=_for_sphere(sharing.kernel, source, rows))
    results = _empty_results(table, size.n_tasks, n_values, context.keeps_products)
    # Neighbouring tasks write to the same cache lines, so a thread takes small ones in batches.
    task_work = TASK_WORK + size.kernel_values / size.n_tasks * GATHER_WORK
    queue = np.array([0, 1 + WORK_PER_THREAD // (n_solves * task_work), size.n_tasks], np.intp)
    stopping = context.stopping
    if context.report:
        stopping = replace(stopping, report=_progress(context.report, queue))
    limits = stopping.tol, stopping.max_steps, Clock.of(stopping)
    budget = sharing.budget.solver, sharing.budget.factor
    settings = QPSettings(*limits, *budget, context.shrinking, is_small, sharing.options)

    def work() -> None:
        operators = TaskOperators(sharing.whole, sharing.factory)
        # A gradient may overflow in float32. The solver notices, and raises the precision.
        with np.errstate(over="ignore", invalid="ignore"):
            with_arena(run_tasks, table, path, sharing.kernel, operators, settings, queue, results)

    def stop() -> None:
        queue[2] = 0
        stopping.cancelled.set()

    run_on_threads(work, sharing.at_once, stop)
    if context.report:
        context.report(0, 1.0)
    by_value = (
        each.reshape(n_values, len(each) // n_values, each.shape[1]) for each in results[:3]
    )
    return SolvedTable(*by_value, results.products, whole)  # type: ignore[call-arg,arg-type]


def _for_sphere(kernel: SharedKernel, source: KernelSource, rows: Indices) -> SharedKernel:
    """The origin plays no part in this problem. K(x, x) does, so that of rounded rows won't do."""
    if kernel.starts_single:
        kernel = kernel._replace(diagonal=source.operator(rows, Precision.DOUBLE).diagonal())
    return kernel._replace(origin_products=NO_FLOATS, origin_squared_norm=0.0)


def _empty_results(
    table: TaskTable, n_tasks: int, n_values: int, with_products: bool
) -> TaskResults:
    n_subsets, n_classes = len(table.bounds), table.bounds.shape[1] - 1
    return TaskResults(
        np.empty((n_values * max(n_classes - 1, 1), len(table.samples))),
        np.empty((n_values * n_tasks, SUMMARY_COLUMNS)),
        np.empty((n_values * len(table.test_samples), n_tasks // n_subsets)),
        np.full((2 * max(n_classes - 1, 1), len(table.samples)), np.nan)
        if with_products
        else NO_MATRIX,
    )


def _progress(report: ProgressCallback, queue: Indices) -> Callable[[float], None]:
    """The progress of one task is how far it has converged, and of many how many are done."""
    n_tasks = int(queue[2])
    if n_tasks == 1:
        return convergence(report, 0)
    return lambda _: report(0, min((queue[0] - 1) * queue[1] / n_tasks, 1.0))
