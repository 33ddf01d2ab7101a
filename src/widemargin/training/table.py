"""The table: one SVM on many subsets of the same rows, at each value on a regularisation path.

An ordinary fit is a table of one subset and one value. Cross-validation has a subset for each
split, and a permutation test one for each split of each permutation. They all share one kernel.

    row      one of the caller's, in X
    entry    the equal rows of one subset that have one target, merged; its first is its *leader*
    sample   an index into the shared kernel, which has each row that is used once
    task     one class pair of one subset; or without classes, the whole subset
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from widemargin.core.arena import Arena, fill, new_indices, with_arena
from widemargin.core.arrays import Array, Floats, Indices
from widemargin.core.errors import NotSeparableError
from widemargin.core.jit import compiled
from widemargin.core.progress import ProgressCallback, convergence
from widemargin.core.threads import WORK_PER_THREAD, run_on_threads
from widemargin.formulations.base import Hyperparameters
from widemargin.formulations.records import FORMULATIONS, Formulation, TrainingRows
from widemargin.kernels.precision import Precision
from widemargin.operators.base import Operator
from widemargin.operators.levels import NO_FLOATS, NO_INDICES
from widemargin.operators.low_rank import looks_definite
from widemargin.operators.requests import TaskOperators
from widemargin.operators.sources import KernelSource
from widemargin.operators.stored import GATHER_WORK
from widemargin.solvers.qp.options import DEFAULT_OPTIONS, QPSettings
from widemargin.solvers.stopping import Clock
from widemargin.training.calibration import CALIBRATION_FOLDS, Calibration
from widemargin.training.clusters import CLUSTER_TOL, started_from_clusters, suits_clusters
from widemargin.training.context import FitContext, InitialPoint
from widemargin.training.duplicates import Entries
from widemargin.training.layout import SUMMARY_COLUMNS, TaskResults, TaskTable
from widemargin.training.model import KernelModel, kernel_model
from widemargin.training.sharing import SHARED_MEMORY_SHARE, Sharing, TableSize, plan_sharing
from widemargin.training.tasks import TASK_WORK, Path, run_tasks

# One problem on more rows than this computes only the kernel values that it needs.
LARGEST_WHOLE_KERNEL = 6000
# Small problems get float64 and an exact finish, which add to their work, only if all the table's
# tasks together have at most this many kernel values.
SMALL_TABLE = 2**20
NO_MATRIX = np.empty((0, 0))


class Subset(NamedTuple):
    """The rows of X that one model is fitted on, and the rows `test` that it is to predict.

    `targets` and `weights` have a value for each of `rows`, and so has any `calibration`. A target
    is a position among the table's labels, or else a float.
    """

    rows: Indices
    targets: Array
    weights: Floats
    test: Indices = NO_INDICES
    calibration: Calibration | None = None


class SubsetTable(NamedTuple):
    """What to fit, on the `n_rows` rows of a source. `labels` is empty without classes."""

    source: KernelSource
    n_rows: int
    labels: list[Any]
    subsets: Sequence[Subset]
    formulation: Formulation
    path: Sequence[Hyperparameters]


class SolvedTable(NamedTuple):
    """The results of each subset at each value on the path.

    Attributes
    ----------
    decision_values : (n_values, all test rows, n_outputs)
        One subset after the other. In the class pair (i, j), with i < j, i is positive.
    summaries : (n_values, n_subsets, n_outputs, SUMMARY_COLUMNS)
    model : function
        Makes the model, given the numbers of a value and of a subset.
    """

    decision_values: Floats
    summaries: Floats
    model: Callable[[int, int], KernelModel]


def solve_table(table: SubsetTable, context: FitContext) -> SolvedTable:
    """Merge duplicate rows, plan how the tasks share the kernel, and solve them on threads."""
    entries = checked_entries(table)
    tasks, kernel_rows = task_table(table, entries, context.initial)
    size, n_values = TableSize.of(tasks.bounds), len(table.path)
    n_solves = n_values * (1 + CALIBRATION_FOLDS * bool(len(tasks.folds)))
    sharing, is_small = _share_kernel(table, kernel_rows, size, n_solves, context)
    results = empty_results(tasks, size.n_tasks, n_values, context.keeps_products)
    tasks = _with_start(table, tasks, sharing.whole, size, context)
    try:
        solve_tasks(table, tasks, sharing, is_small, _queue(size, n_solves), results, context)
    except NotSeparableError as error:
        raise _on_callers_rows(error, table, entries, tasks) from None
    return _solved(entries, tasks, sharing, results, n_values)


def _queue(size: TableSize, n_solves: int) -> Indices:
    """The next batch, the tasks in a batch, and the number of tasks, which is set to 0 to cancel.

    Neighbouring tasks write to the same cache lines, so a thread takes small ones in batches.
    """
    task_work = n_solves * (TASK_WORK + size.kernel_values / size.n_tasks * GATHER_WORK)
    return np.array([0, 1 + WORK_PER_THREAD // task_work, size.n_tasks], np.intp)


def _with_start(
    table: SubsetTable, tasks: TaskTable, whole: Operator, size: TableSize, context: FitContext
) -> TaskTable:
    """Large tasks that have no initial point may get one from their clusters."""
    problem = table.formulation, table.path[0]
    if len(tasks.initial) or not suits_clusters(whole, size, problem, context.stopping):
        return tasks
    first_value = table._replace(path=table.path[:1])
    rough = context._replace(stopping=replace(context.stopping, tol=CLUSTER_TOL), report=None)

    def solve(parts: TaskTable) -> Floats:
        own_size = TableSize.of(parts.bounds)
        parts = _with_start(first_value, parts, whole, own_size, rough)
        n_variables = own_size.largest * table.formulation.variables_per_sample
        sharing = plan_sharing(whole, own_size, n_variables, 1, False, rough)
        results = empty_results(parts, own_size.n_tasks, 1, False)
        solve_tasks(first_value, parts, sharing, False, _queue(own_size, 1), results, rough)
        return results.coefficients

    return started_from_clusters(tasks, whole, solve)


def checked_entries(table: SubsetTable) -> Entries:
    duplicate_of, subsets = table.source.first_duplicates(table.n_rows), table.subsets
    for subset in subsets:
        data = TrainingRows(duplicate_of[subset.rows], subset.targets, subset.weights, table.labels)
        for hyper in table.path:
            table.formulation.refuse_unsolvable(hyper, data)
    rows, targets, weights, _, _ = zip(*subsets, strict=True)
    listed = np.concatenate(rows), np.concatenate(targets), np.concatenate(weights)
    return Entries.merge(duplicate_of, _starts(rows), listed, len(table.labels) or 1)


def _starts(parts: Sequence[Array]) -> Indices:
    """Where each part begins once they are joined, and where the last ends."""
    return np.array([0, *accumulate(map(len, parts))], np.intp)


def task_table(
    table: SubsetTable, entries: Entries, initial: InitialPoint | None
) -> tuple[TaskTable, Indices]:
    """The compiled table, and the row of X for each sample of its shared kernel."""
    subsets, leaders = table.subsets, entries.leaders
    tests = [subset.test for subset in subsets]
    samples = np.concatenate([entries.rows[leaders], *tests])
    kernel_rows = np.empty(table.n_rows, np.intp)
    kernel_rows = kernel_rows[: with_arena(_renumber, samples, kernel_rows)]
    folds, platt_weights = NO_INDICES, NO_FLOATS
    if subsets[0].calibration:
        calibrations = [subset.calibration for subset in subsets]
        folds, factors = (np.concatenate(each)[leaders] for each in zip(*calibrations, strict=True))
        platt_weights = entries.totals * factors
    tasks = TaskTable(
        entries.bounds,
        samples[: len(leaders)],
        entries.totals,
        NO_FLOATS if table.labels else entries.keys[leaders].view(np.float64),
        *(_by_entry(initial, entries, table.n_rows) if initial else (NO_MATRIX, NO_MATRIX)),
        folds,
        platt_weights,
        _starts(tests),
        samples[len(leaders) :],
    )
    return tasks, kernel_rows


@compiled
def _renumber(arena: Arena, rows: Indices, distinct: Indices) -> int:
    """Replace each row by its rank in the order of first use. List those, and return how many.

    The first subset's samples are then the kernel's first, so its blocks need no gathering.
    """
    number_of, count = new_indices(arena, len(distinct)), 0
    fill(number_of, -1)
    for at in range(len(rows)):
        if number_of[rows[at]] < 0:
            number_of[rows[at]], distinct[count], count = count, rows[at], count + 1
        rows[at] = number_of[rows[at]]
    return count


def _by_entry(initial: InitialPoint, entries: Entries, n_rows: int) -> tuple[Floats, Floats]:
    """The coefficients to start from, and any products, in which a new row has NaN."""
    by_row = np.zeros((len(initial.dual_coef), n_rows))
    by_row[:, initial.support] = initial.dual_coef
    if initial.by_subset:
        return entries.add_up_by_subset(by_row), NO_MATRIX
    if initial.products is None:
        return entries.add_up(by_row), NO_MATRIX
    padded = np.pad(initial.products, [(0, 0), (0, 1)], constant_values=np.nan)
    columns = np.minimum(entries.rows[entries.leaders], initial.products.shape[1])
    return entries.add_up(by_row), padded.take(columns, axis=1)


def _share_kernel(
    table: SubsetTable, rows: Indices, size: TableSize, n_solves: int, context: FitContext
) -> tuple[Sharing, bool]:
    """How the tasks get K on these rows; and whether they are small, and so run in float64."""
    n_variables = size.largest * table.formulation.variables_per_sample
    is_small = n_variables <= DEFAULT_OPTIONS.small_problem and size.kernel_values <= SMALL_TABLE
    may_need_few = size.n_tasks * n_solves == 1 and len(rows) > LARGEST_WHOLE_KERNEL
    # A kernel function's whole matrix takes an unknown time, in which the clock is not read.
    is_timed = context.stopping.deadline < np.inf
    memory = 0 if may_need_few or is_timed else int(SHARED_MEMORY_SHARE * context.memory)
    lowest = Precision.DOUBLE if is_small else Precision.SINGLE
    whole = table.source.shared_operator(rows, lowest, memory)
    sharing = plan_sharing(whole, size, n_variables, n_solves, is_small, context)
    if table.formulation.uses_diagonal:
        # The diagonal must be float64. For the linear kernel it is that of the centred rows, and
        # the whole problem is then stated on those, with no correction for their centre.
        precise = whole if is_small else table.source.operator(rows, Precision.DOUBLE)
        kernel = sharing.kernel._replace(
            diagonal=precise.diagonal(), origin_products=NO_FLOATS, origin_squared_norm=0.0
        )
        sharing = sharing._replace(kernel=kernel)
    return sharing, is_small


def empty_results(tasks: TaskTable, n_tasks: int, n_values: int, has_products: bool) -> TaskResults:
    n_subsets, n_rows = len(tasks.bounds), max(tasks.bounds.shape[1] - 2, 1)
    return TaskResults(
        np.empty((n_values * n_rows, len(tasks.samples))),
        np.empty((n_values * n_tasks, SUMMARY_COLUMNS)),
        np.empty((n_values * len(tasks.test_samples), n_tasks // n_subsets)),
        np.full((2 * n_rows, len(tasks.samples)), np.nan) if has_products else NO_MATRIX,
    )


def solve_tasks(
    table: SubsetTable,
    tasks: TaskTable,
    sharing: Sharing,
    is_small: bool,
    queue: Indices,
    results: TaskResults,
    context: FitContext,
) -> None:
    stopping = context.stopping
    if context.report:
        stopping = replace(stopping, report=_progress(context.report, queue))
        context = context._replace(stopping=stopping)
    path, settings = path_and_settings(table, sharing, is_small, context)

    def work() -> None:
        operators = TaskOperators(sharing.whole, sharing.factory)
        # A gradient may overflow in float32. The solver notices, and raises the precision.
        with np.errstate(over="ignore", invalid="ignore"):
            with_arena(run_tasks, tasks, path, sharing.kernel, operators, settings, queue, results)

    def stop() -> None:
        queue[2] = 0
        stopping.cancelled.set()

    run_on_threads(work, sharing.at_once, stop)
    if context.report:
        context.report(0, 1.0)


def path_and_settings(
    table: SubsetTable, sharing: Sharing, is_small: bool, context: FitContext
) -> tuple[Path, QPSettings]:
    stopping, formulation = context.stopping, table.formulation
    limits = stopping.tol, stopping.max_steps, Clock.of(stopping)
    budget = sharing.budget.solver, sharing.budget.factor
    exactly = is_small and context.finishes_exactly
    settings = QPSettings(*limits, *budget, context.shrinking, exactly, sharing.options)
    values = np.array(table.path, np.float64)
    return Path(FORMULATIONS.index(formulation), formulation.variables_per_sample, values), settings


def _progress(report: ProgressCallback, queue: Indices) -> Callable[[float], None]:
    """The progress of one task is how far it has converged, and of many how many are done."""
    n_tasks = int(queue[2])
    if n_tasks == 1:
        return convergence(report, 0)
    return lambda _: report(0, min((queue[0] - 1) * queue[1] / n_tasks, 1.0))


def _on_callers_rows(
    error: NotSeparableError, table: SubsetTable, entries: Entries, tasks: TaskTable
) -> NotSeparableError:
    """The same error, with its evidence on the rows of X and not on the kernel's samples.

    Among several subsets it does not say which one failed, so there it stays as it is.
    """
    if len(table.subsets) > 1:
        return error
    shares, by_row = error.weights[tasks.samples] / entries.totals, np.zeros(table.n_rows)
    by_row[entries.rows] = shares[entries.entry_of] * entries.weights
    i, j = entries.keys[entries.leaders[shares.nonzero()[0][[0, -1]]]]
    return NotSeparableError(by_row, (table.labels[i], table.labels[j]), error.distance)


def _solved(
    entries: Entries, tasks: TaskTable, sharing: Sharing, results: TaskResults, n_values: int
) -> SolvedTable:
    operator, (n_tests, n_outputs) = sharing.whole, results.decision_values.shape
    coefficients = results.coefficients.reshape(n_values, -1, len(tasks.samples))
    summaries = results.summaries.reshape(n_values, -1, n_outputs, SUMMARY_COLUMNS)

    def model(value: int, subset: int) -> KernelModel:
        own, is_convex = coefficients[value], operator.definite
        if is_convex is None:
            span = slice(tasks.bounds[subset, 0], tasks.bounds[subset, -1])
            is_convex = looks_definite(operator, tasks.samples[span][own[:, span].any(axis=0)])
        solved = own, summaries[value, subset], is_convex, operator.origin
        fitted = kernel_model(entries, subset, *solved)
        if not len(results.products):
            return fitted
        products = results.products.take(entries.entry_of, axis=1)
        return fitted._replace(products=np.where(entries.entry_of >= 0, products, np.nan))

    f = results.decision_values.reshape(n_values, n_tests // n_values, n_outputs)
    return SolvedTable(f, summaries, model)
