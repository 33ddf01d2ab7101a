"""What `train` chooses where the user has not: the model, its rival in tuning, class weights."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone

from widemargin.app.workflow.dataset import Dataset
from widemargin.app.workflow.plan import TrainingPlan
from widemargin.app.workflow.targets import CLASSIFICATION, MULTI_LABEL, ONE_CLASS, REGRESSION
from widemargin.core.arrays import Floats, Indices
from widemargin.estimators.classifiers import SVC
from widemargin.estimators.linear import LinearSVC, LinearSVR
from widemargin.estimators.outliers import OneClassSVM
from widemargin.estimators.regressors import SVR
from widemargin.search.contrast import refuse_other_choices

DEFAULT_ONE_CLASS_NU = 0.05
# A class is rare if the commonest is more than this many times as large.
RARE_CLASS_RATIO = 4
# Tuning tries class weights if the commonest class is more than this many times the rarest.
UNEVEN_CLASS_RATIO = 1.5
# Each pair of classes has a boundary to shift, and with more classes those take too long.
MOST_SHIFTED_CLASSES = 50
# To set one of these is to choose the kernel.
KERNEL_PARAMETERS = frozenset({"kernel", "gamma", "degree", "coef0"})
# These count every error alike, as an SVM without class weights does.
ERROR_COUNTS = "accuracy", "hamming-loss", "exact-match"


def default_estimator(data: Dataset, parameters: Collection[str] = ()) -> Any:
    """RBF, but for text a linear model, unless that lacks one of the `parameters` to be set."""
    estimator, linear = {
        CLASSIFICATION: (SVC(), LinearSVC()),
        MULTI_LABEL: (SVC(), LinearSVC()),
        REGRESSION: (SVR(), LinearSVR()),
        ONE_CLASS: (OneClassSVM(nu=DEFAULT_ONE_CLASS_NU), None),
    }[data.task]
    if not data.schema.text_positions or "gamma" in parameters:
        return estimator
    if linear is not None and _takes(linear, parameters):
        return linear
    return estimator.set_params(kernel="linear")


def _takes(linear: Any, parameters: Collection[str]) -> bool:
    """Whether a linear SVM can be the default with these set. Probabilities get a kernel SVM."""
    return set(parameters) <= set(linear.get_params()) - {"probability"}


def class_imbalance(data: Dataset) -> float:
    """The commonest class over the rarest: by their rows, or by their weights if that is more.

    Of several labels, the one whose rows with and without it are the most uneven counts.
    """
    if data.y is not None and data.task == MULTI_LABEL:
        return max(_imbalance(column, data.weights) for column in data.y.T)
    if data.y is None or not data.labels:
        return 1.0
    return _imbalance(data.y, data.weights)


def _imbalance(classes: Indices, weights: Floats | None) -> float:
    totals = np.bincount(classes), np.bincount(classes, weights)
    return float(max(each.max() / each[each > 0].min() for each in totals))


def serving_rare_classes(plan: TrainingPlan, notes: list[str]) -> TrainingPlan:
    """Balance the classes, unless the metric only counts errors, which an SVM serves as it is."""
    least = UNEVEN_CLASS_RATIO if plan.metric == "balanced-accuracy" else RARE_CLASS_RATIO
    # A threshold on the decision value was chosen for the model without weights.
    has_own_boundary = plan.threshold not in (None, "auto") and not hasattr(
        plan.estimator, "predict_proba"
    )
    if plan.metric in ERROR_COUNTS or class_imbalance(plan.data) <= least or has_own_boundary:
        return plan
    shifts_boundary = (
        plan.threshold is None
        and plan.metric not in ("f1", "macro-f1", "micro-f1")  # which would lose by false alarms
        and len(plan.data.labels) <= MOST_SHIFTED_CLASSES
    )
    boundary = ", and held-out folds place the boundary" * shifts_boundary
    how = "every class is predicted, the classes are"
    if plan.data.task == MULTI_LABEL:
        how = "rare labels are predicted too, the rows with and without each label are"
    notes.append(f"So that {how} weighted alike{boundary}; --class-weight none turns that off.")
    estimator = clone(plan.estimator).set_params(class_weight="balanced")
    return replace(plan, estimator=estimator, shifts_boundary=shifts_boundary)


def linear_rival(plan: TrainingPlan, fixed: frozenset[str]) -> Any:
    """The linear model that tuning weighs against the default RBF one, or None."""
    own = plan.estimator.get_params()
    if own.get("kernel") != "rbf" or fixed & KERNEL_PARAMETERS:
        return None
    linear = LinearSVR() if plan.data.task == REGRESSION else LinearSVC()
    # Those are faster than the linear kernel. But class weights do not balance one class against
    # the rest, and a model without scaling may be meant for LIBSVM's format, which lacks them.
    suits = len(plan.data.labels) <= 2 and plan.scaling != "none"
    if not (suits and _takes(linear, fixed)):
        return clone(plan.estimator).set_params(kernel="linear")
    shared = fixed | {"class_weight", "random_state", "verbose"}
    return linear.set_params(**{name: own[name] for name in shared if name in own})


def tuning_without_labels(
    plan: TrainingPlan, fixed: frozenset[str], notes: list[str]
) -> TrainingPlan:
    """For one class, tuning chooses gamma, and then keeps the false alarms at ν."""
    refuse_other_choices(plan.estimator, [])
    if "gamma" in fixed:
        raise ValueError("For one class, --tune chooses only gamma. Leave out --gamma or --tune.")
    notes.append(
        "Without labels, tuning chose the gamma whose kernel values vary most for their mean. "
        f"Held-out folds place the boundary, to flag a share {plan.estimator.nu:g} of new rows."
    )
    return replace(plan, keeps_alarm_rate=True)
