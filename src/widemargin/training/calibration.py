"""Held-out decision values for a class pair, from folds that start at its own solution."""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np

from widemargin.core.arrays import Floats, Indices
from widemargin.formulations.classification import soft_margin
from widemargin.formulations.hulls import hard_margin
from widemargin.formulations.model import BinaryModel
from widemargin.operators.base import precise_matvec
from widemargin.operators.subset import SubsetOperator
from widemargin.solvers.qp.problem import WarmStart
from widemargin.training.one_vs_one import Classes, Pair
from widemargin.training.platt import fit_sigmoid

FOLDS = 5
# An error this large in a held-out score is far below what a sigmoid's fit can tell.
SCORE_ERROR = 1e-2


def stratified_folds(groups: Indices, classes: Classes, random: np.random.RandomState) -> Indices:
    """Each row's fold. The groups of each class are shuffled and dealt out in turn."""
    weighted = np.flatnonzero(classes.weights)
    distinct, first = np.unique(groups[weighted], return_index=True)
    order = random.permutation(len(distinct))
    order = order[np.argsort(classes.of_rows[weighted[first]][order], kind="stable")]
    fold_of_group = np.zeros(len(groups), np.intp)
    fold_of_group[distinct[order]] = np.arange(len(order)) % FOLDS
    return fold_of_group[groups]


class Calibration:
    """Gives each pair's machine its sigmoid.

    That is fitted under the sample weights alone. Class weights move the boundary on purpose, and
    do not make a class more frequent. `factors` has each class's.
    """

    def __init__(self, folds: Indices, classes: Classes, factors: Floats) -> None:
        self._folds, self._codes, self._factors = folds, classes.of_rows, factors
        present = np.zeros((classes.count, FOLDS), np.bool_)
        present[self._codes[classes.weights > 0], folds[classes.weights > 0]] = True
        self._is_small = present.sum(axis=1) < FOLDS
        if small := [classes.labels[k] for k in np.flatnonzero(self._is_small & present.any(1))]:
            warnings.warn(
                f"Too small to cross-validate, with fewer than {FOLDS} distinct rows: class "
                f"{', '.join(map(repr, small))}. Such a class's probabilities come from training "
                "scores, and are rough. Add rows, or merge it with another.",
                stacklevel=4,
            )

    def __call__(self, pair: Pair, machine: BinaryModel) -> BinaryModel:
        codes, everything = self._codes[pair.rows], np.arange(len(pair.rows))
        if self._is_small[codes[[0, -1]]].any():
            f = _scores(pair, everything, everything, machine)
        else:
            f = _held_out_scores(pair, machine, self._folds[pair.rows])
        weights = pair.weights / self._factors[codes]
        return replace(machine, sigmoid=fit_sigmoid(f, everything < pair.split, weights))


def _held_out_scores(pair: Pair, machine: BinaryModel, folds: Indices) -> Floats:
    """A ν machine's folds use the C that its ν stands for, which is feasible on any rows."""
    a, operator, everything = machine.coefficients, pair.operator, np.arange(len(folds))
    refit = hard_margin if machine.bound == np.inf else partial(soft_margin, machine.bound)
    # Ka in parts, so that each fold's starting gradient is a sum of the others'.
    supports = [np.flatnonzero((a != 0) & (folds == fold)) for fold in range(FOLDS)]
    parts = np.array([operator.matvec(everything, rows, a[rows]) for rows in supports])
    errors, f = operator.error(everything, np.flatnonzero(a), a[a != 0]), np.empty(len(a))
    for fold in range(FOLDS):
        held, kept = np.flatnonzero(folds == fold), np.flatnonzero(folds != fold)
        warm_start = WarmStart(
            a[kept], np.delete(parts, fold, axis=0).sum(axis=0)[kept], errors[kept]
        )
        settings = replace(pair.settings, warm_start=warm_start, report=lambda _: None)
        split = int(np.searchsorted(kept, pair.split))
        refitted = refit(SubsetOperator(operator, kept), pair.weights[kept], split, settings)
        f[held] = _scores(pair, held, kept, refitted)
    return f


def _scores(pair: Pair, rows: Indices, fitted: Indices, machine: BinaryModel) -> Floats:
    a = machine.coefficients
    products = precise_matvec(pair.operator, rows, fitted[a != 0], a[a != 0], SCORE_ERROR)[0]
    return products + machine.intercept
