"""scikit-learn's cross-validation functions, with the folds of an SVM in one table."""

import inspect
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import islice
from operator import itemgetter
from typing import Any, cast

import numpy as np
import scipy.sparse as sp
from sklearn import model_selection
from sklearn.base import is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import _validation, check_cv
from sklearn.utils import _safe_indexing, check_random_state, indexable
from sklearn.utils.validation import _num_samples

from widemargin.core.arrays import Floats
from widemargin.core.progress import progress_bar
from widemargin.core.public import public
from widemargin.estimators.parameters import check_arguments
from widemargin.estimators.table import Split
from widemargin.search.answering import PredictingContext, for_renumbered_labels
from widemargin.search.faster import holds_our_svm
from widemargin.search.folds import (
    CrossValidationContext,
    Parameters,
    arguments_in_memory,
    splits_of,
)
from widemargin.search.runner import Runner, results_by_split

# Unless they shuffle, these split the same rows in the same way whatever y is.
FIXED_SPLITTERS = (
    model_selection.GroupKFold,
    model_selection.KFold,
    model_selection.LeaveOneGroupOut,
    model_selection.LeaveOneOut,
    model_selection.LeavePGroupsOut,
    model_selection.TimeSeriesSplit,
)
_DATA = itemgetter("X", "y", "groups", "params")


@public
def cross_validate(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    scoring: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: Parameters | None = None,
    pre_dispatch: int | str = "2*n_jobs",
    return_train_score: bool = False,
    return_estimator: bool = False,
    return_indices: bool = False,
    error_score: float | str = np.nan,
) -> dict[str, Any]:
    """scikit-learn's `cross_validate`, with the same arguments and results.

    For an SVM, alone or in a pipeline, folds share one kernel wherever their features and
    gamma are identical. Steps before the SVM are fitted on each fold's training rows alone. Under
    leave-one-out, only the rows that are support vectors are refitted, from the full solution.

    `n_jobs` is then a number of threads, and None takes the SVM's own. `verbose` shows a progress
    bar, and a fold's times are its share of the whole.

    Everything else goes to scikit-learn's function: other estimators, and metadata routing.
    """
    arguments = _checked(_validation.cross_validate, locals())
    if not holds_our_svm(estimator):
        return dict(_validation.cross_validate(**arguments))
    return _cross_validated(**arguments)


def _cross_validated(
    estimator: Any,
    X: Any,
    y: Any,
    groups: Any,
    scoring: Any,
    cv: Any,
    n_jobs: int | None,
    verbose: int,
    params: Parameters | None,
    pre_dispatch: int | str,
    error_score: float | str,
    return_indices: bool = False,
    **wanted: bool,
) -> dict[str, Any]:
    """`cross_validate`, for checked arguments. `wanted` may ask for training scores and models."""
    scorer = check_scoring(estimator, scoring, raise_exc=error_score == "raise")
    context = _context(estimator, X, y, params, scorer, error_score=error_score, **wanted)
    splits: Iterable[Split] = _splits(context, context.y, cv, groups)
    splits = list(splits) if return_indices else splits
    results = results_by_split(context, splits, n_jobs, bool(verbose), pre_dispatch)
    _validation._warn_or_raise_about_fit_failures(results, error_score)
    if callable(scoring):
        _validation._insert_error_scores(results, error_score)
    table: dict[str, Any] = {
        name: np.array([result[name] for result in results]) for name in ("fit_time", "score_time")
    }
    if context.return_estimator:
        table["estimator"] = [result["estimator"] for result in results]
    if return_indices:
        train, test, _ = zip(*splits, strict=True)
        table["indices"] = {"train": train, "test": test}
    sides = ["test", "train"] if context.return_train_score else ["test"]
    by_side = [[result[f"{side}_scores"] for result in results] for side in sides]
    scores = [_validation._normalize_score_results(each) for each in by_side]
    for metric in scores[0]:
        for side, by_metric in zip(sides, scores, strict=True):
            table[f"{side}_{metric}"] = np.asarray(by_metric[metric])
    return table


