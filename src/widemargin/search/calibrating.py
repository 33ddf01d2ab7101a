"""scikit-learn's `CalibratedClassifierCV`, with the fits of all its folds in one table."""

import copy
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from sklearn import calibration
from sklearn.base import BaseEstimator, ClassifierMixin, is_classifier
from sklearn.model_selection import LeaveOneOut, check_cv
from sklearn.utils import indexable
from sklearn.utils.multiclass import type_of_target

from widemargin.core.arrays import Array, Floats, Indices
from widemargin.core.dask_rows import is_dask_collection
from widemargin.estimators.table import Split
from widemargin.estimators.validation import sample_weights
from widemargin.operators.levels import NO_INDICES
from widemargin.search.answering import AnsweringContext
from widemargin.search.faster import faster, holds_our_svm
from widemargin.search.folds import Parameters, splits_of
from widemargin.search.runner import results_by_split
from widemargin.search.wrappers import innermost
from widemargin.training.platt import sigmoid_of

# By the bytes of a fit's training rows: its estimator, and its answers by their test rows.
Results = dict[bytes, dict[Any, Any]]


@faster
class CalibratedClassifierCV(calibration.CalibratedClassifierCV):  # type: ignore[misc]
    """scikit-learn's `CalibratedClassifierCV`. The folds of one of our SVMs share their work.

    `n_jobs` is then a number of threads, and None takes the SVM's own.
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **fit_params: Any) -> Any:
        if not _can_take(self, X, y, sample_weight):
            return NotImplemented
        X, y = indexable(X, y)
        if not (splits := list(splits_of(check_cv(self.cv, y, classifier=True), X, y))):
            return NotImplemented
        weights = {} if sample_weight is None else {"sample_weight": sample_weight}
        results = _results(self, X, y, splits, fit_params | weights)
        by_row = np.asarray(y), sample_weights(sample_weight, len(y))
        fitted = _with_our_sigmoids(self, *by_row, splits, results)
        fitted = fitted or _replayed(self, y, sample_weight, splits, results)
        self.classes_, self.calibrated_classifiers_ = np.unique(y), fitted
        for name in ("n_features_in_", "feature_names_in_"):
            if hasattr(fitted[0].estimator, name):
                setattr(self, name, getattr(fitted[0].estimator, name))
        return self


def _can_take(wrapper: Any, X: Any, y: Any, sample_weight: Any) -> bool:
    """It leaves to scikit-learn each case in which that has a warning or an error to give."""
    estimator = wrapper.estimator
    if not (holds_our_svm(estimator) and is_classifier(estimator)) or y is None:
        return False
    wrapper._validate_params()
    is_unweighted = sample_weight is not None and innermost(estimator)[0]
    is_lazy = any(map(is_dask_collection, (X, y)))
    if is_unweighted or is_lazy or isinstance(wrapper.cv, LeaveOneOut | str):
        return False
    y = np.asarray(y)
    if y.ndim != 1 or type_of_target(y) not in ("binary", "multiclass"):
        return False
    labels, counts = np.unique(y, return_counts=True)
    n_folds = wrapper.cv if isinstance(wrapper.cv, int) else getattr(wrapper.cv, "n_splits", 0)
    is_renumbered = wrapper.method == "temperature" and isinstance(labels[0], str)
    return bool(counts.min() >= n_folds and not is_renumbered)


def _results(wrapper: Any, X: Any, y: Any, splits: list[Split], params: Parameters) -> Results:
    wanted: Parameters = {"method": "decision_function", "return_estimator": True}
    context = AnsweringContext(wrapper.estimator, X, y, [], params, {}, **wanted)
    if wrapper.ensemble is False:  # the largest fit goes first, so that the threads end together
        splits = [Split(np.arange(len(y)), NO_INDICES, y), *splits]
    results = results_by_split(context, splits, wrapper.n_jobs)
    by_rows: Results = {}
    for (train, test, _), result in zip(splits, results, strict=True):
        known = by_rows.setdefault(train.tobytes(), {"estimator": result["estimator"]})
        known[test.tobytes()] = result.get("answers")
    return by_rows


def _with_our_sigmoids(
    wrapper: Any, y: Array, weights: Floats, splits: list[Split], results: Results
) -> list[Any]:
    """The calibrated classifiers; or none, for another method or for unusual folds.

    scikit-learn's sigmoids take as long as our SVMs. They minimise the same loss as ours, unless a
    weight is between 0 and 1.
    """
    if wrapper.method != "sigmoid" or weights[weights < 1].any():
        return []
    classes, rows = np.unique(y), np.arange(len(y))
    folds = []
    for train, test, _ in splits:
        own = results[train.tobytes()]
        if not len(test) or len(own["estimator"].classes_) < len(classes):
            return []
        folds.append((own["estimator"], test, own[test.tobytes()].reshape(len(test), -1)))
    if wrapper.ensemble is False:
        tests, f = (np.concatenate([fold[at] for fold in folds]) for at in (1, 2))
        if not np.array_equal(np.sort(tests), rows):
            return []
        folds = [(results[rows.tobytes()]["estimator"], tests, f)]
    fitted, labels = [], classes[1:] if len(classes) == 2 else classes
    for estimator, test, f in folds:
        if not (sigmoids := _sigmoids(f, y[test], weights[test], labels)):
            return []
        parts = {"classes": classes, "method": "sigmoid"}
        fitted.append(calibration._CalibratedClassifier(estimator, sigmoids, **parts))
    return fitted


def _sigmoids(f: Floats, y: Array, weights: Floats, labels: Array) -> list[Any]:
    """One for each label, from its column of f. None at all if one would not rise, as ours must."""
    if f.shape[1] != len(labels) or not weights.any():
        return []
    sigmoids = []
    for column, label in zip(f.T, labels, strict=True):
        sigmoid = calibration._SigmoidCalibration()
        sigmoid.a_, sigmoid.b_ = np.array(sigmoid_of(column, y == label, weights))
        sigmoids.append(sigmoid)
    return sigmoids if all(sigmoid.a_ for sigmoid in sigmoids) else []


def _replayed(wrapper: Any, y: Any, weights: Any, splits: list[Split], results: Results) -> Any:
    """The calibrated classifiers from scikit-learn's `fit`, on row numbers and known results."""
    twin = copy.copy(wrapper)
    twin.estimator, twin.cv, twin.n_jobs = _Replay(results), _GivenSplits(splits), None
    twin.fit(np.arange(len(y))[:, None], y, weights)
    for each in twin.calibrated_classifiers_:
        each.estimator = each.estimator.result_["estimator"]
    return twin.calibrated_classifiers_


class _GivenSplits:
    """A splitter that repeats the splits that another has drawn."""

    def __init__(self, splits: list[Split]) -> None:
        self._splits = splits

    def split(self, *_: Any, **__: Any) -> Iterator[tuple[Indices, Indices]]:
        return ((train, test) for train, test, _y in self._splits)

    def get_n_splits(self, *_: Any, **__: Any) -> int:
        return len(self._splits)


class _Replay(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Stands in for the classifier. Its X is a column of row numbers, whose results it looks up."""

    def __init__(self, results: dict[Any, Any]) -> None:
        self.results = results

    def __sklearn_clone__(self) -> "_Replay":
        return _Replay(self.results)

    def fit(self, X: Indices, y: Any, sample_weight: Any = None) -> Self:
        self.result_, self.classes_ = self.results[X.tobytes()], np.unique(y)
        return self

    def decision_function(self, X: Indices) -> Floats:
        return np.asarray(self.result_[X.tobytes()])

    predict = decision_function  # which scikit-learn asks of any estimator, and does not call here
