"""Newton's method on the primal, with a loss's kinks smoothed ever less. Scaling cannot slow it.

Niu et al., "A sparse semismooth Newton based augmented Lagrangian method for large-scale support
vector machines", describe the scheme for the hinge loss.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.optimize import brentq

from widemargin.core.arrays import Floats
from widemargin.solvers.linear.bounds import PrimalDualBounds
from widemargin.solvers.linear.l1_direction import lasso_direction
from widemargin.solvers.linear.l2_direction import Factored, conjugate_gradients, hessian_fits
from widemargin.solvers.linear.problem import Smoothing

# The smoothing starts this wide, in typical sizes of f: at u = 0 most rows then have curvature.
WIDEST = 2.0
# Each time it narrows by this factor, down to a width at which rounding in f would decide a.
NARROWING, NARROWEST = 0.25, 1e-7
# It narrows once a step gains less than this share of the gap that the smoothing causes.
SOLVED_SHARE = 0.1
# A length is good enough where the slope along the direction is down to this share.
FLAT_SLOPE = 0.05
# Steps in a row that may gain nothing beyond rounding, and that may fail to lower the gap.
MOST_FUTILE, PATIENCE = 4, 300


class Newton:
    """`negative_gradient` is a Z: minus the gradient of the smoothed loss in u."""

    def __init__(self, bounds: PrimalDualBounds, u: Floats, a: Floats, width: float) -> None:
        self._bounds, self._problem = bounds, bounds.problem
        self._direction: Callable[[Floats, Floats, Floats], Floats] = Factored(self._problem)
        if self._problem.lasso or not hessian_fits(self._problem):
            method = lasso_direction if self._problem.lasso else conjugate_gradients
            self._direction = partial(method, self._problem, bounds.stopping)
        self.u, self._smoothing = u.copy(), Smoothing(a, width * self._problem.loss.scale)
        self._refresh(self._problem.design.times(u) if u.any() else np.zeros(a.shape))

    def run(self, tol: float) -> None:
        """Step until the bracket closes, or nothing is gained any more."""
        bounds, futile, best, last_progress = self._bounds, 0, math.inf, self._bounds.steps
        while not bounds.is_closed(tol):
            gain = self._step()
            bounds.steps += 1
            primal, row_gap = self._problem.row_gap(self.u, self.f, self.a)
            gap = max(row_gap + self._gap_from_gradient(), 0.0)
            if gap < 0.9 * best:
                best, last_progress, futile = gap, bounds.steps, 0
            futile += not gain > 1e-15 * primal and not self._can_narrow(row_gap, 1e-15 * primal)
            ends = futile >= MOST_FUTILE or bounds.steps > last_progress + PATIENCE + self.u.size
            if (ends := ends or bounds.is_out_of_budget()) or gap <= tol * primal:
                self._offer()
            bounds.report(row_gap + gain, primal)
            if ends:
                return
            if gain <= SOLVED_SHARE * row_gap and self._can_narrow(row_gap, 0.7 * tol * primal):
                self._narrow()

    def polish(self) -> None:
        """A gap at rounding leaves u off by its square root. One more step mends that."""
        self._step()
        self._bounds.offer_primal(self.u)

    def _can_narrow(self, row_gap: float, enough: float) -> bool:
        loss = self._problem.loss
        is_wide = self._smoothing.width > NARROWEST * loss.scale
        return is_wide and not loss.is_smooth and row_gap > enough

    def _narrow(self) -> None:
        self._smoothing = Smoothing(self.a, NARROWING * self._smoothing.width)
        self._move_to(self.f, *self._problem.loss.multipliers(self.f, self._smoothing))

    def _offer(self) -> None:
        f = self._bounds.offer_primal(self.u)
        self._bounds.offer_dual(self.a)
        if not self._bounds.is_closed(self._bounds.stopping.tol):
            self._refresh(f)

    def _refresh(self, f: Floats) -> None:
        self.f = f
        self.a, self._curvature = self._problem.loss.multipliers(f, self._smoothing)
        self._negative_gradient = self._problem.design.transposed_times(self.a)

    def _move_to(self, f: Floats, a: Floats, curvature: Floats) -> None:
        """Only rows near a kink change their a, so updating a Z takes a short pass."""
        self._negative_gradient += self._problem.design.transposed_times(a - self.a)
        self.f, self.a, self._curvature = f, a, curvature

    def _gap_from_gradient(self) -> float:
        """The rest of the duality gap, to first order in how far a is from feasible."""
        problem, u = self._problem, self.u
        negative_gradient = self._negative_gradient * problem.penalised
        if problem.lasso:
            return problem.penalty(u) - float(np.vdot(u, negative_gradient)) / max(
                np.abs(negative_gradient).max(), 1
            )
        return problem.penalty(u - negative_gradient)

    def _step(self) -> float:
        """Move to the lowest point along Newton's direction. Returns about how much that gained."""
        direction = self._direction(self.u, self._negative_gradient, self._curvature)
        change = self._problem.design.times(direction)
        tried: dict[float, tuple[Floats, Floats, Floats]] = {}

        def slope(length: float) -> float:
            if length == 0:
                return initial
            if length not in tried:
                f = self.f + length * change
                tried.clear()
                tried[length] = f, *self._problem.loss.multipliers(f, self._smoothing)
            return self._penalty_slope(direction, length) - float(np.vdot(tried[length][1], change))

        initial = self._penalty_slope(direction, 1e-300) - float(
            np.vdot(self._negative_gradient, direction)
        )
        if not initial < 0:
            return 0.0
        length = _lowest_point(slope, may_lengthen=not self._problem.lasso)
        if not (length and math.isfinite(slope(length))):
            return 0.0
        self.u += length * direction
        self._move_to(*tried[length])
        return -initial * max(length, 0.1) / 2

    def _penalty_slope(self, direction: Floats, length: float) -> float:
        """From the left, where an entry of u reaches 0 at this very length."""
        there = (self.u + length * (1 - 1e-15) * direction) * self._problem.penalised
        return float(np.vdot(np.sign(there) if self._problem.lasso else there, direction))


def _lowest_point(slope: Callable[[float], float], may_lengthen: bool) -> float:
    """Where a rising slope, negative at 0, is about zero. A length of 1 is preferred."""
    flat, known = -FLAT_SLOPE * slope(0), {}

    def clear_slope(length: float) -> float:
        if length not in known:
            value = slope(length)
            known[length] = 0.0 if -flat <= value <= flat * 1e-3 else value
        return known[length]

    near, far = 0.0, 1.0
    while may_lengthen and clear_slope(far) < 0 and far < 1e9:
        near, far = far, 2 * far
    if not 0 < clear_slope(far) < math.inf:
        return far
    return float(brentq(clear_slope, near, far, xtol=1e-30, rtol=1e-3, disp=False))
