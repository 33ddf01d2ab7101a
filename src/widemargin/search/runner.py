"""Scores the cells of a grid on every split: paths on threads, and the rest by ordinary fits.

A path runs on the task table, for all splits that can share its kernel at once. If its scorer needs
fitted models, it runs split by split.
"""

import copy
import math
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from sklearn import config_context, get_config
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import _num_samples

from widemargin.backends.selection import uses_device
from widemargin.core.resources import cache_bytes, thread_count
from widemargin.core.threads import team_map
from widemargin.estimators.fitting import stopping_rule, warn_unless_optimal
from widemargin.kernels.combined import CombinedKernel
from widemargin.kernels.records import KERNELS
from widemargin.operators.cache import CACHING_WORK
from widemargin.search.folds import CellResult, CrossValidationContext, Fold, Parameters
from widemargin.search.path import RegularisationPath
from widemargin.search.plan import PathCells, parameters_key, plan_paths
from widemargin.search.sharing import SharedFeatures, SplitOutcome, can_share
from widemargin.search.wrappers import ignores_targets, innermost
from widemargin.solvers.qp.working_set import memory_wanted
from widemargin.training.context import FitContext

# A task table takes at most about this many training rows, times the values on its path.
ENTRIES_PER_TABLE = 2**22


class _Job(NamedTuple):
    """One path on some splits that have the same features and the same kernel."""

    cells: PathCells
    features: SharedFeatures | Fold
    splits: list[int]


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
        self._is_cancelled = False
        # Each running job has an event of its own, which an error in that job sets too.
        self._cancellations: set[threading.Event] = set()

    def run(self, report: Callable[[float], None], pre_dispatch: Any) -> None:
        """`report` is told what share of the work is done."""
        self._report = report
        if paths := plan_paths(self._context, self._grid)[0]:
            self._run_jobs(self._jobs(paths))
        self._run_ordinary_fits(pre_dispatch)

    def _run_ordinary_fits(self, pre_dispatch: Any) -> None:
        """For the cells on no path, and the failed jobs: they treat errors by `error_score`."""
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
            self._record(*wanted[at], result)

    @property
    def _has_time(self) -> bool:
        return time.monotonic() < self._deadline and not self._is_cancelled

    def _cancel(self) -> None:
        self._is_cancelled = True
        for event in self._cancellations.copy():
            event.set()

    def _record(self, cell: int, split: int, result: CellResult) -> None:
        self.results[cell, split] = result
        self._report(len(self.results) / (len(self._grid) * len(self._context.splits)))

    def _jobs(self, paths: list[PathCells]) -> list[_Job]:
        """The jobs that use the same features are together, so that few of those are held at once.

        Under a deadline they go path by path, so that cells get all their scores early.
        """
        known: dict[Hashable, SharedFeatures | Fold] = {}
        jobs = []
        for path in paths:
            kind = SharedFeatures if can_share(self._context, path.svm) else Fold
            for key, splits in self._splits_by_features(path, kind is SharedFeatures).items():
                new = kind(self._context, path.outer, splits[0])
                features = known.setdefault((kind, parameters_key(path.outer), key), new)
                for batch in self._splits_by_table(path, splits):
                    features.n_users += 1
                    jobs.append(_Job(path, features, batch))
        order = {features: place for place, features in enumerate(known.values())}
        has_deadline = self._deadline < float("inf")
        return jobs if has_deadline else sorted(jobs, key=lambda job: order[job.features])

    def _splits_by_features(self, path: PathCells, may_share: bool) -> dict[Hashable, list[int]]:
        """The splits, in groups whose SVM sees the same features."""
        context, numbers = self._context, range(len(self._context.splits))
        if may_share and not innermost(context.estimator)[0]:
            return {None: list(numbers)}
        if not (may_share and ignores_targets(context.with_parameters(path.outer))):
            return {number: [number] for number in numbers}
        groups: dict[Hashable, list[int]] = {}
        for number, (train, test, _) in enumerate(context.splits):
            groups.setdefault((train.tobytes(), test.tobytes()), []).append(number)
        return groups

    def _splits_by_table(self, path: PathCells, splits: list[int]) -> Iterator[list[int]]:
        """Those with the same gamma, in batches of a bounded size."""
        groups = {b"": splits}
        if _has_gamma_from_data(path.svm):
            groups = {}
            for split in splits:
                groups.setdefault(self._context.splits[split].train.tobytes(), []).append(split)
        entries = _num_samples(self._context.X) * len(path.values) * self._context.n_classes
        step = max(1, ENTRIES_PER_TABLE // entries)
        for group in groups.values():
            yield from (group[first : first + step] for first in range(0, len(group), step))

    def _run_jobs(self, jobs: list[_Job]) -> None:
        """A job's memory never depends on the threads, so no more run at once than fit."""
        threads, X = thread_count(self._n_jobs), self._context.X
        is_wide = math.prod(getattr(X, "shape", ())[1:]) > CACHING_WORK / 2
        needed = memory_wanted(_num_samples(X)) + is_wide * 4 * _num_samples(X) ** 2
        at_once = max(1, min(threads, _job_memory(jobs[0].cells.svm) // needed))
        # A kernel function may not be thread-safe, and a device's memory is for one fit.
        if any(callable(job.cells.svm.kernel) or uses_device(job.cells.svm.device) for job in jobs):
            at_once = 1
        config = get_config()  # scikit-learn's settings, such as metadata routing, are per thread

        def run_job(job: _Job) -> None:
            with config_context(**config):
                self._try_job(job, threads)

        team_map(run_job, jobs, at_once, threads, self._cancel)

    def _try_job(self, job: _Job, threads: int) -> None:
        cancelled = threading.Event()
        self._cancellations.add(cancelled)
        try:
            if self._has_time:
                self._run_job(job, threads, cancelled)
        except Exception:
            pass  # its cells get ordinary fits, which find out which of them fail
        finally:
            self._cancellations.discard(cancelled)
            job.features.release()

    def _run_job(self, job: _Job, threads: int, cancelled: threading.Event) -> None:
        (cells, features, splits), started = job, time.perf_counter()
        svm, n_fits = copy.copy(cells.svm), len(cells.values) * len(splits)
        svm.n_jobs, svm.verbose = threads, False
        context = self._fit_context(svm, n_fits, cancelled)
        if isinstance(features, SharedFeatures):
            features.prepare(svm)
            outcomes = features.outcomes(svm, cells.values, splits, context)
        else:
            features.prepare()
            outcomes = self._outcomes_of_models(svm, cells.values, features, context)
        # All the fitting is done by the time that the first outcome comes.
        first, fitted = next(outcomes, None), time.perf_counter()
        everything = [first, *outcomes] if first else []
        seconds = {"fit_time": fitted - started, "score_time": time.perf_counter() - fitted}
        common = {name: total / n_fits for name, total in seconds.items()} | {"fit_error": None}
        for split, number, scores, certificate in everything:
            if not certificate or certificate.status != "max_time" or self._has_time:
                if certificate:
                    warn_unless_optimal(svm, certificate)
                self._record(cells.cells[number], split, common | scores)

    def _fit_context(self, svm: Any, n_fits: int, cancelled: threading.Event) -> FitContext:
        """Each fit may take the SVM's own `max_time`, within the search's deadline."""
        deadline = min(time.monotonic() + (svm.max_time or float("inf")) * n_fits, self._deadline)
        stopping = replace(stopping_rule(svm), deadline=deadline, cancelled=cancelled)
        context: FitContext = svm._fit_context(stopping, _job_memory(svm))
        return context

    def _outcomes_of_models(
        self, svm: Any, values: list[float], fold: Fold, context: FitContext
    ) -> Iterator[SplitOutcome]:
        seen = fold.preprocessing
        with svm._hold(seen.X) as data:
            path = RegularisationPath(svm, data, seen.y, seen.sample_weight, values, context)
            for number, model in enumerate(path.models):
                estimator = seen.around(path.fitted(number))
                scores = {
                    name: self._context.score(estimator, side) for name, side in fold.sides.items()
                }
                yield SplitOutcome(fold.split, number, scores, model.certificate)


def _has_gamma_from_data(svm: Any) -> bool:
    if isinstance(svm.kernel, CombinedKernel):
        return any(map(_has_gamma_from_data, svm.kernel._parts()))
    is_built_in = isinstance(svm.kernel, str) and svm.kernel in KERNELS
    return is_built_in and "gamma" in KERNELS[svm.kernel].parameters and svm.gamma == "scale"


def _job_memory(svm: Any) -> int:
    return cache_bytes(svm.cache_size)
