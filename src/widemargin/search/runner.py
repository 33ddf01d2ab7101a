"""Evaluates cells: walks side by side on threads, and whatever is left by ordinary fits."""

import threading
import time
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

from sklearn import config_context, get_config
from sklearn.utils.parallel import Parallel, delayed

from widemargin.core.resources import cache_bytes, thread_count
from widemargin.core.threads import parallel_map
from widemargin.estimators.fitting import run_settings, warn_unless_optimal
from widemargin.search.folds import CrossValidationContext, Fold, Parameters, Result
from widemargin.search.path import RegularisationPath
from widemargin.search.plan import PathCells, identity, plan
from widemargin.training.context import Buffers, FitContext

# Of `cache_size`, the share for the distances of the folds in use.
MEASURES_SHARE = 0.4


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
        self.results: dict[tuple[int, int], Result] = {}
        self._cancelled, self._buffers = threading.Event(), Buffers()
        self._tell: Callable[[float], None] = lambda _: None

    def run(self, tell: Callable[[float], None], pre_dispatch: Any) -> None:
        """`tell` hears what share of the work is done."""
        walks, ordinary = plan(self._context, self._grid)
        self._tell, splits = tell, range(len(self._context.splits))
        self._walk_all(walks)
        wanted = [(cell, split) for cell in ordinary for split in splits]
        fits = (
            delayed(self._context.ordinary_fit)(self._grid[c], s)
            for c, s in wanted
            if self._has_time
        )
        parallel = Parallel(self._n_jobs, pre_dispatch=pre_dispatch, return_as="generator")
        for at, result in enumerate(parallel(fits)):
            self._record(*wanted[at], result)

    @property
    def _has_time(self) -> bool:
        return time.monotonic() < self._deadline and not self._cancelled.is_set()

    def _record(self, cell: int, split: int, result: Result) -> None:
        self.results[cell, split] = result
        self._tell(len(self.results) / (len(self._grid) * len(self._context.splits)))

    def _walk_all(self, walks: list[PathCells]) -> None:
        tasks = self._tasks(walks)
        threads = thread_count(self._n_jobs)
        at_once = max(1, min(threads, len(tasks)))
        # A kernel function may not be thread-safe, and a device's memory is for one fit.
        if any(callable(w.machine.kernel) or w.machine.device not in (None, "cpu") for w in walks):
            at_once = 1
        timed = self._deadline < float("inf")
        folds_in_use = len(self._context.splits) + 1 if timed else at_once + 1
        shares = (1 - MEASURES_SHARE) / at_once, MEASURES_SHARE / folds_in_use
        work = _with_this_config(
            lambda task: self._attempt(task[0], task[1], threads // at_once, shares)
        )
        parallel_map(work, tasks, at_once, self._cancelled.set)

    def _tasks(self, walks: list[PathCells]) -> list[tuple[PathCells, Fold]]:
        """Fold by fold, so that few are held at once; under a deadline, cells complete first."""
        folds: dict[Hashable, Fold] = {}
        tasks = []
        for walk in walks:
            for split in range(len(self._context.splits)):
                new = Fold(self._context, walk.outer, split)
                fold = folds.setdefault((identity(walk.outer), split), new)
                fold.users += 1
                tasks.append((walk, fold))
        places = {fold: place for place, fold in enumerate(folds.values())}
        timed = self._deadline < float("inf")
        return tasks if timed else sorted(tasks, key=lambda task: places[task[1]])

    def _attempt(
        self, walk: PathCells, fold: Fold, threads: int, shares: tuple[float, float]
    ) -> None:
        try:
            if self._has_time:
                self._walk(walk, fold, threads, shares)
        except Exception:  # ordinary fits find which cells fail, and treat them by `error_score`
            for cell in walk.cells:
                if self._has_time:
                    self._record(
                        cell, fold.split, self._context.ordinary_fit(self._grid[cell], fold.split)
                    )
        finally:
            fold.leave()

    def _walk(self, walk: PathCells, fold: Fold, threads: int, shares: tuple[float, float]) -> None:
        started, machine = (
            time.perf_counter(),
            walk.machine._with({"n_jobs": threads, "verbose": False}),
        )
        for step in (walk.steps[0], walk.steps[-1]):
            walk.machine._with(step)._validate_params()
        memory = cache_bytes(machine.cache_size)
        fold.enter(int(shares[1] * memory))
        machine._measures = fold.measures
        if self._context.has_plain_score and getattr(machine, "probability", False):
            machine.probability = False
        settings = run_settings(machine, int(shares[0] * memory))
        # Each cell may take the machine's own `max_time`.
        own_time = (machine.max_time or float("inf")) * len(walk.steps)
        deadline = min(time.monotonic() + own_time, self._deadline)
        settings = replace(settings, deadline=deadline, cancelled=self._cancelled)
        data = fold.prepared.X, fold.prepared.y, fold.prepared.sample_weight
        path = RegularisationPath(machine, data, walk.steps, FitContext(settings, self._buffers))
        fitted = time.perf_counter()
        scores = {side: self._scores(path, fold, side) for side in fold.sides}
        times = {"fit_time": fitted - started, "score_time": time.perf_counter() - fitted}
        for at, (cell, model) in enumerate(zip(walk.cells, path.models, strict=True)):
            if model.certificate.status != "max_time" or self._has_time:
                warn_unless_optimal(machine, model.certificate)
                result = {name: seconds / len(walk.cells) for name, seconds in times.items()}
                own = {side: values[at] for side, values in scores.items()}
                self._record(cell, fold.split, {**result, **own, "fit_error": None})

    def _scores(self, path: RegularisationPath, fold: Fold, side: str) -> list[Any]:
        context, prepared, (rows, features) = self._context, fold.prepared, fold.sides[side]
        if context.has_plain_score:
            predictions = map(prepared.in_callers_units, path.predictions(features))
            return [context.plain_score(each, rows) for each in predictions]
        return [
            context.score(prepared.around(path.fitted(k)), rows) for k in range(len(path.models))
        ]


def _with_this_config(function: Callable[[Any], None]) -> Callable[[Any], None]:
    """scikit-learn's settings, such as metadata routing, belong to the thread that made them."""
    config = get_config()

    def configured(task: Any) -> None:
        with config_context(**config):
            function(task)

    return configured
