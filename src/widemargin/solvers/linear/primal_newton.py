"""Semismooth Newton on the primal of a linear SVM. Badly scaled features do not slow it.

Each step finds a direction from the generalised Hessian, and searches the line along it. A squared
loss is minimised as it is. A loss with kinks is smoothed by an augmented Lagrangian: once the
smoothed problem is nearly solved, its multipliers become the new centre and the smoothing narrows.
Niu et al., "A sparse semismooth Newton based augmented Lagrangian method for large-scale support
vector machines", describe the scheme for the hinge loss.

u are the weights, f = Z u' the decision values, and a the multipliers, as in `problem.py`.
"""

import math
from dataclasses import dataclass

from widemargin.core.arena import Arena, copy_into, mark, new_copy, new_floats, release
from widemargin.core.arrays import Floats
from widemargin.core.jit import record, subroutine
from widemargin.core.simd import element
from widemargin.solvers.linear.bounds import (
    PrimalDualBounds,
    gap_is_within,
    update_dual,
    update_primal,
)
from widemargin.solvers.linear.l1_direction import L1Point, l1_damping, l1_direction
from widemargin.solvers.linear.l2_direction import LossHessian, l2_direction, new_hessian
from widemargin.solvers.linear.line_search import new_line_search, take_slope
from widemargin.solvers.linear.loss import multipliers, primal_and_loss_gap
from widemargin.solvers.linear.problem import (
    LinearProblem,
    Smoothing,
    count_entries,
    decision_values,
    limit_reached,
    new_values,
    new_weights,
    penalised_inner,
    penalised_part,
    penalty,
    report_gap,
    weighted_row_sum,
)
from widemargin.solvers.linear.vectors import axpy, combine, inner, max_norm

# A few units in the last place of a float64: a relative change this small is rounding error.
RELATIVE_ROUNDING = 1e-15


@record
@dataclass
class Point:
    """Decision values, with the multipliers and the curvature of the smoothed loss there."""

    arena: Arena
    f: Floats
    a: Floats
    curvature: Floats


@record
@dataclass
class PrimalNewton:
    """The state of the method.

    Attributes
    ----------
    point, trial : Point
        At u, and at the last length that the line search tried.
    negative_gradient : array in the shape of u
        a' Z, that of the smoothed loss at u.
    hessian, damping
        What the direction keeps between steps, under the L2 and under the L1 penalty.
    """

    arena: Arena
    problem: LinearProblem
    bounds: PrimalDualBounds
    smoothing: Smoothing
    u: Floats
    point: Point
    trial: Point
    negative_gradient: Floats
    hessian: LossHessian
    damping: Floats


@subroutine
def new_newton(bounds: PrimalDualBounds, is_warm: bool) -> PrimalNewton:
    """Start at zero, or if `is_warm` at the best u, with the best a as the smoothing's centre."""
    arena, problem, options = bounds.arena, bounds.problem, bounds.problem.context.options
    u, centre, point = new_weights(problem), new_values(problem), _new_point(problem)
    if is_warm:
        copy_into(u, bounds.u)
        copy_into(point.f, bounds.f)
        copy_into(centre, bounds.a)
    width = options.warm_start_width if is_warm else options.cold_start_width
    state = PrimalNewton(
        arena,
        problem,
        bounds,
        Smoothing(centre, width * problem.loss.scale),
        u,
        point,
        _new_point(problem),
        new_weights(problem),
        new_hessian(problem),
        l1_damping(problem) if problem.l1_penalty else u[:0],
    )
    _recompute_from_f(state)
    return state


@subroutine
def _new_point(problem: LinearProblem) -> Point:
    return Point(problem.arena, new_values(problem), new_values(problem), new_values(problem))


