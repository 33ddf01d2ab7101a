"""The solver's current point, and the rounding error of its gradient.

The gradient is updated step by step, often from float32 kernel values, so it drifts from p - Ka.
At a large C that error can exceed `tol`, and the stopping test would pass at a point that is not
optimal. So the error is estimated, and before the test each entry of g that could decide it is
recomputed at whatever precision that takes.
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
    new_mask,
    new_range,
    new_scattered_order,
    nonzero,
    release,
    taken,
)
from widemargin.core.arrays import EPS, Floats, Indices, Mask
from widemargin.core.blas import two_sum
from widemargin.core.jit import inlined, record, subroutine
from widemargin.operators.base import error_growth
from widemargin.operators.matrix import (
    KernelMatrix,
    diagonal_entry,
    is_indefinite,
    is_single,
    precise_products,
    product_errors,
    raise_kernel_precision,
    take_work,
)
from widemargin.solvers.qp.full_products import full_products
from widemargin.solvers.qp.kkt import (
    Groups,
    KKTResidual,
    groups_of,
    is_near_violation,
    kkt_violation,
    middle,
)
from widemargin.solvers.qp.options import QPSettings
from widemargin.solvers.qp.problem import Problem, Solution, Variables, WarmStart, free_variables
from widemargin.solvers.qp.warm_start import feasible_start
from widemargin.solvers.stopping import count_work

# Variables have their sum if they miss it by no more than this share of their total size.
LARGEST_IMBALANCE = 1e-9
# A change in g of this share of the tolerance is far under any error that is allowed for.
UNNOTICED_SHIFT = 1e-7


@record
@dataclass
class Iterate:
    """A feasible point of a problem, with its gradient. The solvers change it in place.

    Attributes
    ----------
    variables : Variables
        All of the problem's variables.
    errors, a_when_recomputed : (n_variables,)
        An estimate of how far each entry of g was from p - Ka when g was last recomputed, and a at
        that time.
    squared_moves : float
        The sum of |d|^2 over the changes d of a since then.
    steps : int
        SMO, Newton and interior-point steps so far.
    """

    arena: Arena
    problem: Problem
    matrix: KernelMatrix
    settings: QPSettings
    variables: Variables
    errors: Floats
    a_when_recomputed: Floats
    squared_moves: float = 0.0
    steps: int = 0


@inlined
def n_variables(iterate: Iterate) -> int:
    return len(iterate.errors)


@subroutine
def first_iterate(
    problem: Problem, matrix: KernelMatrix, settings: QPSettings, warm_start: WarmStart
) -> Iterate:
    arena, size = matrix.arena, len(problem.p)
    a, g, errors = new_floats(arena, size), new_floats(arena, size), new_floats(arena, size)
    variables = Variables(a, g, problem.low, problem.high, problem.split)
    iterate = Iterate(arena, problem, matrix, settings, variables, errors, new_floats(arena, size))
    # An indefinite kernel has many stationary points, and the start would choose among them.
    if not len(warm_start.a) or is_indefinite(matrix):
        restart(iterate, problem.start)
        return iterate
    start = mark(arena)
    feasible = feasible_start(problem, matrix, warm_start, settings)
    for at in range(size):
        a[at] = iterate.a_when_recomputed[at] = feasible.a[at]
        g[at], errors[at] = problem.p[at] - feasible.products[at], feasible.errors[at]
    release(arena, start)
    return iterate


@subroutine
def restart(iterate: Iterate, a: Floats) -> None:
    """Move to `a`, and compute its gradient from scratch at the present precision."""
    arena, p, start = iterate.arena, iterate.problem.p, mark(iterate.arena)
    Ka, errors = full_products(iterate.matrix, a, iterate.settings.clock)
    copy_into(iterate.variables.a, a)
    # The error of that product counts as drift from a = 0, where g = p.
    fill(iterate.a_when_recomputed, 0)
    iterate.squared_moves = 0.0
    for at in range(len(a)):
        iterate.variables.g[at] = p[at] - Ka[at]
        iterate.errors[at] = math.inf if errors[at] == math.inf else EPS * abs(p[at])
    release(arena, start)


@subroutine
def raise_precision(iterate: Iterate) -> bool:
    """Switch to K at the next precision up, with a new gradient. False if there is none."""
    has_risen = raise_kernel_precision(iterate.matrix)
    if has_risen:
        restart(iterate, iterate.variables.a)
    return has_risen


@subroutine
def is_at_limit(iterate: Iterate) -> bool:
    """Whether the steps or the time have run out. It first counts the kernel's work."""
    clock = iterate.settings.clock
    count_work(clock, take_work(iterate.matrix))
    return iterate.steps >= iterate.settings.max_steps or clock.is_out_of_time


