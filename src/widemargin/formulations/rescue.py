"""A usable model where C is too large, at the data's scale, for float64 to hold the optimum."""

from dataclasses import replace

import numpy as np

from widemargin.core.arrays import EPS, Floats
from widemargin.formulations.objectives import certify
from widemargin.operators.base import Operator, error_growth
from widemargin.solvers.qp.kkt import groups_of, worst_violation
from widemargin.solvers.qp.options import QPSettings
from widemargin.solvers.qp.problem import Problem, Solution, Variables
from widemargin.solvers.qp.solve import solve

# Decision values count as noise when rounding may move them by this share of the targets' range.
NOISE_SHARE = 0.01


def solve_usably(problem: Problem, operator: Operator, settings: QPSettings) -> Solution:
    """Solve. If the result is mostly rounding, offer that of the largest C that float64 can hold.

    It is feasible for the problem as asked, and is judged by it. Past some C the function barely
    changes, while the coefficients grow until their last bits decide it.
    """
    solution = solve(problem, operator, settings)
    noise = solution.violation + solution.rounding
    if solution.status != "precision_limit" or noise <= NOISE_SHARE * np.ptp(problem.p):
        return solution
    scale = min(holdable_scale(operator, problem.high - problem.low, settings.tol), 0.1)
    smaller = replace(
        problem, low=scale * problem.low, high=scale * problem.high, start=scale * problem.start
    )
    other = solve(smaller, operator, settings.after(solution.steps))
    groups = groups_of(Variables(other.a, other.g, problem.low, problem.high, problem.split))
    other = replace(other, violation=worst_violation(groups), status="precision_limit")
    best = min(solution, other, key=lambda candidate: _worst_primal(problem, candidate))
    return replace(best, steps=solution.steps + other.steps)


def holdable_scale(operator: Operator, sizes: Floats, tol: float) -> float:
    """The largest multiple of these coefficients whose last bits move f by no more than `tol`."""
    lengths = np.sqrt(np.abs(operator.diagonal()))
    return float(tol / (EPS * lengths.max() * error_growth(lengths * sizes) or tol))


def _worst_primal(problem: Problem, solution: Solution) -> float:
    doubt = float(((problem.high - problem.low) * solution.errors).sum())
    return certify(problem, solution).primal + doubt