@public
def cross_val_score(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    scoring: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: Parameters | None = None,
    pre_dispatch: int | str = "2*n_jobs",
    error_score: float | str = np.nan,
) -> Floats:
    """scikit-learn's `cross_val_score`. It shares work as `cross_validate` does."""
    arguments = _checked(_validation.cross_val_score, locals())
    if not holds_our_svm(estimator):
        return np.asarray(_validation.cross_val_score(**arguments))
    return np.asarray(_cross_validated(**arguments)["test_score"])


@public
def cross_val_predict(
    estimator: Any,
    X: Any,
    y: Any = None,
    *,
    groups: Any = None,
    cv: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    params: Parameters | None = None,
    pre_dispatch: int | str = "2*n_jobs",
    method: str = "predict",
) -> Any:
    """scikit-learn's `cross_val_predict`. It shares work as `cross_validate` does."""
    arguments = _checked(_validation.cross_val_predict, locals())
    X, y, groups, params = _DATA(arguments)
    context = PredictingContext(**vars(_context(estimator, X, y, params, None)), method=method)
    if not (holds_our_svm(estimator) and hasattr(estimator, method) and context.has_one_target):
        if method != "predict":
            arguments["estimator"] = for_renumbered_labels(estimator, y)
        return _validation.cross_val_predict(**arguments)
    splits = list(_splits(context, context.y, cv, groups))
    rows = np.concatenate([split.test for split in splits])
    if not np.array_equal(np.sort(rows), np.arange(_num_samples(X))):
        raise ValueError("cross_val_predict only works for partitions")
    results = results_by_split(context, splits, n_jobs, bool(verbose), pre_dispatch)
    return np.concatenate([result["answers"] for result in results])[np.argsort(rows)]


@public
def permutation_test_score(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    cv: Any = None,
    n_permutations: int = 100,
    n_jobs: int | None = None,
    random_state: Any = 0,
    verbose: int = 0,
    scoring: Any = None,
    params: Parameters | None = None,
) -> tuple[float, Floats, float]:
    """scikit-learn's `permutation_test_score`, with the same permutations for a `random_state`.

    Returns the score, the score of each permutation, and the p-value. All the folds of all the
    permutations share work as those of `cross_validate` do.
    """
    arguments = _checked(_validation.permutation_test_score, locals())
    X, y, groups, params = _DATA(arguments)
    context = _context(estimator, X, y, params, check_scoring(estimator, scoring))
    is_shared = holds_our_svm(estimator)
    # From version 1.10, scikit-learn's own function gives this warning.
    if is_shared or not hasattr(_validation, "_y_constant_within_groups"):
        _warn_if_no_permutation_changes(y, groups)
    if not is_shared:
        return cast(tuple[float, Floats, float], _validation.permutation_test_score(**arguments))
    groups, random = indexable(X, groups)[1], check_random_state(random_state)
    splitter = check_cv(cv, context.y, classifier=is_classifier(estimator))
    is_fixed = type(splitter) in FIXED_SPLITTERS and not getattr(splitter, "shuffle", False)
    counts: list[int] = []

    def all_splits() -> Iterator[Split]:
        splits = list(_splits(context, context.y, splitter, groups))
        counts.append(len(splits))
        yield from splits
        for labels in islice(_permutations(context.y, groups, random), n_permutations):
            if not is_fixed:
                splits = list(_splits(context, labels, splitter, groups))
            counts.append(len(splits))
            yield from (Split(train, test, labels) for train, test, _ in splits)

    results = results_by_split(context, all_splits(), n_jobs, bool(verbose))
    scores = np.array([result["test_scores"] for result in results], np.float64)
    means = np.array([np.mean(part) for part in np.split(scores, np.cumsum(counts)[:-1])])
    return means[0], means[1:], (np.sum(means[1:] >= means[0]) + 1.0) / (n_permutations + 1)


