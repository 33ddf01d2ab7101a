"""scikit-learn's wrappers that fit one estimator for each label or target.

Their own `fit` runs around a `Recorder`, and so checks and encodes y as ever. The fits that it asks
for are then made in one table. In prediction, SVMs with one kernel share its values.
"""

import copy
from typing import Any

import numpy as np
from sklearn import multiclass, multioutput
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import indexable
from sklearn.utils.validation import _num_samples

from widemargin.core.arrays import Array, Floats
from widemargin.core.dask_rows import is_dask_collection
from widemargin.estimators.joint import joint_answers
from widemargin.estimators.table import Split
from widemargin.operators.levels import NO_INDICES
from widemargin.search.answering import AnsweringContext
from widemargin.search.faster import faster, holds_our_svm
from widemargin.search.runner import results_by_split
from widemargin.search.wrappers import Recorder, innermost, through_shared_steps


@faster
class OneVsRestClassifier(multiclass.OneVsRestClassifier):  # type: ignore[misc]
    """scikit-learn's `OneVsRestClassifier`. Around one of our SVMs, all labels share one kernel.

    `n_jobs` is then a number of threads, and None takes the SVM's own. Each of `estimators_` holds
    its own support vectors. To hold them once, give the SVM itself a matrix of labels.
    """

    def fit(self, X: Any, y: Any, **fit_params: Any) -> Any:
        return NotImplemented if fit_params or self.verbose else _fitted(self, X, y, None)

    def decision_function(self, X: Any) -> Any:
        columns = _answers(self, "decision_function", X)
        return NotImplemented if columns is None else np.array(columns).T

    def predict(self, X: Any) -> Any:
        twin = _answered(self, "decision_function", X)
        return NotImplemented if twin is None else twin.predict(X)

    def predict_proba(self, X: Any) -> Any:
        twin = _answered(self, "predict_proba", X)
        return NotImplemented if twin is None else twin.predict_proba(X)


@faster
class MultiOutputRegressor(multioutput.MultiOutputRegressor):  # type: ignore[misc]
    """scikit-learn's `MultiOutputRegressor`. It shares work as our `OneVsRestClassifier` does."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **fit_params: Any) -> Any:
        return NotImplemented if fit_params else _fitted(self, X, y, sample_weight)

    def predict(self, X: Any) -> Any:
        columns = _answers(self, "predict", X)
        return NotImplemented if columns is None else np.asarray(columns).T


@faster
class MultiOutputClassifier(multioutput.MultiOutputClassifier):  # type: ignore[misc]
    """scikit-learn's `MultiOutputClassifier`. It shares work as our `OneVsRestClassifier` does."""

    def fit(self, X: Any, Y: Any, sample_weight: Any = None, **fit_params: Any) -> Any:
        if fit_params or _fitted(self, X, Y, sample_weight) is NotImplemented:
            return NotImplemented
        self.classes_ = [estimator.classes_ for estimator in self.estimators_]
        return self

    def predict(self, X: Any) -> Any:
        columns = _answers(self, "predict", X)
        return NotImplemented if columns is None else np.asarray(columns).T

    def predict_proba(self, X: Any) -> Any:
        return _answers(self, "predict_proba", X) or NotImplemented


class _LabelRecorder(Recorder):
    classes_ = None  # which `MultiOutputClassifier.fit` reads


def _fitted(wrapper: Any, X: Any, y: Any, sample_weight: Any) -> Any:
    """The wrapper, fitted; or NotImplemented."""
    estimator, params = wrapper.estimator, {"sample_weight": sample_weight}
    params = {} if sample_weight is None else params
    is_refused = params and innermost(estimator)[0]  # a pipeline's `fit` has no such parameter
    if not holds_our_svm(estimator) or is_refused or any(map(is_dask_collection, (X, y))):
        return NotImplemented
    wrapper._validate_params()
    twin = copy.copy(wrapper)
    twin.estimator, twin.n_jobs = _LabelRecorder(estimator), None
    fitted = twin.fit(X, y, **params).estimators_
    wanted = [at for at, each in enumerate(fitted) if isinstance(each, Recorder)]
    rows = np.arange(_num_samples(X))
    splits = [Split(rows, NO_INDICES, fitted[at].seen_[1]) for at in wanted]
    if not splits or any(len(split.y) != len(rows) for split in splits):
        return NotImplemented
    X = indexable(X)[0]
    context = AnsweringContext(estimator, X, splits[0].y, [], params, {}, return_estimator=True)
    for at, result in zip(wanted, results_by_split(context, splits, wrapper.n_jobs), strict=True):
        fitted[at] = result["estimator"]
    vars(wrapper).update(vars(twin), estimator=estimator, n_jobs=wrapper.n_jobs)
    for name in ("n_features_in_", "feature_names_in_"):
        if hasattr(fitted[0], name):
            setattr(wrapper, name, getattr(fitted[0], name))
    return wrapper


def _answers(wrapper: Any, method: str, X: Any) -> list[Array] | None:
    """Each estimator's answer from `method`. None unless several share a kernel."""
    estimators = getattr(wrapper, "estimators_", [])
    is_ours = [holds_our_svm(each) for each in estimators]
    ours = [each for each, own in zip(estimators, is_ours, strict=True) if own]
    if len(ours) < 2 or is_dask_collection(X) or not hasattr(ours[0], method):
        return None
    shared = through_shared_steps(ours, X)
    if not (answers := shared and joint_answers(shared[0], method, shared[1])):
        return None
    joint = iter(answers)
    # A label that never varies has one of scikit-learn's constant predictors.
    return [
        next(joint) if own else getattr(each, method)(X)
        for each, own in zip(estimators, is_ours, strict=True)
    ]


def _answered(wrapper: Any, method: str, X: Any) -> Any:
    """A copy of the wrapper whose estimators know their answers for X; or None."""
    if (answers := _answers(wrapper, method, X)) is None:
        return None
    twin = copy.copy(wrapper)
    twin.estimators_ = [
        _Answer(answer) if holds_our_svm(each) else each
        for each, answer in zip(wrapper.estimators_, answers, strict=True)
    ]
    return twin


class _Answer(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Stands in for a fitted classifier, and gives one answer whatever it is asked."""

    def __init__(self, answer: Floats) -> None:
        self.answer = answer

    def decision_function(self, X: Any) -> Floats:
        return self.answer

    predict_proba = decision_function
