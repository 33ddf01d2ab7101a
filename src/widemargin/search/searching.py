"""One run of a search: its cells' results, and the fitted attributes of scikit-learn's searches."""

import time
import warnings
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import check_cv
from sklearn.model_selection._validation import (
    _insert_error_scores,
    _warn_or_raise_about_fit_failures,
)
from sklearn.utils import indexable
from sklearn.utils.validation import _check_method_params

from widemargin.backends.selection import default_backend
from widemargin.core.progress import progress_bar
from widemargin.estimators.fitting import deadline
from widemargin.search.callbacks import SearchCallbacks
from widemargin.search.folds import CellResult, CrossValidationContext, Parameters, splits_of
from widemargin.search.runner import Runner
from widemargin.search.workers import run_on_workers


class SearchRun:
    """`evaluate` takes cells, as often as need be, and `finish` sets the attributes of `search`.

    `search` is any of scikit-learn's `BaseSearchCV`. `data` is the X, y and `params` of its `fit`.
    """

    def __init__(
        self,
        search: Any,
        data: tuple[Any, Any, Parameters],
        callbacks: SearchCallbacks | None = None,
        max_time: float | None = None,
        shows_progress: bool = False,
    ) -> None:
        self._search, self._callbacks, self._shows_progress = search, callbacks, shows_progress
        self._max_time, self._deadline = max_time, deadline(max_time)
        self._grid: list[Parameters] = []
        # For each cell, a result per split; or None, if time ran out before it had them all.
        self._rows: list[list[CellResult] | None] = []
        scorer, (X, y), params = search._get_scorers()[0], indexable(*data[:2]), data[2]
        routed = search._get_routed_params_for_fit(_check_method_params(X, params=params))
        self._splitter = check_cv(search.cv, y, classifier=is_classifier(search.estimator))
        self._split_params = routed.splitter.split
        splits = list(splits_of(self._splitter, X, y, **self._split_params))
        routes = dict(routed.estimator.fit), dict(routed.scorer.score)
        judging = scorer, search.error_score, search.return_train_score
        self.context = CrossValidationContext(search.estimator, X, y, splits, *routes, *judging)
        if callbacks:
            callbacks.begin(self.context, routed, params.get("sample_weight"))

    @property
    def n_splits(self) -> int:
        """How many the splitter says that it has. `context` has those that it gave."""
        return int(
            self._splitter.get_n_splits(self.context.X, self.context.y, **self._split_params)
        )

    def evaluate(self, grid: list[Parameters]) -> list[list[CellResult] | None]:
        """Score more cells, and return their results."""
        if not (grid and self.context.splits):
            raise ValueError("No fits were performed: the grid has no cells, or cv no splits.")
        rows = self._run(grid, self._deadline)
        if not any(self._rows + rows):  # a search always completes one cell
            rows[0] = self._run(grid[:1], np.inf)[0]
        self._grid, self._rows = self._grid + grid, self._rows + rows
        _warn_or_raise_about_fit_failures(self._results, self._search.error_score)
        if callable(self._search.scoring):
            _insert_error_scores(self._results, self._search.error_score)
        return rows

    def _run(self, grid: list[Parameters], deadline: float) -> list[list[CellResult] | None]:
        splits, backend = range(len(self.context.splits)), default_backend()
        title = f"{len(grid)} cells × {len(splits)} folds"
        with progress_bar(title, 1, self._shows_progress, time_left=True) as report:
            if self._callbacks:
                results = self._callbacks.run(grid, deadline)
            elif backend.has_workers:
                results = run_on_workers(backend, self.context, grid, deadline, partial(report, 0))
            else:
                runner = Runner(self.context, grid, self._search.n_jobs, deadline)
                runner.run(partial(report, 0), self._search.pre_dispatch)
                results = runner.results
        rows = [[results.get((cell, split), {}) for split in splits] for cell in range(len(grid))]
        return [row if all(row) else None for row in rows]

    @property
    def _results(self) -> list[CellResult]:
        return [result for row in self._rows if row for result in row]

    def finish(self) -> None:
        """Set the fitted attributes, and refit the best cell if the search asks for that."""
        search, first_scores = self._search, self._results[0]["test_scores"]
        search.n_splits_, search.scorer_ = len(self.context.splits), scorers_of(self.context.scorer)
        search.cv_results_, search.multimetric_ = self._cv_results(), isinstance(first_scores, dict)
        if search.multimetric_:
            search._check_refit_for_multimetric(first_scores)
        if search.refit or not search.multimetric_:
            self._choose_best(search.refit if search.multimetric_ else "score")
        if search.refit:
            self._refit()

    def _cv_results(self) -> dict[str, Any]:
        """It has NaN for the cells that time did not reach."""
        reached, splits = np.array([bool(row) for row in self._rows]), len(self.context.splits)
        blank = {
            name: dict.fromkeys(value, np.nan) if isinstance(value, dict) else np.nan
            for name, value in self._results[0].items()
        }
        results = [result for row in self._rows for result in row or [blank] * splits]
        marks = {} if self._max_time is None else {"reached": reached}
        if reached.all():
            return dict(self._search._format_results(self._grid, splits, results, marks))
        warnings.warn(
            f"The search reached {reached.sum()} of {len(reached)} cells within max_time="
            f"{self._max_time:g}, and keeps the best of those. Raise max_time for all.",
            ConvergenceWarning,
            stacklevel=4,
        )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "One or more of the .* are non-finite")
            return dict(self._search._format_results(self._grid, splits, results, marks))

    def _choose_best(self, metric: Any) -> None:
        search = self._search
        search.best_index_ = search._select_best_index(search.refit, metric, search.cv_results_)
        search.best_params_ = search.cv_results_["params"][search.best_index_]
        if not callable(search.refit):
            search.best_score_ = search.cv_results_[f"mean_test_{metric}"][search.best_index_]

    def _refit(self) -> None:
        search, context = self._search, self.context
        best, started = context.with_parameters(search.best_params_), time.perf_counter()
        data = (context.X,) if context.y is None else (context.X, context.y)
        with self._callbacks.refitting(best) if self._callbacks else nullcontext():
            best.fit(*data, **context.fit_params)
        search.best_estimator_, search.refit_time_ = best, time.perf_counter() - started
        if hasattr(best, "feature_names_in_"):
            search.feature_names_in_ = best.feature_names_in_


def scorers_of(scorer: Any) -> Any:
    """A search's `scorer_`, which for several metrics is a dict of them."""
    return getattr(scorer, "_scorers", scorer)