@subroutine
def run_newton(state: PrimalNewton, tol: float) -> None:
    """Take steps until the relative gap is within `tol`, progress stalls or a limit is hit."""
    problem, context, options = state.problem, state.problem.context, state.problem.context.options
    best_gap, last_progress, futile_steps = math.inf, context.steps, 0
    while not gap_is_within(state.bounds, tol):
        decrease = _step(state)
        context.steps += 1
        primal, loss_gap = primal_and_loss_gap(problem, state.u, state.point.f, state.point.a)
        gap = max(loss_gap + _penalty_gap(state), 0.0)

        if gap < options.progress_ratio * best_gap:
            best_gap, last_progress, futile_steps = gap, context.steps, 0
        rounding = RELATIVE_ROUNDING * primal
        if not (decrease > rounding or _can_narrow(state, loss_gap, rounding)):
            futile_steps += 1
        gives_up = (
            futile_steps >= options.max_futile_steps
            or context.steps > last_progress + options.max_stalled_steps + len(state.u)
            or limit_reached(context)
        )

        # True bounds cost two passes, so they wait until the estimated gap is small enough.
        if gives_up or gap <= tol * primal:
            _update_bounds(state)
        report_gap(context, loss_gap + decrease, primal)
        if gives_up:
            return
        proximal_bound = options.proximal_accuracy * _proximal_term(state) + tol * primal / 100
        is_solved = decrease <= min(options.subproblem_accuracy * loss_gap, proximal_bound)
        if is_solved and _can_narrow(state, loss_gap, options.loss_gap_share * tol * primal):
            _narrow_smoothing(state)


@subroutine
def polish(state: PrimalNewton) -> None:
    """Take one more step: a gap at rounding level still leaves u off by its square root."""
    _step(state)
    update_primal(state.bounds, state.u, state.trial.f)


@subroutine
def _proximal_term(state: PrimalNewton) -> float:
    """width sum((a - centre)^2 / (2 cost)), as in `Smoothing`."""
    loss, a, (centre, width), total = state.problem.loss, state.point.a, state.smoothing, 0.0
    for row in range(0 if loss.is_smooth else len(loss.costs)):
        for at in range(row * loss.n_outputs, (row + 1) * loss.n_outputs):
            total += (element(a, at) - element(centre, at)) ** 2 / loss.costs[row]
    return width * total / 2


@subroutine
def _can_narrow(state: PrimalNewton, loss_gap: float, target_gap: float) -> bool:
    """Whether the smoothing keeps the loss's gap above the target, and may still narrow."""
    loss = state.problem.loss
    is_wide = state.smoothing.width > state.problem.context.options.min_width * loss.scale
    return is_wide and not loss.is_smooth and loss_gap > target_gap


@subroutine
def _narrow_smoothing(state: PrimalNewton) -> None:
    """Take the outer step of the augmented Lagrangian: centre on a, and reduce the width."""
    centre, width = state.smoothing
    copy_into(centre, state.point.a)
    state.smoothing = Smoothing(centre, state.problem.context.options.width_reduction * width)
    copy_into(state.trial.f, state.point.f)
    _evaluate(state, state.trial)
    _move_to_trial(state)


@subroutine
def _update_bounds(state: PrimalNewton) -> None:
    """Pass u and a to the bounds. If that does not end the solve, clear the drift in f."""
    update_primal(state.bounds, state.u, state.trial.f)
    update_dual(state.bounds, state.point.a)
    if not gap_is_within(state.bounds, state.problem.context.tol):
        state.point, state.trial = state.trial, state.point
        _recompute_from_f(state)


@subroutine
def _evaluate(state: PrimalNewton, point: Point) -> None:
    """Set a and the curvature from the point's f."""
    multipliers(state.problem.loss, point.f, state.smoothing, point.a, point.curvature)
    count_entries(state.problem.context, 4.0 * len(point.f))


@subroutine
def _recompute_from_f(state: PrimalNewton) -> None:
    _evaluate(state, state.point)
    weighted_row_sum(state.problem, state.point.a, state.negative_gradient)


