"""Cross-validated decision values of a class pair, to which Platt's sigmoid is then fitted.

As in LIBSVM there are five folds. Here each starts from the pair's own solution and kernel values.
"""

import warnings
from typing import Any, NamedTuple

import numpy as np

from widemargin.core.arena import (
    mark,
    new_floats,
    new_indices,
    new_mask,
    new_range,
    nonzero,
    release,
    taken,
)
from widemargin.core.arrays import Floats, Indices
from widemargin.core.jit import inlined, subroutine
from widemargin.formulations.base import BinaryModel, Hyperparameters, TrainingSet
from widemargin.formulations.classification import fit_c_svc
from widemargin.operators.matrix import kernel_matrix, precise_products, products
from widemargin.solvers.qp.full_products import full_products
from widemargin.solvers.qp.options import QPSettings
from widemargin.solvers.qp.problem import WarmStart, position_of
from widemargin.training.platt import fit_sigmoid

CALIBRATION_FOLDS = 5
TOO_SMALL = f"Too small to cross-validate, with fewer than {CALIBRATION_FOLDS} distinct rows"
# An error this large in a held-out decision value is far below what the sigmoid's fit can tell.
NEGLIGIBLE_SCORE_ERROR = 1e-2


class LabelledClasses(NamedTuple):
    """Each row's class, as a position in `labels`, and its weight times its class's."""

    codes: Indices
    labels: list[Any]
    weights: Floats


class Calibration(NamedTuple):
    """For each row: its fold, and its weight in the sigmoid's fit divided by that in the SVM's.

    The sigmoid is fitted under the sample weights alone. Class weights move the boundary on
    purpose, and do not make a class more frequent.
    """

    folds: Indices
    weight_factors: Floats

    @classmethod
    def of(cls, folds: Indices, classes: LabelledClasses, class_weights: Floats) -> "Calibration":
        return cls(folds, 1 / np.where(class_weights > 0, class_weights, 1)[classes.codes])


def plan_calibration(
    groups: Indices, classes: LabelledClasses, class_weights: Floats, random: np.random.RandomState
) -> Calibration:
    """Draw the folds, and warn of classes that are too small for them."""
    folds = stratified_folds(groups, classes, random)
    warn_of_small_classes([classes.labels[code] for code in small_classes(folds, classes)])
    return Calibration.of(folds, classes, class_weights)


def small_classes(folds: Indices, classes: LabelledClasses) -> Indices:
    """Those that have weight, but not in every fold."""
    has_weight = classes.weights > 0
    is_in_fold = np.zeros((len(classes.labels), CALIBRATION_FOLDS), np.bool_)
    is_in_fold[classes.codes[has_weight], folds[has_weight]] = True
    return np.flatnonzero(is_in_fold.any(axis=1) & ~is_in_fold.all(axis=1))


def is_small_label(folds: Indices, classes: LabelledClasses) -> bool:
    """A label whose rows are all of one class is constant, and needs no folds."""
    has_both_classes = np.bincount(classes.codes, classes.weights, 2).all()
    return bool(has_both_classes and len(small_classes(folds, classes)))


def warn_of_small_classes(labels: list[Any]) -> None:
    if labels:
        warnings.warn(
            f"{TOO_SMALL}: class {', '.join(map(repr, labels))}. Such a class's probabilities come "
            "from training scores, and are rough. Add rows, or merge it with another.",
            stacklevel=6,
        )


def warn_of_small_labels(columns: list[int]) -> None:
    if columns:
        warnings.warn(
            f"{TOO_SMALL} that have the label, or that lack it: column "
            f"{', '.join(map(str, columns))} of y. Such a label's probabilities come from training "
            "scores, and are rough. Add rows, or drop the column.",
            stacklevel=5,
        )


def stratified_folds(
    groups: Indices, classes: LabelledClasses, random: np.random.RandomState
) -> Indices:
    """Each row's fold. The groups of each class are shuffled, and dealt out in turn.

    A group is a set of equal rows. They stay together, or a held-out row would be in training too.
    """
    weighted = np.flatnonzero(classes.weights)
    distinct, first = np.unique(groups[weighted], return_index=True)
    # In the order of the rows, so that the folds do not depend on how the groups are numbered.
    order = np.argsort(first)[random.permutation(len(distinct))]
    order = order[np.argsort(classes.codes[weighted[first]][order], kind="stable")]
    fold_of_group = np.zeros(groups.max() + 1, np.intp)
    fold_of_group[distinct[order]] = np.arange(len(order)) % CALIBRATION_FOLDS
    return fold_of_group[groups]