@public
def validation_curve(
    estimator: Any,
    X: Any,
    y: Any,
    *,
    param_name: str,
    param_range: Any,
    groups: Any = None,
    cv: Any = None,
    scoring: Any = None,
    n_jobs: int | None = None,
    pre_dispatch: int | str = "all",
    verbose: int = 0,
    error_score: float | str = np.nan,
    params: Parameters | None = None,
) -> tuple[Floats, Floats]:
    """scikit-learn's `validation_curve`: the training and the test scores, a row for each value.

    The values share work as the cells of a `SearchCV` do.
    """
    arguments = _checked(_validation.validation_curve, locals())
    if not (holds_our_svm(estimator) and len(param_range)):
        return cast(tuple[Floats, Floats], _validation.validation_curve(**arguments))
    X, y, groups, params = _DATA(arguments)
    context = _context(estimator, X, y, params, check_scoring(estimator, scoring))
    splits = list(_splits(context, context.y, cv, groups))
    context = replace(context, splits=splits, error_score=error_score, return_train_score=True)
    grid = [{param_name: value} for value in param_range]
    runner = Runner(context, grid, n_jobs, np.inf)
    title = f"{len(grid)} values × {len(splits)} folds"
    with progress_bar(title, 1, bool(verbose), time_left=True) as report:
        runner.run(partial(report, 0), pre_dispatch)
    results = [runner.results[task] for task in np.ndindex(len(grid), len(splits))]
    train, test = (
        np.array([result[side] for result in results]).reshape(len(grid), -1)
        for side in ("train_scores", "test_scores")
    )
    return train, test


def _warn_if_no_permutation_changes(y: Any, groups: Any) -> None:
    if groups is None or y is None or sp.issparse(y):
        return
    _, first_rows, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
    y = np.asarray(y)
    if len(y) == group_of_row.size and np.array_equal(y, y[first_rows[group_of_row.ravel()]]):
        warnings.warn(
            "Each group in `groups` has a single value of `y`. Labels are permuted only within "
            "groups, so no permutation changes y, and the p-value means nothing. Test on one row "
            "for each group, such as its mean, without `groups`.",
            stacklevel=3,
        )


def _permutations(y: Any, groups: Any, random: np.random.RandomState) -> Iterator[Any]:
    """y shuffled within each group, again and again, from the random numbers of scikit-learn's."""
    rows = np.arange(_num_samples(y))
    by_group = (
        [rows]
        if groups is None
        else [rows[np.asarray(groups) == name] for name in np.unique(groups)]
    )
    while True:
        order = rows.copy()
        for members in by_group:
            order[members] = random.permutation(members)
        yield y[order] if type(y) is np.ndarray else _safe_indexing(y, order)


def _checked(original: Any, arguments: dict[str, Any]) -> dict[str, Any]:
    """The arguments in memory, once they have passed the checks of scikit-learn's function."""
    given = arguments["params"]
    by_row = (given if isinstance(given, dict) else {}) | {"own_groups": arguments["groups"]}
    X, y, by_row = arguments_in_memory(arguments["X"], arguments["y"], by_row)
    arguments = arguments | {"X": X, "y": y, "groups": by_row["own_groups"]}
    if isinstance(given, dict):
        arguments["params"] = {name: by_row[name] for name in given}
    defaults = inspect.unwrap(original).__kwdefaults__
    chosen = {
        name: value for name, value in arguments.items() if value is not defaults.get(name, ...)
    }
    check_arguments(original, chosen)
    return arguments


def _context(
    estimator: Any, X: Any, y: Any, params: Parameters | None, scorer: Any, **options: Any
) -> CrossValidationContext:
    X, y = indexable(X, y)
    return CrossValidationContext(estimator, X, y, [], params or {}, {}, scorer, **options)


def _splits(context: CrossValidationContext, y: Any, cv: Any, groups: Any) -> Iterator[Split]:
    splitter = check_cv(cv, y, classifier=is_classifier(context.estimator))
    return splits_of(splitter, context.X, y, groups=groups)
