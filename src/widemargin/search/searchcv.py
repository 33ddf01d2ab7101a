"""`SearchCV`, and our versions of scikit-learn's grid search and random search."""

from collections.abc import Callable, Iterable, Mapping
from numbers import Integral, Real
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.model_selection import ParameterGrid, ParameterSampler, _search
from sklearn.utils._param_validation import Interval

from widemargin.core.persistence import Persistent
from widemargin.core.public import public
from widemargin.estimators.fitting import POSITIVE_OR_INFINITE, all_or_nothing
from widemargin.estimators.parameters import check_parameters
from widemargin.search.boundaries import with_alarm_rate
from widemargin.search.callbacks import callbacks_of
from widemargin.search.contrast import kernel_contrast, lacks_a_score, refuse_other_choices
from widemargin.search.faster import faster, holds_our_svm
from widemargin.search.folds import (
    CellResult,
    CrossValidationContext,
    Parameters,
    arguments_in_memory,
)
from widemargin.search.grids import Axis, axes_for, search_coarse_to_fine
from widemargin.search.searching import SearchRun, scorers_of
from widemargin.search.wrappers import innermost


@public
class SearchCV(Persistent, _search.BaseSearchCV):  # type: ignore[misc]
    """`GridSearchCV`, with the same scores in a fraction of the time.

    For an SVM, alone or inside `Pipeline` and `TransformedTargetRegressor`, cells share their
    preprocessing and kernels, and each C starts from the solution for the last.
    Every cell is still solved to `tol`. Any other estimator gets ordinary fits, and so does a
    search with scikit-learn's callbacks.
    Where there is a current Dask `distributed` client, the work is spread over its workers.

    A `OneClassSVM` or an `SVDD` needs no labels and no `scoring`. The score is then the variance of
    the held-out rows' kernel values over their mean, which chooses gamma. The intercept of
    `best_estimator_` is then moved, so that it flags a share ν of held-out rows.

    Parameters
    ----------
    estimator : estimator
    param_grid : dict, list of dicts or None, default=None
        None chooses values of C or ν, gamma and epsilon from the data: a coarse grid, which widens
        while the best cell is on its edge, and then a fine one. If any of its values is a
        distribution, such as `scipy.stats.loguniform(0.1, 100)`, cells are drawn from it.
    n_jobs : int or None, default=None
        Threads for an SVM, where None is its own `n_jobs`. Processes for ordinary fits, where
        None is one. The SVM's `cache_size` caps the kernel memory of the whole search.
    verbose : int, default=0
        Whether to show a progress bar, with the time left.
    max_time : float or None, default=None
        Seconds after which the search ends with the best cell so far. It always completes one, and
        the refit comes on top. `cv_results_["reached"]` marks the cells that have scores.
    n_iter : int, default=10
    random_state : int, RandomState or None, default=None
        How many cells to draw from distributions, and their seed, as in `RandomizedSearchCV`.
    scoring, refit, cv, pre_dispatch, error_score, return_train_score
        As in `GridSearchCV`, whose attributes and methods it has too.
    """

    _parameter_constraints: ClassVar[dict[str, list[Any]]] = {
        **_search.BaseSearchCV._parameter_constraints,
        "param_grid": [dict, list, None],
        "max_time": [POSITIVE_OR_INFINITE, None],
        "n_iter": [Interval(Integral, 1, None, closed="left")],
        "random_state": ["random_state"],
    }
    _derived_attributes = ("scorer_",)
    # Parameters of the innermost estimator that the automatic grid must leave as they are.
    _fixed: frozenset[str] = frozenset()
    n_iter: int = 10  # these two are for pickles of formats 1 and 2
    random_state: Any = None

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
        n_iter: int = 10,
        random_state: Any = None,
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
        self.n_iter = n_iter
        self.random_state = random_state

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Search, and refit the best cell on all rows. `params` may have `groups` and weights."""
        with all_or_nothing(self):
            data = arguments_in_memory(X, y, params)
            cells = None if self.param_grid is None else self._cells(self.param_grid)
            if self._goes_by_contrast:
                refuse_other_choices(innermost(self.estimator)[1], cells or [])
            with callbacks_of(self) as callbacks:
                run = SearchRun(self, data, callbacks, self.max_time, bool(self.verbose))
                if cells is None:
                    axes = self._axes(run.context)
                    search_coarse_to_fine(axes, lambda grid: [*map(self._mean, run.evaluate(grid))])
                else:
                    run.evaluate(cells)
                run.finish()
            if self._goes_by_contrast and self.refit:
                best = self.best_estimator_, self.best_params_
                self.best_estimator_: Any = with_alarm_rate(*best, run.context)
        return self

    def score(self, X: Any, y: Any = None, **params: Any) -> Any:
        """The search's own score of the best estimator, on these rows."""
        X, y, params = arguments_in_memory(X, y, params)
        return super().score(X, y, **params)

    @property
    def _goes_by_contrast(self) -> bool:
        return self.scoring is None and lacks_a_score(self.estimator)

    def _get_scorers(self) -> Any:
        return (kernel_contrast, "score") if self._goes_by_contrast else super()._get_scorers()

    def _cells(self, grid: Parameters | list[Parameters]) -> list[Parameters]:
        parts = grid if isinstance(grid, list) else [grid]
        axes = [axis for part in parts if isinstance(part, Mapping) for axis in part.values()]
        if any(hasattr(axis, "rvs") for axis in axes):
            return list(ParameterSampler(grid, self.n_iter, random_state=self.random_state))
        return list(ParameterGrid(grid))

    def _mean(self, results: list[CellResult] | None) -> float:
        """A cell's mean of the score that decides."""
        scores = [self._deciding_score(result["test_scores"]) for result in results or ()]
        return float(np.mean(scores)) if scores else np.nan

    def _axes(self, context: CrossValidationContext) -> list[Axis]:
        axes = axes_for(context, self._deciding_score)
        return [axis for axis in axes if axis.name.rpartition("__")[2] not in self._fixed]

    def _deciding_score(self, scores: Any) -> Any:
        """Of several scores, the one to refit by, or else the first."""
        if isinstance(scores, Real):
            return scores
        return scores[self.refit if self.refit in scores else next(iter(scores))]

    def _restore(self, extras: dict[str, Any]) -> None:
        if hasattr(self, "cv_results_"):
            self.scorer_ = scorers_of(self._get_scorers()[0])


