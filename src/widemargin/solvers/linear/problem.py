"""The problem that every linear machine is: min penalty(u) + loss(f), with f = u Z'.

Its dual is max worth(a) - penalty*(a Z), over multipliers a that have the shape of f.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from widemargin.core.arrays import Floats, Indices, Mask
from widemargin.data.design import DesignMatrix


class Smoothing(NamedTuple):
    """Rounds a loss's kinks over `width`, in the units of f, by keeping a near `anchor`.

    Moving the anchor to each solution in turn is the method of multipliers, which reaches the
    optimum of the true loss while the width is still finite.
    """

    anchor: Floats
    width: float


class Sweep(NamedTuple):
    """One pass of dual coordinate descent. It updates u and a, and clears `active` for each
    multiplier that sits at a bound and is held there by more than `slack`."""

    order: Indices
    u: Floats
    a: Floats
    active: Mask
    slack: float


class Loss(ABC):
    """A sum over rows, each with its cost: C times its weight."""

    costs: Floats
    outputs: int = 1
    # A smooth loss ignores its `Smoothing`.
    is_smooth: bool = False
    # A typical size of f.
    scale: float = 1.0

    @abstractmethod
    def multipliers(self, f: Floats, smoothing: Smoothing) -> tuple[Floats, Floats]:
        """a, which is minus the smoothed loss's gradient, and its curvature in each entry of f."""

    @abstractmethod
    def values(self, f: Floats, a: Floats) -> tuple[float, float]:
        """loss(f) and worth(a)."""

    @abstractmethod
    def balanced(self, a: Floats) -> Floats:
        """Nearby multipliers within their bounds that sum to 0, as a free intercept demands."""

    @abstractmethod
    def sweep(self, design: DesignMatrix, sweep: Sweep) -> tuple[float, float]:
        """Return the rows' parts of the duality gap as they were met, and their squared moves."""

    @abstractmethod
    def may_move(self, f: Floats, a: Floats, slack: float) -> Mask:
        """The multipliers that are not held at a bound by more than `slack`."""

    def hessian(self, design: DesignMatrix, curvature: Floats) -> Floats:
        """The second derivatives in the flattened u."""
        return design.gram(curvature[0])

    def curve(self, curvature: Floats, change: Floats) -> Floats:
        """The second derivatives in f, times a change of f."""
        return curvature * change


@dataclass(frozen=True)
class LinearProblem:
    """The penalty is |u|^2 / 2, or sum(|u|) if `lasso`. It spares a free intercept, u[:, -1]."""

    design: DesignMatrix
    loss: Loss
    lasso: bool
    free_intercept: bool

    @property
    def shape(self) -> tuple[int, int]:
        return self.loss.outputs, self.design.n_features

    @cached_property
    def penalised(self) -> Floats:
        """1 for each column of u that the penalty covers, and 0 for a free intercept."""
        return np.append(np.ones(self.design.n_features - 1), not self.free_intercept)

    def penalty(self, u: Floats) -> float:
        covered = u[:, :-1] if self.free_intercept else u
        return float(np.abs(covered).sum() if self.lasso else np.vdot(covered, covered) / 2)

    def row_gap(self, u: Floats, f: Floats, a: Floats) -> tuple[float, float]:
        """The primal, and the part of the duality gap that is owed to a not suiting f."""
        loss, dual_term = self.loss.values(f, a)
        return self.penalty(u) + loss, loss - dual_term + float(np.vdot(a, f))
