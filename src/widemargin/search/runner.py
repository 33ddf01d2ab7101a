"""Gets the result of every cell on every split: by tables on threads, or else by ordinary fits."""

import time
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

from sklearn import config_context, get_config
from sklearn.utils.parallel import Parallel, delayed

from widemargin.core.lazy import Memo
from widemargin.core.progress import progress_bar
from widemargin.core.resources import thread_count
from widemargin.core.threads import team_map
from widemargin.estimators.fitting import warn_unless_optimal
from widemargin.estimators.table import Split, Table
from widemargin.search.folds import CellResult, CrossValidationContext, FittedSplits, Parameters
from widemargin.search.plan import ENTRIES_PER_TABLE, Job, plan_jobs, plan_paths
from widemargin.solvers.stopping import Cancellation


class Runner:
    """After `run`, `results[cell, split]` is there unless the deadline came first."""

    def __init__(
        self,
        context: CrossValidationContext,
        grid: list[Parameters],
        n_jobs: int | None,
        deadline: float,
    ) -> None:
        self._context, self._grid, self._n_jobs, self._deadline = context, grid, n_jobs, deadline
        self.results: dict[tuple[int, int], CellResult] = {}
        self._report: Callable[[float], None] = lambda _: None
        self._is_cancelled, self._scratch = False, Memo()
        # Each running job has an event of its own, which an error in that job sets too.
        self._cancellations: set[Cancellation] = set()
        self._failures: list[tuple[Job, Exception]] = []

    def run(self, report: Callable[[float], None], pre_dispatch: Any) -> None:
        """`report` is told what share of the work is done."""
        self._report = report
        if paths := plan_paths(self._context, self._grid)[0]:
            self._run_jobs(plan_jobs(self._context, paths, self._deadline < float("inf")))
        self._run_ordinary_fits(pre_dispatch)
        for job, error in self._failures:
            self._warn_unless_explained(job, error)

    @property
    def _has_time(self) -> bool:
        return time.monotonic() < self._deadline and not self._is_cancelled

    def _cancel(self) -> None:
        self._is_cancelled = True
        for event in self._cancellations.copy():
            event.set()

    def _record(self, results: dict[tuple[int, int], CellResult]) -> None:
        self.results.update(results)
        self._report(len(self.results) / (len(self._grid) * len(self._context.splits)))

    def _run_jobs(self, jobs: list[Job]) -> None:
        threads = thread_count(jobs[0].path.svm.n_jobs if self._n_jobs is None else self._n_jobs)
        at_once = min(threads, *(job.path.plan.most_at_once for job in jobs))
        config = get_config()  # scikit-learn's settings, such as metadata routing, are per thread

        def run_job(job: Job) -> None:
            self._cancellations.add(cancelled := Cancellation())
            try:
                with config_context(**config):
                    self._record(self._results_of(job, threads, cancelled))
            except Exception as error:
                # One bad cell fails its whole table, and the user's own steps can raise anything.
                # Ordinary fits find out which cells fail, and treat them by `error_score`.
                self._failures.append((job, error.with_traceback(None)))
            finally:
                self._cancellations.discard(cancelled)
                job.features.release()

        team_map(run_job, jobs, at_once, threads, self._cancel)
        self._scratch.clear()

    def _results_of(
        self, job: Job, threads: int, cancelled: Cancellation
    ) -> dict[tuple[int, int], CellResult]:
        """Fit the job's table, and score it. Each task's times are its share of the whole."""
        started, path = time.perf_counter(), job.path
        if not (self._has_time and (fits := self._fit(job, threads, cancelled))):
            return {}
        fitted, by_value = time.perf_counter(), self._context.results(fits, path.svm)
        seconds = {"fit_time": fitted - started, "score_time": time.perf_counter() - fitted}
        n_tasks = len(path.cells) * len(fits.splits)
        common = {name: total / n_tasks for name, total in seconds.items()} | {"fit_error": None}
        results = {
            (cell, split): common | result
            for cell, row in zip(path.cells, by_value, strict=True)
            for split, result in zip(fits.splits, row, strict=True)
        }
        for (value, at), certificate in fits.fitted.unfinished().items():
            if certificate.status == "max_time" and not self._has_time:
                del results[path.cells[value], fits.splits[at]]
            else:
                warn_unless_optimal(path.svm, certificate)
        return results

    def _fit(self, job: Job, threads: int, cancelled: Cancellation) -> FittedSplits | None:
        """None if the table takes none of the job's splits."""
        if not (data := job.features.for_splits(job.splits)):
            return None
        table = Table(
            X=data.X,
            n_labelled=data.n_labelled,
            sample_weight=data.sample_weight,
            splits=data.splits,
            values=job.path.values,
            needs_probabilities=self._context.needs_probabilities(job.path.svm),
            threads=threads,
            deadline=self._deadline,
            cancelled=cancelled,
            memo=job.features.memo if job.features.n_users > 1 else None,
            scratch=self._scratch,
            is_for_scores=self._context.is_for_scores,
        )
        fitted = job.path.svm._fit_table(table)
        splits = [job.splits[at] for at in fitted.splits]
        is_usable = splits and self._context.accepts(fitted)
        return FittedSplits(fitted, splits, data.preprocessing) if is_usable else None

    def _run_ordinary_fits(self, pre_dispatch: Any) -> None:
        """For every task that no table has taken."""
        cells, splits = range(len(self._grid)), range(len(self._context.splits))
        if len(self.results) == len(cells) * len(splits):
            return
        wanted = [
            (cell, split) for cell in cells for split in splits if (cell, split) not in self.results
        ]
        fits = (
            delayed(self._context.ordinary_fit)(self._grid[cell], split)
            for cell, split in wanted
            if self._has_time
        )
        parallel = Parallel(self._n_jobs, pre_dispatch=pre_dispatch, return_as="generator")
        for at, result in enumerate(parallel(fits)):
            self._record({wanted[at]: result})

    def _warn_unless_explained(self, job: Job, error: Exception) -> None:
        """A table's error must show again in one of its cells. If not, it must not go unseen."""
        tasks = [(cell, split) for cell in job.path.cells for split in job.splits]
        results = [self.results.get(task) for task in tasks]
        if all(result and not self._context.has_failed(result) for result in results):
            warnings.warn(
                f"Fitting {len(tasks)} models together failed with {error!r}, though each succeeds "
                "alone. The results are right, and are from slower, separate fits. Unless the data "
                "has bad rows that no fit uses, this is a bug in widemargin.",
                RuntimeWarning,
                stacklevel=2,
            )


def results_by_split(
    context: CrossValidationContext,
    splits: Iterable[Split],
    n_jobs: int | None,
    shows_progress: bool = False,
    pre_dispatch: int | str = "2*n_jobs",
) -> list[CellResult]:
    """The estimator's result on each of these splits, which take the place of the context's.

    They are drawn in batches, since leave-one-out has n^2 indices.
    """
    batch_size, splits = max(1, ENTRIES_PER_TABLE // max(context.n_rows, 1)), iter(splits)
    results: list[CellResult] = []
    while batch := list(islice(splits, batch_size)):
        runner = Runner(replace(context, splits=batch), [{}], n_jobs, float("inf"))
        with progress_bar(f"{len(batch)} folds", 1, shows_progress, time_left=True) as report:
            runner.run(partial(report, 0), pre_dispatch)
        results += [runner.results[0, split] for split in range(len(batch))]
    return results
