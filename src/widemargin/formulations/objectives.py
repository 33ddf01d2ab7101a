"""The primal and dual objectives of a solution, which need no more than a and its gradient."""

import math

from widemargin.core.jit import subroutine
from widemargin.solvers.qp.problem import Problem, Solution, has_sampled_gradient


@subroutine
def objectives(problem: Problem, solution: Solution) -> tuple[float, float]:
    """The primal and the dual. With g = p - Ka and e = g - bias:

        dual = p'a - a'Ka / 2 = a'(p + g) / 2
        primal - dual = sum((bound - a) * e), where bound is `high` if e > 0, and else `low`.

    An infinite bound is a constraint that allows no slack. The worst such slack is charged at
    sum(|a|), which is to first order what removing it would cost.
    """
    if has_sampled_gradient(solution):
        return math.inf, -math.inf
    dual = gap = total_size = worst_slack = 0.0
    for at in range(len(problem.p)):
        a, g = solution.a[at], solution.g[at]
        excess = g - (solution.biases[0] if at < problem.split else solution.biases[1])
        bound = problem.high[at] if excess > 0 else problem.low[at]
        if math.isinf(bound):
            bound, worst_slack = 0.0, max(worst_slack, abs(excess))
        gap += (bound - a) * excess
        dual += a * (problem.p[at] + g) / 2
        total_size += abs(a)
    return dual + (gap + total_size * worst_slack), dual
