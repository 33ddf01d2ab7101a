"""Chooses a method for a linear problem, by its shape and then by its progress."""

import math

import numpy as np

from widemargin.core.arrays import Floats
from widemargin.core.threads import one_blas_thread
from widemargin.data.design import BLAS_SPEED
from widemargin.solvers.linear.bounds import PrimalDualBounds
from widemargin.solvers.linear.coordinate_descent import CoordinateDescent
from widemargin.solvers.linear.interval_loss import IntervalLoss
from widemargin.solvers.linear.l2_direction import hessian_fits
from widemargin.solvers.linear.primal_newton import WIDEST, Newton
from widemargin.solvers.linear.problem import LinearProblem, Smoothing
from widemargin.solvers.stopping import Stopping

# Work is counted in passes over the data. These are typical numbers of Newton steps for a smooth
# loss and for one with kinks, and of passes per step by conjugate gradients.
SMOOTH_STEPS, KINKED_STEPS, CG_PASSES = 6, 40, 40
# What coordinate descent takes where it works well.
GOOD_COORDINATE_PASSES = 120
# A problem of at most this many entries is solved to rounding, whatever `tol` is.
SMALL_PROBLEM, EXACT_GAP = 4000, 1e-15


def solve_linear(
    problem: LinearProblem, stopping: Stopping, guess: tuple[Floats, Floats] | None = None
) -> PrimalDualBounds:
    """Close the duality gap to `tol`, or stop where `PrimalDualBounds.certificate` can say why not.

    `guess` is u and a of a similar problem.
    """
    bounds, is_small = PrimalDualBounds(problem, stopping), problem.design.entries <= SMALL_PROBLEM
    tol, cost = stopping.tol, _newton_passes(problem)
    with one_blas_thread(), np.errstate(all="ignore"):
        if guess:
            _offer_guess(bounds, *guess)
        if cost > GOOD_COORDINATE_PASSES and not (problem.lasso or is_small):
            CoordinateDescent(bounds, budget=cost / 2).run(tol)
        if not (bounds.is_closed(tol) or bounds.is_out_of_budget()):
            newton = _newton_from(bounds, is_warm=guess is not None)
            newton.run(min(tol, EXACT_GAP) if is_small else tol)
            if is_small and not bounds.is_out_of_budget():
                newton.polish()
        if problem.free_intercept and (is_small or problem.loss.outputs > 1):
            _centre_intercept(bounds)
    return bounds


def _offer_guess(bounds: PrimalDualBounds, u: Floats, a: Floats) -> None:
    """The multipliers as they were, and scaled to the new costs; both within the new bounds."""
    f, loss = bounds.offer_primal(u), bounds.problem.loss
    for scale in (1.0, 1 / ((np.abs(a) / loss.costs).max() or 1.0)):
        bounds.offer_dual(loss.multipliers(f, Smoothing(scale * a, 1e9 * loss.scale))[0])


def _newton_from(bounds: PrimalDualBounds, is_warm: bool) -> Newton:
    if bounds.gap < 0.1 * bounds.primal or (is_warm and bounds.u.any()):
        return Newton(bounds, bounds.u, bounds.a, width=0.1)
    return Newton(bounds, 0 * bounds.u, 0 * bounds.a, WIDEST)


def _newton_passes(problem: LinearProblem) -> float:
    design, outputs = problem.design, problem.loss.outputs
    steps = SMOOTH_STEPS if problem.loss.is_smooth else KINKED_STEPS
    if not hessian_fits(problem):
        return steps * CG_PASSES
    # The Hessians of all steps take about as long as two from scratch.
    hessians = 2 * design.gram_work * outputs * (outputs + 1) / 2
    factors = steps * math.prod(problem.shape) ** 3 / 3 / BLAS_SPEED
    return 2 * steps + (hessians + factors) / (design.entries * outputs)


def _centre_intercept(bounds: PrimalDualBounds) -> None:
    """Where many intercepts are optimal, take the middle: of an interval, or over the classes."""
    problem, u = bounds.problem, bounds.u.copy()
    if not isinstance(problem.loss, IntervalLoss):
        bounds.u[:, -1] -= u[:, -1].mean()
    elif not problem.loss.is_smooth:
        u[0, -1] += problem.loss.best_shift(bounds.f) / problem.design.intercept_scaling
        bounds.offer_primal(u)
