"""Fits that are wanted for their models or their held-out answers, and not for a score."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.model_selection._validation import _fit_and_predict

from widemargin.estimators.classifiers import SVC, NuSVC
from widemargin.estimators.linear import LinearSVC
from widemargin.estimators.table import FittedTable
from widemargin.search.folds import CellResult, CrossValidationContext, FittedSplits, Parameters
from widemargin.search.wrappers import innermost


@dataclass(frozen=True)
class AnsweringContext(CrossValidationContext):
    """A split's result has "answers" from `method` on any test rows, and perhaps its "estimator".

    An error in a fit is raised.
    """

    method: str = "predict"

    def needs_probabilities(self, svm: Any) -> bool:
        return self.return_estimator or self.method not in ("predict", "decision_function")

    def results(self, fits: FittedSplits, svm: Any) -> list[list[CellResult]]:
        ends = np.cumsum([len(self.splits[split].test) for split in fits.splits])
        answers = np.split(fits.answers(self.method)[0], ends[:-1]) if ends[-1] else ends * 0
        results: list[CellResult] = [{"answers": own} for own in answers]
        for at, result in enumerate(results if self.return_estimator else ()):
            result["estimator"] = fits.estimator(0, at)
        return [results]

    def ordinary_fit(self, parameters: Parameters, split: int, **_: Any) -> CellResult:
        (train, test, _y), estimator = self.splits[split], self.with_parameters(parameters)
        side = self.side(split, train, self.fit_params)
        result = {"estimator": estimator.fit(side.X, side.y, **side.params)}
        if len(test):
            result["answers"] = getattr(estimator, self.method)(self.side(split, test, {}).X)
        return result


@dataclass(frozen=True)
class PredictingContext(AnsweringContext):
    """As in `cross_val_predict`, where scores have a column for each class of all the rows."""

    def accepts(self, fitted: FittedTable) -> bool:
        has_all_classes = fitted.classes is None or len(fitted.classes) == self.n_classes
        return has_all_classes or self.method == "predict"

    def ordinary_fit(self, parameters: Parameters, split: int, **_: Any) -> CellResult:
        (train, test, y), estimator = self.splits[split], self.with_parameters(parameters)
        if self.method != "predict" and y is not None and np.ndim(y) == 1:
            estimator = for_renumbered_labels(estimator, y)
            y = np.unique(y, return_inverse=True)[1]  # scikit-learn orders the columns by these
        fit = estimator, self.X, y, train, test, self.fit_params
        return {"answers": _fit_and_predict(*fit, self.method)}


def for_renumbered_labels(estimator: Any, y: Any) -> Any:
    """The estimator, with its SVM's `class_weight` keyed by each label's position among y's.

    For any method but `predict`, scikit-learn's `cross_val_predict` fits on those positions.
    """
    prefix, svm = innermost(estimator)
    if not (isinstance(svm, SVC | NuSVC | LinearSVC) and isinstance(svm.class_weight, dict)):
        return estimator
    labels = np.unique(y).tolist()
    weights = {
        labels.index(label) if label in labels else -1: weight
        for label, weight in svm.class_weight.items()
    }
    return clone(estimator).set_params(**{f"{prefix}class_weight": weights})
