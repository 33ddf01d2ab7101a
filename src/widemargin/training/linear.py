"""Training of linear SVMs: from X and a table of losses to coefficients and intercepts.

`linear_data.py` prepares X once. Each loss, such as one class against the rest, makes a problem on
it. `linear_tasks.py` solves those side by side, and this file gathers their results.
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from widemargin.core.arena import with_arena
from widemargin.core.arrays import Floats, Indices, Matrix
from widemargin.core.certificate import Certificate, merge_certificates
from widemargin.core.lazy import Memo
from widemargin.core.progress import ProgressCallback, convergence
from widemargin.core.threads import WORK_PER_THREAD, Result, parallel_map, run_on_threads
from widemargin.data.products import affine_map
from widemargin.data.rows import PASS_WORK_PER_ENTRY, RowFormat, Rows
from widemargin.data.statistics import first_duplicates
from widemargin.formulations.linear import NO_VALUES, LossTable
from widemargin.operators.levels import NO_INDICES
from widemargin.solvers.linear.gram_descent import Gram
from widemargin.solvers.linear.options import DEFAULT_LINEAR_OPTIONS, LinearOptions
from widemargin.solvers.stopping import Clock, Stopping
from widemargin.training.linear_data import linear_data, used_columns
from widemargin.training.linear_gram import NO_GRAM, gram_of, repays_gram
from widemargin.training.linear_tasks import LinearResults, LinearTasks, TaskResult, solve_tasks
from widemargin.training.memory import refuse_huge_coefficients

# A solve holds about this many arrays with an entry per sample.
ARRAYS_PER_SOLVE = 16
# Working arrays with this many entries in all are affordable, however small the data is.
AFFORDABLE_ENTRIES = 2**20


class LinearWarmStart(NamedTuple):
    """The arrays of an earlier `LinearModel` of the same samples."""

    coefficients: Floats
    intercepts: Floats
    multipliers: Any

    def of_output(self, output: int) -> "LinearWarmStart":
        return LinearWarmStart(*(each[output : output + 1] for each in self))


@dataclass(frozen=True)
class LinearModel:
    """The result of training.

    Attributes
    ----------
    coefficients : array of shape (n_outputs, n_features)
    intercepts : array of shape (n_outputs,)
    multipliers : CSR array of shape (n_outputs, n_samples)
    steps : int
        The most that any one problem took.
    certificate : Certificate
    """

    coefficients: Floats
    intercepts: Floats
    multipliers: Any
    steps: int
    certificate: Certificate

    @property
    def solution(self) -> LinearWarmStart:
        return LinearWarmStart(self.coefficients, self.intercepts, self.multipliers)


class LinearTrainer:
    """Holds X in the form that the solvers want, and fits losses to it.

    `intercept_scaling` is the constant feature of a penalised intercept, as in LIBLINEAR; 0 for no
    intercept; or None for a free one. `n_problems` is about how many will be solved in all, on X or
    on parts of it. It decides whether they share a Gram matrix.
    """

    def __init__(
        self,
        X: Matrix,
        weights: Floats,
        intercept_scaling: float | None,
        threads: int,
        n_problems: int = 1,
        options: LinearOptions = DEFAULT_LINEAR_OPTIONS,
    ) -> None:
        self._n_samples, self._n_features = X.shape
        self._threads, self._options = threads, options
        self._columns = used_columns(X)
        self._data = linear_data(
            X, self._columns, weights, intercept_scaling, options.free_intercept_scaling
        )
        # The parts that `on_rows` makes share these two, and each knows its rows in the whole.
        self._whole, self._memo, self._rows = self._data, Memo(), np.arange(self._n_samples)
        self._repays_gram = repays_gram(self._data, n_problems)

    @property
    def shape(self) -> tuple[int, int]:
        return self._n_samples, self._n_features

    def on_rows(self, rows: Indices, threads: int) -> "LinearTrainer":
        """A trainer for some of the rows, which shares their values with this one."""
        part, data = copy.copy(self), self._data
        part._n_samples, part._threads, part._rows = len(rows), threads, self._rows[rows]
        part._data = data._replace(
            rows=data.rows.take(rows), squared_norms=data.squared_norms[rows]
        )
        return part

    def side_by_side(
        self, work: Callable[["LinearTrainer", int], Result], count: int, stopping: Stopping
    ) -> list[Result]:
        """Return work(trainer, k) for k in range(count). Each trainer has its share of the threads.

        A call is taken to cost one solve.
        """
        part, at_once = copy.copy(self), self._at_once(count)
        part._threads = self._threads // at_once
        return parallel_map(partial(work, part), range(count), at_once, stopping.cancelled.set)

    def duplicate_groups(self) -> Indices:
        """For each row, the first that equals it."""
        return first_duplicates(self._data.rows, self._threads)

    def decision_values(self, solution: LinearWarmStart, rows: Indices) -> Floats:
        """Return f on these rows of X, of shape (len(rows), n_outputs)."""
        return affine_map(self._data.rows.take(rows), *self._centred(solution), self._threads)

    def fit(
        self,
        losses: LossTable,
        l1_penalty: bool,
        stopping: Stopping,
        report: ProgressCallback,
        warm_start: LinearWarmStart | None,
    ) -> LinearModel:
        """Solve a problem for each loss, and stack their outputs in that order."""
        n_outputs, at_once = losses.n_losses * losses.n_outputs, self._at_once(losses.n_losses)
        refuse_huge_coefficients(n_outputs, self._n_features)
        gram = NO_GRAM if l1_penalty or losses.n_outputs > 1 else self._gram()
        tasks = LinearTasks(
            np.zeros(1, np.intp),
            self._data,
            losses,
            l1_penalty,
            self._options_for(losses.n_losses),
            stopping.tol,
            stopping.max_steps,
            self._threads // at_once,
            gram,
            *self._solver_start(warm_start, n_outputs, losses.offset, gram is NO_GRAM),
            np.empty((n_outputs, self._data.rows.n_features)),
            np.empty(n_outputs),
        )
        results = _solve_on_threads(tasks, at_once, stopping, report)
        return LinearModel(
            self._with_all_columns(tasks.coefficients),
            tasks.intercepts,
            _stacked_multipliers(results, self._n_samples),
            steps=max(1, *(result.steps for result in results)),
            certificate=merge_certificates([result.certificate for result in results]),
        )

    def _options_for(self, n_losses: int) -> LinearOptions:
        entries, options = self._data.rows.entries_per_row * self._n_samples, self._options
        is_small = entries <= options.small_problem_entries
        if is_small and n_losses * entries > options.small_table_entries:
            return replace(options, small_problem_entries=0)
        return options

    def _at_once(self, n_losses: int) -> int:
        """Return how many problems run side by side. They share the threads.

        Each thread must get enough work to repay waking it. The working arrays must fit in the size
        of the data, though two problems always may run.
        """
        if n_losses == 1:
            return 1
        entries = len(self._data.rows.values) + self._n_samples
        work = n_losses * self._options.least_passes * entries * PASS_WORK_PER_ENTRY
        per_problem = ARRAYS_PER_SOLVE * self._n_samples + self._data.rows.n_features
        affordable = max(max(entries, AFFORDABLE_ENTRIES) // per_problem, 2)
        return max(1, min(self._threads, n_losses, affordable, int(work / WORK_PER_THREAD)))

    def _gram(self) -> Gram:
        if not self._repays_gram:
            return NO_GRAM
        values, positions = self._memo.get("gram", partial(gram_of, self._whole, self._threads))
        return Gram(values, positions[self._rows])

    def _solver_start(
        self, warm_start: LinearWarmStart | None, n_outputs: int, offset: float, with_weights: bool
    ) -> tuple[Floats, Rows]:
        """Return an earlier model as the solver's flat weights, and its multipliers as rows."""
        data = self._data
        if warm_start is None or len(warm_start.intercepts) < n_outputs:
            return NO_VALUES, data.rows.take(NO_INDICES)
        multipliers = RowFormat(sparse=True).rows(warm_start.multipliers)
        if not with_weights:
            return NO_VALUES, multipliers
        (w, intercepts), scaling = self._centred(warm_start), data.intercept_scaling
        u = np.column_stack([w, (intercepts - offset) / scaling if scaling else 0 * intercepts])
        return u.ravel(), multipliers

    def _centred(self, solution: LinearWarmStart) -> tuple[Floats, Floats]:
        """Return the w and b that give the same f on the prepared rows."""
        w = solution.coefficients
        w = w if self._columns is None else w[:, self._columns]
        return w, solution.intercepts + (w * self._data.origin).sum(axis=1)

    def _with_all_columns(self, coefficients: Floats) -> Floats:
        if self._columns is None:
            return coefficients
        widened = np.zeros((len(coefficients), self._n_features))
        widened[:, self._columns] = coefficients
        return widened


def _solve_on_threads(
    tasks: LinearTasks, threads: int, stopping: Stopping, report: ProgressCallback
) -> list[TaskResult]:
    """Make one compiled call on each thread, and return the results in the order of the losses."""
    n_losses, results = tasks.losses.n_losses, LinearResults(stopping.tol, report, {})
    monitors = [convergence(report, index) for index in range(n_losses)]

    def work() -> None:
        current: Indices = np.zeros(1, np.intp)
        reporting = replace(stopping, report=lambda ratio: monitors[current[0]](ratio))
        with_arena(solve_tasks, tasks, Clock.of(reporting), current, results)

    def stop() -> None:
        tasks.queue[0] = n_losses
        stopping.cancelled.set()

    run_on_threads(work, threads, stop)
    return [results.by_index[index] for index in range(n_losses)]


def _stacked_multipliers(results: list[TaskResult], n_samples: int) -> Any:
    lengths = [length for result in results for length in result.row_lengths]
    values = np.concatenate([result.multipliers for result in results])
    support = np.concatenate([result.support for result in results])
    pointers = np.array([0, *accumulate(lengths)], np.intp)
    return sp.csr_array((values, support, pointers), (len(lengths), n_samples))