@subroutine
def calibrate(
    data: TrainingSet, model: BinaryModel, folds: Indices, weights: Floats, settings: QPSettings
) -> tuple[float, float]:
    """Platt's A and B for a class pair's model, given each sample's fold and weight.

    Where a class is too small for the folds, or time runs out, it takes the training scores.
    """
    arena, split, start = data.arena, data.n_positive, mark(data.arena)
    (Ka, errors), f = full_products(data.matrix, model.coefficients, settings.clock), weights[:0]
    if _has_every_fold(data, folds[:split]) and _has_every_fold(data, folds[split:]):
        f = _held_out_values(
            data, model, WarmStart(model.coefficients, Ka, errors), folds, settings
        )
    if not len(f) and settings.clock.is_out_of_time:
        f = Ka
        for at in range(len(f)):
            f[at] += model.intercept
    elif not len(f):
        everything = new_range(arena, len(folds))
        f = _decision_values(data, everything, everything, model)
    sigmoid = fit_sigmoid(f, split, weights)
    release(arena, start)
    return sigmoid


@inlined
def _has_every_fold(data: TrainingSet, folds: Indices) -> bool:
    is_present = new_mask(data.arena, CALIBRATION_FOLDS)
    for fold in folds:
        is_present[fold] = True
    return len(nonzero(data.arena, is_present)) == CALIBRATION_FOLDS


@inlined
def _held_out_values(
    data: TrainingSet, model: BinaryModel, whole: WarmStart, folds: Indices, settings: QPSettings
) -> Floats:
    """f of each sample, by a model fitted on the other folds. Empty if time runs out.

    The folds of a ν-SVC use the C that its ν stands for, which is feasible on any samples.
    """
    arena, hyper = data.arena, Hyperparameters(model.C, 0.0, 0.0, 0.0)
    f = new_floats(arena, len(folds))
    for fold in range(CALIBRATION_FOLDS):
        if settings.clock.is_out_of_time:
            return f[:0]
        start, (train, test) = mark(arena), _split(data, folds, fold)
        subset = TrainingSet(
            arena,
            kernel_matrix(data.matrix.kernel, train),
            taken(arena, data.y, train),
            taken(arena, data.weights, train),
            position_of(data.n_positive, train),
        )
        own_model = fit_c_svc(hyper, subset, settings, _without(data, whole, train, test))[0]
        values = _decision_values(data, test, train, own_model)
        for at in range(len(test)):
            f[test[at]] = values[at]
        release(arena, start)
    return f


@inlined
def _split(data: TrainingSet, folds: Indices, fold: int) -> tuple[Indices, Indices]:
    """The samples outside the fold, and those in it."""
    train, test = new_indices(data.arena, len(folds)), new_indices(data.arena, len(folds))
    n_test = 0
    for at in range(len(folds)):
        train[at - n_test] = test[n_test] = at
        n_test += folds[at] == fold
    return train[: len(folds) - n_test], test[:n_test]


@inlined
def _without(data: TrainingSet, whole: WarmStart, train: Indices, test: Indices) -> WarmStart:
    """The solution on the samples `train`, with the part of the others taken out of Ka."""
    arena = data.arena
    support = taken(arena, test, nonzero(arena, taken(arena, whole.a, test)))
    Ka = products(data.matrix, train, support, taken(arena, whole.a, support))
    errors = new_floats(arena, len(train))
    for at in range(len(train)):
        Ka[at], errors[at] = whole.products[train[at]] - Ka[at], 2 * whole.errors[train[at]]
    return WarmStart(taken(arena, whole.a, train), Ka, errors)


@subroutine
def _decision_values(
    data: TrainingSet, rows: Indices, train: Indices, model: BinaryModel
) -> Floats:
    """f on `rows`, for a model that was fitted on the samples `train`."""
    arena, support = data.arena, nonzero(data.arena, model.coefficients)
    columns, weights = taken(arena, train, support), taken(arena, model.coefficients, support)
    f = precise_products(data.matrix, rows, columns, weights, NEGLIGIBLE_SCORE_ERROR)[0]
    for at in range(len(f)):
        f[at] += model.intercept
    return f
