"""`SearchCV`, and the table of results from which it makes `cv_results_`."""

import time
import warnings
from contextlib import nullcontext
from functools import partial
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import ParameterGrid, check_cv
from sklearn.model_selection._search import BaseSearchCV
from sklearn.model_selection._validation import (
    _insert_error_scores,
    _warn_or_raise_about_fit_failures,
)
from sklearn.utils import indexable
from sklearn.utils.validation import _check_method_params

from widemargin.backends.selection import default_backend
from widemargin.core.persistence import Persistent
from widemargin.core.progress import progress_bar
from widemargin.core.public import public
from widemargin.estimators.fitting import POSITIVE_OR_INFINITE, all_or_nothing, deadline
from widemargin.search.callbacks import SearchCallbacks, callbacks_of
from widemargin.search.folds import (
    CellResult,
    CrossValidationContext,
    Parameters,
    arguments_in_memory,
    splits_of,
)
from widemargin.search.grids import Axis, axes_for, search_coarse_to_fine
from widemargin.search.runner import Runner
from widemargin.search.workers import run_on_workers


@public
class SearchCV(Persistent, BaseSearchCV):  # type: ignore[misc]
    """`GridSearchCV`, with the same scores in a fraction of the time.

    For an SVM, alone or inside `Pipeline` and `TransformedTargetRegressor`, cells share their
    preprocessing and kernels, and each C starts from the solution for the last.
    Every cell is still solved to `tol`. Any other estimator gets ordinary fits, and so does a
    search with scikit-learn's callbacks.
    Where there is a current Dask `distributed` client, the work is spread over its workers.

    Parameters
    ----------
    estimator : estimator
    param_grid : dict, list of dicts or None, default=None
        None chooses values of C or ν, gamma and epsilon from the data: a coarse grid, which widens
        while the best cell is on its edge, and then a fine one.
    n_jobs : int or None, default=None
        Threads for an SVM, where None is every core. Processes for ordinary fits, where
        None is one. The SVM's `cache_size` caps the kernel memory of the whole search.
    verbose : int, default=0
        Whether to show a progress bar, with the time left.
    max_time : float or None, default=None
        Seconds after which the search ends with the best cell so far. It always completes one, and
        the refit comes on top. `cv_results_["reached"]` marks the cells that have scores.
    scoring, refit, cv, pre_dispatch, error_score, return_train_score
        As in `GridSearchCV`, whose attributes and methods it has too.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **BaseSearchCV._parameter_constraints,
        "param_grid": [dict, list, None],
        "max_time": [POSITIVE_OR_INFINITE, None],
    }
    _derived_attributes = ("scorer_",)
    # Parameters of the innermost estimator that the automatic grid must leave as they are.
    _fixed: frozenset[str] = frozenset()

    def __init__(
        self,
        estimator: Any,
        param_grid: Parameters | list[Parameters] | None = None,
        *,
        scoring: Any = None,
        n_jobs: int | None = None,
        refit: Any = True,
        cv: Any = None,
        verbose: int = 0,
        pre_dispatch: int | str = "2*n_jobs",
        error_score: float | str = np.nan,
        return_train_score: bool = False,
        max_time: float | None = None,
    ) -> None:
        super().__init__(
            estimator=estimator,
            scoring=scoring,
            n_jobs=n_jobs,
            refit=refit,
            cv=cv,
            verbose=verbose,
            pre_dispatch=pre_dispatch,
            error_score=error_score,
            return_train_score=return_train_score,
        )
        self.param_grid = param_grid
        self.max_time = max_time

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Search, and refit the best cell on all rows. `params` may have `groups` and weights."""
        with all_or_nothing(self):
            X, y, params = arguments_in_memory(X, y, params)
            with callbacks_of(self) as callbacks:
                context = self._context(X, y, params, callbacks)
                self._search(context, callbacks)
                if self.refit:
                    self._refit(context, callbacks)
        return self

    def score(self, X: Any, y: Any = None, **params: Any) -> Any:
        """The search's own score of the best estimator, on these rows."""
        X, y, params = arguments_in_memory(X, y, params)
        return super().score(X, y, **params)

    def _search(self, context: CrossValidationContext, callbacks: SearchCallbacks | None) -> None:
        table = _ResultTable(self, context, callbacks)
        if self.param_grid is None:
            search_coarse_to_fine(self._axes(context), table.evaluate)
        else:
            table.evaluate(list(ParameterGrid(self.param_grid)))
        self.n_splits_ = len(context.splits)
        self._set_scorer(context.scorer)
        self.cv_results_, self.multimetric_ = table.finish(), table.is_multimetric
        if self.refit or not self.multimetric_:
            self._choose_best(table.metric())

    def _axes(self, context: CrossValidationContext) -> list[Axis]:
        axes = axes_for(context, self._deciding_score)
        return [axis for axis in axes if axis.name.rpartition("__")[2] not in self._fixed]

    def _deciding_score(self, scores: Any) -> Any:
        """Of several scores, the one to refit by, or else the first."""
        if isinstance(scores, Real):
            return scores
        return scores[self.refit if self.refit in scores else next(iter(scores))]

    def _set_scorer(self, scorer: Any) -> None:
        self.scorer_ = getattr(scorer, "_scorers", scorer)  # for several metrics, a dict of them

    def _restore(self, extras: dict[str, Any]) -> None:
        if hasattr(self, "cv_results_"):
            self._set_scorer(self._get_scorers()[0])

    def _context(
        self, X: Any, y: Any, params: Parameters, callbacks: SearchCallbacks | None
    ) -> CrossValidationContext:
        scorer, (X, y) = self._get_scorers()[0], indexable(X, y)
        routed = self._get_routed_params_for_fit(_check_method_params(X, params=params))
        splitter = check_cv(self.cv, y, classifier=is_classifier(self.estimator))
        splits = list(splits_of(splitter, X, y, **routed.splitter.split))
        routes = dict(routed.estimator.fit), dict(routed.scorer.score)
        judging = scorer, self.error_score, self.return_train_score
        context = CrossValidationContext(self.estimator, X, y, splits, *routes, *judging)
        if callbacks:
            callbacks.begin(context, routed, params.get("sample_weight"))
        return context

    def _choose_best(self, metric: str) -> None:
        self.best_index_ = self._select_best_index(self.refit, metric, self.cv_results_)
        self.best_params_ = self.cv_results_["params"][self.best_index_]
        if not callable(self.refit):
            self.best_score_ = self.cv_results_[f"mean_test_{metric}"][self.best_index_]

    def _refit(self, context: CrossValidationContext, callbacks: SearchCallbacks | None) -> None:
        best, started = context.with_parameters(self.best_params_), time.perf_counter()
        data = (context.X,) if context.y is None else (context.X, context.y)
        with callbacks.refitting(best) if callbacks else nullcontext():
            best.fit(*data, **context.fit_params)
        self.best_estimator_, self.refit_time_ = best, time.perf_counter() - started
        if hasattr(best, "feature_names_in_"):
            self.feature_names_in_ = best.feature_names_in_