@faster
class GridSearchCV(_search.GridSearchCV):  # type: ignore[misc]
    """scikit-learn's `GridSearchCV`. Fits of one of our SVMs share their work, as in `SearchCV`.

    `n_jobs` is then a number of threads, and None takes the SVM's own. With another estimator,
    callbacks, metadata routing or `verbose` above 1, scikit-learn's own code runs.
    """

    def fit(self, X: Any, y: Any = None, **params: Any) -> Any:
        return _searched(self, lambda: ParameterGrid(self.param_grid), (X, y, params))


@faster
class RandomizedSearchCV(_search.RandomizedSearchCV):  # type: ignore[misc]
    """scikit-learn's `RandomizedSearchCV`, which shares work as our `GridSearchCV` does."""

    def fit(self, X: Any, y: Any = None, **params: Any) -> Any:
        def cells() -> Any:
            seed = self.random_state
            return ParameterSampler(self.param_distributions, self.n_iter, random_state=seed)

        return _searched(self, cells, (X, y, params))


def _searched(
    search: Any, cells: Callable[[], Iterable[Parameters]], data: tuple[Any, Any, Parameters]
) -> Any:
    """The search, fitted; or NotImplemented, also where scikit-learn has an error to give."""
    if not holds_our_svm(search.estimator) or getattr(search, "_skl_callbacks", None):
        return NotImplemented
    check_parameters(search)
    if search.verbose > 1:
        return NotImplemented
    grid = list(cells())  # before the splits, in case both draw on one `RandomState`
    run = SearchRun(search, arguments_in_memory(*data))
    n_splits = len(run.context.splits)
    if not (grid and n_splits and n_splits == run.n_splits):
        return NotImplemented
    if search.verbose:
        n_fits = n_splits * len(grid)
        print(
            f"Fitting {n_splits} folds for each of {len(grid)} candidates, totalling {n_fits} fits"
        )
    run.evaluate(grid)
    run.finish()
    return search
