"""The losses of the linear SVMs and their duals, in plain NumPy, for `verify`.

The decision values f and the signed multipliers a have shape (n_outputs, n_samples). There is one
output, or one per class for Crammer and Singer's loss. `costs` is C times each row's weight.
"""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from widemargin.core.arrays import Floats, Indices, Mask


@dataclass(frozen=True)
class NaiveIntervalLoss:
    """sum(costs * d), or sum(costs * d^2), where d is the distance from f to [lower, upper].

    The hinge loss has the interval [1, inf) for y = 1 and (-inf, -1] for y = -1.
    The ε-insensitive loss has [y - ε, y + ε].
    """

    lower: Floats
    upper: Floats
    costs: Floats
    squared: bool

    def take(self, rows: Indices) -> "NaiveIntervalLoss":
        return NaiveIntervalLoss(self.lower[rows], self.upper[rows], self.costs[rows], self.squared)

    def value(self, f: Floats) -> float:
        distance = np.abs(np.clip(f[0], self.lower, self.upper) - f[0])
        return float(self.costs @ distance ** (1 + self.squared))

    def dual_term(self, a: Floats) -> float:
        """Return the loss's term of the dual objective: -inf if an a has a forbidden sign."""
        ends = np.select([a > 0, a < 0], [self.lower, self.upper], 0)
        return float(np.sum(a * ends - self.squared * a**2 / (4 * self.costs)))

    def dual_step(self, a: Floats, f: Floats, step_sizes: Floats | float) -> Floats:
        """Return a after one projected gradient step up the dual. An optimal a does not move.

        For a squared loss f determines the multipliers, so return those: minus the loss's gradient.
        """
        if self.squared:
            return 2 * self.costs * (np.clip(f, self.lower, self.upper) - f)
        if_positive = a + step_sizes * (self.lower - f)
        if_negative = a + step_sizes * (self.upper - f)
        return np.clip(if_positive, 0, self.costs) + np.clip(if_negative, -self.costs, 0)

    def infeasibility(self, a: Floats) -> float:
        """Return the most by which a multiplier is outside its bounds."""
        bound = np.inf if self.squared else self.costs
        high = np.where(self.lower > -np.inf, bound, 0)
        low = np.where(self.upper < np.inf, -bound, 0)
        return float(np.abs(a - np.clip(a, low, high)).max(initial=0))

    def near_kink(self, f: Floats, radius: float) -> Mask:
        """Mark the rows whose f is within `radius` of an end of their interval."""
        return np.asarray(np.minimum(np.abs(f[0] - self.lower), np.abs(f[0] - self.upper)) < radius)


@dataclass(frozen=True)
class NaiveCrammerSingerLoss:
    """sum(costs * (max_k (f_k + [k != y]) - f_y)): the multiclass hinge loss.

    `one_hot` has shape (n_classes, n_samples), and marks each row's class y.
    Crammer and Singer, "On the algorithmic implementation of multiclass kernel-based vector
    machines", JMLR 2, 2001.
    """

    one_hot: Mask
    costs: Floats
    squared = False

    def take(self, rows: Indices) -> "NaiveCrammerSingerLoss":
        return NaiveCrammerSingerLoss(self.one_hot[:, rows], self.costs[rows])

    def value(self, f: Floats) -> float:
        losses = (f + ~self.one_hot).max(axis=0) - (f * self.one_hot).sum(axis=0)
        return float(self.costs @ losses)

    def dual_term(self, a: Floats) -> float:
        """Return the loss's term of the dual objective."""
        return float(a[self.one_hot].sum())

    def dual_step(self, a: Floats, f: Floats, step_sizes: Floats | float) -> Floats:
        """Return a after one projected gradient step up the dual. An optimal a does not move.

        For each row, cost * one_hot - a lies on the simplex whose entries sum to the cost.
        Projection onto that subtracts a threshold, found by sorting, and clips at zero.
        """
        scores = f + ~self.one_hot
        point = self.costs * self.one_hot - a + step_sizes * (scores - scores.max(axis=0))
        surpluses = np.cumsum(-np.sort(-point, axis=0), axis=0) - self.costs
        threshold = (surpluses / np.arange(1, len(f) + 1)[:, None]).max(axis=0)
        return np.asarray(self.costs * self.one_hot - np.maximum(point - threshold, 0))

    def infeasibility(self, a: Floats) -> float:
        """Return the largest violation of a <= cost * one_hot, or of a zero sum over classes."""
        above_bound = (a - self.costs * self.one_hot).max(initial=0)
        return float(max(above_bound, np.abs(a.sum(axis=0)).max(initial=0)))

    def near_kink(self, f: Floats, radius: float) -> Mask:
        """Mark the rows where two classes are within `radius` of attaining the maximum."""
        second, first = np.sort(f + ~self.one_hot, axis=0)[-2:]
        return np.asarray(first - second < radius)


NaiveLoss: TypeAlias = NaiveIntervalLoss | NaiveCrammerSingerLoss
