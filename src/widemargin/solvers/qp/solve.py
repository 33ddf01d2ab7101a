"""The solver's outer loop: optimise, recompute the gradient, test, and escalate if need be.

The work is done by `decomposition.run`, and the stopping test is `kkt.passes_stopping_test`.
"""

import math

from widemargin.core.arena import mark, new_copy, new_floats, release
from widemargin.core.jit import inlined, unit
from widemargin.operators.matrix import KernelMatrix, is_single, low_rank_factor
from widemargin.solvers.qp.cost_model import CostModel, interior_point_is_due
from widemargin.solvers.qp.crossover import request_interior_point
from widemargin.solvers.qp.decomposition import (
    NO_MARGIN,
    NO_PROGRESS,
    SLOW,
    TARGET_REACHED,
    finish_exactly,
    run,
)
from widemargin.solvers.qp.iterate import (
    Iterate,
    as_solution,
    first_iterate,
    gradient_resolution,
    is_at_limit,
    kkt_residual,
    looks_optimal,
    raise_precision,
    recompute_gradient,
    restart,
)
from widemargin.solvers.qp.kkt import KKTResidual, passes_stopping_test
from widemargin.solvers.qp.options import QPOptions, QPSettings
from widemargin.solvers.qp.problem import (
    MAX_ITER,
    MAX_TIME,
    OPTIMAL,
    PRECISION_LIMIT,
    STALLED,
    Problem,
    Solution,
    WarmStart,
)


@unit
def solve(
    problem: Problem, matrix: KernelMatrix, settings: QPSettings, warm_start: WarmStart
) -> Solution:
    """Solve the problem, with K given by `matrix`, until the KKT violation is within `tol`.

    If that cannot be reached, the solution is still feasible, and its status says why. To solve a
    series of problems on the same rows, see `next_warm_start`. No warm start is ever changed.
    """
    iterate, options = first_iterate(problem, matrix, settings, warm_start), settings.options
    costs = CostModel(matrix.arena, iterate)
    tol_share, best_violation = _tol_share(0.0, settings.tol, options), math.inf
    while True:
        outcome = _optimise(iterate, costs, tol_share)
        if outcome == TARGET_REACHED and settings.finishes_exactly:
            finish_exactly(iterate)
        residual = recompute_gradient(iterate)
        if passes_stopping_test(residual):
            return as_solution(iterate, residual, OPTIMAL)
        if is_at_limit(iterate):
            status = MAX_TIME if settings.clock.is_out_of_time else MAX_ITER
            return as_solution(iterate, residual, status)
        if outcome == NO_MARGIN:
            return as_solution(iterate, residual, STALLED)
        has_improved = residual.violation < options.required_reduction * best_violation
        if outcome == TARGET_REACHED and has_improved:
            best_violation = residual.violation
        elif _escalate(iterate, costs, outcome):
            best_violation = math.inf
        else:
            return as_solution(iterate, residual, _failure_status(iterate, residual))
        tol_share = _tol_share(residual.rounding, residual.tol, options)


@inlined
def _optimise(iterate: Iterate, costs: CostModel, tol_share: float) -> int:
    """Repeat runs of the decomposition until all variables, shrunk ones too, look optimal.

    Each run starts with every variable active, so this is where shrinking is undone.
    """
    options, best_violation, idle_runs = iterate.settings.options, math.inf, 0
    while idle_runs < options.max_idle_runs:
        start, before = mark(iterate.arena), new_copy(iterate.arena, iterate.variables.a)
        outcome = run(iterate, costs, tol_share)
        residual = kkt_residual(iterate)
        if math.isnan(residual.violation):  # the gradient overflowed at this precision
            restart(iterate, before)
            outcome = NO_PROGRESS
        release(iterate.arena, start)
        if outcome != TARGET_REACHED or looks_optimal(iterate, residual, tol_share):
            return outcome
        has_improved = residual.violation < options.required_reduction * best_violation
        idle_runs = 0 if has_improved else idle_runs + 1
        best_violation = min(best_violation, residual.violation)
        costs.has_shrinking_failed |= idle_runs >= options.max_idle_shrunk_runs
    return NO_PROGRESS


@inlined
def _escalate(iterate: Iterate, costs: CostModel, outcome: int) -> bool:
    """Change to a stronger method, because the KKT violation has not halved. False if none is left.

    The order is cheapest first: a higher precision, then active-set Newton, then the interior
    point. An attempt that was only slow goes straight to Newton: precision is not what it lacks.
    """
    if outcome != SLOW and raise_precision(iterate):
        return True
    was_smo, costs.uses_newton = not costs.uses_newton, True
    if is_single(iterate.matrix):  # Newton needs float64 blocks
        raise_precision(iterate)
    if not interior_point_is_due(costs):
        return was_smo
    costs.has_used_interior_point = True
    _restart_from_interior_point(iterate)
    return True


@inlined
def _restart_from_interior_point(iterate: Iterate) -> None:
    """Move to the interior-point solution, if K has a low-rank factor and the method works."""
    problem, settings, stopping = iterate.problem, iterate.settings, iterate.settings.clock.stopping
    factor = low_rank_factor(iterate.matrix, settings.factor_memory, stopping)
    if not len(factor):
        return
    a, steps_left = new_floats(iterate.arena, len(factor)), settings.max_steps - iterate.steps
    has_worked, steps = request_interior_point(
        problem, factor, stopping, steps_left, settings.options, a
    )
    iterate.steps += steps
    if has_worked:
        restart(iterate, a)


@inlined
def _tol_share(rounding: float, tol: float, options: QPOptions) -> float:
    """The share of the tolerance to aim at, so that the stopping test passes despite rounding.

    It leaves room for a negligible error in both m and M, and for the rounding last measured.
    """
    share = 1 - 2 * options.negligible_error
    return share * max(1 - rounding / tol, options.min_tol_share) if tol else share


@inlined
def _failure_status(iterate: Iterate, residual: KKTResidual) -> int:
    """Why no method got further: PRECISION_LIMIT if rounding explains it, else STALLED."""
    noise = max(residual.rounding, gradient_resolution(iterate), iterate.problem.floor)
    return PRECISION_LIMIT if 2 * noise > residual.tol else STALLED
