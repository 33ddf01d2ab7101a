"""Newton's direction under the L2 penalty: by Cholesky for few weights, else conjugate gradients.

The direction d solves (I + Z' D Z) d = a' Z - u, where u are the weights, a' Z is the negative
gradient of the loss in u, and D is its curvature in the decision values. Z' D Z is the generalised
Hessian. A free intercept has no part in I or in the last term.
"""

import math
from dataclasses import dataclass

from widemargin.core.arena import (
    Arena,
    copy_into,
    fill,
    mark,
    new_copy,
    new_floats,
    new_indices,
    release,
)
from widemargin.core.arrays import Floats, Floats2D
from widemargin.core.jit import record, subroutine
from widemargin.core.simd import element, put
from widemargin.data.design import DesignMatrix, take_samples, times, transposed_times
from widemargin.data.design_gram import BLAS_SPEED, gram_work
from widemargin.data.triangles import clear_triangle, new_triangle
from widemargin.solvers.linear.cholesky import shifted_solve
from widemargin.solvers.linear.loss import add_hessian_change, hessian_times
from widemargin.solvers.linear.problem import (
    LinearProblem,
    count_entries,
    n_weights,
    new_values,
    new_weights,
)
from widemargin.solvers.linear.vectors import axpy, inner, max_norm
from widemargin.solvers.linear.woodbury import apply_inverse, fill_sample_gram, sample_factor


@record
@dataclass
class LossHessian:
    """The loss's generalised Hessian for `curvature`, kept from one Newton step to the next.

    `upper` is empty where it would not fit. It is formed afresh unless `may_update`. It is not
    formed before conjugate gradients have used up `cg_entries_left`. With few samples, `gram` has
    room for X X' in its place. That is made at the same point, and then preconditions them.
    """

    arena: Arena
    upper: Floats2D
    curvature: Floats
    cg_entries_left: float
    gram: Floats2D
    has_gram: bool = False
    may_update: bool = False


@subroutine
def hessian_fits(problem: LinearProblem) -> bool:
    """Whether the Hessian is small enough to form and factorise."""
    options = problem.context.options
    share_of_data = 0.5 if problem.loss.is_smooth else 2.0
    within_data = min(math.sqrt(share_of_data * problem.design.entries), options.max_hessian_order)
    return n_weights(problem) <= max(options.small_hessian_order, within_data)


@subroutine
def new_hessian(problem: LinearProblem) -> LossHessian:
    arena, design, options = problem.arena, problem.design, problem.context.options
    order = n_weights(problem) if hessian_fits(problem) and not problem.l1_penalty else 0
    cg_entries = gram_work(design) + order**3 / BLAS_SPEED if order else math.inf
    fewest = options.fewest_cg_steps_first * 2 * design.entries
    if order and not (problem.loss.is_smooth and cg_entries > fewest):
        cg_entries = 0.0
    n_samples = design.n_samples if _has_few_samples(problem) else 0
    if n_samples:
        order, cg_entries = 0, n_samples * design.entries / 2
    upper, gram = new_triangle(arena, order), new_triangle(arena, n_samples)
    return LossHessian(arena, upper, new_values(problem), cg_entries, gram)


@subroutine
def _has_few_samples(problem: LinearProblem) -> bool:
    """Whether a system in the samples is affordable, and far cheaper than one in the weights."""
    options, n_columns = problem.context.options, problem.design.n_columns
    most_samples = min(options.small_hessian_order, n_columns / 2)
    is_wide = n_columns > options.max_compiled_cholesky_order and not problem.l1_penalty
    return is_wide and problem.loss.n_outputs == 1 and problem.design.n_samples <= most_samples


@subroutine
def l2_direction(
    problem: LinearProblem,
    hessian: LossHessian,
    u: Floats,
    negative_gradient: Floats,
    curvature: Floats,
    direction: Floats,
) -> None:
    """Write the direction, in the shape of u."""
    start = mark(problem.arena)
    of_penalty, n_columns = _penalty_curvature(problem, curvature), problem.design.n_columns
    for at in range(len(u)):
        direction[at] = negative_gradient[at] - u[at]
    if problem.free_intercept:
        for intercept in range(n_columns - 1, len(u), n_columns):
            direction[intercept] = negative_gradient[intercept]
    if hessian.cg_entries_left <= 0 and len(hessian.gram):
        fill_sample_gram(problem, hessian.gram)
        hessian.has_gram, hessian.cg_entries_left = True, math.inf
    if hessian.cg_entries_left <= 0:
        _update_hessian(problem, hessian, curvature)
        _solve_by_cholesky(problem, hessian, of_penalty, direction)
    else:
        _solve_by_cg(problem, hessian, curvature, of_penalty, direction)
    release(problem.arena, start)


