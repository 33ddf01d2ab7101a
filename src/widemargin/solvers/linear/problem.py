"""The optimisation problem of every linear SVM, and the interface of its loss.

    primal    min over u    penalty(u) + loss(f),  with f = u Z'
    dual      max over a    dual_term(a) - penalty*(a Z)

Z  (n_samples, n_features + 1)  the design matrix: X and a constant column for the intercept
u  (n_outputs, n_features + 1)  the weights w, and last the intercept over that constant
f  (n_outputs, n_samples)       the decision values
a  (n_outputs, n_samples)       the multipliers, with their signs: LIBLINEAR's y_i α_i

A star is the convex conjugate, and dual_term(a) = -loss*(-a). For the L2 penalty, penalty*(v) is
|v|^2 / 2, and u = a Z at the optimum. For the L1 penalty it is the constraint max|v| <= 1. An
intercept that is free, that is not penalised, adds the constraint sum(a) = 0 for each output.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from widemargin.core.arrays import (
    Floats,
    Floats2D,
    Indices,
    Mask,
    Mask2D,
)
from widemargin.data.design import DesignMatrix


class Smoothing(NamedTuple):
    """A proximal term on the multipliers, which rounds a loss's kinks over `width` in f.

        smoothed loss(f) = max over a of dual_term(a) - a.f - width sum((a - centre)^2 / (2 cost))

    Moving the centre to each solution in turn is the augmented Lagrangian method. It reaches the
    optimum of the true loss while the width is still finite.
    """

    centre: Floats
    width: float


class CoordinatePass(NamedTuple):
    """The arguments of a pass of dual coordinate descent over the samples in `order`.

    The pass updates u and a in place. It also shrinks: it clears `active`, which has the shape of
    a, for each multiplier at a bound whose gradient points outward by more than `threshold`.
    """

    order: Indices
    u: Floats2D
    a: Floats2D
    active: Mask2D
    threshold: float


class Loss(ABC):
    """A convex function of the decision values f that is a sum over samples.

    Attributes
    ----------
    costs : array of shape (n_samples,)
        The factor on each sample's term: C times its weight. All are above zero.
    n_outputs : int
        The number of decision values per sample.
    is_smooth : bool
        Whether the loss is differentiable. Then it ignores any `Smoothing`.
    scale : float
        A typical size of f.
    """

    costs: Floats
    n_outputs: int = 1
    is_smooth: bool = False
    scale: float = 1.0

    @abstractmethod
    def multipliers(self, f: Floats, smoothing: Smoothing) -> tuple[Floats, Floats]:
        """Return a, the negative gradient of the smoothed loss at f, and the curvature there.

        Both have the shape of f. The curvature defines the generalised Hessian: see `hessian`.
        """

    @abstractmethod
    def objective_terms(self, f: Floats, a: Floats) -> tuple[float, float]:
        """Return loss(f), without smoothing, and dual_term(a), for a within its bounds."""

    @abstractmethod
    def with_zero_sum(self, a: Floats) -> Floats:
        """Return nearby multipliers within their bounds that sum to 0, as a free intercept asks."""

    @abstractmethod
    def coordinate_pass(self, design: DesignMatrix, state: CoordinatePass) -> tuple[float, float]:
        """Maximise the L2 dual in the multipliers of each sample in turn.

        Returns the sum of the samples' parts of the duality gap, each taken just before its step,
        and the sum of the squared changes that the steps made to their own gradients.
        """

    @abstractmethod
    def active_mask(self, f: Floats, a: Floats, threshold: float) -> Mask:
        """Return the multipliers that shrinking keeps at this threshold, judging all afresh."""

    def hessian(self, design: DesignMatrix, curvature: Floats) -> Floats:
        """Return the generalised Hessian in the flattened u: by default Z' diag(curvature) Z."""
        return design.gram(curvature[0])

    def hessian_times(self, curvature: Floats, f_change: Floats) -> Floats:
        """Return the generalised Hessian in f, times a change of f."""
        return curvature * f_change


@dataclass(frozen=True)
class LinearProblem:
    """min penalty(u) + loss(u Z'), where the penalty is |u|^2 / 2, or sum(|u|) if `l1_penalty`.

    With `free_intercept`, the penalty leaves out the intercept, u[:, -1].
    """

    design: DesignMatrix
    loss: Loss
    l1_penalty: bool
    free_intercept: bool

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of u."""
        return self.loss.n_outputs, self.design.n_columns

    @cached_property
    def penalised(self) -> Floats:
        """1 for each column of u that the penalty covers, and 0 for a free intercept."""
        return np.append(np.ones(self.design.n_columns - 1), not self.free_intercept)

    def penalty(self, u: Floats) -> float:
        covered = u[:, :-1] if self.free_intercept else u
        return float(np.abs(covered).sum() if self.l1_penalty else np.vdot(covered, covered) / 2)

    def primal_and_loss_gap(self, u: Floats, f: Floats, a: Floats) -> tuple[float, float]:
        """Return the primal objective, and the loss's part of the duality gap.

        That part, loss(f) - dual_term(a) + a.f, is never negative, and is 0 just when -a is a
        subgradient of the loss at f. The rest of the gap is the penalty's, between u and a Z.
        """
        loss, dual_term = self.loss.objective_terms(f, a)
        return self.penalty(u) + loss, loss - dual_term + float(np.vdot(a, f))
