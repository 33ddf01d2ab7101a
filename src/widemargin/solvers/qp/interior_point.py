"""Mehrotra's predictor-corrector interior-point method, for a kernel matrix of low rank.

With K = F F' and F of shape (n_variables, rank), a step costs n_variables * rank^2, and the number
of steps barely depends on conditioning. The solver escalates to it where SMO crawls, as on unscaled
data with the linear kernel. crossover.py decides when to stop, and moves the result to the bounds.

Mehrotra, "On the implementation of a primal-dual interior point method", 1992; Ferris and Munson,
"Interior-point methods for massive support vector machines", 2002.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.linalg

from widemargin.core.arrays import Floats
from widemargin.solvers.qp.options import DEFAULT_OPTIONS, QPOptions
from widemargin.solvers.qp.problem import Problem


class InteriorPoint(NamedTuple):
    """A primal-dual point, or a direction in which to move one.

    Attributes
    ----------
    slacks : (2, n_variables)
        a - low and high - a.
    multipliers : (2, n_variables)
        The multipliers of the lower and the upper bounds.
    u : (rank + n_groups,)
        w, then the biases. w is a variable of its own, equal to F'a only in the limit, because
        that sum cancels on unscaled data.
    """

    slacks: Floats
    multipliers: Floats
    u: Floats

    def moved(self, direction: "InteriorPoint", length: float) -> "InteriorPoint":
        """This point plus `length` times `direction`."""
        return InteriorPoint(
            *(value + length * change for value, change in zip(self, direction, strict=True))
        )

    def max_step_length(self, direction: "InteriorPoint") -> float:
        """The longest step, up to 1, that keeps slacks and multipliers from going negative."""
        steepest = min(
            (direction.slacks / self.slacks).min(), (direction.multipliers / self.multipliers).min()
        )
        return float(-1 / min(steepest, -1.0))

    @property
    def gap(self) -> float:
        """The sum of slacks * multipliers, which at a feasible point is the duality gap."""
        return float(self.slacks.ravel() @ self.multipliers.ravel())


class InteriorStep(NamedTuple):
    """A point, its affine-scaling (predictor) direction, and how infeasible it is.

    `infeasibility` is the share that remains of the starting point's residuals.
    """

    point: InteriorPoint
    affine: InteriorPoint
    infeasibility: float


def interior_points(
    problem: Problem, factor: Floats, options: QPOptions = DEFAULT_OPTIONS
) -> Iterator[InteriorStep]:
    """Yield the method's iterates, until rounding or the limit on its steps ends it.

    `factor` is F, with K = F F'. The bounds must be finite. The caller decides what is enough.
    """
    system = _KKTSystem(problem, factor, options.entries_per_chunk)
    point = system.start()
    infeasibility = 1.0
    for _ in range(options.interior_max_steps):
        if not system.linearise(point):
            return
        # The predictor aims at slacks * multipliers = 0.
        products = point.slacks * point.multipliers
        affine = system.direction(-products)
        if not np.isfinite(affine.slacks.sum() + affine.multipliers.sum()):
            return
        yield InteriorStep(point, affine, infeasibility)
        # The corrector aims at the central path, the nearer to its end the further the predictor
        # could go, and makes up for the predictor's second-order error.
        centring = (point.moved(affine, point.max_step_length(affine)).gap / point.gap) ** 3
        target = centring * point.gap / products.size
        direction = system.direction(target - products - affine.slacks * affine.multipliers)
        length = options.fraction_to_boundary * point.max_step_length(direction)
        point = point.moved(direction, length)
        infeasibility *= 1 - length


class _KKTSystem:
    """The optimality conditions, and Newton directions for them by the normal equations.

    With E the groups' indicator columns, G = [F, E] and u = (w, biases), the conditions are

        p - G u + multipliers[0] - multipliers[1] = 0,
        G'a = (w, the groups' sums),
        slacks * multipliers = 0.
    """

    def __init__(self, problem: Problem, factor: Floats, entries_per_chunk: int) -> None:
        self._problem = problem
        self._factor = factor
        self._rank = factor.shape[1]
        self._entries_per_chunk = entries_per_chunk
        self._indicators = np.zeros((len(problem.spans), len(problem.p)))
        for indicator, span in zip(self._indicators, problem.spans, strict=True):
            indicator[span] = 1
        self._sums = self._indicators @ problem.start

    def start(self) -> InteriorPoint:
        """The middle of the box, with multipliers on the scale of the expected gradient."""
        p, factor = self._problem.p, self._factor
        half = (self._problem.high - self._problem.low) / 2
        scale = np.abs(p).max() or np.abs(factor @ (self._problem.start @ factor)).max() or 1.0
        multipliers = np.stack([np.maximum(-p, 0), np.maximum(p, 0)]) + scale
        u = np.zeros(self._rank + len(self._sums))
        return InteriorPoint(np.stack([half, half]), multipliers, u)

    def linearise(self, point: InteriorPoint) -> bool:
        """Compute the residuals at `point`, and factor the normal matrix. False if that fails."""
        self._point = point
        self._inverse_D = 1 / (point.multipliers / point.slacks).sum(axis=0)
        self._dual_residual = (
            self._problem.p - self._G_times(point.u) + point.multipliers[0] - point.multipliers[1]
        )
        a = coefficients(self._problem, point)
        targets = np.concatenate([point.u[: self._rank], self._sums])
        self._primal_residual = self._G_transposed_times(a) - targets
        self._cholesky, failed = scipy.linalg.lapack.dpotrf(self._normal_matrix())
        return not failed

    def _normal_matrix(self) -> Floats:
        """G' D^-1 G, plus the identity on w. D is multipliers / slacks, summed over both bounds."""
        normal = np.diag((np.arange(len(self._point.u)) < self._rank).astype(np.float64))
        roots = np.sqrt(self._inverse_D)
        chunk = self._entries_per_chunk // len(normal) + 1
        for first in range(0, len(roots), chunk):
            rows = slice(first, first + chunk)
            scaled = np.vstack([self._factor[rows].T, self._indicators[:, rows]]) * roots[rows]
            normal += scaled @ scaled.T
        # With dependent columns only the identity keeps the matrix regular, and rounding can lose
        # it. So the diagonal grows by a little more than its rounding error.
        normal[np.diag_indices_from(normal)] *= 1 + 1e-14
        return normal

    def direction(self, product_change: Floats) -> InteriorPoint:
        """The Newton direction that removes the residuals and changes slacks * multipliers so."""
        slacks, multipliers, _ = self._point
        per_slack = product_change / slacks
        residual = self._dual_residual + per_slack[0] - per_slack[1]
        right_side = self._G_transposed_times(self._inverse_D * residual) + self._primal_residual
        u_change = scipy.linalg.lapack.dpotrs(self._cholesky, right_side)[0]
        a_change = self._inverse_D * (residual - self._G_times(u_change))
        slack_change = np.stack([a_change, -a_change])
        multiplier_change = per_slack - multipliers / slacks * slack_change
        return InteriorPoint(slack_change, multiplier_change, u_change)

    def _G_times(self, u: Floats) -> Floats:
        return self._factor @ u[: self._rank] + u[self._rank :] @ self._indicators

    def _G_transposed_times(self, a: Floats) -> Floats:
        return np.concatenate([a @ self._factor, self._indicators @ a])


def coefficients(problem: Problem, point: InteriorPoint) -> Floats:
    """The point's a, measured from its nearer bound, which keeps its digits in a huge box."""
    above_low, below_high = point.slacks
    a: Floats = np.where(above_low < below_high, problem.low + above_low, problem.high - below_high)
    return a
