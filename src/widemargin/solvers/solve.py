"""The solver's main loop: descend, check in float64, and change means when progress stops."""

import math

import numpy as np

from widemargin.core.certificate import Certificate, Status
from widemargin.kernels.operator import Operator
from widemargin.solvers.descent import Descent, Outcome, T
from widemargin.solvers.iterate import Iterate
from widemargin.solvers.problem import Problem, Settings, Solution, Variables
from widemargin.solvers.violation import Group, groups_of, worst_violation

# Problems of at most this many variables run in float64 and end on an exact solve.
SMALL_PROBLEM = 512
STAGE = T("STAGE", 30.0)
LAST_STAGE = T("LS", 300.0)
AIM = 0.9


def solve(problem: Problem, operator: Operator, settings: Settings) -> Solution:
    """Minimise until the violation meets `tol` in float64, or say in the status why not."""
    iterate = Iterate(problem, operator)
    descent, goal, small = Descent(iterate, settings), settings.tol, operator.size <= SMALL_PROBLEM
    last_checked = math.inf
    while True:
        violation = worst_violation(groups_of(iterate.variables))
        staged = violation > LAST_STAGE * goal and operator.size > 1280
        target = violation / STAGE if staged else AIM * goal
        outcome = descent.reach(target, goal)
        if outcome is Outcome.REACHED:
            if worst_violation(groups_of(iterate.variables)) >= AIM * goal:
                continue
            if small:
                descent.finish_exactly()
        iterate.settle(goal)
        groups = groups_of(iterate.variables)
        violation, rounding = worst_violation(groups), iterate.rounding(groups)
        status: Status | None = settings.limit_reached(iterate.steps)
        if violation + rounding <= goal:
            status = "optimal"
        elif status is None and (outcome is not Outcome.REACHED or violation > last_checked / 2):
            if outcome is Outcome.SLOW or not iterate.raise_precision():
                if descent.uses_newton:
                    status = "stalled"
                descent.uses_newton = True
                if iterate.operator.dtype == np.float32:
                    iterate.raise_precision()
            violation = math.inf if status is None else violation
        if status:
            return _solution(iterate, groups, rounding, status)
        last_checked = violation


def _solution(iterate: Iterate, groups: list[Group], rounding: float, status: Status) -> Solution:
    """With b the bias of each variable's group, the objectives (as a maximum) are

    dual = p'a - a'Ka / 2,  primal = a'Ka / 2 + b'a + sum(max(high * (g - b), low * (g - b))).
    """
    a, g, low, high, _ = variables = iterate.variables
    biases = tuple(_bias(variables, group) for group in groups)
    excess = g - np.repeat(biases, [group.last - group.first for group in groups])
    dual = float((a * (iterate.problem.p + g)).sum()) / 2
    gap = float(((np.where(excess > 0, high, low) - a) * excess).sum())
    convex = iterate.operator.definite is not False
    certificate = Certificate(dual + gap, dual, worst_violation(groups), rounding, status, convex)
    return Solution(a, biases, max(iterate.steps, 1), certificate)


def _bias(variables: Variables, group: Group) -> float:
    """The mean gradient of the group's free variables, or else the middle of its interval."""
    free = variables.free()
    free = free[(free >= group.first) & (free < group.last)]
    return float(variables.g[free].sum()) / len(free) if len(free) else group.middle