@subroutine
def _move_to_trial(state: PrimalNewton) -> None:
    """Update a' Z from the change in a, which only samples with curvature on the way have."""
    start = mark(state.arena)
    a_change, change = new_floats(state.arena, len(state.point.a)), new_weights(state.problem)
    combine(state.trial.a, -1.0, state.point.a, a_change)
    weighted_row_sum(state.problem, a_change, change)
    axpy(1.0, change, state.negative_gradient)
    state.point, state.trial = state.trial, state.point
    release(state.arena, start)


@subroutine
def _penalty_gap(state: PrimalNewton) -> float:
    """Return the penalty's part of the duality gap, to first order in a's infeasibility."""
    problem, u, negative_gradient = state.problem, state.u, state.negative_gradient
    if problem.l1_penalty:
        infeasibility = max(max_norm(penalised_part(problem, negative_gradient)), 1.0)
        return penalty(problem, u) - penalised_inner(problem, u, negative_gradient) / infeasibility
    start, residual = mark(state.arena), new_copy(state.arena, u)
    axpy(-1.0, negative_gradient, residual)
    gap = penalty(problem, residual)
    release(state.arena, start)
    return gap


@subroutine
def _step(state: PrimalNewton) -> float:
    """Move to the minimum along Newton's direction, and return the estimated decrease."""
    problem, start, decrease = state.problem, mark(state.arena), 0.0
    direction = _direction(state)
    # The tiny length gives the slope from the right, where the L1 penalty has a kink at u.
    first_slope = _penalty_slope(state, direction, 1e-300)
    first_slope -= inner(state.negative_gradient, direction)
    length = _search_line(state, direction, first_slope) if first_slope < 0 else 0.0
    if length:
        axpy(length, direction, state.u)
        _move_to_trial(state)
        decrease = -first_slope * max(length, problem.context.options.min_credited_length) / 2
    release(state.arena, start)
    return decrease


@subroutine
def _direction(state: PrimalNewton) -> Floats:
    problem, u, negative_gradient = state.problem, state.u, state.negative_gradient
    direction, curvature = new_weights(problem), state.point.curvature
    if problem.l1_penalty:
        l1_direction(problem, L1Point(u, negative_gradient, curvature, state.damping), direction)
    else:
        l2_direction(problem, state.hessian, u, negative_gradient, curvature, direction)
    return direction


@subroutine
def _search_line(state: PrimalNewton, direction: Floats, first_slope: float) -> float:
    """Return the step length, or 0 for none, and leave `trial` there."""
    problem, f_change = state.problem, new_floats(state.arena, len(state.point.f))
    decision_values(problem, direction, f_change)
    # Under the L1 penalty, weights are exactly 0 at length 1, and would change sign past it.
    may_extrapolate = not problem.l1_penalty
    search = new_line_search(state.arena, first_slope, may_extrapolate)
    tried = slope = 0.0
    while not search.is_done:
        tried = search.length
        slope = _slope_at(state, direction, f_change, tried)
        take_slope(search, slope)
    if search.length != tried:
        slope = _slope_at(state, direction, f_change, search.length)
    return search.length if math.isfinite(slope) else 0.0


@subroutine
def _slope_at(state: PrimalNewton, direction: Floats, f_change: Floats, length: float) -> float:
    """Move `trial` to this length, and return the slope of the smoothed objective there."""
    combine(state.point.f, length, f_change, state.trial.f)
    _evaluate(state, state.trial)
    return _penalty_slope(state, direction, length) - inner(state.trial.a, f_change)


@subroutine
def _penalty_slope(state: PrimalNewton, direction: Floats, length: float) -> float:
    """Return the penalty's slope at u + length * direction: from the left, if at a kink."""
    start, gradient = mark(state.arena), new_floats(state.arena, len(direction))
    combine(state.u, length * (1 - RELATIVE_ROUNDING), direction, gradient)
    if state.problem.l1_penalty:
        for at in range(len(gradient)):
            gradient[at] = 1.0 * (gradient[at] > 0) - 1.0 * (gradient[at] < 0)
    slope = penalised_inner(state.problem, gradient, direction)
    release(state.arena, start)
    return slope