@inlined
def scaled_tol(iterate: Iterate, groups: Groups) -> float:
    """The tolerance in the units of g: `tol`, times the margin if the problem is `rescaled`."""
    if not iterate.problem.rescaled:
        return iterate.settings.tol
    return iterate.settings.tol * max(middle(groups[1]) - middle(groups[0]), 0.0) / 2


@subroutine
def kkt_residual(iterate: Iterate) -> KKTResidual:
    """The KKT violation of all variables by the gradient as it stands, ignoring its error."""
    groups = groups_of(iterate.variables)
    return KKTResidual(groups, kkt_violation(groups), scaled_tol(iterate, groups), 0.0)


@subroutine
def looks_optimal(iterate: Iterate, residual: KKTResidual, tol_share: float) -> bool:
    """Whether it is time to recompute the gradient and apply the stopping test.

    It is when the violation is within `tol_share` of the tolerance, or so small that the
    gradient's own error may be all of it.
    """
    if residual.violation <= max(tol_share * residual.tol, iterate.problem.floor):
        return True
    start, noise = mark(iterate.arena), 0.0
    for drift in _drift(iterate, free_variables(iterate.arena, iterate.variables)):
        noise = max(noise, drift)
    release(iterate.arena, start)
    return residual.violation <= iterate.settings.options.noise_share * noise


@subroutine
def _drift(iterate: Iterate, rows: Indices) -> Floats:
    """An estimate of the error that g[rows] has gathered since g was last recomputed.

    The errors of kernel values cancel when a move is undone, so only the net change of a counts.
    Those of float32 sums do not. So where the moves were much longer than their net change, the
    estimate is raised in proportion.
    """
    arena, a = iterate.arena, iterate.variables.a
    change, squared_change = new_floats(arena, len(a)), 0.0
    for at in range(len(a)):
        change[at] = a[at] - iterate.a_when_recomputed[at]
        squared_change += change[at] * change[at]
    moved = nonzero(arena, change)
    errors = product_errors(iterate.matrix, rows, moved, taken(arena, change, moved))
    allowed = iterate.settings.options.allowed_detour**2 * squared_change
    if is_single(iterate.matrix) and iterate.squared_moves > allowed > 0:
        for at in range(len(rows)):
            errors[at] *= math.sqrt(iterate.squared_moves / allowed)
    return errors


@subroutine
def recompute_gradient(iterate: Iterate) -> KKTResidual:
    """Recompute each entry of g that could decide the stopping test, and return the residual.

    First a is cleared of its rounding. The entries in doubt are those within their error, plus the
    tolerance, of violating; but float32 ones whose estimated error is small are trusted. New values
    can move m and M and so bring others into doubt. Once time has run out nothing is recomputed,
    and the errors count in the residual's `rounding`.
    """
    arena, variables, errors = iterate.arena, iterate.variables, iterate.errors
    start, size, options = mark(arena), len(errors), iterate.settings.options
    is_feasible = _clear_rounding(iterate)
    drift, trusted = _drift(iterate, new_range(arena, size)), new_mask(arena, size)
    copy_into(iterate.a_when_recomputed, variables.a)
    residual, iterate.squared_moves = kkt_residual(iterate), 0.0
    trusted_error = options.trusted_error * residual.tol if is_single(iterate.matrix) else -1.0
    for at in range(size):
        errors[at] += drift[at]
        trusted[at] = errors[at] <= trusted_error or iterate.settings.clock.is_out_of_time
    rows = _doubtful(iterate, residual, trusted)
    while len(rows):
        _recompute(iterate, rows, options.negligible_error * residual.tol)
        residual = kkt_residual(iterate)
        rows = _doubtful(iterate, residual, trusted)
    release(arena, start)
    rounding = _rounding(iterate, residual) if is_feasible else math.inf
    return KKTResidual(residual.groups, residual.violation, residual.tol, rounding)


