"""Cross-validated decision values of a class pair, to which Platt's sigmoid is then fitted.

As in LIBSVM there are five folds. Here each starts from the pair's own solution and row cache.
"""

import warnings
from dataclasses import replace

import numpy as np

from widemargin.core.arrays import Floats, Indices
from widemargin.formulations.base import BinaryModel, TrainingSet
from widemargin.formulations.classification import SoftMargin
from widemargin.formulations.hulls import HardMargin
from widemargin.operators.base import Operator, precise_matvec
from widemargin.operators.subset import SubsetOperator
from widemargin.solvers.qp.problem import WarmStart
from widemargin.training.one_vs_one import ClassPair, LabelledClasses
from widemargin.training.platt import fit_sigmoid
from widemargin.training.solving import fit

CALIBRATION_FOLDS = 5
# An error this large in a held-out decision value is far below what the sigmoid's fit can tell.
NEGLIGIBLE_SCORE_ERROR = 1e-2


def stratified_folds(
    groups: Indices, classes: LabelledClasses, random: np.random.RandomState
) -> Indices:
    """Each row's fold. The groups of each class are shuffled, and dealt out in turn.

    A group is a set of equal rows. They stay together, or a held-out row would be in training too.
    """
    weighted = np.flatnonzero(classes.weights)
    distinct, first = np.unique(groups[weighted], return_index=True)
    order = random.permutation(len(distinct))
    order = order[np.argsort(classes.codes[weighted[first]][order], kind="stable")]
    fold_of_group = np.zeros(len(groups), np.intp)
    fold_of_group[distinct[order]] = np.arange(len(order)) % CALIBRATION_FOLDS
    return fold_of_group[groups]


class Calibration:
    """Called with a class pair and its model, it returns the model with its sigmoid.

    The sigmoid is fitted under the sample weights alone. Class weights move the boundary on
    purpose, and do not make a class more frequent.
    """

    def __init__(self, folds: Indices, classes: LabelledClasses, class_weights: Floats) -> None:
        self._folds, self._codes, self._class_weights = folds, classes.codes, class_weights
        is_in_fold = np.zeros((len(classes.labels), CALIBRATION_FOLDS), np.bool_)
        is_in_fold[classes.codes[classes.weights > 0], folds[classes.weights > 0]] = True
        self._is_small = is_in_fold.sum(axis=1) < CALIBRATION_FOLDS
        small = np.flatnonzero(self._is_small & is_in_fold.any(axis=1))
        if len(small):
            labels = ", ".join(repr(classes.labels[code]) for code in small)
            warnings.warn(
                f"Too small to cross-validate, with fewer than {CALIBRATION_FOLDS} distinct rows: "
                f"class {labels}. Such a class's probabilities come from training scores, and are "
                "rough. Add rows, or merge it with another.",
                stacklevel=4,
            )

    def __call__(self, pair: ClassPair, model: BinaryModel) -> BinaryModel:
        codes, data = self._codes[pair.rows], pair.data
        if self._is_small[codes[[0, -1]]].any():
            everything = np.arange(len(pair.rows))
            f = _decision_values(data.operator, everything, everything, model)
        else:
            f = _held_out_values(pair, model, self._folds[pair.rows])
        sample_weights = data.weights / self._class_weights[codes]
        return replace(model, sigmoid=fit_sigmoid(f, data.y > 0, sample_weights))


def _held_out_values(pair: ClassPair, model: BinaryModel, folds: Indices) -> Floats:
    """f of each sample, by a model fitted on the other folds.

    The folds of a ν-SVC use the C that its ν stands for, which is feasible on any samples.
    """
    data, a = pair.data, model.coefficients
    operator, everything = data.operator, np.arange(len(folds))
    formulation = HardMargin() if np.isinf(model.C) else SoftMargin(model.C)
    settings = replace(pair.settings, report=lambda _: None)
    # Ka fold by fold, so that the starting gradient of each is a sum of the others' parts.
    supports = [np.flatnonzero((a != 0) & (folds == fold)) for fold in range(CALIBRATION_FOLDS)]
    parts = np.array([operator.matvec(everything, rows, a[rows]) for rows in supports])
    errors = operator.error(everything, np.flatnonzero(a), a[a != 0])
    f = np.empty(len(a))
    for fold in range(CALIBRATION_FOLDS):
        test, train = np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)
        products = np.delete(parts, fold, axis=0).sum(axis=0)
        warm_start = WarmStart(a[train], products[train], errors[train])
        subset = TrainingSet(SubsetOperator(operator, train), data.y[train], data.weights[train])
        refitted = fit(formulation, subset, settings, warm_start)[0]
        f[test] = _decision_values(operator, test, train, refitted)
    return f


def _decision_values(
    operator: Operator, rows: Indices, train: Indices, model: BinaryModel
) -> Floats:
    """f on `rows`, for a model that was fitted on the samples `train`."""
    a = model.coefficients
    products = precise_matvec(operator, rows, train[a != 0], a[a != 0], NEGLIGIBLE_SCORE_ERROR)[0]
    return products + model.intercept
