"""Recursive feature elimination with the linear kernel, as one table that is solved at each step.

The steps (`dropping.py`) subtract columns from a stored Gram matrix, and each starts from the last
solution. Subtraction leaves K with the rounding errors of the larger matrix that it was. The solver
is told so, and where they near `tol` it computes from the remaining columns themselves. To keep
that rare, the steps run in *stages*, each of which centres its columns and computes K afresh.
"""

import functools
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from widemargin.core.arena import with_arena
from widemargin.core.arrays import Indices, Matrix
from widemargin.core.threads import WORK_PER_THREAD
from widemargin.data.rows import RowFormat, Rows
from widemargin.kernels.precision import NO_CENTRE, Precision
from widemargin.kernels.records import Linear
from widemargin.operators.base import BlockBuffer, Operator, block_bytes
from widemargin.operators.linear import LinearKernelOperator
from widemargin.operators.precomputed import PrecomputedOperator
from widemargin.operators.requests import TaskOperators
from widemargin.operators.sources import FeatureSource
from widemargin.operators.stored import GATHER_WORK
from widemargin.solvers.qp.options import DEFAULT_OPTIONS
from widemargin.training.context import FitContext
from widemargin.training.dropping import (
    STEP_DONE,
    STEP_FAILED,
    EliminationStage,
    EliminationSteps,
    finish_step,
    run_steps,
)
from widemargin.training.sharing import (
    LARGEST_TASK,
    SHARED_MEMORY_SHARE,
    Sharing,
    TableSize,
    plan_sharing,
)
from widemargin.training.table import (
    SMALL_TABLE,
    SubsetTable,
    checked_entries,
    empty_results,
    path_and_settings,
    solve_tasks,
    task_table,
)
from widemargin.training.tasks import TASK_WORK

# A step passes over all of K, and a fit of its own over all of X. The first is the cheaper up to
# this many rows, or up to this many for each entry of a row.
FEW_ROWS, ROWS_PER_ENTRY = 1024, 4
# A sparse entry costs about this many dense ones, and so does one that many class pairs read.
DEARER_ENTRY = 3
# A stage has at most as many subtractions as K had terms, and each rounds at K's full size. With
# them, K's error is up to this many times what it was.
DOWNDATE_ERROR = 3.0
# A stage ends when K's trace has fallen to this share, which has cost K four bits.
LEAST_TRACE_SHARE = 1 / 16
# Threads are woken anew at each step, so its class pairs share them only above this much work.
THREADED_STEP_WORK = 8 * WORK_PER_THREAD


def suits_gram_matrix(X: Matrix, n_classes: int, memory: int) -> bool:
    """Whether `eliminate` beats separate fits on X, and has room in `memory` bytes."""
    n_rows, is_dearer = X.shape[0], n_classes > 2 or not isinstance(X, np.ndarray)
    entries_per_row = X.size / n_rows * (DEARER_ENTRY if is_dearer else 1)
    most_rows = min(max(FEW_ROWS, ROWS_PER_ENTRY * entries_per_row), LARGEST_TASK)
    return n_rows <= most_rows and block_bytes(n_rows, np.float64) <= SHARED_MEMORY_SHARE * memory