@subroutine
def _doubtful(iterate: Iterate, residual: KKTResidual, trusted: Mask) -> Indices:
    """The entries of g to recompute next. It marks them as `trusted`, so that each is done once."""
    variables, errors, tol = iterate.variables, iterate.errors, residual.tol
    rows, count = new_indices(iterate.arena, len(errors) + 1), 0
    options = iterate.settings.options
    averaging = math.sqrt(max(len(errors) / options.errors_average_from, 1))
    support_error = options.max_support_error * averaging * tol
    for group in residual.groups:
        bias = middle(group)
        for at in range(group.first, group.last):
            is_doubtful = is_near_violation(variables, at, bias, errors[at] + tol)
            is_doubtful |= (variables.a[at] != 0) & (errors[at] > support_error)
            rows[count] = at
            count += is_doubtful & (not trusted[at])
            trusted[at] |= is_doubtful
    return rows[:count]


@inlined
def _recompute(iterate: Iterate, rows: Indices, negligible: float) -> None:
    """Set g[rows] = p - Ka, at the lowest precision at which the error is negligible."""
    arena, (a, g, _, _, _), start = iterate.arena, iterate.variables, mark(iterate.arena)
    # Mixed in sign, the terms keep their partial sums small, and with them the rounding.
    support = nonzero(arena, a)
    support = taken(arena, support, new_scattered_order(arena, len(support)))
    Ka, errors = precise_products(
        iterate.matrix, rows, support, taken(arena, a, support), negligible
    )
    summation = math.sqrt(len(support)) / 4
    for at in range(len(rows)):
        p = iterate.problem.p[rows[at]]
        g[rows[at]] = p - Ka[at]
        iterate.errors[rows[at]] = errors[at] + EPS * (abs(p) + abs(Ka[at]) * summation)
    release(arena, start)


@inlined
def _rounding(iterate: Iterate, residual: KKTResidual) -> float:
    """By how much m - M would grow if every entry of g were off by its error, the worst way."""
    (a, g, low, high, _), errors, worst = iterate.variables, iterate.errors, 0.0
    for group in residual.groups:
        m, M = -math.inf, math.inf
        for at in range(group.first, group.last):
            if math.isnan(errors[at]):
                return math.nan
            m = max(m, g[at] + errors[at] if a[at] < high[at] else -math.inf)
            M = min(M, g[at] - errors[at] if a[at] > low[at] else math.inf)
        worst = max(worst, m - M - residual.violation)
    return worst


@subroutine
def gradient_resolution(iterate: Iterate) -> float:
    """About how far g moves when the free variables change by their last bit.

    No float64 point can be expected to have a smaller violation.
    """
    start, longest = mark(iterate.arena), 0.0
    free = free_variables(iterate.arena, iterate.variables)
    terms = taken(iterate.arena, iterate.variables.a, free)
    for at in range(len(free)):
        length = math.sqrt(abs(diagonal_entry(iterate.matrix, free[at])))
        terms[at] *= length
        longest = max(longest, length)
    resolution = EPS * longest * error_growth(terms)
    release(iterate.arena, start)
    return resolution


