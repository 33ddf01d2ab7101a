"""The losses of the linear SVMs, built from labels or targets.

A fit is a `LossTable`, with a row for each problem to solve. Compiled code builds a row's loss when
its turn comes, so that not all classes' are held at once. A sample's cost is C times its weight.
Samples of zero cost are left out of the problem.
"""

from typing import NamedTuple

import numpy as np

from widemargin.core.arena import Arena, new_copy, new_floats, nonzero, taken
from widemargin.core.arrays import Floats, Indices
from widemargin.core.jit import record, subroutine
from widemargin.solvers.linear.problem import Loss
from widemargin.solvers.linear.vectors import l1_norm

ONE_VS_REST, CRAMMER_SINGER, EPSILON_INSENSITIVE = range(3)
NO_LABELS, NO_VALUES = np.empty(0, np.intp), np.empty(0)


@record
class LossTable(NamedTuple):
    """`n_losses` losses of one `kind` on the same samples, each with `n_outputs` decision values.

    Attributes
    ----------
    costs, labels, targets : arrays of shape (n_samples,)
        A kind has either labels or targets.
    class_factors : array of shape (n_classes,)
        Factors on the costs of one class against the rest.
    offset : float
        What has been subtracted from the targets, and must be added to the intercept.
    """

    kind: int
    n_losses: int
    n_outputs: int
    costs: Floats
    squared: bool
    labels: Indices = NO_LABELS
    class_factors: Floats = NO_VALUES
    targets: Floats = NO_VALUES
    epsilon: float = 0.0
    offset: float = 0.0


def one_vs_rest_losses(
    labels: Indices, costs: Floats, class_factors: Floats, squared: bool
) -> LossTable:
    """Return the hinge loss sum(cost * max(0, 1 - y f)), or its squared form, for each class.

    y is +1 for that class and -1 for the rest, and only that class's factor applies, as in
    LIBLINEAR. Two classes have the one loss of class 1, with both factors.
    """
    n_losses = 1 if len(class_factors) == 2 else len(class_factors)
    return LossTable(ONE_VS_REST, n_losses, 1, costs, squared, labels, class_factors)


def only_side(table: LossTable) -> float:
    """For a hinge loss of two classes: y = ±1 if only the rows of that y have a cost, else 0."""
    if table.kind != ONE_VS_REST:
        return 0.0
    negative, positive = np.bincount(table.labels, table.costs, 2) * table.class_factors > 0
    return float(positive) - float(negative)


def crammer_singer_loss(labels: Indices, costs: Floats, n_classes: int) -> LossTable:
    """Return the multiclass loss sum(cost * (max over k of (f_k + [k != y]) - f_y))."""
    return LossTable(CRAMMER_SINGER, 1, n_classes, costs, False, labels)


def epsilon_insensitive_loss(
    y: Floats, epsilon: float, costs: Floats, squared: bool, free_intercept: bool
) -> LossTable:
    """Return the regression loss sum(cost * max(0, |y - f| - ε)), or its squared form.

    A free intercept absorbs any constant, so y is then centred, and the solver starts near its
    targets. If all of y fits in the tube, it is centred on its midrange, which makes f = 0 optimal.
    """
    offset = 0.0
    if free_intercept:
        counted = y[costs > 0]
        low, high = float(counted.min()), float(counted.max())
        fits_in_tube = high - low <= 2 * epsilon
        offset = low / 2 + high / 2 if fits_in_tube else float((y * (costs / costs.sum())).sum())
    return LossTable(
        EPSILON_INSENSITIVE,
        1,
        1,
        costs,
        squared,
        targets=y - offset,
        epsilon=epsilon,
        offset=offset,
    )


@subroutine
def build_loss(arena: Arena, table: LossTable, index: int) -> tuple[Loss, Indices]:
    """Return the loss in this row of the table, and the training samples that it covers."""
    if table.kind == ONE_VS_REST:
        return _hinge_loss(arena, table, index)
    samples = nonzero(arena, table.costs)
    costs = taken(arena, table.costs, samples)
    if table.kind == EPSILON_INSENSITIVE:
        return _tube_loss(arena, table, taken(arena, table.targets, samples), costs), samples
    labels, no_ends = taken(arena, table.labels, samples), costs[:0]
    return Loss(arena, costs, no_ends, no_ends, labels, table.n_outputs, False, 1.0), samples


@subroutine
def _hinge_loss(arena: Arena, table: LossTable, index: int) -> tuple[Loss, Indices]:
    labels, factors = table.labels, table.class_factors
    positive, rest_factor = (1, factors[0]) if len(factors) == 2 else (index, 1.0)
    costs, positive_factor = new_copy(arena, table.costs), factors[positive]
    for row in range(len(costs)):
        costs[row] *= positive_factor if labels[row] == positive else rest_factor
    samples = nonzero(arena, costs)
    lower, upper = new_floats(arena, len(samples)), new_floats(arena, len(samples))
    for at in range(len(samples)):
        is_positive = labels[samples[at]] == positive
        lower[at], upper[at] = (1.0, np.inf) if is_positive else (-np.inf, -1.0)
    costs = taken(arena, costs, samples)
    return Loss(arena, costs, lower, upper, labels[:0], 1, table.squared, 1.0), samples


@subroutine
def _tube_loss(arena: Arena, table: LossTable, y: Floats, costs: Floats) -> Loss:
    lower, upper = new_floats(arena, len(y)), new_floats(arena, len(y))
    for row in range(len(y)):
        lower[row], upper[row] = y[row] - table.epsilon, y[row] + table.epsilon
    mean_size = l1_norm(y) / len(y)
    scale = mean_size if mean_size > 0 else 1.0
    return Loss(arena, costs, lower, upper, table.labels, 1, table.squared, scale)
