"""Semismooth Newton on the primal of a linear SVM. Badly scaled features do not slow it.

Each step finds a direction from the generalised Hessian, and searches the line along it. A squared
loss is minimised as it is. A loss with kinks is smoothed by an augmented Lagrangian: once the
smoothed problem is nearly solved, its multipliers become the new centre and the smoothing narrows.
Niu et al., "A sparse semismooth Newton based augmented Lagrangian method for large-scale support
vector machines", describe the scheme for the hinge loss.

u are the weights, f = u Z' the decision values, and a the multipliers, as in `problem.py`.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.optimize import brentq

from widemargin.core.arrays import Floats
from widemargin.solvers.linear.bounds import PrimalDualBounds
from widemargin.solvers.linear.l1_direction import l1_direction
from widemargin.solvers.linear.l2_direction import CholeskyDirection, cg_direction, hessian_fits
from widemargin.solvers.linear.options import DEFAULT_LINEAR_OPTIONS, LinearOptions
from widemargin.solvers.linear.problem import LinearProblem, Smoothing
from widemargin.solvers.stopping import Stopping

# A few units in the last place of a float64: a relative change this small is rounding error.
RELATIVE_ROUNDING = 1e-15

# From u, the loss's negative gradient in u and its curvature in f, to a direction in u.
DirectionMethod = Callable[[Floats, Floats, Floats], Floats]


class PrimalNewton:
    """Improves `bounds`, starting from the weights u, with the smoothing centred on a.

    `width` is the first width of the smoothing, in units of the loss's `scale`.
    """

    def __init__(
        self,
        bounds: PrimalDualBounds,
        u: Floats,
        a: Floats,
        width: float,
        options: LinearOptions = DEFAULT_LINEAR_OPTIONS,
    ) -> None:
        self._bounds = bounds
        self._problem = problem = bounds.problem
        self._options = options
        self._direction = _direction_method(problem, bounds.stopping, options)
        self._smoothing = Smoothing(a, width * problem.loss.scale)
        self.u = u.copy()
        self._recompute_from(problem.design.times(u) if u.any() else np.zeros(a.shape))

    def run(self, tol: float) -> None:
        """Take steps until the relative gap is within `tol`, progress stalls or a limit is hit."""
        bounds, options = self._bounds, self._options
        best_gap, last_progress, futile_steps = math.inf, bounds.steps, 0
        while not bounds.gap_is_within(tol):
            decrease = self._step()
            bounds.steps += 1
            primal, loss_gap = self._problem.primal_and_loss_gap(self.u, self.f, self.a)
            gap = max(loss_gap + self._penalty_gap(), 0.0)

            if gap < options.progress_ratio * best_gap:
                best_gap, last_progress, futile_steps = gap, bounds.steps, 0
            rounding = RELATIVE_ROUNDING * primal
            if not (decrease > rounding or self._can_narrow(loss_gap, rounding)):
                futile_steps += 1
            gives_up = (
                futile_steps >= options.max_futile_steps
                or bounds.steps > last_progress + options.max_stalled_steps + self.u.size
                or bounds.limit_reached()
            )

            # True bounds cost two passes, so they wait until the estimated gap is small enough.
            if gives_up or gap <= tol * primal:
                self._update_bounds()
            bounds.report(loss_gap + decrease, primal)
            if gives_up:
                return
            is_solved = decrease <= options.subproblem_accuracy * loss_gap
            if is_solved and self._can_narrow(loss_gap, options.loss_gap_share * tol * primal):
                self._narrow_smoothing()

    def polish(self) -> None:
        """Take one more step: a gap at rounding level still leaves u off by its square root."""
        self._step()
        self._bounds.update_primal(self.u)

    def _can_narrow(self, loss_gap: float, target_gap: float) -> bool:
        """Whether the smoothing keeps the loss's gap above the target, and may still narrow."""
        loss = self._problem.loss
        is_wide = self._smoothing.width > self._options.min_width * loss.scale
        return is_wide and not loss.is_smooth and loss_gap > target_gap

    def _narrow_smoothing(self) -> None:
        """Take the outer step of the augmented Lagrangian: centre on a, and reduce the width."""
        self._smoothing = Smoothing(self.a, self._options.width_reduction * self._smoothing.width)
        self._move_to(self.f, *self._problem.loss.multipliers(self.f, self._smoothing))

    def _update_bounds(self) -> None:
        """Pass u and a to the bounds. If that does not end the solve, clear the drift in f."""
        f = self._bounds.update_primal(self.u)
        self._bounds.update_dual(self.a)
        if not self._bounds.gap_is_within(self._bounds.stopping.tol):
            self._recompute_from(f)

    def _recompute_from(self, f: Floats) -> None:
        """Set a, the curvature and the smoothed loss's negative gradient a Z from scratch."""
        self.f = f
        self.a, self._curvature = self._problem.loss.multipliers(f, self._smoothing)
        self._negative_gradient = self._problem.design.transposed_times(self.a)

    def _move_to(self, f: Floats, a: Floats, curvature: Floats) -> None:
        """Update a Z from the change in a, which only samples with curvature on the way have."""
        self._negative_gradient += self._problem.design.transposed_times(a - self.a)
        self.f, self.a, self._curvature = f, a, curvature

    def _penalty_gap(self) -> float:
        """Return the penalty's part of the duality gap, to first order in a's infeasibility."""
        problem, u = self._problem, self.u
        negative_gradient = self._negative_gradient * problem.penalised
        if problem.l1_penalty:
            infeasibility = max(np.abs(negative_gradient).max(), 1)
            return problem.penalty(u) - float(np.vdot(u, negative_gradient)) / infeasibility
        return problem.penalty(u - negative_gradient)

    def _step(self) -> float:
        """Move to the minimum along Newton's direction, and return the estimated decrease."""
        problem = self._problem
        direction = self._direction(self.u, self._negative_gradient, self._curvature)
        f_change = problem.design.times(direction)
        # The tiny length gives the slope from the right, where the L1 penalty has a kink at u.
        first_slope = self._penalty_slope(direction, 1e-300)
        first_slope -= float(np.vdot(self._negative_gradient, direction))
        if not first_slope < 0:
            return 0.0
        # f, a and the curvature at the last length tried, which is usually the one taken.
        trial: dict[float, tuple[Floats, Floats, Floats]] = {}

        def slope(length: float) -> float:
            if length == 0:
                return first_slope
            if length not in trial:
                f = self.f + length * f_change
                trial.clear()
                trial[length] = f, *problem.loss.multipliers(f, self._smoothing)
            a = trial[length][1]
            return self._penalty_slope(direction, length) - float(np.vdot(a, f_change))

        # Under the L1 penalty, weights are exactly 0 at length 1, and would change sign past it.
        length = line_search(slope, not problem.l1_penalty, self._options)
        if not (length and math.isfinite(slope(length))):
            return 0.0
        self.u += length * direction
        self._move_to(*trial[length])
        return -first_slope * max(length, self._options.min_credited_length) / 2

    def _penalty_slope(self, direction: Floats, length: float) -> float:
        """Return the penalty's slope at u + length * direction: from the left, if at a kink."""
        problem = self._problem
        point = (self.u + length * (1 - RELATIVE_ROUNDING) * direction) * problem.penalised
        return float(np.vdot(np.sign(point) if problem.l1_penalty else point, direction))