class _ResultTable:
    """The cells so far, each with a result per split, or None if time ran out before it had all."""

    def __init__(
        self, search: SearchCV, context: CrossValidationContext, callbacks: SearchCallbacks | None
    ) -> None:
        self._search, self._context, self._deadline = search, context, deadline(search.max_time)
        self._callbacks = callbacks
        self._grid: list[Parameters] = []
        self._rows: list[list[CellResult] | None] = []

    def evaluate(self, grid: list[Parameters]) -> list[float]:
        """Score more cells, and return each one's mean of the metric that decides."""
        if not (grid and self._context.splits):
            raise ValueError("No fits were performed: the grid has no cells, or cv no splits.")
        rows = self._run(grid, self._deadline)
        if not any(self._rows + rows):  # a search always completes one cell
            rows[0] = self._run(grid[:1], np.inf)[0]
        self._grid, self._rows = self._grid + grid, self._rows + rows
        _warn_or_raise_about_fit_failures(self._results, self._search.error_score)
        if callable(self._search.scoring):
            _insert_error_scores(self._results, self._search.error_score)
        return [self._mean(row) if row else np.nan for row in rows]

    def _run(self, grid: list[Parameters], deadline: float) -> list[list[CellResult] | None]:
        splits, backend = range(len(self._context.splits)), default_backend()
        title = f"{len(grid)} cells × {len(splits)} folds"
        with progress_bar(title, 1, bool(self._search.verbose), time_left=True) as report:
            if self._callbacks:
                results = self._callbacks.run(grid, deadline)
            elif backend.has_workers:
                results = run_on_workers(backend, self._context, grid, deadline, partial(report, 0))
            else:
                runner = Runner(self._context, grid, self._search.n_jobs, deadline)
                runner.run(partial(report, 0), self._search.pre_dispatch)
                results = runner.results
        rows = [[results.get((cell, split), {}) for split in splits] for cell in range(len(grid))]
        return [row if all(row) else None for row in rows]

    @property
    def _results(self) -> list[CellResult]:
        return [result for row in self._rows if row for result in row]

    @property
    def is_multimetric(self) -> bool:
        return isinstance(self._results[0]["test_scores"], dict)

    def metric(self) -> Any:
        if self.is_multimetric:
            self._search._check_refit_for_multimetric(self._results[0]["test_scores"])
        return self._search.refit if self.is_multimetric else "score"

    def _mean(self, row: list[CellResult]) -> float:
        scores = (self._search._deciding_score(result["test_scores"]) for result in row)
        return float(np.mean(list(scores)))

    def finish(self) -> dict[str, Any]:
        """Return `cv_results_`, with NaN for the cells that time did not reach."""
        reached, splits = np.array([bool(row) for row in self._rows]), len(self._context.splits)
        blank = {
            name: dict.fromkeys(value, np.nan) if isinstance(value, dict) else np.nan
            for name, value in self._results[0].items()
        }
        results = [result for row in self._rows for result in row or [blank] * splits]
        marks = {} if self._search.max_time is None else {"reached": reached}
        if not reached.all():
            warnings.warn(
                f"The search reached {reached.sum()} of {len(reached)} cells within max_time="
                f"{self._search.max_time:g}, and keeps the best of those. Raise max_time for all.",
                ConvergenceWarning,
                stacklevel=4,
            )
        with warnings.catch_warnings():
            if not reached.all():
                warnings.filterwarnings("ignore", "One or more of the .* are non-finite")
            return dict(self._search._format_results(self._grid, splits, results, marks))
