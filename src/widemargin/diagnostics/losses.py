"""The linear machines' losses and their duals, in plain NumPy. f and a have a row per output."""

from dataclasses import dataclass

import numpy as np

from widemargin.core.arrays import Floats, Indices, Mask


@dataclass(frozen=True)
class Distance:
    """cost * distance(f, [lower, upper]), squared or not: the hinge and ε-insensitive losses."""

    lower: Floats
    upper: Floats
    costs: Floats
    squared: bool

    def take(self, rows: Indices) -> "Distance":
        return Distance(self.lower[rows], self.upper[rows], self.costs[rows], self.squared)

    def value(self, f: Floats) -> float:
        distance = np.abs(np.clip(f[0], self.lower, self.upper) - f[0])
        return float(self.costs @ distance ** (1 + self.squared))

    def dual_term(self, a: Floats) -> float:
        """The dual's own term. It is minus infinity where a has a sign that its row forbids."""
        ends = np.where(a > 0, self.lower, np.where(a < 0, self.upper, 0))
        return float(np.sum(a * ends - self.squared * a**2 / (4 * self.costs)))

    def stepped(self, a: Floats, f: Floats, lengths: Floats | float) -> Floats:
        """A projected step up the dual's gradient. For a squared loss, the a that suits f."""
        if self.squared:
            return 2 * self.costs * (np.clip(f, self.lower, self.upper) - f)
        up, down = a + lengths * (self.lower - f), a + lengths * (self.upper - f)
        return np.clip(up, 0, self.costs) + np.clip(down, -self.costs, 0)

    def excess(self, a: Floats) -> float:
        cap = np.inf if self.squared else self.costs
        high, low = np.where(self.lower > -np.inf, cap, 0), np.where(self.upper < np.inf, -cap, 0)
        return float(np.abs(a - np.clip(a, low, high)).max(initial=0))

    def near_kink(self, f: Floats, reach: float) -> Mask:
        return np.asarray(np.minimum(np.abs(f[0] - self.lower), np.abs(f[0] - self.upper)) < reach)


@dataclass(frozen=True)
class WorstRival:
    """Crammer and Singer's cost * (max over k of f_k + [k != y], less f_y). `own` marks each y."""

    own: Mask
    costs: Floats
    squared = False

    def take(self, rows: Indices) -> "WorstRival":
        return WorstRival(self.own[:, rows], self.costs[rows])

    def value(self, f: Floats) -> float:
        return float(self.costs @ ((f + ~self.own).max(axis=0) - (f * self.own).sum(axis=0)))

    def dual_term(self, a: Floats) -> float:
        return float(a[self.own].sum())

    def stepped(self, a: Floats, f: Floats, lengths: Floats | float) -> Floats:
        """cost * own - a lies on a simplex, and sorting finds the nearest point of that."""
        bids = f + ~self.own
        wanted = self.costs * self.own - a + lengths * (bids - bids.max(axis=0))
        totals = np.cumsum(-np.sort(-wanted, axis=0), axis=0) - self.costs
        level = (totals / np.arange(1, len(f) + 1)[:, None]).max(axis=0)
        return np.asarray(self.costs * self.own - np.maximum(wanted - level, 0))

    def excess(self, a: Floats) -> float:
        over = (a - self.costs * self.own).max(initial=0)
        return float(max(over, np.abs(a.sum(axis=0)).max(initial=0)))

    def near_kink(self, f: Floats, reach: float) -> Mask:
        second, first = np.sort(f + ~self.own, axis=0)[-2:]
        return np.asarray(first - second < reach)