@subroutine
def _penalty_curvature(problem: LinearProblem, curvature: Floats) -> Floats:
    """Return 1 for each penalised weight, and a little damping for a free intercept."""
    design, loss, of_penalty = problem.design, problem.loss, new_weights(problem)
    fill(of_penalty, 1.0)
    if problem.free_intercept:
        of_one_sample = max(max_norm(curvature), max_norm(loss.costs) / loss.scale)
        damping = problem.context.options.damping * of_one_sample * design.intercept_scaling**2
        for intercept in range(design.n_columns - 1, len(of_penalty), design.n_columns):
            of_penalty[intercept] = damping
    return of_penalty


@subroutine
def _update_hessian(problem: LinearProblem, hessian: LossHessian, curvature: Floats) -> None:
    """Update the last Hessian from the samples whose curvature changed, if those are few."""
    last, n_changed, n_curved = hessian.curvature, 0, 0
    for at in range(len(curvature)):
        n_changed += curvature[at] != last[at]
        n_curved += curvature[at] > 0
    are_few = n_changed <= problem.context.options.hessian_update_share * n_curved
    if not (hessian.may_update and are_few):
        clear_triangle(hessian.upper)
        fill(last, 0.0)
    add_hessian_change(problem, curvature, last, hessian.upper)
    copy_into(last, curvature)


@subroutine
def _solve_by_cholesky(
    problem: LinearProblem, hessian: LossHessian, of_penalty: Floats, b: Floats
) -> None:
    """Replace the right side b by the exact solution."""
    context, max_order = problem.context, problem.context.options.max_compiled_cholesky_order
    tries = shifted_solve(problem.arena, hessian.upper, of_penalty, b, max_order, context.clock)
    context.factorisations += tries
    # The rounding errors of updates may be why a factorisation failed.
    hessian.may_update = tries == 1


@subroutine
def _solve_by_cg(
    problem: LinearProblem, hessian: LossHessian, curvature: Floats, of_penalty: Floats, b: Floats
) -> None:
    """Replace b by a rough solution, from preconditioned conjugate gradients.

    This is truncated Newton: the Hessian is never formed. Its products read only the samples with
    curvature, and near the optimum those are few. The preconditioner is a diagonal, or Woodbury's.
    """
    arena, context, options = problem.arena, problem.context, problem.context.options
    factor = hessian.gram[:0]
    if hessian.has_gram:
        factor = sample_factor(problem, hessian.gram, curvature, of_penalty)
    design, curvature = _curved_samples(problem, curvature)
    inverse, scaled = new_weights(problem), new_weights(problem)
    transposed_times(design, curvature, True, inverse)
    for at in range(len(b)):
        inverse[at] = 1 / (of_penalty[at] + options.preconditioner_share * inverse[at])
    residual, search, product = new_copy(arena, b), new_weights(problem), new_weights(problem)
    target, last_size = options.cg_rtol**2 * inner(b, b), math.inf
    fill(b, 0.0)
    for _ in range(options.max_cg_steps):
        if not inner(residual, residual) > target or context.clock.is_out_of_time:
            return
        for at in range(len(b)):
            scaled[at] = inverse[at] * residual[at]
        if len(factor):
            apply_inverse(design, factor, of_penalty, residual, scaled)
        size = inner(residual, scaled)
        if not size > 0:  # the preconditioner's result is all rounding
            return
        kept, last_size = size / last_size, size
        for at in range(len(b)):
            search[at] = scaled[at] + kept * search[at]
        _system_times(problem, design, curvature, of_penalty, search, product)
        length = size / inner(search, product)
        axpy(length, search, b)
        axpy(-length, product, residual)
        hessian.cg_entries_left -= 2 * design.entries + len(b)
        if hessian.cg_entries_left <= 0:
            return


@subroutine
def _curved_samples(problem: LinearProblem, curvature: Floats) -> tuple[DesignMatrix, Floats]:
    """Return the rows of Z that have curvature, and theirs."""
    n_outputs, n_samples, count = problem.loss.n_outputs, problem.design.n_samples, 0
    samples, kept = new_indices(problem.arena, n_samples), new_values(problem)
    for row in range(n_samples):
        total = 0.0
        for output in range(n_outputs):
            value = element(curvature, row * n_outputs + output)
            put(kept, count * n_outputs + output, value)
            total += value
        put(samples, count, row)
        count += total > 0
    return take_samples(problem.design, samples[:count]), kept[: count * n_outputs]


@subroutine
def _system_times(
    problem: LinearProblem,
    design: DesignMatrix,
    curvature: Floats,
    of_penalty: Floats,
    vector: Floats,
    product: Floats,
) -> None:
    """Write (diag(of_penalty) + Z' D Z) vector, where Z is `design`."""
    context, start = problem.context, mark(problem.arena)
    f_change = new_floats(problem.arena, len(curvature))
    times(design, vector, f_change)
    hessian_times(problem.loss, curvature, f_change)
    transposed_times(design, f_change, False, product)
    for at in range(len(vector)):
        product[at] += of_penalty[at] * vector[at]
    context.cg_steps += 1
    context.cg_samples += design.n_samples
    count_entries(context, 2 * (design.entries * problem.loss.n_outputs + len(vector)))
    release(problem.arena, start)
