"""Scores the cells of a grid on every fold: paths on threads, and the rest by ordinary fits."""

import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, NamedTuple

from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.utils.parallel import Parallel, delayed

from widemargin.backends.selection import uses_device
from widemargin.core.resources import cache_bytes, thread_count
from widemargin.core.threads import parallel_map
from widemargin.estimators.fitting import warn_unless_optimal
from widemargin.search.folds import CellResult, CrossValidationContext, Fold, Parameters
from widemargin.search.path import RegularisationPath
from widemargin.search.plan import PathCells, parameters_key, plan_paths
from widemargin.training.context import FitContext, ThreadBuffers

# Of `cache_size`, the share for the distance caches of the folds in use.
DISTANCE_CACHE_SHARE = 0.4


class _PathResources(NamedTuple):
    """What one path on one fold gets: threads, and shares of `cache_size`."""

    threads: int
    solver_share: float
    distance_cache_share: float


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
        self._cancelled, self._buffers = threading.Event(), ThreadBuffers()
        self._report: Callable[[float], None] = lambda _: None

    def run(self, report: Callable[[float], None], pre_dispatch: Any) -> None:
        """`report` is told what share of the work is done."""
        self._report = report
        paths, ordinary = plan_paths(self._context, self._grid)
        self._run_paths(paths)
        wanted = [(cell, split) for cell in ordinary for split in range(len(self._context.splits))]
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
        return time.monotonic() < self._deadline and not self._cancelled.is_set()

    @property
    def _has_deadline(self) -> bool:
        return self._deadline < float("inf")

    def _record(self, cell: int, split: int, result: CellResult) -> None:
        self.results[cell, split] = result
        self._report(len(self.results) / (len(self._grid) * len(self._context.splits)))

    def _run_paths(self, paths: list[PathCells]) -> None:
        tasks, threads = self._tasks(paths), thread_count(self._n_jobs)
        at_once = max(1, min(threads, len(tasks)))
        # A kernel function may not be thread-safe, and a device's memory is for one fit.
        if any(callable(path.svm.kernel) or uses_device(path.svm.device) for path in paths):
            at_once = 1
        folds_in_use = 1 + (len(self._context.splits) if self._has_deadline else at_once)
        resources = _PathResources(
            threads=threads // at_once,
            solver_share=(1 - DISTANCE_CACHE_SHARE) / at_once,
            distance_cache_share=DISTANCE_CACHE_SHARE / folds_in_use,
        )
        config = get_config()  # scikit-learn's settings, such as metadata routing, are per thread

        def run_task(task: tuple[PathCells, Fold]) -> None:
            with config_context(**config):
                self._run_path_or_its_cells(*task, resources)

        parallel_map(run_task, tasks, at_once, self._cancelled.set)

    def _tasks(self, paths: list[PathCells]) -> list[tuple[PathCells, Fold]]:
        """Each path on each fold.

        They go fold by fold, so that few folds are held at once. Under a deadline they go path by
        path, so that cells get all their scores early.
        """
        folds: dict[Hashable, Fold] = {}
        tasks = []
        for path in paths:
            for split in range(len(self._context.splits)):
                new = Fold(self._context, path.outer, split)
                fold = folds.setdefault((parameters_key(path.outer), split), new)
                fold.n_users += 1
                tasks.append((path, fold))
        order = {fold: place for place, fold in enumerate(folds.values())}
        return tasks if self._has_deadline else sorted(tasks, key=lambda task: order[task[1]])

    def _run_path_or_its_cells(
        self, cells: PathCells, fold: Fold, resources: _PathResources
    ) -> None:
        try:
            if self._has_time:
                self._run_path(cells, fold, resources)
        except Exception:  # ordinary fits find which cells fail, and treat them by `error_score`
            for cell in cells.cells:
                if self._has_time:
                    result = self._context.ordinary_fit(self._grid[cell], fold.split)
                    self._record(cell, fold.split, result)
        finally:
            fold.release()

    def _run_path(self, cells: PathCells, fold: Fold, resources: _PathResources) -> None:
        started, svm = time.perf_counter(), self._checked_svm(cells, resources.threads)
        memory = cache_bytes(svm.cache_size)
        fold.prepare(int(resources.distance_cache_share * memory))
        context = self._fit_context(svm, len(cells.values), int(resources.solver_share * memory))
        context, seen = replace(context, distance_cache=fold.distance_cache), fold.preprocessing
        with svm._hold(seen.X) as data:
            path = RegularisationPath(svm, data, seen.y, seen.sample_weight, cells.values, context)
            fitted = time.perf_counter()
            scores = {side: self._scores(path, fold, side) for side in fold.sides}
        seconds = {"fit_time": fitted - started, "score_time": time.perf_counter() - fitted}
        times = {name: total / len(cells.cells) for name, total in seconds.items()}
        for at, (cell, model) in enumerate(zip(cells.cells, path.models, strict=True)):
            if model.certificate.status != "max_time" or self._has_time:
                warn_unless_optimal(svm, model.certificate)
                own_scores = {side: values[at] for side, values in scores.items()}
                self._record(cell, fold.split, {**times, **own_scores, "fit_error": None})

    def _checked_svm(self, cells: PathCells, threads: int) -> Any:
        """An SVM for one path on one fold, whose parameters are valid at both ends of the path."""
        svm = clone(cells.svm)
        for value in (cells.values[0], cells.values[-1]):
            setattr(svm, svm._path_parameter, value)
            svm._validate_params()
        svm.n_jobs, svm.verbose = threads, False
        if self._context.has_plain_score and getattr(svm, "probability", False):
            svm.probability = False  # accuracy does not need the calibration
        return svm

    def _fit_context(self, svm: Any, n_cells: int, memory: int) -> FitContext:
        """Each cell may take the SVM's own `max_time`, within the search's deadline."""
        own_deadline = time.monotonic() + (svm.max_time or float("inf")) * n_cells
        settings = replace(
            svm._solver_settings(memory),
            deadline=min(own_deadline, self._deadline),
            cancelled=self._cancelled,
        )
        return FitContext(settings, self._buffers)

    def _scores(self, path: RegularisationPath, fold: Fold, side: str) -> list[Any]:
        context, preprocessing, (rows, features) = (
            self._context,
            fold.preprocessing,
            fold.sides[side],
        )
        if context.has_plain_score:
            predictions = map(preprocessing.inverse_transform_targets, path.predictions(features))
            return [context.plain_score(each, rows) for each in predictions]
        estimators = (preprocessing.around(path.fitted(k)) for k in range(len(path.models)))
        return [context.score(estimator, rows) for estimator in estimators]
