"""What the solvers ask of a loss. Each function passes the question to the file of its kind.

A loss with one output is in `interval_loss.py`, and the one with several in `crammer_singer.py`.
f are the decision values and a the multipliers, as in `problem.py`.
"""

from widemargin.core.arena import mark, new_floats, release
from widemargin.core.arrays import Floats, Floats2D, Mask
from widemargin.core.jit import subroutine
from widemargin.solvers.linear import crammer_singer, interval_loss
from widemargin.solvers.linear.problem import (
    CoordinatePass,
    LinearProblem,
    Loss,
    Smoothing,
    penalty,
)
from widemargin.solvers.linear.vectors import accurate_sum, inner


@subroutine
def multipliers(loss: Loss, f: Floats, smoothing: Smoothing, a: Floats, curvature: Floats) -> None:
    """Write a, the negative gradient of the smoothed loss at f, and the curvature there.

    Both have the shape of f. The curvature defines the generalised Hessian.
    """
    start = mark(loss.arena)
    if loss.n_outputs == 1:
        interval_loss.multipliers(loss, f, smoothing, a, curvature)
    else:
        crammer_singer.multipliers(loss, f, smoothing, a, curvature)
    release(loss.arena, start)


@subroutine
def objective_terms(loss: Loss, f: Floats, a: Floats) -> tuple[float, float]:
    """Return loss(f), without smoothing, and dual_term(a), for a within its bounds."""
    arena, n_samples, start = loss.arena, len(loss.costs), mark(loss.arena)
    losses, dual_terms = new_floats(arena, n_samples), new_floats(arena, n_samples)
    if loss.n_outputs == 1:
        interval_loss.sample_terms(loss, f, a, losses, dual_terms)
    else:
        crammer_singer.sample_terms(loss, f, a, losses, dual_terms)
    terms = accurate_sum(losses), accurate_sum(dual_terms)
    release(arena, start)
    return terms


@subroutine
def primal_and_loss_gap(
    problem: LinearProblem, u: Floats, f: Floats, a: Floats
) -> tuple[float, float]:
    """Return the primal objective, and the loss's part of the duality gap.

    That part, loss(f) - dual_term(a) + a.f, is never negative, and is 0 just when -a is a
    subgradient of the loss at f. The rest of the gap is the penalty's, between u and a' Z.
    """
    loss, dual_term = objective_terms(problem.loss, f, a)
    return penalty(problem, u) + loss, loss - dual_term + inner(a, f)


@subroutine
def make_zero_sum(loss: Loss, a: Floats) -> None:
    """Move a, within its bounds, to nearby multipliers that sum to 0, as a free intercept asks."""
    start = mark(loss.arena)
    if loss.n_outputs == 1:
        interval_loss.make_zero_sum(loss, a)
    else:
        crammer_singer.make_zero_sum(loss, a)
    release(loss.arena, start)


@subroutine
def add_hessian_change(problem: LinearProblem, new: Floats, old: Floats, upper: Floats2D) -> None:
    """Add the generalised Hessian in u for the curvature `new`, less that for `old`.

    Samples on which the two agree are not read.
    """
    start = mark(problem.arena)
    if problem.loss.n_outputs == 1:
        interval_loss.add_hessian_change(problem, new, old, upper)
    else:
        crammer_singer.add_hessian_change(problem, new, old, upper)
    release(problem.arena, start)


@subroutine
def hessian_times(loss: Loss, curvature: Floats, f_change: Floats) -> None:
    """Multiply a change of f, in place, by the generalised Hessian in f."""
    if loss.n_outputs == 1:
        interval_loss.hessian_times(curvature, f_change)
    else:
        crammer_singer.hessian_times(loss, curvature, f_change)


@subroutine
def coordinate_pass(problem: LinearProblem, state: CoordinatePass) -> tuple[float, float]:
    """Maximise the L2 dual in the multipliers of each sample in turn.

    Returns the sum of the samples' parts of the duality gap, each taken just before its step,
    and the sum of the squared changes that the steps made to their own gradients.
    """
    start = mark(problem.arena)
    if problem.loss.n_outputs == 1:
        sums = interval_loss.coordinate_pass(problem.loss, problem.design, state)
    else:
        sums = crammer_singer.coordinate_pass(problem.loss, problem.design, state)
    release(problem.arena, start)
    return sums


@subroutine
def mark_active(loss: Loss, f: Floats, a: Floats, threshold: float, active: Mask) -> None:
    """Write which multipliers shrinking keeps at this threshold, judging all afresh."""
    start = mark(loss.arena)
    if loss.n_outputs == 1:
        interval_loss.mark_active(loss, f, a, threshold, active)
    else:
        crammer_singer.mark_active(loss, f, a, threshold, active)
    release(loss.arena, start)
