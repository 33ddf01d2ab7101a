"""The fit of a kernel SVM to a y of several columns: one table, with a subset for each column."""

import copy
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils import check_random_state

from widemargin.core.arrays import Array, Floats
from widemargin.estimators.outputs import ABSENT_PRESENT
from widemargin.operators.sources import KernelSource
from widemargin.training.calibration import (
    Calibration,
    LabelledClasses,
    is_small_label,
    stratified_folds,
    warn_of_small_labels,
)
from widemargin.training.context import FitContext
from widemargin.training.model import KernelModel
from widemargin.training.outputs import refuse_too_many_outputs, solve_outputs
from widemargin.training.table import Subset, SubsetTable


def train_outputs(
    svm: Any, source: KernelSource, targets: Array, weights: Floats, context: FitContext
) -> KernelModel:
    """`targets` has shape (n_samples, n_outputs). `weights` has that too, or (n_samples,)."""
    _refuse_budget(svm)
    refuse_too_many_outputs(*targets.shape)
    rows, labels = np.arange(len(targets)), ABSENT_PRESENT.tolist() if is_classifier(svm) else []
    columns = np.ascontiguousarray(targets.T, np.intp if labels else np.float64)
    by_column = zip(columns, np.broadcast_to(weights.T, columns.shape), strict=True)
    subsets = [Subset(rows, *own) for own in by_column]
    if svm._calibrates:
        subsets = _with_calibrations(svm, source, subsets)
    problem = svm._formulation, [svm._hyperparameters()]
    return solve_outputs(SubsetTable(source, len(rows), labels, subsets, *problem), context)


def _refuse_budget(svm: Any) -> None:
    if getattr(svm, "budget", None) is not None:
        holder = "OneVsRestClassifier" if is_classifier(svm) else "MultiOutputRegressor"
        raise ValueError(
            "A budget chooses its support vectors for one column of y, and this y has "
            f"{svm.n_outputs_}. Pass budget=None, or give each column a budget of its own with "
            f"scikit-learn's {holder}."
        )


def _with_calibrations(svm: Any, source: KernelSource, subsets: list[Subset]) -> list[Subset]:
    """Each label gets the folds that a fit of it alone would draw."""
    groups = source.duplicate_groups(len(subsets[0].rows))
    random, calibrated, small = check_random_state(svm.random_state), [], []
    for label, subset in enumerate(subsets):
        classes = LabelledClasses(subset.targets, ABSENT_PRESENT.tolist(), subset.weights)
        folds = stratified_folds(groups, classes, copy.deepcopy(random))
        calibration = Calibration.of(folds, classes, svm.class_weight_[label])
        calibrated.append(subset._replace(calibration=calibration))
        small += [label] * is_small_label(folds, classes)
    warn_of_small_labels(small)
    return calibrated
