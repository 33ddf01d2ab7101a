"""A feasible starting point from the solution of a related problem.

The earlier problem was on the same rows, but may have had other bounds (another C or other
weights), other sums (another ν), or other kernel values. Its solution is scaled, clipped to the new
bounds, and adjusted to the new sums.
"""

import math

from widemargin.core.arena import (
    Arena,
    new_copy,
    new_floats,
    new_indices,
    new_scattered_order,
    nonzero,
    taken,
)
from widemargin.core.arrays import EPS, Floats, Indices
from widemargin.core.jit import compiled, inlined, subroutine
from widemargin.operators.matrix import KernelMatrix, product_errors, products
from widemargin.solvers.qp.full_products import full_products
from widemargin.solvers.qp.options import QPSettings
from widemargin.solvers.qp.problem import OPTIMAL, Problem, Solution, WarmStart

# A sum that changes by less than this share, as with a few added rows, is met by moving a few
# variables. Scaling would move all those that are at a bound.
SLIGHT_SUM_CHANGE = 0.02


@inlined
def cold_start(arena: Arena) -> WarmStart:
    nothing = new_floats(arena, 0)
    return WarmStart(nothing, nothing, nothing)


@subroutine
def next_warm_start(problem: Problem, solution: Solution, earlier: WarmStart) -> WarmStart:
    """The solution's a and Ka if it is optimal, and else the start that its own solve was given."""
    if solution.status != OPTIMAL:
        return earlier
    size = len(problem.p)
    Ka, errors = new_floats(solution.arena, size), new_floats(solution.arena, size)
    for at in range(size):
        Ka[at] = problem.p[at] - solution.g[at]
        errors[at] = solution.errors[at] + EPS * abs(problem.p[at])
    return WarmStart(solution.a, Ka, errors)


@subroutine
def feasible_start(
    problem: Problem, matrix: KernelMatrix, earlier: WarmStart, settings: QPSettings
) -> WarmStart:
    """A feasible a near `earlier.a`, with its products Ka and their errors.

    Scaling a scales Ka too, so if the warm start has its products, only the variables that are
    clipped or adjusted cost kernel values; and those whose product is NaN, as that of a new row is.
    """
    arena, options, (_, Ka, errors) = matrix.arena, settings.options, earlier
    old = _as_variables(arena, problem, earlier.a)
    if not len(Ka):
        Ka, errors = full_products(matrix, old, settings.clock)
    else:
        Ka, errors = _completed(matrix, old, Ka, errors)
    scale = _best_scale(problem, old, Ka, options.slack_dominance)
    a = _made_feasible(arena, problem, scale, old, options.same_bound)
    change = new_floats(arena, len(a))
    for at in range(len(a)):
        difference = a[at] - scale * old[at]
        # Rounding is not worth a kernel row.
        change[at] = difference if abs(difference) > 4 * EPS * abs(a[at]) else 0.0
    new_Ka, new_errors = full_products(matrix, change, settings.clock)
    for at in range(len(a)):
        new_Ka[at] += scale * Ka[at]
        new_errors[at] += scale * errors[at]
    return WarmStart(a, new_Ka, new_errors)


@inlined
def _as_variables(arena: Arena, problem: Problem, coefficients: Floats) -> Floats:
    """The coefficients as the problem's variables, with 0 where the bounds forbid their sign.

    Regression has two variables per row, and the row's coefficient goes to the one of its sign.
    """
    a, count = new_floats(arena, len(problem.p)), len(coefficients)
    for at in range(len(a)):
        value = coefficients[at if at < count else at - count]
        a[at] = value * (problem.high[at] > 0 if value > 0 else problem.low[at] < 0)
    return a


@subroutine
def _completed(
    matrix: KernelMatrix, a: Floats, Ka: Floats, errors: Floats
) -> tuple[Floats, Floats]:
    """Copies of Ka and its errors, with each NaN computed."""
    arena, count = matrix.arena, 0
    Ka, errors, rows = new_copy(arena, Ka), new_copy(arena, errors), new_indices(arena, len(a) + 1)
    for at in range(len(a)):
        rows[count] = at
        count += math.isnan(Ka[at])
    if count:
        support = nonzero(arena, a)
        product = matrix, rows[:count], support, taken(arena, a, support)
        values, their_errors = products(*product), product_errors(*product)
        for at in range(count):
            Ka[rows[at]], errors[rows[at]] = values[at], their_errors[at]
    return Ka, errors


@inlined
def _best_scale(problem: Problem, a: Floats, Ka: Floats, slack_dominance: float) -> float:
    """The factor by which to multiply the old solution a.

    If the problem prescribes sums other than 0, it is the factor that gives them. Otherwise it puts
    the coefficients that were at the old bound on the new one. But where C has grown and the old
    solution had little slack, the solution barely depends on C, and the factor is 1.
    """
    old_norm = start_norm = share_of_box = linear_term = quadratic_term = 0.0
    for at in range(len(a)):
        old_norm += abs(a[at])
        start_norm += abs(problem.start[at])
        share_of_box = max(share_of_box, abs(a[at]) / (problem.high[at] - problem.low[at]))
        linear_term += problem.p[at] * a[at]
        quadratic_term += Ka[at] * a[at]
    if start_norm or not old_norm:
        for_sums = start_norm / (old_norm or 1.0)
        return (
            1 / share_of_box if abs(for_sums * share_of_box - 1) < SLIGHT_SUM_CHANGE else for_sums
        )
    # At an optimum, p'a - a'Ka is the primal's slack term.
    slack_dominates = linear_term > slack_dominance * quadratic_term
    return 1 / share_of_box if share_of_box > 1 or slack_dominates else 1.0


@inlined
def _made_feasible(
    arena: Arena, problem: Problem, scale: float, old: Floats, same_bound: float
) -> Floats:
    """scale * old, clipped to the bounds and adjusted to each group's sum."""
    a, low, high = new_floats(arena, len(old)), problem.low, problem.high
    for at in range(len(a)):
        value = scale * old[at]
        a[at] = high[at] if value >= high[at] * (1 - same_bound) else value
        a[at] = low[at] if value <= low[at] * (1 - same_bound) else a[at]
    _adjust_to_sum(arena, problem, a, 0, problem.split)
    _adjust_to_sum(arena, problem, a, problem.split, len(a))
    return a


@subroutine
def _adjust_to_sum(arena: Arena, problem: Problem, a: Floats, first: int, last: int) -> None:
    """Free variables are adjusted first, then support vectors at a bound, and zeros last."""
    missing = size = 0.0
    for at in range(first, last):
        missing += problem.start[at] - a[at]
        size += abs(a[at])
    if abs(missing) <= 16 * EPS * size:  # no more than the sum's own rounding
        return
    scattered, members, count = (
        new_scattered_order(arena, last - first),
        new_indices(arena, last - first),
        0,
    )
    for turn in range(3):
        for offset in scattered:
            at = first + offset
            if turn == (a[at] == 0) + (a[at] == problem.low[at] or a[at] == problem.high[at]):
                members[count] = at
                count += 1
    add_to_sum(a, problem, members, missing)


@compiled
def add_to_sum(a: Floats, problem: Problem, members: Indices, missing: float) -> None:
    """Add `missing` to the sum of a in place, by moving `members` in turn as far as their bound."""
    bounds, rest = problem.high if missing > 0 else problem.low, abs(missing)
    for at in members:
        room = abs(bounds[at] - a[at])
        if room >= rest:
            moved = a[at] + math.copysign(rest, missing)
            a[at] = min(max(moved, problem.low[at]), problem.high[at])
            return
        a[at], rest = bounds[at], rest - room
