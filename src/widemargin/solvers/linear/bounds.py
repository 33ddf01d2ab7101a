"""Primal and dual bounds on the optimum of a linear SVM: the stopping test and the certificate.

By weak duality, the optimum lies between the dual objective of any feasible multipliers a and the
primal objective of any weights u. f = Z u' are the decision values, as in `problem.py`.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, get_args

from widemargin.core.arena import Arena, copy_into, mark, new_copy, release
from widemargin.core.arrays import EPS, Floats
from widemargin.core.certificate import Certificate, Status
from widemargin.core.jit import record, subroutine
from widemargin.core.simd import element
from widemargin.solvers.linear.loss import make_zero_sum, multipliers, objective_terms
from widemargin.solvers.linear.problem import (
    LinearProblem,
    Smoothing,
    decision_values,
    new_values,
    new_weights,
    penalised_part,
    penalty,
    weighted_row_sum,
)
from widemargin.solvers.linear.vectors import axpy, inner, l1_norm, max_norm, rescale

STATUSES: tuple[Status, ...] = get_args(Status)
OPTIMAL, PRECISION_LIMIT, STALLED, MAX_ITER, MAX_TIME = map(
    STATUSES.index, ("optimal", "precision_limit", "stalled", "max_iter", "max_time")
)


@record
@dataclass
class PrimalDualBounds:
    """The best primal point and the best dual point that any method has found.

    Their objectives are computed afresh from the points, so the rounding errors that build up in a
    method's running sums cannot reach them.

    Attributes
    ----------
    u, f, primal
        The best weights, their decision values and their objective.
    a, dual
        The best feasible multipliers and their objective.
    """

    arena: Arena
    problem: LinearProblem
    u: Floats
    f: Floats
    primal: float
    a: Floats
    dual: float


class CertificateFields(NamedTuple):
    """A `Certificate` as compiled code makes it. `status` is a position in STATUSES."""

    primal: float
    dual: float
    kkt_violation: float
    rounding: float
    status: int

    def certificate(self) -> Certificate:
        return Certificate(*self[:4], STATUSES[self.status])


@subroutine
def new_bounds(problem: LinearProblem) -> PrimalDualBounds:
    """Return the bounds from u = 0 and a = 0."""
    f, a = new_values(problem), new_values(problem)
    primal = objective_terms(problem.loss, f, a)[0]
    return PrimalDualBounds(problem.arena, problem, new_weights(problem), f, primal, a, 0.0)


@subroutine
def update_primal(bounds: PrimalDualBounds, u: Floats, f: Floats) -> None:
    """Keep u unless its objective is worse than the best. Either way, write its f."""
    problem = bounds.problem
    decision_values(problem, u, f)
    primal = penalty(problem, u) + objective_terms(problem.loss, f, bounds.a)[0]
    # In a tie within rounding the later point wins: it is the more refined one.
    if primal <= bounds.primal * (1 + 32 * EPS):
        copy_into(bounds.u, u)
        copy_into(bounds.f, f)
        bounds.primal = primal


@subroutine
def update_dual(bounds: PrimalDualBounds, a: Floats) -> None:
    """Make a copy of a feasible, and keep it unless its objective is worse than the best.

    a must be within the loss's own bounds. This enforces the other constraints of the dual:
    sum(a) = 0 for a free intercept, and max|a' Z| <= 1 for the L1 penalty.
    """
    problem, start = bounds.problem, mark(bounds.arena)
    feasible, negative_gradient = new_copy(bounds.arena, a), new_weights(problem)
    if problem.free_intercept:
        make_zero_sum(problem.loss, feasible)
    weighted_row_sum(problem, feasible, negative_gradient)
    if problem.l1_penalty:
        rescale(feasible, 1 / max(max_norm(penalised_part(problem, negative_gradient)), 1.0))
    conjugate = 0.0 if problem.l1_penalty else penalty(problem, negative_gradient)
    dual = objective_terms(problem.loss, bounds.f, feasible)[1] - conjugate
    if dual >= bounds.dual:
        copy_into(bounds.a, feasible)
        bounds.dual = dual
    release(bounds.arena, start)


@subroutine
def gap_is_within(bounds: PrimalDualBounds, tol: float) -> bool:
    """The stopping test: gap <= tol * primal, with up to half of `tol` left for rounding."""
    gap, primal = bounds.primal - bounds.dual, bounds.primal
    if not gap <= tol * primal:
        return False
    return gap <= tol / 2 * primal or gap <= (tol - _rounding(bounds)) * primal


@subroutine
def certify(bounds: PrimalDualBounds) -> CertificateFields:
    """Return the two objectives, with the status that their gap and its rounding justify."""
    rounding = _rounding(bounds)
    status = _status(bounds, rounding)
    return CertificateFields(bounds.primal, bounds.dual, _kkt_violation(bounds), rounding, status)


@subroutine
def _status(bounds: PrimalDualBounds, rounding: float) -> int:
    context = bounds.problem.context
    if gap_is_within(bounds, context.tol):
        return OPTIMAL if 2 * rounding <= context.tol else PRECISION_LIMIT
    if context.steps >= context.max_steps:
        return MAX_ITER
    if context.clock.is_out_of_time:
        return MAX_TIME
    # `rounding` is only an estimate, so it is cleared of blame only when far under tol.
    return STALLED if 100 * rounding <= context.tol else PRECISION_LIMIT


@subroutine
def _rounding(bounds: PrimalDualBounds) -> float:
    """Estimate how far the rounding errors of f and of a' Z may move the relative gap."""
    problem, loss = bounds.problem, bounds.problem.loss
    gradient_squares = primal_squares = 0.0
    for row in range(problem.design.n_samples):
        a_size = f_size = 0.0
        for at in range(row * loss.n_outputs, (row + 1) * loss.n_outputs):
            a_size += abs(element(bounds.a, at))
            f_size = max(f_size, abs(element(bounds.f, at)))
        # At a kink, an error in f meets the full slope of the loss, whatever the multiplier is.
        slope = a_size if loss.is_smooth else loss.costs[row] * (a_size > 0)
        gradient_squares += a_size * (a_size * problem.design.squared_norms[row])
        primal_squares += (slope * (f_size + loss.scale)) ** 2
    gradient_error = EPS * math.sqrt(gradient_squares)
    if problem.l1_penalty:
        dual_error = gradient_error * l1_norm(bounds.u)
    else:
        dual_error = gradient_error * (math.sqrt(inner(bounds.u, bounds.u)) + gradient_error)
    return (EPS * math.sqrt(primal_squares) + dual_error) / bounds.primal if bounds.primal else 0.0


@subroutine
def largest_share_of_cost(problem: LinearProblem, a: Floats) -> float:
    """Return max(|a| / cost), or infinity if a has a NaN."""
    n_outputs, costs, share = problem.loss.n_outputs, problem.loss.costs, 0.0
    for row in range(len(costs)):
        for at in range(row * n_outputs, (row + 1) * n_outputs):
            share = max(share, abs(element(a, at)) / costs[row])
    return math.inf if math.isnan(l1_norm(a)) else share


@subroutine
def _kkt_violation(bounds: PrimalDualBounds) -> float:
    """Return the most that a unit projected gradient step on the dual would move a / cost."""
    problem, start = bounds.problem, mark(bounds.arena)
    moves = new_values(problem)
    multipliers(problem.loss, bounds.f, Smoothing(bounds.a, 1.0), moves, new_values(problem))
    axpy(-1.0, bounds.a, moves)
    # A squared loss has a = 2 cost * distance, so halving gives the units of f.
    violation = largest_share_of_cost(problem, moves) / (1 + problem.loss.is_smooth)
    release(bounds.arena, start)
    return violation