@subroutine
def as_solution(iterate: Iterate, residual: KKTResidual, status: int) -> Solution:
    """The present point as a `Solution`, with its biases.

    With one group, the bias is the mean g of the free variables, as in LIBSVM. Without free
    variables, and with two groups, it is (m + M) / 2. That keeps every variable of two groups
    within `tol` of its conditions even when the groups are combined in one model.
    """
    arena, (a, g, _, _, split) = iterate.arena, iterate.variables
    first, second = middle(residual.groups[0]), middle(residual.groups[1])
    if split == len(a):
        free, total = free_variables(arena, iterate.variables), 0.0
        for at in free:
            total += g[at] - first
        first = second = first + total / max(len(free), 1)
    violation, rounding, steps = residual.violation, residual.rounding, max(iterate.steps, 1)
    return Solution(
        arena, a, g, iterate.errors, (first, second), violation, rounding, status, steps
    )


@subroutine
def _clear_rounding(iterate: Iterate) -> bool:
    """Nudge a onto its bounds and its groups' sums. Return False if a sum cannot be restored.

    g does not follow these nudges d. So they add to its errors, by |(Kd)_i| <= sum_j |d_j| |K_ij|
    and |K_ij| <= sqrt(K_ii K_jj).
    """
    (a, _, _, _, split), matrix, start = iterate.variables, iterate.matrix, mark(iterate.arena)
    before, length = new_copy(iterate.arena, a), 0.0
    _snap_to_bounds(iterate)
    is_feasible = _restore_sum(iterate, 0, split) & _restore_sum(iterate, split, len(a))
    for at in range(len(a)):
        if a[at] != before[at]:
            length += abs(a[at] - before[at]) * math.sqrt(abs(diagonal_entry(matrix, at)))
    for at in range(len(a) if length else 0):
        iterate.errors[at] += length * math.sqrt(abs(diagonal_entry(matrix, at)))
    release(iterate.arena, start)
    return is_feasible


@subroutine
def _snap_to_bounds(iterate: Iterate) -> None:
    """Put on its bound each variable that only rounding keeps from it, if g does not notice.

    It would count as free. Where no other is, it would move the bias to an end of its interval.
    """
    (a, _, low, high, _), options, largest = iterate.variables, iterate.settings.options, 0.0
    for value in a:
        largest = max(largest, abs(value))
    for at in range(len(a)):
        bound = low[at] if a[at] - low[at] < high[at] - a[at] else high[at]
        distance = abs(a[at] - bound)
        if 0 < distance <= options.same_bound * largest:
            shift = distance * abs(diagonal_entry(iterate.matrix, at))
            a[at] = bound if shift <= UNNOTICED_SHIFT * iterate.settings.tol else a[at]


@subroutine
def _restore_sum(iterate: Iterate, first: int, last: int) -> bool:
    """Give a[first:last] the sum that the start has there, which steps keep only to rounding.

    The difference goes to a free variable with room for it: to one whose own g it moves by a
    negligible amount, or else least. Of those it is the smallest, which has the finest last bit.
    Returns False if none has room, and the difference is more than rounding.
    """
    a, _, low, high, _ = iterate.variables
    missing = _difference_of_sums(iterate.problem.start[first:last], a[first:last])
    negligible = iterate.settings.options.negligible_error * iterate.settings.tol
    chosen, best, total_size = -1, (math.inf, math.inf), 0.0
    for at in range(first, last):
        total_size += abs(a[at])
        if min(a[at] - low[at], high[at] - a[at]) > abs(missing):
            shift = max(abs(missing * diagonal_entry(iterate.matrix, at)), negligible)
            if (shift, abs(a[at])) < best:
                chosen, best = at, (shift, abs(a[at]))
    if chosen >= 0:
        a[chosen] += missing
    return chosen >= 0 or abs(missing) <= LARGEST_IMBALANCE * total_size


@inlined
def _difference_of_sums(x: Floats, y: Floats) -> float:
    """sum(x) - sum(y), by compensated summation."""
    difference = compensation = 0.0
    for at in range(len(x)):
        if x[at] != y[at]:
            difference, lost_in_x = two_sum(difference, x[at])
            difference, lost_in_y = two_sum(difference, -y[at])
            compensation += lost_in_x + lost_in_y
    return difference + compensation