def eliminations_at_once(X: Matrix, memory: int) -> int:
    """How many fit in `memory` bytes. Each has K, the solver's blocks, and three copies of X."""
    return max(1, memory // (3 * block_bytes(X.shape[0], np.float64) + 3 * 8 * int(X.size)))


def eliminate(
    X: Matrix,
    table: SubsetTable,
    steps: EliminationSteps,
    context: FitContext,
    report: Callable[[int], None] | None,
) -> None:
    """Make the steps, up to the first that does not end optimal.

    `table` has one subset and one value, and its source is the linear kernel on X. Its
    formulation's coefficients must sum to zero. `report` is given the number of each step made.
    """
    eliminator, outcome = _Eliminator(X, table, steps, context, report), STEP_DONE
    while outcome != STEP_FAILED and steps.n_done[0] < len(steps.decision_values):
        outcome = eliminator.run_stage()


class _Eliminator:
    """What all stages have in common. A task starts from the coefficients that it last wrote."""

    def __init__(
        self,
        X: Matrix,
        table: SubsetTable,
        steps: EliminationSteps,
        context: FitContext,
        report: Callable[[int], None] | None,
    ) -> None:
        self._X, self._table, self._steps = X, table, steps
        self._context, self._report = context, report
        tasks, self._kernel_rows = task_table(table, checked_entries(table), None)
        self._size = size = TableSize.of(tasks.bounds)
        self._results = empty_results(tasks, size.n_tasks, 1, False)
        self._results.coefficients[:] = 0
        self._tasks = tasks._replace(initial=self._results.coefficients)
        self._n_variables = size.largest * table.formulation.variables_per_sample
        is_small = self._n_variables <= DEFAULT_OPTIONS.small_problem
        self._is_small = is_small and size.kernel_values <= SMALL_TABLE

    def run_stage(self) -> int:
        """Make steps on a new Gram matrix, and return how the last one ended."""
        steps = self._steps
        features = np.flatnonzero(steps.last_steps >= steps.n_done[0])
        operator = self._operator_on(features)
        sharing, rows = self._sharing(operator), operator.level().rows
        columns = RowFormat(True).rows(rows.to_matrix().T.tocsr()) if rows.sparse else rows
        least_trace = LEAST_TRACE_SHARE * float(sharing.kernel.diagonal.sum())
        stage = EliminationStage(rows, columns, features, least_trace)
        whole = _OnRemainingColumns(rows, features, steps.n_done, sharing.whole.threads)
        sharing = sharing._replace(whole=cast(Operator, whole))
        if sharing.at_once > 1 or self._report:
            return self._step_by_step(stage, sharing)
        path, settings = path_and_settings(self._table, sharing, self._is_small, self._context)
        solving = self._tasks, path, sharing.kernel, TaskOperators(sharing.whole), settings
        with np.errstate(over="ignore", invalid="ignore"):
            return with_arena(run_steps, steps, stage, *solving, self._results)

    def _operator_on(self, features: Indices) -> Operator:
        """K on a copy of these columns, which the stage may then change."""
        X, threads = self._X[self._kernel_rows], self._table.source.threads
        if len(features) < X.shape[1]:
            X = X.take(features, axis=1) if isinstance(X, np.ndarray) else X[:, features]
        row_format = RowFormat(RowFormat.for_matrix(X).sparse)
        source = FeatureSource(row_format, row_format.rows(X, threads), Linear(), threads)
        return source.operator(np.arange(X.shape[0]), Precision.DOUBLE).for_small_problems()

    def _sharing(self, operator: Operator) -> Sharing:
        """K as a stored matrix, with the errors that it can have by the end of the stage."""
        size, fresh, (gram, positions) = self._size, operator.level(), operator.gram(BlockBuffer())
        work = size.n_tasks * TASK_WORK + size.kernel_values * GATHER_WORK
        threads = operator.threads if work > THREADED_STEP_WORK else 1
        stored = PrecomputedOperator(gram, threads).restrict(positions)
        stored.rank, stored.definite = operator.rank, True
        context = self._context._replace(memory=self._context.memory - gram.nbytes)
        sharing = plan_sharing(stored, size, self._n_variables, 1, self._is_small, context)
        level = sharing.kernel.double._replace(
            row_error=DOWNDATE_ERROR * fresh.row_error, column_error=fresh.column_error
        )
        return sharing._replace(kernel=sharing.kernel._replace(double=level))

    def _step_by_step(self, stage: EliminationStage, sharing: Sharing) -> int:
        """As `run_steps`, but with the class pairs on threads, and a report after each step."""
        steps, tasks, results, outcome = self._steps, self._tasks, self._results, STEP_DONE
        clock = path_and_settings(self._table, sharing, self._is_small, self._context)[1].clock
        while outcome == STEP_DONE and steps.n_done[0] < len(steps.decision_values):
            queue = np.array([0, 1, self._size.n_tasks], np.intp)
            solve_tasks(self._table, tasks, sharing, self._is_small, queue, results, self._context)
            clock.is_out_of_time = self._context.stopping.is_out_of_time()
            outcome = with_arena(finish_step, steps, stage, tasks, sharing.kernel, clock, results)
            if self._report and outcome != STEP_FAILED:
                self._report(int(steps.n_done[0]) - 1)
        return outcome


class _OnRemainingColumns:
    """Stands for the operator on the present step's columns, and makes it only if it is used.

    The solver wants one for more precision than K has, and for the interior-point method. The
    rows stay centred as K is, so that the products of the two agree.
    """

    def __init__(self, rows: Rows, features: Indices, n_done: Indices, threads: int) -> None:
        @functools.lru_cache(maxsize=1)
        def operator_at(_step: int) -> Operator:
            own = RowFormat(rows.sparse).rows(rows.to_matrix()[:, np.flatnonzero(features >= 0)])
            return LinearKernelOperator.on(own, NO_CENTRE, threads).for_small_problems()

        self._operator_at, self._n_done = operator_at, n_done

    def __getattr__(self, name: str) -> Any:
        return getattr(self._operator_at(int(self._n_done[0])), name)
