"""Mehrotra's predictor-corrector method for a problem whose K is F F', with F tall.

Its number of steps barely depends on conditioning, and each costs rows * rank^2
(Ferris and Munson, "Interior-point methods for massive support vector machines", 2002).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.linalg

from widemargin.core.arrays import Floats
from widemargin.solvers.qp.problem import Problem

MOST_STEPS = 150
# Steps stop this far short of the boundary, as a share of the way to it.
BOUNDARY_SHARE = 0.995
# The normal matrix is summed over this many entries of F at a time, which bounds the temporaries.
ENTRIES_PER_CHUNK = 2**19


class InteriorPoint(NamedTuple):
    """`slacks` is (a - low, high - a), and `multipliers` their multipliers. `u` is (w, the biases).

    w is a variable of its own, tied to F'a only in the limit: that sum cancels on unscaled data.
    """

    slacks: Floats
    multipliers: Floats
    u: Floats

    def moved(self, direction: "InteriorPoint", length: float) -> "InteriorPoint":
        return InteriorPoint(
            *(now + length * change for now, change in zip(self, direction, strict=True))
        )

    def reach(self, direction: "InteriorPoint") -> float:
        """The longest step, up to 1, that keeps slacks and prices from going negative."""
        steepest = min(
            (direction.slacks / self.slacks).min(), (direction.multipliers / self.multipliers).min()
        )
        return float(-1 / min(steepest, -1.0))

    @property
    def gap(self) -> float:
        return float(self.slacks.ravel() @ self.multipliers.ravel())


class InteriorStep(NamedTuple):
    """A point, Newton's direction from it to the optimum, and the share of infeasibility left."""

    point: InteriorPoint
    affine: InteriorPoint
    infeasibility: float


def interior_points(problem: Problem, factor: Floats) -> Iterator[InteriorStep]:
    """Ever better points, until rounding ends the method. The caller decides what is enough."""
    system = _System(problem, factor)
    point, infeasibility = system.start(), 1.0
    for _ in range(MOST_STEPS):
        if not system.linearise(point):
            return
        products = point.slacks * point.multipliers
        affine = system.direction(-products)
        if not np.isfinite(affine.slacks.sum() + affine.multipliers.sum()):
            return
        yield InteriorStep(point, affine, infeasibility)
        centring = (point.moved(affine, point.reach(affine)).gap / point.gap) ** 3
        wanted = centring * point.gap / products.size
        direction = system.direction(wanted - products - affine.slacks * affine.multipliers)
        length = BOUNDARY_SHARE * point.reach(direction)
        point, infeasibility = point.moved(direction, length), infeasibility * (1 - length)


class _System:
    """The optimality conditions. With E the groups' indicators, G = [F, E] and u = (w, b):

    p - G u + prices[0] - prices[1] = 0,   G'a = (w, the groups' sums),   slacks * prices = 0.
    """

    def __init__(self, problem: Problem, factor: Floats) -> None:
        self._problem, self._factor, self._rank = problem, factor, factor.shape[1]
        self._indicators = np.zeros((len(problem.spans), len(problem.p)))
        for indicator, span in zip(self._indicators, problem.spans, strict=True):
            indicator[span] = 1
        self._sums = self._indicators @ problem.start

    def start(self) -> InteriorPoint:
        """The middle of the box, with prices on the scale of the expected gradient."""
        problem = self._problem
        half = (problem.high - problem.low) / 2
        scale = (
            np.abs(problem.p).max() or np.abs(self._factor @ (problem.start @ self._factor)).max()
        )
        multipliers = np.stack([np.maximum(-problem.p, 0), np.maximum(problem.p, 0)]) + (
            scale or 1.0
        )
        return InteriorPoint(
            np.stack([half, half]), multipliers, np.zeros(self._rank + len(self._sums))
        )

    def linearise(self, point: InteriorPoint) -> bool:
        """Factor G' D^-1 G + diag(1, 0), with D = sum(prices / slacks). False if that fails."""
        self._point, self._ease = point, 1 / (point.multipliers / point.slacks).sum(axis=0)
        self._dual_residual = (
            self._problem.p - self._times(point.u) + point.multipliers[0] - point.multipliers[1]
        )
        targets = np.concatenate([point.u[: self._rank], self._sums])
        self._primal_residual = self._transposed_times(coefficients(self._problem, point)) - targets
        normal = np.diag((np.arange(len(point.u)) < self._rank).astype(np.float64))
        roots, step = np.sqrt(self._ease), ENTRIES_PER_CHUNK // len(normal) + 1
        for first in range(0, len(roots), step):
            rows = slice(first, first + step)
            scaled = np.vstack([self._factor[rows].T, self._indicators[:, rows]]) * roots[rows]
            normal += scaled @ scaled.T
        # Dependent columns leave the matrix singular but for its identity, which rounding can eat.
        normal[np.diag_indices_from(normal)] *= 1 + 1e-14
        self._cholesky, failed = scipy.linalg.lapack.dpotrf(normal)
        return not failed

    def direction(self, product_change: Floats) -> InteriorPoint:
        """The Newton direction that changes slacks * prices by the given amounts."""
        slacks, multipliers, _ = self._point
        wanted = product_change / slacks
        pull = self._dual_residual + wanted[0] - wanted[1]
        right = self._transposed_times(self._ease * pull) + self._primal_residual
        u = scipy.linalg.lapack.dpotrs(self._cholesky, right)[0]
        a = self._ease * (pull - self._times(u))
        slack_change = np.stack([a, -a])
        return InteriorPoint(slack_change, wanted - multipliers / slacks * slack_change, u)

    def _times(self, u: Floats) -> Floats:
        return self._factor @ u[: self._rank] + u[self._rank :] @ self._indicators

    def _transposed_times(self, a: Floats) -> Floats:
        return np.concatenate([a @ self._factor, self._indicators @ a])


def coefficients(problem: Problem, point: InteriorPoint) -> Floats:
    """a, measured from its nearer bound, which keeps its digits where the box is huge."""
    above_low, below_high = point.slacks
    a: Floats = np.where(above_low < below_high, problem.low + above_low, problem.high - below_high)
    return a
