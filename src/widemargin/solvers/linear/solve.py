"""The top of the compiled linear solver: it chooses a method by shape, and then by progress.

u are the weights with the intercept last, and a the multipliers, as in `problem.py`.
"""

import math

from widemargin.core.arena import mark, new_copy, release
from widemargin.core.arrays import EPS, Floats
from widemargin.core.blas import extremes
from widemargin.core.jit import subroutine
from widemargin.data.design_gram import BLAS_SPEED, gram_work
from widemargin.solvers.linear.bounds import (
    PrimalDualBounds,
    gap_is_within,
    largest_share_of_cost,
    update_dual,
    update_primal,
)
from widemargin.solvers.linear.coordinate_descent import dual_coordinate_descent
from widemargin.solvers.linear.gram_descent import Gram, gram_descent
from widemargin.solvers.linear.interval_loss import best_shift
from widemargin.solvers.linear.l2_direction import hessian_fits
from widemargin.solvers.linear.loss import multipliers
from widemargin.solvers.linear.primal_newton import (
    RELATIVE_ROUNDING,
    new_newton,
    polish,
    run_newton,
)
from widemargin.solvers.linear.problem import (
    LinearProblem,
    Smoothing,
    limit_reached,
    n_weights,
    new_values,
    new_weights,
)
from widemargin.solvers.linear.vectors import max_norm, rescale


@subroutine
def solve_linear(bounds: PrimalDualBounds) -> None:
    """Improve `bounds` until its relative duality gap is within the context's `tol`.

    They are new, or come from `warm_start` or `start_on_gram`. If the solve ends early, `certify`
    says why.
    """
    problem, context = bounds.problem, bounds.problem.context
    options, tol, start = context.options, context.tol, mark(bounds.arena)
    if problem.free_intercept and problem.loss.n_outputs == 1:
        _solve_if_one_sided(bounds)
    is_warm = max_norm(bounds.u) > 0 and not context.steps
    is_small = (
        max(problem.design.entries, problem.design.n_columns**2) <= options.small_problem_entries
    )
    newton_passes = _estimated_newton_passes(problem)
    descends = newton_passes > options.typical_coordinate_passes
    if descends and not (problem.l1_penalty or is_small or gap_is_within(bounds, tol)):
        spent = 2 * context.coordinate_visits
        dual_coordinate_descent(bounds, options.coordinate_share * newton_passes - spent)
    if not (gap_is_within(bounds, tol) or limit_reached(context)):
        is_near = bounds.primal - bounds.dual < options.warm_start_gap * bounds.primal
        newton = new_newton(bounds, is_warm or is_near)
        run_newton(newton, min(tol, RELATIVE_ROUNDING) if is_small else tol)
        if is_small and not limit_reached(context):
            polish(newton)
    if problem.free_intercept and (is_small or problem.loss.n_outputs > 1):
        _centre_intercept(bounds)
    release(bounds.arena, start)


@subroutine
def _solve_if_one_sided(bounds: PrimalDualBounds) -> None:
    """For a class without weight, an intercept alone makes the objective 0.

    The methods only approach that, and so would never close their relative gap.
    """
    problem = bounds.problem
    lower, upper = extremes(problem.loss.lower)[1], extremes(problem.loss.upper)[0]
    if math.isinf(lower) or math.isinf(upper):
        u, margin = new_weights(problem), upper if math.isinf(lower) else lower
        # The last factor keeps rounding from leaving f inside the margin.
        u[-1] = margin / problem.design.intercept_scaling * (1 + 4 * EPS)
        update_primal(bounds, u, new_values(problem))


@subroutine
def warm_start(bounds: PrimalDualBounds, u: Floats, a: Floats) -> None:
    """Try the solution of a similar problem on the same samples.

    Its multipliers are tried as they were, and rescaled to the new costs.
    """
    problem, start = bounds.problem, mark(bounds.arena)
    f, projected, curvature = new_values(problem), new_values(problem), new_values(problem)
    update_primal(bounds, u, f)
    centre, largest_share = new_copy(bounds.arena, a), largest_share_of_cost(problem, a)
    for scale in (1.0, 1 / largest_share if largest_share else 1.0):
        rescale(centre, scale)
        # Under so wide a smoothing, the multipliers are its centre projected onto the new bounds.
        projection = Smoothing(centre, 1e9 * problem.loss.scale)
        multipliers(problem.loss, f, projection, projected, curvature)
        update_dual(bounds, projected)
    release(bounds.arena, start)


@subroutine
def start_on_gram(bounds: PrimalDualBounds, gram: Gram, a: Floats) -> None:
    """Descend from the multipliers a, within the share of work that coordinate descent may have."""
    options = bounds.problem.context.options
    passes = max(_estimated_newton_passes(bounds.problem), options.typical_coordinate_passes)
    gram_descent(bounds, gram, a, options.coordinate_share * passes)


@subroutine
def _estimated_newton_passes(problem: LinearProblem) -> float:
    """Estimate the work of a whole solve by Newton's method, in passes over the data."""
    design, loss, options = problem.design, problem.loss, problem.context.options
    steps = options.typical_smooth_steps if loss.is_smooth else options.typical_nonsmooth_steps
    if not hessian_fits(problem):
        return steps * options.typical_cg_passes
    if loss.is_smooth and design.n_samples > options.tall_data * design.n_columns:
        return 0.0
    has_few_samples = design.n_samples < options.few_samples_per_weight * n_weights(problem)
    if loss.n_outputs > 1 and has_few_samples:
        steps = options.typical_multiclass_steps
    # The Hessian is updated between steps, so all of them take about as long as two from scratch.
    hessians = 2 * gram_work(design) * loss.n_outputs * (loss.n_outputs + 1) / 2
    factorisations = steps * n_weights(problem) ** 3 / 3 / BLAS_SPEED
    return 2 * steps + (hessians + factorisations) / (design.entries * loss.n_outputs)


@subroutine
def _centre_intercept(bounds: PrimalDualBounds) -> None:
    """Where a free intercept is not unique, take the middle one.

    A loss with kinks may be least on an interval of intercepts. Crammer and Singer's is the same
    under a shift of all classes, so its intercepts are made to sum to 0.
    """
    problem, loss, n_columns = bounds.problem, bounds.problem.loss, bounds.problem.design.n_columns
    if loss.n_outputs > 1:
        total = 0.0
        for intercept in range(n_columns - 1, len(bounds.u), n_columns):
            total += bounds.u[intercept]
        for intercept in range(n_columns - 1, len(bounds.u), n_columns):
            bounds.u[intercept] -= total / loss.n_outputs
    elif not loss.is_smooth:
        u = new_copy(bounds.arena, bounds.u)
        u[-1] += best_shift(loss, bounds.f) / problem.design.intercept_scaling
        update_primal(bounds, u, new_values(problem))
