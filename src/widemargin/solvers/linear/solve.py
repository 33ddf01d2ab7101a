"""The entry point of the linear solvers: it chooses a method by shape, and then by progress.

u are the weights with the intercept last, and a the multipliers, as in `problem.py`.
"""

import math

import numpy as np

from widemargin.core.arrays import Floats
from widemargin.core.threads import one_blas_thread
from widemargin.data.design import BLAS_SPEED
from widemargin.solvers.linear.bounds import PrimalDualBounds
from widemargin.solvers.linear.coordinate_descent import DualCoordinateDescent
from widemargin.solvers.linear.interval_loss import IntervalLoss
from widemargin.solvers.linear.l2_direction import hessian_fits
from widemargin.solvers.linear.options import DEFAULT_LINEAR_OPTIONS, LinearOptions
from widemargin.solvers.linear.primal_newton import RELATIVE_ROUNDING, PrimalNewton
from widemargin.solvers.linear.problem import LinearProblem, Smoothing
from widemargin.solvers.stopping import Stopping


def solve_linear(
    problem: LinearProblem,
    stopping: Stopping,
    warm_start: tuple[Floats, Floats] | None = None,
    options: LinearOptions = DEFAULT_LINEAR_OPTIONS,
) -> PrimalDualBounds:
    """Reduce the relative duality gap to `stopping.tol`, and return the best points found.

    `warm_start` is u and a of a similar problem on the same samples. If the solve ends early, the
    result's `certificate()` says why.
    """
    bounds = PrimalDualBounds(problem, stopping)
    tol = stopping.tol
    is_small = problem.design.entries <= options.small_problem_entries
    newton_passes = _estimated_newton_passes(problem, options)
    newton_is_costly = newton_passes > options.typical_coordinate_passes
    with one_blas_thread(), np.errstate(all="ignore"):
        if warm_start:
            _start_bounds_from(bounds, *warm_start)
        if newton_is_costly and not (problem.l1_penalty or is_small):
            max_passes = options.coordinate_share * newton_passes
            DualCoordinateDescent(bounds, max_passes, options).run(tol)
        if not (bounds.gap_is_within(tol) or bounds.limit_reached()):
            newton = _start_newton(bounds, warm_start is not None, options)
            newton.run(min(tol, RELATIVE_ROUNDING) if is_small else tol)
            if is_small and not bounds.limit_reached():
                newton.polish()
        if problem.free_intercept and (is_small or problem.loss.n_outputs > 1):
            _centre_intercept(bounds)
    return bounds


def _start_bounds_from(bounds: PrimalDualBounds, u: Floats, a: Floats) -> None:
    """Try an earlier solution, with its multipliers as they were and rescaled to the new costs."""
    loss = bounds.problem.loss
    f = bounds.update_primal(u)
    largest_share = (np.abs(a) / loss.costs).max() or 1.0
    for scale in (1.0, 1 / largest_share):
        # Under so wide a smoothing, the multipliers are its centre projected onto the new bounds.
        projection = Smoothing(scale * a, 1e9 * loss.scale)
        bounds.update_dual(loss.multipliers(f, projection)[0])


def _start_newton(bounds: PrimalDualBounds, is_warm: bool, options: LinearOptions) -> PrimalNewton:
    """Set up Newton's method at the best points so far if they are any good, and else at zero."""
    if bounds.gap < options.warm_start_gap * bounds.primal or (is_warm and bounds.u.any()):
        return PrimalNewton(bounds, bounds.u, bounds.a, options.warm_start_width, options)
    return PrimalNewton(bounds, 0 * bounds.u, 0 * bounds.a, options.cold_start_width, options)


def _estimated_newton_passes(problem: LinearProblem, options: LinearOptions) -> float:
    """Estimate the work of a whole solve by Newton's method, in passes over the data."""
    design, loss = problem.design, problem.loss
    steps = options.typical_smooth_steps if loss.is_smooth else options.typical_nonsmooth_steps
    if not hessian_fits(problem, options):
        return steps * options.typical_cg_passes
    # The Hessian is updated between steps, so all of them take about as long as two from scratch.
    hessians = 2 * design.gram_work * loss.n_outputs * (loss.n_outputs + 1) / 2
    factorisations = steps * math.prod(problem.shape) ** 3 / 3 / BLAS_SPEED
    return 2 * steps + (hessians + factorisations) / (design.entries * loss.n_outputs)


def _centre_intercept(bounds: PrimalDualBounds) -> None:
    """Where a free intercept is not unique, take the middle one.

    A loss with kinks may be least on an interval of intercepts. Crammer and Singer's is the same
    under a shift of all classes, so its intercepts are made to sum to 0.
    """
    problem = bounds.problem
    if not isinstance(problem.loss, IntervalLoss):
        bounds.u[:, -1] -= bounds.u[:, -1].mean()
    elif not problem.loss.is_smooth:
        u = bounds.u.copy()
        u[0, -1] += problem.loss.best_shift(bounds.f) / problem.design.intercept_scaling
        bounds.update_primal(u)
