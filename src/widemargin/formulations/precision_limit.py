"""A usable model where C is too large, at the data's scale, for float64 to hold the optimum.

Past some C the decision function barely changes, while the coefficients grow until their last bits
decide it. `solve_with_c` is the solver's `solve`, with a remedy for a fit that ends in that state.
"""

import math

from widemargin.core.arena import Arena, new_floats
from widemargin.core.arrays import EPS, Floats
from widemargin.core.blas import extremes
from widemargin.core.jit import subroutine, unit
from widemargin.formulations.base import objectives
from widemargin.operators.base import error_growth
from widemargin.operators.matrix import KernelMatrix, diagonal_entry
from widemargin.solvers.qp.kkt import groups_of, kkt_violation
from widemargin.solvers.qp.options import QPSettings, after_steps
from widemargin.solvers.qp.problem import PRECISION_LIMIT, Problem, Solution, Variables, WarmStart
from widemargin.solvers.qp.solve import solve
from widemargin.solvers.qp.warm_start import cold_start

# Decision values count as noise when rounding may move them by this share of the targets' range.
NOISE_SHARE = 0.01
# A second solve is worthwhile only with C smaller by at least this factor.
LARGEST_SCALE = 0.1


@unit
def solve_with_c(
    problem: Problem, matrix: KernelMatrix, settings: QPSettings, start: WarmStart
) -> Solution:
    """`solve`, for a problem whose box and start are proportional to C."""
    solution = solve(problem, matrix, settings, start)
    if solution.status == PRECISION_LIMIT:
        return _more_usable_solution(problem, matrix, settings, solution)
    return solution


@subroutine
def _more_usable_solution(
    problem: Problem, matrix: KernelMatrix, settings: QPSettings, solution: Solution
) -> Solution:
    """The best of `solution` and, if that is mostly rounding, the solutions in smaller boxes.

    Those are feasible for the problem as it was asked, and are judged and certified by it.
    """
    arena, (p, low, high, start, split, rescaled, floor) = matrix.arena, problem
    lowest, highest = extremes(p)
    if solution.violation + solution.rounding <= NOISE_SHARE * (highest - lowest):
        return solution
    scale = min(largest_resolvable_scale(matrix, problem, settings.tol), LARGEST_SCALE)
    box = _times(arena, scale, low), _times(arena, scale, high)
    smaller = Problem(p, box[0], box[1], _times(arena, scale, start), split, rescaled, floor)
    solution = _better_solution(problem, smaller, matrix, settings, solution)
    # Two groups have sums that a box of another shape may not hold.
    if split == len(p) and _widen_for_short_rows(matrix, problem, smaller):
        solution = _better_solution(problem, smaller, matrix, settings, solution)
    return solution


@subroutine
def _better_solution(
    problem: Problem, smaller: Problem, matrix: KernelMatrix, settings: QPSettings, best: Solution
) -> Solution:
    """Solve `smaller`, and return that solution or `best`, whichever suits `problem` better."""
    other = solve(smaller, matrix, after_steps(settings, best.steps), cold_start(matrix.arena))
    variables = Variables(other.a, other.g, problem.low, problem.high, problem.split)
    other.violation, other.status = kkt_violation(groups_of(variables)), PRECISION_LIMIT
    other.steps = best.steps = best.steps + other.steps
    return other if _worst_primal(problem, other) < _worst_primal(problem, best) else best


@subroutine
def _widen_for_short_rows(matrix: KernelMatrix, problem: Problem, smaller: Problem) -> bool:
    """Widen the box of `smaller`, within that of `problem`. Return whether that changed much.

    A coefficient's last bit moves f in proportion to its row's length, sqrt(K_ii). So where the
    lengths span many orders, the longest row need not limit all the others.
    """
    longest, n_widened = 0.0, 0
    for at in range(len(problem.p)):
        longest = max(longest, abs(diagonal_entry(matrix, at)))
    for at in range(len(problem.p)):
        factor = math.sqrt(longest / (abs(diagonal_entry(matrix, at)) or longest or 1.0)) or 1.0
        smaller.low[at] = max(factor * smaller.low[at], problem.low[at])
        smaller.high[at] = min(factor * smaller.high[at], problem.high[at])
        n_widened += factor * LARGEST_SCALE > 1
    return 2 * n_widened > len(problem.p)


@subroutine
def largest_resolvable_scale(matrix: KernelMatrix, problem: Problem, tol: float) -> float:
    """The largest multiple of the problem's box in which last bits move f by no more than `tol`."""
    terms, longest = new_floats(matrix.arena, len(problem.p)), 0.0
    for at in range(len(terms)):
        length = math.sqrt(abs(diagonal_entry(matrix, at)))
        terms[at], longest = length * (problem.high[at] - problem.low[at]), max(longest, length)
    return tol / (EPS * longest * error_growth(terms) or tol)


@subroutine
def _times(arena: Arena, scale: float, values: Floats) -> Floats:
    scaled = new_floats(arena, len(values))
    for at in range(len(values)):
        scaled[at] = scale * values[at]
    return scaled


@subroutine
def _worst_primal(problem: Problem, solution: Solution) -> float:
    """The primal objective, if the error of every decision value counted against it."""
    primal = objectives(problem, solution)[0]
    for at in range(len(problem.p)):
        bias = solution.biases[0] if at < problem.split else solution.biases[1]
        excess, error = solution.g[at] - bias, solution.errors[at]
        low, high = problem.low[at], problem.high[at]
        # A variable's loss is the larger of high * excess and low * excess.
        primal += max(high * (excess + error), low * (excess - error))
        primal -= max(high * excess, low * excess)
    return primal
