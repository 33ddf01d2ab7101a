"""A usable model where C is too large, at the data's scale, for float64 to hold the optimum.

Past some C the decision function barely changes, while the coefficients grow until their last bits
decide it. Only a fit that has ended in "precision_limit" comes here.
"""

from dataclasses import replace

import numpy as np

from widemargin.core.arrays import EPS, Floats
from widemargin.formulations.objectives import certify
from widemargin.operators.base import Operator, error_growth
from widemargin.solvers.qp.kkt import groups_of, kkt_violation
from widemargin.solvers.qp.options import QPSettings
from widemargin.solvers.qp.problem import Problem, Solution, Variables
from widemargin.solvers.qp.solve import solve

# Decision values count as noise when rounding may move them by this share of the targets' range.
NOISE_SHARE = 0.01
# A second solve is worthwhile only with C smaller by at least this factor.
LARGEST_SCALE = 0.1


def more_usable_solution(
    problem: Problem, operator: Operator, settings: QPSettings, solution: Solution
) -> Solution:
    """The better of `solution` and, if that is mostly rounding, the solution at a smaller C.

    The second is feasible for the problem as it was asked, and is judged and certified by it.
    """
    if solution.violation + solution.rounding <= NOISE_SHARE * np.ptp(problem.p):
        return solution
    scale = largest_resolvable_scale(operator, problem.high - problem.low, settings.tol)
    scale = min(scale, LARGEST_SCALE)
    smaller = replace(
        problem, low=scale * problem.low, high=scale * problem.high, start=scale * problem.start
    )
    other = solve(smaller, operator, settings.after_steps(solution.steps))
    groups = groups_of(Variables(other.a, other.g, problem.low, problem.high, problem.split))
    other = replace(other, violation=kkt_violation(groups), status="precision_limit")
    best = min(solution, other, key=lambda candidate: _worst_primal(problem, candidate))
    return replace(best, steps=solution.steps + other.steps, warm_start=solution.warm_start)


def largest_resolvable_scale(operator: Operator, coefficients: Floats, tol: float) -> float:
    """The largest multiple of these coefficients whose last bits move f by no more than `tol`."""
    lengths = np.sqrt(np.abs(operator.diagonal()))
    return float(tol / (EPS * lengths.max() * error_growth(lengths * coefficients) or tol))


def _worst_primal(problem: Problem, solution: Solution) -> float:
    """The primal objective, if the error of every decision value counted against it."""
    doubt = float(((problem.high - problem.low) * solution.errors).sum())
    return certify(problem, solution).primal + doubt