def _direction_method(
    problem: LinearProblem, stopping: Stopping, options: LinearOptions
) -> DirectionMethod:
    if problem.l1_penalty:
        return partial(l1_direction, problem, stopping, options)
    if hessian_fits(problem, options):
        return CholeskyDirection(problem, options)
    return partial(cg_direction, problem, stopping, options)


def line_search(
    slope: Callable[[float], float], may_extrapolate: bool, options: LinearOptions
) -> float:
    """Return a step length near the minimum of a convex function, given its slope.

    The slope must be negative at 0. The full step, 1, is tried first, and is the longest unless
    `may_extrapolate`. A minimum that has been bracketed is found by Brent's method.
    """
    tolerance = -options.line_search_slope * slope(0)
    known: dict[float, float] = {}

    def slope_or_zero(length: float) -> float:
        """Return 0 for a slope that is flat enough, which ends the search."""
        if length not in known:
            value = slope(length)
            is_flat = -tolerance <= value <= tolerance * options.line_search_overshoot
            known[length] = 0.0 if is_flat else value
        return known[length]

    near, far = 0.0, 1.0
    while may_extrapolate and slope_or_zero(far) < 0 and far < 1e9:
        near, far = far, 2 * far
    if not 0 < slope_or_zero(far) < math.inf:
        return far
    rtol = options.line_search_rtol
    return float(brentq(slope_or_zero, near, far, xtol=1e-30, rtol=rtol, disp=False))
