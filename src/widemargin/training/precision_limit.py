"""A usable model where C is too large, at the data's scale, for float64 to hold the optimum.

Past some C the decision function barely changes, while the coefficients grow until their last bits
decide it. Only a fit that has ended in "precision_limit" comes here.
"""

import math

from widemargin.core.arena import Arena, new_floats
from widemargin.core.arrays import EPS, Floats
from widemargin.core.blas import extremes
from widemargin.core.jit import subroutine
from widemargin.formulations.objectives import objectives
from widemargin.operators.base import error_growth_of
from widemargin.operators.matrix import KernelMatrix, diagonal_entry
from widemargin.solvers.qp.kkt import groups_of, kkt_violation
from widemargin.solvers.qp.options import QPSettings, after_steps
from widemargin.solvers.qp.problem import PRECISION_LIMIT, Problem, Solution, Variables
from widemargin.solvers.qp.solve import solve
from widemargin.solvers.qp.warm_start import cold_start

# Decision values count as noise when rounding may move them by this share of the targets' range.
NOISE_SHARE = 0.01
# A second solve is worthwhile only with C smaller by at least this factor.
LARGEST_SCALE = 0.1


@subroutine
def more_usable_solution(
    problem: Problem, matrix: KernelMatrix, settings: QPSettings, solution: Solution
) -> Solution:
    """The better of `solution` and, if that is mostly rounding, the solution at a smaller C.

    The second is feasible for the problem as it was asked, and is judged and certified by it.
    """
    arena, (p, low, high, start, split, rescaled, floor) = matrix.arena, problem
    lowest, highest = extremes(p)
    if solution.violation + solution.rounding <= NOISE_SHARE * (highest - lowest):
        return solution
    scale = min(largest_resolvable_scale(matrix, problem, settings.tol), LARGEST_SCALE)
    box = _times(arena, scale, low), _times(arena, scale, high)
    smaller = Problem(p, box[0], box[1], _times(arena, scale, start), split, rescaled, floor)
    other = solve(smaller, matrix, after_steps(settings, solution.steps), cold_start(arena))
    other.violation = kkt_violation(groups_of(Variables(other.a, other.g, low, high, split)))
    other.status = PRECISION_LIMIT
    other.steps = solution.steps = solution.steps + other.steps
    return other if _worst_primal(problem, other) < _worst_primal(problem, solution) else solution


@subroutine
def largest_resolvable_scale(matrix: KernelMatrix, problem: Problem, tol: float) -> float:
    """The largest multiple of the problem's box in which last bits move f by no more than `tol`."""
    terms, longest = new_floats(matrix.arena, len(problem.p)), 0.0
    for at in range(len(terms)):
        length = math.sqrt(abs(diagonal_entry(matrix, at)))
        terms[at], longest = length * (problem.high[at] - problem.low[at]), max(longest, length)
    return tol / (EPS * longest * error_growth_of(terms) or tol)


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
        primal += (problem.high[at] - problem.low[at]) * solution.errors[at]
    return primal
